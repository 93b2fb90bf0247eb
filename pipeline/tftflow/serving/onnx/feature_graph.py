"""A converted TensorFlow function as an ONNX model, or a refusal that names the features which ONNX cannot hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from tftflow.errors import TftflowError
from tftflow.output.manifest import Feature
from tftflow.serving.onnx.conversion import Conversion, operations_lacking
from tftflow.serving.onnx.nodes import EXTENSIONS, ML, RUNTIME, Value, after
from tftflow.serving.onnx.writing import behind, graph_proto
from tftflow.version import __version__

EXTENSIONS_NOTE = "A feature hashes or rewrites text, so ONNX Runtime needs onnxruntime-extensions to load the file."

_OPSETS, _IR_VERSION = {"": 20, ML: 2, RUNTIME: 1, EXTENSIONS: 1}, 9  # the oldest that have these operations on text


def model_proto(conversion: Conversion, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> onnx.ModelProto:
    first = next(iter(outputs))
    outputs = {**outputs, first: after(conversion.checks, outputs[first])}
    if operations := operations_lacking(outputs.values()):
        raise TftflowError(f"ONNX has nothing like TensorFlow's {', '.join(operations)}. Export a SavedModel.")
    domains = {"", *(node.domain for node in behind(outputs.values()))}
    imports = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items() if domain in domains]
    made_by = {"producer_name": "tftflow", "producer_version": __version__}
    return helper.make_model(graph_proto(inputs, outputs), opset_imports=imports, ir_version=_IR_VERSION, **made_by)


def check_convertible(transform_fn: Any, features: Mapping[str, Feature]) -> bool:
    """Refuses each feature that is not, by name. Gives whether the others need the extensions."""
    conversion = Conversion(transform_fn.function)
    problems, values = [], transform_fn.components(conversion.outputs)
    for name, feature in features.items():
        if operations := operations_lacking(values[name]):
            steps = f" ({', '.join(one['step'] for one in feature.steps)})" if feature.steps else ""
            problems.append(f"  {name!r}{steps} needs TensorFlow's {', '.join(operations)}")
    if problems:
        advice = "Change or drop them, or export a SavedModel."
        raise TftflowError("\n".join(["These features cannot be converted to ONNX:", *problems, advice]))
    return any(node.domain == EXTENSIONS for node in behind(one for name in features for one in values[name]))
