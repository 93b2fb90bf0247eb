"""A few rows as a job would write them, with a fit on the sample that the plan has read anyway."""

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
from tftflow.input.series import Place
from tftflow.output.frames import plain_table
from tftflow.plan.job_spec import JobSpec
from tftflow.plan.other_days import OtherDays
from tftflow.plan.planning import make_plan
from tftflow.plan.trial import Trial, try_code, try_recipe, try_saved

MAX_FITTED_ROWS = 20_000


@dataclass(frozen=True)
class Preview:
    raw: pa.Table  # with the computed and looked-up columns
    transformed: pa.Table
    sources: dict[str, tuple[str, ...]]  # of a config's outputs
    times: set[str]  # the raw columns that are timestamps
    fitted_rows: int
    warnings: list[str]


def make_preview(request: Request, rows: int) -> Preview:
    if not isinstance(rows, int) or not 0 < rows <= MAX_FITTED_ROWS // 2:
        raise TftflowError(f"A preview has 1 to {MAX_FITTED_ROWS // 2:,} rows, not {rows!r}. For more, run the job.")
    plan = make_plan(request, "preview")
    job_spec, keep = plan.job_spec, plan.settings.keep
    assert job_spec is not None
    try:
        passing, fitted = sampled_rows(job_spec)
    except JobFailure as failure:
        raise TftflowError(JobFailure.message_in(str(failure)) or str(failure)) from None
    shown = passing.slice(0, rows)
    trial, kinds = _try(job_spec, fitted, shown), job_spec.derived.kinds
    raw = plain_table(
        pa.table(visible(shown)), {name: kind.shape for name, kind in kinds.items() if kind.layout != "nested list"}
    )
    transformed = plain_table(pa.table(trial.stored), trial.shapes)
    columns = dict(zip(transformed.column_names, transformed.columns, strict=True)) | {name: raw[name] for name in keep}
    chains = job_spec.recipe.chains.values() if job_spec.recipe else ()
    sources = {name: chain.sources for chain in chains for name in chain.outputs}
    times = {name for name, kind in kinds.items() if kind.type == "timestamp"}
    count = 0 if job_spec.saved_fit else len(fitted)
    partly = job_spec.histories and any(one.estimated_bytes > limits.SAMPLE_BYTES for one in job_spec.sources)
    warnings = [*plan.warnings, *trial.warnings, *["The windows see only the sampled events."] * bool(partly)]
    return Preview(raw, pa.table(columns), sources, times, count, warnings)


def sampled_rows(job_spec: JobSpec) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """The sampled rows that a job would keep, and those of them that it would fit on."""
    batch, selection, derived = job_spec.source.sample, job_spec.selection, job_spec.derived
    if selection.cross_row_types:  # these need all rows that there are
        batch = _with_cross_row_columns(derived.added(derived.columns, Tables(), batch), job_spec)
    if len(batch) > MAX_FITTED_ROWS:  # the first rows, to show, and an even spread of the others
        half = MAX_FITTED_ROWS // 2
        batch = batch.take(np.concatenate([np.arange(half), np.linspace(half, len(batch) - 1, half).astype(int)]))
    batch = batch if selection.cross_row_types else derived.added(derived.columns, Tables(), batch)
    batch = selection.optional_labels.flagged(batch, lambda name: batch[name].is_null())
    none = f"None of the {len(batch):,} sampled rows"
    if not (passes := selection.passes(batch)).any():
        raise TftflowError(f"{none} passes `filter`. Check it.", ("filter",))
    for name in selection.required:
        if not (passes := passes & buffers.flags(batch[name].is_valid())).any():
            raise TftflowError(f"{none} that are kept has a value of the label {name!r}. Check it.", ("label_columns",))
    places, unplaced = selection.assign(batch, None, passes)
    if not (passes := passes & (places >= 0)).any():
        raise TftflowError(f"{none} is in a split{''.join(f': {one.reason}' for one in unplaced[:1])}.", ("splits",))
    is_fitted = passes & np.isin(places, [selection.split_names.index(name) for name in selection.analyze])
    fitted = batch.filter(is_fitted if is_fitted.any() else passes)
    split = next(iter(selection.analyze), "")
    return batch.filter(passes), selection.random_draws.added(fitted, split, [("", np.arange(len(fitted)))])


def _with_cross_row_columns(batch: pa.RecordBatch, job_spec: JobSpec) -> pa.RecordBatch:
    """As if the sample were the whole input."""
    selection = job_spec.selection
    batch, own_events = _beside_other_days(batch, job_spec)
    if last := selection.last:
        numbered = batch.append_column(ROW, pa.array(np.arange(len(batch))))
        late, splits = late_rows([numbered.filter(selection.passes(batch))], *last), np.zeros(len(batch), np.int64)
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
    """The rows that repeat no other, and the events of each history of the input's own rows."""
    dedup, shared = job_spec.selection.dedup, job_spec.shared_columns
    names = [plan.history.name for plan in job_spec.histories]
    if shared is None:
        batch = first_of_each(batch, dedup)
        return batch, dict.fromkeys(names, batch)
    rows, others = shared.conformed(_numbered(batch)), []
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
    """The input's rows, and the sampled rows of these days that are not their copies."""
    others = [rows[:0]]
    for place, sample in days.samples().items():
        sample = days.derived.added(days.derived.columns, Tables(), sample)
        is_bad = np.zeros(len(sample), bool)
        for label in days.selection.required:
            is_bad |= days.selection.passes(sample) & buffers.flags(sample[label].is_null())
        days_rows = shared.conformed(_numbered(sample.filter(~is_bad)), place)
        if place == Place.UNKNOWN:
            comparison, together = days.comparison(matchers), buffers.concat_batches([rows, days_rows])
            together = comparison.reconciled(together, comparison.overlap(together))
            rows, days_rows = input_rows(together), other_rows(together)
        others.append(days_rows)
    return rows, buffers.concat_batches(others)


def _numbered(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.append_column(ROW, pa.array(np.arange(len(batch)))).append_column(KEPT, pa.repeat(True, len(batch)))


def _try(job_spec: JobSpec, fitted: pa.RecordBatch, shown: pa.RecordBatch) -> Trial:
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
