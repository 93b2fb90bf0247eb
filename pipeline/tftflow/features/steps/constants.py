"""Gives the constants of a config or of a fit the type that they need in the graph."""

from __future__ import annotations

import contextlib
import datetime
from typing import Any

import numpy as np

from tftflow.columns.kinds import Kind
from tftflow.config.settings import ColumnType
from tftflow.features.steps.base import Constant, StepError
from tftflow.graph.values import EXACT_IN_FLOAT64


def cell_value(value: Any, column_type: ColumnType) -> Any:
    """Returns a constant of the config as a value of a column of that type. A fraction stays a float."""
    if column_type == "string":
        return str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, str):
        return _epoch_seconds(value, column_type)
    if abs(value) > 3.4e38:
        raise StepError(f"cannot use {value}: it is beyond float32")
    is_int64 = column_type != "float" and value == int(value) and abs(value) < 2**63
    return int(value) if is_int64 else float(value)


def _epoch_seconds(text: str, column_type: ColumnType) -> int:
    """Reads a date, in UTC unless it names its zone. That is the only text that a column of numbers takes."""
    if column_type == "timestamp":
        with contextlib.suppress(ValueError):
            moment = datetime.datetime.fromisoformat(text)
            return int(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())
    wanted = "a date such as 2024-06-01" if column_type == "timestamp" else "a number"
    raise StepError(f"needs {wanted} for this {column_type} column, not {text!r}")


def type_holding(x: Kind, *constants: Constant) -> ColumnType:
    """Returns the type that holds both the column's values and these constants."""
    values = [cell_value(constant, x.type) for constant in constants if constant is not None]
    if any(isinstance(value, float) for value in values):
        return "float"
    if x.type == "bool" and set(values) - {0, 1}:
        return "int"
    return x.type


def anchor_plus(anchor: np.ndarray, offset: np.ndarray, *, whole: bool = False) -> np.ndarray:
    """Returns anchor + offset. Summaries hold a statistic so: as a value of the column, and a distance from it.

    The sum is a float64. With an integer anchor it is an int64 if ``whole`` is set, or if a float64 would round it.
    """
    if anchor.dtype.kind == "i" and (whole or np.any(np.abs(anchor + offset) >= EXACT_IN_FLOAT64)):
        return np.asarray((anchor.view(np.uint64) + np.rint(offset).astype(np.uint64)).view(np.int64))
    return np.asarray(anchor.astype(np.float64) + offset)
