"""The last pass: blocks in, shards out."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tftflow.errors import failing_clearly
from tftflow.execution.loaded_graph import explaining_tensorflow, skip_optimizer, staged_transform_fn
from tftflow.execution.merge import MergeAll
from tftflow.execution.read.accounting import ACCOUNT, KEYS, MergeAccounts, Sketches
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.read.scan import BlockPass, Tagged
from tftflow.execution.write.fixed_shards import FixedShards, WriteFixedShards, without_order
from tftflow.execution.write.model import Model
from tftflow.execution.write.staged_files import RejectWriter, ShardWriter
from tftflow.formats.base import Shard
from tftflow.formats.shards import ShardSpec
from tftflow.graph.labels import label_faults
from tftflow.graph.tensors import start_tensorflow
from tftflow.input.blocks import Block
from tftflow.output.manifest import Feature
from tftflow.report.statistics.feature_drift import is_hot, measured_batch
from tftflow.transform.application import Applier, Findings
from tftflow.transform.schemas import GraphInfo

_BATCHES = "batches"


@dataclass(frozen=True)
class ApplySpec:
    pass_spec: PassSpec
    shards: ShardSpec
    sharding: FixedShards | None
    keep: tuple[str, ...]
    writes: bool  # If not, the pass only takes the statistics of the features.
    accounts: bool  # whether this is the first pass too
    is_earlier_fit: bool  # to which a label that it cannot take is a bad row, unless the job scores
    model: Model | None
    scores: bool  # whether the mode is predict, in which a row need not have its label
    stand_ins: tuple[str, ...]  # the features on which drift from the earlier fit is measured


@dataclass
class Written:
    shards: list[Shard] = field(default_factory=list)
    sketches: Sketches = field(default_factory=Sketches)
    watched: Sketches = field(default_factory=Sketches)  # of what drift is measured on, now or in later runs
    findings: Findings = field(default_factory=Findings)

    def merge(self, other: Written) -> Written:
        self.shards += other.shards
        self.sketches.merge(other.sketches)
        self.watched.merge(other.watched)
        self.findings.merge(other.findings)
        return self


class ApplyAndWrite(beam.PTransform):
    """PCollection[Block] -> (PCollection[Written], PCollection[RowAccount] if it accounts), each of one element."""

    def __init__(self, spec: ApplySpec, fit: beam.PCollection) -> None:
        super().__init__()
        self._spec = spec
        self._fit = fit

    def expand(self, blocks: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection | None]:
        spec = self._spec
        apply = beam.ParDo(_Apply(spec), beam.pvalue.AsSingleton(self._fit))
        done = blocks | "Apply" >> apply.with_outputs(ACCOUNT, KEYS, _BATCHES, main="written")
        written = done.written
        if spec.sharding:
            write = WriteFixedShards(
                spec.pass_spec.staging, spec.shards, spec.sharding, spec.pass_spec.selection.split_names
            )
            shards = done[_BATCHES] | write | "AsWritten" >> beam.Map(lambda shard: Written([shard]))
            written = (written, shards) | beam.Flatten()
        notes = {tag: done[tag] for tag in (ACCOUNT, KEYS)}
        return written | MergeAll(), (notes | "Account" >> MergeAccounts(spec.pass_spec)) if spec.accounts else None


class _Apply(beam.DoFn):
    def __init__(self, spec: ApplySpec) -> None:
        self._spec = spec

    def setup(self) -> None:
        start_tensorflow()

    def process(self, block: Block, fit: GraphInfo) -> Iterator[Any]:
        spec, staging, written = self._spec, self._spec.pass_spec.staging, Written()
        if fit.has_steps and not spec.model:
            skip_optimizer()
        with (
            failing_clearly(),
            explaining_tensorflow(block),
            RejectWriter(staging, block.index) as rejects,
            ShardWriter(staging, spec.shards, block.index) as writer,
        ):
            graph, read_spec = staged_transform_fn(spec.pass_spec), spec.pass_spec.read_spec
            rejects_labels = spec.is_earlier_fit and not spec.scores
            validator = functools.partial(label_faults, graph, read_spec) if rejects_labels else None
            rows = BlockPass(block, spec.pass_spec, "Transforming", rejects.write if spec.accounts else None, validator)
            weight, batches = spec.pass_spec.selection.weighting, rows.to_write(spec.keep)
            self._held = (
                graph,
                (model := spec.model.predictor() if spec.model else None),
            )  # Shared keeps only its latest alive
            applier = Applier(
                graph,
                fit,
                read_spec,
                spec.keep,
                weight,
                checks_labels=not spec.is_earlier_fit,
                model=model,
                optional_labels=spec.pass_spec.selection.optional_labels.labels if spec.scores else None,
            )
            watch = functools.partial(_watch, written.watched, self._watched_features(fit))
            results = (
                (split, result)
                for split, batch in batches
                for result in applier.apply(batch, written.findings, functools.partial(watch, split))
            )
            for number, (split, keyed) in enumerate(results):
                result = without_order(keyed)
                if spec.pass_spec.statistics:
                    written.sketches.add(split, result)
                if spec.sharding:
                    yield beam.pvalue.TaggedOutput(_BATCHES, (block.index, number, split, keyed))
                elif spec.writes:
                    writer.write(split, result)
                yield from self._outputs(rows.notes())
        written.shards = writer.shards
        yield written
        yield from self._outputs(rows.notes(last=True))

    def _watched_features(self, fit: GraphInfo) -> dict[str, Feature]:
        """A fit needs only the ids of its hot vectors, since its statistics of what it writes describe the others."""
        if not self._spec.pass_spec.statistics:
            return {}
        if self._spec.is_earlier_fit:
            return {name: fit.features[name] for name in self._spec.stand_ins if name in fit.features}
        return {name: feature for name, feature in fit.features.items() if is_hot(feature)}

    def _outputs(self, notes: Iterator[Tagged]) -> Iterator[beam.pvalue.TaggedOutput]:
        for tag, note in notes:
            for value in self._spec.pass_spec.sharding.drain(note) if tag == KEYS else [note]:
                yield beam.pvalue.TaggedOutput(tag, value)


def _watch(sketches: Sketches, features: Mapping[str, Feature], split: str, stored: Mapping[str, pa.Array]) -> None:
    if features:
        sketches.add(split, measured_batch(stored, features))
