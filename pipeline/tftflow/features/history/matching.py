"""Brings rows and their events together for the graph, in pieces of bounded size.

Rows and events stream past in the order of their times, and only the events that a later row could see are held. So
memory follows the longest window, however many rows one key has. What the graph is given is a superset: it alone
decides what a row sees.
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
from tftflow.errors import JobFailure, TftflowError, listed
from tftflow.features.history.definition import (
    EVENT_GROUPS,
    NO_TIME,
    ROW_GROUPS,
    ROW_TIMES,
    History,
)
from tftflow.features.history.reach import EventIndex
from tftflow.features.history.time_buckets import TimeBuckets
from tftflow.graph.tensors import array_from_sentinels, sentinel_tensor, tf
from tftflow.input.cross_row import KEPT, ROW
from tftflow.input.keys import key_codes, plain_key, stable_order

TIME, _KNOWN = ORDER_COLUMN, HIDDEN + "known"  # in microseconds

_ROWS = 1 << 16  # in one call of the graph
_COPIES = 1 << 22  # of events, that one call may make for its rows
_NEVER = 2**62


@dataclass
class Tally:
    """What one run has seen of one history. Times are microseconds."""

    events: TimeBuckets = field(default_factory=TimeBuckets)
    rows: TimeBuckets = field(default_factory=TimeBuckets)  # those that are written
    low: int = _NEVER  # these two bound the times of all rows and events, those that have no part too
    high: int = -_NEVER
    oldest_seen: int = _NEVER  # the oldest event that a window without `within` reaches
    latest_short: int = -_NEVER  # the latest row that has fewer events than such a window asks for
    cold_rows: int = 0  # whose longest `within` starts before the earliest event
    saw_unlabelled: bool = False  # whether a window on a label held a row whose input lacks that label
    read: int = 0  # rows of `files`
    rejected: int = 0
    bad_row: str = ""

    @property
    def earliest(self) -> int:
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
    """In a history of the input's own rows, every row is an event, and those that are KEPT get windows too."""

    history: History
    row_kinds: Mapping[str, Kind]
    absent: tuple[str, ...] = ()  # the `event_columns` of such a history that the input lacks, as it may a label

    @property
    def lack_flag(self) -> str:
        """The column that says which rows lack the ``absent`` ones, rather than have no value there."""
        return f"{HIDDEN}lacks {self.history.name}"

    @property
    def key(self) -> list[str]:
        return [f"{HIDDEN}key {number}" for number in range(len(self.history.by))]

    @property
    def event_columns(self) -> list[str]:
        history = self.history
        return [
            *dict.fromkeys([*history.by.values(), history.time, *filter(None, [history.known_at]), *history.columns])
        ]

    @property
    def row_columns(self) -> list[str]:
        own = self.event_columns if self.history.is_own else []
        return [*self.history.by, self.history.row_time, *own]

    def rows_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """From a batch of `row_columns`, ROW and KEPT."""
        if self.history.is_own:
            return pa.record_batch(self._row_keys(batch) | self._values(batch))
        return pa.record_batch(self._row_keys(batch.filter(batch[KEPT])))

    def _row_keys(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return self._keyed(batch, self.history.by, self.history.row_time) | {ROW: batch[ROW], KEPT: batch[KEPT]}

    def events_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """From a batch of `event_columns`."""
        columns = self._keyed(batch, self.history.by.values(), self.history.time) | self._values(batch)
        return self.events_among(pa.record_batch(columns))

    def events_among(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        has_part = rows[TIME].to_numpy() > NO_TIME
        for name in (name for name in self.key if rows[name].null_count):
            has_part &= buffers.flags(rows[name].is_valid())
        events = rows.drop_columns([name for name in (ROW, KEPT) if name in rows.schema.names])
        return events if has_part.all() else events.filter(has_part)

    def _keyed(self, batch: pa.RecordBatch, names: Iterable[str], time: str) -> dict[str, pa.Array]:
        kinds = ((self.row_kinds[row], self.history.derived.kinds[event]) for row, event in self.history.by.items())
        keys = (_comparable(plain_key(batch[name]), *pair) for name, pair in zip(names, kinds, strict=True))
        return dict(zip(self.key, keys, strict=True)) | {TIME: _micros(batch, time, NO_TIME)}

    def _values(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        known = {_KNOWN: _micros(batch, self.history.known_at, _NEVER)} if self.history.known_at else {}
        lacks = {self.lack_flag: batch[self.lack_flag]} if self.absent else {}
        return known | lacks | {name: batch[name] for name in self.history.columns}

    def no_events(self) -> pa.RecordBatch:
        kinds = self.history.derived.kinds
        columns = {name: pa.nulls(0, kinds[name].arrow_type) for name in self.event_columns}
        return self.events_of(pa.record_batch(columns | {self.lack_flag: pa.nulls(0, pa.bool_())}))

    def tally_events(self, events: pa.RecordBatch) -> Tally:
        return _tally_bounds(events).merge(Tally(events=TimeBuckets.of(events[TIME].to_numpy())))

    def tally_rows(self, rows: pa.RecordBatch) -> Tally:
        times = rows[TIME].filter(rows[KEPT]).to_numpy()
        tally = _tally_bounds(rows).merge(Tally(rows=TimeBuckets.of(times[times > NO_TIME])))
        return tally.merge(self.tally_events(self.events_among(rows))) if self.history.is_own else tally

    def results(
        self,
        rows: Iterable[pa.RecordBatch],
        events: Iterable[pa.RecordBatch],
        windows: Callable[[Mapping[str, Any]], Mapping[str, Any]],
        tally: Tally,
    ) -> Iterator[pa.RecordBatch]:
        """ROW and each window, for the kept rows. A history of the input's own rows has no other ``events``."""
        coming, held = filter(len, rows), self.no_events()
        waiting = next(coming, None)
        for chunk in filter(len, events):
            held = buffers.concat_batches([held, chunk])
            while waiting is not None and (count := np.searchsorted(waiting[TIME], chunk[TIME][-1].as_py())):
                yield from self._windows(waiting[:count], held, windows, tally)
                waiting = waiting[count:] if count < len(waiting) else next(coming, None)
            if waiting is None:
                return
            held = self._in_reach(held, waiting[TIME][0].as_py())
        while waiting is not None:
            if self.history.is_own:
                held = buffers.concat_batches([held, self.events_among(waiting)])
            yield from self._windows(waiting, held, windows, tally)
            if (waiting := next(coming, None)) is not None:
                held = self._in_reach(held, waiting[TIME][0].as_py())

    def at_once(self, rows: pa.RecordBatch, events: pa.RecordBatch, windows: Any) -> dict[str, pa.Array]:
        """Each window for these rows, in their order. Both batches are as the input has them, and small."""
        rows = rows.append_column(ROW, pa.array(np.arange(len(rows)))).append_column(KEPT, pa.repeat(True, len(rows)))
        rows, events = pa.record_batch(self._row_keys(rows)), self.events_of(events)
        rows, events = rows.take(np.argsort(rows[TIME])), events.take(np.argsort(events[TIME]))
        found = buffers.concat_batches(list(self._windows(rows, events, windows, Tally())))
        found = found.take(np.argsort(found[ROW]))
        return {name: found[name] for name in self.history.results}

    def _index(self, events: pa.RecordBatch, codes: np.ndarray) -> EventIndex:
        known = events[_KNOWN].to_numpy() if self.history.known_at else None
        return EventIndex(self.history, codes, events[TIME].to_numpy(), known)

    def _in_reach(self, events: pa.RecordBatch, time: int) -> pa.RecordBatch:
        """Those that a row at this time or later could see."""
        [codes] = key_codes(self.key, events)
        index, groups = self._index(events, codes), np.arange(codes.max(initial=-1) + 1)
        starts, kept = index.reach(groups, np.full(len(groups), time)).starts, np.zeros(len(events), bool)
        kept[index.order] = np.arange(len(events)) >= starts[index.groups]
        return events.filter(kept)

    def _windows(self, rows: pa.RecordBatch, events: pa.RecordBatch, windows: Any, tally: Tally) -> Iterator[Any]:
        if not len(rows := rows.filter(rows[KEPT]) if rows[KEPT].false_count else rows):
            return
        if self.absent:
            tally.saw_unlabelled |= self._sees_lacking(rows, events.filter(events[self.lack_flag]))
        if self.history.known_at:  # one that stays unknown would make every later row look at all after it
            known, bounded = events[_KNOWN].to_numpy(), all(view.window.micros for view in self.history.views)
            too_late = events[TIME].to_numpy() + (self.history.within or 0) if bounded else _NEVER
            events = events.filter(known <= np.minimum(rows[TIME][-1].as_py(), too_late))
        event_codes, codes = key_codes(self.key, events, rows)
        index, order = self._index(events, event_codes), stable_order(codes)
        groups, times, numbers = codes[order], rows[TIME].to_numpy()[order], rows[ROW].to_numpy()[order]
        reach, columns = index.reach(groups, times), events.select(self.history.columns).take(index.order)
        if any(view.window.micros is None for view in self.history.views):
            has_key, sees_any = groups >= 0, reach.starts < reach.ends
            oldest = events[TIME].to_numpy()[index.order[reach.starts[has_key & sees_any]]]
            tally.oldest_seen = int(oldest.min(initial=tally.oldest_seen))
            tally.latest_short = int(times[reach.is_short & has_key].max(initial=tally.latest_short))
        copies, start = buffers.starts(reach.copies), 0
        while start < len(rows):
            most = start + max(_ROWS, reach.ends[start] - reach.starts[start])  # so that the overlap is at most half
            end = min(most, max(start + 1, np.searchsorted(copies, copies[start] + _COPIES, "right") - 1))
            own = slice(reach.starts[start:end].min(), reach.ends[start:end].max())
            given = {
                EVENT_GROUPS: index.groups[own] + 1,
                ROW_GROUPS: groups[start:end] + 1,
                ROW_TIMES: times[start:end],
            }
            inputs = {name: sentinel_tensor(columns[name][own]) for name in self.history.columns}
            results = windows(inputs | {name: tf.constant(array) for name, array in given.items()})
            yield pa.record_batch(
                {ROW: numbers[start:end]} | {name: array_from_sentinels(one) for name, one in results.items()}
            )
            start = end

    def _sees_lacking(self, rows: pa.RecordBatch, lacking: pa.RecordBatch) -> bool:
        """Whether a window that reads an absent column holds one of these events, which lack it.

        Such an event has a missing value there, as with an empty cell. That takes a `known_at` that the input gives
        apart from its time: without one, nothing says which rows are events yet, and the job fails.
        """
        history = self.history
        views = [view for view in history.views if set(self.absent).intersection(history.raw_behind([view]))]
        if not views or not len(lacking):
            return False
        says_when = history.known_at not in (None, history.time, *self.absent)
        times = lacking[TIME].to_numpy()
        known = np.maximum(times, lacking[_KNOWN].to_numpy()) if says_when else times
        forgotten = times + max(view.window.micros or _NEVER for view in views)
        event_codes, codes = key_codes(self.key, lacking, rows)
        is_seen = _has_row_between(codes, rows[TIME].to_numpy(), event_codes, known, forgotten)
        if is_seen.any() and not says_when:
            empty = f", with {history.known_at!r} empty where nothing is known yet" * (history.known_at in self.absent)
            raise JobFailure.of(
                f"The input has no values of {listed(self.absent)}, but its row at "
                f"{epoch.time_text(times[is_seen][0] / epoch.MICROS)} is an event that a later row's window on "
                f"{history.source(views[0].column)} may hold. Add what is absent{empty}, or give these rows whole "
                f"among history.{history.name}.files.",
                blames_data=True,
            )
        return bool(is_seen.any())


def _has_row_between(
    row_groups: np.ndarray, row_times: np.ndarray, groups: np.ndarray, after: np.ndarray, until: np.ndarray
) -> np.ndarray:
    """For each of the ``groups``, whether it has a row with ``after < time <= until``. The rows come by time."""
    size = len(row_times) + 1
    keys = np.sort(row_groups * size + np.arange(len(row_times)))
    starts, ends = (groups * size + np.searchsorted(row_times, edge, "right") for edge in (after, until))
    return np.asarray(np.searchsorted(keys, starts) < np.searchsorted(keys, ends))


def _tally_bounds(batch: pa.RecordBatch) -> Tally:
    times = batch[TIME].to_numpy()
    return Tally(low=int(times.min(initial=_NEVER)), high=int(times.max(initial=-_NEVER)))


def _micros(batch: pa.RecordBatch, name: str, missing: int) -> pa.Array:
    micros = epoch.from_epoch(batch[name], "s")
    if micros.null_count > batch[name].null_count:
        raise TftflowError(f"{name!r} has a number beyond the year 9999, as epoch seconds. Give its unit in `types`.")
    return micros.fill_null(missing)


def _comparable(key: pa.Array, *kinds: Kind) -> pa.Array:
    """In one type for both sides: ids that pandas saved as floats match ints."""
    if len(dtypes := {kind.dtype for kind in kinds}) == 1:
        return key
    if "int64" not in dtypes or kinds[0].type == "timestamp":
        return key.cast(pa.float32() if "float32" in dtypes else pa.float64(), safe=False)
    if key.type == pa.int64():
        return key
    is_whole = pc.and_(pc.equal(pc.floor(key), key), pc.less(pc.abs(key), 2.0**63))
    return pc.if_else(is_whole, key, None).cast(pa.int64(), safe=False)
