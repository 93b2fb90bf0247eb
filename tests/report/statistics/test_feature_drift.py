"""Drift on features, and on the rounded percentiles that an export holds."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from jobs import error_of, finished, job
from onnx_support import export_doubling
from tftflow.report.statistics.drift import measure_drift
from tftflow.report.statistics.feature_drift import unthinned_splits
from tftflow.report.statistics.files import by_column
from tftflow.report.statistics.reduced import with_rounded_percentiles
from tftflow.report.statistics.table import TableSketch

DRAW = np.random.default_rng(0)
COLUMNS = {
    "skewed": lambda: DRAW.lognormal(0, 4, 20_000),
    "latitudes": lambda: DRAW.normal(40.75, 0.01, 20_000),
    "times": lambda: DRAW.integers(1_700_000_000, 1_700_086_400, 20_000),
    "ties": lambda: DRAW.choice([-0.371, 0.3712, 1234.5678], 20_000),
}


def statistics(values):
    sketch = TableSketch()
    sketch.add(pa.record_batch({"x": values}))
    return sketch.to_proto("train")


@pytest.mark.parametrize("kind", COLUMNS)
def test_rounded_percentiles_give_nearly_the_true_distance(kind):
    old, same = COLUMNS[kind](), COLUMNS[kind]()
    rounded = with_rounded_percentiles("x", by_column([statistics(old)])["x"])
    held = DatasetFeatureStatistics(name="train", num_examples=len(old), features=rounded)
    assert old.max() not in [high for _, high, _ in by_column([held])["x"][0].quantiles()]
    assert measure_drift([held], [statistics(same)], ["x"], {})["x"].score == 0

    upper = same[same > np.quantile(same, 0.3)]
    distance = np.mean(old < upper.min())
    assert distance - 0.08 < measure_drift([held], [statistics(upper)], ["x"], {})["x"].score <= distance


def test_splits_that_were_thinned_by_a_condition_are_not_compared():
    splits = {"train": 1, "eval": 2}
    assert unthinned_splits(splits, {"where": None, "splits": []}) == splits
    assert unthinned_splits(splits, {"where": "y = 0", "splits": ["train"]}) == {"eval": 2}
    assert unthinned_splits(splits, {"where": "y = 0", "splits": []}) == {}


@pytest.mark.job
@pytest.mark.usefixtures("own_folder")
def test_a_dead_feed_is_drift_of_its_window(capsys):
    start, keys = 1_700_000_000, np.arange(600) % 20
    events = pd.DataFrame({"k": keys, "t": start + 60 * np.arange(600), "amount": 1.0})
    events.to_csv("events.csv", index=False)
    events.assign(k=keys + 100).to_csv("dead.csv", index=False)  # It covers the span, but no row's key is in it.
    config = {
        "history": {"feed": {"by": "k", "time": "t", "files": "events.csv"}},
        "features": {"spent": {"from": "feed.amount", "steps": [{"window": {"within": "1h", "statistic": "sum"}}]}},
        "drift": {"action": "fail", "columns": {"spent": 0.3}},
    }
    flag = job(events[100:].drop(columns="amount").to_csv(index=False), other_columns="drop", **config)
    export_doubling(finished(flag, output="fit"), "spent", "onnx", "model")
    assert finished(flag, "--transform_fn=fit").manifest.drift["spent"].score == 0

    Path("dead.json").write_text(json.dumps({"history": {"feed": {"files": "dead.csv"}}}))
    # Every sum was 3 and is 0, less a percentile and what chance explains among 500 rows.
    score = 1 - 0.01 - 1.95 * np.sqrt(2 / 500)
    assert not finished(flag, "--mode=analyze", output="analyzed").manifest.splits["train"].files
    for applied in ("--transform_fn=fit", "--transform_fn=analyzed", "--model=model"):
        assert f"'spent' {score:.3g} (distribution" in error_of(capsys, "--config=dead.json", "--input=in", applied)
