"""Buckets"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    NUMBERS,
    Float32,
    Gaps,
    Int64,
    Key,
    Numbering,
    StepError,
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


def _one_row(value: Any) -> Any:
    """TFT writes boundaries as a matrix of one row; take that too."""
    return value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list) else value


def _bucket_kind(x: Kind, count: int) -> Kind:
    return Kind("int", x.shape, ids=True, least_ids=count + (not x.complete), complete=x.complete)


def _search(boundaries: Any, values: tf.Tensor, side: str = "right") -> tf.Tensor:
    if boundaries.shape[-1] == 0:
        return tf.zeros_like(values, tf.int64)
    return tf.searchsorted(boundaries, values, side=side, out_type=tf.int64)


def _buckets(x: Values, context: Context, ids: tf.Tensor, count: int, lowest_id: int = 0) -> Values:
    """Where a value can be missing, there is one extra last bucket for it."""
    ids = tf.reshape(ids, [-1, *x.values.shape[1:]])
    if x.present is None:
        return x.ids(ids, count, lowest_id)
    if context.is_label and context.kind.complete:
        return x.ids(tf.where(x.present, ids, -1), count, lowest_id)
    return x.ids(tf.where(x.present, ids, count), count + 1, lowest_id)


class _QuantileBuckets(Numbering):
    types = NUMBERS

    num_buckets: Annotated[int, Field(ge=1, le=1_000_000)]
    epsilon: Annotated[float, Field(gt=0, lt=1)] | None = None
    weights: Weights = None

    @property
    def rank_error(self) -> float:
        """A sketch's memory is in proportion to 1 / epsilon."""
        return max(self.epsilon or min(1 / self.num_buckets, 0.01), 1e-6)

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Kind) -> Kind:
        return _bucket_kind(x, self.num_buckets)

    def _warn_if_unfilled(self, fewest: int, context: Context) -> None:
        if fewest < self.num_buckets:
            context.warn(
                f"fills fewer buckets than asked for, {fewest} of {self.num_buckets}: it has too many equal values."
            )


class Bucketize(_QuantileBuckets):
    """The number of the value's quantile bucket, from 0."""

    name = "bucketize"

    elementwise: bool = False

    def result(self, x: Kind) -> Kind:
        check_elementwise(x, self.elementwise)
        return super().result(x)

    def summarize(self, x: Values, context: Context) -> Quantiles:
        return Quantiles.of(context.sample(x, self.elementwise), self.rank_error)

    def fit(self, summary: Quantiles, context: Context) -> Numbers:
        context.warn_if_flat(summary)
        boundaries, fewest = summary.boundaries(self.num_buckets, self.rank_error)
        self._warn_if_unfilled(fewest, context)
        context.record(boundaries=boundaries if len(boundaries) > 1 else boundaries[0])
        return Numbers(values=boundaries)

    def apply(self, x: Values, fitted: Numbers, context: Context) -> Values:
        by_position = tf.transpose(tf.reshape(x.values, [-1, len(fitted.values)]))
        return _buckets(x, context, tf.transpose(_search(fitted.values, by_position)), self.num_buckets)


class BucketizePerKey(_QuantileBuckets):
    """The same within each key. An unseen key gets -1."""

    name = "bucketize_per_key"

    key: Key

    @property
    def observes_rows(self) -> bool:
        return True

    def summarize(self, x: Values, context: Context) -> KeyedQuantiles:
        return KeyedQuantiles.of(context.sample(x), self.rank_error)

    def fit(self, summary: KeyedQuantiles, context: Context) -> NumbersByToken:
        context.warn_if_flat(summary)
        keys, boundaries, fewest = summary.boundaries(self.num_buckets, self.rank_error)
        self._warn_if_unfilled(fewest, context)
        context.record(key_count=len(keys), keys=keys, boundaries=boundaries)
        return NumbersByToken(tokens=keys, values=np.pad(boundaries, [(0, 1), (0, 0)]))

    def apply(self, x: Values, fitted: NumbersByToken, context: Context) -> Values:
        boundaries, places = fitted.values.astype(x.values.dtype.as_numpy_dtype), context.key_index(x, fitted.tokens)
        own, values = tf.gather(boundaries, places), tf.reshape(x.values, [-1, math.prod(x.values.shape[1:])])
        # TFT moves a repeated boundary, and all after it, a little up, so a value equal to one of those is below it.
        unmoved = np.cumprod(boundaries[:, 1:] != boundaries[:, :-1], axis=1).sum(axis=1, keepdims=True) + 1
        found = tf.minimum(_search(own, values), tf.maximum(_search(own, values, "left"), tf.gather(unmoved, places)))
        ids = tf.where(places[:, None] < len(fitted.tokens), found, -1)
        return _buckets(x, context, ids, self.num_buckets, lowest_id=-1)


class ApplyBuckets(Numbering):
    """How many of the boundaries are at or below x."""

    name = "apply_buckets"
    types = NUMBERS

    bucket_boundaries: Annotated[list[Int64 | Float32], Field(min_length=1), BeforeValidator(_one_row)]

    def narrows(self, x: Kind) -> bool:
        return x.is_approximate

    def result(self, x: Kind) -> Kind:
        if self.bucket_boundaries != sorted(self.bucket_boundaries):
            raise StepError("needs bucket_boundaries in rising order")
        return _bucket_kind(x, len(self.bucket_boundaries) + 1)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        values, [boundaries] = x.beside(self.bucket_boundaries)
        return _buckets(x, context, _search(boundaries[None], tf.reshape(values, [1, -1])), len(boundaries) + 1)


class ApplyBucketsWithInterpolation(ApplyBuckets):
    """The place of x among the boundaries, from 0 to 1. A gap is written as 0.5."""

    name = "apply_buckets_with_interpolation"

    def narrows(self, x: Kind) -> bool:
        return False

    def result(self, x: Kind) -> Kind:
        return replace(floats(super().result(x)), is_approximate=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        import tensorflow_transform as tft

        values, [boundaries] = x.beside(self.bucket_boundaries)
        above_first = Values(values).minus(boundaries[0])
        rises = boundaries[None] - boundaries[:1].astype(boundaries.dtype if values.dtype == tf.int64 else np.float64)
        scaled = tft.apply_buckets_with_interpolation(tf.where(x.mask, above_first, 0), rises.astype(np.float64))
        return x.floats(tf.ensure_shape(scaled, values.shape))

    def stand_in(self, x: Values, fitted: None, context: Context) -> np.ndarray:
        return np.array(0.5)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN
