"""Numbers: these steps change each number by itself."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from tftflow.columns.kinds import Kind
from tftflow.config.settings import ColumnType
from tftflow.features.steps.base import (
    NUMBERS,
    ColumnStep,
    Constant,
    FittedT,
    Gaps,
    KeepsUnits,
    Record,
    StandIn,
    StepError,
    SummaryT,
    floats,
)
from tftflow.features.steps.constants import anchor_plus, cell_value, type_holding
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Array, Fitted
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, both

Share = Annotated[float, Field(ge=0, le=1)]

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_NUMBER_PARTS = r"^([-+]?)([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]+))?$"  # sign, whole part, fraction, exponent
_CAST_TYPES: dict[str, ColumnType] = {
    "int": "int",
    "int64": "int",
    "float": "float",
    "float32": "float",
    "string": "string",
}


class _PartialFunction(ColumnStep[None, None]):
    """A function that has no result for some numbers, which then become missing."""

    types = NUMBERS

    def result(self, x: Kind) -> Kind:
        return Kind("float", x.shape, is_approximate=True)

    def stand_in(self, x: Values, fitted: None, context: Context) -> StandIn:
        """A value for which the function has no result is no typical one, so it gets no stand-in."""
        if x.stand_in is None:
            return None
        return self.apply(x.imputed(), fitted, context).as_stand_in()

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return gaps.after_arithmetic()


class Log(_PartialFunction):
    """Takes the natural logarithm, which is missing for 0 and below.

    >>> rows = pd.DataFrame({"x": [1, 10, 0]})
    >>> features = {"x": ["log", "keep_missing"]}
    >>> tftflow.preview({"features": features}, input=rows)
              x
    0  0.000000
    1  2.302585
    2       NaN
    """

    name = "log"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.floats(tf.math.log(x.float64))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return np.exp(values)


class Log1p(_PartialFunction):
    """Computes log(1 + x), which is missing for -1 and below.

    >>> rows = pd.DataFrame({"x": [0, 9, -1]})
    >>> features = {"x": ["log1p", "keep_missing"]}
    >>> tftflow.preview({"features": features}, input=rows)
              x
    0  0.000000
    1  2.302585
    2       NaN
    """

    name = "log1p"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.floats(tf.math.log1p(x.float64))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return np.expm1(values)


class Sqrt(_PartialFunction):
    """Takes the square root, which is missing below 0.

    >>> rows = pd.DataFrame({"x": [4, 9, -1]})
    >>> features = {"x": ["sqrt", "keep_missing"]}
    >>> tftflow.preview({"features": features}, input=rows)
         x
    0  2.0
    1  3.0
    2  NaN
    """

    name = "sqrt"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.floats(tf.sqrt(x.float64))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return np.square(np.maximum(values, 0))


class _TotalFunction(ColumnStep[SummaryT, FittedT]):
    """A function that has a result for every number. It changes a stand-in as it changes a value."""

    def stand_in(self, x: Values, fitted: FittedT, context: Context) -> StandIn:
        if x.stand_in is None or context.result.type == "string":
            return None
        if not isinstance(x.stand_in, np.ndarray):
            return self.apply(x.stand_ins(), fitted, context).as_stand_in()
        with tf.init_scope():  # What all rows share is worked out once, and is a constant of the graph.
            return np.asarray(self.apply(x.stand_ins(), fitted, context).as_stand_in())

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return gaps.after_arithmetic()


class Abs(_TotalFunction[None, None]):
    """Takes the absolute value.

    >>> rows = pd.DataFrame({"x": [-2, 0, 3]})
    >>> features = {"x": ["abs"]}
    >>> tftflow.preview({"features": features}, input=rows)
       x
    0  2
    1  0
    2  3
    """

    name = "abs"
    types = NUMBERS

    def result(self, x: Kind) -> Kind:
        return Kind(x.type, x.shape, complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return Values(tf.abs(x.values), x.present, x.splits)


class Cast(KeepsUnits, _TotalFunction[None, None]):
    """Converts the type. To an int, fractions are cut off; text that is no such number becomes missing.

    >>> rows = pd.DataFrame({"x": [1.9, -1.9, 3.0]})
    >>> features = {"x": [{"cast": "int"}]}
    >>> tftflow.preview({"features": features}, input=rows)
       x
    0  1
    1 -1
    2  3
    """

    name = "cast"

    dtype: Literal["int", "float", "string", "int64", "float32"]

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Kind) -> Kind:
        return Kind(_CAST_TYPES[self.dtype], x.shape, complete=x.complete and x.type != "string")

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        if context.result.type == "string":
            return x.as_text()
        if x.values.dtype == tf.string:
            return parse_numbers(x, whole=context.result.type == "int")
        if context.result.type == "float" or x.values.dtype == tf.int64:
            return Values(x.values, x.present, x.splits)  # An integer becomes a float only at the end of the chain.
        fits = tf.abs(x.values) < 2.0**63
        return Values(tf.cast(tf.where(fits, x.values, 0), tf.int64), both(x.present, fits), x.splits)


def parse_numbers(x: Values, *, whole: bool) -> Values:
    """Reads text as float64, or with ``whole`` as int64 without its fraction. Any other text becomes missing."""
    text = tf.strings.strip(x.values)
    is_number = tf.strings.regex_full_match(text, _NUMBER)  # StringToNumber fails the whole batch on anything else.
    number = tf.strings.to_number(tf.where(is_number, text, "0"), tf.float64)
    if not whole:
        return Values(number, is_number & tf.math.is_finite(number), x.splits)
    # An int is read from the digits, as a float64 would round them.
    text = tf.where(is_number & (tf.abs(number) >= 0.5) & (tf.abs(number) <= 2.0**63), text, "0")
    sign = tf.strings.regex_replace(text, _NUMBER_PARTS, r"\1")
    values, fits = _as_int64(_whole_digits(text), is_negative=sign == "-")
    return Values(values, is_number & (tf.abs(number) <= 2.0**63) & fits, x.splits)


def _whole_digits(text: tf.Tensor) -> tf.Tensor:
    """Returns the digits before the point, once the exponent has moved it, of numbers from 0.5 to 2**63 in size.

    They have no leading zeros, so there are at most 19.
    """
    digits = tf.strings.regex_replace(tf.strings.regex_replace(text, _NUMBER_PARTS, r"\2\3"), "^0+", "")
    fraction = tf.strings.regex_replace(text, _NUMBER_PARTS, r"\3")
    exponent = tf.strings.regex_replace(tf.strings.regex_replace(text, _NUMBER_PARTS, r"\4"), r"^\+|^$", "0")
    count = tf.strings.length(digits) - tf.strings.length(fraction) + tf.strings.to_number(exponent, tf.int32)
    count = tf.maximum(count, 0)
    return tf.strings.substr(digits + "0" * 19, tf.zeros_like(count), count)


def _as_int64(digits: tf.Tensor, is_negative: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the numbers that up to 19 digits spell, and where they fit an int64.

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
    """The two quantiles that `clip` limits a column to."""

    low: Array
    high: Array


class Clip(KeepsUnits, _TotalFunction[Quantiles, Bounds | None]):
    """Limits values to `min` and `max`, or to two fitted `quantiles` such as [0.01, 0.99].

    >>> rows = pd.DataFrame({"x": [-5, 3, 50]})
    >>> features = {"x": [{"clip": {"min": 0, "max": 10}}]}
    >>> tftflow.preview({"features": features}, input=rows)
        x
    0   0
    1   3
    2  10
    """

    name = "clip"
    types = NUMBERS

    min: Constant = None
    max: Constant = None
    quantiles: tuple[Share, Share] | None = None

    def result(self, x: Kind) -> Kind:
        if (self.min is None and self.max is None) == (self.quantiles is None):
            raise StepError("needs bounds (`min`, `max` or both), or else `quantiles: [low, high]`")
        low, high = self.quantiles or self._configured_bounds(x)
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
        is_time = context.kind.type == "timestamp"
        low, high = (anchor_plus(*summary.quantile(share), whole=is_time)[0] for share in self.quantiles)
        context.record(min=low, max=high)
        return Bounds(low=low, high=high)

    def apply(self, x: Values, fitted: Bounds | None, context: Context) -> Values:
        low, high = (fitted.low, fitted.high) if fitted else self._configured_bounds(context.kind)
        values, bounds = x.beside(*(bound for bound in (low, high) if bound is not None))
        if low is not None:
            values = tf.maximum(values, bounds[0])
        if high is not None:
            values = tf.minimum(values, bounds[-1])
        return Values(values, x.present, x.splits)

    def _configured_bounds(self, x: Kind) -> list[Any]:
        """Returns `min` and `max` as values of the column, with None for one that is not set."""
        return [None if bound is None else cell_value(bound, x.type) for bound in (self.min, self.max)]
