"""Fitting a recipe: one pass for each level of its chains, however many columns there are."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from tftflow.engine.evaluation import CompiledRecipe
from tftflow.engine.saving import save_transform_fn
from tftflow.engine.schemas import GraphInfo
from tftflow.input.rows import Block
from tftflow.pipeline.merge import MergeAll
from tftflow.pipeline.passes import ACCOUNT, BlockPass, PassSpec, failing_clearly
from tftflow.pipeline.row_limits import RowLimits
from tftflow.pipeline.runtime import explaining_tensorflow, limit_threads, shared
from tftflow.pipeline.vocabularies import BuildVocabularies, Sharding
from tftflow.recipe.building import Recipe
from tftflow.steps.sampling import Observer

_TOKENS = "tokens"

Results = Iterable[tuple[Hashable, Any]]


@dataclass(frozen=True)
class FitSpec:
    scan: PassSpec
    limits: RowLimits
    labels: Collection[str]
    sharding: Sharding


class FitRecipe(beam.PTransform):
    """PCollection[Block] -> (PCollection[GraphInfo], PCollection[RowAccount]), each of one element."""

    def __init__(self, recipe: Recipe, spec: FitSpec) -> None:
        super().__init__()
        self._recipe = recipe
        self._spec = spec

    def expand(self, blocks: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        earlier: list[Any] = []
        for depth in range(max(self._recipe.passes, 1)):
            name = f"Pass{depth + 1}"
            observe = beam.ParDo(_Observe(self._recipe, self._spec, depth), *earlier)
            seen = blocks | name >> observe.with_outputs(ACCOUNT, _TOKENS, main="summaries")
            summaries = seen.summaries | f"{name}Merge" >> MergeAll() | f"{name}Totals" >> beam.FlatMap(_totals)
            vocabularies = seen[_TOKENS] | f"{name}Vocabularies" >> BuildVocabularies(self._spec.sharding)
            earlier += [beam.pvalue.AsIter(summaries), beam.pvalue.AsIter(vocabularies)]
            if depth == 0:
                account = seen[ACCOUNT] | "MergeTallies" >> MergeAll()
                # As a side input, this stops a job with too many bad rows before its next pass.
                earlier.append(beam.pvalue.AsIter(account | "CheckLimits" >> beam.FlatMap(_check, self._spec.limits)))
        start = blocks.pipeline | "Once" >> beam.Impulse()
        return start | "Save" >> beam.Map(_save, self._recipe, self._spec, *earlier), account


def _totals(summaries: Any) -> Results:
    return list(summaries.totals().items())


def _check(account: Any, limits: RowLimits) -> Results:
    limits.check(account)
    return []


def _gathered(earlier: Iterable[Results]) -> dict[Hashable, Any]:
    return {slot: result for results in earlier for slot, result in results}


class _Observe(beam.DoFn):
    def __init__(self, recipe: Recipe, spec: FitSpec, depth: int) -> None:
        self._recipe = recipe
        self._spec = spec
        self._depth = depth

    def setup(self) -> None:
        limit_threads()

    def process(self, block: Block, *earlier: Any) -> Iterator[Any]:
        spec, observer = self._spec, Observer()
        compiled = shared((spec.scan.staging, self._depth), lambda: CompiledRecipe(self._recipe, _gathered(earlier)))
        label = "Fitting" if self._recipe.passes < 2 else f"Fitting, pass {self._depth + 1} of {self._recipe.passes}"
        scan = BlockPass(block, spec.scan, label, accounts=self._depth == 0)
        with failing_clearly(), explaining_tensorflow(block):
            for batch in scan.to_analyze():
                compiled.observe(batch, self._depth, observer)
                if observer.tokens.is_full:
                    yield from self._drain(observer)
        yield from self._drain(observer)
        observer.summaries.totals()  # combined here, in parallel, rather than shipped in parts
        yield observer.summaries
        yield from scan.outputs()

    def _drain(self, observer: Observer) -> Iterator[Any]:
        return (beam.pvalue.TaggedOutput(_TOKENS, shard) for shard in self._spec.sharding.drain(observer.tokens))


def _save(_impulse: bytes, recipe: Recipe, spec: FitSpec, *earlier: Any) -> GraphInfo:
    limit_threads()
    staging = spec.scan.staging
    with failing_clearly(), staging.explaining_errors():
        return save_transform_fn(recipe, _gathered(earlier), spec.scan.read_spec, spec.labels, staging.folder)
