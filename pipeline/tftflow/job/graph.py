"""The one Beam graph: blocks, then the fit, then the last pass, then publishing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from tftflow import storage
from tftflow.data.rows import Block
from tftflow.job.earlier import Earlier
from tftflow.job.finishing import Finisher
from tftflow.job.options import Execution
from tftflow.job.plan import Plan, Work
from tftflow.preprocessing.applying import ApplyAndWrite, ApplySpec
from tftflow.preprocessing.fitting import FitRecipe, FitSpec
from tftflow.preprocessing.loading import adopt_saved
from tftflow.preprocessing.outputs import Fit
from tftflow.preprocessing.vocabularies import Sharding
from tftflow.stages.merge import MergeAll
from tftflow.stages.pins import Pinned, check_unchanged, unchanged
from tftflow.stages.progress import Progress
from tftflow.stages.read import FindBlocks
from tftflow.stages.replay import Replay
from tftflow.stages.scan import ScanSpec
from tftflow.stages.verdict import Limits


def build_graph(pipeline: beam.Pipeline, plan: Plan, execution: Execution, scratch: str, progress: Progress) -> None:
    work, settings = plan.work, plan.settings
    assert work is not None
    has_disk = execution.is_local and not storage.is_remote(scratch)
    replays = has_disk and settings.mode == "analyze_and_transform" and Replay.pays_for(work.source)
    replay = Replay(storage.join(scratch, "rows")) if replays else None
    scan = ScanSpec(work.source.reading, work.selection, plan.staging, settings.output.statistics, progress, replay)
    limits = Limits(settings.input, plan.staging, work.selection.analyze)
    parcels = storage.join(scratch, "counts") if has_disk else None
    spec = FitSpec(scan, limits, settings.label_columns, Sharding.for_input(work.source.estimated_bytes, parcels))

    blocks = pipeline | "Read" >> FindBlocks(work.source.files, work.source.reading, execution.block_bytes)
    fit, tally = _fit(blocks, work, spec, settings.keep, scratch)
    written: Any = None
    if settings.mode != "analyze":
        apply = ApplySpec(scan, work.shards, settings.output.num_shards, settings.keep, accounts=tally is None)
        merged, tallies = blocks | "Transform" >> ApplyAndWrite(apply, fit)
        tally = tallies | "MergeTallies" >> MergeAll() if tally is None else tally
        written = beam.pvalue.AsSingleton(merged)
    finisher = Finisher.of(plan, limits, scratch)
    pins: list[Pinned] = [file for file in work.source.files if not file.size]  # no block checks these
    pins += [storage.stat(path) for _, path in work.recipe.files] if work.recipe else []
    pins += work.earlier.pins if work.earlier and finisher.fitted_run else []  # drift reads its statistics last
    fit | "Publish" >> beam.Map(_finish, finisher, pins, beam.pvalue.AsSingleton(tally), written)


def _finish(fit: Fit, finisher: Finisher, pins: Sequence[Pinned], *results: Any) -> None:
    check_unchanged(pins)
    finisher.finish(fit, *results)


def _adopt(_: bytes, earlier: Earlier, spec: FitSpec) -> Fit:
    with unchanged(*earlier.pins):
        return adopt_saved(earlier.folder, earlier.manifest, spec.scan.staging, spec.scan.reading, spec.labels)


def _fit(
    blocks: beam.PCollection[Block], work: Work, spec: FitSpec, keep: tuple[str, ...], scratch: str
) -> tuple[beam.PCollection, beam.PCollection | None]:
    """The Fit, and the Tally if the rows were read for it."""
    if work.recipe:
        return blocks | "Fit" >> FitRecipe(work.recipe, spec)
    if work.code:
        from tftflow.preprocessing.user_fitting import FitUserCode

        return blocks | "Fit" >> FitUserCode(work.code, keep, spec, scratch)
    assert work.earlier is not None
    once = blocks.pipeline | "SavedFit" >> beam.Impulse()
    return once | "Adopt" >> beam.Map(_adopt, work.earlier, spec), None
