"""Other"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tftflow.steps.base import FLAT, Constant, Count, Step, StepError
from tftflow.steps.constants import cell_value, type_holding
from tftflow.steps.context import Context
from tftflow.steps.values import Values
from tftflow.tensors import tf
from tftflow.types import Kind

_CLOCK = {"second": (1, 60), "minute": (60, 60), "hour": (3600, 24)}  # seconds in one, and how many go round
_DAY = 86_400
_CYCLE_DAYS = 146_097  # the calendar repeats every 400 years
# The first day of each month in one such cycle from 1970, and of the month after.
_MONTH_STARTS = np.arange("1970-01", "2370-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)


class DatePart(Step):
    """A part of a UTC time or of epoch seconds. Days, months and quarters count from 1, and Monday is 0. With
    `cyclic`, its sine and cosine.
    """

    name = "date_part"
    types = ("timestamp", "int")

    part: Literal["year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour", "minute", "second"]
    cyclic: bool = False

    def result(self, x: Kind) -> Kind:
        if not self.cyclic:
            return Kind("int", x.shape, ids=self.part != "year", complete=x.complete)
        if self.part == "year" or x.is_variable:
            raise StepError("cannot be cyclic for the year, or on a list. Remove `cyclic`")
        return Kind("float", (*x.shape, 2), complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        if self.part in _CLOCK:
            unit, period = _CLOCK[self.part]
            number, first, length, most = x.values // unit % period, 0, period, period
        elif self.part == "day_of_week":
            number, first, length, most = (x.values // _DAY + 3) % 7, 0, 7, 7  # 1970 began on a Thursday
        else:
            (number, length, most), first = _calendar(x.values // _DAY, self.part), 1
        if not self.cyclic:
            return Values(number + first, x.present, x.splits, None if self.part == "year" else most + first)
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


class Pad(Step):
    """Pads or cuts a list to `length`. Without a `value` the padding is missing; after ids it is one extra last id."""

    name = "pad"
    layouts = FLAT
    keeps_units = keeps_ids = True

    length: Count
    value: Constant = None

    def shape_after(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (self.length,)

    def result(self, x: Kind) -> Kind:
        complete = x.complete and (self.value not in (None, "") or x.size >= self.length)
        padded = Kind(type_holding(x, self.value), (self.length,), complete=complete)
        if not x.ids or padded.type != "int":
            return padded
        least = x.least_ids + (not complete) if self.value is None else max(x.least_ids, int(self.value) + 1)
        return replace(padded, ids=True, least_ids=least)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        lists = x if x.splits else x.as_list(x.mask if x.values.shape.rank == 1 else tf.ones_like(x.mask))
        mask = lists.mask if x.splits or x.values.shape.rank == 1 else tf.reshape(x.mask, [-1])
        values, is_coded, shape = lists.values, context.result.ids and x.coded, [None, self.length]
        value = None if self.value is None else cell_value(self.value, context.kind.type)
        if value is None and is_coded and not (context.is_label and context.result.complete):
            value = x.cardinality
        if value is not None and values.dtype != tf.string:
            values, [value] = lists.beside(value)
        padded = Values(
            tf.ensure_shape(lists.ragged(values).to_tensor(value, shape=shape), shape),
            tf.ensure_shape(lists.ragged(mask).to_tensor(self.value is not None or is_coded, shape=shape), shape),
        )
        if not context.result.ids:
            return padded.strings() if values.dtype == tf.string else padded
        value = int(value or 0)
        cardinality, lowest_id = max(x.cardinality or 0, value + 1), min(x.lowest_id, value)
        return replace(padded, cardinality=cardinality, coded=x.coded, lowest_id=lowest_id)


class DecodeImage(Step):
    """JPEG, PNG, GIF or BMP bytes, resized, as floats from 0 to 1."""

    name = "decode_image"
    types = ("string",)
    layouts = ("scalar",)

    height: Count
    width: Count
    channels: Literal[1, 3, 4] = 3

    def result(self, x: Kind) -> Kind:
        return Kind("float", (self.height, self.width, self.channels), complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        shape = [self.height, self.width, self.channels]

        def decode(content: tf.Tensor) -> tf.Tensor:
            image = tf.io.decode_image(content, self.channels, expand_animations=False)
            return tf.image.resize(tf.ensure_shape(image, [None, None, self.channels]), shape[:2]) / 255

        def one(content: tf.Tensor) -> tf.Tensor:
            return tf.cond(content == b"", lambda: tf.zeros(shape), lambda: decode(content))

        images = tf.ensure_shape(tf.map_fn(one, x.values, fn_output_signature=tf.TensorSpec(shape)), [None, *shape])
        return Values(images, x.mask[:, None, None, None] & tf.ones(shape, tf.bool))
