"""Brings rows and their events together for the graph that computes windows, in pieces of bounded size.

This is a merge join. Rows and events stream past in the order of their times, and only the events that a later row
could see stay in memory. So memory follows the longest window, however many rows one key has. The graph is given a
superset of the events that its rows see: it alone decides which those are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, epoch
from tftflow.columns.kinds import HIDDEN, ORDER_COLUMN, Kind
from tftflow.errors import TftflowError
from tftflow.features.history.absent_columns import AbsentColumns
from tftflow.features.history.definition import EVENT_GROUPS, NO_TIME, ROW_GROUPS, ROW_TIMES, History
from tftflow.features.history.reach import EventIndex, Reach
from tftflow.features.history.time_buckets import TimeBuckets
from tftflow.graph.tensors import array_from_sentinels, sentinel_tensor, tf
from tftflow.input.cross_row import KEPT, ROW
from tftflow.input.keys import key_codes, plain_key, stable_order

# These hidden columns hold epoch microseconds. The shuffle sorts by the first.
TIME = ORDER_COLUMN
_KNOWN_AT = HIDDEN + "known"

_ROWS_PER_CALL = 1 << 16  # of the graph
_COPIES_PER_CALL = 1 << 22  # of events, that the graph may make for its rows
_NEVER = 2**62

WindowFunction = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # what `windows.traced_windows` returns


@dataclass(kw_only=True)
class Tally:
    """What one run has seen of one history, for the check of its coverage and the manifest. Times are microseconds."""

    events: TimeBuckets = field(default_factory=TimeBuckets)
    rows: TimeBuckets = field(default_factory=TimeBuckets)  # those that are written
    low: int = _NEVER  # `low` and `high` bound the times of all rows and events, also of those that match nothing
    high: int = -_NEVER
    oldest_seen: int = _NEVER  # the oldest event that a window without `within` reaches
    latest_short: int = -_NEVER  # the latest row that has fewer events than such a window asks for
    cold_rows: int = 0  # rows whose longest `within` starts before the earliest event
    saw_unlabelled: bool = False  # whether a window on a label held a row whose input lacks that label
    read: int = 0  # rows of the history's `files`
    rejected: int = 0  # bad rows among those
    bad_row: str = ""  # an example

    @property
    def earliest(self) -> int:
        """Returns the time of the first event."""
        return int(self.events.firsts.min(initial=_NEVER))

    def merge(self, other: Tally) -> Tally:
        return Tally(
            events=self.events.merge(other.events),
            rows=self.rows.merge(other.rows),
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            oldest_seen=min(self.oldest_seen, other.oldest_seen),
            latest_short=max(self.latest_short, other.latest_short),
            cold_rows=self.cold_rows + other.cold_rows,
            saw_unlabelled=self.saw_unlabelled or other.saw_unlabelled,
            read=self.read + other.read,
            rejected=self.rejected + other.rejected,
            bad_row=max(self.bad_row, other.bad_row),
        )


@dataclass(frozen=True)
class Matcher:
    """Matches the rows of a job with the events of one history.

    `rows_of` and `events_of` give both sides the same `key` and TIME columns. The job shuffles them by the key and
    sorts them by TIME, and `results` then computes the windows. A row carries its number in ROW, and in KEPT whether
    it is written. In a history of the input's own rows, every row is an event, and those that are KEPT get windows too.
    """

    history: History
    row_kinds: Mapping[str, Kind]
    absent: tuple[str, ...] = ()  # the `event_columns` of such a history that the input lacks, as it may a label

    @property
    def absent_flag_column(self) -> str:
        """Returns the name of the column that says which rows lack the ``absent`` ones, rather than have gaps there."""
        return f"{HIDDEN}lacks {self.history.name}"

    @property
    def key(self) -> list[str]:
        """Returns the names of the hidden columns that hold the key, in a type that both sides share."""
        return [f"{HIDDEN}key {number}" for number in range(len(self.history.by))]

    @property
    def event_columns(self) -> list[str]:
        """Returns the columns that `events_of` needs."""
        history = self.history
        names = [*history.by.values(), history.time]
        if history.known_at:
            names.append(history.known_at)
        return list(dict.fromkeys([*names, *history.columns]))

    @property
    def row_columns(self) -> list[str]:
        """Returns the columns that `rows_of` needs, besides ROW and KEPT."""
        names = [*self.history.by, self.history.row_time]
        return [*names, *self.event_columns] if self.history.is_own else names

    def rows_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns a batch of the input as `results` takes its rows."""
        if self.history.is_own:
            return pa.record_batch(self._row_keys(batch) | self._event_values(batch))
        return pa.record_batch(self._row_keys(batch.filter(batch[KEPT])))

    def events_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns a batch of the history's table as `results` takes its events."""
        columns = self._key_and_time(batch, self.history.by.values(), self.history.time) | self._event_values(batch)
        return self._events_among(pa.record_batch(columns))

    def _events_among(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the entries that have a time and a whole key. No row could see the others."""
        can_match = batch[TIME].to_numpy() > NO_TIME
        for name in self.key:
            if batch[name].null_count:
                can_match &= buffers.flags(batch[name].is_valid())
        events = batch.drop_columns([name for name in (ROW, KEPT) if name in batch.schema.names])
        return events if can_match.all() else events.filter(can_match)

    def _no_events(self) -> pa.RecordBatch:
        kinds = self.history.derived.kinds
        columns = {name: pa.nulls(0, kinds[name].arrow_type) for name in self.event_columns}
        return self.events_of(pa.record_batch(columns | {self.absent_flag_column: pa.nulls(0, pa.bool_())}))

    def _row_keys(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return self._key_and_time(batch, self.history.by, self.history.row_time) | {ROW: batch[ROW], KEPT: batch[KEPT]}

    def _key_and_time(self, batch: pa.RecordBatch, key_names: Iterable[str], time_name: str) -> dict[str, pa.Array]:
        """Returns the `key` columns and TIME, from the columns that one side has for them."""
        columns = {}
        for hidden_name, name, (row_key, event_key) in zip(self.key, key_names, self.history.by.items(), strict=True):
            event_kind = self.history.derived.kinds[event_key]
            columns[hidden_name] = _comparable(plain_key(batch[name]), self.row_kinds[row_key], event_kind)
        columns[TIME] = _micros(batch, time_name, if_missing=NO_TIME)
        return columns

    def _event_values(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """Returns what an event carries besides its key and its time."""
        columns = {}
        if self.history.known_at:
            columns[_KNOWN_AT] = _micros(batch, self.history.known_at, if_missing=_NEVER)
        if self.absent:
            columns[self.absent_flag_column] = batch[self.absent_flag_column]
        return columns | {name: batch[name] for name in self.history.columns}

    def tally_events(self, events: pa.RecordBatch) -> Tally:
        """Returns the tally of a batch from `events_of`."""
        return _tally_bounds(events).merge(Tally(events=TimeBuckets.of(events[TIME].to_numpy())))

    def tally_rows(self, rows: pa.RecordBatch) -> Tally:
        """Returns the tally of a batch from `rows_of`, with the events that its rows may be too."""
        times = rows[TIME].filter(rows[KEPT]).to_numpy()
        tally = _tally_bounds(rows).merge(Tally(rows=TimeBuckets.of(times[times > NO_TIME])))
        return tally.merge(self.tally_events(self._events_among(rows))) if self.history.is_own else tally

    def results(
        self, rows: Iterable[pa.RecordBatch], events: Iterable[pa.RecordBatch], windows: WindowFunction, tally: Tally
    ) -> Iterator[pa.RecordBatch]:
        """Yields batches of ROW and each window's results, for the kept rows, and notes what they reach in ``tally``.

        Both streams are in the order of TIME. A history of the input's own rows has no other ``events``.
        """
        row_batches = filter(len, rows)
        waiting_rows = next(row_batches, None)
        recent_events = self._no_events()
        for new_events in filter(len, events):
            recent_events = buffers.concat_batches([recent_events, new_events])
            # The rows before the latest event so far are ready. More events of its very time may still come.
            latest_time = new_events[TIME][-1].as_py()
            while waiting_rows is not None and (ready := np.searchsorted(waiting_rows[TIME], latest_time)):
                yield from self._compute(waiting_rows[:ready], recent_events, windows, tally)
                waiting_rows = waiting_rows[ready:] if ready < len(waiting_rows) else next(row_batches, None)
            if waiting_rows is None:
                return
            recent_events = self._in_reach(recent_events, waiting_rows[TIME][0].as_py())

        # The stream of events has ended, so all remaining rows are ready.
        while waiting_rows is not None:
            if self.history.is_own:
                recent_events = buffers.concat_batches([recent_events, self._events_among(waiting_rows)])
            yield from self._compute(waiting_rows, recent_events, windows, tally)
            waiting_rows = next(row_batches, None)
            if waiting_rows is not None:
                recent_events = self._in_reach(recent_events, waiting_rows[TIME][0].as_py())

    def at_once(self, rows: pa.RecordBatch, events: pa.RecordBatch, windows: WindowFunction) -> dict[str, pa.Array]:
        """Returns each window's results for these rows, in their order. Both batches are small, and as read."""
        rows = rows.append_column(ROW, pa.array(np.arange(len(rows)))).append_column(KEPT, pa.repeat(True, len(rows)))
        rows = _sorted_by(pa.record_batch(self._row_keys(rows)), TIME)
        events = _sorted_by(self.events_of(events), TIME)
        results = _sorted_by(buffers.concat_batches(list(self._compute(rows, events, windows, Tally()))), ROW)
        return {name: results[name] for name in self.history.results}

    def _index(self, events: pa.RecordBatch, groups: np.ndarray) -> EventIndex:
        return EventIndex(self.history, groups, events[TIME].to_numpy(), self._known_times(events))

    def _known_times(self, events: pa.RecordBatch) -> np.ndarray | None:
        return events[_KNOWN_AT].to_numpy() if self.history.known_at else None

    def _in_reach(self, events: pa.RecordBatch, time: int) -> pa.RecordBatch:
        """Returns the events that a row at this time or later could see, by asking for one such row of each group."""
        [event_groups] = key_codes(self.key, events)
        index = self._index(events, event_groups)
        all_groups = np.arange(event_groups.max(initial=-1) + 1)
        group_starts = index.reach(all_groups, np.full(len(all_groups), time)).starts
        is_in_reach = np.zeros(len(events), bool)
        is_in_reach[index.order] = np.arange(len(events)) >= group_starts[index.groups]
        return events.filter(is_in_reach)

    def _compute(
        self, rows: pa.RecordBatch, events: pa.RecordBatch, windows: WindowFunction, tally: Tally
    ) -> Iterator[pa.RecordBatch]:
        """Yields the results of the kept rows. The events are all that they could see, and both come by time."""
        if rows[KEPT].false_count:
            rows = rows.filter(rows[KEPT])
        if not len(rows):
            return
        if self.absent:
            tally.saw_unlabelled |= self._check_absent_columns(rows, events)
        if self.history.known_at:
            events = self._known_in_time(events, rows[TIME][-1].as_py())

        # The graph takes both sides sorted by group, and within each group by time.
        event_groups, row_groups = key_codes(self.key, events, rows)
        index = self._index(events, event_groups)
        row_order = stable_order(row_groups)
        row_groups = row_groups[row_order]
        row_times = rows[TIME].to_numpy()[row_order]
        row_numbers = rows[ROW].to_numpy()[row_order]
        event_values = events.select(self.history.columns).take(index.order)

        reach = index.reach(row_groups, row_times)
        if not self._has_only_within_windows:
            has_key = row_groups >= 0
            first_events = index.order[reach.starts[has_key & (reach.starts < reach.ends)]]
            tally.oldest_seen = int(events[TIME].to_numpy()[first_events].min(initial=tally.oldest_seen))
            tally.latest_short = int(row_times[reach.is_short & has_key].max(initial=tally.latest_short))

        for row_slice, event_slice in _slices_for_calls(reach):
            inputs = {name: sentinel_tensor(event_values[name][event_slice]) for name in self.history.columns}
            # A row without a key has the group -1, and the graph takes no negative one.
            inputs[EVENT_GROUPS] = tf.constant(index.groups[event_slice] + 1)
            inputs[ROW_GROUPS] = tf.constant(row_groups[row_slice] + 1)
            inputs[ROW_TIMES] = tf.constant(row_times[row_slice])
            results = {name: array_from_sentinels(tensor) for name, tensor in windows(inputs).items()}
            yield pa.record_batch({ROW: row_numbers[row_slice]} | results)

    @property
    def _has_only_within_windows(self) -> bool:
        return all(view.window.micros for view in self.history.views)

    def _known_in_time(self, events: pa.RecordBatch, last_row_time: int) -> pa.RecordBatch:
        """Leaves out the events that become known only after the last row, or after they have left every window.

        Otherwise an event that stays unknown would make every later row look at all events after it.
        """
        deadline = last_row_time
        if self._has_only_within_windows:
            deadline = np.minimum(last_row_time, events[TIME].to_numpy() + (self.history.within or 0))
        return events.filter(events[_KNOWN_AT].to_numpy() <= deadline)

    def _check_absent_columns(self, rows: pa.RecordBatch, events: pa.RecordBatch) -> bool:
        """Tells whether a window that reads an absent column holds an event that lacks it. That may fail the job."""
        absent = AbsentColumns(self.history, self.absent)
        lacking = events.filter(events[self.absent_flag_column])
        if not absent.views or not len(lacking):
            return False
        event_groups, row_groups = key_codes(self.key, lacking, rows)
        return absent.check_events(
            row_groups, rows[TIME].to_numpy(), event_groups, lacking[TIME].to_numpy(), self._known_times(lacking)
        )


def _slices_for_calls(reach: Reach) -> Iterator[tuple[slice, slice]]:
    """Cuts the rows into calls of the graph, and yields for each call its rows and the events that they need."""
    copies_before = buffers.starts(reach.copies)
    start = 0
    while start < len(reach.starts):
        # Each call repeats its first row's events. With at least as many rows, that is at most half of the work.
        end_by_rows = start + max(_ROWS_PER_CALL, reach.ends[start] - reach.starts[start])
        end_by_copies = np.searchsorted(copies_before, copies_before[start] + _COPIES_PER_CALL, "right") - 1
        end = min(end_by_rows, max(start + 1, end_by_copies))
        yield slice(start, end), slice(reach.starts[start:end].min(), reach.ends[start:end].max())
        start = end


def _sorted_by(batch: pa.RecordBatch, name: str) -> pa.RecordBatch:
    return batch.take(np.argsort(batch[name]))


def _tally_bounds(batch: pa.RecordBatch) -> Tally:
    times = batch[TIME].to_numpy()
    return Tally(low=int(times.min(initial=_NEVER)), high=int(times.max(initial=-_NEVER)))


def _micros(batch: pa.RecordBatch, name: str, if_missing: int) -> pa.Array:
    """Returns a column of epoch seconds as microseconds."""
    micros = epoch.from_epoch(batch[name], "s")
    if micros.null_count > batch[name].null_count:
        raise TftflowError(f"{name!r} has a number beyond the year 9999, as epoch seconds. Give its unit in `types`.")
    return micros.fill_null(if_missing)


def _comparable(key: pa.Array, row_kind: Kind, event_kind: Kind) -> pa.Array:
    """Returns one side's key in a type that both sides share, so that ids which pandas saved as floats match ints."""
    dtypes = {row_kind.dtype, event_kind.dtype}
    if len(dtypes) == 1:
        return key
    if "int64" not in dtypes or row_kind.type == "timestamp":
        return key.cast(pa.float32() if "float32" in dtypes else pa.float64(), safe=False)
    if key.type == pa.int64():
        return key
    is_whole = pc.and_(pc.equal(pc.floor(key), key), pc.less(pc.abs(key), 2.0**63))
    return pc.if_else(is_whole, key, None).cast(pa.int64(), safe=False)  # A fraction matches no int.
