"""The part of a loaded function that some of its outputs need.

TensorFlow's own pruning keeps all of it, since each output waits for every lookup and assertion of the function.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf


class Subgraph:
    def __init__(self, function: Any, outputs: Sequence[tf.Tensor]) -> None:
        graph, self._outputs = function.graph, outputs
        needed = _behind(tensor.op for tensor in outputs)
        foreign = {tensor.op for tensor in graph.inputs} - needed
        for op in graph.get_operations():  # which come after their inputs
            if any(tensor.op in foreign for tensor in op.inputs):
                foreign.add(op)
        kept = _behind(needed, foreign)
        self._names = {op.name for op in kept}
        placeholders = graph.inputs[len(graph.inputs) - len(function.captured_inputs) :]
        pairs = zip(placeholders, function.captured_inputs, strict=True)
        self._captured = {inner.name: outer for inner, outer in pairs if inner.op in kept}
        self._definition = _only(graph.as_graph_def(), self._names)
        self._replace_idle_captures({tensor.name for tensor in outputs})
        for node in self._definition.node:  # an import could not tell the shape of what a table gives
            shapes = [tensor.shape.as_proto() for tensor in graph.get_operation_by_name(node.name).outputs]
            node.attr["_output_shapes"].list.CopyFrom(type(node.attr["_output_shapes"].list)(shape=shapes))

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
        """Inside a trace. ``inputs`` are by the names of their placeholders."""
        given = {name: tensor for name, tensor in inputs.items() if name.rpartition(":")[0] in self._names}
        captured = {name: tf.identity(tensor) for name, tensor in self._captured.items()}
        found = tf.graph_util.import_graph_def(self._definition, given | captured, [one.name for one in self._outputs])
        return [tf.ensure_shape(tensor, one.shape) for tensor, one in zip(found, self._outputs, strict=True)]

    def texts(self) -> Iterator[bytes]:
        """Every string in its constants."""
        for node in all_nodes(self._definition):
            if node.op == "Const":
                yield from node.attr["value"].tensor.string_val
        for tensor in self._captured.values():
            if tensor.dtype == tf.string:
                yield from tf.reshape(tensor, [-1]).numpy()

    def state_in(self, module: Any) -> list[Any]:
        return captured_state(self._captured.values(), module)


def all_nodes(definition: Any) -> Iterator[Any]:
    """Of a GraphDef, with those of its functions."""
    yield from definition.node
    for function in definition.library.function:
        yield from function.node_def


def captured_state(tensors: Iterable[tf.Tensor], module: Any) -> list[Any]:
    """The tables, variables and assets of a loaded module that these tensors belong to."""
    captured = set(map(id, tensors))
    return [one for one in tf.train.TrackableView(module).descendants() if id(_tensor_of(one)) in captured]


def _behind(ops: Iterable[tf.Operation], foreign: set[tf.Operation] | None = None) -> set[tf.Operation]:
    """Given those that read other inputs, also the rest of what they wait for."""
    found = set(pending := list(ops))
    while pending:
        op = pending.pop()
        waited = [] if foreign is None else [one for one in op.control_inputs if one not in foreign]
        new = {*(tensor.op for tensor in op.inputs), *waited} - found
        found |= new
        pending += new
    return found


def _only(whole: Any, names: set[str]) -> Any:
    part = type(whole)(versions=whole.versions, node=[node for node in whole.node if node.name in names])
    for node in part.node:
        node.input[:] = [name for name in node.input if not name.startswith("^") or name[1:] in names]
    functions = {function.signature.name: function for function in whole.library.function}
    called = list(_called(part.node))
    for name in called:
        if function := functions.pop(name, None):
            part.library.function.append(function)
            called += _called(function.node_def)
    return part


def _tensors_read(definition: Any) -> Iterator[str]:
    """The inputs of a GraphDef's nodes, but for those that are passed to a function which ignores them."""
    functions = {function.signature.name: function for function in definition.library.function}
    for node in definition.node:
        names = list(node.input)
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            function = functions[node.attr["f"].func.name]
            used = {*function.ret.values(), *(name for inner in function.node_def for name in inner.input)}
            arguments = zip(names, function.signature.input_arg, strict=False)
            names = [name for name, argument in arguments if argument.name in used]
        yield from (name if ":" in name else f"{name}:0" for name in names)


def _called(nodes: Iterable[Any]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        yield from (function.name for value in node.attr.values() for function in [value.func, *value.list.func])


def _tensor_of(trackable: Any) -> Any:
    if isinstance(trackable, tf.Variable):
        return trackable.handle
    return (
        trackable.asset_path
        if isinstance(trackable, tf.saved_model.Asset)
        else getattr(trackable, "resource_handle", None)
    )
