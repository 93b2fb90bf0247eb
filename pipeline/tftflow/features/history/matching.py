"""Brings rows and their events together for the graph, in pieces of bounded size.

Rows and events stream past in the order of their times, and only the events that a later row could see are held. So
memory follows the longest window, however many rows one key has. What the graph is given is a superset: it alone
decides what a row sees.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, epoch
from tftflow.columns.kinds import HIDDEN, ORDER_COLUMN, Kind
from tftflow.errors import TftflowError
from tftflow.features.history.definition import (
    EVENT_GROUPS,
    NO_TIME,
    ROW_GROUPS,
    ROW_TIMES,
    History,
)
from tftflow.features.history.reach import EventIndex
from tftflow.graph.tensors import marked_array, marked_tensor, tf
from tftflow.input.annex import KEPT, ROW
from tftflow.input.keys import key_codes, plain_key, stable_order

TIME, _KNOWN = ORDER_COLUMN, HIDDEN + "known"  # in microseconds

_ROWS = 1 << 16  # in one call of the graph
_COPIES = 1 << 22  # of events, that one call may make for its rows
_NEVER = 2**62


@dataclass
class Tally:
    """Of one history in one run. Times are microseconds."""

    events: int = 0
    earliest: int = _NEVER
    latest: int = -_NEVER
    first_row: int = _NEVER
    low: int = _NEVER  # these two bound the times of all rows and events, those that have no part too
    high: int = -_NEVER
    cold_rows: int = 0  # whose longest `within` starts before the earliest event
    short_rows: int = 0  # that have fewer events than a window without `within` asks for
    read: int = 0  # rows of `files`
    rejected: int = 0
    bad_row: str = ""

    def merge(self, other: Tally) -> Tally:
        for name, value in vars(other).items():
            combine: Any = (
                min
                if name in ("earliest", "first_row", "low")
                else max
                if name in ("latest", "high", "bad_row")
                else sum
            )
            setattr(self, name, combine([getattr(self, name), value]))
        return self


@dataclass(frozen=True)
class Matcher:
    history: History
    row_kinds: Mapping[str, Kind]
    rows_are_events: bool  # those of them that are later than all of `files`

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
        return [*self.history.by, self.history.row_time, *self.event_columns * self.rows_are_events]

    def rows_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """From a batch of `row_columns`, ROW and KEPT."""
        batch = batch if self.rows_are_events else batch.filter(batch[KEPT])
        columns = self._keyed(batch, self.history.by, self.history.row_time) | {ROW: batch[ROW], KEPT: batch[KEPT]}
        return pa.record_batch(columns | (self._values(batch) if self.rows_are_events else {}))

    def events_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """From a batch of `event_columns`."""
        columns = self._keyed(batch, self.history.by.values(), self.history.time) | self._values(batch)
        return self.events_among(pa.record_batch(columns))

    def events_among(self, rows: pa.RecordBatch, after: int = NO_TIME) -> pa.RecordBatch:
        has_part = rows[TIME].to_numpy() > max(after, NO_TIME)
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
        return known | {name: batch[name] for name in self.history.columns}

    def no_events(self) -> pa.RecordBatch:
        kinds = self.history.derived.kinds
        return self.events_of(
            pa.record_batch({name: pa.nulls(0, kinds[name].arrow_type) for name in self.event_columns})
        )

    def tally(self, rows: pa.RecordBatch | None = None, events: pa.RecordBatch | None = None) -> Tally:
        times = buffers.NO_ROWS if rows is None else rows[TIME].filter(rows[KEPT]).to_numpy()
        own = buffers.NO_ROWS if events is None else events[TIME].to_numpy()
        every = own if rows is None else rows[TIME].to_numpy()
        earliest, first_row, low = (int(one.min(initial=_NEVER)) for one in (own, times[times > NO_TIME], every))
        latest, high = (int(one.max(initial=-_NEVER)) for one in (own, every))
        return Tally(len(own), earliest, latest, first_row, low, high)

    def results(
        self,
        rows: Iterable[pa.RecordBatch],
        events: Iterable[pa.RecordBatch],
        windows: Callable[[Mapping[str, Any]], Mapping[str, Any]],
        latest: int,
        found: Tally,
    ) -> Iterator[pa.RecordBatch]:
        """ROW and each window, for the kept rows. ``latest`` is the time of the last event that is in `files`."""
        coming, held = filter(len, rows), self.no_events()
        waiting = next(coming, None)
        for chunk in filter(len, events):
            held = buffers.concat_batches([held, chunk])
            while waiting is not None and (count := np.searchsorted(waiting[TIME], chunk[TIME][-1].as_py())):
                yield from self._windows(waiting[:count], held, windows, found)
                waiting = waiting[count:] if count < len(waiting) else next(coming, None)
            if waiting is None:
                return
            held = self._in_reach(held, waiting[TIME][0].as_py())
        while waiting is not None:
            if self.rows_are_events:
                held = buffers.concat_batches([held, self.events_among(waiting, latest)])
            yield from self._windows(waiting, held, windows, found)
            if (waiting := next(coming, None)) is not None:
                held = self._in_reach(held, waiting[TIME][0].as_py())

    def at_once(self, rows: pa.RecordBatch, events: pa.RecordBatch, windows: Any) -> dict[str, pa.Array]:
        """Each window for these rows, in their order. Both batches are as the input has them, and small."""
        rows = rows.append_column(ROW, pa.array(np.arange(len(rows)))).append_column(KEPT, pa.repeat(True, len(rows)))
        alone = replace(self, rows_are_events=False)
        rows, events = (one.take(np.argsort(one[TIME])) for one in (alone.rows_of(rows), alone.events_of(events)))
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

    def _windows(self, rows: pa.RecordBatch, events: pa.RecordBatch, windows: Any, found: Tally) -> Iterator[Any]:
        if not len(rows := rows.filter(rows[KEPT]) if rows[KEPT].false_count else rows):
            return
        if self.history.known_at:  # one that stays unknown would make every later row look at all after it
            known, bounded = events[_KNOWN].to_numpy(), all(view.window.micros for view in self.history.views)
            too_late = events[TIME].to_numpy() + (self.history.within or 0) if bounded else _NEVER
            events = events.filter(known <= np.minimum(rows[TIME][-1].as_py(), too_late))
        event_codes, codes = key_codes(self.key, events, rows)
        index, order = self._index(events, event_codes), stable_order(codes)
        groups, times, numbers = codes[order], rows[TIME].to_numpy()[order], rows[ROW].to_numpy()[order]
        reach, columns = index.reach(groups, times), events.select(self.history.columns).take(index.order)
        found.short_rows += int(np.count_nonzero(reach.is_short & (groups >= 0) & (times > NO_TIME)))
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
            inputs = {name: marked_tensor(columns[name][own]) for name in self.history.columns}
            results = windows(inputs | {name: tf.constant(array) for name, array in given.items()})
            yield pa.record_batch(
                {ROW: numbers[start:end]} | {name: marked_array(one) for name, one in results.items()}
            )
            start = end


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
