"""Some of a fit's features, as functions of each kind of request."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftflow.config.names import safe_names
from tftflow.features.steps import Step
from tftflow.features.steps.missing import Fill
from tftflow.graph.null_markers import sentinel_of, without_null_markers
from tftflow.graph.subgraph import captured_state
from tftflow.output.feature_columns import has_indices
from tftflow.output.manifest import Feature
from tftflow.serving.requests import from_dense, parse_examples, raw_spec
from tftflow.serving.text_cells import TextCells
from tftflow.serving.times.exact_times import has_fraction, whole_seconds
from tftflow.serving.transformer import Transformer

Head = Callable[[Mapping[str, Any]], dict[str, tf.Tensor]]  # from the features to what a signature returns


class Signatures:
    def __init__(self, transformer: Transformer, features: Sequence[str], head: Head) -> None:
        self._transformer, self._head, self._feature_names = transformer, head, list(features)
        self.specs = transformer.input_specs(features)
        self.names = safe_names(self.specs) | transformer.manifest.input_names
        # The state is the tables and assets that the signatures read, which must be saved with them.
        self._transform, self.state = transformer.fn.part(features)

    def all(self) -> dict[str, Any]:
        """Traces the signatures of a SavedModel. The labels' tables join `state`."""
        transformer = self._transformer
        labels = RawLabels(transformer)
        self.state += labels.state
        examples_spec = tf.TensorSpec([None], tf.string, "examples")

        @tf.function(autograph=False)  # Two signatures call it, and the export holds its graph once.
        def features_of(examples: tf.Tensor) -> dict[str, Any]:
            return self._features(parse_examples(examples, self.specs, transformer))

        def serving_default(examples: tf.Tensor) -> dict[str, tf.Tensor]:
            return self._head(features_of(examples))

        def transform_features(examples: tf.Tensor) -> dict[str, tf.Tensor]:
            features = features_of(examples)
            dense = {name: as_dense(tensor, transformer.features[name]) for name, tensor in features.items()}
            return dense | labels.of(examples)

        return {
            "serving_default": _traced(serving_default, examples_spec),
            "serving_raw": self.raw,
            "serving_text": self._text(),
            "transform_features": _traced(transform_features, examples_spec),
        }

    def _text(self) -> Any:
        """Traces serving_text. The tables that it reads for fractions of a second join `state`."""
        transformer, exact = self._transformer, self._transformer.exact_times
        widened = [name for name in self.specs if name in exact.widened and exact.can_take_lists(self._feature_names)]
        rows_spec = exact.rows.read_spec if widened else transformer.rows_spec
        histories = exact.histories if widened else transformer.histories
        cells = TextCells(transformer, [rows_spec, *(history.lists for history in histories.values())])

        def serving_text(*texts: tf.Tensor) -> dict[str, tf.Tensor]:
            inputs = {name: cells.as_input(text, name) for name, text in zip(self.specs, texts, strict=True)}
            if not widened:
                return self._head(self._features(inputs))
            features = tf.cond(
                tf.reduce_any([has_fraction(inputs[name]) for name in widened]),
                lambda: self._from_exact_times(_in_branch(inputs)),
                lambda: self._features(_in_branch(inputs | {name: whole_seconds(inputs[name]) for name in widened})),
            )
            return self._head(features)

        traced = _traced(serving_text, *(cells.spec(name, self.names[name]) for name in self.specs))
        if widened:
            self.state += captured_state(traced.captured_inputs, transformer.fn.module)
        return traced

    def _from_exact_times(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        exact, from_windows = self._transformer.exact_times, self._transformer.fn.from_windows
        windows = exact.windows_of_lists(inputs, self._feature_names)
        return exact.features(
            {**inputs, **windows}, self._feature_names, lambda names, tensors: from_windows.part(names)[0](tensors)
        )

    @functools.cached_property
    def raw_specs(self) -> dict[str, tf.TensorSpec]:
        own = self._transformer
        return {name: raw_spec(own.number_spec(name), own.columns.get(name), self.names[name]) for name in self.specs}

    @functools.cached_property
    def raw(self) -> Any:
        def serving_raw(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            pairs = zip(self.specs, tensors, strict=True)
            inputs = {name: from_dense(tensor, name, self._transformer) for name, tensor in pairs}
            return self._head(self._features(inputs))

        return _traced(serving_raw, *self.raw_specs.values())

    def _features(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # The graph may lack the markers: it may be older than them, or have been fitted with others.
        return self._transform(without_null_markers(inputs, self._transformer.rows_spec))


class RawLabels:
    """The labels of `transform_features`, against which TFX's Evaluator measures a model.

    They are those that are made from a raw label column alone. One that is computed, looked up or taken from a window
    is left out: it may need tables that the model does not, and its value does not show whether a row has it.
    """

    def __init__(self, transformer: Transformer) -> None:
        self._transformer = transformer
        self._names = [name for name, feature in transformer.features.items() if self._is_raw_label(name, feature)]
        self._transform, self.state = transformer.fn.part(self._names) if self._names else (dict, [])

    def of(self, examples: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self._names:
            return {}
        transformer = self._transformer
        parsed = parse_examples(examples, transformer.input_specs(self._names), transformer)
        inputs = without_null_markers(parsed, transformer.rows_spec)
        return {name: self._marked(name, label, inputs) for name, label in self._transform(inputs).items()}

    def _is_raw_label(self, name: str, feature: Feature) -> bool:
        if feature.role != "label":
            return False
        sources, label_columns = self._transformer.fn.sources[name], self._transformer.manifest.config["label_columns"]
        return len(sources) == 1 and sources.issubset(label_columns) and sources == set(feature.columns)

    def _marked(self, name: str, label: Any, inputs: Mapping[str, Any]) -> tf.Tensor:
        """A row without its label gets the mark of a missing value, and not what the steps would make of a gap."""
        feature, [source] = self._transformer.features[name], self._transformer.fn.sources[name]
        dense, cells = as_dense(label, feature), inputs[source]
        is_filled = any(isinstance(Step.from_entry(entry), Fill) for entry in feature.steps)
        if is_filled or not isinstance(cells, tf.SparseTensor) or self._transformer.columns[source].is_variable:
            return dense
        rows = cells.indices[:, 0]
        has_label = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, cells.dense_shape[0]) > 0
        return tf.where(tf.reshape(has_label, [-1] + [1] * len(feature.shape)), dense, sentinel_of(dense.dtype))


def _in_branch(inputs: Mapping[str, Any]) -> Any:
    """A saved graph that is imported into a branch of tf.cond can take only tensors of that branch."""
    return tf.nest.map_structure(tf.identity, inputs, expand_composites=True)


def _traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def as_dense(tensor: Any, feature: Feature) -> tf.Tensor:
    """Lists are padded as those of a request are, with the mark of a missing value."""
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.to_tensor(sentinel_of(tensor.dtype))
    if not isinstance(tensor, tf.SparseTensor):
        return tensor
    if has_indices(feature):
        return tf.sparse.to_dense(tf.sparse.reorder(tensor))
    return tf.sparse.to_dense(tensor, sentinel_of(tensor.dtype))


def features_alone(features: Mapping[str, Feature]) -> Head:
    return lambda tensors: {features[name].safe_name: as_dense(one, features[name]) for name, one in tensors.items()}
