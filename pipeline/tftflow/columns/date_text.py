"""Dates and times as text -> UTC epoch microseconds, a column at a time.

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
FIRST_YEAR = 1969  # of those that two digits can mean, as in POSIX
MOST_SECONDS_AHEAD = 366 * 86_400  # of a date whose century nobody gave: a later one is as likely a birthday
EPOCH_COUNT = r"^(-?(?:\d{1,18}|[1-8]\d{18}))(?:[.,]0*)?$"  # a whole one, within int64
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
    """The expression for a strftime format; ValueError for one that cannot be read.

    A format without an hour also takes a time of day after the date.
    """
    if date_format == ISO_COMPACT:
        return f"(?i)^{_COMPACT}$"
    tokens = re.findall(r"%.?| +|[^%]", date_format.replace("%F", ISO).replace("%T", "%H:%M:%S"), re.DOTALL)
    if unknown := [token for token in tokens if token[0] == "%" and token[1:] not in _DIRECTIVES]:
        raise ValueError(f"{unknown[0]} is not one of {' '.join('%' + key for key in _DIRECTIVES)}")
    pattern = "".join(
        _DIRECTIVES[token[1]] if token[0] == "%" else " +" if token[0] == " " else rf"\x{{{ord(token):x}}}"
        for token in tokens
    )
    if not re.search("<hour>|<minute>|<second>|<fraction>|<half>|<sign>", pattern):
        pattern += _CLOCK
    groups = re.findall(r"\?P<(\w+)>", pattern)
    if len(set(groups)) < len(groups) or not {"year", "short_year"} & set(groups):
        raise ValueError("it needs a year, and each part at most once")
    return f"(?i)^{pattern}$"


def parse_iso_quickly(text: pa.Array) -> pa.Array | None:
    """Microseconds, when every value is ISO 8601 in the same manner."""
    first = text.slice(0, 64)
    for kind in _ARROW_ISO:
        with contextlib.suppress(pa.ArrowInvalid):
            first.cast(kind)  # a failing cast is slow, so try a few first
            return epoch.from_stored(text.cast(kind))
    return None


def formats_tried(own: Sequence[str], unit: TimeUnit = "s") -> tuple[str, ...]:
    """The spellings that a column with these formats of its own reads, in order."""
    if unit != "s":
        return tuple(dict.fromkeys((EPOCH, *own, ISO)))
    return tuple(dict.fromkeys((*own, ISO))) if own else (ISO, EPOCH)


def has_short_years(date_formats: Sequence[str]) -> bool:
    return any("%y" in date_format for date_format in date_formats)


def parse_dates(
    text: pa.Array, date_formats: Sequence[str], unit: TimeUnit = "s", first_year: int | None = FIRST_YEAR
) -> pa.Array:
    """Microseconds by the first spelling that fits each value; null where none does. See CellFormat.first_year."""
    micros = pa.nulls(len(text), pa.int64())
    for date_format in date_formats:
        if micros.null_count == text.null_count:
            break
        own = _parse_epoch(text, unit) if date_format == EPOCH else _parse(text, date_format, first_year)
        micros = pc.coalesce(micros, own)
    return micros


def _parse_epoch(text: pa.Array, unit: TimeUnit) -> pa.Array:
    counts = pc.extract_regex(text, EPOCH_COUNT.replace("(", "(?P<count>", 1)).flatten()[0].cast(pa.int64())
    micros = epoch.from_epoch(counts, unit)
    if counts.null_count == text.null_count:
        return micros
    numbers = pc.replace_substring(pc.if_else(pc.match_substring_regex(text, EPOCH_NUMBER), text, None), ",", ".")
    return pc.coalesce(micros, epoch.from_epoch(numbers.cast(pa.float64()), unit))


def _parse(text: pa.Array, date_format: str, first_year: int | None) -> pa.Array:
    found = pc.extract_regex(text, pattern_of(date_format))
    if found.null_count == len(found):
        return pa.nulls(len(text), pa.int64())
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(name: str, absent: int = 0) -> np.ndarray:
        if name not in parts:
            return np.full(len(text), absent)
        return buffers.numbers(pc.ascii_lpad(parts[name], 1, "0").cast(pa.int64()))

    def position(name: str, words: Sequence[str]) -> np.ndarray:
        """From 1; 0 where the part is absent."""
        if name not in parts:
            return np.zeros(len(text), np.int64)
        return buffers.numbers(pc.add(pc.index_in(pc.ascii_lower(parts[name]), pa.array(words, text.type)), 1))

    start = first_year or FIRST_YEAR
    year = number("year") if "year" in parts else (number("short_year") - start) % 100 + start
    month = position("name", MONTHS) if "name" in parts else number("month", 1)
    day, hour, minute, second = number("day", 1), number("hour"), number("minute"), number("second")
    half, zone_hour, zone_minute = position("half", ("a", "p")), number("zone_hour"), number("zone_minute")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (one.astype("datetime64[D]").astype(np.int64) for one in (months, months + 1))
    valid = buffers.flags(found.is_valid()) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= np.where(half, (hour >= 1) & (hour <= 12), hour < 24) & (minute < 60) & (second <= 60)
    valid &= (zone_hour < 24) & (zone_minute < 60)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    zone = (zone_hour * 3600 + zone_minute * 60) * np.where(position("sign", ("-",)), -1, 1)
    seconds = (first + day - 1) * 86400 + hour * 3600 + minute * 60 + second - zone
    if "year" not in parts and not first_year:
        valid &= seconds <= time.time() + MOST_SECONDS_AHEAD
    if "fraction" in parts:
        parts["fraction"] = pc.utf8_slice_codeunits(pc.ascii_rpad(parts["fraction"], 6, "0"), 0, 6)
    return pa.array(seconds * epoch.MICROS + number("fraction"), mask=~valid)
