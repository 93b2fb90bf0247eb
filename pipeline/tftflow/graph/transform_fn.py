"""A saved transform_fn, loaded without TFT."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tftflow.config.names import TRANSFORM_FN
from tftflow.errors import TftflowError
from tftflow.graph.doubles import as_text
from tftflow.graph.memory import batch_rows
from tftflow.graph.saved_functions import SavedFunctions
from tftflow.graph.subgraph import Subgraph
from tftflow.graph.tf_internals import call_flat
from tftflow.system import storage


class Tf1GraphError(TftflowError):
    """The graph was saved with force_tf_compat_v1, and only TFT itself can call it."""


class TransformFn:
    def __init__(self, folder: str, check: Callable[[str], None] = lambda _: None) -> None:
        """``folder`` holds ``transform_fn/``. It is copied, since a graph goes on reading its assets from disk.

        ``check`` is given the copy's folder.
        """
        self._copy = storage.TemporaryFolder()
        self.path = os.path.join(self._copy.path, TRANSFORM_FN)
        try:
            storage.copy_tree(storage.join(folder, TRANSFORM_FN), self.path)
            check(self._copy.path)
            self.module = tf.saved_model.load(self.path)
        except TftflowError:
            raise
        except Exception as error:  # a damaged graph fails with any type
            raise TftflowError(f"Cannot load {folder}/{TRANSFORM_FN}: {error}. Restore it, or fit again.") from None
        self.saved = SavedFunctions.of(self.module)
        if self.saved.transform_fn is None:
            raise Tf1GraphError(f"{folder} holds a TensorFlow 1 graph. Open it with tft.TFTransformOutput.")
        self._take(self.saved.transform_fn)

    @classmethod
    def of(cls, function: Any) -> TransformFn:
        """Of a function that is loaded or traced already."""
        made = object.__new__(cls)
        made.saved = SavedFunctions()
        made._take(function)
        return made

    def _take(self, function: Any) -> None:
        self.function = getattr(function, "concrete_functions", [function])[0]
        self._dummies: tuple[frozenset[str], int, dict[str, list[tf.Tensor]]] = frozenset(), 0, {}
        self._single_outputs: dict[str, TransformFn] = {}
        self.input_specs: dict[str, tf.TypeSpec] = dict(self.function.structured_input_signature[0][0])

    @functools.cached_property
    def from_windows(self) -> TransformFn:
        """The same, but given the result of each window in place of the events."""
        if self.saved.from_windows is None:
            return self
        other = TransformFn.of(self.saved.from_windows)
        other.saved = self.saved
        other.module, other.path, other._copy = self.module, self.path, self._copy
        return other

    @functools.cached_property
    def gap_counter(self) -> TransformFn | None:
        """The function that counts, for each feature, the rows in which a gap is written as 0, if the graph has one."""
        return None if self.saved.gap_counter is None else TransformFn.of(self.saved.gap_counter)

    @functools.cached_property
    def output_specs(self) -> dict[str, tf.TypeSpec]:
        return dict(self.function.structured_outputs)

    @functools.cached_property
    def sources(self) -> dict[str, frozenset[str]]:
        """The inputs that each output is computed from."""
        graph = self.function.graph
        behind = inputs_behind(_components(self.input_specs, graph.inputs))
        return {name: behind(tensors) for name, tensors in _components(self.output_specs, graph.outputs).items()}

    def components(self, flat: list[Any]) -> dict[str, list[Any]]:
        """Something for each of the function's flat outputs, by the name of the output that it is a part of."""
        return _components(self.output_specs, flat)

    @functools.cached_property
    def batch_rows(self) -> int:
        return batch_rows(self.function.graph)

    def part(self, outputs: Collection[str]) -> tuple[Callable[[Mapping[str, Any]], dict[str, Any]], list[Any]]:
        """A function of these outputs alone, to be traced; and the tables, variables and assets that it needs."""
        part = self.subgraph(outputs)
        return self._caller(part, outputs), part.state_in(self.module)

    def subgraph(self, outputs: Collection[str]) -> Subgraph:
        results = _components(self.output_specs, self.function.graph.outputs)
        return Subgraph(self.function, [tensor for name in outputs for tensor in results[name]])

    def traced(self, part: Subgraph, outputs: Collection[str], inputs: Collection[str] | None = None) -> Any:
        """The `subgraph` of these outputs as a concrete function. By default it takes the inputs that they need."""
        if inputs is None:
            inputs = frozenset().union(*(self.sources[name] for name in outputs))
        apply = self._caller(part, outputs)
        specs = {name: spec for name, spec in self.input_specs.items() if name in inputs}
        return tf.function(lambda inputs: apply(inputs), autograph=False).get_concrete_function(specs)

    def only(self, output: str) -> TransformFn:
        """A graph that computes this output and nothing else."""
        if output not in self._single_outputs:
            self._single_outputs[output] = TransformFn.of(self.traced(self.subgraph([output]), [output]))
        return self._single_outputs[output]

    def _caller(self, part: Subgraph, outputs: Collection[str]) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        graph = self.function.graph
        inputs, results = _components(self.input_specs, graph.inputs), _components(self.output_specs, graph.outputs)

        def apply(tensors: Mapping[str, Any]) -> dict[str, Any]:
            flat = {name: tf.nest.flatten(one, expand_composites=True) for name, one in self._given(tensors).items()}
            found = iter(part({a.name: b for name in flat for a, b in zip(inputs[name], flat[name], strict=True)}))
            return {name: _packed(self.output_specs[name], [next(found) for _ in results[name]]) for name in outputs}

        return apply

    def _dummies_for(self, absent: frozenset[str], rows: int) -> dict[str, list[tf.Tensor]]:
        """Most batches are as long as the one before, and most absent inputs alike."""
        if (last := self._dummies)[:2] != (absent, rows):
            alike = functools.cache(lambda spec: _flat(dummy_input(spec, tf.constant(rows, tf.int64))))
            self._dummies = last = absent, rows, {name: alike(self.input_specs[name]) for name in absent}
        return last[2]

    def _given(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: as_text(tensor) if _is_double(tensor) and self.input_specs[name].dtype != tf.float64 else tensor
            for name, tensor in tensors.items()
            if name in self.input_specs
        }

    def apply(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Transform a batch. Outputs that need an input which is not given are left out."""
        if not (given := self._given(tensors)):
            raise TftflowError(f"None of the transform_fn's inputs is given: {', '.join(self.input_specs)}.")
        absent = frozenset(self.input_specs.keys() - given.keys())
        dummies = self._dummies_for(absent, rows_of(next(iter(given.values())))) if absent else {}
        flat = [one for name in sorted(self.input_specs) for one in dummies.get(name) or _flat(given[name])]
        outputs = call_flat(self.function, flat)
        return {name: tensor for name, tensor in outputs.items() if not (absent and self.sources[name] & absent)}


class Parts(NamedTuple):
    """Of a SparseTensor, which takes longer to make than its three tensors do."""

    indices: tf.Tensor
    values: tf.Tensor
    dense_shape: tf.Tensor


def _is_double(tensor: Any) -> bool:
    return not isinstance(tensor, Parts) and tensor.dtype == tf.float64


def _flat(tensor: Any) -> list[tf.Tensor]:
    if isinstance(tensor, Parts | tf.SparseTensor):
        return [tensor.indices, tensor.values, tensor.dense_shape]
    return [tensor] if isinstance(tensor, tf.Tensor) else tf.nest.flatten(tensor, expand_composites=True)


def inputs_behind(inputs: Mapping[str, Any]) -> Callable[[Sequence[tf.Tensor]], frozenset[str]]:
    """From a graph's named inputs, a function that tells which of them some of its tensors are computed from."""
    found: dict[str, frozenset[str]] = {}
    for name, tensors in inputs.items():
        found |= {tensor.op.name: frozenset([name]) for tensor in tf.nest.flatten(tensors, expand_composites=True)}

    def behind(tensors: Sequence[tf.Tensor]) -> frozenset[str]:
        pending = [tensor.op for tensor in tensors]
        while pending:
            op = pending[-1]
            if op.name not in found:
                if waiting := [tensor.op for tensor in op.inputs if tensor.op.name not in found]:
                    pending += waiting
                    continue
                found[op.name] = frozenset().union(*(found[tensor.op.name] for tensor in op.inputs))
            pending.pop()
        return frozenset().union(*(found[tensor.op.name] for tensor in tensors))

    return behind


def _components(specs: Mapping[str, tf.TypeSpec], flat: list[tf.Tensor]) -> dict[str, list[tf.Tensor]]:
    """A graph lists its tensors in the order of the sorted names, with composite tensors taken apart."""
    tensors = iter(flat)
    return {
        name: [next(tensors) for _ in tf.nest.flatten(specs[name], expand_composites=True)] for name in sorted(specs)
    }


def _packed(spec: tf.TypeSpec, flat: list[tf.Tensor]) -> Any:
    return tf.nest.pack_sequence_as(spec, flat, expand_composites=True)


def rows_of(tensor: Any) -> int:
    if isinstance(tensor, tf.RaggedTensor):
        return len(tensor.row_splits) - 1
    return int(tensor.dense_shape.numpy()[0]) if isinstance(tensor, Parts | tf.SparseTensor) else len(tensor)


def dummy_input(spec: tf.TypeSpec, rows: tf.Tensor) -> Any:
    """One value a row, since user code often reshapes a sparse label on that assumption."""
    inner = [1 if size is None else size for size in spec.shape[1:]]
    # "0" rather than "", which user code that parses a label as a number would fail on.
    dense = tf.fill(tf.stack([rows, *inner]), tf.constant("0" if spec.dtype == tf.string else 0, spec.dtype))
    if isinstance(spec, tf.RaggedTensorSpec):
        ragged = tf.RaggedTensor.from_tensor(dense, ragged_rank=spec.ragged_rank)
        splits = [tf.cast(level, spec.row_splits_dtype) for level in ragged.nested_row_splits]
        return tf.RaggedTensor.from_nested_row_splits(ragged.flat_values, splits, validate=False)
    if isinstance(spec, tf.SparseTensorSpec):
        indices = tf.pad(tf.range(rows)[:, None], [[0, 0], [0, len(inner)]])
        return tf.SparseTensor(indices, tf.gather_nd(dense, indices), tf.shape(dense, tf.int64))
    return dense
