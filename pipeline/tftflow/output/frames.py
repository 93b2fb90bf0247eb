"""Transformed rows as people look at them: text as text, and lists in their true shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers

if TYPE_CHECKING:
    import pandas as pd

_RAGGED = "$ragged_values"


def plain_table(stored: pa.Table, shapes: Mapping[str, Sequence[int | None]]) -> pa.Table:
    """Returns the columns of the output files as one column a feature, in the ``shapes`` of the features' rows.

    A sparse feature with indices keeps its stored columns.
    """
    columns = {}
    for stored_name in stored.column_names:
        name = stored_name.removesuffix(_RAGGED)
        if name in shapes:
            columns[name] = _shaped(stored, stored_name, shapes[name])
        elif "$row_lengths_" not in name:
            columns[name] = stored[name]
    return pa.table(columns)


def _shaped(stored: pa.Table, name: str, shape: Sequence[int | None]) -> pa.Array:
    """Returns a stored column, which has one flat list a row, as nested lists of this shape."""
    levels, values = buffers.unnest(stored[name].combine_chunks())
    values = _as_text_if_utf8(values)
    if not levels:
        return values
    items_per_row = levels[0]
    inner_shape = shape[1:]
    if None in inner_shape and not name.endswith(_RAGGED):
        inner_shape = ()  # Only a ragged feature stores the lengths of its inner lists.
    lengths_number = inner_shape.count(None)
    for size in reversed(inner_shape):
        if size is None:
            lengths_name = f"{name.removesuffix(_RAGGED)}$row_lengths_{lengths_number}"
            length_levels, lengths = buffers.unnest(stored[lengths_name].combine_chunks())
            values = buffers.nest(buffers.numbers(lengths), values, empty_is_null=False)
            items_per_row = length_levels[0]
            lengths_number -= 1
        else:
            values = buffers.nest(np.full(len(values) // size, size), values)
            items_per_row = items_per_row // size
    return buffers.nest(items_per_row, values, empty_is_null=False)


def _as_text_if_utf8(values: pa.Array) -> pa.Array:
    """Other bytes, such as images, stay as they are."""
    if pa.types.is_large_binary(values.type) or pa.types.is_binary(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(pa.large_string())
    return values


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Returns a DataFrame. Ints with gaps are Int64, and a list of them holds None, since floats would round ids."""
    import pandas as pd

    frame: pd.DataFrame = table.to_pandas()
    for name in table.column_names:
        if pa.types.is_integer(table[name].type) and table[name].null_count:
            frame[name] = table[name].to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        elif any(_has_int_gaps(chunk) for chunk in table[name].chunks):
            frame[name] = pd.Series([np.array(row, object) for row in table[name].to_pylist()], dtype=object)
    return frame


def _has_int_gaps(lists: pa.Array) -> bool:
    values = buffers.unnest(lists)[1]
    return bool(pa.types.is_integer(values.type) and values.null_count)
