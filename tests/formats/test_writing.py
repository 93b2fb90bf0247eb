"""Each format's bytes, read by the tools that users will read them with."""

import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf.internal import decoder
from hypothesis import given, settings
from hypothesis import strategies as st

from output_support import stage_and_publish
from tftflow.config.settings import OutputSettings
from tftflow.errors import JobFailure, TftflowError
from tftflow.formats.csv.writer import encode_lines
from tftflow.formats.shards import shard_spec
from tftflow.formats.tfrecord.writer import encode_examples, encode_records
from tftflow.output.manifest import Feature, read_manifest
from tftflow.output.reading import read_shard

INTS, FLOATS, BYTES = pa.int64(), pa.float32(), pa.large_binary()
NAMES = st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=70)
VALUES = {
    INTS: st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    FLOATS: st.floats(width=32, allow_nan=False),
    BYTES: st.binary(max_size=200),
}


@st.composite
def batches(draw):
    rows = draw(st.integers(1, 6))
    columns = {}
    for name in draw(st.lists(NAMES, min_size=1, max_size=5, unique=True)):
        kind = draw(st.sampled_from(list(VALUES)))
        cell, size = VALUES[kind], draw(st.sampled_from([None, "any", 1, 3, 40]))
        if size is not None:
            low, high = (1, 4) if size == "any" else (size, size)
            cell, kind = st.lists(cell, min_size=low, max_size=high), pa.large_list(kind)
        cell = cell | st.none() if draw(st.booleans()) else cell
        columns[name] = pa.array(draw(st.lists(cell, min_size=rows + 1, max_size=rows + 1)), kind)
    return pa.record_batch(columns).slice(1)


def records_of(batch, path):
    path.write_bytes(b"".join(encode_records(batch)))
    return list(tf.compat.v1.io.tf_record_iterator(str(path)))  # checks both checksums


def as_lists(column):
    return [[] if cell is None else cell if isinstance(cell, list) else [cell] for cell in column.to_pylist()]


@settings(max_examples=80)
@given(batches())
def test_tensorflow_and_protobuf_read_back_any_batch(tmp_path_factory, batch):
    records = records_of(batch, tmp_path_factory.getbasetemp() / "any.tfrecord")
    examples = [tf.train.Example.FromString(record).features.feature for record in records]
    assert all(set(example) == set(batch.schema.names) for example in examples)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        kind = getattr(column.type, "value_type", column.type)
        dtype, field = {INTS: (tf.int64, "int64_list"), FLOATS: (tf.float32, "float_list")}.get(
            kind, (tf.string, "bytes_list")
        )
        assert [list(getattr(example[name], field).value) for example in examples] == as_lists(column)
        parsed = tf.io.parse_example(records, {"x": tf.io.RaggedFeature(dtype, value_key=name)})
        assert parsed["x"].to_list() == as_lists(column)


@pytest.mark.parametrize("with_text", [False, True])
def test_many_chunks_equal_tfx_bsl(tmp_path, with_text):
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    rng = np.random.default_rng(0)
    columns = {f"id{bits}": rng.integers(0, 2**bits, 9000) for bits in range(1, 63, 3)}
    columns |= {"signed": rng.integers(-1, 5, 9000), "x": rng.normal(size=9000).astype("f4")}
    arrays = {name: pa.array(values) for name, values in columns.items()}
    if with_text:
        arrays["text"] = pa.array([b"t" * (row % 7) for row in range(9000)], BYTES)
    lists = {name: pa.LargeListArray.from_arrays(np.arange(9001), array) for name, array in arrays.items()}
    expected = RecordBatchToExamplesEncoder().encode(pa.record_batch(lists))

    assert len(list(encode_records(pa.record_batch(arrays)))) > 2
    records = records_of(pa.record_batch(arrays), tmp_path / "many")
    assert list(map(tf.train.Example.FromString, records)) == list(map(tf.train.Example.FromString, expected))
    dense = tf.io.parse_example(records, {name: tf.io.FixedLenFeature([], columns[name].dtype) for name in columns})
    for name, values in columns.items():
        np.testing.assert_array_equal(dense[name], values)


@pytest.mark.parametrize("width", [3, 70], ids=["one chunk", "several chunks"])
def test_tensorflow_accepts_the_checksums_of_a_long_batch(tmp_path, width):
    rng, rows = np.random.default_rng(0), 12_000
    columns = {"vector": rng.normal(size=(rows, width)).astype("f4"), "ids": rng.integers(-1, 300, (rows, 2))}
    arrays = {
        name: pa.LargeListArray.from_arrays(np.arange(rows + 1) * values.shape[1], values.ravel())
        for name, values in columns.items()
    }
    columns["flag"] = rng.integers(2, size=(rows, 1))
    records = records_of(pa.record_batch(arrays | {"flag": columns["flag"].ravel()}), tmp_path / "long")
    spec = {name: tf.io.FixedLenFeature(values.shape[1:], values.dtype) for name, values in columns.items()}
    for name, values in tf.io.parse_example(records, spec).items():
        np.testing.assert_array_equal(values, columns[name])


def test_a_name_that_would_be_cut_short_is_refused():
    with pytest.raises(JobFailure, match="NUL"):
        list(encode_records(pa.record_batch({"a\0b": pa.array([b"x"], BYTES)})))


def test_csv_is_what_csv_coder_writes():
    from tensorflow_transform.coders import CsvCoder
    from tensorflow_transform.tf_metadata.schema_utils import schema_from_feature_spec

    rng = np.random.default_rng(0)
    edges = [0, -0.0, 1, 1e-4, 1.0001e-4, 999999.9, 1e6, 1e16, 16777216, np.nan, np.inf, -1e-30]
    floats = np.concatenate([edges, rng.normal(size=2000) * 10.0 ** rng.integers(-8, 10, 2000)]).astype("f4")
    words = [b"", b"a,b", b'say "hi"', b"a|b", " é ".encode(), b"plain"]
    rows = [
        {
            "x": x,
            "n": row - 5,
            "word": words[row % 6],
            "pair": np.array([x, 2], "f4"),
            "words": [words[index] for index in rng.integers(0, 6, row % 4)],
        }
        for row, x in enumerate(floats)
    ]
    spec = {
        "x": tf.io.FixedLenFeature([], tf.float32),
        "n": tf.io.FixedLenFeature([], tf.int64),
        "word": tf.io.FixedLenFeature([], tf.string),
        "pair": tf.io.FixedLenFeature([2], tf.float32),
        "words": tf.io.VarLenFeature(tf.string),
    }
    coder = CsvCoder(list(spec), schema_from_feature_spec(spec), ",", "|", ["pair", "words"])
    types = [FLOATS, INTS, BYTES, pa.large_list(FLOATS), pa.large_list(BYTES)]
    batch = pa.RecordBatch.from_pylist(rows, pa.schema(zip(spec, types, strict=True)))
    assert encode_lines(batch).to_pybytes().splitlines() == [coder.encode(row) for row in rows]


def feature(dtype, shape, tensor="dense"):
    return Feature(dtype=dtype, shape=shape, tensor=tensor, safe_name="unused")


FEATURES = {
    "row": feature("int64", []),
    "a/b, c": feature("float32", [2, 2]),
    "id": feature("string", [], "sparse"),
    "words": feature("string", [None], "sparse"),
    "deep": feature("int64", [None, None], "ragged"),
}
TABLE = pa.record_batch(
    {
        "row": pa.array(range(100), INTS),
        "a/b, c": pa.array([[row, 0.1, -2, 1e-9] for row in range(100)], pa.large_list(FLOATS)),
        "id": pa.array([None, 'é\n"x",'.encode()] * 50, BYTES),
        "words": pa.array([[b"a|b", b"", b"\xff\r\n"], [b"c"], [b""], None] * 25, pa.large_list(BYTES)),
        "deep$ragged_values": pa.array([[1, 2, 3]] * 100, pa.large_list(INTS)),
        "deep$row_lengths_1": pa.array([[1, 2]] * 100, pa.large_list(INTS)),
    }
)


def write_table(folder, **output):
    spec = shard_spec(OutputSettings(**output), text_columns=["id"])
    blocks = [{"train": TABLE[:30], "eval": TABLE[:0]}, {"train": TABLE[30:80], "eval": TABLE[80:]}]
    stage_and_publish(folder, "run", blocks, spec=spec, features=FEATURES)
    return read_manifest(str(folder))


@pytest.mark.parametrize("compression", ["auto", "gzip", "none"])
@pytest.mark.parametrize("output_format", ["tfrecord", "parquet", "csv"])
def test_every_format_reads_back(tmp_path, output_format, compression):
    manifest = write_table(tmp_path, format=output_format, compression=compression)
    assert {name: split.rows for name, split in manifest.splits.items()} == {"train": 80, "eval": 20}
    files = [name for split in manifest.splits.values() for name in split.files]
    batches = [batch for name in files for batch in read_shard(str(tmp_path / name), manifest)]
    assert pa.concat_batches(batches).equals(TABLE)


def test_gzip_shards_are_named_as_tfx_names_them(tmp_path):
    manifest = write_table(tmp_path)
    name = "transformed_examples/Split-train/transformed_examples-00001-of-00002.gz"
    assert manifest.splits["train"].files[1] == name
    assert len(list(tf.data.TFRecordDataset(str(tmp_path / name), "GZIP"))) == 50
    assert gzip.decompress((tmp_path / name).read_bytes())


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:40] + b"?" + data[41:]])
@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_a_damaged_shard_is_named(tmp_path, compression, damage):
    manifest = write_table(tmp_path, compression=compression)
    path = tmp_path / manifest.splits["train"].files[0]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TftflowError, match=path.name):
        list(read_shard(str(path), manifest))


def test_parquet_has_plain_columns_and_needs_no_tensorflow(tmp_path):
    write_table(tmp_path, format="parquet")
    script = """
import sys, polars
table = polars.read_parquet(sys.argv[1] + "/transformed_examples/Split-train/*.parquet")
assert table["row"].to_list() == list(range(80)) and table["id"].dtype == polars.String
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_tensorflow_datasets_loads_and_slices(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    write_table(tmp_path, format="tfds")
    builder = tfds.builder_from_directory(tmp_path)
    assert {name: split.num_examples for name, split in builder.info.splits.items()} == {"train": 80, "eval": 20}
    for split, rows in [("train[:10%]", range(8)), ("train[25:35]", range(25, 35)), ("eval", range(80, 100))]:
        examples = sorted(builder.as_dataset(split=split).as_numpy_iterator(), key=lambda example: example["row"])
        assert [example["row"] for example in examples] == list(rows)
    np.testing.assert_array_equal(examples[0]["a/b, c"], np.array([[80, 0.1], [-2, 1e-9]], "f4"))
    assert [example["id"].tolist() for example in examples[:2]] == [[], ['é\n"x",'.encode()]]
    assert examples[0]["words"].tolist() == [b"a|b", b"", b"\xff\r\n"]


def test_what_tfds_cannot_read_is_refused():
    with pytest.raises(TftflowError, match="compressed") as refusal:
        shard_spec(OutputSettings(format="tfds", compression="gzip"))
    assert refusal.value.key == ("output", "compression")
    with pytest.raises(TftflowError, match="'all'"):
        shard_spec(OutputSettings(format="tfds"), ["train", "all"])


@pytest.mark.parametrize("size", [0, 1, 100, 116, 117, 118, 16_360, 16_370, 16_380, 3_000_000])
def test_an_example_is_one_features_message(size):
    """Some protobuf libraries keep only the last of two."""
    batch = pa.record_batch({"n": [5, 6], "text": pa.array([b"x" * size, None], pa.large_binary())})
    first, second = encode_examples(batch)
    for example in (first, second):
        length, start = decoder._DecodeVarint(example, 1)
        assert example[0] == 0x0A and start + length == len(example)
    features = tf.train.Example.FromString(first).features.feature
    assert (features["n"].int64_list.value, features["text"].bytes_list.value) == ([5], [b"x" * size])
