"""Which rows see which events in one window, and the statistics that follow from that.

Rows are sorted by group and time. An event comes into sight once it has happened and is known, and it leaves for good
once it is too old or enough later ones are known. So the rows that see it are one range, however late it became known.
Each statistic is worked out from those ranges, in time n log n, and no window is ever copied but for a list.
"""

from __future__ import annotations

import functools
from typing import Any

from tftflow.features.history.tensor_ops import (
    POWERS_OF_TWO,
    argsort,
    count_up_to,
    expand_ranges,
    largest,
    prefix_sums,
    repeat_while,
    search,
    size,
)
from tftflow.graph.tensors import tf


class Visibility:
    """A row sees the events from its ``start`` to before its ``end``, as far as they are known to it.

    Starts and ends never fall from row to row. ``first_knowing`` is for each event the first row that could see it,
    and None if all events are known at once.
    """

    def __init__(self, starts: tf.Tensor, ends: tf.Tensor, events: tf.Tensor, first_knowing: tf.Tensor | None) -> None:
        self.starts, self.ends, self._rows = starts, ends, size(starts)
        self._has_late_events = first_knowing is not None
        # Each event is seen by the rows from its first to before its past.
        self._past = count_up_to(starts, events)
        self._first = count_up_to(ends, events) if first_knowing is None else tf.minimum(first_knowing, self._past)

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """For each row, the sum of an int64 over the events that it sees."""
        return self._over_rows(values, self._first, self._past)

    def count(self, mask: tf.Tensor) -> tf.Tensor:
        return self.total(tf.cast(mask, tf.int64))

    def maximum(self, values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """A row that sees no event of the mask gets the lowest number of the dtype.

        This is a sparse table in reverse. Each event's range is covered by two blocks whose length is a power of two,
        and each block then hands its maximum down to its two halves.
        """
        levels, lengths = self._block_levels
        firsts = tf.where(mask & (self._first < self._past), levels * self._rows + self._first, -1)
        seconds = tf.where(firsts >= 0, levels * self._rows + self._past - lengths, -1)
        top = largest(levels)
        blocks = tf.math.unsorted_segment_max(
            tf.concat([values, values], 0), tf.concat([firsts, seconds], 0), (top + 1) * self._rows
        )

        def level_of(level: tf.Tensor) -> tf.Tensor:
            return blocks[level * self._rows : (level + 1) * self._rows]

        def halve(level: tf.Tensor, longer: tf.Tensor) -> list[tf.Tensor]:
            half = tf.gather(POWERS_OF_TWO, level - 1)
            handed_down = tf.concat([longer[:half], tf.maximum(longer[half:], longer[:-half])], 0)
            return [level - 1, tf.maximum(handed_down, level_of(level - 1))]

        return repeat_while(lambda level, _: level > 0, halve, [top, level_of(top)])[1]

    def distinct(self, codes: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """For each row, the number of different codes among the events of the mask that it sees.

        A code counts on the union of its events' ranges. With their starts and their ends each put in order, that
        union is every range cut back to where the one before it ended.
        """
        seen = tf.where(mask & (self._first < self._past))[:, 0]
        offsets = tf.gather(codes, seen) * (self._rows + 1)
        firsts, pasts = (offsets + tf.gather(rows, seen) for rows in (self._first, self._past))
        order = argsort(pasts)
        pasts = tf.gather(pasts, order)
        firsts = tf.gather(firsts, argsort(firsts) if self._has_late_events else order)
        firsts = tf.maximum(firsts, tf.pad(pasts, [[1, 0]])[:-1])
        return self._over_rows(tf.ones_like(seen), firsts % (self._rows + 1), pasts % (self._rows + 1))

    def listed(self, counts: tf.Tensor) -> tf.Tensor:
        """The events of the first row in their order, then those of the second, and so on.

        ``counts`` is how many each row sees. Whatever has to hold before so much is copied can be made to guard it.
        """
        if not self._has_late_events:
            return expand_ranges(self.starts, self.starts + counts)[0]
        with tf.control_dependencies([counts]):
            rows, events = expand_ranges(self._first, self._past)
        return tf.gather(events, argsort(rows))

    def _over_rows(self, values: tf.Tensor, firsts: tf.Tensor, pasts: tf.Tensor) -> tf.Tensor:
        entering, leaving = (tf.math.unsorted_segment_sum(values, rows, self._rows + 1) for rows in (firsts, pasts))
        return tf.cumsum(entering - leaving)[:-1]

    @functools.cached_property
    def _block_levels(self) -> tuple[tf.Tensor, tf.Tensor]:
        """For each event, the largest power of two that fits into its range: its exponent, and itself."""
        levels = search(tf.constant(POWERS_OF_TWO[1:]), self._past - self._first + 1)
        return levels, tf.gather(POWERS_OF_TWO, levels)


def nth_latest_known(first_knowing: tf.Tensor, rows: tf.Tensor, rank: int) -> tf.Tensor:
    """For each row, the position of the event that is ``rank``-th from the end among those that it knows, or else 0.

    In the order in which they become known, a row's events are a prefix. This asks a wavelet matrix for the largest but
    so many in each prefix: it settles the answer's bits from the highest, and after each one moves the events that have
    that bit to the front, where each row follows the half that holds its answer.
    """

    def settle_bit(bit: Any, events: Any, lows: Any, highs: Any, ranks: Any, answers: Any) -> list[tf.Tensor]:
        has_bit = tf.bitwise.bitwise_and(events, bit) > 0
        before = prefix_sums(tf.cast(has_bit, tf.int64))
        before_low, before_high = tf.gather(before, lows), tf.gather(before, highs)
        with_bit = before_high - before_low
        is_set = ranks <= with_bit
        return [
            bit // 2,
            tf.gather(events, tf.concat([tf.where(has_bit)[:, 0], tf.where(~has_bit)[:, 0]], 0)),
            tf.where(is_set, before_low, before[-1] + lows - before_low),
            tf.where(is_set, before_high, before[-1] + highs - before_high),
            tf.where(is_set, ranks, ranks - with_bit),
            tf.where(is_set, answers + bit, answers),
        ]

    known = count_up_to(first_knowing, rows)
    zeros = tf.zeros_like(known)
    highest_bit = tf.gather(POWERS_OF_TWO, search(tf.constant(POWERS_OF_TWO[1:]), size(first_knowing)[None])[0])
    state = [highest_bit, argsort(first_knowing), zeros, known, zeros + rank, zeros]
    return repeat_while(lambda bit, *_: bit > 0, settle_bit, state)[-1]
