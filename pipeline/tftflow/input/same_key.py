"""What a row's fate is, given all others of its key: `dedup` and `splits.last`. The batches may come in any order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.shaping import first_values
from tftflow.input.cross_row import LATE_SPLIT, REPEATS, ROW
from tftflow.input.keys import key_codes, run_starts


def without_repeats(batches: Iterable[pa.RecordBatch], key: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Batches of ROW and REPEATS for the rows that repeat an earlier one, and batches of the other rows whole."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        rows = buffers.concat_batches([*held, batch])
        [codes], numbers = key_codes(key, rows), rows[ROW].to_numpy()
        first = np.full(codes.max(initial=0) + 1, np.iinfo(np.int64).max)
        np.minimum.at(first, codes[codes >= 0], numbers[codes >= 0])
        repeats = (codes >= 0) & (first[codes] != numbers)
        yield pa.record_batch({ROW: numbers[repeats], REPEATS: repeats[repeats]})
        yield rows.filter(codes < 0)
        held = [rows.filter(~repeats & (codes >= 0))]
    yield from held


def first_of_each(batch: pa.RecordBatch, key: Sequence[str]) -> pa.RecordBatch:
    """`without_repeats`, for rows that are all at hand and in order."""
    if not key:
        return batch
    numbered = batch.select(list(dict.fromkeys(key))).append_column(ROW, pa.array(np.arange(len(batch))))
    repeats = next(without_repeats([numbered], key))
    return batch.filter(~np.isin(np.arange(len(batch)), repeats[ROW]))


def late_rows(
    batches: Iterable[pa.RecordBatch], key: Sequence[str], time: str, counts: Sequence[int]
) -> pa.RecordBatch:
    """ROW and LATE_SPLIT of each key's last rows. ``counts`` has the rows for each split but the first, in order."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        ties = _Ties(buffers.concat_batches([*held, batch]), key, time)
        # No split takes more times than rows. One time more shows that the last one taken is not the key's earliest.
        held = [ties.rows.filter(np.repeat(ties.rank <= sum(counts), ties.sizes))]
    if not held:
        return pa.record_batch({ROW: buffers.NO_ROWS, LATE_SPLIT: buffers.NO_ROWS})
    ties = _Ties(held[0], key, time)
    splits, is_free = np.zeros(len(ties.sizes), np.int64), np.append(ties.rank[1:] > 0, False)
    for split, count in reversed(list(enumerate(counts, 1))):
        later = buffers.starts(ties.sizes * is_free)[:-1]
        takes = is_free & (later - later[np.arange(len(later)) - ties.rank] < count)
        splits[takes], is_free = split, is_free & ~takes
    splits = np.repeat(splits, ties.sizes)
    return pa.record_batch({ROW: ties.rows[ROW].filter(splits > 0), LATE_SPLIT: splits[splits > 0]})


class _Ties:
    """The rows by key and from the latest, in runs of one time."""

    def __init__(self, rows: pa.RecordBatch, key: Sequence[str], time: str) -> None:
        [codes], times = key_codes(key, rows), buffers.numbers(first_values(rows[time]))
        order = np.lexsort((times, codes))[::-1]
        self.rows, starts_key = rows.take(order), run_starts(codes[order])
        starts = np.flatnonzero(starts_key | run_starts(times[order]))
        self.sizes, numbers = np.diff(starts, append=len(rows)), np.arange(len(starts))
        self.rank = numbers - np.maximum.accumulate(numbers * starts_key[starts])  # 0 for a key's latest time
