"""The rarer types of Parquet, and the compressions other than gzip."""

import bz2
import datetime
import decimal
import lzma
import uuid

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reading_support import example, framed, read, save
from tftflow.errors import TftflowError

PACKERS = {"zstd": lambda data: pa.compress(data, "zstd", asbytes=True), "bzip2": bz2.compress, "xz": lzma.compress}
CONTENTS = {
    "csv": (b"n,s\n1,a\n", b"2,b\n"),
    "jsonl": (b'{"n": 1, "s": "a"}\n', b'{"n": 2, "s": "b"}\n'),
    "document": (b'[{"n": 1, "s": "a"},', b'{"n": 2, "s": "b"}]'),
    "tfrecord": (framed([example(n=[1], s=[b"a"])]), framed([example(n=[2], s=[b"b"])])),
}
ID = uuid.UUID("12345678-1234-5678-9abc-def012345678")


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize("codec", PACKERS)
def test_compressed_in_several_streams(tmp_path, codec, content):
    path = save(tmp_path / "data", b"".join(map(PACKERS[codec], CONTENTS[content])))
    assert read(path, block_bytes=10).rows == [{"n": 1, "s": b"a"}, {"n": 2, "s": b"b"}]


@pytest.mark.parametrize("codec", PACKERS)
def test_a_compressed_file_that_is_cut_short_or_packed_twice(tmp_path, codec):
    packed = PACKERS[codec](b"n\n" + b"".join(b"%d\n" % (n * n) for n in range(3000)))
    with pytest.raises(TftflowError, match=f"{codec} stream is cut short"):
        read(save(tmp_path / "a", packed[:-3]))
    with pytest.raises(TftflowError, match="compressed twice"):
        read(save(tmp_path / "a", bz2.compress(packed)))


def test_sparks_timestamps_do_not_wrap(tmp_path):
    moments = [datetime.datetime(year, 12, 31, tzinfo=datetime.UTC) for year in (9999, 1600, 2027)]
    pq.write_table(
        pa.table({"t": moments}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(tmp_path / "a.parquet").column("t") == [moment.timestamp() for moment in moments]


def test_uuids_intervals_and_lists_of_records(tmp_path):
    query = f"""SELECT '{ID}'::UUID AS id, ['{ID}'::UUID, NULL, '{ID}'::UUID] AS ids,
        INTERVAL '14 months 2 days 1.5 seconds' AS wait, 'b'::ENUM('a', 'b') AS kind,
        [{{'sku': 'a', 'took': INTERVAL 1 MINUTE}}, {{'sku': NULL, 'took': INTERVAL 2 MINUTE}}] AS items"""
    duckdb.sql(query).write_parquet(str(tmp_path / "a.parquet"))
    [(seconds,)] = duckdb.sql(f"SELECT epoch(wait)::FLOAT FROM ({query})").fetchall()
    result, token = read(tmp_path / "a.parquet"), str(ID).encode()
    assert result.rows == [
        {
            "id": token,
            "ids": [token, b"", token],
            "wait": seconds,
            "kind": b"b",
            "items.sku": [b"a", None],
            "items.took": [60, 120],
        }
    ]
    assert result.source.warnings == ()


def test_what_pandas_stores_in_metadata(tmp_path):
    frame = pd.DataFrame(
        {"quarter": pd.period_range("1970Q1", periods=3, freq="Q")}, pd.RangeIndex(10, 16, 2, name="id")
    )
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    expected = [{"quarter": days * 86_400, "id": key} for days, key in [(0, 10), (90, 12), (181, 14)]]
    assert read(tmp_path / "a.parquet", block_bytes=100).rows == expected


@pytest.mark.parametrize("length", ["INTERVAL {} YEARS", "{} * INTERVAL 365 DAYS"])
def test_an_interval_that_no_duration_holds_is_refused(tmp_path, length):
    def save_interval(years):
        duckdb.sql(f"COPY (SELECT {length.format(years)} AS wait) TO '{tmp_path / 'a.parquet'}'")
        return tmp_path / "a.parquet"

    assert read(save_interval(291_000)).column("wait") == [pytest.approx(291_000 * 365.25 * 86_400, rel=1e-3)]
    with pytest.raises(TftflowError, match=r"a\.parquet: The column 'wait' has an interval of [\d,]+ years"):
        read(save_interval(300_000))


def test_two_fields_that_would_be_one_column_are_named(tmp_path):
    pq.write_table(pa.table({"a.b": [1], "a": [{"b": 2}]}), tmp_path / "a.parquet")
    with pytest.raises(TftflowError, match=r"a\.parquet: 'a\.b' and 'b' in 'a'"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "stored",
    [pa.array([4006381333931.0, 0.5]), pa.array([4006381333931, decimal.Decimal("0.5")], pa.decimal128(20, 1))],
)
def test_a_stored_number_is_the_token_that_csv_gives(tmp_path, stored):
    pq.write_table(pa.table({"code": stored}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", types={"code": "string"}).column("code") == [b"4006381333931", b"0.5"]


def test_an_id_that_a_float_has_rounded_is_no_token(tmp_path):
    pq.write_table(pa.table({"code": [7.0, float(1234567890123456789)]}), tmp_path / "a.parquet")
    [bad] = read(tmp_path / "a.parquet", types={"code": "string"}).bad
    assert bad.line == 2 and "lost an id's last digits" in bad.reason
