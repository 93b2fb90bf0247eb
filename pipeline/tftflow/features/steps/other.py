"""Other"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tftflow.columns.epoch import LAST_SECOND
from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    FLAT,
    ColumnStep,
    Constant,
    Count,
    Gaps,
    RearrangingStep,
    StepError,
)
from tftflow.features.steps.constants import cell_value, type_holding
from tftflow.features.steps.context import Context
from tftflow.graph.calendar import CLOCK, DAY, first_day, months, to_local, weekday, zone_problem
from tftflow.graph.tensors import checked, tf
from tftflow.graph.values import Values


class DatePart(ColumnStep):
    """A part of a time or of epoch seconds, in UTC or in an IANA `time_zone`. Days, months and quarters count from 1,
    and Monday is 0. With `cyclic`, its sine and cosine, which for a gap are both 0.
    """

    name = "date_part"
    types = ("timestamp", "int")

    part: Literal["year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour", "minute", "second"]
    cyclic: bool = False
    time_zone: str | None = None

    def result(self, x: Kind) -> Kind:
        if self.time_zone is not None and (problem := zone_problem(self.time_zone)):
            raise StepError(problem.removesuffix("."))
        if not self.cyclic:
            return Kind("int", x.shape, ids=self.part != "year", complete=x.complete)
        if self.part == "year" or x.is_variable:
            raise StepError("cannot be cyclic for the year, or on a list. Remove `cyclic`")
        return Kind("float", (*x.shape, 2), complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        if context.kind.type == "int":
            message = f"{context.subject} has a number beyond the year 9999, and date_part takes epoch seconds"
            x = replace(x, values=checked(x.values, ~x.mask | (tf.abs(x.values) <= LAST_SECOND), message))
        seconds = to_local(x.values, self.time_zone)
        if self.part in CLOCK:
            unit, period = CLOCK[self.part]
            number, first, length, most = seconds // unit % period, 0, period, period
        elif self.part == "day_of_week":
            number, first, length, most = weekday(seconds // DAY), 0, 7, 7
        else:
            (number, length, most), first = _calendar(seconds // DAY, self.part), 1
        if not self.cyclic:
            return Values(number + first, x.present, x.splits, None if self.part == "year" else most + first)
        angle = 2 * math.pi * tf.cast(number, tf.float64) / tf.cast(length, tf.float64)
        pair = tf.stack([tf.sin(angle), tf.cos(angle)], axis=-1)
        return Values(pair, None if x.present is None else tf.stack([x.present] * 2, axis=-1)).floats(pair)

    def stand_in(self, x: Values, fitted: None, context: Context) -> np.ndarray | None:
        """The centre of the circle, where no time lies."""
        return np.zeros(()) if self.cyclic else None

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN if self.cyclic else Gaps.ZERO


def _calendar(days: tf.Tensor, part: str) -> tuple[tf.Tensor, Any, int]:
    """The part counted from 0, how many of it this month or year has, and how many any has at the most."""
    month = months(days)
    if part == "year":
        return 1969 + month // 12, 0, 0
    if part in ("month", "quarter"):
        count = 12 if part == "month" else 4
        return month % 12 // (12 // count), count, count
    span = 1 if part == "day" else 12
    start, end = (first_day(month // span * span + step) for step in (0, span))
    return days - start, end - start, 31 if part == "day" else 366


class Pad(RearrangingStep):
    """Pads or cuts a list to `length`; `keep` says which end of a longer one stays, and `side` where a shorter one is
    padded. Without a `value` the padding is missing; after ids it is one extra last id.
    """

    name = "pad"
    layouts = FLAT

    length: Count
    value: Constant = None
    keep: Literal["first", "last"] = "first"
    side: Literal["right", "left"] = "right"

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

        starts, ends = lists.splits[0][:-1, None], lists.splits[0][1:, None]
        sizes = tf.minimum(ends - starts, self.length)
        offsets = tf.range(self.length, dtype=tf.int64) - (self.length - sizes if self.side == "left" else 0)
        first = ends - sizes if self.keep == "last" else starts
        places = tf.where((offsets >= 0) & (offsets < sizes), first + offsets + 1, 0)

        def dense(flat: tf.Tensor, padding: Any) -> tf.Tensor:
            blank = tf.zeros([1], flat.dtype) if padding is None else tf.reshape(tf.constant(padding, flat.dtype), [1])
            return tf.ensure_shape(tf.gather(tf.concat([blank, flat], 0), places), shape)

        padded = Values(dense(values, value), dense(mask, self.value is not None or is_coded))
        if not context.result.ids:
            return padded.strings() if values.dtype == tf.string else padded
        value = int(value or 0)
        cardinality, lowest_id = max(x.cardinality or 0, value + 1), min(x.lowest_id, value)
        return replace(padded, cardinality=cardinality, coded=x.coded, lowest_id=lowest_id)

    def stand_in(self, x: Values, fitted: None, context: Context) -> Any:
        """The padding gets the stand-in too, if the whole column has only one."""
        if x.stand_in is None or (isinstance(x.stand_in, np.ndarray) and x.stand_in.ndim == 0):
            return x.stand_in
        return self.apply(x.imputed(), fitted, context).as_stand_in()

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        """A missing scalar is an empty list, and so all padding."""
        return Gaps.NONE if x.is_scalar and self.value is not None else gaps


class DecodeImage(ColumnStep):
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
