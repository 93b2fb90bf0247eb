"""Writing a set number of files for each split, shuffled or not.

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
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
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


@dataclass(frozen=True)
class FixedShards:
    count: int  # of files a split
    shuffle: bool
    spill: Spill

    @classmethod
    def of(cls, output: OutputSettings, input_bytes: int, local_folder: str | None) -> FixedShards | None:
        """None when each block writes its own files."""
        if not (output.num_shards or output.shuffle):
            return None
        count = output.num_shards or min(_MAX_SHARDS, 1 + input_bytes // _INPUT_BYTES_A_SHARD)
        return cls(count, output.shuffle, Spill(local_folder))

    @property
    def groups(self) -> list[range]:
        """The files of each group."""
        count = min(self.count, sorting.FAN_OUT if self.spill.folder else _REMOTE_GROUPS)
        return list(itertools.starmap(range, itertools.pairwise(sorting.divide(0, self.count, count))))

    def distribute(self, batches: Iterable[Numbered]) -> Iterator[tuple[Group, Any]]:
        edges = [*(self._first_key(files.start) for files in self.groups), self._first_key(self.count)]
        for split, own in itertools.groupby(sorted(batches, key=itemgetter(2, 0, 1)), itemgetter(2)):
            members = list(own)
            rows = buffers.concat_batches([self._keyed(*numbered) for numbered in members])
            for number, piece in sorting.scatter(rows, edges, self.spill):
                yield (split, number), (members[0][:2], piece)

    def write(
        self, group: tuple[Group, Iterable[Any]], staging: Staging, spec: ShardSpec, no_rows: bytes
    ) -> Iterator[Shard]:
        if not no_rows:  # the job has no rows at all, which the accounting reports
            return
        (split, number), pieces = group
        files, empty = self.groups[number], sorting.unpack(no_rows)
        edges = [self._first_key(index) for index in range(files.start, files.stop + 1)]
        batches = sorting.fetch(_by_origin(filter(None, pieces)), self.spill)
        ordered = sorting.in_order(batches, edges[0], edges[-1], self.spill.folder)
        parts = ((files[place], part) for batch in ordered for place, part in sorting.cut(batch, edges))
        unwritten = set(files)
        for index, own in itertools.groupby(parts, itemgetter(0)):
            unwritten.remove(index)
            yield from _write(staging, spec, split, index, sorting.gather(without_order(part) for _, part in own))
        for index in unwritten:
            yield from _write(staging, spec, split, index, [empty])

    def _first_key(self, file: int) -> int:
        return (file << 64) // self.count - (1 << 63) if self.shuffle else file

    def _keyed(self, block_index: int, batch_number: int, _split: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.shuffle:
            return batch
        # The odd rows go to other files each time, and to the same on a retry.
        first = zlib.crc32(f"{block_index} {batch_number}".encode())
        return batch.append_column(ORDER_COLUMN, pa.array(np.sort((first + np.arange(batch.num_rows)) % self.count)))


def _by_origin(pieces: Iterable[tuple[tuple[int, int], Any]]) -> Iterator[Any]:
    """By their first block and batch. A runner gives them in any order, and each attempt must write the same bytes."""
    with explaining_scratch(tempfile.gettempdir()), tempfile.SpooledTemporaryFile(sorting.HELD_BYTES) as held:
        places = []
        for origin, piece in pieces:
            places.append((origin, held.tell()))
            pickle.dump(piece, held)
        for _, start in sorted(places):
            held.seek(start)
            yield pickle.load(held)


def without_order(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.drop_columns([ORDER_COLUMN]) if ORDER_COLUMN in batch.schema.names else batch


def _write(staging: Staging, spec: ShardSpec, split: str, index: int, batches: Iterable[pa.RecordBatch]) -> list[Shard]:
    with ShardWriter(staging, spec, index) as writer:
        for batch in batches:
            writer.write(split, batch)
    return writer.shards


class WriteFixedShards(beam.PTransform):
    """PCollection[Numbered] -> PCollection[Shard]."""

    def __init__(self, staging: Staging, spec: ShardSpec, sharding: FixedShards, split_names: Sequence[str]) -> None:
        super().__init__()
        self._staging = staging
        self._spec = spec
        self._sharding = sharding
        self._split_names = tuple(split_names)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        sharding, held = self._sharding, sorting.HELD_BYTES
        pieces = (
            batches
            | "Gather" >> beam.BatchElements(held, held, element_size_fn=lambda numbered: numbered[3].nbytes)
            | "Deal" >> beam.FlatMap(sharding.distribute)
        )
        # A file that gets no rows is still written, and takes its columns from any batch.
        no_rows = (
            batches
            | "Columns" >> beam.Map(lambda numbered: sorting.pack(without_order(numbered[3]).slice(0, 0)))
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
    return (((split, number), None) for number in range(groups))
