"""Your own function"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from tftflow.columns.kinds import STORAGE, Kind
from tftflow.features.steps.base import (
    DENSE,
    CombiningStep,
    Gaps,
    Names,
    Role,
    StepError,
)
from tftflow.features.steps.context import Context
from tftflow.graph.tensors import batch_dependent, start_tensorflow, tf
from tftflow.graph.values import Values, both
from tftflow.user_code.code import UserCode


class Python(CombiningStep):
    """Calls a [function](user-code.md#one-step) given as `file.py:name`, with a tensor for each column. It sees only
    the rows that have all of their values; the others are missing.
    """

    name = "python"
    layouts = DENSE

    function: Annotated[str, Field(pattern=r"^.+\.py:\w+$"), Names("code")]

    def traced(self, x: Sequence[Kind], code: UserCode) -> tuple[tf.Graph, list[Any]]:
        """Its graph, and the tables that its module holds."""
        return _traced(code, _specs(x)).graph, [one for one in _state_of(code) if hasattr(one, "resource_handle")]

    def result_with(self, x: Sequence[Kind], named: Mapping[Role, Any]) -> Kind:
        function = _traced(named["code"], _specs(x))
        output = function.structured_outputs
        if not isinstance(output, tf.Tensor) or not (output.dtype in (tf.bool, tf.string) or output.dtype.is_numeric):
            raise StepError(f"must return one dense tensor of numbers, bools or text, and returned {output!r:.100}")
        if not output.shape.rank or output.shape[0] is not None:
            raise StepError(f"must return one row for each row, in a known shape, and returned {output.shape}")
        if batch_dependent(function.graph, lambda rows: {"": function(*(_probe(one, rows) for one in _specs(x)))}):
            raise StepError(
                "gives a result that depends on the other rows of a batch, which serving makes otherwise than the job. "
                "Put a fitted step before or after it instead"
            )
        kinds: dict[Any, Any] = {tf.bool: "bool", tf.string: "string"}
        shape = tuple(-1 if size is None else size for size in output.shape[1:])
        if -1 in shape and not any(-1 in kind.shape for kind in x):
            raise StepError(f"returned the shape {output.shape}. Fix all but its first size, with tf.ensure_shape")
        return Kind(kinds.get(output.dtype, "int" if output.dtype.is_integer else "float"), shape)

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        masks = (one.present for one in x if one.present is not None and not one.coded)
        by_row = [tf.reduce_all(mask, list(range(1, mask.shape.rank))) for mask in masks]
        present = functools.reduce(both, by_row, tf.ones([x[0].rows()], tf.bool))
        inputs = [
            tf.cast(one.narrowed(kind).values, STORAGE[kind.type].dtype)
            for one, kind in zip(x, context.kinds, strict=True)
        ]
        function = _traced(context.borrowed, tuple(tf.TensorSpec([None, *one.shape[1:]], one.dtype) for one in inputs))
        context.scope.tables.trackables += _state_of(context.borrowed) if context.scope.tables.folder else ()
        output = function(*(tf.boolean_mask(one, present) for one in inputs))
        output = output if output.dtype == tf.string else tf.cast(output, context.result.dtype)
        places = tf.cumsum(tf.cast(present, tf.int64))
        message = f"{self.function} must return one row for each row"
        with tf.control_dependencies(
            [tf.debugging.assert_equal(tf.shape(output, tf.int64)[0], tf.reduce_max(tf.pad(places, [[1, 0]])), message)]
        ):
            padded = tf.concat([tf.zeros([1, *output.shape[1:]], output.dtype), output], 0)
        values = tf.gather(padded, tf.where(present, places, 0))
        result = Values(
            values, tf.reshape(present, [-1] + [1] * (values.shape.rank - 1)) & tf.ones_like(values, tf.bool)
        )
        return {"float": result.floats, "string": result.strings}.get(context.result.type, lambda _: result)(values)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NONE if gaps == Gaps.OWN_ID else Gaps.ZERO


def _specs(x: Sequence[Kind]) -> tuple[tf.TensorSpec, ...]:
    shapes = ([None, *(None if size == -1 else size for size in kind.shape)] for kind in x)
    return tuple(tf.TensorSpec(shape, STORAGE[kind.type].dtype) for kind, shape in zip(x, shapes, strict=True))


def _probe(spec: tf.TensorSpec, rows: list[int]) -> tf.Tensor:
    """Some of three made-up rows."""
    row = [size or 1 for size in spec.shape[1:]]
    numbers = tf.stack([tf.fill(row, (2, 1, 7)[place]) for place in rows])
    return tf.strings.as_string(numbers) if spec.dtype == tf.string else tf.cast(numbers, spec.dtype)


def forget_traces() -> None:
    """For a new job, as a file that a function reads may have changed."""
    _loaded.cache_clear()
    _traced.cache_clear()


@functools.lru_cache
def _loaded(code: UserCode) -> Any:
    return code.load()


@functools.lru_cache(maxsize=1024)
def _traced(code: UserCode, specs: tuple[Any, ...]) -> Any:
    """One trace serves `check`, each batch of a fit and the saved graph, so that all compute the same."""
    start_tensorflow(os.cpu_count() or 1)  # the trace starts TensorFlow, and then it is too late
    function = _loaded(code)
    try:
        return tf.function(function).get_concrete_function(*specs)
    except Exception as error:
        raise code.explain(error, "failed when it was traced") from error


def _state_of(code: UserCode) -> list[Any]:
    """The tables and variables of the function's module, which a saved graph must hold."""
    values = getattr(_loaded(code), "__globals__", {}).values()
    return [
        value
        for value in values
        if isinstance(value, tf.Variable | tf.Module | tf.saved_model.experimental.TrackableResource)
    ]
