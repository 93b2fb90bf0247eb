"""With no setting, a job gives the right result or publishes nothing."""

import csv
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tftflow
from jobs import error_of, finished, job
from reading_support import example, framed
from serving_support import echo
from support import manifest_of, run_job
from tftflow.cli.main import main
from tftflow.columns import limits
from tftflow.errors import TftflowError
from tftflow.serving.streaming import RowTransformer

pytestmark = pytest.mark.usefixtures("own_folder")
FOLDS = {"splits": {"column": "fold", "names": ["train", "eval"]}}
LABELLED = "x,kind,fold\n1,a,train\n2,b ,train\n3,b,train\n4,z,eval\n4,z,eval\n5,z,eval\n"


@pytest.mark.job
def test_a_job_and_serving_read_shown_numbers_and_short_years_alike():
    rows = 'price,share,born,city\n$5.00,12%,6/17/47,Oslo\n"($1,200.50)",7.5%,3/25/85,Oslo \n$7.25,50%,1/30/62, Rome\n'
    features = {"price": [], "share": [], "born": [{"date_part": "year"}]}
    out = finished(job(rows, features=features, input={"csv": {"first_year": 1930}}))
    expected = {"price": [5, -1200.5, 7.25], "share": [0.12, 0.075, 0.5], "born": [1947, 1985, 1962], "city": [0, 0, 1]}
    given = list(csv.DictReader(rows.splitlines()))
    given[2]["share"], given[2]["price"] = "0.5", "7.25"
    out.export(echo, "export")
    serve = tf.saved_model.load("export").signatures["serving_text"]
    served = serve(**{name: tf.constant([row[name] for row in given]) for name in expected})
    for found in (out.to_pandas(), out.transform(given), served):
        for name, values in expected.items():
            assert_allclose(found[name], values, rtol=1e-6)


@pytest.mark.job
def test_a_config_that_reads_a_column_as_text_still_gets_text():
    rows = 'price,fee,x,tags\n$5.50,$1,1.5,"1,2"\n$7.25,$2,unknown,"4,15"\n$1.00,$4,2.5,"7,8"\n'
    features = {
        "price": [{"regex_replace": r"\$"}, {"cast": "float32"}],
        "x": [{"cast": "float32"}, {"fill": -1}],
        "net": [],
    }
    features["tags"] = [{"split": ","}, "word_count"]
    out = finished(job(rows, features=features, columns={"net": "CAST(REPLACE(fee, '$', '') AS INT64)"}, drop=["fee"]))
    assert out.to_pandas().to_dict("list") == {
        "price": [5.5, 7.25, 1],
        "x": [1.5, -1, 2.5],
        "net": [1, 2, 4],
        "tags": [2] * 3,
    }


def test_init_writes_steps_that_strip(capsys):
    assert main(["init", job("city,y\nOslo,a\nOslo ,b\n"), "--label_columns=y"]) == 0
    assert capsys.readouterr().out.count(": [strip, ") == 2


@pytest.mark.job
@pytest.mark.parametrize("kind", ["jsonl", "examples"])
def test_a_key_that_the_sample_missed_fails_the_job_that_would_have_used_it(kind, capsys, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 200)
    rows = [{"x": [number]} for number in range(90)] + [{"x": [1], "late": [2]}]
    content = "\n".join(map(json.dumps, rows)).encode() if kind == "jsonl" else framed([example(**row) for row in rows])
    content = gzip.compress(content)
    assert "'late', which no sampled row had" in error_of(capsys, job(content))
    assert "'late'" in error_of(capsys, job(content, "return dict(inputs)"))
    finished(job(content, "return {'x': inputs['x']}"))
    finished(job(content, drop=["late"]))
    named = job(
        content,
        features={"late": [{"fill": 0}]},
        other_columns="drop",
        input={"types": {"late": "int"}, "absent_columns": "missing"},
    )
    assert finished(named).to_pandas().late.sum() == 2


@pytest.mark.job
def test_numbers_in_a_column_that_was_empty_in_the_sample_fail_the_job(capsys, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 200)
    assert "'2.5' in column 'late'" in error_of(capsys, job(gzip.compress(b"x,late\n" + b"1,\n" * 900 + b"2,2.5\n")))


def test_a_column_that_no_tensor_holds_is_refused_until_it_is_dropped(capsys):
    pq.write_table(pa.table({"x": [1], "m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))}), "t")
    assert "column 'm'" in error_of(capsys, job(Path("t").read_bytes()))
    assert main(["check", job(Path("t").read_bytes(), drop=["m"])]) == 0


@pytest.mark.parametrize("command", ["check", "preview"])
@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"input": {"types": {"s": "int"}}}, "'a' is not a whole number"),
        ({"label_columns": ["y"]}, "label( 'y')? is missing"),
    ],
)
def test_the_cause_is_named_when_every_sampled_row_is_bad(command, config, cause, capsys):
    assert main([command, job("x,s,y\n1,a,\n2,b,\n", **config)]) == 2
    assert re.search(cause, error := capsys.readouterr().err) and "filter" not in error


@pytest.mark.job
def test_each_class_has_an_id_and_a_new_one_is_a_bad_row(capsys):
    out = finished(job(LABELLED, label_columns=["kind"], **FOLDS))
    assert [out.to_pandas(split).kind.tolist() for split in ("train", "eval")] == [[1, 0, 0], [2] * 3]
    assert out.inverse("kind", [0, 1, 2]).tolist() == [*"baz"] and out.features["kind"].cardinality == 3
    Path("new.csv").write_text("x,kind\n1,z\n2,new\n3, \n")
    assert "line 3, column 'kind'" in error_of(capsys, "--input=new.csv", "--transform_fn=o")
    applied = finished("--input=new.csv", "--transform_fn=o", "--max_bad_rows=2", output="p")
    assert applied.to_pandas().kind.tolist() == [2]
    with pytest.raises(TftflowError, match=r"Row 1.*no id for"):
        out.transform([{"x": 1, "kind": "a"}, {"x": 1, "kind": "new"}])


@pytest.mark.job
def test_a_label_that_its_steps_lose_fails_the_job(capsys):
    assert "In 1 row, the steps of the label 'y'" in error_of(
        capsys, job("x,y\n1,0\n2,5\n", label_columns=["y"], features={"y": ["log"]})
    )


@pytest.mark.job
def test_each_row_of_a_stream_keeps_its_own_label():
    out = finished(job("x,y\n1,5\n2,7\n", label_columns=["y"]))
    rows, stream = [{"x": "1", "y": y} for y in ("5", "NA", "7")], RowTransformer(out.path, out.manifest)
    assert [row.get("y") for _, row in stream.dicts(rows)] == [5, None, 7]
    batches, bad = stream.batch(pa.RecordBatch.from_pylist(rows))
    assert ([row.get("y") for batch in batches for row in batch.to_pylist()], bad) == ([5, 7, None], [])


ENCODED = {"te": {"from": "g", "steps": [{"target_encode": {"label": "y"}}]}}
LATE = {"columns": {"late": "x > 1", "twice": "x * 2"}, "label_columns": ["late"]}


@pytest.mark.job
@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            {"features": ENCODED | {"u": {"from": [{"feature": "te"}], "steps": [{"aggregate": {"key": "g"}}]}}},
            "a target encoding",
        ),
        (
            {"features": {"g": [{"target_encode": {"label": "y"}}, {"scale_to_z_score_per_key": "g"}]}},
            "a target encoding",
        ),
        (
            LATE | {"features": {"u": {"from": "x", "steps": [{"aggregate": {"key": "g"}}]}}},
            "'x', which the label 'late' is computed from",
        ),
        (
            LATE | {"features": {"u": {"from": "twice", "steps": [{"aggregate": {"key": "g"}}]}}},
            "'x', which the label 'late' is computed from",
        ),
        (
            {"columns": {"w": "y + 1"}, "other_columns": "drop", "sample": {"fraction": 1, "weight": "w"}},
            "'w' is a column",
        ),
        ({"features": ENCODED, "splits": {"ratios": {"train": 1}, "by": "one"}}, "in one fold"),
        ({"input": {"files": "{date-99999..date}"}}, "the limit is 3,660"),
    ],
)
def test_a_config_that_would_give_wrong_numbers_is_refused(config, cause, capsys):
    assert cause in error_of(capsys, job("x,g,y,one\n1,a,0,k\n2,a,1,k\n4,b,1,k\n", **{"label_columns": ["y"]} | config))


@pytest.mark.job
def test_an_aggregate_counts_the_rows_whose_key_it_never_saw():
    features = {"usual": {"from": "x", "steps": [{"aggregate": {"key": "kind"}}, "keep_missing"]}}
    [warning] = finished(job(LABELLED, features=features, other_columns="drop", **FOLDS)).manifest.warnings
    assert "'kind' is missing, or was never seen by the fit, in 3 rows" in warning


@pytest.mark.job
def test_the_classes_of_a_target_encoding_keep_their_places():
    def classes(labels, *flags, output):
        rows = "g,y\n" + "".join(f"g{row % 2},{label}\n" for row, label in enumerate(labels * 5))
        out = finished(job(rows, label_columns=["y"], features=ENCODED), *flags, output=output)
        return out.manifest.fitted["te"][0]["classes"], out.transform([{"g": "new"}])["te"][0]

    assert classes("aaabbc", output="o")[0] == [*"abc"]
    names, shares = classes("ddddbbba", "--keep_ids_from=o", output="p")
    assert names == [*"abcd"]
    assert_allclose(shares, [1 / 8, 3 / 8, 0, 4 / 8])


@pytest.mark.job
def test_transform_mode_inherits_the_fits_drift_limits(capsys):
    finished(job("x\n" + "1\n2\n" * 200, drift={"action": "fail", "max": 0.3}))
    Path("near.csv").write_text("x\n" + "1\n" * 300 + "2\n" * 100)
    Path("far.csv").write_text("x\n" + "9\n" * 400)
    assert not finished("--input=near.csv", "--transform_fn=o", output="p").manifest.warnings
    assert "--on_drift=warn" in error_of(capsys, "--input=far.csv", "--transform_fn=o")
    assert finished("--input=far.csv", "--transform_fn=o", "--on_drift=warn", output="p").manifest.warnings


@pytest.mark.job
def test_lists_of_ids_are_ragged_whatever_was_called_before():
    out = finished(job("text\na b\nb\n", features={"text": ["split", "compute_and_apply_vocabulary"]}))
    assert isinstance(out.dataset(ragged=False).element_spec["text"], tf.SparseTensorSpec)
    assert next(iter(out.dataset()))["text"].to_list() == [[1, 0], [0]]


@pytest.mark.job
def test_a_spreadsheet_runs_nothing_of_a_csv_output():
    notes = ["=1+1", "@SUM(A1)", "-2 degrees", " +A1", "'=quoted", "'plain", "-", "a=b"]
    rows = "=note,words,n\n" + "".join(f"{note},=a b,-1\n" for note in notes)
    config = job(rows, other_columns="keep", features={"words": ["split"]}, output={"format": "csv"})
    out = finished(config)
    written = list(csv.DictReader(Path("o", out.splits["train"].files[0]).read_text().splitlines()))
    assert [row["'=note"] for row in written] == [*(f"'{note}" for note in notes[:5]), *notes[5:]]
    assert (written[0]["words"], written[0]["n"]) == ("'=a|b", "-1")
    assert out.to_pandas()["=note"].tolist() == notes and out.to_pandas().words[0].tolist() == ["=a", "b"]
    again = finished(
        job("", other_columns="keep", output={"format": "csv", "escape_formulas": False}), "--input=o", output="p"
    )
    assert again.to_pandas()["=note"].tolist() == notes
    assert "\n=1+1," in "\n" + Path("p", again.splits["train"].files[0]).read_text().replace("=a|b,", "")
    assert finished(job("", other_columns="keep"), "--input=p", output="q").to_pandas()["=note"].tolist() == notes


SHOPS = "s,k,x\napple,p,1\napple,p,2\nbanana,q,4\ncherry,r,8\n"
JOINED = {"lookups": {"t": {"files": "t.csv", "on": "k"}}}


@pytest.mark.job
@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("asset", ["s", "lookup_t"])
def test_a_damaged_fit_is_refused_by_all_that_use_it(asset, is_older, capsys):
    Path("t.csv").write_text("k,n\np,10\nq,20\nr,30\n")
    finished(config := job(SHOPS, **JOINED))
    if is_older:
        Path("o/manifest.json").write_text(json.dumps(manifest_of("o") | {"checksums": {}}))
        assert len(tftflow.load("o").transform([{"s": "apple", "k": "p", "x": 1}])) == 4
    path = Path("o/transform_fn/assets", asset)
    path.write_bytes(path.read_bytes().split(b"\n", 1)[1])
    for flags in (["--input=in", "--transform_fn=o"], [config, "--keep_ids_from=o"]):
        assert f"is damaged: 'transform_fn/assets/{asset}'" in error_of(capsys, *flags)
    out = tftflow.load("o")
    for use in (lambda: out.transform([{"s": "a"}]), lambda: out.export(echo, "export"), lambda: out.inverse("s", [0])):
        with pytest.raises(TftflowError, match="is damaged"):
            use()


@pytest.mark.job
def test_an_export_holds_only_what_its_model_needs():
    Path("t.csv").write_text("k,name,n\np,Ann Secret,10\nq,Bob Secret,20\n")
    features = {
        "name": {"from": "t.name"},
        "n": {"from": "t.n", "steps": [{"fill": 0}]},
        "usual": {"from": "x", "steps": [{"aggregate": {"key": "s"}}]},
    }
    out = finished(
        job(SHOPS, features=features | {"x": ["scale_to_0_1"], "s": ["compute_and_apply_vocabulary"]}, **JOINED)
    )

    def exported(name, **request):
        given = {name: out.keras_inputs()[name]}
        out.export(tf.keras.Model(given, tf.keras.layers.Identity()(given[name])), name)
        answer = tf.saved_model.load(name).signatures["serving_raw"](**{k: tf.constant(v) for k, v in request.items()})
        files = [path for path in Path(name).rglob("*") if path.is_file()]
        content = b"".join(path.read_bytes() for path in files)
        held = {word for word in ("Secret", "cherry", "Y2hlcnJ5", "lookup_t") if word.encode() in content}
        return np.asarray(answer["output_0"]).tolist(), held

    assert exported("x", x=np.array([8], np.int64)) == ([1], set())
    assert exported("n", k=["q", "z"]) == ([20, 0], {"lookup_t"})
    assert exported("s", s=["apple"]) == ([0], {"cherry"})


def test_the_stated_limit_of_a_lookup_counts_its_values(monkeypatch, capsys):
    monkeypatch.setattr("tftflow.features.recipe.lookups.MAX_BYTES", 1 << 20)
    pq.write_table(pa.table({"k": map(str, range(2000)), "text": ["w" * 1000] * 2000}), "t.csv")
    assert Path("t.csv").stat().st_size < 50_000
    assert (
        run_job(job(SHOPS, lookups={"t": {"files": "t.csv", "on": "k", "types": {"k": "string"}}}), "--output=o") == 2
    )
    assert "a lookup holds at most" in capsys.readouterr().err
