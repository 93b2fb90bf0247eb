"""A BigQuery schema, as columns and as Arrow has it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tftflow.formats.tables import flattened

_TYPES = {
    **dict.fromkeys(("INTEGER", "INT64"), pa.int64()),
    **dict.fromkeys(("FLOAT", "FLOAT64", "NUMERIC", "BIGNUMERIC"), pa.float64()),
    **dict.fromkeys(("BOOLEAN", "BOOL"), pa.bool_()),
    **dict.fromkeys(("TIMESTAMP", "DATETIME"), pa.timestamp("us")),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "INTERVAL": pa.duration("us"),
    "RANGE": pa.struct(dict.fromkeys(("start", "end"), pa.timestamp("us"))),
}


def arrow_schema(fields: Iterable[Any]) -> pa.Schema:
    """Returns an Arrow schema whose types are read as those of BigQuery's rows are."""
    return pa.schema({field.name: _type(field) for field in fields})


def _type(field: Any) -> pa.DataType:
    value_type = pa.struct(arrow_schema(field.fields)) if field.fields else _TYPES.get(field.field_type, pa.string())
    return pa.list_(value_type) if field.mode == "REPEATED" else value_type


def columns(fields: Iterable[Any]) -> dict[str, str]:
    """Returns the name of each column, with the top-level field that holds it."""
    table = arrow_schema(fields).empty_table()
    return {name: top for top in table.column_names for name in flattened(table.select([top])).column_names}
