"""Parsed rows, kept on local disk for the later passes where parsing again would cost more than reading them back."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from tftflow import storage
from tftflow.input.source import Source
from tftflow.pipeline.spill import explaining_scratch

_INPUT_BYTES = range(16 << 20, 16 << 30)  # a smaller input gains nothing, and a larger one would fill a laptop
_SPARE_DISK = 4  # times the input's size

SplitBatch = tuple[str, pa.RecordBatch]


@dataclass(frozen=True)
class BatchCache:
    folder: str

    @staticmethod
    def pays_for(source: Source) -> bool:
        size = source.estimated_bytes
        has_room = shutil.disk_usage(tempfile.gettempdir()).free > _SPARE_DISK * size
        return source.format.is_slow and size in _INPUT_BYTES and has_room

    def record(self, block: int, batches: Iterable[SplitBatch]) -> Iterator[SplitBatch]:
        """Pass the batches on. The block's file appears once they have all gone by."""
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        writer = None
        with explaining_scratch(self.folder), storage.open_write(self._path(block)) as file:
            for split, batch in batches:
                writer = writer or pa.ipc.new_stream(file, batch.schema, options=options)
                writer.write_batch(batch, custom_metadata={"split": split})
                yield split, batch
            if writer:
                writer.close()

    def play(self, block: int) -> Iterator[SplitBatch]:
        with pa.OSFile(self._path(block)) as file:
            if file.size():
                reader = pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False))
                for batch, metadata in reader.iter_batches_with_custom_metadata():
                    yield metadata[b"split"].decode(), batch

    def has(self, block: int) -> bool:
        return storage.exists(self._path(block))

    def _path(self, block: int) -> str:
        return storage.join(self.folder, f"{block}.arrow")
