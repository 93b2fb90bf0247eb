"""A gap in a list is null in a batch. Neither a tensor nor an Example has null, so there a mark holds its place."""

from __future__ import annotations

import math

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.kinds import MISSING_INT


def with_sentinels(values: pa.Array) -> pa.Array:
    return values.fill_null(_mark(values.type)) if values.null_count else values


def without_sentinels(values: pa.Array) -> pa.Array:
    is_mark = pc.is_nan(values) if pa.types.is_floating(values.type) else pc.equal(values, _mark(values.type))
    return pc.if_else(is_mark, None, values)


def _mark(held: pa.DataType) -> pa.Scalar:
    return pa.scalar(
        math.nan if pa.types.is_floating(held) else MISSING_INT if pa.types.is_integer(held) else b"", held
    )
