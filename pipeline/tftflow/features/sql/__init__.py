"""SQL expressions in BigQuery's dialect, checked without TensorFlow and run in it."""

from tftflow.features.sql import numbers, operators, text, times  # noqa: F401  (each registers its functions)
from tftflow.features.sql.compiler import Expression, compile_sql
from tftflow.features.sql.parsing import (
    Generated,
    column_names,
    columns_outside_extract,
    list_columns,
    normal_form,
    text_columns,
)

__all__ = [
    "Expression",
    "Generated",
    "column_names",
    "columns_outside_extract",
    "compile_sql",
    "list_columns",
    "normal_form",
    "text_columns",
]
