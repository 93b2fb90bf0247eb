"""The weight of each row: what `weight` gives, times what `sample` does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.dictionaries import Distinct, decoded, is_coded
from tftflow.columns.parsed import Fault
from tftflow.columns.shaping import first_values
from tftflow.errors import TftflowError
from tftflow.input.optional_labels import LACKS_WEIGHT
from tftflow.input.randomness import WEIGHT

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Weighting:
    name: str | None = None  # of the output
    column: str | None = None  # that holds a weight
    label: str | None = None  # whose classes are balanced

    def faults(self, batch: pa.RecordBatch) -> list[Fault]:
        if self.column is None:
            return []
        values = first_values(batch[self.column]).to_numpy(zero_copy_only=False)
        is_weight = (values >= 0) & (values <= float(np.finfo(np.float32).max))
        unfit = np.flatnonzero(~is_weight & ~_is_excused(batch))
        return [Fault(row, self.column, "a weight must be a number of 0 or more") for row in unfit.tolist()]

    def classes(self, batch: pa.RecordBatch) -> Counter[str]:
        found = Counter[str]()
        if self.label is not None:
            distinct, names = self._distinct(batch[self.label])
            for name, count in zip(names, distinct.counts.tolist(), strict=True):
                found[name] += count
        return found

    def of(self, batch: pa.RecordBatch, by_class: Mapping[str, float]) -> pa.Array:
        """A class that the fitted splits lack has the weight 1."""
        weights = batch[WEIGHT].to_numpy() if WEIGHT in batch.schema.names else np.ones(len(batch))
        if self.column is not None:
            weights = weights * buffers.numbers(first_values(batch[self.column])).astype(np.float64)
        if self.label is not None:
            distinct, names = self._distinct(batch[self.label])
            weights = weights * np.array([by_class.get(name, 1.0) for name in names])[distinct.codes]
        return pa.array(weights.astype(np.float32), mask=_is_excused(batch))

    def _distinct(self, labels: pa.Array) -> tuple[Distinct, list[str]]:
        distinct = Distinct.of(labels if is_coded(labels) else first_values(labels))
        values = decoded(distinct.values).to_pylist()
        return distinct, [
            v.decode(errors="backslashreplace").strip() if isinstance(v, bytes) else str(v) for v in values
        ]


def _is_excused(batch: pa.RecordBatch) -> np.ndarray:
    """The rows to score that have no label yet, and for that reason no weight."""
    return buffers.flags(batch[LACKS_WEIGHT]) if LACKS_WEIGHT in batch.schema.names else np.zeros(len(batch), bool)


def balanced(rows: Mapping[str, int]) -> dict[str, float]:
    """From the rows of each class."""
    if len(rows) > MAX_CLASSES:
        raise TftflowError(f"`weight: balanced` takes at most {MAX_CLASSES:,} classes. Give a column of weights.")
    total = sum(rows.values())
    return {name: total / (len(rows) * rows[name]) for name in sorted(rows)}
