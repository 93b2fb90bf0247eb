from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.steps.constants import warn_if_flat
from tftflow.steps.context import Context
from tftflow.steps.values import Values
from tftflow.summaries.quantiles import Distribution, Quantiles


def bucketize(
    x: Values, context: Context, num_buckets: int, epsilon: float | None, weights: str | None, elementwise: bool
) -> Values:
    epsilon = _epsilon(epsilon, num_buckets)
    analyzer = functools.partial(Quantiles.of, epsilon=epsilon)
    distributions = context.fit(analyzer, x, weights=weights, elementwise=elementwise).by_key[None]
    warn_if_flat(distributions, context)
    boundaries = context.once(lambda: np.stack([each.boundaries(num_buckets, epsilon) for each in distributions]))
    context.record(boundaries=boundaries if len(boundaries) > 1 else boundaries[0])
    _warn_if_fewer(context, distributions, boundaries)
    by_position = tf.transpose(tf.reshape(x.values, [-1, len(boundaries)]))
    return _buckets(x, context, tf.transpose(_search(boundaries, by_position)), num_buckets)


def bucketize_per_key(
    x: Values, context: Context, num_buckets: int, key: str, epsilon: float | None, weights: str | None
) -> Values:
    epsilon = _epsilon(epsilon, num_buckets)
    by_key = context.fit(functools.partial(Quantiles.of, epsilon=epsilon), x, key, weights).by_key
    names = sorted(name for name in by_key if name is not None)
    distributions = [by_key[name][0] for name in names]
    context.warn_if_flat(bool(names), varies=True)
    unseen = np.zeros(num_buckets - 1, x.values.dtype.as_numpy_dtype)
    boundaries = context.once(lambda: np.stack([*(d.boundaries(num_buckets, epsilon) for d in distributions), unseen]))
    keys = pa.array(names, pa.large_binary())
    context.record(key_count=len(keys), keys=keys, boundaries=boundaries[:-1])
    _warn_if_fewer(context, distributions, boundaries[:-1])
    places = context.key_index(x, key, keys)
    own, values = tf.gather(boundaries, places), tf.reshape(x.values, [-1, math.prod(x.values.shape[1:])])
    # Here TFT moves a repeated boundary, and all after it, a little up, so a value equal to one of those is below it.
    unmoved = np.cumprod(boundaries[:, 1:] != boundaries[:, :-1], axis=1).sum(axis=1, keepdims=True) + 1
    found = tf.minimum(_search(own, values), tf.maximum(_search(own, values, "left"), tf.gather(unmoved, places)))
    return _buckets(x, context, tf.where(places[:, None] < len(keys), found, -1), num_buckets, lowest_id=-1)


def apply_buckets(x: Values, context: Context, bucket_boundaries: list[float]) -> Values:
    values, [boundaries] = x.beside(bucket_boundaries)
    return _buckets(x, context, _search(boundaries[None], tf.reshape(values, [1, -1])), len(boundaries) + 1)


def apply_buckets_with_interpolation(x: Values, context: Context, bucket_boundaries: list[float]) -> Values:
    import tensorflow_transform as tft

    values, [boundaries] = x.beside(bucket_boundaries)
    above_first = Values(values).minus(boundaries[0])
    rises = boundaries[None] - boundaries[:1].astype(boundaries.dtype if values.dtype == tf.int64 else np.float64)
    scaled = tft.apply_buckets_with_interpolation(tf.where(x.mask, above_first, 0), rises.astype(np.float64))
    return x.floats(tf.ensure_shape(scaled, values.shape))


def _epsilon(given: float | None, num_buckets: int) -> float:
    """The sketch reserves memory in proportion to 1 / epsilon, however few the values are."""
    return max(given or min(1 / num_buckets, 0.01), 1e-6)


def _search(boundaries: Any, values: tf.Tensor, side: str = "right") -> tf.Tensor:
    if boundaries.shape[-1] == 0:
        return tf.zeros_like(values, tf.int64)
    return tf.searchsorted(boundaries, values, side=side, out_type=tf.int64)


def _buckets(x: Values, context: Context, ids: tf.Tensor, count: int, lowest_id: int = 0) -> Values:
    """Where a value can be missing, there is one extra last bucket for it."""
    ids = tf.reshape(ids, [-1, *x.values.shape[1:]])
    if x.present is None:
        return x.ids(ids, count, lowest_id)
    if context.chain.is_label and context.kind.complete:
        return x.ids(tf.where(x.present, ids, -1), count, lowest_id)
    return x.ids(tf.where(x.present, ids, count), count + 1, lowest_id)


def _warn_if_fewer(context: Context, distributions: Sequence[Distribution], boundaries: np.ndarray) -> None:
    asked = boundaries.shape[1] + 1
    used = [
        len(np.unique(row)) + 1 if each.shift else len(np.unique(np.searchsorted(row, each.values, "right")))
        for each, row in zip(distributions, boundaries, strict=True)
        if not each.is_empty
    ]
    if min(used, default=asked) < asked:
        context.warn(f"fills fewer buckets than asked for, {min(used)} of {asked}: it has too many equal values.")
