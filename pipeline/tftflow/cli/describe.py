"""The plan before a job, and the summary after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tftflow.cli.terminal import Terminal
from tftflow.columns.kinds import Column
from tftflow.errors import listed
from tftflow.features.recipe.derived import Derived
from tftflow.features.recipe.recipe import Chain
from tftflow.input.source import Source
from tftflow.output.layout import REPORT
from tftflow.output.manifest import Manifest
from tftflow.plan.histories import HistoryPlan
from tftflow.plan.job_spec import JobSpec, Plan
from tftflow.report.text import verdict
from tftflow.system import storage

_MOST_COLUMNS = 60
_MOST_WARNINGS = 20


def print_plan(plan: Plan, out: Terminal, most_columns: int | None = _MOST_COLUMNS) -> None:
    job_spec, settings = plan.job_spec, plan.settings
    if job_spec is None:
        out.say(f"{settings.output.path} already holds a finished result, and --overwrite=skip accepts it.")
        return
    files = job_spec.source.files
    named = files[0].name if len(files) == 1 else f"{len(files):,} {'tables' if job_spec.source.tables else 'files'}"
    out.say(f"Input: {named}, {_size(sum(file.size for file in files))}", "bold")
    print_query_bytes(job_spec.source, out)
    for line in [*job_spec.source.read_spec.describe(), *job_spec.source.notes]:
        out.say(f"  {line}")
    columns = [(c.name, str(c), _tensor(c), c.reason) for c in job_spec.source.read_spec.columns]
    _table(out, ("column", "type", "tensor", "why"), columns, most_columns)
    if job_spec.recipe and not job_spec.source.read_spec.schema:
        out.say("  A config's steps take every column as sparse, so that any cell may be missing.")
    _print_derived(job_spec.derived, out, most_columns)
    _print_histories(job_spec.histories, out)
    for days in job_spec.other_days:
        readers = ", ".join(days.histories) or "dedup"
        out.say(f"Other days, for {readers}: {listed([file.name for file in days.source.files], 3)}")
    _print_preprocessing(plan, job_spec, out, most_columns)
    fitted = f"; fitted on {', '.join(job_spec.selection.analyze)}" if job_spec.selection.analyze else ""
    shards = job_spec.shards
    rows = "no rows" if settings.mode == "analyze" else f"{shards.format}, compression {shards.compression}"
    out.say(f"Output: {settings.output.path or 'not given'}", "bold")
    out.say(f"  {rows}; splits {', '.join(job_spec.selection.split_names)}{fitted}")
    for entry in settings.filter:
        if isinstance(entry, str):
            out.say(f"  Only rows where {entry}")
    if sample := settings.sample:
        rows = " ".join(["rows", *[f"of {', '.join(sample.splits)}"] * bool(sample.splits)])
        where, weight = f" where {sample.where}" * bool(sample.where), f"; weight {sample.weight}" * bool(sample.weight)
        out.say(f"  Sampled: {100 * sample.fraction:g}% of the {rows}{where}{weight}")
    if settings.dedup:
        out.say(f"  Only the first row of each {', '.join(settings.dedup)}")
    if last := settings.splits.last:
        counts = ", ".join(f"{count:,} for {name}" for name, count in last.items())
        out.say(f"  The last rows of each {', '.join(settings.splits.by)} by {settings.splits.time}: {counts}")
    if settings.weight:
        out.say(f"  Weights: {settings.weight}, written as {settings.weight_name}")
    if settings.output.shuffle:
        out.say("  Shuffled")
    for check in settings.checks:
        out.say(f"  {'Warns' if check.action == 'warn' else 'Fails'} unless {check}")
    _warn(out, plan.warnings)


def print_query_bytes(source: Source, out: Terminal) -> None:
    if sizes := [table.query_bytes for table in source.tables if table.query_bytes is not None]:
        out.say(f"  The query reads {_size(sum(sizes))} in BigQuery, each time that it runs.")


def _print_derived(derived: Derived, out: Terminal, most: int | None) -> None:
    for name, lookup in derived.lookups.items():
        origin = "as it was fitted" if lookup.is_fitted else f"from {listed([file.path for file in lookup.files], 3)}"
        out.say(f"Lookup {name}: {lookup.rows:,} rows {origin}", "bold")
    if columns := derived.visible.values():
        out.say(f"Derived columns: {len(columns):,}", "bold")
        _table(out, ("column", "type", "how"), [(one.name, str(one), one.reason) for one in columns], most)


def _print_histories(plans: Sequence[HistoryPlan], out: Terminal) -> None:
    for plan in plans:
        history = plan.history
        events = listed([file.name for file in plan.files.files], 3) if plan.files else "the input's own rows"
        out.say(f"History {history.name}: {events}", "bold")
        known = f", and known by then at {history.known_at}" * bool(history.known_at)
        out.say(
            f"  By {', '.join(history.by)}, {'up to' if history.includes_ties else 'before'} {history.row_time}{known}"
        )
        longest = max((view.window for view in history.views), key=lambda window: window.micros or 0).within
        reach = [f"within {longest}"] * bool(longest) + [f"among the last {history.last}"] * bool(history.last)
        out.say(f"  Serving needs {', '.join(history.columns)} of the events {' or '.join(reach)}")


def _print_preprocessing(plan: Plan, job_spec: JobSpec, out: Terminal, most: int | None) -> None:
    labels = plan.settings.label_columns
    if job_spec.recipe:
        passes = max(job_spec.recipe.passes, 1)
        out.say(f"Features: {len(job_spec.recipe.chains):,}, fitted in {passes} pass{'es' * (passes > 1)}", "bold")
        rows = [
            (
                ", ".join(chain.outputs) + " (label)" * chain.is_label,
                str(chain.kinds[-1][0]),
                " > ".join([_sources(chain)] * (chain.sources != (chain.name,)) + [*map(str, chain.steps)])
                or "unchanged",
            )
            for chain in job_spec.recipe.chains.values()
        ]
        _table(out, ("feature", "type", "steps"), rows, most)
    elif job_spec.code:
        where = f" in {job_spec.code.path}" if job_spec.code.path else ""
        out.say(f"Preprocessing: {job_spec.code.name}{where}", "bold")
        if trace := job_spec.trace:
            count, passes = len(trace.analyzers), max(len(trace.outline.passes), 1)
            out.say(f"  {count:,} analyzer{'s' * (count != 1)}, fitted in {passes} pass{'es' * (passes > 1)}")
            for own in (analyzer for analyzer in trace.analyzers.values() if analyzer.is_own):
                out.say(f"  {own.title} is Beam code of your own, so Beam runs it as you wrote it. That is slower.")
    elif job_spec.saved_fit:
        out.say(f"Applying: {plan.settings.model or job_spec.saved_fit.folder}", "bold")
        if export := job_spec.saved_fit.export:
            out.say(f"  A model ({export[1].format}) that gives {listed(export[1].outputs)}")
        for name in labels:
            if name not in job_spec.derived.kinds:
                out.say(f"  The label {name!r} is absent, so its outputs are left out.")
    if job_spec.kept.folder:
        out.say(f"  Tokens keep their ids from {job_spec.kept.folder}")
    if plan.settings.keep:
        out.say(f"  Kept unchanged: {', '.join(plan.settings.keep)}")
    if job_spec.shards.output_format.holds_examples and (decimal := sorted(job_spec.shards.text_columns)):
        out.say(f"  Kept as decimal text, since an Example's float would lose digits: {', '.join(decimal)}")


def _sources(chain: Chain) -> str:
    return ", ".join("feature " * (place in chain.features) + name for place, name in enumerate(chain.sources))


def print_summary(manifest: Manifest, plan: Plan, seconds: float, out: Terminal) -> None:
    if manifest.run_id != plan.run_id:
        out.say(f"Another run published to {plan.staging.output} meanwhile, and its result stands.")
        return
    _warn(out, [warning for warning in manifest.warnings if warning not in plan.warnings])
    rows, output = manifest.rows, plan.staging.output
    out.say(f"Done in {seconds:.1f} s: {output}", "bold green")
    written = "usable" if manifest.mode == "analyze" else "written"
    out.say(
        f"  {rows.read:,} rows read = {rows.written:,} {written} "
        f"+ {rows.rejected:,} rejected + {rows.filtered:,} filtered"
    )
    for name, split in manifest.splits.items():
        files = f" in {len(split.files):,} file{'s' * (len(split.files) > 1)}" if split.files else ""
        out.say(f"  {name}: {split.rows:,} rows{files}")
    for name, lookup in manifest.lookups.items():
        out.say(f"  Lookup {name}: {lookup.matched:.1%} of the rows matched")
    if checks := Counter(map(verdict, manifest.checks)):
        out.say(f"  Checks: {', '.join(f'{count:,} {name}' for name, count in checks.items())}")
    if cache := manifest.cache:
        out.say(f"  Cache: {cache.files_reused:,} files reused, {cache.files_read:,} read")
    out.say(f"  Report: {storage.join(output, REPORT)}")


def _table(out: Terminal, header: Sequence[str], rows: Sequence[Sequence[str]], most: int | None) -> None:
    out.table(header, rows[:most])
    if most and len(rows) > most:
        out.say(f"  and {len(rows) - most:,} more; `tftflow check` lists them all")


def _warn(out: Terminal, warnings: Sequence[str]) -> None:
    for warning in warnings[:_MOST_WARNINGS]:
        out.warn(warning)
    if len(warnings) > _MOST_WARNINGS:
        out.warn(f"and {len(warnings) - _MOST_WARNINGS:,} more, in the report and the manifest.")


def _tensor(column: Column) -> str:
    return f"dense [{', '.join(map(str, ('batch', *column.shape)))}]" if column.tensor == "dense" else column.tensor


def _size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
