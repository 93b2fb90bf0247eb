"""Random tables come back exactly at any block size, and damaged bytes raise only our own errors."""

import contextlib
import csv
import gzip
import io
import random
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tfx_bsl.cc.tfx_bsl_extension import coders

from reading_support import example, framed, read, save
from tftflow.columns import limits
from tftflow.columns.read_spec import Dialect
from tftflow.errors import JobFailure, TftflowError
from tftflow.formats.csv.records import cut_records
from tftflow.formats.tfrecord.decoder import decode_examples
from tftflow.formats.tfrecord.wire import Unusual

AWKWARD = st.lists(
    st.sampled_from(['"', '""', ",", ";", "\t", "\n", "\r\n", "\r", " ", "é", "\ufeff", "\\", "a"]), max_size=6
)
INTS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@settings(max_examples=150)
@given(
    rows=st.lists(
        st.tuples(AWKWARD.map("".join), INTS, st.none() | FLOATS, AWKWARD.map("".join)), min_size=1, max_size=12
    ),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block_bytes=st.integers(4, 300),
    batch_bytes=st.integers(1, 300),
)
def test_random_tables_come_back(folder, rows, delimiter, line_end, quoting, encoding, block_bytes, batch_bytes):
    lines = []
    for row in [("s", "n", "x", "t"), *rows, ("", "bad", "", "")]:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue()[:-2] + line_end)
    path = save(folder / "table.csv", "".join(lines).encode(encoding))
    with mock.patch.object(limits, "BATCH_BYTES", batch_bytes):
        result = read(path, types={"s": "string", "n": "int", "x": "float", "t": "string"}, block_bytes=block_bytes)
    assert result.rows == [{"s": s.encode() or None, "n": n, "x": x, "t": t.encode() or None} for s, n, x, t in rows]
    assert [row.line for row in result.bad] == [len("".join(lines).encode().splitlines())]


@settings(max_examples=300)
@given(st.text('"",\n\ra', max_size=30))
def test_records_end_where_the_csv_module_ends_them(text):
    reader = csv.reader(io.StringIO(text, newline=""))
    expected = [(reader.line_num, len(row)) for row in reader if row]
    records = cut_records(text.encode(), Dialect())
    assert list(zip(records.lines + records.spans - 1, records.widths, strict=True)) == expected


@settings(max_examples=60)
@given(st.lists(st.tuples(st.binary(max_size=40), st.booleans()), min_size=1, max_size=12), st.integers(5, 400))
def test_tfrecords_are_cut_exactly_even_when_records_hold_frames(folder, contents, block_bytes):
    values = [framed([example(v=[data])] * 3) if nested else data + b"." for data, nested in contents]
    path = save(folder / "records", framed([*(example(v=[value]) for value in values), b"\xff"]))
    result = read(path, block_bytes=block_bytes)
    assert result.column("v") == values
    assert [row.line for row in result.bad] == [len(values) + 1]


def _as_lists(arrays):
    return {name: (array.type, array.to_pylist()) for name, array in arrays.items()}


def _by_tfx_bsl(records):
    batch = coders.ExamplesToRecordBatchDecoder().DecodeBatch(records)
    return _as_lists(dict(zip(batch.schema.names, batch.columns, strict=True)))


@given(
    st.lists(
        st.fixed_dictionaries(
            {"always": st.lists(INTS | st.integers(0, 300), max_size=20)},
            optional={
                "f": st.none() | st.lists(FLOATS, min_size=1, max_size=40),
                "é" * 70: st.lists(st.binary(max_size=3) | st.just(b"x" * 20_000), min_size=1, max_size=3),
                "untyped": st.none(),
            },
        ),
        min_size=1,
        max_size=5,
    )
)
def test_our_example_decoder_agrees_with_tfx_bsl(features):
    records = [example(**one) for one in features] * 20 + [b"", example()]
    assert _as_lists(decode_examples(records)) == _by_tfx_bsl(records)


def test_our_example_decoder_gives_a_flat_column_only_where_each_list_has_one_value():
    def record(row):
        ones = {"n": [row - 7], "f": [row / 2], "s": [b"x" * (row % 3)], "listed": [row]}
        odd = {"two": [1] * (1 + (row == 2000)), "none": [1] * (row != 5), "long": [b"y" * (200 if row else 1)]}
        gaps = {} if row % 5 else dict.fromkeys(ones)
        return example(**{name: one for name, one in (ones | odd | gaps).items() if row % 7 or name in odd})

    records = [record(row) for row in range(2100)]  # more than two tiles
    expected = _by_tfx_bsl(records)
    for name in "nfs":
        kind, lists = expected[name]
        expected[name] = kind.value_type, [one and one[0] for one in lists]
    assert _as_lists(decode_examples(records, expected.keys() - {"listed"})) == expected


@pytest.mark.parametrize(
    "records",
    [
        [example(n=[1]), example(n=[0.5])],
        [example(n=[1]), example(n=[b"a", b"b"])],
        [b"", b""],
    ],
    ids=["two short kinds", "two kinds", "no features"],
)
def test_our_example_decoder_leaves_the_unusual_to_tfx_bsl(records):
    with pytest.raises(Unusual):
        decode_examples(records * 20)


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        content[at : at + rng.choice([0, 1, 1, 1, 9, 1 << 20])] = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(1), rng.randbytes(5), b'"', b"\n", b",", b"\0", b"\xff" * 9]
        )
    return bytes(content)


def test_our_example_decoder_leaves_damage_to_tfx_bsl():
    rng, sound, decoded = random.Random(0), example(n=[1, -1, 300], f=[0.5, 2.0], s=[b"a", b"bc"]), 0
    for _ in range(1500):
        records = [sound, damaged(sound, rng), sound]
        with contextlib.suppress(Unusual):
            ours = decode_examples(records)
            assert repr(sorted(_as_lists(ours).items())) == repr(sorted(_by_tfx_bsl(records).items()))
            decoded += 1
    assert decoded > 20


def _parquet():
    table = pa.table(
        {"n": [1, 2, None], "s": ["a", "b", None], "l": [[1.5], [], None], "d": pa.array([1, 2, 3], pa.date32())}
    )
    pq.write_table(table, sink := io.BytesIO(), compression="none", row_group_size=2)
    return sink.getvalue()


TEXT = 'Title\nn,x,day,s\n1,"1,234.5",31/01/2024,"a ""b""\nc"\n2,0.5,01/02/2024,é\n3,NA,02/02/2024,d|e\n'
RECORDS = [example(n=[1, 300], f=[0.5], s=[b"a"]), example(n=[2], f=[1], s=None)]
DAMAGE = {
    "csv": lambda rng: damaged(TEXT.encode(), rng),
    "utf-16": lambda rng: damaged(TEXT.encode("utf-16"), rng),
    "gzip": lambda rng: damaged(gzip.compress(TEXT.encode(), mtime=0), rng),
    "frames": lambda rng: damaged(framed(RECORDS * 2), rng),
    "examples": lambda rng: framed([RECORDS[0], damaged(RECORDS[1], rng)]),
    "parquet": lambda rng: damaged(_parquet(), rng),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", DAMAGE)
def test_damaged_bytes_raise_only_our_errors(folder, kind, rounds=120):
    rng, noticed = random.Random(kind), 0
    for _ in range(rounds):
        try:
            result = read(save(folder / "damaged", DAMAGE[kind](rng)), block_bytes=rng.choice([40, 1 << 20]))
            noticed += bool(result.bad)
        except (TftflowError, JobFailure):
            noticed += 1
    assert noticed > rounds / 4


@pytest.mark.parametrize("size", [0, 1, 123, 124, 125, 126, 127, 128])
def test_our_example_decoder_at_the_longest_one_byte_lengths(size):
    records = [
        example(s=[b"x" * size], n=[1] * size, f=[0.5] * (size // 4 or 1)),
        example(s=[b"y"], n=[2], f=[1.5]),
    ] * 20
    assert _as_lists(decode_examples(records)) == _by_tfx_bsl(records)
