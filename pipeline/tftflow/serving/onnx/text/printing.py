"""Numbers as printf writes them. ONNX's own Cast gives a float only eight digits."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tftflow.serving.onnx.lists import search
from tftflow.serving.onnx.nodes import (
    DOUBLE,
    INT,
    TEXT,
    Value,
    constant,
    least,
    most,
    node,
    reshaped,
    shape_of,
    total,
    where,
)
from tftflow.serving.onnx.text.pieces import joined

_TENS = 10 ** np.arange(19)
_EXPONENTS = range(-324, 309)
_TIE = 1e-30  # of a product, whose error is less


def _count_tens(x: Value, holds: Callable[[Value, np.ndarray], Value]) -> Value:
    """For each number, how many of 10, 100, 1000 and so on something holds with."""
    return reshaped(total(holds(reshaped(x, [-1, 1]), _TENS[1:]), 1), shape_of(x))


def zero_padded(x: Value, width: Any, widest: int) -> Value:
    zeros = constant([b"0" * count for count in range(widest + 1)], TEXT)
    lacking = width - 1 - _count_tens(abs(x), operator.ge) - (x < 0).to(INT)
    padded = joined(where(x < 0, b"-", b""), zeros[least(most(lacking, 0), widest)], abs(x).to(TEXT))
    return where(lacking > 0, padded, x.to(TEXT))


def general(x: Value, precision: int) -> Value:
    """%g with a precision of 1 to 17."""
    x = x.to(DOUBLE)
    is_usual, tens = (abs(x) < math.inf) & ~x.equals(0), constant(_TENS)
    digits, exponent = _rounded(where(is_usual, abs(x), 1), precision)
    is_plain = (exponent >= -4) & (exponent < precision)
    decimals = precision - 1 - where(is_plain, exponent, 0)
    head, tail = digits / tens[least(decimals, 18)], digits % tens[least(decimals, 18)]
    zeros = _count_tens(tail, lambda numbers, tens: (numbers % tens).equals(0))
    fraction = where(tail.equals(0), b"", joined(b".", zero_padded(tail / tens[zeros], decimals - zeros, 20)))
    powers = constant([b"e%+03d" % one for one in _EXPONENTS], TEXT)
    text = joined(head.to(TEXT), fraction, where(is_plain, b"", powers[exponent - _EXPONENTS[0]]))
    text = where(is_usual, text, where(x.equals(0), b"0", where(x.equals(x), b"inf", b"nan")))
    return joined(where((x < 0) | (1 / x < 0), b"-", b""), text)


def _rounded(size: Value, precision: int) -> tuple[Value, Value]:
    """So many digits as an int, and the exponent of the first. The product is carried in two floats, as Dekker did."""
    starts, *factors = _factors(precision)
    place = reshaped(search(constant(starts[None]), reshaped(size, [1, -1]), is_upper=True), shape_of(size)) - 1
    shift, high, low = (constant(one)[place] for one in factors)
    size = size * shift
    product, (a, b), (c, d) = size * high, _halves(size), _halves(high)
    whole = node("Floor", product)
    error = (a * c - product + a * d + b * c + b * d) + size * low
    more = node("Floor", product - whole + error)
    digits, past_half = whole.to(INT) + more.to(INT), (product - whole - more - 0.5) + error
    digits = digits + where(abs(past_half) < product * _TIE, digits % 2, (past_half > 0).to(INT))
    carries = digits >= 10**precision
    return where(carries, digits / 10, digits), place + _EXPONENTS[0] + carries.to(INT)


def _halves(x: Value) -> tuple[Value, Value]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


@functools.cache
def _factors(precision: int) -> np.ndarray:
    """For each exponent: its least float, a power of two that keeps the sums in range, and the rest of the factor."""
    rows = []
    for exponent in _EXPONENTS:
        power, shift = Fraction(10) ** exponent, 2.0 ** min(max(-3 * exponent, -1000), 1000)
        factor = 10 ** (precision - 1) / power / Fraction(shift)
        start = float(power) if float(power) >= power else math.nextafter(power, math.inf)
        rows.append((start, shift, float(factor), float(factor - Fraction(float(factor)))))
    return np.array(rows).T
