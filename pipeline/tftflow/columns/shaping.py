"""Cells as a file holds them -> a raw batch: each column in its type and shape, and a fault for each misfit."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.casting import Target, cast, complaint, null_markers
from tftflow.columns.dictionaries import decoded
from tftflow.columns.kinds import Column
from tftflow.columns.parsed import Cells, Fault
from tftflow.columns.read_spec import CellFormat, ReadSpec


def targets_of(read_spec: ReadSpec, aligned: Collection[str] = (), only: Collection[str] | None = None) -> list[Target]:
    return [
        Target(
            column,
            read_spec.cell_format(column.name),
            read_spec.null_values,
            column.name in aligned,
            null_markers(read_spec.null_values, column, read_spec.cell_format(column.name)),
            column.name in read_spec.keeps_nan,
            read_spec.keeps_gaps and column.name not in aligned,
            column.name in read_spec.epochs,
            read_spec.compatibility.has_exponents,
            read_spec.compatibility.exact and not read_spec.keeps_gaps,
            key_decimals=read_spec.key_decimals.get(column.name),
        )
        for column in read_spec.columns
        if only is None or column.name in only
    ]


def for_file(targets: Sequence[Target], cell_formats: Mapping[str, CellFormat]) -> list[Target]:
    return [
        replace(one, cell_format=cell_formats[one.column.name]) if one.column.name in cell_formats else one
        for one in targets
    ]


def convert_groups(groups: Sequence[Cells], targets: Sequence[Target]) -> tuple[pa.RecordBatch, list[Fault]]:
    """One raw batch of all the groups' rows. A faulty row is still in it."""
    arrays = []
    faults: list[Fault] = []
    for target in targets:
        pieces, first = [], 0
        for group in groups:
            piece, found = convert(group.arrays.get(target.column.name), group.rows, target)
            pieces.append(piece)
            faults += [fault._replace(row=fault.row + first) for fault in found]
            first += group.rows
        pieces = pieces or [pa.nulls(0, target.column.arrow_type)]
        arrays.append(pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces))
    return pa.RecordBatch.from_arrays(arrays, [target.column.name for target in targets]), faults


def convert(array: pa.Array | None, rows: int, target: Target) -> tuple[pa.Array, list[Fault]]:
    column = target.column
    if array is None or array.null_count == rows:
        return pa.nulls(rows, column.arrow_type), []
    levels, given = buffers.unnest(array)
    values, bad = cast(given, target)
    faults = _value_faults(given, bad, levels, target) if len(bad) else []
    if column.is_scalar and column.type == "string" and column.tensor != "dense":
        values = _without_empty(values)
    if not levels:
        if column.is_scalar:
            return values, faults
        levels, values = [buffers.flags(values.is_valid()).astype(np.int64)], values.drop_null()
    if column.is_variable:
        shaped, misfits = _variable(levels, values, target)
    else:
        shaped, misfits = _fixed(buffers.values_per_row(levels), values, column)
    return shaped, faults + misfits


def nan_as_missing(batch: pa.RecordBatch, targets: Sequence[Target]) -> pa.RecordBatch:
    """The raw batch as it would be if no column kept its NaNs and infinities."""
    for target in (target for target in targets if target.keeps_nan):
        index = batch.schema.get_field_index(target.column.name)
        if index >= 0 and pc.is_finite(buffers.unnest(batch[index])[1]).false_count:
            array, _ = convert(batch[index], batch.num_rows, replace(target, keeps_nan=False))
            batch = batch.set_column(index, target.column.name, array)
    return batch


def inner_gaps(groups: Sequence[Cells], batch: pa.RecordBatch, columns: Sequence[Column]) -> dict[str, int]:
    """How many missing values were taken out of each column's lists, so that the later ones moved up."""
    gaps = {}
    for column in (column for column in columns if column.is_variable):
        given = (group.arrays[column.name] for group in groups if column.name in group.arrays)
        count = sum(len(buffers.unnest(array)[1]) for array in given if buffers.is_list(array.type))
        gaps[column.name] = max(0, count - len(buffers.unnest(batch[column.name])[1]))
    return gaps


def first_values(array: pa.Array) -> pa.Array:
    """A column that has one value a row as a flat array, though it may be held as lists."""
    if not buffers.is_list(array.type):
        return array
    lengths = buffers.list_lengths(array)
    return array.flatten().take(pa.array(buffers.starts(lengths)[:-1], mask=lengths == 0))


def _without_empty(values: pa.Array) -> pa.Array:
    offsets = buffers.offsets_of(values)
    empty = offsets[1:] == offsets[:-1]
    return values if np.count_nonzero(empty) == values.null_count else pc.if_else(pa.array(empty), None, values)


def _value_faults(given: pa.Array, bad: np.ndarray, levels: list[np.ndarray], target: Target) -> list[Fault]:
    culprits = decoded(given).take(bad)
    culprits = culprits.cast(pa.large_string()) if pa.types.is_temporal(culprits.type) else culprits
    reason = functools.lru_cache(lambda value: complaint(value, target))
    pairs = zip(buffers.rows_of(bad, levels), culprits.to_pylist(), strict=True)
    return [Fault(row, target.column.name, reason(value)) for row, value in pairs]


def _fixed(lengths: np.ndarray, values: pa.Array, column: Column) -> tuple[pa.Array, list[Fault]]:
    size = column.size
    fits = lengths == size
    faults = [
        Fault(row, column.name, f"it has {lengths[row]} values, and the column takes {size}")
        for row in np.flatnonzero(~fits & (lengths > 0)).tolist()
    ]
    if column.is_scalar:
        if not faults and pa.types.is_large_binary(values.type) and len(values) and not values.null_count:
            offsets = buffers.offsets_of(values)[buffers.starts(lengths)]  # the bytes themselves need not move
            parts = [pa.array(fits).buffers()[1], pa.py_buffer(offsets), values.buffers()[2]]
            values = pa.Array.from_buffers(values.type, len(fits), parts)
        elif not fits.all():
            values = values.take(pa.array(buffers.starts(lengths)[:-1], mask=~fits))
        return values, faults
    if values.null_count and column.type in ("float", "string"):
        values = values.fill_null(math.nan if column.type == "float" else b"")
    elif values.null_count:
        gaps = fits & (buffers.run_sums(buffers.flags(values.is_null()), lengths) > 0)
        faults += [Fault(row, column.name, "one of its values is missing") for row in np.flatnonzero(gaps).tolist()]
        fits &= ~gaps
    if faults:
        values = values.filter(pa.array(np.repeat(fits, lengths)))
    return buffers.nest(fits * size, values), faults


def _variable(levels: list[np.ndarray], values: pa.Array, target: Target) -> tuple[pa.Array, list[Fault]]:
    column = target.column
    if len(levels) < len(column.shape) and values.null_count == len(values):  # steps that have no type
        levels, values = [*levels, np.zeros(len(values), np.int64)], values.slice(0, 0)
    if len(levels) != len(column.shape):
        reason = f"it has {len(levels)} level(s) of lists, and the column takes {len(column.shape)}"
        faults = [Fault(row, column.name, reason) for row in np.flatnonzero(levels[0]).tolist()]
        return pa.nulls(len(levels[0]), column.arrow_type), faults
    faults = []
    if values.null_count and target.aligned and column.type == "float":
        values = values.fill_null(math.nan)
    elif values.null_count:
        kept = buffers.flags(values.is_valid())
        if target.keeps_gaps:  # but a list of gaps alone is missing
            kept = np.repeat(buffers.run_sums(kept, levels[-1]) > 0, levels[-1])
        elif target.refuses_gaps:
            faults = _inner_gaps(kept, levels, column)
        levels, values = [*levels[:-1], buffers.run_sums(kept, levels[-1])], values.filter(kept)
    return buffers.renest(levels, values), faults


def _inner_gaps(present: np.ndarray, levels: list[np.ndarray], column: Column) -> list[Fault]:
    before = buffers.starts(present)
    has_later = np.repeat(before[buffers.starts(levels[-1])[1:]], levels[-1]) > before[1:]
    reason = (
        "a value inside its list is missing, and user code's tensors cannot hold its place; fill it, or use a config"
    )
    return [
        Fault(row, column.name, reason)
        for row in dict.fromkeys(buffers.rows_of(np.flatnonzero(~present & has_later), levels))
    ]
