"""Rules for sums, extremes and the like along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tftflow.serving.onnx.nodes import (
    BOOL,
    DOUBLE,
    INT,
    Value,
    concat,
    constant,
    filled,
    loop,
    node,
    reduced,
    shape_of,
    sliced,
    where,
)
from tftflow.serving.onnx.rules import converts


@converts("Sum", "Max", "Min", "Mean", "Prod", "All", "Any")
def _reduce(op: Any, x: Value, given_axes: Value) -> Value:
    axes = np.ravel(given_axes.fixed).tolist()
    if not axes:
        return x
    axes = sorted({axis + x.rank if axis < 0 else axis for axis in axes})
    result = _REDUCTIONS[op.type](x, axes)
    return result if op.get_attr("keep_dims") else node("Squeeze", result, axes)


def _sum(x: Value, axes: Sequence[int]) -> Value:
    """This and the other reductions keep each axis, with a size of 1."""
    if x.dtype.kind == "f":
        return reduced("ReduceSum", x, axes, keep_axes=True)
    sums = x.to(INT)
    for axis in axes:
        running = node("CumSum", _with_first(0, sums, axis), axis)
        sums = sliced(running, -1, None, axis)
    return sums.to(x.dtype)


def _mean(x: Value, axes: Sequence[int]) -> Value:
    count = math.prod((shape_of(x)[axis] for axis in axes), start=constant(1))
    if x.dtype.kind == "f":
        return _sum(x, axes) / count.to(x.dtype)
    return (_sum(x.to(INT), axes) / count).to(x.dtype)


def _product(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype.kind == "f":
        return reduced("ReduceProd", x, axes, keep_axes=True)
    for axis in axes:
        x = _product_of_ints(x, axis)
    return x


def _product_of_ints(x: Value, axis: int) -> Value:
    def multiply(place: Value, product: Value) -> list[Value]:
        return [place + 1, product * sliced(x, place, place + 1, axis)]

    size = shape_of(x)[axis]
    return loop(lambda place, _: place < size, multiply, [constant(0), _layer(1, x, axis)])[1]


def _any(mask: Value, axes: Sequence[int]) -> Value:
    return _sum(mask.to(DOUBLE), axes) > 0


def _extreme(kind: str, x: Value, axes: Sequence[int]) -> Value:
    """The value at the place that ArgMax or ArgMin gives. Of no values, it is the dtype's other end."""
    is_float = x.dtype.kind == "f"
    lowest, highest = (-math.inf, math.inf) if is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    extremes = _comparable(x)
    for axis in axes:
        candidates = _with_first(lowest if kind == "ArgMax" else highest, extremes, axis)
        places = reduced(kind, candidates, [axis], keep_axes=True)
        extremes = node("GatherElements", candidates, places, axis=axis)
    return where(_any(~x.equals(x), axes), math.nan, extremes) if is_float else extremes.to(x.dtype)


_REDUCTIONS = {
    "Sum": _sum,
    "Mean": _mean,
    "Prod": _product,
    "Any": _any,
    "All": lambda mask, axes: ~_any(~mask, axes),
    "Max": lambda x, axes: _extreme("ArgMax", x, axes),
    "Min": lambda x, axes: _extreme("ArgMin", x, axes),
}


def _comparable(x: Value) -> Value:
    """Bools and small ints as int64, which keeps their order."""
    return x.to(INT) if x.dtype == BOOL or (x.dtype.kind in "iu" and x.dtype.itemsize < 8) else x


def _layer(filling: Any, x: Value, axis: int) -> Value:
    """A tensor of the shape of x, but with a size of 1 along the axis."""
    return filled(node("ScatterElements", shape_of(x), [axis], [1]), filling, x.dtype)


def _with_first(filling: Any, x: Value, axis: int) -> Value:
    return concat([_layer(filling, x, axis), x], axis)


@converts("ArgMax", "ArgMin")
def _place_of_extreme(op: Any, x: Value, axis: Value) -> Value:
    rank = x.rank
    if x.dtype.kind == "f":  # TensorFlow starts from the last finite float, and so passes over NaN
        end = np.finfo(x.dtype).min if op.type == "ArgMax" else np.finfo(x.dtype).max
        x = where(x > end if op.type == "ArgMax" else x < end, x, end)
    return reduced(op.type, _comparable(x), [axis.fixed % rank], keep_axes=False)


@converts("Cumsum")
def _cumsum(op: Any, x: Value, axis: Value) -> Value:
    return node("CumSum", x, axis, exclusive=int(op.get_attr("exclusive")), reverse=int(op.get_attr("reverse")))
