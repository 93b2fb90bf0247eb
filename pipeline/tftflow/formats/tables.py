"""Turns Arrow tables into a format's cells.

A struct's fields become columns called ``struct.field``, and so do those of a list of structs, as lists that are in
step. Types that only wrap a value, such as a UUID or a category, give way to that value.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.inference.profiles import value_type
from tftflow.columns.parsed import Cells, Parsed
from tftflow.errors import TftflowError

ColumnMetadata = Mapping[str, Mapping[bytes, bytes]]  # by column, as the metadata of an Arrow field
UUID = {b"ARROW:extension:name": b"arrow.uuid"}
INTERVAL = {b"ARROW:extension:name": b"parquet.interval"}  # This name is ours. Arrow reads the type as 12 plain bytes.

_DAY_MICROS = 86_400 * 10**6
_YEAR_MICROS = _DAY_MICROS * 1461 // 4
_MOST_INTERVAL_YEARS = 292_000  # An int64 of microseconds holds little more.


class NameClash(TftflowError):
    """Says that two nested fields would get the same column name."""

    def __init__(self, name: str, first: tuple[str, ...], second: tuple[str, ...]) -> None:
        places = " and ".join(" in ".join(map(repr, reversed(path))) for path in (first, second))
        self.problem = f"{places} would both be the column {name!r}"
        super().__init__(f"{self.problem}. Rename one")
        self.name = name
        self.args = (name, first, second)  # Unpickling calls the constructor with these.

    def __str__(self) -> str:
        return self.message


class IntervalTooLong(TftflowError):
    """Says that a column holds an interval which no duration can."""


def flattened(table: pa.Table, column_metadata: ColumnMetadata | None = None) -> pa.Table:
    """Returns the table with a plain column for each innermost field.

    ``column_metadata`` says what some columns hold, where their Arrow types do not.
    """
    leaves: dict[str, tuple[tuple[str, ...], pa.Array]] = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        for path, array in _leaves((field.name,), field, _as_array(column), column_metadata or {}):
            name = ".".join(path)
            if name in leaves:
                raise NameClash(name, leaves[name][0], path)
            leaves[name] = path, array
    return pa.table({name: array for name, (_, array) in leaves.items()}) if leaves else table.select([])


def _as_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _leaves(
    path: tuple[str, ...], field: pa.Field, array: pa.Array, column_metadata: ColumnMetadata
) -> Iterator[tuple[tuple[str, ...], pa.Array]]:
    """Yields the path and the values of each innermost field, inside the lists that it stands in."""
    if pa.types.is_struct(array.type):
        for child, values in zip(array.type, array.flatten(), strict=True):
            yield from _leaves((*path, child.name), child, values, column_metadata)
    elif buffers.is_list(array.type):
        offsets = pa.array(buffers.starts(buffers.list_lengths(array)))
        is_null = array.is_null() if array.null_count else None
        for inner, values in _leaves(path, array.type.value_field, array.flatten(), column_metadata):
            yield inner, pa.LargeListArray.from_arrays(offsets, values, mask=is_null)
    else:
        name = ".".join(path)
        yield path, _unwrapped(array, name, column_metadata.get(name) or field.metadata or {})


def _unwrapped(array: pa.Array, name: str, metadata: Mapping[bytes, bytes]) -> pa.Array:
    """Returns the plain values of a dictionary, an extension type or an interval, and any other array as it is."""
    if pa.types.is_dictionary(array.type):
        values = array.dictionary
        if values.type == pa.string_view():  # Polars writes these, and Arrow cannot take from them.
            values = values.cast(pa.large_string())
        return _unwrapped(values, name, {}).take(array.indices)
    # An extension type that no loaded library has registered shows only in the metadata.
    extension = metadata.get(b"ARROW:extension:name", b"").decode()
    parameters = metadata.get(b"ARROW:extension:metadata")
    if isinstance(array, pa.ExtensionArray):
        extension = array.type.extension_name
        parameters = json.dumps({"freq": getattr(array.type, "freq", None)}).encode()
        array = array.storage
    if extension == "arrow.uuid":
        return _uuid_texts(array)
    if extension == "pandas.period" and parameters:
        return _period_starts(array, json.loads(parameters)["freq"])
    if extension == "parquet.interval":
        return _interval_lengths(array, _parquet_interval_parts(array), name)
    if pa.types.is_interval(array.type):
        return _interval_lengths(array, _arrow_interval_parts(array), name)
    return array


def _uuid_texts(array: pa.Array) -> pa.Array:
    texts = [None if stored is None else str(uuid.UUID(bytes=stored)) for stored in array.to_pylist()]
    return pa.array(texts, pa.large_string())


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Returns the time at which each of pandas' periods starts."""
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(buffers.numbers(ordinals), freq=frequency)
    micros = periods.asfreq("us", how="start").asi8
    return pa.array(micros, pa.timestamp("us"), mask=buffers.flags(ordinals.is_null()))


def _parquet_interval_parts(intervals: pa.Array) -> np.ndarray:
    """Returns [rows, 3] months, days and microseconds. Parquet stores months, days and milliseconds as uint32."""
    stored = b"".join(interval or bytes(12) for interval in intervals.to_pylist())
    return np.frombuffer(stored, "<u4").reshape(-1, 3) * np.array([1, 1, 1000], np.int64)


def _arrow_interval_parts(intervals: pa.Array) -> np.ndarray:
    """Returns [rows, 3] months, days and microseconds."""
    parts = [
        (interval.months, interval.days, interval.nanoseconds // 1000) if interval else (0, 0, 0)
        for interval in intervals.to_pylist()
    ]
    return np.array(parts, np.int64).reshape(-1, 3)


def _interval_lengths(intervals: pa.Array, parts: np.ndarray, name: str) -> pa.Array:
    """Returns intervals as durations. As in PostgreSQL and DuckDB, a month has 30 days, and twelve have 365.25."""
    all_months, days, micros = parts.T
    months = np.fmod(all_months, 12)
    years = (all_months - months) // 12
    days = days + months * 30
    longest_years = np.abs(years + days / 365.25 + micros / _YEAR_MICROS).max(initial=0)
    if longest_years > _MOST_INTERVAL_YEARS:
        raise IntervalTooLong(
            f"The column {name!r} has an interval of {longest_years:,.0f} years, and the limit is "
            f"{_MOST_INTERVAL_YEARS:,}. Correct it, or store the column as a number."
        )
    lengths = years * _YEAR_MICROS + days * _DAY_MICROS + micros
    return pa.array(lengths, pa.duration("us"), mask=buffers.flags(intervals.is_null()))


def is_readable(arrow_type: pa.DataType) -> bool:
    """Tells whether a tensor can hold a column of this type."""
    try:
        value_type(arrow_type)
    except TypeError:
        return False
    return True


def record_lists(arrow_type: pa.DataType) -> list[str]:
    """Returns the columns that come from lists of records, in a struct of this type."""
    return list(_record_list_names(arrow_type, (), in_records=False))


def _record_list_names(arrow_type: pa.DataType, path: tuple[str, ...], *, in_records: bool) -> Iterator[str]:
    if buffers.is_list(arrow_type):
        item_type = arrow_type.value_type
        yield from _record_list_names(item_type, path, in_records=in_records or pa.types.is_struct(item_type))
    elif pa.types.is_struct(arrow_type):
        for field in arrow_type:
            yield from _record_list_names(field.type, (*path, field.name), in_records=in_records)
    elif in_records:
        yield ".".join(path)


def cells_of(table: pa.Table, names: Collection[str], file: int = 0) -> Cells:
    """Returns these columns of a flat table. ``file`` is the index of the table's file in a sample."""
    return Cells({name: _as_array(table[name]) for name in names}, table.num_rows, file)


def parsed_table(table: pa.Table, names: Collection[str], first_number: int, unread: tuple[str, ...]) -> Parsed:
    """Returns these columns of a flat table as a batch, in which a bad row shows as JSON."""

    def raw(row: int) -> str:
        content = {name: _printable(table[name][row]) for name in table.column_names}
        return json.dumps(content, default=str, ensure_ascii=False)

    return Parsed([cells_of(table, names)], first_number + np.arange(len(table)), raw, unread=unread)


def _printable(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except (OverflowError, ValueError):  # The time is beyond Python's calendar.
        return getattr(cell, "value", None)
