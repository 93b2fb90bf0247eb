"""Exports as a server sees them: asked through the C++ loader of this TensorFlow, or of the oldest that is tested."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2

import saved_model_loader
import tftflow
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


def _text(value):
    return value if isinstance(value, str | bytes) else repr(value)


def _each(convert, cells):
    """Converts the values that are there, in lists of any depth."""
    if isinstance(cells, list):
        return [_each(convert, cell) for cell in cells]
    return None if cells is None else convert(cells)


def requests_of(out, export, rows):
    """The request to each signature, for rows of typed values. The Examples also hold the labels that the rows have."""
    signatures = meta_graph(export).signature_def
    assert {name for name in signatures if not name.startswith("__")} == {*MODEL_SIGNATURES, "transform_features"}
    raw_specs, text_specs = (
        {key: tf.TensorSpec(tensor.tensor_shape, tensor.dtype) for key, tensor in signatures[name].inputs.items()}
        for name in ("serving_raw", "serving_text")
    )
    columns = {name: safe_name for name, safe_name in out.manifest.input_names.items() if safe_name in raw_specs}
    raw, text, typed = {}, {}, {}
    for name, safe_name in columns.items():
        cells, dtype = [row[name] for row in rows], raw_specs[safe_name].dtype
        raw[safe_name] = padded(cells, raw_specs[safe_name])
        texts = _each(_text, cells)
        # An Example holds a double as text, and takes no int for a float.
        typed[name] = _each({tf.float64: _text, tf.float32: float}.get(dtype, lambda value: value), cells)
        if text_specs[safe_name].shape.rank < raw_specs[safe_name].shape.rank:  # The CSV files hold it in one cell.
            texts = [out.manifest.config["input"]["csv"]["secondary_delimiter"].join(cell or []) for cell in texts]
        text[safe_name] = padded(texts, text_specs[safe_name])
    typed = {name: [row.get(name) for row in rows] for name in out.manifest.config["label_columns"]} | typed
    examples = [example_of({name: cells[number] for name, cells in typed.items()}) for number in range(len(rows))]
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


_RECORDING = """
import os, pickle, tftflow.serving.output

def recording(export):
    def export_and_record(out, model, path):
        export(out, model, path)
        features = out.transform({rows!r}, features=list(model.input))
        with open({record!r}, "wb") as file:
            pickle.dump((out.path, os.path.abspath(path), model.predict(features, verbose=0)), file)
    return export_and_record

tftflow.serving.output.Output.export = recording(tftflow.serving.output.Output.export)
"""


class TrainingRun:
    """Notes what the model of an example predicts for some rows, in the process that trains and exports it."""

    def __init__(self, folder, rows):
        self._rows, self._record = rows, Path(folder, "predictions.pickle")
        self.prelude = _RECORDING.format(rows=rows, record=str(self._record))  # Python, to run before the example

    def run_script(self, script, *arguments, then=""):
        code = f"{self.prelude}\nimport runpy, sys\nrunpy.run_path({str(script)!r}, run_name='__main__')\n{then}"
        command = [sys.executable, "-c", code, *arguments]
        done = subprocess.run(command, env=plain_environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.printed = done.stdout

    def assert_served_alike(self, tensorflow):
        output, export, predictions = pickle.loads(self._record.read_bytes())
        out = tftflow.load(output)
        features = assert_predicts(out, export, self._rows, predictions, tensorflow)
        for name, values in out.transform(self._rows).items():
            assert_close(features[name], values, name)
