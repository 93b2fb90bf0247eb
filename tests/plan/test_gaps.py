"""A gap is never passed off as a measurement: what is refused, what the refusal's lines give, and what is counted."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from jobs import error_of, finished, job
from support import manifest_of, run_job
from tftflow.cli.main import main
from tftflow.columns import limits
from tftflow.config.document import parse_document
from tftflow.config.request import parse_request
from tftflow.errors import TftflowError
from tftflow.plan.planning import make_plan

pytestmark = pytest.mark.usefixtures("own_folder")

READINGS = """card,at,celsius
A,2026-03-01 09:00,-4.5
A,2026-03-01 09:30,
B,2026-03-01 09:40,11.5
A,2026-03-02 09:30,3.5
"""
READINGS_JOB = """input: {files: rows.csv}
history: {card: {by: card, time: at}}
other_columns: drop
features:
  warmth: {from: celsius, steps: [scale_to_0_1]}
"""
UNSAID = """  celsius: []
  idle: {from: card.at, steps: [{window: {last: 1, statistic: age}}]}
"""
ROWS = """id,x,whole,flag,at,shop,y
1,1.5,0,true,2026-03-01 09:00,a,1
2,,1,,,a,0
3,4.5,2,false,2026-03-02 09:00,b,1
4,2.5,3,true,2026-03-03 09:00,,0
"""


def lines_to_add(message):
    return re.findall(r"^  \S.*\n", message, re.MULTILINE)


def plan_of(rows=ROWS, **config):
    return make_plan(parse_request([job(rows, **{"other_columns": "drop"} | config)]), "check")


def refused(rows=ROWS, **config):
    """The features that the plan refuses for their gaps. With the lines that it prints, it must refuse none."""
    try:
        plan_of(rows, **config)
    except TftflowError as error:
        assert "would be written as 0" in error.message
        added = parse_document("features:\n" + "".join(lines_to_add(error.message)), "lines").content["features"]
        plan_of(rows, **config | {"features": config.get("features", {}) | added})
        return list(added)
    return []


def test_the_refusal_names_the_features_that_a_fill_would_change():
    features = {"x": ["log1p"], "lacks_x": {"from": {"feature": "x"}, "steps": ["is_missing"]}}
    with pytest.raises(TftflowError, match="With `fill`, 'lacks_x' will see no gaps in it"):
        plan_of(features=features)


def test_padding_has_no_key_to_take_a_centre_from():
    assert refused(features={"whole": [{"scale_to_0_1_per_key": "y"}, {"pad": 2}]}) == ["whole"]


def window(statistic, **span):
    return {"window": {"within": "1d", "statistic": statistic} | span}


@pytest.mark.job
def test_no_reading_is_not_zero_degrees_and_no_earlier_event_is_not_zero_seconds_ago(capsys):
    Path("rows.csv").write_text(READINGS)
    Path("job.yaml").write_text(READINGS_JOB + UNSAID)
    assert (main(["check", "--config=job.yaml"]), run_job("--config=job.yaml", "--output=o")) == (2, 2)
    assert not Path("o").exists()
    lines = lines_to_add(capsys.readouterr().err)
    assert lines[:2] == lines[2:]

    Path("job.yaml").write_text(READINGS_JOB + "".join(lines[:2]))
    out = finished("--config=job.yaml")
    written = out.to_pandas()
    assert written.celsius.tolist() == [-4.5, 3.5, 11.5, 3.5]
    assert written.warmth.tolist() == [0, 0.5, 1, 0.5]
    assert out.inverse("warmth", written.warmth).tolist() == [-4.5, 3.5, 11.5, 3.5]
    assert written.idle.tolist() == [86_400, 1_800, 86_400, 86_400]


def test_one_refusal_names_every_feature_that_would_write_a_gap_as_zero():
    Path("shops.csv").write_text("shop,area\na,10\n")
    unsaid = {
        "x": [],
        "bool": {"from": "flag"},
        "computed": {"from": "twice", "steps": "abs"},
        "looked up": {"from": "shops.area", "steps": [{"clip": {"max": 1e-7}}]},
        "hour": {"from": "at", "steps": [{"date_part": "hour"}]},
        "log": {"from": "whole", "steps": ["log"]},
        "log_of_filled": {"from": "x", "steps": [{"fill": 0}, "log"]},
        "root_of_z": {"from": "whole", "steps": ["scale_to_z_score", "sqrt"]},
        "ratio": {"from": ["id", "whole"], "steps": ["ratio"]},
        "usual": {"from": "id", "steps": [{"aggregate": "shop"}]},
        "spread": {"from": "id", "steps": [{"aggregate": {"key": "id", "statistic": "std"}}]},
        "padded": {"from": "id", "steps": [{"pad": 2}]},
        "bucket_as_number": {"from": "x", "steps": [{"bucketize": 2}, {"cast": "float"}]},
        "of_nan": {"from": [{"feature": "nan"}], "steps": ["abs"]},
    }
    said = {
        "nan": {"from": "x", "steps": ["keep_missing"]},
        "filled": {"from": "x", "steps": [{"fill": "min"}, "log"]},
        "scaled": {"from": "x", "steps": ["log", "scale_to_0_1", {"clip": {"max": 0.5}}, {"pad": 2}]},
        "bucket": {"from": "x", "steps": [{"bucketize": 2}]},
        "ids": {"from": ["x", "whole"], "steps": [{"bucketize": 2}, "stack"]},
        "hot": {"from": "flag", "steps": ["one_hot"]},
        "cycle": {"from": "at", "steps": [{"date_part": {"part": "hour", "cyclic": True}}]},
        "count": {"from": "shop", "steps": ["count_encode"]},
        "rows": {"from": "id", "steps": [{"aggregate": {"key": "shop", "statistic": "count"}}]},
        "text": {"from": "x", "steps": [{"cast": "string"}]},
        "no_gaps": {"from": "whole", "steps": ["log1p"]},
    }
    config = {"columns": {"twice": "2 * x"}, "lookups": {"shops": {"files": "shops.csv", "on": "shop"}}}
    assert refused(features=unsaid | said, keep=["at"], **config) == list(unsaid)


@pytest.mark.parametrize(
    "config",
    [
        {"filter": ["id != 2"]},
        {"label_columns": ["flag"], "input": {"max_bad_rows": 1}},
        {"dedup": "shop"},
        {"splits": {"column": "at", "before": {"train": "2026-03-03"}, "rest": "eval"}, "input": {"max_bad_rows": 1}},
    ],
    ids=str,
)
def test_a_gap_in_a_row_that_is_not_written_is_no_reason_to_refuse(config):
    assert refused(features={"x": []}, **config) == []


def test_a_window_is_refused_if_its_statistic_must_have_gaps():
    steps = {name: [window(name)] for name in ("mean", "min", "max", "std", "last", "age")}
    steps["padded"] = [window(None), {"pad": 2}]
    unsaid = list(steps)
    steps |= {name: [window(name), "log1p"] for name in ("count", "sum", "distinct")}
    steps |= {"list": [window(None)], "scaled": [window("mean"), "scale_max_abs"]}
    features = {name: {"from": "past.id", "steps": own} for name, own in steps.items()}
    features["age"]["from"] = "past.at"
    assert refused(features=features, history={"past": {"by": "shop", "time": "at"}}) == unsaid


def test_a_list_is_refused_for_a_gap_in_it_and_not_for_being_empty():
    rows = '{"gap": [1.5, null, 2], "empty": [1.5]}\n{"gap": [1], "empty": []}\n{"empty": [1, 2]}\n'
    assert refused(rows, features={"gap": [], "empty": []}) == ["gap"]


def test_a_configs_own_defaults_are_held_to_the_rule_and_tftflows_are_never_refused():
    assert refused(other_columns="default", columns={"large": "x > 2"}) == []
    assert refused(other_columns="default", defaults={"number": "abs", "bool": []}) == ["x", "flag"]


@pytest.mark.job
def test_by_default_a_missing_bool_is_the_share_of_true_ones():
    written = finished(job(ROWS, columns={"large": "x > 2", "odd": "MOD(id, 2) = 1"})).to_pandas()
    assert_allclose(written.flag, [1, 2 / 3, 0, 1])
    assert_allclose(written.large, [0, 2 / 3, 1, 1])
    assert (written.odd.tolist(), written.odd.dtype) == ([1, 0, 1, 0], np.int64)


def late_gap(monkeypatch):
    """Files of which the sample has only the first and the last, and which have their one gap between those."""
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    for name, rows in {"a": "1.5,true\n2.5,false\n", "b": ",\n", "c": "4.5,true\n5.5,true\n"}.items():
        Path(f"{name}.csv").write_text(f"id,x,flag\n{''.join(f'{name},{row}' for row in rows.splitlines(True))}")
    return {"input": {"files": "?.csv"}, "drop": ["id"]}


@pytest.mark.job
def test_a_fit_that_meets_a_gap_beyond_its_sample_fails_unless_the_steps_are_the_default(monkeypatch, capsys):
    config = late_gap(monkeypatch) | {"features": {"x": []}}
    assert main(["check", job("", **config)]) == 0
    [line] = lines_to_add(error_of(capsys, job("", **config)))
    assert line == "  x: [{fill: median}]  # it has a gap in 1 of the rows\n"

    out = finished(job("", **config | {"features": yaml.safe_load(line)}))
    assert sorted(out.to_pandas().x) == [1.5, 2.5, 3.5, 4.5, 5.5]
    assert out.manifest.gaps_as_zero == {"flag": 1}


@pytest.mark.job
def test_a_gap_that_the_fit_never_saw_is_counted_and_is_drift(capsys):
    features = {
        "raw": {"from": "x"},
        "log": {"from": "n", "steps": ["log"]},
        "unit": {"from": "x", "steps": "scale_to_0_1"},
    }
    out = finished(job("x,n\n1.5,1\n2.5,2\n", features=features), output="fit")
    assert out.manifest.gaps_as_zero == {}
    Path("day.csv").write_text("x,n\n,0\n,1\n" + "1.5,1\n2.5,2\n" * 49)
    day = ["--input=day.csv", "--statistics=false"]

    applied = finished(*day, "--transform_fn=fit")
    assert applied.to_pandas()[["raw", "log", "unit"]].values[0].tolist() == [0, 0, 0.5]
    assert manifest_of("o")["gaps_as_zero"] == {"log": 1, "raw": 2}
    assert {name: drift.missing for name, drift in applied.manifest.drift.items()} == {"log": 0.01, "raw": 0.02}
    printed = capsys.readouterr()
    assert "'raw' has a gap in 2 of the rows" in printed.out + printed.err
    assert "has a gap in 2 of the rows" in Path("o/report.html").read_text()
    error = error_of(capsys, *day, "--transform_fn=fit", "--on_drift=fail")
    assert "2 columns have drifted" in error and "there it is 0. Give it `fill`" in error

    out.export(lambda features: features["raw"] + 1, "model", features=["raw"])
    Path("limits.yaml").write_text("drift: {action: fail, columns: {x: ignore}}")
    assert finished(*day, "--model=model", "--config=limits.yaml").manifest.gaps_as_zero == {"raw": 2}
