"""The rule for reading a number from text.

ONNX Runtime's Cast reads "12x" as 12, takes the decimal point from the server's locale, and fails on a number that is
too large or too small for a float64. So it gets only what it cannot misread: digits, and an exponent that is in range.
"""

from __future__ import annotations

import math
from typing import Any

from tftflow.serving.onnx.nodes import (
    DOUBLE,
    INT,
    TEXT,
    Value,
    after,
    check,
    concat,
    constant,
    length_of,
    reshaped,
    shape_of,
    where,
)
from tftflow.serving.onnx.rules import converts, dtype_of
from tftflow.serving.onnx.text.pieces import cut_once, digit_counts, joined, matches, only_match

_SPACE = r"[\t-\r ]*"
_DECIMAL = r"([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?"
_NOT_A_NUMBER = "A text is not a number of the type that it is read as"

# A number's magnitude is m if it lies from 10**(m - 1) to below 10**m.
_OVERFLOW_DIGITS, _OVERFLOW_MAGNITUDE = str(2**1024 - 2**970), 309  # the least number that rounds to infinity
_NORMAL_DIGITS, _NORMAL_MAGNITUDE = "22250738585072014", -307  # the least float64 that is not subnormal
_ZERO_MAGNITUDE = -324  # this and less round to 0
_SUBNORMAL_SHIFT = 22  # the greatest power of ten that a float64 holds exactly


@converts("StringToNumber")
def _to_number(op: Any, x: Value) -> Value:
    wanted = op.get_attr("out_type")
    dtype = dtype_of(wanted)
    if dtype == DOUBLE and (number := _printed(x)):
        return number
    if dtype.kind == "f":
        return reshaped(_floats(reshaped(x, [-1])), shape_of(x)).to(dtype)
    sign = r"\+?" if wanted.is_unsigned else "[-+]?"
    text = after([check(matches(x, f"{_SPACE}{sign}[0-9]+{_SPACE}"), _NOT_A_NUMBER)], x)
    if wanted.size == 8:  # Cast fails beyond 64 bits
        return text.to(dtype)
    number = text.to(INT)
    return (number + check((number >= wanted.min) & (number <= wanted.max), _NOT_A_NUMBER)).to(dtype)


def _printed(x: Value) -> Value | None:
    """The float64 whose every digit this is. That is how one gets into a transform_fn."""
    if (choice := x.made_by("SelectV2")) and (test := choice[0].made_by("Equal")):
        x = choice[2] if test[0] is choice[2] and test[1].is_just(b"") else x
    number = x.made_by("AsString")
    if number and x.origin and number[0].dtype == DOUBLE and x.origin.op.get_attr("precision") == 17:
        return number[0]
    return None


def _floats(texts: Value) -> Value:
    is_number = matches(texts, f"(?i){_SPACE}[-+]?({_DECIMAL}|nan|inf(inity)?){_SPACE}")
    texts = after([check(is_number, _NOT_A_NUMBER)], texts)
    unsigned = only_match(texts, rb"[0-9.]([-+0-9.eE]*[0-9.])?", example=b"0")  # empty for NaN and infinity
    word = where(matches(texts, r"(?is).*nan.*"), constant(math.nan), math.inf)
    size = where(unsigned.equals(b""), word, _nearest_float(*_digits_and_exponent(unsigned)))
    return size * where(matches(texts, f"(?s){_SPACE}-.*"), constant(-1.0), 1)


def _digits_and_exponent(unsigned: Value) -> tuple[Value, Value, Value]:
    """The digits without a point or leading zeros, the power of ten of the last one, and the number's magnitude."""
    mantissa, small_e, _ = cut_once(unsigned, b"e")
    mantissa, capital_e, _ = cut_once(mantissa, b"E")
    whole, fraction, _ = cut_once(mantissa, b".")
    digits = only_match(joined(whole, fraction), rb"[1-9][0-9]*", example=b"1")
    counts, rows = digit_counts(concat([fraction, digits])), length_of(unsigned)
    exponent = _exponent(joined(small_e, capital_e)) - counts[:rows]
    return digits, exponent, exponent + counts[rows:]


def _exponent(text: Value) -> Value:
    """One that an int64 might not hold is replaced by another that is as far out of any float's range."""
    huge = where(matches(text, "-.*"), b"-%d" % 10**17, b"%d" % 10**17)
    return where(matches(text, "[-+]?0*[0-9]{1,17}"), text, where(text.equals(b""), b"0", huge)).to(INT)


def _nearest_float(digits: Value, exponent: Value, magnitude: Value) -> Value:
    def is_at_least(limit_digits: str, limit_magnitude: int) -> Value:
        has_the_digits = matches(digits, _digits_from(limit_digits))
        return (magnitude > limit_magnitude) | (magnitude.equals(limit_magnitude) & has_the_digits)

    is_zero = digits.equals(b"") | (magnitude <= _ZERO_MAGNITUDE)
    is_infinite = ~is_zero & is_at_least(_OVERFLOW_DIGITS, _OVERFLOW_MAGNITUDE)
    is_normal = is_at_least(_NORMAL_DIGITS, _NORMAL_MAGNITUDE)
    text = joined(digits, b"e", where(is_normal, exponent, exponent + _SUBNORMAL_SHIFT).to(TEXT))
    shifted = where(is_zero | is_infinite, b"0", text).to(DOUBLE)
    return where(is_infinite, math.inf, shifted / where(is_normal, constant(1.0), 10.0**_SUBNORMAL_SHIFT))


def _digits_from(limit: str) -> str:
    """A pattern for the runs of digits that, after a decimal point, are no less than the limit's."""
    pattern = ".*"
    for digit in reversed(limit.rstrip("0")):
        pattern = f"(?:{digit}{pattern}|[^0-{digit}].*)"
    return pattern
