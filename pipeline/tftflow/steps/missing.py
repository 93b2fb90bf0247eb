from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.steps.constants import point, quantile, shaped, warn_if_flat
from tftflow.steps.context import Context
from tftflow.steps.rules import cell_value
from tftflow.steps.values import Values
from tftflow.summaries.moments import Moments
from tftflow.summaries.quantiles import Quantiles
from tftflow.summaries.vocabulary import VocabularySpec


def fill(x: Values, context: Context, statistic: str | None, value: Any) -> Values:
    if statistic is None:
        value = cell_value(value, context.kind.type)
    else:
        value = _statistic(x, context, statistic)
        context.record(value=value)
    values = x.values
    if values.dtype != tf.string:
        values, [value] = x.beside(value)
    if x.present is not None:
        values = tf.where(x.present, values, value)
    splits = x.splits
    if len(splits) == 1:
        empty = tf.cast(splits[0][1:] == splits[0][:-1], tf.int64)
        lists = tf.concat(
            [x.ragged(values), tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(empty)], value), empty)], 1
        )
        values, splits = lists.values, (lists.row_splits,)
    if values.dtype == tf.string and not value:
        return Values(values, None, splits).strings()
    return Values(values, None, splits)


def _statistic(x: Values, context: Context, statistic: str) -> Any:
    kind = context.kind
    per_position = kind.layout == "vector"
    if statistic == "mode":
        best = context.count(VocabularySpec(top_k=1, one_a_line=False), x)
        context.warn_if_flat(not best.is_empty, best.distinct > 1)
        token = b"" if best.is_empty else best.tokens[0].as_py()
        return token if kind.type == "string" else np.array(token or b"0").astype(x.values.dtype.as_numpy_dtype)
    if statistic == "median":
        distributions = context.fit(Quantiles.of, x, elementwise=per_position).by_key[None]
        warn_if_flat(distributions, context)
        return shaped(point(*quantile(distributions, 0.5), whole=kind.type == "timestamp"), context)
    moments = context.fit(Moments.of, x, elementwise=per_position)
    context.warn_if_flat(moments.count.any(), moments.squares.any())
    mean = point(moments.low, moments.offset, whole=kind.type == "timestamp")
    return shaped({"mean": mean, "min": moments.low, "max": moments.high}[statistic][0], context)


def is_missing(x: Values, context: Context) -> Values:
    if x.splits:
        splits = x.as_list().splits[0]
        return Values(tf.cast(splits[1:] == splits[:-1], tf.int64))
    return Values(tf.cast(~x.mask, tf.int64))
