"""Times, which are whole epoch seconds."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from sqlglot import exp

from tftflow.errors import suggest
from tftflow.sql.numbers import quotient
from tftflow.sql.terms import SqlError, Term, computed, expect, function, written
from tftflow.steps.calendar import CLOCK, DAY, first_day, months, to_local, to_utc, weekday, zone_problem
from tftflow.tensors import tf

_WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
_SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": DAY}

OfDays = Callable[[Any], Any]


def _months_start(count: int) -> OfDays:
    return lambda days: first_day(months(days) // count * count)


def _week_start(first: int) -> OfDays:
    return lambda days: days - weekday(days - first)


def _week_number(first: int) -> OfDays:
    """The days before the year's first whole week are in week 0."""
    return lambda days: (_week_start(first)(days) - _months_start(12)(days) + 7) // 7


def _thursday(days: Any) -> Any:
    """It decides the year of an ISO week."""
    return days - weekday(days) + 3


def _weeks(of: Callable[[int], OfDays]) -> dict[str, OfDays]:
    return {"WEEK": of(6)} | {f"WEEK({name})": of(number) for number, name in enumerate(_WEEKDAYS)}


_STARTS: dict[str, OfDays] = {
    "DAY": lambda days: days,
    **_weeks(_week_start),
    "ISOWEEK": _week_start(0),
    "MONTH": _months_start(1),
    "QUARTER": _months_start(3),
    "YEAR": _months_start(12),
    "ISOYEAR": lambda days: _week_start(0)(_months_start(12)(_thursday(days)) + 3),
}
_PARTS: dict[str, OfDays] = {
    "DATE": lambda days: days * DAY,
    "DAYOFWEEK": lambda days: weekday(days + 1) + 1,
    "DAY": lambda days: days - _months_start(1)(days) + 1,
    "DAYOFYEAR": lambda days: days - _months_start(12)(days) + 1,
    **_weeks(_week_number),
    "ISOWEEK": lambda days: (_thursday(days) - _months_start(12)(_thursday(days))) // 7 + 1,
    "MONTH": lambda days: months(days) % 12 + 1,
    "QUARTER": lambda days: months(days) % 12 // 3 + 1,
    "YEAR": lambda days: months(days) // 12 + 1970,
    "ISOYEAR": lambda days: months(_thursday(days)) // 12 + 1970,
}


def _unit(node: Any, allowed: Collection[str]) -> str:
    name = "" if node is None else f"WEEK({node.name})" if isinstance(node, exp.WeekStart) else node.name
    if name.upper() not in allowed:
        raise SqlError(f"has no part {name!r}. {suggest(name, allowed, most=20)}")
    return name.upper()


def _zone(term: Term | None) -> str | None:
    zone: str | None = written(term, "its time zone")
    if zone is not None and (problem := zone_problem(zone)):
        raise SqlError(problem)
    return zone


@function(exp.Extract, "EXTRACT", "expression", "this")
def _extract(source: Term | tuple[Term, Term], this: Any) -> Term:
    x, zone = (source[0], _zone(source[1])) if isinstance(source, tuple) else (source, None)
    part = _unit(this, [*map(str.upper, CLOCK), *_PARTS])

    def number(seconds: Any) -> Any:
        unit, period = CLOCK.get(part.lower(), (DAY, 0))
        local = to_local(seconds, zone) // unit
        return local % period if period else _PARTS[part](local)

    return computed("timestamp" if part == "DATE" else "int", number, expect(x, "timestamp"))


@function(exp.DayOfWeek, "EXTRACT", "this")
def _day_of_week(source: Term | tuple[Term, Term]) -> Term:
    return _extract(source, exp.var("DAYOFWEEK"))


@function(exp.TimestampTrunc, "TIMESTAMP_TRUNC", "this zone", "unit")
def _truncate(x: Term, place: Term | None, unit: Any) -> Term:
    part, zone = _unit(unit, [*map(str.upper, CLOCK), *_STARTS]), _zone(place)

    def start(seconds: Any) -> Any:
        local = to_local(seconds, zone)
        return to_utc(_STARTS[part](local // DAY) * DAY, zone) if part in _STARTS else seconds - local % _SECONDS[part]

    return computed("timestamp", start, expect(x, "timestamp"))


@function(exp.TimestampDiff, "TIMESTAMP_DIFF", "this expression", "unit")
def _difference(end: Term, start: Term, unit: Any) -> Term:
    size = _SECONDS[_unit(unit, _SECONDS)]
    return computed("int", lambda a, b: quotient(a - b, tf.constant(size, tf.int64)), *_times(end, start))


def _times(*terms: Term) -> list[Term]:
    return [expect(term, "timestamp") for term in terms]


function(exp.UnixSeconds, "UNIX_SECONDS")(lambda x: computed("int", lambda seconds: seconds, *_times(x)))
