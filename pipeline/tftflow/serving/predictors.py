"""Runs an export's model in a job that scores files, and that has made the features already."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.output.exports import FIT, OWN_MODEL, Exported
from tftflow.output.manifest import Feature
from tftflow.serving.model_outputs import by_row, row_count, storable
from tftflow.system import storage

Predict = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # gives a model's outputs for a batch of features


class Predictor:
    """Loads the model of a SavedModel or ONNX export, and calls it on batches of features."""

    def __init__(self, folder: str, exported: Exported, features: Mapping[str, Feature]) -> None:
        self._input_names = exported.features
        self._outputs = exported.outputs
        self._predict: Predict
        if exported.format == "onnx":
            self._predict = _load_onnx_model(folder, exported, features)
        else:
            # A graph goes on reading its assets, so the copy and the module must live as long as this object.
            self._copy = storage.TemporaryFolder()
            self._module = _load_saved_model(folder, self._copy.path)
            self._predict = self._module.predict

    def __call__(self, features: Mapping[str, Any]) -> dict[str, Any]:
        """Returns each of the model's outputs, with one entry for each row."""
        inputs = {name: features[name] for name in self._input_names}
        rows = row_count(next(iter(inputs.values())))
        predictions = self._predict(inputs)
        return {name: by_row(name, predictions[name], rows, output) for name, output in self._outputs.items()}


def _load_saved_model(folder: str, local_folder: str) -> Any:
    """Copies an export, but for the fit that it carries, to a local folder, and loads it from there."""
    for file in storage.list_files(folder):
        name = storage.relative(file.path, folder)
        if not name.startswith(FIT):
            storage.copy(file.path, storage.join(local_folder, name))
    try:
        return tf.saved_model.load(local_folder)
    except Exception as error:  # A damaged graph may fail with any type of error.
        raise TftflowError(f"Cannot load {folder}: {error}. Export the model again.") from None


def _load_onnx_model(folder: str, exported: Exported, features: Mapping[str, Feature]) -> Predict:
    """Loads the user's own model, which an ONNX export keeps apart from the graph that takes raw input."""
    from tftflow.serving.onnx.editing import model_inputs
    from tftflow.serving.onnx.model_inputs import ModelInputs
    from tftflow.serving.onnx.models import LoadedModel, read_model

    proto = read_model(storage.join(folder, OWN_MODEL))
    run = LoadedModel(proto)
    inputs = ModelInputs(model_inputs(proto), features, exported.features)

    def predict(tensors: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        feeds = {name: feed.numpy() for name, feed in inputs.feeds(tensors).items()}
        return {name: storable(tf.constant(values)) for name, values in run(feeds).items()}

    return predict
