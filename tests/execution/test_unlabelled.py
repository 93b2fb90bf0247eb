"""Scoring rows that have no label yet, and using the output of a run that had no labels."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jobs import error_of, finished, job
from onnx_support import export_doubling

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("own_folder")]

FITTED = "x,y,delay\n1,paid,0\n2,paid,20\n3,paid,0\n4,lost,30\n"
NEW = "x,y,delay\n1,lost,\n2,,20\n3,maybe,0\n4,paid,30\n5, ,\n"
CONFIG = {
    "columns": {"late": "delay > 15"},
    "label_columns": ["y", "late"],
    "features": {
        "x": ["abs"],
        "y": ["compute_and_apply_vocabulary"],
        "hot": {"from": "y", "steps": ["compute_and_apply_vocabulary", "one_hot"]},
    },
    "checks": [{"expect": "y IS NOT NULL"}, {"expect": "COALESCE(delay, -1) >= 0"}],
    "drift": {"max": 0.05, "action": "fail", "columns": {"y": 0.05}},
}


def cells(column):
    return [None if value is None or value is pd.NA or value != value else value for value in column.tolist()]


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("unlabelled")):
        out = finished(job(FITTED, **CONFIG))
        export_doubling(out, "x", "onnx", "model")
        out.export(None, "features")
        return Path.cwd()


@pytest.mark.parametrize("output_format", ["parquet", "csv", "tfrecord", "tfds"])
def test_every_row_is_scored_and_a_label_that_it_lacks_is_missing(fit, output_format):
    Path("new.csv").write_text(NEW)
    out = finished("--input=new.csv", f"--model={fit}/model", f"--output_format={output_format}")
    written = out.to_pandas()
    assert written["twice"].tolist() == [2, 4, 6, 8, 10]
    assert cells(written["y"]) == [1, None, None, 0, None]
    assert cells(written["late"]) == [None, 1, 0, 1, None]
    assert [list(vector) for vector in written["hot"]] == [[0, 1], [], [], [1, 0], []]
    assert out.inverse("y", written["y"]).tolist() == ["lost", None, None, "paid", None]
    assert (
        "The label 'y' has a class that the fit never saw in 1 rows, and is written as missing."
        in out.manifest.warnings
    )
    [(_, labels)] = out.dataset(batch_size=5, ragged=False)
    assert labels["y"].indices[:, 0].numpy().tolist() == [0, 3]
    schema = Path("o/transformed_metadata/schema.pbtxt").read_text()
    assert schema.count("min_fraction") == 1  # only the prediction is in every row


def test_an_export_without_a_model_does_the_same(fit):
    Path("new.csv").write_text(NEW)
    written = finished("--input=new.csv", f"--model={fit}/features").to_pandas()
    assert (written["x"].tolist(), cells(written["y"])) == ([1, 2, 3, 4, 5], [1, None, None, 0, None])


def test_missing_labels_are_no_drift_and_an_empty_column_is_still_written(fit):
    Path("new.csv").write_text("x,y,delay\n" + "1,,\n2,,\n3,,\n4,,\n" * 100)
    out = finished("--input=new.csv", f"--model={fit}/model")
    assert cells(out.to_pandas()["y"]) == [None] * 400
    assert out.manifest.drift["y"].score == 0


def test_a_check_still_holds_for_the_rows_that_have_their_label(fit, capsys):
    Path("new.csv").write_text(NEW + "6,paid,-5\n")
    assert "false for 1 of 6 rows" in error_of(capsys, "--input=new.csv", f"--model={fit}/model")


def test_transform_mode_still_rejects_a_row_without_its_label(fit, capsys):
    Path("new.csv").write_text(NEW)
    assert "the label is missing" in error_of(capsys, "--input=new.csv", f"--transform_fn={fit}/o")


@pytest.mark.parametrize(("weight", "expected"), [("balanced", [0.75, None, 1.5]), ("cost", [1, None, 5])])
def test_a_filter_and_a_weight_that_read_the_label_hold_no_row_back(weight, expected):
    config = {"columns": {"cost": "1 + 4 * y"}, "filter": ["y < 2", "x < 9"], "features": {"x": ["abs"]}}
    flag = job("x,y\n1,0\n2,0\n3,1\n4,2\n", label_columns=["y"], weight=weight, other_columns="drop", **config)
    export_doubling(finished(flag), "x", "onnx", "model")
    Path("new.csv").write_text("x,y\n1,0\n2,\n3,1\n4,2\n9,\n")
    written = finished(flag, "--input=new.csv", "--model=model", output="scores").to_pandas()
    assert (written["twice"].tolist(), cells(written["y"])) == ([2, 4, 6], [0, None, 1])
    assert cells(written["weight"]) == expected


def test_a_history_reads_the_labels_that_are_known():
    config = {
        "history": {"past": {"by": "k", "time": "t", "known_at": "known"}},
        "features": {
            "wins": {
                "from": "past.y",
                "steps": [{"window": {"within": "1d", "statistic": "mean"}}, {"fill": {"value": -1}}],
            }
        },
    }
    start = 1_700_000_000
    rows = pd.DataFrame({"k": "a", "t": start + 10 * np.arange(4), "y": [1, 0, 0, 1]})
    rows["known"] = rows["t"] + 5
    flag = job(rows.to_csv(index=False), label_columns=["y"], other_columns="drop", **config)
    export_doubling(finished(flag), "wins", "onnx", "model")
    rows = rows.astype({"y": "Int64", "known": "Int64"})
    rows.loc[[1, 3], ["y", "known"]] = None
    rows.to_csv("new.csv", index=False)
    written = finished("--input=new.csv", "--model=model", output="scores").to_pandas()
    assert (written["twice"].tolist(), cells(written["y"])) == ([-2, 2, 2, 1], [1, None, 0, None])


def test_the_output_of_a_run_without_labels_applies_exports_and_scores(fit):
    Path("unlabelled.csv").write_text("x\n-1\n2\n")
    Path("labelled.csv").write_text(FITTED)
    day = finished("--input=unlabelled.csv", f"--transform_fn={fit}/o", output="day")
    assert finished("--input=unlabelled.csv", "--transform_fn=day").to_pandas().to_dict("list") == {"x": [1, 2]}
    Path("daily.json").write_text(json.dumps(CONFIG | {"drift": {}, "filter": ["late"]}))
    again = finished("--config=daily.json", "--input=labelled.csv", "--transform_fn=day")
    assert again.to_pandas().to_dict("list") == {"x": [1, 2, 3, 4]}
    assert "'y', 'delay' is not read" in again.manifest.warnings[0]
    export_doubling(day, "x", "onnx", "model")
    assert finished("--input=labelled.csv", "--model=model").to_pandas().to_dict("list") == {"twice": [2, 4, 6, 8]}


def test_a_label_that_the_export_left_out_is_named_though_the_config_has_lookups():
    Path("truth.csv").write_text("x,y,note\n1,0,a\n2,1,b\n")
    config = {"lookups": {"truth": {"files": "truth.csv", "on": "x"}}, "features": {"x": ["abs"]}}
    flag = job("x\n1\n2\n", label_columns=["truth.y"], keep=["truth.note"], **config)
    export_doubling(finished(flag), "x", "onnx", "model")
    out = finished(flag, "--model=model", output="scores")
    assert out.to_pandas().to_dict("list") == {"twice": [2, 4], "truth.note": ["a", "b"]}
    assert "goes without 'truth.y', as" in out.manifest.warnings[0]
