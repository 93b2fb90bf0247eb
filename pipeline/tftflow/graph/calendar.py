"""The calendar and time zones, on tensors of epoch seconds or of days since 1970."""

from __future__ import annotations

import bisect
import datetime
import functools
import itertools
import re
import zoneinfo

import numpy as np

from tftflow.columns.epoch import MICROS
from tftflow.errors import suggest
from tftflow.graph.tensors import tf

DAY = 86_400
CLOCK = {"second": (1, 60), "minute": (60, 60), "hour": (3600, 24)}  # seconds in one, and how many go round
OFFSET = r"([+-])([0-9]{4}|[0-9][0-9]?(?::[0-9][0-9]?)?)"  # from UTC, as in +0530, -8 or +05:30
MOST_OFFSET = 14 * 3600  # in seconds

# The calendar repeats every 400 years.
_CYCLE_DAYS = 146_097
_CYCLE_MONTHS = 4800
# These are the first day of each month in one such cycle from 1970, and of the month after.
_MONTH_STARTS = np.arange("1970-01", "2370-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
# No zone changed its offset before this second.
_FIRST_CHANGE = int(np.datetime64("1840", "s").astype(np.int64))
# From this second on, each zone only repeats its rule.
_RULES_ONLY = int(np.datetime64("2100", "s").astype(np.int64))


def months(days: tf.Tensor) -> tf.Tensor:
    """Returns the month of each day, counted from January 1970."""
    return days // _CYCLE_DAYS * _CYCLE_MONTHS + _passed(_MONTH_STARTS, days % _CYCLE_DAYS) - 1


def first_day(month: tf.Tensor) -> tf.Tensor:
    """Returns the first day of each month, which is counted from January 1970."""
    return month // _CYCLE_MONTHS * _CYCLE_DAYS + tf.gather(_MONTH_STARTS, month % _CYCLE_MONTHS)


def weekday(days: tf.Tensor) -> tf.Tensor:
    """Returns the weekday of each day, with Monday as 0. The year 1970 began on a Thursday."""
    return (days + 3) % 7


def _passed(edges: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """Returns, for each value, how many of the sorted edges it has reached."""
    counts = tf.searchsorted(edges, tf.reshape(values, [-1]), side="right", out_type=tf.int64)
    return tf.reshape(counts, [-1, *values.shape[1:]])


@functools.cache
def zone_names() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"localtime"})


def zone_problem(zone: str) -> str | None:
    """Returns the end of an error message if the time zone is unknown."""
    if zone in zone_names() or _fixed_offset(zone) is not None:
        return None
    return f"does not know the time zone {zone!r}. {suggest(zone, zone_names(), most=3)}"


def _fixed_offset(zone: str) -> int | None:
    """Returns the offset in seconds of a zone such as +05:30, -8 or UTC+3, and None for any other."""
    match = re.fullmatch(rf"(?:UTC)?{OFFSET}", zone)
    if not match:
        return None
    sign, digits = match.groups()
    hours, minutes = (int(part or 0) for part in re.findall("([0-9]{1,2}):?([0-9]*)", digits)[0])
    seconds = hours * 3600 + minutes * 60
    if minutes >= 60 or seconds > MOST_OFFSET:
        return None
    return -seconds if sign == "-" else seconds


def to_local(seconds: tf.Tensor, zone: str | None) -> tf.Tensor:
    """Returns what the zone's clocks show, as if that were UTC."""
    if zone is None:
        return seconds
    times, offsets = _changes(zone)
    return seconds + tf.gather(offsets, _passed(times, _in_first_cycle(seconds)))


def to_utc(local: tf.Tensor, zone: str | None) -> tf.Tensor:
    """Undoes `to_local`. A time that the clocks show twice, or skip, is read with the offset before the change."""
    if zone is None:
        return local
    times, offsets = _changes(zone)
    local_times = times + np.maximum(offsets[:-1], offsets[1:])
    return local - tf.gather(offsets, _passed(local_times, _in_first_cycle(local)))


def _in_first_cycle(seconds: tf.Tensor) -> tf.Tensor:
    """Moves far times back by whole cycles of the calendar, into the span that `_changes` covers."""
    return tf.minimum(seconds, _RULES_ONLY + (seconds - _RULES_ONLY) % (_CYCLE_DAYS * DAY))


@functools.cache
def _changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the times at which the zone's offset changes, and the offsets before, between and after them.

    zoneinfo tells only the offset at one time. So this asks at intervals, and bisects each one in which it changed.
    """
    if (fixed := _fixed_offset(zone)) is not None:
        return np.array([_FIRST_CHANGE]), np.array([fixed, fixed])
    info = zoneinfo.ZoneInfo(zone)

    def offset(second: int) -> int:
        return int((datetime.datetime.fromtimestamp(second, info).utcoffset() or datetime.timedelta()).total_seconds())

    def first_change(low: int, high: int, before: int) -> int:
        return low + bisect.bisect_left(range(low, high), 1, key=lambda second: int(offset(second) != before))

    end = _RULES_ONLY + (_CYCLE_DAYS + 33) * DAY  # The last probe must lie beyond the first cycle.
    probes = [*range(_FIRST_CHANGE, _RULES_ONLY, 3 * DAY), *range(_RULES_ONLY, end, 30 * DAY)]
    times = [_FIRST_CHANGE]
    offsets = [offset(_FIRST_CHANGE)] * 2
    for low, high in itertools.pairwise(probes):
        while offset(high) != offsets[-1]:
            low = first_change(low, high, offsets[-1])
            times.append(low)
            offsets.append(offset(low))
    return np.array(times), np.array(offsets)


def seconds_of(micros: tf.Tensor) -> tf.Tensor:
    """Returns microseconds as the nearest float64 seconds within the same second, as `columns.epoch` does."""
    whole = tf.cast(micros // MICROS, tf.float64)
    million = tf.constant(MICROS, tf.float64)
    # An optimizer would turn a plain division into a product, which rounds otherwise.
    near = tf.math.divide_no_nan(tf.cast(micros, tf.float64), million)
    far = whole + tf.math.divide_no_nan(tf.cast(micros % MICROS, tf.float64), million)
    return tf.minimum(tf.where(tf.abs(micros) < 2**53, near, far), tf.math.nextafter(whole + 1, whole))


def micros_of(seconds: tf.Tensor) -> tf.Tensor:
    """Undoes `seconds_of`, as `columns.epoch` does. It takes whole seconds too."""
    if seconds.dtype == tf.int64:
        return seconds * MICROS
    whole = tf.floor(seconds)
    start = tf.cast(whole, tf.int64) * MICROS
    fraction = seconds - whole
    micros = start + tf.cast(tf.minimum(tf.math.rint(fraction * MICROS), MICROS - 1), tf.int64)
    # Far from 1970, several microseconds share a float. Then the last of a second wins, and still more a millisecond.
    for likelier in (start + MICROS - 1, start + tf.cast(tf.math.rint(fraction * 1000), tf.int64) * 1000):
        micros = tf.where(seconds_of(likelier) == seconds, likelier, micros)
    return micros
