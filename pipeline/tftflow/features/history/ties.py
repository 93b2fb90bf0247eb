"""Orders the events that share a key and a time, and finds the ties that remain.

`known_at` and `order_by` order such events. Events that are equal in those too are a *tie*. Their order is an accident
of the input, so a window whose result would depend on it must be refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tftflow.features.history.tensor_ops import equals_previous, size, sorted_by
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, one_zero


class Ties:
    """The order and the ties of events that are already sorted by group and time.

    Only the events that share both with a neighbour are sorted again, and those are usually few. ``keys_at`` returns,
    for some positions, the numbers that order the events there. Everything but `order` itself is in the new order.
    """

    def __init__(
        self, groups: tf.Tensor, times: tf.Tensor, keys_at: Callable[[tf.Tensor], Sequence[tf.Tensor]]
    ) -> None:
        self._event_count = size(times)
        repeats_previous = equals_previous([groups, times])
        is_repeated_by_next = tf.pad(repeats_previous, [[0, 1]])[1:]
        # These are the positions of the events that share their group and time.
        self._shared = tf.where(repeats_previous | is_repeated_by_next)[:, 0]

        # The first key keeps each event among those of its group and time.
        keys = [_run_numbers(tf.gather(repeats_previous, self._shared)), *keys_at(self._shared)]
        shared_order = sorted_by(tf.range(size(self._shared)), keys)
        # For each position in the new order, this is the position that its event had.
        self.order = self._positions_with(tf.gather(self._shared, shared_order))

        is_still_tied = equals_previous([tf.gather(key, shared_order) for key in keys])
        self._tie_ids = _run_numbers(is_still_tied)
        # This is true where nothing orders an event after the one before it.
        self.follows_tie = self._mask_with(is_still_tied)

    def first_of_tie(self) -> tf.Tensor:
        """Returns for each event the position of the first event of its tie, which may be its own."""
        firsts = tf.math.unsorted_segment_min(self._shared, self._tie_ids, size(self._tie_ids))
        return self._positions_with(tf.gather(firsts, self._tie_ids))

    def differ(self, x: Values, *, counts_gaps: bool) -> tf.Tensor:
        """Tells for each event whether its tie holds different values. With ``counts_gaps``, missing is a value."""
        shared_values = x.taken(self._shared)
        codes = tf.where(shared_values.mask, value_codes(shared_values), -1)
        # A segment operation passes over the values whose segment is -1.
        segments = self._tie_ids if counts_gaps else tf.where(shared_values.mask, self._tie_ids, -1)
        highest = tf.math.unsorted_segment_max(codes, segments, size(self._tie_ids))
        lowest = tf.math.unsorted_segment_min(codes, segments, size(self._tie_ids))
        return self._mask_with(tf.gather(lowest < highest, self._tie_ids))

    def _positions_with(self, shared_positions: tf.Tensor) -> tf.Tensor:
        """Returns each event's own position, but these in the place of the events that share their time."""
        return tf.range(self._event_count) + self._scatter(shared_positions - self._shared)

    def _mask_with(self, shared_mask: tf.Tensor) -> tf.Tensor:
        """Returns a mask of all events: this one for those that share their time, and false for the others."""
        return self._scatter(tf.cast(shared_mask, tf.int64)) > 0

    def _scatter(self, shared_values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(shared_values, self._shared, self._event_count)


def value_codes(x: Values) -> tf.Tensor:
    """Returns numbers from 0 that only equal values share. A missing value gets any of them."""
    values = one_zero(x.values) if x.values.dtype.is_floating else x.values
    return tf.unique(tf.where(x.mask, values, tf.zeros_like(values)), tf.int64).idx


def _run_numbers(continues_run: tf.Tensor) -> tf.Tensor:
    """Numbers runs from 0. A new one starts wherever the mask is false."""
    return tf.cumsum(tf.cast(~continues_run, tf.int64)) - 1
