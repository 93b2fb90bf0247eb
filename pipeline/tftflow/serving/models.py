"""Connects features to the inputs of a model, which is one of Keras 3 or tf_keras, or any other callable."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError, listed, suggest
from tftflow.features.steps import Step
from tftflow.output.feature_columns import has_indices
from tftflow.output.manifest import Feature
from tftflow.serving.matrix import input_feature, matrix_layout, matrix_tensor, outputs_in


def id_lists(features: Mapping[str, Feature]) -> frozenset[str]:
    """Returns the sparse features that Keras must get as ragged tensors, since it pads with 0, which is a token's id.

    The weights of `tfidf` are among them, so that they keep the form of their ids.
    """
    return frozenset(name for name, feature in features.items() if _is_id_list(feature))


def _is_id_list(feature: Feature) -> bool:
    if feature.role != "feature" or feature.tensor != "sparse" or has_indices(feature):
        return False
    if feature.dtype == "int64":
        return True
    return any(len(Step.from_entry(entry).suffixes) > 1 for entry in feature.steps)  # Its step has several outputs.


def as_ragged(tensors: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Returns all the tensors, with the named ones turned from sparse to ragged."""
    return {name: _sparse_to_ragged(tensor) if name in names else tensor for name, tensor in tensors.items()}


def _sparse_to_ragged(sparse: tf.SparseTensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_value_rowids(sparse.values, sparse.indices[:, 0], sparse.dense_shape[0], validate=False)


def keras_inputs(features: Mapping[str, Feature], keras: ModuleType | None) -> dict[str, Any]:
    """Returns an Input of this Keras module, or else of `tf.keras`, for each feature that a model may take."""
    ragged_names = id_lists(features)
    inputs = {}
    for name, feature in features.items():
        if feature.role != "feature":
            continue
        if feature.tensor == "ragged" or name in ragged_names:
            options = {"ragged": True}
        elif feature.tensor == "sparse":
            options = {"sparse": True}
        else:
            options = {}
        make_input = (keras or tf.keras).Input
        inputs[name] = make_input(shape=tuple(feature.shape), dtype=feature.dtype, name=feature.safe_name, **options)
    return inputs


@dataclass(frozen=True)
class Binding:
    """Says which features a model takes, and in what form."""

    features: list[str]
    argument: Callable[[Mapping[str, Any]], Any]  # makes the model's argument from the features' tensors
    advice: str = "Build it on `keras_inputs()`."  # for a model that fails on that argument


def is_keras_model(model: Any) -> bool:
    """Recognizes a Keras model by a method, since Keras 3 and tf_keras have no class in common."""
    return hasattr(model, "predict_step")


def bind(model: Any, features: Mapping[str, Feature], chosen: Sequence[str] | None, *, ragged: bool) -> Binding:
    """Works out how to call a model with the features.

    A model whose inputs name features gets those. Any other gets the ``chosen`` features, or else all: as a matrix if
    it declares one such input, and as a dict if it declares none.
    """
    offered = list(chosen or (name for name, feature in features.items() if feature.role == "feature"))
    declared = _declared_inputs(model)
    if declared is None:
        ragged_names = id_lists(features) if ragged else frozenset()
        return Binding(offered, lambda tensors: as_ragged({name: tensors[name] for name in offered}, ragged_names))
    if _is_matrix(declared, features):
        return _bind_matrix(declared, features, offered)
    return _bind_by_name(declared, features, chosen, ragged=ragged)


def _declared_inputs(model: Any) -> Any:
    """Returns a functional or Sequential model's Inputs, in the structure that it is called with. Others give None."""
    try:
        if not model.inputs:
            return None
    except (AttributeError, ValueError):
        return None
    if hasattr(model, "input"):
        return model.input
    return model.inputs[0] if len(model.inputs) == 1 else model.inputs  # Keras 3's Sequential has no `input`.


def _is_matrix(declared: Any, features: Mapping[str, Feature]) -> bool:
    """Tells whether a model has just one input, of rows and columns, which is not named after a feature."""
    inputs = tf.nest.flatten(declared)
    if isinstance(declared, Mapping) or len(inputs) != 1 or len(inputs[0].shape) != 2:
        return False
    return all(inputs[0].name not in (name, feature.safe_name) for name, feature in features.items())


def _bind_matrix(declared: Any, features: Mapping[str, Feature], names: Sequence[str]) -> Binding:
    """Binds a model's one input to the matrix of these features, which must have as many columns as it takes."""
    [model_input] = tf.nest.flatten(declared)
    context = f"The model's input {model_input.name!r} is not a feature, so it gets the matrix of {listed(names)}."
    advice = "Give `features=` as you gave it to `matrix`, or build the model on `keras_inputs()`."
    try:
        layout = matrix_layout(features, names)
    except TftflowError as error:
        raise TftflowError(f"{context} {error.message} {advice}") from None
    width = sum(len(group.columns) for group in layout)
    if model_input.shape[1] not in (None, width):
        raise TftflowError(
            f"{context} That has {width} columns, and the model takes {model_input.shape[1]}. "
            f"{suggest(model_input.name, names)} {advice}"
        )

    def matrix(tensors: Mapping[str, Any]) -> Any:
        return tf.nest.pack_sequence_as(declared, [matrix_tensor(tensors, layout, tf.float32)])

    return Binding(outputs_in(layout), matrix, advice)


def _bind_by_name(
    declared: Any, features: Mapping[str, Feature], chosen: Sequence[str] | None, *, ragged: bool
) -> Binding:
    """Binds each of a model's inputs to the feature that its key, or else its name, refers to."""
    advice = "Build the model on `keras_inputs()`."
    # `structure` is nested as the model's inputs are, with a feature's name in the place of each.
    if isinstance(declared, Mapping):
        structure = {key: input_feature(key, features, advice) for key in declared}
    else:
        structure = tf.nest.map_structure(
            lambda model_input: input_feature(model_input.name, features, advice), declared
        )
    names = list(dict.fromkeys(tf.nest.flatten(structure)))
    if chosen is not None and set(chosen) != set(names):
        raise TftflowError(
            f"The model's inputs name {listed(names)}, and `features` names {listed(chosen)}. Leave `features` out, "
            "since this model says what it takes."
        )
    ragged_names = id_lists(features) if _takes_ragged_ids(declared, features, default=ragged) else frozenset()

    def argument(tensors: Mapping[str, Any]) -> Any:
        converted = as_ragged(tensors, ragged_names)
        return tf.nest.map_structure(lambda name: converted[name], structure)

    return Binding(names, argument)


def _takes_ragged_ids(declared: Any, features: Mapping[str, Feature], *, default: bool) -> bool:
    """Tells whether the first Input that is named after a list of ids is ragged. Without one, the default holds."""
    list_names = {alias for name in id_lists(features) for alias in (name, features[name].safe_name)}
    for model_input in tf.nest.flatten(declared):
        if getattr(model_input, "name", None) in list_names:
            # Keras 3 has the attribute `ragged`, and tf_keras has a `type_spec`.
            has_ragged_spec = isinstance(getattr(model_input, "type_spec", None), tf.RaggedTensorSpec)
            return getattr(model_input, "ragged", False) or has_ragged_spec
    return default
