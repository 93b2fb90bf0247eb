"""Converts an estimator, runs both on the same rows, and refuses the result if they disagree."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import pandas as pd

from tftflow.errors import TftflowError, listed
from tftflow.serving.onnx.estimators.assembly import assemble, matrix_input
from tftflow.serving.onnx.estimators.converters import convert
from tftflow.serving.onnx.estimators.estimator import LABEL, PREDICTION, PROBABILITIES, Estimator, several_labels
from tftflow.serving.onnx.runtime import Session

_TOLERANCE = 1e-4  # of a probability, or of a prediction as a share of its size and of the predictions' spread
_ROWS_WITH_GAPS = 1000


def converted_and_tried(
    estimator: Estimator, rows: pd.DataFrame, gappy: Sequence[str], *, is_rounded: bool
) -> onnx.ModelProto:
    """``rows`` are rows of the matrix, and ``gappy`` the columns in which a request can bring a NaN.

    ``is_rounded`` says that ONNX Runtime may compute the features with other last bits than the job did.
    """
    gappy = [column for column in estimator.columns if column in gappy]
    gapless = _columns_that_take_no_gap(estimator, rows, gappy)
    rows = rows.fillna(dict.fromkeys(gapless, 0))
    rows = pd.concat([rows, _with_gaps(rows, [column for column in gappy if column not in gapless])], ignore_index=True)
    expected = _answers(estimator, rows)
    if LABEL in expected and expected[LABEL].ndim > 1:
        raise several_labels(estimator.model)

    # Every runtime has each operator in float32, so float64 is only for a model that needs its digits.
    problems = []
    for precision in (np.float32, np.float64):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                converted = convert(estimator.model, estimator.own_input(rows), precision, is_rounded=is_rounded)
            model = assemble(estimator, converted, expected, gapless)
            found = Session(model)({matrix_input(estimator).name: rows.to_numpy(np.float64)})
        except TftflowError as error:
            problems.append(error.message)
        except Exception as error:  # the converters raise errors of every type
            problems.append(_not_covered(estimator, f"It fails with {error!r:.400}."))
        else:
            if (disagreement := _disagreement(estimator, rows, expected, found)) is None:
                return model
            problems.append(disagreement)
    raise TftflowError(problems[0])


def _answers(estimator: Estimator, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    try:
        return estimator.answers(rows)
    except Exception as error:  # each library has its own types
        raise TftflowError(
            f"The {estimator.name} fails on rows of the fit: {error!s:.600}\nFit it on `matrix` as that comes."
        ) from error


def _columns_that_take_no_gap(estimator: Estimator, rows: pd.DataFrame, gappy: Sequence[str]) -> list[str]:
    """The estimator raises an error for a NaN in these, where its converted form would make an answer up."""

    def takes_gaps(columns: Sequence[str]) -> bool:
        row = rows[:1].fillna(0)
        row[list(columns)] = np.float32("nan")
        try:
            estimator.answers(row)
        except ValueError:
            return False
        return True

    return [] if takes_gaps(gappy) else [column for column in gappy if not takes_gaps([column])]


def _with_gaps(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Copies of some rows with more gaps, so that branches are tried which the training rows never took."""
    if not columns:
        return rows[:0]
    random = np.random.default_rng(0)
    copies = rows.sample(_ROWS_WITH_GAPS, replace=True, random_state=random)
    copies[list(columns)] = copies[list(columns)].mask(random.random((len(copies), len(columns))) < 0.3)
    return copies


def _disagreement(
    estimator: Estimator, rows: pd.DataFrame, expected: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray]
) -> str | None:
    for name in (name for name in (PROBABILITIES, LABEL, PREDICTION) if name in expected):
        if found[name].shape != expected[name].shape:
            return _not_covered(estimator, f"Its {name} would have another shape.")
        if len(wrong := np.flatnonzero(~_agreeing_rows(name, expected, found[name]))):
            cells = [f"{column}={rows[column].iloc[wrong[0]]}" for column in estimator.columns]
            return _not_covered(
                estimator,
                f"It gives other answers for {len(wrong):,} of {len(rows):,} rows. For {listed(cells, 8)}, its {name} "
                f"would be {found[name][wrong[0]]}, and not {expected[name][wrong[0]]}.",
            )
    return None


def _not_covered(estimator: Estimator, reason: str) -> str:
    return (
        f"The {estimator.name} cannot be converted to ONNX, so nothing was written. {reason}\nIts converter does not "
        "cover every parameter or wrapper; docs/models.md lists those that are known. Use a plainer model, and do the "
        "imputing, scaling and encoding in the config's features."
    )


def _agreeing_rows(name: str, expected: Mapping[str, np.ndarray], found: np.ndarray) -> np.ndarray:
    own = expected[name]
    if name == PROBABILITIES:
        agrees = np.isclose(found, own, rtol=0, atol=_TOLERANCE)
    elif name == PREDICTION and own.dtype.kind == "f":
        spread = np.subtract(*np.nanpercentile(own, [75, 25], axis=0))
        agrees = np.isclose(found, own, rtol=_TOLERANCE, atol=_TOLERANCE * spread + 1e-12, equal_nan=True)
    else:
        agrees = (np.char.encode(own.astype(str)).astype(object) if found.dtype == object else own) == found
        if PROBABILITIES in expected and expected[PROBABILITIES].shape[1] > 1:  # a near tie may fall either way
            second, first = np.sort(expected[PROBABILITIES], axis=1)[:, -2:].T
            agrees |= first - second < 2 * _TOLERANCE
    return np.asarray(agrees.reshape(len(own), -1).all(axis=1))
