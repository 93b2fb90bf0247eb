"""Gives one view of the three libraries' models: the columns that a model takes, and what it predicts."""

from __future__ import annotations

import importlib.util
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tftflow.errors import TftflowError, listed, suggest
from tftflow.output.manifest import Feature
from tftflow.serving.matrix import chosen_features, column_group, fits_in_matrix, matrix_layout

LABEL, PROBABILITIES, PREDICTION = "label", "probabilities", "prediction"


def require_converters() -> None:
    if not all(map(importlib.util.find_spec, ("skl2onnx", "onnxmltools"))):
        raise TftflowError("A fitted model needs skl2onnx and onnxmltools. Run: pip install 'tftflow[onnx]'")


def library_of(model: Any) -> str | None:
    """Returns the model's library, without importing any. scikit-learn is last, since the others derive from it."""
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    return next((name for name in ("xgboost", "lightgbm", "sklearn") if name in packages), None)


def is_booster(model: Any) -> bool:
    """Returns whether it comes from `xgboost.train` or `lightgbm.train`, and so lacks scikit-learn's interface."""
    return library_of(model) != "sklearn" and not hasattr(model, "fit")


def best_of(model: Any) -> Any:
    """Returns the model that a search for hyperparameters predicts with. Any other model is returned as it is."""
    return getattr(model, "best_estimator_", model)


def last_step(model: Any) -> Any:
    """Returns the model that makes the prediction, inside any searches and pipelines."""
    model = best_of(model)
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def xgboost_parameters(booster: Any) -> tuple[str, int]:
    """Returns the booster's objective, and its number of classes, which is 0 unless there are more than two."""
    learner = json.loads(booster.save_config())["learner"]
    return learner["objective"]["name"], int(learner["learner_model_param"]["num_class"])


class Estimator:
    """A fitted model, bound to the columns of a fit's matrix.

    ``layout`` and ``matrix_columns`` describe the matrix of the features that it needs. ``columns`` are those of them
    that it takes, in its own order. ``classes`` is None unless it is a classifier.
    """

    def __init__(self, model: Any, features: Mapping[str, Feature], chosen: Sequence[str] | None) -> None:
        self.model = best_of(model)
        self.name = type(model).__name__
        if library_of(model) is None or not hasattr(self.model, "predict"):
            raise TftflowError(
                f"export_onnx takes a fitted scikit-learn, XGBoost or LightGBM model, or an ONNX file or proto, and "
                f"not a {self.name}. Convert it first, as with torch.onnx.export, or give a Keras model to `export`."
            )
        self._names, width = _columns_of(self.model)
        self.classes = _classes_of(self.model)
        _refuse_pandas_categories(last_step(self.model))
        candidates = chosen or chosen_features(features, None)
        if self._names is None:
            self.layout = matrix_layout(features, candidates)
            self.matrix_columns = self.columns = [column for group in self.layout for column in group.columns]
        else:
            is_lightgbm = library_of(self.model) == "lightgbm"
            sources = _sources_of(self._names, features, candidates, spaces_are_underscores=is_lightgbm)
            self.layout = matrix_layout(features, list(dict.fromkeys(sources.values())))
            self.matrix_columns = [column for group in self.layout for column in group.columns]
            self.columns = list(sources)
        if len(self.columns) != width:
            raise TftflowError(
                f"The {self.name} takes {width} columns and does not know their names, and the matrix has "
                f"{len(self.columns)}. Give `export_onnx` the `features=` that `matrix` was given."
            )

    def model_input(self, rows: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """Returns rows of the matrix in the form that the model was fitted on."""
        frame = rows[self.columns]
        return frame.to_numpy() if self._names is None else frame.set_axis(self._names, axis="columns")

    def answers(self, rows: pd.DataFrame) -> dict[str, np.ndarray]:
        """Returns what the model itself gives for rows of the matrix, under the names of the export's outputs."""
        model_input = self.model_input(rows)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_booster(self.model):
                return self._booster_answers(model_input)
            predicted = np.asarray(self.model.predict(model_input))
            if self.classes is None:
                return {PREDICTION: predicted}
            if not hasattr(self.model, "predict_proba"):
                return {LABEL: predicted}
            return {LABEL: predicted, PROBABILITIES: np.asarray(self.model.predict_proba(model_input))}

    def _booster_answers(self, rows: Any) -> dict[str, np.ndarray]:
        if library_of(self.model) == "xgboost":
            import xgboost

            rows = xgboost.DMatrix(rows)
        predicted = np.asarray(self.model.predict(rows))
        if self.classes is None:
            return {PREDICTION: predicted}
        if predicted.ndim == 1 and len(self.classes) > 2:  # XGBoost's multi:softmax gives the class alone.
            return {LABEL: predicted}
        probabilities = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
        return {LABEL: probabilities.argmax(axis=1), PROBABILITIES: probabilities}


def _columns_of(model: Any) -> tuple[list[str] | None, int]:
    """Returns the names of the model's columns, or None if it was not fitted on a frame, and their number."""
    if is_booster(model) and library_of(model) == "xgboost":
        names, width = model.feature_names, model.num_features()
    elif is_booster(model):
        names, width = model.feature_name(), model.num_feature()
    elif hasattr(model, "n_features_in_"):
        names, width = getattr(model, "feature_names_in_", None), model.n_features_in_
    else:
        raise TftflowError(f"The {type(model).__name__} is not fitted. Call its `fit` on `matrix` first.")
    lightgbm_defaults = [f"Column_{number}" for number in range(width)]
    if names is None or list(names) == lightgbm_defaults:
        return None, width
    return [str(name) for name in names], width


def _classes_of(model: Any) -> np.ndarray | None:
    """Returns a classifier's classes, and None for any other model."""
    if not is_booster(model):
        classes = getattr(model, "classes_", None)
        if isinstance(classes, list):
            raise several_labels_error(model)
        return None if classes is None else np.asarray(classes)
    if library_of(model) == "xgboost":
        objective, count = xgboost_parameters(model)
    else:
        header = model.dump_model(num_iteration=1)
        objective, count = header.get("objective", ""), header["num_class"]
    return np.arange(max(count, 2)) if objective.startswith(("binary", "multi")) else None


def _refuse_pandas_categories(model: Any) -> None:
    if library_of(model) == "xgboost":
        booster = model if is_booster(model) else model.get_booster()
        has_categories = "c" in (booster.feature_types or ())
        advice = "Fit it on the ids as they are, or on `one_hot`."
    elif library_of(model) == "lightgbm":
        booster = model if is_booster(model) else model.booster_
        has_categories = bool(booster.pandas_categorical)
        advice = "Leave the ids as they are, and name them in `fit(categorical_feature=[…])`."
    else:
        return
    if has_categories:
        raise TftflowError(f"The model was fitted on pandas categories, whose codes are not the fit's ids. {advice}")


def several_labels_error(model: Any) -> TftflowError:
    return TftflowError(
        f"The {type(model).__name__} classifies several labels at once, and an export has one `label` and one vector "
        "of `probabilities`. Fit and export a classifier for each label."
    )


def _sources_of(
    names: Sequence[str], features: Mapping[str, Feature], candidates: Sequence[str], *, spaces_are_underscores: bool
) -> dict[str, str]:
    """Returns the matrix's column for each of the model's names, in their order, with the feature that fills it.

    LightGBM writes the spaces of a name as underscores.
    """
    matches: dict[str, list[tuple[str, str]]] = {}  # the columns and features that each name could mean
    for candidate in candidates:
        if not fits_in_matrix(features[candidate]):
            continue
        group = column_group(features, candidate)
        for column in group.columns:
            name = column.replace(" ", "_") if spaces_are_underscores else column
            meanings = matches.setdefault(name, [])
            if (column, group.values) not in meanings:
                meanings.append((column, group.values))
    sources = {}
    for name in names:
        if name not in matches:
            raise TftflowError(
                f"The model takes the column {name!r}, which the matrix does not have. {suggest(name, matches)} "
                "Fit the model on this output's `matrix`, and make any further column in the config."
            )
        if len(matches[name]) > 1:
            raise TftflowError(
                f"The model's column {name!r} could come from {listed(feature for _, feature in matches[name])}. "
                "Say which with `features=`."
            )
        [(column, feature)] = matches[name]
        sources[column] = feature
    return sources
