"""Files on which a guess, or another file's dialect, must not change a value without a word."""

import datetime
import decimal
import gzip
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reading_support import read, save
from tftflow.columns import limits
from tftflow.columns.inference.precision import Needs
from tftflow.errors import JobFailure, TftflowError
from tftflow.input.python_rows import rows_from_python
from tftflow.input.source import Uses


def day(*parts):
    return int(datetime.datetime(*parts, tzinfo=datetime.UTC).timestamp())


@pytest.fixture(params=["transform mode", "one folder", "a file beyond the sample"])
def after(request, tmp_path, monkeypatch):
    """Reads the second file in the light of the first, in each of the ways that one file can follow another."""

    def second(first, content, **fit_settings):
        alone = read(save(tmp_path / "in/a.csv", first), **fit_settings)
        path = save(tmp_path / "in/b.csv", content)
        if request.param == "transform mode":
            result, before = read(path, inherited=alone.source.read_spec), 0
        else:
            if fit_settings:
                pytest.skip("settings hold for a whole folder")
            if request.param != "one folder":
                monkeypatch.setattr(limits, "SAMPLE_FILES", 1)
                save(tmp_path / "in/a.csv", (first.encode() if isinstance(first, str) else first) + b"\n" * 100)
            result, before = read(tmp_path / "in"), len(alone.rows)
            assert result.rows[:before] == alone.rows
        assert result.bad == []
        return [list(row.values())[-1] for row in result.rows[before:]]

    return second


COMMAS = "id;w\n1;1,5\n2;2,25\n3;0,75\n"
GROUPED = "id;w\n1;1.234,5\n2;2,25\n3;0,75\n"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (COMMAS, "id,w\n4,1.125\n5,2.375\n", [1.125, 2.375]),
        (COMMAS, "id\tw\n4\t1.125\n", [1.125]),
        (COMMAS, "id;w\n4;1.125\n5;0.5\n", [1.125, 0.5]),
        (COMMAS, "id;w\n4;1,125\n", [1.125]),
        (GROUPED, "id;w\n4;1.125\n", [1125]),
        (GROUPED, "id,w\n4,1.125\n", [1.125]),
        ('id,w\n1,"1,5"\n2,"2,05"\n', "id,w\n4,1.125\n", [1.125]),
        ("id,w\n1,1.5\n2,2.25\n", "id;w\n4;1,5\n", [1.5]),
        ("id,s\n1,north\n2,south\n", "id, s\n4, north\n5, south\n", [b"north", b"south"]),
        ("id,s\n1,north\n2,south\n", "id, s\n4, north\n", [b"north"]),
        ("id, s\n1, north\n2, south\n", "id,s\n4, x\n5,y\n", [b" x", b"y"]),
        ("id,s\n1,north\n2,south\n", "'id','s'\n'4','x'\n", [b"x"]),
        ("'id','s'\n'1','north'\n", 'id,s\n4,"x,y"\n', [b"x,y"]),
        ('id\ts\n1\t"Al" Smith\n2\t"x\n', 'id\ts\n4\t"a b"\n', [b"a b"]),
        ("Orders\n\nid,s\n1,north\n2,south\n", "id,s\n4,x\n5,y\n6,z\n", [b"x", b"y", b"z"]),
        ("id,s\n1,north\n2,south\n3,west\n", "Orders\nid,s\n4,x\n", [b"x"]),
        ("Note\n1,a,2.5\n2,b,3.5\n3,c,1.5\n", "4,a,0.5\n5,b,1.5\n", [0.5, 1.5]),
        ("1,a,2.5\n2,b,3.5\n3,c,1.5\n", "4;a;0,5\n5;b;1,5\n", [0.5, 1.5]),
        ("id,s\n1,Café\n2,Köln\n".encode("cp1252"), "id,s\n3,Süd\n", ["Süd".encode()]),
        ("id,s\n1,Café\n2,Köln\n", "id,s\n3,Süd\n".encode("cp1252"), ["Süd".encode()]),
        ("id,s\n1,Tromsø\n2,Bærum\n3,Køge\n".encode("cp1252"), b"id,s\n3,Troms\xf8\n", ["Tromsø".encode()]),
        ("id,d\n1,31/01/2024\n2,30/01/2024\n", "id,d\n3,01/02/2024\n", [day(2024, 2, 1)]),
        (
            "id,d\n1,31/01/2024\n2,30/01/2024\n3,29/01/2024\n",
            "id,d\n3,01/02/2024\n4,01/31/2024\n",
            [day(2024, 1, 2), day(2024, 1, 31)],
        ),
        (
            "e,d\n31/01/2024,31/01/2024\n30/01/2024,30/01/2024\n",
            "e,d\n01/31/2024,01/02/2024\n",
            [day(2024, 1, 2)],
        ),
        ("id,d\n1,2024-01-31\n2,2024-01-30\n", "id,d\n3,1 Feb 2024\n", [day(2024, 2, 1)]),
    ],
)
def test_a_dialect_belongs_to_its_file(after, first, second, expected):
    assert after(first, second) == expected


@pytest.mark.parametrize(
    ("first", "second", "setting"),
    [
        (COMMAS, "id;w\n4;1.125\n", "decimal"),
        ("id,w\n1,1.5\n2,2.5\n", "id;w\n4;1,125\n", "decimal"),
        ("id,w\n1,1.5\n2,2.5\n", 'id,w\n4,"1,125"\n', "decimal"),
        ("id,w\n1,1125\n2,2375\n", "id\tw\n4\t1.125\n", "decimal"),
        ("id,d\n1,2024-01-31\n2,2024-01-30\n", "id,d\n3,01/02/2024\n", "timestamp_formats"),
    ],
)
def test_what_nothing_settles_is_refused(after, first, second, setting):
    with pytest.raises((TftflowError, JobFailure), match=rf"b\.csv: in column.*input\.csv\.{setting}"):
        after(first, second)


@pytest.mark.parametrize(
    ("first", "settings", "second", "expected"),
    [
        ("id;w\n1;1,500\n", {"decimal": ","}, "id,w\n4,1.125\n", [1.125]),
        ("id;w\n1;1.500\n", {"decimal": ","}, "id;w\n4;1.125\n", [1125]),
        ("id:s\n1:a\n", {"delimiter": ":"}, "id:s\n4:b,c\n", [b"b,c"]),
        ('id,s\n1,"a\n', {"quote": "none"}, 'id,s\n4,"b"\n', [b'"b"']),
        (b"id,s\n1,\xb3\n", {"encoding": "cp1250"}, "id,s\n4,ł\n", ["ł".encode()]),
        (b"id,s\n1,\xb3\n", {"encoding": "cp1250"}, b"id,s\n4,\xb3a\n", ["ła".encode()]),
        ("id,d\n1,02.01.2024\n", {"timestamp_formats": ["%m.%d.%Y"]}, "id,d\n4,03.01.2024\n", [day(2024, 3, 1)]),
        ("a,b\n1,2.5\n", {"column_names": ["id", "w"]}, "4,0.5\n5,1.5\n", [0.5, 1.5]),
        ("id,w\n1,1.5\n2,?!\n", {"null_values": ["?!"]}, "id;w\n4;?!\n5;0,5\n", [None, 0.5]),
    ],
)
def test_the_fits_settings_settle_only_what_a_file_leaves_open(tmp_path, first, settings, second, expected):
    fitted = read(save(tmp_path / "a.csv", first), csv=settings).source.read_spec
    result = read(save(tmp_path / "b.csv", second), inherited=fitted)
    assert ([list(row.values())[-1] for row in result.rows], result.bad) == (expected, [])


def test_a_fit_on_files_that_disagree_settles_nothing(tmp_path):
    save(tmp_path / "in/a.csv", "id,d\n1,31/01/2024\n")
    save(tmp_path / "in/b.csv", "id,d\n2,01/31/2024\n")
    both = read(tmp_path / "in")
    assert both.column("d") == [day(2024, 1, 31)] * 2
    with pytest.raises(TftflowError, match="timestamp_formats"):
        read(save(tmp_path / "c.csv", "id,d\n3,01/02/2024\n"), inherited=both.source.read_spec)


def test_text_from_python_is_not_forced_into_thousands(tmp_path):
    fitted = read(save(tmp_path / "a.csv", COMMAS)).source.read_spec
    with pytest.raises(TftflowError, match="give it as a number"):
        rows_from_python([{"w": "1.125"}], fitted, ["w"])
    grouped = read(save(tmp_path / "a.csv", GROUPED)).source.read_spec
    assert rows_from_python([{"w": "1.125"}], grouped, ["w"]).to_pydict() == {"w": [1125]}


@pytest.mark.parametrize("text", ["name,x\nann,2.5\n", ",x\n0,1.5\n1,2.5\n", ",s\n0,a\n1,b\n", "a,b\nx,y\nz,y\n"])
def test_a_plain_header_gets_no_warning(tmp_path, text):
    assert not read(save(tmp_path / "a.csv", text)).said("input.csv.header")


def test_a_note_above_rows_without_a_header(tmp_path):
    result = read(save(tmp_path / "a.csv", "|a note\n31,north,2.5\n45,south,1.5\n52,north,4.5\n"))
    assert result.column("column_1") == [31, 45, 52] and result.said("skip_rows")


IDS = [100_000_000, 100_000_001, 100_000_002]


@pytest.mark.parametrize(
    "cells", [["1e+08", "100000001", "100000002"], [f"{n:.18e}" for n in IDS], ["1e8", "100000001.0", "100000002"]]
)
def test_large_ids_in_text_stay_exact(tmp_path, cells):
    assert read(save(tmp_path / "a.csv", "\n".join(["user", *cells]))).column("user") == IDS


@pytest.mark.parametrize(
    ("array", "kind", "expected"),
    [
        (pa.array([*map(float, IDS), None]), "int", [*IDS, None]),
        (pa.array([*map(float, IDS), float("nan")]), "int", [*IDS, None]),
        (pa.array(map(decimal.Decimal, IDS), pa.decimal128(38, 9)), "int", IDS),
        (pa.array([2**64 - 1, 7], pa.uint64()), "string", [b"18446744073709551615", b"7"]),
        (pa.array([decimal.Decimal(10**30), 7], pa.decimal128(38, 0)), "string", [b"1" + b"0" * 30, b"7"]),
        (pa.array([1700000000.25, 1700000001.5]), "float", [1700000000.25, 1700000001.5]),
        (pa.array([decimal.Decimal("1700000001.5")], pa.decimal128(38, 9)), "float", [1700000001.5]),
        (pa.array([3.0, 2.0**40]), "float", [3, 2**40]),
    ],
)
def test_large_numbers_in_parquet_stay_exact(tmp_path, array, kind, expected):
    pq.write_table(pa.table({"x": array}), tmp_path / "a.parquet")
    result = read(tmp_path / "a.parquet", uses=Uses(needs=Needs(kept={"x"})))
    assert (result.types["x"], result.column("x"), result.bad) == (kind, expected, [])


@pytest.mark.parametrize("mark", ["\\N", "<NA>", "NaT", ".", "0000-00-00", "0000-00-00 00:00:00"])
def test_the_nulls_of_databases(tmp_path, mark):
    result = read(save(tmp_path / "a.csv", f"x,d\n{mark},2026-01-05\n2.5,{mark}\n{mark},2026-01-07\n"))
    assert result.column("x") == [None, 2.5, None]
    assert result.column("d") == [day(2026, 1, 5), None, day(2026, 1, 7)]


def test_null_values_match_by_value_in_any_format(tmp_path):
    nulls = {"null_values": ["-999", "1900-01-01", "none"]}
    text = "x,n,d,s\n-999.0,-999,1900-01-01 00:00:00,none\n1.5,2,2024-01-01,a\n"
    table = {"x": [-999.0, 1.5], "n": [-999, 2], "d": [datetime.date(1900, 1, 1), datetime.date(2024, 1, 1)]}
    pq.write_table(pa.table(table | {"s": [b"none", b"a"]}), tmp_path / "a.parquet")
    for path in (save(tmp_path / "a.csv", text), tmp_path / "a.parquet"):
        expected = [dict.fromkeys("xnds"), {"x": 1.5, "n": 2, "d": day(2024, 1, 1), "s": b"a"}]
        assert read(path, csv=nulls).rows == expected


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
@pytest.mark.parametrize("pattern", ["t", "", "t/day=1", "t/*/*.parquet"])
def test_a_tables_folder_is_refused(tmp_path, log, pattern):
    save(tmp_path / "t" / log, "{}")
    (tmp_path / "t/day=1").mkdir()
    pq.write_table(pa.table({"x": [1]}), tmp_path / "t/day=1/a.parquet")
    with pytest.raises(TftflowError, match="rows that it has deleted"):
        read(tmp_path / pattern)
    assert read(tmp_path / "t/day=1/a.parquet").rows == [{"x": 1}]


@pytest.mark.parametrize("name", ["x", "Obj"])
def test_hive_text_that_starts_like_another_format(tmp_path, name):
    assert read(save(tmp_path / "a", f"{name}\x01y\n1\x01a\n2\x01b\n")).column(name) == [1, 2]


@pytest.mark.parametrize("rows", [3, 100_000])
def test_real_zlib_is_still_named(tmp_path, rows):
    with pytest.raises(TftflowError, match="zlib"):
        read(save(tmp_path / "a", zlib.compress("\n".join(map(str, range(rows))).encode())))


@pytest.mark.parametrize("block_bytes", [5, 1 << 20])
def test_backslash_escapes(tmp_path, block_bytes):
    lines = ["id,note", r'1,"a \"big\" one, too"', r"2,C:\dir", r'3,"ends in \\"', '4,"two \\"\nlines"', r'5,"\""']
    path = save(tmp_path / "a.csv", "\n".join(lines))
    assert "input.csv.escape" in read(path).bad[0].reason
    result = read(path, csv={"escape": "\\"}, block_bytes=block_bytes)
    assert result.column("note") == [b'a "big" one, too', b"C:\\dir", b"ends in \\", b'two "\nlines', b'"']


@pytest.mark.parametrize("stub", [b"\x1f\x8b", b"\x1f", b"oops\n"])
def test_a_stub_beside_a_good_file_is_named(tmp_path, stub):
    save(tmp_path / "good.csv.gz", gzip.compress(b"x,y\n1,2\n"))
    save(tmp_path / "stub.csv.gz", stub)
    with pytest.raises(TftflowError, match=r"^\S*stub\.csv\.gz"):
        read(tmp_path)


@pytest.mark.parametrize("cells", [["x" * 300_000], ["a"] * 500 + ["x" * 300_000], [["x" * 150_000, "y" * 150_000]]])
def test_a_parquet_row_beyond_the_limit_is_refused(tmp_path, monkeypatch, cells):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 200_000)
    pq.write_table(pa.table({"s": cells}), tmp_path / "a.parquet")
    with pytest.raises(TftflowError, match="the limit is"):
        read(tmp_path / "a.parquet")
