"""Reads the rows that a run wrote back into memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.output.feature_columns import has_indices, stored_columns
from tftflow.output.manifest import Feature, Manifest, same_run
from tftflow.output.reading import read_shard, with_kept_values
from tftflow.system import storage


def stored_table(folder: str, manifest: Manifest, files: Sequence[str]) -> pa.Table:
    """Returns all rows of these shards. It fails if another run has replaced the folder."""
    with same_run(folder, manifest.run_id):
        return pa.Table.from_batches(_batches(folder, manifest, files))


def first_rows(folder: str, manifest: Manifest, count: int) -> Iterator[pa.Table]:
    """Yields a table of up to ``count`` rows for each split, from those of its files that are still there."""
    for split in manifest.splits.values():
        files = (file for file in split.files if storage.exists(storage.join(folder, file)))
        batches = []
        remaining = count
        with same_run(folder, manifest.run_id):
            for batch in _batches(folder, manifest, files):
                batches.append(batch[:remaining])
                remaining -= len(batches[-1])
                if not remaining:
                    break
        if remaining < count:
            yield pa.Table.from_batches(batches)


def _batches(folder: str, manifest: Manifest, files: Iterable[str]) -> Iterator[pa.RecordBatch]:
    for file in files:
        for batch in read_shard(storage.join(folder, file), manifest):
            yield with_kept_values(batch, manifest)


def stored_values(stored: pa.Table, name: str, feature: Feature) -> np.ndarray:
    """Returns a feature from the columns of the output files, as `Output.transform` would give it."""
    # The first column holds the values. For a sparse feature with indices, each further one holds those of one axis.
    value_column, *index_columns = (stored[column.name] for column in stored_columns(name, feature))
    lengths_by_level, values = buffers.unnest(value_column.combine_chunks())
    flat = np.asarray(values.to_numpy(zero_copy_only=False))
    if None in feature.shape:
        row_ends = np.cumsum(lengths_by_level[0])
        return np.fromiter(np.split(flat, row_ends[:-1]), object, len(stored))
    if not has_indices(feature):
        return flat.reshape(len(stored), -1)
    rows = np.repeat(np.arange(len(stored)), lengths_by_level[0])
    indices = [buffers.unnest(column.combine_chunks())[1] for column in index_columns]
    dense = np.zeros((len(stored), *(size or 1 for size in feature.shape)), feature.dtype)
    dense[rows, *indices] = flat
    return dense
