"""Steps that once gave a wrong result, or none, without a word."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tftflow
from recipes import chain, fit, transformed
from serving_support import echo, echoed_rows, request_for
from support import column, manifest_of, read_examples, run_job
from tftflow.cli.main import main
from tftflow.config.request import parse_request
from tftflow.execution.job import JobError, prepared_job
from tftflow.plan.planning import make_plan

VOCABULARY = "compute_and_apply_vocabulary"
NAN = float("nan")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job(rows, **config):
    Path("in.csv").write_text(rows)
    Path("job.json").write_text(json.dumps({"input": {"files": "in.csv"}, "output": {"path": "o"}} | config))
    return "--config=job.json"


def warned(output, pattern):
    return [found for text in manifest_of(output)["warnings"] for found in re.findall(pattern, text)]


@pytest.mark.job
def test_every_per_key_step_warns_of_unseen_keys_in_every_pass_that_writes():
    steps = {
        "z": [{"scale_to_z_score_per_key": {"key": "shop", "unseen": "tft"}}],
        "unit": [{"scale_to_0_1_per_key": "shop"}],
        "range": ["log", {"scale_by_min_max_per_key": "shop"}, "abs"],
        "band": [{"bucketize_per_key": {"key": "shop", "num_buckets": 2}}, "one_hot"],
    }
    features = {name: {"from": "price", "steps": each} for name, each in steps.items()}
    features["both"] = {"from": ["price", "price"], "steps": [*steps["z"], "stack"]}
    Path("eval.csv").write_text("shop,price\na,2000\nc,7000\n,5\nc,\n")
    config = job(
        "shop,price\nb,5000\nb,9000\na,1000\na,3000\n",
        input={"files": {"train": "in.csv", "eval": "eval.csv"}},
        features=features,
        other_columns="drop",
    )
    assert run_job(config) == 0
    assert run_job("--input=eval.csv", "--transform_fn=o", "--output=p") == 0
    for output in "op":
        assert sorted(warned(output, r"key 'shop' .* in 2 rows\. There '(\w+)'")) == sorted(features)
    assert column(read_examples("o", "eval"), "z") == [0, 7000, 5, 0]
    [fitted] = manifest_of("o")["fitted"]["z"]
    assert (fitted["keys"], fitted["mean"]) == (["a", "b"], [2000, 7000])


BUCKETS = {"apply_buckets": [15]}


@pytest.mark.parametrize(
    ("steps", "cardinality"),
    [
        ([BUCKETS], 2),
        ([{"bucketize": 2}], 2),
        ([{"bucketize_per_key": {"key": "k", "num_buckets": 2}}], 2),
        ([{"cast": "float"}, "abs", "scale_to_z_score", BUCKETS], 2),
        ([{"fill": 0}, "scale_to_0_1", BUCKETS], 2),
        ([BUCKETS, {"pad": 1}], 2),
        ([BUCKETS, {"pad": 2}], 3),
        (["log", BUCKETS], 3),
        (["log", {"fill": 0}, "scale_robust", BUCKETS], 2),
        ([{"cast": "string"}, {"cast": "float"}, BUCKETS], 3),
    ],
)
def test_a_label_has_an_id_for_missing_only_if_it_can_be_missing(steps, cardinality):
    fitted = fit({"y": {"from": "x", "steps": steps}}, {"x": [0.0, 40.0, 9.0], "k": list("aaa")}, labels=["x"])
    assert fitted.cardinality() == cardinality
    assert 0 <= fitted.apply()["y"].min() <= fitted.apply()["y"].max() < cardinality


def test_a_label_that_another_feature_fills_can_be_missing():
    features = {"y": {"from": "x", "steps": [BUCKETS]}, "filled": {"from": "x", "steps": [{"fill": 0}]}}
    assert fit(features, {"x": [3, 40, None]}, labels=["x"]).apply()["y"].tolist() == [0, 1, 2]


@pytest.mark.job
def test_inverse_undoes_each_column_of_a_stack():
    features = {
        "ids": {"from": ["a", "b"], "steps": [VOCABULARY, "stack"]},
        "counted": {"from": ["a", "n"], "steps": [{VOCABULARY: {"store_frequency": True}}, "stack"]},
        "padded": {"from": ["a", "b"], "steps": ["split", VOCABULARY, {"pad": 2}, "stack"]},
        "scaled": {"from": ["n", "m"], "steps": ["log", "scale_to_z_score", "stack", "scale_to_0_1"]},
        "robust": {"from": ["n", "m"], "steps": ["scale_robust", {"scale_by_min_max": -1}, "stack"]},
        "bands": {"from": ["n", "m"], "steps": [{"bucketize": 2}, "stack"]},
    }
    assert run_job(job("a,b,n,m\nx,p,1,10\ny,q,2,50\nx,q,2,90\n", features=features)) == 0
    out, rows = tftflow.load("o"), read_examples("o")
    assert out.inverse("ids", [[0, 0]]).tolist() == [["x", "q"]]
    assert out.inverse("counted", [1, 0]).tolist() == ["y", 2]
    assert out.inverse("padded", [rows[0]["padded"]]).tolist() == [["x", None, "p", None]]
    for name in ("scaled", "robust"):
        assert_allclose(out.inverse(name, [row[name] for row in rows]), [[1, 10], [2, 50], [2, 90]], rtol=1e-5)
    for name, values, message in [("ids", [0, 0, 0], "stacks 2 values"), ("bands", [0, 0], "bucketize has no inverse")]:
        with pytest.raises(tftflow.TftflowError, match=message):
            out.inverse(name, values)


@pytest.mark.parametrize(
    "steps",
    [["stack"], ["abs", "stack"], [{"clip": {"max": 1}}, "stack"], ["stack", {"pad": 2}], [{"fill": 0}, "stack"]],
)
def test_bools_stay_bools_for_one_hot(steps):
    features = {"y": {"from": ["a", "b"], "steps": [*steps, "one_hot"]}}
    assert_array_equal(
        fit(features, {"a": [True, False], "b": [False, False]}).apply()["y"], np.eye(2)[[[1, 0], [0, 0]]]
    )


def test_stacked_ids_are_as_wide_as_the_widest():
    fitted = fit(
        {"y": {"from": ["a", "b"], "steps": [VOCABULARY, "stack", "one_hot"]}}, {"a": list("xyz"), "b": list("ppp")}
    )
    assert_array_equal(fitted.apply()["y"], np.eye(3)[[[2, 0], [1, 0], [0, 0]]])


def _fitted_values(values, workers):
    steps = {"bands": {"bucketize": 10}, "normal": "scale_to_gaussian", "ends": {"clip": {"quantiles": [0, 1]}}}
    features = {name: {"from": "x", "steps": [step]} for name, step in (steps | {"robust": "scale_robust"}).items()}
    records = fit(features, {"x": values.tolist()}, batches=workers).recipe.steps
    return {step.slot.feature: step.records for step in records}


@pytest.mark.parametrize("kind", ["float", "int", "few"])
def test_a_fit_is_the_same_for_any_workers_and_order(kind):
    values = np.random.default_rng(0).standard_t(3, 400_000).astype(np.float32)
    values = {"float": values, "int": np.exp(values.clip(-9, 9) + 9).astype(int), "few": values.round(2)}[kind]
    first, *others = _fitted_values(values, 1), _fitted_values(values, 2), _fitted_values(np.sort(values), 7)
    normal = first.pop("normal")
    for other in others:
        assert other.pop("normal") == pytest.approx(normal, rel=1e-6)
        assert other == first
    assert first["ends"] == {"min": values.min(), "max": values.max()}
    if kind != "few":
        ranks = [(values < edge).mean() for edge in first["bands"]["boundaries"]]
        assert_allclose(ranks, np.arange(1, 10) / 10, atol=0.001)


@pytest.mark.parametrize("workers", [1, 3])
def test_values_that_crowd_into_one_cell_are_still_within_the_stated_rank_error(workers):
    rng = np.random.default_rng(0)
    values = rng.permutation(
        np.append(rng.integers(10**12, 2 * 10**12, 60_000), 10**12 + rng.integers(0, 10**6, 60_000))
    )
    ranks = [(values < edge).mean() for edge in _fitted_values(values, workers)["bands"]["boundaries"]]
    assert_allclose(ranks, np.arange(1, 10) / 10, atol=0.001)


@pytest.mark.job
@pytest.mark.parametrize("output_format", ["tfrecord", "parquet"])
def test_a_job_that_keeps_everything_converts_the_rows(output_format, capsys):
    assert run_job(job("id,shop\n1,a\n2,b\n", other_columns="keep"), f"--output_format={output_format}") == 0
    assert run_job("--input=in.csv", "--transform_fn=o", "--output=p") == 0
    assert read_examples("p") == [{"id": [1], "shop": [b"a"]}, {"id": [2], "shop": [b"b"]}]
    assert main(["show", "o"]) == 0
    assert "shop (keep)" in capsys.readouterr().out and "shop" in Path("o/report.html").read_text()
    out = tftflow.load("o")
    assert out.keras_inputs() == {} and out.inverse("id", [2]).tolist() == [2]
    assert out.transform([{"id": 1, "shop": "a"}]) == {}
    with pytest.raises(tftflow.TftflowError, match="only kept columns"):
        out.dataset()


def refusal(capsys, steps, *flags):
    assert main(["check", job("x,n\na,1\nb,2\n", features={"y": steps}), *flags]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_vocabulary_that_is_not_utf8_is_refused(encoding, capsys):
    Path("v.txt").write_text("a\ncafé\n" if encoding == "cp1252" else "a\nb\n", encoding)
    assert "Save it as UTF-8" in refusal(capsys, {"from": "x", "steps": [{"apply_vocabulary": "v.txt"}]})


@pytest.mark.job
def test_a_given_vocabulary_takes_placeholders_and_warns_when_it_matches_nothing():
    Path("2024-02-29.txt").write_text("a\nb\n")
    features = {
        "known": {"from": "x", "steps": ["lower", {"apply_vocabulary": "{date-1}.txt"}]},
        "hot": {"from": "x", "steps": [{"apply_vocabulary": {"file": "{date-1}.txt", "default_value": 0}}, "one_hot"]},
    }
    defaults = {"string": [{"apply_vocabulary": {"file": "{date-1}.txt", "num_oov_buckets": 2}}]}
    assert run_job(job("x,z\nB,q\nA,r\n", features=features, defaults=defaults), "--run_date=2024-03-01") == 0
    assert column(read_examples("o"), "known") == [1, 0]
    assert warned("o", "No token of (.*) is in") == ["'x' (in 'hot')", "'z'"]
    Path("next.csv").write_text("x,z\na,a\nb,r\n")
    assert run_job("--input=next.csv", "--transform_fn=o", "--output=p") == 0
    assert not warned("p", "No token")


@pytest.mark.job
@pytest.mark.parametrize("change", [lambda file: file.write_text("b\na\n"), Path.unlink])
def test_a_vocabulary_that_changes_after_launch_fails_the_run(change):
    Path("v.txt").write_text("a\nb\n")
    plan = make_plan(parse_request([job("x\na\nb\n", features={"x": [{"apply_vocabulary": "v.txt"}]})]))
    with prepared_job(plan, ()) as prepared, pytest.raises(JobError, match=r"v\.txt .* while the job ran"):
        change(Path("v.txt"))
        prepared.run()


@pytest.mark.parametrize("step", [VOCABULARY, "count_encode"])
@pytest.mark.parametrize("tokens", [["a", "a "], ["a", "a\xa0"], ["\ta", "a\u202f"], ["é", "\u3000é"]])
def test_tokens_that_differ_in_white_space_warn_until_they_are_stripped(step, tokens):
    assert [text for text in chain([step], [*tokens, "b"]).info.warnings if "`strip`" in text]
    stripped = chain(["strip", step], [*tokens, "b"])
    assert not stripped.info.warnings and len(stripped.vocabulary(step=1)) == 2


def test_white_space_that_makes_no_twin_and_bytes_that_are_no_text_are_left_alone():
    assert not chain([VOCABULARY], [b"a ", b"b", "à".encode(), b"\xff"]).info.warnings
    assert transformed(["strip"], ["à", " a b\n", b" \xff "]).tolist() == ["à".encode(), b"a b", b"\xff"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"hash_strings": 20_001}, "one_hot"], "20,001 wide"),
        ([{"hash_strings": 20_001}, "stack", "deduplicate_tensor_per_row", "multi_hot"], "20,001 wide"),
        ([{"hash_strings": 20_000}, {"pad": 3}, "one_hot"], "20,001 wide"),
        ([{"hash_strings": 5}, {"pad": {"length": 3, "value": 20_000}}, "one_hot"], "20,001 wide"),
        ([{"bucketize": 20_000}, "one_hot"], "20,001 wide"),
        ([{VOCABULARY: {"num_oov_buckets": 20_000}}, "one_hot"], "20,001 wide"),
        ([{VOCABULARY: {"default_value": 20_000}}, "one_hot"], "20,001 wide"),
        ([{"apply_vocabulary": "v.txt"}, "one_hot"], "20,001 wide"),
        ([{"hash_strings": 2**31 - 1}, "stack", "tfidf"], "limit is 10,000,000"),
        ([{"pad": 2**31 - 1}], "at most 10,000,000"),
        ([{VOCABULARY: {"default_value": 2**63}}], "default_value"),
        ([{VOCABULARY: {"reserved_tokens": ["a", "a"]}}], "twice"),
        ([{VOCABULARY: {"reserved_tokens": ["a\nb"]}}], "line break"),
        ([{"apply_buckets": [10**40]}], "bucket_boundaries"),
        ([{"cast": "string"}, "split", {"ngrams": [1, 2**30]}], "ngram_range"),
    ],
)
def test_check_refuses_what_would_fail_in_the_job(steps, message, capsys):
    Path("v.txt").write_text("\n".join(map(str, range(20_001))))
    assert message in refusal(capsys, {"from": "n", "steps": steps})


def test_adjusted_mutual_information_refuses_negative_weights():
    step = {VOCABULARY: {"weights": "w", "labels": "k", "use_adjusted_mutual_info": True}}
    with pytest.raises(tftflow.TftflowError, match="negative `weights`"):
        chain([step], list("abac"), w=[1, -3, 2, 1], k=[0, 1, 1, 0])


def test_a_tiny_epsilon_takes_no_more_memory_than_there_is():
    assert transformed([{"bucketize": {"num_buckets": 2, "epsilon": 1e-12}}], [1, 2, 3, 4]).tolist() == [0, 0, 1, 1]


@pytest.mark.job
def test_missing_items_of_a_list_keep_their_place_in_the_job_and_in_serving():
    rows = [{"tags": ["a", "", "b"], "x": [1.0, NAN, 3.0]}, {"tags": [""], "x": [NAN]}, {"tags": ["b"], "x": [2.0]}]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    features = {
        "tags": [{VOCABULARY: {"num_oov_buckets": 1}}],
        "first": {"from": "tags", "steps": [{"pad": 2}]},
        "common": {"from": "tags", "steps": [{"fill": {"value": "c"}}, "count_encode"]},
        "x": ["scale_to_0_1"],
    }
    expected = {
        "tags": [[1, 2, 0], [], [0]],
        "first": [[b"a", b""], [b"", b""], [b"b", b""]],
        "common": [[1, 2, 2], [2], [2]],
        "x": [[0, 0.5, 1], [], [0.5]],
    }
    assert run_job(job("", input={"files": "in.parquet"}, features=features)) == 0
    out = tftflow.load("o")
    out.export(echo, "served")
    _, examples, columns = request_for(out, "served", rows)
    signatures = tf.saved_model.load("served").signatures
    answers = signatures["serving_default"](examples=tf.constant(examples)), signatures["serving_raw"](**columns)
    for name, values in expected.items():
        assert [row[name] for row in read_examples("o")] == values
        for found in [out.transform(rows)[name], *(echoed_rows(answer, name) for answer in answers)]:
            assert [list(row) for row in found] == values


@pytest.mark.job
@pytest.mark.parametrize("module", ["keras", "tf_keras"])
def test_keras_sees_no_padding_in_a_list_of_ids(module):
    keras = pytest.importorskip(module)
    assert (
        run_job(job("text,y\na b c,1\nb,2\na a,3\n", features={"text": ["split", VOCABULARY]}, label_columns=["y"]))
        == 0
    )
    out = tftflow.load("o")
    inputs = out.keras_inputs(keras)
    weights = keras.initializers.Constant([[1.0], [10.0], [100.0]])
    embedded = keras.layers.Embedding(3, 1, embeddings_initializer=weights)(inputs["text"])
    model = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(embedded))
    model.compile(keras.optimizers.SGD(0.0), "mae")
    assert model.fit(out.dataset(), verbose=0).history["loss"] == pytest.approx([(36 + 8 + 2) / 3])
    out.export(model, "served")
    served = tf.saved_model.load("served").signatures["serving_raw"](text=tf.constant(["a b c", "b"]))
    assert_allclose(served["output_0"], [[37], [10]])
