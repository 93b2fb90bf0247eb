"""Shows a few rows as a job would write them, with a fit on the sample that the plan has read anyway."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers, limits
from tftflow.config.request import Request
from tftflow.errors import JobFailure, TftflowError
from tftflow.features.history.matching import Matcher
from tftflow.features.history.windows import traced_windows
from tftflow.features.steps.tables import Tables
from tftflow.input.cross_row import KEPT, LATE_SPLIT, ROW
from tftflow.input.other_days import SharedColumns, input_rows, other_rows
from tftflow.input.randomness import visible
from tftflow.input.same_key import first_of_each, late_rows
from tftflow.input.selection import Selection
from tftflow.input.series import Place
from tftflow.output.frames import plain_table
from tftflow.plan.applying.other_days import OtherDays
from tftflow.plan.job_spec import JobSpec, Plan
from tftflow.plan.planning import make_plan
from tftflow.plan.trial import Trial, try_code, try_recipe, try_saved

MAX_FITTED_ROWS = 20_000


@dataclass(frozen=True)
class Preview:
    """Some rows before and after the transform."""

    raw: pa.Table  # with the computed and looked-up columns
    transformed: pa.Table
    sources: dict[str, tuple[str, ...]]  # what each of a config's outputs is made from
    times: set[str]  # the raw columns that are timestamps
    fitted_rows: int  # 0 if an earlier fit was applied
    warnings: list[str]


def make_preview(request: Request, rows: int) -> Preview:
    """Plans the job, and transforms so many of its first rows."""
    if not isinstance(rows, int) or not 0 < rows <= MAX_FITTED_ROWS // 2:
        raise TftflowError(f"A preview has 1 to {MAX_FITTED_ROWS // 2:,} rows, not {rows!r}. For more, run the job.")
    plan = make_plan(request, "preview")
    job_spec = plan.job_spec
    assert job_spec is not None
    try:
        kept_rows, fitted = sampled_rows(job_spec)
    except JobFailure as failure:
        raise TftflowError(JobFailure.message_in(str(failure)) or str(failure)) from None
    shown = kept_rows.slice(0, rows)
    trial = _try(job_spec, fitted, shown)

    kinds = job_spec.derived.kinds
    shapes = {name: kind.shape for name, kind in kinds.items() if kind.layout != "nested list"}
    raw = plain_table(pa.table(visible(shown)), shapes)
    features = plain_table(pa.table(trial.stored), trial.shapes)
    outputs = dict(zip(features.column_names, features.columns, strict=True))
    outputs |= {name: raw[name] for name in plan.settings.keep}
    return Preview(
        raw=raw,
        transformed=pa.table(outputs),
        sources=_sources_of_outputs(job_spec),
        times={name for name, kind in kinds.items() if kind.type == "timestamp"},
        fitted_rows=0 if job_spec.saved_fit else len(fitted),
        warnings=_warnings(plan, job_spec, trial),
    )


def _sources_of_outputs(job_spec: JobSpec) -> dict[str, tuple[str, ...]]:
    if not job_spec.recipe:
        return {}
    return {name: chain.sources for chain in job_spec.recipe.chains.values() for name in chain.outputs}


def _warnings(plan: Plan, job_spec: JobSpec, trial: Trial) -> list[str]:
    warnings = [*plan.warnings, *trial.warnings]
    if job_spec.histories and any(source.estimated_bytes > limits.SAMPLE_BYTES for source in job_spec.sources):
        warnings.append("The windows see only the sampled events.")
    return warnings


def sampled_rows(job_spec: JobSpec) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Returns the sampled rows that a job would keep, and those of them that it would fit on."""
    selection = job_spec.selection
    derived = job_spec.derived
    sample = job_spec.source.sample
    if selection.cross_row_types:  # These need all rows that there are, so the sample is thinned only afterwards.
        batch = _thinned(_with_cross_row_columns(derived.added(derived.columns, Tables(), sample), job_spec))
    else:
        batch = derived.added(derived.columns, Tables(), _thinned(sample))
    batch = selection.optional_labels.flagged(batch, lambda name: batch[name].is_null())

    is_kept, splits = _kept_and_splits(batch, selection)
    is_fitted = is_kept & np.isin(splits, [selection.split_names.index(name) for name in selection.analyze])
    fitted = batch.filter(is_fitted if is_fitted.any() else is_kept)
    split = next(iter(selection.analyze), "")
    return batch.filter(is_kept), selection.random_draws.added(fitted, split, [("", np.arange(len(fitted)))])


def _thinned(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns at most MAX_FITTED_ROWS rows: the first ones, to show, and an even spread of the others."""
    if len(batch) <= MAX_FITTED_ROWS:
        return batch
    half = MAX_FITTED_ROWS // 2
    return batch.take(np.concatenate([np.arange(half), np.linspace(half, len(batch) - 1, half).astype(int)]))


def _kept_and_splits(batch: pa.RecordBatch, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether a job would keep each row, and the number of its split. Refuses a batch of which none is kept."""
    no_row = f"None of the {len(batch):,} sampled rows"
    is_kept = selection.passes(batch)
    if not is_kept.any():
        raise TftflowError(f"{no_row} passes `filter`. Check it.", ("filter",))
    for name in selection.required:
        is_kept = is_kept & buffers.flags(batch[name].is_valid())
        if not is_kept.any():
            message = f"{no_row} that are kept has a value of the label {name!r}. Check it."
            raise TftflowError(message, ("label_columns",))
    splits, unplaced = selection.assign(batch, None, is_kept)
    is_kept = is_kept & (splits >= 0)
    if not is_kept.any():
        reason = f": {unplaced[0].reason}" if unplaced else ""
        raise TftflowError(f"{no_row} is in a split{reason}.", ("splits",))
    return is_kept, splits


def _with_cross_row_columns(batch: pa.RecordBatch, job_spec: JobSpec) -> pa.RecordBatch:
    """Does the work of a job's cross-row stage, as if the sample were the whole input."""
    selection = job_spec.selection
    batch, own_events = _beside_other_days(batch, job_spec)
    if last := selection.last:
        numbered = batch.append_column(ROW, pa.array(np.arange(len(batch))))
        late = late_rows([numbered.filter(selection.passes(batch))], last.key, last.time, last.counts)
        splits = np.zeros(len(batch), np.int64)
        splits[late[ROW]] = late[LATE_SPLIT]
        batch = batch.append_column(LATE_SPLIT, pa.array(splits))
    for plan in job_spec.histories:
        if plan.files:
            events = plan.derived.added(plan.derived.columns, Tables(), plan.files.sample)
        else:
            events = own_events[plan.history.name]
        for name, column in plan.matcher.at_once(batch, events, traced_windows(plan.history, Tables())).items():
            batch = batch.append_column(name, column)
    return batch


def _beside_other_days(batch: pa.RecordBatch, job_spec: JobSpec) -> tuple[pa.RecordBatch, dict[str, pa.RecordBatch]]:
    """Returns the rows that repeat no other, and the events of each history of the input's own rows."""
    dedup = job_spec.selection.dedup
    shared = job_spec.shared_columns
    names = [plan.history.name for plan in job_spec.histories]
    if shared is None:
        batch = first_of_each(batch, dedup)
        return batch, dict.fromkeys(names, batch)
    rows = shared.conformed(_numbered(batch))
    others = []  # the rows of each set of other days
    for days in job_spec.other_days:
        rows, days_rows = _sampled_days(rows, days, shared, [plan.matcher for plan in job_spec.histories])
        others.append(days_rows)
    rows = first_of_each(rows.take(np.argsort(rows[ROW])), dedup)
    for number, days_rows in enumerate(others):
        together = buffers.concat_batches([rows, days_rows])
        firsts = first_of_each(together.take(np.argsort(together[ROW])), dedup)
        rows, others[number] = input_rows(firsts), other_rows(firsts)
    events = dict.fromkeys(names, rows)
    for days, days_rows in zip(job_spec.other_days, others, strict=True):
        events |= dict.fromkeys(days.histories, buffers.concat_batches([rows, days_rows]))
    return batch.take(rows[ROW]), events


def _sampled_days(
    rows: pa.RecordBatch, days: OtherDays, shared: SharedColumns, matchers: list[Matcher]
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Returns the input's rows, and the sampled rows of these days that are not their copies."""
    others = [rows[:0]]
    for place, sample in days.samples().items():
        sample = days.derived.added(days.derived.columns, Tables(), sample)
        is_bad = np.zeros(len(sample), bool)
        for label in days.selection.required:
            is_bad |= days.selection.passes(sample) & buffers.flags(sample[label].is_null())
        days_rows = shared.conformed(_numbered(sample.filter(~is_bad)), place)
        if place == Place.UNKNOWN:
            comparison = days.comparison(matchers)
            together = buffers.concat_batches([rows, days_rows])
            together = comparison.reconciled(together, comparison.overlap(together))
            rows, days_rows = input_rows(together), other_rows(together)
        others.append(days_rows)
    return rows, buffers.concat_batches(others)


def _numbered(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Adds the columns ROW and KEPT, as a job's scan does."""
    return batch.append_column(ROW, pa.array(np.arange(len(batch)))).append_column(KEPT, pa.repeat(True, len(batch)))


def _try(job_spec: JobSpec, fitted: pa.RecordBatch, shown: pa.RecordBatch) -> Trial:
    """Transforms ``shown`` with the recipe or the code as fitted on ``fitted``, or with the earlier fit."""
    if job_spec.recipe:
        return try_recipe(job_spec.recipe, job_spec.kept, fitted, shown)
    if job_spec.trace:
        return try_code(job_spec.trace, job_spec.kept, fitted, shown)
    assert job_spec.saved_fit is not None
    # A label that some rows lack is left out, as it is where all do.
    labels = [name for name in job_spec.selection.optional_labels.labels if shown[name].null_count]
    lacking = set(job_spec.derived.raw_behind(labels)) - job_spec.saved_fit.feature_sources
    shown = shown.drop_columns(list(lacking))
    return try_saved(job_spec.saved_fit.folder, job_spec.source.read_spec, shown)
