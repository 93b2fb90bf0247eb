"""Narrow batches on their way to the worker that has all rows of a key, and results on their way back."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.kinds import ORDER_COLUMN
from tftflow.execution import sorting
from tftflow.execution.read.find_blocks import Spread
from tftflow.execution.spill import Spill, explaining_scratch
from tftflow.input import cross_row
from tftflow.input.blocks import Block
from tftflow.input.keys import plain_key, run_starts, stable_order
from tftflow.input.row_hash import draws, hash_rows

Group = tuple[int, Iterable[Any]]
PagesPiece = tuple[int, int, Any]  # a range that holds the numbers of its pages, and the piece

GATHERED_BYTES = 32 << 20  # before they are cut, so that the pieces are not tiny
_INPUT_BYTES_A_PART = 32 << 20
_MOST_PARTS = 1024
_SORTED_BYTES = 64 << 20  # of one source's results in one part; more are sorted on disk
_PAGES_A_BLOCK = 1 << (cross_row.BLOCK_BITS - cross_row.PAGE_BITS)


@dataclass(frozen=True)
class Shuffle:
    parts: int
    spill: Spill
    folder: str  # for the pages, which every worker must be able to read

    @classmethod
    def of(cls, input_bytes: int, workers: int, local_folder: str | None, folder: str) -> Shuffle:
        """The local runner deals the parts out in turn, so their number is a multiple of the workers'."""
        parts = workers * (1 + input_bytes // _INPUT_BYTES_A_PART // workers)
        return cls(min(max(parts, 2), _MOST_PARTS), Spill(local_folder), folder)

    def by_key(self, batch: pa.RecordBatch, key: Sequence[str]) -> Iterator[tuple[int, Any]]:
        hashes = hash_rows(pa.record_batch({name: plain_key(batch[name]) for name in key}), key)
        parts = draws(hashes, 5) % self.parts
        return self._cut(batch, parts, stable_order(parts))

    def by_page(self, results: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, PagesPiece]]:
        """Cuts results for the workers that write their pages, each of which has many.

        A piece for each page would hold fewer rows the larger the input is, until its schema outweighed them.
        """
        for batch in sorting.gather(filter(len, results), GATHERED_BYTES):
            numbers = batch[cross_row.ROW].to_numpy()
            pages = numbers >> cross_row.PAGE_BITS
            parts = ((numbers >> cross_row.BLOCK_BITS) + pages % _PAGES_A_BLOCK) % self.parts
            low, high = int(pages.min()), int(pages.max()) + 1
            for part, piece in self._cut(batch, parts, stable_order(parts)):
                yield part, (low, high, piece)

    def _cut(self, batch: pa.RecordBatch, parts: np.ndarray, order: np.ndarray) -> Iterator[tuple[int, Any]]:
        batch, parts = batch.take(order), parts[order]
        starts = np.flatnonzero(run_starts(parts)).tolist()
        slices = (batch[start:end] for start, end in itertools.pairwise([*starts, len(batch)]))
        pieces = [cross_row.packed(rows, is_remote=self.spill.folder is None) for rows in slices]
        return zip(parts[starts].tolist(), self.spill.wrap_parts(pieces) if pieces else (), strict=True)

    def fetch(self, pieces: Iterable[Any]) -> Iterator[pa.RecordBatch]:
        return (cross_row.unpacked(self.spill.unwrap_part(piece)) for piece in pieces)

    def write_pages(self, _part: int, pieces: Iterable[tuple[int, PagesPiece]]) -> Iterator[tuple[int, Any]]:
        """Gives each page's number and path under its block's index. Each piece comes with the number of its source."""
        bounds: dict[int, tuple[int, int]] = {}
        for source, (low, high, _) in pieces:
            lowest, highest = bounds.get(source, (low, high))
            bounds[source] = min(low, lowest), max(high, highest)
        streams = [self._in_page_order(pieces, source, *bounds[source]) for source in bounds]
        for page, slices in itertools.groupby(heapq.merge(*streams, key=itemgetter(0)), itemgetter(0)):
            batches = [batch for _, batch in slices]
            with explaining_scratch(self.folder):
                path = cross_row.write_page(batches, self.folder)
            yield page // _PAGES_A_BLOCK, (page, path)

    def _in_page_order(
        self, pieces: Iterable[tuple[int, PagesPiece]], source: int, low: int, high: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """One source's results, in slices of one page. Those that do not fit in memory are sorted on disk."""
        batches = self.fetch(piece for number, (_, _, piece) in pieces if number == source)
        keyed = (
            batch.append_column(ORDER_COLUMN, pa.array(batch[cross_row.ROW].to_numpy() >> cross_row.PAGE_BITS))
            for batch in batches
        )
        for batch in sorting.in_order(keyed, low, high, self.spill.folder, _SORTED_BYTES):
            pages, results = batch[ORDER_COLUMN].to_numpy(), batch.drop_columns(ORDER_COLUMN)
            for start, end in itertools.pairwise([*np.flatnonzero(run_starts(pages)).tolist(), len(pages)]):
                yield int(pages[start]), results[start:end]


@beam.ptransform_fn
def Gather(batches: beam.PCollection) -> beam.PCollection:
    """PCollection[RecordBatch] -> the same rows, in larger batches."""
    sized = beam.BatchElements(GATHERED_BYTES, GATHERED_BYTES, element_size_fn=lambda batch: batch.nbytes)
    return batches | sized | beam.Map(buffers.concat_batches)


@beam.ptransform_fn
def Attach(blocks: beam.PCollection, pieces: Sequence[Any], shuffle: Shuffle, *after: Any) -> beam.PCollection:
    """PCollection[Block] -> the same, each with its pages. ``pieces`` are PCollections of what `by_page` gave."""
    numbered = [results | f"Source{source}" >> beam.Map(_with_source, source) for source, results in enumerate(pieces)]
    groups = numbered | "Results" >> beam.Flatten() | "ByPage" >> beam.GroupByKey()
    pages = groups | "Write" >> beam.FlatMapTuple(shuffle.write_pages)
    keyed = blocks | "Again" >> Spread() | beam.Map(lambda block: (block.index, block))
    waits = [beam.pvalue.AsIter(one) for one in after]
    return (keyed, pages) | beam.Flatten() | beam.GroupByKey() | "Join" >> beam.Map(_joined, *waits) | Spread()


def _with_source(keyed: tuple[int, PagesPiece], source: int) -> tuple[int, tuple[int, PagesPiece]]:
    part, piece = keyed
    return part, (source, piece)


def _joined(group: Group, *_waited: Any) -> Block:
    parts = list(group[1])
    [block] = (one for one in parts if isinstance(one, Block))
    return replace(block, cross_row=dict(one for one in parts if isinstance(one, tuple)))
