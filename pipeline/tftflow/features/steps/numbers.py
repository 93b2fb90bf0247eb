"""Numbers"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    NUMBERS,
    Arithmetic,
    ColumnStep,
    Constant,
    KeepsUnits,
    Record,
    StepError,
    floats,
)
from tftflow.features.steps.constants import cell_value, point, type_holding
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Array, Fitted
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, both

Share = Annotated[float, Field(ge=0, le=1)]

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


class _EachValue(Arithmetic, ColumnStep):
    """A step that has a result for every number by itself. It changes a stand-in as it does a value."""

    def stand_in(self, x: Values, fitted: Any, context: Context) -> Any:
        if x.stand_in is None or context.result.type == "string":
            return None
        if not isinstance(x.stand_in, np.ndarray):
            return self.apply(x.stand_ins(), fitted, context).as_stand_in()
        with tf.init_scope():  # What all rows share is worked out once, and is a constant of the graph.
            return np.asarray(self.apply(x.stand_ins(), fitted, context).as_stand_in())


class _Function(Arithmetic, ColumnStep):
    types = NUMBERS

    def result(self, x: Kind) -> Kind:
        return replace(floats(x, complete=False), is_approximate=True)

    def stand_in(self, x: Values, fitted: None, context: Context) -> Any:
        """A value for which the function has no result is no typical one, so it gets no stand-in."""
        return None if x.stand_in is None else self.apply(x.imputed(), fitted, context).as_stand_in()


class Log(_Function):
    """The natural logarithm. Missing for 0 and below."""

    name = "log"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.floats(tf.math.log(x.float64))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return np.exp(values)


class Log1p(_Function):
    """log(1 + x). Missing for -1 and below."""

    name = "log1p"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.floats(tf.math.log1p(x.float64))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return np.expm1(values)


class Sqrt(_Function):
    """The square root. Missing below 0."""

    name = "sqrt"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.floats(tf.sqrt(x.float64))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return np.square(np.maximum(values, 0))


class Abs(_EachValue):
    """The absolute value."""

    name = "abs"
    types = NUMBERS

    def result(self, x: Kind) -> Kind:
        return Kind(x.type, x.shape, complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return Values(tf.abs(x.values), x.present, x.splits)


class Cast(KeepsUnits, _EachValue):
    """Converts the type. To an int, fractions are cut off; text that is no such number becomes missing."""

    name = "cast"

    dtype: Literal["int", "float", "string", "int64", "float32"]

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Kind) -> Kind:
        wanted: Any = self.dtype.removesuffix("64").removesuffix("32")
        return Kind(wanted, x.shape, complete=x.complete and x.type != "string")

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        if context.result.type == "string":
            return x.as_text()
        if x.values.dtype == tf.string:
            return parse_numbers(x, whole=context.result.type == "int")
        if context.result.type == "float" or x.values.dtype == tf.int64:
            return Values(x.values, x.present, x.splits)  # an integer is narrowed only at the end of the chain
        fits = tf.abs(x.values) < 2.0**63
        return Values(tf.cast(tf.where(fits, x.values, 0), tf.int64), both(x.present, fits), x.splits)


def parse_numbers(x: Values, whole: bool) -> Values:
    text = tf.strings.strip(x.values)
    is_number = tf.strings.regex_full_match(text, _NUMBER)  # StringToNumber fails the whole batch on anything else
    number = tf.strings.to_number(tf.where(is_number, text, "0"), tf.float64)
    if not whole:
        return Values(number, is_number & tf.math.is_finite(number), x.splits)
    # From the digits, as a float64 would round them. They have no leading zeros, so at most 19 come before the point.
    parts = r"^([-+]?)([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]+))?$"
    text = tf.where(is_number & (tf.abs(number) >= 0.5) & (tf.abs(number) <= 2.0**63), text, "0")
    sign, digits, fraction = (tf.strings.regex_replace(text, parts, group) for group in (r"\1", r"\2\3", r"\3"))
    exponent = tf.strings.regex_replace(tf.strings.regex_replace(text, parts, r"\4"), r"^\+|^$", "0")
    digits = tf.strings.regex_replace(digits, "^0+", "")
    count = tf.strings.length(digits) - tf.strings.length(fraction) + tf.strings.to_number(exponent, tf.int32)
    count = tf.maximum(count, 0)
    digits = tf.strings.substr(digits + "0" * 19, tf.zeros_like(count), count)
    values, fits = _as_int64(digits, is_negative=sign == "-")
    return Values(values, is_number & (tf.abs(number) <= 2.0**63) & fits, x.splits)


def _as_int64(digits: tf.Tensor, is_negative: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The numbers that up to 19 digits spell, and where they fit an int64.

    StringToNumber fails the batch on a number that does not fit, and TensorFlow 2.15 cannot parse a uint64. So the last
    digit is parsed apart from the others.
    """
    digits = "00" + digits
    tens = tf.strings.to_number(tf.strings.regex_replace(digits, "[0-9]$", ""), tf.int64)
    units = tf.strings.to_number(tf.strings.regex_replace(digits, "^[0-9]*([0-9])$", r"\1"), tf.int64)
    most_tens, most_units = divmod(2**63 - 1, 10)
    units_fit = (units <= most_units) | (is_negative & (units == most_units + 1))
    fits = (tens < most_tens) | ((tens == most_tens) & units_fit)
    tens = tf.where(fits, tens, 0)
    return tf.where(is_negative, tens * -10 - units, tens * 10 + units), fits


class Bounds(Fitted):
    low: Array
    high: Array


class Clip(KeepsUnits, _EachValue):
    """Limits values to `min` and `max`, or to two fitted `quantiles` such as [0.01, 0.99]."""

    name = "clip"
    types = NUMBERS

    min: Constant = None
    max: Constant = None
    quantiles: tuple[Share, Share] | None = None

    def result(self, x: Kind) -> Kind:
        if (self.min is None and self.max is None) == (self.quantiles is None):
            raise StepError("needs bounds (`min`, `max` or both), or else `quantiles: [low, high]`")
        low, high = self.quantiles or self._given(x)
        if low is not None and high is not None and low > high:
            raise StepError("has a lower bound above its upper bound")
        if self.quantiles and x.type != "timestamp":
            return floats(x)
        return Kind(type_holding(x, self.min, self.max), x.shape, complete=x.complete)

    @property
    def needs_pass(self) -> bool:
        return self.quantiles is not None

    def summarize(self, x: Values, context: Context) -> Quantiles:
        return Quantiles.of(context.sample(x))

    def fit(self, summary: Quantiles, context: Context) -> Bounds | None:
        if self.quantiles is None:
            return None
        context.warn_if_flat(summary)
        low, high = (point(*summary.quantile(q), whole=context.kind.type == "timestamp")[0] for q in self.quantiles)
        context.record(min=low, max=high)
        return Bounds(low=low, high=high)

    def apply(self, x: Values, fitted: Bounds | None, context: Context) -> Values:
        low, high = (fitted.low, fitted.high) if fitted else self._given(context.kind)
        values, bounds = x.beside(*(bound for bound in (low, high) if bound is not None))
        values = values if low is None else tf.maximum(values, bounds[0])
        return Values(values if high is None else tf.minimum(values, bounds[-1]), x.present, x.splits)

    def _given(self, x: Kind) -> list[Any]:
        return [None if bound is None else cell_value(bound, x.type) for bound in (self.min, self.max)]
