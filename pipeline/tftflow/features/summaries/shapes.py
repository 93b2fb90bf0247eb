"""The summaries behind scale_to_gaussian, pca and tfidf."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tftflow.features.summaries.base import Sample, spans
from tftflow.features.summaries.quantiles import Distribution

# The L-moments of orders 2 to 4 as sums of the probability-weighted moments of orders 0 to 3.
_FROM_WEIGHTED = np.array([[-1, 2, 0, 0], [1, -6, 6, 0], [-1, 12, -30, 20]])


def l_moments(distribution: Distribution) -> np.ndarray:
    """Returns the L-moments of orders 2 to 4. One is 0 where there are fewer values than its order.

    They come from the whole distribution. TFT averages each batch's, which makes them depend on the batches.
    """
    lowest = distribution.values[:1]
    ends = np.append(0, np.cumsum(distribution.weights))
    middles = (spans(distribution.values, lowest) + spans(distribution.highs, lowest)) / 2
    count = int(ends[-1])
    below = np.ones_like(ends)
    weighted = np.zeros(4)  # the probability-weighted moments
    for order in range(min(count, 4)):
        below = below * (ends - order) / (count - order)  # the share of subsets of order + 1 that lie below each end
        weighted[order] = middles @ np.diff(below) / (order + 1)
    return np.where(count >= np.arange(2, 5), _FROM_WEIGHTED @ weighted, 0)


@dataclass(frozen=True)
class Covariance:
    """The mean and the unscaled covariance matrix of the rows that have all of their values."""

    count: int
    mean: np.ndarray
    products: np.ndarray  # the summed products of distances from the mean

    @property
    def size(self) -> int:
        return self.products.size

    @property
    def is_empty(self) -> bool:
        return not self.count

    @property
    def varies(self) -> bool:
        return bool(self.products.any())

    @classmethod
    def of(cls, sample: Sample) -> Covariance:
        matrix = sample.values.astype(np.float64).reshape(-1, sample.width)
        mean = matrix.sum(axis=0) / max(len(matrix), 1)
        return cls(len(matrix), mean, (matrix - mean).T @ (matrix - mean))

    @classmethod
    def combine(cls, parts: Sequence[Covariance]) -> Covariance:
        count = sum(part.count for part in parts)
        mean = np.sum([part.mean * part.count for part in parts], axis=0) / max(count, 1)
        products = sum(part.products + part.count * np.outer(part.mean - mean, part.mean - mean) for part in parts)
        return cls(count, mean, np.asarray(products))


@dataclass(frozen=True)
class DocumentCounts:
    """Counts how many rows hold each id. The sample must have no id twice in a row."""

    documents: int
    vocab_size: int
    ids: np.ndarray
    counts: np.ndarray

    @property
    def size(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, sample: Sample, vocab_size: int) -> DocumentCounts:
        return cls(sample.rows, vocab_size, *np.unique(sample.values, return_counts=True))

    @classmethod
    def combine(cls, parts: Sequence[DocumentCounts]) -> DocumentCounts:
        ids, codes = np.unique(np.concatenate([part.ids for part in parts]), return_inverse=True)
        counts = np.bincount(codes, np.concatenate([part.counts for part in parts]), len(ids))
        return cls(sum(part.documents for part in parts), parts[0].vocab_size, ids, counts)
