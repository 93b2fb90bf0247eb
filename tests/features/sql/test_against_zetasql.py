"""Every function on edge values, against a table of the results of Google's reference engine."""

import json
import math
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import sqlglot

from features.sql.edge_cases import COLUMNS, EXPRESSIONS, rows_of
from tftflow.columns.epoch import seconds_of
from tftflow.columns.kinds import Kind
from tftflow.errors import TftflowError
from tftflow.features.sql import compile_sql
from tftflow.features.sql.terms import FUNCTIONS
from tftflow.graph.values import Values

LINES = Path(__file__).with_name("reference.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
REFERENCE = {text: results for text, *results in map(json.loads, LINES)}
KINDS = {
    name: Kind("int", (None,)) if kind == "list" else Kind(kind, is_float64=kind in ("float", "timestamp"))
    for name, (kind, _) in COLUMNS.items()
}


def column(name, cells):
    kind = KINDS[name]
    if kind.type == "timestamp":
        cells = [cell if cell is None else float(seconds_of(pa.array([cell]).to_numpy())[0]) for cell in cells]
    cells = [int(cell) if isinstance(cell, bool) else cell for cell in cells]
    return Values.from_arrow(pa.array(cells, kind.arrow_type), kind)


def results(text):
    if compile_sql(text, KINDS).kind.type == "timestamp":
        text = f"UNIX_MICROS(CAST({text} AS TIMESTAMP))"
    expression, columns = compile_sql(text, KINDS), {name: column(name, own) for name, own in rows_of(text).items()}
    found = expression.evaluate(columns.__getitem__).to_arrow(expression.kind).to_pylist()
    return expression.kind, [cell.decode() if isinstance(cell, bytes) else cell for cell in found]


def test_the_table_has_every_expression_and_those_every_function():
    assert list(REFERENCE) == list(dict.fromkeys(EXPRESSIONS)), "run scripts/sql_reference.py"
    used = {type(node) for text in EXPRESSIONS for node in sqlglot.parse_one(text, read="bigquery").walk()}
    assert {function.name for node, function in FUNCTIONS.items() if node not in used} == set()


@pytest.mark.parametrize("text", REFERENCE)
def test_the_result_is_bigquerys(text):
    kind, found = results(text.replace("CAST(d", "SAFE_CAST(d"))

    def is_same(ours, theirs):
        if ours == 0 and kind.type == "float" and theirs is not None:  # TensorFlow has no subnormal numbers
            return abs(theirs) < sys.float_info.min
        if kind.is_approximate and None not in (ours, theirs):  # each library rounds a logarithm's last bit its own way
            return math.isclose(ours, theirs, rel_tol=1e-14)
        return ours == (None if theirs == "" else theirs)

    rows = zip(zip(*rows_of(text).values(), strict=True), found, REFERENCE[text], strict=True)
    wrong = [f"{row}: {ours!r}, not {theirs!r}" for row, ours, theirs in rows if not is_same(ours, theirs)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("to", ["TIMESTAMP", "DATETIME", "DATE"])
def test_cast_reads_more_text_than_bigquerys_and_the_rest_alike(to):
    text, cells = f"CAST(d AS {to})", COLUMNS["d"][1]
    found = results(text)[1]
    assert [ours if theirs else None for ours, theirs in zip(found, REFERENCE[text], strict=True)] == REFERENCE[text]
    assert found[cells.index("2024-01-31 09:30")] == found[cells.index("2024-01-31")] + (to != "DATE") * 34_200 * 10**6


def test_a_zones_name_in_a_cell_is_refused_and_not_lost():
    cells = {"d": column("d", ["2024-01-31", "2024-01-31 09:30:00 America/New_York"])}
    with pytest.raises(Exception, match=r"(?s)not with a zone's name.*America/New_York"):
        compile_sql("CAST(d AS TIMESTAMP)", KINDS).evaluate(cells.__getitem__)


def test_a_computed_date_stays_one_in_the_next_expression():
    day = compile_sql("CAST(t AS DATE)", KINDS)
    days = day.evaluate(lambda name: column(name, [1_709_208_000 * 10**6]))
    assert compile_sql("day || ''", {"day": day.kind}).evaluate(lambda _: days).values == [b"2024-02-29"]


def test_calls_may_nest_to_the_limit():
    assert results("ABS(" * 99 + "k" + ")" * 99)[1] == [cell and abs(cell) for cell in COLUMNS["k"][1]]


def test_an_argument_that_sqlglot_adds_one_day_is_refused(monkeypatch):
    tree = sqlglot.parse_one("ABS(k)")
    tree.set("rounds", True)
    monkeypatch.setattr(sqlglot, "parse_one", lambda *_, **__: tree)
    with pytest.raises(TftflowError, match="ABS is not supported in this form, with 'rounds'"):
        compile_sql("ABS( k )", KINDS)
