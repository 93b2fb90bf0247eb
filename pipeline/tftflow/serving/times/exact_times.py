"""The features of a request whose times have fractions of a second, where the fit's graph takes whole seconds.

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
from tftflow.output.manifest import Manifest
from tftflow.output.saved_lineage import fitted_lineage
from tftflow.serving.times.request_table import RequestTable
from tftflow.serving.times.time_uses import TimeUse, time_uses

Tensors = Mapping[str, Any]
Graph = Callable[[Sequence[str], Tensors], Tensors]  # gives the named features, from raw columns and windows' results


class ExactTimes:
    def __init__(
        self, fn: TransformFn, manifest: Manifest, rows: RequestTable, histories: Mapping[str, History], tables: Tables
    ) -> None:
        self._fn, self._features, self._fitted_rows, self._tables = fn, manifest.features, rows, tables
        self._lineage = fitted_lineage(manifest)
        # A new graph puts simultaneous events in the order of `known_at`, which one that copies windows does not.
        copying = [
            history
            for history in histories.values()
            if history.copies_windows and history.known_at and history.order_by
        ]
        stay_whole = [history.row_time for history in copying]
        if manifest.is_of_module:  # It may read any computed column, in any way.
            stay_whole += rows.derived.columns
        self.rows = rows.with_fractions(but=rows.derived.raw_behind(stay_whole))
        self.histories = dict(histories)
        self.widened = set(self.rows.widened)  # the graph's inputs that take fractions here
        self._copying = {history.name for history in copying}
        for name in histories.keys() - self._copying:
            history = histories[name]
            events = RequestTable(history.read_spec, history.derived).with_fractions()
            self.histories[name] = replace(history, read_spec=events.read_spec, derived=events.derived)
            self.widened.update(map(history.source, events.widened))
        self.windows = functools.cache(self._trace_windows)

    def _trace_windows(self, name: str) -> Any:
        """What stands for a history's function in the saved graph."""
        if name in self._copying:
            return self._fn.saved.windows[name]
        return traced_windows(self.histories[name], self._tables)

    def can_take_lists(self, names: Sequence[str]) -> bool:
        """Whether `windows_of_lists` gives these features what the saved graph would."""
        return not any(self._windows_read(self.histories[name], names) for name in self._copying)

    def windows_of_lists(self, inputs: Tensors, names: Sequence[str]) -> dict[str, Any]:
        """The windows that these features read, from a list of each column for each row."""
        row_column = self._exact_columns(inputs)
        results: dict[str, Any] = {}
        for history in self.histories.values():
            if read := self._windows_read(history, names):
                lists = _list_reader(history, without_null_markers(inputs, history.lists))
                windows = Windows.of_lists(history, lists, row_column(history.row_time), self._tables)
                results |= {window: windows.result(history.results[window]).with_sentinels() for window in read}
        return results

    def _windows_read(self, history: History, names: Sequence[str]) -> list[str]:
        sources = self._fn.from_windows.sources
        return [window for window in history.results if any(window in sources[name] for name in names)]

    def features(self, inputs: Tensors, names: Sequence[str], graph: Graph) -> dict[str, Any]:
        """``inputs`` are the row's columns, with doubles and widened times as float64, and the windows' results."""
        inputs = without_null_markers(inputs, self.rows.read_spec)
        specs = self._fn.from_windows.input_specs
        whole = {name: tensor for name, tensor in inputs.items() if name in specs}
        widened = [name for name in whole if whole[name].dtype == tf.float64 and specs[name].dtype == tf.int64]
        whole |= {name: whole_seconds(inputs[name]) for name in widened}
        exact, fitted = self._exact_columns(inputs), self._fitted_columns(whole)

        linear: dict[str, list[str]] = {}  # the features that are interpolated in each time
        checks = []
        for name in names:
            for column, use in self._uses(name, widened):
                if use is TimeUse.LINEAR:
                    linear.setdefault(column, []).append(name)
                elif column.startswith(WINDOW):
                    checks.append(_check(_is_whole(inputs[column]), name, "a time of its events"))
                else:
                    checks.append(_check(_agree(exact(column), fitted(column), use), name, repr(column)))
        with tf.control_dependencies([] if tf.executing_eagerly() else checks):
            whole |= {name: mapped(tf.identity, whole[name]) for name in widened}

        at_start = graph(names, whole)
        features = {name: at_start[name] for name in names}
        for column, dependents in linear.items():
            a_second_later = graph(dependents, whole | {column: mapped(lambda seconds: seconds + 1, whole[column])})
            time = exact(column)
            fraction = tf.cast(tf.where(time.mask, time.values - tf.floor(time.values), 0), tf.float32)
            for name in dependents:
                features[name] += fraction * (a_second_later[name] - at_start[name])
        return features

    def _uses(self, name: str, widened: Collection[str]) -> list[tuple[str, TimeUse]]:
        """The columns whose fractions a feature could show. It is linear either in all of them, or in none."""
        derived, feature = self._fitted_rows.derived, self._features[name]
        uses = [
            (column, use)
            for column, use in dict.fromkeys(time_uses(name, self._lineage))
            if any(raw in widened for raw in derived.raw_behind([column]))
        ]
        in_rows = [(column, use) for column, use in uses if not column.startswith(WINDOW)]
        is_linear = feature.dtype == "float32" and not feature.shape
        is_linear &= all(use is TimeUse.LINEAR and column in widened for column, use in in_rows)
        shown = []
        for column, use in uses:
            if use is TimeUse.LINEAR and not (is_linear and (column, use) in in_rows):
                shown.append((column, TimeUse.EXACT))
            elif column in derived.columns or not use.drops_fraction:
                shown.append((column, use))
        return shown

    def _exact_columns(self, inputs: Tensors) -> ColumnReader:
        return _column_reader(self.rows, without_null_markers(inputs, self.rows.read_spec), self._tables)

    def _fitted_columns(self, inputs: Tensors) -> ColumnReader:
        return _column_reader(self._fitted_rows, inputs, self._tables)


def whole_seconds(times: Any) -> Any:
    """Float64 seconds as the ints that the graph takes. A gap stays one."""

    def floor(seconds: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.math.is_nan(seconds), MISSING_INT, tf.cast(tf.floor(seconds), tf.int64))

    return mapped(floor, times)


def has_fraction(times: Any) -> tf.Tensor:
    return ~tf.reduce_all(_is_whole(times))


def _is_whole(times: Any) -> tf.Tensor:
    seconds = times if isinstance(times, tf.Tensor) else times.values
    return tf.math.is_nan(seconds) | (seconds == tf.floor(seconds))


def _column_reader(table: RequestTable, inputs: Tensors, tables: Tables) -> ColumnReader:
    return table.derived.reader(lambda name: Values.from_tensor(inputs[name], table.derived.raw[name]), tables)


def _list_reader(history: History, inputs: Tensors) -> ColumnReader:
    kinds = {column.name: column.kind for column in history.lists.columns}
    return functools.cache(lambda name: Values.from_tensor(inputs[history.source(name)], kinds[history.source(name)]))


def _agree(exact: Values, fitted: Values, use: TimeUse) -> tf.Tensor:
    """Where a column that is made from whole seconds holds what the exact times give."""
    exact_values, fitted_values = exact.values, fitted.values
    if exact_values.dtype != fitted_values.dtype:
        fitted_values = tf.cast(fitted_values, exact_values.dtype)
        if use.drops_fraction:
            exact_values = tf.floor(exact_values)
    return (exact.mask == fitted.mask) & (~exact.mask | (exact_values == fitted_values))


def _check(holds: tf.Tensor, feature: str, subject: str) -> tf.Tensor:
    message = (
        f"A fraction of a second in {subject} could change the feature {feature!r}, which was fitted on whole seconds. "
        "Send whole seconds, or make the time timestamp_us in input.types and fit again"
    )
    return checked(holds, holds, message)
