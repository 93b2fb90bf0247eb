"""Raw batches in, transformed batches out. It calls the saved transform_fn itself, so they hold what serving gives."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.backend.tensors import ragged_columns, to_arrow, to_tensors
from tftflow.buffers import slices, starts, unnest
from tftflow.columns.read_spec import ReadSpec
from tftflow.engine.marks import count_marks
from tftflow.engine.schemas import GraphInfo
from tftflow.input.chance import FOLD, WEIGHT, visible
from tftflow.steps import Step
from tftflow.steps.context import Mark
from tftflow.steps.values import MAX_BATCH_VALUES
from tftflow.types import ORDER_COLUMN


@dataclass
class Findings:
    """What transforming showed, for the manifest and the warnings."""

    gaps: Counter[str] = field(default_factory=Counter)  # missing cells by kept column
    looked_up: Counter[str] = field(default_factory=Counter)  # present tokens by feature
    unseen: Counter[str] = field(default_factory=Counter)
    marks: Counter[Mark] = field(default_factory=Counter)  # rows

    def merge(self, other: Findings) -> None:
        for name, counter in vars(self).items():
            counter.update(getattr(other, name))


class Applier:
    def __init__(
        self, transform_fn: Any, fit: GraphInfo, read_spec: ReadSpec, keep: Sequence[str], weight: str | None = None
    ) -> None:
        self._transform_fn = transform_fn
        self._fit = fit
        self._read_spec = read_spec
        self._keep = keep
        self._drawn = {WEIGHT: weight, ORDER_COLUMN: ORDER_COLUMN}  # hidden columns that are passed on, and as what
        self._indexed = {feature.name for feature in fit.schema.sparse_feature}
        width = sum(math.prod(size or 1 for size in feature.shape) for feature in fit.features.values())
        self._rows = max(1, MAX_BATCH_VALUES // max(width, 1))
        self._specs = transform_fn.input_specs
        if fit.has_steps or not fit.features:
            self._specs = {name: self._specs[name] for each in fit.features.values() for name in each.sources}
        else:
            self._rows = min(self._rows, transform_fn.batch_rows)
        self._vocabulary_sizes = _vocabulary_sizes(fit)

    def apply(self, batch: pa.RecordBatch, found: Findings) -> Iterator[pa.RecordBatch]:
        for raw in slices(batch, self._rows):
            try:
                tensors = to_tensors(raw, self._read_spec, self._specs)
                outputs = self._transform_fn.apply(tensors) if self._fit.features else {}
                if FOLD in raw.schema.names and hasattr(self._transform_fn.module, "out_of_fold"):
                    outputs |= self._out_of_fold(tensors | {FOLD: tf.constant(raw[FOLD].to_numpy())})
            except tf.errors.OpError as error:
                error.add_note(self._culprit(raw))
                raise
            result = to_arrow({name: outputs[name] for name in self._fit.features}, raw.num_rows, self._indexed)
            self._count_unseen(raw, result, found)
            for mark, rows in count_marks(getattr(self._transform_fn, "module", None), self._fit, tensors):
                found.marks[mark] += rows
            columns = dict(zip(result.schema.names, result.columns, strict=True))
            for name in self._keep:
                found.gaps[name] += raw[name].null_count
                levels, values = unnest(raw[name])
                splits = [starts(lengths) for lengths in levels]
                columns |= ragged_columns(name, values, splits) if len(splits) > 1 else {name: raw[name]}
            columns |= {
                name: raw[hidden] for hidden, name in self._drawn.items() if name and hidden in raw.schema.names
            }
            yield pa.RecordBatch.from_pydict(columns)

    def _out_of_fold(self, tensors: dict[str, Any]) -> Any:
        function = self._transform_fn.module.out_of_fold
        return function({name: tensors[name] for name in function.structured_input_signature[0][0]})

    def _culprit(self, raw: pa.RecordBatch) -> str:
        """Halve the batch until the row that fails is left."""
        while raw.num_rows > 1:
            half = raw.slice(0, raw.num_rows // 2)
            try:
                self._transform_fn.apply(to_tensors(half, self._read_spec, self._specs))
                raw = raw.slice(half.num_rows)
            except tf.errors.OpError:
                raw = half
        cells = ", ".join(f"{name}={value!r:.60}" for name, value in visible(raw).to_pylist()[0].items())
        return f"The row: {cells:.600}"

    def _count_unseen(self, raw: pa.RecordBatch, result: pa.RecordBatch, found: Findings) -> None:
        for name, size in self._vocabulary_sizes.items():
            feature = self._fit.features[name]
            ids = unnest(result[name])[1].to_numpy()
            is_filled = any(Step.from_entry(entry).fills for entry in feature.steps)
            has_no_gaps = feature.shape or is_filled or not feature.steps or feature.columns != feature.sources
            missing = 0 if has_no_gaps else raw[feature.sources[0]].null_count
            found.looked_up[name] += len(ids) - missing
            found.unseen[name] += max(0, int(np.count_nonzero((ids < 0) | (ids >= size))) - missing)


def _vocabulary_sizes(fit: GraphInfo) -> dict[str, int]:
    """Of the outputs whose ids tell whether a token was known."""
    sizes = {}
    for name, feature in fit.features.items():
        if feature.tensor == "ragged" or len(feature.shape) > 1 or not feature.cardinality:
            continue
        is_countable = feature.reads in ([], feature.sources) or feature.role == "label"  # its gaps are known
        if feature.steps and is_countable and len(feature.columns) == 1 and "size" in fit.fitted[name][-1]:
            sizes[name] = fit.fitted[name][-1]["size"]
        elif not feature.steps and feature.role == "label" and feature.tensor == "dense":
            sizes[name] = feature.cardinality
    return sizes
