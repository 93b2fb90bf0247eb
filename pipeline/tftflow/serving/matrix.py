"""Lays the features out as one flat table, as XGBoost, LightGBM and scikit-learn take them.

A layout is a list of `ColumnGroup`s. One layout makes both the DataFrame to train on and the tensor in an export.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tftflow.errors import TftflowError, listed, suggest
from tftflow.features.steps.text import Tfidf
from tftflow.graph.tensors import tf
from tftflow.output.manifest import Feature

if TYPE_CHECKING:
    import pandas as pd

# A tf-idf feature has two outputs, whose names end in these suffixes.
_TERM_IDS, _TERM_WEIGHTS = Tfidf.suffixes


class Matrix(NamedTuple):
    """The features, labels and weights that `Output.matrix` returns."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame | None  # a frame if there are several labels, or one that is a vector
    weights: pd.Series | None


class ColumnGroup(NamedTuple):
    """The columns of the matrix that one feature fills."""

    columns: list[str]
    values: str  # the output of the transform_fn that holds them
    term_ids: str | None = None  # for tf-idf, the output that says in which column each value goes

    @property
    def outputs(self) -> list[str]:
        """Returns the outputs of the transform_fn that the group is made from."""
        return [self.values] if self.term_ids is None else [self.term_ids, self.values]


def chosen_features(features: Mapping[str, Feature], names: str | Iterable[str] | None) -> list[str]:
    """Checks a caller's `features=`, whose order holds. None stands for all, in the order of the fit.

    A tf-idf feature may go by its name in the config, which stands for both of its outputs.
    """
    available = [name for name, feature in features.items() if feature.role == "feature"]
    if names is None:
        return available
    if isinstance(names, str):
        names = [names]
    chosen = []
    for name in names:
        if name in available:
            chosen.append(name)
        elif _is_tfidf(features.get(f"{name}{_TERM_IDS}")):
            chosen += [f"{name}{_TERM_IDS}", f"{name}{_TERM_WEIGHTS}"]
        elif name in features:
            raise TftflowError(f"`features` names {name!r}, whose role is {features[name].role}. Take it out.")
        else:
            raise TftflowError(f"`features` names {name!r}, which is no feature. {suggest(name, available)}")
    if not chosen:
        raise TftflowError("`features` is empty. Name at least one, or leave it out for all of them.")
    if repeated := _repeated(chosen):
        raise TftflowError(f"`features` names {listed(repeated)} twice. Name each once.")
    return chosen


def feature_called(input_name: str, features: Mapping[str, Feature]) -> str | None:
    """Returns the feature, label or kept column whose name, or else whose safe name, a model's input has."""
    if input_name in features:
        return input_name
    return next((name for name, feature in features.items() if feature.safe_name == input_name), None)


def input_feature(input_name: str, features: Mapping[str, Feature], advice: str) -> str:
    """Returns the feature that a model's input names. Anything else is refused, with this advice."""
    name = feature_called(input_name, features)
    if name is not None and features[name].role == "feature":
        return name
    problem = "is not a feature." if name is None else "is not for models: it is a label or a kept column."
    suggestion = suggest(input_name, chosen_features(features, None))
    raise TftflowError(f"The model's input {input_name!r} {problem} {suggestion} {advice}")


def fits_in_matrix(feature: Feature) -> bool:
    """Tells whether a feature is numbers that fill a fixed number of columns."""
    return feature.dtype != "string" and _has_fixed_width(feature)


def matrix_layout(features: Mapping[str, Feature], names: Sequence[str]) -> list[ColumnGroup]:
    """Returns the columns of these features, in their order. A feature that does not fit in a matrix is refused."""
    if lists := [name for name in names if not _has_fixed_width(features[name])]:
        raise TftflowError(
            f"A matrix has no room for {listed(lists)}, whose lists vary in length. End its steps with `pad`, "
            "`multi_hot` or `tfidf`, or leave it out with `features=`."
        )
    if texts := [name for name in names if features[name].dtype == "string" and features[name].role == "feature"]:
        raise TftflowError(
            f"A matrix holds numbers, and {listed(texts)} is text. Give it a vocabulary, `keep` it, or leave it out "
            "with `features=`."
        )
    groups = {}
    for name in names:
        group = column_group(features, name)
        groups[group.values] = group  # The two outputs of a tf-idf feature share one.
    if repeated := _repeated(column for group in groups.values() for column in group.columns):
        raise TftflowError(
            f"Two columns of the matrix would be called {repeated[0]!r}. Rename the feature of that name."
        )
    return list(groups.values())


def column_group(features: Mapping[str, Feature], name: str) -> ColumnGroup:
    """Returns a feature's columns. Both outputs of a tf-idf feature give the same group, with a column for each id."""
    feature = features[name]
    if _is_tfidf(feature):
        stem = name.removesuffix(_TERM_IDS if feature.dtype == "int64" else _TERM_WEIGHTS)
        term_ids = f"{stem}{_TERM_IDS}"
        columns = _numbered(stem, features[term_ids].cardinality or 0)
        return ColumnGroup(columns, values=f"{stem}{_TERM_WEIGHTS}", term_ids=term_ids)
    if not feature.shape:
        return ColumnGroup([name], values=name)
    width = math.prod(size or 1 for size in feature.shape)
    return ColumnGroup(_numbered(name, width), values=name)


def outputs_in(layout: Iterable[ColumnGroup]) -> list[str]:
    """Returns the outputs of the transform_fn that a layout is made from."""
    return [name for group in layout for name in group.outputs]


def _has_fixed_width(feature: Feature) -> bool:
    return None not in feature.shape or _is_tfidf(feature)


def _is_tfidf(feature: Feature | None) -> bool:
    if feature is None or not feature.steps:
        return False
    return bool(feature.steps[-1]["step"] == Tfidf.name)


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{number}" for number in range(count)]


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def as_matrix(arrays: Mapping[str, np.ndarray], features: Mapping[str, Feature], layout: list[ColumnGroup]) -> Matrix:
    """Makes a matrix of arrays such as `Output.transform` gives, with the labels and weights that are among them."""

    def with_role(role: str) -> pd.Series | pd.DataFrame | None:
        names = [name for name, feature in features.items() if feature.role == role and name in arrays]
        if not names:
            return None
        return as_frame(arrays, matrix_layout(features, names)).squeeze("columns")  # One column becomes a Series.

    return Matrix(X=as_frame(arrays, layout), y=with_role("label"), weights=with_role("weight"))


def as_frame(arrays: Mapping[str, np.ndarray], layout: Iterable[ColumnGroup]) -> pd.DataFrame:
    """Returns the arrays as a DataFrame with the layout's columns."""
    import pandas as pd

    columns: dict[str, np.ndarray] = {}
    for group in layout:
        values = arrays[group.values]
        if group.term_ids is not None:
            table = np.zeros((len(values), len(group.columns)), np.float32)
            for row, term_ids, weights in zip(table, arrays[group.term_ids], values, strict=True):
                row[term_ids] = weights
        elif values.dtype == object:  # Only a label can be text.
            table = np.vectorize(lambda text: text.decode(errors="replace"), [object])(values)
        else:
            table = values
        table = table.reshape(len(table), len(group.columns))
        columns.update(zip(group.columns, table.T, strict=True))
    return pd.DataFrame(columns)


def matrix_tensor(tensors: Mapping[str, Any], layout: Iterable[ColumnGroup], dtype: tf.DType) -> tf.Tensor:
    """Builds the table of `as_frame` inside a serving graph, from the transform_fn's outputs."""
    tables = []
    for group in layout:
        values = tensors[group.values]
        width = len(group.columns)
        if group.term_ids is not None:
            cells = tf.stack([values.indices[:, 0], tensors[group.term_ids].values], axis=1)
            values = tf.scatter_nd(cells, values.values, [values.dense_shape[0], width])
        elif isinstance(values, tf.SparseTensor):
            values = tf.sparse.to_dense(tf.sparse.reorder(values))
        tables.append(tf.reshape(tf.cast(values, dtype), [-1, width]))
    return tf.concat(tables, axis=1)
