"""Writes a set number of files for each split, shuffled or not.

Every row has a key, and each file holds a range of keys in order. A shuffled row comes with a random key; any other
row's key is the number of its file. Rows travel to groups of neighbouring files, so that the number of pieces does not
grow with the rows times the files.
"""

from __future__ import annotations

import itertools
import pickle
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import itemgetter
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tftflow.columns import arrow_streams, buffers
from tftflow.columns.kinds import ORDER_COLUMN
from tftflow.config.settings import OutputSettings
from tftflow.execution import sorting
from tftflow.execution.spill import Spill, explaining_scratch
from tftflow.execution.write.staged_files import ShardWriter
from tftflow.formats.base import Shard
from tftflow.formats.shards import ShardSpec
from tftflow.output.staging import Staging

_INPUT_BYTES_A_SHARD = 64 << 20
_MAX_SHARDS = 99_999
_REMOTE_GROUPS = 1024  # the most workers that write one split

Numbered = tuple[int, int, str, pa.RecordBatch]  # block index, batch number, split, transformed batch
Group = tuple[str, int]  # split, group number
Origin = tuple[int, int]  # the block index and the batch number of a piece's first batch


@dataclass(frozen=True)
class FixedShards:
    """Sends rows to the groups of files that they belong to, and writes each group."""

    count: int  # of files a split
    spill: Spill
    _: KW_ONLY
    shuffle: bool

    @classmethod
    def of(cls, output: OutputSettings, input_bytes: int, local_folder: str | None) -> FixedShards | None:
        """Returns None when each block writes its own files."""
        if not (output.num_shards or output.shuffle):
            return None
        count = output.num_shards or min(_MAX_SHARDS, 1 + input_bytes // _INPUT_BYTES_A_SHARD)
        return cls(count, Spill(local_folder), shuffle=output.shuffle)

    @property
    def groups(self) -> list[range]:
        """Returns the numbers of the files in each group."""
        most_groups = sorting.FAN_OUT if self.spill.folder else _REMOTE_GROUPS
        edges = sorting.divide(0, self.count, min(self.count, most_groups))
        return [range(start, stop) for start, stop in itertools.pairwise(edges)]

    def distribute(self, batches: Iterable[Numbered]) -> Iterator[tuple[Group, Any]]:
        """Cuts the batches into one piece for each group that gets any of their rows, and adds its Origin."""
        edges = [*(self._first_key(files.start) for files in self.groups), self._first_key(self.count)]
        by_split_and_origin = sorted(batches, key=itemgetter(2, 0, 1))
        for split, split_batches in itertools.groupby(by_split_and_origin, itemgetter(2)):
            members = list(split_batches)
            block_index, batch_number, _, _ = members[0]
            origin = (block_index, batch_number)
            rows = buffers.concat_batches([self._keyed(numbered) for numbered in members])
            for number, piece in sorting.scatter(rows, edges, self.spill):
                yield (split, number), (origin, piece)

    def write(
        self, group: tuple[Group, Iterable[Any]], staging: Staging, spec: ShardSpec, no_rows: bytes
    ) -> Iterator[Shard]:
        """Writes every file of one group. ``no_rows`` is a packed empty batch, for a file that gets no rows."""
        if not no_rows:  # The job has no rows at all, which the accounting reports.
            return
        (split, number), pieces = group
        files = self.groups[number]
        unwritten = set(files)
        for index, indexed_rows in itertools.groupby(self._rows_by_file(pieces, files), itemgetter(0)):
            unwritten.remove(index)
            batches = (without_order(rows) for _, rows in indexed_rows)
            yield from _write(staging, spec, split, index, arrow_streams.gather(batches, sorting.HELD_BYTES))
        empty = arrow_streams.unpack(no_rows, sorting.COMPRESSION)
        for index in unwritten:
            yield from _write(staging, spec, split, index, [empty])

    def _rows_by_file(self, pieces: Iterable[Any], files: range) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yields a group's rows in the order of their keys, in slices that each come with their file's number."""
        edges = [self._first_key(index) for index in range(files.start, files.stop + 1)]
        batches = sorting.fetch(_by_origin(filter(None, pieces)), self.spill)
        for batch in sorting.in_order(batches, edges[0], edges[-1], self.spill.folder):
            for place, rows in sorting.cut(batch, edges):
                yield files[place], rows

    def _first_key(self, file: int) -> int:
        if not self.shuffle:
            return file
        return (file << 64) // self.count - (1 << 63)  # Random keys span all of int64.

    def _keyed(self, numbered: Numbered) -> pa.RecordBatch:
        """Returns the batch with each row's key. Without a shuffle, each file gets an even share of its rows."""
        block_index, batch_number, _, batch = numbered
        if self.shuffle:
            return batch
        # The rows that are left over go to other files for each batch, and to the same files on a retry.
        first_file = zlib.crc32(f"{block_index} {batch_number}".encode())
        files = np.sort((first_file + np.arange(batch.num_rows)) % self.count)
        return batch.append_column(ORDER_COLUMN, pa.array(files))


def _by_origin(pieces: Iterable[tuple[Origin, Any]]) -> Iterator[Any]:
    """Sorts the pieces, since a runner gives them in any order, and each attempt must write the same bytes."""
    with explaining_scratch(tempfile.gettempdir()), tempfile.SpooledTemporaryFile(sorting.HELD_BYTES) as spool:
        starts = []
        for origin, piece in pieces:
            starts.append((origin, spool.tell()))
            pickle.dump(piece, spool)
        for _, start in sorted(starts):
            spool.seek(start)
            yield pickle.load(spool)


def without_order(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the batch without its keys, which are never written."""
    return batch.drop_columns([ORDER_COLUMN]) if ORDER_COLUMN in batch.schema.names else batch


def packed_columns(batch: pa.RecordBatch) -> bytes:
    """Returns a packed batch that has the columns to write, and no rows."""
    return arrow_streams.pack(without_order(batch).slice(0, 0), sorting.COMPRESSION)


def _write(staging: Staging, spec: ShardSpec, split: str, index: int, batches: Iterable[pa.RecordBatch]) -> list[Shard]:
    with ShardWriter(staging, spec, index) as writer:
        for batch in batches:
            writer.write(split, batch)
    return writer.shards


class WriteFixedShards(beam.PTransform):
    """Takes transformed batches as `Numbered` tuples, and gives a Shard for each file that it has staged."""

    def __init__(self, staging: Staging, spec: ShardSpec, sharding: FixedShards, split_names: Sequence[str]) -> None:
        super().__init__()
        self._staging = staging
        self._spec = spec
        self._sharding = sharding
        self._split_names = tuple(split_names)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        sharding = self._sharding
        size = sorting.HELD_BYTES
        pieces = (
            batches
            | "Gather" >> beam.BatchElements(size, size, element_size_fn=lambda numbered: numbered[3].nbytes)
            | "Distribute" >> beam.FlatMap(sharding.distribute)
        )
        # A file that gets no rows is still written, and takes its columns from any batch.
        no_rows = (
            batches
            | "Columns" >> beam.Map(lambda numbered: packed_columns(numbered[3]))
            | "AnyColumns" >> beam.CombineGlobally(lambda packed: max(packed, default=b""))
        )
        every_group = (
            batches.pipeline
            | "Splits" >> beam.Create(self._split_names, reshuffle=False)
            | "Groups" >> beam.FlatMap(_empty_pieces, len(sharding.groups))
        )
        return (
            (pieces, every_group)
            | beam.Flatten()
            | beam.GroupByKey()
            | "Write" >> beam.FlatMap(sharding.write, self._staging, self._spec, beam.pvalue.AsSingleton(no_rows))
        )


def _empty_pieces(split: str, groups: int) -> Iterator[tuple[Group, Any]]:
    """Yields an element for each group, so that a group without rows is written too."""
    return (((split, number), None) for number in range(groups))
