"""A recipe says how each feature is made, and a fitted recipe adds what the steps learnt."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from tftflow.columns.kinds import Kind
from tftflow.errors import ConfigKey
from tftflow.features.history.definition import History, View, window_column
from tftflow.features.recipe.derived import Derived
from tftflow.features.recipe.lineage import ColumnNode, FeatureLinks, FeatureNode, Lineage, WindowNode
from tftflow.features.steps import Step
from tftflow.features.steps.categories import ComputeAndApplyVocabulary
from tftflow.features.steps.context import Context, Scope, Slot
from tftflow.features.steps.groups import Aggregate
from tftflow.features.steps.learnt import Fitted
from tftflow.features.steps.window import Window
from tftflow.features.summaries.vocabulary import VocabularyFile, classes_name
from tftflow.graph.tensors import sentinel_tensor
from tftflow.graph.values import Values
from tftflow.user_code.code import UserCode


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Chain(_Value):
    """One feature: its columns and the steps that they go through."""

    name: str
    sources: tuple[str, ...]
    features: tuple[int, ...] = ()  # the places of those sources that are features, not columns
    inputs: tuple[str, ...] = ()  # the columns that it is applied to, through features too; for a window, its result
    has_folds: bool = False  # whether the rows that were fitted on get values of their own
    steps: tuple[Step, ...]
    kinds: tuple[tuple[Kind, ...], ...]  # into the first step, then out of each
    is_label: bool = False
    key: ConfigKey = ()  # of its entry in the config; none for a default

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.name + suffix for suffix in (self.steps[-1].suffixes if self.steps else ("",)))

    @property
    def window(self) -> Window | None:
        """Its first step, if its sources are columns of a history."""
        return self.steps[0] if self.steps and isinstance(self.steps[0], Window) else None

    @property
    def is_scalar_label(self) -> bool:
        """Whether a gap in it makes a bad row or fails the job, and so is never written."""
        return self.is_label and self.kinds[-1][0].is_scalar

    @property
    def fitted_on(self) -> list[str]:
        """The columns that a fit of its own steps reads."""
        columns = [name for place, name in enumerate(self.sources) if place not in self.features]
        for step in self.steps:
            columns += [*step.key_columns, *filter(None, [step.named("weights"), step.named("labels")])]
        return columns

    def start(self, end: int | None = None) -> int:
        """The first step that it takes to apply the first ``end``; those before it serve only its fit."""
        return max((index for index, step in enumerate(self.steps[:end]) if isinstance(step, Aggregate)), default=-1)

    @property
    def vocabulary_step(self) -> int | None:
        """The index of the step whose vocabulary bears the feature's name."""
        return next(
            (
                i
                for i, step in enumerate(self.steps)
                if isinstance(step, ComputeAndApplyVocabulary) and len(self.kinds[i]) == 1
            ),
            None,
        )

    def slots(self, step: int) -> list[Slot]:
        """A step is used once for each column that comes out of it."""
        return [Slot(self.name, step, column) for column in range(len(self.kinds[step + 1]))]

    def asset_name(self, slot: Slot) -> str:
        """The name of the file that a step writes, if it does. The feature's main vocabulary bears its name."""
        main = len(self.steps) - 1 if self.vocabulary_step is None else self.vocabulary_step
        usual = self.name if slot.step == main else f"{self.name}[{slot.step}][{slot.column}]"
        return self.steps[slot.step].named("asset") or self.steps[slot.step].named("shared") or usual

    def vocabulary_file(self, slot: Slot) -> VocabularyFile | None:
        step = self.steps[slot.step]
        if step.has_folds and not self.kinds[slot.step + 1][slot.column].shape:
            return None
        return step.vocabulary_file(
            classes_name(self.name, step.named("labels")) if step.has_folds else self.asset_name(slot)
        )

    def asset_names(self) -> Iterator[str]:
        for index, step in enumerate(self.steps):
            yield from map(self.asset_name, self.slots(index) if step.writes_asset else ())

    def context(self, slot: Slot, scope: Scope, borrowed: Any = None) -> Context:
        kinds = self.kinds[slot.step]
        sources = [self.sources[slot.column]] if len(kinds) > 1 else list(self.sources)
        subject = " with ".join(map(repr, sources)) + ("" if sources == [self.name] else f" (in {self.name!r})")
        step, result = self.steps[slot.step], self.kinds[slot.step + 1][slot.column]
        asset = self.asset_name(slot) if step.writes_asset else ""
        return Context(scope, slot, step, kinds, result, subject, asset, self.is_label, borrowed)


def feature_links(
    sources: Sequence[str], features: Collection[int], steps: Sequence[Step], lineage: Lineage
) -> FeatureLinks:
    """``features`` are the places of those sources that are features."""
    nodes = [FeatureNode(name) if place in features else lineage.node_of(name) for place, name in enumerate(sources)]
    return FeatureLinks(nodes, steps)


def input_columns(lineage: Lineage, feature: str) -> list[str]:
    """The columns of a job's batch that a fitted feature is applied to. A window's results are one of them."""
    names = []
    for node in lineage.applied_to(feature):
        if isinstance(node, WindowNode):
            names.append(window_column(node.source, node.window))
        elif isinstance(node, ColumnNode):
            names.append(node.name)
    return names


class Recipe(_Value):
    derived: Derived
    chains: dict[str, Chain]
    keep: tuple[str, ...]
    ready: dict[str, tuple[int, ...]]  # for each step of each chain, the passes after which it can be applied
    leaders: dict[str, Slot] = {}  # for each shared summary, the step that is fitted on it for all
    code: dict[str, UserCode] = {}  # by the text that names it
    histories: dict[str, History] = {}
    warnings: tuple[str, ...] = ()  # about the config, for the plan

    @functools.cached_property
    def windows(self) -> dict[str, tuple[History, View]]:
        """By their hidden columns."""
        return {name: (one, view) for one in self.histories.values() for name, view in one.results.items()}

    def values_in(self, batch: pa.RecordBatch, name: str) -> Values:
        """A column of a job's batch."""
        if name in self.windows:
            return Values.from_sentinels(sentinel_tensor(batch[name]), History.result_kind(*self.windows[name]))
        return Values.from_arrow(batch[name], self.derived.kinds[name])

    def served_behind(self, names: Iterable[str]) -> list[str]:
        """What a request must hold for these columns."""
        found = []
        for name in names:
            history, view = self.windows.get(name, (None, None))
            found += (
                [history.row_time, *map(history.source, history.raw_behind([view]))] if history and view else [name]
            )
        return self.derived.raw_behind(found)

    def leader(self, slot: Slot) -> Slot:
        return self.leaders.get(self.chains[slot.feature].steps[slot.step].named("shared"), slot)

    @property
    def passes(self) -> int:
        return max((passes[-1] for passes in self.ready.values() if passes), default=0)

    @property
    def files(self) -> list[tuple[ConfigKey, str]]:
        """What the steps read, each with the feature that names it."""
        chains = self.chains.values()
        return [(chain.key, path) for chain in chains for step in chain.steps if (path := step.named("file"))]

    @property
    def modules(self) -> list[tuple[ConfigKey, str]]:
        """The files of the users' own steps."""
        named = ((chain.key, step.named("code")) for chain in self.chains.values() for step in chain.steps)
        return [(key, reference.rpartition(":")[0]) for key, reference in named if reference]

    @functools.cached_property
    def vocabularies(self) -> dict[Slot, VocabularyFile]:
        """Those that it fits."""
        slots = (
            (chain, slot) for chain in self.chains.values() for i in range(len(chain.steps)) for slot in chain.slots(i)
        )
        return {slot: file for chain, slot in slots if (file := chain.vocabulary_file(slot))}

    def built_on(self, names: Iterable[str]) -> list[str]:
        """These features, and all that they read."""
        return self._feature_lineage.features_behind(names)

    @functools.cached_property
    def readers(self) -> dict[str, list[str]]:
        """For each feature, those that take it as a source."""
        readers: dict[str, list[str]] = {}
        for chain in self.chains.values():
            for place in chain.features:
                readers.setdefault(chain.sources[place], []).append(chain.name)
        return readers

    def part_for(self, names: Iterable[str]) -> Recipe:
        """A recipe of these features and those that they read. None may have a window or share a vocabulary."""
        needed = set(self.built_on(names))
        chains = {name: chain for name, chain in self.chains.items() if name in needed}
        ready = {name: self.ready[name] for name in chains}
        return Recipe(derived=self.derived, chains=chains, keep=(), ready=ready, code=self.code)

    @functools.cached_property
    def _feature_lineage(self) -> Lineage:
        features = {
            name: feature_links(chain.sources, chain.features, chain.steps, Lineage())
            for name, chain in self.chains.items()
        }
        return Lineage(features=features)

    def steps_after(self, passes: int) -> Iterator[tuple[Chain, int]]:
        """The steps that can be fitted after so many passes, and not before."""
        for name, chain in self.chains.items():
            yield from ((chain, index) for index, ready in enumerate(self.ready[name]) if ready == passes)


class FittedStep(_Value):
    slot: Slot
    values: Fitted | None = None
    records: dict[str, Any] = {}  # for the manifest
    warnings: tuple[str, ...] = ()


class FittedRecipe(_Value):
    """All that it takes to build the transform_fn. While a fit goes on, it holds the steps of the passes so far."""

    recipe: Recipe
    steps: tuple[FittedStep, ...] = ()

    @functools.cached_property
    def by_slot(self) -> dict[Slot, FittedStep]:
        return {step.slot: step for step in self.steps}
