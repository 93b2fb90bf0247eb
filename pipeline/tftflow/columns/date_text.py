"""Parses dates and times from text into UTC epoch microseconds, a column at a time.

Arrow's strptime turns 30 February into a day in March and knows no fractions, so a format becomes a regular
expression and the calendar is checked here.
"""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, epoch
from tftflow.columns.kinds import TimeUnit

ISO = "%Y-%m-%d"
ISO_MONTH = "%Y-%m"
ISO_COMPACT = "%Y%m%dT%H%M%S"
EPOCH = "%s"
FIRST_YEAR = 1969  # the earliest year that two digits can mean, as in POSIX
# A date whose century nobody gave may lie this far in the future. A later one is as likely a birthday.
MOST_SECONDS_AHEAD = 366 * 86_400
EPOCH_COUNT = r"^(-?(?:\d{1,18}|[1-8]\d{18}))(?:[.,]0*)?$"  # a whole number within int64
EPOCH_NUMBER = r"^-?\d{1,19}(?:[.,]\d*)?(?:[eE][-+]?\d\d?)?$"

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = r"(?P<name>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH += r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_ZONE = r"(?:z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?(?: utc)?)"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    rf"(?:[ \x{{202f}}]?(?P<half>[ap])m)? ?{_ZONE}?)?"
)
# Without separators, each part needs all its digits. As in ISO 8601, the last parts may be left out.
_COMPACT = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)t"
    rf"(?P<hour>\d\d)(?:(?P<minute>\d\d)(?:(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?{_ZONE}?"
)
_DIRECTIVES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<short_year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "b": _MONTH,
    "B": _MONTH,
    "d": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "H": r"(?P<hour>\d\d?)",
    "I": r"(?P<hour>\d\d?)",
    "M": r"(?P<minute>\d\d?)",
    "S": r"(?P<second>\d\d?)",
    "f": r"(?P<fraction>\d+)",
    "p": r"(?P<half>[ap])m",
    "z": _ZONE,
    "Z": r"(?:utc|gmt|z)",
    "%": "%",
}
_ARROW_ISO = tuple(pa.timestamp(unit, zone) for unit in ("s", "us", "ns") for zone in (None, "UTC"))


@functools.cache
def pattern_of(date_format: str) -> str:
    """Returns the regular expression for a strftime format, or raises ValueError if the format cannot be used.

    A format without an hour also takes a time of day after the date.
    """
    if date_format == ISO_COMPACT:
        return f"(?i)^{_COMPACT}$"
    tokens = re.findall(r"%.?| +|[^%]", date_format.replace("%F", ISO).replace("%T", "%H:%M:%S"), re.DOTALL)
    pattern = "".join(map(_token_pattern, tokens))
    if not re.search("<hour>|<minute>|<second>|<fraction>|<half>|<sign>", pattern):
        pattern += _CLOCK
    groups = re.findall(r"\?P<(\w+)>", pattern)
    if len(set(groups)) < len(groups) or not {"year", "short_year"} & set(groups):
        raise ValueError("it needs a year, and each part at most once")
    return f"(?i)^{pattern}$"


def _token_pattern(token: str) -> str:
    """Returns the regular expression for one directive, one run of spaces or one other character of a format."""
    if token.startswith("%"):
        if token[1:] not in _DIRECTIVES:
            raise ValueError(f"{token} is not one of {' '.join('%' + key for key in _DIRECTIVES)}")
        return _DIRECTIVES[token[1:]]
    if token.startswith(" "):
        return " +"
    return rf"\x{{{ord(token):x}}}"


def parse_iso_quickly(text: pa.Array) -> pa.Array | None:
    """Returns microseconds by Arrow's own cast if all values are ISO 8601 in the same manner, and otherwise None."""
    first_values = text.slice(0, 64)
    for arrow_type in _ARROW_ISO:
        with contextlib.suppress(pa.ArrowInvalid):
            first_values.cast(arrow_type)  # A failing cast is slow, so a few values are tried first.
            return epoch.from_stored(text.cast(arrow_type))
    return None


def formats_tried(column_formats: Sequence[str], unit: TimeUnit = "s") -> tuple[str, ...]:
    """Returns all the formats that a column reads, in order: its own, and those that need not be named."""
    if unit != "s":
        return tuple(dict.fromkeys((EPOCH, *column_formats, ISO)))
    if column_formats:
        return tuple(dict.fromkeys((*column_formats, ISO)))
    return (ISO, EPOCH)


def has_short_years(date_formats: Sequence[str]) -> bool:
    """Tells whether any of the formats writes a year with two digits."""
    return any("%y" in date_format for date_format in date_formats)


def parse_dates(
    text: pa.Array, date_formats: Sequence[str], unit: TimeUnit = "s", first_year: int | None = FIRST_YEAR
) -> pa.Array:
    """Returns each value's microseconds by the first format that fits it, or null where none does.

    ``unit`` is what a bare number counts. ``first_year`` is the earliest year that two digits can mean. With None it
    is FIRST_YEAR, and a date that would lie far in the future is null.
    """
    micros = pa.nulls(len(text), pa.int64())
    for date_format in date_formats:
        if micros.null_count == text.null_count:
            break
        parsed = _parse_epoch(text, unit) if date_format == EPOCH else _parse_format(text, date_format, first_year)
        micros = pc.coalesce(micros, parsed)
    return micros


def _parse_epoch(text: pa.Array, unit: TimeUnit) -> pa.Array:
    """Parses numbers that count a unit from 1970. Whole ones never pass through a float, so they keep every digit."""
    counts = pc.extract_regex(text, EPOCH_COUNT.replace("(", "(?P<count>", 1)).flatten()[0].cast(pa.int64())
    micros = epoch.from_epoch(counts, unit)
    if counts.null_count == text.null_count:
        return micros
    numbers = pc.if_else(pc.match_substring_regex(text, EPOCH_NUMBER), text, None)
    floats = pc.replace_substring(numbers, ",", ".").cast(pa.float64())
    return pc.coalesce(micros, epoch.from_epoch(floats, unit))


class _DateParts:
    """Reads the named groups of a format's regular expression as numbers, for all rows at once."""

    def __init__(self, matches: pa.StructArray) -> None:
        self._groups = dict(zip(matches.type.names, matches.flatten(), strict=True))
        self._rows = len(matches)

    def has(self, name: str) -> bool:
        return name in self._groups

    def number(self, name: str, default: int = 0) -> np.ndarray:
        """Returns a part's digits as an int: 0 where a row leaves it out, and ``default`` if the format does."""
        if not self.has(name):
            return np.full(self._rows, default)
        return _as_ints(self._groups[name])

    def position(self, name: str, words: Sequence[str]) -> np.ndarray:
        """Returns which of the words a part is, counted from 1, or 0 where it is none of them."""
        if not self.has(name):
            return np.zeros(self._rows, np.int64)
        group = self._groups[name]
        return buffers.numbers(pc.add(pc.index_in(pc.ascii_lower(group), pa.array(words, group.type)), 1))

    def microseconds(self) -> np.ndarray:
        """Returns the first six digits of the fraction of a second."""
        if not self.has("fraction"):
            return np.zeros(self._rows, np.int64)
        return _as_ints(pc.utf8_slice_codeunits(pc.ascii_rpad(self._groups["fraction"], 6, "0"), 0, 6))


def _as_ints(digits: pa.Array) -> np.ndarray:
    """Reads digits as ints, with 0 for empty or null text."""
    return buffers.numbers(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))


def _parse_format(text: pa.Array, date_format: str, first_year: int | None) -> pa.Array:
    """Returns the microseconds of the values that have this format and name a real time, and null for the others."""
    matches = pc.extract_regex(text, pattern_of(date_format))
    if matches.null_count == len(matches):
        return pa.nulls(len(text), pa.int64())
    parts = _DateParts(matches)
    days, is_date = _epoch_days(parts, first_year or FIRST_YEAR)
    clock_seconds, is_clock = _seconds_of_day(parts)
    zone_seconds, is_zone = _zone_offset(parts)
    seconds = days * 86_400 + clock_seconds - zone_seconds
    is_valid = buffers.flags(matches.is_valid()) & is_date & is_clock & is_zone
    if not parts.has("year") and not first_year:
        is_valid &= seconds <= time.time() + MOST_SECONDS_AHEAD
    return pa.array(seconds * epoch.MICROS + parts.microseconds(), mask=~is_valid)


def _epoch_days(parts: _DateParts, first_year: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the days since 1970, and which of the dates the calendar has."""
    year = parts.number("year") if parts.has("year") else (parts.number("short_year") - first_year) % 100 + first_year
    month = parts.position("name", MONTHS) if parts.has("name") else parts.number("month", default=1)
    day = parts.number("day", default=1)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    month_start = months.astype("datetime64[D]").astype(np.int64)
    next_month_start = (months + 1).astype("datetime64[D]").astype(np.int64)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_month_start - month_start)
    return month_start + day - 1, is_valid


def _seconds_of_day(parts: _DateParts) -> tuple[np.ndarray, np.ndarray]:
    """Returns the seconds since midnight, and which of the times a clock can show. A leap second is allowed."""
    hour = parts.number("hour")
    minute = parts.number("minute")
    second = parts.number("second")
    half_of_day = parts.position("half", ("a", "p"))  # 1 for AM, 2 for PM, and 0 on a 24-hour clock
    is_valid = np.where(half_of_day, (hour >= 1) & (hour <= 12), hour < 24) & (minute < 60) & (second <= 60)
    hour = np.where(half_of_day, hour % 12 + 12 * (half_of_day - 1), hour)
    return hour * 3600 + minute * 60 + second, is_valid


def _zone_offset(parts: _DateParts) -> tuple[np.ndarray, np.ndarray]:
    """Returns the seconds by which each time is ahead of UTC, and which of those offsets are possible."""
    hours = parts.number("zone_hour")
    minutes = parts.number("zone_minute")
    sign = np.where(parts.position("sign", ("-",)), -1, 1)
    return sign * (hours * 3600 + minutes * 60), (hours < 24) & (minutes < 60)
