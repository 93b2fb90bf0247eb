"""What is random about a row: its fold, its place in a shuffle, and whether a sample takes it.

Each comes from the row's file and line, so it is the same in every run and for any number of workers.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.kinds import HIDDEN, ORDER_COLUMN
from tftflow.columns.read_spec import InputFile
from tftflow.config.settings import SampleSettings
from tftflow.input.fitted_folds import Origins, RedrawnFolds, StoredFolds, draw_folds
from tftflow.input.row_hash import draws, hash_places, hash_rows

FOLD = HIDDEN + "fold"
WEIGHT = HIDDEN + "weight"  # 0 for a row that the sample leaves out


def condition_column(text: str) -> str:
    """The hidden column of bools that a filter, a check or `sample.where` is."""
    return f"{HIDDEN}where {text}"


@dataclass(frozen=True)
class RandomDraws:
    root: str = ""  # the folder that all files are in. It does not count, so the input may move
    folded: tuple[str, ...] = ()  # the splits whose rows need a fold
    fold_by: tuple[str, ...] = ()  # rows that agree in these columns share a fold
    shuffle: bool = False
    sample: SampleSettings | None = None
    whole: tuple[str, ...] = ()  # as `hash_rows` takes it
    earlier_folds: StoredFolds | RedrawnFolds | None = None  # where the input has rows of the fit that it applies

    def added(self, batch: pa.RecordBatch, split: str, origins: Origins) -> pa.RecordBatch:
        """With the hidden columns that the job needs. ``origins`` are the rows' files, each with their lines."""
        if self.earlier_folds:
            batch = batch.append_column(FOLD, pa.array(self.earlier_folds.of(batch, split, origins)))
        if not (split in self.folded or self.shuffle or self.sample):
            return batch
        places = np.concatenate([hash_places(path.removeprefix(self.root), lines) for path, lines in origins])
        columns = {}
        if split in self.folded:
            columns[FOLD] = draw_folds(hash_rows(batch, self.fold_by, self.whole) if self.fold_by else places)
        if self.shuffle:
            columns[ORDER_COLUMN] = (draws(places, 2) << 1) ^ draws(places, 4)
        if sample := self.sample:
            thinned = np.full(len(batch), not sample.splits or split in sample.splits)
            if sample.where:
                thinned &= buffers.numbers(batch[condition_column(sample.where)].fill_null(0)) == 1
            is_taken = draws(places, 3) / 2.0**63 < sample.fraction
            columns[WEIGHT] = np.where(thinned, is_taken / sample.fraction, 1).astype(np.float32)
        return pa.record_batch([*batch.columns, *columns.values()], [*batch.schema.names, *columns])


def common_folder(files: Sequence[InputFile]) -> str:
    levels = zip(*(file.path.split("/")[:-1] for file in files), strict=False)
    return "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))


def sampled(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows to write."""
    return batch.filter(batch[WEIGHT].to_numpy() > 0) if WEIGHT in batch.schema.names else batch


def visible(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select([index for index, name in enumerate(batch.schema.names) if not name.startswith(HIDDEN)])
