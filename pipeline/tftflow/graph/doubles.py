"""The columns that a graph takes with all of float64's digits.

A transform_fn gets them as decimal text, since TFT feeds it what an Example can hold, and that is no float64.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf


def parsed(inputs: Mapping[str, Any], doubles: Collection[str]) -> dict[str, Any]:
    """Returns the inputs with the ``doubles`` as float64. Empty text is NaN, and a word fails the batch."""

    def numbers(text: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_number(tf.where(text == b"", b"nan", text), tf.float64)

    return {name: mapped(numbers, tensor) if name in doubles else tensor for name, tensor in inputs.items()}


def as_text(tensor: Any) -> Any:
    """Spells float64s with seventeen digits, which give any of them back."""
    return mapped(lambda numbers: tf.strings.as_string(numbers, 17, shortest=True), tensor)


def with_dtype(spec: tf.TypeSpec, dtype: tf.DType) -> tf.TypeSpec:
    """Returns the same dense, sparse or ragged spec with another dtype."""
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(spec.shape, dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(spec.shape, dtype)


def narrowed(tensor: Any, *, is_time: bool) -> Any:
    """Returns float64s as float32, or as whole seconds if they are times."""
    if is_time:
        return mapped(lambda seconds: tf.cast(tf.floor(seconds), tf.int64), tensor)
    return mapped(lambda values: tf.cast(values, tf.float32), tensor)


def mapped(function: Callable[[tf.Tensor], tf.Tensor], tensor: Any) -> Any:
    """Applies a function to the values of a dense, sparse or ragged tensor."""
    if isinstance(tensor, tf.SparseTensor):
        return tensor.with_values(function(tensor.values))
    return tf.ragged.map_flat_values(function, tensor)
