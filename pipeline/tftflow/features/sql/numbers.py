"""Arithmetic. Where BigQuery would stop with an error, the result is NULL."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sqlglot import exp

from tftflow.features.sql.terms import NUMBERS, SqlError, Term, as_float, computed, constant, expect, function
from tftflow.graph.tensors import tf

_LOWEST = -(2**63)
_PADDING = 8  # as many float64s as the widest vector register holds


def _arithmetic(compute: Callable[[Any, Any], Any], a: Term, b: Term) -> Term:
    a, b = expect(a, *NUMBERS), expect(b, *NUMBERS)
    if "float" in (a.type, b.type):
        return computed("float", compute, as_float(a), as_float(b))

    def whole(x: Any, y: Any) -> tuple[Any, Any]:
        """A result that wrapped around is about 2**64 away from the one in floats."""
        exact, near = compute(x, y), compute(tf.cast(x, tf.float64), tf.cast(y, tf.float64))
        return exact, tf.abs(near - tf.cast(exact, tf.float64)) < 2.0**62

    return computed("int", whole, a, b)


for _node, _name, _compute in (
    (exp.Add, "+", operator.add),
    (exp.Sub, "-", operator.sub),
    (exp.Mul, "*", operator.mul),
):
    function(_node, _name, "this expression")(functools.partial(_arithmetic, _compute))


def _on_floats(compute: Callable[..., Any], *terms: Term) -> Term:
    return computed("float", compute, *map(as_float, terms))


for _other, _name, _arguments, _float_function in (
    (exp.Div, "/", "this expression", operator.truediv),
    (exp.SafeDivide, "SAFE_DIVIDE", "this expression", operator.truediv),
    (exp.Floor, "FLOOR", "this", lambda x: tf.floor(x)),
    (exp.Ceil, "CEIL", "this", lambda x: tf.math.ceil(x)),
    (exp.Sqrt, "SQRT", "this", lambda x: tf.sqrt(x)),
):
    function(_other, _name, _arguments)(functools.partial(_on_floats, _float_function))


def _approximated(compute: Callable[..., Any], *terms: Term) -> Term:
    """TensorFlow rounds a tensor's last few values in another way than the rest, so those are only padding."""

    def padded(*values: Any) -> Any:
        return compute(*(tf.pad(each, [[0, _PADDING]]) for each in values))[:-_PADDING]

    return replace(_on_floats(padded, *terms), is_approximate=True)


for _approximate, _name, _arguments, _float_function in (
    (exp.Pow, "POW", "this expression", operator.pow),
    (exp.Atan2, "ATAN2", "this expression", lambda y, x: tf.atan2(y, x)),
    (exp.Exp, "EXP", "this", lambda x: tf.exp(x)),
    (exp.Ln, "LN", "this", lambda x: tf.math.log(x)),
    (exp.Sin, "SIN", "this", lambda x: tf.sin(x)),
    (exp.Cos, "COS", "this", lambda x: tf.cos(x)),
    (exp.Asin, "ASIN", "this", lambda x: tf.asin(x)),
    (exp.Acos, "ACOS", "this", lambda x: tf.acos(x)),
):
    function(_approximate, _name, _arguments)(functools.partial(_approximated, _float_function))


@function(exp.Log, "LOG10", "this expression")
def _log10(base: Term, x: Term | None) -> Term:
    if base.literal != 10 or x is None:
        raise SqlError("and LN are the logarithms that are supported")

    def log10(values: Any) -> Any:
        """A quotient of logarithms is a little off at powers of ten, where FLOOR would show it."""
        near = tf.math.divide_no_nan(tf.math.log(values), tf.constant(math.log(10), tf.float64))
        return tf.where(tf.abs(near - tf.round(near)) <= 4e-16 * tf.abs(near), tf.round(near), near)

    return _approximated(log10, x)


def _same_type(compute: Callable[[Any], Any], x: Term) -> Term:
    x = expect(x, *NUMBERS)
    if x.type == "int":
        return computed("int", lambda values: (compute(values), (compute(values) != _LOWEST)), x)
    return replace(computed("float", compute, x), is_float32=x.is_float32)


function(exp.Abs, "ABS")(functools.partial(_same_type, abs))
function(exp.Sign, "SIGN")(functools.partial(_same_type, lambda x: tf.sign(x)))


@function(exp.Neg, "-")
def _negative(x: Term) -> Term:
    return _same_type(operator.neg, x) if x.type not in NUMBERS or x.literal is None else constant(-x.literal, x.type)


def rounded(values: Any) -> Any:
    """Halves go away from zero."""
    whole = tf.floor(tf.abs(values))
    return tf.sign(values) * (whole + tf.cast(tf.abs(values) - whole >= 0.5, tf.float64))


def _product_error(a: Any, b: Any) -> Any:
    """What float64 loses of a * b, by Dekker's method: the halves of each have exact products."""
    spread = [one * (2.0**27 + 1) for one in (a, b)]
    a_high, b_high = (wide - (wide - one) for wide, one in zip(spread, (a, b), strict=True))
    a_low, b_low = a - a_high, b - b_high
    return a_low * b_low - (a * b - a_high * b_high - a_low * b_high - a_high * b_low)


@function(exp.Round, "ROUND", "this decimals")
def _round(x: Term, decimals: Term | None) -> Term:
    def at(values: Any, places: Any) -> Any:
        scale = tf.gather(
            np.array([float(10**n) for n in range(309)]), tf.cast(tf.minimum(tf.abs(places), 308), tf.int64)
        )
        size = tf.abs(values)
        scaled = size * scale
        # 2.675 is a little less than it looks, and only the product's own rounding makes a half of it.
        is_false_half = (scaled - tf.floor(scaled) == 0.5) & (_product_error(size, scale) < 0)
        finer = tf.sign(values) * (rounded(scaled) - tf.cast(is_false_half, tf.float64)) / scale
        coarser = rounded(values / scale) * scale * tf.cast(places >= -308, tf.float64)
        return tf.where(places < 0, coarser, tf.where(scaled < 2.0**53, finer, values))

    return _on_floats(rounded, x) if decimals is None else _on_floats(at, x, expect(decimals, "int"))


def quotient(a: Any, b: Any) -> Any:
    """Toward zero. The divisor must be neither 0 nor -1, on which the processor can fault."""
    return a // b + tf.cast((a % b != 0) & ((a < 0) != (b < 0)), tf.int64)


@function(exp.IntDiv, "DIV", "this expression")
def _div(a: Term, b: Term) -> Term:
    def divide(x: Any, y: Any) -> tuple[Any, Any]:
        is_small = (y >= -1) & (y <= 1)
        return tf.where(is_small, x * y, quotient(x, tf.where(is_small, 2 * tf.ones_like(y), y))), (y != 0) & (
            (x != _LOWEST) | (y != -1)
        )

    return computed("int", divide, expect(a, "int"), expect(b, "int"))


@function(exp.Mod, "MOD", "this expression")
def _mod(a: Term, b: Term) -> Term:
    def remainder(x: Any, y: Any) -> tuple[Any, Any]:
        divisor = tf.where((y == 0) | (y == -1), tf.ones_like(y), y)
        return x - quotient(x, divisor) * divisor, y != 0

    return computed("int", remainder, expect(a, "int"), expect(b, "int"))
