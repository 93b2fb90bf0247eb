"""Bounds the events that a job must hand to the graph for some rows.

The bounds are in NumPy and only to the second, so they may include too much, but never too little. The graph decides
what each row sees of those events.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tftflow.columns.epoch import MICROS
from tftflow.errors import TftflowError
from tftflow.features.history.definition import SECOND_BITS, SECOND_OFFSET, History
from tftflow.features.steps.window import MAX_LISTED, Window
from tftflow.input.keys import stable_order

_MAX_GROUPS = 2 ** (63 - SECOND_BITS) - 2


class Reach(NamedTuple):
    """What some rows can see of an `EventIndex`. Each array has one entry for each row."""

    starts: np.ndarray  # the first position that it may see
    ends: np.ndarray  # the position after the last that it may see
    copies: np.ndarray  # how many events the graph will copy for it, at the most
    is_short: np.ndarray  # whether it has fewer events than a window without `within` asks for


class EventIndex:
    """Events sorted by group and time, in which a row's reach is found by binary search.

    It takes the events in the order of their times, which are epoch microseconds. ``order`` gives for each position
    the index that its event came with.
    """

    def __init__(self, history: History, groups: np.ndarray, times: np.ndarray, known_times: np.ndarray | None) -> None:
        self._history = history
        self.order = stable_order(groups)
        self.groups = groups[self.order]
        if len(groups) and self.groups[-1] >= _MAX_GROUPS:
            raise TftflowError(
                f"The history {history.name!r} has over 16,000,000,000 keys. Run the job on parts of them."
            )
        times = times[self.order]
        self._keys = _second_keys(self.groups, times)
        # These keys have the second by which each event and all before it in its group are known.
        self._all_known_keys = self._keys
        if known_times is not None:
            known_keys = _second_keys(self.groups, np.maximum(times, known_times[self.order]))
            self._all_known_keys = np.maximum.accumulate(known_keys)

    def reach(self, groups: np.ndarray, times: np.ndarray) -> Reach:
        """Returns what rows of these groups and times can see through any of the history's windows."""
        history = self._history
        keys = _second_keys(groups, times)
        ends = np.searchsorted(self._keys, keys, "right")
        # A row is sure to know all events of its group before this position, so `last` is counted back from here.
        known_ends = np.searchsorted(self._all_known_keys, keys)
        seen_ends = ends if history.includes_ties and not history.known_at else known_ends

        windows = {view.window for view in history.views}
        oldest = {within: self._oldest(groups, times, within) for within in {window.micros for window in windows}}
        starts = ends
        copies = np.zeros_like(ends)
        is_short = np.zeros(len(ends), bool)
        for window in windows:
            window_starts = oldest[window.micros]
            if window.last:
                if not window.micros:
                    is_short |= seen_ends - window_starts < window.last
                window_starts = np.maximum(window_starts, known_ends - window.last)
            copies += self._copies(window, window_starts, known_ends, ends)
            starts = np.minimum(starts, window_starts)
        if history.last:
            starts = self._to_start_of_second(starts)
        return Reach(starts, ends, copies, is_short)

    def _oldest(self, groups: np.ndarray, times: np.ndarray, within: int | None) -> np.ndarray:
        """Returns for each row the position of the first event of its group that may not be too old."""
        keys = (groups + 1) << SECOND_BITS if within is None else _second_keys(groups, times - within)
        return np.searchsorted(self._keys, keys)

    def _copies(self, window: Window, starts: np.ndarray, known_ends: np.ndarray, ends: np.ndarray) -> np.ndarray | int:
        """Returns for each row how many events the graph may copy for one window. Usually only a list copies any."""
        if self._history.copies_windows and self._history.known_at:
            is_copied_whole = window.last or window.statistic in (None, "distinct")
            first_copied = starts if is_copied_whole else np.maximum(starts, known_ends)
            return np.asarray(ends - first_copied)
        if window.statistic is None:
            return np.asarray(np.minimum(ends - starts, window.last or MAX_LISTED))
        return 0

    def _to_start_of_second(self, starts: np.ndarray) -> np.ndarray:
        """Moves each position back to the first event of its second, since the graph may order those otherwise."""
        if not len(self._keys):
            return starts
        firsts = np.searchsorted(self._keys, self._keys[np.minimum(starts, len(self._keys) - 1)])
        return np.where(starts < len(self._keys), firsts, starts)


def _second_keys(groups: np.ndarray, micros: np.ndarray) -> np.ndarray:
    """Packs each group and whole second into an int64 that sorts by both. The group of a missing key is -1."""
    return np.asarray(((groups + 1) << SECOND_BITS) + np.clip(micros // MICROS + SECOND_OFFSET, 0, 2**SECOND_BITS - 1))
