"""Holds text columns as Arrow dictionary arrays. A cell's *code* is its index into the dictionary.

The statistics, the vocabularies and the last pass all want a batch's distinct tokens. So a pass hashes each text column
once, hands it on as a dictionary array, and keeps it so for the next pass.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa


def is_coded(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def with_coded_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Dictionary-encodes each column of single text values. Lists of text stay as they are."""
    columns = [
        column.dictionary_encode() if pa.types.is_large_binary(column.type) else column for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def decoded(array: pa.Array) -> pa.Array:
    """Returns the values of a dictionary array, and any other array as it is."""
    return array.dictionary_decode() if is_coded(array) else array


def codes_of(array: pa.DictionaryArray) -> np.ndarray:
    """Returns each cell's code. A missing cell gets the code after the dictionary's last."""
    codes = array.indices
    if codes.null_count:
        codes = codes.fill_null(len(array.dictionary))
    return np.asarray(codes.to_numpy())


def with_null(tokens: pa.Array) -> pa.Array:
    """Appends a null to a dictionary, so that it has an entry for the code that `codes_of` gives a missing cell."""
    return pa.concat_arrays([tokens, pa.nulls(1, tokens.type)])


class Distinct(NamedTuple):
    """Holds the values that occur in a flat array. If a cell is missing, the last of them is null."""

    values: pa.Array
    counts: np.ndarray
    codes: np.ndarray  # each cell's index among the values

    @classmethod
    def of(cls, array: pa.Array) -> Distinct:
        coded = array if is_coded(array) else array.dictionary_encode()
        values = coded.dictionary
        codes = codes_of(coded)
        counts = np.bincount(codes, minlength=len(values))
        if not counts.all():
            # A part of a column still has the dictionary of the whole, so the values that it lacks are dropped.
            occurs = counts > 0
            values = values.filter(occurs[: len(values)])
            counts = counts[occurs]
            codes = (occurs.cumsum() - 1)[codes]
        if coded.null_count:
            values = with_null(values)
        return cls(values, counts, codes)
