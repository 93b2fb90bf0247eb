"""Transformed batches back from an output file of any format, without TensorFlow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import pyarrow as pa
from isal import igzip, isal_zlib

from tftflow.columns import buffers
from tftflow.columns.gaps import without_sentinels
from tftflow.errors import TftflowError
from tftflow.formats.registry import OUTPUT_FORMATS
from tftflow.formats.shards import ShardSpec
from tftflow.formats.tfrecord import frames
from tftflow.formats.tfrecord.writer import encode_examples
from tftflow.output.feature_columns import all_stored_columns, stored_columns
from tftflow.output.manifest import Manifest
from tftflow.system import storage

_DAMAGE: tuple[Any, ...] = (OSError, EOFError, ValueError, KeyError, isal_zlib.error)


def read_shard(path: str, manifest: Manifest) -> Iterator[pa.RecordBatch]:
    """``path`` is the output folder joined with one of a split's files."""
    escapes = manifest.config["output"].get("escape_formulas", False)
    spec = ShardSpec(manifest.output_format, manifest.compression, escapes_formulas=escapes)
    with _opened(path) as file:
        yield from spec.output_format.read(file, path, all_stored_columns(manifest.features))


def with_kept_values(batch: pa.RecordBatch, manifest: Manifest) -> pa.RecordBatch:
    """Kept columns as the job read them, whatever the format had to make of their decimals and their gaps."""
    for name, feature in (pair for pair in manifest.features.items() if pair[1].role == "keep"):
        column = stored_columns(name, feature)[0]
        levels, values = buffers.unnest(batch[column.name])
        values = without_sentinels(values) if column.is_variable and feature.dtype != "float32" else values
        values = values.cast(pa.float64()) if feature.decimal else values
        array = buffers.renest(levels, values) if levels else values
        batch = batch.set_column(batch.schema.get_field_index(column.name), column.name, array)
    return batch


def read_examples(path: str, manifest: Manifest) -> Iterator[list[bytes]]:
    """A shard's rows as serialized Examples, many at a time."""
    if OUTPUT_FORMATS[manifest.output_format].holds_examples:
        with _opened(path) as file:
            yield from frames.read_records(file, path)
    else:
        yield from map(encode_examples, read_shard(path, manifest))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        with storage.open_read(path) as file:
            yield cast(BinaryIO, igzip.IGzipFile(fileobj=file, mode="rb")) if path.endswith(".gz") else file
    except _DAMAGE as error:
        raise TftflowError(f"Cannot read {path}: {error}. Restore it, or run the job again.") from None
