"""Rows from Python, as dicts or a DataFrame, read as the job reads a file."""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers, request_cells, shaping
from tftflow.columns.casting import Target, is_text
from tftflow.columns.inference.profiles import has_values, value_type
from tftflow.columns.parsed import Fault, shown
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema_rules import SchemaRules
from tftflow.errors import TftflowError, listed
from tftflow.formats.csv.parser import split_values
from tftflow.formats.records import flat_record
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.formats.tables import NameClash, cells_of, flattened, is_readable
from tftflow.input.frames import frame_columns, is_frame


class RowError(TftflowError):
    def __init__(self, row: int, column: str, reason: str, advice: str = "Correct the value") -> None:
        super().__init__(f"Row {row}, column {column!r}: {reason}. {advice}.")
        self.args = (row, column, reason, advice)
        self.row, self.column, self.reason = row, column, reason

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Given:
    """A caller's rows under the names of their columns: a frame's columns, or else a dict for each row."""

    rows: int
    source: Any  # as the caller gave them
    columns: dict[str, Any] | None = None
    records: Sequence[dict[str, Any]] = ()

    @classmethod
    def of(cls, rows: Any, read_spec: ReadSpec) -> Given:
        if isinstance(rows, Given):
            return rows
        known = set(read_spec.names)
        wanted = known.union(*map(_parents, known))
        if is_frame(rows):
            columns: dict[str, Any] = {}
            for name, values in ((name.strip(), values) for name, values in frame_columns(rows)):
                for key, field in _flat(name, values).items() if name in wanted else ():
                    if columns.setdefault(key, field) is not field:
                        raise TftflowError(f"Two columns or fields of the table are called {key!r}. Rename one.")
            return cls(len(rows), rows, columns)
        if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
            raise TftflowError("Rows must be a list of dicts, one for each row, or a DataFrame.")
        own = ({key: _plain(value) for key, value in row.items() if key in wanted} for row in rows)
        return cls(len(rows), rows, records=[_flat_record(number, row, known) for number, row in enumerate(own)])

    def has(self, name: str) -> bool:
        if self.columns is None:
            return all(_has(record, name) for record in self.records)
        return name in self.columns or any(_is_blank(self.columns.get(parent, [0])) for parent in _parents(name))

    def any_has(self, names: Collection[str]) -> bool:
        """Whether at least one row has all of these columns."""
        if self.columns is None:
            return any(all(_has(record, name) for name in names) for record in self.records)
        return all(map(self.has, names))

    def values(self, names: Collection[str]) -> dict[str, Any]:
        """A field is missing where its record is there without it, or is None."""
        if self.columns is not None:
            if absent := [name for name in names if not self.has(name)]:
                raise TftflowError(f"The table has no column {listed(absent)}, which the transform needs. Add it.")
            return {name: self.columns.get(name, [None] * self.rows) for name in names}
        for index, record in enumerate(self.records):
            if absent := [name for name in names if not _has(record, name)]:
                raise TftflowError(
                    f"Row {index} has no {listed(absent)}, which the transform needs. Give None for a missing value."
                )
        return {name: [record.get(name) for record in self.records] for name in names}


def _parents(name: str) -> list[str]:
    return [name[:end] for end, letter in enumerate(name) if letter == "."]


def _has(record: Mapping[str, Any], name: str) -> bool:
    return name in record or any(record.get(parent, 0) in (None, []) for parent in _parents(name))


def _is_blank(values: Any) -> bool:
    return not has_values(values) if isinstance(values, pa.Array) else all(value in (None, []) for value in values)


def _flat_record(number: int, row: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    try:
        return dict.fromkeys(row) | flat_record(row, known)
    except NameClash as clash:
        raise RowError(number, clash.name, clash.problem, "Leave one out") from None


def _flat(name: str, values: Any) -> dict[str, Any]:
    """A frame's column or, if it holds records, each field of theirs beside a column of None."""
    if isinstance(values, list):
        records = [flat_record({name: _plain(value)}) for value in values]
        return {key: [one.get(key) for one in records] for key in {name, *(key for one in records for key in one)}}
    table = flattened(pa.table([values], [name]))
    arrays = cells_of(table, table.column_names).arrays.items()
    return {name: pa.nulls(len(values))} | {
        key: one if is_readable(one.type) else one.to_pylist() for key, one in arrays
    }


def rows_from_python(rows: Any, read_spec: ReadSpec, names: Collection[str]) -> pa.RecordBatch:
    """The raw batch of the named columns, in the order of ``names``."""
    rules = SchemaRules(read_spec)
    targets = {target.column.name: target for target in shaping.targets_of(read_spec, rules.aligned, set(names))}
    arrays, faults = {}, []
    for name, values in Given.of(rows, read_spec).values(names).items():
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


def _plain(value: Any) -> Any:
    """Without NumPy's and pandas' own types. What Arrow has no type for becomes text."""
    if isinstance(value, str | bytes | None):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(one) for one in value]
    if isinstance(value, np.generic | np.ndarray):
        if value.dtype.kind in "mM":
            value = value.astype(f"{value.dtype.kind}8[us]")
        value = float(str(value)) if value.dtype == np.float32 else value.item()  # 0.1f stands for 0.1
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ == "Period":
        value = value.start_time
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        value = int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    is_huge = isinstance(value, int) and not -(2**63) <= value < 2**63
    return str(value) if is_huge or type(value).__name__ in ("UUID", "Interval") else value


def _convert(values: pa.Array | list[Any], target: Target, read_spec: ReadSpec) -> tuple[pa.Array, list[Fault]]:
    """Values of one Python type are converted together, so that Arrow coerces none into another."""
    if isinstance(values, pa.Array):
        return _convert_array(values, target, read_spec)
    groups: dict[Any, list[int]] = {}
    for row, value in enumerate(values):
        groups.setdefault(_type_of(value), []).append(row)
    if len(groups) == 1:
        return _convert_array(_to_arrow(values, range(len(values)), target.column.name), target, read_spec)
    pieces, faults = [pa.nulls(0, target.column.arrow_type)], []
    for members in groups.values():
        array = _to_arrow([values[row] for row in members], members, target.column.name)
        piece, found = _convert_array(array, target, read_spec)
        pieces.append(piece)
        faults += [fault._replace(row=members[fault.row]) for fault in found]
    order = np.argsort(np.array([row for members in groups.values() for row in members], np.int64))
    return pa.concat_arrays(pieces).take(order), faults


def _type_of(value: Any) -> Any:
    return frozenset(_type_of(item) for item in value if item is not None) if isinstance(value, list) else type(value)


def _convert_array(array: pa.Array, target: Target, read_spec: ReadSpec) -> tuple[pa.Array, list[Fault]]:
    if is_text(array.type) and INPUT_FORMATS[read_spec.format].is_text:
        array = _as_csv_cells(array, target.column.name, read_spec)
    array, ambiguous = request_cells.respelt(array, target)
    values, faults = shaping.convert(array, len(array), target)
    return values, faults + ambiguous


def _to_arrow(values: list[Any], rows: Sequence[int], name: str) -> pa.Array:
    for attempt in (values, map(_spelt, values)):  # a list may mix text and numbers, or huge ints and floats
        try:
            array = pa.array(list(attempt))
            value_type(array.type)
        except (pa.ArrowException, TypeError, ValueError):
            continue
        return array
    for row, value in zip(rows, values, strict=True) if len(values) > 1 else ():
        _to_arrow([value], [row], name)
    raise TftflowError(
        f"Row {rows[0]}, column {name!r}: {shown(values[0])} cannot be read, or differs in type from the lists "
        "after it. Give a number, text, a date, None or a list of one of them."
    )


def _spelt(value: Any) -> Any:
    if isinstance(value, list):
        return [_spelt(item) for item in value]
    return (str(value).lower() if value == value else None) if isinstance(value, int | float) else value


def _as_csv_cells(text: pa.Array, name: str, read_spec: ReadSpec) -> pa.Array:
    text = pa.array([cell or None for cell in text.to_pylist()], pa.large_string())
    if read_spec.dialect and name in read_spec.dialect.multivalent_columns:
        return split_values(text, read_spec.dialect.secondary_delimiter or "")
    return text
