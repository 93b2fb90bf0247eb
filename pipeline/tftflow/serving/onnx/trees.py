"""The splits of ONNX's tree ensembles, and moving their thresholds out of the reach of rounding."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ROUNDING = 2e-6  # by how much two programs may differ, as a share of a value or of its column's spread


def tree_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.op_type in ("TreeEnsembleClassifier", "TreeEnsembleRegressor")]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def replace_attribute(node: onnx.NodeProto, name: str, value: Any, new_name: str | None = None) -> None:
    [attribute] = (attribute for attribute in node.attribute if attribute.name == name)
    attribute.CopyFrom(helper.make_attribute(new_name or name, value))


def widen_margins(node: onnx.NodeProto, rows: np.ndarray) -> None:
    """Moves each threshold a little away from the values in these rows, none of which changes its side.

    XGBoost splits exactly at values of the training data. If ONNX Runtime computes such a value with another last bit
    than training did, every row that has it would take the other branch.
    """
    attributes = attributes_of(node)
    is_double = "nodes_values_as_tensor" in attributes
    if is_double:
        thresholds = numpy_helper.to_array(attributes["nodes_values_as_tensor"]).copy()
    else:
        thresholds = np.array(attributes["nodes_values"], np.float32)
    columns, modes = np.array(attributes["nodes_featureids"]), np.array(attributes["nodes_modes"])
    for column in np.unique(columns[modes != b"LEAF"]):
        values = rows[:, column].astype(thresholds.dtype)
        values = np.unique(values[np.isfinite(values)])
        if (values == np.round(values)).all():  # Whole numbers, such as ids, are computed exactly.
            continue
        for mode, side in ((b"BRANCH_LT", "left"), (b"BRANCH_LEQ", "right")):
            splits = (columns == column) & (modes == mode) & np.isfinite(thresholds)
            thresholds[splits] = _with_margins(thresholds[splits], values, side)
    if is_double:
        replace_attribute(node, "nodes_values_as_tensor", numpy_helper.from_array(thresholds))
    else:
        replace_attribute(node, "nodes_values", thresholds.tolist())


def _with_margins(thresholds: np.ndarray, values: np.ndarray, side: Any) -> np.ndarray:
    """``values`` are sorted. With the side "left", one that equals a threshold lies above it."""
    cuts = np.searchsorted(values, thresholds, side)
    padded = np.concatenate([[-np.inf], values, [np.inf]])
    below = padded[cuts]
    above = thresholds.astype(float) if side == "left" else padded[cuts + 1]  # XGBoost's threshold is itself a value.
    spread = np.subtract(*np.percentile(values, [75, 25]))
    margins = np.minimum(_ROUNDING * np.maximum(np.abs(thresholds), spread), (above - below) / 2)
    moved = np.clip(thresholds, below + margins, above - margins).astype(thresholds.dtype)
    return np.where(np.searchsorted(values, moved, side) == cuts, moved, thresholds)
