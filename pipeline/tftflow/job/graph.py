"""The one Beam graph: blocks, then the fit, then the last pass, then publishing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from tftflow import storage
from tftflow.engine.adopting import adopt_saved
from tftflow.engine.schemas import GraphInfo
from tftflow.input.rows import Block
from tftflow.job.finishing import Finisher
from tftflow.job.options import Execution
from tftflow.job.plan import JobSpec, Plan
from tftflow.job.saved_fit import SavedFit
from tftflow.pipeline.apply import ApplyAndWrite, ApplySpec
from tftflow.pipeline.batch_cache import BatchCache
from tftflow.pipeline.blocks import FindBlocks
from tftflow.pipeline.dealing import Dealing
from tftflow.pipeline.fit import Fit, FitSpec
from tftflow.pipeline.fitters import RecipeFitter
from tftflow.pipeline.merge import MergeAll
from tftflow.pipeline.passes import PassSpec
from tftflow.pipeline.pins import Pinned, check_unchanged, unchanged
from tftflow.pipeline.progress import Progress
from tftflow.pipeline.row_limits import RowLimits
from tftflow.pipeline.runtime import adopting
from tftflow.pipeline.vocabularies import Sharding


def build_graph(pipeline: beam.Pipeline, plan: Plan, execution: Execution, scratch: str, progress: Progress) -> None:
    job_spec, settings = plan.job_spec, plan.settings
    assert job_spec is not None
    has_disk = execution.is_local and not storage.is_remote(scratch)
    caches = has_disk and settings.mode == "analyze_and_transform" and BatchCache.pays_for(job_spec.source)
    cache = BatchCache(storage.join(scratch, "rows")) if caches else None
    scan = PassSpec(
        job_spec.source.read_spec,
        job_spec.selection,
        plan.staging,
        settings.output.statistics,
        progress,
        cache,
        job_spec.derived,
    )
    limits = RowLimits(settings.input, plan.staging, job_spec.selection.analyze)
    spill = storage.join(scratch, "counts") if has_disk else None
    sharding = Sharding.for_input(job_spec.source.estimated_bytes, spill)
    spec = FitSpec(scan, limits, settings.label_columns, sharding)

    blocks = pipeline | "Read" >> FindBlocks(job_spec.source.files, job_spec.source.read_spec, execution.block_bytes)
    fit, account = _fit(blocks, job_spec, spec, scratch)
    written: Any = None
    if settings.mode != "analyze":
        pieces = storage.join(scratch, "pieces") if has_disk else None
        dealing = Dealing.of(settings.output, job_spec.source.estimated_bytes, pieces)
        apply = ApplySpec(scan, job_spec.shards, dealing, settings.keep, accounts=account is None)
        merged, accounts = blocks | "Transform" >> ApplyAndWrite(apply, fit)
        account = accounts | "MergeAccounts" >> MergeAll() if account is None else account
        written = beam.pvalue.AsSingleton(merged)
    finisher = Finisher.of(plan, limits, scratch)
    pins: list[Pinned] = [file for file in job_spec.source.files if not file.size]  # no block checks these
    pins += job_spec.derived.files
    if job_spec.saved_fit and finisher.fitted_run:  # drift reads its statistics last
        pins += job_spec.saved_fit.pins
    fit | "Publish" >> beam.Map(_finish, finisher, pins, beam.pvalue.AsSingleton(account), written)


def _finish(fit: GraphInfo, finisher: Finisher, pins: Sequence[Pinned], *results: Any) -> None:
    check_unchanged(pins)
    finisher.finish(fit, *results)


def _adopt(_: bytes, saved_fit: SavedFit, spec: FitSpec) -> GraphInfo:
    with unchanged(*saved_fit.pins), adopting(spec.scan) as target:
        return adopt_saved(saved_fit.folder, saved_fit.manifest, target, spec.labels)


def _fit(
    blocks: beam.PCollection[Block], job_spec: JobSpec, spec: FitSpec, scratch: str
) -> tuple[beam.PCollection, beam.PCollection | None]:
    """The GraphInfo, and the RowAccount if the rows were read for it."""
    if job_spec.recipe:
        return blocks | "Fit" >> Fit(RecipeFitter(job_spec.recipe, job_spec.pins), spec)
    if job_spec.trace:
        from tftflow.pipeline.code_fitter import CodeFitter

        return blocks | "Fit" >> Fit(CodeFitter(job_spec.trace, scratch), spec)
    assert job_spec.saved_fit is not None
    once = blocks.pipeline | "SavedFit" >> beam.Impulse()
    return once | "Adopt" >> beam.Map(_adopt, job_spec.saved_fit, spec), None
