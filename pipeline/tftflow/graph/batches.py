"""Arrow batches to tensors and back, with no Python object for a cell."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.columns import buffers
from tftflow.columns.casting import narrowed
from tftflow.columns.gaps import with_sentinels
from tftflow.columns.kinds import STORAGE, WINDOW, Column
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.tfxio import adapter_config, to_tfxio, without_unused_gaps
from tftflow.errors import TftflowError
from tftflow.graph.doubles import with_dtype
from tftflow.graph.tensors import flat_array, flat_tensor, sentinel_tensor


def spec_of(column: Column) -> tf.TypeSpec:
    """How the transform_fn takes it."""
    dtype = tf.string if column.is_double else tf.as_dtype(STORAGE[column.type].dtype)
    if column.tensor == "dense":
        return tf.TensorSpec([None, *column.shape], dtype)
    if column.tensor == "sparse":
        return tf.SparseTensorSpec([None, None], dtype)
    depth = len(column.shape) if column.is_variable else 1
    return tf.RaggedTensorSpec([None] * (depth + 1), dtype, ragged_rank=depth)


def _adapter(config: Any) -> Any:
    from tfx_bsl.tfxio.tensor_adapter import TensorAdapter

    return TensorAdapter(config)


def tensor_specs(read_spec: ReadSpec) -> dict[str, tf.TypeSpec]:
    """What the graph of user code takes from this input."""
    specs, doubles = dict(_adapter(adapter_config(read_spec)).TypeSpecs()), read_spec.doubles
    return {name: with_dtype(spec, tf.string) if name in doubles else spec for name, spec in specs.items()}


def to_tensors(
    batch: pa.RecordBatch, read_spec: ReadSpec, specs: Mapping[str, tf.TypeSpec], sparse: Any = tf.SparseTensor
) -> dict[str, Any]:
    """Those of ``specs`` that the raw batch has the columns for. For `TransformFn.apply`, ``sparse`` may be Parts."""
    present, batch = set(batch.schema.names), without_unused_gaps(batch, read_spec)
    tensors = {
        name: sentinel_tensor(batch[name]) if name.startswith(WINDOW) else column_tensor(batch[name], spec, sparse)
        for name, spec in specs.items()
        if name in present
    }
    others = [name for name in specs if tensors.get(name) is None]
    if others and read_spec.schema is not None:
        # A schema can build a tensor from several columns. tfx-bsl knows how.
        given = replace(read_spec, columns=tuple(column for column in read_spec.columns if column.name in present))
        config = adapter_config(given)
        if wanted := {
            name: config.tensor_representations[name] for name in others if name in config.tensor_representations
        }:
            adapter = _adapter(type(config)(config.arrow_schema, wanted))
            tensors |= adapter.ToBatchTensors(to_tfxio(batch, given), produce_eager_tensors=True)
    for name, tensor in tensors.items():
        if tensor is None:
            raise TftflowError(f"The transform_fn needs {name!r} as {specs[name]}, which the rows given do not fit.")
    return tensors


def column_tensor(array: pa.Array, spec: tf.TypeSpec, sparse: Any = tf.SparseTensor) -> Any:
    """None if the column alone does not fit the spec."""
    rows = len(array)
    levels, values = buffers.unnest(array)
    values = _as_dtype(values, spec.dtype)
    array, values = (array, with_sentinels(values)) if levels else (values, values)
    splits = [buffers.starts(lengths) for lengths in levels]
    if isinstance(spec, tf.TensorSpec):
        shape = [rows, *spec.shape[1:]]
        if array.null_count or None in shape or (splits and np.any(np.diff(splits[0]) != np.prod(shape[1:]))):
            return None
        tensor = flat_tensor(values)
        return tensor if len(shape) == 1 else tf.reshape(tensor, shape)
    if not splits:
        is_single = isinstance(spec, tf.SparseTensorSpec) and spec.shape.as_list() == [None, None]
        if is_single and not array.null_count:
            indices, shape = _full_column(rows)
            return sparse(indices, flat_tensor(array), shape)
        present = buffers.flags(array.is_valid())
        if is_single:
            indices = tf.raw_ops.Where(condition=tf.constant(present[:, None]))  # a sixteenth of the bytes to copy
            return sparse(indices, flat_tensor(array, np.flatnonzero(present)), _full_column(rows)[1])
        values = array.drop_null()
        splits = [buffers.starts(present)]
    if isinstance(spec, tf.RaggedTensorSpec):
        if spec.ragged_rank != len(splits) or spec.shape.rank != len(splits) + 1:
            return None
        typed = [level.astype(spec.row_splits_dtype.as_numpy_dtype) for level in splits]
        return tf.RaggedTensor.from_nested_row_splits(flat_tensor(values), typed, validate=False)
    if spec.shape.as_list() != [None, None] or len(splits) > 1:
        return None
    lengths = np.diff(splits[0])
    row_ids = np.repeat(np.arange(rows), lengths)
    indices = np.stack([row_ids, np.arange(len(values)) - splits[0][row_ids]], axis=1)
    return tf.SparseTensor(indices, flat_tensor(values), np.array([rows, lengths.max(initial=0)]))


@functools.lru_cache(maxsize=4)
def _full_column(rows: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices and the shape of a sparse column that has no gap."""
    with tf.init_scope():
        return tf.raw_ops.Where(condition=tf.ones([rows, 1], tf.bool)), tf.constant([rows, 1], tf.int64)


def _as_dtype(values: pa.Array, dtype: tf.DType) -> pa.Array:
    """A wide column is decimal text to a graph that takes all of it, and is otherwise narrowed."""
    if values.type != pa.float64():
        return values
    if dtype == tf.string:
        return values.cast(pa.large_string()).view(pa.large_binary())
    return narrowed(values, "float" if dtype == tf.float32 else "timestamp")


def to_arrow(outputs: Mapping[str, Any], rows: int, indexed: Collection[str] = ()) -> pa.RecordBatch:
    """A transformed batch. ``indexed`` names the 2-D sparse outputs whose indices are stored too."""
    columns: dict[str, pa.Array] = {}
    for name, tensor in outputs.items():
        columns |= output_columns(name, tensor, rows, name in indexed)
    return pa.RecordBatch.from_pydict(columns)


def output_columns(name: str, tensor: Any, rows: int, indexed: bool) -> dict[str, pa.Array]:
    """The columns that store one output."""
    if isinstance(tensor, tf.SparseTensor):
        _check_rows(name, int(tensor.dense_shape.numpy()[0]), rows)
        return _sparse_columns(name, tensor, rows, indexed)
    if isinstance(tensor, tf.RaggedTensor):
        _check_rows(name, int(tensor.nrows()), rows)
        return ragged_columns(name, flat_array(tensor.flat_values), *_ragged_layout(tensor))
    shape = tensor.shape.as_list()
    _check_rows(name, shape[0] if shape else 1, rows)
    values = flat_array(tensor)
    return {name: values if len(shape) == 1 else _lists(np.arange(rows + 1) * int(np.prod(shape[1:])), values)}


def _check_rows(name: str, found: int, rows: int) -> None:
    if found != rows:
        raise TftflowError(
            f"The output {name!r} has {found:,} rows for a batch of {rows:,}. "
            "Every output of preprocessing_fn needs one row for each input row; to drop rows, use `filter`."
        )


def _lists(offsets: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), values)


def _sparse_columns(name: str, tensor: tf.SparseTensor, rows: int, indexed: bool) -> dict[str, pa.Array]:
    indices = tensor.indices.numpy()
    if np.any(np.diff(indices[:, 0]) < 0):
        return _sparse_columns(name, tf.sparse.reorder(tensor), rows, indexed)
    offsets = buffers.starts(np.bincount(indices[:, 0], minlength=rows))
    values = _lists(offsets, flat_array(tensor.values))
    if indexed or indices.shape[1] > 2:
        axes = enumerate(np.ascontiguousarray(indices.T[1:]))
        index_columns = {f"{name}$sparse_indices_{axis}": _lists(offsets, pa.array(index)) for axis, index in axes}
        return {**index_columns, f"{name}$sparse_values": values}
    if indices.shape[1] == 2 and np.any(indices[:, 1] != np.arange(len(indices)) - offsets[indices[:, 0]]):
        raise TftflowError(
            f"The sparse output {name!r} has gaps in its rows, which a list of values would lose. "
            "Pass it through tft.sparse_tensor_left_align, or keep its indices with "
            "tft.experimental.annotate_true_sparse_output."
        )
    return {name: values}


def _ragged_layout(tensor: tf.RaggedTensor) -> tuple[list[np.ndarray], int, list[bool]]:
    splits, uniform, level = [], [], tensor
    while isinstance(level, tf.RaggedTensor):
        splits.append(level.row_splits.numpy().astype(np.int64))
        uniform.append(level.uniform_row_length is not None)
        level = level.values
    return splits, int(np.prod(level.shape[1:])), uniform


def ragged_columns(
    name: str, values: pa.Array, splits: list[np.ndarray], width: int = 1, uniform: list[bool] | None = None
) -> dict[str, pa.Array]:
    """TFT's layout: per row, all of its values, and the lengths of each inner dimension that is not uniform."""
    columns: dict[str, pa.Array] = {}
    offsets = splits[0]
    for depth, level in enumerate(splits[1:], 1):
        if not (uniform and uniform[depth]):
            columns[f"{name}$row_lengths_{len(columns) + 1}"] = _lists(offsets, pa.array(np.diff(level)))
        offsets = level[offsets]
    return {f"{name}$ragged_values": _lists(offsets * width, values), **columns}
