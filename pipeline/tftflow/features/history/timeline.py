"""Searches times that are sorted by group, and within each group by the microsecond."""

from __future__ import annotations

import functools

from tftflow.columns.epoch import MICROS
from tftflow.features.history.definition import SECOND_BITS, SECOND_OFFSET
from tftflow.features.history.tensor_ops import search
from tftflow.graph.tensors import tf


class Timeline:
    """The groups and times of some rows or events, in order.

    TensorFlow searches by one int64, and a group and a microsecond do not fit into one. So there are two keys, both
    of which rise along the timeline. The *second key* packs the group and the whole second. The *micro key* packs the
    position at which that second starts and the microsecond within it. A search by the second key gives the high part
    of the micro key. Without ``has_fractions``, all times are whole seconds, and that one search is enough.
    """

    def __init__(self, groups: tf.Tensor, micros: tf.Tensor, *, has_fractions: bool) -> None:
        self.groups = groups
        self.micros = micros
        self._has_fractions = has_fractions

    def group_starts(self, groups: tf.Tensor) -> tf.Tensor:
        """Returns the position of each group's first time."""
        return search(self._second_keys, groups * 2**SECOND_BITS)

    def first_from(self, groups: tf.Tensor, micros: tf.Tensor) -> tf.Tensor:
        """Returns for each group and time the position of the group's first time that is not earlier.

        If the group has none, that is the position after its last time.
        """
        if not self._has_fractions:
            rounded_up = micros + (MICROS - 1)
            return search(self._second_keys, _second_keys(groups, rounded_up))
        keys = _second_keys(groups, micros)
        second_start = search(self._second_keys, keys)
        is_same_second = tf.gather(tf.pad(self._second_keys, [[0, 1]], constant_values=-1), second_start) == keys
        # If the timeline lacks that second, the answer is the very first time of the next one that it has.
        fraction = tf.where(is_same_second, micros % MICROS, 0)
        return search(self._micro_keys, second_start * MICROS + fraction)

    @functools.cached_property
    def _second_keys(self) -> tf.Tensor:
        return _second_keys(self.groups, self.micros)

    @functools.cached_property
    def _micro_keys(self) -> tf.Tensor:
        second_starts = search(self._second_keys, self._second_keys)
        return second_starts * MICROS + self.micros % MICROS


def _second_keys(groups: tf.Tensor, micros: tf.Tensor) -> tf.Tensor:
    return groups * 2**SECOND_BITS + tf.maximum(micros // MICROS + SECOND_OFFSET, 0)
