"""The one Beam graph: blocks, then the fit, then the last pass, then publishing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import apache_beam as beam

from tftflow.config.settings import Settings
from tftflow.errors import failing_clearly
from tftflow.execution.cross_row.shuffle import Shuffle
from tftflow.execution.cross_row.wiring import cross_row_stage
from tftflow.execution.fit.cache import SummaryCache
from tftflow.execution.fit.counting import Sharding
from tftflow.execution.fit.fitter import Fitter, RecipeFitter
from tftflow.execution.fit.passes import Fit, FitSpec, Save
from tftflow.execution.last_step import Finisher
from tftflow.execution.loaded_graph import adopting
from tftflow.execution.options import Execution
from tftflow.execution.progress import Progress
from tftflow.execution.read.accounting import RowAccount
from tftflow.execution.read.copy_tables import Copier, CopyTables
from tftflow.execution.read.find_blocks import FindBlocks, Spread
from tftflow.execution.read.kept_batches import BatchCache
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.read.pins import unchanged
from tftflow.execution.read.row_limits import RowLimits
from tftflow.execution.spill import REMOTE_ELEMENT_BYTES, Spill
from tftflow.execution.write.fixed_shards import FixedShards
from tftflow.execution.write.last_pass import ApplyAndWrite, ApplySpec
from tftflow.execution.write.model import Model
from tftflow.formats.bigquery.service import BigQuery
from tftflow.input.blocks import Block
from tftflow.input.source import Source
from tftflow.input.weights import balanced
from tftflow.plan.job_spec import JobSpec, Plan
from tftflow.plan.saved_fit import SavedFit
from tftflow.report.statistics.feature_drift import watched
from tftflow.system import storage
from tftflow.system.fingerprint import fingerprint
from tftflow.transform.existing import adopt_saved
from tftflow.transform.schemas import GraphInfo


def build_graph(pipeline: beam.Pipeline, plan: Plan, execution: Execution, scratch: str, progress: Progress) -> None:
    job_spec, settings = plan.job_spec, plan.settings
    assert job_spec is not None
    has_disk = execution.is_local and not storage.is_remote(scratch)
    cache = _summary_cache(settings.cache_dir, job_spec, settings) if settings.cache_dir else None
    # With nothing to learn, the last pass is the only one, and so keeps the account of the rows too.
    learns = job_spec.recipe is None or job_spec.recipe.passes or job_spec.selection.weighting.label
    has_one_pass = not (learns or cache or settings.mode == "analyze")
    keeps_rows = has_disk and settings.mode == "analyze_and_transform" and not (cache or has_one_pass)
    is_shared = execution.is_local or storage.is_remote(scratch)
    spilt = storage.join(scratch, "counts") if is_shared else None
    spill = Spill(spilt, is_optional=True) if has_disk else Spill(spilt, REMOTE_ELEMENT_BYTES)
    scan = PassSpec(
        job_spec.source.read_spec,
        job_spec.selection,
        plan.staging,
        settings.output.statistics,
        progress,
        Sharding.for_input(job_spec.source.estimated_bytes, len(job_spec.source.read_spec.columns), spill),
        job_spec.checks,
        BatchCache(storage.join(scratch, "rows")) if keeps_rows and BatchCache.pays_for(job_spec.source) else None,
        job_spec.derived,
        job_spec.unfetched,
        execution.has_idle_cores([file.size for file in job_spec.source.files]),
    )
    limits = RowLimits(settings.input, plan.staging, job_spec.selection.analyze)
    spec = FitSpec(scan, limits, settings.label_columns, cache)

    def find_blocks(label: str, source: Source, columns: set[str]) -> beam.PCollection[Block]:
        if not source.tables:
            return pipeline | label >> FindBlocks(source.files, source.read_spec, execution.block_bytes, cache, scratch)
        folder = storage.join(scratch, "bigquery")
        copier = Copier(BigQuery(source.bigquery), folder, execution.block_bytes, progress)
        return pipeline | label >> CopyTables(copier, source.tables, columns)

    blocks = find_blocks("Read", job_spec.source, set(scan.read_spec.names) - set(scan.unfetched))
    fit = account = None
    if job_spec.saved_fit:
        fit = pipeline | "SavedFit" >> beam.Impulse() | "Adopt" >> beam.Map(_adopt, job_spec.saved_fit, spec, settings)
    tallies: list[beam.PCollection] = []
    if job_spec.selection.cross_row_types:
        folder = storage.join(scratch, "cross-row")
        shuffle = Shuffle.of(job_spec.weight, execution.workers, folder if has_disk else None, folder)
        blocks, tallies = blocks | "CrossRow" >> cross_row_stage(job_spec, settings, scan, shuffle, find_blocks, fit)
    if fit is None and has_one_pass:
        fit = pipeline | "Fit" >> Save(_fitter(job_spec, scratch), spec)
    elif fit is None:
        fit, account = blocks | "Fit" >> Fit(_fitter(job_spec, scratch), spec)
        if job_spec.selection.weighting.label:
            fit = fit | "Balance" >> beam.Map(_with_class_weights, beam.pvalue.AsSingleton(account))
    written: Any = None
    writes = settings.mode != "analyze"
    # Only the statistics of its features can show the drift of a window, so a fit with one always takes them.
    if writes or (job_spec.histories and settings.output.statistics):
        pieces = storage.join(scratch, "pieces") if has_disk else None
        sharding = FixedShards.of(settings.output, job_spec.source.estimated_bytes, pieces) if writes else None
        apply = ApplySpec(
            scan,
            job_spec.shards,
            sharding,
            settings.keep,
            writes=writes,
            accounts=account is None,
            is_earlier_fit=bool(job_spec.saved_fit),
            model=Model.of(job_spec.saved_fit),
            scores=settings.mode == "predict",
            stand_ins=tuple(watched(job_spec.drift.stand_ins)) if job_spec.drift else (),
        )
        read = blocks if account is None else blocks | "Blocks to transform" >> Spread()
        merged, own_account = read | "Transform" >> ApplyAndWrite(apply, fit)
        account = own_account if account is None else account
        written = beam.pvalue.AsSingleton(merged)
    counts = map(beam.pvalue.AsSingleton, tallies)
    finish = Finisher.of(plan, limits, scratch).finish
    fit | "Publish" >> beam.Map(finish, beam.pvalue.AsSingleton(account), written, *counts)


def _with_class_weights(fit: GraphInfo, account: RowAccount) -> GraphInfo:
    with failing_clearly():
        return replace(fit, class_weights=balanced(account.classes))


def _summary_cache(folder: str, job_spec: JobSpec, settings: Settings) -> SummaryCache:
    read_spec, random_draws = job_spec.source.read_spec, job_spec.selection.random_draws
    # The folder that the files share changes as they come and go, and matters only to folds and samples.
    random_draws = replace(
        random_draws, shuffle=False, root=random_draws.root if random_draws.folded or random_draws.sample else ""
    )
    rows = (
        read_spec,
        read_spec.run.csv_settings,
        replace(job_spec.selection, random_draws=random_draws),
        job_spec.derived,
    )
    return SummaryCache(folder, fingerprint(rows, job_spec.checks, settings.output.statistics))


def _adopt(_: bytes, saved_fit: SavedFit, spec: FitSpec, settings: Settings) -> GraphInfo:
    with unchanged(*saved_fit.pins), adopting(spec.scan) as target:
        fit = adopt_saved(saved_fit.folder, saved_fit.manifest, target, spec.labels)
    others = [*settings.keep, *filter(None, [settings.weight_name])]
    return fit.predicting(saved_fit.export[1].outputs, others) if saved_fit.export else fit


def _fitter(job_spec: JobSpec, scratch: str) -> Fitter:
    if job_spec.recipe:
        return RecipeFitter(job_spec.recipe, job_spec.pins, job_spec.kept)
    from tftflow.execution.fit.user_analyzers import CodeFitter

    assert job_spec.trace is not None
    return CodeFitter(job_spec.trace, scratch, job_spec.kept)
