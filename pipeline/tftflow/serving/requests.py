"""Turns what a serving request holds into the transform_fn's inputs, as the job's reader would have made them.

`from_dense` takes the tensors of `serving_raw`. Those are dense, so a sentinel stands for a missing value and pads a
list: NaN, empty text or `MISSING_INT`. `parse_examples` takes the serialized Examples of `serving_default`.

An input's column is None here if a schema composes that input from several columns.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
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

MISSING_FLOAT = float(np.finfo(np.float32).min)  # the sentinel of a column in whose fitted data NaN was a value


def _is_present(values: tf.Tensor) -> tf.Tensor:
    """Returns a mask of the values that are neither their dtype's usual sentinel nor infinite."""
    if values.dtype.is_floating:
        return tf.raw_ops.IsFinite(x=values)
    return tf.raw_ops.NotEqual(x=values, y=b"" if values.dtype == tf.string else MISSING_INT)


def _is_sent(dense: tf.Tensor, name: str, transformer: Transformer) -> tf.Tensor:
    """Returns a mask of the values in a tensor of serving_raw that are not the sentinel of this input."""
    column_name = transformer.value_column(name)
    if column_name in transformer.read_spec.sampled_nan:
        return tf.raw_ops.NotEqual(x=dense, y=MISSING_FLOAT)
    if column_name in transformer.read_spec.keeps_nan:  # An infinity is a value here.
        return ~tf.raw_ops.IsNan(x=dense)
    return _is_present(dense)


def _is_sparse_scalar(spec: tf.TypeSpec, column: Column | None) -> bool:
    """Tells whether an input is the usual one: a sparse tensor with at most one value in each row.

    Such an input is built from a few raw ops, since tracing ragged ones for 1,000 columns takes minutes.
    """
    return isinstance(spec, tf.SparseTensorSpec) and column is not None and column.is_scalar


def _is_fixed_vector(column: Column | None) -> bool:
    return column is not None and not column.is_scalar and not column.is_variable


def raw_spec(spec: tf.TypeSpec, column: Column | None, name: str) -> tf.TensorSpec:
    """Returns the spec of the one dense tensor that stands for an input in serving_raw."""
    if column is None or isinstance(spec, tf.TensorSpec):
        return tf.TensorSpec(spec.shape, spec.dtype, name)
    return tf.TensorSpec([None, *column.shape], spec.dtype, name)


def from_dense(dense: tf.Tensor, name: str, transformer: Transformer, sent: tf.Tensor | None = None) -> Any:
    """Returns one input of the transform_fn, from its tensor in serving_raw.

    For a sparse input of single values, the mask ``sent`` says which rows have one, in place of the sentinels.
    """
    spec = transformer.number_spec(name)
    column = transformer.columns.get(name)
    if isinstance(spec, tf.TensorSpec):
        return _with_default(dense, name, transformer)
    if _is_sparse_scalar(spec, column):
        matrix = tf.raw_ops.ExpandDims(input=dense, axis=1)
        is_sent = _is_sent(matrix, name, transformer) if sent is None else sent[:, None]
        indices = tf.raw_ops.Where(condition=is_sent)
        shape = tf.raw_ops.Shape(input=matrix, out_type=tf.int64)
        return tf.SparseTensor(indices, tf.raw_ops.GatherNd(params=matrix, indices=indices), shape)
    if isinstance(spec, tf.SparseTensorSpec) and column is None:  # In a schema's sparse_feature, positions matter.
        indices = tf.where(_is_sent(dense, name, transformer))
        return tf.SparseTensor(indices, tf.gather_nd(dense, indices), tf.shape(dense, tf.int64))
    return _as_spec(_without_padding(dense, name, transformer), spec, column)


def _without_padding(dense: tf.Tensor, name: str, transformer: Transformer) -> tf.RaggedTensor:
    """Returns the lists that a padded tensor holds."""
    column = transformer.columns.get(name)
    if column is not None and not column.is_variable:
        dense = tf.reshape(dense, [-1, column.size])
    present = _is_sent(dense, name, transformer)
    if _is_fixed_vector(column):  # It is there whole or not at all, so that no value changes its position.
        present = tf.broadcast_to(tf.reduce_any(present, 1, keepdims=True), tf.shape(dense))
    if column is not None and column.is_variable and transformer.read_spec.keeps_gaps:
        # Only what follows the last value is padding. A sentinel before it is a gap in the list.
        present = tf.cumsum(tf.cast(present, tf.int32), -1, reverse=True) > 0
    lists = tf.ragged.boolean_mask(dense, present)
    return _without_trailing_empty_lists(lists) if lists.ragged_rank == 2 else lists


def _without_trailing_empty_lists(lists: tf.RaggedTensor) -> tf.RaggedTensor:
    """Cuts each row's list of lists off after the last inner list that has a value."""
    positions = tf.ragged.range(lists.row_lengths())
    ends_if_filled = positions.with_values(tf.where(lists.values.row_lengths() > 0, positions.values + 1, 0))
    is_kept = positions < tf.reduce_max(ends_if_filled, axis=1)[:, None]
    return tf.ragged.boolean_mask(lists, is_kept)


def _with_default(dense: tf.Tensor, name: str, transformer: Transformer) -> tf.Tensor:
    """Puts the schema's default, if it has one, into the rows of a dense input that hold only sentinels."""
    default = _schema_default(transformer.representations.get(name), dense.dtype)
    if default is None:
        return dense
    value_axes = list(range(1, dense.shape.rank))
    row_is_sent = tf.reduce_any(_is_sent(dense, name, transformer), value_axes, keepdims=True)
    return tf.where(row_is_sent, dense, default)


def _schema_default(representation: Any, dtype: tf.DType) -> tf.Tensor | None:
    """Returns the default value in a schema's TensorRepresentation, or None if there is none."""
    if representation is None:
        return None
    default = representation.dense_tensor.default_value
    field = default.WhichOneof("kind")
    if field is None:
        return None
    value = getattr(default, field)
    if dtype == tf.string and field != "bytes_value":  # The graph takes a float64 as decimal text.
        value = repr(value)
    return tf.constant(value, dtype)


def _as_spec(lists: tf.RaggedTensor, spec: tf.TypeSpec, column: Column | None) -> Any:
    """Converts lists to the ragged or sparse tensor that the transform_fn takes."""
    if isinstance(spec, tf.RaggedTensorSpec):
        splits = [tf.cast(level, spec.row_splits_dtype) for level in lists.nested_row_splits]
        return tf.RaggedTensor.from_nested_row_splits(lists.flat_values, splits, validate=False)
    sparse = lists.to_sparse()
    min_width = 1 if column is not None and column.is_scalar else 0  # That holds even if no row has a value.
    return tf.SparseTensor(sparse.indices, sparse.values, tf.maximum(sparse.dense_shape, [0, min_width]))


def parse_examples(examples: tf.Tensor, specs: Mapping[str, tf.TypeSpec], transformer: Transformer) -> dict[str, Any]:
    """Returns these inputs of the transform_fn, from serialized Examples, or SequenceExamples if the run read those."""
    read_spec = transformer.read_spec
    epoch_columns = _times_in_other_units(specs, transformer)
    parser = _ExampleParser(transformer)
    for name, spec in specs.items():
        parser.add(name, doubles.with_dtype(spec, tf.int64) if name in epoch_columns else spec)

    tensors = doubles.parsed(parser.parse(examples), set(read_spec.doubles) - set(epoch_columns))
    for name, column in epoch_columns.items():
        tensors[name] = doubles.mapped(functools.partial(_as_seconds, column), tensors[name])

    unfiltered = _unfiltered_columns(parser.lists.values(), transformer)
    for name in parser.scalars:
        tensors[name] = _scalars_without_missing(tensors[name], keeps_nan=name in unfiltered)
    for name, column in parser.lists.items():
        lists = tensors[name] if column.name in unfiltered else _lists_without_missing(tensors[name], column)
        tensors[name] = _as_spec(lists, specs[name], column)
    return tensors


class _ExampleParser:
    """Collects how each input is to be parsed, and then parses all of them in one operation."""

    def __init__(self, transformer: Transformer) -> None:
        self._transformer = transformer
        self._context: dict[str, Any] = {}  # the parse spec of an Example, or of a SequenceExample's context
        self._sequences: dict[str, Any] = {}  # that of a SequenceExample's feature lists
        self._keys: dict[str, str] = {}  # each input's key in those
        self.scalars: list[str] = []  # the inputs that are parsed as sparse tensors of single values
        self.lists: dict[str, Column] = {}  # those that are parsed as ragged tensors

    def add(self, name: str, spec: tf.TypeSpec) -> None:
        column = self._transformer.columns.get(name)
        if column is None or isinstance(spec, tf.TensorSpec):
            key = column.name if column else name
            self._context[key] = _parse_spec_from_schema(self._transformer.representations.get(name), spec)
        elif _is_sparse_scalar(spec, column) and name == column.name:
            key = name
            self._context[key] = tf.io.VarLenFeature(spec.dtype)
            self.scalars.append(name)
        else:
            key = f"{name}$lists"
            name_in_example = column.name.removeprefix(f"{SEQUENCE_FEATURE}.")
            parse_spec = self._sequences if column.shape == (None, None) else self._context
            parse_spec[key] = tf.io.RaggedFeature(spec.dtype, name_in_example, row_splits_dtype=tf.int64)
            self.lists[name] = column
        self._keys[name] = key

    def parse(self, examples: tf.Tensor) -> dict[str, Any]:
        """Returns the tensor of each input that was added."""
        if self._sequences or INPUT_FORMATS[self._transformer.read_spec.format].holds_sequences:
            context, sequences, _ = tf.io.parse_sequence_example(examples, self._context, self._sequences)
            parsed = {**context, **sequences}
        else:
            parsed = tf.io.parse_example(examples, self._context)
        return {name: parsed[key] for name, key in self._keys.items()}


def _times_in_other_units(names: Collection[str], transformer: Transformer) -> dict[str, Column]:
    """Returns those of these inputs that an Example holds as a count of another unit than seconds.

    If the run read Examples, they are served as they are, with their times in the unit that they count.
    """
    read_spec = transformer.read_spec
    if not INPUT_FORMATS[read_spec.format].holds_examples:
        return {}
    return {column.name: column for column in read_spec.columns if column.unit != "s" and column.name in names}


def _as_seconds(column: Column, counts: tf.Tensor) -> tf.Tensor:
    """Converts counts of the column's unit to epoch seconds. A missing value stays missing."""
    micros, _ = from_epoch(counts, column.unit)
    seconds = seconds_of(micros) if column.is_double else micros // MICROS
    return tf.where(counts == MISSING_INT, sentinel_of(seconds.dtype), seconds)


def _unfiltered_columns(list_columns: Collection[Column], transformer: Transformer) -> set[str]:
    """Returns the columns from which the job's reader drops no value: those that keep NaNs, and lists with gaps."""
    names = set(transformer.read_spec.keeps_nan)
    if transformer.read_spec.keeps_gaps:
        names.update(column.name for column in list_columns if column.is_variable)
    return names


def _scalars_without_missing(sparse: tf.SparseTensor, *, keeps_nan: bool) -> tf.SparseTensor:
    """Drops the floats and texts that the reader counts as missing. The result is at least one value in width."""
    indices = sparse.indices
    values = sparse.values
    if sparse.dtype != tf.int64 and not keeps_nan:
        kept = tf.raw_ops.Where(condition=_is_present(values))
        indices = tf.raw_ops.GatherNd(params=indices, indices=kept)
        values = tf.raw_ops.GatherNd(params=values, indices=kept)
    return tf.SparseTensor(indices, values, tf.raw_ops.Maximum(x=sparse.dense_shape, y=[0, 1]))


def _lists_without_missing(lists: tf.RaggedTensor, column: Column) -> tf.RaggedTensor:
    """Drops the floats, and the single texts, that the reader counts as missing. A fixed vector stays whole."""
    is_single_text = lists.dtype == tf.string and column.is_scalar
    if _is_fixed_vector(column) or not (lists.dtype.is_floating or is_single_text):
        return lists
    return tf.ragged.boolean_mask(lists, lists.with_flat_values(_is_present(lists.flat_values)))


def _parse_spec_from_schema(representation: Any, spec: tf.TypeSpec) -> Any:
    """Returns how to parse a dense tensor, or one that a schema composes from several features."""
    if representation and representation.HasField("sparse_tensor"):
        sparse = representation.sparse_tensor
        size = [dimension.size for dimension in sparse.dense_shape.dim]
        return tf.io.SparseFeature(list(sparse.index_column_names), sparse.value_column_name, spec.dtype, size)
    if representation and representation.HasField("ragged_tensor"):
        ragged = representation.ragged_tensor
        partitions = [_ragged_partition(partition) for partition in ragged.partition]
        return tf.io.RaggedFeature(spec.dtype, ragged.feature_path.step[-1], partitions, spec.row_splits_dtype)
    shape = spec.shape[1:]
    default = _schema_default(representation, spec.dtype)
    return tf.io.FixedLenFeature(shape, spec.dtype, None if default is None else tf.fill(shape, default))


def _ragged_partition(partition: Any) -> Any:
    if partition.row_length:
        return tf.io.RaggedFeature.RowLengths(partition.row_length)
    return tf.io.RaggedFeature.UniformRowLength(partition.uniform_row_length)
