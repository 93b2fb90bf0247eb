"""Multiplies float64 tensors without losing the rounding error, for SQL's ROUND and a window's standard deviation."""

from __future__ import annotations

from typing import Any


def halves(values: Any) -> tuple[Any, Any]:
    """Splits each float64 into two of 26 bits whose sum it is, by Veltkamp's method. Their products are exact."""
    magnified = values * (2.0**27 + 1)
    high = magnified - (magnified - values)
    return high, values - high


def product_error(a: Any, b: Any, product: Any) -> Any:
    """Returns the true a times b minus ``product``, which is the float64 ``a * b``, exactly, by Dekker's method.

    It is written with subtractions, since TensorFlow's optimizer regroups a chain of additions.
    """
    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    return a_low * b_low - (product - a_high * b_high - a_low * b_high - a_high * b_low)
