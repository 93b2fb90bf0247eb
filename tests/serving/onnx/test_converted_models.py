"""ONNX models as other converters write them, served and scored, against the trained model's own answers."""

import contextlib
from pathlib import Path

import catboost
import numpy as np
import onnx
import onnx.parser
import pandas as pd
import pytest
import skl2onnx
import tensorflow as tf
from sklearn import ensemble, impute, linear_model, pipeline

from jobs import finished, job
from onnx_support import answer
from tftflow.cli.main import main
from tftflow.errors import TftflowError
from tftflow.output.manifest import Feature
from tftflow.serving.model_outputs import by_row

pytestmark = pytest.mark.usefixtures("own_folder")

DRAW = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "X": DRAW.normal(size=90).round(3),
        "size": np.where(DRAW.random(90) < 0.3, np.nan, DRAW.lognormal(size=90).round(2)),
        "city": DRAW.choice(["Oslo", "Rome", "Åre"], 90),
        "sold": DRAW.choice(["low", "mid", "high"], 90),
    }
)
REQUESTS = ROWS.replace({np.nan: None}).to_dict("records")
WHOLE = ["city", "X"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One feature has the name that skl2onnx gives to a matrix."""
    features = {"X": ["scale_to_z_score"], "size": ["keep_missing"], "city": ["compute_and_apply_vocabulary"]}
    with contextlib.chdir(tmp_path_factory.mktemp("converted")):
        return finished(job(ROWS.to_csv(index=False), label_columns=["sold"], features=features))


def parsed(graph, functions=""):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "own": 1]> {graph} {functions}')


def scored(rows):
    rows.drop(columns="sold").to_csv("new.csv", index=False)
    return finished("--input=new.csv", "--model=export").to_pandas()


@pytest.mark.job
@pytest.mark.parametrize(
    ("model", "options", "output"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=5), None, "output_probability"),
        (ensemble.GradientBoostingClassifier(n_estimators=5), {"zipmap": False}, "probabilities"),
        (linear_model.LogisticRegression(), None, "output_probability"),
        (ensemble.GradientBoostingRegressor(n_estimators=5), None, "variable"),
    ],
)
def test_a_model_that_was_converted_on_float64_rows(out, model, options, output):
    X, y, _ = out.matrix(features=WHOLE)
    assert X.values.dtype == np.float64 and list(X) == WHOLE
    model.fit(X.values, y)
    onnx.save(skl2onnx.to_onnx(model, X.values[:1], options=options), "model.onnx")
    assert main(["export", out.path, "export", "--model=model.onnx", "--features", *WHOLE]) == 0
    expected = model.predict_proba(X.values) if hasattr(model, "classes_") else model.predict(X.values)[:, None]
    np.testing.assert_allclose(answer("export", REQUESTS)[output], expected, atol=1e-5)


@pytest.mark.job
def test_a_forest_that_has_lost_the_routes_of_its_gaps_is_refused(out):
    X, y, _ = out.matrix()
    X = X.to_numpy(np.float32)
    forest = ensemble.RandomForestClassifier(5, random_state=0)
    with pytest.raises(TftflowError, match=r"keeps its gaps.*the fitted model itself"):
        out.export_onnx("export", skl2onnx.to_onnx(forest.fit(X, y), X[:1]))
    assert not Path("export").exists()

    filling = pipeline.make_pipeline(impute.SimpleImputer(), forest).fit(X, y)
    out.export_onnx("export", skl2onnx.to_onnx(filling, X[:1]))
    np.testing.assert_allclose(answer("export", REQUESTS)["output_probability"], filling.predict_proba(X), atol=1e-5)


@pytest.mark.job
def test_catboosts_probabilities_are_scored_in_the_order_of_its_classes(out):
    X = out.matrix().X
    settings = {"iterations": 5, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(class_names=["low", "mid", "high"], **settings).fit(X, ROWS["sold"])
    model.save_model("model.onnx", format="onnx")
    out.export_onnx("export", "model.onnx")
    scores = scored(ROWS)
    np.testing.assert_allclose(np.stack(scores["probabilities"]), model.predict_proba(X), atol=1e-5)
    assert scores["label"].tolist() == model.predict(X).ravel().tolist()


@pytest.mark.job
def test_a_model_with_local_functions_and_notes_of_its_source(out):
    twice = '<domain: "own", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }'
    model = parsed("m (float[n] X) => (float[n] p) { p = own.Twice(X) }", twice)
    model.graph.node[0].doc_string = 'File "/home/ann/secret.py", line 3'
    model.functions[0].node[0].metadata_props.add(key="stack_trace", value="/home/ann/secret.py")
    out.export_onnx("export", model)
    np.testing.assert_allclose(answer("export", REQUESTS)["p"], 2 * out.matrix().X["X"], 1e-6)
    assert not [file for file in Path("export").rglob("*.onnx") if b"secret" in file.read_bytes()]


@pytest.mark.job
def test_a_squeezed_score_keeps_its_rows(out):
    body = "W = Constant<value = float[2, 1] {1, 2}>() z = MatMul(x, W) score = Squeeze(z)"
    out.export_onnx("export", parsed(f"m (float[n, 2] x) => (float[n] score) {{ {body} }}"), features=WHOLE)
    expected = out.matrix(features=WHOLE).X.to_numpy() @ [1, 2]
    assert answer("export", REQUESTS[:1])["score"].shape == (1,)
    assert scored(ROWS[:1])["score"].tolist() == pytest.approx(expected[:1], 1e-6)


@pytest.mark.job
def test_an_output_that_is_not_each_rows_own_is_refused(out):
    X, y, _ = out.matrix(features=WHOLE)
    X = X.to_numpy(np.float32)
    forest = ensemble.RandomForestClassifier(3).fit(X, np.c_[y > 0, y > 1].astype(int))
    with pytest.raises(TftflowError, match=r"'probabilities' has the shape \[2, 2, 2\] for 2 rows and \[2, 3, 2\]"):
        out.export_onnx("export", skl2onnx.to_onnx(forest, X[:1], options={"zipmap": False}), features=WHOLE)
    centring = parsed("m (float[n] X) => (float[n] p) { mean = ReduceMean(X) p = Sub(X, mean) }")
    with pytest.raises(TftflowError, match=r"'p' is \[0\.\] for a row alone"):
        out.export_onnx("export", centring)
    assert not Path("export").exists()


@pytest.mark.job
def test_features_must_agree_with_a_model_that_names_its_inputs(out):
    model = parsed("m (float[n] X, float[n] size) => (float[n] p) { p = Add(X, size) }")
    with pytest.raises(TftflowError, match="names its own features, 'X', 'size'"):
        out.export_onnx("export", model, features=WHOLE)
    out.export_onnx("export", features=WHOLE)
    assert list(answer("export", REQUESTS)) == ["city_out", "X_out"]


@pytest.mark.job
def test_a_savedmodel_has_the_rows_first_too(out):
    def swapped(features):
        return tf.stack([features["X"], -features["X"]])

    for model in (
        swapped,
        lambda features: tf.squeeze(swapped(features)),
        lambda features: tf.reduce_sum(features["X"]),
    ):
        with pytest.raises(TftflowError, match="its first axis is not the rows"):
            out.export(model, "export")
    out.export(lambda features: {"score": tf.squeeze(2 * features["X"][:, None])}, "export", features=["X"])
    served = tf.saved_model.load("export").signatures["serving_raw"](X=tf.constant(ROWS["X"][:1], tf.float32))
    expected = pytest.approx([2 * out.matrix().X["X"][0]], 1e-6)
    assert served["score"].numpy().tolist() == expected and scored(ROWS[:1])["score"].tolist() == expected


def test_a_job_takes_an_output_only_in_the_shape_that_its_export_recorded():
    def output(*shape):
        return Feature(dtype="float32", shape=list(shape), tensor="dense", role="prediction", safe_name="")

    assert by_row("p", tf.constant(0.5), 1, output()).numpy().tolist() == [0.5]
    assert by_row("p", tf.constant([0.25, 0.75]), 1, output(2)).numpy().tolist() == [[0.25, 0.75]]
    with pytest.raises(TftflowError, match=r"'p' has the shape \(2, 2, 2\) for 2 rows"):
        by_row("p", tf.zeros([2, 2, 2]), 2, output(1, 2))  # as 0.3.0 recorded a forest for two labels
