"""What a run in transform mode takes over from the fit, and what it does without when the labels are absent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tftflow.columns.inference.precision import AllBut
from tftflow.columns.schema import raw_schema, schema_columns
from tftflow.config.settings import BALANCED, CheckSettings, DriftSettings, FilterRule, InputSettings, Settings
from tftflow.errors import TftflowError, listed
from tftflow.features.recipe.config_lineage import named_columns
from tftflow.features.recipe.derived import checked_columns, column_lineage, matched_column
from tftflow.features.recipe.lineage import Lineage
from tftflow.features.recipe.lookups import Lookup
from tftflow.input.randomness import condition_column
from tftflow.input.source import Source, Uses, inspect_input
from tftflow.plan.histories import inherited_histories
from tftflow.plan.saved_fit import SavedFit


def inheriting(settings: Settings, saved_fit: SavedFit, warnings: list[str]) -> Settings:
    computed = saved_fit.manifest.computed if saved_fit.manifest else {}
    if changed := [name for name, text in settings.columns.items() if computed.get(name, text) != text]:
        warnings.append(f"{listed(changed)} is computed as in the fit, not as in this config. Fit again to change it.")
    inherited: dict[str, object] = {
        "label_columns": settings.label_columns or saved_fit.labels,
        "keep": settings.keep or saved_fit.keep,
    }
    unused: dict[str, object] = {"drop": (), "features": {}, "defaults": {}}
    guards = _guards(settings, saved_fit.manifest.config) if saved_fit.manifest else {}
    if saved_fit.manifest:
        inherited["dedup"] = (
            settings.dedup
            if "dedup" in settings.model_fields_set
            else tuple(saved_fit.manifest.config.get("dedup", ()))
        )
    fitted = saved_fit.manifest.history if saved_fit.manifest else {}
    unread = saved_fit.manifest.config.get("history", {}).keys() - fitted.keys() if saved_fit.manifest else ()
    given = {name: one for name, one in settings.history.items() if name not in unread}
    inherited["history"] = inherited_histories(given, fitted)
    return settings.model_copy(update={**inherited, **guards, **unused, "columns": settings.columns | computed})


def _guards(settings: Settings, fitted: Mapping[str, Any]) -> dict[str, object]:
    """What the fit said the data must be like, unless this run says otherwise."""
    checks = tuple(map(CheckSettings.model_validate, fitted.get("checks", ())))
    drift = DriftSettings.model_validate(fitted["drift"])
    own = {key: getattr(settings.drift, key) for key in settings.drift.model_fields_set}
    return {
        "checks": settings.checks if "checks" in settings.model_fields_set else checks,
        "drift": drift.model_copy(update=own | {"columns": drift.columns | settings.drift.columns}),
        "input": _input_like_fit(settings.input, fitted.get("input", {})),
    }


def _input_like_fit(given: InputSettings, fitted: Mapping[str, Any]) -> InputSettings:
    inherited: dict[str, object] = {}
    if "absent_columns" in fitted and "absent_columns" not in given.model_fields_set:
        inherited["absent_columns"] = fitted["absent_columns"]
    # `total_row: true` is not inherited, since it would drop the last row of a file that has no total.
    if given.csv.total_row is None and fitted.get("csv", {}).get("total_row") is False:
        inherited["csv"] = given.csv.model_copy(update={"total_row": False})
    return given.model_copy(update=inherited)


def inspect_like_fit(settings: Settings, lookups: Mapping[str, Lookup], saved_fit: SavedFit, uses: Uses) -> Source:
    manifest, fitted = saved_fit.manifest, saved_fit.read_spec
    if manifest is None or fitted is None:
        given = settings.input.model_copy(update={"schema_file": settings.input.schema_file or saved_fit.schema_file()})
        return inspect_input(given, user_code=True, optional=settings.label_columns, uses=uses)
    needed = {*manifest.input_names, *named_columns(settings, lookups)}
    late = filled_later(settings, lookups, saved_fit)
    labels = _label_columns(settings, lookups, saved_fit)
    # Rows to score may get their labels later, so whether a label is written must not depend on the sampled rows.
    may_be_empty = set(labels) if settings.mode == "predict" else set()
    for history in manifest.history.values():
        if history.own:
            needed |= set(history.columns)
            # An empty column says that nothing is known yet, whereas an absent one says nothing.
            may_be_empty |= late.intersection(history.columns) - labels
    optional = [name for name in fitted.names if name not in needed or name in late]
    uses = replace(uses, named=needed, may_be_empty=frozenset(may_be_empty))
    return inspect_input(
        settings.input, user_code=False, inherited=fitted, optional=optional, unused=AllBut(needed), uses=uses
    )


def filled_later(settings: Settings, lookups: Mapping[str, Lookup], saved_fit: SavedFit) -> set[str]:
    """The columns that new rows may lack, since their values become known only later and no request has them."""
    served = saved_fit.feature_sources
    late = _label_columns(settings, lookups, saved_fit)
    late |= set(column_lineage(settings, lookups).columns_behind(filter(None, [settings.weight]))) - served
    if manifest := saved_fit.manifest:
        needed = {*manifest.input_names, *named_columns(settings, lookups)}
        for history in manifest.history.values():
            if history.own and history.known_at:
                late |= (set(history.columns) - needed | {history.known_at}) - served
    return late


def _label_columns(settings: Settings, lookups: Mapping[str, Lookup], saved_fit: SavedFit) -> set[str]:
    behind = set(column_lineage(settings, lookups).columns_behind(settings.label_columns))
    return {*settings.label_columns, *(behind - saved_fit.feature_sources)}


def without_absent(
    settings: Settings, lookups: Mapping[str, Lookup], saved_fit: SavedFit, source: Source, warnings: list[str]
) -> tuple[Settings, dict[str, Lookup], set[str]]:
    """Without the columns that the fit had and this input lacks, and all that is made from them, which it returns."""
    fitted, lineage = saved_fit.read_spec, column_lineage(settings, lookups)
    had = fitted.columns if fitted else schema_columns(raw_schema(source.read_spec))
    lacking = {column.name for column in had} - set(source.read_spec.names)
    lost = _lost_earlier(saved_fit, lineage)
    if ignored := [name for name in source.read_spec.ignored if name in lost]:
        warnings.append(
            f"{listed(ignored)} is not read, and so no label is made from it, since {saved_fit.folder} comes from a "
            "run on input without it. Start from the run that fitted."
        )
    lacking |= lost
    absent = lineage.columns_made_from(lacking)

    def is_skipped(rule: FilterRule | str) -> bool:
        return (condition_column(rule) if isinstance(rule, str) else rule.column) in absent

    for rule in filter(is_skipped, settings.filter):
        what = repr(rule) if isinstance(rule, str) else f"on the label {rule.column!r}"
        values = "the label" if isinstance(rule, str) else "it"
        warnings.append(f"The filter {what} is skipped, since the input has no values of {values}.")
    for check in settings.checks:
        read = lineage.columns_behind(checked_columns(check))
        if gone := sorted(lacking.intersection(read)):
            warnings.append(f"The check {str(check)!r} is skipped, since the input has no values of {listed(gone)}.")
    sample = settings.sample
    if sample and sample.where and condition_column(sample.where) in absent:
        warnings.append(f"`sample` is skipped, since the input has no values for {sample.where!r}.")
        sample = None
    weighed = settings.label_columns if settings.weight == BALANCED else [settings.weight]
    changes = {
        "weight": None if absent.intersection(weighed) else settings.weight,
        "sample": sample,
        "keep": tuple(name for name in settings.keep if name not in absent),
        "filter": tuple(rule for rule in settings.filter if not is_skipped(rule)),
        "columns": {name: text for name, text in settings.columns.items() if name not in absent},
    }
    joined = {name: lookup for name, lookup in lookups.items() if matched_column(name) not in absent}
    return settings.model_copy(update=changes), joined, absent


def _lost_earlier(saved_fit: SavedFit, lineage: Lineage) -> set[str]:
    """For an output of transform mode: the columns that its labels and checks read, but that its input lacked."""
    manifest, read_spec = saved_fit.manifest, saved_fit.read_spec
    if manifest is None or read_spec is None or manifest.mode != "transform":
        return set()
    checks = [CheckSettings.model_validate(check) for check in manifest.config.get("checks", ())]
    named = [*saved_fit.labels, *(name for check in checks for name in checked_columns(check))]
    conditions = column_lineage(Settings(checks=tuple(checks)), {}).computed
    lineage = replace(lineage, computed={**conditions, **lineage.computed})
    return set(lineage.columns_behind(named)).difference(lineage.derived, read_spec.names)


def kept_over_outputs(settings: Settings, saved_fit: SavedFit) -> Iterator[TftflowError]:
    outputs = saved_fit.outputs()
    for index, name in enumerate(settings.keep):
        if name in outputs:
            yield TftflowError(
                f"two outputs are named {name!r}: the kept column, and a feature of {saved_fit.folder}. "
                "Take it out of `keep`, or fit again with another name for the feature.",
                ("keep", index),
            )
