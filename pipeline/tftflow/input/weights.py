"""Computes each row's weight: what the `weight` setting gives, times what makes up for the rows that `sample` drops."""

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
    """Says where the weights come from: a column, the balance of a label's classes, or neither."""

    name: str | None = None  # of the output feature
    column: str | None = None  # the column that holds a weight
    label: str | None = None  # the label whose classes are balanced

    def faults(self, batch: pa.RecordBatch) -> list[Fault]:
        """Returns a fault for each row whose weight is missing, negative or beyond float32."""
        if self.column is None:
            return []
        values = first_values(batch[self.column]).to_numpy(zero_copy_only=False)
        is_weight = (values >= 0) & (values <= float(np.finfo(np.float32).max))
        bad_rows = np.flatnonzero(~is_weight & ~_is_excused(batch))
        return [Fault(row, self.column, "a weight must be a number of 0 or more") for row in bad_rows.tolist()]

    def classes(self, batch: pa.RecordBatch) -> Counter[str]:
        """Counts the batch's rows in each class of the label."""
        counts = Counter[str]()
        if self.label is not None:
            distinct, names = _distinct_classes(batch[self.label])
            for name, count in zip(names, distinct.counts.tolist(), strict=True):
                counts[name] += count
        return counts

    def of(self, batch: pa.RecordBatch, by_class: Mapping[str, float]) -> pa.Array:
        """Returns each row's weight. A class that ``by_class`` lacks, as the fitted splits did, has the weight 1."""
        weights = batch[WEIGHT].to_numpy() if WEIGHT in batch.schema.names else np.ones(len(batch))
        if self.column is not None:
            weights = weights * buffers.numbers(first_values(batch[self.column])).astype(np.float64)
        if self.label is not None:
            distinct, names = _distinct_classes(batch[self.label])
            weights = weights * np.array([by_class.get(name, 1.0) for name in names])[distinct.codes]
        return pa.array(weights.astype(np.float32), mask=_is_excused(batch))


def _distinct_classes(labels: pa.Array) -> tuple[Distinct, list[str]]:
    """Returns the distinct labels, and the name of each one's class. Labels that differ only in padding share one."""
    distinct = Distinct.of(labels if is_coded(labels) else first_values(labels))
    return distinct, [_class_name(label) for label in decoded(distinct.values).to_pylist()]


def _class_name(label: object) -> str:
    return label.decode(errors="backslashreplace").strip() if isinstance(label, bytes) else str(label)


def _is_excused(batch: pa.RecordBatch) -> np.ndarray:
    """Tells which rows are to be scored and have no label yet, and for that reason need no weight."""
    return buffers.flags(batch[LACKS_WEIGHT]) if LACKS_WEIGHT in batch.schema.names else np.zeros(len(batch), bool)


def balanced(rows: Mapping[str, int]) -> dict[str, float]:
    """Returns the weights that give each class the same total, from the number of rows in each."""
    if len(rows) > MAX_CLASSES:
        raise TftflowError(f"`weight: balanced` takes at most {MAX_CLASSES:,} classes. Give a column of weights.")
    total = sum(rows.values())
    return {name: total / (len(rows) * rows[name]) for name in sorted(rows)}
