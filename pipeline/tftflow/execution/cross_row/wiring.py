"""Sets the cross-row stage up from a job's plan, so that the workers get only the parts of it that they need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import apache_beam as beam

from tftflow.config.settings import Settings
from tftflow.execution.cross_row.scan import Scanner
from tftflow.execution.cross_row.shuffle import Shuffle
from tftflow.execution.cross_row.stage import CrossRowResults, DayFiles, Files
from tftflow.execution.cross_row.windows import HistorySpec
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.input.selection import Selection
from tftflow.input.series import Place, days_without_files
from tftflow.input.source import Source
from tftflow.output.saved_histories import fitted_coverage
from tftflow.plan.histories import HistoryPlan
from tftflow.plan.job_spec import JobSpec

FindBlocks = Callable[[str, Source, set[str]], beam.PCollection]  # from a label, the files and the columns to fetch


def cross_row_stage(
    job_spec: JobSpec,
    settings: Settings,
    spec: PassSpec,
    shuffle: Shuffle,
    find_blocks: FindBlocks,
    fit: beam.PCollection | None,
) -> beam.PTransform:
    """Returns the stage for this job, as `CrossRowResults` describes it."""
    names = tuple(job_spec.cross_row_columns)
    scanner = Scanner(spec, spec.read_spec, spec.selection, spec.derived, names, job_spec.shared_columns)
    other_days = [_day_files(job_spec, number, scanner, find_blocks) for number in range(len(job_spec.other_days))]
    histories = [
        (_history_spec(plan, job_spec, settings), _event_table(plan, spec, find_blocks)) for plan in job_spec.histories
    ]
    return CrossRowResults(scanner, shuffle, other_days, histories, fit)


def _day_files(job_spec: JobSpec, number: int, input_scanner: Scanner, find_blocks: FindBlocks) -> DayFiles:
    days = job_spec.other_days[number]
    read_spec = days.source.read_spec
    scanner = replace(input_scanner, read_spec=read_spec, selection=days.selection, derived=days.derived)
    files = {}
    for place in Place:
        source = days.at(place)
        if source.files:
            blocks = find_blocks(f"Read other days {number} {place.value}", source, set(read_spec.needed))
            files[place] = Files(blocks, replace(scanner, place=place))
    return DayFiles(days.histories, files, days.comparison([plan.matcher for plan in job_spec.histories]))


def _event_table(plan: HistoryPlan, spec: PassSpec, find_blocks: FindBlocks) -> Files | None:
    """Returns None if the history's events are the input's own rows."""
    if not plan.files:
        return None
    read_spec = plan.files.read_spec
    blocks = find_blocks(f"Read events of {plan.history.name}", plan.files, set(read_spec.needed))
    return Files(blocks, Scanner(spec, read_spec, Selection(), plan.derived, tuple(plan.matcher.event_columns)))


def _history_spec(plan: HistoryPlan, job_spec: JobSpec, settings: Settings) -> HistorySpec:
    coverage = None
    if plan.fitted and not plan.is_complete:
        paths = (file.path for source in _event_sources(plan, job_spec) for file in source.files)
        coverage = fitted_coverage(plan.fitted, days_without_files(paths))
    return HistorySpec(
        matcher=plan.matcher,
        is_complete=plan.is_complete,
        is_fitted=plan.fitted is not None,
        coverage=coverage,
        max_bad_rows=settings.input.max_bad_rows,
    )


def _event_sources(plan: HistoryPlan, job_spec: JobSpec) -> list[Source]:
    if plan.files:
        return [plan.files]
    return [job_spec.source, *(days.source for days in job_spec.other_days if plan.history.name in days.histories)]
