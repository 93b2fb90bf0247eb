"""Takes the columns out of a pandas or Polars frame or an Arrow table, for `tftflow.run` and for `out.transform`."""

from __future__ import annotations

import datetime
import uuid
from typing import Any

import pyarrow as pa


def is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns")


def frame_columns(frame: Any) -> list[tuple[str, Any]]:
    """Returns each column's name and values: an Arrow chunked array or, if they have no one type, a list."""
    if hasattr(frame, "iloc"):
        return _pandas_columns(frame)
    # Polars' own `to_arrow` gives plain strings, where `pa.table` would give string views.
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    return list(zip(table.column_names, table.columns, strict=True))


def _pandas_columns(frame: Any) -> list[tuple[str, Any]]:
    """Returns the named levels of the index, and then the columns. A level without a name only numbers the rows."""
    levels = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    return [(str(name), _values(series)) for name, series in [*levels, *frame.items()]]


def _values(series: Any) -> Any:
    """Converts a pandas series to Arrow, or to a list where Arrow would refuse or change its values."""
    if _holds_intervals(series):
        series = series.array.rename_categories(str)
    try:
        # Arrow refuses, rather than rounds, an int that a float cannot hold.
        array = pa.array(series, from_pandas=series.dtype.kind != "f")
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        if all(isinstance(value, uuid.UUID) for value in series.dropna()):  # An older Arrow does not know UUIDs.
            return _values(series.map(str, na_action="ignore"))
        return series.to_list()
    if pa.types.is_date(array.type) and any(isinstance(value, datetime.datetime) for value in series.dropna()):
        return series.to_list()  # Arrow has cut the times of day off.
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _holds_intervals(series: Any) -> bool:
    """Tells whether a series is categorical with intervals for categories, as `pd.cut` makes it."""
    categories = getattr(series.dtype, "categories", None)
    return str(getattr(categories, "dtype", "")).startswith("interval")
