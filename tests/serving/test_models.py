"""Every kind of model, exported and then asked through the C++ loader that TF Serving uses."""

import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tftflow
from saved_model_support import (
    MODEL_SIGNATURES,
    assert_close,
    assert_predicts,
    in_each_tensorflow,
    requests_of,
    served,
)
from serving_support import assert_same_rows, stored_values
from tftflow import TftflowError
from tftflow.output.exports import read_export

pytestmark = pytest.mark.job

USED = ["robust", "pair", "Shop"]  # a number, a vector and an id, in another order than the fit's
ROWS = slice(92, 108)


def export(out, model, path, features=None):
    out.export(model, path, features=features)
    return path


def features_of(run, rows=ROWS):
    features = run.out.transform(run.rows[rows], features=USED)
    return {name: tf.constant(features[name]) for name in USED}


def matrix_of(run):
    return np.column_stack(list(features_of(run).values())).astype(np.float32)


def trained(model, inputs):
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(inputs, np.arange(16.0), epochs=2, verbose=0)
    return model, model.predict(inputs, verbose=0)


def functional(library, run):
    layers, inputs = library.layers, {name: run.out.keras_inputs(library)[name] for name in USED}
    shop = layers.Embedding(4, 2)(layers.IntegerLookup(vocabulary=[2, 0, 1])(inputs["Shop"]))
    joined = layers.Concatenate()([shop, layers.Reshape((1,))(inputs["robust"]), inputs["pair"]])
    score = layers.Dense(1)(layers.Dropout(0.5, seed=1)(layers.BatchNormalization()(joined)))
    return trained(library.Model(inputs, score), features_of(run))


def sequential(library, run):
    layers = library.layers
    normalization = layers.Normalization()
    normalization.adapt(matrix_of(run))
    stack = [normalization, layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)]
    return trained(library.Sequential(stack), matrix_of(run))


def subclassed(library, run):
    class Scorer(library.Model):
        def __init__(self):
            super().__init__()
            self.shops = library.layers.Embedding(4, 2)
            self.dropout = library.layers.Dropout(0.5)
            self.towers = [library.layers.Dense(1, name="tower"), library.layers.Dense(1, name="other")]

        def call(self, features, training=True):  # An export must not train, whatever the default is.
            shop = self.dropout(self.shops(features["Shop"]), training=training)
            return self.towers[0](shop) + self.towers[1](features["pair"]) + features["robust"][:, None]

    return trained(Scorer(), features_of(run))


def closure(library, run):
    """It reads a model with a table, and a variable of its own."""
    (model, predictions), offset = functional(library, run), tf.Variable(3.0)
    return (lambda features: model(features) + offset), predictions + 3


def module(library, run):
    class Scorer(tf.Module):
        def __init__(self):
            self.first, self.second = tf.Variable([2.0, 3.0]), tf.Variable(5.0)  # Both have the name "Variable".
            self.bonus = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
            self.bonus.insert(tf.constant([1], tf.int64), [7.0])

        def __call__(self, features):
            price = tf.reduce_sum(features["pair"] * self.first, 1)
            bonus = tf.ensure_shape(self.bonus.lookup(features["Shop"]), [None])
            return price + features["robust"] * self.second + bonus

    robust, *pair, shop = matrix_of(run).T
    return Scorer(), 2 * pair[0] + 3 * pair[1] + 5 * robust + 7 * (shop == 1)


def mirrored(library, run):
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = library.Sequential([library.Input((4,)), library.layers.Dense(1, bias_initializer="ones")])
    kernel, bias = model.get_weights()
    return model, matrix_of(run) @ kernel + bias


@in_each_tensorflow
@pytest.mark.parametrize(
    ("make", "library"),
    [
        *[(make, library) for make in (functional, sequential, subclassed, mirrored) for library in (keras, tf_keras)],
        (closure, keras),
        (module, tf),
    ],
    ids=lambda value: value.__name__,
)
def test_a_server_gives_the_models_own_predictions(config_run, tmp_path, make, library, tensorflow):
    model, predictions = make(library, config_run)
    path = export(config_run.out, model, tmp_path / "1", USED)
    assert_predicts(config_run.out, path, config_run.rows[ROWS], predictions, tensorflow)
    assert_close(
        tf.saved_model.load(str(path)).predict(features_of(config_run))["output_0"].numpy(), predictions, "job"
    )
    if hasattr(model, "count_params"):  # The export holds no weight twice, and nothing of the optimizer.
        saved = [shape for name, shape in tf.train.list_variables(f"{path}/variables/variables") if "VALUE" in name]
        assert 0 < sum(map(np.prod, saved)) <= sum(np.prod(weight.shape) for weight in model.weights)


def test_dropout_that_is_left_on_draws_from_its_saved_seed(config_run, tmp_path):
    given = config_run.out.keras_inputs(keras)["pair"]
    model = keras.Model(given, keras.layers.Dropout(0.5, seed=4)(given + 1, training=True))
    path = export(config_run.out, model, tmp_path / "1")
    request = requests_of(config_run.out, path, config_run.rows[ROWS])["serving_raw"]
    answer = served(path, {"serving_raw": request})["serving_raw"]["output_0"]
    assert 0 < np.count_nonzero(answer) < answer.size
    assert_close(answer, model(features_of(config_run)["pair"]), "first draw")


def test_the_files_and_tables_that_a_model_reads_go_with_it(config_run, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "shops.txt").write_text("2\n0\n")
    (own / "offset.txt").write_text("100")

    class Scorer(tf.Module):
        def __init__(self):
            self.lookup = keras.layers.StringLookup(vocabulary=str(own / "shops.txt"))
            self.offset = tf.saved_model.Asset(str(own / "offset.txt"))

        def __call__(self, features):
            entries = tf.lookup.KeyValueTensorInitializer([1], [10], tf.int64, tf.int64)
            made_in_the_call = tf.lookup.StaticHashTable(entries, 0)
            offset = tf.strings.to_number(tf.io.read_file(self.offset), tf.int64)
            return self.lookup(tf.as_string(features["Shop"])) + made_in_the_call.lookup(features["Shop"]) + offset

    path = export(config_run.out, Scorer(), tmp_path / "1", ["Shop"])
    shutil.rmtree(own)
    expected = np.array([102, 110, 101, 100])[features_of(config_run)["Shop"]]
    assert_predicts(config_run.out, path, config_run.rows[ROWS], expected)


def test_a_model_that_names_no_inputs_gets_the_chosen_features_in_their_order(config_run, tmp_path):
    def model(features):
        assert list(features) == ["robust", "Shop", "bucket"]
        return features["robust"]

    path = export(config_run.out, model, tmp_path / "1", ["robust", "Shop", "bucket"])
    assert_predicts(config_run.out, path, config_run.rows[ROWS], features_of(config_run)["robust"])


def test_without_a_choice_the_matrix_has_all_features(example, tmp_path):
    out = tftflow.load(example("penguins").output)
    rows = [dict.fromkeys(out.manifest.input_names) | {"island": "Dream", "body_mass_g": mass} for mass in (3000, 5000)]
    matrix = out.matrix(rows).X
    model = keras.Sequential([keras.Input((matrix.shape[1],)), keras.layers.Dense(2)])
    out.export(model, tmp_path / "1")
    assert_predicts(out, tmp_path / "1", rows, model.predict(matrix, verbose=0))


def test_without_a_model_only_the_chosen_features_and_their_tables_are_exported(config_run, tmp_path):
    path = export(config_run.out, None, tmp_path / "1", ["robust", "pair"])
    requests = requests_of(config_run.out, path, config_run.rows[ROWS])
    assert set(requests["serving_raw"]) == {"Price_kg", "class_"}
    answers, expected = served(path, requests), features_of(config_run)
    for signature in MODEL_SIGNATURES:
        assert set(answers[signature]) == {"robust", "pair"}
        for name, values in answers[signature].items():
            assert_close(values, expected[name], name)
    assert set(answers["transform_features"]) == {"robust", "pair", "Kind"}
    assert not [file for file in path.glob("**/assets/*") if "Kind" not in file.name]
    assert not read_export(str(path)).outputs


def test_a_choice_that_does_not_fit_the_model_is_refused(config_run, tmp_path):
    out, inputs = config_run.out, config_run.out.keras_inputs(keras)
    named = keras.Model({"pair": inputs["pair"]}, keras.layers.Dense(1)(inputs["pair"]))
    unnamed = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    misspelt = keras.Sequential([keras.Input((2,), name="pairr"), keras.layers.Dense(1)])
    for model, features, message in [
        (named, ["pair", "robust"], "inputs name 'pair', and `features` names 'pair', 'robust'"),
        (unnamed, USED, "That has 4 columns, and the model takes 3."),
        (unnamed, None, "A matrix has no room for 'tags'"),
        (misspelt, USED, "Did you mean 'pair'?"),
    ]:
        with pytest.raises(TftflowError, match=re.escape(message)):
            export(out, model, tmp_path / "1", features)
    assert not list(tmp_path.iterdir())


def test_transform_features_gives_the_jobs_features_and_labels_under_their_own_names(config_run, tmp_path):
    path = export(config_run.out, lambda features: features["Price €/kg"], tmp_path / "1", ["Price €/kg", "tags"])
    rows = [config_run.rows[0] | {"Kind": None}, *config_run.rows[1:]]
    request = requests_of(config_run.out, path, rows)["transform_features"]
    answer, written = (
        served(path, {"transform_features": request})["transform_features"],
        stored_values(config_run.folder),
    )
    assert set(answer) == {"Price €/kg", "tags", "Kind"}
    assert_same_rows(answer["Price €/kg"], written["Price €/kg"], "price")
    assert [[tag for tag in tags if tag != -(2**63)] for tags in answer["tags"].tolist()] == written["tags"]
    assert answer["Kind"].tolist() == [-(2**63), *(label for [label] in written["Kind"][1:])]


def test_tensorflow_does_not_take_the_path_for_a_pattern(config_run, tmp_path):
    model, predictions = module(tf, config_run)
    path = export(config_run.out, model, tmp_path / "m[o]dèls* %d" / "1", USED)
    assert_predicts(config_run.out, path.rename(tmp_path / "1"), config_run.rows[ROWS], predictions)
