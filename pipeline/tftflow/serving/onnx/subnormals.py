"""TensorFlow has the processor read a subnormal float as 0, and ONNX Runtime does not.

The difference is under 1e-37, so it shows only in an operation that compares, rounds or magnifies. The inputs of those
are made 0 here, and the other operations cost nothing more.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tftflow.serving.onnx.nodes import DOUBLE, FLOAT, Value, constant

_COMPARISONS = {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"}
_SENSITIVE = _COMPARISONS | {
    *("Bucketize", "LowerBound", "UpperBound", "Where", "Sign", "Ceil", "Floor", "Cast", "ArgMax", "ArgMin"),
    *("Mul", "MulNoNan", "RealDiv", "DivNoNan", "FloorDiv", "Reciprocal", "Log", "Sqrt", "Rsqrt", "Pow", "Atan2"),
    *("Unique", "UniqueWithCounts"),
}


def as_tensorflow_reads(op: Any, inputs: Sequence[Value]) -> Sequence[Value]:
    if op.type not in _SENSITIVE or _hides_the_difference(op, inputs):
        return inputs
    return [_flushed(x) if x.dtype in (FLOAT, DOUBLE) else x for x in inputs]


def _hides_the_difference(op: Any, inputs: Sequence[Value]) -> bool:
    if op.type == "Cast":
        return op.get_attr("DstT").name not in ("float64", "bool")
    last = inputs[-1]
    if last.known is None or last.dtype.kind != "f":
        return False
    sizes = np.abs(last.known)
    if op.type in _COMPARISONS:
        return bool(np.all(sizes >= np.finfo(last.dtype).smallest_normal))
    return op.type in ("RealDiv", "DivNoNan") and bool(np.all(sizes >= 1))


def _flushed(x: Value) -> Value:
    """A product keeps NaN, and the sign of a zero."""
    smallest = np.finfo(x.dtype).smallest_normal
    if x.known is not None:
        return constant(x.known * (np.abs(x.known) >= smallest), x.dtype)
    if any(source.dtype != DOUBLE and x.dtype == DOUBLE for source in x.made_by("Cast")):
        return x  # what was an int or a float32 is never so small
    flushed = x * (abs(x) >= smallest).to(x.dtype)
    flushed.shape = x.shape
    return flushed
