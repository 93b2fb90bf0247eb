"""Fitting: one pass for each level of steps or analyzers, however many columns there are."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from tftflow.engine.schemas import GraphInfo
from tftflow.input.rows import Block
from tftflow.pipeline.blocks import Spread
from tftflow.pipeline.fitters import Fitter
from tftflow.pipeline.merge import MergeAll
from tftflow.pipeline.passes import ACCOUNT, BlockPass, PassSpec, RowAccount, failing_clearly
from tftflow.pipeline.row_limits import RowLimits
from tftflow.pipeline.runtime import explaining_tensorflow
from tftflow.pipeline.vocabularies import MAX_HELD_TOKENS, BuildVocabularies, Sharding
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


class Fit(beam.PTransform):
    """PCollection[Block] -> (PCollection[GraphInfo], PCollection[RowAccount]), each of one element."""

    def __init__(self, fitter: Fitter, spec: FitSpec) -> None:
        super().__init__()
        self._fitter = fitter
        self._spec = spec

    def expand(self, blocks: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        fitter, spec, fitted = self._fitter, self._spec, list[Any]()
        for done in range(max(fitter.passes, 1)):
            name, own = f"Pass{done + 1}", fitter.own_transforms(done)
            tags = {slot: f"own{number}" for number, slot in enumerate(own)}
            summarizing = beam.ParDo(_Summarize(fitter, spec, done, tags), *fitted)
            # The local runner never starts a Flatten, as in Beam's combiners, below an input that is read again.
            read = blocks | f"{name}Blocks" >> Spread() if own else blocks
            seen = read | name >> summarizing.with_outputs(ACCOUNT, _TOKENS, *tags.values(), main="summaries")
            totals = seen.summaries | f"{name}Merge" >> MergeAll() | f"{name}Totals" >> beam.FlatMap(Summaries.drain)
            vocabularies = seen[_TOKENS] | f"{name}Vocabularies" >> BuildVocabularies(spec.sharding)
            for label, summaries in (("Fit", totals), ("FitVocabularies", vocabularies)):
                fitted.append(beam.pvalue.AsIter(summaries | name + label >> beam.Map(_fit, fitter)))
            fitted += [beam.pvalue.AsIter(seen[tag] | name + tag.title() >> own[slot]) for slot, tag in tags.items()]
            if done == 0:
                account = seen[ACCOUNT] | "MergeAccounts" >> MergeAll()
                # As a side input, this stops a job with too many bad rows before its next pass.
                fitted.append(beam.pvalue.AsIter(account | "CheckLimits" >> beam.FlatMap(_check, spec.limits)))
        start = blocks.pipeline | "Once" >> beam.Impulse()
        return start | "Save" >> beam.Map(_save, fitter, spec, *fitted), account


class _Summarize(beam.DoFn):
    def __init__(self, fitter: Fitter, spec: FitSpec, done: int, tags: dict[Any, str]) -> None:
        self._fitter, self._spec, self._done, self._tags = fitter, spec, done, tags

    def setup(self) -> None:
        limit_threads()

    def process(self, block: Block, *fitted: Any) -> Iterator[Any]:
        passes, done = self._fitter.passes, self._done
        label = "Fitting" if passes < 2 else f"Fitting, pass {done + 1} of {passes}"
        scan, summaries, tokens = BlockPass(block, self._spec.scan, label, accounts=done == 0), Summaries(), Summaries()
        with failing_clearly(), explaining_tensorflow(block):
            # Held here, since Shared keeps only its latest object alive.
            self._summarize = self._fitter.summarizer(done, itertools.chain(*fitted))
            for batch in scan.to_analyze():
                for slot, summary in self._summarize(batch):
                    if slot in self._tags:
                        yield beam.pvalue.TaggedOutput(self._tags[slot], summary)
                    else:
                        (tokens if isinstance(summary, TokenCounts) else summaries).add(slot, summary)
                if tokens.size > MAX_HELD_TOKENS:
                    yield from self._drain(tokens)
        yield from self._drain(tokens)
        summaries.totals()  # combined here, in parallel, rather than shipped in parts
        yield summaries
        yield from scan.outputs()

    def _drain(self, tokens: Summaries) -> Iterator[Any]:
        return (beam.pvalue.TaggedOutput(_TOKENS, shard) for shard in self._spec.sharding.drain(tokens))


def _fit(summarized: tuple[Any, Any], fitter: Fitter) -> Any:
    limit_threads()
    with failing_clearly():
        return fitter.fit(*summarized)


def _check(account: RowAccount, limits: RowLimits) -> list[Any]:
    limits.check(account)
    return []


def _save(_impulse: bytes, fitter: Fitter, spec: FitSpec, *fitted: Any) -> GraphInfo:
    limit_threads()
    with failing_clearly(), spec.scan.staging.explaining_errors():
        return fitter.save(itertools.chain(*fitted), spec.scan, spec.labels)
