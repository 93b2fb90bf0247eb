"""The one file that uses private parts of TensorFlow. tests/test_private_names.py fails when they change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import wrap_function
from tensorflow.python.framework import function_def_to_graph
from tensorflow.python.trackable import base, resource
from tensorflow.python.util import dispatch


class SavedTable(tf.lookup.StaticHashTable):
    """One that is only traced and saved, and so is never filled in this process."""

    def _initialize(self) -> Any:
        return None if tf.executing_eagerly() else super()._initialize()

    def _trackable_children(self, *args: Any, **options: Any) -> Any:
        """Without the destructor: a table's does nothing, but is traced, saved and loaded like any function."""
        children = super()._trackable_children(*args, **options)
        return {name: child for name, child in children.items() if name != "_destroy_resource"}


def forget_contents(table: Any) -> None:
    """Of a table that is filled and will not be saved. What it was filled from is as large as itself."""
    table._initializer._keys = table._initializer._values = None


def reload_from_file(table: Any) -> None:
    """TensorFlow keeps one table for each file in a process, however the file has changed since an earlier run."""
    source = getattr(table, "_initializer", None)
    # An analyzer's file is a stand-in yet, which only the graph can name.
    if isinstance(source, tf.lookup.TextFileInitializer) and not tf.is_symbolic_tensor(source._filename_arg):
        tf.raw_ops.DestroyResourceOp(resource=table.resource_handle)
        table._create_resource()
        table._initialize()


def with_resources(trace: Callable[[], Any]) -> tuple[Any, list[Any]]:
    """Its result, and the tables that it made."""
    with resource.resource_tracker_scope(tracker := resource.ResourceTracker()):
        return trace(), list(tracker.resources)


def state_of(function: Any, model: Any) -> list[Any]:
    """What must be saved with a function that was traced from a model.

    That is the variables and tables that it reads, wherever they are kept, and the model's assets and initializers.
    """
    owners = [handle._parent_trackable() for handle in function.captured_inputs if hasattr(handle, "_parent_trackable")]
    parts = tf.train.TrackableView(model).descendants() if isinstance(model, base.Trackable) else []
    resources = [part for part in parts if isinstance(part, tf.saved_model.Asset | resource.TrackableResource)]
    return [owner for owner in owners if owner is not None] + resources


@functools.cache
def warm_dispatch() -> None:
    """Shows TensorFlow's dispatch each type that operations are given, so that threads can call them safely.

    An operation keeps its arguments in one buffer for all threads. For a type that it has not met, it runs Python's
    `isinstance`, which lets another thread overwrite that buffer, and the process then ends in a segmentation fault.
    """
    with tf.Graph().as_default():
        symbolic = tf.constant(0)
    plain: list[Any] = [
        None,
        True,
        0,
        0.0,
        "",
        b"",
        [],
        (),
        np.zeros(0),
        np.int64(0),
        np.float64(0),
        np.float32(0),
        np.True_,
    ]
    samples = [*plain, tf.int64, tf.TensorShape([]), tf.constant(0), symbolic]
    for checker in list(dispatch._is_instance_checker_cache.values()):
        for sample in samples:
            checker.Check(sample)


def prunable(graph: tf.Graph) -> Any:
    """A function's graph, as one whose `prune` gives functions of its parts."""
    return wrap_function.WrappedFunction(graph, wrap_function.VariableHolder(share_variables=True))


def call_flat(function: Any, tensors: list[tf.Tensor]) -> Any:
    """A concrete function, without the checks of its arguments, which for one row take far longer than the graph."""
    return function._call_flat(tensors, function.captured_inputs)


def called_graph(root: tf.Graph, name: str, arguments: Sequence[tf.Tensor]) -> tf.Graph:
    """A function that this graph calls, at whatever depth, for arguments of these shapes."""
    definition = root._get_function(name).cached_definition
    with root.as_default():  # where the functions that it calls in turn are found
        return function_def_to_graph.function_def_to_graph(definition, input_shapes=[one.shape for one in arguments])


class CheckedDataset(tf.data.Dataset):
    """An error inside tf.data loses its type, so an epoch that Python starts is checked in Python first."""

    def __init__(self, dataset: tf.data.Dataset, check: Callable[[], None]) -> None:
        self._dataset, self._check = dataset, check
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def __iter__(self) -> Any:
        self._check()
        return super().__iter__()
