"""Fitted scikit-learn, XGBoost and LightGBM models, from `matrix` to a served prediction, against their own answers."""

import contextlib
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    base,
    calibration,
    cluster,
    compose,
    ensemble,
    impute,
    linear_model,
    model_selection,
    multiclass,
    naive_bayes,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)

from jobs import finished, job
from onnx_support import answer
from tftflow.errors import TftflowError
from tftflow.output.manifest import Feature
from tftflow.serving.onnx.estimators import converters
from tftflow.serving.onnx.estimators.agreement import converted_and_tried
from tftflow.serving.onnx.estimators.estimator import Estimator
from tftflow.serving.onnx.models import LoadedModel

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def made_up(count, seed):
    """`late` has gaps only in new rows. `second` is an int that float32 cannot hold, and `near` adjacent floats."""
    draw = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "net price": draw.normal(size=count).astype("f"),
            "gappy": np.where(draw.random(count) < 0.25, np.nan, draw.normal(size=count)).astype("f"),
            "late": np.where(draw.random(count) < 0.2 * seed, np.nan, draw.normal(size=count)).astype("f"),
            "shop": draw.integers(0, 9, count),
            "second": 1_700_000_001 + draw.integers(0, 40, count),
            "near": (2**24 - 1 - draw.integers(0, 4, count)).astype("f"),
        }
    )
    signal = X["net price"] + X.gappy.fillna(2) + X.late.fillna(0) + X.shop % 3 + X.second % 4 - X.near % 2
    return X, (signal + draw.normal(size=count)).to_numpy()


(X, TARGET), (NEW, _) = made_up(600, 0), made_up(400, 1)
FEATURES = {name: Feature(dtype=str(X[name].dtype), shape=[], tensor="dense", safe_name="") for name in X}
THREE = np.digitize(TARGET, np.quantile(TARGET, [0.3, 0.7]))
LABELS = {
    "two": (np.quantile(TARGET, 0.7) < TARGET).astype(int),
    "three": THREE,
    "text": np.array(["low", "é mid", "high"])[THREE],
    "bool": TARGET > 2,
    "number": TARGET,
    "count": np.exp(TARGET / 4),
    "numbers": np.column_stack([TARGET, -TARGET]),
}
ALL, WHOLE = list(X), ["shop", "net price"]
WITH_GAPS = [*WHOLE, "gappy", "late"]
SMALL = {"n_estimators": 8, "random_state": 0}
LIGHT = SMALL | {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}
EXTREME = SMALL | {"n_jobs": 1, "max_depth": 4}


def imputing(model):
    return pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), model)


def by_column(model):
    parts = [("hot", preprocessing.OneHotEncoder(), ["shop"]), ("filled", impute.SimpleImputer(), ["gappy", "late"])]
    return pipeline.make_pipeline(compose.ColumnTransformer(parts, remainder="passthrough", sparse_threshold=0), model)


CLASSIFIERS = [
    (tree.DecisionTreeClassifier(max_depth=6), ALL),
    (ensemble.RandomForestClassifier(**SMALL), ALL),
    (ensemble.ExtraTreesClassifier(**SMALL), ALL),
    (ensemble.GradientBoostingClassifier(**SMALL), [*WHOLE, "second", "near"]),
    (ensemble.HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5), ALL),
    (linear_model.LogisticRegression(), WHOLE),
    (naive_bayes.GaussianNB(), WHOLE),
    (neural_network.MLPClassifier([8], max_iter=20, random_state=0), WHOLE),
    (imputing(linear_model.LogisticRegression()), WITH_GAPS),
    (imputing(ensemble.RandomForestClassifier(**SMALL)), WITH_GAPS),
    (ensemble.BaggingClassifier(**SMALL), WITH_GAPS),
    (multiclass.OneVsRestClassifier(ensemble.RandomForestClassifier(**SMALL)), WITH_GAPS),
    (calibration.CalibratedClassifierCV(ensemble.RandomForestClassifier(**SMALL), cv=2), WITH_GAPS),
    (by_column(lightgbm.LGBMClassifier(**LIGHT)), WITH_GAPS),
    (model_selection.GridSearchCV(ensemble.RandomForestClassifier(**SMALL), {"max_depth": [2, 5]}, cv=2), ALL),
    (lightgbm.LGBMClassifier(**LIGHT), ALL),
    (lightgbm.LGBMClassifier(**LIGHT, boosting_type="dart"), ALL),
    (xgboost.XGBClassifier(**EXTREME), ALL),
    (xgboost.XGBRFClassifier(**EXTREME), ALL),
]
REGRESSORS = [
    (ensemble.RandomForestRegressor(**SMALL), ALL, "numbers"),
    (ensemble.HistGradientBoostingRegressor(max_iter=8), ALL, "number"),
    (ensemble.HistGradientBoostingRegressor(max_iter=8, loss="poisson"), ALL, "count"),
    (imputing(xgboost.XGBRegressor(**EXTREME)), WITH_GAPS, "number"),
    (linear_model.Ridge(), [*WHOLE, "second"], "number"),
    (lightgbm.LGBMRegressor(**LIGHT), ALL, "number"),
    (lightgbm.LGBMRegressor(**LIGHT, objective="poisson"), ALL, "count"),
    (xgboost.XGBRegressor(**EXTREME), ALL, "number"),
    (xgboost.XGBRegressor(**EXTREME), ALL, "numbers"),
    (xgboost.XGBRegressor(**EXTREME, objective="count:poisson"), ALL, "count"),
]


def model_name(value):
    return type(value).__name__ if hasattr(value, "fit") else value if isinstance(value, str) else ""


def served(model, rows=NEW, chosen=None, runtime=LoadedModel):
    """The converted model's answers to rows that its trial has not seen."""
    estimator = Estimator(model, FEATURES, chosen)
    proto = converted_and_tried(estimator, X[estimator.matrix_columns], ["gappy", "late"], last_bits_may_differ=False)
    onnx.checker.check_model(proto)
    return runtime(proto)({proto.graph.input[0].name: rows[estimator.matrix_columns].to_numpy(float)})


def assert_classifies_alike(found, model, rows):
    assert list(found) == ["label", "probabilities"]
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(rows), atol=1e-5)
    labels = [label.decode() if isinstance(label, bytes) else label for label in found["label"].tolist()]
    assert labels == model.predict(rows).tolist()


@pytest.mark.parametrize("label", ["two", "three", "text"])
@pytest.mark.parametrize(("model", "columns"), CLASSIFIERS, ids=model_name)
def test_a_classifier_gives_its_own_probabilities(model, columns, label, runtime):
    takes_only_ids = isinstance(model, xgboost.XGBModel)
    model = base.clone(model).fit(X[columns], LABELS["bool" if takes_only_ids and label == "text" else label])
    assert_classifies_alike(served(model, runtime=runtime), model, NEW[columns])


@pytest.mark.parametrize(("model", "columns", "label"), REGRESSORS, ids=model_name)
def test_a_regressor_gives_its_own_predictions(model, columns, label, runtime):
    found = served(model.fit(X[columns], LABELS[label]), runtime=runtime)
    assert list(found) == ["prediction"]
    np.testing.assert_allclose(found["prediction"], model.predict(NEW[columns]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("label", ["two", "three"])
def test_models_that_stopped_early_use_only_their_best_trees(label):
    noise = {"eval_set": [(X, np.roll(LABELS[label], 1))]}
    extreme = xgboost.XGBClassifier(**EXTREME, early_stopping_rounds=3).fit(X, LABELS[label], verbose=False, **noise)
    with warnings.catch_warnings(action="ignore"):
        stop = [lightgbm.early_stopping(3, verbose=False)]
        light = lightgbm.LGBMClassifier(**LIGHT).fit(X, LABELS[label], callbacks=stop, **noise)
    assert extreme.best_iteration < 4 and light.best_iteration_ < 4
    for model in (extreme, light):
        assert_classifies_alike(served(model), model, NEW)


def test_other_ways_to_fit_a_booster():
    softmax = xgboost.XGBClassifier(**EXTREME, objective="multi:softmax").fit(X, THREE)
    categorical = lightgbm.LGBMClassifier(**LIGHT, min_data_per_group=5).fit(X, THREE, categorical_feature=["shop"])
    assert "||" in str(categorical.booster_.dump_model())
    unseen = NEW.assign(shop=NEW.shop.replace({1: -1, 2: 77}))
    for model in (softmax, categorical):
        assert_classifies_alike(served(model, unseen), model, unseen)

    extreme = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X, LABELS["two"]), 5)
    np.testing.assert_allclose(served(extreme)["probabilities"][:, 1], extreme.predict(xgboost.DMatrix(NEW)), atol=1e-5)
    light = lightgbm.train({"objective": "multiclass", "num_class": 3, "verbose": -1}, lightgbm.Dataset(X, THREE), 5)
    np.testing.assert_allclose(served(light)["probabilities"], light.predict(NEW), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "output"),
    [(svm.LinearSVC(), "label"), (svm.SVC(), "label"), (cluster.KMeans(3, random_state=0), "prediction")],
    ids=model_name,
)
def test_a_model_without_probabilities_gives_none(model, output):
    found = served(model.fit(X[WHOLE], THREE))
    assert list(found) == [output] and found[output].tolist() == model.predict(NEW[WHOLE]).tolist()


@pytest.mark.parametrize("model", [lightgbm.LGBMClassifier(**LIGHT), xgboost.XGBClassifier(**EXTREME)], ids=model_name)
def test_a_model_without_names_takes_the_order_of_features(model):
    model.fit(X[WITH_GAPS].to_numpy(), THREE)
    with warnings.catch_warnings(action="ignore"):
        assert_classifies_alike(served(model, chosen=WITH_GAPS), model, NEW[WITH_GAPS].to_numpy())
    with pytest.raises(TftflowError, match=r"takes 4 columns and does not know their names.*has 6.*`features=`"):
        served(model)


def test_a_gap_that_the_model_cannot_take_fails_the_request():
    model = ensemble.GradientBoostingClassifier(**SMALL).fit(X[["shop", "late"]], THREE)
    assert_classifies_alike(served(model, NEW.dropna()), model, NEW.dropna()[["shop", "late"]])
    with pytest.raises(TftflowError, match="GradientBoostingClassifier cannot take a missing value of 'late'"):
        served(model)


@pytest.mark.parametrize("towards", [-np.inf, np.inf])
def test_the_last_bit_of_a_rounded_feature_turns_no_tree(towards):
    rows = X[WHOLE].assign(**{"net price": (X["net price"] * 9).round() / 7})
    model = xgboost.XGBClassifier(**EXTREME).fit(rows, THREE)
    proto = converted_and_tried(Estimator(model, FEATURES, None), rows, [], last_bits_may_differ=True)
    rounded = rows.assign(**{"net price": np.nextafter(rows["net price"], np.float32(towards))})
    assert towards > 0 or (model.predict_proba(rounded) != model.predict_proba(rows)).any()
    assert_classifies_alike(LoadedModel(proto)({proto.graph.input[0].name: rounded.to_numpy(float)}), model, rows)


def test_a_conversion_that_disagrees_is_refused(monkeypatch):
    monkeypatch.setattr(converters, "_restore_routes", lambda model, trees: None)  # as skl2onnx leaves a forest
    with pytest.raises(TftflowError, match=r"gives other answers for \d+ of 1,600 rows.*nan.*its probabilities"):
        served(ensemble.RandomForestClassifier(**SMALL).fit(X, THREE))


@pytest.mark.parametrize(
    ("fitted", "message"),
    [
        (linear_model.LogisticRegression, "is not fitted"),
        (lambda: xgboost.XGBClassifier(), "is not fitted"),
        (lambda: lightgbm.LGBMClassifier(), "is not fitted"),
        (lambda: preprocessing.StandardScaler().fit(X), "and not a StandardScaler"),
        (lambda: tree.DecisionTreeClassifier().fit(X.assign(own=1), THREE), "column 'own', which the matrix does not"),
        (lambda: tree.DecisionTreeClassifier().fit(X, np.c_[THREE, THREE]), "a classifier for each label"),
        (lambda: xgboost.XGBClassifier(**EXTREME).fit(X, np.c_[THREE > 0, THREE > 1]), "a classifier for each label"),
        (lambda: xgboost.XGBClassifier(**EXTREME, missing=0).fit(X, THREE), "takes 0 for a gap"),
        (lambda: lightgbm.LGBMClassifier(**LIGHT).fit(X.astype({"shop": "category"}), THREE), "pandas categories"),
        (
            lambda: xgboost.XGBClassifier(**EXTREME, enable_categorical=True).fit(
                X.astype({"shop": "category"}), THREE
            ),
            "pandas categories",
        ),
        (
            lambda: pipeline.make_pipeline(preprocessing.FunctionTransformer(np.sin), svm.SVC()).fit(X[WHOLE], THREE),
            "Pipeline cannot be converted to ONNX",
        ),
        (
            lambda: pipeline.make_pipeline(preprocessing.OneHotEncoder(), xgboost.XGBRegressor(**EXTREME)).fit(
                X[["shop"]], THREE
            ),
            "`sparse_output=False`",
        ),
    ],
)
def test_a_model_that_cannot_be_served_is_refused(fitted, message):
    with pytest.raises(TftflowError, match=message):
        served(fitted())


def raw_rows(count):
    draw = np.random.default_rng(2)
    price = np.where(draw.random(count) < 0.2, np.nan, draw.lognormal(size=count).round(2))
    shop = draw.choice(["north", "south side", "é/ø"], count)
    note = [" ".join(draw.choice(["red", "green", "blue"], number % 4)) for number in range(count)]
    score = np.nan_to_num(price, nan=3) + (shop == "north") + np.char.count(note, "red") + draw.normal(size=count)
    size = np.array(["low", "mid", "high"])[np.digitize(score, [1.5, 3])]
    return pd.DataFrame(
        {"id": range(count), "net price": price, "shop": shop, "note": note, "tags": note, "size": size}
    )


RAW = raw_rows(300)
CONFIG = {
    "label_columns": ["size"],
    "keep": ["id"],
    "features": {
        "net price": ["log1p", "keep_missing"],
        "shop": ["compute_and_apply_vocabulary", "one_hot"],
        "shop_id": {"from": "shop", "steps": ["compute_and_apply_vocabulary"]},
        "note": [{"split": " "}, "compute_and_apply_vocabulary", "tfidf"],
        "tags": [{"split": " "}],  # which has no place in a matrix
    },
}
REQUESTS = RAW.rename(columns={"net price": "net_price"}).replace({np.nan: None}).to_dict("records")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("estimators")):
        return finished(job(RAW.to_csv(index=False), **CONFIG))


@pytest.mark.job
@pytest.mark.usefixtures("own_folder")
@pytest.mark.parametrize(
    "model",
    [ensemble.RandomForestClassifier(**SMALL), xgboost.XGBClassifier(**EXTREME), lightgbm.LGBMClassifier(**LIGHT)],
    ids=model_name,
)
def test_from_the_matrix_to_a_served_and_a_scored_prediction(out, model, runtime):
    X, y, weights = out.matrix("train", features=["note", "shop_id", "net price", "shop"])
    X = X.drop(columns="shop_1")
    model.fit(X, y if isinstance(model, xgboost.XGBModel) else out.inverse("size", y), sample_weight=weights)
    out.export_onnx("export", model)
    assert {value.name for value in onnx.load("export/model.onnx").graph.input} == {"net_price", "note", "shop"}
    assert_classifies_alike(answer("export", REQUESTS, runtime), model, X)

    RAW.drop(columns=["size", "tags"]).to_csv("new.csv", index=False)
    scores = finished("--input=new.csv", "--model=export").to_pandas()
    found = {"label": scores["label"], "probabilities": np.stack(scores["probabilities"])}
    assert_classifies_alike(found, model, X)


@pytest.mark.job
@pytest.mark.usefixtures("own_folder")
def test_a_fit_that_wrote_no_rows_is_tried_on_made_up_ones(out):
    chosen = ["shop_id", "net price"]
    X, y, _ = out.matrix(features=chosen)
    model = ensemble.RandomForestClassifier(**SMALL).fit(X.to_numpy(), y)
    analyzed = finished(job(RAW.to_csv(index=False), **CONFIG), "--mode=analyze")
    analyzed.export_onnx("export", model, features=chosen)
    assert_classifies_alike(answer("export", REQUESTS), model, X.to_numpy())
    with pytest.raises(TftflowError, match="'tags', whose lists vary in length"):
        analyzed.export_onnx("refused", model)
    assert not Path("refused").exists()


@pytest.mark.job
@pytest.mark.usefixtures("own_folder")
def test_xgboost_takes_its_branches_on_features_whose_last_bit_differs_in_onnx():
    """TensorFlow may turn the division into a product, and has a logarithm of its own."""
    x = np.arange(600) % 99 + 1
    rows = pd.DataFrame({"x": x, "y": (x * 7919 % 13 > 5).astype(int)})
    module = "x = tf.cast(inputs['x'], tf.float32)\nreturn {'a': x / 7, 'b': tf.math.log(x), 'y': inputs['y']}"
    out = finished(job(rows.to_csv(index=False), module, label_columns=["y"]))
    X, y, _ = out.matrix()

    model = xgboost.XGBClassifier(n_jobs=1).fit(X.to_numpy(), y)
    converted = onnxmltools.convert_xgboost(model, initial_types=[("X", FloatTensorType([None, 2]))])
    for path, given in (("fitted", model), ("converted", converted)):
        out.export_onnx(path, given)
        assert_classifies_alike(answer(path, rows.to_dict("records")), model, X.to_numpy())
