"""What a model gives, as a job writes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.graph.doubles import mapped
from tftflow.output.manifest import Feature

_SOME_ROWS = 7


def storable(tensor: Any) -> Any:
    """In one of the dtypes that every output format holds."""
    dtype = tf.float32 if tensor.dtype.is_floating else tf.string if tensor.dtype == tf.string else tf.int64
    tensor = mapped(lambda values: tf.cast(values, dtype), tensor)
    return tf.reshape(tensor, [tf.shape(tensor)[0], -1]) if tensor.shape.rank is None else tensor


def described(output: Any) -> Feature:
    kind = "sparse" if isinstance(output, tf.SparseTensor) else "dense" if isinstance(output, tf.Tensor) else "ragged"
    described = {"dtype": output.dtype.name, "shape": output.shape.as_list()[1:], "tensor": kind}
    return Feature.model_validate(described | {"role": "prediction", "safe_name": ""})


def with_rows_first(
    function: Any, traced: Any, specs: Mapping[str, tf.TypeSpec]
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """A model's tf.function, ``traced`` for any number of rows, with the rows on the first axis of each output.

    After a `tf.squeeze` an output's rank is unknown, and one row alone would lose that axis. Its shape for a fixed
    number of rows shows how to put the axis back.
    """
    shapes = {name: output.shape for name, output in traced.structured_outputs.items()}
    for name, shape in shapes.items():
        if shape.rank == 0 or (shape.rank is not None and shape[0] is not None):
            raise _not_by_row(name, f"the shape {shape} for any number of rows")
    row_shapes = {}
    if unknown := [name for name, shape in shapes.items() if shape.rank is None]:
        fixed_specs = {name: _with_rows(spec, _SOME_ROWS) for name, spec in specs.items()}
        # A new tf.function is needed, since the given one would hand back the trace that it has.
        fixed = tf.function(function.python_function).get_concrete_function(fixed_specs)
        for name in unknown:
            shape = fixed.structured_outputs[name].shape
            if shape.is_fully_defined():
                if shape[:1] != [_SOME_ROWS]:
                    raise _not_by_row(name, f"the shape {shape} for {_SOME_ROWS} rows")
                row_shapes[name] = shape[1:].as_list()

    def call(tensors: Mapping[str, Any]) -> dict[str, Any]:
        outputs = dict(traced(tensors))
        return outputs | {name: tf.reshape(outputs[name], [-1, *shape]) for name, shape in row_shapes.items()}

    return call


def _with_rows(spec: tf.TypeSpec, rows: int) -> tf.TypeSpec:
    return tf.TensorSpec([rows, *spec.shape[1:]], spec.dtype) if isinstance(spec, tf.TensorSpec) else spec


def row_count(tensor: Any) -> int:
    """Of a dense, sparse or ragged tensor."""
    return int(tensor.nrows() if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0])


def by_row(name: str, tensor: Any, rows: int, output: Feature) -> Any:
    """An output with one entry for each row, in the shape that its export recorded. Anything else is refused."""
    if not isinstance(tensor, tf.Tensor) or tensor.shape.is_compatible_with([rows, *output.shape]):
        return tensor
    if rows == 1 and None not in output.shape and tensor.shape.num_elements() == math.prod(filter(None, output.shape)):
        return tf.reshape(tensor, [1, *output.shape])  # the model squeezed the axis of its rows away
    raise _not_by_row(name, f"the shape {tensor.shape} for {rows:,} rows")


def _not_by_row(name: str, shape: str) -> TftflowError:
    return TftflowError(
        f"The model's output {name!r} has {shape}, so its first axis is not the rows. Change that, or leave the output "
        "out, and export the model again."
    )
