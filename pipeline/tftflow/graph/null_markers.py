"""The run's null values, for input that is tensors already and so has not been through the reader."""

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
    """The inputs of a transform_fn, with a value such as -999 missing wherever the reader would have made it so."""
    result = dict(inputs)
    rules = SchemaRules(read_spec)
    for column in read_spec.columns if read_spec.null_values else ():
        markers = null_markers(
            read_spec.null_values, replace(column, is_float64=column.is_double), read_spec.cell_format(column.name)
        )
        if markers and column.name in inputs and column.name not in rules.aligned:
            if column.is_variable and read_spec.keeps_gaps:
                result[column.name] = mapped(functools.partial(_as_gaps, markers), inputs[column.name])
            else:
                result[column.name] = _without(inputs[column.name], column, markers, rules.default_of(column.name))
    return result


def _without(tensor: Any, column: Column, markers: Sequence[Any], default: Any) -> Any:
    if isinstance(tensor, tf.Tensor):
        marked = _is_marker(tensor, markers)
        if default is not None and column.is_scalar:
            return tf.where(marked, tf.constant(default, tensor.dtype), tensor)
        return _blanked(tensor, marked) if column.shape else _refusing(tensor, marked, column.name)
    if isinstance(tensor, tf.RaggedTensor):
        return tf.ragged.boolean_mask(tensor, tensor.with_flat_values(~_is_marker(tensor.flat_values, markers)))
    marked = _is_marker(tensor.values, markers)
    if column.shape and not column.is_variable:  # a vector's values keep their places
        return tensor.with_values(_blanked(tensor.values, marked))
    kept = tf.sparse.retain(tensor, ~marked)
    if column.is_scalar:
        return kept
    rows = kept.indices[:, 0]
    places = tf.range(tf.size(rows, tf.int64)) - tf.searchsorted(rows, rows, out_type=tf.int64)
    return tf.SparseTensor(tf.stack([rows, places], 1), kept.values, kept.dense_shape)


def _as_gaps(markers: Sequence[Any], values: tf.Tensor) -> tf.Tensor:
    return tf.where(_is_marker(values, markers), sentinel_of(values.dtype), values)


def sentinel_of(dtype: tf.DType) -> tf.Tensor:
    return tf.constant(b"" if dtype == tf.string else math.nan if dtype.is_floating else MISSING_INT, dtype)


def _is_marker(values: tf.Tensor, markers: Sequence[Any]) -> tf.Tensor:
    if values.dtype == tf.string:
        values = stripped(values)
    return tf.reduce_any(tf.equal(values[..., None], tf.constant(markers, values.dtype)), -1)


def _blanked(values: tf.Tensor, marked: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.int64:
        return _refusing(values, marked, "a vector of ints")
    return tf.where(marked, sentinel_of(values.dtype), values)


def _refusing(values: tf.Tensor, marked: tf.Tensor, what: str) -> tf.Tensor:
    """To the job such a row is a bad row."""
    message = f"{what} holds one of input.csv.null_values, and cannot be missing"
    return checked(values, ~marked, message)
