"""Reads rows that a Python caller gives, as dicts or as a DataFrame, in the way that a job reads a file.

A field of a nested record is a column of its own, named by its path: `user.age` has the parent `user`.
"""

from __future__ import annotations

import datetime
import decimal
import math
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
    """Says which cell of a caller's rows cannot be used, and why."""

    def __init__(self, row: int, column: str, reason: str, advice: str = "Correct the value") -> None:
        super().__init__(f"Row {row}, column {column!r}: {reason}. {advice}.")
        self.args = (row, column, reason, advice)
        self.row = row
        self.column = column
        self.reason = reason

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class CallerRows:
    """Holds a caller's rows under the names of their columns: a frame's columns, or else a dict for each row."""

    rows: int
    source: Any  # as the caller gave them
    columns: dict[str, Any] | None = None
    records: Sequence[dict[str, Any]] = ()

    @classmethod
    def of(cls, rows: Any, read_spec: ReadSpec) -> CallerRows:
        """Keeps what the read spec names of the rows, with nested records flattened."""
        if isinstance(rows, CallerRows):
            return rows
        column_names = set(read_spec.names)
        wanted = column_names.union(*map(_parents, column_names))
        if is_frame(rows):
            return cls(len(rows), rows, columns=_flat_columns(rows, wanted))
        if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
            raise TftflowError("Rows must be a list of dicts, one for each row, or a DataFrame.")
        records = []
        for number, row in enumerate(rows):
            plain_row = {key: _plain(value) for key, value in row.items() if key in wanted}
            records.append(_flat_record(number, plain_row, column_names))
        return cls(len(rows), rows, records=records)

    def has(self, name: str) -> bool:
        """Tells whether every row has this column. A field counts as given where its parent is None or empty."""
        if self.columns is None:
            return all(_has(record, name) for record in self.records)
        if name in self.columns:
            return True
        return any(parent in self.columns and _is_blank(self.columns[parent]) for parent in _parents(name))

    def any_has(self, names: Collection[str]) -> bool:
        """Tells whether at least one row has all of these columns."""
        if self.columns is None:
            return any(all(_has(record, name) for name in names) for record in self.records)
        return all(map(self.has, names))

    def values(self, names: Collection[str]) -> dict[str, Any]:
        """Returns the values of these columns, and refuses rows that lack one.

        A field is a missing value where its record is there without it, or is None.
        """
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
    """Returns the paths of the records that a column may lie in: `a` and `a.b` for `a.b.c`."""
    return [name[:end] for end, letter in enumerate(name) if letter == "."]


def _has(record: Mapping[str, Any], name: str) -> bool:
    return name in record or any(parent in record and record[parent] in (None, []) for parent in _parents(name))


def _is_blank(values: Any) -> bool:
    if isinstance(values, pa.Array):
        return not has_values(values)
    return all(value in (None, []) for value in values)


def _flat_record(number: int, row: dict[str, Any], column_names: Collection[str]) -> dict[str, Any]:
    """Flattens one row. The name of each record stays, with None, to show that the row had it."""
    try:
        return dict.fromkeys(row) | flat_record(row, column_names)
    except NameClash as clash:
        raise RowError(number, clash.name, clash.problem, "Leave one out") from None


def _flat_columns(frame: Any, wanted: Collection[str]) -> dict[str, Any]:
    """Returns the wanted columns of a frame, with a column for each field of their records."""
    columns: dict[str, Any] = {}
    for raw_name, values in frame_columns(frame):
        name = raw_name.strip()
        if name not in wanted:
            continue
        for key, field_values in _flat_column(name, values).items():
            if key in columns:
                raise TftflowError(f"Two columns or fields of the table are called {key!r}. Rename one.")
            columns[key] = field_values
    return columns


def _flat_column(name: str, values: Any) -> dict[str, Any]:
    """Returns a frame's column or, if it holds records, each of their fields beside a column of None."""
    if isinstance(values, list):
        records = [flat_record({name: _plain(value)}) for value in values]
        keys = {name, *(key for record in records for key in record)}
        return {key: [record.get(key) for record in records] for key in keys}
    table = flattened(pa.table([values], [name]))
    columns = {name: pa.nulls(len(values))}
    for key, array in cells_of(table, table.column_names).arrays.items():
        columns[key] = array if is_readable(array.type) else array.to_pylist()
    return columns


def rows_from_python(rows: Any, read_spec: ReadSpec, names: Collection[str]) -> pa.RecordBatch:
    """Returns the raw batch of the named columns, in their order, or raises RowError for the first bad row."""
    rules = SchemaRules(read_spec)
    targets = {target.column.name: target for target in shaping.targets_of(read_spec, rules.aligned, set(names))}
    arrays = {}
    faults = []
    for name, values in CallerRows.of(rows, read_spec).values(names).items():
        arrays[name], column_faults = _convert(values, targets[name], read_spec)
        faults += column_faults
    batch = rules.with_defaults(pa.record_batch(arrays))
    faults += rules.faults(batch)
    for name in names:
        if targets[name].column.tensor == "dense" and batch.column(name).null_count:
            row = int(buffers.flags(batch.column(name).is_null()).argmax())
            faults.append(Fault(row, name, "it is missing, and the column is dense"))
    if faults:
        raise RowError(*min(faults, key=lambda fault: fault.row))
    return batch


def _plain(value: Any) -> Any:
    """Replaces NumPy's and pandas' own types with Python's, at any depth of dicts and lists."""
    if isinstance(value, str | bytes | None):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        value = _from_numpy(value)
    return _plain_scalar(value)


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind in "mM":  # In nanoseconds, `item` would give an int for a time or a duration.
        value = value.astype(f"{value.dtype.kind}8[us]")
    if value.dtype == np.float32:
        return float(str(value))  # The float32 nearest to 0.1 stands for 0.1.
    return value.item()


def _plain_scalar(value: Any) -> Any:
    """Makes text of what Arrow has no fitting type for. pandas' types go by their names, since it may be absent."""
    type_name = type(value).__name__
    if type_name in ("NAType", "NaTType"):
        return None
    if type_name in ("UUID", "Interval"):
        return str(value)
    if type_name == "Period":
        value = value.start_time
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        is_whole = value.is_finite() and value == value.to_integral_value()
        value = int(value) if is_whole else float(value)
    is_beyond_int64 = isinstance(value, int) and not -(2**63) <= value < 2**63
    return str(value) if is_beyond_int64 else value


def _convert(values: pa.Array | list[Any], target: Target, read_spec: ReadSpec) -> tuple[pa.Array, list[Fault]]:
    """Converts one column. Values of one Python type go together, so that Arrow coerces none into another."""
    if isinstance(values, pa.Array):
        return _convert_array(values, target, read_spec)
    rows_by_type: dict[Any, list[int]] = {}
    for row, value in enumerate(values):
        rows_by_type.setdefault(_type_of(value), []).append(row)
    if len(rows_by_type) == 1:
        return _convert_array(_to_arrow(values, range(len(values)), target.column.name), target, read_spec)
    pieces = [pa.nulls(0, target.column.arrow_type)]
    faults = []
    for rows in rows_by_type.values():
        array = _to_arrow([values[row] for row in rows], rows, target.column.name)
        piece, piece_faults = _convert_array(array, target, read_spec)
        pieces.append(piece)
        faults += [fault._replace(row=rows[fault.row]) for fault in piece_faults]
    order = np.argsort(np.array([row for rows in rows_by_type.values() for row in rows], np.int64))
    return pa.concat_arrays(pieces).take(order), faults


def _type_of(value: Any) -> Any:
    """Returns a value's type or, for a list, the set of its items' types."""
    if isinstance(value, list):
        return frozenset(_type_of(item) for item in value if item is not None)
    return type(value)


def _convert_array(array: pa.Array, target: Target, read_spec: ReadSpec) -> tuple[pa.Array, list[Fault]]:
    if is_text(array.type) and INPUT_FORMATS[read_spec.format].is_text:
        array = _as_csv_cells(array, target.column.name, read_spec)
    array, ambiguous = request_cells.respelt(array, target)
    values, faults = shaping.convert(array, len(array), target)
    return values, faults + ambiguous


def _to_arrow(values: list[Any], rows: Sequence[int], name: str) -> pa.Array:
    """Makes an Arrow array of the values in these rows of a column, or says which of them cannot be read."""
    # A list may mix text and numbers, or huge ints and floats. So the second attempt has the numbers as text.
    for attempt in (values, map(_numbers_as_text, values)):
        try:
            array = pa.array(list(attempt))
            value_type(array.type)  # This raises TypeError for a type that no column holds.
        except (pa.ArrowException, TypeError, ValueError):
            continue
        return array
    if len(values) > 1:
        # A value that fails alone raises the error with its own row.
        for row, value in zip(rows, values, strict=True):
            _to_arrow([value], [row], name)
    raise TftflowError(
        f"Row {rows[0]}, column {name!r}: {shown(values[0])} cannot be read, or differs in type from the lists "
        "after it. Give a number, text, a date, None or a list of one of them."
    )


def _numbers_as_text(value: Any) -> Any:
    """Spells each number and bool in a value as a file would, with None for NaN."""
    if isinstance(value, list):
        return [_numbers_as_text(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return str(value).lower() if isinstance(value, int | float) else value


def _as_csv_cells(text: pa.Array, name: str, read_spec: ReadSpec) -> pa.Array:
    """Treats text as the CSV reader does: an empty cell is missing, and a multivalent one is split into a list."""
    text = pa.array([cell or None for cell in text.to_pylist()], pa.large_string())
    if read_spec.dialect and name in read_spec.dialect.multivalent_columns:
        return split_values(text, read_spec.dialect.secondary_delimiter or "")
    return text
