from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tftflow.steps.constants import point, quantile, shaped, warn_if_flat
from tftflow.steps.context import Context
from tftflow.steps.tables import Asset
from tftflow.steps.values import EXACT_IN_FLOAT64, Values
from tftflow.summaries.base import spans
from tftflow.summaries.moments import Moments
from tftflow.summaries.quantiles import Quantiles
from tftflow.summaries.shapes import LMoments

Spread = Callable[[np.ndarray], Any]  # a [keys, width] table -> what each value of x gets from it


def scale_to_z_score(x: Values, context: Context, elementwise: bool, output_dtype: str | None) -> Values:
    return scale_to_z_score_per_key(x, context, None, elementwise, None, output_dtype)


def scale_to_z_score_per_key(
    x: Values,
    context: Context,
    key: str | None,
    elementwise: bool,
    key_vocabulary_filename: str | None,
    output_dtype: str | None,
) -> Values:
    moments = _moments(x, context, key, elementwise)
    mean, std = point(moments.low, moments.offset), np.sqrt(moments.variance)
    _record(context, moments, mean=mean, std=std)
    spread = _spread(x, context, key, moments, key_vocabulary_filename, (mean, moments.variance))
    return x.floats(_standardised(x, spread, moments.low, moments.offset, std))


def scale_to_0_1(x: Values, context: Context, elementwise: bool) -> Values:
    return scale_by_min_max_per_key(x, context, None, 0.0, 1.0, elementwise, None)


def scale_to_0_1_per_key(
    x: Values, context: Context, key: str, elementwise: bool, key_vocabulary_filename: str | None
) -> Values:
    return scale_by_min_max_per_key(x, context, key, 0.0, 1.0, elementwise, key_vocabulary_filename)


def scale_by_min_max(x: Values, context: Context, output_min: float, output_max: float, elementwise: bool) -> Values:
    return scale_by_min_max_per_key(x, context, None, output_min, output_max, elementwise, None)


def scale_by_min_max_per_key(
    x: Values,
    context: Context,
    key: str | None,
    output_min: float,
    output_max: float,
    elementwise: bool,
    key_vocabulary_filename: str | None,
) -> Values:
    moments = _moments(x, context, key, elementwise)
    _record(context, moments, min=moments.low, max=moments.high)
    spread = _spread(x, context, key, moments, key_vocabulary_filename, (-moments.low, moments.high))
    span = spans(moments.high, moments.low)
    scaled = _standardised(x, spread, moments.low, np.zeros_like(span), span)
    if key is not None or not span.all():
        scaled = tf.where(spread(span > 0), scaled, tf.sigmoid(x.float64))
    if (output_min, output_max) != (0, 1):
        scaled = scaled * (output_max - output_min) + output_min
    return x.floats(scaled)


def scale_robust(x: Values, context: Context, elementwise: bool) -> Values:
    distributions = context.fit(Quantiles.of, x, elementwise=elementwise).by_key[None]
    warn_if_flat(distributions, context)
    (low, above_low), (anchor, offset), (high, above_high) = (quantile(distributions, q) for q in (0.25, 0.5, 0.75))
    iqr = spans(high, low) + above_high - above_low
    context.record(median=shaped(point(anchor, offset), context), iqr=shaped(iqr, context))
    return x.floats(_standardised(x, lambda row: shaped(row, context), anchor, offset, iqr))


def scale_to_gaussian(x: Values, context: Context, elementwise: bool, output_dtype: str | None) -> Values:
    summary = context.fit(LMoments.of, x, elementwise=elementwise)
    from tensorflow_transform import gaussianization

    moments, (l2, l3, l4) = summary.moments, summary.values.T
    context.warn_if_flat(moments.count.any(), moments.squares.any())
    has_shape = (l2 > 0) & (moments.count[0] >= 4)
    ratios = np.where(has_shape, np.stack([l3, l4]) / np.where(has_shape, l2, 1), 0)
    tails = context.once(lambda: np.apply_along_axis(gaussianization.compute_tukey_hh_params, 0, ratios))
    tukey_mean, tukey_scale = gaussianization.tukey_hh_l_mean_and_scale(tails)
    scale = np.where(l2 > 0, l2 / tukey_scale, 1)
    offset = moments.offset[0] - scale * tukey_mean
    scale = np.where(tails.any(axis=0), scale, np.sqrt(moments.variance[0]))
    left, right = (shaped(tail.astype(np.float64), context) for tail in tails)
    context.record(location=shaped(moments.low[0] + offset, context), scale=shaped(scale, context), hl=left, hr=right)
    scaled = _standardised(x, lambda row: shaped(row, context), moments.low[0], offset, scale)
    return x.floats(tf.ensure_shape(gaussianization.inverse_tukey_hh(scaled, left, right), scaled.shape))


def _moments(x: Values, context: Context, key: str | None, elementwise: bool) -> Moments:
    moments = context.fit(Moments.of, x, key, elementwise=elementwise)
    seen = moments.count > 0
    context.warn_if_flat(
        seen.any(), moments.squares.any() or (key is not None and np.ptp(moments.low[seen] if seen.any() else 0) != 0)
    )
    return moments


def _record(context: Context, moments: Moments, **tables: np.ndarray) -> None:
    if moments.keys is None:
        context.record(**{name: shaped(table[0], context) for name, table in tables.items()})
    elif context.is_final:
        order = pc.sort_indices(moments.keys).to_numpy()  # they come in the order in which the workers finished
        context.record(key_count=len(order), keys=moments.keys.take(order))
        context.record(**{name: shaped(table[order], context) for name, table in tables.items()})


def _spread(
    x: Values,
    context: Context,
    key: str | None,
    moments: Moments,
    file_name: str | None,
    pair: tuple[np.ndarray, np.ndarray],
) -> Spread:
    if key is None:
        return lambda table: shaped(table[0], context)
    asset = context.once(lambda: _key_file(file_name, moments.keys, pair) if file_name else None)
    places = context.key_index(x, key, moments.keys, asset)
    row_rank = 0 if x.splits else len(context.kind.shape)

    def spread(table: np.ndarray) -> tf.Tensor:
        # An unseen key gets a last row of zeros, from which TFT's fallbacks follow.
        table = shaped(np.pad(table, [(0, 1), (0, 0)]), context)
        return tf.gather(table if table.ndim > 1 else table.reshape((-1,) + (1,) * row_rank), places)

    return spread


def _key_file(name: str, keys: pa.Array, pair: tuple[np.ndarray, np.ndarray]) -> Asset:
    """TFT's "a,b key" lines, for people and code that read them. The graph holds the numbers itself."""
    rows = zip(keys.to_pylist(), pair[0][:, 0].tolist(), pair[1][:, 0].tolist(), strict=True)
    lines = [f"{a},{b} ".encode() + key.replace(b"\n", rb"\n").replace(b"\r", rb"\r") for key, a, b in sorted(rows)]
    return Asset(name, pa.array(lines, pa.large_binary()))


def _standardised(x: Values, spread: Spread, anchor: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> tf.Tensor:
    """(x - (anchor + offset)) / scale, where a scale of 0 leaves the values centred."""
    if anchor.dtype.kind == "i" and np.any(np.abs(anchor + offset) >= EXACT_IN_FLOAT64 >> 20):
        centred = x.minus(spread(anchor)) - spread(offset)
    else:
        centred = x.minus(spread(anchor + offset))
    divisor = spread(scale)
    where = np.where if isinstance(divisor, np.ndarray) else tf.where
    return tf.raw_ops.RealDiv(x=centred, y=where(divisor > 0, divisor, np.float64(1)))
