"""Applies a run's null markers to input that is tensors already, and so has not been through the reader.

A null marker is one of the user's `null_values`, such as -999. A sentinel stands for a missing value in a tensor.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tftflow.columns.casting import null_markers
from tftflow.columns.kinds import MISSING_INT, Column
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema_rules import SchemaRules
from tftflow.graph.doubles import mapped
from tftflow.graph.tensors import checked, stripped


def without_null_markers(inputs: Mapping[str, Any], read_spec: ReadSpec) -> dict[str, Any]:
    """Returns the inputs of a transform_fn, with each null marker missing wherever the reader would make it so."""
    result = dict(inputs)
    if not read_spec.null_values:
        return result
    rules = SchemaRules(read_spec)
    for column in read_spec.columns:
        name = column.name
        as_in_graph = replace(column, is_float64=column.is_double)
        markers = null_markers(read_spec.null_values, as_in_graph, read_spec.cell_format(name))
        if not markers or name not in inputs or name in rules.aligned:
            continue
        if column.is_variable and read_spec.keeps_gaps:
            result[name] = mapped(functools.partial(_as_sentinels, markers), inputs[name])
        elif isinstance(inputs[name], tf.Tensor):
            result[name] = _dense_without(inputs[name], column, markers, rules.default_of(name))
        elif isinstance(inputs[name], tf.RaggedTensor):
            result[name] = _ragged_without(inputs[name], markers)
        else:
            result[name] = _sparse_without(inputs[name], column, markers)
    return result


def _dense_without(tensor: tf.Tensor, column: Column, markers: Sequence[Any], default: Any) -> tf.Tensor:
    """A dense single value cannot be missing, so it takes the schema's default or fails the batch."""
    is_null = _is_marker(tensor, markers)
    if default is not None and column.is_scalar:
        return tf.where(is_null, tf.constant(default, tensor.dtype), tensor)
    if column.shape:
        return _vectors_with_gaps(tensor, is_null)
    return _refusing(tensor, is_null, column.name)


def _ragged_without(tensor: tf.RaggedTensor, markers: Sequence[Any]) -> tf.RaggedTensor:
    is_kept = ~_is_marker(tensor.flat_values, markers)
    return tf.ragged.boolean_mask(tensor, tensor.with_flat_values(is_kept))


def _sparse_without(tensor: tf.SparseTensor, column: Column, markers: Sequence[Any]) -> tf.SparseTensor:
    """A vector's values keep their places, and a list's close up."""
    is_null = _is_marker(tensor.values, markers)
    if column.shape and not column.is_variable:
        return tensor.with_values(_vectors_with_gaps(tensor.values, is_null))
    kept = tf.sparse.retain(tensor, ~is_null)
    if column.is_scalar:
        return kept
    rows = kept.indices[:, 0]
    places_in_row = tf.range(tf.size(rows, tf.int64)) - tf.searchsorted(rows, rows, out_type=tf.int64)
    return tf.SparseTensor(tf.stack([rows, places_in_row], 1), kept.values, kept.dense_shape)


def _as_sentinels(markers: Sequence[Any], values: tf.Tensor) -> tf.Tensor:
    return tf.where(_is_marker(values, markers), sentinel_of(values.dtype), values)


def sentinel_of(dtype: tf.DType) -> tf.Tensor:
    """Returns the value that stands for a missing one in a tensor of this dtype."""
    if dtype == tf.string:
        return tf.constant(b"", dtype)
    return tf.constant(math.nan if dtype.is_floating else MISSING_INT, dtype)


def _is_marker(values: tf.Tensor, markers: Sequence[Any]) -> tf.Tensor:
    if values.dtype == tf.string:
        values = stripped(values)
    return tf.reduce_any(tf.equal(values[..., None], tf.constant(markers, values.dtype)), -1)


def _vectors_with_gaps(values: tf.Tensor, is_null: tf.Tensor) -> tf.Tensor:
    """Puts a sentinel in the place of each null marker. A vector of ints cannot have a gap."""
    if values.dtype == tf.int64:
        return _refusing(values, is_null, "a vector of ints")
    return tf.where(is_null, sentinel_of(values.dtype), values)


def _refusing(values: tf.Tensor, is_null: tf.Tensor, subject: str) -> tf.Tensor:
    """Fails the batch if it has a null marker. To the job such a row is a bad row."""
    message = f"{subject} holds one of input.csv.null_values, and cannot be missing"
    return checked(values, ~is_null, message)
