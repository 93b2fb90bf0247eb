"""Whole exports: the file's answers against the job's rows."""

import json
import math
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper

import tftflow
from jobs import finished, job
from onnx_support import answer, classifier
from serving_support import flat
from support import ROOT, run_job
from tftflow.cli.main import main
from tftflow.errors import TftflowError
from tftflow.features.steps import STEPS
from tftflow.serving.onnx.feature_graph import check_convertible
from tftflow.serving.onnx.rules import RULES

pytestmark = [
    pytest.mark.job,
    pytest.mark.usefixtures("own_folder"),
    pytest.mark.filterwarnings("ignore:A feature hashes"),
]

DOCS = runpy.run_path(str(ROOT / "scripts/step_reference.py"))
VOCABULARY = "compute_and_apply_vocabulary"
BY_SHOP = {"key": "shop"}
STATISTICS = ("count", "sum", "mean", "min", "max", "std", "distinct", "last")
# Each is a source, and steps of which the last is the one on trial.
CHAINS = {
    "filled": ("x", {"fill": "median"}),
    "gap": ("tags", "is_missing"),
    "kept_gap": ("x", "keep_missing"),
    **{name: ("x", name) for name in ("log", "log1p", "sqrt", "abs", "scale_robust", "scale_max_abs")},
    **{name: ("x", name) for name in ("scale_to_z_score", "scale_to_0_1", "scale_by_min_max", "scale_to_gaussian")},
    **{name: ("x", {name: BY_SHOP}) for name in STEPS if name.startswith("scale") and name.endswith("_per_key")},
    "float_as_text": ("x", {"cast": "string"}),
    "whole": ("x", {"cast": "int"}),
    "clipped": ("x", {"clip": {"quantiles": [0.1, 0.9]}}),
    "bucket": ("x", "log", {"bucketize": 5}),
    "own_bucket": ("x", {"bucketize_per_key": {"num_buckets": 3, "key": "n"}}),
    "given_bucket": ("n", {"apply_buckets": [0, 2]}),
    "between": ("x", {"apply_buckets_with_interpolation": [0, 5, 20]}),
    "id": ("shop", {VOCABULARY: {"num_oov_buckets": 1}}),
    "number_id": ("n", VOCABULARY),
    "same_id": ("tags", {"apply_vocabulary": {"feature": "id"}}),
    "hashed": ("shop", {"hash_strings": 97}),
    "hot": ("shop", VOCABULARY, "one_hot"),
    "many_hot": ("tags", VOCABULARY, "multi_hot"),
    "frequency": ("shop", "count_encode"),
    "lower": ("note", "lower"),
    "strip": ("note", "strip"),
    "rewritten": ("note", {"regex_replace": {"pattern": r"(\pL)\d", "rewrite": r"<\1>"}}),
    "words": ("note", "split"),
    "word_count": ("tags", "word_count"),
    "terms": ("tags", VOCABULARY, "tfidf"),
    "once": ("tags", "deduplicate_tensor_per_row"),
    "vector": (["x", "n"], "stack"),
    "crossed": (["shop", "x", "n"], "cross"),
    "ratio": (["x", "n"], "ratio"),
    "difference": (["x", "n"], "difference"),
    "projected": (["x", "n"], {"pca": 1}),
    "usual": ("x", {"aggregate": {"key": ["shop", "n"]}}),
    "by_price": ("n", {"aggregate": {"key": "x", "statistic": "count"}}),
    "risk": ("shop", {"target_encode": {"label": "y"}}),
    "day": ("at", {"date_part": {"part": "day", "time_zone": "Europe/Paris"}}),
    "hour": ("at", {"date_part": {"part": "hour", "cyclic": True}}),
    "padded": ("tags", VOCABULARY, {"pad": {"length": 2, "side": "left", "keep": "last"}}),
    "own": ("n", {"python": "steps.py:twice"}),
    "region": ("shops.region", VOCABULARY),
    "opened": ("years", "abs"),
    **{f"past_{one}": ("past.x", {"window": {"within": "9d", "statistic": one}}) for one in STATISTICS},
    "idle": ("past.at", {"window": {"last": 1, "statistic": "age"}}),
    "recent": ("past.shop", {"window": {"last": 3}}),
    "settled": ("late.x", {"window": {"last": 2, "statistic": "sum"}}),
}
OTHERS = {  # which hang on a parameter or on the input, or are refused
    "number": ("note", {"cast": "float"}),
    "whole_number": ("note", {"cast": "int"}),
    "limited": ("n", {"clip": {"min": 0, "max": 1_000_000}}),
    **{
        f"past_n_{statistic}": ("past.n", {"window": {"last": 3, "statistic": statistic}})
        for statistic in ("min", "max", "sum")
    },
    "oov": ("shop", {VOCABULARY: {"num_oov_buckets": 3}}),
    "parts": ("note", {"split": " "}),
    "centres": (["x", "n"], {"scale_to_0_1_per_key": BY_SHOP}, {"clip": {"max": 0.5}}, "stack"),
}
REFUSED = {
    "salted": ("shop", {"hash_strings": {"hash_buckets": 9, "key": [1, 2]}}),
    "pairs": ("tags", {"ngrams": {"ngram_range": [1, 2]}}),
    "bag": ("tags", {"bag_of_words": {"ngram_range": [1, 2]}}),
    "picture": ("nothing", {"decode_image": {"height": 2, "width": 2}}),
}


UNSCALED = {
    *("log", "log1p", "sqrt", "abs", "whole", "clipped", "vector", "ratio", "difference", "projected", "usual", "own"),
    *("opened", "past_mean", "past_min", "past_max", "past_std", "past_last", "idle", "number", "whole_number"),
    *("limited", "past_n_min", "past_n_max", "picture", "n"),
}


def features(chains):
    """Those that leave numbers unscaled must say what a gap is."""
    return {
        name: {"from": source, "steps": [*steps, {"fill": 0}] if name in UNSCALED else steps}
        for name, (source, *steps) in chains.items()
    }


def step_of(chain):
    return chain[-1] if isinstance(chain[-1], str) else next(iter(chain[-1]))


def made_up(count):
    """The last third, the eval split, has tokens and keys that the fit never saw."""
    draw, rows = np.random.default_rng(0), []
    for number in range(count):
        new, at = ["new"] * (3 * number >= 2 * count), 1_700_000_000 + 86_400 * int(draw.integers(40))
        row = {
            "x": round(float(draw.lognormal(1)) - 0.5, 1),
            "n": int(draw.integers(-1, 3 + len(new))),
            "shop": str(draw.choice(["north", "south side", "é/ø", *new])),
            "tags": [str(one) for one in draw.choice(["north", "b", "c", *new], number % 4)],
            "note": str(draw.choice([" Größe a1 ", "ΟΔΟΣ  b2", "-3.9", "1e3"])),
        }
        row = {name: None if draw.random() < 0.12 else value for name, value in row.items()}
        rest = {"row": number, "card": number % 5, "at": at, "known": at + 86_400 * (number % 4), "nothing": None}
        rows.append(
            row | rest | {"y": int(draw.random() < 0.3 + 0.1 * (row["n"] or 0)), "fold": "eval" if new else "train"}
        )
    return rows


ROWS = made_up(150)
LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS)
HARD_VALUES = {
    "x": [-0.0, 0.0, 1e-40, -1e-40, 1e-310, -5e-324, 2.0**31, 2.0**53, 1e30, -1e30, math.nan, math.inf, -math.inf],
    "n": [9, 2**31, 3 * 10**9, -3 * 10**9, 2**32 + 5, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63) + 1],
    "shop": ["", " north", "é/ø", "😀", "x" * 5000],
    "tags": [[], ["é", "😀", "é"], ["north"] * 300, ["y" * 5000]],
    "note": ["", "\xa0\t2.5\u2003", "2e308", "-0.0", "9223372036854775807", "3000000000.5", "Σ ΑΣ İ " * 900],
}
# Rows of the eval split, each with a hard value in every column. A few share a card, and so a history.
HARD_ROWS = [
    ROWS[-1 - number]
    | {name: values[number % len(values)] for name, values in HARD_VALUES.items()}
    | {"row": len(ROWS) + number, "card": 5 + number % 7}
    for number in range(39)
]
BASE = {
    "input": {"types": {"at": "timestamp", "known": "timestamp", "nothing": "string", "note": "string"}},
    "splits": {"column": "fold", "names": ["train", "eval"]},
    "label_columns": ["y"],
    "other_columns": "drop",
}
SMALL = BASE | {"features": features({"x": CHAINS["filled"], "hot": CHAINS["hot"], "n": ("n", "abs")})}


def config_of(chains):
    """Also writes the files that it names."""
    Path("steps.py").write_text("def twice(x):\n    return x * 2\n")
    Path("shops.csv").write_text("shop,region,since\nnorth,up,1999\né/ø,,2001\nnew,down,\n")
    past = {"by": "card", "time": "at", "order_by": "row"}
    return BASE | {
        "lookups": {"shops": {"files": "shops.csv", "on": "shop"}},
        "columns": {"years": "IF(x > 2, EXTRACT(YEAR FROM `at`) - shops.since, NULL)"},
        "history": {"past": past, "late": past | {"known_at": "known"}},
        "features": features(chains),
    }


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("whole"))
        config = config_of(CHAINS | OTHERS)
        return finished(job(LINES + "".join(f"{json.dumps(row)}\n" for row in HARD_ROWS), **config))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("small"))
        return finished(job(LINES, **SMALL))


@pytest.fixture(scope="module")
def whole_export(whole, tmp_path_factory):
    export = tmp_path_factory.mktemp("exports") / "whole"
    with pytest.warns(UserWarning, match="needs onnxruntime-extensions"):
        whole.export_onnx(export)
    onnx.checker.check_model(export / "model.onnx")
    return export


def test_every_step_gives_the_jobs_values(whole, whole_export, runtime):
    assert {*map(step_of, (CHAINS | REFUSED).values())} == set(STEPS)
    rows = ROWS + HARD_ROWS
    requests = [
        {
            safe: [event[name[5:]] for event in rows if event["card"] == row["card"]] if "." in name else row[name]
            for name, safe in whole.manifest.input_names.items()
        }
        for row in rows[100:]
    ]
    found, written = answer(whole_export, requests, runtime), whole.to_pandas("eval")
    assert len(found) == len(written.columns) - 1
    for name, values in found.items():
        for ours, theirs in zip(values, written[name], strict=True):
            ours, theirs = flat(ours), [one.encode() if isinstance(one, str) else one for one in flat(theirs)]
            assert all(one in (b"", -(2**63)) or one != one for one in ours[len(theirs) :]), name
            expected = pytest.approx(theirs, 1e-6, 1e-7, nan_ok=True) if values.dtype.kind == "f" else theirs
            assert ours[: len(theirs)] == expected, name


def test_the_reference_says_which_steps_need_the_extensions(whole):
    graph = whole._transformer.fn
    needing = [name for name, chain in CHAINS.items() if step_of(chain) in DOCS["NEED_EXTENSIONS"]]
    needing += ["whole_number", "oov"]
    others = [name for name in CHAINS | OTHERS if name not in needing and name in graph.sources]
    assert not check_convertible(graph, {name: whole.features[name] for name in others})
    assert [name for name in needing if not check_convertible(graph, {name: whole.features[name]})] == []


def test_features_that_cannot_be_converted_are_refused_by_name(capsys):
    assert {*map(step_of, REFUSED.values())} == {*DOCS["NOT_IN_ONNX"], "hash_strings"}
    flag = job(LINES, **BASE, features=features(REFUSED | {"fine": CHAINS["filled"]}))
    assert main(["check", flag, "--export=onnx"]) == 2
    before = capsys.readouterr().err
    with pytest.raises(TftflowError) as refusal:
        finished(flag).export_onnx("export")
    for message in (before, str(refusal.value)):
        assert all(f"'{name}' ({step_of(chain)}" in message for name, chain in REFUSED.items()), message
        assert "StringToHashBucketStrong" in message and "fine" not in message
    assert not Path("export").exists()


@pytest.mark.slow
def test_the_click_module_converts_unchanged(capsys):
    from benchmarks.datasets import clicks_csv

    source = clicks_csv(Path.cwd(), 300)
    flags = f"--input={source}", f"--module_file={ROOT}/benchmarks/jobs/clicks_module.py", "--label_columns=label"
    assert main(["check", *flags, "--export=onnx"]) == 0
    assert "Every feature can be exported to ONNX.\n" in capsys.readouterr().out
    out = finished(*flags)
    assert main(["export", "o", "export", "--format=onnx"]) == 0
    rows = pd.read_csv(source, dtype_backend="numpy_nullable").to_dict("records")
    written = out.to_pandas()
    for name, values in answer("export", rows).items():
        np.testing.assert_allclose(flat(values), flat(list(written[name.removesuffix("_out")])), 1e-5, 1e-6)


@pytest.mark.parametrize("opset", [13, 21])
def test_a_model_that_takes_the_matrix(small, opset):
    X, y, _ = small.matrix("train")
    model, proto = classifier(X, y, target_opset=opset)
    onnx.save(proto, "trees.onnx")
    assert main(["export", small.path, "export", "--model=trees.onnx"]) == 0
    found = answer("export", ROWS[100:])
    expected = model.predict_proba(small.matrix("eval").X.to_numpy(np.float32))
    np.testing.assert_allclose(found["output_probability"], expected, atol=1e-6)
    assert found["output_label"].tolist() == expected.argmax(1).tolist()


def summing(**inputs):
    """A model whose output, x, is the sum of all that a row has."""
    sums = [helper.make_node("Einsum", [f"{name} f"], [f"{name} s"], equation="ij->i") for name in inputs]
    casts = [helper.make_node("Cast", [name], [f"{name} f"], to=TensorProto.FLOAT) for name in inputs]
    nodes = [*casts, *sums, helper.make_node("Sum", [f"{name} s" for name in inputs], ["x"])]
    described = [helper.make_tensor_value_info(name, *one) for name, one in inputs.items()]
    graph = helper.make_graph(nodes, "sum", described, [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_a_model_that_takes_features_by_name_needs_only_their_columns(small):
    small.export_onnx("export", summing(n=(TensorProto.INT32, [None, 1]), hot=(TensorProto.DOUBLE, [None, 3])))
    written = small.to_pandas("eval")
    found = answer("export", [{"n": row["n"], "shop": row["shop"]} for row in ROWS[100:]])
    assert found["x"].tolist() == (written["n"] + written["hot"].map(sum)).tolist()


def test_an_output_gives_way_to_an_input_of_its_name(small):
    small.export_onnx("features")
    assert list(answer("features", ROWS[:2])) == ["x_out", "hot", "n_out"]
    small.export_onnx("model", summing(X=(TensorProto.FLOAT, [None, 5])))
    assert list(answer("model", ROWS[:2])) == ["x_out"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (summing(X=(TensorProto.FLOAT, [None, 4])), r"takes the shape \[4\] for each row, and would get \[5\]"),
        (summing(X=(TensorProto.INT64, [None, 5])), "takes int64, and would get float32 and int64"),
        (summing(X=(TensorProto.FLOAT, [1, 5])), "takes exactly 1 rows"),
        (
            summing(n=(TensorProto.FLOAT, [None, 1]), hott=(TensorProto.FLOAT, [None, 3])),
            "'hott' is not a feature.*'hot'",
        ),
        (summing(y=(TensorProto.FLOAT, [None, 1])), "'y' is not for models: it is a label"),
        (summing(n=(TensorProto.STRING, [None, 1])), "takes string, and would get int64"),
        (__file__, "is no whole ONNX model"),
        ("absent.onnx", "absent.onnx"),
        (object(), "Convert it first"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(small, model, message):
    with pytest.raises(TftflowError, match=message):
        small.export_onnx("export", model)
    assert not Path("export").exists()


def test_a_graph_that_differs_is_not_written(small, monkeypatch):
    monkeypatch.setitem(RULES, "Abs", lambda op, x: x)
    with pytest.raises(
        TftflowError, match=r"'n' is -1 in ONNX, and 1 in TensorFlow, for .*'n': -1.*nothing was written"
    ):
        small.export_onnx("export")
    assert not Path("export").exists()


def test_without_the_libraries_the_extra_is_named(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(TftflowError, match=r"tftflow\[onnx\]"):
        small.export_onnx("export")


def test_a_fit_without_statistics_is_tried_on_usual_values():
    assert run_job(job(LINES, **SMALL), "--output=o", "--statistics=false") == 0
    tftflow.load("o").export_onnx("export")
    assert answer("export", ROWS[:100])["n_out"].tolist() == [abs(row["n"] or 0) for row in ROWS[:100]]
