"""The `features` section and the lists around it, resolved against the input's columns into a recipe."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import pyarrow as pa

from tftflow.columns.kinds import Kind
from tftflow.config.settings import DefaultGroup, Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all, suggest
from tftflow.features.history.definition import History, View, window_column
from tftflow.features.recipe.config_lineage import with_histories
from tftflow.features.recipe.derived import Derived
from tftflow.features.recipe.leaks import find_leaks, leak_warnings
from tftflow.features.recipe.lineage import Lineage
from tftflow.features.recipe.outcomes import Outcomes, start_times
from tftflow.features.recipe.recipe import Chain, Recipe, feature_links, input_columns
from tftflow.features.recipe.sampled import has_gaps, with_columns
from tftflow.features.recipe.schedule import schedule
from tftflow.features.recipe.step_lists import Entry, StepParser
from tftflow.features.steps import Step
from tftflow.features.steps.context import Slot
from tftflow.features.steps.groups import Aggregate
from tftflow.features.steps.missing import Fill
from tftflow.features.steps.tables import Tables
from tftflow.features.steps.window import Window

DEFAULT_STEPS: dict[DefaultGroup, list[Any]] = {
    "number": ["scale_to_z_score"],
    "timestamp": ["scale_to_z_score"],
    "string": ["strip", {"compute_and_apply_vocabulary": {"top_k": 1_000_000, "num_oov_buckets": 1}}],
    "bool": [{"fill": "mean"}],  # A gap as 0 would pass for false. By default, a bool without gaps gets no step.
}
LABEL_STEPS: dict[str, list[Any]] = {"string": ["strip", "compute_and_apply_vocabulary"]}


class _Draft(NamedTuple):
    """A feature whose steps are parsed, but not yet checked against its columns."""

    name: str
    sources: list[str]
    entries: list[Entry]
    key: ConfigKey = ()
    features: tuple[int, ...] = ()  # as in Chain

    @property
    def columns(self) -> list[str]:
        return [name for place, name in enumerate(self.sources) if place not in self.features]

    @property
    def steps(self) -> list[Step]:
        return [entry.step for entry in self.entries if entry.step]


def default_group(kind: Kind) -> DefaultGroup:
    return "number" if kind.type == "int" or kind.type == "float" else kind.type


def check_lists(settings: Settings, parser: StepParser) -> None:
    """The lists of columns, which user code has too."""
    for section in ("label_columns", "known_columns", "keep", "drop"):
        for index, name in enumerate(getattr(settings, section)):
            parser.has_column(name, (section, index))
    for index, name in enumerate(settings.drop):
        if name in settings.keep or name in settings.label_columns:
            parser.refuse(
                f"{name!r} is dropped, but is also kept or a label. Take it out of one list.", ("drop", index)
            )


def make_recipe(
    settings: Settings,
    derived: Derived,
    parser: StepParser,
    consumed: Collection[str] = (),
    histories: Iterable[History] = (),
    sample: pa.RecordBatch | None = None,
    rereading: Collection[str] = (),
) -> Recipe:
    """``consumed`` columns serve another purpose, and become no feature unless the config asks.

    ``sample`` has raw rows of the input. ``rereading`` histories have a file of the input among their `files`.
    """
    parser.events = {one.source(name): kind for one in histories for name, kind in one.derived.kinds.items()}
    check_lists(settings, parser)
    labels = settings.label_columns
    lineage = with_histories(derived.lineage, settings)
    outcomes = Outcomes.of(lineage, settings, rereading=rereading)

    drafts = [_written(name, entry, parser) for name, entry in settings.features.items()]
    used = {*settings.keep, *settings.drop, *consumed, *(name for draft in drafts for name in draft.columns)}
    others = [name for name in parser.columns if name not in used]
    withheld = outcomes.withheld(others)
    drafts += _unwritten([name for name in others if name not in withheld], settings, parser, derived, sample)
    keep = [*settings.keep, *(name for name in others if settings.other_columns == "keep" and name not in labels)]

    chains = _without_clashes(_chains(drafts, derived, parser, labels), keep, parser)
    links = {name: feature_links(chain.sources, chain.features, chain.steps, lineage) for name, chain in chains.items()}
    lineage = replace(lineage, features=links)
    chains = {name: _with_inputs(chain, lineage, labels) for name, chain in chains.items()}
    leaders = _check_vocabularies(chains, settings.features, parser)
    outcomes = Outcomes.of(lineage, settings, start_times(outcomes, derived.raw, sample), rereading)
    raise_all([*parser.errors, *find_leaks(outcomes, chains, settings, rereading)])
    if not chains and not keep:
        raise TftflowError("No column is left to write. Add a feature, keep one, or drop fewer.", ("other_columns",))

    viewed = [_with_views(history, chains.values()) for history in histories]
    return Recipe(
        derived=derived,
        chains=chains,
        keep=tuple(dict.fromkeys(keep)),
        ready=schedule(chains, leaders),
        leaders=leaders,
        code=parser.code,
        histories={history.name: history for history in viewed if history.views},
        warnings=tuple(leak_warnings(outcomes, chains)),
    )


def _with_views(history: History, chains: Iterable[Chain]) -> History:
    views, prefix = {}, history.source("")
    for chain in chains:
        for source in chain.sources:
            if chain.window and source.startswith(prefix):
                views[window_column(source, chain.window)] = View(source.removeprefix(prefix), chain.window)
    return replace(history, views=tuple(views.values()))


def labels_without_fill(labels: Sequence[str], features: Iterable[tuple[Sequence[str], Iterable[Step]]]) -> list[str]:
    """The labels that a row must have, given each feature's sources and steps."""
    filled = {name for sources, steps in features if any(isinstance(step, Fill) for step in steps) for name in sources}
    return [name for name in labels if name not in filled]


def _written(name: str, entry: Any, parser: StepParser) -> _Draft:
    key: ConfigKey = ("features", name)
    given, steps_key, source_key = [name], key, key
    if isinstance(entry, dict) and entry.keys() & {"from", "steps"}:
        for unknown in [word for word in entry if word not in ("from", "steps")]:
            hint = suggest(unknown, ["from", "steps"])
            parser.refuse(f"unknown key {unknown!r} in a feature. {hint}", (*key, unknown))
        given = entry["from"] if isinstance(entry.get("from"), list) and entry["from"] else [entry.get("from") or name]
        entry, steps_key, source_key = entry.get("steps"), (*key, "steps"), (*key, "from")
    features = tuple(i for i, source in enumerate(given) if isinstance(source, dict) and source.keys() == {"feature"})
    sources = [str(cast(Any, source)["feature"] if i in features else source) for i, source in enumerate(given)]
    are_events = [i not in features and source in parser.events for i, source in enumerate(sources)]
    known = [
        i in features or are_events[i] or parser.has_column(one, (*source_key, i)) for i, one in enumerate(sources)
    ]
    entries = parser.steps(entry, steps_key)
    windows = [index for index, one in enumerate(entries) if isinstance(one.step, Window)]
    is_judged = all(known) and all(one.step for one in entries)
    if is_judged and (any(are_events) or windows) and not (all(are_events) and windows == [0]):
        parser.refuse(
            f"in {name!r}, one `window` must be the first step, and read only columns of a history, as NAME.column. "
            "To change events before it, compute a column; to join it with others, make it a feature of its own.",
            key,
        )
        known = [False]
    return _Draft(name, sources, entries if all(known) else [Entry(None, key)], key, features)


def _unwritten(
    names: Sequence[str], settings: Settings, parser: StepParser, derived: Derived, sample: pa.RecordBatch | None
) -> Iterator[_Draft]:
    defaults = {
        group: parser.steps(settings.defaults.get(group, steps), ("defaults", group))
        for group, steps in DEFAULT_STEPS.items()
    }
    for entry in (one for entries in defaults.values() for one in entries if isinstance(one.step, Window)):
        parser.refuse("`window` reads a history, so it is no default step. Write a feature for it.", entry.key)
        return
    tables = Tables()

    def is_bool_without_gaps(name: str) -> bool:
        if parser.columns[name].type != "bool":
            return False
        if sample is None:
            return True
        rows = with_columns(sample, [name], derived, tables)
        return rows is not None and not has_gaps(rows, name, derived)

    for name in names:
        group = default_group(parser.columns[name])
        if name in settings.label_columns:
            yield _Draft(name, [name], parser.steps(LABEL_STEPS.get(group), ()))
        elif settings.other_columns == "default":
            needs_no_step = group not in settings.defaults and is_bool_without_gaps(name)
            yield _Draft(name, [name], [] if needs_no_step else defaults[group])


def _source_kind(kind: Kind, is_required: bool) -> Kind:
    """A list, or a vector of floats or text, may have gaps even in a label."""
    can_have_gaps = kind.is_variable or (kind.layout == "vector" and kind.type in ("float", "string"))
    return replace(kind, complete=is_required and not can_have_gaps)


def _chains(drafts: Sequence[_Draft], derived: Derived, parser: StepParser, labels: Sequence[str]) -> list[Chain]:
    """Those that can run, each checked after the features that it reads."""
    required = labels_without_fill(labels, [(draft.columns, draft.steps) for draft in drafts])
    held = {name: _source_kind(kind, name in required) for name, kind in parser.columns.items()}
    held |= {name: replace(kind, shape=(None,)) for name, kind in parser.events.items()}
    kinds = held | {name: replace(held[name], is_float64=False) for name in derived.narrowed}
    by_name = {draft.name: draft for draft in reversed(drafts)}
    reads = {name: [draft.sources[place] for place in draft.features] for name, draft in by_name.items()}
    try:
        order = {name: place for place, name in enumerate(graphlib.TopologicalSorter(reads).static_order())}
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        parser.refuse(f"the feature {' reads '.join(map(repr, circle))}. Break the circle.", by_name[circle[0]].key)
        return []
    done: dict[str, Chain] = {}
    found: dict[int, Chain] = {}
    for place, draft in sorted(enumerate(drafts), key=lambda pair: order[pair[1].name]):
        for other in (draft.sources[index] for index in draft.features):
            if other not in by_name or (other in done and len(done[other].outputs) > 1):
                choices = [name for name in by_name if name not in (other, draft.name)]
                parser.refuse(f"there is no feature {other!r} with one output. {suggest(other, choices)}", draft.key)
        is_sound = all(name in (done if i in draft.features else kinds) for i, name in enumerate(draft.sources))
        # Only the fit reads the columns of an aggregate.
        is_served = not any(isinstance(step, Aggregate) for step in draft.steps)
        if is_sound and (chain := _chain(draft, kinds if is_served else held, done, parser)):
            found[place] = done[draft.name] = chain
    return [found[place] for place in sorted(found)]


def _chain(draft: _Draft, columns: Mapping[str, Kind], done: Mapping[str, Chain], parser: StepParser) -> Chain | None:
    name, sources, entries, key, features = draft
    given = [done[each].kinds[-1][0] if i in features else columns[each] for i, each in enumerate(sources)]
    if (kinds := parser.kinds(name, given, entries)) is None:
        return None
    if len(kinds[-1]) > 1:
        joins = "stack, cross, ratio, difference or pca"
        parser.refuse(f"{name!r} reads {len(sources)} columns and never joins them. Add {joins}.", key)
    return Chain(name=name, sources=(*sources,), features=features, steps=(*draft.steps,), kinds=(*kinds,), key=key)


def _with_inputs(chain: Chain, lineage: Lineage, labels: Collection[str]) -> Chain:
    """With what follows from the columns and the features that it reads."""
    inputs = input_columns(lineage, chain.name)
    is_label = any(name in labels for name in lineage.columns_behind(inputs))
    has_folds = lineage.has_folds(chain.name)
    return chain.model_copy(update={"inputs": tuple(inputs), "has_folds": has_folds, "is_label": is_label})


def _without_clashes(chains: Sequence[Chain], keep: Sequence[str], parser: StepParser) -> dict[str, Chain]:
    owners: dict[str, tuple[str, ConfigKey]] = dict.fromkeys(keep, ("the kept column", ("keep",)))
    for chain in chains:
        owner = f"the feature {chain.name!r}" if chain.key else f"the default steps of the column {chain.name!r}"
        for output in dict.fromkeys([chain.name, *chain.outputs]):
            if output in owners:
                other, other_key = owners[output]
                message = f"two outputs are named {output!r}: from {other}, and from {owner}. Rename or drop one."
                parser.refuse(message, chain.key or other_key)
            owners[output] = owner, chain.key
    return {chain.name: chain for chain in chains}


def _check_vocabularies(chains: Mapping[str, Chain], written: Collection[str], parser: StepParser) -> dict[str, Slot]:
    """Returns Recipe.leaders."""
    owners = [name for name, chain in chains.items() if chain.vocabulary_step is not None]
    refused = [name for name in written if name not in chains]
    leaders: dict[str, Slot] = {}
    writers: dict[str, Slot] = {}
    for chain in chains.values():
        key = chain.key or ("defaults",)
        for index, step in enumerate(chain.steps):
            if (other := step.named("vocabulary")) is not None and other not in owners and other not in refused:
                parser.refuse(f"no feature {other!r} has a vocabulary. {suggest(other, owners)}", key)
            for slot in chain.slots(index) if step.writes_asset else ():
                leader = leaders.setdefault(shared, slot) if (shared := step.named("shared")) else slot
                if step != chains[leader.feature].steps[leader.step]:
                    message = (
                        f"{chain.name!r} shares {shared!r} with {leader.feature!r}. Give both the same parameters."
                    )
                    parser.refuse(message, key)
                elif writers.setdefault(chain.asset_name(slot), leader) != leader:
                    parser.refuse(f"two vocabularies are named {chain.asset_name(slot)!r}. Rename one.", key)
    return leaders
