"""`tftflow.load`: features, datasets, transform and inverse."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tftflow
from output_support import emulated_bucket, stage_and_publish
from serving_support import assert_same_rows, echo, echoed_rows, stored_values
from tftflow import TftflowError
from tftflow.config.settings import OutputSettings
from tftflow.formats.shards import shard_spec
from tftflow.output.reading import read_shard
from tftflow.system import storage

pytestmark = pytest.mark.job

PRICE = "Price €/kg"


@pytest.fixture(params=["config_run", "code_run"])
def run(request):
    return request.getfixturevalue(request.param)


def test_transform_gives_the_jobs_values(run):
    written, found = stored_values(run.folder), run.out.transform(run.rows)
    assert list(found) == [name for name in run.out.features if name != "row"]
    for name, values in found.items():
        assert_same_rows(values, written[name], name)


def test_transform_reads_text_and_data_frames_as_the_job_did(config_run):
    written = stored_values(config_run.folder)
    for rows in (config_run.cells, pd.DataFrame(config_run.rows)):
        for name, values in config_run.out.transform(rows).items():
            assert_same_rows(values, written[name], name)


def test_a_label_is_left_out_unless_every_row_has_one(config_run, code_run):
    for run, column, label in [(config_run, "Kind", "Kind"), (code_run, "y", "target")]:
        first, second = run.rows[:2]
        without = {name: value for name, value in second.items() if name != column}
        expected = set(run.out.transform([first, second])) - {label}
        assert set(run.out.transform([without])) == expected
        assert set(run.out.transform([first, second | {column: None}])) == expected


def assert_dataset_holds(dataset, written, rows, label):
    features, labels = next(iter(dataset))
    assert set(features) == set(written) - {"row", label}
    answer = {name: tensor.numpy() for name, tensor in echo(features | {label: labels}).items()}
    for name in [*features, label]:
        assert_same_rows(echoed_rows(answer, name), written[name][rows], name)


@pytest.mark.parametrize("output_format", ["tfrecord", "tfds", "parquet", "csv"])
def test_datasets_of_every_format(run, tmp_path, output_format):
    manifest = run.out.manifest
    (batch,) = [b for file in manifest.splits["train"].files for b in read_shard(f"{run.folder}/{file}", manifest)]
    spec = shard_spec(OutputSettings(format=output_format))
    stage_and_publish(
        tmp_path, "run", [{"train": batch[:33]}, {"train": batch[33:]}], spec=spec, features=manifest.features
    )
    label = next(name for name, feature in manifest.features.items() if feature.role == "label")
    dataset = tftflow.load(tmp_path).dataset("train", batch_size=90)
    assert len(dataset) == 2 == sum(1 for _ in dataset)
    assert_dataset_holds(dataset, stored_values(run.folder), slice(90), label)


def test_shuffling_is_seeded_and_differs_between_epochs(code_run):
    def epoch(dataset):
        return [value for features, _ in dataset for value in features["vector"][:, 1].numpy() / 2]

    dataset = code_run.out.dataset(batch_size=50, shuffle=True, seed=1)
    first, second = epoch(dataset), epoch(dataset)
    assert first != second and sorted(first) == sorted(second) == list(range(120))
    assert first == epoch(code_run.out.dataset(batch_size=7, shuffle=True, seed=1))
    assert len(code_run.out.dataset(batch_size=50, drop_remainder=True)) == 2


def test_an_output_and_an_export_on_gcs(config_run):
    written = stored_values(config_run.folder)
    with emulated_bucket() as bucket:
        storage.copy_tree(str(config_run.folder), f"{bucket}/out")
        out = tftflow.load(f"{bucket}/out")
        assert_dataset_holds(out.dataset("eval"), written, slice(100, None), "Kind")
        assert_same_rows(out.transform(config_run.rows)["Shop"], written["Shop"], "Shop")
        assert out.inverse("Kind", written["Kind"][:2]).tolist() == [["cheap"], ["dear"]]
        out.export(echo, f"{bucket}/serving/1")
        assert storage.exists(f"{bucket}/serving/1/saved_model.pb")
        with pytest.raises(TftflowError, match="not empty"):
            out.export(echo, f"{bucket}/serving/1")


def complete(rows):
    return [row for row in rows[:100] if None not in row.values()]


@pytest.mark.parametrize(("name", "columns"), [
    (PRICE, [PRICE]), ("ranged", [PRICE]), ("robust", ["class"]), ("pair", [PRICE, "class"]), ("day", ["day"]),
])  # fmt: skip
def test_scalers_are_inverted(config_run, name, columns):
    rows = complete(config_run.rows)
    raw = config_run.out.inverse(name, config_run.out.transform(rows)[name])
    expected = np.array([[row[column] for column in columns] for row in rows])
    np.testing.assert_allclose(raw.reshape(expected.shape), expected, rtol=0, atol=1 if name == "day" else 1e-4)


def test_vocabularies_are_inverted(config_run):
    out, rows = config_run.out, config_run.rows
    ids = out.transform(rows)
    for name in ["Kind", "Shop", "class"]:
        assert out.inverse(name, ids[name]).tolist() == [None if row[name] == "new" else row[name] for row in rows]
    assert out.inverse("tags", ids["tags"][3]).tolist() == rows[3]["tags"]
    assert out.features["Shop"].cardinality == 4


@pytest.mark.parametrize(("name", "column", "limits"), [
    ("scaled", "x", ()), ("falling", "count", ()), ("clipped", "x", (1, 5)), ("target", "y", ()),
])  # fmt: skip
def test_user_codes_scalers_are_inverted(code_run, name, column, limits):
    expected = np.clip([row[column] for row in code_run.rows], *limits or (None, None))
    raw = code_run.out.inverse(name, code_run.out.transform(code_run.rows)[name])
    np.testing.assert_allclose(raw, expected, atol=1e-4)


def test_user_code_is_inverted_between_whole_numbers_and_through_a_vocabulary(code_run):
    np.testing.assert_allclose(code_run.out.inverse("falling", [[-0.5, math.nan]]), [[2.5, math.nan]], atol=1e-5)
    ids = code_run.out.transform([code_run.rows[1], code_run.rows[1] | {"word": "new"}])["word"]
    assert code_run.out.inverse("word", ids).tolist() == ["south side", None]


@pytest.mark.parametrize(("name", "values", "reason"), [
    ("steps", [2.0], "jumps"), ("folded", [1.0], "rise or fall"), ("sum", [1.0], "one column"),
    ("clipped", [9], "beyond"),
])  # fmt: skip
def test_what_user_code_cannot_undo_is_refused(code_run, name, values, reason):
    with pytest.raises(TftflowError, match=reason):
        code_run.out.inverse(name, values)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda out, row: out.features["shop"], "no feature 'shop'. Did you mean 'Shop'"),
        (lambda out, row: out.inverse("tag", [0]), "Did you mean 'tags'"),
        (lambda out, row: out.inverse("bucket", [0]), "bucketize has no inverse"),
        (lambda out, row: out.inverse("Kind", [0.3]), "argmax"),
        (lambda out, row: out.inverse("pair", [1, 2, 3]), r"shape \(2,\)"),
        (lambda out, row: out.inverse(PRICE, ["x"]), "numbers"),
        (lambda out, row: out.dataset("evl"), "no split 'evl'. Did you mean 'eval'"),
        (lambda out, row: out.dataset("test"), "no rows"),
        (lambda out, row: out.dataset(batch_size=0), "batch_size"),
        (lambda out, row: out.transform(row), r"\[row\]"),
        (lambda out, row: out.transform([]), "no rows"),
        (lambda out, row: out.transform([row, {"Shop": "north"}]), "Row 1 has no .*'tags'"),
        (lambda out, row: out.transform([row | {PRICE: "cheap"}]), "Row 0, column 'Price"),
        (lambda out, row: out.export("serving/1", echo), "model and then a path"),
    ],
)
def test_mistakes_are_explained(config_run, mistake, message):
    with pytest.raises(TftflowError, match=message):
        mistake(config_run.out, config_run.rows[0])


def test_unfinished_and_newer_folders_are_refused(config_run, tmp_path):
    folder = shutil.copytree(config_run.folder, tmp_path / "copy")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(TftflowError, match="format_version 2"):
        tftflow.load(folder)
    (folder / "_SUCCESS").unlink()
    with pytest.raises(TftflowError, match="no _SUCCESS"):
        tftflow.load(folder)


def test_a_dataset_never_ends_early_in_silence(config_run, tmp_path):
    folder = shutil.copytree(config_run.folder, tmp_path / "copy")
    splits = config_run.out.splits
    shutil.copy(folder / splits["eval"].files[0], folder / splits["train"].files[0])
    with pytest.raises(tf.errors.FailedPreconditionError, match="100 elements"):
        list(tftflow.load(folder).dataset())
