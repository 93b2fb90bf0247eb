"""Gives NumPy views of Arrow arrays, and builds Arrow lists from NumPy lengths.

A *run* is a stretch of neighbouring values, such as the values of one row's list. Runs are given by their lengths.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

NO_ROWS = np.empty(0, np.int64)


def offsets_of(array: pa.Array) -> np.ndarray:
    """Returns the offsets of a large_string, large_binary or large_list array."""
    if not len(array):
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)


def bytes_of(array: pa.Array) -> np.ndarray:
    """Returns the bytes of a large_string or large_binary array's values, end to end."""
    offsets = offsets_of(array)
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def flags(mask: pa.Array) -> np.ndarray:
    """Returns a boolean array as NumPy's, with False for null."""
    if mask.null_count:
        mask = mask.fill_null(fill_value=False)
    return np.asarray(mask.to_numpy(zero_copy_only=False))


def numbers(array: pa.Array) -> np.ndarray:
    """Returns a numeric array as NumPy's, with 0 for null."""
    if array.null_count:
        array = array.fill_null(0)
    return np.asarray(array.to_numpy())


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_large_list(kind) or pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind))


def list_lengths(lists: pa.Array) -> np.ndarray:
    """Returns the length of each list, which is 0 for a null one."""
    return numbers(lists.value_lengths()).astype(np.int64, copy=False)


def unnest(array: pa.Array) -> tuple[list[np.ndarray], pa.Array]:
    """Returns the lengths at each level of lists, outermost first, and the values inside them all."""
    levels = []
    while is_list(array.type):
        levels.append(list_lengths(array))
        array = array.flatten()
    return levels, array


def starts(lengths: np.ndarray) -> np.ndarray:
    """Returns the offset at which each run starts, followed by the offset at which the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the sum of each run of ints or bools."""
    return np.diff(starts(values)[starts(lengths)])


def values_per_row(levels: list[np.ndarray]) -> np.ndarray:
    """Returns how many values each row holds in all, from the levels that `unnest` gave."""
    lengths = levels[-1]
    for outer in reversed(levels[:-1]):
        lengths = run_sums(lengths, outer)
    return lengths


def rows_of(positions: np.ndarray, levels: list[np.ndarray]) -> list[int]:
    """Returns the row of each of these positions among the values that `unnest` gave."""
    if not levels:
        return list(positions.tolist())
    row_ends = np.cumsum(values_per_row(levels))
    return list(np.searchsorted(row_ends, positions, side="right").tolist())


def nest(lengths: np.ndarray, values: pa.Array, *, empty_is_null: bool = True) -> pa.Array:
    """Cuts the values into lists of these lengths."""
    mask = pa.array(lengths == 0) if empty_is_null and not lengths.all() else None
    return pa.LargeListArray.from_arrays(pa.array(starts(lengths)), values, mask=mask)


def renest(levels: list[np.ndarray], values: pa.Array) -> pa.Array:
    """Undoes `unnest`, and makes each empty row null. With no levels, each value becomes a list of one."""
    if not levels:
        return nest(flags(values.is_valid()).astype(np.int64), values.drop_null())
    for lengths in reversed(levels[1:]):
        values = nest(lengths, values, empty_is_null=False)
    return nest(levels[0], values)


def concat_batches(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Joins batches of one schema. pyarrow has this from version 19 on, but TFX needs an earlier one."""
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.RecordBatch.from_arrays(list(map(pa.concat_arrays, columns)), schema=batches[0].schema)


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    """Cuts a batch into pieces of at most so many rows, without copying."""
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))
