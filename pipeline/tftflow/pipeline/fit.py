"""Fitting a recipe: one pass for each level of its chains, however many columns there are."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from tftflow.engine.fitting import assemble, fit_step, summarize
from tftflow.engine.saving import save_transform_fn
from tftflow.engine.schemas import GraphInfo
from tftflow.input.rows import Block
from tftflow.pipeline.merge import MergeAll
from tftflow.pipeline.passes import ACCOUNT, BlockPass, PassSpec, RowAccount, failing_clearly
from tftflow.pipeline.pins import Pinned, unchanged
from tftflow.pipeline.row_limits import RowLimits
from tftflow.pipeline.runtime import explaining_tensorflow
from tftflow.pipeline.vocabularies import MAX_HELD_TOKENS, BuildVocabularies, Sharding
from tftflow.recipe.recipe import FittedRecipe, FittedStep, Recipe
from tftflow.steps.context import Slot
from tftflow.steps.tables import Tables
from tftflow.summaries.base import Summaries
from tftflow.summaries.vocabulary import TokenCounts
from tftflow.tensors import limit_threads

_TOKENS = "tokens"


@dataclass(frozen=True)
class FitSpec:
    scan: PassSpec
    limits: RowLimits
    labels: Collection[str]
    sharding: Sharding
    pins: tuple[Pinned, ...] = ()  # the files that steps read


class FitRecipe(beam.PTransform):
    """PCollection[Block] -> (PCollection[GraphInfo], PCollection[RowAccount]), each of one element."""

    def __init__(self, recipe: Recipe, spec: FitSpec) -> None:
        super().__init__()
        self._recipe = recipe
        self._spec = spec

    def expand(self, blocks: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        recipe, spec, steps = self._recipe, self._spec, list[Any]()
        for done in range(max(recipe.passes, 1)):
            name, summarizing = f"Pass{done + 1}", beam.ParDo(_Summarize(recipe, spec, done), *steps)
            seen = blocks | name >> summarizing.with_outputs(ACCOUNT, _TOKENS, main="summaries")
            totals = seen.summaries | f"{name}Merge" >> MergeAll() | f"{name}Totals" >> beam.FlatMap(Summaries.drain)
            vocabularies = seen[_TOKENS] | f"{name}Vocabularies" >> BuildVocabularies(spec.sharding)
            for label, summaries in (("Fit", totals), ("FitVocabularies", vocabularies)):
                steps.append(beam.pvalue.AsIter(summaries | name + label >> beam.Map(_fit, recipe)))
            if done == 0:
                account = seen[ACCOUNT] | "MergeAccounts" >> MergeAll()
                # As a side input, this stops a job with too many bad rows before its next pass.
                steps.append(beam.pvalue.AsIter(account | "CheckLimits" >> beam.FlatMap(_check, spec.limits)))
        start = blocks.pipeline | "Once" >> beam.Impulse()
        return start | "Save" >> beam.Map(_save, recipe, spec, *steps), account


@dataclass
class _SoFar:
    """What a worker's threads share during one pass."""

    fitted: FittedRecipe
    tables: Tables = field(default_factory=Tables)


class _Summarize(beam.DoFn):
    def __init__(self, recipe: Recipe, spec: FitSpec, done: int) -> None:
        self._recipe, self._spec, self._done = recipe, spec, done
        self._shared = Shared()

    def setup(self) -> None:
        limit_threads()

    def process(self, block: Block, *steps: Any) -> Iterator[Any]:
        recipe, spec, done = self._recipe, self._spec, self._done
        label = "Fitting" if recipe.passes < 2 else f"Fitting, pass {done + 1} of {recipe.passes}"
        scan, summaries, tokens = BlockPass(block, spec.scan, label, accounts=done == 0), Summaries(), Summaries()
        with failing_clearly(), explaining_tensorflow(block):
            so_far = self._shared.acquire(lambda: _SoFar(_assemble(recipe, spec, steps, done)))
            for batch in scan.to_analyze():
                for slot, summary in summarize(so_far.fitted, done, batch, so_far.tables):
                    (tokens if isinstance(summary, TokenCounts) else summaries).add(slot, summary)
                if tokens.size > MAX_HELD_TOKENS:
                    yield from self._drain(tokens)
        yield from self._drain(tokens)
        summaries.totals()  # combined here, in parallel, rather than shipped in parts
        yield summaries
        yield from scan.outputs()

    def _drain(self, tokens: Summaries) -> Iterator[Any]:
        return (beam.pvalue.TaggedOutput(_TOKENS, shard) for shard in self._spec.sharding.drain(tokens))


def _fit(summarized: tuple[Slot, Any], recipe: Recipe) -> FittedStep:
    with failing_clearly():
        return fit_step(recipe, *summarized)


def _check(account: RowAccount, limits: RowLimits) -> list[FittedStep]:
    limits.check(account)
    return []


def _assemble(recipe: Recipe, spec: FitSpec, steps: Iterable[Iterable[FittedStep]], done: int) -> FittedRecipe:
    with unchanged(*spec.pins):
        return assemble(recipe, itertools.chain(*steps), done)


def _save(_impulse: bytes, recipe: Recipe, spec: FitSpec, *steps: Any) -> GraphInfo:
    limit_threads()
    with failing_clearly(), spec.scan.staging.explaining_errors():
        fitted = _assemble(recipe, spec, steps, recipe.passes)
        with unchanged(*recipe.derived.files):
            return save_transform_fn(fitted, spec.scan.read_spec, spec.scan.staging.folder)
