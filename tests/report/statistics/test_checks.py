"""`checks`, `drift.columns` and `input.absent_columns`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from support import column, manifest_of, read_examples, run_job
from tftflow.cli.main import main
from tftflow.columns import limits

ROWS = 400


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(seed=0, start="2024-01-01"):
    draw = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS) + seed * ROWS,
            "at": pd.Timestamp(start) + pd.to_timedelta(draw.integers(7 * 24, size=ROWS), "h"),
            "due": pd.Timestamp(start) + pd.to_timedelta(draw.integers(7 * 24, size=ROWS), "h"),
            "shop": draw.choice(["a", "a:1", "1:a", None], ROWS),
            "x": np.where(draw.random(ROWS) < 0.1, np.nan, draw.normal(size=ROWS).round(2)),
            "y": draw.integers(2, size=ROWS),
        }
    )


def run(config, rows=None, output="out", *flags):
    if rows is not None:
        rows.to_csv("in.csv", index=False)
    Path("job.yaml").write_text(yaml.safe_dump({"input": {"files": "in.csv"}} | config))
    return run_job("--config=job.yaml", f"--output={output}", *flags)


@pytest.mark.job
@pytest.mark.parametrize("user_code", [False, True])
def test_checks_count_what_pandas_counts(user_code):
    Path("m.py").write_text("def preprocessing_fn(inputs):\n    return {'y2': inputs['y'] * 2}")
    checks = [
        {"expect": "x < 1"},
        {"expect": "double < 2", "max_failing": "50%"},
        {"rows": {"min": 1000}},
        {"rows": {"min": 10, "max": 100}},
        {"unique": "id"},
        {"unique": ["shop", "at"]},
        {"unique": "x"},
    ]
    config = {
        "columns": {"double": "x * 2"},
        "filter": ["y = 1"],
        "splits": {"ratios": {"train": 1, "eval": 1}},
        "sample": {"fraction": 0.1},
        "checks": [check | {"action": "warn"} for check in checks],
    }
    assert run(config, table(), "out", *["--module_file=m.py"] * user_code) == 0

    rows, manifest = table().query("y == 1"), manifest_of("out")
    repeats = [int(rows[key].dropna().duplicated().sum()) for key in (["id"], ["shop", "at"], ["x"])]
    failing = [(rows.x >= 1).sum(), (rows.x >= 1).sum(), 1000 - len(rows), len(rows) - 100, *repeats]
    assert [one["failing"] for one in manifest["checks"]] == failing
    assert [one["passed"] for one in manifest["checks"]] == [False, True, False, False, True, False, False]
    first = rows[rows.x >= 1].iloc[0]
    assert manifest["checks"][0]["examples"][0].endswith(f"in.csv, line {first.id + 2}: x = {first.x:g}")
    shop, at, count = re.fullmatch(r"shop = '(.*)', at = (.*): (.) rows", manifest["checks"][5]["examples"][0]).groups()
    assert (
        int(count) == rows.groupby(["shop", "at"]).size().max() == len(rows[(rows.shop == shop) & (rows["at"] == at)])
    )
    assert sum(warning.startswith("The check") for warning in manifest["warnings"]) == 5


@pytest.mark.job
def test_transform_mode_inherits_checks_and_a_failed_one_publishes_nothing(capsys, monkeypatch):
    checks = [{"expect": "late OR y = 0"}, {"expect": "shop != '<b>'"}, {"unique": "id"}]
    config = {"columns": {"late": "y > 0"}, "label_columns": ["late"], "checks": checks, "drop": ["id"]}
    assert run(config, table(), "fit") == 0

    assert run({}, table(1).drop(columns="y"), "scored", "--transform_fn=fit") == 0
    assert [one["skipped"] for one in manifest_of("scored")["checks"]] == [True, False, False]
    assert any(re.search("check 'late OR y = 0' is skipped.*'y'", text) for text in manifest_of("scored")["warnings"])

    spoilt = pd.concat([table(1), table(1)[:2].assign(shop="<b>")])
    assert run({}, spoilt, "out", "--transform_fn=fit") == 2
    refusal = capsys.readouterr().err
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 2000)  # so that only the job sees all rows
    assert run({}, spoilt, "out", "--transform_fn=fit") == 1
    error = capsys.readouterr().err
    assert re.findall("The check .*", refusal) == re.findall("The check .*", error)
    assert f"false for 2 of {ROWS + 2} rows" in error and f"line {ROWS + 2}: shop = '<b>'" in error
    assert "2 of 402 rows repeat" in error and "id = 401: 2 rows" in error
    assert not Path("out/_SUCCESS").exists()
    report = Path(re.search(r"See (.*report.html)", error)[1]).read_text()
    assert "<td>failed" in report and "&lt;b&gt;" in report

    assert run({"checks": []}, spoilt, "out", "--transform_fn=fit") == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"checks": [{"expect": "z > 0"}]}, r"job.yaml:2: .*no column 'z'"),
        ({"checks": [{"expect": "x + 1"}]}, "must be true or false"),
        ({"checks": [{"unique": ["id", "shops"]}]}, "'shops' is no column. Did you mean 'shop'"),
        ({"checks": [{"unique": "id", "expect": "x > 0"}]}, "exactly one of"),
        ({"checks": [{"rows": {"min": 5, "max": 4}}]}, "no input could pass"),
        ({"checks": [{"rows": {"minimum": 5}}]}, "Did you mean 'min'"),
        ({"checks": [{"unique": "id", "max_failing": 3}]}, "goes with `expect` only"),
        ({"checks": [{"expect": "x > 0", "max_failing": 0.5}]}, "neither a count"),
        ({"drift": {"columns": {"shops": "ignore"}}}, "Did you mean 'shop'"),
        ({"drift": {"columns": {"x": 2}}}, "neither a limit from 0 to 1"),
        ({"cache_dir": "out/cache"}, "must outlive it"),
        ({"keep_ids_from": "nowhere"}, "job.yaml:.*nowhere has no"),
    ],
)
def test_mistakes_are_refused(config, message, capsys):
    assert run(config, table()) == 2
    assert re.search(message, capsys.readouterr().err, re.DOTALL)


@pytest.mark.job
def test_what_init_proposes_holds(capsys):
    table().rename(columns={"x": "net price", "y": "odd`name"}).to_csv("in.csv", index=False)
    assert main(["init", "--input=in.csv"]) == 0
    Path("job.yaml").write_text(re.sub(r"(?m)^# (?=checks:|  - )", "", capsys.readouterr().out))
    assert run_job("--config=job.yaml", "--output=out") == 0
    proposed = {one["check"] for one in manifest_of("out")["checks"]}
    assert {"rows: min 200", "unique: id", "`at` IS NOT NULL"} < proposed and "`shop` IS NOT NULL" not in proposed
    assert any(check.startswith("`net price` BETWEEN -") for check in proposed)


@pytest.mark.job
def test_only_columns_whose_values_matter_are_held_to_a_limit(capsys):
    config = {
        "columns": {"weekday": "EXTRACT(DAYOFWEEK FROM due)"},
        "other_columns": "drop",
        "features": {
            "at": [{"date_part": "hour"}],
            "weekday": [],
            "x": ["keep_missing"],
            "shop": [{"hash_strings": 9}],
        },
        "drift": {"columns": {"x": 0.6, "shop": "ignore"}},
    }
    assert run(config, table(), "fit", "--mode=analyze") == 0
    later = table(1, "2024-03-04").assign(shop="new", x=lambda rows: rows.x + 1)

    assert run({}, later, "out", "--transform_fn=fit", "--on_drift=fail") == 0
    scores = {name: one["score"] for name, one in manifest_of("out")["drift"].items()}
    assert min(scores[name] for name in ("id", "at", "due", "shop")) > 0.8 and 0.1 < scores["x"] < 0.6

    stricter = {"drift": {"columns": {"at": 0.5, "x": 0.1}, "action": "fail"}}
    assert run(stricter, later, "strict", "--transform_fn=fit") == 1
    assert re.search(r"2 columns .* 'at' .*limit 0.5.*'x' .*limit 0.1", capsys.readouterr().err)


@pytest.mark.job
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_needed_column_that_a_file_lacks_is_refused_or_missing(suffix, capsys):
    def write(name, **columns):
        getattr(pd.DataFrame(columns), f"to_{suffix}")(f"{name}.{suffix}", index=False)

    write("day1", x=[1.5, 2.5], shop=["a", "b"])
    write("day2", shop=["b", "b"], new=["p", "q"])
    write("other", p=["q", "r"], s=["t", "u"])
    features = {"other_columns": "drop", "features": {"x": [{"fill": "mean"}], "shop": []}}
    assert run({"input": {"files": "day*"}} | features) == 2
    assert re.search("day2.* has no column 'x'.*absent_columns: missing", capsys.readouterr().err)

    assert run({"input": {"files": "day*", "absent_columns": "missing"}} | features, None, "fit") == 0
    assert column(read_examples("fit"), "x") == [1.5, 2.5, 2, 2]
    assert any(re.search("day2.* has no column 'x'", text) for text in manifest_of("fit")["warnings"])

    assert run_job(f"--input=day2.{suffix}", "--transform_fn=fit", "--output=out") == 0
    assert column(read_examples("out"), "x") == [2, 2]
    assert run_job(f"--input=other.{suffix}", "--transform_fn=fit", "--output=none") == 2
