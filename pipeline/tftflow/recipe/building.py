"""The `features` section and the lists around it, resolved against the input's columns into a recipe."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tftflow.config.settings import Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all, suggest
from tftflow.recipe.parsing import ChainReader, Step
from tftflow.steps.step_types import Kind
from tftflow.steps.table import DEFAULT_STEPS, LABEL_STEPS, VOCABULARY, default_group


@dataclass(frozen=True)
class Chain:
    """One feature: its columns and the steps that they go through."""

    name: str
    sources: tuple[str, ...]
    steps: tuple[Step, ...]
    kinds: tuple[tuple[Kind, ...], ...]  # into the first step, then out of each
    key: ConfigKey = ()
    is_label: bool = False

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.name + suffix for suffix in (self.steps[-1].type.suffixes if self.steps else ("",)))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that serving needs: the sources and the keys."""
        keys = [step.params["key"] for step in self.steps if step.name.endswith("_per_key")]
        return tuple(dict.fromkeys([*self.sources, *keys]))

    @property
    def vocabulary_step(self) -> int | None:
        """The index of the step whose vocabulary bears the feature's name."""
        found = [i for i, step in enumerate(self.steps) if step.name == VOCABULARY and len(self.kinds[i]) == 1]
        return found[0] if found else None

    def asset_name(self, step: int, column: int = 0) -> str | None:
        """The name of the vocabulary file that a step writes, if any. The feature's main one bears its name."""
        params = self.steps[step].params
        if given := params.get("vocab_filename") or params.get("key_vocabulary_filename"):
            return str(given)
        if self.steps[step].name != VOCABULARY and not params.get("file"):
            return None
        is_main = step == self.vocabulary_step or (self.vocabulary_step is None and step == len(self.steps) - 1)
        return self.name if is_main else f"{self.name}[{step}][{column}]"

    def asset_names(self) -> Iterator[tuple[str, Step]]:
        for index, step in enumerate(self.steps):
            names = [self.asset_name(index, column) for column in range(len(self.kinds[index]))]
            yield from ((name, step) for name in names if name is not None)


@dataclass(frozen=True)
class Recipe:
    columns: dict[str, Kind]
    chains: dict[str, Chain]
    keep: tuple[str, ...]
    depths: dict[str, int]  # the passes over the data that each chain's fit takes

    @property
    def passes(self) -> int:
        return max(self.depths.values(), default=0)

    @property
    def steps(self) -> list[Step]:
        return [step for chain in self.chains.values() for step in chain.steps]

    @property
    def files(self) -> list[tuple[ConfigKey, str]]:
        return [(step.key, step.params["file"]) for step in self.steps if step.params.get("file")]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for chain in self.chains.values() for name in chain.inputs))


def check_lists(settings: Settings, reader: ChainReader) -> None:
    """The lists of columns, which user code has too."""
    for section in ("label_columns", "keep", "drop"):
        for index, name in enumerate(getattr(settings, section)):
            reader.has_column(name, (section, index))
    for index, name in enumerate(settings.drop):
        if name in settings.keep or name in settings.label_columns:
            message = f"{name!r} is dropped, but is also kept or a label. Take it out of one list."
            reader.errors.append(TftflowError(message, ("drop", index)))


def make_recipe(settings: Settings, columns: Mapping[str, Kind], folder: str, consumed: Collection[str] = ()) -> Recipe:
    """``consumed`` columns serve another purpose, and become no feature unless the config asks."""
    reader = ChainReader(columns, folder, [])
    check_lists(settings, reader)
    written = [_written(name, entry, reader) for name, entry in settings.features.items()]
    used = {*settings.keep, *settings.drop, *consumed, *(name for _, sources, _, _ in written for name in sources)}
    others = [name for name in columns if name not in used]
    parts = [*written, *_unwritten(others, settings, reader)]
    step_names = [(sources, [step.name for step in steps if step]) for _, sources, steps, _ in parts]
    required = labels_without_fill(settings.label_columns, step_names)
    chains = [_chain(reader, part, settings.label_columns, required) for part in parts]
    keep = list(settings.keep)
    if settings.other_columns == "keep":
        keep += [name for name in others if name not in settings.label_columns]
    by_name = _without_clashes([chain for chain in chains if chain], keep, reader.errors)
    _check_vocabularies(by_name, settings.features, reader.errors)
    raise_all(reader.errors)
    if not by_name and not keep:
        raise TftflowError("No column is left to write. Add a feature, keep one, or drop fewer.", ("other_columns",))
    return Recipe(
        dict(columns),
        by_name,
        tuple(dict.fromkeys(keep)),
        {name: _depth(c, len(c.steps), by_name) for name, c in by_name.items()},
    )


def labels_without_fill(
    labels: Sequence[str], steps_by_source: Sequence[tuple[Sequence[str], Sequence[str]]]
) -> list[str]:
    """The labels that a row must have, given each feature's sources and the names of its steps."""
    filled = {name for sources, steps in steps_by_source if "fill" in steps for name in sources}
    return [name for name in labels if name not in filled]


_Parts = tuple[str, list[str], list[Step | None], ConfigKey]


def _written(name: str, entry: Any, reader: ChainReader) -> _Parts:
    key: ConfigKey = ("features", name)
    sources, steps_key, source_key = [name], key, key
    if isinstance(entry, dict) and entry.keys() & {"from", "steps"}:
        for unknown in [word for word in entry if word not in ("from", "steps")]:
            message = f"unknown key {unknown!r} in a feature. {suggest(unknown, ['from', 'steps'])}"
            reader.errors.append(TftflowError(message, (*key, unknown)))
        given = entry.get("from") or name
        sources = [str(source) for source in (given if isinstance(given, list) else [given])]
        entry, steps_key, source_key = entry.get("steps"), (*key, "steps"), (*key, "from")
    known = [reader.has_column(source, (*source_key, index)) for index, source in enumerate(sources)]
    steps = reader.steps(entry, steps_key)
    return (
        (name, sources, steps, key) if all(known) else (name, [s for s in sources if s in reader.columns], [None], key)
    )


def _unwritten(names: Sequence[str], settings: Settings, reader: ChainReader) -> Iterator[_Parts]:
    defaults = {
        group: reader.steps(settings.defaults.get(group, steps), ("defaults", group))
        for group, steps in DEFAULT_STEPS.items()
    }
    for name in names:
        group = default_group(reader.columns[name].type)
        if name in settings.label_columns:
            yield name, [name], reader.steps(LABEL_STEPS.get(group), ()), ()
        elif settings.other_columns == "default":
            yield name, [name], defaults[group], ()


def _source_kind(kind: Kind, is_required: bool) -> Kind:
    """A list has no gaps, as its missing values are dropped. A vector of floats or text may, even in a label."""
    can_have_gaps = kind.layout == "vector" and kind.type in ("float", "string")
    return replace(kind, complete=None in kind.shape or (is_required and not can_have_gaps))


def _chain(reader: ChainReader, parts: _Parts, labels: Collection[str], required: Collection[str]) -> Chain | None:
    name, sources, steps, key = parts
    kinds = reader.kinds(name, [_source_kind(reader.columns[each], each in required) for each in sources], steps)
    if kinds is None:
        return None
    if len(kinds[-1]) > 1:
        message = (
            f"{name!r} reads {len(sources)} columns and never joins them. Add stack, cross, ratio, difference or pca."
        )
        reader.errors.append(TftflowError(message, key))
    is_label = any(source in labels for source in sources)
    return Chain(name, tuple(sources), tuple(step for step in steps if step), tuple(kinds), key, is_label)


def _without_clashes(chains: Sequence[Chain], keep: Sequence[str], errors: list[TftflowError]) -> dict[str, Chain]:
    owners: dict[str, tuple[str, ConfigKey]] = dict.fromkeys(keep, ("the kept column", ("keep",)))
    for chain in chains:
        owner = f"the feature {chain.name!r}" if chain.key else f"the default steps of the column {chain.name!r}"
        for output in dict.fromkeys([chain.name, *chain.outputs]):
            if output in owners:
                other, other_key = owners[output]
                message = f"two outputs are named {output!r}: from {other}, and from {owner}. Rename or drop one."
                errors.append(TftflowError(message, chain.key or other_key))
            owners[output] = owner, chain.key
    return {chain.name: chain for chain in chains}


def _check_vocabularies(chains: Mapping[str, Chain], written: Collection[str], errors: list[TftflowError]) -> None:
    owners = [name for name, chain in chains.items() if chain.vocabulary_step is not None]
    refused = [name for name in written if name not in chains]
    taken: set[str] = set()
    for chain in chains.values():
        for step in chain.steps:
            other = step.params.get("feature")
            if other is not None and other not in owners and other not in refused:
                errors.append(
                    TftflowError(f"no feature {other!r} has a vocabulary. {suggest(other, owners)}", step.key)
                )
        for name, step in chain.asset_names():
            if name in taken:
                errors.append(TftflowError(f"two vocabularies are named {name!r}. Rename one.", step.key))
            taken.add(name)


def _depth(chain: Chain, end: int, chains: Mapping[str, Chain], waiting: tuple[str, ...] = ()) -> int:
    """The passes that it takes to fit the chain's first ``end`` steps."""
    depth = 0
    for step in chain.steps[:end]:
        if (name := step.params.get("feature")) is not None:
            if name in waiting:
                raise TftflowError(f"the vocabulary of {name!r} waits for itself. Break the circle.", step.key)
            other = chains[name]
            depth = max(depth, _depth(other, (other.vocabulary_step or 0) + 1, chains, (*waiting, name)))
        depth += step.fits
    return depth
