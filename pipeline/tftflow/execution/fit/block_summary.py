"""One pass of the fit over one block: read, or taken from the cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from tftflow.columns.parsed import BadRow
from tftflow.columns.read_spec import Part
from tftflow.errors import failing_clearly
from tftflow.execution.fit.cache import SummaryCache
from tftflow.execution.fit.counting import MAX_HELD_TOKENS
from tftflow.execution.fit.fitter import Fitter
from tftflow.execution.loaded_graph import explaining_tensorflow
from tftflow.execution.read.accounting import ACCOUNT, KEYS
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.read.scan import FOLDS, BlockPass, Reject, Tagged
from tftflow.execution.write.staged_files import FoldWriter, RejectWriter
from tftflow.features.summaries.base import Summaries
from tftflow.features.summaries.vocabulary import TokenCounts
from tftflow.graph.tensors import start_tensorflow
from tftflow.input.blocks import Block

SUMMARIES, TOKENS, MISSES = "summaries", "tokens", "misses"
TAGS = (ACCOUNT, KEYS, TOKENS, MISSES)
_BAD = "bad"


class CacheMiss(NamedTuple):
    path: str
    warnings: list[str]


class Summarize(beam.DoFn):
    """Gives one Summaries for each block. ``own`` has the tags of the slots that take batches instead."""

    def __init__(
        self, fitter: Fitter, spec: PassSpec, cache: SummaryCache | None, done: int, own: Mapping[Any, str]
    ) -> None:
        self._fitter, self._spec, self._cache, self._done, self._own = fitter, spec, cache, done, own

    def setup(self) -> None:
        start_tensorflow()

    def process(self, block: Block, *fitted: Any) -> Iterator[Any]:
        held = {SUMMARIES: Summaries(), TOKENS: Summaries(), KEYS: Summaries()}
        with (
            failing_clearly(),
            explaining_tensorflow(block),
            RejectWriter(self._spec.staging, block.index) as rejects,
            FoldWriter(self._spec.staging, block.index) as folds,
        ):
            # Held here, since Shared keeps only its latest object alive.
            results = map(self._spec.sharding.spill.unwrap, itertools.chain(*fitted))
            self._summarizer = self._fitter.summarizer(self._done, results)
            for tag, value in self._findings(block, rejects.write):
                if tag == FOLDS:
                    folds.write(value)
                elif tag not in held:
                    yield beam.pvalue.TaggedOutput(tag, value)
                elif held[tag].merge(value).size > MAX_HELD_TOKENS and tag != SUMMARIES:
                    yield from self._drain(tag, held[tag])
        for tag in (TOKENS, KEYS):
            yield from self._drain(tag, held[tag])
        yield held[SUMMARIES].combined()  # here, in parallel, rather than shipped in parts

    def _drain(self, tag: str, counts: Summaries) -> Iterator[Any]:
        return (beam.pvalue.TaggedOutput(tag, shard) for shard in self._spec.sharding.drain(counts))

    def _findings(self, block: Block, reject: Reject) -> Iterator[Tagged]:
        if self._cache and not self._own:
            for part in block.parts:
                yield from self._remembered(self._cache, part, block.index, reject)
        else:
            yield from self._read(block, reject)
            yield from ((MISSES, CacheMiss(part.file.path, [])) for part in block.parts if self._cache)

    def _remembered(self, cache: SummaryCache, part: Part, index: int, reject: Reject) -> Iterator[Tagged]:
        key = cache.key(part.file, part.start, part.end, self._done, self._summarizer.fingerprint)
        if entry := cache.read(key, self._summarizer.shared):
            for tag, value in entry:
                if tag == _BAD:
                    reject(value)
                else:
                    yield tag, value
            return
        miss = CacheMiss(part.file.path, [])
        with cache.writing(key, miss.warnings.append, self._summarizer.shared) as put:

            def reject_and_put(rows: Sequence[BadRow]) -> None:
                reject(rows)
                put((_BAD, rows))

            for finding in self._read(Block(index, (part,)), reject_and_put):
                put(finding)
                yield finding
        yield MISSES, miss

    def _read(self, block: Block, reject: Reject) -> Iterator[Tagged]:
        passes, done = self._fitter.passes, self._done
        label = "Fitting" if passes < 2 else f"Fitting, pass {done + 1} of {passes}"
        scan = BlockPass(block, self._spec, label, None if done else reject)
        summaries, tokens = Summaries(), Summaries()
        for is_fitted, batch in scan.to_analyze():
            for slot, summary in (self._summarizer if is_fitted else self._summarizer.held_out)(batch):
                if slot in self._own:
                    yield self._own[slot], summary
                else:
                    (tokens if isinstance(summary, TokenCounts) else summaries).add(slot, summary)
            if tokens.size > MAX_HELD_TOKENS:
                yield TOKENS, tokens.combined()
                tokens = Summaries()
            yield from scan.notes()
        yield from [(TOKENS, tokens.combined()), (SUMMARIES, summaries.combined()), *scan.notes(last=True)]
