"""The `features` section and the lists around it, resolved against the input's columns into a recipe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tftflow.config.settings import DefaultGroup, Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all, suggest
from tftflow.recipe.parsing import Entry, StepParser
from tftflow.recipe.recipe import Chain, Recipe
from tftflow.steps import Step
from tftflow.types import Kind

DEFAULT_STEPS: dict[DefaultGroup, list[Any]] = {
    "number": ["scale_to_z_score"],
    "timestamp": ["scale_to_z_score"],
    "string": [{"compute_and_apply_vocabulary": {"top_k": 1_000_000, "num_oov_buckets": 1}}],
    "bool": [],
}
LABEL_STEPS: dict[str, list[Any]] = {"string": ["compute_and_apply_vocabulary"]}


class _Draft(NamedTuple):
    """A feature whose steps are parsed, but not yet checked against its columns."""

    name: str
    sources: list[str]
    entries: list[Entry]
    key: ConfigKey = ()

    @property
    def steps(self) -> list[Step]:
        return [entry.step for entry in self.entries if entry.step]


def default_group(kind: Kind) -> DefaultGroup:
    return "number" if kind.type == "int" or kind.type == "float" else kind.type


def check_lists(settings: Settings, parser: StepParser) -> None:
    """The lists of columns, which user code has too."""
    for section in ("label_columns", "keep", "drop"):
        for index, name in enumerate(getattr(settings, section)):
            parser.has_column(name, (section, index))
    for index, name in enumerate(settings.drop):
        if name in settings.keep or name in settings.label_columns:
            parser.refuse(
                f"{name!r} is dropped, but is also kept or a label. Take it out of one list.", ("drop", index)
            )


def make_recipe(settings: Settings, parser: StepParser, consumed: Collection[str] = ()) -> Recipe:
    """``consumed`` columns serve another purpose, and become no feature unless the config asks."""
    check_lists(settings, parser)
    drafts = [_written(name, entry, parser) for name, entry in settings.features.items()]
    used = {*settings.keep, *settings.drop, *consumed, *(name for draft in drafts for name in draft.sources)}
    others = [name for name in parser.columns if name not in used]
    drafts += _unwritten(others, settings, parser)
    required = labels_without_fill(settings.label_columns, [(draft.sources, draft.steps) for draft in drafts])
    keep = [
        *settings.keep,
        *(n for n in others if settings.other_columns == "keep" and n not in settings.label_columns),
    ]
    checked = (_chain(draft, parser, settings.label_columns, required) for draft in drafts)
    chains = _without_clashes([chain for chain in checked if chain], keep, parser)
    _check_vocabularies(chains, settings.features, parser)
    raise_all(parser.errors)
    if not chains and not keep:
        raise TftflowError("No column is left to write. Add a feature, keep one, or drop fewer.", ("other_columns",))
    ready = {name: tuple(_ready(chain, chains)) for name, chain in chains.items()}
    return Recipe(columns=dict(parser.columns), chains=chains, keep=tuple(dict.fromkeys(keep)), ready=ready)


def labels_without_fill(labels: Sequence[str], features: Iterable[tuple[Sequence[str], Iterable[Step]]]) -> list[str]:
    """The labels that a row must have, given each feature's sources and steps."""
    filled = {name for sources, steps in features if any(step.fills for step in steps) for name in sources}
    return [name for name in labels if name not in filled]


def _written(name: str, entry: Any, parser: StepParser) -> _Draft:
    key: ConfigKey = ("features", name)
    sources, steps_key, source_key = [name], key, key
    if isinstance(entry, dict) and entry.keys() & {"from", "steps"}:
        for unknown in [word for word in entry if word not in ("from", "steps")]:
            parser.refuse(
                f"unknown key {unknown!r} in a feature. {suggest(unknown, ['from', 'steps'])}", (*key, unknown)
            )
        given = entry.get("from") or name
        sources = [str(source) for source in (given if isinstance(given, list) else [given])]
        entry, steps_key, source_key = entry.get("steps"), (*key, "steps"), (*key, "from")
    known = [source for index, source in enumerate(sources) if parser.has_column(source, (*source_key, index))]
    entries = parser.steps(entry, steps_key)
    return _Draft(name, known, entries if known == sources else [Entry(None, key)], key)


def _unwritten(names: Sequence[str], settings: Settings, parser: StepParser) -> Iterator[_Draft]:
    defaults = {
        group: parser.steps(settings.defaults.get(group, steps), ("defaults", group))
        for group, steps in DEFAULT_STEPS.items()
    }
    for name in names:
        group = default_group(parser.columns[name])
        if name in settings.label_columns:
            yield _Draft(name, [name], parser.steps(LABEL_STEPS.get(group), ()))
        elif settings.other_columns == "default":
            yield _Draft(name, [name], defaults[group])


def _source_kind(kind: Kind, is_required: bool) -> Kind:
    """A list has no gaps, as its missing values are dropped. A vector of floats or text may, even in a label."""
    can_have_gaps = kind.layout == "vector" and kind.type in ("float", "string")
    return Kind(kind.type, kind.shape, complete=kind.is_variable or (is_required and not can_have_gaps))


def _chain(draft: _Draft, parser: StepParser, labels: Collection[str], required: Collection[str]) -> Chain | None:
    name, sources, entries, key = draft
    kinds = parser.kinds(name, [_source_kind(parser.columns[each], each in required) for each in sources], entries)
    if kinds is None:
        return None
    if len(kinds[-1]) > 1:
        joins = "stack, cross, ratio, difference or pca"
        parser.refuse(f"{name!r} reads {len(sources)} columns and never joins them. Add {joins}.", key)
    is_label = any(source in labels for source in sources)
    return Chain(name=name, sources=(*sources,), steps=(*draft.steps,), kinds=(*kinds,), is_label=is_label, key=key)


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


def _check_vocabularies(chains: Mapping[str, Chain], written: Collection[str], parser: StepParser) -> None:
    owners = [name for name, chain in chains.items() if chain.vocabulary_step is not None]
    refused = [name for name in written if name not in chains]
    taken: Counter[str] = Counter()
    for chain in chains.values():
        for other in (step.named("vocabulary") for step in chain.steps):
            if other is not None and other not in owners and other not in refused:
                parser.refuse(f"no feature {other!r} has a vocabulary. {suggest(other, owners)}", chain.key)
        for name in chain.asset_names():
            taken[name] += 1
            if taken[name] > 1:
                parser.refuse(f"two vocabularies are named {name!r}. Rename one.", chain.key or ("defaults",))


def _ready(chain: Chain, chains: Mapping[str, Chain], waiting: tuple[str, ...] = ()) -> Iterator[int]:
    """For each step, the passes that it takes to fit it and all that it waits for."""
    passes = 0
    for step in chain.steps:
        if (name := step.named("vocabulary")) is not None:
            if name in waiting:
                raise TftflowError(f"the vocabulary of {name!r} waits for itself. Break the circle.", chain.key)
            others = enumerate(_ready(chains[name], chains, (*waiting, name)))
            passes = max(passes, next(ready for index, ready in others if index == chains[name].vocabulary_step))
        passes += step.needs_pass
        yield passes
