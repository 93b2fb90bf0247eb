"""Transformed batches as Parquet, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tftflow.columns.kinds import Column
from tftflow.formats.base import OutputFormat, WriteBatch

_DICTIONARY_BYTES = 64 << 10  # a column with more distinct values gains nothing from one, and is slow to write


class ParquetOutput(OutputFormat):
    """Writes Parquet files with page checksums."""

    suffixes = dict.fromkeys(["snappy", "gzip", "none"], ".parquet")

    @contextlib.contextmanager
    def writer(
        self, file: BinaryIO, schema: pa.Schema, compression: str, text_columns: Collection[str]
    ) -> Iterator[WriteBatch]:
        stored = pa.schema(
            [field.with_type(_as_text(field.type)) if field.name in text_columns else field for field in schema]
        )
        writer = pq.ParquetWriter(
            file, stored, compression=compression, dictionary_pagesize_limit=_DICTIONARY_BYTES, write_page_checksum=True
        )
        try:
            yield lambda batch: writer.write_batch(batch.cast(stored) if text_columns else batch)
        except BaseException:
            with contextlib.suppress(Exception):  # The file is being abandoned, and the first error is the cause.
                writer.close()
            writer.is_open = False
            raise
        writer.close()

    def read(self, file: BinaryIO, path: str, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        for batch in pq.ParquetFile(file, page_checksum_verification=True).iter_batches(4096, use_threads=False):
            yield pa.record_batch({column.name: batch[column.name].cast(column.arrow_type) for column in columns})


def _as_text(arrow_type: pa.DataType) -> pa.DataType:
    """Returns the type with strings in place of bytes."""
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(_as_text(arrow_type.value_type))
    return pa.large_string() if pa.types.is_large_binary(arrow_type) else arrow_type
