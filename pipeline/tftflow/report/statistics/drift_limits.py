"""Decides which columns are held to the usual drift limit, which to another, and which to none."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from tftflow.config.settings import DriftSettings
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps import Step
from tftflow.features.steps.missing import Fill
from tftflow.features.steps.other import DatePart
from tftflow.output.manifest import Feature, Manifest

DEFAULT_MAX_DRIFT = 0.1


def usual_limit(configured: float | None) -> float:
    """Returns the config's `drift.max`, or else the default."""
    return DEFAULT_MAX_DRIFT if configured is None else configured


def limits_in(manifest: Manifest) -> dict[str, float | None]:
    """Returns the limit of each column whose drift a run measured. None stands for no limit."""
    drift_settings = manifest.config.get("drift") or {}
    usual = usual_limit(drift_settings.get("max"))
    return {name: manifest.drift_limits.get(name, usual) for name in manifest.drift or ()}


def drifting_inputs(manifest: Manifest, features: Mapping[str, Feature], derived: Derived) -> set[str]:
    """Returns the raw columns whose drift matters, because one of the fit's ``features`` reads them."""
    inputs = set(manifest.input_names)
    for history in manifest.history.values():
        if history.own:  # Its events are rows of the input.
            inputs.update(history.columns)
    inputs -= _only_ordering_events(manifest, features, derived)
    if manifest.mode == "predict":  # There, the rows that already have a label are no fair sample of all.
        inputs -= _sources_of(features, role="label") - _sources_of(features, role="feature")
    return inputs


def _only_ordering_events(manifest: Manifest, features: Mapping[str, Feature], derived: Derived) -> set[str]:
    """Returns the raw columns that only put a history's events in order. To a history, a later time is no drift."""
    ordering: list[str] = []
    for history in manifest.history.values():
        ordering += [*history.time, history.known_at or "", *history.order_by]
    read_by_steps = [column for feature in features.values() for column in feature.columns]
    return set(derived.raw_behind(ordering)) - set(derived.raw_behind(read_by_steps))


def _sources_of(features: Mapping[str, Feature], role: str) -> set[str]:
    return {source for feature in features.values() if feature.role == role for source in feature.sources}


def column_limits(
    settings: DriftSettings, columns: Iterable[str], inputs: Collection[str], calendar_only: Collection[str]
) -> dict[str, float | None]:
    """Returns the limits of those ``columns`` that are not held to the usual one. None stands for no limit.

    The config's limit for a column always holds. Without one, a column has no limit if it is not among the ``inputs``
    that features read, or if it is ``calendar_only``.
    """
    limits: dict[str, float | None] = {}
    for name in columns:
        if name in settings.columns:
            limit = settings.columns[name]
            limits[name] = None if isinstance(limit, str) else limit  # The config turns a limit off with a word.
        elif name not in inputs or name in calendar_only:
            limits[name] = None
    return limits


def read_by_calendar_only(features: Mapping[str, Feature], derived: Derived) -> set[str]:
    """Returns the timestamps of which features see only parts, such as the hour. To those, new dates are no drift."""
    seen_whole = _seen_whole_by_steps(features.values())
    read_by_steps = [column for feature in features.values() for column in feature.columns]
    used = set(derived.lineage.columns_behind([*seen_whole, *read_by_steps]))
    # A derived column comes after those that it reads, so going backwards follows each one to its raw columns.
    for name in reversed(derived.columns):
        if name in used and name in derived.looked_up:
            seen_whole.update(derived.reads[name])
        elif name in seen_whole or (name in used and derived.columns[name].type != "timestamp"):
            from tftflow.features.sql import columns_outside_extract

            seen_whole.update(columns_outside_extract(derived.sql[name]))
    return {name for name, kind in derived.raw.items() if kind.type == "timestamp" and name not in seen_whole}


def _seen_whole_by_steps(features: Iterable[Feature]) -> set[str]:
    """Returns the columns that a step takes as a key, or that a feature reads other than through `date_part`."""
    columns: set[str] = set()
    for feature in features:
        steps = [step for step in map(Step.from_entry, feature.steps) if not isinstance(step, Fill)]
        for step in steps:
            columns.update(step.key_columns)
        if not steps or not isinstance(steps[0], DatePart):
            columns.update(feature.columns)
    return columns
