"""Exports as a server sees them: asked through the C++ loader of this TensorFlow, or of the oldest that is tested."""

import functools
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2

import saved_model_loader
from serving_support import example_of, padded, plain_environment
from support import ROOT
from tools import absent

NEWEST, OLDEST = "newest", "2.15"
in_each_tensorflow = pytest.mark.parametrize("tensorflow", [NEWEST, pytest.param(OLDEST, marks=pytest.mark.slow)])
MODEL_SIGNATURES = ("serving_default", "serving_raw", "serving_text")


def _in_oldest(*call):
    environment = f".tools/tensorflow-{OLDEST}"
    if not (ROOT / environment / ".installed").exists():
        absent(f"TensorFlow {OLDEST}", f"make {environment}/.installed")
    command = [ROOT / environment / "bin/python", "-I", saved_model_loader.__file__]
    done = subprocess.run(command, input=pickle.dumps(call), capture_output=True, env=plain_environment())
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-3000:])
    return pickle.loads(done.stdout)


def meta_graph(export):
    return saved_model_pb2.SavedModel.FromString(Path(export, "saved_model.pb").read_bytes()).meta_graphs[0]


def _plain(values, dtype):
    array = tf.constant(values, tf.as_dtype(dtype)).numpy()
    return dtype, array.shape, array.ravel().tolist() if dtype == saved_model_loader.STRING else array.tobytes()


def _array(dtype, shape, content):
    if dtype == saved_model_loader.STRING:
        return np.array(content, object).reshape(shape)
    return np.frombuffer(content, tf.as_dtype(dtype).as_numpy_dtype).reshape(shape)


def served(export, requests, tensorflow=NEWEST):
    """Each signature's outputs, given its inputs by name."""
    signatures, calls = meta_graph(export).signature_def, []
    for name, request in requests.items():
        inputs, outputs = signatures[name].inputs, signatures[name].outputs
        assert set(request) == set(inputs)
        feeds = {inputs[key].name: _plain(values, inputs[key].dtype) for key, values in request.items()}
        calls.append((feeds, [outputs[key].name for key in sorted(outputs)]))
    if tensorflow == NEWEST:
        results = saved_model_loader.serve(str(export), calls)
    else:
        assert lacking_in_oldest(export) == set()
        results = _in_oldest("serve", str(export), calls)
    return {
        name: {key: _array(*tensor) for key, tensor in zip(sorted(signatures[name].outputs), tensors, strict=True)}
        for name, tensors in zip(requests, results, strict=True)
    }


@functools.cache
def _oldest_attributes():
    operations = op_def_pb2.OpList.FromString(_in_oldest("operations")).op
    return {operation.name: {attribute.name: attribute for attribute in operation.attr} for operation in operations}


def lacking_in_oldest(export):
    """The operations, attributes and dtypes that it does not know, also in branches that no request takes."""
    graph, known, lacking = meta_graph(export).graph_def, _oldest_attributes(), set()
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        if node.op not in known:
            lacking.add(node.op)
            continue
        for name, value in node.attr.items():
            if name in known[node.op]:
                allowed = known[node.op][name].allowed_values.list.type
                dtypes = {value.type, *value.list.type} - {0, *allowed} if allowed else ()
                lacking.update(f"{node.op} {name}={tf.as_dtype(dtype).name}" for dtype in dtypes)
            elif not name.startswith("_"):
                lacking.add(f"{node.op} {name}")
    return lacking


def _text(cell):
    if isinstance(cell, list):
        return [_text(value) for value in cell]
    return cell if isinstance(cell, str | bytes | None) else repr(cell)


def requests_of(out, export, rows):
    """The request to each signature, for rows of typed values. The Examples also hold the labels that the rows have."""
    signatures = meta_graph(export).signature_def
    assert {name for name in signatures if not name.startswith("__")} == {*MODEL_SIGNATURES, "transform_features"}
    raw_specs, text_specs = (
        {key: tf.TensorSpec(tensor.tensor_shape, tensor.dtype) for key, tensor in signatures[name].inputs.items()}
        for name in ("serving_raw", "serving_text")
    )
    columns = {name: safe_name for name, safe_name in out.manifest.input_names.items() if safe_name in raw_specs}
    doubles = {name for name, safe_name in columns.items() if raw_specs[safe_name].dtype == tf.float64}
    raw, text = {}, {}
    for name, safe_name in columns.items():
        cells = [row[name] for row in rows]
        raw[safe_name] = padded(cells, raw_specs[safe_name])
        cells = _text(cells)
        if text_specs[safe_name].shape.rank < raw_specs[safe_name].shape.rank:  # The CSV files hold it in one cell.
            cells = [out.manifest.config["input"]["csv"]["secondary_delimiter"].join(cell or []) for cell in cells]
        text[safe_name] = padded(cells, text_specs[safe_name])
    sent = [*columns, *out.manifest.config["label_columns"]]
    examples = [
        example_of({name: _text(row.get(name)) if name in doubles else row.get(name) for name in sent}) for row in rows
    ]
    by_examples = {"examples": examples}
    return {"serving_default": by_examples, "serving_raw": raw, "serving_text": text, "transform_features": by_examples}


def assert_close(actual, expected, name):
    """Numbers may differ as float32 sums in another order do. All else is equal."""
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)


def assert_predicts(out, export, rows, expected, tensorflow=NEWEST):
    """That a model of one output gives these predictions in each signature. Returns what transform_features gives."""
    answers = served(export, requests_of(out, export, rows), tensorflow)
    for name in MODEL_SIGNATURES:
        assert_close(answers[name]["output_0"], expected, name)
    return answers["transform_features"]
