"""Converts between epoch microseconds and the seconds that a column holds, as `graph.calendar` does in the graph.

A float64 of seconds tells all microseconds apart from 1698 to 2242. Further out it stays within its own second, and
gives back every millisecond and a second's last microsecond, so 9999-12-31 23:59:59.999999 is itself.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.kinds import TimeUnit

MICROS = 1_000_000  # in a second
FIRST_SECOND = -62_135_596_800  # of the year 1
LAST_SECOND = 253_402_300_799  # of the year 9999; a larger count is milliseconds or worse
PER_SECOND: dict[TimeUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def from_stored(times: pa.Array) -> pa.Array:
    """Returns the epoch microseconds of Arrow's dates or timestamps."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("ms"))
    return from_epoch(times.cast(pa.int64()), times.type.unit)


def from_epoch(counts: pa.Array, unit: TimeUnit) -> pa.Array:
    """Returns the microseconds of int64s or float64s that count a unit, or null for those beyond the year 9999."""
    values = buffers.numbers(counts)
    per_second = PER_SECOND[unit]
    limit = min((LAST_SECOND + 1) * per_second, 2**63 - 1)
    fits = (values > -limit) & (values < limit) & buffers.flags(counts.is_valid())
    values = np.where(fits, values, 0)
    if per_second >= MICROS:
        micros = np.floor(values).astype(np.int64) if values.dtype.kind == "f" else values
        micros = micros // (per_second // MICROS)
    elif values.dtype.kind == "f":
        micros = micros_of(values / per_second)
    else:
        micros = values * (MICROS // per_second)
    return pa.array(micros, mask=~fits)


def seconds_of(micros: np.ndarray) -> np.ndarray:
    """Returns the nearest float64 of seconds that is still within the same second."""
    whole, fraction = np.divmod(micros, MICROS)
    seconds = np.where(np.abs(micros) < 2**53, micros / MICROS, whole + fraction / MICROS)
    return np.asarray(np.minimum(seconds, np.nextafter(whole + 1.0, -np.inf)))


def micros_of(seconds: np.ndarray) -> np.ndarray:
    """Undoes `seconds_of`. Where several microseconds give the same float, it takes the likeliest.

    That is a whole millisecond or, failing that, the last microsecond of the second.
    """
    whole = np.floor(seconds)
    fraction = seconds - whole
    start_of_second = whole.astype(np.int64) * MICROS
    micros = start_of_second + np.minimum(np.rint(fraction * MICROS), MICROS - 1).astype(np.int64)
    last_microsecond = start_of_second + MICROS - 1
    nearest_millisecond = start_of_second + np.rint(fraction * 1000).astype(np.int64) * 1000
    for likelier in (last_microsecond, nearest_millisecond):
        micros = np.where(seconds_of(likelier) == seconds, likelier, micros)
    return np.asarray(micros)


def time_text(seconds: object) -> object:
    """Writes epoch seconds in ISO 8601, for people to read. Anything else is returned as it is."""
    if not isinstance(seconds, int | float) or not abs(seconds) < LAST_SECOND + 1:
        return seconds
    return str(np.datetime64(int(micros_of(np.array(seconds, np.float64))), "us")).removesuffix(".000000")
