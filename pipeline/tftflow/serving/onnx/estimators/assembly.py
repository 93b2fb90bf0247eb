"""Puts a converted estimator between a graph that picks its columns and one that names its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tftflow.errors import listed
from tftflow.serving.onnx import editing
from tftflow.serving.onnx.estimators.converters import OPSET, followed_by, is_made_of_trees
from tftflow.serving.onnx.estimators.estimator import LABEL, PREDICTION, PROBABILITIES, Estimator, last_step

_MATRIX = "tftflow/matrix"
_IR_VERSION = 9
_TIE = 1e-5  # Probabilities that are nearer than this differ only by the rounding of float32 sums.


def matrix_input(estimator: Estimator) -> onnx.ValueInfoProto:
    """Declares the matrix that the model takes. It is float64, which holds the floats and the ints exactly."""
    return helper.make_tensor_value_info(_MATRIX, TensorProto.DOUBLE, ["rows", len(estimator.matrix_columns)])


def assemble(
    estimator: Estimator, converted: onnx.ModelProto, answers: Mapping[str, np.ndarray], required_columns: Sequence[str]
) -> onnx.ModelProto:
    """Returns a model from the matrix to the export's outputs.

    ``answers`` are some of the estimator's own, for their shapes. A gap in a required column fails a request.
    """
    body = followed_by(_column_picker(estimator, required_columns), converted)
    body = onnx.compose.add_prefix(body, "model/", rename_inputs=False)
    outputs = _named_outputs(estimator, answers)
    results = [output.name for output in body.graph.output]
    return editing.joined(body, outputs, {"first": results[0], "last": results[-1]})


def _column_picker(estimator: Estimator, required_columns: Sequence[str]) -> onnx.ModelProto:
    """Returns a model that picks the estimator's columns from the matrix, in the estimator's order."""
    numbers = {column: number for number, column in enumerate(estimator.matrix_columns)}
    constants = {"order": np.array([numbers[column] for column in estimator.columns], np.int64)}
    nodes = []
    if required_columns:
        # ONNX has no assertion, but a Gather out of bounds fails, and the error holds the name of its node.
        message = f"The {estimator.name} cannot take a missing value of {listed(required_columns)}"
        constants = {
            "orders": constants["order"][None],  # It has one row, so only a count of 0 gaps is within bounds.
            "gapless": np.array([numbers[name] for name in required_columns]),
        }
        nodes = [
            helper.make_node("Gather", [_MATRIX, "gapless"], ["cells"], axis=1),
            helper.make_node("IsNaN", ["cells"], ["is_gap"]),
            helper.make_node("Cast", ["is_gap"], ["gaps"], to=TensorProto.INT64),
            helper.make_node("ReduceSum", ["gaps"], ["gap_count"], keepdims=0),
            helper.make_node("Gather", ["orders", "gap_count"], ["order"], message),
        ]
    nodes.append(helper.make_node("Gather", [_MATRIX, "order"], ["columns"], axis=1))
    columns = helper.make_tensor_value_info("columns", TensorProto.DOUBLE, ["rows", len(estimator.columns)])
    return _model(nodes, [matrix_input(estimator)], [columns], constants)


def _named_outputs(estimator: Estimator, answers: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """Returns a model that gives the export's outputs their names, dtypes and shapes.

    It reads "first" and "last", the converter's first and last output. For a classifier those are its label and scores.
    """
    nodes = []
    outputs = []
    constants = {}

    def add_output(name: str, source: str, element_type: int) -> None:
        row_shape = answers[name].shape[1:]
        constants[f"{name}/shape"] = np.array([-1, *row_shape], np.int64)
        nodes.append(helper.make_node("Cast", [source], [f"{name}/values"], to=element_type))
        nodes.append(helper.make_node("Reshape", [f"{name}/values", f"{name}/shape"], [name]))
        outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *row_shape]))

    if estimator.classes is None:
        is_float = answers[PREDICTION].dtype.kind == "f"
        add_output(PREDICTION, "first", TensorProto.FLOAT if is_float else TensorProto.INT64)
        return _model(nodes, [], outputs, constants)

    has_text = estimator.classes.dtype.kind in "OU"
    label = "first"
    if is_made_of_trees(last_step(estimator.model)):
        # The library gives a tie to the first class. ONNX Runtime's own label would follow the rounding of its sums.
        label = "likeliest"
        constants["classes"] = estimator.classes.astype(object if has_text else np.int64)
        constants["tie"] = np.array(_TIE, np.float32)
        nodes += [
            helper.make_node("Cast", ["last"], ["scores"], to=TensorProto.FLOAT),
            helper.make_node("Div", ["scores", "tie"], ["steps"]),
            helper.make_node("Round", ["steps"], ["rounded"]),
            helper.make_node("ArgMax", ["rounded"], ["class"], axis=1, keepdims=0),
            helper.make_node("Gather", ["classes", "class"], [label]),
        ]
    add_output(LABEL, label, TensorProto.STRING if has_text else TensorProto.INT64)
    if PROBABILITIES in answers:
        add_output(PROBABILITIES, "last", TensorProto.FLOAT)
    return _model(nodes, [], outputs, constants)


def _model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    constants: Mapping[str, np.ndarray],
) -> onnx.ModelProto:
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "model", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)
