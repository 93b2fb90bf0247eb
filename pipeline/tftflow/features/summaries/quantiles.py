"""The summary for quantiles. They are exact for few distinct values, and come from counts on a grid for more.

The grid depends on the values alone, not on how they were batched or merged. It cannot bound the error in rank, though,
so where values crowd into one cell the answer is that of the sketch, which can.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tftflow.features.summaries.base import Sample, spans
from tftflow.features.summaries.ranks import Histogram, Ranks

EXACT_LIMIT = 32_768  # distinct values
RANK_ERROR = 0.001  # beyond that

_DOUBLINGS = 32  # of the count, up to which the error holds; TFT has the same bound


@dataclass(frozen=True)
class Distribution:
    """The weight of each distinct value or, where there are too many, of each cell of a grid."""

    values: np.ndarray  # distinct and sorted; on a grid, the lowest in each cell
    highs: np.ndarray  # the highest in each cell
    weights: np.ndarray
    shift: int = 0  # a cell's values differ only in so many last bits of a float64; 0 while the counts are exact
    sketch: Ranks | None = None  # of the same values, beside a grid

    @property
    def is_empty(self) -> bool:
        return not len(self.values)

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None) -> Distribution:
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
        histogram = Histogram.of(values, weights)
        return cls(histogram.values, histogram.values, histogram.counts.astype(np.float64))

    @classmethod
    def combine(cls, parts: Sequence[Distribution], error: float) -> Distribution:
        """Merges the parts, exactly while that takes at most EXACT_LIMIT values. ``error`` is the sketch's, in rank."""
        exact_parts = [part for part in parts if not part.shift]
        merged = [part for part in parts if part.shift]
        if exact_parts:
            values = np.concatenate([part.values for part in exact_parts])
            exact = cls.of(values, np.concatenate([part.weights for part in exact_parts]))
            if not merged and len(exact.values) <= EXACT_LIMIT:
                return exact
            merged.insert(0, exact)
        sketch = Ranks(round(_DOUBLINGS / 2 / error))
        for part in merged:
            if part.sketch:
                sketch.merge(part.sketch)
            else:
                sketch.add(Histogram(part.values, part.weights))
        return replace(cls._on_grid(merged), sketch=sketch)

    @classmethod
    def _on_grid(cls, parts: Sequence[Distribution]) -> Distribution:
        """Merges the parts on the finest grid on which their values fill at most EXACT_LIMIT cells."""
        lows = np.concatenate([part.values for part in parts])
        order = np.argsort(lows, kind="stable")
        lows = lows[order]
        highs = np.concatenate([part.highs for part in parts])[order]
        weights = np.concatenate([part.weights for part in parts])[order]

        # Neighbours are in different cells if they differ in a bit above the last `shift` ones.
        bits = (lows.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 makes one value of 0 and -0.
        changes = bits[1:] ^ bits[:-1]
        too_fine = np.partition(changes, -EXACT_LIMIT)[-EXACT_LIMIT] if len(lows) > EXACT_LIMIT else 0
        shift = max(1, int(too_fine).bit_length(), *(part.shift for part in parts))
        starts = np.append(0, np.flatnonzero(changes >> shift) + 1)
        return cls(lows[starts], np.maximum.reduceat(highs, starts), np.add.reduceat(weights, starts), shift)

    def settled(self, error: float) -> Distribution:
        """Returns what to read quantiles from: the grid, or the sketch where a cell of the grid is too heavy."""
        grid = self.combine([self], error) if len(self.values) > EXACT_LIMIT else self
        if not grid.sketch:
            return grid
        heaviest_mixed_cell = grid.weights[grid.values < grid.highs].max(initial=0)
        if heaviest_mixed_cell <= error * grid.weights.sum():
            return grid
        histogram = grid.sketch.histogram()
        values = np.concatenate([grid.values[:1], histogram.values[1:-1], grid.highs[-1:]])  # with the true extremes
        return Distribution(values, values, histogram.counts, grid.shift)

    def boundaries(self, buckets: int, epsilon: float) -> np.ndarray:
        """Returns the inner boundaries, chosen as tft.quantiles chooses them."""
        if self.is_empty or buckets == 1:
            return np.zeros(buckets - 1, self.values.dtype)
        if self.shift:
            ends = np.cumsum(self.weights)
            return np.asarray(self.values[np.searchsorted(ends, ends[-1] * np.arange(1, buckets) / buckets, "right")])
        return np.asarray(self.values[boundary_ranks(self.weights, buckets, epsilon)])

    def buckets_filled(self, boundaries: np.ndarray) -> int:
        """Returns how many of the buckets between these boundaries get a value."""
        if self.shift:
            return len(np.unique(boundaries)) + 1
        return len(np.unique(np.searchsorted(boundaries, self.values, "right")))

    def quantile(self, share: float) -> tuple[Any, float]:
        """Returns NumPy's default quantile, as a value of the column and a distance above it."""
        if self.is_empty:
            return self.values.dtype.type(0), 0.0
        ends = np.cumsum(self.weights)
        values = self.highs if share > 0.5 else self.values
        rank = share * (ends[-1] - 1)
        neighbours = values[np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], side="right")]
        return neighbours[0], float(spans(neighbours[1:], neighbours[:1])[0] * (rank % 1))


def boundary_ranks(weights: np.ndarray, buckets: int, epsilon: float) -> np.ndarray:
    """Returns the indices of the distinct, sorted values with these weights that tft.quantiles takes as boundaries."""
    from tfx_bsl.sketches import QuantilesSketch  # a large library, which `check` does not need

    # TFT's rule is inside tfx-bsl. That holds float64, so it gets ranks, which keeps large integers whole.
    rule = QuantilesSketch(epsilon, 2**_DOUBLINGS, 1)
    rule.AddValues(pa.array(np.arange(len(weights), dtype=np.float64)), pa.array(weights))
    return np.asarray(rule.GetQuantiles(buckets).flatten().to_numpy()[1:-1].astype(np.int64))


@dataclass(frozen=True)
class Quantiles:
    """The distribution of each position of a column."""

    counted: list[Distribution]  # one for each position
    error: float  # in rank, once the counts are not exact

    @functools.cached_property
    def distributions(self) -> list[Distribution]:
        """The distribution of each position, ready to be read."""
        return [distribution.settled(self.error) for distribution in self.counted]

    @property
    def size(self) -> int:
        return sum(len(distribution.values) + 1 for distribution in self.counted)

    @property
    def is_empty(self) -> bool:
        return all(distribution.is_empty for distribution in self.counted)

    @property
    def varies(self) -> bool:
        return any(distribution.shift or len(distribution.values) > 1 for distribution in self.counted)

    def quantile(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns each position's quantile, as a value of the column and a distance above it."""
        anchors, offsets = zip(*(distribution.quantile(share) for distribution in self.distributions), strict=True)
        return np.array(anchors), np.array(offsets)

    def boundaries(self, buckets: int, epsilon: float) -> tuple[np.ndarray, int]:
        """Returns a row of inner boundaries for each position, and the fewest buckets that one with values fills."""
        rows = [distribution.boundaries(buckets, epsilon) for distribution in self.distributions]
        filled = [
            distribution.buckets_filled(row)
            for distribution, row in zip(self.distributions, rows, strict=True)
            if not distribution.is_empty
        ]
        return np.reshape(rows, (len(rows), buckets - 1)), min(filled, default=buckets)

    @classmethod
    def of(cls, sample: Sample, epsilon: float = RANK_ERROR) -> Quantiles:
        indices_by_position: Sequence[Any] = [slice(None)]
        if sample.positions is not None:
            ends = np.cumsum(np.bincount(sample.positions, minlength=sample.width))
            indices_by_position = np.split(np.argsort(sample.positions, kind="stable"), ends[:-1])
        distributions = [
            Distribution.of(sample.values[indices], None if sample.weights is None else sample.weights[indices])
            for indices in indices_by_position
        ]
        return cls(distributions, min(epsilon, RANK_ERROR))

    @classmethod
    def combine(cls, parts: Sequence[Quantiles]) -> Quantiles:
        error = parts[0].error
        by_position = zip(*(part.counted for part in parts), strict=True)
        return cls([Distribution.combine(distributions, error) for distributions in by_position], error)
