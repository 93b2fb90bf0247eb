"""What a config does with its raw columns, as far as that decides how they are read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tftflow.columns.inference.precision import AllBut, KeyUse, Needs
from tftflow.columns.kinds import HIDDEN
from tftflow.config.settings import Settings
from tftflow.features.recipe.config_lineage import config_lineage, own_histories, tested_columns
from tftflow.features.recipe.derived import expressions
from tftflow.features.recipe.lineage import (
    ColumnNode,
    EventNode,
    FeatureLinks,
    Lineage,
    Node,
    StepNode,
    Via,
    columns_among,
    events_among,
)
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.recipe.outcomes import Outcomes
from tftflow.features.recipe.step_lists import known_steps
from tftflow.features.steps import Step
from tftflow.features.steps.base import CombiningStep, KeepsUnits, ListStep
from tftflow.features.steps.groups import Aggregate
from tftflow.features.steps.numbers import Cast
from tftflow.features.steps.other import DatePart
from tftflow.features.steps.text import Split
from tftflow.features.steps.window import Window

_IN_HISTORY = "a history reads it"


def needs_of(settings: Settings, lookups: Mapping[str, Lookup], is_fitted: bool = False) -> Needs:
    lineage = config_lineage(settings, lookups)
    windowed = _windowed(lineage)
    tested = [*lineage.columns_behind(tested_columns(settings, lineage)), *windowed]
    common = Needs(
        kept=lineage.columns_behind(settings.keep), tested=tested, texts=_texts(settings), is_fitted=is_fitted
    )
    if is_fitted:
        return common
    if settings.preprocessing.is_user_code:  # which may read any derived column
        exact = _behind_derived(_visible_derived(lineage), lineage)
        return replace(common, exact=exact, keys=_keys(settings, lineage, AllBut(settings.drop)))
    needs = _of_features(common, settings, lineage, windowed)
    return replace(needs, keys=_keys(settings, lineage, needs.stepped))


def needs_of_lookup(name: str, settings: Settings) -> Needs:
    """Under the table's own names for its columns."""
    needs, keys = needs_of(settings, {}), tuple(settings.lookups[name].on.values())
    texts, by_type = _Joined(name, needs.texts, keys), _Joined(name, needs.by_type)
    epochs = _without_prefix(name, needs.epochs)
    return Needs(kept=AllBut(()), texts=texts, by_type=by_type, epochs=epochs, keys=dict.fromkeys(keys, "shared"))


def needs_of_events(name: str, settings: Settings, columns: Collection[str]) -> Needs:
    """Of a history's `files`, under their own names. ``columns`` are all that it reads."""
    lineage = config_lineage(settings, {})
    keys = list(settings.history[name].by.values())
    windowed = events_among((source for links in lineage.features.values() for source in links.sources), [name])
    return Needs(
        keys={key: "number" if key in windowed else "shared" for key in keys},
        exact=dict.fromkeys(columns, _IN_HISTORY),
        epochs=events_among(taken_for_times(lineage), [name]),
        texts=_Joined(name, needs_of(settings, {}).texts, keys),
        by_type=(),
    )


def taken_for_times(lineage: Lineage) -> list[Node]:
    """The columns, of rows and of events, in which a history or a step takes an int for epoch seconds."""
    edges = [edge for history in lineage.histories for edge in lineage.matched_by(history)]
    clocks = [edge.node for edge in edges if edge.via in Via.TIME | Via.KNOWN_AT]
    takers = [node for node, step in lineage.steps() if isinstance(step, DatePart) or _takes_age(step)]
    values = [value for node in takers for value in lineage.values_into(node)]

    def changes_units(node: Node) -> bool:
        if not isinstance(node, StepNode):
            return False
        step = lineage.step_at(node)
        if isinstance(step, Window | Aggregate) and step.statistic:
            return step.statistic not in ("min", "max", "last")
        return not isinstance(step, KeepsUnits)

    reached = lineage.behind(values, Via.VALUE | Via.AGGREGATED | Via.EVENTS, changes_units)
    return [node for node in dict.fromkeys([*clocks, *reached]) if isinstance(node, ColumnNode | EventNode)]


def _takes_age(step: Step) -> bool:
    return isinstance(step, Window) and step.statistic == "age"


def _of_features(common: Needs, settings: Settings, lineage: Lineage, windowed: Sequence[str]) -> Needs:
    """For a fit of the config's `features`, of its labels and of the default steps."""
    has_defaults = settings.other_columns == "default"
    named = {*settings.keep, *settings.drop, *_sources(lineage.features.values())}
    labels = [name for name in settings.label_columns if name not in named]
    other_derived = [name for name in _visible_derived(lineage) if name not in named and name not in labels]
    withheld = _withheld(settings, lineage)
    defaulted = [name for name in other_derived if has_defaults and name not in withheld]
    served = [*_sources(filter(_is_served, lineage.features.values())), *labels, *defaulted]

    steps = _all_steps(settings, lineage)
    keys = {key: f"it is a key of {owner!r}" for owner, step in steps for key in step.key_columns}
    exact = dict.fromkeys(windowed, _IN_HISTORY) | _behind_derived([*served, *keys], lineage)
    kept: Container[str]
    if settings.other_columns == "keep":
        fitted = lineage.columns_behind([*settings.keep, *_only_fitted(lineage, steps), *other_derived])
        kept = AllBut({*named, *labels}.difference(fitted))
    else:
        kept = lineage.columns_behind([*settings.keep, *_only_fitted(lineage, steps)])

    times = taken_for_times(lineage)
    history_keys = {key for links in lineage.histories.values() for key in links.by}
    return replace(
        common,
        exact=exact | dict(_combined(lineage)) | keys,
        kept=kept,
        stepped=AllBut((named | withheld).difference(served)) if has_defaults else served,
        spelt=_first_changed_by(_spells, lineage),
        lists=_lists(settings, lineage),
        epochs=[*columns_among(times), *events_among(times, own_histories(lineage))],
        texts=_texts(settings) | _taken_for_text(lineage) | history_keys,
        by_type=AllBut((named | withheld).difference(labels)) if has_defaults else labels,
    )


def _keys(settings: Settings, lineage: Lineage, stepped: Container[str]) -> dict[str, KeyUse]:
    """The columns by which rows are matched or grouped, each with what else depends on its type."""
    splits = settings.splits
    joined = [key for lookup in settings.lookups.values() for key in lookup.on]
    joined += [key for links in lineage.histories.values() if not links.is_own for key in links.by]
    keys = [*settings.dedup, *splits.by, *joined, *(key for links in lineage.histories.values() for key in links.by)]
    keys += [name for check in settings.checks for name in check.unique or ()]
    keys += [key for _, step in _all_steps(settings, lineage) for key in step.key_columns]

    computed = {name for read in lineage.computed.values() for name in read} - _sql_texts(settings)
    filtered = [rule.column for rule in settings.filter if not isinstance(rule, str)]
    as_text = _taken_for_text(lineage)
    windowed = set(_windowed(lineage)) - as_text
    numbers = {*computed, *filtered, *windowed, splits.column, splits.time, settings.weight}

    def use_of(key: str) -> KeyUse:
        if key in numbers or (key in stepped and key not in as_text):
            return "number"
        is_hashed = key in splits.by or (splits.ratios and not splits.by)
        return "shared" if key in joined or is_hashed else "alone"

    return {key: use_of(key) for key in keys}


@dataclass(frozen=True)
class _Joined:
    """The columns of a lookup or a history that are among ``names`` as TABLE.column, and the ``others``."""

    table: str
    names: Container[str]
    others: Container[str] = ()

    def __contains__(self, column: object) -> bool:
        return f"{self.table}.{column}" in self.names or column in self.others


def _without_prefix(table: str, names: Iterable[str]) -> list[str]:
    return [name.removeprefix(f"{table}.") for name in names if name.startswith(f"{table}.")]


def _visible_derived(lineage: Lineage) -> list[str]:
    return [name for name in lineage.derived if not name.startswith(HIDDEN)]


def _withheld(settings: Settings, lineage: Lineage) -> set[str]:
    """The columns that get no default feature, since they are not known in time."""
    outcomes = Outcomes.of(lineage, settings)
    return outcomes.withheld([*outcomes.behind_labels, *outcomes.behind_known_at, *lineage.derived])


def _sources(features: Iterable[FeatureLinks]) -> list[str]:
    """The columns in the features' `from`, as the config writes them."""
    names = []
    for source in (source for links in features for source in links.sources):
        if isinstance(source, ColumnNode):
            names.append(source.name)
        elif isinstance(source, EventNode):
            names.append(f"{source.history}.{source.name}")
    return names


def _is_served(feature: FeatureLinks) -> bool:
    """Whether the graph reads its columns. Those of an aggregate are read only by the fit."""
    return not any(isinstance(step, Aggregate) for step in feature.steps)


def _all_steps(settings: Settings, lineage: Lineage) -> list[tuple[str, Step]]:
    """Each step of the config, with what a message calls its owner."""
    steps = [(node.feature, step) for node, step in lineage.steps()]
    if settings.other_columns == "default":
        steps += [("the default steps", step) for given in settings.defaults.values() for step in known_steps(given)]
    return steps


def _only_fitted(lineage: Lineage, steps: Iterable[tuple[str, Step]]) -> list[str]:
    """The columns that the fit reads and the graph does not."""
    aggregated = _sources(links for links in lineage.features.values() if not _is_served(links))
    named = [name for _, step in steps for name in (step.named("weights"), step.named("labels")) if name]
    return [*aggregated, *named]


def _windowed(lineage: Lineage) -> list[str]:
    """The columns of the input that a history's windows are computed from. Its keys are only compared."""
    names = [name for links in lineage.histories.values() for name in links.time]
    for history in own_histories(lineage):
        links = lineage.histories[history]
        sources = [source for feature in lineage.features.values() for source in feature.sources]
        names += [*events_among(sources, [history]), *links.order_by, *filter(None, [links.known_at])]
    return lineage.columns_behind(names)


def _behind_derived(names: Iterable[str], lineage: Lineage) -> dict[str, str]:
    """The columns that these derived ones are made from, and why each counts."""
    reasons: dict[str, str] = {}
    for name in reversed(lineage.columns_behind(names)):
        for edge in lineage.reads(ColumnNode(name)):
            why = f"the SQL of {name!r} reads it" if edge.via is Via.SQL else "it is the key of a lookup"
            reasons |= dict.fromkeys(columns_among([edge.node]), why)
    return reasons


def _combined(lineage: Lineage) -> Iterator[tuple[str, str]]:
    """The columns of the steps on several, also through features that leave their values as they are."""

    def changes_values(node: Node) -> bool:
        return isinstance(node, StepNode) and not isinstance(lineage.step_at(node), KeepsUnits)

    for name, links in lineage.features.items():
        combining = [step for step in links.steps if isinstance(step, CombiningStep) and not step.named("code")]
        if combining and _is_served(links) and len(links.sources) > 1:
            for column in columns_among(lineage.behind(links.sources, Via.VALUE, changes_values)):
                yield column, f"{combining[0].name} reads it in {name!r}"


def _first_changed_by(test: Callable[[Step], bool], lineage: Lineage) -> list[str]:
    """The columns whose values first change in a step that passes this test."""
    names = []
    for links in lineage.features.values():
        changing = [step for step in links.steps if isinstance(step, Cast) or not isinstance(step, KeepsUnits)]
        if changing and test(changing[0]):
            names += _sources([links])
    return names


def _spells(step: Step) -> bool:
    return isinstance(step, Cast) and not step.dtype.startswith("float")


def _taken_for_text(lineage: Lineage) -> set[str]:
    """The columns that a step for text or for tokens reads. A history's are there with and without its name."""
    names = set(_first_changed_by(lambda step: "float" not in step.types, lineage))
    return names.union(*(_without_prefix(history, names) for history in lineage.histories))


def _texts(settings: Settings) -> set[str]:
    """The columns that SQL takes for text, and the keys of lookups."""
    return _sql_texts(settings).union(*(lookup.on for lookup in settings.lookups.values()))


def _sql_texts(settings: Settings) -> set[str]:
    if not (written := expressions(settings)):
        return set()
    from tftflow.features.sql import text_columns  # sqlglot is slow to import

    return {name for text, _ in written.values() for name in text_columns(text)}


def _lists(settings: Settings, lineage: Lineage) -> set[str]:
    """The columns that a step or an expression takes as a list, unless another needs a vector."""
    lists, vectors = set[str](), set[str]()
    for links in lineage.features.values():
        for step in links.steps:
            if "list" not in step.layouts or getattr(step, "elementwise", False):
                vectors.update(_sources([links]))
                break
            if isinstance(step, ListStep | Split):
                lists.update(_sources([links]))
                break
    if written := expressions(settings):
        from tftflow.features.sql import list_columns

        lists.update(name for text, _ in written.values() for name in list_columns(text))
    return lists - vectors
