"""Rules for operations that move values about."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.serving.onnx.nodes import (
    BOOL,
    DOUBLE,
    INT,
    TEXT,
    NoRule,
    Value,
    check,
    concat,
    constant,
    counting,
    filled,
    most,
    node,
    not_negative,
    reduced,
    reshaped,
    shape_of,
    sliced,
    total,
    vector,
    where,
    with_axis,
)
from tftflow.serving.onnx.rules import converts, of_inputs

_ENDLESS_RANGE = "A range steps away from its limit"

of_inputs(
    Shape=lambda x: shape_of(x) if x.shape is None or None in x.shape else constant(x.shape, INT),
    Size=lambda x: node("Size", x, dtype=INT),
    Rank=lambda x: constant(x.rank),
    Fill=filled,
    BroadcastTo=lambda x, shape: filled(shape, x),
    ZerosLike=lambda x: filled(shape_of(x), b"" if x.dtype == TEXT else 0, x.dtype),
    OnesLike=lambda x: filled(shape_of(x), 1, x.dtype),
    Tile=functools.partial(node, "Tile"),
    ExpandDims=lambda x, axis: with_axis(x, np.ravel(axis.fixed).item()),
    ConcatV2=lambda *parts: concat(parts[:-1], parts[-1].fixed),
    Transpose=lambda x, order: node("Transpose", x, perm=tuple(order.fixed)),
    ReverseV2=lambda x, axes: functools.reduce(lambda y, axis: sliced(y, None, None, axis, -1), axes.fixed, x),
    Where=lambda mask: node("Transpose", node("NonZero", mask.to(BOOL), dtype=INT)),
    GatherNd=lambda x, places: node("GatherND", x, not_negative(places)),
)


@converts("Range")
def _range(op: Any, start: Value, limit: Value, step: Value) -> Value:
    """ONNX's is empty where TensorFlow's fails, and counts large ints as floats."""
    if start.dtype == INT and start.is_just(0) and step.is_just(1):
        return counting(limit + check(limit >= 0, _ENDLESS_RANGE))
    span = limit - start
    arrives = ((step > 0) & (span >= 0)) | ((step < 0) & (span <= 0))
    is_float = start.dtype.kind == "f"
    count = node("Ceil", abs(span / step)) if is_float else (abs(span) + abs(step) - 1) / abs(step)
    return start + counting(count.to(INT) + check(arrives, _ENDLESS_RANGE)).to(start.dtype) * step


@converts("Slice")
def _slice(op: Any, x: Value, start: Value, size: Value) -> Value:
    """ONNX's would cut short what TensorFlow refuses."""
    end = where(size.equals(-1), shape_of(x), start + size)
    fits = (start >= 0) & (start <= end) & (end <= shape_of(x))
    return node("Slice", x, start, end + check(fits, "A slice reaches beyond its tensor"))


@converts("Reshape")
def _reshape(op: Any, x: Value, shape: Value) -> Value:
    if shape.known is None:
        return reshaped(x, shape if shape.made_by("Shape") else _all_sizes(x, shape))
    if x.shape is not None and [size or -1 for size in x.shape] == shape.fixed:
        return x
    return reshaped(x, _all_sizes(x, shape) if 0 in shape.fixed else shape)


def _all_sizes(x: Value, shape: Value) -> Value:
    """With a size of -1 worked out, which ONNX Runtime 1.22 cannot do beside a 0. TensorFlow passes over the zeros."""

    def product(sizes: Value) -> Value:
        return reduced("ReduceProd", sizes.to(DOUBLE), [0], keep_axes=False).to(INT)

    own = shape_of(x)
    own = where(own.equals(0) & (total(shape.equals(0)) > 0), 1, own)
    return where(shape.equals(-1), product(own) / product(most(shape, 1)), shape)


@converts("Squeeze")
def _squeeze(op: Any, x: Value) -> Value:
    axes = op.get_attr("squeeze_dims")
    return node("Squeeze", x, axes) if axes else node("Squeeze", x)


@converts("Pack")
def _pack(op: Any, *parts: Value) -> Value:
    return concat([with_axis(one, op.get_attr("axis")) for one in parts], op.get_attr("axis"))


@converts("Unpack")
def _unpack(op: Any, x: Value) -> list[Value]:
    return [node("Gather", x, place, axis=op.get_attr("axis")) for place in range(op.get_attr("num"))]


@converts("Split")
def _split(op: Any, axis: Value, x: Value) -> list[Value]:
    whole, parts = shape_of(x)[axis.fixed], len(op.outputs)
    size = whole / parts + check((whole % parts).equals(0), "A tensor does not split evenly")
    return [sliced(x, size * place, size * (place + 1), axis.fixed) for place in range(len(op.outputs))]


@converts("GatherV2", "ResourceGather")
def _gather(op: Any, x: Value, places: Value, axis: Value | None = None) -> Value:
    if op.type == "ResourceGather":
        x = constant(tf.raw_ops.ReadVariableOp(resource=x.known, dtype=op.get_attr("dtype")).numpy())
    along, shared = axis.fixed if axis else 0, op.get_attr("batch_dims")
    places = not_negative(places)
    if not shared:
        return node("Gather", x, places, axis=along)
    if (shared := shared % places.rank if shared < 0 else shared) != x.rank - 1 or places.rank > x.rank:
        raise NoRule
    if places.rank == shared:
        return node("Squeeze", node("GatherElements", x, with_axis(places, -1), axis=-1), [-1])
    return node("GatherElements", x, places, axis=-1)


@converts("StridedSlice")
def _strided_slice(op: Any, x: Value, starts: Value, ends: Value, steps: Value) -> Value:
    def has(mask: str, place: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> place & 1)

    def entry(entries: Value, place: int) -> Any:
        parts = entries.made_by("Pack")
        return entries.fixed[place] if entries.known is not None else parts[place] if parts else entries[place]

    axis, count, whole = 0, len(steps.fixed), x
    for place, step in enumerate(steps.fixed):
        if has("ellipsis", place):
            axis += whole.rank - sum(not has("new_axis", other) for other in range(count) if other != place)
        elif has("new_axis", place):
            x, axis = with_axis(x, axis), axis + 1
        elif has("shrink_axis", place):
            x = node("Gather", x, entry(starts, place), axis=axis)
        else:
            start = None if has("begin", place) else entry(starts, place)
            end = None if has("end", place) else entry(ends, place)
            x, axis = x if start is end is None and step == 1 else sliced(x, start, end, axis, step), axis + 1
    return x


@converts("Pad", "PadV2")
def _pad(op: Any, x: Value, widths: Value, filling: Value | None = None) -> Value:
    """ONNX Runtime's own takes neither text nor an empty tensor."""
    filling, rank = filling or constant(b"" if x.dtype == TEXT else 0, x.dtype), x.rank

    def block(axis: int, side: int) -> list[Value]:
        width = widths[axis][side] if widths.known is None else constant(widths.fixed[axis][side])
        shape = vector(width) if rank == 1 else where(constant(np.arange(rank) == axis), width, shape_of(x))
        return [] if width.is_just(0) else [filled(shape, filling)]

    for axis in range(rank):
        x = concat([*block(axis, 0), x, *block(axis, 1)], axis)
    return x


@converts("OneHot")
def _one_hot(op: Any, ids: Value, depth: Value, on: Value, off: Value) -> Value:
    if op.get_attr("axis") not in (-1, ids.rank):
        raise NoRule
    return where(with_axis(ids.to(INT), -1).equals(counting(depth)), on, off)
