"""Makes the features of a request whose times have fractions of a second, where the fit's graph takes whole seconds.

The windows are worked out from the exact times, by the code that the graph was traced from. The graph then gets their
results, and the row's times as whole seconds. A feature that is linear in a time is interpolated between two seconds.
Any other that the fraction could change fails the request.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tftflow.columns.kinds import MISSING_INT, WINDOW
from tftflow.features.history.definition import History
from tftflow.features.history.windows import Windows, traced_windows
from tftflow.features.recipe.derived import ColumnReader
from tftflow.features.steps.tables import Tables
from tftflow.graph.doubles import mapped
from tftflow.graph.null_markers import without_null_markers
from tftflow.graph.tensors import checked
from tftflow.graph.transform_fn import TransformFn
from tftflow.graph.values import Values
from tftflow.output.manifest import Feature, Manifest
from tftflow.output.saved_lineage import fitted_lineage
from tftflow.serving.times.request_table import RequestTable
from tftflow.serving.times.time_uses import TimeUse, time_uses

Tensors = Mapping[str, Any]
Graph = Callable[[Sequence[str], Tensors], Tensors]  # gives the named features, from raw columns and windows' results


class ExactTimes:
    """Reads a request's times as float64, and gets the features for them out of a graph that takes ints.

    `rows` and `histories` are the fit's, retyped to take fractions. `fractional_inputs` names the inputs that differ.
    """

    def __init__(
        self, fn: TransformFn, manifest: Manifest, rows: RequestTable, histories: Mapping[str, History], tables: Tables
    ) -> None:
        self._fn = fn
        self._features = manifest.features
        self._fitted_rows = rows
        self._tables = tables
        self._lineage = fitted_lineage(manifest)
        self._saved_histories = {name for name, history in histories.items() if _needs_saved_windows(history)}

        stay_whole = [history.row_time for name, history in histories.items() if name in self._saved_histories]
        if manifest.is_of_module:  # A module may read any computed column, in any way.
            stay_whole += rows.derived.columns
        self.rows = rows.with_fractions(except_for=rows.derived.raw_behind(stay_whole))
        self.fractional_inputs = set(self.rows.fractional_times)

        self.histories = dict(histories)
        for name, history in histories.items():
            if name not in self._saved_histories:
                events = RequestTable(history.read_spec, history.derived).with_fractions()
                self.histories[name] = replace(history, read_spec=events.read_spec, derived=events.derived)
                self.fractional_inputs.update(map(history.source, events.fractional_times))
        self.windows = functools.cache(self._trace_windows)

    def _trace_windows(self, name: str) -> Any:
        """Returns the function for a history's windows, which takes the place of the one in the saved graph."""
        if name in self._saved_histories:
            return self._fn.saved.windows[name]
        return traced_windows(self.histories[name], self._tables)

    def can_take_lists(self, names: Sequence[str]) -> bool:
        """Tells whether `windows_of_lists` gives these features what the saved graph would."""
        return not any(self._windows_read(self.histories[name], names) for name in self._saved_histories)

    def windows_of_lists(self, inputs: Tensors, names: Sequence[str]) -> dict[str, Any]:
        """Computes the windows that these features read, from inputs that hold each row's events as lists."""
        row_column = self._exact_columns(inputs)
        results: dict[str, Any] = {}
        for history in self.histories.values():
            window_names = self._windows_read(history, names)
            if not window_names:
                continue
            event_column = _list_reader(history, without_null_markers(inputs, history.lists))
            windows = Windows.of_lists(history, event_column, row_column(history.row_time), self._tables)
            for window in window_names:
                results[window] = windows.result(history.results[window]).with_sentinels()
        return results

    def _windows_read(self, history: History, names: Sequence[str]) -> list[str]:
        """Returns those of a history's windows that these features read."""
        sources = self._fn.from_windows.sources
        return [window for window in history.results if any(window in sources[name] for name in names)]

    def features(self, inputs: Tensors, names: Sequence[str], graph: Graph) -> dict[str, Any]:
        """Returns these features for the exact times, or fails if a fraction changes one in a way that is not linear.

        ``inputs`` are the windows' results and the row's columns, with doubles and fractional times as float64.
        """
        inputs = without_null_markers(inputs, self.rows.read_spec)
        specs = self._fn.from_windows.input_specs
        graph_inputs = {name: tensor for name, tensor in inputs.items() if name in specs}
        floored = [name for name in graph_inputs if inputs[name].dtype == tf.float64 and specs[name].dtype == tf.int64]
        for name in floored:
            graph_inputs[name] = whole_seconds(inputs[name])
        exact_column = self._exact_columns(inputs)
        floored_column = _column_reader(self._fitted_rows, graph_inputs, self._tables)

        linear_features: dict[str, list[str]] = {}  # by the time in which they are interpolated
        checks = []
        for name in names:
            for column, use in self._uses_of_fractions(name, floored):
                if use is TimeUse.LINEAR:
                    linear_features.setdefault(column, []).append(name)
                elif column.startswith(WINDOW):
                    checks.append(_assert_unchanged(_is_whole(inputs[column]), name, "a time of its events"))
                else:
                    is_same = _is_same(exact_column(column), floored_column(column), use)
                    checks.append(_assert_unchanged(is_same, name, repr(column)))
        # In a traced graph, the checks run only because the floored inputs depend on them.
        with tf.control_dependencies([] if tf.executing_eagerly() else checks):
            graph_inputs = graph_inputs | {name: mapped(tf.identity, graph_inputs[name]) for name in floored}
        return _interpolated(graph, graph_inputs, names, linear_features, exact_column)

    def _uses_of_fractions(self, name: str, floored: Collection[str]) -> list[tuple[str, TimeUse]]:
        """Returns the columns through which a fraction in the ``floored`` inputs could show in a feature.

        Their use is LINEAR only if the feature can be interpolated, and then it is so for all of the row's columns.
        """
        derived = self._fitted_rows.derived
        uses = [
            (column, use)
            for column, use in dict.fromkeys(time_uses(name, self._lineage))
            if any(raw in floored for raw in derived.raw_behind([column]))
        ]
        can_interpolate = _can_interpolate(self._features[name], uses, floored)
        visible = []
        for column, use in uses:
            if use is TimeUse.LINEAR and (column.startswith(WINDOW) or not can_interpolate):
                visible.append((column, TimeUse.EXACT))
            elif column in derived.columns or not use.drops_fraction:  # SQL may magnify a fraction.
                visible.append((column, use))
        return visible

    def _exact_columns(self, inputs: Tensors) -> ColumnReader:
        """Returns a function that gives any of the row's columns, derived from the exact times."""
        return _column_reader(self.rows, without_null_markers(inputs, self.rows.read_spec), self._tables)


def _needs_saved_windows(history: History) -> bool:
    """Tells whether a history's windows cannot be traced again, so that its times must stay whole seconds.

    A new graph puts simultaneous events in the order of `known_at`, which a saved one that copies windows does not.
    """
    return bool(history.copies_windows and history.known_at and history.order_by)


def _can_interpolate(feature: Feature, uses: Sequence[tuple[str, TimeUse]], floored: Collection[str]) -> bool:
    """Tells whether a feature is a single float that takes each of the row's times directly and linearly."""
    if feature.dtype != "float32" or feature.shape:
        return False
    return all(use is TimeUse.LINEAR and column in floored for column, use in uses if not column.startswith(WINDOW))


def _interpolated(
    graph: Graph,
    inputs: dict[str, Any],
    names: Sequence[str],
    linear_features: Mapping[str, list[str]],
    exact_column: ColumnReader,
) -> dict[str, Any]:
    """Makes the features at the whole seconds, and moves the linear ones towards their value one second later."""
    at_whole_second = graph(names, inputs)
    features = {name: at_whole_second[name] for name in names}
    for column, dependents in linear_features.items():
        a_second_later = graph(dependents, inputs | {column: mapped(lambda seconds: seconds + 1, inputs[column])})
        time = exact_column(column)
        fraction = tf.cast(tf.where(time.mask, time.values - tf.floor(time.values), 0), tf.float32)
        for name in dependents:
            features[name] += fraction * (a_second_later[name] - at_whole_second[name])
    return features


def whole_seconds(times: Any) -> Any:
    """Rounds float64 seconds down to the ints that the graph takes. A missing value stays missing."""

    def floor(seconds: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.math.is_nan(seconds), MISSING_INT, tf.cast(tf.floor(seconds), tf.int64))

    return mapped(floor, times)


def has_fraction(times: Any) -> tf.Tensor:
    """Tells whether any of these float64 seconds has a fraction."""
    return ~tf.reduce_all(_is_whole(times))


def _is_whole(times: Any) -> tf.Tensor:
    seconds = times if isinstance(times, tf.Tensor) else times.values
    return tf.math.is_nan(seconds) | (seconds == tf.floor(seconds))


def _column_reader(table: RequestTable, inputs: Tensors, tables: Tables) -> ColumnReader:
    """Returns a function that gives any raw or derived column of a table, from the tensors of its raw ones."""
    return table.derived.reader(lambda name: Values.from_tensor(inputs[name], table.derived.raw[name]), tables)


def _list_reader(history: History, inputs: Tensors) -> ColumnReader:
    """Returns a function that gives a column of a history's events, as a list for each row."""
    kinds = {column.name: column.kind for column in history.lists.columns}

    @functools.cache
    def read(name: str) -> Values:
        source = history.source(name)
        return Values.from_tensor(inputs[source], kinds[source])

    return read


def _is_same(exact: Values, floored: Values, use: TimeUse) -> tf.Tensor:
    """Returns a mask of the rows in which a column is the same from whole seconds as from the exact times."""
    exact_values = exact.values
    floored_values = floored.values
    if exact_values.dtype != floored_values.dtype:
        floored_values = tf.cast(floored_values, exact_values.dtype)
        if use.drops_fraction:
            exact_values = tf.floor(exact_values)
    return (exact.mask == floored.mask) & (~exact.mask | (exact_values == floored_values))


def _assert_unchanged(is_unchanged: tf.Tensor, feature: str, subject: str) -> tf.Tensor:
    """Fails the request unless the whole mask is true."""
    message = (
        f"A fraction of a second in {subject} could change the feature {feature!r}, which was fitted on whole seconds. "
        "Send whole seconds, or make the time timestamp_us in input.types and fit again"
    )
    return checked(is_unchanged, is_unchanged, message)
