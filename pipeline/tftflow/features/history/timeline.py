"""Searching times that are sorted by group, and within each group by the microsecond."""

from __future__ import annotations

import functools

from tftflow.columns.epoch import MICROS
from tftflow.features.history.definition import SECOND_BITS, SECOND_OFFSET
from tftflow.features.history.tensor_ops import search
from tftflow.graph.tensors import tf


class Timeline:
    """A group and a microsecond do not fit into one int64, so a search goes by the second first."""

    def __init__(self, groups: tf.Tensor, micros: tf.Tensor, *, has_fractions: bool) -> None:
        self.groups, self.micros, self._has_fractions = groups, micros, has_fractions

    def group_starts(self, groups: tf.Tensor) -> tf.Tensor:
        """The position of each group's first time."""
        return search(self._second_keys, groups * 2**SECOND_BITS)

    def first_from(self, groups: tf.Tensor, micros: tf.Tensor) -> tf.Tensor:
        """The position of each group's first time that is not before the given one."""
        if not self._has_fractions:
            return search(self._second_keys, _second_keys(groups, micros + (MICROS - 1)))
        keys = _second_keys(groups, micros)
        first = search(self._second_keys, keys)
        is_same_second = tf.gather(tf.pad(self._second_keys, [[0, 1]], constant_values=-1), first) == keys
        return search(self._micro_keys, first * MICROS + tf.where(is_same_second, micros % MICROS, 0))

    @functools.cached_property
    def _second_keys(self) -> tf.Tensor:
        return _second_keys(self.groups, self.micros)

    @functools.cached_property
    def _micro_keys(self) -> tf.Tensor:
        """Each time's microsecond, after the position of the first time of its second."""
        return search(self._second_keys, self._second_keys) * MICROS + self.micros % MICROS


def _second_keys(groups: tf.Tensor, micros: tf.Tensor) -> tf.Tensor:
    return groups * 2**SECOND_BITS + tf.maximum(micros // MICROS + SECOND_OFFSET, 0)
