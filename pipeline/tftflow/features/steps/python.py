"""Your own function: this step calls TensorFlow code of yours on a feature's columns."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from tftflow.columns.kinds import STORAGE, Kind
from tftflow.config.settings import ColumnType
from tftflow.features.steps.base import DENSE, CombiningStep, Gaps, Names, Role, StepError
from tftflow.features.steps.context import Context
from tftflow.graph.tensors import batch_dependent, start_tensorflow, tf
from tftflow.graph.values import Values, both
from tftflow.user_code.code import UserCode

_PROBE_VALUES = (2, 1, 7)  # of three made-up rows


class Python(CombiningStep[None, None]):
    """Calls a [function](user-code.md#one-step) given as `file.py:name`, with a tensor for each column. It sees only
    the rows that have all of their values; the others are missing.

    >>> with open("my_steps.py", "w") as file:
    ...     print("def double(x): return 2 * x", file=file)
    >>> rows = pd.DataFrame({"x": [1, 4, None]})
    >>> features = {"x": [{"python": "my_steps.py:double"}, "keep_missing"]}
    >>> tftflow.preview({"features": features}, input=rows)
         x
    0  2.0
    1  8.0
    2  NaN
    """

    name = "python"
    layouts = DENSE

    function: Annotated[str, Field(pattern=r"^.+\.py:\w+$"), Names("code")]

    def traced(self, x: Sequence[Kind], code: UserCode) -> tuple[tf.Graph, list[Any]]:
        """Returns the function's graph, and the lookup tables that its module holds."""
        graph = _traced(code, _specs(x)).graph
        return graph, [resource for resource in _state_of(code) if hasattr(resource, "resource_handle")]

    def result_with(self, x: Sequence[Kind], named: Mapping[Role, Any]) -> Kind:
        specs = _specs(x)
        function = _traced(named["code"], specs)
        output = function.structured_outputs
        if not isinstance(output, tf.Tensor) or not (output.dtype in (tf.bool, tf.string) or output.dtype.is_numeric):
            raise StepError(f"must return one dense tensor of numbers, bools or text, and returned {output!r:.100}")
        if not output.shape.rank or output.shape[0] is not None:
            raise StepError(f"must return one row for each row, in a known shape, and returned {output.shape}")
        if batch_dependent(function.graph, lambda rows: {"": function(*(_probe(spec, rows) for spec in specs))}):
            raise StepError(
                "gives a result that depends on the other rows of a batch, which serving makes otherwise than the job. "
                "Put a fitted step before or after it instead"
            )
        shape = tuple(-1 if size is None else size for size in output.shape[1:])
        if -1 in shape and not any(-1 in kind.shape for kind in x):
            raise StepError(f"returned the shape {output.shape}. Fix all but its first size, with tf.ensure_shape")
        return Kind(_column_type(output.dtype), shape)

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        is_whole_row = _whole_rows(x)
        output = self._call(x, is_whole_row, context)
        values = self._back_in_rows(output, is_whole_row)
        present = tf.reshape(is_whole_row, [-1] + [1] * (values.shape.rank - 1)) & tf.ones_like(values, tf.bool)
        result = Values(values, present)
        if context.result.type == "float":
            return result.floats(values)
        if context.result.type == "string":
            return result.strings(values)
        return result

    def _call(self, x: Sequence[Values], is_whole_row: tf.Tensor, context: Context) -> tf.Tensor:
        """Calls the function on the rows that have all of their values, each column in its stored type."""
        code = context.borrowed
        inputs = [
            tf.cast(column.narrowed(kind).values, STORAGE[kind.type].dtype)
            for column, kind in zip(x, context.kinds, strict=True)
        ]
        function = _traced(code, tuple(tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in inputs))
        if context.scope.tables.folder:  # This graph will be saved.
            context.scope.tables.trackables += _state_of(code)
        output = function(*(tf.boolean_mask(tensor, is_whole_row) for tensor in inputs))
        return output if output.dtype == tf.string else tf.cast(output, context.result.dtype)

    def _back_in_rows(self, output: tf.Tensor, is_whole_row: tf.Tensor) -> tf.Tensor:
        """Spreads the function's output over all rows of the batch, with zeros for those that it did not see."""
        row_numbers = tf.cumsum(tf.cast(is_whole_row, tf.int64))  # from 1, among the rows that it saw
        has_all_rows = tf.debugging.assert_equal(
            tf.shape(output, tf.int64)[0],
            tf.reduce_max(tf.pad(row_numbers, [[1, 0]])),
            f"{self.function} must return one row for each row",
        )
        with tf.control_dependencies([has_all_rows]):
            after_zeros = tf.concat([tf.zeros([1, *output.shape[1:]], output.dtype), output], 0)
        return tf.gather(after_zeros, tf.where(is_whole_row, row_numbers, 0))

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NONE if gaps == Gaps.OWN_ID else Gaps.ZERO


def _whole_rows(x: Sequence[Values]) -> tf.Tensor:
    """Returns a mask of the rows that have all of their values. A gap with an id of its own counts as a value."""
    masks = [column.present for column in x if column.present is not None and not column.gaps_have_ids]
    by_row = [tf.reduce_all(mask, list(range(1, mask.shape.rank))) for mask in masks]
    return functools.reduce(both, by_row, tf.ones([x[0].rows()], tf.bool))


def _column_type(dtype: tf.DType) -> ColumnType:
    if dtype == tf.bool:
        return "bool"
    if dtype == tf.string:
        return "string"
    return "int" if dtype.is_integer else "float"


def _specs(x: Sequence[Kind]) -> tuple[tf.TensorSpec, ...]:
    specs = []
    for kind in x:
        row_shape = [None if size == -1 else size for size in kind.shape]
        specs.append(tf.TensorSpec([None, *row_shape], STORAGE[kind.type].dtype))
    return tuple(specs)


def _probe(spec: tf.TensorSpec, rows: list[int]) -> tf.Tensor:
    """Returns a batch of those of the made-up rows that have these indices."""
    row_shape = [size or 1 for size in spec.shape[1:]]
    numbers = tf.stack([tf.fill(row_shape, _PROBE_VALUES[row]) for row in rows])
    return tf.strings.as_string(numbers) if spec.dtype == tf.string else tf.cast(numbers, spec.dtype)


def forget_traces() -> None:
    """Empties the caches for a new job, as a file that a function reads may have changed."""
    _loaded.cache_clear()
    _traced.cache_clear()


@functools.lru_cache
def _loaded(code: UserCode) -> Any:
    return code.load()


@functools.lru_cache(maxsize=1024)
def _traced(code: UserCode, specs: tuple[tf.TensorSpec, ...]) -> Any:
    """One trace serves `check`, each batch of a fit and the saved graph, so that all compute the same."""
    start_tensorflow(os.cpu_count() or 1)  # The trace would start TensorFlow, and then it is too late to set it up.
    function = _loaded(code)
    try:
        return tf.function(function).get_concrete_function(*specs)
    except Exception as error:
        raise code.explain(error, "failed when it was traced") from error


def _state_of(code: UserCode) -> list[Any]:
    """Returns the tables and variables of the function's module, which a saved graph must hold."""
    values = getattr(_loaded(code), "__globals__", {}).values()
    return [
        value
        for value in values
        if isinstance(value, tf.Variable | tf.Module | tf.saved_model.experimental.TrackableResource)
    ]
