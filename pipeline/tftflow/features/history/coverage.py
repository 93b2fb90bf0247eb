"""Whether a job's events cover the span that its windows need.

A silence is a time without any event, of any key. The fit records its longest, and a later job may not have a much
longer one where its rows look. All times here are microseconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tftflow.columns.epoch import MICROS
from tftflow.features.history.time_buckets import TimeBuckets

HOUR = 3600 * MICROS
DAY = 24 * HOUR
WEEK = 7 * DAY

_ENDLESS = 2**61
_WEEKEND = 3 * DAY  # from a Friday's event to Monday's
_SUNDAY_NOON = 3 * DAY + 12 * HOUR  # the first after the epoch
_LONGEST_DAY = 25 * HOUR  # when the clocks go back


class Rhythm(NamedTuple):
    """How the events of a feed follow each other."""

    longest: int  # silence
    spread: int  # how much the silences vary: 0 for a feed that keeps to a clock, and their mean for a random one

    @property
    def is_daily(self) -> bool:
        """Whether a whole day without events cannot be chance."""
        return self.longest <= _LONGEST_DAY and 7 * self.spread <= DAY

    @property
    def limit(self) -> int:
        """The shortest silence that is refused.

        Twice a weekend admits Easter, and half a day admits the outages of a busy feed. A random feed exceeds its
        longest silence so far by six spreads about once in 400 spans as long as the fit's.
        """
        limit = max(12 * HOUR, 2 * self.longest, self.longest + 6 * self.spread)
        return min(limit, max(22 * HOUR, self.longest * 3 // 2)) if self.is_daily else limit


class Silence(NamedTuple):
    after: int | None  # the last event before it
    before: int | None  # the first event after it
    needed_from: int  # the span of the rows that look into it
    needed_until: int


def without_strays(events: TimeBuckets) -> TimeBuckets:
    """Leaves out a few events at either end that lie far from all others, as a default of 1970 does."""
    if len(events) < 3:
        return events
    gaps, earlier = events.gaps, np.cumsum(events.counts)[:-1]
    is_leading, is_trailing = earlier <= _few(events), events.total - earlier <= _few(events)
    usual = max(gaps[~is_leading & ~is_trailing].max(initial=0), np.sort(gaps)[(len(gaps) - 1) // 2])
    is_far = gaps > max(WEEK, 10 * usual)
    start = np.flatnonzero(is_far & is_leading).max(initial=-1) + 1
    end = np.flatnonzero(is_far & is_trailing).min(initial=len(gaps)) + 1
    return events[start:end]


def rhythm_of(events: TimeBuckets) -> Rhythm | None:
    """None if the events have fewer than two times."""
    events = without_strays(events)
    return _rhythm(events, events.gaps) if len(events) > 1 else None


def _rhythm(events: TimeBuckets, gaps: np.ndarray) -> Rhythm:
    widest_bucket = (events.lasts - events.firsts).max()  # A shorter silence may hide inside one.
    return Rhythm(int(max(gaps.max(), widest_bucket)), int(min(gaps.mean(), gaps.std())))


def _few(times: TimeBuckets) -> int:
    return 1 + times.total // 20


@dataclass(frozen=True)
class Coverage:
    """What a job's events are held against."""

    fit_start: int  # the fit's first event. Nothing earlier is asked for
    fit_rhythm: Rhythm | None  # None if the fit recorded none
    within: int  # the longest of the windows', or 0
    days_without_files: Sequence[int] = ()  # the midnight of each, in UTC

    def first_silence(self, events: TimeBuckets, rows: TimeBuckets, oldest_seen: int = _ENDLESS) -> Silence | None:
        """The first that is too long. ``oldest_seen`` is the oldest event that a window without `within` reaches."""
        rows = self.ordinary_rows(rows)
        if not len(rows):
            return None
        needed_from = self._needed_from(rows, oldest_seen)
        rhythm = self._usual_rhythm(events, rows, needed_from)
        starts, ends = np.append(-_ENDLESS, events.lasts), np.append(events.firsts, _ENDLESS)
        is_long = (ends - starts >= min(rhythm.limit, DAY)) & (ends > self.fit_start)
        for start, end in zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True):
            is_affected = _misses_events(start, end, rows, needed_from, rhythm)
            if rhythm.longest <= _LONGEST_DAY < end - start:
                for day in (day for day in self.days_without_files if start < day + DAY // 2 < end):
                    is_affected |= (needed_from < day + DAY) & (rows.lasts > day)
            if is_affected.any():
                return Silence(
                    after=None if start == -_ENDLESS else start,
                    before=None if end == _ENDLESS else end,
                    needed_from=int(needed_from[is_affected][0]),
                    needed_until=int(rows.lasts[is_affected][-1]),
                )
        return None

    def thin_day(self, events: TimeBuckets, rows: TimeBuckets, oldest_seen: int = _ENDLESS) -> int | None:
        """The midnight of a day without files that the windows need, and that has far fewer events than the others.

        A few rows that came late break such a day's silence. Files may also be named for the day after their events.
        """
        rows = self.ordinary_rows(rows)
        if not len(rows) or not len(events) or not self.days_without_files:
            return None
        needed_from = self._needed_from(rows, oldest_seen)
        if self._usual_rhythm(events, rows, needed_from).longest > _LONGEST_DAY:
            return None
        days, places = np.unique(events.firsts // DAY * DAY, return_inverse=True)
        counts = dict(zip(days.tolist(), np.bincount(places, events.counts), strict=True))
        enough = np.median(list(counts.values())) * 2 / 3
        for absent in self.days_without_files:
            for day in (absent, absent - DAY) if absent - DAY > events.firsts[0] else (absent,):
                is_needed = day >= self.fit_start and ((needed_from < day + DAY) & (rows.lasts > day)).any()
                if is_needed and counts.get(day, 0) < enough:
                    return absent
        return None

    def _needed_from(self, rows: TimeBuckets, oldest_seen: int) -> np.ndarray:
        return np.asarray(np.minimum(rows.firsts - self.within, max(oldest_seen, self.fit_start)))

    def _usual_rhythm(self, events: TimeBuckets, rows: TimeBuckets, needed_from: np.ndarray) -> Rhythm:
        return self.fit_rhythm or _estimated_rhythm(events, int(needed_from[0]), int(rows.lasts[-1]))

    def reaches_fit_start(self, events: TimeBuckets) -> bool:
        """Whether the events go back as far as the fit's did, other than by a stray one."""
        if self.fit_start in events.firsts:
            return True
        events = without_strays(events)
        return bool(len(events) and events.firsts[0] <= self.fit_start)

    def ordinary_rows(self, rows: TimeBuckets) -> TimeBuckets:
        """Without a few from before the fit's first event or far after all others, for which no job has events."""
        few = _few(rows)
        early = int(np.searchsorted(rows.lasts, self.fit_start))
        if early < len(rows) and rows[:early].total <= few:
            rows = rows[early:]
        earlier = np.cumsum(rows.counts)[:-1]
        later = rows.total - earlier
        is_far = np.where(later < earlier, rows.gaps > WEEK, rows.gaps > 26 * WEEK)
        return rows[: np.flatnonzero(is_far & (later <= few)).min(initial=len(rows)) + 1]


def _misses_events(start: int, end: int, rows: TimeBuckets, needed_from: np.ndarray, rhythm: Rhythm) -> np.ndarray:
    """For each bucket of rows, whether too much of the silence from ``start`` to ``end`` concerns it."""
    if end - start < rhythm.limit:
        return np.zeros(len(rows), bool)
    until = np.minimum(end, rows.lasts)
    # A silence that lasts up to the row counts from its start, however short the window.
    since = np.where(rows.firsts <= end, start, np.maximum(start, needed_from))
    # Even a feed of one event a day has one in the first 24 hours of any span.
    limit = np.where(rhythm.is_daily & (since > start), min(rhythm.limit, DAY), rhythm.limit)
    return np.asarray((needed_from < end) & (until - since >= limit))


def _estimated_rhythm(events: TimeBuckets, start: int, end: int) -> Rhythm:
    """From the job's own events, without their longest silence, which is the one in doubt.

    A few days of events may hold only one night or one weekend, so those are allowed for.
    """
    events = without_strays(events)
    gaps = np.sort(events.gaps)[:-1]
    if len(gaps) < 4:
        return Rhythm(max(_WEEKEND, int(gaps.max(initial=0))), DAY)
    rhythm = _rhythm(events, gaps)
    least = _WEEKEND if _rests_on_sundays(events, start, end) else 11 * HOUR
    return rhythm._replace(longest=max(rhythm.longest, least))


def _rests_on_sundays(events: TimeBuckets, start: int, end: int) -> bool:
    start, end = min(start, int(events.firsts[0])), max(end, int(events.lasts[-1]))
    noons = np.arange(start + (_SUNDAY_NOON - start) % WEEK, end, WEEK)
    silences = np.concatenate([[_ENDLESS], events.gaps, [_ENDLESS]])
    return bool(len(noons) and (silences[np.searchsorted(events.firsts, noons)] > _LONGEST_DAY).all())
