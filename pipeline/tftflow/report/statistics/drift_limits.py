"""Which columns are held to another drift limit than the usual one, or to none."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from tftflow.config.settings import DriftSettings
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps import Step
from tftflow.features.steps.missing import Fill
from tftflow.features.steps.other import DatePart
from tftflow.output.manifest import Feature, Manifest

DEFAULT_MAX_DRIFT = 0.1


def usual_limit(given: float | None) -> float:
    return DEFAULT_MAX_DRIFT if given is None else given


def limits_in(manifest: Manifest) -> dict[str, float | None]:
    """For each column whose drift was measured."""
    usual = usual_limit((manifest.config.get("drift") or {}).get("max"))
    return {name: manifest.drift_limits.get(name, usual) for name in manifest.drift or ()}


def drifting_inputs(manifest: Manifest, features: Mapping[str, Feature], derived: Derived) -> set[str]:
    """The columns that one of the fit's ``features`` reads. To a history, a later time is no news."""
    entries, read = manifest.history.values(), (name for feature in features.values() for name in feature.columns)
    clocks = derived.raw_behind(
        name for one in entries for name in (*one.time, one.known_at or "", *(one.order_by or ()))
    )
    own = (name for one in entries if one.own for name in one.columns)
    inputs = {*manifest.input_names, *own} - (set(clocks) - set(derived.raw_behind(read)))
    if manifest.mode == "predict":  # where the rows that have a label already are no fair sample of all
        served = {source for feature in features.values() if feature.role == "feature" for source in feature.sources}
        labels = {source for feature in features.values() if feature.role == "label" for source in feature.sources}
        inputs -= labels - served
    return inputs


def own_limits(
    settings: DriftSettings, columns: Iterable[str], inputs: Collection[str], calendar_only: Collection[str]
) -> dict[str, float | None]:
    """``inputs`` are the columns that a feature reads."""
    limits: dict[str, float | None] = {}
    for name in columns:
        if name in settings.columns:
            limits[name] = None if isinstance(limit := settings.columns[name], str) else limit
        elif name not in inputs or name in calendar_only:
            limits[name] = None
    return limits


def read_by_calendar_only(features: Mapping[str, Feature], derived: Derived) -> set[str]:
    """The timestamps of which the features see only parts, such as the hour. New dates are no news to those."""
    whole: set[str] = set()  # the columns of which something sees the whole value
    for feature in features.values():
        steps = [step for step in map(Step.from_entry, feature.steps) if not isinstance(step, Fill)]
        whole.update(key for step in steps for key in step.key_columns)
        whole.update(() if steps and isinstance(steps[0], DatePart) else feature.columns)
    sources = [name for feature in features.values() for name in feature.columns]
    used = set(derived.lineage.columns_behind([*whole, *sources]))
    for name in reversed(derived.columns):
        if name in used and name in derived.looked_up:
            whole.update(derived.reads[name])
        elif name in whole or (name in used and derived.columns[name].type != "timestamp"):
            from tftflow.features.sql import columns_outside_extract

            whole.update(columns_outside_extract(derived.sql[name]))
    return {name for name, kind in derived.raw.items() if kind.type == "timestamp" and name not in whole}
