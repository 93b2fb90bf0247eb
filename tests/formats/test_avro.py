"""Avro's types. Files are written byte by byte from the specification, or by fastavro."""

import datetime
import decimal
import json
import struct
import uuid

import fastavro
import pytest

from avro_support import CODECS, array, block, double, header, long, record_type, sized
from reading_support import read, save
from tftflow.errors import TftflowError
from tftflow.output.earlier_releases import stored_read_spec

ID = uuid.UUID("12345678-1234-5678-9abc-def012345678")
TOKEN = str(ID).encode()
DAY = 86_400
LARGE = 123456789012345678  # float64 cannot tell it from the next number


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def fixed(size, **more):
    return {"type": "fixed", "name": "bits", "size": size, **more}


def unscaled(number):
    return sized(number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True))


def big_decimal(number, scale):
    return sized(unscaled(number) + long(scale))


def write(path, field_type, *values):
    return save(path, header(record_type(v=field_type)) + block(values))


ITEM = record_type("item", sku=["null", "string"])
MOMENT = datetime.datetime(9999, 12, 31, 1, 2, 3, tzinfo=datetime.UTC)
FIELDS = {  # a field's type and value, and its columns
    "n": (["null", "long"], 2**63 - 1, {"n": 2**63 - 1}),
    "x": ("double", 2.5, {"x": 2.5}),
    "ok": ("boolean", True, {"ok": 1}),
    "zip": ("string", "123", {"zip": b"123"}),
    "raw": ("bytes", b"\xff", {"raw": b"\xff"}),
    "kind": ({"type": "enum", "name": "kind", "symbols": ["A", "B"]}, "B", {"kind": b"B"}),
    "either": (["long", "string"], 5, {"either": b"5"}),
    "id": (logical("string", "uuid"), ID, {"id": TOKEN}),
    "price": (logical("bytes", "decimal", precision=38, scale=9), decimal.Decimal("1.25"), {"price": 1.25}),
    "day": (logical("int", "date"), datetime.date(1969, 12, 31), {"day": -DAY}),
    "at": (logical("long", "timestamp-micros"), MOMENT, {"at": MOMENT.timestamp()}),
    "local": (logical("string", "datetime"), "1970-01-01T00:01:00", {"local": 60}),
    "items": ({"type": "array", "items": ITEM}, [{"sku": None}, {"sku": "a"}], {"items.sku": [None, b"a"]}),
    "best": (["null", "item"], {"sku": "b"}, {"best.sku": b"b"}),
    "extra": ({"type": "map", "values": "long"}, {"a": 1}, {}),
}


@pytest.mark.parametrize("codec", CODECS)
def test_what_fastavro_writes(tmp_path, codec):
    schema = record_type(**{name: kind for name, (kind, _, _) in FIELDS.items()})
    record = {name: value for name, (_, value, _) in FIELDS.items()}
    for name, rows in [("empty", 0), ("full", 30)]:
        with (tmp_path / name).open("wb") as file:
            fastavro.writer(file, schema, [record] * rows, codec, sync_interval=500)
    row = {name: value for _, _, columns in FIELDS.values() for name, value in columns.items()}
    assert read([tmp_path / "empty", tmp_path / "full"], block_bytes=100).rows == [row] * 30


BIGNUMERIC = logical("bytes", "decimal", precision=77, scale=38)
DURATION = fixed(12, logicalType="duration")
NUMBER = ["null", "long", "double"]
CASES = {  # a field's type, its encoded values, the column's type, and the column's values
    "int": ("int", [long(-(2**31)), long(2**31 - 1)], "int", [-(2**31), 2**31 - 1]),
    "long": ({"type": "long"}, [long(-(2**63)), long(LARGE)], "int", [-(2**63), LARGE]),
    "float": ("float", [struct.pack("<f", 0.25), struct.pack("<f", float("nan"))], "float", [0.25, None]),
    "null last": (["boolean", "null"], [long(0) + b"\0", long(1)], "bool", [0, None]),
    "string": ("string", [sized("Łódź\n")], "string", ["Łódź\n".encode()]),
    "fixed": (fixed(2), [b"\0\xff"], "string", [b"\0\xff"]),
    "array in sized blocks": (
        {"type": "array", "items": "long"},
        [long(-2) + sized(long(1) + long(2)) + array(long(3))],
        "int",
        [[1, 2, 3]],
    ),
    "date": (logical("int", "date"), [long(-719_162)], "timestamp", [-719_162 * DAY]),
    "time-millis": (logical("int", "time-millis"), [long(1500)], "float", [1.5]),
    "time-micros": (logical("long", "time-micros"), [long(1_500_000)], "float", [1.5]),
    **{
        name: (logical("long", name), [long(1_700_000_000 * per_second), long(-per_second)], "timestamp", [1.7e9, -1])
        for unit, per_second in [("millis", 10**3), ("micros", 10**6), ("nanos", 10**9)]
        for name in (f"timestamp-{unit}", f"local-timestamp-{unit}")
    },
    "duration": (
        DURATION,
        [struct.pack("<3I", 0, 1, 500), struct.pack("<3I", 14, 0, 0)],
        "float",
        [DAY + 0.5, (365.25 + 60) * DAY],
    ),
    "uuid as text": (logical("string", "uuid"), [sized(str(ID).upper()), sized("none")], "string", [TOKEN, b"none"]),
    "uuid as fixed": (fixed(16, logicalType="uuid"), [ID.bytes], "string", [TOKEN]),
    "decimal as fixed": (fixed(2, logicalType="decimal", precision=4, scale=2), [b"\xff\x83"], "float", [-1.25]),
    "decimal without a scale": (logical("bytes", "decimal", precision=20), [unscaled(LARGE)], "int", [LARGE]),
    "decimal beyond its precision": (logical("bytes", "decimal", precision=2), [unscaled(12345)], "int", [12345]),
    "wide decimal": (BIGNUMERIC, [unscaled(-125 * 10**36), unscaled(0)], "float", [-1.25, 0]),
    "wide decimal ids": (BIGNUMERIC, [unscaled(n * 10**38) for n in (LARGE, LARGE + 1)], "int", [LARGE, LARGE + 1]),
    "wide decimal ids beyond int64": (
        BIGNUMERIC,
        [unscaled(2**255 // 10**38 * 10**38)],
        "string",
        [b"%d" % (2**255 // 10**38)],
    ),
    "big-decimal": (logical("bytes", "big-decimal"), [big_decimal(-125, 2), big_decimal(3, -2)], "float", [-1.25, 300]),
    "unknown logical type": (logical("long", "colour"), [long(7)], "int", [7]),
    "date on a string": (logical("string", "date"), [sized("soon")], "string", [b"soon"]),
    "date on a long": (logical("long", "date"), [long(7)], "int", [7]),
    "timestamp on an int": (logical("int", "timestamp-millis"), [long(7)], "int", [7]),
    "datetime on a long": (logical("long", "datetime"), [long(7)], "int", [7]),
    "decimal on a double": (logical("double", "decimal", precision=4, scale=2), [double(1.5)], "float", [1.5]),
    "decimal without a precision": (logical("bytes", "decimal"), [sized("a")], "string", [b"a"]),
    "scale beyond the precision": (logical("bytes", "decimal", precision=2, scale=3), [sized("a")], "string", [b"a"]),
    "precision beyond the size": (fixed(1, logicalType="decimal", precision=3), [b"a"], "string", [b"a"]),
    "duration of another size": (fixed(2, logicalType="duration"), [b"ab"], "string", [b"ab"]),
    "union of ints": (["int", "long"], [long(0) + long(1), long(1) + long(LARGE)], "int", [1, LARGE]),
    "union of floats": (
        ["float", "double"],
        [long(0) + struct.pack("<f", 0.5), long(1) + double(1.5)],
        "float",
        [0.5, 1.5],
    ),
    "union of numbers": (
        NUMBER,
        [long(1) + long(5), long(2) + double(7.5), long(0), long(2) + double(float("-inf")), long(2) + double(2**-20)],
        "float",
        [5, 7.5, None, None, 2**-20],
    ),
    "union of numbers with ids": (NUMBER, [long(1) + long(LARGE + 1), long(2) + double(5)], "int", [LARGE + 1, 5]),
    "union of ids and fractions": (
        NUMBER,
        [long(1) + long(LARGE + 1), long(2) + double(0.5)],
        "string",
        [b"%d" % (LARGE + 1), b"0.5"],
    ),
    "union with a decimal": (
        ["int", logical("bytes", "decimal", precision=4, scale=2)],
        [long(0) + long(5), long(1) + unscaled(150)],
        "float",
        [5, 1.5],
    ),
    "list of a union of numbers": (
        {"type": "array", "items": NUMBER},
        [array(long(1) + long(5), long(2) + double(7.5)), array(long(1) + long(1))],
        "float",
        [[5, 7.5], [1]],
    ),
    "union of bytes and text": (
        ["bytes", "string"],
        [long(0) + sized("abc"), long(1) + sized("abc"), long(0) + sized(b"\xff")],
        "string",
        [b"abc", b"abc", b"\xff"],
    ),
    "union of a uuid and text": (
        [fixed(16, logicalType="uuid"), "string"],
        [long(0) + ID.bytes, long(1) + sized("a")],
        "string",
        [TOKEN, b"a"],
    ),
    "union of a date, a count and a bool": (
        [logical("int", "date"), "long", "boolean"],
        [long(0) + long(1), long(1) + long(1), long(2) + b"\1"],
        "string",
        [b"1970-01-02", b"1", b"true"],
    ),
    "union of records": (
        [record_type("cat", lives=["int", "string"]), record_type("dog", tag="bytes")],
        [long(0) + long(0) + long(9), long(1) + sized("rex")],
        "string",
        [b'{"lives": 9}', b'{"tag": "rex"}'],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_type(tmp_path, case):
    field_type, encoded, column_type, values = CASES[case]
    result = read(write(tmp_path / "a", field_type, *encoded))
    assert (result.types["v"], result.column("v"), result.bad) == (column_type, values, [])


def test_named_types_in_namespaces_and_inside_themselves(tmp_path):
    size = {"type": "enum", "name": "size", "symbols": ["S", "L"]}
    node = record_type("tree.node", size=size, next=["null", "node"])
    schema = record_type("shop.row", first=node, size=["tree.size", "string"]) | {"type": "error"}
    schema["fields"][1]["default"] = None  # not of the field's type, which does not matter to a reader
    record = long(0) + long(1) + long(1) + long(0) + long(0) + long(1)
    [row] = read(save(tmp_path / "a", header(schema) + block([record]))).rows
    assert json.loads(row.pop("first.next")) == {"size": "L", "next": None}
    assert row == {"first.size": b"S", "size": b"L"}


def test_a_record_that_is_nested_too_deeply_is_one_bad_row(tmp_path):
    chain = record_type("link", next=["null", "link"])
    result = read(write(tmp_path / "a", chain, long(1) * 1000 + long(0), long(1) + long(0)))
    assert result.column("v.next") == [b'{"next": null}']
    assert [(row.line, row.reason) for row in result.bad] == [(1, "it is nested too deeply")]


def test_a_union_of_numbers_that_is_read_as_text_is_spelt_as_earlier_fits_have_it(tmp_path):
    path = write(tmp_path / "a", NUMBER, long(1) + long(5), long(2) + double(5))
    fit = read(path, types={"v": "string"})
    assert fit.column("v") == read(path, inherited=fit.source.read_spec).column("v") == [b"5", b"5.0"]


@pytest.mark.parametrize(
    ("case", "column_type", "values"),
    [
        ("union of bytes and text", "string", [b"b'abc'", b"abc", rb"b'\xff'"]),
        ("uuid as fixed", "string", [ID.bytes]),
        ("big-decimal", "string", [b"\x02\x83\x04", b"\x02\x03\x03"]),
        ("date on a long", "timestamp", [7 * DAY]),
    ],
)
def test_a_fit_of_0_3_0_gets_the_values_that_it_was_fitted_on(tmp_path, case, column_type, values):
    field_type, encoded, _, _ = CASES[case]
    path = write(tmp_path / "a", field_type, *encoded)
    reading = read(path, types={"v": column_type}).source.read_spec.to_json()
    assert read(path, inherited=stored_read_spec(reading)).column("v") != values
    del reading["has_raw_avro"]
    assert read(path, inherited=stored_read_spec(reading)).column("v") == values


def test_numbers_in_one_file_do_not_make_numbers_of_text_in_another(tmp_path):
    files = [write(tmp_path / "a", NUMBER, long(1) + long(5)), write(tmp_path / "b", "string", sized("02139"))]
    with pytest.raises(TftflowError, match=r"Choose its type in input\.types"):
        read(files)


FAR_TIMES = [
    (logical("long", "timestamp-millis"), 2**63 - 1),
    (logical("long", "local-timestamp-micros"), -(2**63)),
    (logical("int", "date"), 2**31 - 1),
]


@pytest.mark.parametrize(("field_type", "count"), FAR_TIMES)
def test_a_time_beyond_the_calendar_is_a_bad_row_only_if_it_is_needed(tmp_path, field_type, count):
    schema = record_type(id="int", until=field_type)
    path = save(tmp_path / "a", header(schema) + block([long(1) + long(count), long(2) + long(0)]))
    result = read(path)
    assert result.rows == [{"id": 2, "until": 0}]
    assert [(row.line, row.column) for row in result.bad] == [(1, "until")]
    assert read(path, unused=["until"]).column("id") == [1, 2]


@pytest.mark.parametrize(
    ("field_type", "sound", "unsound"),
    [
        (logical("string", "datetime"), sized("1970-01-01T00:00:00"), sized("soon")),
        (logical("bytes", "big-decimal"), big_decimal(0, 0), sized(b"\x7f")),
        (logical("bytes", "decimal", precision=4), unscaled(0), unscaled(10**80)),
        (DURATION, bytes(12), b"\xff" * 12),
    ],
)
def test_a_value_that_its_logical_type_cannot_have_is_one_bad_row(tmp_path, field_type, sound, unsound):
    files = [write(tmp_path / "a", field_type, sound, unsound, sound), write(tmp_path / "b", field_type, unsound)]
    result = read(files)
    assert result.column("v") == [0, 0]
    assert [(row.file, row.line) for row in result.bad] == [(str(files[0]), 2), (str(files[1]), 1)]


def test_a_block_without_records_and_a_row_that_is_null(tmp_path):
    content = header(["null", record_type(v="long")]) + block([]) + block([long(0), long(1) + long(7)])
    assert read(save(tmp_path / "a", content)).column("v") == [None, 7]


def test_an_unknown_codec_is_named(tmp_path):
    with pytest.raises(TftflowError, match="the Avro codec 'lzo'"):
        read(save(tmp_path / "a", header(record_type(v="long"), "lzo")))
