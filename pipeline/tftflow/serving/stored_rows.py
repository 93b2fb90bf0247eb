"""The rows that a run wrote, read back into memory."""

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
    with same_run(folder, manifest.run_id):
        return pa.Table.from_batches(_batches(folder, manifest, files))


def first_rows(folder: str, manifest: Manifest, count: int) -> Iterator[pa.Table]:
    """Up to so many rows of each split, as far as its files are still there."""
    for split in manifest.splits.values():
        files = (file for file in split.files if storage.exists(storage.join(folder, file)))
        batches, lacking = [], count
        with same_run(folder, manifest.run_id):
            for batch in _batches(folder, manifest, files):
                batches.append(batch[:lacking])
                lacking -= len(batches[-1])
                if not lacking:
                    break
        if lacking < count:
            yield pa.Table.from_batches(batches)


def _batches(folder: str, manifest: Manifest, files: Iterable[str]) -> Iterator[pa.RecordBatch]:
    for file in files:
        for batch in read_shard(storage.join(folder, file), manifest):
            yield with_kept_values(batch, manifest)


def stored_values(stored: pa.Table, name: str, feature: Feature) -> np.ndarray:
    """A feature from the columns of the output files, as `Output.transform` would give it."""
    columns = (buffers.unnest(stored[column.name].combine_chunks()) for column in stored_columns(name, feature))
    (lengths, values), *structure = columns
    flat = np.asarray(values.to_numpy(zero_copy_only=False))
    if None in feature.shape:
        return np.fromiter(np.split(flat, np.cumsum(lengths[0])[:-1]), object, len(stored))
    if not has_indices(feature):
        return flat.reshape(len(stored), -1)
    dense = np.zeros((len(stored), *(size or 1 for size in feature.shape)), feature.dtype)
    dense[np.repeat(np.arange(len(stored)), lengths[0]), *(indices for _, indices in structure)] = flat
    return dense
