"""Reads transformed batches back from an output file of any format, without TensorFlow."""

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
    """Yields a shard's rows. ``path`` is the output folder joined with one of a split's files."""
    escapes_formulas = manifest.config["output"].get("escape_formulas", False)
    spec = ShardSpec(manifest.output_format, manifest.compression, escapes_formulas=escapes_formulas)
    with _opened(path) as file:
        yield from spec.output_format.read(file, path, all_stored_columns(manifest.features))


def with_kept_values(batch: pa.RecordBatch, manifest: Manifest) -> pa.RecordBatch:
    """Restores the kept columns as the job read them, whatever the format made of their decimals and their gaps."""
    for name, feature in manifest.features.items():
        if feature.role != "keep":
            continue
        column = stored_columns(name, feature)[0]
        levels, values = buffers.unnest(batch[column.name])
        if column.is_variable and feature.dtype != "float32":
            values = without_sentinels(values)
        if feature.decimal:
            values = values.cast(pa.float64())
        array = buffers.renest(levels, values) if levels else values
        batch = batch.set_column(batch.schema.get_field_index(column.name), column.name, array)
    return batch


def read_examples(path: str, manifest: Manifest) -> Iterator[list[bytes]]:
    """Yields a shard's rows as serialized Examples, many at a time."""
    if OUTPUT_FORMATS[manifest.output_format].holds_examples:
        with _opened(path) as file:
            yield from frames.read_records(file, path)
    else:
        yield from map(encode_examples, read_shard(path, manifest))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    """Opens a shard, decompressed. Damage that shows while it is read becomes an error for the user."""
    try:
        with storage.open_read(path) as file:
            yield cast(BinaryIO, igzip.IGzipFile(fileobj=file, mode="rb")) if path.endswith(".gz") else file
    except _DAMAGE as error:
        raise TftflowError(f"Cannot read {path}: {error}. Restore it, or run the job again.") from None
