from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.steps.context import Context
from tftflow.steps.rules import cell_value
from tftflow.steps.values import Values

_CLOCK = {"second": (1, 60), "minute": (60, 60), "hour": (3600, 24)}  # seconds in one, and how many go round
_DAY = 86_400
_CYCLE_DAYS = 146_097  # the calendar repeats every 400 years
# The first day of each month in one such cycle from 1970, and of the month after.
_MONTH_STARTS = np.arange("1970-01", "2370-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)


def date_part(x: Values, context: Context, part: str, cyclic: bool) -> Values:
    if part in _CLOCK:
        unit, period = _CLOCK[part]
        number, first, length, most = x.values // unit % period, 0, period, period
    elif part == "day_of_week":
        number, first, length, most = (x.values // _DAY + 3) % 7, 0, 7, 7  # 1970 began on a Thursday
    else:
        number, length, most = _calendar(x.values // _DAY, part)
        first = 1
    if not cyclic:
        return Values(number + first, x.present, x.splits, None if part == "year" else most + first)
    angle = 2 * math.pi * tf.cast(number, tf.float64) / tf.cast(length, tf.float64)
    pair = tf.stack([tf.sin(angle), tf.cos(angle)], axis=-1)
    return Values(pair, None if x.present is None else tf.stack([x.present] * 2, axis=-1)).floats(pair)


def _calendar(days: tf.Tensor, part: str) -> tuple[tf.Tensor, Any, int]:
    """The part counted from 0, how many of it this month or year has, and how many any has at the most."""
    day = days % _CYCLE_DAYS
    after = tf.searchsorted(_MONTH_STARTS, tf.reshape(day, [-1]), side="right", out_type=tf.int64)
    month = tf.reshape(after - 1, [-1, *day.shape[1:]])
    if part == "year":
        return 1969 + days // _CYCLE_DAYS * 400 + month // 12, 0, 0
    if part in ("month", "quarter"):
        count = 12 if part == "month" else 4
        return month % 12 // (12 // count), count, count
    months = 1 if part == "day" else 12
    start, end = (tf.gather(_MONTH_STARTS, month // months * months + step) for step in (0, months))
    return day - start, end - start, 31 if part == "day" else 366


def pad(x: Values, context: Context, length: int, value: Any) -> Values:
    lists = x if x.splits else x.as_list(x.mask if x.values.shape.rank == 1 else tf.ones_like(x.mask))
    mask = lists.mask if x.splits or x.values.shape.rank == 1 else tf.reshape(x.mask, [-1])
    is_id = context.result_kind.ids
    values, padding_is_present = lists.values, value is not None or (is_id and x.coded)
    if value is not None:
        value = cell_value(value, context.kind.type)
    elif is_id and x.coded and not (context.chain.is_label and context.result_kind.complete):
        value = x.cardinality
    if value is not None and values.dtype != tf.string:
        values, [value] = lists.beside(value)
    shape = [None, length]
    padded = Values(
        tf.ensure_shape(lists.ragged(values).to_tensor(value, shape=shape), shape),
        tf.ensure_shape(lists.ragged(mask).to_tensor(padding_is_present, shape=shape), shape),
    )
    if values.dtype == tf.string:
        return padded.strings()
    if not is_id:
        return padded
    value = int(value or 0)
    return replace(
        padded, cardinality=max(x.cardinality or 0, value + 1), coded=x.coded, lowest_id=min(x.lowest_id, value)
    )


def decode_image(x: Values, context: Context, height: int, width: int, channels: int) -> Values:
    shape = [height, width, channels]

    def decode(content: tf.Tensor) -> tf.Tensor:
        image = tf.io.decode_image(content, channels, expand_animations=False)
        return tf.image.resize(tf.ensure_shape(image, [None, None, channels]), [height, width]) / 255

    def one(content: tf.Tensor) -> tf.Tensor:
        return tf.cond(content == b"", lambda: tf.zeros(shape), lambda: decode(content))

    images = tf.ensure_shape(tf.map_fn(one, x.values, fn_output_signature=tf.TensorSpec(shape)), [None, *shape])
    return Values(images, x.mask[:, None, None, None] & tf.ones(shape, tf.bool))
