"""SQL's functions on times. A time is int64 epoch microseconds, and a date is the time of its midnight in UTC."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sqlglot import exp

from tftflow.columns.epoch import FIRST_SECOND, LAST_SECOND, MICROS
from tftflow.errors import suggest
from tftflow.features.sql.numbers import quotient
from tftflow.features.sql.terms import (
    SqlError,
    Term,
    common_time_type,
    computed,
    constant,
    expect,
    function,
    literal_text,
)
from tftflow.graph.calendar import CLOCK, DAY, first_day, months, to_local, to_utc, weekday, zone_problem
from tftflow.graph.tensors import tf

_WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
_MONDAY, _SUNDAY = 0, 6

# These give the length of each unit in microseconds.
_SUBSECOND_UNITS = {"MICROSECOND": 1, "MILLISECOND": 1000}
_CLOCK_UNITS = _SUBSECOND_UNITS | {"SECOND": MICROS, "MINUTE": 60 * MICROS, "HOUR": 3600 * MICROS}
_INTERVAL_UNITS = _CLOCK_UNITS | {"DAY": DAY * MICROS}

# BigQuery's times lie in the years 1 to 9999.
_FIRST_MICROS = FIRST_SECOND * MICROS
_LAST_MICROS = (LAST_SECOND + 1) * MICROS - 1

DayFunction = Callable[[Any], Any]  # of a tensor of days since 1970


def _month_start(days: Any) -> Any:
    return first_day(months(days))


def _quarter_start(days: Any) -> Any:
    return first_day(months(days) // 3 * 3)


def _year_start(days: Any) -> Any:
    return first_day(months(days) // 12 * 12)


def _week_start(days: Any, first_weekday: int) -> Any:
    return days - weekday(days - first_weekday)


def _week_number(days: Any, first_weekday: int) -> Any:
    """Numbers the weeks of a year from 1. The days before its first whole week are in week 0."""
    return (_week_start(days, first_weekday) - _year_start(days) + 7) // 7


def _thursday(days: Any) -> Any:
    """Returns the Thursday of each day's ISO week. The week belongs to the year of that Thursday."""
    return days - weekday(days) + 3


def _iso_year_start(days: Any) -> Any:
    """Returns the Monday of the week that holds 4 January, which is always the first ISO week."""
    return _week_start(_year_start(_thursday(days)) + 3, _MONDAY)


def _iso_week_number(days: Any) -> Any:
    thursday = _thursday(days)
    return (thursday - _year_start(thursday)) // 7 + 1


def _week_units(compute: Callable[..., Any]) -> dict[str, DayFunction]:
    """Returns ``compute`` for WEEK, which starts on Sunday, and for each of WEEK(MONDAY) to WEEK(SUNDAY)."""
    first_weekdays = {"WEEK": _SUNDAY} | {f"WEEK({name})": number for number, name in enumerate(_WEEKDAYS)}
    return {unit: functools.partial(compute, first_weekday=number) for unit, number in first_weekdays.items()}


# For TIMESTAMP_TRUNC, these give the first day of the period that holds each day.
_PERIOD_STARTS: dict[str, DayFunction] = {
    "DAY": lambda days: days,
    **_week_units(_week_start),
    "ISOWEEK": lambda days: _week_start(days, _MONDAY),
    "MONTH": _month_start,
    "QUARTER": _quarter_start,
    "YEAR": _year_start,
    "ISOYEAR": _iso_year_start,
}
# For EXTRACT, these give a part of each day's date.
_DATE_PARTS: dict[str, DayFunction] = {
    "DATE": lambda days: days * (DAY * MICROS),
    "DAYOFWEEK": lambda days: weekday(days + 1) + 1,  # Sunday is 1.
    "DAY": lambda days: days - _month_start(days) + 1,
    "DAYOFYEAR": lambda days: days - _year_start(days) + 1,
    **_week_units(_week_number),
    "ISOWEEK": _iso_week_number,
    "MONTH": lambda days: months(days) % 12 + 1,
    "QUARTER": lambda days: months(days) % 12 // 3 + 1,
    "YEAR": lambda days: months(days) // 12 + 1970,
    "ISOYEAR": lambda days: months(_thursday(days)) // 12 + 1970,
}


def _unit_name(node: Any, allowed: Collection[str]) -> str:
    """Returns the unit that a sqlglot node names, in capitals, and refuses one that is not allowed."""
    if node is None:
        name = ""
    elif isinstance(node, exp.WeekStart):
        name = f"WEEK({node.name})"
    else:
        name = node.name
    if name.upper() not in allowed:
        raise SqlError(f"has no part {name!r}. {suggest(name, allowed, most=20)}")
    return name.upper()


def _unit_micros(node: Any) -> int:
    return _INTERVAL_UNITS[_unit_name(node, _INTERVAL_UNITS)]


def _zone_name(term: Term | None) -> str | None:
    zone = literal_text(term, "its time zone")
    if zone is not None and (problem := zone_problem(zone)):
        raise SqlError(problem)
    return zone


def _null_outside_calendar(time: Term) -> Term:
    return computed("timestamp", lambda micros: (micros, (micros >= _FIRST_MICROS) & (micros <= _LAST_MICROS)), time)


@function(exp.Extract, "EXTRACT", "expression", "this")
def _extract(source: Term | tuple[Term, Term], this: Any) -> Term:
    """Returns the part that ``this`` names. With AT TIME ZONE, ``source`` is the time and its zone."""
    time, zone_term = source if isinstance(source, tuple) else (source, None)
    zone = _zone_name(zone_term)
    part = _unit_name(this, [*_CLOCK_UNITS, *_DATE_PARTS])
    time = expect(time, "timestamp")

    def extract(micros: Any) -> Any:
        if part in _SUBSECOND_UNITS:
            return micros % MICROS // _SUBSECOND_UNITS[part]
        local_seconds = to_local(micros // MICROS, zone)
        if part in _DATE_PARTS:
            return _DATE_PARTS[part](local_seconds // DAY)
        unit_seconds, period = CLOCK[part.lower()]
        return local_seconds // unit_seconds % period

    if part == "DATE":
        date = _null_outside_calendar(computed("timestamp", extract, time))
        return replace(date, has_fractions=False, time_type="DATE")
    return computed("int", extract, time)


@function(exp.DayOfWeek, "EXTRACT", "this")
def _day_of_week(source: Term | tuple[Term, Term]) -> Term:
    """Returns EXTRACT(DAYOFWEEK FROM ...), for which sqlglot has a node of its own."""
    return _extract(source, exp.var("DAYOFWEEK"))


@function(exp.TimestampTrunc, "TIMESTAMP_TRUNC", "this zone", "unit")
def _truncate(time: Term, zone_term: Term | None, unit: Any) -> Term:
    unit_name = _unit_name(unit, [*_CLOCK_UNITS, *_PERIOD_STARTS])
    zone = _zone_name(zone_term)

    def truncate(micros: Any) -> Any:
        local_seconds = to_local(micros // MICROS, zone)
        if unit_name in _PERIOD_STARTS:
            local_midnight = _PERIOD_STARTS[unit_name](local_seconds // DAY) * DAY
            return to_utc(local_midnight, zone) * MICROS
        # The excess is measured on the local clock, since a zone's offset need not be whole hours.
        local_micros = local_seconds * MICROS + micros % MICROS
        return micros - local_micros % _CLOCK_UNITS[unit_name]

    result = _null_outside_calendar(computed("timestamp", truncate, expect(time, "timestamp")))
    time_type = common_time_type(time.time_type or "TIMESTAMP", "TIMESTAMP" if zone else "DATETIME")
    return replace(result, time_type=time_type, has_fractions=result.has_fractions and unit_name in _SUBSECOND_UNITS)


@function(exp.TimestampDiff, "TIMESTAMP_DIFF", "this expression", "unit")
def _difference(end: Term, start: Term, unit: Any) -> Term:
    """Counts the whole units between two TIMESTAMPs, but the units' boundaries between two DATEs or DATETIMEs."""
    unit_micros = _unit_micros(unit)
    counts_boundaries = common_time_type(end.time_type, start.time_type) in ("DATE", "DATETIME")

    def count(end_micros: Any, start_micros: Any) -> Any:
        if counts_boundaries:
            return end_micros // unit_micros - start_micros // unit_micros
        return quotient(end_micros - start_micros, tf.constant(unit_micros, tf.int64))

    return computed("int", count, expect(end, "timestamp"), expect(start, "timestamp"))


def _moved(time: Term, count: Term, step_micros: int) -> Term:
    """Returns the time plus ``count`` steps, or NULL if that leaves the calendar. A step may be negative."""
    max_steps = (_LAST_MICROS - _FIRST_MICROS) // abs(step_micros)  # More could wrap round int64, back into range.

    def move(micros: Any, steps: Any) -> tuple[Any, Any]:
        moved = micros + steps * step_micros
        return moved, (steps >= -max_steps) & (steps <= max_steps) & (moved >= _FIRST_MICROS) & (moved <= _LAST_MICROS)

    result = computed("timestamp", move, expect(time, "timestamp"), expect(count, "int"))
    time_type = time.time_type or "TIMESTAMP"
    if time_type == "DATE" and step_micros % _INTERVAL_UNITS["DAY"] != 0:
        time_type = "DATETIME"
    return replace(result, has_fractions=result.has_fractions or step_micros % MICROS != 0, time_type=time_type)


@function(exp.TimestampAdd, "TIMESTAMP_ADD", "this expression", "unit")
def _add(time: Term, count: Term, unit: Any) -> Term:
    return _moved(time, count, _unit_micros(unit))


@function(exp.TimestampSub, "TIMESTAMP_SUB", "this expression", "unit")
def _subtract(time: Term, count: Term, unit: Any) -> Term:
    return _moved(time, count, -_unit_micros(unit))


@function(exp.UnixToTime, "TIMESTAMP_SECONDS/TIMESTAMP_MILLIS/TIMESTAMP_MICROS", "this", "scale")
def _from_epoch(count: Term, scale: Any) -> Term:
    """Returns the time so many units after 1970. sqlglot's ``scale`` is 3 for milliseconds and 6 for microseconds."""
    decimal_places = int(scale.name) if scale else 0
    return _moved(constant(0, "timestamp"), count, MICROS // 10**decimal_places)


def _to_epoch(unit_micros: int, time: Term) -> Term:
    return computed("int", lambda micros: micros // unit_micros, expect(time, "timestamp"))


function(exp.UnixSeconds, "UNIX_SECONDS")(functools.partial(_to_epoch, MICROS))
function(exp.UnixMillis, "UNIX_MILLIS")(functools.partial(_to_epoch, 1000))
function(exp.UnixMicros, "UNIX_MICROS")(functools.partial(_to_epoch, 1))
