"""Swaps the nulls inside lists for sentinels, and back.

A gap in a list is null in a batch. Neither a tensor nor an Example has null, so there a sentinel holds its place.
"""

from __future__ import annotations

import math

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.kinds import MISSING_INT


def with_sentinels(values: pa.Array) -> pa.Array:
    """Replaces each null with the sentinel of the array's type."""
    return values.fill_null(_sentinel(values.type)) if values.null_count else values


def without_sentinels(values: pa.Array) -> pa.Array:
    """Replaces each sentinel with null."""
    is_sentinel = pc.is_nan(values) if pa.types.is_floating(values.type) else pc.equal(values, _sentinel(values.type))
    return pc.if_else(is_sentinel, None, values)


def _sentinel(arrow_type: pa.DataType) -> pa.Scalar:
    if pa.types.is_floating(arrow_type):
        return pa.scalar(math.nan, arrow_type)
    if pa.types.is_integer(arrow_type):
        return pa.scalar(MISSING_INT, arrow_type)
    return pa.scalar(b"", arrow_type)
