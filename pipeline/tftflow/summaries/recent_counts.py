"""Statistics and then a vocabulary count the same column of a batch. The first leaves its result here."""

from __future__ import annotations

import threading
from collections.abc import Hashable

import pyarrow as pa
import pyarrow.compute as pc


class _RecentCounts(threading.local):
    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[pa.Array, pa.StructArray]] = {}  # the array keeps its addresses its own

    def forget(self) -> None:
        self._found.clear()

    def count(self, array: pa.Array) -> pa.StructArray:
        counts = pc.value_counts(array)
        self._found[_place(array)] = array, counts
        return counts

    def take(self, array: pa.Array) -> pa.StructArray:
        found = self._found.pop(_place(array), None)
        return found[1] if found else pc.value_counts(array)


def _place(array: pa.Array) -> Hashable:
    return array.type, array.offset, len(array), *(one.address for one in array.buffers() if one is not None)


recent_counts = _RecentCounts()
