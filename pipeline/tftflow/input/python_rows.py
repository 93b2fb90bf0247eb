"""Rows from Python, as dicts or a DataFrame, read as the job reads a file."""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow import buffers
from tftflow.columns import conversion
from tftflow.columns.inference import value_type
from tftflow.columns.parsed import Fault, shown
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema_rules import SchemaRules
from tftflow.errors import TftflowError, listed
from tftflow.formats.csv.parser import split_values
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.formats.tables import is_readable


class RowError(TftflowError):
    def __init__(self, row: int, column: str, reason: str, advice: str = "Correct the value") -> None:
        super().__init__(f"Row {row}, column {column!r}: {reason}. {advice}.")
        self.args, self.column, self.reason = (row, column, reason, advice), column, reason

    def __str__(self) -> str:
        return self.message


def rows_from_python(rows: Any, read_spec: ReadSpec, names: Collection[str]) -> pa.RecordBatch:
    """The raw batch of the named columns, in the order of ``names``."""
    rules = SchemaRules(read_spec)
    targets = {target.column.name: target for target in conversion.targets_of(read_spec, rules.aligned)}
    arrays, faults = {}, []
    for name, values in _columns(rows, names).items():
        arrays[name], found = _convert(values, targets[name], read_spec)
        faults += found
    batch = rules.with_defaults(pa.record_batch(arrays))
    faults += rules.faults(batch)
    for name in names:
        if targets[name].column.tensor == "dense" and batch.column(name).null_count:
            row = int(buffers.flags(batch.column(name).is_null()).argmax())
            faults.append(Fault(row, name, "it is missing, and the column is dense"))
    if faults:
        raise RowError(*min(faults, key=lambda one: one.row))
    return batch


def _columns(rows: Any, names: Collection[str]) -> dict[str, Any]:
    if hasattr(rows, "columns"):
        labels = {str(label).strip(): label for label in getattr(rows, "column_names", rows.columns)}
        if absent := [name for name in names if name not in labels]:
            raise TftflowError(f"The table has no column {listed(absent)}, which the transform needs. Add it.")
        columns = {name: rows[labels[name]] for name in names}
        return {name: _values(one) for name, one in columns.items()}
    if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
        raise TftflowError("Rows must be a list of dicts, one for each row, or a DataFrame.")
    for index, row in enumerate(rows):
        if absent := [name for name in names if name not in row]:
            raise TftflowError(
                f"Row {index} has no {listed(absent)}, which the transform needs. Give None for a missing value."
            )
    return {name: [row[name] for row in rows] for name in names}


def _values(column: Any) -> pa.Array | list[Any]:
    """Arrow's arrays stay as they are, but for text, which may be a CSV file's."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        return list(column.to_list())
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return array if is_readable(array.type) and value_type(array.type) != "string" else array.to_pylist()


def _plain(value: Any) -> Any:
    """Without NumPy's and pandas' own types. Numbers that Arrow has no type for become text."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(one) for one in value]
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[s]")
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


def _convert(
    values: pa.Array | list[Any], target: conversion.Target, read_spec: ReadSpec
) -> tuple[pa.Array, list[Fault]]:
    """Values of one Python type are converted together, so that Arrow coerces none into another."""
    if isinstance(values, pa.Array):
        return conversion.convert(values, len(values), target)
    name = target.column.name
    plain = [_plain(value) for value in values]
    groups: dict[type, list[int]] = {}
    for row, value in enumerate(plain):
        groups.setdefault(type(value), []).append(row)
    pieces, faults = [pa.nulls(0, target.column.arrow_type)], []
    for kind, members in groups.items():
        array = _to_arrow([plain[row] for row in members], members, name)
        if kind is str:
            array = _as_cells(array.cast(pa.large_string()), name, read_spec)
        piece, found = conversion.convert(array, len(members), target)
        found += _ambiguous(array, target) if kind is str else []
        pieces.append(piece)
        faults += [fault._replace(row=members[fault.row]) for fault in found]
    order = np.argsort(np.array([row for members in groups.values() for row in members], np.int64))
    return pa.concat_arrays(pieces).take(order), faults


def _ambiguous(text: pa.Array, target: conversion.Target) -> list[Fault]:
    """A fit on 1,5 does not make 1.125 a thousand: it must have seen thousands written so."""
    cell_format = target.cell_format
    if not cell_format.thousands or cell_format.grouped or buffers.is_list(text.type):
        return []
    mark = ".,".replace(cell_format.decimal, "")
    rows = np.flatnonzero(buffers.flags(pc.match_substring_regex(text, rf"^\s*[-+]?[1-9]\d?\d?[{mark}]\d{{3}}\s*$")))
    reason = "could have a decimal mark or a thousands separator, so give it as a number"
    return [Fault(row, target.column.name, f"{shown(text[row].as_py())} {reason}") for row in rows.tolist()]


def _to_arrow(values: list[Any], rows: Sequence[int], name: str) -> pa.Array:
    try:
        array = pa.array(values)
        value_type(array.type)
    except (pa.ArrowException, TypeError, ValueError):
        for row, value in zip(rows, values, strict=True) if len(values) > 1 else ():
            _to_arrow([value], [row], name)
        raise TftflowError(
            f"Row {rows[0]}, column {name!r}: {shown(values[0])} cannot be read, or differs in type from the lists "
            "after it. Give a number, text, a date, None or a list of one of them."
        ) from None
    return array


def _as_cells(text: pa.Array, name: str, read_spec: ReadSpec) -> pa.Array:
    if not INPUT_FORMATS[read_spec.format].is_text:
        return text
    text = pa.array([cell or None for cell in text.to_pylist()], text.type)
    if read_spec.dialect and name in read_spec.dialect.multivalent_columns:
        return split_values(text, read_spec.dialect.secondary_delimiter or "")
    return text
