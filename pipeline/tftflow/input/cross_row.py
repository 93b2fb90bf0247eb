"""Columns that only other rows can tell: whether a row repeats one, whether it is among the last, and its windows.

A stage before the fit works them out, and stores them in pages by row number. Each pass then reads them beside the
input, so the rows keep their order, their files and their lines.
"""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.kinds import HIDDEN
from tftflow.system import storage

ROW = HIDDEN + "row"  # the block's index in the high bits, and the row's place in the block: so, the input's order
KEPT = HIDDEN + "kept"  # by the filter
REPEATS = HIDDEN + "repeats"  # true, or null
LATE_SPLIT = HIDDEN + "late split"  # its place among the splits; null for the first

BLOCK_BITS, PAGE_BITS = 40, 16


def packed(batch: pa.RecordBatch, is_remote: bool) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4" if is_remote else None)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def unpacked(content: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(content).read_next_batch()


def write_page(pieces: Iterable[pa.RecordBatch], folder: str) -> str:
    """Each piece has ROW, and some columns for those rows of one page."""
    by_columns = defaultdict(list)
    for piece in pieces:
        by_columns[*piece.schema.names].append(piece)
    batches = list(map(buffers.concat_batches, by_columns.values()))
    slots = [batch[ROW].to_numpy() % (1 << PAGE_BITS) for batch in batches]
    size, columns = max(one.max() for one in slots) + 1, dict[str, pa.Array]()
    for batch, own in zip(batches, slots, strict=True):
        places = np.full(size, -1)
        places[own] = np.arange(len(own))
        taken = batch.drop_columns(ROW).take(pa.array(places, mask=places < 0))
        columns |= dict(zip(taken.schema.names, taken.columns, strict=True))
    path = storage.join(folder, uuid.uuid4().hex)  # a retry writes another, so none changes under its reader
    storage.write_bytes(path, packed(pa.record_batch(columns), storage.is_remote(folder)))
    return path


class CrossRowReader:
    """For the rows of one block, in order."""

    def __init__(self, pages: Mapping[int, str], types: Mapping[str, pa.DataType]) -> None:
        self._paths, self._types = pages, types
        self._held: tuple[int, dict[str, pa.Array]] = -1, {}

    def columns(self, first: int, count: int) -> dict[str, pa.Array]:
        """From the row whose ROW is ``first``."""
        parts = {name: [pa.nulls(0, kind)] for name, kind in self._types.items()}
        for page in range(first >> PAGE_BITS, ((first + count - 1) >> PAGE_BITS) + 1):
            start, end = max(first, page << PAGE_BITS), min(first + count, (page + 1) << PAGE_BITS)
            for name, own in parts.items():
                found = self._page(page).get(name, own[0]).slice(start % (1 << PAGE_BITS), end - start)
                own += [found, pa.nulls(end - start - len(found), found.type)]
        return {name: pa.concat_arrays(own) for name, own in parts.items()}

    def _page(self, page: int) -> dict[str, pa.Array]:
        if self._held[0] != page:
            batch = unpacked(storage.read_bytes(self._paths[page])) if page in self._paths else pa.record_batch({})
            self._held = page, dict(zip(batch.schema.names, batch.columns, strict=True))
        return self._held[1]
