"""Walks a TensorFlow function: it inlines calls, works constants out, and applies each other operation's rule."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.graph.tf_internals import called_graph
from tftflow.serving.onnx import arithmetic, arrays, lists, reductions, tables  # noqa: F401  (they fill RULES)
from tftflow.serving.onnx.nodes import (
    INT,
    LACKING,
    NoRule,
    Origin,
    Value,
    check,
    constant,
    lacking,
    loop,
)
from tftflow.serving.onnx.rules import RULES, dtype_of
from tftflow.serving.onnx.subnormals import as_tensorflow_reads
from tftflow.serving.onnx.text import operations, parsing  # noqa: F401  (they fill RULES)
from tftflow.serving.onnx.writing import behind

_READS_OF_STATE = ("ReadVariableOp", "LookupTableSizeV2", "LookupTableFindV2")  # which no transform_fn changes


class Conversion:
    """Of a concrete function. Its inputs and outputs are flat, and ``checks`` are its assertions."""

    def __init__(self, function: Any) -> None:
        captured = list(map(_known, function.captured_inputs))
        given = function.graph.inputs[: len(function.graph.inputs) - len(captured)]
        self.inputs = [Value(dtype_of(one.dtype)) for one in given]
        self.checks: list[Value] = []
        self._root = function.graph
        self.outputs = self._call(function.graph, [*self.inputs, *captured])

    def _called(self, op: Any, attribute: str, arguments: Sequence[tf.Tensor]) -> tf.Graph:
        return called_graph(self._root, op.get_attr(attribute).name, arguments)

    def _call(self, graph: Any, arguments: Sequence[Value]) -> list[Value]:
        values = {tensor.name: _shaped(one, tensor) for tensor, one in zip(graph.inputs, arguments, strict=True)}
        for op in graph.get_operations():
            if not op.outputs or op.outputs[0].name not in values:
                inputs = [values[tensor.name] for tensor in op.inputs]
                for place, (tensor, one) in enumerate(zip(op.outputs, self._results(op, inputs), strict=True)):
                    one.origin = one.origin or (Origin(op, inputs, place) if one.node else None)
                    values[tensor.name] = _shaped(one, tensor)
        return [values[tensor.name] for tensor in graph.outputs]

    def _results(self, op: Any, inputs: list[Value]) -> Sequence[Value]:
        if op.type in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._call(self._called(op, "f", op.inputs), inputs)
        if op.type in ("While", "StatelessWhile"):
            return self._loop(op, inputs)
        if op.type in ("If", "StatelessIf") and inputs[0].known is not None:
            branch = "then_branch" if inputs[0].known else "else_branch"
            return self._call(self._called(op, branch, op.inputs[1:]), inputs[1:])
        if op.type == "Assert" or (op.type in ("If", "StatelessIf") and "AssertGuard" in op.name):
            self._check(inputs[0], inputs[1:] if op.type == "Assert" else ())
            return inputs[:1] * len(op.outputs)
        if op.type in ("Identity", "IdentityN", "EnsureShape", "StopGradient", "NoOp"):
            return inputs
        if op.type == "Const":
            return [constant(tf.make_ndarray(op.get_attr("value")))]
        is_known = inputs and all(one.known is not None for one in inputs)
        if is_known and (not op.op_def.is_stateful or op.type in _READS_OF_STATE):
            with contextlib.suppress(tf.errors.OpError, AttributeError):
                return _evaluated(op, inputs)
        if op.type in RULES:
            with contextlib.suppress(NoRule):
                results = RULES[op.type](op, *as_tensorflow_reads(op, inputs))
                return [results] if isinstance(results, Value) else results
        return lacking(op.type, *(dtype_of(one.dtype) for one in op.outputs))

    def _loop(self, op: Any, inputs: list[Value]) -> list[Value]:
        condition, body = (self._called(op, name, op.outputs) for name in ("cond", "body"))
        changing = [place for place, one in enumerate(body.outputs) if _source(one) is not body.inputs[place]]
        checks = len(self.checks)

        def whole(state: Sequence[Value]) -> list[Value]:
            changed = dict(zip(changing, state, strict=True))
            return [changed.get(place, one) for place, one in enumerate(inputs)]

        def step(*state: Value) -> list[Value]:
            results = self._call(body, whole(state))
            return [results[place] for place in changing]

        last = loop(lambda *state: self._call(condition, whole(state))[0], step, [inputs[place] for place in changing])
        if any(one.loose for one in self.checks[checks:]):
            self.checks[checks:] = lacking("Assert inside a loop", INT)
        return whole(last)

    def _check(self, holds: Value, message: Iterable[Value]) -> None:
        if not holds.is_just(True):
            parts = (one.known.item() for one in message if one.known is not None and not one.known.ndim)
            title = " ".join(part.decode(errors="replace") for part in parts if isinstance(part, bytes))
            self.checks.append(check(holds, title or "An assertion failed"))


def operations_lacking(values: Iterable[Value]) -> list[str]:
    return sorted({node.kind for node in behind(values) if node.domain == LACKING})


def _known(tensor: tf.Tensor) -> Value:
    return constant(tensor.numpy()) if tensor.dtype.is_numpy_compatible else Value(dtype_of(tensor.dtype), known=tensor)


def _shaped(value: Value, tensor: tf.Tensor) -> Value:
    if value.known is None and tensor.shape.rank is not None:
        value.shape = tensor.shape.merge_with(value.shape).as_list()
    return value


def _source(tensor: tf.Tensor) -> tf.Tensor:
    return _source(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


def _evaluated(op: Any, inputs: Sequence[Value]) -> list[Value]:
    """By TensorFlow itself."""
    function, definition = getattr(tf.raw_ops, op.type), op.op_def
    tensors = (
        tf.constant(one.known, tensor.dtype) if isinstance(one.known, np.ndarray) else one.known
        for one, tensor in zip(inputs, op.inputs, strict=True)
    )
    taken = inspect.signature(function).parameters
    arguments = {
        name: [next(tensors) for _ in range(op.get_attr(one.number_attr))] if one.number_attr else next(tensors)
        for name, one in zip(taken, definition.input_arg, strict=False)
    }
    attributes = {one.name: op.get_attr(one.name) for one in definition.attr if one.name in taken}
    return list(map(_known, tf.nest.flatten(function(**arguments, **attributes))))
