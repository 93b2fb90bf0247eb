"""Exports and traced functions in ONNX Runtime."""

import numpy as np
import onnx
import tensorflow as tf
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier

from serving_support import padded
from tftflow.serving.onnx.conversion import Conversion
from tftflow.serving.onnx.editing import with_vectors_for_maps
from tftflow.serving.onnx.feature_graph import model_proto
from tftflow.serving.onnx.runtime import Session


def answer(export, rows, runtime=Session):
    """What the exported file gives for rows of typed values, by the names of their inputs."""
    model, feeds = onnx.load(f"{export}/model.onnx"), {}
    for one in model.graph.input:
        kind = one.type.tensor_type
        dtype = tf.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        spec = tf.TensorSpec([size.dim_value or None for size in kind.shape.dim], dtype)
        feeds[one.name] = padded([row[one.name] for row in rows], spec)
    return runtime(with_vectors_for_maps(model))(feeds)


def classifier(X, y, **options):
    """A small gradient-boosted model, and the same in ONNX."""
    X = X.to_numpy(np.float32)
    model = GradientBoostingClassifier(n_estimators=8, max_depth=3, random_state=0).fit(X, y)
    return model, to_onnx(model, X[:1], **options)


def model_of(function):
    """Its inputs are in0, in1 and so on."""
    conversion = Conversion(function)
    inputs = {f"in{place}": value for place, value in enumerate(conversion.inputs)}
    return model_proto(conversion, inputs, {f"out{place}": value for place, value in enumerate(conversion.outputs)})


def session_of(function, runtime=Session):
    """Takes and gives the function's flat tensors."""
    session = runtime(model_of(function))

    def run(*arguments):
        arrays = [np.asarray(one.numpy()) for one in tf.nest.flatten(arguments, expand_composites=True)]
        arrays = [array.astype(np.int64) if array.dtype == np.int32 else array for array in arrays]
        return list(session({f"in{place}": array for place, array in enumerate(arrays)}).values())

    return run


def export_doubling(out, feature, kind, path):
    """With a model whose one output, twice, is twice that feature."""
    if kind == "savedmodel":
        given = out.keras_inputs()[feature]
        out.export(tf.keras.Model({feature: given}, {"twice": tf.keras.layers.Add()([given, given])}), path)
    else:
        text = f"doubling (float[n] {feature}) => (float[n] twice) {{ twice = Add({feature}, {feature}) }}"
        out.export_onnx(path, onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'))
    return path
