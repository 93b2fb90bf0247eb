"""Writes shards, rejected rows and folds into the staging folder.

A file's name depends only on the work that it holds, and it appears atomically. A retried or duplicated bundle
therefore replaces its own file with one that has the same rows.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tftflow.columns.parsed import BadRow
from tftflow.formats.base import Shard, WriteBatch
from tftflow.formats.shards import ShardSpec
from tftflow.input.fitted_folds import fold_writer
from tftflow.output import layout
from tftflow.output.staging import Staging
from tftflow.system import storage


class _StagedFiles(contextlib.ExitStack):
    """Keeps its files when the ``with`` block ends well, and abandons them when it does not."""

    def __init__(self, staging: Staging, block_index: int) -> None:
        super().__init__()
        self._staging = staging
        self._index = block_index

    def __exit__(self, *error: Any) -> None:
        with self._staging.explaining_errors():
            super().__exit__(*error)


class ShardWriter(_StagedFiles):
    """Writes one block's shards, which are a file for each split that it has rows of."""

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
        """Describes the files, once the ``with`` block has ended."""
        return [
            Shard(split, self._index, self._path(split), self._rows[split], self._sizes[split])
            for split in self._writers
        ]

    @contextlib.contextmanager
    def _writer(self, split: str, schema: pa.Schema) -> Iterator[WriteBatch]:
        spec = self._spec
        with storage.open_write(self._path(split)) as file:
            with spec.output_format.writer(file, schema, spec.compression, spec.text_columns) as write:
                yield write
            self._sizes[split] = file.tell()

    def _path(self, split: str) -> str:
        return storage.join(self._staging.folder, layout.staged_shard(split, self._index, self._spec.suffix))


class FoldWriter(_StagedFiles):
    """Writes the folds of one block's fitted rows."""

    _writer: pq.ParquetWriter | None = None

    def write(self, folds: pa.Table) -> None:
        with self._staging.explaining_errors():
            if self._writer is None:
                path = storage.join(self._staging.folder, layout.folds_file(self._index))
                self._writer = self.enter_context(fold_writer(self.enter_context(storage.open_write(path))))
            self._writer.write_table(folds)


class RejectWriter(_StagedFiles):
    """Writes one block's bad rows as JSON lines."""

    _file: BinaryIO | None = None

    def write(self, rows: Sequence[BadRow]) -> None:
        if not rows:
            return
        with self._staging.explaining_errors():
            if self._file is None:
                path = storage.join(self._staging.folder, layout.rejected_file(self._index))
                self._file = self.enter_context(storage.open_write(path))
            self._file.write("".join(json.dumps(dataclasses.asdict(row)) + "\n" for row in rows).encode())
