from __future__ import annotations

from typing import Any

import tensorflow as tf

from tftflow.steps.constants import point, quantile, warn_if_flat
from tftflow.steps.context import Context
from tftflow.steps.rules import cell_value
from tftflow.steps.values import Values, both
from tftflow.summaries.quantiles import Quantiles

_INTEGER = r"[-+]?[0-9]{1,19}"
_NUMBER = r"[-+]?([0-9]{1,20}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"


def log(x: Values, context: Context) -> Values:
    return x.floats(tf.math.log(x.float64))


def log1p(x: Values, context: Context) -> Values:
    return x.floats(tf.math.log1p(x.float64))


def sqrt(x: Values, context: Context) -> Values:
    return x.floats(tf.sqrt(x.float64))


def abs(x: Values, context: Context) -> Values:
    return Values(tf.abs(x.values), x.present, x.splits)


def cast(x: Values, context: Context, dtype: str) -> Values:
    if dtype == "string":
        return x.as_text()
    if x.values.dtype == tf.string:
        return _parsed(x, whole=dtype.startswith("int"))
    if dtype.startswith("float") or x.values.dtype == tf.int64:
        return Values(x.values, x.present, x.splits)  # an integer is narrowed only at the end of the chain
    fits = tf.abs(x.values) < 2.0**63
    return Values(tf.cast(tf.where(fits, x.values, 0), tf.int64), both(x.present, fits), x.splits)


def _parsed(x: Values, whole: bool) -> Values:
    text = tf.strings.strip(x.values)
    # StringToNumber fails the whole batch on anything else, and on text of 32 bytes or more.
    is_number = tf.strings.regex_full_match(text, _NUMBER) & (tf.strings.length(text) < 32)
    number = tf.strings.to_number(tf.where(is_number, text, "0"), tf.float64)
    usable = is_number & (tf.abs(number) < (2.0**63 if whole else tf.float32.max))
    if not whole:
        return Values(number, usable, x.splits)
    exact = usable & tf.strings.regex_full_match(text, _INTEGER)
    integer = tf.strings.to_number(tf.strings.regex_replace(tf.where(exact, text, "0"), r"^\+", ""), tf.int64)
    return Values(tf.where(exact, integer, tf.cast(tf.where(usable, number, 0), tf.int64)), usable, x.splits)


def clip(x: Values, context: Context, min: Any, max: Any, quantiles: tuple[float, float] | None) -> Values:
    if quantiles is None:
        bounds = [None if bound is None else cell_value(bound, context.kind.type) for bound in (min, max)]
    else:
        distributions = context.fit(Quantiles.of, x).by_key[None]
        warn_if_flat(distributions, context)
        whole = context.kind.type == "timestamp"
        bounds = [point(*quantile(distributions, share), whole=whole)[0] for share in quantiles]
        context.record(min=bounds[0], max=bounds[1])
    limits = [limit for limit, bound in zip((tf.maximum, tf.minimum), bounds, strict=True) if bound is not None]
    values, given = x.beside(*(bound for bound in bounds if bound is not None))
    for limit, bound in zip(limits, given, strict=True):
        values = limit(values, bound)
    return Values(values, x.present, x.splits)
