"""Arrow tables as a format's cells.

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

Marks = Mapping[str, Mapping[bytes, bytes]]  # by column, as the metadata of an Arrow field
UUID = {b"ARROW:extension:name": b"arrow.uuid"}
INTERVAL = {b"ARROW:extension:name": b"parquet.interval"}  # ours: Arrow reads Parquet's as 12 plain bytes
_DAY = 86_400 * 10**6


class NameClash(TftflowError):
    def __init__(self, name: str, first: tuple[str, ...], second: tuple[str, ...]) -> None:
        places = " and ".join(" in ".join(map(repr, reversed(path))) for path in (first, second))
        self.problem = f"{places} would both be the column {name!r}"
        super().__init__(f"{self.problem}. Rename one")
        self.name, self.args = name, (name, first, second)

    def __str__(self) -> str:
        return self.message


def flattened(table: pa.Table, marks: Marks | None = None) -> pa.Table:
    """``marks`` has what Arrow's types do not say of some columns."""
    found: dict[str, tuple[tuple[str, ...], pa.Array]] = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        for path, array in _leaves((field.name,), field, _whole(column), marks or {}):
            if (name := ".".join(path)) in found:
                raise NameClash(name, found[name][0], path)
            found[name] = path, array
    return pa.table({name: array for name, (_, array) in found.items()}) if found else table.select([])


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _leaves(
    path: tuple[str, ...], field: pa.Field, array: pa.Array, marks: Marks
) -> Iterator[tuple[tuple[str, ...], pa.Array]]:
    if pa.types.is_struct(array.type):
        for child, values in zip(array.type, array.flatten(), strict=True):
            yield from _leaves((*path, child.name), child, values, marks)
    elif buffers.is_list(array.type):
        offsets = pa.array(buffers.starts(buffers.list_lengths(array)))
        for inner, values in _leaves(path, array.type.value_field, array.flatten(), marks):
            yield (
                inner,
                pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null() if array.null_count else None),
            )
    else:
        yield path, _unwrapped(array, marks.get(".".join(path)) or field.metadata or {})


def _unwrapped(array: pa.Array, metadata: Mapping[bytes, bytes]) -> pa.Array:
    if pa.types.is_dictionary(array.type):  # Arrow cannot take from Polars' string views
        values = array.dictionary
        return _unwrapped(values.cast(pa.large_string()) if values.type == pa.string_view() else values, {}).take(
            array.indices
        )
    name, period = metadata.get(b"ARROW:extension:name", b"").decode(), metadata.get(b"ARROW:extension:metadata")
    if isinstance(array, pa.ExtensionArray):
        name, period = array.type.extension_name, json.dumps({"freq": getattr(array.type, "freq", None)}).encode()
        array = array.storage
    if name == "arrow.uuid":
        return pa.array([one and str(uuid.UUID(bytes=one)) for one in array.to_pylist()], pa.large_string())
    if name == "pandas.period" and period:
        return _period_starts(array, json.loads(period)["freq"])
    if name == "parquet.interval":
        parts = np.frombuffer(b"".join(one or bytes(12) for one in array.to_pylist()), "<u4").reshape(-1, 3)
        return _interval_lengths(array, parts * np.array([1, 1, 1000]))
    if pa.types.is_interval(array.type):
        triples = [(one.months, one.days, one.nanoseconds // 1000) if one else (0, 0, 0) for one in array.to_pylist()]
        return _interval_lengths(array, np.array(triples, np.int64).reshape(-1, 3))
    return array


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(buffers.numbers(ordinals), freq=frequency)
    micros = periods.asfreq("us", how="start").asi8
    return pa.array(micros, pa.timestamp("us"), mask=buffers.flags(ordinals.is_null()))


def _interval_lengths(intervals: pa.Array, parts: np.ndarray) -> pa.Array:
    """From months, days and microseconds. As in PostgreSQL and DuckDB, a month has 30 days, and twelve have 365.25."""
    months, days, micros = parts.T
    months, years = np.fmod(months, 12), (months - np.fmod(months, 12)) // 12
    micros = micros + years * (_DAY * 1461 // 4) + (months * 30 + days) * _DAY
    return pa.array(micros, pa.duration("us"), mask=buffers.flags(intervals.is_null()))


def is_readable(kind: pa.DataType) -> bool:
    try:
        value_type(kind)
    except TypeError:
        return False
    return True


def record_lists(kind: pa.DataType) -> list[str]:
    """The columns that come from lists of records, in a struct of this type."""
    return [name for name, _, in_records in _leaf_types(kind) if in_records]


def _leaf_types(
    kind: pa.DataType, prefix: str = "", in_records: bool = False
) -> Iterator[tuple[str, pa.DataType, bool]]:
    if buffers.is_list(kind):
        yield from _leaf_types(kind.value_type, prefix, in_records or pa.types.is_struct(kind.value_type))
    elif pa.types.is_struct(kind):
        yield from (leaf for field in kind for leaf in _leaf_types(field.type, f"{prefix}{field.name}.", in_records))
    else:
        yield prefix[:-1], kind, in_records


def cells_of(table: pa.Table, names: Collection[str], file: int = 0) -> Cells:
    return Cells({name: _whole(table[name]) for name in names}, table.num_rows, file)


def parsed_table(table: pa.Table, names: Collection[str], first_number: int, unread: tuple[str, ...]) -> Parsed:
    def raw(row: int) -> str:
        content = {name: _printable(table[name][row]) for name in table.column_names}
        return json.dumps(content, default=str, ensure_ascii=False)

    return Parsed([cells_of(table, names)], first_number + np.arange(len(table)), raw, unread=unread)


def _printable(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except (OverflowError, ValueError):  # a time beyond Python's calendar
        return getattr(cell, "value", None)
