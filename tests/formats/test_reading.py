"""TFRecords, Parquet, and the folders that files come in."""

import base64
import datetime
import decimal
import gzip
import json
import subprocess
import sys
import threading

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from output_support import emulated_bucket
from reading_support import example, feature, find_blocks, framed, read, save
from tftflow.columns import limits
from tftflow.config.settings import InputSettings
from tftflow.errors import JobFailure, TftflowError
from tftflow.execution.read.find_blocks import FindBlocks
from tftflow.formats import streams
from tftflow.input.source import inspect_input
from tftflow.system import storage


def test_tfrecords_that_tensorflow_wrote(tmp_path):
    import tensorflow as tf

    for name, compression in (("plain.gz", ""), ("packed", "GZIP")):
        with tf.io.TFRecordWriter(str(tmp_path / name), compression) as writer:
            for n in range(1000):
                writer.write(example(n=[n], s=[b"%d" % n] * (n % 3 + 1)))
    result = read(tmp_path, block_bytes=20_000)
    assert result.blocks > 3
    assert result.rows == [{"n": n, "s": [b"%d" % n] * (n % 3 + 1)} for n in range(1000)] * 2


def test_a_plain_file_that_starts_like_gzip(tmp_path):
    record = example(s=[b"x" * (0x088B1F - 23)])
    assert framed([record]).startswith(b"\x1f\x8b\x08")
    assert len(read(save(tmp_path / "a", framed([record]))).rows) == 1


def test_absent_empty_and_untyped_features_are_missing(tmp_path):
    records = [example(n=[1]), example(), example(n=[]), example(n=None), example(f=[float("nan")])]
    result = read(save(tmp_path / "a", framed(records)))
    assert result.rows == [{"f": None, "n": 1}] + [{"f": None, "n": None}] * 4


def test_ints_and_floats_are_widened_in_order_and_text_among_them_is_named(tmp_path):
    values = [1, 2.5, 3, 4.5] * 200
    result = read(save(tmp_path / "a", framed([example(x=[value]) for value in values])))
    assert (result.types, result.column("x")) == ({"x": "float"}, values)
    assert result.said("int in some records and float in others")
    path = save(tmp_path / "b", framed([example(x=[1]), example(x=[b"2"])]))
    with pytest.raises(TftflowError, match="'x' is int in some records and string in others"):
        read(path)
    assert read(path, types={"x": "int"}).column("x") == [1, 2]


def test_records_beyond_the_sample_are_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 200)
    late = [example(n=[1.5]), example(n=[1, 2]), example(), b"\xff", example(n=[2.0], rare=[1])]
    result = read(save(tmp_path / "a", gzip.compress(framed([example(n=[1])] * 50 + late))), user_code=True)
    assert result.column("n") == [1] * 50 + [2]
    assert [(row.line, row.column) for row in result.bad] == [(51, "n"), (52, "n"), (53, "n"), (54, None)]
    assert [base64.b64decode(row.raw) for row in result.bad] == late[:4]


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
@pytest.mark.parametrize(
    ("offset", "problem"), [(2, "checksum on its length"), (14, "wrong checksum"), (None, "cut short")]
)
def test_damage_is_reported_with_file_and_position(tmp_path, monkeypatch, offset, problem, block_bytes):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 64)
    frame = framed([example(n=[1])])
    content, at = bytearray(frame * 40), len(frame) * 30
    if offset is None:
        del content[at + 20 :]
    else:
        content[at + offset] ^= 1
    with pytest.raises((TftflowError, JobFailure), match=f"data: record 31, at uncompressed byte {at:,}, .*{problem}"):
        read(save(tmp_path / "data", bytes(content)), block_bytes=block_bytes)


def test_a_record_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(TftflowError, match=r"record 1 has 3,000,.* and the limit is 1 MiB"):
        read(save(tmp_path / "a", framed([example(s=[b"x" * 3_000_000])])))


def test_sequence_examples(tmp_path):
    from tensorflow.core.example.example_pb2 import SequenceExample

    def sequence(n, steps):
        lists = {"feature_list": {"s": {"feature": [feature(step) for step in steps]}}}
        return SequenceExample(context={"feature": {"n": feature([n])}}, feature_lists=lists).SerializeToString()

    records = [sequence(1, [[1, 2], None, [3]]), sequence(2, []), sequence(3, [[1], [b"a"]]), sequence(4, [[0.5]])]
    result = read(save(tmp_path / "a", framed(records)))
    assert result.rows == [{"n": 1, "s": [[1, 2], [], [3]]}, {"n": 2, "s": None}, {"n": 4, "s": [[0.5]]}]
    assert [(row.line, row.reason) for row in result.bad] == [(3, "the steps of 's' have different types")]
    untyped = read(save(tmp_path / "b", framed([sequence(5, [None, None])])), inherited=result.source.read_spec)
    assert untyped.rows == [{"n": 5, "s": [[], []]}]


def test_parquet(tmp_path):
    table = pa.table(
        {
            "n": pa.array([1, None, 3, 2**63], pa.uint64()),
            "x": [0.5, float("inf"), 1e39, 0],
            "ok": [True, None, False, False],
            "at": pa.array([datetime.datetime(1970, 1, 2, 0, 0, 0, 5), None, None, None], pa.timestamp("ns", "UTC")),
            "price": [decimal.Decimal("1.25"), None, None, None],
            "s": pa.array(["NA", "", "a", "a"]).dictionary_encode(),
            "pair": pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.int8(), 2)),
            "deep": [[[1], []], [], None, None],
            "place": [{"city": "A"}, None, None, None],
            "clock": [datetime.time(1)] * 4,
        }
    )
    pq.write_table(table, tmp_path / "a", row_group_size=1)
    assert read(tmp_path / "a").types["n"] == "string"  # ids, since one is past int64
    result = read(tmp_path / "a", block_bytes=100, types={"n": "int"})
    assert result.blocks == 4
    assert result.rows == [
        {"n": 1, "x": 0.5, "ok": 1, "at": 86400, "price": 1.25, "s": b"NA", "pair": [1, 2], "deep": [[1], []]}
        | {"place.city": b"A", "clock": 3600},
        dict.fromkeys(result.types) | {"pair": [3, 4], "clock": 3600},
    ]
    assert [(row.line, row.column, json.loads(row.raw)["pair"]) for row in result.bad] == [
        (3, "x", [5, 6]),
        (4, "n", [7, 8]),
    ]


def test_a_folder_as_it_is(tmp_path):
    folder = tmp_path / "in[1]"
    for name in ("_SUCCESS", ".DS_Store", "_tmp/part", "sub_$folder$", "README.md", "~$a.csv"):
        save(folder / name, "not data")
    for name, text in {"a.csv": "n,s\n1,a\n", "empty": "", "header.csv": "n,s", "sub/b.csv": "s,n\nb,2\n"}.items():
        save(folder / name, text)
    save(folder / "z.gz", gzip.compress(b""))
    result = read([folder, folder / "a.csv"])
    assert (result.column("n"), result.blocks) == ([1, 2], 1)
    assert result.said("README.md")
    assert read(tmp_path / "*" / "s*").column("n") == [2]


def test_files_that_do_not_belong_together_are_named(tmp_path, monkeypatch):
    with pytest.raises(TftflowError, match="No data file matches"):
        read(tmp_path / "*.csv")
    first, last = save(tmp_path / "a", "n,s\n1,a\n"), save(tmp_path / "c", "n,s\n1,a\n")
    with pytest.raises(TftflowError, match="mixes formats"):
        read([first, save(tmp_path / "b", framed([example(n=[1])]))])
    with pytest.raises(TftflowError, match="/b has no column 's'"):
        read([first, save(tmp_path / "b", "n,t\n1,a\n")], inherited=read(first).source.read_spec)
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    with pytest.raises(JobFailure, match="/b has no column 's'"):
        read([first, tmp_path / "b", last])


def test_ready_splits(tmp_path):
    train = save(tmp_path / "transformed_examples/Split-train/part.gz", gzip.compress(framed([example(n=[1])])))
    test = save(tmp_path / "transformed_examples/Split-eval/part.gz", gzip.compress(framed([example(n=[2])])))
    save(tmp_path / "transform_fn/saved_model.pb", "a graph")
    for files in (tmp_path, tmp_path / "transformed_examples", {"train": str(train), "eval": str(test)}):
        assert read(files).splits == {"train": [{"n": 1}], "eval": [{"n": 2}]}
    with pytest.raises(TftflowError, match="in both split"):
        read({"train": str(train), "eval": str(train)})
    with pytest.raises(TftflowError, match="already split"):
        read(tmp_path, config={"splits": {"ratios": {"train": 1, "eval": 1}}})


def test_a_folder_that_tensorflow_datasets_prepared(tmp_path):
    import numpy as np
    import tensorflow_datasets as tfds

    rows = {"train": [{"x": [0.5, 1.5], "y": 1}, {"x": [2.5, 3.5], "y": 0}], "test": [{"x": [4.5, 5.5], "y": 1}]}
    features = tfds.features.FeaturesDict({"x": tfds.features.Tensor(shape=(2,), dtype=np.float32), "y": np.int64})
    folder = tmp_path / "toy" / "1.0.0"
    for split, some in rows.items():
        save(folder / f"toy-{split}.tfrecord-00000-of-00001", framed([features.serialize_example(r) for r in some]))
    splits = [tfds.core.SplitInfo(name, [len(some)], 0) for name, some in rows.items()]
    tfds.folder_dataset.write_metadata(data_dir=str(folder), features=features, split_infos=splits, check_data=False)
    assert read(tmp_path / "toy").splits == rows
    (folder / "toy-test.tfrecord-00000-of-00001").unlink()
    with pytest.raises(TftflowError, match="listed in dataset_info"):
        read(folder)


def test_remote_files_are_read_without_fetching_more_than_the_sample(monkeypatch):
    from google.cloud.storage import Blob

    fetched, download = [], Blob.download_as_bytes

    def counted(*arguments, **options):
        fetched.append(len(content := download(*arguments, **options)))
        return content

    monkeypatch.setattr(limits, "SAMPLE_BYTES", 100_000)
    monkeypatch.setattr(Blob, "download_as_bytes", counted)
    text = b"n,s\n" + b"".join(b'%d,"%s\n"\n' % (n, b"x" * 1000) for n in range(4000))
    with emulated_bucket() as bucket:
        files = {"in/": b"", "in/_SUCCESS": b"", "in/a.csv": text, "in/b": gzip.compress(b"s,n\nx,4000\n")}
        for name, content in files.items():
            storage.write_bytes(f"{bucket}/{name}", content)
        inspect_input(InputSettings(files=f"{bucket}/in"), user_code=False)
        assert 0 < sum(fetched) < len(text) / 2
        result = read(f"{bucket}/in", block_bytes=1_500_000)
    assert (result.column("n"), result.blocks) == (list(range(4001)), 4)


@pytest.mark.job
def test_the_stage_finds_the_blocks_that_one_process_finds(tmp_path):
    save(tmp_path / "large.csv", "n,s\n" + '1,"a\nb"\n' * 100)
    save(tmp_path / "small.csv", "n,s\n1,a\n")
    source = read(tmp_path).source
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        for size, count in ((100, 10), (10_000, 1)):
            expected = find_blocks(source.files, source.read_spec, size)
            assert len(expected) == count
            found = pipeline | str(size) >> FindBlocks(source.files, source.read_spec, size, None, str(tmp_path))
            assert_that(found, equal_to(expected), label=f"check {size}")


def test_reading_ahead_passes_on_errors_and_stops_when_abandoned():
    closed = threading.Event()

    def items(count):
        try:
            yield from range(count)
            raise KeyError
        finally:
            closed.set()

    ahead = streams.read_ahead(items(10**9))
    assert [next(ahead), next(ahead)] == [0, 1]
    ahead.close()
    assert closed.wait(30)
    with pytest.raises(KeyError):
        list(streams.read_ahead(items(5)))


def test_inspecting_loads_neither_tensorflow_nor_beam(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "c")
    paths = [save(tmp_path / "a", "n\n1\n"), save(tmp_path / "b", framed([example(n=[1])])), tmp_path / "c"]
    script = """
import sys
from tftflow.config.settings import InputSettings
from tftflow.input import rows
from tftflow.input import source
print([source.inspect_input(InputSettings(files=path), user_code=True).format.name for path in sys.argv[1:]])
print(sys.modules.keys() & {"tensorflow", "apache_beam"})
"""
    printed = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True).stdout
    assert printed == "['csv', 'tfrecord', 'parquet']\nset()\n"


def test_single_values_of_many_examples_are_read_as_those_of_few(tmp_path):
    """Only a long batch goes through our own decoder, which gives such columns without their lists."""
    sound = example(n=[-3], x=[0.5], s=[b"a"])
    odd = [example(n=None, x=[float("nan")], s=[b""]), example(x=[float("inf")]), example(n=[7], s=[b"b"])]
    expected = [
        {"n": -3, "x": 0.5, "s": b"a"},
        {"n": None, "x": None, "s": None},
        {"n": None, "x": None, "s": None},
        {"n": 7, "x": None, "s": b"b"},
    ]
    for copies in (1, 300):
        result = read(save(tmp_path / f"{copies}.tfrecord", framed([sound, *odd] * copies)))
        assert (result.rows, result.bad) == (expected * copies, [])
