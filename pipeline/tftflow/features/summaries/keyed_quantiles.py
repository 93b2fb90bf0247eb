"""Quantiles for each key. Keys share flat arrays, since an object for each of 100,000 takes longer than a job."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.features.summaries.base import Sample, encode
from tftflow.features.summaries.quantiles import EXACT_LIMIT, RANK_ERROR, Distribution, Quantiles, boundary_ranks


@dataclass(frozen=True)
class KeyedQuantiles:
    """The distribution of each key's values. `codes`, `values` and `weights` have an entry for each distinct pair."""

    keys: pa.Array  # distinct
    codes: np.ndarray  # the index in `keys` for each value; rising
    values: np.ndarray  # distinct and sorted within a key
    weights: np.ndarray
    crowded: Mapping[int, Distribution]  # keys with too many values to count exactly, which the arrays leave out
    error: float  # in rank, for the crowded keys

    varies = True  # so that no step warns of a constant column

    @property
    def size(self) -> int:
        crowded_size = sum(len(distribution.values) for distribution in self.crowded.values())
        return len(self.keys) + len(self.values) + crowded_size

    @property
    def is_empty(self) -> bool:
        return not len(self.values) and not self.crowded

    @classmethod
    def of(cls, sample: Sample, epsilon: float) -> KeyedQuantiles:
        keys, codes = encode(sample.keys)
        weights = np.ones(len(codes)) if sample.weights is None else sample.weights.astype(np.float64)
        kept = weights > 0
        return cls(keys, codes[kept], sample.values[kept], weights[kept], {}, min(epsilon, RANK_ERROR))._tidied({})

    @classmethod
    def combine(cls, parts: Sequence[KeyedQuantiles]) -> KeyedQuantiles:
        keys, new_codes = encode(pa.concat_arrays([part.keys for part in parts]))
        starts = buffers.starts(np.array([len(part.keys) for part in parts]))  # of each part's keys in new_codes
        codes = []
        crowded = defaultdict(list)
        for part, start in zip(parts, starts, strict=False):
            codes.append(new_codes[start + part.codes])
            for code, distribution in part.crowded.items():
                crowded[int(new_codes[start + code])].append(distribution)
        values = np.concatenate([part.values for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(keys, np.concatenate(codes), values, weights, {}, parts[0].error)._tidied(crowded)

    def _tidied(self, already_crowded: Mapping[int, Sequence[Distribution]]) -> KeyedQuantiles:
        """Sorts the arrays, sums their repeats, and moves the values of crowded keys into Distributions."""
        order = np.lexsort((self.values, self.codes))
        codes, values = self.codes[order], self.values[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (codes[1:] != codes[:-1]) | (values[1:] != values[:-1])
        codes, values = codes[is_first], values[is_first]
        weights = np.add.reduceat(self.weights[order], np.flatnonzero(is_first))

        counts = np.bincount(codes, minlength=len(self.keys))
        starts = buffers.starts(counts)
        crowded = {}
        for code in {*already_crowded, *np.flatnonzero(counts > EXACT_LIMIT).tolist()}:
            of_key = slice(starts[code], starts[code + 1])
            exact = [Distribution(values[of_key], values[of_key], weights[of_key])] if counts[code] else []
            crowded[code] = Distribution.combine([*exact, *already_crowded.get(code, ())], self.error)
        stays = ~np.isin(codes, list(crowded))
        return KeyedQuantiles(self.keys, codes[stays], values[stays], weights[stays], crowded, self.error)

    def boundaries(self, buckets: int, epsilon: float) -> tuple[pa.Array, np.ndarray, int]:
        """Returns the keys in order, a row of inner boundaries for each, and the fewest buckets that a key fills."""

        @functools.lru_cache(1 << 14)  # Keys with few rows mostly have the same weights.
        def ranks_and_filled(weight_bytes: bytes) -> tuple[np.ndarray, int]:
            weights = np.frombuffer(weight_bytes)
            ranks = boundary_ranks(weights, buckets, epsilon) if buckets > 1 else np.empty(0, np.int64)
            return ranks, len(np.unique(np.searchsorted(ranks, np.arange(len(weights)), "right")))

        rows = np.zeros((len(self.keys), buckets - 1), self.values.dtype)
        fewest_filled = buckets
        starts = buffers.starts(np.bincount(self.codes, minlength=len(self.keys))).tolist()
        for code, (start, end) in enumerate(itertools.pairwise(starts)):
            if end > start:
                ranks, filled = ranks_and_filled(self.weights[start:end].tobytes())
                rows[code] = self.values[start:end][ranks]
                fewest_filled = min(fewest_filled, filled)
        if self.crowded:
            crowded_rows, filled = Quantiles(list(self.crowded.values()), self.error).boundaries(buckets, epsilon)
            rows[list(self.crowded)] = crowded_rows
            fewest_filled = min(fewest_filled, filled)
        order = pc.sort_indices(self.keys).to_numpy()
        return self.keys.take(order), rows[order], fewest_filled
