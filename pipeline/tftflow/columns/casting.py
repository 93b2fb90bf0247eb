"""The one way from a cell to a value, for every format and every caller.

A format hands over what its file holds. `cast` first reads that without loss, as float64 or microseconds, and only
then gives it the column's precision.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, epoch, spelling
from tftflow.columns.date_text import FIRST_YEAR, has_short_years
from tftflow.columns.dictionaries import decoded
from tftflow.columns.kinds import Column
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import PLAIN, CellFormat
from tftflow.columns.spelling import Converted
from tftflow.config.settings import ColumnType

_EXPECTED: dict[ColumnType, str] = {
    "int": "a whole number within int64",
    "float": "a number within float32",
    "bool": "true or false",
    "timestamp": "a date",
    "string": "text",
}
EPOCH_TYPES = "timestamp_ms, timestamp_us or timestamp_ns"
_TIME_IN_DIGITS = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d"
_TOO_FAR_AHEAD = (
    "would be more than a year ahead, and could as well be a century earlier; set input.csv.first_year to the earliest "
    "year that two digits can mean"
)


@dataclass(frozen=True)
class Target:
    """A column, with all that its conversion needs."""

    column: Column
    cell_format: CellFormat = PLAIN
    null_values: tuple[str, ...] | None = None
    aligned: bool = False  # its values pair up with another column's, so none may be removed
    markers: Sequence[Any] = ()  # the null values, as the column holds them
    keeps_nan: bool = False  # a stored NaN or infinity is a value; in text it never is
    keeps_gaps: bool = False  # a missing value in a list keeps its place
    counts_seconds: bool = False  # ints that are taken for epoch seconds
    has_exponents: bool = False  # as in Compatibility
    refuses_gaps: bool = False  # a missing value before the end of a list is a fault
    key_decimals: int | None = None  # as in ReadSpec


def cast(given: pa.Array, target: Target) -> Converted:
    """A flat array of any type as the column's values."""
    values, bad = _read(decoded(given), target)
    held = _held(values, target)
    if target.key_decimals is not None and is_text(decoded(given).type):
        is_second_id = spelling.has_extra_zeros(as_text(given), target.cell_format.decimal, target.key_decimals)
        held = pc.if_else(is_second_id, None, held)
    if held.null_count > values.null_count:
        bad = np.union1d(bad, Converted.of(held, values).bad)
    return Converted(_without_markers(held, target.markers) if target.markers else held, bad)


def value_of(text: str, column: Column, formats: Sequence[CellFormat]) -> Any:
    """A value from the config, by the first format that reads it; None if none does."""
    cell = pa.array([text], pa.large_string())
    found = (cast(cell, Target(column, one, ())).values[0].as_py() for one in formats)
    return next((value for value in found if value is not None), None)


def null_markers(null_values: Sequence[str] | None, column: Column, cell_format: CellFormat) -> list[Any]:
    """The given null values as a column holds them: what a typed file, or a request to a server, has in their place."""
    words = [word.strip() for word in null_values or () if word.strip()]
    if column.type == "string" or not words:
        return words
    formats = [cell_format] if column.type == "timestamp" else [cell_format, PLAIN, CellFormat(",")]
    as_number = replace(column, type="int") if column.type == "bool" else column
    values = (value_of(word, as_number, formats) for word in words)
    return [value for value in values if value is not None and (column.type != "bool" or value not in (0, 1))]


def complaint(value: object, target: Target) -> str:
    """Why a cell does not fit and, where a setting would help, which."""
    column, own, text = target.column, target.cell_format, str(value).strip()
    if column.type == "string" and isinstance(value, float):
        return f"{value!r} is stored as a float, which has lost an id's last digits. Export the column as text or ints"
    if column.type == "float" and not column.is_double and re.fullmatch(r"[-+]?([\d.]+[eE]\+?\d+|\d{39,}\.?\d*)", text):
        return f"{shown(value)} is not a number within float32; for larger ones, make it a double in input.types"
    if target.key_decimals is not None and value_of(text, column, [own]) is not None:
        return (
            f"{shown(value)} ends in a zero that this key's other cells do without, so two ids may be one number; make "
            "the column a string in input.types and fit again, or a double if it holds numbers"
        )
    is_strict = column.type == "timestamp" and column.exact and not column.is_float64
    if is_strict and value_of(text, replace(column, is_float64=True), [own]) is not None:
        remedy = "a double" if re.fullmatch(r"[-\d.,]+[.,]\d+", text) else "timestamp_us"
        return (
            f"{shown(value)} has a fraction of a second, and the column holds whole ones; for fractions, make it "
            f"{remedy} in input.types and fit again"
        )
    if has_short_years(own.dates) and value_of(text, column, [replace(own, first_year=FIRST_YEAR)]):
        return f"{shown(value)} {_TOO_FAR_AHEAD}"
    is_time = column.type == "timestamp" or target.counts_seconds
    if is_time and re.fullmatch(_TIME_IN_DIGITS, text):
        return (
            f"{shown(value)} looks like a time as %Y%m%d%H%M%S; if it is one, make the column a timestamp in "
            'input.types, and set input.csv.timestamp_formats to ["%Y%m%d%H%M%S"]'
        )
    if is_time and re.fullmatch(r"-?\d{12,19}(\.\d*)?", text):
        return f"{shown(value)} is not a date before the year 10000; if it is one, input.types needs {EPOCH_TYPES}"
    expected = "a number" if column.type == "float" and column.is_double else _EXPECTED[column.type]
    if column.type != "bool" and own != PLAIN:
        expected += f" ({own.describe()})"
    if column.type == "int" and re.fullmatch(r"[-+]?\d*[.,]\d+", text):
        expected += "; for fractions, make the column a double or a float in input.types and fit again"
    return f"{shown(value)} is not {expected}"


def is_text(held: pa.DataType) -> bool:
    return held in (pa.large_string(), pa.string(), pa.string_view())


def is_binary(held: pa.DataType) -> bool:
    return held in (pa.large_binary(), pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(held)


def as_text(given: pa.Array) -> pa.Array:
    """As a CSV file would spell the values. A whole float is its digits, as it is likely an id."""
    given = decoded(given)
    if pa.types.is_floating(given.type):
        whole = _whole(given, _exact_below(given))
        return pc.coalesce(whole.cast(pa.large_string()), spelling.finite(given).cast(pa.large_string()))
    try:
        return given.cast(pa.large_string())
    except pa.ArrowInvalid:
        texts = [value and value.decode(errors="replace") for value in given.to_pylist()]
        return pa.array(texts, pa.large_string())


def narrowed(array: pa.Array, kind: ColumnType) -> pa.Array:
    """A wide column, of single values or of lists, as float32 or as whole seconds. Any other stays as it is."""
    levels, values = buffers.unnest(array)
    if values.type != pa.float64():
        return array
    values = values.cast(pa.float32(), safe=False) if kind == "float" else pc.floor(values).cast(pa.int64(), safe=False)
    return buffers.renest(levels, values) if levels else values


def _read(given: pa.Array, target: Target) -> Converted:
    """As `cells.parse_cells` gives text. Only a float32 that need not be wider stays one."""
    kind, held, types = target.column.type, given.type, pa.types
    parse = functools.partial(spelling.parse_cells, kind=kind, unit=target.column.unit)
    if types.is_null(held) or is_text(held) or (is_binary(held) and kind != "string"):
        return parse(as_text(given), cell_format=target.cell_format, null_values=target.null_values)
    if is_binary(held):
        return Converted(given.cast(pa.large_binary()))
    if types.is_duration(held) or types.is_time(held):
        given = given.view(pa.int32()) if types.is_time32(held) else given
        given = pc.divide(given.cast(pa.int64()).cast(pa.float64(), safe=False), float(epoch.PER_SECOND[held.unit]))
    elif types.is_floating(held):
        given = given.cast(pa.float32()) if types.is_float16(held) else given
        given = given if target.keeps_nan else spelling.finite(given)
    if kind == "string":
        return Converted.of(_spelt(given, target).cast(pa.large_binary()), given)
    is_widened = given.type == pa.float32() and kind == "float" and target.column.is_float64  # 0.1f stands for 0.1
    date_digits = _date_digits(held, target)
    if types.is_decimal(held) or is_widened or date_digits:
        text = pc.ascii_lpad(as_text(given), date_digits, "0")  # As a number, 01022024 has lost its first digit.
        return parse(text, cell_format=CellFormat(dates=target.cell_format.dates), null_values=None)
    if not (types.is_date(held) or types.is_timestamp(held)):
        return Converted.of(_number_as(given, target.column), given)
    micros = epoch.from_stored(given)
    if kind == "timestamp":
        return Converted.of(micros, given)
    seconds = _seconds(micros, is_float64=kind == "float")
    return Converted.of(_number_as(seconds, target.column), given)


def _spelt(given: pa.Array, target: Target) -> pa.Array:
    """Stored values as tokens; null where a float is too large to tell one id from the next."""
    if target.has_exponents:
        return given.cast(pa.large_string())
    if pa.types.is_floating(given.type):
        return pc.if_else(pc.less(pc.abs(given), _exact_below(given)), as_text(given), None)
    return (
        pc.replace_substring_regex(as_text(given), r"\.0+$", "") if pa.types.is_decimal(given.type) else as_text(given)
    )


def _exact_below(floats: pa.Array) -> float:
    return 2.0**53 if floats.type == pa.float64() else 2.0**24


def _date_digits(held: pa.DataType, target: Target) -> int:
    """Where stored numbers are dates such as 20240131, the fewest digits that one has. Otherwise 0."""
    is_number = pa.types.is_integer(held) or pa.types.is_floating(held)
    if not (is_number and target.column.type == "timestamp" and target.column.unit == "s"):
        return 0
    formats = [date_format for date_format in target.cell_format.dates if re.fullmatch("(%[YymdHMS])+", date_format)]
    return min((len(date_format.replace("%Y", "YYYY")) for date_format in formats), default=0)


def _number_as(given: pa.Array, column: Column) -> pa.Array:
    """Null where a number does not fit."""
    is_float = pa.types.is_floating(given.type)
    if column.type == "float":
        return given if is_float else given.cast(pa.float64(), safe=False)
    if column.type == "timestamp":
        return epoch.from_epoch(given.cast(pa.float64()) if is_float else _whole(given), column.unit)
    return _whole(given) if column.type == "int" else _within(_whole(given), 0, 1)


def _whole(numbers: pa.Array, below: float = 2.0**63) -> pa.Array:
    if pa.types.is_floating(numbers.type):
        fits = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), below))
        numbers = pc.if_else(fits, numbers, None)
    elif numbers.type == pa.uint64():
        numbers = pc.if_else(pc.less(numbers, pa.scalar(2**63, pa.uint64())), numbers, None)
    return numbers.cast(pa.int64(), safe=False)


def _within(values: pa.Array, low: int, high: int) -> pa.Array:
    return pc.if_else(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)), values, None)


def _held(values: pa.Array, target: Target) -> pa.Array:
    """In the column's precision; null where that would lose what the job needs."""
    column = target.column
    if column.type == "timestamp":
        if column.exact and not column.is_float64:
            values = pc.if_else(pa.array(buffers.numbers(values) % epoch.MICROS == 0), values, None)
        return _seconds(values, column.is_float64)
    if target.counts_seconds:
        return _within(values, -epoch.LAST_SECOND, epoch.LAST_SECOND)
    if column.type != "float" or column.is_double or values.type == pa.float32():
        return values
    narrow = values.cast(pa.float32(), safe=False)
    held = values if column.is_float64 else narrow
    fits = pc.equal(pc.is_finite(narrow), pc.is_finite(values))
    return pc.if_else(fits, held, None) if fits.false_count else held


def _seconds(micros: pa.Array, is_float64: bool) -> pa.Array:
    counts = buffers.numbers(micros)
    seconds = epoch.seconds_of(counts) if is_float64 else counts // epoch.MICROS
    return pa.array(seconds, mask=buffers.flags(micros.is_null()) if micros.null_count else None)


def _without_markers(values: pa.Array, markers: Sequence[Any]) -> pa.Array:
    if values.type == pa.large_binary():
        return pc.if_else(spelling.without(as_text(values), markers).is_null(), None, values)
    return pc.if_else(pa.array(np.isin(buffers.numbers(values), markers)), None, values)
