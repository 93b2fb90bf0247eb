"""Rules for sparse and ragged tensors, and for sorting, searching and summing by group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tftflow.serving.onnx.nodes import (
    INT,
    Node,
    NoRule,
    Value,
    check,
    concat,
    constant,
    counting,
    filled,
    lacking,
    largest,
    least,
    length_of,
    loop,
    most,
    node,
    not_negative,
    reshaped,
    shape_of,
    total,
    vector,
    where,
    with_axis,
)
from tftflow.serving.onnx.rules import converts, of_inputs

_WIDEST_PROBE = 80  # edges that a search compares each value with at once
_FAN = 16  # the same, of edges that only a request brings


def search(edges: Value, values: Value, is_upper: bool) -> Value:
    """For [n, edges] and [n, values], how many edges of its row lie below each value, or also at it."""
    size, wanted = edges.shape[1] if edges.shape else None, with_axis(values, -1)

    def passed(probed: Value) -> Value:
        return probed < wanted if not is_upper else probed <= wanted if values.dtype == INT else ~(wanted < probed)

    if size is not None and size <= _WIDEST_PROBE:
        return total(passed(with_axis(edges, 1)), 2)
    if size and edges.known is not None and len(edges.known) == 1:  # a tree, whose last edge fills it up
        levels = math.ceil(math.log(size + 1, _WIDEST_PROBE))
        fan = math.floor((size + 1) ** (1 / levels)) + 1
        full = np.pad(edges.known[0], (0, fan**levels - size), "edge")
        tree = [full[step - 1 :: step].reshape(-1, fan)[:, :-1] for step in fan ** np.arange(levels)[::-1]]
        found = total(passed(constant(tree[0][0])), 2)
        for level in tree[1:]:
            found = found * fan + total(passed(constant(level)[found]), 2)
        return least(found, size)
    width, flat = shape_of(edges)[1], reshaped(edges, [-1])
    starts = reshaped(counting(length_of(edges)) * width - 1, [-1, 1, 1])

    def narrow(found: Value, step: Value) -> list[Value]:
        counts = with_axis(found, -1) + step * np.arange(1, _FAN)
        return [found + total(passed(flat[least(counts, width) + starts]) & (counts <= width), 2) * step, step / _FAN]

    [beyond] = loop(lambda step: step <= width, lambda step: [step * _FAN], [constant(1)])
    return loop(lambda _, step: step > 0, narrow, [filled(shape_of(values), 0), beyond / _FAN])[0]


def _by_group(x: Value, groups: Value, count: Any, how: str = "add", rank: int = 1) -> Value:
    """Along the first axis. A negative group is left out. ONNX Runtime's ScatterND may lose repeated places."""
    limits = (np.iinfo if x.dtype == INT else np.finfo)(x.dtype)
    blank = {"add": 0, "max": limits.min, "min": limits.max}[how]
    places = filled(shape_of(x), reshaped(most(groups + 1, 0), [-1, *[1] * (rank - 1)]))
    empty = filled(concat([vector(constant(count) + 1), shape_of(x)[1:]]), blank, x.dtype)
    return node("ScatterElements", empty, places, x, reduction=how)[1:]


def _running(counts: Value) -> Value:
    return node("CumSum", concat([[0], counts]), 0)


def _row_ids(splits: Value) -> Value:
    ends = splits[1:]
    return node("CumSum", _by_group(filled(shape_of(ends), 1), ends, splits[-1] + 1), 0)[:-1]


def _widest(splits: Value) -> Value:
    return largest(splits[1:] - splits[:-1])


def _coordinates(levels: Sequence[Value]) -> Value:
    """[values, axes], from the splits of each level."""
    places = with_axis(counting(length_of(levels[0]) - 1), 1)
    for splits in levels:
        rows = _row_ids(splits)
        places = concat([places[rows], with_axis(counting(splits[-1]) - splits[rows], 1)], 1)
    return places


def _flat_places(places: Value, shape: Value, rank: int) -> Value:
    flat = node("Gather", places, 0, axis=1)
    for axis in range(1, rank):
        flat = flat * shape[axis] + node("Gather", places, axis, axis=1)
    return flat


def _ascending(keys: Value) -> Value:
    return Node("TopK", [keys, shape_of(keys)], {"largest": 0}).giving(keys.dtype, INT)[1]


def _unique(x: Value, is_sorted: bool) -> list[Value]:
    """The values, the place of each of x among them, and their counts."""
    if x.dtype.kind != "f":
        values, _, codes, counts = Node("Unique", [x], {"sorted": int(is_sorted)}).giving(x.dtype, INT, INT, INT)
        return [values, codes, counts]
    # No NaN equals another, and ONNX Runtime's Unique cannot order them. So each gets a rank of its own.
    is_nan, size = ~x.equals(x), length_of(x)
    ranks = Node("Unique", [where(is_nan, 0, x)], {"sorted": 1}).giving(x.dtype, INT, INT)[2]
    ranks = where(is_nan, size + counting(size), ranks)
    _, firsts, codes, counts = Node("Unique", [ranks], {"sorted": int(is_sorted)}).giving(INT, INT, INT, INT)
    return [x[firsts], codes, counts]


of_inputs(
    UpperBound=lambda edges, values: search(edges, values, is_upper=True),
    LowerBound=lambda edges, values: search(edges, values, is_upper=False),
    Unique=lambda x: _unique(x, is_sorted=False)[:2],
    UniqueWithCounts=lambda x: _unique(x, is_sorted=False),
    TopKV2=lambda x, count: Node("TopK", [x, vector(count)], {}).giving(x.dtype, INT),
    InvertPermutation=_ascending,
)


@converts("Bucketize")
def _bucketize(op: Any, x: Value) -> Value:
    edges = constant([op.get_attr("boundaries")], x.dtype if x.dtype != INT else np.dtype(float))
    return reshaped(search(edges, reshaped(x.to(edges.dtype), [1, -1]), is_upper=True), shape_of(x))


@converts("UnsortedSegmentSum", "UnsortedSegmentMax", "UnsortedSegmentMin")
def _segments(op: Any, x: Value, groups: Value, count: Value) -> Value:
    if groups.rank != 1:
        raise NoRule
    return _by_group(x, groups, count, {"Sum": "add", "Max": "max", "Min": "min"}[op.type[-3:]], x.rank)


@converts("SegmentSum")
def _sorted_segments(op: Any, x: Value, groups: Value) -> Value:
    ascend = check(concat([[0], groups])[:-1] <= groups, "Segment ids are negative or out of order")
    count = concat([[-1], groups])[-1] + 1 + ascend
    return _by_group(x, groups, count, rank=x.rank)


@converts("Bincount", "DenseBincount")
def _bincount(op: Any, ids: Value, count: Value, weights: Value) -> Value:
    if weights.fixed or (op.type == "DenseBincount" and (ids.rank != 1 or op.get_attr("binary_output"))):
        raise NoRule
    ids = reshaped(not_negative(ids), [-1])
    return _by_group(filled(shape_of(ids), 1, weights.dtype), where(ids < count, ids, -1), count)


@converts("ScatterNd")
def _scatter(op: Any, places: Value, x: Value, shape: Value) -> Value:
    if x.rank != 1:
        raise NoRule
    rank = op.outputs[0].shape.rank
    fit = check((places >= 0) & (places < shape), "An index is outside the tensor that it is scattered into")
    size = math.prod((shape[axis] for axis in range(rank)), start=constant(1))
    return reshaped(_by_group(x, _flat_places(places, shape, rank), size + fit), shape)


@converts("SparseToDense")
def _to_dense(op: Any, places: Value, shape: Value, x: Value, blank: Value) -> Value:
    for mask in places.made_by("Where"):
        picked = x.made_by("GatherNd")
        if x.rank == 0 and _is_shape_of(mask, shape):
            return where(mask, x, blank)
        if picked and picked[1] is places and _is_shape_of(mask, shape) and _is_shape_of(picked[0], shape):
            return where(mask, picked[0], blank)  # as for each single value of a request
    places = places if places.rank == 2 else reshaped(places, [-1, 1])
    return node("ScatterND", filled(shape, blank), not_negative(places), filled(shape_of(places)[:1], x))


def _is_shape_of(x: Value, shape: Value) -> bool:
    """Only where that is plain to see."""
    if (both := shape.made_by("Maximum")) and both[1].known is not None and x.shape:
        return bool(np.all(both[1].known <= [size or 0 for size in x.shape])) and _is_shape_of(x, both[0])
    source = x.made_by("IsFinite", "NotEqual")
    source = source if all(one.rank == 0 for one in source[1:]) else ()
    return any(one is x for one in shape.made_by("Shape")) or bool(source and _is_shape_of(source[0], shape))


@converts("SparseReorder")
def _reorder(op: Any, places: Value, x: Value, shape: Value) -> list[Value]:
    if not shape.shape or not shape.shape[0]:
        raise NoRule
    order = _ascending(_flat_places(places, shape, shape.shape[0]))
    return [places[order], x[order]]


@converts("DenseToDenseSetOperation")
def _union(op: Any, first: Value, second: Value) -> list[Value]:
    """Of one row: its distinct values, in order."""
    if op.get_attr("set_operation") != b"union" or not first.shape or first.shape[:-1] != [1]:
        raise NoRule
    places, shape = lacking(op.type, INT, INT)
    return [places, _unique(reshaped(concat([first, second], 1), [-1]), is_sorted=True)[0], shape]


@converts("RaggedRange")
def _ranges(op: Any, starts: Value, ends: Value, steps: Value) -> list[Value]:
    if not steps.is_just(1) or starts.dtype != INT:
        raise NoRule
    return _spans(starts, ends)


def _spans(starts: Value, ends: Value) -> list[Value]:
    """The splits and the values of a list of places from each start to before its end."""
    splits = _running(reshaped(most(ends - starts, 0), [-1]))
    return [splits, counting(splits[-1]) + (starts - splits[:-1])[_row_ids(splits)]]


@converts("RaggedGather")
def _gather_lists(op: Any, *inputs: Value) -> list[Value]:
    (*levels, x, rows), results = inputs, []
    if rows.rank != 1:
        raise NoRule
    rows = not_negative(rows)
    for level in levels:
        splits, rows = _spans(level[rows], level[rows + 1])
        results.append(splits)
    return [*results, x[rows]]


@converts("RaggedTensorToSparse")
def _to_sparse(op: Any, *inputs: Value) -> list[Value]:
    *levels, x = inputs
    if x.rank != 1:
        raise NoRule
    return [_coordinates(levels), x, vector(length_of(levels[0]) - 1, *map(_widest, levels))]


@converts("RaggedTensorToTensor")
def _padded(op: Any, wanted: Value, x: Value, blank: Value, *levels: Value) -> Value:
    kinds = op.get_attr("row_partition_types")
    if kinds == [b"FIRST_DIM_SIZE", b"VALUE_ROWIDS"]:
        levels = (_running(_by_group(filled(shape_of(levels[1]), 1), levels[1], levels[0])),)
    elif set(kinds) != {b"ROW_SPLITS"}:
        raise NoRule
    if x.rank != 1:
        raise NoRule
    places, shape = _coordinates(levels), vector(length_of(levels[0]) - 1, *map(_widest, levels))
    shape = where(wanted < 0, shape, wanted)
    fits = total(places >= shape, 1).equals(0)
    return node("ScatterND", filled(shape, blank), *(node("Compress", one, fits, axis=0) for one in (places, x)))
