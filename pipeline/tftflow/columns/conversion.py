"""Cells as a file holds them -> a raw batch: each column in its type and shape, and a fault for each misfit."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow import buffers
from tftflow.coding import decoded
from tftflow.columns import cells, dates
from tftflow.columns.cells import Converted
from tftflow.columns.parsed import Cells, Fault, shown
from tftflow.columns.read_spec import PLAIN, CellFormat, ReadSpec
from tftflow.config.settings import ColumnType
from tftflow.types import STORAGE, Column

_EXPECTED: dict[ColumnType, str] = {
    "int": "a whole number within int64",
    "float": "a number within float32",
    "bool": "true or false",
    "timestamp": "a date",
    "string": "text",
}


@dataclass(frozen=True)
class Target:
    """A column, with all that its conversion needs."""

    column: Column
    cell_format: CellFormat = PLAIN
    null_values: tuple[str, ...] | None = None
    aligned: bool = False  # its values pair up with another column's, so none may be removed
    markers: Sequence[Any] = ()  # the null values, in the column's type
    keeps_nan: bool = False  # a stored NaN or infinity is a value; in text it never is


def targets_of(read_spec: ReadSpec, aligned: Collection[str] = ()) -> list[Target]:
    return [
        Target(
            column,
            read_spec.cell_format(column.name),
            read_spec.null_values,
            column.name in aligned,
            cells.null_markers(read_spec.null_values, column.type, read_spec.cell_format(column.name)),
            column.name in read_spec.keeps_nan,
        )
        for column in read_spec.columns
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
    values, bad = convert_values(given, target)
    values = _without_markers(values, target.markers) if target.markers else values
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


def convert_values(given: pa.Array, target: Target) -> Converted:
    """A flat array of any type as the column's type of value."""
    kind, types = target.column.type, pa.types
    given = decoded(given)
    held = given.type
    if types.is_large_string(held) or types.is_string(held) or types.is_string_view(held):
        return cells.parse_cells(given.cast(pa.large_string()), kind, target.cell_format, target.null_values)
    if types.is_null(held):
        return Converted(pa.nulls(len(given), STORAGE[kind].arrow))
    if is_binary(held):
        if kind == "string":
            return Converted(given.cast(pa.large_binary()))
        return cells.parse_cells(as_text(given), kind, target.cell_format, target.null_values)
    if types.is_floating(held) and target.keeps_nan:
        return Converted.of(_narrowed(given), given)
    if types.is_floating(held):
        given = cells.finite(given.cast(pa.float32()) if types.is_float16(held) else given)
    if kind == "string" or types.is_decimal(held) or (kind == "timestamp" and _counts_no_seconds(held, target)):
        return cells.parse_cells(given.cast(pa.large_string()), kind, CellFormat(dates=target.cell_format.dates), None)
    if types.is_date(held) or types.is_timestamp(held):
        given = dates.to_seconds(given.cast(pa.timestamp("ms")) if types.is_date(held) else given)
    return Converted.of(_numbers_as(given, kind), given)


def _narrowed(floats: pa.Array) -> pa.Array:
    """As float32; null where a finite number is too large for that."""
    if floats.type != pa.float64():
        return floats.cast(pa.float32())
    narrow = floats.cast(pa.float32(), safe=False)
    return pc.if_else(pc.equal(pc.is_finite(floats), pc.is_finite(narrow)), narrow, None)


def nan_as_missing(batch: pa.RecordBatch, targets: Sequence[Target]) -> pa.RecordBatch:
    """The raw batch as it would be if no column kept its NaNs and infinities."""
    for target in (target for target in targets if target.keeps_nan):
        index = batch.schema.get_field_index(target.column.name)
        if index >= 0 and pc.is_finite(buffers.unnest(batch[index])[1]).false_count:
            array, _ = convert(batch[index], batch.num_rows, Target(target.column, aligned=target.aligned))
            batch = batch.set_column(index, target.column.name, array)
    return batch


def _without_markers(values: pa.Array, markers: Sequence[Any]) -> pa.Array:
    if values.type == pa.large_binary():
        return pc.if_else(cells.without(as_text(values), markers).is_null(), None, values)
    return pc.if_else(pa.array(np.isin(buffers.numbers(values), markers)), None, values)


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


def is_binary(held: pa.DataType) -> bool:
    return held in (pa.large_binary(), pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(held)


def as_text(given: pa.Array) -> pa.Array:
    try:
        return given.cast(pa.large_string())
    except pa.ArrowInvalid:
        texts = [value and value.decode(errors="replace") for value in given.to_pylist()]
        return pa.array(texts, pa.large_string())


def _counts_no_seconds(held: pa.DataType, target: Target) -> bool:
    """Whether integers are dates such as 20240131."""
    return pa.types.is_integer(held) and "%Y%m%d" in "".join(target.cell_format.dates)


def _numbers_as(given: pa.Array, kind: ColumnType) -> pa.Array:
    """Null where a number does not fit."""
    if kind == "float":
        return given if given.type == pa.float32() else cells.finite(given.cast(pa.float32(), safe=False))
    if pa.types.is_floating(given.type):
        given = pc.floor(given) if kind == "timestamp" else given
        given = pc.if_else(pc.and_(pc.equal(pc.floor(given), given), pc.less(pc.abs(given), 2.0**63)), given, None)
    elif given.type == pa.uint64():
        given = pc.if_else(pc.less(given, pa.scalar(2**63, pa.uint64())), given, None)
    values = given.cast(pa.int64(), safe=False)
    if kind == "int":
        return values
    low, high = (0, 1) if kind == "bool" else (-dates.LAST_SECOND, dates.LAST_SECOND)
    return pc.if_else(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)), values, None)


def _without_empty(values: pa.Array) -> pa.Array:
    offsets = buffers.offsets_of(values)
    empty = offsets[1:] == offsets[:-1]
    return values if np.count_nonzero(empty) == values.null_count else pc.if_else(pa.array(empty), None, values)


def _value_faults(given: pa.Array, bad: np.ndarray, levels: list[np.ndarray], target: Target) -> list[Fault]:
    rows = np.searchsorted(np.cumsum(buffers.values_per_row(levels)), bad, side="right") if levels else bad
    expected = _EXPECTED[target.column.type]
    if target.column.type != "bool" and target.cell_format != PLAIN:
        expected += f" ({target.cell_format.describe()})"

    def advice(value: object) -> str:
        is_fraction = target.column.type == "int" and re.fullmatch(r"\s*[-+]?\d*[.,]\d+\s*", str(value))
        return "; for fractions, make the column a float in input.types and fit again" if is_fraction else ""

    culprits = given.take(bad)
    culprits = culprits.cast(pa.large_string()) if pa.types.is_temporal(given.type) else culprits
    return [
        Fault(row, target.column.name, f"{shown(value)} is not {expected}{advice(value)}")
        for row, value in zip(rows.tolist(), culprits.to_pylist(), strict=True)
    ]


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
    if values.null_count and target.aligned and column.type == "float":
        values = values.fill_null(math.nan)
    elif values.null_count:
        levels = [*levels[:-1], buffers.run_sums(buffers.flags(values.is_valid()), levels[-1])]
        values = values.drop_null()
    return buffers.renest(levels, values), []
