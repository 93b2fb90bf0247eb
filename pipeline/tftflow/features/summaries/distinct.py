"""Sketches of a column's distinct values, in bounded memory: how many there are, and which are the most frequent."""

from __future__ import annotations

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.features.summaries.ranks import run_starts

TOP_VALUES = 1000
DISTINCT_HASHES = 2048
LONGEST_VALUE = 100  # bytes


class DistinctNumbers:
    """Estimates how many distinct numbers there are from their k smallest hashes (a KMV sketch).

    tfx-bsl's KmvSketch does this for strings, but is slow to fill on a table of many columns.
    """

    def __init__(self) -> None:
        self._hashes: np.ndarray = np.empty(0, np.uint64)

    def add(self, distinct: np.ndarray) -> None:
        if distinct.dtype != np.int64:
            distinct = distinct.astype(np.float64) + 0.0  # -0.0 becomes 0.0
        # This hash is SplitMix64, which has no collisions.
        hashes = distinct.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            hashes ^= hashes >> np.uint64(shift)
            hashes *= np.uint64(factor)
        self._keep_smallest(hashes)

    def merge(self, other: DistinctNumbers) -> None:
        self._keep_smallest(other._hashes)

    def _keep_smallest(self, hashes: np.ndarray) -> None:
        if len(self._hashes) == DISTINCT_HASHES:
            hashes = hashes[hashes < self._hashes[-1]]
        ordered = np.sort(np.concatenate((self._hashes, hashes)))
        self._hashes = ordered[run_starts(ordered)[:DISTINCT_HASHES]]

    def estimate(self) -> int:
        if len(self._hashes) < DISTINCT_HASHES:
            return len(self._hashes)
        return max(DISTINCT_HASHES, round((DISTINCT_HASHES - 1) * 2**64 / int(self._hashes[-1])))


class TopValues:
    """Finds the most frequent strings by Misra and Gries's method, which is exact up to TOP_VALUES distinct ones.

    A count is never too high, and too low by at most ``undercount``, which is at most 1/TOP_VALUES of all values.
    A value that is not held came at most ``undercount`` times.
    """

    def __init__(self) -> None:
        self.values = pa.array([], pa.large_binary())
        self.counts: np.ndarray = np.empty(0, np.int64)
        self.undercount = 0
        # The method's own counters decide what is held. `counts` is never reduced, so it stays nearer the truth.
        self._scores: np.ndarray = np.empty(0, np.int64)

    def add(self, values: pa.Array, counts: np.ndarray) -> None:
        """Adds a batch's distinct values, with the count of each."""
        batch = TopValues()
        batch._keep_best(values, counts, counts)
        batch.values = _shortened(batch.values)
        self.merge(batch)

    def merge(self, other: TopValues) -> None:
        encoded = pc.dictionary_encode(pa.concat_arrays([self.values, other.values]))
        codes = encoded.indices.to_numpy()
        counts, scores = np.zeros((2, len(encoded.dictionary)), np.int64)
        np.add.at(counts, codes, np.concatenate((self.counts, other.counts)))
        np.add.at(scores, codes, np.concatenate((self._scores, other._scores)))
        self.undercount += other.undercount
        self._keep_best(encoded.dictionary, counts, scores)

    def _keep_best(self, values: pa.Array, counts: np.ndarray, scores: np.ndarray) -> None:
        """Keeps at most TOP_VALUES, by lowering every score by that of the best value that has no room."""
        cut = int(np.sort(scores)[-TOP_VALUES - 1]) if len(scores) > TOP_VALUES else 0
        kept = (scores > cut).nonzero()[0]
        self.values = values.take(kept)
        self.counts = counts[kept]
        self._scores = scores[kept] - cut
        self.undercount += cut

    def ranked(self) -> list[tuple[str, int]]:
        """Returns the values as text with their counts, the most frequent first."""
        texts = (value.decode(errors="backslashreplace") for value in self.values.to_pylist())
        return sorted(zip(texts, self.counts.tolist(), strict=True), key=lambda item: (-item[1], item[0]))


def _shortened(values: pa.Array) -> pa.Array:
    if (pc.max(pc.binary_length(values)).as_py() or 0) <= LONGEST_VALUE:
        return values
    return pa.array([_short(value) for value in values.to_pylist()], pa.large_binary())


def _short(value: bytes) -> bytes:
    """Replaces a long value by its start, if it is text, and a digest that keeps it apart from other long values."""
    if len(value) <= LONGEST_VALUE:
        return value
    try:
        start = value.decode()[:40]
    except UnicodeDecodeError:
        start = ""
    return f"{start}… ({len(value):,} bytes, {hashlib.blake2b(value, digest_size=6).hexdigest()})".encode()
