"""The part of a loaded function that some of its outputs need.

TensorFlow's own pruning keeps all of it, since each output waits for every lookup and assertion of the function.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf


class Subgraph:
    """The operations behind some outputs of a concrete function, which can be called inside another trace.

    It keeps the assertions that those outputs wait for, unless one reads an input that the outputs do not need.
    """

    def __init__(self, function: Any, outputs: Sequence[tf.Tensor]) -> None:
        graph = function.graph
        self._outputs = outputs
        needed = _ops_behind(tensor.op for tensor in outputs)
        kept = _ops_behind(needed, foreign=_ops_on_other_inputs(graph, needed))
        self._names = {op.name for op in kept}
        # The captured tensors, such as tables, are the last of a graph's inputs.
        placeholders = graph.inputs[len(graph.inputs) - len(function.captured_inputs) :]
        captures = zip(placeholders, function.captured_inputs, strict=True)
        self._captured = {inner.name: outer for inner, outer in captures if inner.op in kept}
        self._definition = _pruned(graph.as_graph_def(), self._names)
        self._replace_idle_captures({tensor.name for tensor in outputs})
        _record_shapes(self._definition, graph)

    def _replace_idle_captures(self, outputs: set[str]) -> None:
        """A function that TensorFlow pruned is still passed every table and constant of the whole, and reads few.

        In place of the others it gets zeros, or a table that it needs anyway.
        """
        read = outputs | set(_tensors_read(self._definition))
        tables = [outer for name, outer in self._captured.items() if name in read and outer.dtype == tf.resource]
        for name in self._captured.keys() - read:
            outer = self._captured[name]
            if outer.dtype != tf.resource:
                with tf.init_scope():
                    self._captured[name] = tf.zeros(outer.shape, outer.dtype)
            elif tables:
                self._captured[name] = tables[0]

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        """Adds the operations to the current trace. ``inputs`` are by the names of their placeholders."""
        needed = {name: tensor for name, tensor in inputs.items() if name.rpartition(":")[0] in self._names}
        captured = {name: tf.identity(tensor) for name, tensor in self._captured.items()}
        output_names = [output.name for output in self._outputs]
        results = tf.graph_util.import_graph_def(self._definition, needed | captured, output_names)
        return [tf.ensure_shape(result, output.shape) for result, output in zip(results, self._outputs, strict=True)]

    def texts(self) -> Iterator[bytes]:
        """Yields every string in its constants."""
        for node in all_nodes(self._definition):
            if node.op == "Const":
                yield from node.attr["value"].tensor.string_val
        for tensor in self._captured.values():
            if tensor.dtype == tf.string:
                yield from tf.reshape(tensor, [-1]).numpy()

    def state_in(self, module: Any) -> list[Any]:
        """Returns the tables, variables and assets of the loaded module that it reads."""
        return captured_state(self._captured.values(), module)


def all_nodes(definition: Any) -> Iterator[Any]:
    """Yields the nodes of a GraphDef, and those of its functions."""
    yield from definition.node
    for function in definition.library.function:
        yield from function.node_def


def captured_state(tensors: Iterable[tf.Tensor], module: Any) -> list[Any]:
    """Returns the tables, variables and assets of a loaded module that these tensors belong to."""
    captured = set(map(id, tensors))
    trackables = tf.train.TrackableView(module).descendants()
    return [trackable for trackable in trackables if id(_tensor_of(trackable)) in captured]


def _ops_behind(ops: Iterable[tf.Operation], foreign: set[tf.Operation] | None = None) -> set[tf.Operation]:
    """Returns these operations and all that they are computed from.

    If ``foreign`` is given, control inputs are followed too, but for those that are in it.
    """
    pending = list(ops)
    reached = set(pending)
    while pending:
        op = pending.pop()
        sources = {tensor.op for tensor in op.inputs}
        if foreign is not None:
            sources.update(control for control in op.control_inputs if control not in foreign)
        unreached = sources - reached
        reached |= unreached
        pending += unreached
    return reached


def _ops_on_other_inputs(graph: tf.Graph, needed: set[tf.Operation]) -> set[tf.Operation]:
    """Returns the graph's inputs that are not ``needed``, and all operations that are computed from them."""
    foreign = {tensor.op for tensor in graph.inputs} - needed
    for op in graph.get_operations():  # Each comes after its inputs.
        if any(tensor.op in foreign for tensor in op.inputs):
            foreign.add(op)
    return foreign


def _pruned(definition: Any, names: set[str]) -> Any:
    """Returns a GraphDef of only the named nodes, with the functions that they call."""
    nodes = [node for node in definition.node if node.name in names]
    pruned = type(definition)(versions=definition.versions, node=nodes)
    for node in pruned.node:
        # The name of a control input starts with a caret.
        node.input[:] = [name for name in node.input if not name.startswith("^") or name[1:] in names]
    functions = {function.signature.name: function for function in definition.library.function}
    called = list(_names_called(pruned.node))
    for name in called:  # The list grows by what each function calls in turn.
        if function := functions.pop(name, None):
            pruned.library.function.append(function)
            called += _names_called(function.node_def)
    return pruned


def _record_shapes(definition: Any, graph: tf.Graph) -> None:
    """Writes the graph's shapes into the nodes, since an import could not tell the shape of what a table gives."""
    for node in definition.node:
        shapes = [tensor.shape.as_proto() for tensor in graph.get_operation_by_name(node.name).outputs]
        recorded = node.attr["_output_shapes"].list
        recorded.CopyFrom(type(recorded)(shape=shapes))


def _tensors_read(definition: Any) -> Iterator[str]:
    """Yields the inputs of a GraphDef's nodes, but for those that are passed to a function which ignores them."""
    functions = {function.signature.name: function for function in definition.library.function}
    for node in definition.node:
        names = list(node.input)
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            function = functions[node.attr["f"].func.name]
            used = {*function.ret.values(), *(name for inner in function.node_def for name in inner.input)}
            arguments = zip(names, function.signature.input_arg, strict=False)
            names = [name for name, argument in arguments if argument.name in used]
        yield from (name if ":" in name else f"{name}:0" for name in names)


def _names_called(nodes: Iterable[Any]) -> Iterator[str]:
    """Yields every name in these nodes that may be a function's: their operations, and those in their attributes."""
    for node in nodes:
        yield node.op
        yield from (function.name for value in node.attr.values() for function in [value.func, *value.list.func])


def _tensor_of(trackable: Any) -> Any:
    """Returns the tensor by which a function captures a variable, an asset or a table, and None for anything else."""
    if isinstance(trackable, tf.Variable):
        return trackable.handle
    if isinstance(trackable, tf.saved_model.Asset):
        return trackable.asset_path
    return getattr(trackable, "resource_handle", None)
