"""One output file in any format, written a batch at a time. It appears whole or not at all."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from isal import isal_zlib

from tftflow import storage
from tftflow.formats.csv.writer import encode_header, encode_lines
from tftflow.formats.shards import ShardSpec
from tftflow.formats.tfrecord.writer import encode_records

_GZIP_LEVEL = 2
_GZIP_WINDOW = 16 + isal_zlib.MAX_WBITS

WriteBatch = Callable[[pa.RecordBatch], None]


@dataclass
class ShardFile:
    _write: WriteBatch
    rows: int = 0
    size: int = 0  # known once the file is closed

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._write(batch)
            self.rows += batch.num_rows


@contextlib.contextmanager
def open_shard(path: str, spec: ShardSpec, schema: pa.Schema) -> Iterator[ShardFile]:
    encoder = {"parquet": _parquet, "csv": _csv}.get(spec.format, _tfrecord)
    with storage.open_write(path) as file:
        with encoder(file, spec, schema) as write:
            shard = ShardFile(write)
            yield shard
        shard.size = file.tell()


@contextlib.contextmanager
def _compressed(file: BinaryIO, spec: ShardSpec) -> Iterator[Callable[[Any], object]]:
    if spec.compression != "gzip":
        yield file.write
        return
    compressor = isal_zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW)
    yield lambda content: file.write(compressor.compress(content))
    file.write(compressor.flush())


@contextlib.contextmanager
def _tfrecord(file: BinaryIO, spec: ShardSpec, schema: pa.Schema) -> Iterator[WriteBatch]:
    with _compressed(file, spec) as write:

        def write_batch(batch: pa.RecordBatch) -> None:
            for piece in encode_records(batch):
                write(piece)

        yield write_batch


@contextlib.contextmanager
def _csv(file: BinaryIO, spec: ShardSpec, schema: pa.Schema) -> Iterator[WriteBatch]:
    with _compressed(file, spec) as write:

        def write_batch(batch: pa.RecordBatch) -> None:
            write(encode_lines(batch))

        write(encode_header(schema.names))
        yield write_batch


@contextlib.contextmanager
def _parquet(file: BinaryIO, spec: ShardSpec, schema: pa.Schema) -> Iterator[WriteBatch]:
    stored = pa.schema(
        [field.with_type(_as_text(field.type)) if field.name in spec.text_columns else field for field in schema]
    )
    writer = pq.ParquetWriter(file, stored, compression=spec.compression)
    try:
        yield lambda batch: writer.write_batch(batch.cast(stored) if spec.text_columns else batch)
    except BaseException:
        with contextlib.suppress(Exception):  # the file is being abandoned, and the first error is the cause
            writer.close()
        writer.is_open = False
        raise
    writer.close()


def _as_text(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(_as_text(arrow_type.value_type))
    return pa.large_string() if pa.types.is_large_binary(arrow_type) else arrow_type
