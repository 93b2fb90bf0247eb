"""Rules for operations on each number."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from tftflow.serving.onnx.nodes import (
    BOOL,
    FLOAT,
    TEXT,
    NoRule,
    Value,
    check,
    constant,
    filled,
    least,
    loop,
    most,
    node,
    shape_of,
    total,
    where,
)
from tftflow.serving.onnx.rules import converts, dtype_of, of_inputs

# These add up to pi. The first two have 32 bits, so that their products with the turns of a small angle are exact.
_PARTS_OF_PI = (3.1415926534682512, 1.21542009963449e-10, 1.6667485837041758e-19)
_SMALL_ANGLE = 2.0**20

of_inputs(
    **{
        name: functools.partial(node, name)
        for name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Sqrt", "Tanh")
    },
    **{name: functools.partial(node, name) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")},
    AddN=lambda *terms: functools.reduce(operator.add, terms),
    Sub=operator.sub,
    Mul=operator.mul,
    RealDiv=operator.truediv,
    DivNoNan=lambda x, y: x / y if y.known is not None and y.known.all() else where(y.equals(0), 0, x / y),
    MulNoNan=lambda x, y: where(y.equals(0), 0, x * y),
    Relu=lambda x: most(x, 0),
    Maximum=most,
    Minimum=least,
    ClipByValue=lambda x, low, high: most(least(x, high), low),
    Square=lambda x: x * x,
    SquaredDifference=lambda x, y: (x - y) * (x - y),
    Rsqrt=lambda x: 1 / node("Sqrt", x),
    Round=lambda x: node("Round", x) if x.dtype.kind == "f" else x,
    Rint=functools.partial(node, "Round"),
    Sigmoid=lambda x: 1 / (1 + node("Exp", -x)),
    Sign=lambda x: where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x)),
    Less=operator.lt,
    LessEqual=operator.le,
    Greater=operator.gt,
    GreaterEqual=operator.ge,
    LogicalAnd=operator.and_,
    LogicalOr=operator.or_,
    LogicalNot=operator.invert,
    IsFinite=lambda x: abs(x) < math.inf,
    IsInf=lambda x: abs(x).equals(math.inf),
    IsNan=lambda x: ~x.equals(x),
    SelectV2=where,
)


@converts("Add", "AddV2")
def _add(op: Any, x: Value, y: Value) -> Value:
    return node("StringConcat", x, y) if x.dtype == TEXT else x + y


@converts("Select")
def _select(op: Any, condition: Value, yes: Value, no: Value) -> Value:
    """A vector chooses among whole rows."""
    added = list(range(1, yes.rank)) if condition.rank == 1 else []
    return where(node("Unsqueeze", condition, added) if added else condition, yes, no)


@converts("Cast")
def _cast(op: Any, x: Value) -> Value:
    wanted = op.get_attr("DstT")
    return (x.to(np.dtype(np.int32)) if wanted.name == "int32" and x.dtype != BOOL else x).to(dtype_of(wanted))


@converts("Bitcast")
def _bitcast(op: Any, x: Value) -> Value:
    if {op.get_attr("T").name, op.get_attr("type").name} != {"int64", "uint64"}:
        raise NoRule
    return x.to(dtype_of(op.get_attr("type")))


@converts("FloorDiv")
def _floor_div(op: Any, x: Value, y: Value) -> Value:
    quotient = x / y
    if x.dtype.kind == "f":
        return node("Floor", quotient)
    if y.known is not None and (y.known > 0).all():
        return quotient - (quotient * y > x).to(x.dtype)
    return quotient - (~(quotient * y).equals(x) & ((x < 0) ^ (y < 0))).to(x.dtype)


@converts("FloorMod")
def _floor_mod(op: Any, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return x % y
    rest = node("Mod", x, y, fmod=1)
    return where(~rest.equals(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


@converts("Pow")
def _power(op: Any, x: Value, exponent: Value) -> Value:
    """Of ints, by squaring, which keeps every digit."""
    if x.dtype.kind == "f":
        return node("Pow", x, exponent)

    def use_lowest_bit(rest: Value, square: Value, power: Value) -> list[Value]:
        return [rest / 2, square * square, where((rest % 2).equals(1), power * square, power)]

    exponent = exponent + check(exponent >= 0, "An integer has a negative power").to(x.dtype)
    ones = filled(shape_of(x + exponent), 1, x.dtype)
    return loop(lambda rest, *_: total(rest > 0) > 0, use_lowest_bit, [exponent, x, ones])[2]


@converts("Log1p")
def _log1p(op: Any, x: Value) -> Value:
    """The second factor makes up for the digits that the sum loses."""
    near = 1 + x
    return where(near.equals(1) | near.equals(math.inf), x, node("Log", near) * (x / (near - 1)))


@converts("Expm1")
def _expm1(op: Any, x: Value) -> Value:
    near = node("Exp", x)
    return where(near.equals(1), x, where(abs(x) < 1, (near - 1) * (x / node("Log", near)), near - 1))


def _sine(x: Value) -> Value:
    """ONNX Runtime's loses a float64's digits near a multiple of pi, so the nearest one is taken off first."""
    if x.dtype == FLOAT:
        return node("Sin", x)
    half_turns = node("Round", x / math.pi)
    sine = _sign_after(half_turns) * node("Sin", _less_half_turns(x, half_turns))
    return where(abs(x) < _SMALL_ANGLE, where(abs(x) < 1e-8, x, sine), node("Sin", x))


def _cosine(x: Value) -> Value:
    """Of a float64, it is the sine of the distance to its nearest zero."""
    if x.dtype == FLOAT:
        return node("Cos", x)
    half_turns, half_sine = node("Floor", x / math.pi), node("Sin", x * 0.5)
    cosine = -_sign_after(half_turns) * node("Sin", _less_half_turns(x, half_turns + 0.5))
    return where((abs(x) > 1) & (abs(x) < _SMALL_ANGLE), cosine, 1 - 2 * half_sine * half_sine)


def _less_half_turns(x: Value, half_turns: Value) -> Value:
    for part in _PARTS_OF_PI:
        x = x - half_turns * part
    return x


def _sign_after(half_turns: Value) -> Value:
    """1 for an even number, and -1 for an odd one."""
    return 1 - 2 * (half_turns - 2 * node("Floor", half_turns * 0.5))


def _angle(y: Value, x: Value) -> Value:
    """ONNX Runtime has Atan only for float32. The tangent of what that misses gives the other digits."""
    slope = where(abs(y).equals(abs(x)), where(y < 0, constant(-1, y.dtype), 1), y / abs(x))  # also of two infinities
    slope = most(least(where(y.equals(0) & x.equals(x), y, slope), 1e30), -1e30)
    rough = node("Atan", slope.to(FLOAT)).to(y.dtype)
    sine, cosine = node("Sin", rough), _cosine(rough)
    right = rough + (slope * cosine - sine) / (cosine + slope * sine)
    right = where(slope.equals(0), slope, right)  # the sum has lost the sign of a zero
    return where(_is_negative(x), where(_is_negative(y), constant(-math.pi, y.dtype), math.pi) - right, right)


def _is_negative(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


of_inputs(
    Cos=_cosine,
    Sin=_sine,
    Tan=lambda x: _sine(x) / _cosine(x),
    Atan2=_angle,
    Atan=lambda x: _angle(x, constant(1, x.dtype)),
    Asin=lambda x: _angle(x, node("Sqrt", (1 - x) * (1 + x))),
    Acos=lambda x: _angle(node("Sqrt", (1 - x) * (1 + x)), x),
)


@converts("NextAfter")
def _next_after(op: Any, x: Value, towards: Value) -> Value:
    """A little over half of the gap to the neighbour, which the sum then rounds to."""
    kind: Any = np.finfo(x.dtype)
    step = abs(x) * (kind.epsneg * (1 + kind.eps)) + kind.smallest_subnormal
    return where(towards > x, x + step, where(towards < x, x - step, towards))


@converts("MatMul")
def _product(op: Any, *pair: Value) -> Value:
    turned = (op.get_attr("transpose_a"), op.get_attr("transpose_b"))
    return node("MatMul", *(node("Transpose", one) if turn else one for one, turn in zip(pair, turned, strict=True)))
