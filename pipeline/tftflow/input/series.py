"""Which files are earlier or later deliveries of the input's feed, as far as their paths tell."""

from __future__ import annotations

import datetime
import enum
import itertools
import re
from collections.abc import Iterable, Sequence

_DATE = re.compile(r"(?<![0-9])((?:19|20)[0-9]{2})([-/_]?)([01][0-9])\2([0-3][0-9])(?![0-9])")
_NUMBERED_NAME = re.compile(r"(.*/[^/0-9]*)([0-9]{1,18})([^/0-9]*)")


class Place(enum.Enum):
    """Where a file's rows come, beside the input's."""

    EARLIER = "earlier"
    LATER = "later"
    UNKNOWN = "unknown"  # so they may also be the input's own


def places_beside(inputs: Sequence[str], paths: Iterable[str]) -> dict[str, Place]:
    """Two paths are of one series if they agree up to a date, or in all but the one number in their file names."""
    own = [_positions(path) for path in inputs]
    shared = set.intersection(*map(set, own)) if own else set()
    ranges = {series: (min(each[series] for each in own), max(each[series] for each in own)) for series in shared}

    def place(path: str) -> Place:
        for series, position in _positions(path).items():
            if series in ranges and position < ranges[series][0]:
                return Place.EARLIER
            if series in ranges and position > ranges[series][1]:
                return Place.LATER
        return Place.UNKNOWN

    return {path: place(path) for path in paths}


def days_without_files(paths: Iterable[str]) -> list[datetime.date]:
    """Those that are left out between files that are named for their days. None, unless most days have files."""
    days = sorted({dates[-1][1] for path in paths if (dates := _dates(path))})
    if not days or (days[-1] - days[0]).days >= 2 * len(days):
        return []
    return [
        day + datetime.timedelta(later)
        for day, next_day in itertools.pairwise(days)
        for later in range(1, (next_day - day).days)
    ]


def _positions(path: str) -> dict[tuple[str, ...], int]:
    """The path's position in each series that it may belong to."""
    positions: dict[tuple[str, ...], int] = {(start,): date.toordinal() for start, date in _dates(path)}
    if numbered := _NUMBERED_NAME.fullmatch(path):
        positions[numbered[1], numbered[3]] = int(numbered[2])
    return positions


def _dates(path: str) -> list[tuple[str, datetime.date]]:
    """Each date in the path, with all that comes before it."""
    dates = []
    for match in _DATE.finditer(path):
        try:
            dates.append((path[: match.start()], datetime.date(int(match[1]), int(match[3]), int(match[4]))))
        except ValueError:
            continue
    return dates
