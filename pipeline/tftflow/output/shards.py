"""Transformed batches back from an output file of any format, without TensorFlow."""

from __future__ import annotations

import contextlib
import csv
import io
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from isal import igzip, isal_zlib
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.cc.tfx_bsl_extension.coders import ExamplesToRecordBatchDecoder

from tftflow import storage
from tftflow.errors import TftflowError
from tftflow.formats.csv.writer import SECONDARY_DELIMITER
from tftflow.output.manifest import Manifest
from tftflow.output.stored import StoredColumn, all_stored_columns

_BATCH_ROWS = 4096
_BATCH_BYTES = 4 << 20
_CSV_BLOCK_BYTES = 32 << 20  # also the longest line that can be read back
_DAMAGE: tuple[Any, ...] = (OSError, EOFError, ValueError, KeyError, struct.error, isal_zlib.error)
_PROTO_TYPES = {"int64": schema_pb2.INT, "float32": schema_pb2.FLOAT, "string": schema_pb2.BYTES}


def read_shard(path: str, manifest: Manifest) -> Iterator[pa.RecordBatch]:
    """``path`` is the output folder joined with one of a split's files."""
    columns = all_stored_columns(manifest.features)
    read = {"parquet": _parquet_batches, "csv": _csv_batches}.get(manifest.output_format, _example_batches)
    with _opened(path, manifest) as file:
        yield from read(file, columns)


def read_records(path: str, manifest: Manifest) -> Iterator[list[bytes]]:
    """The serialized Examples of a TFRecord shard, some thousands at a time."""
    with _opened(path, manifest) as file:
        yield from record_lists(file)


@contextlib.contextmanager
def _opened(path: str, manifest: Manifest) -> Iterator[BinaryIO]:
    try:
        with storage.open_read(path) as file:
            gzipped = manifest.compression == "gzip" and manifest.output_format != "parquet"
            yield cast(BinaryIO, igzip.IGzipFile(fileobj=file, mode="rb")) if gzipped else file
    except _DAMAGE as error:
        raise TftflowError(f"Cannot read {path}: {error}. Restore it, or run the job again.") from None


def _parquet_batches(file: BinaryIO, columns: Sequence[StoredColumn]) -> Iterator[pa.RecordBatch]:
    for batch in pq.ParquetFile(file).iter_batches(_BATCH_ROWS, use_threads=False):
        yield pa.record_batch({column.name: batch[column.name].cast(column.arrow_type) for column in columns})


def _check(content: bytes, stored: bytes) -> None:
    crc = google_crc32c.value(content)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != struct.unpack("<I", stored)[0]:
        raise ValueError("a record's checksum is wrong")


def record_lists(file: BinaryIO) -> Iterator[list[bytes]]:
    records: list[bytes] = []
    size = 0
    while header := file.read(12):
        _check(header[:8], header[8:])
        records.append(file.read(int.from_bytes(header[:8], "little")))
        _check(records[-1], file.read(4))
        size += len(records[-1])
        if len(records) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield records
            records, size = [], 0
    if records:
        yield records


def _example_batches(file: BinaryIO, columns: Sequence[StoredColumn]) -> Iterator[pa.RecordBatch]:
    schema = schema_pb2.Schema(feature=[{"name": c.name, "type": _PROTO_TYPES[c.dtype]} for c in columns])
    decoder = ExamplesToRecordBatchDecoder(schema.SerializeToString())
    for records in record_lists(file):
        lists = decoder.DecodeBatch(records)
        yield pa.record_batch({c.name: lists[c.name] if c.is_list else _only_values(lists[c.name]) for c in columns})


def _only_values(lists: pa.Array) -> pa.Array:
    offsets = lists.offsets.to_numpy()
    return lists.values.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))


def _csv_batches(file: BinaryIO, columns: Sequence[StoredColumn]) -> Iterator[pa.RecordBatch]:
    reader = arrow_csv.open_csv(
        file,
        read_options=arrow_csv.ReadOptions(use_threads=False, block_size=_CSV_BLOCK_BYTES),
        parse_options=arrow_csv.ParseOptions(newlines_in_values=True),
        convert_options=arrow_csv.ConvertOptions(column_types={column.name: pa.large_binary() for column in columns}),
    )
    for batch in reader:
        yield pa.record_batch({column.name: _from_cells(batch[column.name], column) for column in columns})


def _from_cells(cells: pa.Array, column: StoredColumn) -> pa.Array:
    if column.shape is None:
        cells = pc.if_else(pc.equal(pc.binary_length(cells), 0), pa.scalar(None, cells.type), cells)
    if not column.is_list:
        return cells.cast(column.arrow_type)
    if pc.any(pc.match_substring(cells, '"')).as_py():
        return pa.array(
            [None if cell is None else _quoted_items(cell) for cell in cells.to_pylist()], column.arrow_type
        )
    return pc.split_pattern(cells, SECONDARY_DELIMITER).cast(column.arrow_type)


def _quoted_items(cell: bytes) -> list[bytes]:
    items = next(csv.reader(io.StringIO(cell.decode("latin-1"), newline=""), delimiter=SECONDARY_DELIMITER))
    return [item.encode("latin-1") for item in items]
