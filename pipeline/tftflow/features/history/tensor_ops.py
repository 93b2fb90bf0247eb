"""Sorting, searching and counting on flat tensors, from operations that TensorFlow 2.15 and ONNX both have."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tftflow.columns.kinds import MISSING_INT
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

POWERS_OF_TWO = 2 ** np.arange(40, dtype=np.int64)


def size(values: tf.Tensor) -> tf.Tensor:
    return tf.size(values, tf.int64)


def prefix_sums(counts: tf.Tensor) -> tf.Tensor:
    """The sum before each position, and lastly the sum of all."""
    return tf.pad(tf.cumsum(counts), [[1, 0]])


def count_up_to(positions: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    """For each number below the limit, how many of the positions are at or below it. None may be above the limit."""
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(positions), positions, limit + 1))[:-1]


def expand_ranges(starts: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """All positions from each start to before its end, one range after another, and the range that each is in.

    TensorFlow's own way from row splits to row ids makes a matrix of all rows by the longest.
    """
    splits = prefix_sums(ends - starts)
    owners = count_up_to(splits[1:], splits[-1])
    return tf.range(splits[-1]) + tf.gather(starts - splits[:-1], owners), owners


def largest(values: tf.Tensor) -> tf.Tensor:
    """Of values that are not negative. It is 0 if there are none."""
    return tf.reduce_max(tf.pad(values, [[1, 0]]))


def search(ordered: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """How many of the ordered numbers, none of which is negative, lie below each value.

    A first number below all others spares the search an empty tensor, for which TensorFlow's result is undefined.
    """
    return tf.searchsorted(tf.pad(ordered, [[1, 0]], constant_values=-1), values, out_type=tf.int64) - 1


def argsort(keys: tf.Tensor) -> tf.Tensor:
    """The positions of numbers in rising order. Equal ones keep their order."""
    falling = -keys if keys.dtype.is_floating else -1 - keys
    return tf.cast(tf.math.top_k(falling, tf.size(keys)).indices, tf.int64)


def sorted_by(positions: tf.Tensor, keys: Sequence[tf.Tensor]) -> tf.Tensor:
    """The positions in the order of the first key's values there, then of the second's, and so on."""
    for key in reversed(keys):
        positions = tf.gather(positions, argsort(tf.gather(key, positions)))
    return positions


def sort_key(x: Values) -> tf.Tensor:
    """Numbers in the order of the values, with a missing one first. Text goes by its bytes."""
    if x.values.dtype != tf.string:
        return tf.where(x.mask, x.values, MISSING_INT if x.values.dtype == tf.int64 else -math.inf)
    rows = tf.pad(x.with_sentinels(), [[1, 0]], constant_values="")[None]
    ordered = tf.raw_ops.DenseToDenseSetOperation(set1=rows, set2=rows, set_operation="union").result_values
    return tf.unique(tf.concat([ordered, x.with_sentinels()], 0), tf.int64).idx[tf.size(ordered) :]


def equals_previous(keys: Sequence[tf.Tensor]) -> tf.Tensor:
    """Where all keys are the same as at the position before."""
    is_same = keys[0][1:] == keys[0][:-1]
    for key in keys[1:]:
        is_same &= key[1:] == key[:-1]
    return tf.pad(is_same, [[1, 0]])[: tf.size(keys[0])]


def repeat_while(goes_on: Callable[..., tf.Tensor], step: Callable[..., Sequence[Any]], state: Sequence[Any]) -> Any:
    """A loop over scalars and vectors. A vector may change its length."""
    shapes = [tf.TensorShape([None] * tensor.shape.rank) for tensor in state]
    return tf.while_loop(goes_on, step, list(state), shapes, parallel_iterations=1)
