"""An ONNX graph as expressions. What no output needs is never written, so a rule may build more than it uses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from tftflow.serving.onnx.kernels import has_kernel

BOOL, INT, FLOAT, DOUBLE, TEXT = map(np.dtype, (bool, np.int64, np.float32, np.float64, object))
ML, EXTENSIONS = "ai.onnx.ml", "ai.onnx.contrib"
RUNTIME = "com.microsoft"  # the operations that are built into ONNX Runtime, beside the standard ones
LACKING = "lacking"  # the domain of a node that stands for an operation without a rule

_serials = itertools.count()  # rising, and so an order in which nodes can run


class Origin(NamedTuple):
    """The TensorFlow operation that made a value, by which a rule can take a short cut."""

    op: Any
    inputs: Sequence[Value]
    place: int


@dataclass(eq=False)
class Node:
    kind: str
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    domain: str = ""
    title: str = ""  # which ONNX Runtime prints when the node fails
    variables: Sequence[Value] = ()  # these two are a loop's body
    results: Sequence[Value] = ()
    outputs: Sequence[Value] = ()
    serial: int = field(default_factory=lambda: next(_serials))

    def __post_init__(self) -> None:
        if self.domain != LACKING and not has_kernel(self.kind, [value.dtype for value in self.needs]):
            raise NoRule

    def giving(self, *dtypes: np.dtype) -> list[Value]:
        loose = frozenset[Value]().union(*(one.loose for one in self.needs)) - set(self.variables)
        self.outputs = [Value(dtype, self, loose=loose) for dtype in dtypes]
        return list(self.outputs)

    @property
    def needs(self) -> list[Value]:
        return [one for one in (*self.inputs, *self.results) if one is not None]


def _operator(kind: str, dtype: np.dtype | None = None, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        pair = self, other if isinstance(other, Value) else constant(other, self.dtype)
        return node(kind, *(pair[::-1] if swapped else pair), dtype=dtype)

    return apply


@dataclass(eq=False)
class Value:
    """A tensor. TensorFlow's int32 is int64 here, as ONNX's shapes and indices are."""

    dtype: np.dtype
    node: Node | None = None
    known: Any = None  # a constant's array, or the handle of a table or variable
    shape: Sequence[int | None] | None = None
    origin: Origin | None = None
    loose: frozenset[Value] = frozenset()  # the variables of loops that it depends on
    serial: int = field(default_factory=lambda: next(_serials))

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __lt__, __le__ = _operator("Less", BOOL), _operator("LessOrEqual", BOOL)
    __gt__, __ge__ = _operator("Greater", BOOL), _operator("GreaterOrEqual", BOOL)
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    equals = _operator("Equal", BOOL)

    def __truediv__(self, other: Any) -> Value:
        """Of ints, towards zero."""
        divisor = constant(other, self.dtype)
        if self.dtype.kind == "f" or _is_positive(divisor):
            return node("Div", self, divisor)
        quotient = node("Div", self, _safe_divisor(divisor))
        return where(divisor.equals(-1), -self, quotient) if self.dtype.kind == "i" else quotient

    def __rtruediv__(self, other: Any) -> Value:
        return constant(other, self.dtype) / self

    def __mod__(self, other: Any) -> Value:
        """Of ints, with the divisor's sign."""
        divisor = constant(other, self.dtype)
        return node("Mod", self, divisor if _is_positive(divisor) else _safe_divisor(divisor))

    def __invert__(self) -> Value:
        return self.node.needs[0] if self.node and self.node.kind == "Not" else node("Not", self)

    def __neg__(self) -> Value:
        return node("Neg", self)

    def __abs__(self) -> Value:
        return node("Abs", self)

    def __getitem__(self, places: Any) -> Value:
        """Along the first axis: a slice, an int or a tensor of them."""
        return sliced(self, places.start, places.stop) if isinstance(places, slice) else node("Gather", self, places)

    def to(self, dtype: np.dtype) -> Value:
        same = dtype == self.dtype
        return self if same else node("Cast", self, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def made_by(self, *kinds: str) -> Sequence[Value]:
        """The inputs of its operation, if that is one of these."""
        return self.origin.inputs if self.origin and self.origin.op.type in kinds else ()

    def is_just(self, scalar: Any) -> bool:
        return isinstance(self.known, np.ndarray) and not self.known.ndim and bool(self.known.item() == scalar)

    @property
    def fixed(self) -> Any:
        """As plain Python, for a rule that needs a constant."""
        if self.known is None:
            raise NoRule
        return self.known.tolist()

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise NoRule
        return len(self.shape)


class NoRule(Exception):
    """An operation, or this use of it, has no counterpart."""


def _is_positive(x: Value) -> bool:
    return x.known is not None and bool((x.known > 0).all())


def _safe_divisor(divisor: Value) -> Value:
    """An int over 0, or the lowest int over -1, would end the server's process. So 0 fails first, and -1 becomes 1."""
    divisor = divisor + check(~divisor.equals(0), "Integer division by zero").to(divisor.dtype)
    return where(divisor.equals(-1), 1, divisor) if divisor.dtype.kind == "i" else divisor


def constant(content: Any, dtype: np.dtype | None = None) -> Value:
    if isinstance(content, Value):
        return content
    array = np.asarray(content, TEXT if isinstance(content, bytes | str) else dtype)
    array = array.astype(INT) if array.dtype == np.int32 else array
    return Value(array.dtype, known=array, shape=array.shape)


def node(kind: str, *inputs: Any, dtype: np.dtype | None = None, domain: str = "", **attributes: Any) -> Value:
    """Its one output, by default of the first input's dtype.

    An optional input is left out, never named as empty: that can end the process of ONNX Runtime 1.22.
    """
    made = Node(kind, [constant(given) for given in inputs], attributes, domain)
    return made.giving(made.needs[0].dtype if dtype is None else dtype)[0]


def lacking(operation: str, *dtypes: np.dtype) -> list[Value]:
    return Node(operation, (), {}, LACKING).giving(*dtypes)


def loop(
    goes_on: Callable[..., Value], step: Callable[..., Sequence[Value]], state: Sequence[Value]
) -> Sequence[Value]:
    variables = [Value(one.dtype) for one in state]
    for one in variables:
        one.loose = frozenset([one])
    results = step(*variables)
    made = Node("Loop", [None, goes_on(*state), *state], {}, variables=variables, results=[goes_on(*results), *results])
    return made.giving(*(one.dtype for one in state))


def where(condition: Value, yes: Any, no: Any) -> Value:
    dtype = next((one.dtype for one in (yes, no) if isinstance(one, Value)), None)
    yes, no = constant(yes, dtype), constant(no, dtype)
    if yes.dtype == BOOL:
        return condition if yes.is_just(True) and no.is_just(False) else (condition & yes) | (~condition & no)
    if yes.dtype.kind == "f":
        return _where_of_floats(condition, yes, no)
    if yes.dtype not in (INT, TEXT):
        return where(condition, yes.to(INT), no.to(INT)).to(yes.dtype)
    if _is_negation(condition):
        return where(~condition, no, yes)
    return node("Where", condition, yes, no, dtype=yes.dtype)


def _is_negation(mask: Value) -> bool:
    return mask.node is not None and mask.node.kind == "Not"


def _where_of_floats(condition: Value, yes: Value, no: Value) -> Value:
    """ONNX Runtime's Where turns -0.0 into 0.0, except in its last input when the one before is a scalar."""
    if _is_plain_scalar(yes):
        return _overwritten(no, condition, yes)
    if _is_plain_scalar(no):
        return _overwritten(yes, ~condition, no)
    unit = constant(1, yes.dtype)
    return _overwritten(no, condition, unit) * _overwritten(yes, ~condition, unit)


def _is_plain_scalar(x: Value) -> bool:
    return x.known is not None and x.known.ndim == 0 and not (x.known == 0 and np.signbit(x.known))


def _overwritten(x: Value, mask: Value, scalar: Value) -> Value:
    if _is_negation(mask):  # ONNX Runtime's optimizer would drop a Not, and exchange the other two inputs
        mask = ~mask ^ True
    return node("Where", mask, scalar, x, dtype=x.dtype)


def most(first: Value, second: Any) -> Value:
    second = constant(second, first.dtype)
    return node("Max", first, second) if first.dtype.kind == "f" else where(first < second, second, first)


def least(first: Value, second: Any) -> Value:
    second = constant(second, first.dtype)
    return node("Min", first, second) if first.dtype.kind == "f" else where(second < first, second, first)


def largest(counts: Value) -> Value:
    """Of a vector of ints that are not negative. It is 0 if there are none."""
    candidates = concat([[0], counts])
    return candidates[reduced("ArgMax", candidates, [0], keep_axes=False)]


def places_of(mask: Value) -> Value:
    """Where a vector is true."""
    return reshaped(node("NonZero", mask, dtype=INT), [-1])


def shape_of(x: Value) -> Value:
    return node("Shape", x, dtype=INT)


def length_of(x: Value) -> Value:
    return shape_of(x)[0]


def vector(*scalars: Any) -> Value:
    if not any(isinstance(one, Value) and one.known is None for one in scalars):
        return constant([constant(one).fixed for one in scalars], INT)
    return concat([with_axis(constant(one), 0) for one in scalars])


def concat(parts: Sequence[Any], axis: int = 0) -> Value:
    return node("Concat", *parts, axis=axis) if len(parts) > 1 else constant(parts[0])


def with_axis(x: Value, axis: int) -> Value:
    return node("Unsqueeze", x, [axis])


def reshaped(x: Value, shape: Any) -> Value:
    """ONNX would read a size of 0 as "the same as before"."""
    shape = constant(shape, INT)
    return node("Reshape", x, shape, allowzero=int(shape.known is None or -1 not in shape.fixed))


def filled(shape: Any, x: Any, dtype: np.dtype | None = None) -> Value:
    return node("Expand", constant(x, dtype), constant(shape, INT))


def sliced(x: Value, start: Any, end: Any, axis: int = 0, step: int = 1) -> Value:
    first, last = (0, 2**63 - 1) if step > 0 else (2**63 - 1, -(2**63))
    bounds = (vector(usual if given is None else given) for given, usual in ((start, first), (end, last)))
    return node("Slice", x, *bounds, [axis], [step])


def counting(limit: Any) -> Value:
    return node("Range", 0, limit, 1)


def reduced(kind: str, x: Value, axes: Sequence[int], *, keep_axes: bool) -> Value:
    """ReduceSum, ReduceProd, or along one axis ArgMax or ArgMin.

    ONNX Runtime 1.22 passes over a negative axis of an empty tensor, so every axis is counted from the front.
    """
    axes = sorted({axis + x.rank if axis < 0 else axis for axis in axes})
    if kind in ("ArgMax", "ArgMin"):
        return node(kind, x, dtype=INT, axis=axes[0], keepdims=int(keep_axes))
    return node(kind, x, axes, keepdims=int(keep_axes))


def total(mask: Value, axis: int | None = None) -> Value:
    """How many are true."""
    if axis is None:
        return node("ReduceSum", mask.to(DOUBLE), keepdims=0).to(INT)
    return reduced("ReduceSum", mask.to(DOUBLE), [axis], keep_axes=False).to(INT)


def check(holds: Value, message: str) -> Value:
    """0, if all of a mask is true. ONNX has no assertion, but a Gather out of bounds fails with its node's name."""
    return Node("Gather", [constant([0]), total(~holds)], {}, title=message).giving(INT)[0]


def not_negative(places: Value) -> Value:
    """The same places, or a failure as in TensorFlow. ONNX would count a negative one from the end."""
    if places.made_by("Where") or (places.known is not None and (places.known >= 0).all()):
        return places
    checked = places.to(INT) + check(~(places < 0), "An index is negative")
    checked.shape = places.shape
    return checked


def after(checks: Sequence[Value], x: Value) -> Value:
    """The same, but only once these have passed."""
    result = reshaped(x, sum(checks, shape_of(x))) if checks else x
    result.shape = x.shape
    return result
