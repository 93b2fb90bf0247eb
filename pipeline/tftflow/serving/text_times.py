"""Parses text as epoch microseconds in the graph, by the patterns and the rules of `columns.date_text`."""

from __future__ import annotations

import re
from collections.abc import Sequence

import tensorflow as tf

from tftflow.columns import date_text
from tftflow.columns.epoch import LAST_SECOND, MICROS, PER_SECOND
from tftflow.columns.kinds import TimeUnit
from tftflow.graph import calendar

Parsed = tuple[tf.Tensor, tf.Tensor]  # the values, and a mask of those that are valid


def parse_dates(text: tf.Tensor, date_formats: Sequence[str], unit: TimeUnit, first_year: int | None = None) -> Parsed:
    """Parses each value by the first format that fits it.

    ``unit`` is what an epoch number counts. ``first_year`` starts the hundred years in which a two-digit year lies.
    """
    micros = tf.zeros_like(text, tf.int64)
    is_parsed = tf.zeros_like(text, tf.bool)
    for date_format in date_formats:
        if date_format == date_text.EPOCH:
            format_micros, fits = _parse_epoch(text, unit)
        else:
            format_micros, fits = _parse_format(text, date_format, first_year)
        micros = tf.where(is_parsed, micros, format_micros)
        is_parsed |= fits
    return micros, is_parsed


def from_epoch(counts: tf.Tensor, unit: TimeUnit) -> Parsed:
    """Converts int or float counts of a unit since 1970 to microseconds. A count that is too large is not valid."""
    per_second = PER_SECOND[unit]
    limit = min((LAST_SECOND + 1) * per_second, 2**63 - 1)
    fits = (counts > -limit) & (counts < limit)
    if per_second >= MICROS:
        whole = tf.cast(tf.floor(counts), tf.int64) if counts.dtype.is_floating else counts
        return whole // (per_second // MICROS), fits
    if counts.dtype.is_floating:
        return calendar.micros_of(tf.math.divide_no_nan(counts, tf.constant(per_second, tf.float64))), fits
    return counts * (MICROS // per_second), fits


def _parse_epoch(text: tf.Tensor, unit: TimeUnit) -> Parsed:
    """Parses epoch numbers. A whole one is read as an int, which is exact, and any other as a float64."""
    is_int = tf.strings.regex_full_match(text, date_text.EPOCH_COUNT)
    is_number = tf.strings.regex_full_match(text, date_text.EPOCH_NUMBER)
    int_text = tf.strings.regex_replace(tf.where(is_int, text, "0"), date_text.EPOCH_COUNT, r"\1")
    float_text = tf.strings.regex_replace(tf.where(is_number, text, "0"), ",", ".")
    int_micros, int_fits = from_epoch(tf.strings.to_number(int_text, tf.int64), unit)
    float_micros, float_fits = from_epoch(tf.strings.to_number(float_text, tf.float64), unit)
    is_exact = is_int & int_fits
    return tf.where(is_exact, int_micros, float_micros), is_exact | (is_number & float_fits)


class _DateFields:
    """Extracts the named groups of a date format's regular expression, such as `year`, from a vector of text."""

    def __init__(self, text: tf.Tensor, date_format: str) -> None:
        self._text = text
        self._pattern = date_text.pattern_of(date_format)
        self.names = re.findall(r"\?P<(\w+)>", self._pattern)
        self.matches = tf.strings.regex_full_match(text, self._pattern)

    def number(self, name: str, default: int = 0) -> tf.Tensor:
        """Returns a field as an int, or the default if the format has no such field."""
        if name not in self.names:
            return tf.zeros_like(self._text, tf.int64) + default
        return tf.strings.to_number("0" + self._field(name), tf.int64)

    def microseconds(self) -> tf.Tensor:
        """Returns the first six digits of the fraction of a second, or 0 if there is none."""
        if "fraction" not in self.names:
            return tf.zeros_like(self._text, tf.int64)
        return tf.strings.to_number(tf.strings.substr(self._field("fraction") + "000000", 0, 6), tf.int64)

    def word_number(self, name: str, words: Sequence[str]) -> tf.Tensor:
        """Returns which of the words a field is, counted from 1, or 0 if it is none of them."""
        if name not in self.names:
            return tf.zeros_like(self._text, tf.int64)
        one_hot = tf.cast(self._field(name)[:, None] == words, tf.int64)
        return tf.reduce_sum(one_hot * range(1, len(words) + 1), 1)

    def _field(self, name: str) -> tf.Tensor:
        """Returns a field in lower case. It is empty where the text does not match."""
        # A rewrite can name only nine groups, so each field gets a pattern in which it is the only group.
        pattern = re.sub(rf"\?P<(?!{name}>)\w+>", "?:", self._pattern)
        return tf.where(self.matches, tf.strings.lower(tf.strings.regex_replace(self._text, pattern, r"\1")), "")


def _parse_format(text: tf.Tensor, date_format: str, first_year: int | None) -> Parsed:
    """Parses dates and times in one format."""
    fields = _DateFields(text, date_format)
    days, is_valid_day = _days_since_epoch(fields, first_year)
    time_of_day, is_valid_time = _seconds_since_midnight(fields)
    zone_offset, is_valid_zone = _zone_offset(fields)
    seconds = days * calendar.DAY + time_of_day - zone_offset
    is_valid = fields.matches & is_valid_day & is_valid_time & is_valid_zone
    if "year" not in fields.names and not first_year:  # The century is a guess, so a date far ahead is refused.
        is_valid &= seconds <= tf.cast(tf.timestamp(), tf.int64) + date_text.MOST_SECONDS_AHEAD
    return seconds * MICROS + fields.microseconds(), is_valid


def _days_since_epoch(fields: _DateFields, first_year: int | None) -> Parsed:
    if "year" in fields.names:
        year = fields.number("year")
    else:
        century_start = first_year or date_text.FIRST_YEAR
        year = (fields.number("short_year") - century_start) % 100 + century_start
    has_month_name = "name" in fields.names
    month = fields.word_number("name", date_text.MONTHS) if has_month_name else fields.number("month", default=1)
    months = (year - 1970) * 12 + month - 1
    days = calendar.first_day(months) + fields.number("day", default=1) - 1
    # A day that its month does not have falls into another month.
    return days, (month >= 1) & (month <= 12) & (calendar.months(days) == months)


def _seconds_since_midnight(fields: _DateFields) -> Parsed:
    hour = fields.number("hour")
    minute = fields.number("minute")
    second = fields.number("second")
    half_of_day = fields.word_number("half", ("a", "p"))  # 1 for AM, 2 for PM, and 0 on a 24-hour clock
    has_12_hours = half_of_day > 0
    is_valid_hour = tf.where(has_12_hours, (hour >= 1) & (hour <= 12), hour < 24)
    hour = tf.where(has_12_hours, hour % 12 + 12 * (half_of_day - 1), hour)
    return hour * 3600 + minute * 60 + second, is_valid_hour & (minute < 60) & (second <= 60)  # 60 is a leap second.


def _zone_offset(fields: _DateFields) -> Parsed:
    """Returns by how many seconds the time's zone is ahead of UTC."""
    hours = fields.number("zone_hour")
    minutes = fields.number("zone_minute")
    seconds = hours * 3600 + minutes * 60
    is_behind = fields.word_number("sign", ("-",)) > 0
    return tf.where(is_behind, -seconds, seconds), (hours < 24) & (minutes < 60)
