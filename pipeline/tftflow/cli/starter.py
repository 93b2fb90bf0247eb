"""`tftflow init`: a config that runs as it is, with comments on the columns that want a second look."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from tftflow.columns.kinds import Column
from tftflow.config.paths import Placeholders, expand_paths
from tftflow.config.request import Request
from tftflow.errors import listed, raise_all
from tftflow.features.recipe.resolution import DEFAULT_STEPS, LABEL_STEPS, check_lists, default_group
from tftflow.features.recipe.step_lists import StepParser
from tftflow.features.summaries.vocabulary import is_nearly_all_distinct
from tftflow.input.source import Source, inspect_input
from tftflow.plan.refusals import check_settings
from tftflow.report.statistics.proposals import proposed_checks
from tftflow.report.text import inert

_ENOUGH_TO_TELL = 20
_FREE_TEXT_WORDS = 4
_ID_NAME = re.compile(r"(^|[^a-z])(id|key|uuid|guid|code|number|no)$", re.IGNORECASE)


def starter_config(request: Request) -> str:
    raise_all([*request.problems, *check_settings(request.settings, needs_output=False)])
    today = request.run.run_date or datetime.datetime.now(datetime.UTC).date()
    settings = expand_paths(request.settings, Placeholders(today, "init"), [])
    source = inspect_input(settings.input, user_code=False)
    columns = source.read_spec.columns
    parser = StepParser({column.name: column for column in columns}, [])
    check_lists(settings, parser)
    raise_all(parser.errors)

    given = request.settings.input.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"types"})
    lines = [
        "# Run it with: tftflow run --config=THIS_FILE --output=FOLDER",
        f"# From a sample of {source.sample.num_rows:,} rows.",
        *(f"# {inert(line)}" for line in [*source.read_spec.describe(), *source.notes, *source.warnings]),
        "input:",
        *(f"  {key}: {_flow(value)}" for key, value in given.items()),
    ]
    if not settings.input.schema_file:
        types = {one.name: one.type for one in columns if one.type != "float"} | settings.input.types
        lines.append(f"  types:{'' if types else ' {}'}  # int, float, double, bool, string or timestamp")
        lines += [f"    {_flow(name)}: {kind}" for name, kind in types.items()]
        if floats := [column.name for column in columns if column.name not in types]:
            lines.append(f"  # Floats, and doubles where a feature needs that: {inert(listed(floats))}.")
        if ints := [column.name for column in columns if column.type == "int"]:
            lines.append(f"  # Taken for ints, as the sample has only whole numbers in them: {inert(listed(ints))}.")
            lines.append("  # A fraction would make a bad row, so change to float or double those that can have one.")
    lines += [
        "",
        "# splits: {ratios: {train: 8, eval: 2}}",
        f"label_columns: {_flow(list(settings.label_columns))}",
        *_label_filter(source, settings.label_columns),
        "keep: []  # written unchanged; take such a column out of `features`",
        "drop: []  # likewise: a column that is in no list gets the default steps",
        "",
        "# What the sample is like. Take the # off those that every input must pass.",
        "# checks:",
        *(f"#   - {_flow(check)}" for check in proposed_checks(source)),
        "",
        "features:",
    ]
    for column in columns:
        name, group = _flow(column.name), default_group(column)
        if column.name in settings.label_columns:
            lines.append(f"  {name}: {_flow(LABEL_STEPS.get(group, []))}")
        elif column.name == source.row_numbers:
            lines.append(f"  # {name} looks like row numbers, so it is no feature unless it is named here.")
        else:
            lines += [f"  # {hint}" for hint in _hints(column, source.sample.column(column.name))]
            lines.append(f"  {name}: {_flow(DEFAULT_STEPS[group])}")
    return "\n".join(lines) + "\n"


def _label_filter(source: Source, labels: Sequence[str]) -> Iterator[str]:
    """Without this filter, the sampled rows that have no label would be bad rows."""
    if rules := [{"column": name, "op": "present"} for name in labels if source.sample[name].null_count]:
        yield f"filter: {_flow(rules)}  # leaves out the rows that have no label"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, text: str) -> yaml.ScalarNode:
        is_plain = re.fullmatch(r"[^\W\d]\w*", text) is not None
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _flow(value: Any) -> str:
    """YAML on one line."""
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=2**31, sort_keys=False)
    return text.strip()[1:-1]


def _hints(column: Column, cells: pa.Array) -> Iterator[str]:
    present = cells.drop_null()
    if not len(present):
        yield "Wholly missing in the sample: consider `drop`."
        return
    if not column.is_scalar:
        return
    distinct = pc.count_distinct(present).as_py()
    is_distinct = is_nearly_all_distinct(distinct, len(present))
    is_serial = distinct == len(present) >= _ENOUGH_TO_TELL
    words = pc.mean(pc.count_substring(present, " ")).as_py() + 1 if column.type == "string" else 0
    if distinct == 1 and len(present) > 1:
        yield "Constant in the sample: consider `drop`."
    elif column.type == "timestamp":
        yield "A date. For its cycles, add a feature with steps such as {date_part: {part: day_of_week, cyclic: true}}."
    elif words >= _FREE_TEXT_WORDS and distinct > len(present) / 2:
        yield "Likely free text: consider [lower, split, {compute_and_apply_vocabulary: {top_k: 20000}}, tfidf]."
    elif (
        column.type == "int"
        and 10**9 <= pc.min(present).as_py() <= pc.max(present).as_py() < 2**31
        and not _is_id(column)
    ):
        yield "Perhaps a date in epoch seconds: consider the type `timestamp`, and `date_part`."
    elif (column.type == "string" and is_distinct) or (column.type == "int" and (_is_id(column) or is_serial)):
        yield f"Likely an id ({distinct:,} distinct in {len(present):,}): consider `keep`, `drop` or `hash_strings`."


def _is_id(column: Column) -> bool:
    return _ID_NAME.search(re.sub(r"(?<=[a-z])I[dD]$", "_id", column.name)) is not None
