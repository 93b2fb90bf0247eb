"""Notices rows that were fitted on in an input that is none of the fit's files, such as a table or a rewritten file.

A fit keeps the smallest hashes of its rows, with their counts. A row that equals a fitted one proves nothing, since new
rows do so too where the columns have few values. But the share of fitted rows that have an equal among the others says
how often that happens by chance (the Good-Turing estimate), and an input is suspect only when it far exceeds that.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tftflow.input.fitted_folds import Origins, by_file
from tftflow.input.row_hash import hash_rows

_SIZE = 2048  # the distinct rows that a sample keeps
_NO_LIMIT = 2**64 - 1
_LEAST_MATCHES = 10  # Fewer matching rows are never suspect.
_DEVIATIONS = 4  # the standard deviations by which the matches must exceed chance
_RETRIED_SHARE = 0.05  # This share of an ordinary day's rows may have come before.
_AGREEING_LABELS = 0.75  # Of the rows that match in their values, this share must match in their labels too.

SAMPLED = "sampled"  # the row's hash is small enough for the sample to have it, if it was fitted on
SAME_VALUES = "same values"  # it equals a sampled row, apart from its labels
SAME_LABELS = "same labels"  # it equals one in its labels too
Matches = Counter[tuple[str, str]]  # counts of rows, by their file and one of those three


@dataclass(frozen=True)
class RowHasher:
    """Names the columns by which rows are compared."""

    columns: tuple[str, ...]
    labels: tuple[str, ...]  # the raw columns behind the encodings' labels
    time_columns: tuple[str, ...]  # which are hashed as whole seconds

    def hashes(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's hash without its labels, and its hash with them."""
        values = hash_rows(batch, self.columns, self.time_columns)
        if not self.labels:
            return values, values
        return values, values + np.uint64(3) * hash_rows(batch, self.labels, self.time_columns)


@dataclass(frozen=True)
class RowSample:
    """Holds the distinct rows whose hash without the labels is below ``limit``, and how often each occurred."""

    values: np.ndarray  # that hash
    labelled: np.ndarray  # the hash with the labels
    counts: np.ndarray
    limit: int

    @staticmethod
    def of(values: np.ndarray, labelled: np.ndarray, counts: np.ndarray, limit: int = _NO_LIMIT) -> RowSample:
        """Adds up the counts of equal rows, and lowers the limit until few enough rows are below it."""
        distinct, first_rows, codes = np.unique(labelled, return_index=True, return_inverse=True)
        values = values[first_rows]
        counts = np.bincount(codes, weights=counts, minlength=len(distinct)).astype(np.uint64)
        if len(values) > _SIZE:
            limit = min(limit, int(np.partition(values, _SIZE)[_SIZE]))
        is_kept = values < np.uint64(limit)
        return RowSample(values[is_kept], distinct[is_kept], counts[is_kept], limit)

    @staticmethod
    def of_batch(hasher: RowHasher, batch: pa.RecordBatch) -> RowSample:
        return RowSample.of(*hasher.hashes(batch), np.ones(len(batch)))

    def merge(self, other: RowSample) -> RowSample:
        return RowSample.of(
            np.concatenate([self.values, other.values]),
            np.concatenate([self.labelled, other.labelled]),
            np.concatenate([self.counts, other.counts]),
            min(self.limit, other.limit),
        )

    def without_labels(self) -> RowSample:
        """Returns the sample for comparing with rows that have no labels."""
        return RowSample.of(self.values, self.values, self.counts, self.limit)

    def to_bytes(self) -> bytes:
        limit = np.array([self.limit], np.uint64)
        return np.concatenate([limit, self.values, self.labelled, self.counts]).astype("<u8").tobytes()

    @staticmethod
    def from_bytes(content: bytes) -> RowSample:
        words = np.frombuffer(content, "<u8")
        values, labelled, counts = np.split(words[1:], 3)
        return RowSample(values, labelled, counts, int(words[0]))

    @property
    def chance_of_match(self) -> float:
        """Estimates the chance that a new row, drawn like the fitted ones, equals one of them."""
        return 1 - np.count_nonzero(self.counts == 1) / max(int(self.counts.sum()), 1)


@dataclass(frozen=True)
class RepeatFinder:
    """Compares a later job's rows with a fit's sample."""

    hasher: RowHasher
    sample: RowSample
    known_files: frozenset[str]  # whose rows have their folds, and need no comparing

    def matches(self, batch: pa.RecordBatch, origins: Origins) -> Matches:
        """Counts, for each file of the batch, the rows that the sample could have and those that it has."""
        matches = Matches()
        if all(name in self.known_files for name, _ in origins):
            return matches
        values, labelled = self.hasher.hashes(batch)
        flags = {
            SAMPLED: values < np.uint64(self.sample.limit),
            SAME_VALUES: np.isin(values, self.sample.values),
            SAME_LABELS: np.isin(labelled, self.sample.labelled),
        }
        for kind, flagged in flags.items():
            for name, _, file_flags in by_file(flagged, origins):
                if name not in self.known_files:
                    matches[name, kind] += int(file_flags.sum())
        return +matches  # The plus drops the counts of zero.

    def repeating_files(self, matches: Matches) -> list[str]:
        """Returns the files that hold fitted rows. They are tested singly, then together, as small ones say little."""
        names = sorted({name for name, _ in matches})
        alone = [name for name in names if self._repeats(matches, [name])]
        if alone or not self._repeats(matches, names):
            return alone
        return [name for name in names if matches[name, SAME_LABELS]]

    def _repeats(self, matches: Matches, names: Sequence[str]) -> bool:
        """Tells whether these files together match far more of the sample than chance explains."""
        sampled = sum(matches[name, SAMPLED] for name in names)
        same_values = sum(matches[name, SAME_VALUES] for name in names)
        same_labels = sum(matches[name, SAME_LABELS] for name in names)
        if same_labels < _LEAST_MATCHES:
            return False
        if same_labels < _AGREEING_LABELS * same_values:  # The same customers on a new day have new labels.
            return False
        chance = self.sample.chance_of_match
        # The share of matches that is still ordinary is generous, since days are not all alike.
        ordinary_share = min(_RETRIED_SHARE + 3 * chance, (1 + chance) / 2)
        deviation = math.sqrt(sampled * ordinary_share * (1 - ordinary_share))
        return same_labels > sampled * ordinary_share + _DEVIATIONS * deviation
