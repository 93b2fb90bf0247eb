"""TensorFlow, imported when it is first used, and flat Arrow arrays as tensors with no Python object for a cell."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.dictionaries import codes_of, decoded, is_coded, with_null
from tftflow.columns.gaps import with_sentinels
from tftflow.columns.kinds import Kind
from tftflow.errors import TftflowError
from tftflow.system.imports import import_without

_FEW = 64
_SPACE = r"[\t-\r\x{85}\p{Z}]+"
# TensorFlow imports these if it can, for training, which takes a second. tf.keras still loads at its first use.
_FOR_TRAINING = ("keras.src.optimizers", "tf_keras.src.optimizers", "scipy.sparse")


class _LazyTensorFlow:
    """Lets a step hold its TensorFlow code beside its rules, which `check` runs without the import's four seconds."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(importlib.import_module("tensorflow"), name))
        return found


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _LazyTensorFlow()


def flat_tensor(array: pa.Array, places: np.ndarray | None = None) -> tf.Tensor:
    """The values of a flat array, or those at some places. A null string becomes empty; a number must not be null."""
    if is_coded(array):
        if len(array) < len(array.dictionary):  # a short slice must not copy the text of its whole batch
            return flat_tensor(decoded(array), places)
        codes = codes_of(array)
        return flat_tensor(with_null(array.dictionary), codes if places is None else codes[places])
    if not pa.types.is_large_binary(array.type):
        return tf.constant(array.to_numpy() if places is None else buffers.numbers(array)[places])
    if len(array) <= _FEW:
        cells = np.array([one or b"" for one in array.to_pylist()], object)
        return tf.constant(cells if places is None else cells[places], tf.string)
    offsets = buffers.offsets_of(array)
    starts, sizes = offsets[:-1] - offsets[0], np.diff(offsets)
    if places is not None:
        starts, sizes = starts[places], sizes[places]
    elif array.null_count:
        sizes *= buffers.flags(array.is_valid())
    kind = np.int32 if offsets[-1] - offsets[0] < 1 << 31 else np.int64  # TensorFlow copies these under the GIL
    # Cutting one string up inside TensorFlow is quicker than making bytes objects, and does not hold the GIL.
    text, pos, length = map(tf.constant, (buffers.bytes_of(array).tobytes(), starts.astype(kind), sizes.astype(kind)))
    return tf.raw_ops.Substr(input=text, pos=pos, len=length)


def flat_array(tensor: tf.Tensor) -> pa.Array:
    if tensor.dtype != tf.string:
        return pa.array(tensor.numpy().ravel())
    tensor = tf.reshape(tensor, [-1])
    offsets = buffers.starts(tf.strings.length(tensor).numpy())
    data = tf.strings.reduce_join(tensor, axis=0).numpy()
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def shared(make: Callable[..., tf.Tensor], *arguments: Any) -> tf.Tensor:
    """One operation for all equal calls in a trace. Each is also saved, loaded and compiled, which a wide job feels."""
    if tf.executing_eagerly():
        return make(*arguments)
    graph = tf.compat.v1.get_default_graph()
    made = graph.tftflow_shared = getattr(graph, "tftflow_shared", {})
    if (key := (make, *(one.ref() if isinstance(one, tf.Tensor) else repr(one) for one in arguments))) not in made:
        with tf.control_dependencies(None):
            made[key] = make(*arguments)
    return made[key]


def stripped(text: tf.Tensor) -> tf.Tensor:
    """tf.strings.strip knows only ASCII's white space."""
    return tf.strings.regex_replace(text, f"^{_SPACE}|{_SPACE}$", "")


def checked(values: tf.Tensor, holds: tf.Tensor, *message: Any) -> tf.Tensor:
    """The values, from a graph that fails with the message unless all of a mask is true."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=list(message))]):
        return tf.identity(values)


def batch_dependent(graph: tf.Graph, outputs_of: Callable[[list[int]], Mapping[str, Any]]) -> list[str]:
    """The dense outputs that give a row another value among other rows.

    ``outputs_of`` runs the graph on some of three rows. Of a graph that draws random numbers, nothing can be told.
    """
    definition = graph.as_graph_def()
    nodes = itertools.chain(definition.node, *(function.node_def for function in definition.library.function))
    if any(re.search("Random|TruncatedNormal|Multinomial|Timestamp", node.op) for node in nodes):
        return []

    def agree(first: tf.Tensor, second: tf.Tensor) -> bool:
        a, b = first[:1].numpy(), second[:1].numpy()
        is_near = a.shape == b.shape and a.dtype.kind == "f" and np.allclose(a, b, 1e-3, 1e-5, equal_nan=True)
        return bool(is_near or np.array_equal(a, b))

    try:
        alone, among = outputs_of([0, 0, 0]), outputs_of([0, 1, 2])
    except (tf.errors.OpError, TftflowError):  # these rows prove nothing
        return []
    return [name for name, one in alone.items() if isinstance(one, tf.Tensor) and not agree(one, among[name])]


def start_tensorflow(workers: int = 1) -> None:
    """With few threads: Beam keeps every core busy, and Dataflow starts a process for each. The first call decides."""
    if "tensorflow" not in sys.modules:
        import_without("tensorflow", _FOR_TRAINING)
    threading_config = tf.config.threading
    if not threading_config.get_inter_op_parallelism_threads():
        with contextlib.suppress(RuntimeError):  # TensorFlow has started, in a program that is not ours
            threading_config.set_intra_op_parallelism_threads(1)
            threading_config.set_inter_op_parallelism_threads(workers)
    from tftflow.graph.tf_internals import warm_dispatch

    warm_dispatch()


def sentinel_spec(kind: Kind) -> tf.TypeSpec:
    """Of what `Values.marked` gives."""
    return tf.RaggedTensorSpec([None, None], kind.dtype, 1) if kind.shape else tf.TensorSpec([None], kind.dtype)


def sentinel_tensor(array: pa.Array) -> Any:
    """A column of values or of lists, as `Values.marked` would give it."""
    levels, values = buffers.unnest(array)
    flat = flat_tensor(values if is_coded(values) else with_sentinels(values))
    return tf.RaggedTensor.from_row_splits(flat, buffers.starts(levels[0]), validate=False) if levels else flat


def array_from_sentinels(tensor: Any) -> pa.Array:
    """The marks stay."""
    if isinstance(tensor, tf.RaggedTensor):
        return pa.LargeListArray.from_arrays(tensor.row_splits.numpy(), flat_array(tensor.values))
    return flat_array(tensor)
