"""Joins the rows of other days to the input's, for `dedup` and for the histories of the input's own rows.

The other days' rows get the input's columns, and row numbers below or above those of the input. From then on they are
rows like any other, except that they are not written. Files whose paths do not tell whether they are earlier or later
may hold copies of the input's own rows, so those files are compared with the input first.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, epoch
from tftflow.columns.kinds import HIDDEN
from tftflow.errors import JobFailure
from tftflow.input.cross_row import KEPT, ROW
from tftflow.input.keys import key_codes, plain_key, run_starts
from tftflow.input.row_hash import hash_rows
from tftflow.input.series import Place

CONTENT = HIDDEN + "content"  # a hash of the columns in which a row and its copy agree

# The input's row numbers run from 0 up to this. Each Place has a range of the same size, before or after that one.
_RANGE_SIZE = 1 << 61
_FIRST_ROWS = {Place.EARLIER: -2 * _RANGE_SIZE, Place.UNKNOWN: -_RANGE_SIZE, Place.LATER: 2 * _RANGE_SIZE}
_NO_TIME = -(2**62)  # before every time
_NEVER = 2**62  # after every time
_DAY = 86_400 * epoch.MICROS


@dataclass(frozen=True)
class SharedColumns:
    """Lists the columns that the rows of the input and of all other days get, so that they can go in one batch."""

    types: Mapping[str, pa.DataType]
    lack_flags: tuple[str, ...] = ()  # true in the input's rows: one for each history of which they lack a column
    compared: tuple[str, ...] = ()  # the columns that CONTENT is a hash of
    times: Collection[str] = ()  # those of them that are timestamps

    def conformed(self, batch: pa.RecordBatch, place: Place | None = None) -> pa.RecordBatch:
        """Gives a batch that has ROW and KEPT the shared columns. ``place`` is None for a batch of the input."""
        names = batch.schema.names
        is_input = place is None
        columns = {
            name: batch[name].cast(kind, safe=False) if name in names else pa.nulls(len(batch), kind)
            for name, kind in self.types.items()
        }
        columns |= dict.fromkeys(self.lack_flags, pa.repeat(is_input, len(batch)))
        columns[CONTENT] = pa.array(hash_rows(batch, self.compared, self.times))
        if place is None:
            return pa.record_batch(columns | {ROW: batch[ROW], KEPT: batch[KEPT]})
        numbers = batch[ROW].to_numpy() + _FIRST_ROWS[place]
        return pa.record_batch(columns | {ROW: numbers, KEPT: pa.repeat(False, len(batch))})


def input_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows that come from the input."""
    is_input = _is_input(batch)
    return batch if is_input.all() else batch.filter(is_input)


def other_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows that come from other days."""
    return batch.filter(~_is_input(batch))


def _is_input(batch: pa.RecordBatch) -> np.ndarray:
    numbers = batch[ROW].to_numpy()
    return np.asarray((numbers >= 0) & (numbers < _RANGE_SIZE))


@dataclass(frozen=True)
class Overlap:
    """Sums up what the input has in common with the files of unknown place. Times are epoch microseconds."""

    rows: int = 0  # all rows of the input
    alike: int = 0  # those of them that have a row in the files with their keys and time
    identical: int = 0  # those that have a copy there, which agrees in its values too
    latest_row: int = _NO_TIME  # the latest time in the input
    latest_identical: int = _NO_TIME  # the latest time of an input row that has a copy
    latest_other: int = _NO_TIME  # the latest time in the files
    # This is the earliest time of a row in the files that has an input row's `dedup` key and is not before that row.
    first_unordered: int = _NEVER

    def merge(self, other: Overlap) -> Overlap:
        return Overlap(
            rows=self.rows + other.rows,
            alike=self.alike + other.alike,
            identical=self.identical + other.identical,
            latest_row=max(self.latest_row, other.latest_row),
            latest_identical=max(self.latest_identical, other.latest_identical),
            latest_other=max(self.latest_other, other.latest_other),
            first_unordered=min(self.first_unordered, other.first_unordered),
        )


@dataclass(frozen=True)
class Comparison:
    """Finds the input's rows among those of the files. Each batch must hold all rows that share a `shuffle_key`."""

    files: str  # as a message names them
    by: tuple[str, ...]
    time: str | None  # None where only `dedup` reads the files
    dedup: tuple[str, ...]
    may_hold_input: bool  # False if the input's own files were listed among them, and were left out
    completed: tuple[str, ...] = ()  # the columns that a row of the input takes from its copy, where it has no value
    lack_flags: tuple[str, ...] = ()  # the flags to clear then, since the row no longer lacks those columns

    @property
    def shuffle_key(self) -> tuple[str, ...]:
        """Returns the columns to shuffle by, so that a row meets its copies and its repeats."""
        if self.dedup:
            return self.dedup
        return (*self.by, self.time) if self.time else self.by

    def overlap(self, batch: pa.RecordBatch) -> Overlap:
        """Compares the input's rows in one batch with the others there."""
        rows = input_rows(batch)
        others = other_rows(batch)
        times = self._times(rows)
        other_times = self._times(others)
        alike = _pairs(self._identity(rows), self._identity(others))
        copies = self._copies(rows, others)
        is_unordered = self._not_before_their_repeats(rows, others)
        is_unordered[copies[copies >= 0]] = False
        return Overlap(
            rows=len(rows),
            alike=int(np.count_nonzero(alike >= 0)),
            identical=int(np.count_nonzero(copies >= 0)),
            latest_row=int(times.max(initial=_NO_TIME)),
            latest_identical=int(times[copies >= 0].max(initial=_NO_TIME)),
            latest_other=int(other_times.max(initial=_NO_TIME)),
            first_unordered=int(other_times[is_unordered].min(initial=_NEVER)),
        )

    def checked(self, overlap: Overlap) -> Overlap:
        """Fails the job unless the files hold all of the input's rows, or only some older ones that it repeats."""
        if self.may_hold_input and not self._holds_input(overlap) and _may_be_part_of_input(overlap):
            raise self._partial_overlap_failure(overlap)
        if overlap.first_unordered <= overlap.latest_row < overlap.latest_other:
            raise self._unknown_order_failure(overlap)
        return overlap

    def _partial_overlap_failure(self, overlap: Overlap) -> Exception:
        return JobFailure.of(
            f"{overlap.alike:,} of the input's {overlap.rows:,} rows have their key and time in {self.files} "
            f"too, and {overlap.identical:,} all their values. So it cannot be told whether those are the same "
            "events or repeats. Give files that hold all of the input's rows or none, or that are named by "
            "date as the input's are.",
            blames_data=True,
        )

    def _unknown_order_failure(self, overlap: Overlap) -> Exception:
        time = epoch.time_text(overlap.first_unordered / epoch.MICROS)
        return JobFailure.of(
            f"A row of the input has the `dedup` key of one at {time} in {self.files}, where there are later rows "
            "too. So it cannot be told which came first. Give only earlier days, or files that are named by date "
            "as the input's are.",
            blames_data=True,
        )

    def reconciled(self, batch: pa.RecordBatch, overlap: Overlap) -> pa.RecordBatch:
        """Drops the copies of the input's rows, and renumbers the rows that are later than the input to follow it."""
        rows = input_rows(batch)
        others = other_rows(batch)
        if self._holds_input(overlap):
            copies = self._copies(rows, others)
            rows = self._completed(rows, others.take(copies))
            others = others.filter(~np.isin(np.arange(len(others)), copies))
        numbers = others[ROW].to_numpy()
        numbers = np.where(self._times(others) > overlap.latest_row, numbers + 2 * _RANGE_SIZE, numbers)
        return buffers.concat_batches([rows, _with_columns(others, {ROW: pa.array(numbers)})])

    def _holds_input(self, overlap: Overlap) -> bool:
        return self.may_hold_input and overlap.identical == overlap.rows

    def _completed(self, rows: pa.RecordBatch, copies: pa.RecordBatch) -> pa.RecordBatch:
        """Fills in the values that the input's rows lack from their copies."""
        values = {name: pc.coalesce(rows[name], copies[name]) for name in self.completed}
        return _with_columns(rows, values | dict.fromkeys(self.lack_flags, pa.repeat(False, len(rows))))

    def _times(self, batch: pa.RecordBatch) -> np.ndarray:
        if self.time is None:
            return np.full(len(batch), _NO_TIME)
        return np.asarray(epoch.from_epoch(batch[self.time], "s").fill_null(_NO_TIME).to_numpy())

    def _identity(self, batch: pa.RecordBatch) -> np.ndarray:
        """Returns a hash of each row's keys and time, with all their digits."""
        columns = {HIDDEN: pa.array(self._times(batch))}
        for name in (*self.by, *self.dedup):
            key = plain_key(batch[name])
            columns[name] = key.view(pa.int64()) if key.type == pa.float64() else key
        return hash_rows(pa.record_batch(columns), list(columns))

    def _copies(self, rows: pa.RecordBatch, others: pa.RecordBatch) -> np.ndarray:
        """Returns, for each of the input's rows, the position of its copy among the others, or -1."""
        hashes = self._identity(rows) + rows[CONTENT].to_numpy()
        other_hashes = self._identity(others) + others[CONTENT].to_numpy()
        return _pairs(hashes, other_hashes)

    def _not_before_their_repeats(self, rows: pa.RecordBatch, others: pa.RecordBatch) -> np.ndarray:
        """Tells which of the other rows have the `dedup` key of an input row, and are not earlier than it."""
        if not self.dedup or self.time is None:
            return np.zeros(len(others), bool)
        codes, other_codes = key_codes(self.dedup, rows, others)
        first_times = np.full(len(rows) + len(others) + 1, _NEVER)  # The last is for the rows without a key.
        np.minimum.at(first_times, codes[codes >= 0], self._times(rows)[codes >= 0])
        return np.asarray(self._times(others) >= first_times[other_codes])


def _may_be_part_of_input(overlap: Overlap) -> bool:
    """Tells whether the files share too much with the input for late repeats: most rows, or one of its last day."""
    if 2 * overlap.alike > overlap.rows:
        return True
    return overlap.latest_identical > _NO_TIME and overlap.latest_identical // _DAY == overlap.latest_row // _DAY


def _pairs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Returns, for each of our values, the position of an equal one of theirs, or -1. None of theirs is taken twice."""
    our_order = np.argsort(ours, kind="stable")
    their_order = np.argsort(theirs, kind="stable")
    ours = ours[our_order]
    theirs = theirs[their_order]
    # Our nth occurrence of a value is paired with their nth, if they have that many.
    positions = np.arange(len(ours))
    equals_before = positions - np.maximum.accumulate(np.where(run_starts(ours), positions, 0))
    wanted = np.searchsorted(theirs, ours) + equals_before
    is_paired = wanted < np.searchsorted(theirs, ours, "right")
    pairs = np.full(len(ours), -1)
    pairs[our_order[is_paired]] = their_order[wanted[is_paired]]
    return pairs


def _with_columns(batch: pa.RecordBatch, changed: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Replaces those of the batch's columns that ``changed`` names."""
    names: Sequence[str] = batch.schema.names
    return pa.record_batch({name: changed.get(name, batch[name]) for name in names})
