"""A config's graph of what reads what, and the columns that the config names. No file is opened for either."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tftflow.columns.kinds import HIDDEN
from tftflow.config.settings import Settings
from tftflow.features.recipe.derived import column_lineage
from tftflow.features.recipe.lineage import (
    ColumnNode,
    EventNode,
    FeatureLinks,
    FeatureNode,
    HistoryLinks,
    Lineage,
    Node,
    Via,
    columns_among,
    events_among,
)
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.recipe.step_lists import known_steps


def config_lineage(settings: Settings, lookups: Mapping[str, Lookup]) -> Lineage:
    """``lookups`` are those whose tables have been read. A mistake in a feature is reported when the recipe is made."""
    unopened = {name: tuple(lookup.on) for name, lookup in settings.lookups.items() if name not in lookups}
    lineage = with_histories(replace(column_lineage(settings, lookups), unopened_lookups=unopened), settings)
    features = {name: _written_feature(name, entry, lineage) for name, entry in settings.features.items()}
    return replace(lineage, features=features)


def with_histories(columns: Lineage, settings: Settings) -> Lineage:
    """Events are computed by the same SQL as rows."""
    histories = {
        name: HistoryLinks(
            by=history.by,
            time=history.time,
            known_at=history.known_at,
            order_by=history.order_by,
            is_own=not history.files,
            computed=columns.computed,
        )
        for name, history in settings.history.items()
    }
    return replace(columns, histories=histories)


def named_columns(settings: Settings, lookups: Mapping[str, Lookup]) -> set[str]:
    """Every column of the input that the config has the job read, and all that those are made from."""
    lineage = config_lineage(settings, lookups)
    columns = [*tested_columns(settings, lineage), *settings.keep, *settings.label_columns, *settings.splits.by]
    for step in (step for steps in settings.defaults.values() for step in known_steps(steps)):
        columns += [*step.key_columns, *filter(None, [step.named("weights"), step.named("labels")])]
    starts: list[Node] = [*map(ColumnNode, columns), *map(FeatureNode, lineage.features)]
    starts += [edge.node for history in lineage.histories for edge in lineage.matched_by(history)]
    reached = lineage.behind(starts)
    return {*columns_among(reached), *events_among(reached, own_histories(lineage))}


def tested_columns(settings: Settings, lineage: Lineage) -> list[str]:
    """The columns that decide a row's fate: whether it is kept, its split and its weight, and which rows go with it."""
    conditions = [name for name in lineage.computed if name.startswith(HIDDEN)]
    filtered = [rule.column for rule in settings.filter if not isinstance(rule, str)]
    unique = [name for check in settings.checks for name in check.unique or ()]
    single = filter(None, [settings.splits.column, settings.weight])
    return [*conditions, *filtered, *unique, *settings.matching_columns, *single]


def event_columns(lineage: Lineage, history: str) -> list[str]:
    """The columns of a history's events that the config names: those that match them to rows, then the windows'."""
    nodes = [edge.node for edge in lineage.matched_by(history)]
    nodes += [source for links in lineage.features.values() for source in links.sources]
    return list(dict.fromkeys(events_among(nodes, [history])))


def event_columns_behind(lineage: Lineage, history: str) -> list[str]:
    """With all that they are made from."""
    starts = [EventNode(history, name) for name in event_columns(lineage, history)]
    return events_among(lineage.behind(starts, Via.COLUMNS), [history])


def own_histories(lineage: Lineage) -> list[str]:
    return [name for name, links in lineage.histories.items() if links.is_own]


def _written_feature(name: str, entry: Any, lineage: Lineage) -> FeatureLinks:
    given, steps = name, entry
    if isinstance(entry, dict) and entry.keys() & {"from", "steps"}:
        given, steps = entry.get("from") or name, entry.get("steps")
    sources = [
        FeatureNode(str(source.get("feature"))) if isinstance(source, dict) else lineage.node_of(str(source))
        for source in (given if isinstance(given, list) else [given])
    ]
    return FeatureLinks(sources, known_steps(steps))
