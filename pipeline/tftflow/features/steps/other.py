"""Other: these steps take times apart, give lists one length, and decode images."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tftflow.columns.epoch import LAST_SECOND
from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import FLAT, ColumnStep, Constant, Count, Gaps, RearrangingStep, StandIn, StepError
from tftflow.features.steps.constants import cell_value, type_holding
from tftflow.features.steps.context import Context
from tftflow.graph.calendar import CLOCK, DAY, first_day, months, to_local, weekday, zone_problem
from tftflow.graph.tensors import checked, tf
from tftflow.graph.values import Values


class DatePart(ColumnStep[None, None]):
    """Gives a part of a time or of epoch seconds, in UTC or in an IANA `time_zone`. Days, months and quarters count
    from 1, and Monday is 0. With `cyclic` it gives the part's sine and cosine, which for a gap are both 0.

    >>> rows = pd.DataFrame({"x": pd.to_datetime(["2024-03-01 09:30", "2024-12-24 18:00"])})
    >>> features = {"x": [{"date_part": "month"}]}
    >>> tftflow.preview({"features": features}, input=rows)
        x
    0   3
    1  12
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
        seconds = x.values
        if context.kind.type == "int":
            message = f"{context.subject} has a number beyond the year 9999, and date_part takes epoch seconds"
            seconds = checked(seconds, ~x.mask | (tf.abs(seconds) <= LAST_SECOND), message)
        part = _part_of(to_local(seconds, self.time_zone), self.part)
        if not self.cyclic:
            cardinality = None if self.part == "year" else part.longest_cycle + part.first
            return Values(part.index_from_0 + part.first, x.present, x.splits, cardinality)
        angle = 2 * math.pi * tf.cast(part.index_from_0, tf.float64) / tf.cast(part.cycle, tf.float64)
        pair = tf.stack([tf.sin(angle), tf.cos(angle)], axis=-1)
        present = None if x.present is None else tf.stack([x.present, x.present], axis=-1)
        return Values(pair, present).floats(pair)

    def stand_in(self, x: Values, fitted: None, context: Context) -> StandIn:
        """A cyclic part's gap is the centre of the circle, where no time lies."""
        return np.zeros(()) if self.cyclic else None

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN if self.cyclic else Gaps.ZERO


class _Part(NamedTuple):
    """One part of some times, such as their day of the month."""

    index_from_0: tf.Tensor
    first: int  # the number that people give to the first one
    cycle: tf.Tensor | int  # after how many it starts again, such as the days of this month
    longest_cycle: int


def _part_of(seconds: tf.Tensor, part: str) -> _Part:
    if part in CLOCK:
        unit, cycle = CLOCK[part]
        return _Part(seconds // unit % cycle, first=0, cycle=cycle, longest_cycle=cycle)
    days = seconds // DAY
    if part == "day_of_week":
        return _Part(weekday(days), first=0, cycle=7, longest_cycle=7)
    month = months(days)  # since January 1970
    if part == "year":
        return _Part(1969 + month // 12, first=1, cycle=0, longest_cycle=0)
    if part in ("month", "quarter"):
        cycle = 12 if part == "month" else 4
        return _Part(month % 12 // (12 // cycle), first=1, cycle=cycle, longest_cycle=cycle)
    months_a_cycle, longest_cycle = (1, 31) if part == "day" else (12, 366)
    start, end = (first_day(month // months_a_cycle * months_a_cycle + later) for later in (0, months_a_cycle))
    return _Part(days - start, first=1, cycle=end - start, longest_cycle=longest_cycle)


class Pad(RearrangingStep):
    """Pads or cuts a list to `length`; `keep` says which end of a longer one stays, and `side` where a shorter one is
    padded. Without a `value` the padding is missing; after ids it is one extra last id.

    >>> rows = pd.DataFrame({"x": [[1, 2, 3, 4], [5], []]})
    >>> features = {"x": [{"pad": {"length": 3, "value": 0}}]}
    >>> tftflow.preview({"features": features}, input=rows)
               x
    0  [1, 2, 3]
    1  [5, 0, 0]
    2  [0, 0, 0]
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
        if self.value is not None:
            return replace(padded, ids=True, least_ids=max(x.least_ids, int(self.value) + 1))
        return replace(padded, ids=True, least_ids=x.least_ids if complete else x.least_ids + 1)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        lists, present = _as_lists(x)
        values = lists.values
        padding = self._padding(x, context)
        if padding is not None and values.dtype != tf.string:
            values, [padding] = lists.beside(padding)
        is_padding_present = self.value is not None or (context.result.ids and x.gaps_have_ids)

        indices = self._indices(lists.splits[0])
        padded = Values(self._gather(values, padding, indices), self._gather(present, is_padding_present, indices))
        if not context.result.ids:
            return padded.strings() if values.dtype == tf.string else padded
        padding_id = int(padding or 0)
        cardinality = max(x.cardinality or 0, padding_id + 1)
        return replace(
            padded, cardinality=cardinality, gaps_have_ids=x.gaps_have_ids, lowest_id=min(x.lowest_id, padding_id)
        )

    def _padding(self, x: Values, context: Context) -> Any:
        """Returns what a short list is padded with: `value`, one extra last id, or None for a gap."""
        if self.value is not None:
            return cell_value(self.value, context.kind.type)
        is_whole_label = context.is_label and context.result.complete  # It has no padding, and so no class for it.
        if context.result.ids and x.gaps_have_ids and not is_whole_label:
            return x.cardinality
        return None

    def _indices(self, row_splits: tf.Tensor) -> tf.Tensor:
        """Returns a [rows, length] matrix that holds 0 for padding, and elsewhere 1 + the index of a flat value."""
        starts = row_splits[:-1, None]
        ends = row_splits[1:, None]
        sizes = tf.minimum(ends - starts, self.length)
        left_padding = self.length - sizes if self.side == "left" else 0
        offsets = tf.range(self.length, dtype=tf.int64) - left_padding
        first_kept = ends - sizes if self.keep == "last" else starts
        return tf.where((offsets >= 0) & (offsets < sizes), first_kept + offsets + 1, 0)

    def _gather(self, flat: tf.Tensor, padding: Any, indices: tf.Tensor) -> tf.Tensor:
        head = tf.zeros([1], flat.dtype) if padding is None else tf.reshape(tf.constant(padding, flat.dtype), [1])
        return tf.ensure_shape(tf.gather(tf.concat([head, flat], 0), indices), [None, self.length])

    def stand_in(self, x: Values, fitted: None, context: Context) -> StandIn:
        """The padding gets the stand-in too, if the whole column has only one."""
        if x.stand_in is None or (isinstance(x.stand_in, np.ndarray) and x.stand_in.ndim == 0):
            return x.stand_in
        return self.apply(x.imputed(), fitted, context).as_stand_in()

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        """A missing scalar is an empty list, and so all padding."""
        return Gaps.NONE if x.is_scalar and self.value is not None else gaps


def _as_lists(x: Values) -> tuple[Values, tf.Tensor]:
    """Returns each row as a list, and which of the flat values are present.

    A missing scalar gives an empty list, but a gap in a vector keeps its place.
    """
    if x.splits:
        return x, x.mask
    if x.values.shape.rank == 1:
        lists = x.as_list()
        return lists, lists.mask
    return x.as_list(tf.ones_like(x.mask)), tf.reshape(x.mask, [-1])


class DecodeImage(ColumnStep[None, None]):
    """Decodes JPEG, PNG, GIF or BMP bytes, and resizes the image. Its values are floats from 0 to 1.

    >>> import tensorflow as tf
    >>> red_pixel = tf.io.encode_png(tf.constant([[[255, 0, 0]]], tf.uint8)).numpy()
    >>> rows = pd.DataFrame({"x": [red_pixel]})
    >>> features = {"x": [{"decode_image": {"height": 1, "width": 2}}]}
    >>> tftflow.preview({"features": features}, input=rows)
                                          x
    0  [[[1.0, 0.0, 0.0], [1.0, 0.0, 0.0]]]
    """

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

        def decode_if_present(content: tf.Tensor) -> tf.Tensor:
            return tf.cond(content == b"", lambda: tf.zeros(shape), lambda: decode(content))

        images = tf.map_fn(decode_if_present, x.values, fn_output_signature=tf.TensorSpec(shape))
        images = tf.ensure_shape(images, [None, *shape])
        return Values(images, x.mask[:, None, None, None] & tf.ones(shape, tf.bool))
