from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.steps.context import Context
from tftflow.steps.values import Values, both
from tftflow.summaries.shapes import Covariance


def stack(columns: Sequence[Values], context: Context) -> Values:
    def joined(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])]) for tensor in tensors], axis=1)

    mixed = len({x.values.dtype for x in columns}) > 1
    values = joined([x.float64 if mixed else x.values for x in columns])
    is_whole = all(x.present is None or x.coded for x in columns)
    present = None if is_whole else joined([tf.ones_like(x.mask) if x.coded else x.mask for x in columns])
    if not context.result_kind.ids:
        return Values(values, present)
    cardinality, lowest_id = max(x.cardinality or 0 for x in columns), min(x.lowest_id for x in columns)
    return Values(values, present, (), cardinality, all(x.coded for x in columns), lowest_id)


def cross(columns: Sequence[Values], context: Context, separator: str) -> Values:
    known = [replace(x, present=None) if x.coded else x for x in columns]  # a missing value's id crosses like any other
    joined = tf.strings.join([x.as_text().values for x in known], separator)
    return Values(joined, functools.reduce(both, [x.present for x in known])).strings(joined)


def ratio(columns: Sequence[Values], context: Context) -> Values:
    a, b = columns
    return Values(a.values, both(a.present, b.present)).floats(a.float64 / b.float64)


def difference(columns: Sequence[Values], context: Context) -> Values:
    a, b = columns
    present = both(a.present, b.present)
    if a.values.dtype == b.values.dtype == tf.int64:
        return Values(a.values - b.values, present)
    return Values(a.values, present).floats(a.float64 - b.float64)


def pca(columns: Sequence[Values], context: Context, output_dim: int) -> Values:
    x = stack(columns, context)
    if output_dim > x.values.shape[1]:
        raise TftflowError(f"pca in {context.chain.name!r} has only {x.values.shape[1]} values. Lower output_dim.")
    complete = tf.reduce_all(x.mask, axis=1, keepdims=True)
    x = Values(x.values, complete & x.mask)
    covariance = context.fit(Covariance.of, x, elementwise=True)
    context.warn_if_flat(covariance.count > 0, covariance.products.any())
    components = context.once(lambda: np.linalg.eigh(covariance.products).eigenvectors[:, ::-1][:, :output_dim].copy())
    context.record(components=components)
    projected = tf.matmul(tf.where(complete, x.float64, 0), components)
    return Values(projected, tf.tile(complete, [1, output_dim])).floats(projected)
