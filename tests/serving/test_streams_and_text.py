"""tftflow.beam.Transform and serving_text, against the rows that the job wrote."""

import csv
import json
import pickle

import apache_beam as beam
import pyarrow as pa
import pytest
import tensorflow as tf
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import FixedWindows, TimestampedValue

import tftflow
from support import read_examples, run_job
from tftflow.serving import transformer

pytestmark = pytest.mark.job

CSV = """id,x,n,ok,at,shop,tags,y
r0,1.5,9007199254740993,yes,2024-03-01T10:00:00+02:00,a,p|q,1
r1,,-4,no,2024-03-02,b,,0
r2, 2e1 ,7.0,,2024-03-03 23:59:59.9 UTC,,q,1
r3,-999,n.a.,YES,,n.a.,r|p|q,0
r4,inf,+5,No,n.a.,a,p,1
"""
CONFIG = {
    "input": {"csv": {"null_values": ["-999", "n.a."], "multivalent_columns": ["tags"], "secondary_delimiter": "|"}},
    "keep": ["id"],
    "label_columns": ["y"],
    "features": {
        "n": [{"fill": -1}],
        "ok": [{"fill": {"value": True}}],
        "at": [{"fill": 0}],
        "tags": ["compute_and_apply_vocabulary", "multi_hot"],
    },
}
ROWS = list(csv.DictReader(CSV.splitlines()))


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "in.csv").write_text(CSV)
    (folder / "job.yaml").write_text(yaml.safe_dump(CONFIG))
    assert run_job(f"--config={folder / 'job.yaml'}", f"--input={folder / 'in.csv'}", f"--output={folder / 'out'}") == 0
    return folder / "out"


def as_example(row):
    cells = {name: value if isinstance(value, list) else [value] for name, value in row.items()}
    return {name: [one.encode() if isinstance(one, str) else one for one in values] for name, values in cells.items()}


def collect(rows, label, path):
    def note(row, time=beam.DoFn.TimestampParam, window=beam.DoFn.WindowParam):
        with open(path, "ab") as file:
            pickle.dump((row, time, window), file)

    rows | label >> beam.Map(note)


def collected(path):
    with open(path, "rb") as file:
        while file.peek():
            yield pickle.load(file)


def test_a_stream_gives_the_jobs_values_from_one_graph(output, tmp_path, monkeypatch):
    loads, load = [], transformer.TransformFn
    monkeypatch.setattr(transformer, "TransformFn", lambda *given: loads.append(given) or load(*given))
    unlabelled, spoilt = ROWS[0] | {"id": "u", "y": ""}, ROWS[0] | {"n": "1.5"}
    stream = Stream()
    for second, rows in enumerate([ROWS[:2], [ROWS[2], spoilt, unlabelled, ROWS[3]], [ROWS[4], "text"]]):
        stream.add_elements([TimestampedValue(row, 10 * second + 1) for row in rows]).advance_watermark_to(
            10 * second + 5
        )
    with beam.Pipeline("BundleBasedDirectRunner", PipelineOptions([], streaming=True)) as pipeline:
        windowed = pipeline | stream.advance_watermark_to_infinity() | beam.WindowInto(FixedWindows(10))
        good, bad = windowed | tftflow.beam.Transform(output)
        collect(good, "good", tmp_path / "good")
        collect(bad, "bad", tmp_path / "bad")

    found = sorted(collected(tmp_path / "good"), key=lambda one: one[0]["id"])
    written = read_examples(output)
    assert [as_example(row) for row, _, _ in found[:5]] == written
    assert [(time, window.start) for _, time, window in found[:5]] == [(1, 0), (1, 0), (11, 10), (11, 10), (21, 20)]
    assert "y" not in found[5][0] and found[5][0]["x"] == written[0]["x"][0]
    rejected = sorted(collected(tmp_path / "bad"), key=lambda one: one[1])
    assert [(row["row"], row["column"], time) for row, time, _ in rejected] == [(spoilt, "n", 11), ("text", None, 21)]
    assert len(loads) == 1


def test_record_batches_stay_record_batches(output, tmp_path):
    batch = pa.RecordBatch.from_pylist([*ROWS[:2], ROWS[0] | {"at": "soon"}, *ROWS[2:]])
    with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
        good, bad = pipeline | beam.Impulse() | beam.Map(lambda _: batch) | tftflow.beam.Transform(output)
        collect(good, "good", tmp_path / "good")
        collect(bad, "bad", tmp_path / "bad")
    rows = [row for one, _, _ in collected(tmp_path / "good") for row in one.to_pylist()]
    assert list(map(as_example, rows)) == read_examples(output)
    assert [row["column"] for row, _, _ in collected(tmp_path / "bad")] == ["at"]


@pytest.fixture(scope="module")
def serve(output):
    tftflow.load(output).export(lambda features: features, output.with_name("export"))
    saved = tf.saved_model.load(str(output.with_name("export")))

    def call(rows):
        signature, sent = saved.signatures["serving_text"], json.loads(json.dumps(rows))
        names = signature.structured_input_signature[1]
        return signature(**{name: tf.constant([row[name] for row in sent]) for name in names})

    return call


def test_text_cells_give_the_jobs_values(output, serve):
    served, written = serve(ROWS), read_examples(output)
    assert set(served) == {"x", "n", "ok", "at", "shop", "tags"}
    for name, tensor in served.items():
        assert tensor.numpy().reshape(len(ROWS), -1).tolist() == [row[name] for row in written], name


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("x", "1,5"),
        ("x", "1e39"),
        ("n", "1.5"),
        ("n", "9" * 19),
        ("ok", "maybe"),
        ("at", "2024-02-30"),
        ("at", "20240131"),
    ],
)
def test_text_that_does_not_fit_is_an_error(serve, name, cell):
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"\[{name}\] \[is not\].*{cell}"):
        serve([ROWS[0], ROWS[0] | {name: cell}])
