"""Buckets: these steps place a number among boundaries. Where they give ids, a gap gets one extra last bucket."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    NUMBERS,
    ColumnStep,
    FittedT,
    Float32,
    Gaps,
    Int64,
    Key,
    StandIn,
    StepError,
    SummaryT,
    Weights,
    check_elementwise,
    floats,
)
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Numbers, NumbersByToken
from tftflow.features.summaries.keyed_quantiles import KeyedQuantiles
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values


def _bucket_kind(x: Kind, count: int) -> Kind:
    least_ids = count if x.complete else count + 1
    return Kind("int", x.shape, ids=True, least_ids=least_ids, complete=x.complete)


def _search_sorted(boundaries: np.ndarray | tf.Tensor, values: tf.Tensor, side: str = "right") -> tf.Tensor:
    """Works like tf.searchsorted, but also takes rows without any boundary."""
    if boundaries.shape[-1] == 0:
        return tf.zeros_like(values, tf.int64)
    return tf.searchsorted(boundaries, values, side=side, out_type=tf.int64)


def _as_buckets(x: Values, context: Context, ids: tf.Tensor, count: int, lowest_id: int = 0) -> Values:
    """Returns the ids in the shape of x. Where a value can be missing, there is one extra last bucket for it."""
    ids = tf.reshape(ids, [-1, *x.values.shape[1:]])
    if x.present is None:
        return x.ids(ids, count, lowest_id)
    if context.is_label and context.kind.complete:  # No written row lacks this label, so a gap is no class.
        return x.ids(tf.where(x.present, ids, -1), count, lowest_id)
    return x.ids(tf.where(x.present, ids, count), count + 1, lowest_id)


class _QuantileBuckets(ColumnStep[SummaryT, FittedT]):
    """A step that fits its boundaries, so that each bucket gets about as many values."""

    types = NUMBERS

    num_buckets: Annotated[int, Field(ge=1, le=1_000_000)]
    epsilon: Annotated[float, Field(gt=0, lt=1)] | None = None
    weights: Weights = None

    @property
    def rank_error(self) -> float:
        """`epsilon` or its default. It has a lower limit, as a sketch's memory is in proportion to 1 / epsilon."""
        return max(self.epsilon or min(1 / self.num_buckets, 0.01), 1e-6)

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Kind) -> Kind:
        return _bucket_kind(x, self.num_buckets)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.OWN_ID

    def _warn_if_unfilled(self, filled: int, context: Context) -> None:
        if filled < self.num_buckets:
            context.warn(
                f"fills fewer buckets than asked for, {filled} of {self.num_buckets}: it has too many equal values."
            )


class Bucketize(_QuantileBuckets[Quantiles, Numbers]):
    """Gives the number of the value's quantile bucket, from 0.

    >>> rows = pd.DataFrame({"x": [1, 2, 30, 40, None]})
    >>> features = {"x": [{"bucketize": 2}]}
    >>> tftflow.preview({"features": features}, input=rows)
       x
    0  0
    1  0
    2  1
    3  1
    4  2
    """

    name = "bucketize"

    elementwise: bool = False

    def result(self, x: Kind) -> Kind:
        if self.elementwise:
            check_elementwise(x)
        return super().result(x)

    def summarize(self, x: Values, context: Context) -> Quantiles:
        return Quantiles.of(context.sample(x, elementwise=self.elementwise), self.rank_error)

    def fit(self, summary: Quantiles, context: Context) -> Numbers:
        context.warn_if_flat(summary)
        boundaries, filled = summary.boundaries(self.num_buckets, self.rank_error)
        self._warn_if_unfilled(filled, context)
        context.record(boundaries=boundaries if len(boundaries) > 1 else boundaries[0])
        return Numbers(values=boundaries)

    def apply(self, x: Values, fitted: Numbers, context: Context) -> Values:
        by_position = tf.transpose(tf.reshape(x.values, [-1, len(fitted.values)]))
        ids = tf.transpose(_search_sorted(fitted.values, by_position))
        return _as_buckets(x, context, ids, self.num_buckets)


class BucketizePerKey(_QuantileBuckets[KeyedQuantiles, NumbersByToken]):
    """Gives the number of the value's quantile bucket within its key. An unseen key gets -1.

    >>> rows = pd.DataFrame({"x": [1, 3, 10, 30], "shop": ["a", "a", "b", "b"]})
    >>> features = {"x": [{"bucketize_per_key": {"key": "shop", "num_buckets": 2}}]}
    >>> tftflow.preview({"features": features, "keep": ["shop"]}, input=rows)
       x shop
    0  0    a
    1  1    a
    2  0    b
    3  1    b
    """

    name = "bucketize_per_key"

    key: Key

    @property
    def observes_rows(self) -> bool:
        return True

    def summarize(self, x: Values, context: Context) -> KeyedQuantiles:
        return KeyedQuantiles.of(context.sample(x), self.rank_error)

    def fit(self, summary: KeyedQuantiles, context: Context) -> NumbersByToken:
        context.warn_if_flat(summary)
        keys, boundaries, filled = summary.boundaries(self.num_buckets, self.rank_error)
        self._warn_if_unfilled(filled, context)
        context.record(key_count=len(keys), keys=keys, boundaries=boundaries)
        return NumbersByToken(tokens=keys, values=np.pad(boundaries, [(0, 1), (0, 0)]))

    def apply(self, x: Values, fitted: NumbersByToken, context: Context) -> Values:
        by_key = fitted.values.astype(x.values.dtype.as_numpy_dtype)
        key_indices = context.key_index(x, fitted.tokens)
        boundaries = tf.gather(by_key, key_indices)
        values = tf.reshape(x.values, [-1, math.prod(x.values.shape[1:])])

        # TFT moves a repeated boundary, and all after it, a little up, so a value equal to one of those is below it.
        # The product of the comparisons is 1 up to the first repeat, so its sum counts the boundaries before that.
        unmoved_count = np.cumprod(by_key[:, 1:] != by_key[:, :-1], axis=1).sum(axis=1, keepdims=True) + 1
        at_or_below = _search_sorted(boundaries, values)
        below = _search_sorted(boundaries, values, "left")
        ids = tf.minimum(at_or_below, tf.maximum(below, tf.gather(unmoved_count, key_indices)))

        ids = tf.where(key_indices[:, None] < len(fitted.tokens), ids, -1)
        return _as_buckets(x, context, ids, self.num_buckets, lowest_id=-1)


def _only_row(value: Any) -> Any:
    """Takes the boundaries out of a matrix of one row, which is how TFT writes them."""
    is_one_row = isinstance(value, list) and len(value) == 1 and isinstance(value[0], list)
    return value[0] if is_one_row else value


class _GivenBoundaries(ColumnStep[None, None]):
    """A step whose boundaries are in the config."""

    types = NUMBERS

    bucket_boundaries: Annotated[list[Int64 | Float32], Field(min_length=1), BeforeValidator(_only_row)]

    def _check_order(self) -> None:
        if self.bucket_boundaries != sorted(self.bucket_boundaries):
            raise StepError("needs bucket_boundaries in rising order")


class ApplyBuckets(_GivenBoundaries):
    """Counts the boundaries that are at or below x.

    >>> rows = pd.DataFrame({"age": [5, 18, 70, None]})
    >>> features = {"age": [{"apply_buckets": [18, 65]}]}
    >>> tftflow.preview({"features": features}, input=rows)
       age
    0    0
    1    1
    2    2
    3    3
    """

    name = "apply_buckets"

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Kind) -> Kind:
        self._check_order()
        return _bucket_kind(x, len(self.bucket_boundaries) + 1)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        values, [boundaries] = x.beside(self.bucket_boundaries)
        ids = _search_sorted(boundaries[None], tf.reshape(values, [1, -1]))
        return _as_buckets(x, context, ids, len(boundaries) + 1)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.OWN_ID


class ApplyBucketsWithInterpolation(_GivenBoundaries):
    """Gives the place of x among the boundaries, from 0 to 1. A gap is written as 0.5.

    >>> rows = pd.DataFrame({"x": [0, 5, 55, 200]})
    >>> features = {"x": [{"apply_buckets_with_interpolation": [0, 10, 100]}]}
    >>> tftflow.preview({"features": features}, input=rows)
          x
    0  0.00
    1  0.25
    2  0.75
    3  1.00
    """

    name = "apply_buckets_with_interpolation"

    def result(self, x: Kind) -> Kind:
        self._check_order()
        return replace(floats(x), is_approximate=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        import tensorflow_transform as tft

        # Values and boundaries are measured from the first boundary, so that large integers lose no digits.
        values, [boundaries] = x.beside(self.bucket_boundaries)
        distances = Values(values).minus(boundaries[0])
        first = boundaries[:1] if values.dtype == tf.int64 else boundaries[:1].astype(np.float64)
        boundary_distances = (boundaries[None] - first).astype(np.float64)
        scaled = tft.apply_buckets_with_interpolation(tf.where(x.mask, distances, 0), boundary_distances)
        return x.floats(tf.ensure_shape(scaled, values.shape))

    def stand_in(self, x: Values, fitted: None, context: Context) -> StandIn:
        return np.array(0.5)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN
