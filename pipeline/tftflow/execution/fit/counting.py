"""Builds vocabularies from token counts that may be too many for one worker.

Counts are cut into shards by their tokens' hashes. Each shard is merged and pruned by itself, and only what is left of
a vocabulary comes together on one worker. A *slot* names the step or the analyzer that counts.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tftflow.errors import failing_clearly
from tftflow.execution.spill import Spill
from tftflow.features.summaries.base import Accumulator, Summaries
from tftflow.features.summaries.vocabulary import TokenCounts, Vocabulary

_INPUT_BYTES_A_SHARD = 48 << 20
_COLUMN_BYTES_A_SHARD = 16 << 20  # a column of distinct tokens takes some 20 times its bytes while a shard is merged
_MAX_SHARDS = 512
_LEAST_SPILLED_BYTES = 32 << 10  # a file for less would cost more than it saves
MAX_HELD_TOKENS = 2_000_000  # before a worker hands its counts on

KeptTokens = Callable[[Any], pa.Array | None]  # from a slot: the tokens that keep their ids, if any


def _none_kept(_slot: Any) -> None:
    return None


@dataclass(frozen=True)
class Sharding:
    """Cuts token counts into shards, prunes each shard, and puts each vocabulary in order."""

    count: int  # of shards
    spill: Spill = field(default_factory=Spill)

    @classmethod
    def for_input(cls, input_bytes: int, columns: int, spill: Spill) -> Sharding:
        shard_bytes = min(_INPUT_BYTES_A_SHARD, max(columns, 1) * _COLUMN_BYTES_A_SHARD)
        count = min(_MAX_SHARDS, 1 + input_bytes // shard_bytes)
        return cls(count, replace(spill, least_bytes=max(spill.least_bytes, _LEAST_SPILLED_BYTES)))

    def drain(self, counted: Summaries) -> Iterator[tuple[int, Any]]:
        """Empties ``counted``, and yields (shard number, spilled counts by slot) for each shard."""
        shards: dict[int, dict[Hashable, TokenCounts]] = {}
        for slot, total in counted.drain():
            for number, counts in total.counts.shards(self.count):
                shards.setdefault(number, {})[slot] = TokenCounts(total.spec, counts)
        return ((number, self.spill.wrap(shard)) for number, shard in shards.items())

    def prune(
        self, shard: tuple[int, Iterable[Any]], kept: KeptTokens = _none_kept
    ) -> Iterator[tuple[str, tuple[Hashable, Any]]]:
        """Merges one shard's counts. It has all counts of its tokens, so it can apply the threshold and top_k."""
        _, pieces = shard
        counted = Summaries()
        for spilled in pieces:
            for slot, counts in self.spill.unwrap(spilled).items():
                counted.add(slot, counts)
        for slot, total in counted.drain():
            with failing_clearly():
                pruned = total.pruned(kept(slot))
            yield repr(slot), (slot, self.spill.wrap(pruned))  # A key must encode alike on every worker.

    def order(self, pruned: tuple[str, Iterable[tuple[Hashable, Any]]]) -> tuple[Hashable, Vocabulary]:
        """Joins the pruned shards of one slot into its vocabulary."""
        _, shards = pruned
        accumulator = Accumulator()
        slots = set()
        for slot, spilled in shards:
            slots.add(slot)
            accumulator.add(self.spill.unwrap(spilled))
        return slots.pop(), accumulator.total().ordered()


@beam.ptransform_fn
def BuildVocabularies(shards: beam.PCollection, sharding: Sharding, kept: KeptTokens = _none_kept) -> beam.PCollection:
    """Takes the shards of counts that `Sharding.drain` gives, and gives a (slot, Vocabulary) pair for each slot."""
    return (
        shards
        | "ByShard" >> beam.GroupByKey()
        | "Prune" >> beam.FlatMap(sharding.prune, kept)
        | "ByVocabulary" >> beam.GroupByKey()
        | "Order" >> beam.Map(sharding.order)
    )
