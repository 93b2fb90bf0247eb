"""Turns Arrow batches into tensors and back, with no Python object for a cell."""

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
    """Returns the spec with which the transform_fn takes a column. A double comes as decimal text."""
    dtype = tf.string if column.is_double else tf.as_dtype(STORAGE[column.type].dtype)
    if column.tensor == "dense":
        return tf.TensorSpec([None, *column.shape], dtype)
    if column.tensor == "sparse":
        return tf.SparseTensorSpec([None, None], dtype)
    depth = len(column.shape) if column.is_variable else 1
    return tf.RaggedTensorSpec([None] * (depth + 1), dtype, ragged_rank=depth)


def _adapter(config: Any) -> Any:
    """Returns tfx-bsl's TensorAdapter, which is imported only for the jobs that need it."""
    from tfx_bsl.tfxio.tensor_adapter import TensorAdapter

    return TensorAdapter(config)


def tensor_specs(read_spec: ReadSpec) -> dict[str, tf.TypeSpec]:
    """Returns the specs of the tensors that the graph of user code takes from this input."""
    specs = dict(_adapter(adapter_config(read_spec)).TypeSpecs())
    doubles = read_spec.doubles
    return {name: with_dtype(spec, tf.string) if name in doubles else spec for name, spec in specs.items()}


def to_tensors(
    batch: pa.RecordBatch, read_spec: ReadSpec, specs: Mapping[str, tf.TypeSpec], sparse: Any = tf.SparseTensor
) -> dict[str, Any]:
    """Returns the tensors of those ``specs`` that the raw batch has the columns for.

    ``sparse`` makes a sparse tensor of its three parts. For `TransformFn.apply` it may be `Parts`, which is quicker.
    """
    present = set(batch.schema.names)
    batch = without_unused_gaps(batch, read_spec)
    tensors = {
        name: sentinel_tensor(batch[name]) if name.startswith(WINDOW) else column_tensor(batch[name], spec, sparse)
        for name, spec in specs.items()
        if name in present
    }
    unmade = [name for name in specs if tensors.get(name) is None]
    if unmade and read_spec.schema is not None:
        tensors |= _schema_tensors(batch, read_spec, present, unmade)
    for name, tensor in tensors.items():
        if tensor is None:
            raise TftflowError(f"The transform_fn needs {name!r} as {specs[name]}, which the rows given do not fit.")
    return tensors


def _schema_tensors(
    batch: pa.RecordBatch, read_spec: ReadSpec, present: Collection[str], names: Collection[str]
) -> dict[str, Any]:
    """Returns those of the named tensors that the schema builds from the ``present`` columns. tfx-bsl knows how."""
    batch_spec = replace(read_spec, columns=tuple(column for column in read_spec.columns if column.name in present))
    config = adapter_config(batch_spec)
    wanted = {name: config.tensor_representations[name] for name in names if name in config.tensor_representations}
    if not wanted:
        return {}
    adapter = _adapter(type(config)(config.arrow_schema, wanted))
    return dict(adapter.ToBatchTensors(to_tfxio(batch, batch_spec), produce_eager_tensors=True))


def column_tensor(array: pa.Array, spec: tf.TypeSpec, sparse: Any = tf.SparseTensor) -> Any:
    """Returns a column as a tensor of this spec, or None if the column alone does not fit it."""
    levels, values = buffers.unnest(array)
    values = _as_dtype(values, spec.dtype)
    if levels:
        values = with_sentinels(values)
    else:
        array = values
    splits = [buffers.starts(lengths) for lengths in levels]
    if isinstance(spec, tf.TensorSpec):
        return None if array.null_count else _dense_tensor(values, splits, [len(array), *spec.shape[1:]])
    if not splits:
        if _is_sparse_matrix(spec):
            return _sparse_single_values(values, sparse)
        # Each single value becomes a list of one, and each gap an empty list.
        splits = [buffers.starts(buffers.flags(values.is_valid()))]
        values = values.drop_null()
    if isinstance(spec, tf.RaggedTensorSpec):
        return _ragged_tensor(values, splits, spec)
    if not _is_sparse_matrix(spec) or len(splits) > 1:
        return None
    return _sparse_lists(values, splits[0])


def _is_sparse_matrix(spec: tf.TypeSpec) -> bool:
    return isinstance(spec, tf.SparseTensorSpec) and spec.shape.as_list() == [None, None]


def _dense_tensor(values: pa.Array, splits: list[np.ndarray], shape: list[Any]) -> tf.Tensor | None:
    """Returns None unless every row has just as many values as the shape says."""
    if None in shape or (splits and np.any(np.diff(splits[0]) != np.prod(shape[1:]))):
        return None
    tensor = flat_tensor(values)
    return tensor if len(shape) == 1 else tf.reshape(tensor, shape)


def _ragged_tensor(values: pa.Array, splits: list[np.ndarray], spec: tf.RaggedTensorSpec) -> tf.RaggedTensor | None:
    """Returns None unless the lists are as deep as the spec says."""
    if spec.ragged_rank != len(splits) or spec.shape.rank != len(splits) + 1:
        return None
    typed_splits = [level.astype(spec.row_splits_dtype.as_numpy_dtype) for level in splits]
    return tf.RaggedTensor.from_nested_row_splits(flat_tensor(values), typed_splits, validate=False)


def _sparse_single_values(values: pa.Array, sparse: Any) -> Any:
    """Returns a sparse tensor with one column, which has no entry where a value is null."""
    all_indices, shape = _full_column(len(values))
    if not values.null_count:
        return sparse(all_indices, flat_tensor(values), shape)
    present = buffers.flags(values.is_valid())
    # TensorFlow copies what it is given, and the mask has a sixteenth of the bytes of the indices.
    indices = tf.raw_ops.Where(condition=tf.constant(present[:, None]))
    return sparse(indices, flat_tensor(values, np.flatnonzero(present)), shape)


def _sparse_lists(values: pa.Array, row_splits: np.ndarray) -> tf.SparseTensor:
    """Returns lists as a sparse tensor whose rows are aligned to the left."""
    lengths = np.diff(row_splits)
    row_ids = np.repeat(np.arange(len(lengths)), lengths)
    indices = np.stack([row_ids, np.arange(len(values)) - row_splits[row_ids]], axis=1)
    return tf.SparseTensor(indices, flat_tensor(values), np.array([len(lengths), lengths.max(initial=0)]))


@functools.lru_cache(maxsize=4)
def _full_column(rows: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the indices and the shape of a sparse column that has no gap."""
    with tf.init_scope():
        return tf.raw_ops.Where(condition=tf.ones([rows, 1], tf.bool)), tf.constant([rows, 1], tf.int64)


def _as_dtype(values: pa.Array, dtype: tf.DType) -> pa.Array:
    """Gives float64s as decimal text to a graph that takes all their digits, and narrows them for any other."""
    if values.type != pa.float64():
        return values
    if dtype == tf.string:
        return values.cast(pa.large_string()).view(pa.large_binary())
    return narrowed(values, "float" if dtype == tf.float32 else "timestamp")


def to_arrow(outputs: Mapping[str, Any], rows: int, indexed: Collection[str] = ()) -> pa.RecordBatch:
    """Returns a graph's outputs as a batch. ``indexed`` names the 2-D sparse outputs whose indices are stored too."""
    columns: dict[str, pa.Array] = {}
    for name, tensor in outputs.items():
        columns |= output_columns(name, tensor, rows, indexed=name in indexed)
    return pa.RecordBatch.from_pydict(columns)


def output_columns(name: str, tensor: Any, rows: int, *, indexed: bool) -> dict[str, pa.Array]:
    """Returns the columns that store one output. ``indexed`` stores the indices of a 2-D sparse one too."""
    if isinstance(tensor, tf.SparseTensor):
        _check_rows(name, int(tensor.dense_shape.numpy()[0]), rows)
        return _sparse_columns(name, tensor, rows, indexed=indexed)
    if isinstance(tensor, tf.RaggedTensor):
        _check_rows(name, int(tensor.nrows()), rows)
        return ragged_columns(name, flat_array(tensor.flat_values), *_ragged_layout(tensor))
    shape = tensor.shape.as_list()
    _check_rows(name, shape[0] if shape else 1, rows)
    values = flat_array(tensor)
    if len(shape) == 1:
        return {name: values}
    width = int(np.prod(shape[1:]))
    return {name: _lists(np.arange(rows + 1) * width, values)}


def _check_rows(name: str, output_rows: int, rows: int) -> None:
    if output_rows != rows:
        raise TftflowError(
            f"The output {name!r} has {output_rows:,} rows for a batch of {rows:,}. "
            "Every output of preprocessing_fn needs one row for each input row; to drop rows, use `filter`."
        )


def _lists(offsets: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), values)


def _sparse_columns(name: str, tensor: tf.SparseTensor, rows: int, *, indexed: bool) -> dict[str, pa.Array]:
    """Returns a list of values for each row, and lists of their indices where those are to be stored."""
    indices = tensor.indices.numpy()
    if np.any(np.diff(indices[:, 0]) < 0):
        return _sparse_columns(name, tf.sparse.reorder(tensor), rows, indexed=indexed)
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
    """Returns each level's row splits, the size of the dense inner shape, and whether each level is uniform."""
    splits = []
    uniform = []
    level = tensor
    while isinstance(level, tf.RaggedTensor):
        splits.append(level.row_splits.numpy().astype(np.int64))
        uniform.append(level.uniform_row_length is not None)
        level = level.values
    return splits, int(np.prod(level.shape[1:])), uniform


def ragged_columns(
    name: str, values: pa.Array, splits: list[np.ndarray], width: int = 1, uniform: list[bool] | None = None
) -> dict[str, pa.Array]:
    """Returns nested lists in TFT's layout.

    One column has all of a row's values, and one more has the lengths of each inner dimension that is not ``uniform``.
    ``width`` is the number of values in each item of the innermost lists.
    """
    columns: dict[str, pa.Array] = {}
    offsets = splits[0]
    for depth, level in enumerate(splits[1:], 1):
        if not (uniform and uniform[depth]):
            columns[f"{name}$row_lengths_{len(columns) + 1}"] = _lists(offsets, pa.array(np.diff(level)))
        offsets = level[offsets]
    return {f"{name}$ragged_values": _lists(offsets * width, values), **columns}
