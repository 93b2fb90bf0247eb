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
    """Returns the number of values as an int64, the dtype of every position here."""
    return tf.size(values, tf.int64)


def prefix_sums(counts: tf.Tensor) -> tf.Tensor:
    """Returns the sum before each position, and lastly the sum of all. So [2, 3] gives [0, 2, 5]."""
    return tf.pad(tf.cumsum(counts), [[1, 0]])


def count_up_to(positions: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    """Returns for each number below the limit how many of the positions are at or below it.

    So the positions [0, 2, 2] and the limit 4 give [1, 1, 3, 3]. No position may be above the limit.
    """
    histogram = tf.math.unsorted_segment_sum(tf.ones_like(positions), positions, limit + 1)
    return tf.cumsum(histogram)[:-1]


def expand_ranges(starts: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the positions of all ranges, one range after another, and the number of the range that each is in.

    So the starts [5, 1] and the ends [7, 2] give [5, 6, 1] and [0, 0, 1]. TensorFlow's own way from row splits to row
    ids is avoided, since it makes a matrix of all rows by the longest.
    """
    splits = prefix_sums(ends - starts)
    range_ids = count_up_to(splits[1:], splits[-1])
    return tf.range(splits[-1]) + tf.gather(starts - splits[:-1], range_ids), range_ids


def largest(values: tf.Tensor) -> tf.Tensor:
    """Returns the largest of values that are not negative, or 0 if there are none."""
    return tf.reduce_max(tf.pad(values, [[1, 0]]))


def search(ordered: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Returns how many of the ordered numbers, none of which is negative, lie below each value.

    A first number below all others spares the search an empty tensor, for which TensorFlow's result is undefined.
    """
    return tf.searchsorted(tf.pad(ordered, [[1, 0]], constant_values=-1), values, out_type=tf.int64) - 1


def flipped(values: tf.Tensor) -> tf.Tensor:
    """Returns numbers that sort in the opposite order. The lowest int has no negative, so ints also move by one."""
    return -values if values.dtype.is_floating else -1 - values


def argsort(keys: tf.Tensor) -> tf.Tensor:
    """Returns the positions of the numbers in rising order. The sort is stable: equal numbers keep their order."""
    return tf.cast(tf.math.top_k(flipped(keys), tf.size(keys)).indices, tf.int64)


def sorted_by(positions: tf.Tensor, keys: Sequence[tf.Tensor]) -> tf.Tensor:
    """Sorts positions by the first key's values there, then by the second's, and so on.

    As in a radix sort, it sorts stably by each key in turn, starting with the last.
    """
    for key in reversed(keys):
        positions = tf.gather(positions, argsort(tf.gather(key, positions)))
    return positions


def sort_key(x: Values) -> tf.Tensor:
    """Returns numbers that sort as the values do, with missing values first. Text sorts by its bytes."""
    if x.values.dtype == tf.string:
        return _text_ranks(x.with_sentinels())
    lowest = MISSING_INT if x.values.dtype == tf.int64 else -math.inf
    return tf.where(x.mask, x.values, lowest)


def _text_ranks(text: tf.Tensor) -> tf.Tensor:
    """Returns each string's rank among the distinct strings.

    TensorFlow cannot sort text, but its set operations give their results in order. tf.unique numbers values in the
    order in which it meets them, so with the sorted set put first, each string's number is its rank.
    """
    as_set = tf.pad(text, [[1, 0]], constant_values="")[None]
    ordered = tf.raw_ops.DenseToDenseSetOperation(set1=as_set, set2=as_set, set_operation="union").result_values
    return tf.unique(tf.concat([ordered, text], 0), tf.int64).idx[tf.size(ordered) :]


def equals_previous(keys: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns a mask of the positions at which every key is the same as at the position before."""
    is_same = keys[0][1:] == keys[0][:-1]
    for key in keys[1:]:
        is_same &= key[1:] == key[:-1]
    return tf.pad(is_same, [[1, 0]])[: tf.size(keys[0])]  # The slice keeps the mask of empty keys empty.


def repeat_while(condition: Callable[..., tf.Tensor], body: Callable[..., Sequence[Any]], state: Sequence[Any]) -> Any:
    """Runs tf.while_loop on a state of scalars and vectors, in which a vector may change its length."""
    shapes = [tf.TensorShape([None] * tensor.shape.rank) for tensor in state]
    return tf.while_loop(condition, body, list(state), shapes, parallel_iterations=1)
