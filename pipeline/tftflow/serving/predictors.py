"""An export's model, for a job that has the features already."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.output.exports import FIT, OWN_MODEL, Exported
from tftflow.output.manifest import Feature
from tftflow.serving.model_outputs import by_row, row_count, storable
from tftflow.system import storage


class Predictor:
    def __init__(self, folder: str, exported: Exported, features: Mapping[str, Feature]) -> None:
        self._features, self._outputs = exported.features, exported.outputs
        self._predict: Callable[[Mapping[str, Any]], Mapping[str, Any]]
        if exported.format == "onnx":
            self._predict = _onnx_model(folder, exported, features)
            return
        self._copy = storage.TemporaryFolder()  # a graph goes on reading its assets
        for file in storage.list_files(folder):
            if not (name := storage.relative(file.path, folder)).startswith(FIT):
                storage.copy(file.path, storage.join(self._copy.path, name))
        try:
            self._module = tf.saved_model.load(self._copy.path)
        except Exception as error:  # a damaged graph fails with any type
            raise TftflowError(f"Cannot load {folder}: {error}. Export the model again.") from None
        self._predict = self._module.predict

    def __call__(self, features: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {name: features[name] for name in self._features}
        rows = row_count(next(iter(inputs.values())))
        predictions = self._predict(inputs)
        return {name: by_row(name, predictions[name], rows, output) for name, output in self._outputs.items()}


def _onnx_model(
    folder: str, exported: Exported, features: Mapping[str, Feature]
) -> Callable[[Mapping[str, Any]], Mapping[str, Any]]:
    from tftflow.serving.onnx.editing import model_inputs
    from tftflow.serving.onnx.model_inputs import ModelInputs
    from tftflow.serving.onnx.models import LoadedModel, read_model

    proto = read_model(storage.join(folder, OWN_MODEL))
    run, inputs = LoadedModel(proto), ModelInputs(model_inputs(proto), features, exported.features)

    def predict(tensors: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        feeds = {name: feed.numpy() for name, feed in inputs.feeds(tensors).items()}
        return {name: storable(tf.constant(values)) for name, values in run(feeds).items()}

    return predict
