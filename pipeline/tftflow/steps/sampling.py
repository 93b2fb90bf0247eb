"""The analyzers' side of a pass: turns what the steps hand over into summaries."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.backend.tensors import flat_array
from tftflow.errors import TftflowError
from tftflow.steps.values import Values
from tftflow.summaries.base import Accumulator, Sample, Summary
from tftflow.summaries.tokens import Counts, TokenCounter, as_tokens
from tftflow.summaries.vocabulary import VocabularySpec


class Summaries:
    """Every summary of one pass, other than token counts."""

    def __init__(self) -> None:
        self._accumulators: dict[Hashable, Accumulator] = {}

    def add(self, slot: Hashable, part: Summary) -> None:
        self._accumulators.setdefault(slot, Accumulator()).add(part)

    def merge(self, other: Summaries) -> Summaries:
        for slot, part in other.totals().items():
            self.add(slot, part)
        return self

    def totals(self) -> dict[Hashable, Any]:
        return {slot: accumulator.total() for slot, accumulator in self._accumulators.items()}


class Observer:
    def __init__(self) -> None:
        self.summaries = Summaries()
        self.tokens = TokenCounter()

    def summarise(
        self,
        slot: Hashable,
        analyzer: Callable[[Sample], Summary],
        x: Values,
        keys: Values | None,
        weights: Values | None,
        elementwise: bool,
    ) -> None:
        self.summaries.add(slot, analyzer(_sample(x, keys, weights, elementwise)))

    def count(
        self, slot: Hashable, spec: VocabularySpec, x: Values, labels: Values | None, weights: Values | None
    ) -> None:
        sample = _sample(x, labels, weights, elementwise=False)
        label_totals = None
        if labels is not None:
            if spec.adjusted_mutual_info and sample.weights is not None and np.any(sample.weights < 0):
                raise TftflowError(
                    "use_adjusted_mutual_info takes no negative `weights`. Leave them out with `filter`."
                )
            rows = _sample(replace(labels, present=_has_values(x) & _mask(labels)), None, weights, elementwise=False)
            label_totals = Counts.of(rows.values, rows.weights)
        self.tokens.add(slot, spec, Counts.of(as_tokens(sample.values), sample.weights, sample.keys, label_totals))


def _mask(x: Values) -> np.ndarray:
    return np.ones(x.values.shape, bool) if x.present is None else np.asarray(x.present)


def _has_values(x: Values) -> np.ndarray:
    """An empty list is an observation that the row has no such token; a missing scalar is no observation."""
    mask = _mask(x)
    return np.ones(len(x.splits[0]) - 1, bool) if x.splits else np.asarray(mask.reshape(len(mask), -1).any(axis=1))


def _flat(x: Values) -> Any:
    if isinstance(x.values, tf.Tensor) and x.values.dtype == tf.string:
        return flat_array(x.values)
    return x.values if isinstance(x.values, pa.Array) else np.asarray(x.values).ravel()


def _sample(x: Values, keys: Values | None, weights: Values | None, elementwise: bool) -> Sample:
    """The values that are present, and whose key and weight are."""
    mask, values = _mask(x), _flat(x)
    rows = len(x.splits[0]) - 1 if x.splits else len(mask)
    width = int(np.prod(mask.shape[1:]))
    kept = mask.ravel()
    row_ids = np.empty(0, np.int64)
    if keys is not None or weights is not None:
        row_ids = x.as_tensors().row_ids().numpy() if x.splits else np.repeat(np.arange(rows), width)
        for column in filter(None, (keys, weights)):
            kept = kept & _mask(column)[row_ids]
        row_ids = row_ids[kept]
    if not kept.all():
        values = values.filter(kept) if isinstance(values, pa.Array) else values[kept]
    return Sample(
        values,
        rows,
        width if elementwise else 1,
        np.flatnonzero(kept) % width if elementwise and width > 1 else None,
        None if keys is None else _flat(keys).take(row_ids),
        None if weights is None else _flat(weights)[row_ids].astype(np.float64),
    )
