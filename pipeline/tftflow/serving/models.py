"""How features meet a model: one of Keras 3 or tf_keras, or any other callable."""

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
    """The sparse features that Keras must get ragged, as it pads with 0, which is a token. tfidf's weights go along."""
    return frozenset(
        name
        for name, feature in features.items()
        if feature.role == "feature" and feature.tensor == "sparse" and not has_indices(feature)
        if feature.dtype == "int64" or any(len(Step.from_entry(entry).suffixes) > 1 for entry in feature.steps)
    )


def as_ragged(tensors: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    def lists(sparse: tf.SparseTensor) -> tf.RaggedTensor:
        rows, row_count = sparse.indices[:, 0], sparse.dense_shape[0]
        return tf.RaggedTensor.from_value_rowids(sparse.values, rows, row_count, validate=False)

    return {name: lists(tensor) if name in names else tensor for name, tensor in tensors.items()}


def keras_inputs(features: Mapping[str, Feature], keras: ModuleType | None) -> dict[str, Any]:
    ragged = id_lists(features)
    return {
        name: (keras or tf.keras).Input(
            shape=tuple(feature.shape),
            dtype=feature.dtype,
            name=feature.safe_name,
            **({} if feature.tensor == "dense" else {"ragged" if name in ragged else feature.tensor: True}),
        )
        for name, feature in features.items()
        if feature.role == "feature"
    }


@dataclass(frozen=True)
class Binding:
    """Which features a model takes, and in what form."""

    features: list[str]
    argument: Callable[[Mapping[str, Any]], Any]  # makes the model's argument from the features' tensors
    advice: str = "Build it on `keras_inputs()`."  # for a model that fails on that argument


def is_keras_model(model: Any) -> bool:
    """Keras 3 and tf_keras have no class in common."""
    return hasattr(model, "predict_step")


def bind(model: Any, features: Mapping[str, Feature], chosen: Sequence[str] | None, *, ragged: bool) -> Binding:
    """A model that names its inputs gets those. Any other gets the chosen features or all, as a dict or a matrix."""
    offered = list(chosen or (name for name, feature in features.items() if feature.role == "feature"))
    declared = _declared_inputs(model)
    if declared is None:
        lists = id_lists(features) if ragged else frozenset()
        return Binding(offered, lambda tensors: as_ragged({name: tensors[name] for name in offered}, lists))
    if _is_matrix(declared, features):
        return _bind_matrix(declared, features, offered)
    return _bind_by_name(declared, features, chosen, ragged=ragged)


def _declared_inputs(model: Any) -> Any:
    """The Inputs of a functional or Sequential model, in the structure that it is called with. Others have none."""
    try:
        if not model.inputs:
            return None
    except (AttributeError, ValueError):
        return None
    if hasattr(model, "input"):
        return model.input
    return model.inputs[0] if len(model.inputs) == 1 else model.inputs  # Keras 3's Sequential has no `input`.


def _is_matrix(declared: Any, features: Mapping[str, Feature]) -> bool:
    """Whether a model has just one input, of rows and columns, which is not named after a feature."""
    inputs = tf.nest.flatten(declared)
    if isinstance(declared, Mapping) or len(inputs) != 1 or len(inputs[0].shape) != 2:
        return False
    return all(inputs[0].name not in (name, feature.safe_name) for name, feature in features.items())


def _bind_matrix(declared: Any, features: Mapping[str, Feature], names: Sequence[str]) -> Binding:
    [given] = tf.nest.flatten(declared)
    unnamed = f"The model's input {given.name!r} is not a feature, so it gets the matrix of {listed(names)}."
    advice = "Give `features=` as you gave it to `matrix`, or build the model on `keras_inputs()`."
    try:
        layout = matrix_layout(features, names)
    except TftflowError as error:
        raise TftflowError(f"{unnamed} {error.message} {advice}") from None
    width = sum(len(group.columns) for group in layout)
    if given.shape[1] not in (None, width):
        raise TftflowError(
            f"{unnamed} That has {width} columns, and the model takes {given.shape[1]}. "
            f"{suggest(given.name, names)} {advice}"
        )

    def matrix(tensors: Mapping[str, Any]) -> Any:
        return tf.nest.pack_sequence_as(declared, [matrix_tensor(tensors, layout, tf.float32)])

    return Binding(outputs_in(layout), matrix, advice)


def _bind_by_name(
    declared: Any, features: Mapping[str, Feature], chosen: Sequence[str] | None, *, ragged: bool
) -> Binding:
    advice = "Build the model on `keras_inputs()`."
    if isinstance(declared, Mapping):
        structure = {key: input_feature(key, features, advice) for key in declared}
    else:
        structure = tf.nest.map_structure(lambda given: input_feature(given.name, features, advice), declared)
    names = list(dict.fromkeys(tf.nest.flatten(structure)))
    if chosen is not None and set(chosen) != set(names):
        raise TftflowError(
            f"The model's inputs name {listed(names)}, and `features` names {listed(chosen)}. Leave `features` out, "
            "since this model says what it takes."
        )
    lists = id_lists(features) if _takes_ragged_ids(declared, features, otherwise=ragged) else frozenset()
    return Binding(names, lambda tensors: tf.nest.map_structure(as_ragged(tensors, lists).__getitem__, structure))


def _takes_ragged_ids(declared: Any, features: Mapping[str, Feature], *, otherwise: bool) -> bool:
    """The first Input that is named after a list of ids tells, if there is one."""
    list_names = {alias for name in id_lists(features) for alias in (name, features[name].safe_name)}
    for given in tf.nest.flatten(declared):
        if getattr(given, "name", None) in list_names:
            return getattr(given, "ragged", False) or isinstance(getattr(given, "type_spec", None), tf.RaggedTensorSpec)
    return otherwise
