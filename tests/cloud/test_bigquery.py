"""BigQuery as an input: on the emulator, and on a stand-in for what that does not do."""

import datetime
import functools
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from google.api_core.retry import retry_unary

import tftflow
from cloud.bigquery_stand_in import ROWS_A_RESPONSE, BigQueryStandIn
from cloud.run_staged import run_staged
from support import column, manifest_of, read_examples, run_job
from tftflow.cli.main import main

ROWS = 300
CONFIG = {
    "splits": {"ratios": {"train": 3, "eval": 1}},
    "keep": ["id"],
    "label_columns": ["paid"],
    "features": {"hour": {"from": "moment", "steps": [{"date_part": "hour"}]}},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(content):
    Path("job.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return "--config=job.yaml"


@pytest.fixture(scope="module")
def orders(bigquery_emulator):
    """A frame, which is also the table data.orders."""
    draw, client = np.random.default_rng(0), bigquery_emulator[0]
    frame = pd.DataFrame(
        {
            "id": 2**60 + np.arange(ROWS),
            "price": np.where(draw.random(ROWS) < 0.1, np.nan, draw.lognormal(size=ROWS).round(2)),
            "count": pd.array(draw.choice([1, 2, 5, None], ROWS), "Int64"),
            "shop": draw.choice(["a", "b é", "c", None], ROWS),
            "paid": draw.random(ROWS) < 0.5,
            "moment": pd.Timestamp("2026-01-05", tz="UTC") + pd.to_timedelta(draw.integers(10**5, size=ROWS), "s"),
        }
    )
    client.create_dataset("data")
    kinds = "id INT64, price FLOAT64, count INT64, shop STRING, paid BOOL, moment TIMESTAMP"
    client.query(f"CREATE TABLE data.orders ({kinds})").result()
    assert not client.insert_rows_json("data.orders", json.loads(frame.to_json(orient="records", date_format="iso")))
    return frame


@pytest.mark.slow
def test_one_table_in_every_form_gives_one_result(orders, bigquery_emulator):
    orders.to_csv("in.csv", index=False)
    orders.to_parquet("in.parquet")
    as_exported = orders.astype({"id": str, "count": "string"})  # BigQuery writes an int64 as a string
    as_exported.to_json("in.json.gz", orient="records", lines=True, date_format="iso")
    inputs = {"csv": "in.csv", "parquet": "in.parquet", "jsonl": "in.json.gz", "bq": "bq://demo-project.data.orders"}
    for name, path in inputs.items():
        assert run_job(config(CONFIG), f"--input={path}", f"--output={name}", *bigquery_emulator[1]) == 0
    outputs = [*map(tftflow.load, inputs), tftflow.run(CONFIG, input=orders, output="frame")]

    def rows(output, split):
        return output.to_pandas(split).sort_values("id", ignore_index=True).sort_index(axis=1)

    train = orders[orders.id.isin(rows(outputs[0], "train").id)]
    for output in outputs:
        assert output.manifest.fitted["price"][0]["mean"] == pytest.approx(train.price.mean(), rel=1e-6)
        assert rows(output, "train").hour.tolist() == train.moment.dt.hour.tolist()
        for split in ("train", "eval"):
            pd.testing.assert_frame_equal(rows(output, split), rows(outputs[0], split))


@pytest.mark.slow
def test_a_view_and_a_query_are_run_once(orders, bigquery_emulator, capsys):
    client, flags = bigquery_emulator
    client.query("CREATE VIEW data.paid AS SELECT id, price FROM data.orders WHERE paid").result()
    query = "SELECT id, STRUCT(shop AS name) AS shop FROM data.orders WHERE DATE(moment) = '{date-1}'"
    assert run_job(config({"keep": ["id"]}), "--input=bq://demo-project.data.paid", "--output=view", *flags) == 0
    jobs = {job.job_id for job in client.list_jobs()}
    assert run_job("--config=job.yaml", f"--query={query}", "--run_date=2026-01-07", "--output=query", *flags) == 0
    assert len([job for job in client.list_jobs() if job.job_id not in jobs and not job.dry_run]) == 1
    assert sorted(column(read_examples("view"), "id")) == orders.id[orders.paid].tolist()
    assert sorted(column(read_examples("query"), "id")) == orders.id[orders.moment.dt.day == 6].tolist()
    assert list(manifest_of("query")["features"]) == ["shop.name", "id"]
    assert run_job("--query=SELECT nothing FROM data.orders", "--output=none", *flags) == 2
    assert re.search("--query: Cannot read the query.*nothing", capsys.readouterr().err, re.DOTALL)


@pytest.fixture
def stand_in():
    with BigQueryStandIn() as service:
        yield service


@pytest.mark.job
def test_broken_streams_resume_and_the_table_is_read_as_it_was_at_launch(stand_in, launcher, bucket, tmp_path):
    ids, labels = np.arange(600), np.random.default_rng(0).integers(2, size=600)
    table = stand_in.put("t", id=ids, x=ids * 0.5, y=labels, same=["a"] * 600, private=["p"] * 600)
    stand_in.breaks_after = 2
    stand_in.after_session = lambda: stand_in.put("t", id=[-1], x=[0.0], y=[0], same=["b"], private=["q"])
    features = {
        "x": [{"fill": "median"}, "scale_to_z_score"],
        "risk": {"from": "same", "steps": [{"target_encode": {"label": "y", "smoothing": 0}}, "scale_to_z_score"]},
    }
    config({"features": features, "keep": ["id"], "label_columns": ["y"], "other_columns": "drop"})
    parameters = {"config": bucket.put("job.yaml", Path("job.yaml").read_text()), "input": table}
    assert run_job(*launcher.arguments(parameters | {"output": f"{bucket.url}/out"}), *stand_in.flags) == 0
    run_staged(launcher.staged_graph())

    rows = sorted(read_examples(bucket.download("out", tmp_path / "out")), key=lambda row: row["id"])
    assert column(rows, "id") == ids.tolist() and 2 * ROWS_A_RESPONSE in stand_in.reads
    np.testing.assert_allclose(column(rows, "x"), (ids - ids.mean()) / ids.std(), atol=1e-5)
    # The scaler was fitted in one pass on values that depend on the folds, and applied in another.
    risk = np.array(column(rows, "risk"))
    assert len(set(risk)) == 5 and (risk.mean(), risk.std()) == pytest.approx((0, 1), abs=1e-4)
    assert stand_in.sessions == [["id", "x", "y", "same"]] * 2
    assert not [name for name in bucket.names() if name.endswith(".parquet")]


@pytest.mark.job
def test_fitted_rows_of_a_table_are_refused_and_its_next_rows_are_not(stand_in, capsys):
    def put_rows(seed):
        draw = np.random.default_rng(seed)
        return stand_in.put("t", user=draw.integers(1000, size=300), y=draw.integers(2, size=300))

    features = {"risk": {"from": "user", "steps": [{"target_encode": "y"}]}}
    flags = config({"features": features, "label_columns": ["y"]}), f"--input={put_rows(1)}", *stand_in.flags
    assert run_job(*flags, "--mode=analyze", "--output=fit") == 0
    assert run_job(*flags, "--transform_fn=fit", "--output=day") == 1
    assert "has rows that the transform_fn was fitted on" in capsys.readouterr().err
    put_rows(2)
    assert run_job(*flags, "--transform_fn=fit", "--output=day") == 0


@pytest.mark.job
def test_user_code_is_sent_only_its_columns_and_bad_rows_name_the_table(stand_in):
    table = stand_in.put("t", x=["1", "2", "oops", "6"], other=[1, 2, 3, 4])
    Path("m.py").write_text("def preprocessing_fn(inputs):\n    return {'y': inputs['x'] * 2}")
    flags = config({"input": {"types": {"x": "int"}, "max_bad_rows": 1}}), "--module_file=m.py", *stand_in.flags
    assert run_job(f"--input={table}", "--output=out", *flags) == 0
    assert sorted(column(read_examples("out"), "y")) == [2, 4, 12] and stand_in.sessions[-1] == ["x"]
    (bad,) = manifest_of("out")["rejected_sample"]
    assert (bad["file"], bad["column"], json.loads(bad["raw"])) == (table, "x", {"x": "oops"})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("empty", "The input has no rows: 'bq://demo-project.data.empty'"),
        ("nowhere", "Not found: Table demo-project:data.nowhere. Check the project, the dataset and the name."),
        ("secret", "Access Denied.* needs roles/bigquery.dataViewer"),
        ("described", "lacks bigquery.readsessions.create.*roles/bigquery.readSessionUser"),
        ("policed", "row access policies.*bigquery.rowAccessPolicies.overrideTimeTravelRestrictions.*--query"),
        ("t`; DROP", "is not bq://PROJECT.DATASET.TABLE"),
    ],
)
def test_a_table_that_cannot_be_read_gets_one_message(stand_in, capsys, name, message):
    stand_in.put("empty", x=np.array([], np.int64))
    stand_in.put("described", x=[1])
    stand_in.put("policed", x=[1])
    assert run_job(f"--input=bq://demo-project.data.{name}", "--output=out", *stand_in.flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)


def check(*flags):
    return main(["check", *flags])


@pytest.mark.slow
def test_only_a_select_is_run(orders, bigquery_emulator, capsys):
    client, flags = bigquery_emulator
    assert check("--query=DELETE FROM data.orders WHERE TRUE", *flags) == 2
    assert "This is a DELETE, and was not run" in capsys.readouterr().err
    assert [row[0] for row in client.query("SELECT COUNT(*) FROM data.orders").result()] == [ROWS]


def test_a_query_that_would_cost_too_much_is_not_run(stand_in, capsys):
    stand_in.put("t", x=[1])
    assert (
        check(config({"input": {"query": "SELECT 1", "bigquery": {"max_bytes_billed": 10**9}}}), *stand_in.flags) == 2
    )
    assert "would read 2,500,000,000 bytes" in capsys.readouterr().err and stand_in.queries_run == []


def test_ctrl_c_cancels_the_query(stand_in):
    stand_in.put("t", x=[1])
    flag = config({"input": {"query": "SELECT 1", "bigquery": {"max_bytes_billed": 10**10, "project": "other"}}})
    with subprocess.Popen(
        [Path(sys.executable).with_name("tftflow"), "check", flag, "--project=mine", *stand_in.flags]
    ) as job:
        stand_in.on_wait = functools.cache(lambda: job.send_signal(signal.SIGINT))
        assert job.wait(60) == 130
    assert [query["maximumBytesBilled"] for query in stand_in.queries_run] == [str(10**10)]
    assert re.search("/projects/mine/jobs/.*/cancel$", stand_in.requests[-1][0])


def test_launch_only_tries_the_query_and_in_its_own_project(stand_in, service, bucket, capsys):
    stand_in.put("t", x=[1.5], y=[True], shop=["a"])
    template = bucket.put("template.json", json.dumps({"image": "registry/tftflow:1"}))
    flags = [f"--template={template}", "--project=mine", "--region=us-east1", f"--dataflow_endpoint={service.url}"]
    flags += ["--query=SELECT * FROM t", "--label_columns=y", f"--output={bucket.url}/out", "--wait=false"]
    assert main(["launch", *flags, *stand_in.flags]) == 0
    said = capsys.readouterr()
    assert "The query reads 2.5 GB" in said.out and "arning" not in said.out + said.err
    assert [path for path, _ in stand_in.requests] == ["/bigquery/v2/projects/mine/jobs"] and not stand_in.queries_run


@pytest.mark.job
def test_a_table_that_requires_a_partition_filter(stand_in, capsys):
    table, stand_in.described = stand_in.put("t", x=[1, 2]), {"requirePartitionFilter": True}
    assert check(f"--input={table}", *stand_in.flags) == 2 and "input.bigquery.where" in capsys.readouterr().err
    flag = config({"input": {"files": table, "bigquery": {"where": "day = '{date-1}'"}}})
    assert run_job(flag, "--run_date=2026-01-07", "--output=out", *stand_in.flags) == 0
    assert stand_in.restrictions == ["day = '2026-01-06'"] * 2


@pytest.mark.slow
def test_where_holds_for_a_view_too(orders, bigquery_emulator):
    client, flags = bigquery_emulator
    client.query("CREATE VIEW data.all_orders AS SELECT id, paid FROM data.orders").result()
    given = {"files": "bq://demo-project.data.all_orders", "bigquery": {"where": "paid"}}
    assert run_job(config({"input": given, "keep": ["id"]}), "--output=out", *flags) == 0
    assert sorted(column(read_examples("out"), "id")) == orders.id[orders.paid].tolist()


def test_passing_failures_are_retried_and_others_get_their_own_advice(stand_in, capsys, monkeypatch):
    monkeypatch.setattr(retry_unary, "exponential_sleep_generator", lambda *_, **__: iter([0] * 9))
    flags = f"--input={stand_in.put('t', x=[1, 2])}", *stand_in.flags
    stand_in.failures += [(403, "rateLimitExceeded"), (502, "badGateway")]
    assert check(*flags) == 0 and not stand_in.failures
    stand_in.failures += [(403, "quotaExceeded")]
    assert check(*flags) == 2
    assert "have the quota raised" in (error := capsys.readouterr().err) and "roles/" not in error


@pytest.mark.job
def test_ranges_and_intervals_are_read(stand_in):
    day, wait = datetime.date(2024, 2, 28), pa.array([pa.MonthDayNano([-1, 2, 10**9]), None])
    span = [{"start": day, "end": None}, {"start": day, "end": day.replace(month=3)}]
    table = stand_in.put("t", span=span, trip=pa.StructArray.from_arrays([wait], ["wait"]))
    fields = [{"name": "span", "type": "RANGE", "rangeElementType": {"type": "DATE"}}]
    fields += [{"name": "trip", "type": "RECORD", "fields": [{"name": "wait", "type": "INTERVAL"}]}]
    stand_in.described = {"schema": {"fields": fields}}
    flag = config({"columns": {"days": "TIMESTAMP_DIFF(span.end, span.start, DAY)"}, "keep": ["days", "trip.wait"]})
    assert run_job(flag, f"--input={table}", "--output=out", *stand_in.flags) == 0
    rows = sorted((row.get("days", []), row.get("trip.wait", [])) for row in read_examples("out"))
    assert rows == [([], [-28 * 86_400 + 1]), ([29], [])]


@pytest.mark.job
def test_a_history_takes_its_events_from_a_table(stand_in):
    table = stand_in.put("rates", shop=["a", "a", "b"], at=[1, 5, 2], rate=[1.5, 2.5, 9.0])
    Path("in.csv").write_text("shop,at\na,4\na,6\nb,1\n")
    rate = {"from": "rates.rate", "steps": [{"window": {"last": 1, "statistic": "last"}}, {"fill": -1}]}
    history = {"rates": {"files": table, "by": "shop", "time": "at"}}
    assert (
        run_job(
            config({"history": history, "features": {"rate": rate}}), "--input=in.csv", "--output=out", *stand_in.flags
        )
        == 0
    )
    assert column(read_examples("out"), "rate") == [1.5, 2.5, -1]
