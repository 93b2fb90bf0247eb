"""Several columns"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    DENSE,
    NUMBERS,
    Arithmetic,
    CombiningStep,
    Count,
    Gaps,
    KeepsUnits,
    StepError,
)
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Numbers
from tftflow.features.summaries.shapes import Covariance
from tftflow.graph.calendar import micros_of, seconds_of
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, both


class _Combining(Arithmetic, CombiningStep):
    layouts = DENSE

    def stand_in(self, x: Sequence[Values], fitted: Any, context: Context) -> Any:
        """The result for the values that a row has, and the stand-ins of those that it lacks."""
        if context.result.type == "string" or all(column.stand_in is None for column in x):
            return None
        return self.apply([column.imputed() for column in x], fitted, context).as_stand_in()


def _are_complete(x: Sequence[Kind]) -> bool:
    return all(kind.complete for kind in x)


class Stack(KeepsUnits, _Combining):
    """Joins the columns into one vector. Ids stay ids, with the largest cardinality."""

    name = "stack"

    def result(self, x: Sequence[Kind]) -> Kind:
        types = {kind.type for kind in x}
        if "string" in types and len(types) > 1:
            raise StepError("cannot mix text and numbers. Encode the text in a feature of its own")
        width = -1 if any(-1 in kind.shape for kind in x) else sum(kind.size for kind in x)
        joined = x[0].type if len(types) == 1 else "float" if "float" in types else "int"
        ids = joined == "int" and all(kind.ids or kind.type == "bool" for kind in x)
        return Kind(joined, (width,), ids=ids, least_ids=max(kind.least_ids for kind in x), complete=_are_complete(x))

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        def joined(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
            return tf.concat([tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])]) for tensor in tensors], axis=1)

        x = [one.narrowed(context.result) for one in x] if context.result.type == "int" else x  # times among ints
        mixed = len({one.values.dtype for one in x}) > 1
        values = joined([one.float64 if mixed else one.values for one in x])
        is_whole = all(one.present is None or one.coded for one in x)
        present = None if is_whole else joined([tf.ones_like(one.mask) if one.coded else one.mask for one in x])
        if not context.result.ids:
            return Values(values, present)
        cardinality, lowest_id = max(one.cardinality or 0 for one in x), min(one.lowest_id for one in x)
        return Values(values, present, (), cardinality, all(one.coded for one in x), lowest_id)

    def stand_in(self, x: Sequence[Values], fitted: None, context: Context) -> Any:
        if not all(isinstance(column.stand_in, np.ndarray) for column in x):
            return super().stand_in(x, fitted, context)
        return np.concatenate([np.broadcast_to(column.stand_in, column.values.shape[1:]).ravel() for column in x])

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NONE if gaps == Gaps.OWN_ID else super().gaps_after(x, gaps)


class Cross(_Combining):
    """Joins the values into one token, for a vocabulary or a hash. Missing if any is."""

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
        known = [replace(one, present=None) if one.coded else one for one in x]  # the id for missing crosses too
        joined = tf.strings.join([one.as_text().values for one in known], self.separator)
        return Values(joined, functools.reduce(both, [one.present for one in known])).strings(joined)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NONE if gaps == Gaps.OWN_ID else Gaps.ZERO


class Ratio(_Combining):
    """a / b. Missing when b is 0."""

    name = "ratio"
    types = NUMBERS

    def result(self, x: Sequence[Kind]) -> Kind:
        if len(x) != 2 or x[0].shape != x[1].shape:
            raise StepError("needs two columns of one shape: `from: [a, b]`")
        return Kind("float", x[0].shape)

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        a, b = x
        return Values(a.values, both(a.present, b.present)).floats(a.float64 / b.float64)


class Difference(Ratio):
    """a - b; seconds for timestamps."""

    name = "difference"

    def result(self, x: Sequence[Kind]) -> Kind:
        is_whole = all(kind.dtype == "int64" for kind in x)
        return Kind("int" if is_whole else "float", super().result(x).shape, complete=_are_complete(x))

    def apply(self, x: Sequence[Values], fitted: None, context: Context) -> Values:
        a, b = x
        if a.values.dtype == b.values.dtype == tf.int64:
            return Values(a.values - b.values, both(a.present, b.present))
        are_times = all(kind.type == "timestamp" for kind in context.kinds)
        result = seconds_of(micros_of(a.values) - micros_of(b.values)) if are_times else a.float64 - b.float64
        return Values(a.values, both(a.present, b.present)).floats(result)


class Pca(_Combining):
    """The vector times `tft.pca`'s matrix, without centring. Missing if any value is, so scale or `fill` first."""

    name = "pca"
    types = NUMBERS

    output_dim: Count

    def result(self, x: Sequence[Kind]) -> Kind:
        self._check_width(Stack().result(x).shape[0] or 0)
        return Kind("float", (self.output_dim,), complete=_are_complete(x), is_approximate=True)

    def summarize(self, x: Sequence[Values], context: Context) -> Covariance:
        return Covariance.of(context.sample(self._whole_rows(x, context), elementwise=True))

    def fit(self, summary: Covariance, context: Context) -> Numbers:
        context.warn_if_flat(summary)
        components = np.linalg.eigh(summary.products).eigenvectors[:, ::-1][:, : self.output_dim].copy()
        context.record(components=components)
        return Numbers(values=components)

    def apply(self, x: Sequence[Values], fitted: Numbers, context: Context) -> Values:
        rows = self._whole_rows(x, context)
        projected = tf.matmul(tf.where(rows.present, rows.float64, 0), fitted.values)
        return Values(projected, tf.tile(rows.present[:, :1], [1, self.output_dim])).floats(projected)

    def _whole_rows(self, x: Sequence[Values], context: Context) -> Values:
        stacked = Stack().apply(x, None, context)
        self._check_width(stacked.values.shape[1])
        return Values(stacked.values, tf.reduce_all(stacked.mask, axis=1, keepdims=True) & stacked.mask)

    def _check_width(self, width: int) -> None:
        if 0 <= width < self.output_dim:
            raise StepError(f"cannot make {self.output_dim} components from {width} values. Lower output_dim")
