"""Lets rows be scored that have no label yet. Nothing that depends on the label may hold such a row back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.kinds import HIDDEN

LACKS_WEIGHT = f"{HIDDEN}lacks weight"  # true where a row has no weight because it has no label


def lacks_label_column(label: str) -> str:
    """Returns the name of the hidden column that is true where a row has no value for this label."""
    return f"{HIDDEN}lacks label {label}"


@dataclass(frozen=True)
class OptionalLabels:
    """Names the labels that rows may lack, and all that depends on them."""

    labels: tuple[str, ...] = ()  # the label columns that a fit would require of each row
    columns: tuple[str, ...] = ()  # these, and the columns that only labels are computed from
    conditions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the columns that each filter or check reads
    weight_reads: tuple[str, ...] = ()  # the columns without which a row with no label has no weight either

    def flagged(self, batch: pa.RecordBatch, is_missing: Callable[[str], pa.Array]) -> pa.RecordBatch:
        """Adds the hidden columns that say what each row lacks, and lets it pass the conditions that read that.

        ``is_missing`` tells for a column's name which rows have no value in it.
        """
        if not self.labels:
            return batch

        def lacks_any(names: Iterable[str]) -> np.ndarray:
            return np.asarray(np.any([buffers.flags(is_missing(name)) for name in names], axis=0))

        is_unlabelled = lacks_any(self.labels)
        for condition, reads in self.conditions.items():
            if condition in batch.schema.names:
                holds = pc.if_else(is_unlabelled & lacks_any(reads), 1, batch[condition])
                batch = batch.set_column(batch.schema.get_field_index(condition), condition, holds)
        for label in self.labels:
            batch = batch.append_column(lacks_label_column(label), is_missing(label))
        if self.weight_reads:
            batch = batch.append_column(LACKS_WEIGHT, pa.array(is_unlabelled & lacks_any(self.weight_reads)))
        return batch
