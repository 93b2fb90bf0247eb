"""Reads times from text and writes them as text, in TensorFlow, as BigQuery's CAST does."""

from __future__ import annotations

import re
from typing import Any

from tftflow.columns.epoch import FIRST_SECOND, LAST_SECOND, MICROS
from tftflow.columns.kinds import TimeType
from tftflow.graph import calendar
from tftflow.graph.tensors import tf

_DATE = r"([0-9]{4})-([0-9][0-9]?)-([0-9][0-9]?)"
_UTC = "Etc/UTC|Etc/GMT|UTC|GMT"
_CLOCK = r"[Tt ][0-9][0-9]?:[0-9][0-9]?:[0-9][0-9]?(?:\.[0-9]{1,6})?"
# These match exactly what BigQuery reads as each type, apart from the names of zones.
_STRICT_PATTERNS: dict[TimeType, str] = {
    "DATE": _DATE,
    "DATETIME": rf"{_DATE}(?:{_CLOCK})?",
    "TIMESTAMP": rf"{_DATE}(?:{_CLOCK}(?:[Zz]| (?:{_UTC})|(?: UTC)?{calendar.OFFSET})?)?",
}
# This matches all of those, and whatever else is plainly a time, such as a clock without seconds.
_LENIENT_PATTERN = (
    rf"^\s*{_DATE}(?:[Tt ]([0-9][0-9]?):([0-9][0-9]?)(?::([0-9][0-9]?)(?:\.([0-9]+))?)?)?"
    rf"(?: ?(?:[Zz]|{_UTC}|(?:UTC)?{calendar.OFFSET}))?\s*$"
)
_LENIENT_GROUPS = ("year", "month", "day", "hour", "minute", "second", "fraction", "sign", "offset")
_OFFSET_HOURS_AND_MINUTES = "^([0-9]{1,2}):?([0-9]*)$"


def parse(text: Any, time_type: TimeType, *, is_strict: bool) -> tuple[Any, Any]:
    """Returns epoch microseconds, and a mask of the cells that hold a time.

    Unless ``is_strict``, it also reads text on which BigQuery would stop with an error.
    """
    is_time = tf.strings.regex_full_match(text, _STRICT_PATTERNS[time_type] if is_strict else _LENIENT_PATTERN)
    checks = [_refuse_zone_names(text, is_time)] if time_type == "TIMESTAMP" else []
    with tf.control_dependencies(checks):
        text = tf.where(is_time, text, "1970-01-01")  # Other text would fail the graph when it is read as numbers.
    parts = {
        name: tf.strings.regex_replace(text, _LENIENT_PATTERN, rf"\{group}")
        for group, name in enumerate(_LENIENT_GROUPS, start=1)
    }
    days, is_valid_date = _read_date(parts)
    hour, minute, second = (_number(parts[name]) for name in ("hour", "minute", "second"))
    is_valid_clock = (hour < 24) & (minute < 60) & (second <= 60)
    offset, is_valid_offset = _read_offset(parts)

    seconds = days * calendar.DAY + hour * 3600 + minute * 60 + second - offset
    micros = _number(tf.strings.substr(parts["fraction"] + "000000", 0, 6))
    if time_type == "DATETIME":  # BigQuery drops the fraction of a leap second in this type.
        micros *= tf.cast(second < 60, tf.int64)
    is_in_range = (seconds >= FIRST_SECOND) & (seconds <= LAST_SECOND)
    return seconds * MICROS + micros, is_time & is_valid_date & is_valid_clock & is_valid_offset & is_in_range


def _number(digits: Any) -> Any:
    """Reads digits as an int64. A part that the text leaves out is empty, and gives 0."""
    return tf.strings.to_number("0" + digits, tf.int64)


def _read_date(parts: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the days since 1970, and whether the date exists. One that does not lands in another month."""
    year, month, day = (_number(parts[name]) for name in ("year", "month", "day"))
    months = (year - 1970) * 12 + month - 1
    days = calendar.first_day(months) + day - 1
    return days, (month >= 1) & (month <= 12) & (calendar.months(days) == months)


def _read_offset(parts: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the seconds by which the clock is ahead of UTC, and whether a zone can have that offset."""
    hours = _number(tf.strings.regex_replace(parts["offset"], _OFFSET_HOURS_AND_MINUTES, r"\1"))
    minutes = _number(tf.strings.regex_replace(parts["offset"], _OFFSET_HOURS_AND_MINUTES, r"\2"))
    seconds = hours * 3600 + minutes * 60
    return tf.where(parts["sign"] == "-", -seconds, seconds), (minutes < 60) & (seconds <= calendar.MOST_OFFSET)


def _refuse_zone_names(text: Any, is_read: Any) -> Any:
    """Returns an operation that fails on a time with a zone's name, such as America/New_York.

    To read one, the graph would have to hold the history of every zone. NULL would lose a value that BigQuery reads.
    """
    names = "|".join(map(re.escape, calendar.zone_names()))
    has_zone_name = tf.strings.regex_full_match(text, rf"{_DATE}{_CLOCK} (?:{names})") & ~is_read
    message = "CAST reads a time with an offset such as -08:00, but not with a zone's name. Export it in UTC:"
    return tf.debugging.Assert(~tf.reduce_any(has_zone_name), [message, tf.boolean_mask(text, has_zone_name)[:1]])


def text_of(micros: Any, time_type: TimeType) -> Any:
    """Writes epoch microseconds as 2024-01-31 09:30:00.250+00, or as much of that as the time type has."""
    seconds = micros // MICROS
    days = seconds // calendar.DAY
    months = calendar.months(days)
    year, month = months // 12 + 1970, months % 12 + 1
    day = days - calendar.first_day(months) + 1
    pieces = [_digits(year, 4), "-", _digits(month, 2), "-", _digits(day, 2)]
    if time_type != "DATE":
        hour, minute, second = seconds // 3600 % 24, seconds // 60 % 60, seconds % 60
        pieces += [" ", _digits(hour, 2), ":", _digits(minute, 2), ":", _digits(second, 2)]
        # A fraction has six digits, three or none.
        pieces.append(tf.strings.regex_replace("." + _digits(micros % MICROS, 6), r"\.0{6}$|000$", ""))
    if time_type == "TIMESTAMP":
        pieces.append("+00")
    return tf.strings.join(pieces)


def _digits(numbers: Any, width: int) -> Any:
    return tf.strings.as_string(numbers, width=width, fill="0")
