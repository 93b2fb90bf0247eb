"""Exact token counts, cut into shards by hash so that no worker has to hold all of a column's tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.dictionaries import Distinct
from tftflow.features.summaries.base import encode
from tftflow.graph.tensors import flat_tensor, tf


def as_tokens(values: Any) -> pa.Array:
    """Returns values as binary tokens. A number becomes the shortest text that reads back the same."""
    if isinstance(values, pa.Array):
        return values
    numbers = pa.array(values + 0)  # Adding 0 makes one value of 0 and -0.
    return numbers.cast(pa.large_string()).view(pa.large_binary())


@dataclass(frozen=True)
class Counts:
    """The summed weight of each distinct token, or with ``labels`` of each distinct pair of a token and a label."""

    tokens: pa.Array
    weights: np.ndarray
    labels: pa.Array | None = None
    label_totals: Counts | None = None  # over all rows, so every shard gets all of it

    @property
    def size(self) -> int:
        return len(self.tokens)

    @classmethod
    def of(
        cls,
        tokens: pa.Array,
        weights: np.ndarray | None = None,
        labels: pa.Array | None = None,
        label_totals: Counts | None = None,
    ) -> Counts:
        """Sums the weights of tokens that may repeat. Without weights, each counts as 1."""
        if weights is None and labels is None:
            counted = Distinct.of(tokens)
            return cls(counted.values, counted.counts.astype(np.float64))
        distinct, codes = encode(tokens)
        if labels is not None:
            distinct_labels, label_codes = encode(labels)
            label_count = max(len(distinct_labels), 1)
            pairs, codes = np.unique(codes * label_count + label_codes, return_inverse=True)
            distinct = distinct.take(pairs // label_count)
            labels = distinct_labels.take(pairs % label_count)
        return cls(distinct, np.bincount(codes, weights, len(distinct)).astype(np.float64), labels, label_totals)

    @classmethod
    def combine(cls, parts: Sequence[Counts]) -> Counts:
        totals = [part.label_totals for part in parts if part.label_totals is not None]
        return cls.of(
            pa.concat_arrays([part.tokens for part in parts]),
            np.concatenate([part.weights for part in parts]),
            pa.concat_arrays([part.labels for part in parts]) if totals else None,
            cls.combine(totals) if totals else None,
        )

    @classmethod
    def of_raw_text(cls, column: pa.Array) -> Counts:
        """Counts a column without its nulls and empty texts, which are quicker to drop once they are counted."""
        counts = cls.of(column)
        kept = pc.binary_length(counts.tokens).fill_null(0).to_numpy() > 0
        return cls(counts.tokens.filter(kept), counts.weights[kept])

    def shards(self, count: int) -> Iterator[tuple[int, Counts]]:
        """Yields each shard's number and its counts.

        Shard 0 always comes, so that a column without any token still gets its empty vocabulary.
        """
        if count == 1:
            yield 0, self
            return
        shard_ids = tf.strings.to_hash_bucket_fast(flat_tensor(self.tokens), count).numpy().astype(np.int16)
        order = np.argsort(shard_ids, kind="stable")
        tokens = self.tokens.take(order)
        weights = self.weights[order]
        labels = None if self.labels is None else self.labels.take(order)
        edges = buffers.starts(np.bincount(shard_ids, minlength=count)).tolist()
        for shard, (start, end) in enumerate(itertools.pairwise(edges)):
            if end > start or shard == 0 or self.label_totals is not None:
                shard_labels = None if labels is None else _copied(labels[start:end])
                yield shard, Counts(_copied(tokens[start:end]), weights[start:end], shard_labels, self.label_totals)


def _copied(part: pa.Array) -> pa.Array:
    """Copies a slice, which would otherwise be pickled with all of its parent."""
    return pa.concat_arrays([part])
