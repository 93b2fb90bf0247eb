"""The one implementation of windows, in TensorFlow: it orders the events, finds those of each row, and sums them up.

It takes flat events and rows, each with the number of its group. In a job a group is a key, and its rows share their
events. In a request each row is a group of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tftflow.columns.epoch import LAST_SECOND, MICROS
from tftflow.features.history.definition import EVENT_GROUPS, NO_TIME, ROW_GROUPS, ROW_TIMES, History, View
from tftflow.features.history.moments import window_std, window_sum
from tftflow.features.history.tensor_ops import count_up_to, expand_ranges, prefix_sums, size, sort_key, sorted_by
from tftflow.features.history.ties import Ties, value_codes
from tftflow.features.history.timeline import Timeline
from tftflow.features.history.visibility import Visibility, nth_latest_known
from tftflow.features.recipe.derived import ColumnReader
from tftflow.features.steps.tables import Tables
from tftflow.features.steps.window import MAX_LISTED, Window
from tftflow.graph.calendar import micros_of
from tftflow.graph.tensors import checked, sentinel_spec, tf
from tftflow.graph.values import Values, one_zero


class Windows:
    """``raw`` reads the events' columns. The rows are sorted. With ``is_sorted`` so are the events, but for ties."""

    def __init__(
        self, history: History, raw: ColumnReader, tables: Tables, groups: Any, rows: Timeline, *, is_sorted: bool
    ) -> None:
        self._history, self._column, self._rows = history, history.derived.reader(raw, tables), rows
        times = self._column(history.time)
        has_times = times.mask & self._column(history.known_at).mask if history.known_at else times.mask
        micros = _micros(times, history.source(history.time))
        self._by_time = tf.where(has_times)[:, 0]
        if not is_sorted:
            self._by_time = sorted_by(self._by_time, [groups, micros])
        self._events = Timeline(
            tf.gather(groups, self._by_time),
            tf.gather(micros, self._by_time),
            has_fractions=history.derived.kinds[history.time].is_float64,
        )
        # A row sees what lies before its limit.
        self._limit_offset = 1 if history.includes_ties else 0
        self._ends = self._events.first_from(rows.groups, rows.micros + self._limit_offset)
        # Windows share what they can, since every operation of a graph is also saved, loaded and run.
        self._values, self._starts = functools.cache(self._read_values), functools.cache(self._find_starts)
        self._seen = functools.cache(self._find_visibility)
        self._first_knowing = functools.cache(self._find_first_knowing)

    @classmethod
    def of_lists(cls, history: History, lists: ColumnReader, row_times: Values, tables: Tables) -> Windows:
        """A list may end before the others do, since missing values at its end cannot be told from padding."""
        all_splits = (lists(name).splits[0] for name in history.derived.raw_behind([history.time]))
        lengths = functools.reduce(tf.maximum, (splits[1:] - splits[:-1] for splits in all_splits))
        offsets, groups = expand_ranges(tf.zeros_like(lengths), lengths)

        def raw(name: str) -> Values:
            x = lists(name)
            positions = tf.gather(x.splits[0], groups) + offsets
            return _at(x, tf.where(positions < tf.gather(x.splits[0], groups + 1), positions, -1))

        micros = tf.where(row_times.mask, _micros(row_times, history.row_time), NO_TIME)
        rows = Timeline(tf.range(row_times.rows()), micros, has_fractions=True)
        return cls(history, raw, tables, groups, rows, is_sorted=False)

    def result(self, view: View) -> Values:
        window = view.window
        x = self._values(view.column, breaks_ties=window.needs_order)
        seen = self._seen(window.micros, window.last, breaks_ties=window.needs_order)
        result = self._listed(x, seen, view) if window.statistic is None else self._statistic(x, seen, view)
        if not window.needs_order or view.column in (self._history.time, self._history.known_at):
            return result
        undecided = self._undecided(x, seen, window)
        name = self._history.name
        message = (
            f"Events of the history {name!r} have the same key and time, and their order would decide a window on "
            f"{self._history.source(view.column)}. Give history.{name}.order_by, a column that puts all such events in "
            "order. One row that sees them is at the epoch second"
        )
        second = tf.reduce_max(tf.where(undecided, self._rows.micros // MICROS, -LAST_SECOND))
        return replace(result, values=checked(result.values, ~undecided, message, second))

    def _statistic(self, x: Values, seen: Visibility, view: View) -> Values:
        statistic = view.window.statistic
        if statistic == "distinct":
            return Values(seen.distinct(value_codes(x), x.mask))
        if statistic == "last":
            return _at(x, _latest(x, seen))
        count = seen.count(x.mask)
        if statistic == "count":
            return Values(count)
        if statistic == "sum":
            return Values(count).floats(window_sum(x, seen))
        if statistic == "mean":
            return Values(count).floats(window_sum(x, seen) / tf.cast(count, tf.float64))
        if statistic == "std":
            return window_std(x, seen, count)
        if statistic == "age":
            latest = seen.maximum(_micros(x, self._history.source(view.column)), x.mask)
            micros = self._rows.micros - tf.where(count > 0, latest, 0)
            # A plain division by a constant would be optimized into a product with its rounded inverse.
            return Values(
                tf.math.divide_no_nan(tf.cast(micros, tf.float64), tf.constant(MICROS, tf.float64)), count > 0
            )
        values = (
            seen.maximum(x.values, x.mask) if statistic == "max" else _flipped(seen.maximum(_flipped(x.values), x.mask))
        )
        return replace(x, values=one_zero(values) if values.dtype.is_floating else values, present=count > 0)

    def _listed(self, x: Values, seen: Visibility, view: View) -> Values:
        counts = seen.total(tf.ones_like(self._by_time))
        if view.window.last is None:
            source = self._history.source(view.column)
            message = f"A window on {source} would list over {MAX_LISTED:,} events. Give it `last`"
            counts = checked(counts, counts <= MAX_LISTED, message)
        return replace(x.taken(seen.listed(counts)), splits=(prefix_sums(counts),))

    def _undecided(self, x: Values, seen: Visibility, window: Window) -> tf.Tensor:
        """The rows whose result could be another if events that nothing orders changed places."""
        ties = self._ties
        compared = Values(tf.zeros_like(self._by_time), x.mask) if window.statistic == "count" else x
        differ = ties.differ(compared, counts_gaps=True)
        if window.statistic is None:
            return seen.count(differ) > 0
        is_cut = (seen.starts < seen.ends) & _gather_or(ties.follows_tie & differ, seen.starts, False)
        if window.statistic != "last":
            return is_cut
        # Only the tie that holds the latest value can decide, or one that is cut and has nothing after it.
        latest = _latest(x, seen)
        ends_in_cut = _gather_or(ties.first_of_tie(), latest, -1) < seen.starts
        return _gather_or(ties.differ(x, counts_gaps=False), latest, False) | (is_cut & ends_in_cut)

    @functools.cached_property
    def _ties(self) -> Ties:
        def keys_at(positions: tf.Tensor) -> list[tf.Tensor]:
            names = [*filter(None, [self._history.known_at]), *self._history.order_by]
            return [sort_key(self._column(name).taken(tf.gather(self._by_time, positions))) for name in names]

        return Ties(self._events.groups, self._events.micros, keys_at)

    def _read_values(self, column: str, *, breaks_ties: bool) -> Values:
        """A window that cannot show the order of tied events does not read the columns that order them."""
        return self._column(column).taken(tf.gather(self._by_time, self._ties.order) if breaks_ties else self._by_time)

    def _find_starts(self, within: int | None) -> tf.Tensor:
        """For each row, the position of the first event of its group that is not too old."""
        if within is None:
            return self._events.group_starts(self._rows.groups)
        return self._events.first_from(self._rows.groups, self._rows.micros - within)

    def _find_first_knowing(self, *, breaks_ties: bool) -> tf.Tensor | None:
        """For each event, the first row at whose time it has happened and is known."""
        if not self._history.known_at:
            return None
        known = self._values(self._history.known_at, breaks_ties=breaks_ties)
        earliest = _micros(known, self._history.source(self._history.known_at)) - self._limit_offset + 1
        has_happened = count_up_to(self._ends, size(self._by_time))
        return tf.maximum(self._rows.first_from(self._events.groups, earliest), has_happened)

    def _find_visibility(self, within: int | None, last: int | None, *, breaks_ties: bool) -> Visibility:
        starts, first_knowing = self._starts(within), self._first_knowing(breaks_ties=breaks_ties)
        if last is not None and first_knowing is None:
            starts = tf.maximum(starts, self._ends - last)
        elif last is not None:
            starts = tf.maximum(starts, nth_latest_known(first_knowing, size(starts), last))
        return Visibility(tf.minimum(starts, self._ends), self._ends, size(self._by_time), first_knowing)


def traced_windows(history: History, tables: Tables) -> Any:
    """A function from the events' raw columns, groups and rows in order, to the marked tensor of each window."""
    kinds = {name: history.derived.raw[name] for name in history.columns}

    def results(inputs: Mapping[str, Any]) -> dict[str, Any]:
        def raw(name: str) -> Values:
            return Values.from_sentinels(inputs[name], kinds[name])

        rows = Timeline(inputs[ROW_GROUPS], inputs[ROW_TIMES], has_fractions=True)
        windows = Windows(history, raw, tables, inputs[EVENT_GROUPS], rows, is_sorted=True)
        return {name: windows.result(view).with_sentinels() for name, view in history.results.items()}

    specs = dict.fromkeys((EVENT_GROUPS, ROW_GROUPS, ROW_TIMES), tf.TensorSpec([None], tf.int64))
    specs |= {name: sentinel_spec(kind) for name, kind in kinds.items()}
    return tf.function(results, autograph=False).get_concrete_function(specs)


def _micros(times: Values, name: str) -> tf.Tensor:
    seconds = tf.where(times.mask, times.values, 0)
    if seconds.dtype == tf.int64:
        seconds = checked(seconds, tf.abs(seconds) <= LAST_SECOND, f"{name} is beyond the year 9999, as epoch seconds")
    return micros_of(seconds)


def _latest(x: Values, seen: Visibility) -> tf.Tensor:
    """For each row, the position of the last value that it sees, or -1."""
    return tf.maximum(seen.maximum(tf.range(x.rows()), x.mask), -1)


def _flipped(values: tf.Tensor) -> tf.Tensor:
    """Numbers in the opposite order. The lowest int has no negative, so ints are also moved by one."""
    return -values if values.dtype.is_floating else -1 - values


def _at(x: Values, positions: tf.Tensor) -> Values:
    """The flat values at these positions, where -1 gives a missing one."""
    values = tf.concat([tf.zeros([1], x.values.dtype), x.values], 0)
    return replace(x, values=values, present=tf.pad(x.mask, [[1, 0]]), splits=()).taken(positions + 1)


def _gather_or(values: tf.Tensor, positions: tf.Tensor, otherwise: bool | int) -> tf.Tensor:
    """A position just before the first value or just after the last gives ``otherwise``."""
    return tf.gather(tf.pad(values, [[1, 1]], constant_values=otherwise), positions + 1)
