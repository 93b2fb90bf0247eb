"""A window's sum, mean and standard deviation, from sums that are exact.

Adding floats one after another gives last bits that depend on their order, and a bucket's edge can turn those into
another id. So each value is cut into digits of 32 bits on one fixed grid, and the digits are added as integers. The
result depends only on which values a row sees: not on their order, on the other events, or on the program that runs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tftflow.features.history.tensor_ops import largest, repeat_while
from tftflow.features.history.visibility import Visibility
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

_DIGIT_SCALES = 2.0 ** (32 * np.arange(-31, 32))  # What lies below the first, about 2e-299, is left out.
_LARGEST_SQUARED = 2.0**480  # The squares of larger values could overflow.
_LEAST_SPREAD = 2.0**-100  # A variance below this share of the mean square is within the rounding of two floats.


class _Exact(NamedTuple):
    """A number as a float, and the error of that float."""

    high: tf.Tensor
    low: tf.Tensor


def window_sum(x: Values, seen: Visibility) -> tf.Tensor:
    return _exact_sums([tf.where(x.mask, x.float64, 0)], seen).high


def window_std(x: Values, seen: Visibility, count: tf.Tensor) -> Values:
    """It divides by n - 1. The difference of n Σx² and (Σx)² is taken with twice the digits of a float64."""
    is_huge = x.mask & (tf.abs(x.float64) > _LARGEST_SQUARED)
    values, n = tf.where(x.mask & ~is_huge, x.float64, 0), tf.cast(count, tf.float64)
    upper, lower = _halves(values)
    total = _exact_sums([values], seen)
    squares = _exact_sums([upper * upper, 2 * upper * lower, lower * lower], seen)
    scaled, squared = _exact_product(n, squares.high), _exact_product(total.high, total.high)
    errors = (scaled.low + n * squares.low) - (squared.low + 2 * total.high * total.low)
    spread = (scaled.high - squared.high) + errors
    spread = tf.where(spread > _LEAST_SPREAD * scaled.high, spread, 0)
    return Values(n, (count > 1) & (seen.count(is_huge) == 0)).floats(tf.sqrt(spread / (n * (n - 1))))


def _exact_sums(terms: Sequence[tf.Tensor], seen: Visibility) -> _Exact:
    """For each row, the sum of all terms of the events that it sees."""

    def greatest(rests: Sequence[tf.Tensor]) -> tf.Tensor:
        return largest(tf.abs(tf.concat(rests, 0)))

    def add_highest_digits(size: tf.Tensor, high: tf.Tensor, low: tf.Tensor, *rests: tf.Tensor) -> list[tf.Tensor]:
        scale = tf.reduce_max(tf.where(size >= _DIGIT_SCALES, _DIGIT_SCALES, 0))
        digits = [tf.cast(rest / scale, tf.int64) for rest in rests]
        left = [rest - tf.cast(digit, tf.float64) * scale for rest, digit in zip(rests, digits, strict=True)]
        part = tf.cast(seen.total(tf.add_n(digits)), tf.float64) * scale
        total = high + part
        return [greatest(left), total, low + (part - (total - high)), *left]

    zeros = tf.zeros_like(seen.starts, tf.float64)
    state = [greatest(terms), zeros, zeros, *terms]
    _, high, low, *_ = repeat_while(lambda size, *_: size >= _DIGIT_SCALES[0], add_highest_digits, state)
    total = high + low
    return _Exact(total, low - (total - high))


def _halves(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Veltkamp's split into two floats of 26 bits each, whose products are exact."""
    spread = values * (2.0**27 + 1)
    upper = spread - (spread - values)
    return upper, values - upper


def _exact_product(first: tf.Tensor, second: tf.Tensor) -> _Exact:
    """Dekker's product. It is written with subtractions, since TensorFlow's optimizer regroups a chain of additions."""
    product, (a, b), (c, d) = first * second, _halves(first), _halves(second)
    return _Exact(product, b * d - (product - a * c - b * c - a * d))
