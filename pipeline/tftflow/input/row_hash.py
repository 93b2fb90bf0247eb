"""Computes a 64-bit hash of each row's values, for splits and folds.

It decides which rows people train on, so it must never change: a test pins it. It is built only from wrapping
arithmetic on little-endian words, with the finalizer of SplitMix64 as the mixer.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.casting import narrowed

_STEP = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment
# The mask at index n keeps the first n bytes of a word.
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def hash_rows(batch: pa.RecordBatch, names: Sequence[str], time_columns: Collection[str] = ()) -> np.ndarray:
    """Hashes each row's cells in the named columns. The order of the names does not matter.

    A missing cell adds nothing. Nor does a column's precision matter: a float64 counts as its float32 or, in the
    columns that ``time_columns`` names, as its whole part.
    """
    total = np.zeros(batch.num_rows, np.uint64)
    salts = np.arange(1, len(names) + 1, dtype=np.uint64) * _STEP
    for name, salt in zip(sorted(names), salts, strict=True):
        array = narrowed(batch.column(name), "timestamp" if name in time_columns else "float")
        hashes = _mix(_words(array) + salt)
        if array.null_count:
            hashes *= buffers.flags(array.is_valid())  # This zeroes the missing cells in place, without a branch.
        total += hashes
    return _mix(total)


class Purpose(enum.IntEnum):
    """What a random number is drawn for. Stored fits rely on these values, so none may change."""

    FILE_KEY = 0
    FOLD = 1
    SHUFFLE_HIGH_BITS = 2
    SAMPLE = 3
    SHUFFLE_LOW_BITS = 4
    PARTITION = 5


def draws(hashes: np.ndarray, purpose: Purpose) -> np.ndarray:
    """Returns numbers in [0, 2**63) that tell nothing about the hashes, or about the draws for another purpose."""
    return (_mix(hashes + np.uint64(purpose * int(_STEP) % 2**64)) >> np.uint64(1)).astype(np.int64)


def hash_places(file: str, lines: np.ndarray) -> np.ndarray:
    """Hashes each row by where it stands, which is its file's name and its line."""
    name = _text_words(pa.array([file.encode(errors="surrogateescape")], pa.large_binary()))
    return _mix(_mix(lines.astype(np.uint64)) + name)


def _mix(words: np.ndarray) -> np.ndarray:
    """Scrambles each word with SplitMix64's finalizer. It changes the array in place."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _words(array: pa.Array) -> np.ndarray:
    """Returns one 64-bit word that stands for each cell. The gaps in a list add nothing."""
    if buffers.is_list(array.type):
        items = array.flatten()
        lengths = buffers.list_lengths(array)
        if items.null_count and not buffers.is_list(items.type):
            lengths = buffers.run_sums(buffers.flags(items.is_valid()), lengths)
            items = items.drop_null()
        return _combine_runs(_words(items), lengths)
    if array.type == pa.large_binary():
        return _text_words(array)
    values = buffers.numbers(array)
    if array.type == pa.float32():
        # NaN hashes as 0 does, and adding 0 turns -0 into 0.
        values = np.where(np.isnan(values), np.float32(0), values + np.float32(0)).view(np.uint32)
    return values.astype(np.uint64)


def _positions_in_runs(counts: np.ndarray) -> np.ndarray:
    """Returns each item's position within its run, for runs of these lengths."""
    edges = buffers.starts(counts)
    return np.asarray(np.arange(edges[-1]) - np.repeat(edges[:-1], counts))


def _combine_runs(words: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Combines each run of words into one. A run of one gives that word, so a list of one hashes as its value does."""
    positions = _positions_in_runs(counts).astype(np.uint64)
    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(np.where(positions, _mix(words + positions * _STEP), words), out=sums[1:])
    return np.diff(sums[buffers.starts(counts)])


def _text_words(array: pa.Array) -> np.ndarray:
    """Returns one word for each text, made of its bytes, eight at a time, and of its length."""
    offsets = buffers.offsets_of(array)
    text_starts = offsets[:-1] - offsets[0]
    sizes = np.diff(offsets)
    padded = np.concatenate([buffers.bytes_of(array), np.zeros(8, np.uint8)])
    # This view has, at each byte's offset, the word that starts there.
    word_at = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    if not len(sizes) or sizes.max() <= 8:
        words = word_at[text_starts] & _LOW_BYTES[sizes]
    else:
        word_counts = (sizes + 7) // 8
        offsets_in_text = 8 * _positions_in_runs(word_counts)
        bytes_in_word = np.minimum(np.repeat(sizes, word_counts) - offsets_in_text, 8)
        all_words = word_at[np.repeat(text_starts, word_counts) + offsets_in_text] & _LOW_BYTES[bytes_in_word]
        words = _combine_runs(all_words, word_counts)
    return np.asarray(words + sizes.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93))
