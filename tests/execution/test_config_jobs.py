"""Whole jobs from a config."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from numpy.testing import assert_allclose

from support import column, manifest_of, read_examples, run_job
from tftflow.config.request import parse_request
from tftflow.execution.job import prepared_job
from tftflow.execution.read.kept_batches import BatchCache
from tftflow.plan.planning import make_plan

pytestmark = pytest.mark.job

NAMES = ["a.b", "a/b", "a b", "цена", "価格"]


def write_csv(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_config(folder, **content):
    (folder / "config.json").write_text(json.dumps(content))
    return f"--config={folder / 'config.json'}"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A run whose scratch folder is gone and whose output was moved."""
    folder = tmp_path_factory.mktemp("fitted")
    rows = [
        [n, 1.5 * n if n != 2 else "", *(f"{name}{n % (i + 2)}" for i, name in enumerate(NAMES)), "yx"[n % 3 > 0]]
        for n in range(12)
    ]
    source = write_csv(folder / "in.csv", ["id", "price", *NAMES, "label"], rows)
    features = {
        "price": [{"fill": "mean"}, "scale_to_z_score"],
        "band": {"from": "price", "steps": [{"bucketize": 3}]},
        "in_group": {
            "from": "price",
            "steps": [{"scale_to_0_1_per_key": {"key": "a.b", "key_vocabulary_filename": "groups"}}],
        },
        "counted": {"from": "a b", "steps": [{"compute_and_apply_vocabulary": {"store_frequency": True}}]},
        "a b": [{"compute_and_apply_vocabulary": {"file_format": "tfrecord_gzip"}}],
    }
    config = write_config(folder, features=features, label_columns=["label"], keep=["id"])
    assert (
        run_job(config, f"--input={source}", f"--output={folder / 'out'}", f"--scratch_dir={folder / 'scratch'}") == 0
    )
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    return shutil.move(folder / "out", folder / "fits" / "2024-01-07"), rows


def test_stock_tft_opens_the_moved_output_and_serves_the_same_values(fitted):
    output, rows = fitted
    opened = tft.TFTransformOutput(str(output))
    example = tf.train.Example()
    for name, cell in zip(NAMES, rows[2][2:], strict=False):
        example.features.feature[name].bytes_list.value.append(cell.encode())
    spec = opened.raw_feature_spec()
    del spec["label"]
    served = opened.transform_features_layer()(tf.io.parse_example([example.SerializeToString()], spec))
    written = read_examples(output)[2]
    assert {name: tensor.numpy().tolist() for name, tensor in served.items()} == {
        name: values for name, values in written.items() if name not in ("id", "label")
    }
    [path] = (output / "transformed_examples/Split-train").iterdir()
    records = next(iter(tf.data.TFRecordDataset(str(path), "GZIP").batch(99)))
    assert tf.io.parse_example(records, opened.transformed_feature_spec())["id"].numpy().tolist() == list(range(12))


def test_every_name_has_its_own_vocabulary_and_cardinality(fitted):
    output, rows = fitted
    opened = tft.TFTransformOutput(str(output))
    for index, name in enumerate(NAMES):
        counts = Counter(row[index + 2].encode() for row in rows)
        assert opened.vocabulary_by_name(name) == sorted(counts, key=lambda token: (counts[token], token), reverse=True)
    assert opened.vocabulary_by_name("counted")[0] == b"3 a__SPACE__b3"
    assert opened.vocabulary_by_name("groups") == [b"-0.0,15.0 a.b0", b"-1.5,16.5 a.b1"]
    assert [opened.num_buckets_for_transformed_feature(name) for name in ("a.b", "band")] == [3, 4]


def test_the_manifest_has_the_fitted_values(fitted):
    manifest = manifest_of(fitted[0])
    prices = np.array([row[1] for row in fitted[1] if row[1] != ""])
    fill, scale = manifest["fitted"]["price"]
    assert_allclose(
        [fill["value"], scale["mean"], scale["std"]],
        [prices.mean(), prices.mean(), np.append(prices, prices.mean()).std()],
    )
    assert manifest["fitted"]["band"][0]["boundaries"] == [6, 12]
    assert manifest["fitted"]["a/b"][-1]["size"] == 3
    assert [manifest["features"][name]["role"] for name in ("label", "id", "price")] == ["label", "keep", "feature"]
    assert manifest["versions"]["tensorflow-transform"] == tft.__version__


def test_the_latest_fit_is_applied_to_new_data_without_its_label(fitted, tmp_path):
    output, rows = fitted
    (output.parent / "2024-01-14").mkdir(exist_ok=True)  # a later run that has not finished
    source = write_csv(
        tmp_path / "new.csv", [*NAMES, "price", "id"], [[*row[2:7], row[1], row[0]] for row in rows[2:5]]
    )
    assert (
        run_job(f"--input={source}", f"--transform_fn={output.parent}/{{latest}}", f"--output={tmp_path / 'out'}") == 0
    )
    assert read_examples(tmp_path / "out") == [
        {k: v for k, v in row.items() if k != "label"} for row in read_examples(output)[2:5]
    ]
    assert "label" not in tft.TFTransformOutput(str(tmp_path / "out")).transformed_feature_spec()


def test_drift_can_fail_the_job(fitted, tmp_path, capsys):
    output, rows = fitted
    header = ["id", "price", *NAMES, "label"]
    source = write_csv(tmp_path / "new.csv", header, [[row[0], 900, *row[2:8]] for row in rows] * 20)
    flags = f"--input={source}", f"--transform_fn={output}", f"--output={tmp_path / 'out'}"
    assert run_job(*flags, "--max_drift=0.2", "--on_drift=fail") == 1
    assert "'price'" in capsys.readouterr().err and not (tmp_path / "out/_SUCCESS").exists()
    assert run_job(*flags) == 0
    assert manifest_of(tmp_path / "out")["drift"]["a.b"]["score"] == 0


def test_analyze_then_transform_is_the_same_as_both_at_once(tmp_path):
    source = write_csv(tmp_path / "in.csv", ["x"], [[1], [2], [6]])
    assert run_job(f"--input={source}", "--mode=analyze", f"--output={tmp_path / 'fit'}") == 0
    assert not (tmp_path / "fit/transformed_examples").exists()
    assert (
        run_job(
            f"--input={source}", f"--transform_fn={tmp_path / 'fit'}", f"--output={tmp_path / 'out'}", "--num_shards=2"
        )
        == 0
    )
    assert_allclose(
        sorted(column(read_examples(tmp_path / "out"), "x")), (np.array([1, 2, 6]) - 3) / np.std([1, 2, 6]), rtol=1e-6
    )


def test_rows_add_up_when_bundles_are_repeated_over_several_passes(tmp_path, capsys):
    cells = [["oops" if n == 7 else n % 50, "" if n == 9 else n % 2, "train" if n % 4 else "eval"] for n in range(200)]
    source = write_csv(tmp_path / "in.csv", ["x", "y", "fold"], cells)
    config = write_config(
        tmp_path,
        features={"x": [{"fill": "mean"}, "scale_to_0_1"]},
        label_columns=["y"],
        filter=[{"column": "x", "op": "<", "value": 40}],
        splits={"column": "fold", "names": ["train", "eval", "test"]},
    )
    flags = config, f"--input={source}", f"--output={tmp_path / 'out'}", "--direct_num_workers=2"
    assert run_job(*flags, "--max_bad_rows=1") == 2
    assert "line 9, column 'x'" in capsys.readouterr().err

    assert run_job(*flags, "--max_bad_rows=1%", "--direct_runner_bundle_repeat=1") == 0
    manifest = manifest_of(tmp_path / "out")
    assert manifest["rows"] == {"read": 200, "written": 158, "rejected": 2, "filtered": 40}
    assert "The split 'test' has no rows." in manifest["warnings"]
    kept = [x for x, y, fold in cells if fold == "eval" and x < 40]
    assert_allclose(column(read_examples(tmp_path / "out", "eval"), "x"), np.array(kept) / 39, atol=1e-6)
    assert not (tmp_path / "out/_runs").exists()


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        ({"filter": [{"column": "x", "op": "==", "value": "none"}]}, 2, "No row is left"),
        ({"features": {"x": [{"decode_image": {"height": 2, "width": 2}}, {"fill": 0}]}}, 1, "The row: x=b'no image'"),
    ],
)
def test_a_job_that_fails_says_why_and_leaves_no_result(tmp_path, capsys, content, status, message):
    source = write_csv(tmp_path / "in.csv", ["x", "n"], [["", 1], ["no image", 2]])
    assert run_job(write_config(tmp_path, **content), f"--input={source}", f"--output={tmp_path / 'out'}") == status
    error = capsys.readouterr().err
    assert message in error and "Traceback" not in error and not (tmp_path / "out/_SUCCESS").exists()


def test_later_passes_replay_the_rows_that_the_first_one_parsed(tmp_path, monkeypatch):
    played, play = [], BatchCache.play
    monkeypatch.setattr(BatchCache, "pays_for", lambda source: True)
    monkeypatch.setattr(BatchCache, "play", lambda self, block: played.append(block) or play(self, block))
    rows = [[n, "eval" if n % 5 == 0 else "train"] for n in range(1, 60)]
    config = write_config(
        tmp_path,
        features={"x": [{"fill": "mean"}, "scale_to_0_1"]},
        filter=[{"column": "x", "op": "<", "value": 12}],  # which leaves the second block empty
        splits={"column": "fold", "names": ["train", "eval"]},
    )
    source = write_csv(tmp_path / "in.csv", ["x", "fold"], rows)
    assert run_job(config, f"--input={source}", f"--output={tmp_path / 'out'}", "--direct_num_workers=2") == 0
    assert sorted(played) == [0, 0, 1, 1]
    assert_allclose(column(read_examples(tmp_path / "out", "eval"), "x"), [0.4, 0.9])
    assert manifest_of(tmp_path / "out")["rows"] == {"read": 59, "written": 11, "rejected": 0, "filtered": 48}


def test_the_command_itself_prints_no_library_noise(tmp_path):
    write_csv(tmp_path / "in.csv", ["x"], [[1], [2]])
    command = [
        sys.executable,
        "-c",
        "from tftflow.cli.main import console; console()",
        "run",
        "--input=in.csv",
        "--output=out",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Transforming: 2 rows" in done.stdout and "2 rows read = 2 written" in done.stdout
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 2
    assert subprocess.run([*command, "--overwrite=skip"], cwd=tmp_path, capture_output=True).returncode == 0


def test_the_graph_does_not_grow_with_the_columns(tmp_path):
    def graph(numbers, strings):
        header = [f"c{n}" for n in range(numbers + strings)]
        source = write_csv(tmp_path / "in.csv", header, [[row] * numbers + ["ab"[row]] * strings for row in range(2)])
        with prepared_job(make_plan(parse_request([f"--input={source}", f"--output={tmp_path / 'o'}"])), []) as job:
            return beam.Pipeline.to_runner_api(job.pipeline)

    narrow, wide = graph(1, 1), graph(1000, 100)
    assert len(wide.components.transforms) == len(narrow.components.transforms)
    assert wide.ByteSize() < 5_000_000
