"""Each library's usual converter, and what has to be done around it so that the result predicts the same."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxmltools
import skl2onnx
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, ensemble, pipeline, tree

from tftflow.errors import TftflowError
from tftflow.serving.onnx import editing
from tftflow.serving.onnx.estimators.estimator import best_of, is_booster, library_of, xgboost_parameters
from tftflow.serving.onnx.estimators.sklearn_internals import histogram_thresholds

OPSET, ML_OPSET = 20, 3
_BOOSTER_OPSET = 15  # the newest that onnxmltools takes
_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_HISTOGRAM_MODELS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_BOOSTED_MODELS = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)


def is_made_of_trees(model: Any) -> bool:
    return library_of(model) != "sklearn" or isinstance(model, _TREES + _FORESTS + _HISTOGRAM_MODELS + _BOOSTED_MODELS)


def convert(model: Any, width: int, precision: type[np.floating]) -> onnx.ModelProto:
    """A model of one input, [rows, width]. ``precision`` is that of all arithmetic outside trees."""
    model = best_of(model)
    if library_of(model) == "xgboost":
        converted = _convert_xgboost(model, width)
    elif library_of(model) == "lightgbm":
        converted = _convert_lightgbm(model, width)
    elif isinstance(model, pipeline.Pipeline):
        converted = _convert_pipeline(model, width, precision)
    else:
        converted = _convert_sklearn(model, width, np.float32 if is_made_of_trees(model) else precision)
    for output in converted.graph.output:
        output.type.tensor_type.ClearField("shape")  # LightGBM's label is declared to have one row
    return converted


def followed_by(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    """Feeds the one output of the first to the one input of the second, in the type that that takes."""
    first, taken = onnx.compose.add_prefix(first, "before/", rename_inputs=False), second.graph.input[0]
    first.graph.node.append(
        helper.make_node("Cast", [first.graph.output[0].name], ["before/"], to=taken.type.tensor_type.elem_type)
    )
    return editing.joined(first, second, {taken.name: "before/"})


def _convert_pipeline(model: pipeline.Pipeline, width: int, precision: type[np.floating]) -> onnx.ModelProto:
    """Step by step, since the last may come from another library."""
    converted = None
    for _, step in model.steps:
        if step not in (None, "passthrough"):
            part = convert(step, width if converted is None else step.n_features_in_, precision)
            converted = part if converted is None else followed_by(converted, part)
    assert converted is not None
    return converted


def _convert_sklearn(model: Any, width: int, precision: type[np.floating]) -> onnx.ModelProto:
    if isinstance(model, compose.ColumnTransformer):
        model = _with_numbered_columns(model)
    converted = skl2onnx.to_onnx(
        model,
        np.zeros((1, width), precision),
        name="model",
        target_opset={"": OPSET, "ai.onnx.ml": ML_OPSET},
    )
    editing.mend_double_outputs(converted)
    converted = editing.with_vectors_for_maps(converted)
    if isinstance(model, _TREES + _FORESTS):  # skl2onnx leaves out which way each node sends a NaN
        trees = [member.tree_ for member in getattr(model, "estimators_", [model])]
        _set_routes(converted, np.concatenate([member.missing_go_to_left for member in trees]))
    elif isinstance(model, _HISTOGRAM_MODELS):
        _set_thresholds(converted, histogram_thresholds(model))
    return converted


def _with_numbered_columns(transformer: compose.ColumnTransformer) -> compose.ColumnTransformer:
    """skl2onnx finds a column by its name only if each column is an input of its own."""
    numbers = {name: number for number, name in enumerate(getattr(transformer, "feature_names_in_", ()))}
    transformer = copy.copy(transformer)
    transformer.transformers_ = [
        (
            name,
            step,
            columns if isinstance(columns, slice) else [numbers.get(key, key) for key in np.ravel(columns).tolist()],
        )
        for name, step, columns in transformer.transformers_
    ]
    return transformer


def _convert_xgboost(model: Any, width: int) -> onnx.ModelProto:
    """The converter gets a new model of the trees that predict, without the columns' names, which it cannot read."""
    import xgboost

    booster = model if is_booster(model) else model.get_booster()
    if not np.isnan(getattr(model, "missing", np.nan)):
        raise TftflowError(f"The model takes {model.missing} for a gap, and ONNX knows only NaN. Leave `missing` out.")
    stopped_early = not is_booster(model) and booster.attr("best_iteration") is not None
    booster = booster[: model.best_iteration + 1] if stopped_early else booster.copy()
    booster.feature_names = None
    booster.set_attr(best_iteration=None, scikit_learn=None)
    objective, _ = xgboost_parameters(booster)
    plain = xgboost.XGBClassifier() if objective.startswith(("binary", "multi")) else xgboost.XGBRegressor()
    plain.load_model(booster.save_raw())
    if objective == "multi:softmax":  # for which the converter would give margins as the probabilities
        plain.objective = "multi:softprob"
    converted = onnxmltools.convert_xgboost(plain, "model", _float_input(width), target_opset=_BOOSTER_OPSET)

    # The converter assumes that the trees take the classes in turn, which those of a random forest do not.
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    class_of_tree = stored.get("gbtree", stored)["model"]["tree_info"]
    kind = "class" if isinstance(plain, xgboost.XGBClassifier) else "target"
    owners = [class_of_tree[number] for number in _attributes(converted)[f"{kind}_treeids"]]
    _replace_attribute(converted, f"{kind}_ids", helper.make_attribute(f"{kind}_ids", owners))
    return converted


def _convert_lightgbm(model: Any, width: int) -> onnx.ModelProto:
    booster = model if is_booster(model) else model.booster_
    converted = onnxmltools.convert_lightgbm(
        booster, "model", _float_input(width), target_opset=_BOOSTER_OPSET, zipmap=False
    )
    nodes = _attributes(converted)
    positions = {key: at for at, key in enumerate(zip(nodes["nodes_treeids"], nodes["nodes_nodeids"], strict=True))}
    thresholds, routes = np.array(nodes["nodes_values"], np.float64), np.array(nodes["nodes_missing_value_tracks_true"])
    for number, dumped in enumerate(booster.dump_model()["tree_info"]):
        for at, split in _numeric_splits(dumped["tree_structure"], number, nodes, positions):
            thresholds[at] = split["threshold"]
            if split["missing_type"] == "None":  # the column had no gap in training, so a NaN counts as 0
                routes[at] = split["threshold"] >= 0
    _set_thresholds(converted, thresholds)
    _set_routes(converted, routes)
    return converted


def _numeric_splits(
    root: dict[str, Any], tree_id: int, nodes: dict[str, Any], positions: dict[tuple[int, int], int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Walks LightGBM's tree and the converted one together, and gives each split with its position in the latter."""
    pending = [(root, positions[tree_id, 0])]
    while pending:
        split, at = pending.pop()
        if "left_child" not in split:
            continue
        pending.append((split["left_child"], positions[tree_id, nodes["nodes_truenodeids"][at]]))
        if split["decision_type"] == "<=":
            yield at, split
        for _ in str(split["threshold"]).split("||"):  # a set of categories became a chain of nodes, one for each
            at = positions[tree_id, nodes["nodes_falsenodeids"][at]]
        pending.append((split["right_child"], at))


def _float_input(width: int) -> list[tuple[str, FloatTensorType]]:
    return [("X", FloatTensorType([None, width]))]


def _tree_node(model: onnx.ModelProto) -> onnx.NodeProto:
    [node] = (node for node in model.graph.node if node.op_type.startswith("TreeEnsemble"))
    return node


def _attributes(model: onnx.ModelProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in _tree_node(model).attribute}


def _replace_attribute(model: onnx.ModelProto, old_name: str, new: onnx.AttributeProto) -> None:
    [attribute] = (attribute for attribute in _tree_node(model).attribute if attribute.name == old_name)
    attribute.CopyFrom(new)


def _set_routes(model: onnx.ModelProto, goes_left: Sequence[Any] | np.ndarray) -> None:
    """Says for each node whether a NaN takes its first branch."""
    name = "nodes_missing_value_tracks_true"
    _replace_attribute(model, name, helper.make_attribute(name, list(map(int, goes_left))))


def _set_thresholds(model: onnx.ModelProto, thresholds: np.ndarray) -> None:
    """Has the trees compare in float64, as the library does. In float32, some values would take the other branch."""
    tensor = numpy_helper.from_array(np.asarray(thresholds, np.float64))
    _replace_attribute(model, "nodes_values", helper.make_attribute("nodes_values_as_tensor", tensor))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    for opset in model.opset_import:
        if opset.domain == "ai.onnx.ml":
            opset.version = max(opset.version, ML_OPSET)
