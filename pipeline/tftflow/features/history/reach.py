"""Which of the events a job must hand to the graph for some rows. The graph decides what each row sees of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tftflow.columns.epoch import MICROS
from tftflow.errors import TftflowError
from tftflow.features.history.definition import SECOND_BITS, SECOND_OFFSET, History
from tftflow.features.steps.window import MAX_LISTED, Window
from tftflow.input.keys import stable_order

_MOST_GROUPS = 2 ** (63 - SECOND_BITS) - 2


class Reach(NamedTuple):
    """For each row."""

    starts: np.ndarray  # the positions between which all that it can see lies
    ends: np.ndarray
    copies: np.ndarray  # how many events the graph will copy for it, at the most
    is_short: np.ndarray  # whether it has fewer events than a window without `within` asks for


class EventIndex:
    """Takes events in the order of their times, and sorts them by group. It knows their times only to the second."""

    def __init__(self, history: History, groups: np.ndarray, times: np.ndarray, known: np.ndarray | None) -> None:
        self._history, self.order = history, stable_order(groups)
        self.groups, times = groups[self.order], times[self.order]
        if len(groups) and self.groups[-1] >= _MOST_GROUPS:
            raise TftflowError(
                f"The history {history.name!r} has over 16,000,000,000 keys. Run the job on parts of them."
            )
        self._keys = _second_keys(self.groups, times)
        # When each event and all before it in its group are known.
        self._settled_keys = self._keys
        if known is not None:
            settled = _second_keys(self.groups, np.maximum(times, known[self.order]))
            self._settled_keys = np.maximum.accumulate(settled)

    def reach(self, groups: np.ndarray, times: np.ndarray) -> Reach:
        history, keys = self._history, _second_keys(groups, times)
        ends = np.searchsorted(self._keys, keys, "right")
        settled = np.searchsorted(self._settled_keys, keys)  # A row knows all of its group's events before this one.
        surely_seen = ends if history.includes_ties and not history.known_at else settled
        windows = {view.window for view in history.views}
        oldest = {within: self._oldest(groups, times, within) for within in {window.micros for window in windows}}
        starts, copies, is_short = ends, np.zeros_like(ends), np.zeros(len(ends), bool)
        for window in windows:
            first = oldest[window.micros]
            if window.last and not window.micros:
                is_short |= surely_seen - first < window.last
            if window.last:
                first = np.maximum(first, settled - window.last)
            copies += self._copies(window, first, settled, ends)
            starts = np.minimum(starts, first)
        return Reach(self._whole_seconds(starts) if history.last else starts, ends, copies, is_short)

    def _oldest(self, groups: np.ndarray, times: np.ndarray, within: int | None) -> np.ndarray:
        keys = (groups + 1) << SECOND_BITS if within is None else _second_keys(groups, times - within)
        return np.searchsorted(self._keys, keys)

    def _copies(self, window: Window, first: np.ndarray, settled: np.ndarray, ends: np.ndarray) -> np.ndarray | int:
        if self._history.copies_windows and self._history.known_at:
            is_copied_whole = window.last or window.statistic in (None, "distinct")
            return np.asarray(ends - (first if is_copied_whole else np.maximum(first, settled)))
        return np.minimum(ends - first, window.last or MAX_LISTED) if window.statistic is None else 0

    def _whole_seconds(self, starts: np.ndarray) -> np.ndarray:
        """Back to the first event of each one's second, since the graph may put those in another order."""
        if not len(self._keys):
            return starts
        firsts = np.searchsorted(self._keys, self._keys[np.minimum(starts, len(self._keys) - 1)])
        return np.where(starts < len(self._keys), firsts, starts)


def _second_keys(groups: np.ndarray, micros: np.ndarray) -> np.ndarray:
    return np.asarray(((groups + 1) << SECOND_BITS) + np.clip(micros // MICROS + SECOND_OFFSET, 0, 2**SECOND_BITS - 1))
