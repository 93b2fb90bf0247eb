"""The one file that imports private parts of TFT. tests/test_private_names.py fails when they change.

An analyzer leaves a chain of nodes in the traced graph's collections: a source, which names the tensors that it reads,
then what to do with them. Each of its results is a sink: a placeholder that a later trace replaces with a value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform import analyzer_nodes as nodes
from tensorflow_transform import (
    analyzers,
    annotators,
    graph_context,
    graph_tools,
    impl_helper,
    schema_inference,
    tf2_utils,
    tf_utils,
)
from tensorflow_transform.saved import saved_transform_io_v2

from tftflow.graph import tf_internals
from tftflow.graph.transform_fn import dummy_input

__all__ = ["Ordering", "TftGraph", "analyzers", "join_boundaries", "nodes"]

Ordering = analyzers._VocabOrderingType
LMomentsCombiner = analyzers._LMomentsCombiner


def empty_result(combiner: Any) -> Any:
    """Returns what the combiner reduces a batch without values to."""
    return getattr(combiner, "_default_accumulator_value", 0)


def top_k(combiner: Any) -> int:
    """Returns the top_k of an approximate vocabulary's combiner."""
    return int(combiner._top_k)


class TftGraph:
    """One trace of a preprocessing_fn. ``results`` replace the sinks of those names; ``folder`` is a local one."""

    def __init__(
        self,
        function: Callable[[Any], dict[str, Any]],
        specs: Mapping[str, tf.TypeSpec],
        results: Mapping[str, tf.Tensor],
        folder: str,
        *,
        to_save: bool,
    ) -> None:
        def annotated(inputs: Any) -> Any:
            outputs = function(inputs)
            self._annotations = _annotations(outputs) if to_save else {}
            return outputs

        self.module = tf.Module()
        self._specs = specs
        context = graph_context.TFGraphContext(self.module, folder, results)
        traced = impl_helper.get_traced_transform_fn(annotated, specs, context)
        if to_save:
            self.function = saved_transform_io_v2.trace_and_update_module(
                self.module, traced, "transform_fn", strip_control_dependencies=False
            )
        else:  # This spares a copy of the whole graph. The trackers keep its tables alive.
            self._objects = annotators.ObjectTracker()
            with annotators.object_tracker_scope(self._objects):
                self.function, self.tables = tf_internals.with_resources(traced.get_concrete_function)
        self.graph = self.function.graph
        self.inputs: dict[str, Any] = tf2_utils.get_structured_inputs_from_func_graph(self.graph)
        self.sinks: list[Any] = self.graph.get_collection(nodes.ALL_REPLACEMENTS)
        self.asset_map: dict[str, str] = annotators.get_asset_annotations(self.graph)

    def phases(self, sources: Mapping[str, Sequence[tf.Tensor]]) -> Iterator[list[str]]:
        """Yields the names of the sinks of each pass. ``sources`` has the tensors that each sink's analyzer reads."""
        waiting = dict(sources)
        while waiting:
            dependencies = self._dependencies(waiting) if len(waiting) < len(sources) else self._first_dependencies
            ready = [name for name, tensors in waiting.items() if all(map(dependencies.ready_to_run, tensors))]
            assert ready, "an analyzer can wait only for those that were called before it"
            yield ready
            waiting = {name: tensors for name, tensors in waiting.items() if name not in ready}

    def inputs_needed(self, tensors: Sequence[tf.Tensor]) -> list[str]:
        """Returns the inputs that these tensors need, with those that only an assertion on the way reads."""
        return sorted({name for tensor in tensors for name in self._first_dependencies.get_dependent_inputs(tensor)})

    @functools.cached_property
    def _first_dependencies(self) -> Any:
        return self._dependencies([sink.tensor.name for sink in self.sinks])

    def _dependencies(self, waiting: Collection[str]) -> Any:
        """Returns TFT's analysis of what each tensor depends on, while these sinks still have no value."""
        sinks = [(sink.tensor, sink.tensor.name not in waiting) for sink in self.sinks]
        return graph_tools._QuietInitializableGraphAnalyzer(self.graph, self.inputs, sinks)

    @functools.cached_property
    def _prunable(self) -> Any:
        return tf_internals.prunable(self.graph)

    def pruned(self, tensors: Any) -> Any:
        """Returns a function that computes only these tensors, from a dict of the inputs that they need."""
        names = self.inputs_needed(tf.nest.flatten(tensors))
        feeds = tf.nest.flatten({name: self.inputs[name] for name in names}, expand_composites=True)
        return self._prunable.prune(
            feeds, tensors, input_signature=(({name: self._specs[name] for name in names},), {})
        )

    def schema(self) -> schema_pb2.Schema:
        """Returns the schema of the outputs of a graph that has all its results. TFT would trace once more for it."""
        function = self.pruned(self._annotations)
        specs = function.structured_input_signature[0][0]
        annotations = function({name: dummy_input(spec, tf.constant(1, tf.int64)) for name, spec in specs.items()})
        return schema_inference.infer_feature_schema_v2(
            self.function.structured_outputs, lambda: annotations, evaluate_schema_overrides=True
        )

    def reserved_tokens(self, vocabulary: str) -> list[bytes]:
        index = self.graph.get_collection(tf_utils._VOCABULARY_RESERVED_TOKENS_IDS).index(vocabulary)
        tensor = self.graph.get_collection(tf_utils._VOCABULARY_RESERVED_TOKENS)[index]
        return list(self.pruned(tensor)({}).numpy().ravel())


def _annotations(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the tensors with the outputs' domains, sparse shapes and annotations, for TFT's schema inference."""
    schemas = schema_inference
    graph = tf.compat.v1.get_default_graph()
    names = schemas._get_tensor_value_to_key_map(outputs)
    bounds = [schemas._TF_METADATA_TENSOR_MIN_COLLECTION, schemas._TF_METADATA_TENSOR_MAX_COLLECTION]
    protos = [schemas._TF_METADATA_EXTRA_ANNOTATION_TYPE_URL, schemas._TF_METADATA_EXTRA_ANNOTATION_PROTO]
    tensors = {
        **schemas._get_schema_overrides(graph, names, schemas._TF_METADATA_TENSOR_COLLECTION, bounds),
        **schemas._get_schema_overrides(
            graph, names, schemas._TF_METADATA_EXTRA_ANNOTATION, protos, schemas._TF_METADATA_EXTRA_ANNOTATION_GLOBAL
        ),
        schemas._METADATA_SPARSE_OUTPUT_OVERRIDES_FIELD: [schemas._get_sparse_output_annotations_v2(graph, names)],
    }
    return dict(tf.nest.map_structure(tf.identity, tensors))


def join_boundaries(by_key: np.ndarray) -> tuple[np.ndarray, ...]:
    """Puts all keys' bucket boundaries on one scale, as tft.bucketize_per_key applies them."""
    from tensorflow_transform.beam import analyzer_impls  # It takes a second to import.

    return tuple(analyzer_impls._join_boundary_rows(by_key))
