"""The input, read as far as the job needs its columns. User code is traced here, since that tells which it needs."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING

from tftflow.columns.inference.precision import AllBut
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.tfxio import tensor_columns
from tftflow.config.settings import Settings
from tftflow.features.recipe.config_lineage import named_columns
from tftflow.features.recipe.derived import column_lineage, plan_derived
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.recipe.needs import needs_of
from tftflow.input.source import Source, Uses, inspect_input
from tftflow.plan.from_fit import inspect_like_fit
from tftflow.plan.mistakes import Mistakes
from tftflow.plan.saved_fit import SavedFit
from tftflow.user_code.code import UserCode

if TYPE_CHECKING:
    from tftflow.transform.tft.tracing import Trace


def inspect_source(
    settings: Settings,
    lookups: dict[str, Lookup],
    saved_fit: SavedFit | None,
    code: UserCode | None,
    mistakes: Mistakes,
    runs_queries: bool,
) -> tuple[Source, Trace | None]:
    """A column that the job does not need may hold anything, and may come and go."""
    named = named_columns(settings, lookups).union(*column_lineage(settings, lookups).derived.values())
    uses = Uses(
        named, bool(settings.splits.ratios and not settings.splits.by), needs_of(settings, lookups, bool(saved_fit))
    )
    uses = replace(uses, runs_queries=runs_queries)
    if saved_fit:
        return inspect_like_fit(settings, lookups, saved_fit, uses), None
    dropped = set(settings.drop) - named
    if not settings.preprocessing.is_user_code:
        unused = AllBut(named) if settings.other_columns == "drop" else dropped
        wanted: Container[str] = () if settings.other_columns == "drop" else AllBut(settings.drop)
        return inspect_input(
            settings.input, user_code=False, unused=unused, uses=replace(uses, used_if_present=wanted)
        ), None
    trace = None

    def unread(read_spec: ReadSpec) -> set[str]:
        """Code that is not traced here is given the benefit of the doubt."""
        nonlocal trace
        trace = mistakes.attempt(lambda: _traced(code, read_spec, settings, lookups)) if code else None
        made_of = tensor_columns(read_spec)
        read = (column for tensor in trace.outline.inputs for column in made_of[tensor]) if trace else ()
        return set(read_spec.names) - {*named, *read}

    source = inspect_input(settings.input, user_code=True, unused=dropped, unread_by_code=unread, uses=uses)
    if trace:
        from tftflow.graph.tf_internals import reload_from_file
        from tftflow.transform.tft.probing import check_batches

        if source.read_spec.schema is None:
            wanted = AllBut(settings.drop) if trace.function.lists_inputs else tuple(sorted(trace.function.sought))
            run = replace(source.read_spec.run, used_if_present=wanted)
            source = replace(source, read_spec=replace(source.read_spec, run=run))
        trace.function.read_spec = source.read_spec  # which by now knows what is unused
        for table in trace.graph.tables:
            reload_from_file(table)
        mistakes.attempt(trace.check_file_names)
        mistakes.attempt(lambda: check_batches(trace, source.sample))
    return source, trace


def _traced(code: UserCode, read_spec: ReadSpec, settings: Settings, lookups: dict[str, Lookup]) -> Trace:
    from tftflow.transform.tft.function import PreprocessingFn
    from tftflow.transform.tft.tracing import Trace

    return Trace(PreprocessingFn(code, read_spec, settings.keep, plan_derived(settings, lookups, read_spec)))
