"""Transform mode on rows that a target encoding was fitted on. The label is a coin toss."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tftflow
from jobs import error_of, finished
from onnx_support import export_doubling
from release.pinned import RELEASES, unpacked
from support import manifest_of

pytestmark = pytest.mark.job

CONFIG = {
    "label_columns": ["returned"],
    "keep": ["id"],
    "filter": ["id % 7 != 0"],
    "splits": {"ratios": {"train": 4, "eval": 1}},
    "other_columns": "drop",
    "features": {
        "risk": {"from": "customer", "steps": [{"target_encode": {"label": "returned"}}]},
        "thirds": {"from": "customer", "steps": [{"target_encode": {"label": "returned", "folds": 3}}]},
        "built": {"from": {"feature": "risk"}, "steps": ["scale_to_z_score"]},
    },
    "output": {"format": "parquet", "statistics": False},
}
ENCODED = ["risk", "thirds", "built"]
FIT = "--config=fit.json", "--input=orders/[123]/*.csv"
PARQUET = "--output_format=parquet"


def orders(day, rows=400):
    random = np.random.default_rng(day)
    customers = [f"c{number}" for number in random.integers(0, 1500, rows)]
    ids = np.arange(rows) + 1000 * day
    return pd.DataFrame({"id": ids, "customer": customers, "returned": random.integers(0, 2, rows)})


def save(rows, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path, index=False)


def rows_of(out):
    return pd.concat([out.to_pandas(split) for split in out.splits]).set_index("id").sort_index()


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """Of days 1 to 3. Its folder is the tests' working folder."""
    with contextlib.chdir(tmp_path_factory.mktemp("fitted_rows")):
        for day in (1, 2, 3, 4):
            save(orders(day), f"orders/{day}/a.csv")
        Path("fit.json").write_text(json.dumps(CONFIG))
        yield finished(*FIT, output="fit")


def served(fit, rows):
    """`risk` by its definition."""
    all_rows = pd.concat(map(orders, (1, 2, 3)))
    fitted = all_rows[all_rows["id"].isin(fit.to_pandas("train")["id"])]
    mean, labels = fitted["returned"].mean(), fitted.groupby("customer")["returned"]
    return rows.set_index("id")["customer"].map((labels.sum() + 20 * mean) / (labels.count() + 20)).fillna(mean)


def assert_right(fit, out, given):
    """The fitted rows are as the fit wrote them, and all others are as served."""
    rows, train = rows_of(out), fit.to_pandas("train").set_index("id")
    fitted, others = rows.index.intersection(train.index), rows.index.difference(train.index)
    assert len(fitted) > 50 and len(others) > 20
    pd.testing.assert_frame_equal(rows.loc[fitted, ENCODED], train.loc[fitted, ENCODED], check_exact=True)
    np.testing.assert_allclose(rows.loc[others, "risk"], served(fit, given).loc[others], rtol=1e-6)


def test_a_fitted_day_among_new_ones_without_the_config(fit):
    out = finished("--transform_fn=fit", "--input=orders/[34]/*.csv", PARQUET)
    rows = rows_of(out)
    assert len(rows) == 800  # with those that the fit filtered
    assert_right(fit, out, pd.concat([orders(3), orders(4)]))
    assert abs(roc_auc_score(rows["returned"], rows["risk"]) - 0.5) < 0.07


def test_the_days_own_filter_splits_and_sample_change_no_value(fit):
    own = {
        "filter": ["id % 5 != 0"],
        "dedup": ["customer"],
        "splits": {"by": ["returned"], "time": "id", "last": {"eval": 30}},
        "sample": {"fraction": 0.8},
    }
    Path("day.json").write_text(json.dumps(own))
    out = finished("--config=day.json", "--transform_fn=fit", "--input=orders/2/a.csv", PARQUET)
    assert_right(fit, out, orders(2))


def test_a_fit_that_only_analyzed_from_the_cache_and_was_moved(fit):
    for _ in range(2):
        cached = finished(*FIT, "--mode=analyze", "--cache_dir=cache", output="analyzed")
    assert cached.manifest.cache.files_reused == 3
    assert cached.manifest.fitted_rows.samples == fit.manifest.fitted_rows.samples
    shutil.move("analyzed", "moved")
    rows = rows_of(finished("--config=fit.json", "--transform_fn=moved", "--input=orders/3/a.csv", "--cache_dir=cache"))
    pd.testing.assert_frame_equal(rows, rows_of(fit).loc[rows.index], rtol=1e-5)


def test_a_copied_file_and_one_that_has_grown(fit):
    grown = pd.concat([orders(1), orders(5)])
    save(orders(2), "orders/copy/other.csv")
    try:
        save(grown, "orders/1/a.csv")
        out = finished("--transform_fn=fit", "--input=orders/[1c]*/*.csv", PARQUET)
    finally:
        save(orders(1), "orders/1/a.csv")
    assert len(rows_of(out)) == 1200
    assert_right(fit, out, pd.concat([grown, orders(2)]))


def test_files_that_are_cut_otherwise_than_in_the_fit(fit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tftflow.execution.read.find_blocks.CUT_BYTES", 2000)
        finished(*FIT, "--mode=analyze", "--cache_dir=cut_cache", output="cut")
    assert len(list(Path("cut/fitted_rows").iterdir())) > 3
    out = finished("--transform_fn=cut", "--input=orders/*/a.csv", PARQUET)
    train = fit.to_pandas("train").set_index("id")
    pd.testing.assert_frame_equal(rows_of(out).loc[train.index, ENCODED], train[ENCODED], rtol=1e-5)


@pytest.mark.parametrize(
    "rewrite",
    [lambda rows: rows[::-1], lambda rows: rows[5:], lambda rows: rows.drop(columns="returned")],
    ids=["reordered", "shortened", "without the label"],
)
def test_fitted_rows_in_another_file_are_refused(fit, capsys, rewrite):
    save(rewrite(orders(3)), "rewritten/a.csv")
    error = error_of(capsys, "--transform_fn=fit", "--input=rewritten/a.csv")
    assert "rewritten/a.csv' has rows that the transform_fn was fitted on" in error and "Give those files" in error


def test_new_rows_at_a_fitted_path_and_without_labels_are_served(fit):
    try:
        save(orders(6).drop(columns="returned"), "orders/1/a.csv")
        rows = rows_of(finished("--transform_fn=fit", "--input=orders/1/a.csv", PARQUET))
    finally:
        save(orders(1), "orders/1/a.csv")
    np.testing.assert_allclose(rows["risk"], served(fit, orders(6)), rtol=1e-6)


def test_an_output_of_transform_mode_leads_back_to_the_fit(fit, capsys):
    shutil.copytree("fit", "passing")
    finished("--transform_fn=passing", "--input=orders/4/a.csv", output="day")
    flags = "--transform_fn=day", "--input=orders/3/a.csv", PARQUET
    assert_right(fit, finished(*flags), orders(3))
    next(Path("passing/fitted_rows").iterdir()).unlink()
    assert "is missing or damaged" in error_of(capsys, *flags)
    shutil.rmtree("passing")
    assert "passing no longer holds the fit" in error_of(capsys, *flags)


def test_a_model_scores_the_served_values(fit):
    export_doubling(fit, "risk", "onnx", "model")
    rows = rows_of(finished("--model=model", "--input=orders/3/a.csv", PARQUET))
    [score] = rows.columns.difference(["returned"])
    np.testing.assert_allclose(np.vstack(rows[score]).ravel(), 2 * served(fit, orders(3)), rtol=1e-6)


def test_an_export_without_a_model_refuses_the_fits_files(fit, capsys):
    fit.export(None, "features")
    assert not any("orders" in manifest.read_text() for manifest in Path("features").rglob("*.json"))
    assert "an export does not hold them" in error_of(capsys, "--model=features", "--input=orders/3/a.csv")
    rows = rows_of(finished("--model=features", "--input=orders/4/a.csv", PARQUET))
    np.testing.assert_allclose(rows["risk"], served(fit, orders(4)), rtol=1e-6)


@pytest.mark.parametrize(
    "release, name, file",
    [("v0_2_0", "visits", "in.csv"), pytest.param("v0_3_0", "steps", "in.parquet", marks=pytest.mark.slow)],
)
def test_a_fit_of_an_earlier_release(release, name, file, tmp_path, monkeypatch, capsys):
    [folder] = [folder for folder in RELEASES if folder.name == release]
    monkeypatch.chdir(unpacked(folder, tmp_path) / name)
    stored, flags = tftflow.load("output"), ["--transform_fn=output", f"--input={file}"]
    assert manifest_of("output")["input_files"][0]["path"].endswith(f"/{name}/{file}")
    assert "give this job the fit's `filter` and `splits`" in error_of(capsys, *flags)
    out = finished("--config=job.yaml", *flags)
    for split in stored.splits:
        assert out.to_pandas(split)["risk"].tolist() == stored.to_pandas(split)["risk"].tolist()

    manifest = manifest_of("output")
    manifest["reading"]["unhashed"] = ["returned"]
    Path("output/manifest.json").write_text(json.dumps(manifest))
    assert "hashed returned otherwise" in error_of(capsys, "--config=job.yaml", *flags).replace("'", "")


def test_with_the_last_rows_held_out_training_and_serving_have_one_spread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(60), 40)
    labels = (random.random(len(users)) < random.random(60)[users]).astype(int)
    save(pd.DataFrame({"user": users, "at": np.arange(len(users)), "y": labels}), "in.csv")
    config = {
        "splits": {"by": ["user"], "time": "at", "last": {"eval": 2}},
        "label_columns": ["y"],
        "features": {"risk": {"from": "user", "steps": [{"target_encode": {"label": "y", "smoothing": 1}}]}},
    }
    Path("job.json").write_text(json.dumps(config))
    out = finished("--config=job.json", "--input=in.csv", PARQUET)
    train, held_out = (out.to_pandas(split)["risk"] for split in ("train", "eval"))
    assert held_out.std() > 0.2 and train.std() == pytest.approx(held_out.std(), rel=0.05)
