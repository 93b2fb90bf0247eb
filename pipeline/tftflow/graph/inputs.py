"""The first thing that every transform_fn does with its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tftflow.columns.epoch import LAST_SECOND
from tftflow.columns.read_spec import ReadSpec
from tftflow.graph.doubles import mapped, parsed
from tftflow.graph.null_markers import without_null_markers
from tftflow.graph.tensors import checked


def graph_inputs(inputs: Mapping[str, Any], read_spec: ReadSpec) -> dict[str, Any]:
    """Returns the inputs as the reader would have them, with doubles as float64 and null markers missing."""
    tensors = without_null_markers(parsed(inputs, read_spec.doubles), read_spec)
    for column in read_spec.columns:
        if column.unit != "s" and column.name in tensors:
            tensors[column.name] = _checked_as_seconds(tensors[column.name], column.name)
    return tensors


def _checked_as_seconds(tensor: Any, name: str) -> Any:
    """Fails on times that cannot be seconds. A client may well send the milliseconds that the files hold."""

    def check(values: tf.Tensor) -> tf.Tensor:
        is_late = tf.cast(values, tf.float64) > LAST_SECOND + 1
        return checked(values, ~is_late, f"{name} is beyond the year 9999. The transform_fn takes it as epoch seconds")

    return mapped(check, tensor)
