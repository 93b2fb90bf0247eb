"""How TensorFlow parses a transformed feature from Examples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tftflow.columns.kinds import Column, TensorKind


def parse_spec(stored: Sequence[Column], tensor: TensorKind, shape: Sequence[int | None]) -> Any:
    """Returns a feature's entry for `tf.io.parse_example`.

    ``stored`` is the column of the feature's values, and then any that give their structure.
    """
    values_key, *structure_keys = [column.name for column in stored]
    dtype = tf.as_dtype(stored[0].dtype)
    if stored[0].tensor == "dense":
        return tf.io.FixedLenFeature(list(shape), dtype)
    if tensor == "ragged":
        return tf.io.RaggedFeature(dtype, values_key, _partitions(shape[1:], structure_keys), tf.int64)
    if structure_keys:
        sizes = [size or -1 for size in shape]
        return tf.io.SparseFeature(structure_keys, values_key, dtype, sizes, already_sorted=True)
    return tf.io.VarLenFeature(dtype)


def _partitions(inner_shape: Sequence[int | None], length_keys: Sequence[str]) -> list[Any]:
    """Each inner dimension of varying length takes its lengths from the next of the keys."""
    keys = iter(length_keys)
    return [
        tf.io.RaggedFeature.RowLengths(next(keys)) if size is None else tf.io.RaggedFeature.UniformRowLength(size)
        for size in inner_shape
    ]
