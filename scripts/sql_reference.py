"""Writes what ZetaSQL, the engine behind BigQuery's SQL, gives for tests/features/sql/edge_cases.py.

Usage: python scripts/sql_reference.py > tests/features/sql/reference.jsonl

It needs `pip install zetasql` in an environment of its own. That is a third party's build, so nothing depends on it.
A time is written as its epoch microseconds, and an error, NaN or infinity as null.
"""

import json
import math
import runpy
from pathlib import Path

from zetasql.api import CatalogBuilder, PreparedExpression
from zetasql.types import AnalyzerOptions, LanguageFeature, LanguageOptions, ProductMode, ZetaSQLBuiltinFunctionOptions

CASES = runpy.run_path(str(Path(__file__).parents[1] / "tests/features/sql/edge_cases.py"))
TYPES = {"int": "INT64", "float": "FLOAT64", "bool": "BOOL", "string": "STRING", "timestamp": "TIMESTAMP"}
LANGUAGE = LanguageOptions.maximum_features()
LANGUAGE.product_mode = ProductMode.PRODUCT_EXTERNAL
LANGUAGE.enabled_language_features = [
    feature
    for feature in LANGUAGE.enabled_language_features
    if not LanguageFeature(feature).name.endswith(("NANOS", "PICOS"))
]
CATALOG = CatalogBuilder("c").with_builtin_functions(ZetaSQLBuiltinFunctionOptions(language_options=LANGUAGE)).build()


def literal(kind, value):
    if value is None:
        return f"CAST(NULL AS {TYPES[kind]})"
    if kind == "list":
        return json.dumps(value)
    if kind == "string":
        return json.dumps(value, ensure_ascii=False)
    return f"TIMESTAMP_MICROS({value})" if kind == "timestamp" else f"CAST('{value}' AS {TYPES[kind]})"


def value_of(sql):
    options = AnalyzerOptions(language_options=LANGUAGE, default_timezone="UTC")
    with PreparedExpression.builder().expression(sql).options(options).catalog(CATALOG).build() as prepared:
        return prepared.execute().to_proto()


def results(expression):
    """IFERROR gives NULL where BigQuery would stop, as tftflow does."""
    columns = CASES["rows_of"](expression)
    cells = (
        [f"{literal(CASES['COLUMNS'][name][0], cell)} AS {name}" for cell in column] for name, column in columns.items()
    )
    rows = "UNNEST([" + ", ".join(f"STRUCT({', '.join(row)})" for row in zip(*cells, strict=True)) + "]) WITH OFFSET"

    def selected(what):
        array = value_of(f"ARRAY(SELECT {what} FROM {rows} ORDER BY offset)")
        return array.array_value.element

    is_time = selected(f"TYPEOF({expression})")[0].string_value in ("TIMESTAMP", "DATE", "DATETIME")
    for value in selected(
        f"IFERROR({f'UNIX_MICROS(CAST({expression} AS TIMESTAMP))' if is_time else expression}, NULL)"
    ):
        fields = (getattr(value, f"{kind}_value", None) for kind in ("int64", "double", "bool", "string"))
        result = next((field for field in fields if field is not None), None)
        yield None if isinstance(result, float) and not math.isfinite(result) else result


for text in CASES["EXPRESSIONS"]:
    print(json.dumps([text, *results(text)], ensure_ascii=False, separators=(",", ":")), flush=True)
