"""`tftflow init`: a config that runs as it is, with comments on the columns that want a second look."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from tftflow.plan.default_features import identifier_columns, row_number_columns
from tftflow.plan.refusals import check_settings
from tftflow.report.statistics.proposals import proposed_checks
from tftflow.report.text import inert

_FREE_TEXT_WORDS = 4
_DROPPED = {
    "an id": "looks like an id. To have it written unchanged, move it to `keep`.",
    "a code": "looks like a code. To learn from it, take it out of `drop` and make it a string in `types`.",
}


def starter_config(request: Request) -> str:
    raise_all([*request.problems, *check_settings(request.settings, needs_output=False)])
    today = request.run.run_date or datetime.datetime.now(datetime.UTC).date()
    settings = expand_paths(request.settings, Placeholders(today, "init"), [])
    labels = settings.label_columns
    source = inspect_input(settings.input, user_code=False)
    parser = StepParser({column.name: column for column in source.read_spec.columns}, [])
    check_lists(settings, parser)
    raise_all(parser.errors)

    row_numbers = [name for name in row_number_columns(source) if name not in labels]
    features = [name for name in source.read_spec.names if name not in (*labels, *row_numbers)]
    dropped = identifier_columns(source, features)
    if len(dropped) == len(features):  # A config must have something to write.
        dropped = {}
    input_keys = request.settings.input.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"types"})
    lines = [
        "# Run it with: tftflow run --config=THIS_FILE --output=FOLDER",
        f"# From a sample of {source.sample.num_rows:,} rows.",
        *(f"# {inert(line)}" for line in [*source.read_spec.describe(), *source.notes, *source.warnings]),
        "input:",
        *(f"  {key}: {_flow(value)}" for key, value in input_keys.items()),
        *(() if settings.input.schema_file else _type_lines(source.read_spec.columns, settings.input.types)),
        "",
        "# splits: {ratios: {train: 8, eval: 2}}",
        f"label_columns: {_flow(list(labels))}",
        *_label_filter(source, labels),
        "keep: []  # written unchanged; take such a column out of `features`",
        *(f"# {inert(_flow(name))} {_DROPPED[kind]}" for name, kind in dropped.items()),
        f"drop: {_flow(list(dropped))}  # a column that is in no list gets the default steps",
        "",
        "# What the sample is like. Take the # off those that every input must pass.",
        "# checks:",
        *(f"#   - {_flow(check)}" for check in proposed_checks(source)),
        "",
        "features:",
        *_feature_lines(source, labels, row_numbers, dropped),
    ]
    return "\n".join(lines) + "\n"


def _type_lines(columns: Sequence[Column], given_types: Mapping[str, str]) -> Iterator[str]:
    types = {column.name: column.type for column in columns if column.type != "float"} | dict(given_types)
    yield f"  types:{'' if types else ' {}'}  # int, float, double, bool, string or timestamp"
    yield from (f"    {_flow(name)}: {kind}" for name, kind in types.items())
    if floats := [column.name for column in columns if column.name not in types]:
        yield f"  # Floats, and doubles where a feature needs that: {inert(listed(floats))}."
    if ints := [column.name for column in columns if column.type == "int"]:
        yield f"  # Taken for ints, as the sample has only whole numbers in them: {inert(listed(ints))}."
        yield "  # A fraction would make a bad row, so change to float or double those that can have one."


def _feature_lines(
    source: Source, labels: Collection[str], row_numbers: Collection[str], dropped: Collection[str]
) -> Iterator[str]:
    for column in source.read_spec.columns:
        name, group = _flow(column.name), default_group(column)
        if column.name in labels:
            yield f"  {name}: {_flow(LABEL_STEPS.get(group, []))}"
        elif column.name in row_numbers:
            yield f"  # {name} looks like row numbers, so it is no feature unless it is named here."
        elif column.name not in dropped:
            if hint := _hint(column, source.sample[column.name]):
                yield f"  # {hint}"
            yield f"  {name}: {_flow(DEFAULT_STEPS[group])}"


def _label_filter(source: Source, labels: Sequence[str]) -> Iterator[str]:
    """Without this filter, the sampled rows that have no label would be bad rows."""
    if rules := [{"column": name, "op": "present"} for name in labels if source.sample[name].null_count]:
        yield f"filter: {_flow(rules)}  # leaves out the rows that have no label"


class _Dumper(yaml.SafeDumper):
    """Quotes all text but plain words, so that no name of a column can be taken for YAML."""

    def represent_str(self, text: str) -> yaml.ScalarNode:
        is_plain = re.fullmatch(r"[^\W\d]\w*", text) is not None
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _flow(value: Any) -> str:
    """Returns the value as YAML on one line."""
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=2**31, sort_keys=False)
    return text.strip()[1:-1]


def _hint(column: Column, cells: pa.Array) -> str | None:
    """Returns advice for a column whose default steps are unlikely to be what the user wants."""
    present = cells.drop_null()
    if not len(present):
        return "Wholly missing in the sample: consider `drop`."
    if not column.is_scalar:
        return None
    distinct = pc.count_distinct(present).as_py()
    if distinct == 1 and len(present) > 1:
        return "Constant in the sample: consider `drop`."
    if column.type == "timestamp":
        return (
            "A date. For its cycles, add a feature with steps such as {date_part: {part: day_of_week, cyclic: true}}."
        )
    if column.type == "int" and 10**9 <= pc.min(present).as_py() <= pc.max(present).as_py() < 2**31:
        return "Perhaps a date in epoch seconds: consider the type `timestamp`, and `date_part`."
    if column.type != "string":
        return None
    words = pc.mean(pc.count_substring(present, " ")).as_py() + 1
    if words >= _FREE_TEXT_WORDS and distinct > len(present) / 2:
        return "Likely free text: consider [lower, split, {compute_and_apply_vocabulary: {top_k: 20000}}, tfidf]."
    if is_nearly_all_distinct(distinct, len(present)):
        return f"Likely an id ({distinct:,} distinct in {len(present):,}): consider `keep`, `drop` or `hash_strings`."
    return None
