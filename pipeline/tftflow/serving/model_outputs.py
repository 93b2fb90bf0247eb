"""What a model gives, as a job writes it."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.graph.doubles import mapped
from tftflow.output.manifest import Feature


def storable(tensor: Any) -> Any:
    """In one of the dtypes that every output format holds."""
    dtype = tf.float32 if tensor.dtype.is_floating else tf.string if tensor.dtype == tf.string else tf.int64
    tensor = mapped(lambda values: tf.cast(values, dtype), tensor)
    return tf.reshape(tensor, [tf.shape(tensor)[0], -1]) if tensor.shape.rank is None else tensor


def described(output: Any) -> Feature:
    kind = "sparse" if isinstance(output, tf.SparseTensor) else "dense" if isinstance(output, tf.Tensor) else "ragged"
    described = {"dtype": output.dtype.name, "shape": output.shape.as_list()[1:], "tensor": kind}
    return Feature.model_validate(described | {"role": "prediction", "safe_name": ""})


def row_count(tensor: Any) -> int:
    """Of a dense, sparse or ragged tensor."""
    return int(tensor.nrows() if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0])


def by_row(name: str, tensor: Any, rows: int, output: Feature) -> Any:
    """An output with one entry for each row, in the shape that its export recorded. Anything else is refused."""
    if not isinstance(tensor, tf.Tensor) or tensor.shape.is_compatible_with([rows, *output.shape]):
        return tensor
    if rows == 1 and None not in output.shape and tensor.shape.num_elements() == math.prod(filter(None, output.shape)):
        return tf.reshape(tensor, [1, *output.shape])  # the model squeezed the axis of its rows away
    raise TftflowError(
        f"The model's output {name!r} has the shape {tensor.shape.as_list()} for {rows:,} rows, so its first axis is "
        "not the rows. Change that, or leave the output out, and export the model again."
    )
