"""What a serving request holds, turned into the transform_fn's inputs as the job's reader would have made them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import MISSING_INT, Column
from tftflow.columns.schema import SEQUENCE_FEATURE
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.graph import doubles
from tftflow.graph.calendar import seconds_of
from tftflow.graph.null_markers import sentinel_of
from tftflow.serving.text_times import from_epoch
from tftflow.serving.transformer import Transformer

MISSING_FLOAT = float(np.finfo(np.float32).min)  # where NaN is taken


def _is_present(values: tf.Tensor) -> tf.Tensor:
    if values.dtype.is_floating:
        return tf.raw_ops.IsFinite(x=values)
    return tf.raw_ops.NotEqual(x=values, y=b"" if values.dtype == tf.string else MISSING_INT)


def _is_sent(dense: tf.Tensor, name: str, transformer: Transformer) -> tf.Tensor:
    """Where a tensor of serving_raw does not hold its missing mark."""
    column, read_spec = transformer.value_column(name), transformer.read_spec
    if column in read_spec.sampled_nan:
        return tf.raw_ops.NotEqual(x=dense, y=MISSING_FLOAT)
    return ~tf.raw_ops.IsNan(x=dense) if column in read_spec.keeps_nan else _is_present(dense)


def _is_single(spec: tf.TypeSpec, column: Column | None) -> bool:
    """The usual input. It is built from a few raw ops, as tracing ragged ones for 1,000 columns takes minutes."""
    return isinstance(spec, tf.SparseTensorSpec) and column is not None and column.is_scalar


def _is_fixed_vector(column: Column | None) -> bool:
    return column is not None and not column.is_scalar and not column.is_variable


def raw_spec(spec: tf.TypeSpec, column: Column | None, name: str) -> tf.TensorSpec:
    """The one dense tensor that stands for an input in serving_raw."""
    shape = spec.shape if column is None or isinstance(spec, tf.TensorSpec) else [None, *column.shape]
    return tf.TensorSpec(shape, spec.dtype, name)


def from_dense(dense: tf.Tensor, name: str, transformer: Transformer, sent: tf.Tensor | None = None) -> Any:
    """One input of the transform_fn, from its tensor in serving_raw. ``sent`` overrules a single value's mark."""
    spec, column = transformer.number_spec(name), transformer.columns.get(name)
    if isinstance(spec, tf.TensorSpec):
        return _with_default(dense, name, transformer)
    if _is_single(spec, column):
        matrix = tf.raw_ops.ExpandDims(input=dense, axis=1)
        places = tf.raw_ops.Where(condition=_is_sent(matrix, name, transformer) if sent is None else sent[:, None])
        shape = tf.raw_ops.Shape(input=matrix, out_type=tf.int64)
        return tf.SparseTensor(places, tf.raw_ops.GatherNd(params=matrix, indices=places), shape)
    if column is not None and not column.is_variable:
        dense = tf.reshape(dense, [-1, column.size])
    present = _is_sent(dense, name, transformer)
    if _is_fixed_vector(column):  # it is there whole or not at all, so that no value changes place
        present = tf.broadcast_to(tf.reduce_any(present, 1, keepdims=True), tf.shape(dense))
    if isinstance(spec, tf.SparseTensorSpec) and column is None:  # a schema's sparse_feature: places matter
        places = tf.where(present)
        return tf.SparseTensor(places, tf.gather_nd(dense, places), tf.shape(dense, tf.int64))
    if column is not None and column.is_variable and transformer.read_spec.keeps_gaps:  # only the end is padding
        present = tf.cumsum(tf.cast(present, tf.int32), -1, reverse=True) > 0
    lists = tf.ragged.boolean_mask(dense, present)
    if lists.ragged_rank == 2:
        lists = _without_trailing_empty_lists(lists)
    return _as_spec(lists, spec, column)


def _with_default(dense: tf.Tensor, name: str, transformer: Transformer) -> tf.Tensor:
    """A dense input with the schema's default, if it has one, in the rows that are marked as missing."""
    default = _default(transformer.representations.get(name), dense.dtype)
    if default is None:
        return dense
    is_sent = tf.reduce_any(_is_sent(dense, name, transformer), list(range(1, dense.shape.rank)), keepdims=True)
    return tf.where(is_sent, dense, default)


def _default(representation: Any, dtype: tf.DType) -> tf.Tensor | None:
    kind = representation and representation.dense_tensor.default_value.WhichOneof("kind")
    value = kind and getattr(representation.dense_tensor.default_value, kind)
    is_decimal = dtype == tf.string and kind != "bytes_value"
    return tf.constant(repr(value) if is_decimal else value, dtype) if kind else None


def _without_trailing_empty_lists(lists: tf.RaggedTensor) -> tf.RaggedTensor:
    places = tf.ragged.range(lists.row_lengths())
    filled = places.with_values(tf.where(lists.values.row_lengths() > 0, places.values + 1, 0))
    kept = places < tf.reduce_max(filled, axis=1)[:, None]
    return tf.ragged.boolean_mask(lists, kept)


def _as_spec(lists: tf.RaggedTensor, spec: tf.TypeSpec, column: Column | None) -> Any:
    if isinstance(spec, tf.RaggedTensorSpec):
        splits = [tf.cast(level, spec.row_splits_dtype) for level in lists.nested_row_splits]
        return tf.RaggedTensor.from_nested_row_splits(lists.flat_values, splits, validate=False)
    sparse = lists.to_sparse()
    width = 1 if column is not None and column.is_scalar else 0
    return tf.SparseTensor(sparse.indices, sparse.values, tf.maximum(sparse.dense_shape, [0, width]))


def parse_examples(examples: tf.Tensor, specs: Mapping[str, tf.TypeSpec], transformer: Transformer) -> dict[str, Any]:
    """SequenceExamples when the run read those. Their context parses as an Example's features do."""
    context: dict[str, Any] = {}
    sequences: dict[str, Any] = {}
    keys, lists, singles = {}, {}, []
    read_spec = transformer.read_spec
    # The run's own Examples are served as they are, with their times in the unit that they count.
    has_own = INPUT_FORMATS[read_spec.format].holds_examples
    counted = {one.name: one for one in read_spec.columns if has_own and one.unit != "s" and one.name in specs}
    for name, spec in specs.items():
        column = transformer.columns.get(name)
        if name in counted:
            spec = doubles.with_dtype(spec, tf.int64)
        if column is None or isinstance(spec, tf.TensorSpec):
            keys[name] = column.name if column else name
            context[keys[name]] = _from_schema(transformer.representations.get(name), spec)
        elif _is_single(spec, column) and name == column.name:
            keys[name], context[name] = name, tf.io.VarLenFeature(spec.dtype)
            singles.append(name)
        else:
            keys[name], lists[name] = f"{name}$lists", column
            parsed_from = sequences if column.shape == (None, None) else context
            key = column.name.removeprefix(f"{SEQUENCE_FEATURE}.")
            parsed_from[keys[name]] = tf.io.RaggedFeature(spec.dtype, key, row_splits_dtype=tf.int64)
    if sequences or INPUT_FORMATS[transformer.read_spec.format].holds_sequences:
        in_context, in_sequences, _ = tf.io.parse_sequence_example(examples, context, sequences)
        parsed = {**in_context, **in_sequences}
    else:
        parsed = tf.io.parse_example(examples, context)
    tensors = doubles.parsed({name: parsed[key] for name, key in keys.items()}, set(read_spec.doubles) - set(counted))
    tensors |= {
        name: doubles.mapped(functools.partial(_as_seconds, one), tensors[name]) for name, one in counted.items()
    }
    whole = {*read_spec.keeps_nan, *(one.name for one in lists.values() if one.is_variable and read_spec.keeps_gaps)}
    tensors |= {name: _cleaned_single(tensors[name], name in whole) for name in singles}
    tensors |= {name: _cleaned(tensors[name], one) for name, one in lists.items() if one.name not in whole}
    return tensors | {name: _as_spec(tensors[name], specs[name], one) for name, one in lists.items()}


def _as_seconds(column: Column, counts: tf.Tensor) -> tf.Tensor:
    micros, _ = from_epoch(counts, column.unit)
    seconds = seconds_of(micros) if column.is_double else micros // MICROS
    return tf.where(counts == MISSING_INT, sentinel_of(seconds.dtype), seconds)


def _cleaned_single(sparse: tf.SparseTensor, keeps_nan: bool) -> tf.SparseTensor:
    parts = sparse.indices, sparse.values
    if sparse.dtype != tf.int64 and not keeps_nan:
        kept = tf.raw_ops.Where(condition=_is_present(sparse.values))
        parts = tuple(tf.raw_ops.GatherNd(params=part, indices=kept) for part in parts)
    return tf.SparseTensor(*parts, tf.raw_ops.Maximum(x=sparse.dense_shape, y=[0, 1]))


def _cleaned(lists: tf.RaggedTensor, column: Column) -> tf.RaggedTensor:
    """Without the values that the reader counts as missing."""
    if _is_fixed_vector(column) or not (lists.dtype.is_floating or (lists.dtype == tf.string and column.is_scalar)):
        return lists
    return tf.ragged.boolean_mask(lists, lists.with_flat_values(_is_present(lists.flat_values)))


def _from_schema(representation: Any, spec: tf.TypeSpec) -> Any:
    """How to parse a dense tensor, or one that a schema composes from several features."""
    if representation and representation.HasField("sparse_tensor"):
        sparse = representation.sparse_tensor
        size = [dimension.size for dimension in sparse.dense_shape.dim]
        return tf.io.SparseFeature(list(sparse.index_column_names), sparse.value_column_name, spec.dtype, size)
    if representation and representation.HasField("ragged_tensor"):
        ragged = representation.ragged_tensor
        partitions = [
            tf.io.RaggedFeature.RowLengths(partition.row_length)
            if partition.row_length
            else tf.io.RaggedFeature.UniformRowLength(partition.uniform_row_length)
            for partition in ragged.partition
        ]
        return tf.io.RaggedFeature(spec.dtype, ragged.feature_path.step[-1], partitions, spec.row_splits_dtype)
    default, shape = _default(representation, spec.dtype), spec.shape[1:]
    return tf.io.FixedLenFeature(shape, spec.dtype, None if default is None else tf.fill(shape, default))
