"""SQL's arithmetic. Where BigQuery would stop with an error, as on an overflow, the result is NULL.

TensorFlow's functions are wrapped in lambdas here, so that importing this file does not import TensorFlow.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sqlglot import exp

from tftflow.features.exact_products import product_error
from tftflow.features.sql.terms import NUMBERS, SqlError, Term, as_float, computed, constant, expect, function
from tftflow.graph.tensors import tf

_LOWEST_INT = -(2**63)  # It has no negative in int64.
_VECTOR_LENGTH = 8  # as many float64s as the largest vector register holds
_MAX_EXPONENT = 308  # of the largest power of ten that a float64 holds
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MAX_EXPONENT + 1)])


def _arithmetic(compute: Callable[[Any, Any], Any], left: Term, right: Term) -> Term:
    """Returns a sum, a difference or a product. That of two ints is an int, and NULL if it overflows."""
    left, right = expect(left, *NUMBERS), expect(right, *NUMBERS)
    if "float" in (left.type, right.type):
        return computed("float", compute, as_float(left), as_float(right))

    def on_ints(x: Any, y: Any) -> tuple[Any, Any]:
        # An int64 wraps round silently, and is then about 2**64 or more away from the same result in floats.
        result = compute(x, y)
        estimate = compute(tf.cast(x, tf.float64), tf.cast(y, tf.float64))
        return result, tf.abs(estimate - tf.cast(result, tf.float64)) < 2.0**62

    return computed("int", on_ints, left, right)


function(exp.Add, "+", "this expression")(functools.partial(_arithmetic, operator.add))
function(exp.Sub, "-", "this expression")(functools.partial(_arithmetic, operator.sub))
function(exp.Mul, "*", "this expression")(functools.partial(_arithmetic, operator.mul))


def _on_floats(compute: Callable[..., Any], *arguments: Term) -> Term:
    return computed("float", compute, *map(as_float, arguments))


function(exp.Div, "/", "this expression")(functools.partial(_on_floats, operator.truediv))
function(exp.SafeDivide, "SAFE_DIVIDE", "this expression")(functools.partial(_on_floats, operator.truediv))
function(exp.Floor, "FLOOR")(functools.partial(_on_floats, lambda x: tf.floor(x)))
function(exp.Ceil, "CEIL")(functools.partial(_on_floats, lambda x: tf.math.ceil(x)))
function(exp.Sqrt, "SQRT")(functools.partial(_on_floats, lambda x: tf.sqrt(x)))


def _approximated(compute: Callable[..., Any], *arguments: Term) -> Term:
    """Returns a function whose last bits depend on the library, in a way that the row's place in its batch does not.

    TensorFlow computes most of a tensor in vector registers, and its last few values with scalar code that rounds in
    another way. So the tensor is padded, and only the padding meets the scalar code.
    """

    def on_padded(*tensors: Any) -> Any:
        padded = (tf.pad(tensor, [[0, _VECTOR_LENGTH]]) for tensor in tensors)
        return compute(*padded)[:-_VECTOR_LENGTH]

    return replace(_on_floats(on_padded, *arguments), is_approximate=True)


function(exp.Pow, "POW", "this expression")(functools.partial(_approximated, operator.pow))
function(exp.Atan2, "ATAN2", "this expression")(functools.partial(_approximated, lambda y, x: tf.atan2(y, x)))
function(exp.Exp, "EXP")(functools.partial(_approximated, lambda x: tf.exp(x)))
function(exp.Ln, "LN")(functools.partial(_approximated, lambda x: tf.math.log(x)))
function(exp.Sin, "SIN")(functools.partial(_approximated, lambda x: tf.sin(x)))
function(exp.Cos, "COS")(functools.partial(_approximated, lambda x: tf.cos(x)))
function(exp.Asin, "ASIN")(functools.partial(_approximated, lambda x: tf.asin(x)))
function(exp.Acos, "ACOS")(functools.partial(_approximated, lambda x: tf.acos(x)))


@function(exp.Log, "LOG10", "this expression")
def _log10(base: Term, x: Term | None) -> Term:
    if base.literal != 10 or x is None:
        raise SqlError("and LN are the logarithms that are supported")

    def log10(values: Any) -> Any:
        # The quotient of two logarithms is a little off at powers of ten, where FLOOR would show it. So a result that
        # is within two roundings of a whole number becomes that number.
        result = tf.math.divide_no_nan(tf.math.log(values), tf.constant(math.log(10), tf.float64))
        nearest = tf.round(result)
        return tf.where(tf.abs(result - nearest) <= 4e-16 * tf.abs(result), nearest, result)

    return _approximated(log10, x)


def _keeping_type(compute: Callable[[Any], Any], x: Term) -> Term:
    """Returns a function of one number that gives an int for an int, and a float32 for a float32."""
    x = expect(x, *NUMBERS)
    if x.type == "float":
        return replace(computed("float", compute, x), is_float32=x.is_float32)

    def on_ints(values: Any) -> tuple[Any, Any]:
        result = compute(values)
        return result, result != _LOWEST_INT  # Only an overflow gives that.

    return computed("int", on_ints, x)


function(exp.Abs, "ABS")(functools.partial(_keeping_type, abs))
function(exp.Sign, "SIGN")(functools.partial(_keeping_type, lambda x: tf.sign(x)))


@function(exp.Neg, "-")
def _negative(x: Term) -> Term:
    if x.type in NUMBERS and x.literal is not None:
        return constant(-x.literal, x.type)  # A negative number stays a literal.
    return _keeping_type(operator.neg, x)


def rounded(values: Any) -> Any:
    """Rounds floats to whole numbers. Halves go away from zero, where `tf.round` sends them to the even number."""
    magnitude = tf.abs(values)
    whole_part = tf.floor(magnitude)
    carry = tf.cast(magnitude - whole_part >= 0.5, tf.float64)
    return tf.sign(values) * (whole_part + carry)


@function(exp.Round, "ROUND", "this decimals")
def _round(x: Term, decimals: Term | None) -> Term:
    if decimals is None:
        return _on_floats(rounded, x)
    return _on_floats(_rounded_to_places, x, expect(decimals, "int"))


def _rounded_to_places(values: Any, places: Any) -> Any:
    """Rounds to so many decimal places, or with negative ``places`` to tens, hundreds and so on.

    It scales by a power of ten, rounds to a whole number, and scales back. The scaling is itself rounded, which can
    make a false half: the float 2.675 is a little less than it looks, yet its product with 100 is 267.5. The exact
    error of the product tells such a half from a true one.
    """
    scale = tf.gather(_POWERS_OF_TEN, tf.cast(tf.minimum(tf.abs(places), _MAX_EXPONENT), tf.int64))
    magnitude = tf.abs(values)
    scaled = magnitude * scale
    is_false_half = (scaled - tf.floor(scaled) == 0.5) & (product_error(magnitude, scale, magnitude * scale) < 0)
    to_decimals = tf.sign(values) * (rounded(scaled) - tf.cast(is_false_half, tf.float64)) / scale
    # Every float rounds to 0 at a power of ten that is beyond float64.
    to_tens = rounded(values / scale) * scale * tf.cast(places >= -_MAX_EXPONENT, tf.float64)
    has_digits_to_drop = scaled < 2.0**53
    return tf.where(places < 0, to_tens, tf.where(has_digits_to_drop, to_decimals, values))


def quotient(dividend: Any, divisor: Any) -> Any:
    """Divides ints and rounds toward zero. The divisor must be neither 0 nor -1, on which the processor can fault.

    TensorFlow rounds down, which is one too low where a negative quotient has a remainder.
    """
    is_too_low = (dividend % divisor != 0) & ((dividend < 0) != (divisor < 0))
    return dividend // divisor + tf.cast(is_too_low, tf.int64)


@function(exp.IntDiv, "DIV", "this expression")
def _div(dividend: Term, divisor: Term) -> Term:
    def divide(x: Any, y: Any) -> tuple[Any, Any]:
        # Dividing by 1 or -1 is multiplying by it, which cannot fault.
        is_small = (y >= -1) & (y <= 1)
        safe_divisor = tf.where(is_small, 2 * tf.ones_like(y), y)
        result = tf.where(is_small, x * y, quotient(x, safe_divisor))
        fits = (x != _LOWEST_INT) | (y != -1)
        return result, (y != 0) & fits

    return computed("int", divide, expect(dividend, "int"), expect(divisor, "int"))


@function(exp.Mod, "MOD", "this expression")
def _mod(dividend: Term, divisor: Term) -> Term:
    def remainder(x: Any, y: Any) -> tuple[Any, Any]:
        safe_divisor = tf.where((y == 0) | (y == -1), tf.ones_like(y), y)  # 1 leaves the remainder that -1 does.
        return x - quotient(x, safe_divisor) * safe_divisor, y != 0

    return computed("int", remainder, expect(dividend, "int"), expect(divisor, "int"))
