"""Several columns: these steps make one result of all the columns in a feature's `from`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tftflow.columns.kinds import Kind
from tftflow.config.settings import ColumnType
from tftflow.features.steps.base import (
    DENSE,
    NUMBERS,
    CombiningStep,
    Count,
    FittedT,
    Gaps,
    KeepsUnits,
    StandIn,
    StepError,
    SummaryT,
)
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Numbers
from tftflow.features.summaries.shapes import Covariance
from tftflow.graph.calendar import micros_of, seconds_of
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, both


class _Arithmetic(CombiningStep[SummaryT, FittedT]):
    """A step on dense columns that computes its stand-ins from theirs."""

    layouts = DENSE

    def stand_in(self, x: Sequence[Values], fitted: FittedT, context: Context) -> StandIn:
        """Returns the result for the values that a row has, and the stand-ins of those that it lacks."""
        if context.result.type == "string" or all(column.stand_in is None for column in x):
            return None
        return self.apply([column.imputed() for column in x], fitted, context).as_stand_in()

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return gaps.after_arithmetic()


def _are_complete(x: Sequence[Kind]) -> bool:
    return all(kind.complete for kind in x)


class Stack(KeepsUnits, _Arithmetic[None, None]):
    """Joins the columns into one vector. Ids stay ids, with the largest cardinality.

    >>> rows = pd.DataFrame({"a": [1, 2], "b": [10, 20]})
    >>> features = {"x": {"from": ["a", "b"], "steps": ["stack"]}}
    >>> tftflow.preview({"features": features}, input=rows)
             x
    0  [1, 10]
    1  [2, 20]
    """

    name = "stack"

    def result(self, x: Sequence[Kind]) -> Kind:
        common_type = _common_type(x)
        return Kind(
            common_type,
            (_stacked_width(x),),
            ids=common_type == "int" and all(kind.ids or kind.type == "bool" for kind in x),
            least_ids=max(kind.least_ids for kind in x),
            complete=_are_complete(x),
        )

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        if context.result.type == "int":  # Times among ints become whole seconds.
            x = [column.narrowed(context.result) for column in x]
        stacked = _stacked(x)
        if not context.result.ids:
            return stacked
        return replace(
            stacked,
            cardinality=max(column.cardinality or 0 for column in x),
            gaps_have_ids=all(column.gaps_have_ids for column in x),
            lowest_id=min(column.lowest_id for column in x),
        )

    def stand_in(self, x: Sequence[Values], fitted: None, context: Context) -> StandIn:
        if not all(isinstance(column.stand_in, np.ndarray) for column in x):
            return super().stand_in(x, fitted, context)
        return np.concatenate([np.broadcast_to(column.stand_in, column.values.shape[1:]).ravel() for column in x])

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NONE if gaps == Gaps.OWN_ID else gaps.after_arithmetic()


def _common_type(x: Sequence[Kind]) -> ColumnType:
    types = {kind.type for kind in x}
    if len(types) == 1:
        return x[0].type
    if "string" in types:
        raise StepError("cannot mix text and numbers. Encode the text in a feature of its own")
    return "float" if "float" in types else "int"


def _stacked_width(x: Sequence[Kind]) -> int:
    """Returns how many values the columns have together, or -1 where only the fit will tell."""
    return -1 if any(-1 in kind.shape for kind in x) else sum(kind.size for kind in x)


def _stacked(x: Sequence[Values]) -> Values:
    """Puts the columns side by side in one matrix. A gap that has an id of its own counts as present."""

    def side_by_side(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])]) for tensor in tensors], axis=1)

    dtypes_differ = len({column.values.dtype for column in x}) > 1
    values = side_by_side([column.float64 if dtypes_differ else column.values for column in x])
    if all(column.present is None or column.gaps_have_ids for column in x):
        return Values(values)
    return Values(
        values, side_by_side([tf.ones_like(column.mask) if column.gaps_have_ids else column.mask for column in x])
    )


class Cross(CombiningStep[None, None]):
    """Joins the values into one token, for a vocabulary or a hash. It is missing if any value is.

    >>> rows = pd.DataFrame({"pet": ["dog", "cat"], "age": [3, 5]})
    >>> features = {"x": {"from": ["pet", "age"], "steps": ["cross"]}}
    >>> tftflow.preview({"features": features}, input=rows)
             x
    0  dog_X_3
    1  cat_X_5
    """

    name = "cross"
    layouts = ("scalar",)

    separator: str = "_X_"

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Sequence[Kind]) -> Kind:
        if len(x) < 2:
            raise StepError("needs two columns or more: `from: [a, b]`")
        return Kind("string", complete=_are_complete(x))

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        # A gap that has an id of its own is crossed like any other id.
        columns = [replace(column, present=None) if column.gaps_have_ids else column for column in x]
        joined = tf.strings.join([column.as_text().values for column in columns], self.separator)
        present = functools.reduce(both, [column.present for column in columns])
        return Values(joined, present).strings(joined)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NONE if gaps == Gaps.OWN_ID else Gaps.ZERO


def _check_pair(x: Sequence[Kind]) -> None:
    if len(x) != 2 or x[0].shape != x[1].shape:
        raise StepError("needs two columns of one shape: `from: [a, b]`")


class Ratio(_Arithmetic[None, None]):
    """Computes a / b, which is missing when b is 0.

    >>> rows = pd.DataFrame({"a": [6, 1, 5], "b": [3, 2, 0]})
    >>> features = {"x": {"from": ["a", "b"], "steps": ["ratio", "keep_missing"]}}
    >>> tftflow.preview({"features": features}, input=rows)
         x
    0  2.0
    1  0.5
    2  NaN
    """

    name = "ratio"
    types = NUMBERS

    def result(self, x: Sequence[Kind]) -> Kind:
        _check_pair(x)
        return Kind("float", x[0].shape)

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        a, b = x
        return Values(a.values, both(a.present, b.present)).floats(a.float64 / b.float64)


class Difference(_Arithmetic[None, None]):
    """Computes a - b, which for timestamps is in seconds.

    >>> rows = pd.DataFrame({"a": [6, 1], "b": [4, 2]})
    >>> features = {"x": {"from": ["a", "b"], "steps": ["difference"]}}
    >>> tftflow.preview({"features": features}, input=rows)
       x
    0  2
    1 -1
    """

    name = "difference"
    types = NUMBERS

    def result(self, x: Sequence[Kind]) -> Kind:
        _check_pair(x)
        is_whole = all(kind.dtype == "int64" for kind in x)
        return Kind("int" if is_whole else "float", x[0].shape, complete=_are_complete(x))

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        a, b = x
        present = both(a.present, b.present)
        if a.values.dtype == b.values.dtype == tf.int64:
            return Values(a.values - b.values, present)
        if all(kind.type == "timestamp" for kind in context.kinds):  # Whole microseconds subtract exactly.
            difference = seconds_of(micros_of(a.values) - micros_of(b.values))
        else:
            difference = a.float64 - b.float64
        return Values(a.values, present).floats(difference)


class Pca(_Arithmetic[Covariance, Numbers]):
    """Multiplies the vector by `tft.pca`'s matrix, without centring. The result is missing if any value is, so scale
    or `fill` first.

    >>> rows = pd.DataFrame({"a": [0, 3, 6], "b": [0, 4, 8]})  # These points lie on a line, 5 apart.
    >>> features = {"x": {"from": ["a", "b"], "steps": [{"pca": 1}]}}
    >>> tftflow.preview({"features": features}, input=rows)
            x
    0   [0.0]
    1   [5.0]
    2  [10.0]
    """

    name = "pca"
    types = NUMBERS

    output_dim: Count

    def result(self, x: Sequence[Kind]) -> Kind:
        self._check_width(_stacked_width(x))
        return Kind("float", (self.output_dim,), complete=_are_complete(x), is_approximate=True)

    def summarize(self, x: Sequence[Values], context: Context) -> Covariance:
        return Covariance.of(context.sample(self._whole_rows(x), elementwise=True))

    def fit(self, summary: Covariance, context: Context) -> Numbers:
        context.warn_if_flat(summary)
        largest_first = np.linalg.eigh(summary.products).eigenvectors[:, ::-1]
        components = largest_first[:, : self.output_dim].copy()
        context.record(components=components)
        return Numbers(values=components)

    def apply(self, x: Sequence[Values], fitted: Numbers, context: Context) -> Values:
        rows = self._whole_rows(x)
        projected = tf.matmul(tf.where(rows.present, rows.float64, 0), fitted.values)
        present = tf.tile(rows.present[:, :1], [1, self.output_dim])
        return Values(projected, present).floats(projected)

    def _whole_rows(self, x: Sequence[Values]) -> Values:
        """Stacks the columns, and makes all of a row missing if any of its values is."""
        stacked = _stacked(x)
        self._check_width(stacked.values.shape[1])
        return Values(stacked.values, tf.reduce_all(stacked.mask, axis=1, keepdims=True) & stacked.mask)

    def _check_width(self, width: int) -> None:
        if 0 <= width < self.output_dim:
            raise StepError(f"cannot make {self.output_dim} components from {width} values. Lower output_dim")
