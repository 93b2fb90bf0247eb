"""CSV as people save it."""

import csv
import gzip
import io
import json

import pytest

from reading_support import read, save
from tftflow.columns import limits
from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import JobFailure, TftflowError

TABLE = [["id", "shop", "price"], ["1", "Café, Müller", "2.5"], ["2", 'the "Süd"', "10"], ["3", "Nord", ""]]
ROWS = [
    {"id": 1, "shop": "Café, Müller".encode(), "price": 2.5},
    {"id": 2, "shop": 'the "Süd"'.encode(), "price": 10.0},
    {"id": 3, "shop": b"Nord", "price": None},
]


def written(table=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(table)
    return text.getvalue()


PLAIN = written()
SAVED_AS = {
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "pipes": written(delimiter="|"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "single quotes": written(quoting=csv.QUOTE_ALL, quotechar="'"),
    "crlf": written(lineterminator="\r\n"),
    "cr": written(lineterminator="\r"),
    "no last line end": PLAIN[:-1],
    "dos end of file": PLAIN + "\x1a",
    "bom": PLAIN.encode("utf-8-sig"),
    "bom and quotes": written(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "utf-16": written(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 with no bom": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "cp1252": PLAIN.encode("cp1252"),
    "title": "Orders of March\n\n" + PLAIN,
    "padded title": "Orders,,\n,,\n" + PLAIN,
    "title with commas": "Orders, March, north, final\n" + PLAIN,
    "excel hint": "sep=;\n" + written(delimiter=";"),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n  \n"),
    "empty rows": PLAIN + ",,\n,,\n",
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "trailing delimiters in rows": PLAIN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing delimiter in the header": PLAIN.replace("\n", ",\n", 1),
    "spaces": ' id , shop,price \n 1 ,"Café, Müller", 2.5\n2,"the ""Süd""",10 \n3,Nord, \n',
    "space after delimiters": 'id, shop, price\n1, "Café, Müller", 2.5\n2, "the ""Süd""", 10\n3, Nord, \n',
    "stray quotes": PLAIN.replace('"the ""Süd"""', 'the "Süd"'),
    "decimal comma": written(delimiter=";").replace("2.5", "2,5"),
    "gzip": gzip.compress(PLAIN.encode()),
    "gzip members": gzip.compress(PLAIN.encode()[:21]) + gzip.compress(PLAIN.encode()[21:]),
    "gzip of utf-16": gzip.compress(PLAIN.encode("utf-16")),
}


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize("way", SAVED_AS)
def test_one_table_reads_the_same_however_it_is_saved(tmp_path, way, block_bytes):
    result = read(save(tmp_path / "data", SAVED_AS[way]), block_bytes=block_bytes)
    assert (result.rows, result.bad) == (ROWS, [])
    read_spec = result.source.read_spec
    assert ReadSpec.from_json(json.loads(json.dumps(read_spec.to_json()))) == read_spec


def test_what_is_detected_is_described(tmp_path):
    result = read(save(tmp_path / "a.csv", ("Orders\n" + SAVED_AS["decimal comma"]).encode("cp1252")))
    assert result.source.read_spec.describe()[0] == "CSV: delimiter ';', cp1252, first 1 line(s) skipped, with a header"
    assert "decimal comma" in result.source.read_spec.describe()[1]
    assert result.said("input.csv.skip_rows")


def test_files_may_differ_in_encoding_and_column_order(tmp_path):
    save(tmp_path / "a.csv", PLAIN.encode("cp1252"))
    save(tmp_path / "b.csv", written([row[::-1] for row in TABLE]))
    save(tmp_path / "c.csv", gzip.compress(PLAIN.encode("utf-16")))
    assert read(tmp_path).rows == ROWS * 3


def test_empty_and_repeated_names(tmp_path):
    result = read(save(tmp_path / "a.csv", ",a,a,a_2\n0,1,2,3\n1,4,5,6\n"))
    assert result.rows[0] == {"column_1": 0, "a": 1, "a_3": 2, "a_2": 3}


@pytest.mark.parametrize(
    ("text", "settings", "first"),
    [
        ("5.5,a\n6.5,b\n", {}, {"column_1": 5.5, "column_2": b"a"}),
        ("x,p\ny,q\nx,q\ny,p\n", {}, {"column_1": b"x", "column_2": b"p"}),
        ("0,1,2\n7,7,7\n", {}, {"0": 7, "1": 7, "2": 7}),
        ("land,2020,2021\nA,5,6\n", {}, {"land": b"A", "2020": 5, "2021": 6}),
        ("5,a\n6,b\n", {"column_names": ["n", "s"]}, {"n": 5, "s": b"a"}),
        ("s,n\na,5\n", {"column_names": ["n", "s"]}, {"n": 5, "s": b"a"}),
        ("old,older\n5,a\n", {"column_names": ["n", "s"]}, {"n": 5, "s": b"a"}),
        ("5,6\n7,8\n", {"header": True}, {"5": 7, "6": 8}),
        ("a,b\nc,d\n", {"header": False}, {"column_1": b"a", "column_2": b"b"}),
        ('it"s,"a\nx,y\na,b\n1,2\n', {"skip_rows": 2}, {"a": 1, "b": 2}),
        ('a,b\n"x,1\n', {"quote": "none"}, {"a": b'"x', "b": 1}),
        ('a\tb\n"Al" Smith\t1\n"x\t2\n', {}, {"a": b'"Al" Smith', "b": 1}),
        ('a,b\n"Al" Smith,1\n', {}, {"a": b'"Al" Smith', "b": 1}),
        ("a b\n1 2\n", {"delimiter": " "}, {"a": 1, "b": 2}),
        ("x\n1\n2\n", {}, {"x": 1}),
        ("a,b\n,\n1,x\n", {}, {"a": None, "b": None}),
    ],
)
def test_headers_and_settings(tmp_path, text, settings, first):
    result = read(save(tmp_path / "a.csv", text), csv=settings)
    assert (result.rows[0], result.bad) == (first, [])


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "no rows"),
        ("\n\n", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
        ("a,b\n1,2,3\n1,5,6\n", {}, "line 2: it has 3 cells, and there are 2 columns"),
        ("price\n1,5\n2,5\n", {}, "input.csv.delimiter"),
        ("[[1, 2]]", {}, "is JSON"),
        (b"PK\x03\x04rest", {}, "Excel"),
        (bytes(range(256)) * 4, {}, "is not text"),
        (gzip.compress(PLAIN.encode())[:-9], {}, "cut short"),
        (PLAIN, {"delimiter": "::"}, "one ASCII character"),
        (PLAIN, {"encoding": "klingon"}, "does not know"),
        (PLAIN, {"column_names": ["a"], "header": True}, "has 3 cells"),
        (PLAIN, {"multivalent_columns": ["shop"]}, "secondary_delimiter"),
        (PLAIN, {"multivalent_columns": ["shops"], "secondary_delimiter": "|"}, "Did you mean 'shop'"),
        (PLAIN, {"timestamp_formats": ["%Q"]}, "%Q is not one of"),
        ("," * limits.MAX_COLUMNS + "\n", {}, "more than 20,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals(tmp_path, content, settings, message):
    with pytest.raises(TftflowError, match=message):
        read(save(tmp_path / "a.csv", content), csv=settings)


@pytest.mark.parametrize("block_bytes", [5, 1 << 20])
def test_bad_rows_carry_their_physical_line_and_text(tmp_path, block_bytes):
    lines = ["n,s", '1,"two\r\nlines"', "", "2", "3,a,b", "x,c", "n,s", "4,nul\0", '5,"say \\"hi\\""', "6,d"]
    result = read(save(tmp_path / "a.csv", "\r\n".join(lines)), types={"n": "int"}, block_bytes=block_bytes)
    assert result.rows == [{"n": 1, "s": b"two\r\nlines"}, {"n": 6, "s": b"d"}]
    assert [(row.line, row.raw) for row in result.bad] == list(enumerate(lines[3:-1], 5))
    assert (result.bad[2].column, result.bad[2].reason) == ("n", "'x' is not a whole number within int64")


@pytest.mark.parametrize("block_bytes", [5, 1 << 20])
@pytest.mark.parametrize("end", ['4,"d"\n5,e\n', "4,d\n"])
def test_each_line_that_an_unclosed_quote_swallows_is_a_bad_row(tmp_path, end, block_bytes):
    result = read(save(tmp_path / "a.csv", 'n,s\n1,a\n2,"b\n3,c\n' + end), block_bytes=block_bytes)
    assert result.column("n") == ([1, 5] if "5" in end else [1])
    assert [row.line for row in result.bad] == [3, 4, 5]
    assert "line 3 is not closed" in result.bad[-1].reason


@pytest.mark.slow
@pytest.mark.parametrize("delimiter", ",;")
def test_a_cell_may_be_longer_than_a_batch(tmp_path, delimiter):
    cell = 'a line, with "quotes"\n' * 300_000
    text = written([["n", "s"], [1, cell], [2, "b" * 5_000_000]], delimiter=delimiter)
    result = read(save(tmp_path / "a.csv", text), block_bytes=1 << 21)
    assert result.column("s") == [cell.encode(), b"b" * 5_000_000]


@pytest.mark.parametrize(
    ("row", "message"),
    [("x" * 900_000, "a line of more"), ('"' + "x\n" * 450_000, "still open")],
    ids=["line", "quote"],
)
def test_a_row_beyond_the_limit_is_refused(tmp_path, monkeypatch, row, message):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 200_000)
    monkeypatch.setattr(limits, "BATCH_BYTES", 50_000)
    with pytest.raises((TftflowError, JobFailure), match=message):
        read(save(tmp_path / "a.csv", "n,s\n" + "1,a\n" * 200 + "2," + row))
