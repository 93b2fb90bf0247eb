"""The plan before a job, and the summary after it."""

from __future__ import annotations

from collections.abc import Sequence

from tftflow import storage
from tftflow.cli.terminal import Terminal
from tftflow.config.step_types import Kind
from tftflow.data.columns import Column
from tftflow.job.plan import Plan, Work
from tftflow.results.manifest import Manifest

_MOST_COLUMNS = 60
_MOST_WARNINGS = 20


def print_plan(plan: Plan, out: Terminal, most_columns: int | None = _MOST_COLUMNS) -> None:
    work, settings = plan.work, plan.settings
    if work is None:
        out.say(f"{settings.output.path} already holds a finished result, and --overwrite=skip accepts it.")
        return
    files = work.source.files
    named = files[0].path if len(files) == 1 else f"{len(files):,} files"
    out.say(f"Input: {named}, {_size(sum(file.size for file in files))}", "bold")
    for line in [*work.source.reading.describe(), *work.source.notes]:
        out.say(f"  {line}")
    columns = [(c.name, str(Kind(c.type, c.shape)), _tensor(c), c.reason) for c in work.source.reading.columns]
    _table(out, ("column", "type", "tensor", "why"), columns, most_columns)
    if work.recipe and not work.source.reading.schema:
        out.say("  A config's steps take every column as sparse, so that any cell may be missing.")
    _print_preprocessing(plan, work, out, most_columns)
    fitted = f"; fitted on {', '.join(work.selection.analyze)}" if work.selection.analyze else ""
    rows = f"{work.shards.format}, compression {work.shards.compression}" if settings.mode != "analyze" else "no rows"
    out.say(f"Output: {settings.output.path or 'not given'}", "bold")
    out.say(f"  {rows}; splits {', '.join(work.selection.split_names)}{fitted}")
    _warn(out, plan.warnings)


def _print_preprocessing(plan: Plan, work: Work, out: Terminal, most: int | None) -> None:
    labels = plan.settings.label_columns
    if work.recipe:
        passes = max(work.recipe.passes, 1)
        out.say(f"Features: {len(work.recipe.chains):,}, fitted in {passes} pass{'es' * (passes > 1)}", "bold")
        rows = [
            (
                ", ".join(chain.outputs) + " (label)" * any(name in labels for name in chain.inputs),
                str(chain.kinds[-1][0]),
                " > ".join([", ".join(chain.sources)] * (chain.sources != (chain.name,)) + [*map(str, chain.steps)])
                or "unchanged",
            )
            for chain in work.recipe.chains.values()
        ]
        _table(out, ("feature", "type", "steps"), rows, most)
    elif work.code:
        where = f" in {storage.join(work.code.root, work.code.sources[0][0])}" if work.code.sources else ""
        out.say(f"Preprocessing: {work.code.name}{where}", "bold")
    elif work.earlier:
        out.say(f"Applying: {work.earlier.folder}", "bold")
        for name in labels:
            if name not in work.source.reading.names:
                out.say(f"  The label {name!r} is absent, so its outputs are left out.")
    if plan.settings.keep:
        out.say(f"  Kept unchanged: {', '.join(plan.settings.keep)}")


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
    out.say(f"  Report: {storage.join(output, 'report.html')}")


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
