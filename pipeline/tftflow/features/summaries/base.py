"""What every summary is made from, and how summaries are merged."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MAX_PARTS = 32  # that wait in an Accumulator
_MAX_PENDING = 2_000_000  # the summed size of those


@dataclass(frozen=True)
class Sample:
    """The present values of one batch, in one dimension, with the position, key and weight of each."""

    values: Any  # a NumPy array of numbers, or an Arrow array of strings
    rows: int  # in the batch, with or without values
    width: int = 1  # positions that are summarised apart
    positions: np.ndarray | None = None  # of each value in its row; None when the width is 1
    keys: pa.Array | None = None
    weights: np.ndarray | None = None

    def groups(self) -> tuple[pa.Array | None, np.ndarray | None]:
        """Returns the distinct keys, and each value's flat index into a [keys, width] table.

        The first is None without keys, and the second when all values are in one group.
        """
        if self.keys is None:
            return None, self.positions
        keys, codes = encode(self.keys)
        if self.positions is None:
            return keys, codes
        return keys, codes * self.width + self.positions


class Summary(Protocol):
    """A summary of some rows. Combining is associative, and changes none of the parts."""

    @property
    def size(self) -> int:
        """About how many values it holds, as a measure of its memory."""

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self: ...


class Several(tuple[Any, ...]):
    """Summaries that one step needs together."""

    @property
    def size(self) -> int:
        return sum(part.size for part in self)

    @classmethod
    def combine(cls, parts: Sequence[Several]) -> Several:
        return cls(type(alike[0]).combine(alike) for alike in zip(*parts, strict=True))


class Accumulator:
    """Lets parts wait to be combined, so that a large summary is not rebuilt for every small one."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self.size = 0

    def add(self, part: Summary) -> None:
        self._parts.append(part)
        self.size += part.size
        combined_size = self._parts[0].size
        pending = self.size - combined_size
        # Waiting until the new parts are as large as the total keeps the work linear.
        if pending >= combined_size and (len(self._parts) > _MAX_PARTS or pending > _MAX_PENDING):
            self.total()

    def total(self) -> Any:
        """Combines all parts, and returns the result."""
        if len(self._parts) > 1:
            self._parts = [type(self._parts[0]).combine(self._parts)]
            self.size = self._parts[0].size
        return self._parts[0]


class Summaries:
    """Any number of summaries, each under its own key."""

    def __init__(self) -> None:
        self._accumulators: dict[Hashable, Accumulator] = {}

    @property
    def size(self) -> int:
        return sum(accumulator.size for accumulator in self._accumulators.values())

    def add(self, key: Hashable, part: Summary) -> None:
        self._accumulators.setdefault(key, Accumulator()).add(part)

    def merge(self, other: Summaries) -> Summaries:
        """Adds the other's summaries to these, and returns itself."""
        for key, part in other.totals().items():
            self.add(key, part)
        return self

    def totals(self) -> dict[Any, Any]:
        return {key: accumulator.total() for key, accumulator in self._accumulators.items()}

    def combined(self) -> Summaries:
        """Combines all parts that wait, and returns itself."""
        self.totals()
        return self

    def drain(self) -> Iterator[tuple[Any, Any]]:
        """Yields each key with its total, and lets go of each before the next is made."""
        while self._accumulators:
            key, accumulator = self._accumulators.popitem()
            yield key, accumulator.total()


def encode(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct values, and each value's index among them."""
    encoded = pc.dictionary_encode(array)
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.int64)


def spans(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Returns high - low as float64, where high >= low. Integers are subtracted first, and so lose no digits."""
    if high.dtype.kind == "i":
        return (high.view(np.uint64) - low.view(np.uint64)).astype(np.float64)
    return np.asarray(high.astype(np.float64) - low)
