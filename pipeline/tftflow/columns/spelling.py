"""Text -> numbers, bools and timestamps, a column at a time.

Arrow's casts do the work where a look at the bytes shows that they are strict enough: left alone they read
``0x1f`` as 31. Other columns are matched against our own grammar first.
"""

from __future__ import annotations

import contextlib
import decimal
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, date_text, units
from tftflow.columns.kinds import TimeUnit
from tftflow.columns.read_spec import CellFormat
from tftflow.config.settings import ColumnType

DEFAULT_NULLS = (  # in any case
    *("na", "n/a", "n.a.", "n.a", "nan", "null", "none", "?", "-"),
    *("#n/a", "#n/a n/a", "#na", "#null!"),  # as spreadsheets and SPSS export them
    *("<na>", "nat", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"),  # the rest of pandas' markers
    *("\\n", ".", "0000-00-00", "0000-00-00 00:00:00"),  # as databases, SAS and Stata export them
)
TRUE_WORDS = ("true", "yes", "t", "y", "1", "1.0")
FALSE_WORDS = ("false", "no", "f", "n", "0", "0.0")

_SPECIAL_MISSING = tuple(f".{letter}" for letter in f"{string.ascii_lowercase}_")  # SAS's and Stata's .a to .z
_NOT_FINITE = tuple(sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity"))
_SPACERS = r" '\x{2019}\x{a0}\x{202f}\x{2009}"
_EXACT_DIGITS = 15  # a float64 holds this many


class Converted(NamedTuple):
    values: pa.Array  # null where missing or bad
    bad: np.ndarray = buffers.NO_ROWS  # positions

    @classmethod
    def of(cls, values: pa.Array, given: pa.Array) -> Converted:
        """A value that was given, and is null now, is bad."""
        if values.null_count == given.null_count:
            return cls(values)
        return cls(values, np.flatnonzero(buffers.flags(pc.and_(values.is_null(), given.is_valid()))))


def parse_cells(
    text: pa.Array, kind: ColumnType, cell_format: CellFormat, null_values: Sequence[str] | None, unit: TimeUnit = "s"
) -> Converted:
    """The values of a large_string array, with nothing lost: floats as float64, and times as microseconds."""
    if null_values:
        text = without(text, null_values)
    if kind == "string":
        return Converted(text.cast(pa.large_binary()))
    if cell_format.unit is not None:
        text = units.bare(cleaned(text, null_values), cell_format.unit)
        values = parse_quickly(text, kind, cell_format)
        values = _parse_carefully(text, kind, cell_format, unit) if values is None else values
    elif (values := parse_quickly(text, kind, cell_format)) is None:
        text = cleaned(text, null_values)
        if (values := parse_quickly(text, kind, cell_format)) is None:
            values = _parse_carefully(text, kind, cell_format, unit)
    return Converted.of(finite(values) if kind == "float" else values, text)


def without(text: pa.Array, words: Sequence[str]) -> pa.Array:
    """The text with these words, spaced or not, made null."""
    stripped = pa.array([word.strip() for word in words], text.type)
    return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(text), stripped), None, text)


def cleaned(text: pa.Array, null_values: Sequence[str] | None) -> pa.Array:
    """Trimmed, and null where a column that is not text would be missing."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(missing_words(null_values), text.type)), None, text)


def missing_words(null_values: Sequence[str] | None) -> tuple[str, ...]:
    """In any case, in a column that is not text; the given ``null_values`` come on top, as they are spelt."""
    defaults = (*DEFAULT_NULLS, *_SPECIAL_MISSING) if null_values is None else ()
    return ("", *_NOT_FINITE, *defaults)


def finite(floats: pa.Array) -> pa.Array:
    usable = pc.is_finite(floats)
    return pc.if_else(usable, floats, None) if usable.false_count else floats


def parse_quickly(text: pa.Array, kind: ColumnType, cell_format: CellFormat) -> pa.Array | None:
    """Every value, or None when some cell needs a closer look."""
    if kind == "timestamp":
        return date_text.parse_iso_quickly(text) if cell_format.dates[:1] in ((), (date_text.ISO,)) else None
    if kind == "bool":
        return None
    data = buffers.bytes_of(text)
    if len(data) and data.max() > ord("9") and (kind == "int" or ((data > ord("9")) & (data | 32 != ord("e"))).any()):
        return None
    has_point = bool((data == ord(".")).any())
    if cell_format.decimal == ",":
        if has_point:
            return None
        if has_point := bool((data == ord(",")).any()):
            text = pc.replace_substring(text, ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        if kind == "float":
            return text.cast(pa.float64())
        if not has_point:
            return text.cast(pa.int64())
        if np.diff(buffers.offsets_of(text)).max() <= _EXACT_DIGITS:
            return text.cast(pa.float64()).cast(pa.int64())
    return None


def number_pattern(cell_format: CellFormat) -> str:
    point, other = (r"\.", ",") if cell_format.decimal == "." else (",", r"\.")
    whole = r"\d+"
    if cell_format.thousands:
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}})"
    return rf"^[-+\x{{2212}}]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$"


def separator_pattern(cell_format: CellFormat) -> str:
    return f"[{',' if cell_format.decimal == '.' else '.'}{_SPACERS}]"


def plain_numbers(text: pa.Array, cell_format: CellFormat) -> pa.Array:
    """Cleaned text respelled as Python would write it; null where it is no number."""
    text = pc.if_else(pc.match_substring_regex(text, number_pattern(cell_format)), text, None)
    if cell_format.thousands:
        text = pc.replace_substring_regex(text, separator_pattern(cell_format), "")
    if cell_format.decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    return pc.ascii_ltrim(pc.replace_substring(text, "\N{MINUS SIGN}", "-"), "+")


def has_extra_zeros(text: pa.Array, decimal: str, decimals: int) -> pa.Array:
    """Which fractions end in a zero and have another number of decimals, as 1.10 does beside 1.1 and 1.2."""
    ends_in_zero = pc.match_substring_regex(text, rf"[{decimal}]\d*[1-9]\d*0\D*$")
    has_decimals = pc.match_substring_regex(text, rf"[{decimal}]\d{{{decimals}}}\D*$")
    return pc.and_not(ends_in_zero, has_decimals)


def _parse_carefully(text: pa.Array, kind: ColumnType, cell_format: CellFormat, unit: TimeUnit) -> pa.Array:
    if kind == "timestamp":
        return date_text.parse_dates(
            text, date_text.formats_tried(cell_format.dates, unit), unit, cell_format.first_year
        )
    if kind == "bool":
        word = pc.index_in(pc.ascii_lower(text), pa.array(TRUE_WORDS + FALSE_WORDS, text.type))
        return pc.less(word, len(TRUE_WORDS)).cast(pa.int64())
    text = plain_numbers(text, cell_format)
    return text.cast(pa.float64()) if kind == "float" else exact_ints(text)


def exact_ints(text: pa.Array) -> pa.Array:
    """Plain numbers as int64, never through a float; null where one has a fraction or is too large."""
    digits = pc.extract_regex(text, r"^(?P<digits>-?(?:\d{1,18}|[1-8]\d{18}))(?:\.0*)?$").flatten()[0]
    values = digits.cast(pa.int64())
    if values.null_count == text.null_count:
        return values
    rest = pc.and_(values.is_null(), text.is_valid())
    return pc.replace_with_mask(values, rest, pa.array(map(_exact_int, text.filter(rest).to_pylist()), pa.int64()))


def _exact_int(text: str) -> int | None:
    try:
        number = decimal.Decimal(text)
    except decimal.InvalidOperation:  # an exponent of 19 digits
        return None
    return int(number) if -(2**63) <= number < 2**63 and number == number.to_integral_value() else None
