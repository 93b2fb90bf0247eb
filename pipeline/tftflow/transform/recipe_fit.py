"""Batches in, a fitted recipe out. `fit` does it all in one process, and a pipeline spreads its parts over workers."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tftflow.columns.buffers import slices
from tftflow.features.recipe.recipe import Chain, FittedRecipe, FittedStep, Recipe
from tftflow.features.steps.context import Scope, Slot
from tftflow.features.steps.python import Python
from tftflow.features.steps.tables import Tables
from tftflow.features.summaries.base import Summaries
from tftflow.features.summaries.tokens import Counts
from tftflow.features.summaries.vocabulary import TokenCounts
from tftflow.graph.tensors import tf
from tftflow.graph.values import MAX_BATCH_VALUES
from tftflow.input.randomness import FOLD
from tftflow.output.kept_ids import KeptIds
from tftflow.system.fingerprint import fingerprint
from tftflow.transform.chains import Evaluation, explaining
from tftflow.transform.tft.graph_contents import graph_fingerprint

_UNKNOWN_SIZE = 1000


def fit(
    recipe: Recipe,
    read: Callable[[], Iterable[pa.RecordBatch]],
    kept: KeptIds | None = None,
    held_out: Iterable[pa.RecordBatch] = (),
) -> FittedRecipe:
    """``read`` gives the rows to fit on, with their derived columns, once for each pass."""
    steps: list[FittedStep] = []
    earlier = {slot: kept.tokens(file) for slot, file in recipe.vocabularies.items()} if kept else {}
    for done in range(recipe.passes):
        summarizer = RecipeSummarizer(assemble(recipe, steps, done), done, ())
        parts = itertools.chain(*map(summarizer, read()), *map(summarizer.held_out, held_out))
        for slot, total in merged(parts, earlier.get):
            steps.append(fit_step(recipe, slot, total if earlier.get(slot) is None else total.after(earlier[slot])))
    return assemble(recipe, steps, recipe.passes)


def count_gaps_as_zero(fitted: FittedRecipe, chains: Sequence[Chain], batch: pa.RecordBatch) -> dict[str, int]:
    """For each of these features, the rows of a raw batch in which it writes a gap as 0."""
    counts, tables = Counter[str](), Tables()
    for part in slices(batch, max(1, MAX_BATCH_VALUES // max(map(_widest, fitted.recipe.chains.values())))):
        evaluation = Evaluation(fitted, Scope(functools.partial(fitted.recipe.values_in, part), tables))
        counts.update({name: int(rows) for name, rows in evaluation.gaps_as_zero(chains).items()})
    return counts


def merged(parts: Iterable[tuple[Any, Any]], earlier: Callable[[Any], pa.Array | None]) -> Iterator[tuple[Any, Any]]:
    """Each slot's summary of all rows; for token counts, their Vocabulary."""
    summaries = Summaries()
    for slot, summary in parts:
        summaries.add(slot, summary)
    for slot, total in summaries.totals().items():
        yield slot, total.pruned(earlier(slot)).ordered() if isinstance(total, TokenCounts) else total


def _summarize(
    fitted: FittedRecipe, waiting: Sequence[tuple[Chain, int]], batch: pa.RecordBatch, tables: Tables
) -> Iterator[tuple[Slot, Any]]:
    """A raw batch's summaries for these steps. ``tables`` may serve all batches."""
    recipe = fitted.recipe
    for part in slices(batch, max(1, MAX_BATCH_VALUES // max((_widest(chain) for chain, _ in waiting), default=1))):
        scope = Scope(functools.partial(recipe.values_in, part), tables)
        scope.folds = tf.constant(part[FOLD].to_numpy()) if FOLD in part.schema.names else None
        evaluation = Evaluation(fitted, scope)
        for chain, index in waiting:
            for x, context in evaluation.inputs(chain, index, evaluation.run(chain, index)):
                with explaining(step := chain.steps[index], context):
                    yield recipe.leader(context.slot), step.summarize(x, context)


@dataclass(frozen=True)
class RecipeSummarizer:
    fitted: FittedRecipe
    done: int
    files: tuple[object, ...]  # that the steps read, with their versions
    tables: Tables = field(default_factory=Tables)

    def __call__(self, batch: pa.RecordBatch) -> Iterator[tuple[Slot, Any]]:
        return _summarize(self.fitted, self._waiting, batch, self.tables)

    def held_out(self, batch: pa.RecordBatch) -> Iterator[tuple[Slot, Any]]:
        """Rows that are not fitted on only add their labels' classes, with no weight, so that each has an id."""
        waiting = [
            (chain, index) for chain, index in self._waiting if chain.is_label and chain.steps[index].lists_classes
        ]
        for slot, found in _summarize(self.fitted, waiting, batch, self.tables) if waiting else ():
            yield slot, replace(found, counts=Counts(found.counts.tokens, np.zeros(found.size)))

    @property
    def shared(self) -> Mapping[str, object]:
        return {}

    @functools.cached_property
    def _waiting(self) -> list[tuple[Chain, int]]:
        steps = self.fitted.recipe.steps_after(self.done + 1)
        return [(chain, index) for chain, index in steps if chain.steps[index].needs_pass]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all that decides a batch's summaries. Of the fit so far, that is only what this pass applies."""
        recipe = self.fitted.recipe
        applied = recipe.built_on(chain.name for chain, _ in recipe.steps_after(self.done + 1))
        values = [(step.slot, step.values) for step in self.fitted.steps if step.slot.feature in applied]
        return fingerprint(recipe, self.files, values, list(_own_steps(recipe)))


def _own_steps(recipe: Recipe) -> Iterator[str]:
    """All that the users' own steps compute with, whatever they read to build it."""
    for chain in recipe.chains.values():
        for step, kinds in zip(chain.steps, chain.kinds, strict=False):
            if isinstance(step, Python):
                yield graph_fingerprint(*step.traced(kinds, recipe.code[step.function]))


def fit_step(recipe: Recipe, slot: Slot, summary: Any, borrowed: Any = None) -> FittedStep:
    """From the summary of all rows; for token counts, from their Vocabulary."""
    context = recipe.chains[slot.feature].context(slot, Scope(), borrowed)
    with explaining(step := recipe.chains[slot.feature].steps[slot.step], context):
        values = step.fit(summary, context)
    return FittedStep(slot=slot, values=values, records=context.records, warnings=tuple(context.warnings))


def assemble(recipe: Recipe, steps: Iterable[FittedStep], done: int) -> FittedRecipe:
    """The steps of ``done`` passes, and with them those that need no pass of their own."""
    found = {step.slot: step for step in steps}
    for slot in (
        slot for passes in range(done + 1) for c, index in recipe.steps_after(passes) for slot in c.slots(index)
    ):
        if recipe.leader(slot) != slot:
            found[slot] = found[recipe.leader(slot)].model_copy(update={"slot": slot, "warnings": ()})
    for chain, index in (pair for passes in range(done + 1) for pair in recipe.steps_after(passes)):
        lender = recipe.chains.get(chain.steps[index].named("vocabulary"))
        borrowed = lender and found[Slot(lender.name, lender.vocabulary_step or 0)].values
        found |= {slot: fit_step(recipe, slot, None, borrowed) for slot in chain.slots(index) if slot not in found}
    return FittedRecipe(recipe=recipe, steps=tuple(found[slot] for slot in sorted(found)))


def _widest(chain: Chain) -> int:
    shapes = [kind.shape for kinds in chain.kinds for kind in kinds]
    return max(math.prod(_UNKNOWN_SIZE if size == -1 else size or 1 for size in shape) for shape in shapes)
