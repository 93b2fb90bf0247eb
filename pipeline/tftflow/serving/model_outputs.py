"""Brings a model's outputs into the form in which a job writes them: a storable dtype, and one entry for each row."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.graph.doubles import mapped
from tftflow.output.manifest import Feature

_PROBE_ROWS = 7  # the batch size with which a model is traced to find its outputs' shapes


def storable(tensor: Any) -> Any:
    """Casts an output to one of the dtypes that every output format holds. One of unknown rank becomes a matrix."""
    if tensor.dtype.is_floating:
        dtype = tf.float32
    elif tensor.dtype == tf.string:
        dtype = tf.string
    else:
        dtype = tf.int64
    tensor = mapped(lambda values: tf.cast(values, dtype), tensor)
    if tensor.shape.rank is None:
        return tf.reshape(tensor, [tf.shape(tensor)[0], -1])
    return tensor


def prediction_feature(output: Any) -> Feature:
    """Returns the manifest's entry for one of a model's output tensors."""
    if isinstance(output, tf.SparseTensor):
        kind = "sparse"
    elif isinstance(output, tf.Tensor):
        kind = "dense"
    else:
        kind = "ragged"
    row_shape = output.shape.as_list()[1:]
    return Feature.model_validate(
        {"dtype": output.dtype.name, "shape": row_shape, "tensor": kind, "role": "prediction", "safe_name": ""}
    )


def with_rows_first(
    function: Any, traced: Any, specs: Mapping[str, tf.TypeSpec]
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Returns a function that calls a model, and gives each output with the rows on its first axis.

    ``function`` is the model's tf.function, and ``traced`` is its trace for ``specs``, with any number of rows. An
    output whose first axis is not the rows is refused.
    """
    unknown_rank = []
    for name, output in traced.structured_outputs.items():
        if output.shape.rank is None:
            unknown_rank.append(name)
        elif output.shape.rank == 0 or output.shape[0] is not None:
            raise _first_axis_error(name, f"the shape {output.shape} for any number of rows")
    row_shapes = _probe_row_shapes(function, specs, unknown_rank) if unknown_rank else {}

    def call(tensors: Mapping[str, Any]) -> dict[str, Any]:
        outputs = dict(traced(tensors))
        return outputs | {name: tf.reshape(outputs[name], [-1, *shape]) for name, shape in row_shapes.items()}

    return call


def _probe_row_shapes(function: Any, specs: Mapping[str, tf.TypeSpec], names: list[str]) -> dict[str, list[int]]:
    """Returns the shape of one row of each of these outputs, where a trace for a fixed number of rows tells it.

    After a `tf.squeeze` an output's rank is unknown, and a batch of one row would lose its first axis. This shape shows
    how to put the axis back.
    """
    fixed_specs = {name: _with_row_count(spec, _PROBE_ROWS) for name, spec in specs.items()}
    # A new tf.function is needed, since the given one would hand back the trace that it has.
    fixed = tf.function(function.python_function).get_concrete_function(fixed_specs)
    row_shapes = {}
    for name in names:
        shape = fixed.structured_outputs[name].shape
        if not shape.is_fully_defined():
            continue
        if shape[:1] != [_PROBE_ROWS]:
            raise _first_axis_error(name, f"the shape {shape} for {_PROBE_ROWS} rows")
        row_shapes[name] = shape[1:].as_list()
    return row_shapes


def _with_row_count(spec: tf.TypeSpec, rows: int) -> tf.TypeSpec:
    return tf.TensorSpec([rows, *spec.shape[1:]], spec.dtype) if isinstance(spec, tf.TensorSpec) else spec


def row_count(tensor: Any) -> int:
    """Returns the number of rows of a dense, sparse or ragged tensor."""
    return int(tensor.nrows() if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0])


def by_row(name: str, tensor: Any, rows: int, output: Feature) -> Any:
    """Returns an output with one entry for each row, in the shape that its export recorded. Any other is refused."""
    if not isinstance(tensor, tf.Tensor) or tensor.shape.is_compatible_with([rows, *output.shape]):
        return tensor
    if rows == 1 and None not in output.shape:
        values_per_row = math.prod(size for size in output.shape if size)
        if tensor.shape.num_elements() == values_per_row:  # The model squeezed the axis of its rows away.
            return tf.reshape(tensor, [1, *output.shape])
    raise _first_axis_error(name, f"the shape {tensor.shape} for {rows:,} rows")


def _first_axis_error(name: str, shape_text: str) -> TftflowError:
    return TftflowError(
        f"The model's output {name!r} has {shape_text}, so its first axis is not the rows. Change that, or leave the "
        "output out, and export the model again."
    )
