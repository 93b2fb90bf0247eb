"""Writing shards and rejected rows into the staging folder.

A file's name depends only on the work that it holds, and it appears atomically. A retried or duplicated bundle
therefore replaces its own file with one that has the same rows.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import apache_beam as beam
import pyarrow as pa

from tftflow import storage
from tftflow.formats.base import Shard, WriteBatch
from tftflow.formats.shards import ShardSpec
from tftflow.input.rows import BadRow
from tftflow.output import layout
from tftflow.output.staging import Staging

_GATHER_BYTES = 8 << 20

ShardKey = tuple[str, int]


class _StagedFiles(contextlib.ExitStack):
    """Files that are kept when the ``with`` block ends well, and abandoned when it does not."""

    def __init__(self, staging: Staging, block_index: int) -> None:
        super().__init__()
        self._staging = staging
        self._index = block_index

    def __exit__(self, *error: Any) -> None:
        with self._staging.explaining_errors():
            super().__exit__(*error)


class ShardWriter(_StagedFiles):
    """One block's shards: a file for each split that it has rows of."""

    def __init__(self, staging: Staging, spec: ShardSpec, block_index: int) -> None:
        super().__init__(staging, block_index)
        self._spec = spec
        self._writers: dict[str, WriteBatch] = {}
        self._rows: Counter[str] = Counter()
        self._sizes: dict[str, int] = {}  # known once a file is closed

    def write(self, split: str, batch: pa.RecordBatch) -> None:
        with self._staging.explaining_errors():
            if split not in self._writers:
                self._writers[split] = self.enter_context(self._writer(split, batch.schema))
            if batch.num_rows:
                self._writers[split](batch)
                self._rows[split] += batch.num_rows

    @property
    def shards(self) -> list[Shard]:
        rows, sizes = self._rows, self._sizes
        return [Shard(split, self._index, self._path(split), rows[split], sizes[split]) for split in self._writers]

    @contextlib.contextmanager
    def _writer(self, split: str, schema: pa.Schema) -> Iterator[WriteBatch]:
        spec = self._spec
        with storage.open_write(self._path(split)) as file:
            with spec.output_format.writer(file, schema, spec.compression, spec.text_columns) as write:
                yield write
            self._sizes[split] = file.tell()

    def _path(self, split: str) -> str:
        return storage.join(self._staging.folder, layout.staged_shard(split, self._index, self._spec.suffix))


class RejectWriter(_StagedFiles):
    """One block's bad rows, as JSON lines."""

    _file: BinaryIO | None = None

    def write(self, rows: Sequence[BadRow]) -> None:
        if not rows:
            return
        with self._staging.explaining_errors():
            if self._file is None:
                path = storage.join(self._staging.folder, layout.rejected_file(self._index))
                self._file = self.enter_context(storage.open_write(path))
            self._file.write("".join(json.dumps(dataclasses.asdict(row)) + "\n" for row in rows).encode())


class WriteFixedShards(beam.PTransform):
    """PCollection[(block index, batch number, split, transformed batch)] -> PCollection[Shard].

    Writes exactly ``num_shards`` files for each split. Every batch is dealt evenly over them.
    """

    def __init__(self, staging: Staging, spec: ShardSpec, num_shards: int, split_names: Sequence[str]) -> None:
        super().__init__()
        self._staging = staging
        self._spec = spec
        self._num_shards = num_shards
        self._split_names = tuple(split_names)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        pieces = batches | "Deal" >> beam.FlatMap(_deal, self._num_shards)
        # A file that gets no rows is still written, and takes its columns from any batch.
        no_rows = (
            batches
            | "Columns" >> beam.MapTuple(lambda _block, _number, _split, batch: _pack(batch.slice(0, 0)))
            | "AnyColumns" >> beam.CombineGlobally(lambda packed: max(packed, default=b""))
        )
        every_file = (
            batches.pipeline
            | "Splits" >> beam.Create(self._split_names, reshuffle=False)
            | "Files" >> beam.FlatMap(_empty_pieces, self._num_shards)
        )
        return (
            (pieces, every_file)
            | beam.Flatten()
            | beam.GroupByKey()
            | "Write" >> beam.FlatMap(_write_pieces, self._staging, self._spec, beam.pvalue.AsSingleton(no_rows))
        )


def _deal(numbered: tuple[int, int, str, pa.RecordBatch], num_shards: int) -> Iterator[tuple[ShardKey, bytes]]:
    """Cut a batch into one piece a shard. The longer pieces go to other shards each time, the same on a retry."""
    block_index, batch_number, split, batch = numbered
    first = zlib.crc32(f"{block_index} {batch_number}".encode())
    count = min(num_shards, batch.num_rows)
    for piece in range(count):
        start, end = piece * batch.num_rows // count, (piece + 1) * batch.num_rows // count
        yield (split, (first + piece) % num_shards), _pack(batch.slice(start, end - start))


def _empty_pieces(split: str, num_shards: int) -> Iterator[tuple[ShardKey, bytes]]:
    for index in range(num_shards):
        yield (split, index), b""


def _pack(batch: pa.RecordBatch) -> bytes:
    """Compressed Arrow is smaller in the shuffle than any of the output formats."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream, pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _unpack(packed: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.CompressedInputStream(pa.BufferReader(packed), "zstd")).read_next_batch()


def _write_pieces(
    group: tuple[ShardKey, Iterable[bytes]], staging: Staging, spec: ShardSpec, no_rows: bytes
) -> list[Shard]:
    if not no_rows:  # the job has no rows at all, which the accounting reports
        return []
    (split, index), pieces = group
    with ShardWriter(staging, spec, index) as writer:
        gathered, size = [_unpack(no_rows)], 0
        for piece in filter(None, pieces):
            if size >= _GATHER_BYTES:
                writer.write(split, pa.concat_batches(gathered))
                gathered, size = [], 0
            gathered.append(_unpack(piece))
            size += gathered[-1].get_total_buffer_size()
        writer.write(split, pa.concat_batches(gathered))
    return writer.shards
