"""The last pass. It applies the saved transform_fn itself, so the files hold what serving will compute."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.backend.tensors import ragged_columns, to_arrow, to_tensors, unnest
from tftflow.engine.marks import Mark, count_marks
from tftflow.engine.schemas import GraphInfo
from tftflow.formats.csv.writer import count_formulas
from tftflow.formats.shards import Shard, ShardSpec
from tftflow.input.rows import Block
from tftflow.input.source import ReadSpec
from tftflow.pipeline.adopt import staged_transform_fn
from tftflow.pipeline.merge import MergeAll
from tftflow.pipeline.passes import ACCOUNT, BlockPass, PassSpec, Sketches, failing_clearly
from tftflow.pipeline.runtime import USER_ROWS, USER_ROWS_WITH_KEYS, explaining_tensorflow, limit_threads, slices
from tftflow.pipeline.write import ShardWriter, WriteFixedShards

_BATCHES = "batches"
_MAX_CELLS = 16_000_000  # in one transformed batch


@dataclass(frozen=True)
class ApplySpec:
    scan: PassSpec
    shards: ShardSpec
    num_shards: int
    keep: tuple[str, ...]
    accounts: bool  # whether this is the first pass too


@dataclass
class Written:
    shards: list[Shard] = field(default_factory=list)
    sketches: Sketches = field(default_factory=Sketches)
    gaps: Counter[str] = field(default_factory=Counter)  # missing cells by kept column
    looked_up: Counter[str] = field(default_factory=Counter)  # present tokens by feature
    unseen: Counter[str] = field(default_factory=Counter)
    marks: Counter[Mark] = field(default_factory=Counter)  # rows
    formulas: Counter[str] = field(default_factory=Counter)  # cells by column of a CSV output

    def merge(self, other: Written) -> Written:
        self.shards += other.shards
        self.sketches.merge(other.sketches)
        self.gaps.update(other.gaps)
        self.looked_up.update(other.looked_up)
        self.unseen.update(other.unseen)
        self.marks.update(other.marks)
        self.formulas.update(other.formulas)
        return self


class Applier:
    """Raw batches -> transformed batches."""

    def __init__(self, transform_fn: Any, fit: GraphInfo, read_spec: ReadSpec, keep: Sequence[str]) -> None:
        self._transform_fn = transform_fn
        self._fit = fit
        self._read_spec = read_spec
        self._keep = keep
        self._indexed = {feature.name for feature in fit.schema.sparse_feature}
        width = sum(math.prod(size or 1 for size in feature.shape) for feature in fit.features.values())
        self._rows = max(1, _MAX_CELLS // max(width, 1))
        self._specs = transform_fn.input_specs
        self._has_steps = any(feature.steps for feature in fit.features.values())
        if self._has_steps or not fit.features:
            self._specs = {name: self._specs[name] for each in fit.features.values() for name in each.sources}
            # A config's graph has nothing to fold, and on a wide table the optimizer takes longer than a small job.
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        else:
            self._rows = min(self._rows, USER_ROWS_WITH_KEYS if transform_fn.searches_keys else USER_ROWS)
        self._vocabulary_sizes = _vocabulary_sizes(fit)

    def apply(self, batch: pa.RecordBatch, written: Written) -> Iterator[pa.RecordBatch]:
        for raw in slices(batch, self._rows):
            try:
                tensors = to_tensors(raw, self._read_spec, self._specs)
                outputs = self._transform_fn.apply(tensors) if self._fit.features else {}
            except tf.errors.OpError as error:
                error.add_note(self._culprit(raw))
                raise
            result = to_arrow({name: outputs[name] for name in self._fit.features}, raw.num_rows, self._indexed)
            self._count_unseen(raw, result, written)
            if self._has_steps:
                for mark, rows in count_marks(self._transform_fn.module, self._fit, tensors):
                    written.marks[mark] += rows
            columns = dict(zip(result.schema.names, result.columns, strict=True))
            for name in self._keep:
                written.gaps[name] += raw[name].null_count
                values, splits = unnest(raw[name])
                columns |= ragged_columns(name, values, splits) if len(splits) > 1 else {name: raw[name]}
            yield pa.RecordBatch.from_pydict(columns)

    def _culprit(self, raw: pa.RecordBatch) -> str:
        """Halve the batch until the row that fails is left."""
        while raw.num_rows > 1:
            half = raw.slice(0, raw.num_rows // 2)
            try:
                self._transform_fn.apply(to_tensors(half, self._read_spec, self._specs))
                raw = raw.slice(half.num_rows)
            except tf.errors.OpError:
                raw = half
        cells = ", ".join(f"{name}={value!r:.60}" for name, value in raw.to_pylist()[0].items())
        return f"The row: {cells:.600}"

    def _count_unseen(self, raw: pa.RecordBatch, result: pa.RecordBatch, written: Written) -> None:
        for name, size in self._vocabulary_sizes.items():
            feature = self._fit.features[name]
            ids = unnest(result[name])[0].to_numpy()
            is_filled = any(step["step"] == "fill" for step in feature.steps)
            missing = 0 if feature.shape or is_filled or not feature.steps else raw[feature.sources[0]].null_count
            written.looked_up[name] += len(ids) - missing
            written.unseen[name] += max(0, int(np.count_nonzero((ids < 0) | (ids >= size))) - missing)


def _vocabulary_sizes(fit: GraphInfo) -> dict[str, int]:
    """Of the outputs whose ids tell whether a token was known."""
    sizes = {}
    for name, feature in fit.features.items():
        if feature.tensor == "ragged" or len(feature.shape) > 1 or not feature.cardinality:
            continue
        if feature.steps and len(feature.sources) == 1 and "size" in fit.fitted[name][-1]:
            sizes[name] = fit.fitted[name][-1]["size"]
        elif not feature.steps and feature.role == "label" and feature.tensor == "dense":
            sizes[name] = feature.cardinality
    return sizes


class ApplyAndWrite(beam.PTransform):
    """PCollection[Block] -> (PCollection[Written] of one element, PCollection[RowAccount] with one for each block).

    There are tallies only when the spec says that this pass accounts.
    """

    def __init__(self, spec: ApplySpec, fit: beam.PCollection) -> None:
        super().__init__()
        self._spec = spec
        self._fit = fit

    def expand(self, blocks: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        spec = self._spec
        apply = beam.ParDo(_Apply(spec), beam.pvalue.AsSingleton(self._fit))
        done = blocks | "Apply" >> apply.with_outputs(ACCOUNT, _BATCHES, main="written")
        written = done.written
        if spec.num_shards:
            write = WriteFixedShards(spec.scan.staging, spec.shards, spec.num_shards, spec.scan.selection.split_names)
            shards = done[_BATCHES] | write | "AsWritten" >> beam.Map(lambda shard: Written([shard]))
            written = (written, shards) | beam.Flatten()
        return written | MergeAll(), done[ACCOUNT]


class _Apply(beam.DoFn):
    def __init__(self, spec: ApplySpec) -> None:
        self._spec = spec

    def setup(self) -> None:
        limit_threads()

    def process(self, block: Block, fit: GraphInfo) -> Iterator[Any]:
        spec, staging, written = self._spec, self._spec.scan.staging, Written()
        scan = BlockPass(block, spec.scan, "Transforming", spec.accounts)
        with failing_clearly(), explaining_tensorflow(block), ShardWriter(staging, spec.shards, block.index) as writer:
            applier = Applier(staged_transform_fn(staging, spec.scan.read_spec), fit, spec.scan.read_spec, spec.keep)
            results = ((split, result) for split, batch in scan for result in applier.apply(batch, written))
            for number, (split, result) in enumerate(results):
                if spec.scan.statistics:
                    written.sketches.add(split, result)
                if spec.shards.format == "csv":
                    written.formulas.update({name: count_formulas(result[name]) for name in result.schema.names})
                if spec.num_shards:
                    yield beam.pvalue.TaggedOutput(_BATCHES, (block.index, number, split, result))
                else:
                    writer.write(split, result)
        written.shards = writer.shards
        yield written
        yield from scan.outputs()
