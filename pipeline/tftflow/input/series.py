"""Tells from their paths which files are earlier or later deliveries of the input's feed."""

from __future__ import annotations

import datetime
import enum
import itertools
import re
from collections.abc import Iterable, Sequence

_DATE = re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})([-/_]?)([01][0-9])\2([0-3][0-9])(?![0-9])")
_NUMBERED_NAME = re.compile(r"(.*/[^/0-9]*)([0-9]{1,18})([^/0-9]*)")


class Place(enum.Enum):
    """Says whether a file's rows come before or after the input's."""

    EARLIER = "earlier"
    LATER = "later"
    UNKNOWN = "unknown"  # so they may also be the input's own


def places_beside(inputs: Sequence[str], paths: Iterable[str]) -> dict[str, Place]:
    """Returns the place of each path, by the series that it shares with all of the input's paths.

    Two paths are of one series if they agree up to a date, or in all but the one number in their file names.
    """
    input_positions = [_positions(path) for path in inputs]
    shared_series = set.intersection(*map(set, input_positions)) if input_positions else set()
    first = {series: min(positions[series] for positions in input_positions) for series in shared_series}
    last = {series: max(positions[series] for positions in input_positions) for series in shared_series}

    def place(path: str) -> Place:
        for series, position in _positions(path).items():
            if series not in shared_series:
                continue
            if position < first[series]:
                return Place.EARLIER
            if position > last[series]:
                return Place.LATER
        return Place.UNKNOWN

    return {path: place(path) for path in paths}


def days_without_files(paths: Iterable[str]) -> list[datetime.date]:
    """Returns the days that are left out between files named for their days, provided that most days have files."""
    days = sorted({dates[-1][1] for path in paths if (dates := _dates(path))})
    if not days or (days[-1] - days[0]).days >= 2 * len(days):
        return []
    return [
        day + datetime.timedelta(later)
        for day, next_day in itertools.pairwise(days)
        for later in range(1, (next_day - day).days)
    ]


def _positions(path: str) -> dict[tuple[str, ...], int]:
    """Returns the path's position in each series that it may belong to. A series goes by the text that it shares."""
    positions: dict[tuple[str, ...], int] = {(start,): date.toordinal() for start, date in _dates(path)}
    if numbered := _NUMBERED_NAME.fullmatch(path):
        positions[numbered[1], numbered[3]] = int(numbered[2])
    return positions


def _dates(path: str) -> list[tuple[str, datetime.date]]:
    """Returns each date in the path, with all the text that comes before it."""
    dates = []
    for match in _DATE.finditer(path):
        try:
            dates.append((path[: match.start()], datetime.date(int(match[1]), int(match[3]), int(match[4]))))
        except ValueError:
            continue
    return dates
