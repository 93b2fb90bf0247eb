"""No value is rounded before it is used, and every caller reads a cell alike."""

import csv
import datetime
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow.core.example.example_pb2 import SequenceExample

import tftflow
from reading_support import example, feature, framed, save
from serving_support import echo, example_of
from support import manifest_of, read_examples, run_job
from tftflow.cli.main import main
from tftflow.columns import limits
from tftflow.errors import TftflowError

MONEY = "id,before,after\n1,20000000.25,20000001.00\n2,35000000.10,35000000.35\n3,5.50,7.25\n"
TIMES = "sent,seen\n2025-01-01 10:00:00.900,2025-01-01 10:00:01.100\n2025-01-01 10:00:00.050,2025-01-01 10:00:00.950\n"
PAID = {"columns": {"paid": "after - before"}, "features": {"paid": []}}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job(data, types=None, **config):
    """``data`` is CSV, rows for JSON Lines, or a table for Parquet."""
    if isinstance(data, pa.Table):
        pq.write_table(data, "in")
    elif data is not None:
        save(Path("in"), data if isinstance(data, str | bytes) else "\n".join(map(json.dumps, data)))
    given = {"files": "in", "types": types or {}} | config.pop("input", {})
    Path("job.json").write_text(json.dumps({"input": given, "other_columns": "drop"} | config))
    return "--config=job.json"


def columns_of(frame):
    return json.loads(
        json.dumps(frame.astype(object).where(frame.notna(), None).to_dict("list"), default=np.ndarray.tolist).replace(
            "NaN", "null"
        )
    )


def written(*arguments, **config):
    config = {"output": {"format": "parquet"}} | config
    assert run_job(job(*arguments, **config), "--output=o", "--overwrite=true") == 0
    return columns_of(tftflow.load("o").to_pandas())


def previewed(*arguments, **config):
    job(*arguments, **config)
    return columns_of(tftflow.preview("job.json", rows=100))


def signatures():
    tftflow.load("o").export(echo, "served")
    return tf.saved_model.load("served").signatures


def types_in_check(capsys, *arguments, **config):
    assert main(["check", job(*arguments, **config)]) == 0
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.job
def test_a_filter_on_money():
    prices = np.random.default_rng(0).integers(1, 10**9, 2000).tolist()
    rows = "".join(f"{cents / 100:.2f},{n % 7 + 1},{cents * (n % 7 + 1) / 100:.2f}\n" for n, cents in enumerate(prices))
    tests = [
        "ROUND(price * qty, 2) = total",
        "ROUND(price, 2) = price",
        {"column": "price", "op": "!=", "value": prices[0] / 100},
    ]
    found = written("price,qty,total\n" + rows, filter=tests, other_columns="keep")
    assert found["price"] == [cents / 100 for cents in prices[1:]]


@pytest.mark.job
def test_a_difference_of_money_is_exact_for_every_caller():
    features = {"paid": [], "step": {"from": ["after", "before"], "steps": ["difference"]}}
    found = written(MONEY, **PAID | {"features": features}, output={})
    assert found == dict.fromkeys(features, pytest.approx([0.75, 0.25, 1.75], abs=1e-7))
    row, served = {"before": 20000000.25, "after": 20000001.0}, signatures()
    texts = {name: repr(value) for name, value in row.items()}
    stock, examples = tft.TFTransformOutput("o"), tf.constant([example_of(texts)])
    answers = [
        tftflow.load("o").transform([row]),
        served["serving_raw"](**{name: tf.constant([value], tf.float64) for name, value in row.items()}),
        served["serving_text"](**{name: tf.constant([text]) for name, text in texts.items()}),
        served["serving_default"](examples=examples),
        stock.transform_raw_features(tf.io.parse_example(examples, stock.raw_feature_spec())),
    ]
    assert [np.array(answer["paid"]).tolist() for answer in answers] == [[0.75]] * 5
    with pytest.raises(tf.errors.InvalidArgumentError):
        served["serving_default"](examples=tf.constant([example_of(row)]))


@pytest.mark.job
def test_a_module_gets_an_exact_computed_column_as_float32():
    Path("m.py").write_text(
        "import tensorflow as tf\nimport tensorflow_transform as tft\n\n\ndef preprocessing_fn(inputs):\n"
        "    assert inputs['after'].dtype == inputs['paid'].dtype == tf.float32\n"
        "    return {'share': tft.scale_to_0_1(inputs['paid']), 'late': tft.scale_to_0_1(inputs['after'])}\n"
    )
    config = {"columns": PAID["columns"], "preprocessing": {"module_file": "m.py"}, "other_columns": "default"}
    found = written(MONEY, keep=["before"], **config)
    assert np.ravel(found["share"]) == pytest.approx([1 / 3, 0, 1]) and found["before"] == [
        20000000.25,
        35000000.1,
        5.5,
    ]
    request = {"before": tf.constant([20000000.25], tf.float64), "after": tf.constant([20000001.0], tf.float64)}
    assert signatures()["serving_raw"](**request)["share"].numpy() == pytest.approx([1 / 3])


@pytest.mark.job
def test_a_schemas_float_becomes_a_double_too():
    dense = 'feature {{ name: "{}" type: FLOAT shape {{}} presence {{ min_fraction: 1 }} }}'
    Path("schema.pbtxt").write_text(dense.format("before") + 'feature { name: "after" type: FLOAT }')
    assert written(MONEY, input={"schema": "schema.pbtxt"}, **PAID)["paid"] == pytest.approx(
        [0.75, 0.25, 1.75], abs=1e-7
    )
    assert {spec.dtype for spec in tft.TFTransformOutput("o").raw_feature_spec().values()} == {tf.string}
    examples = tf.constant([example_of({"before": "20000000.25", "after": "20000001"})])
    assert signatures()["serving_default"](examples=examples)["paid"].numpy().tolist() == [0.75]


@pytest.mark.job
def test_a_computed_key():
    Path("t.csv").write_text("k,name\n123456789,north\n123456790,south\n123456792,west\n")
    rows = "".join(
        f"{n},2024-06-01T10:0{minute}:10Z\n" for minute, n in enumerate([1234567891, 1234567901, 1234567921])
    )
    found = written(
        "id,t\n" + rows,
        columns={"k": "FLOOR(id / 10)", "minute": "FLOOR(UNIX_SECONDS(t) / 60) * 60"},
        lookups={"t": {"files": "t.csv", "on": "k"}},
        keep=["t.name", "minute"],
        features={"name": {"from": "t.name", "steps": []}},
    )
    names = ["north", "south", "west"]
    assert found == {"name": names, "t.name": names, "minute": [1717236000, 1717236060, 1717236120]}


@pytest.mark.job
def test_coordinates_as_keys():
    Path("t.csv").write_text("lon,n\n-122.419416,7\n")
    found = written(
        "lon,x\n-122.419416,1\n-122.419419,2\n",
        lookups={"t": {"files": "t.csv", "on": "lon"}},
        checks=[{"unique": "lon"}],
        keep=["t.n"],
        features={
            "n": {"from": "t.n", "steps": [{"fill": 0}]},
            "sum": {"from": "x", "steps": [{"aggregate": {"key": "lon"}}]},
        },
    )
    assert found == {"n": [7, 0], "sum": [1, 2], "t.n": [7, None]}


def test_keys_that_float32_cannot_tell_apart_are_refused_beside_one(capsys):
    Path("t.csv").write_text("lon,n\n-122.419416,7\n-122.419419,8\n")
    config = job(framed([example(lon=[-122.419416])]), lookups={"t": {"files": "t.csv", "on": "lon"}}, keep=["t.n"])
    assert main(["check", config]) == 2 and "compared as float32" in capsys.readouterr().err


@pytest.mark.job
@pytest.mark.parametrize("output_format", ["csv", "parquet", "tfrecord", "tfds"])
def test_kept_values_come_back_from_every_format(output_format):
    columns = {
        "balance": [1234567.89, 1234567.91, None],
        "revenue": [1250000000.75, 31000000000.1, 0.1],
        "price": [19.5, 0.25, 3.0],
        "point": [[1.5, None], [2.0, 0.5], [None, 4.0]],
        "stars": [[5, None, 2**53 + 1], [5, 1, None], []],
        "cents": [[None, 20000000.01], [1.5], []],
        "tags": [["a", None, "b"], ["c"], []],
    }
    at = pa.array([1735725600900001, -1, None], pa.timestamp("us"))
    found = written(pa.table(columns | {"at": at}), other_columns="keep", output={"format": output_format})
    assert found == columns | {"at": [1735725600.900001, -1e-6, None]}
    if output_format == "tfrecord":
        row = read_examples("o")[1]
        assert (row["balance"], row["revenue"], row["price"]) == ([b"1234567.91"], [b"31000000000.1"], [0.25])
    if output_format == "csv":
        [path] = Path("o").glob("transformed_examples/*/*")
        assert [row["balance"] for row in csv.DictReader(path.open())] == ["1234567.89", "1234567.91", ""]


@pytest.mark.job
def test_a_later_row_that_needs_more_than_the_sample_is_bad(monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    for name, row in {
        "a": "1.25,2025-01-01 00:00:00",
        "b": "1234567.89,2025-01-01",
        "c": "1.5,2025-01-01 00:00:00.5",
    }.items():
        save(Path("in", name), f"price,at\n{row}\n")
    save(Path("in/d"), "price,at\n" + "2.5,2025-01-01 00:00:01\n" * 3)
    config = {"keep": ["price"], "columns": {"ms": "UNIX_MILLIS(at)"}, "features": {"ms": []}, "output": {}}
    assert len(written(None, input={"max_bad_rows": 2}, **config)["price"]) == 4
    price, at = (row["reason"] for row in manifest_of("o")["rejected_sample"])
    assert "double in input.types" in price and "timestamp_us in input.types" in at
    found = written(None, {"price": "double", "at": "timestamp_us"}, **config)
    assert (found["price"][1], found["ms"][2]) == (1234567.89, 1735689600500)


@pytest.mark.job
def test_fractions_of_a_second():
    features = {
        "wait": {"from": ["seen", "sent"], "steps": ["difference"]},
        "second": {"from": "seen", "steps": [{"date_part": "second"}]},
    }
    found = written(TIMES, features=features, columns={"later": "seen > sent"}, keep=["later"])
    assert found == {"wait": np.float32([0.2, 0.9]).tolist(), "second": [1, 0], "later": [1, 1]}
    request = {"sent": tf.constant([1735725600.9], tf.float64), "seen": tf.constant([1735725601.1], tf.float64)}
    assert signatures()["serving_raw"](**request)["wait"].numpy().tolist() == found["wait"][:1]


def test_a_time_is_a_token_by_its_second():
    features = {"wait": {"from": ["seen", "sent"], "steps": ["difference"]}, "seen": ["compute_and_apply_vocabulary"]}
    assert previewed(TIMES.replace("2025", "9999"), features=features)["seen"] == [0, 1]


@pytest.mark.job
def test_a_filter_sees_fractions_that_the_graph_does_not():
    rule = {"column": "sent", "op": ">", "value": "2025-01-01 10:00:00.5"}
    assert written(TIMES, filter=[rule], features={"hour": {"from": "seen", "steps": [{"date_part": "hour"}]}}) == {
        "hour": [10]
    }


@pytest.mark.job
def test_minus_zero_is_one_key():
    steps = {"usual": [{"aggregate": {"key": "deg"}}], "z": [{"scale_to_z_score_per_key": "deg"}]}
    features = {name: {"from": "sales", "steps": own} for name, own in steps.items()}
    features["token"] = {"from": "deg", "steps": [{"cast": "string"}]}
    found = written("temp,sales\n-0.3,10\n0.3,30\n-0.2,10\n0.2,30\n", columns={"deg": "ROUND(temp)"}, features=features)
    assert found == {"usual": [20] * 4, "z": [-1, 1, -1, 1], "token": ["0"] * 4}


def test_steps_round_only_their_output():
    values = 1e9 + np.arange(5) / 100
    features = {
        "x": ["log", "scale_to_z_score"],
        "sum": {"from": "x", "steps": [{"aggregate": {"key": "k", "statistic": "std"}}]},
    }
    found = previewed(pa.table({"x": values, "k": [1] * 5}), features=features)
    assert found["x"] == pytest.approx((np.arange(5) - 2) / np.sqrt(2), abs=1e-3)
    assert found["sum"] == pytest.approx([values.std(ddof=1)] * 5, 1e-6)


@pytest.mark.job
def test_one_row_gets_the_bucket_that_it_got_in_a_batch():
    values = np.random.default_rng(0).integers(1, 10**6, 64).tolist()
    features = {
        "step": {"from": "n", "steps": ["log1p", "scale_to_z_score", {"bucketize": 64}]},
        "ln": [{"bucketize": 64}],
    }
    found = written(pa.table({"n": values}), columns={"ln": "LN(n)"}, features=features)
    serve = signatures()["serving_raw"]
    answers = [serve(n=tf.constant([n], tf.int64)) for n in values]
    assert {name: [int(answer[name][0]) for answer in answers] for name in features} == found


def test_check_says_which_floats_are_doubles_and_why(capsys):
    names = ["plain", "narrow", "sql", "key", "a", "b", "tested", "given", "forced"]
    rows = [dict.fromkeys(names, 19.99 + n) | {"narrow": 20000000.25 + n} for n in range(3)]
    features = {
        "plain": [{"scale_to_z_score_per_key": "key"}],
        "narrow": [],
        "s": [],
        "r": {"from": ["a", "b"], "steps": ["ratio"]},
    }
    types, columns = {"given": "double", "forced": "float"}, {"s": "sql + forced"}
    said = types_in_check(capsys, rows, types, features=features, columns=columns, filter=["tested > 1"])
    for name in names:
        assert f" {name} {'float' if name in ('plain', 'tested', 'forced') else 'double'} sparse" in said
    assert all(why in said for why in ("its spread", "the SQL of 's'", "a key of 'plain'", "ratio reads it in 'r'"))


def test_one_file_of_float32s_rounds_no_other():
    Path("in").mkdir()
    pq.write_table(pa.table({"x": pa.array([0.1], pa.float32())}), "in/a")
    pq.write_table(pa.table({"x": [20000000.25]}), "in/b")
    assert previewed(None, keep=["x"]) == {"x": [0.1, 20000000.25]}


def test_a_stored_float32_is_compared_as_one():
    assert previewed(
        pa.table({"x": pa.array([0.1, 0.2], pa.float32()), "n": [1, 2]}), filter=["x = 0.1"], keep=["n"]
    ) == {"n": [1]}


@pytest.mark.job
def test_a_gap_keeps_its_place_for_every_caller():
    rows = [{"stars": [5, None, 1]}, {"stars": [5, 1, None]}, {"stars": [2]}, {"stars": [-999, 3]}]
    features = {
        "stars": [{"pad": 3}, {"fill": {"value": -1}}],
        "list": {"from": "stars", "steps": [{"fill": {"value": -1}}]},
    }
    found = written(rows, features=features, input={"csv": {"null_values": ["-999"]}})
    assert found == {
        "stars": [[5, -1, 1], [5, 1, -1], [2, -1, -1], [-1, 3, -1]],
        "list": [[5, -1, 1], [5, 1], [2], [-1, 3]],
    }
    served, gap = signatures(), -(2**63)
    padded = [[5, gap, 1], [5, 1, gap], [2, gap, gap], [-999, 3, gap]]
    for answer in (
        served["serving_raw"](stars=tf.constant(padded)),
        served["serving_text"](stars=tf.constant([["" if n == gap else str(n) for n in row] for row in padded])),
        served["serving_default"](examples=tf.constant([example_of({"stars": row}) for row in padded])),
    ):
        assert answer["list"].numpy().tolist() == [n for row in found["list"] for n in row]
    assert tftflow.load("o").transform(rows)["stars"].tolist() == found["stars"]


@pytest.mark.job
def test_a_column_that_a_list_step_reads_is_a_list():
    rows = [{"seen": [1, 2, 3], "tags": ["a"], "n": [1, 2]}, {"seen": [4, 5, 6], "tags": ["b"], "n": [3, 4]}]
    features = {"seen": [{"pad": 3}], "tags": ["compute_and_apply_vocabulary", "multi_hot"], "count": []}
    written(rows, features=features, columns={"count": "ARRAY_LENGTH(n)"})
    found = tftflow.load("o").transform([{"seen": [1, 2], "tags": ["a", "b"], "n": [1]}])
    assert {name: values.tolist() for name, values in found.items()} == {
        "seen": [[1, 2, 0]],
        "tags": [[1, 1]],
        "count": [1],
    }


@pytest.mark.job
def test_barcodes_as_doubles_get_the_fitted_ids():
    found = written("code\n4006381333931\n4006381333931\n73513537\n", {"code": "string"}, other_columns="default")
    codes = pa.table({"code": [4006381333931.0, 73513537.0]})
    assert tftflow.load("o").transform(codes.to_pandas())["code"].tolist() == found["code"][1:] == [0, 1]
    assert run_job(job(codes), "--transform_fn=o", "--output=p") == 0
    assert read_examples("p") == [{"code": [0]}, {"code": [1]}]


@pytest.mark.parametrize("types", [{}, {"at": "timestamp"}])
def test_epoch_milliseconds_are_refused_without_their_type(types, capsys):
    assert main(["check", job([{"at": 1740993300000}], types, features={"at": [{"date_part": "year"}]})]) == 2
    assert "timestamp_ms" in capsys.readouterr().err


@pytest.mark.job
@pytest.mark.parametrize(("unit", "digits"), [("ms", 3), ("us", 6), ("ns", 9)])
@pytest.mark.parametrize("held", ["csv", "json", "parquet", "examples"])
def test_epoch_numbers_in_any_unit(unit, digits, held):
    count = 1740993300125 * 10 ** (digits - 3)
    data = {
        "csv": f"at\n{count}\n",
        "json": [{"at": count}],
        "parquet": pa.table({"at": [count]}),
        "examples": framed([example(at=[count])]),
    }
    config = {
        "features": {"year": {"from": "at", "steps": [{"date_part": "year"}]}, "ms": []},
        "columns": {"ms": "UNIX_MILLIS(at)"},
    }
    expected = {"year": [2025], "ms": [1740993300125]}
    assert (written if unit == "ms" else previewed)(data[held], {"at": f"timestamp_{unit}"}, **config) == expected
    if unit == "ms" and held in ("csv", "examples"):
        served, sent = signatures(), count if held == "examples" else "1740993300.125"
        for answer in (
            tftflow.load("o").transform([{"at": count}]),
            served["serving_text"](at=tf.constant([str(count)])),
            served["serving_raw"](at=tf.constant([1740993300.125], tf.float64)),
            served["serving_default"](examples=tf.constant([example_of({"at": sent})])),
        ):
            assert {name: np.array(answer[name]).tolist() for name in expected} == expected
        with pytest.raises(tf.errors.InvalidArgumentError, match="takes it as epoch seconds"):
            served["serving_raw"](at=tf.constant([count], tf.float64))


def test_epoch_seconds_with_fractions_are_times_to_a_step_that_takes_times():
    assert previewed("at\n1740993300.25\n1752964800.5\n", features={"at": [{"date_part": "month"}]}) == {"at": [3, 7]}


@pytest.mark.parametrize(("op", "value"), [("<=", 6), ("==", 2), ("not_in", [11, 9])])
def test_a_padded_month_is_no_number_until_it_is_typed(op, value):
    for month in ("02", "09", "11"):
        save(Path(f"in/month={month}/p.csv"), "v,w\n0,1\n")
    config = {"keep": ["month"], "filter": [{"column": "month", "op": op, "value": value}]}
    with pytest.raises(TftflowError, match="'month' is text, and cannot be compared with the number"):
        previewed(None, **config)
    assert previewed(None, {"month": "int"}, **config) == {"month": [2]}


def test_a_lookup_reads_its_folders():
    for land, year, vat in [("DE", 2007, 19), ("FR", 2014, 20)]:
        save(Path(f"run=1/r/land={land}/since={year}/p.csv"), f"vat,x\n{vat},0\n")
    found = previewed(
        "land,n\nDE,1\nFR,2\n", lookups={"r": {"files": "run=1/r", "on": "land"}}, other_columns="keep", drop=["r.x"]
    )
    assert found == {"land": ["DE", "FR"], "n": [1, 2], "r.vat": [19, 20], "r.since": [2007, 2014]}


@pytest.mark.job
def test_a_schema_tells_a_feature_list_from_the_context_feature_of_its_name():
    Path("m.py").write_text(
        "def preprocessing_fn(inputs):\n    return {name: inputs[name] for name in ('item', 'history')}\n"
    )
    Path("schema.pbtxt").write_text(
        """feature { name: "item" type: INT }
        feature { name: "##SEQUENCE##" type: STRUCT struct_domain { feature { name: "item" type: INT } } }
        tensor_representation_group { key: "" value {
          tensor_representation { key: "item" value { varlen_sparse_tensor { column_name: "item" } } }
          tensor_representation { key: "history" value { ragged_tensor {
            feature_path { step: "##SEQUENCE##" step: "item" } } } } } }"""
    )
    lists = [{"feature_list": {"item": {"feature": [feature([n]), feature([n + 1])]}}} for n in range(3)]
    contexts = [{"feature": {"item": feature([n])} if n else {}} for n in (7, 0, 9)]
    records = [
        SequenceExample(context=c, feature_lists=f).SerializeToString() for c, f in zip(contexts, lists, strict=True)
    ]
    config = {"input": {"schema": "schema.pbtxt"}, "preprocessing": {"module_file": "m.py"}, "other_columns": "default"}
    assert written(framed(records), **config) == {"item": [[7], [], [9]], "history": [[[n], [n + 1]] for n in range(3)]}
    answer = signatures()["serving_default"](examples=tf.constant(records[:1]))
    assert (answer["item"].numpy().tolist(), answer["history"].numpy().tolist()) == ([7], [0, 1])


@pytest.mark.job
def test_transform_takes_the_nested_rows_that_were_fitted():
    rows = [
        {"user": {"age": 20}, "items": [{"qty": 1}, {}, {"qty": 3}]},
        {"user": {"age": 40}, "items": []},
        {"user": None, "items": [{"qty": 2}]},
    ]
    found = written(rows, features={"user.age": ["scale_to_z_score"], "items.qty": [{"pad": 3}, {"fill": 0}]})
    assert found == {"user.age": [-1, 1, 0], "items.qty": [[1, 0, 3], [0, 0, 0], [2, 0, 0]]}
    for given in (rows, pd.DataFrame(rows), pa.Table.from_pylist(rows), pl.from_arrow(pa.Table.from_pylist(rows))):
        assert {name: values.tolist() for name, values in tftflow.load("o").transform(given).items()} == found
    with pytest.raises(TftflowError, match=r"has no 'user\.age'"):
        tftflow.load("o").transform([{"user": 20, "items": []}])


FRAMES = {
    "pandas": lambda: pd.DataFrame(
        {
            "kind": pd.Categorical(["b", None]),
            "size": pd.Categorical([7, 9]),
            "band": pd.cut([1, 9], [0, 5, 10]),
            "month": pd.PeriodIndex(["2024-02", None], freq="M"),
            "wait": pd.to_timedelta(["1.5s", "2min"]),
            "user": [uuid.UUID(int=1), None],
        },
        index=pd.MultiIndex.from_tuples([("x", 0), ("y", 1)], names=["shop", None]),
    ),
    "polars": lambda: pl.DataFrame(
        {
            "kind": pl.Series(["b", None], dtype=pl.Categorical),
            "size": [7, 9],
            "band": ["(0, 5]", "(5, 10]"],
            "month": [datetime.date(2024, 2, 1), None],
            "wait": [datetime.timedelta(seconds=1.5), datetime.timedelta(minutes=2)],
            "user": [str(uuid.UUID(int=1)), None],
            "shop": pl.Series(["x", "y"], dtype=pl.Enum(["y", "x"])),
        }
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_is_read_alike_by_every_caller(library):
    expected = {"kind": ["b", ""], "size": [7, 9], "month": [1706745600, 0], "wait": [1.5, 120], "shop": ["x", "y"]}
    expected |= {"user": [str(uuid.UUID(int=1)), ""], "band": ["(0, 5]", "(5, 10]"]}
    config, frame = {"features": {name: [] for name in expected} | {"month": [{"fill": 0}]}}, FRAMES[library]()
    out = tftflow.run(config, input=frame, output="o")
    assert columns_of(out.to_pandas()) == columns_of(tftflow.preview(config, input=frame)) == expected
    for given in (frame, frame.reset_index().to_dict("records") if library == "pandas" else frame.to_dicts()):
        found = {name: values.tolist() for name, values in out.transform(given).items()}
        assert json.loads(json.dumps(found, default=bytes.decode)) == expected
