"""Which columns are read with all their digits, and which of those the graph takes so."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.kinds import Column
from tftflow.config.settings import GivenType

_VISIBLE = 1e-4  # of a column's standard deviation
_DECIMALS = 6  # a number with more is a measurement or a quotient, whose last digits nobody wrote

# What else a key is good for. It is only compared within its table ("alone"); or its type matters elsewhere, to another
# table or to the hash that splits the rows ("shared"); or a step, SQL or a filter takes it for a "number".
KeyUse = Literal["alone", "shared", "number"]


@dataclass(frozen=True)
class AllBut:
    names: Collection[str]

    def __contains__(self, name: object) -> bool:
        return name not in self.names


@dataclass(frozen=True)
class Needs:
    """What a config does with its raw columns. It is known before any file is opened."""

    exact: Mapping[str, str] = field(default_factory=dict)  # the graph needs all their digits, and why
    kept: Container[str] = ()  # their digits reach an output or a fit, but not through the graph
    tested: Collection[str] = ()  # by a filter, a check or the splits
    stepped: Container[str] = ()  # by a feature's steps
    spelt: Container[str] = ()  # a step makes an int or a token of them
    lists: Container[str] = ()  # a step or an expression takes them as lists
    epochs: Collection[str] = ()  # a step takes them for times
    texts: Container[str] = ()  # a step or an expression takes them for text
    by_type: Container[str] = AllBut(())  # their type decides what is made of them, as with the default steps
    keys: Mapping[str, KeyUse] = field(default_factory=dict)  # rows go together if they are equal in these
    is_fitted: bool = False  # the graph is made, so how it takes each column is settled


def widest(column: Column, given: GivenType | None, needs: Needs, is_float32: bool) -> Column:
    """How to read the sample, so that `settled` can see what would be lost. A file of float32s has no more to give."""
    name = column.name
    if column.exact or column.type not in ("float", "timestamp"):
        return column
    if column.type == "float" and given != "double" and (is_float32 or (given == "float" and name in needs.exact)):
        return replace(column, is_float64=False, exact=name in needs.exact)
    is_read = given == "double" or any(name in some for some in (needs.exact, needs.kept, needs.tested, needs.stepped))
    return replace(column, is_float64=is_read, exact=is_read)


def settled(column: Column, sample: pa.Array, given: GivenType | None, needs: Needs) -> Column:
    """The precision of a column, from a sample that `widest` read as float64."""
    values = numbers_in(sample)
    name, why = column.name, needs.exact.get(column.name, "")
    if column.type == "float":
        if given == "double":
            return replace(column, is_float64=True, exact=not needs.is_fitted)
        if why := why or ("" if given or needs.is_fitted else _rounding_that_shows(values, name, needs)):
            return replace(column, is_float64=True, exact=True, reason=f"{column.reason}; double: {why}")
        return replace(column, is_float64=name in needs.kept or name in needs.tested)
    fractions = values - np.floor(values)
    if not why and name in needs.stepped and _shows(fractions, values):
        why = "whole seconds would show against its spread"
    if not (why or name in needs.kept):
        return replace(column, is_float64=name in needs.tested)
    if not (column.is_float64 or column.unit != "s" or fractions.any()):
        return replace(column, exact=True)
    reason = f"{column.reason}; float64 seconds: {why}" if why else column.reason
    return replace(column, is_float64=True, exact=bool(why), reason=reason)


def numbers_in(column: pa.Array) -> np.ndarray:
    values = buffers.unnest(column)[1].drop_null().to_numpy()
    return np.asarray(values[~np.isnan(values)])  # a gap in a vector


def are_written(values: np.ndarray) -> np.ndarray:
    """Which float64s have few decimals, as money has, apart from what arithmetic leaves in their last bits."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.abs(np.round(values, _DECIMALS) - values) <= 4 * np.spacing(np.abs(values)))


def lose_digits(values: np.ndarray) -> np.ndarray:
    """Which float64s a float32 cannot give back as they were written."""
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        # A number is safe if float32's steps are finer than its last decimal.
        scale = 10.0 ** np.floor(-np.log10(np.spacing(np.abs(narrow)), dtype=np.float64))
        is_safe = np.rint(values * scale) / scale == values
    lost = np.isinf(narrow) | ((narrow == 0) & (values != 0))
    suspects = np.flatnonzero(~(is_safe | lost) & (narrow != values) & are_written(values))
    shortest = pa.array(narrow[suspects]).cast(pa.string()).cast(pa.float64()).to_numpy()
    lost[suspects] = np.abs(shortest - values[suspects]) > 4 * np.spacing(np.abs(shortest))
    return np.asarray(lost)


def _rounding_that_shows(values: np.ndarray, name: str, needs: Needs) -> str:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    fit = np.isfinite(narrow)
    if name not in needs.stepped:
        return "" if fit.all() else "it has numbers beyond float32"
    if _shows(narrow[fit] - values[fit], values[fit]):
        return "float32's rounding would show against its spread"
    return "float32's rounding would show in a cast" if name in needs.spelt and lose_digits(values[fit]).any() else ""


def _shows(errors: np.ndarray, values: np.ndarray) -> bool:
    return bool(len(values) and values.min() < values.max() and np.abs(errors).max() > _VISIBLE * values.std())
