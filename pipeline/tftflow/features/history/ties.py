"""Events of one key and time: the order that `known_at` and `order_by` give them, and the ties that remain."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tftflow.features.history.tensor_ops import equals_previous, size, sorted_by
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, one_zero


class Ties:
    """Positions are those of events sorted by group and time. Only the events that share both are looked at.

    ``keys_at`` gives, for some positions, the numbers that order their events.
    """

    def __init__(
        self, groups: tf.Tensor, times: tf.Tensor, keys_at: Callable[[tf.Tensor], Sequence[tf.Tensor]]
    ) -> None:
        self._events = size(times)
        is_repeat = equals_previous([groups, times])
        is_repeated = tf.pad(is_repeat, [[0, 1]])[1:]
        self._positions = tf.where(is_repeat | is_repeated)[:, 0]
        keys = [_run_numbers(tf.gather(is_repeat, self._positions)), *keys_at(self._positions)]
        order = sorted_by(tf.range(size(self._positions)), keys)
        # For each position in the new order, the position that its event had.
        self.order = tf.range(self._events) + self._to_all(tf.gather(self._positions, order) - self._positions)
        is_still_tied = equals_previous([tf.gather(key, order) for key in keys])
        self._runs = _run_numbers(is_still_tied)
        # Whether nothing orders an event after the one before it. This and all that follows is in the new order.
        self.follows_tie = self._to_all(tf.cast(is_still_tied, tf.int64)) > 0

    def first_of_tie(self) -> tf.Tensor:
        """For each event, the position of the first that it ties with, which may be its own."""
        firsts = tf.math.unsorted_segment_min(self._positions, self._runs, size(self._runs))
        return tf.range(self._events) + self._to_all(tf.gather(firsts, self._runs) - self._positions)

    def differ(self, x: Values, *, counts_gaps: bool) -> tf.Tensor:
        """For each event, whether those of its tie have different values. A gap is one only if it counts."""
        tied = x.taken(self._positions)
        codes = tf.where(tied.mask, value_codes(tied), -1)
        runs = self._runs if counts_gaps else tf.where(tied.mask, self._runs, -1)
        highest = tf.math.unsorted_segment_max(codes, runs, size(self._runs))
        lowest = tf.math.unsorted_segment_min(codes, runs, size(self._runs))
        return self._to_all(tf.cast(tf.gather(lowest < highest, self._runs), tf.int64)) > 0

    def _to_all(self, values: tf.Tensor) -> tf.Tensor:
        """From the events that share their time to all events, with 0 for the others."""
        return tf.math.unsorted_segment_sum(values, self._positions, self._events)


def value_codes(x: Values) -> tf.Tensor:
    """Numbers from 0 that equal values share. A missing value gets any of them."""
    values = one_zero(x.values) if x.values.dtype.is_floating else x.values
    return tf.unique(tf.where(x.mask, values, tf.zeros_like(values)), tf.int64).idx


def _run_numbers(continues_run: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(~continues_run, tf.int64)) - 1
