"""Binds the features to the inputs of a user's ONNX model: by their names, or as one matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper

from tftflow.errors import TftflowError, listed
from tftflow.output.manifest import Feature
from tftflow.serving.matrix import (
    ColumnGroup,
    chosen_features,
    feature_called,
    input_feature,
    matrix_layout,
    matrix_tensor,
    outputs_in,
)
from tftflow.serving.signatures import as_dense


@dataclass(frozen=True)
class _Input:
    """One input of the model, and what fills it."""

    dtype: np.dtype
    row_shape: list[int] | None  # None for a list that keeps its shape
    source: str | list[ColumnGroup]  # a feature, or the layout of the matrix

    @property
    def features(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else outputs_in(self.source)


class ModelInputs:
    """The inputs that a model declares, each bound to what fills it. A model that does not fit is refused.

    ``chosen`` are the features of the model's matrix, in its order, and None stands for all of them. ``dtypes`` holds
    the dtype of each input, and ``features`` the features that the model needs.
    """

    def __init__(
        self, declared: Sequence[onnx.ValueInfoProto], features: Mapping[str, Feature], chosen: Sequence[str] | None
    ) -> None:
        if not declared:
            raise TftflowError("The model takes no input. Save it again, with the features as its inputs.")
        self._features = features
        if len(declared) == 1 and not _is_one_feature(declared[0], features, chosen):
            layout = matrix_layout(features, chosen or chosen_features(features, None))
            self._inputs = {declared[0].name: _as_matrix(declared[0], features, layout)}
        else:
            self._inputs = {value.name: _as_feature(value, features) for value in declared}
        self.dtypes = {name: bound.dtype for name, bound in self._inputs.items()}
        self.features = list(dict.fromkeys(name for bound in self._inputs.values() for name in bound.features))
        if len(declared) > 1 and chosen and set(chosen) != set(self.features):
            raise TftflowError(
                f"The model names its own features, {listed(self.features)}, and `features` has others. Leave it out."
            )

    def feeds(self, tensors: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Returns the model's inputs, made from the transform_fn's outputs."""
        feeds = {}
        for name, bound in self._inputs.items():
            dtype = tf.as_dtype(bound.dtype)
            if isinstance(bound.source, str):
                values = tf.cast(as_dense(tensors[bound.source], self._features[bound.source]), dtype)
            else:
                values = matrix_tensor(tensors, bound.source, dtype)
            feeds[name] = values if bound.row_shape is None else tf.reshape(values, [-1, *bound.row_shape])
        return feeds


def _is_one_feature(value: onnx.ValueInfoProto, features: Mapping[str, Feature], chosen: Sequence[str] | None) -> bool:
    """Returns whether a model's only input is the feature of its name, and not the matrix.

    Converters call a matrix X, and a feature may have that name too. So the sizes must also agree.
    """
    name = feature_called(value.name, features)
    if chosen is not None:
        return list(chosen) == [name]
    if name is None:
        return False
    input_shape = _declared_shape(value)[1:]
    feature_shape = features[name].shape
    return None in input_shape or None in feature_shape or _size(input_shape) == _size(feature_shape)


def _as_feature(value: onnx.ValueInfoProto, features: Mapping[str, Feature]) -> _Input:
    advice = "A model takes features by their names, or one matrix as `matrix` gives it."
    name = input_feature(value.name, features, advice)
    return _Input(_dtype(value, [features[name]]), _row_shape(value, features[name].shape), name)


def _as_matrix(value: onnx.ValueInfoProto, features: Mapping[str, Feature], layout: list[ColumnGroup]) -> _Input:
    width = sum(len(group.columns) for group in layout)
    advice = " Name the features of its matrix with `features=`."
    dtype = _dtype(value, [features[group.values] for group in layout])
    first_shape = features[layout[0].values].shape
    is_one_dense_feature = len(layout) == 1 and None not in first_shape
    shape = first_shape if is_one_dense_feature else [width]
    return _Input(dtype, _row_shape(value, shape, advice), layout)


def _dtype(value: onnx.ValueInfoProto, sources: Sequence[Feature]) -> np.dtype:
    """Returns the input's dtype. It refuses one that would lose fractions, or mix up text and numbers."""
    if not value.type.HasField("tensor_type"):
        raise _input_error(value, "is no tensor.")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    source_dtypes = sorted({feature.dtype for feature in sources})
    loses_fractions = dtype.kind in "iub" and "float32" in source_dtypes
    if loses_fractions or ("string" in source_dtypes) != (dtype.kind == "O"):
        taken = "string" if dtype.kind == "O" else dtype.name
        raise _input_error(value, f"takes {taken}, and would get {' and '.join(source_dtypes)}.")
    return dtype


def _row_shape(value: onnx.ValueInfoProto, source_shape: Sequence[int | None], advice: str = "") -> list[int] | None:
    """Returns the shape that each row must be given for this input, or None for a list that keeps its shape."""
    rows, *wanted = _declared_shape(value)
    if rows is not None:
        raise _input_error(value, f"takes exactly {rows} rows. Save it with a first dimension of any size.")
    takes_any_shape = not value.type.tensor_type.HasField("shape")
    is_list = None in source_shape
    if is_list:
        if takes_any_shape or wanted == [None] * len(source_shape):
            return None
    elif takes_any_shape or wanted.count(None) > 1:
        return [size or 1 for size in source_shape]
    elif _can_reshape(source_shape, wanted):
        open_size = _size(source_shape) // _size(wanted)
        return [size or open_size for size in wanted]
    raise _input_error(value, f"takes the shape {wanted} for each row, and would get {list(source_shape)}.{advice}")


def _can_reshape(shape: Sequence[int | None], wanted: Sequence[int | None]) -> bool:
    """Returns whether a row's values fill the wanted shape, in which one size may be open."""
    if None in wanted:
        return _size(shape) % _size(wanted) == 0
    return _size(shape) == _size(wanted)


def _declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """Returns the input's shape, with None for each open size. An input without axes counts as a vector of rows."""
    return [size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim] or [None]


def _size(shape: Sequence[int | None]) -> int:
    """Returns the product of the sizes that are known."""
    return math.prod(size or 1 for size in shape)


def _input_error(value: onnx.ValueInfoProto, problem: str) -> TftflowError:
    return TftflowError(f"The model does not fit the features: its input {value.name!r} {problem}")
