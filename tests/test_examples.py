import json
import re
import runpy
import shutil

import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf
from nbformat.v4 import new_code_cell

from saved_model_support import TrainingRun, in_each_tensorflow
from serving_support import plain_environment
from support import ROOT, column, manifest_of, read_examples, run_job

pytestmark = pytest.mark.job


def test_every_row_is_written(example_run):
    rows = manifest_of(example_run.output)["rows"]
    assert rows == {"read": len(example_run.rows), "written": len(example_run.rows), "rejected": 0, "filtered": 0}


def test_penguins_are_scaled_by_the_training_split_alone(example):
    output = example("penguins").output
    train, held_out = (np.array(column(read_examples(output, split), "body_mass_g")) for split in ("train", "eval"))
    np.testing.assert_allclose([train.mean(), train.std()], [0, 1], atol=1e-5)
    assert abs(np.concatenate([train, held_out]).mean()) > 1e-4


def test_text_ids_spell_the_review(example):
    output = example("text").output
    words = (output / "transform_fn/assets/words").read_text(encoding="utf-8").splitlines()
    padding = len(words) + 1
    spelt = [[words[i] for i in row["words"] if i != padding] for row in read_examples(output)]
    assert spelt[1] == ["the", "lid", "broke", "after", "a", "week"]
    assert spelt[6] == []
    assert spelt[10][:2] == ["très", "bien"]


def test_images_are_resized_and_scaled_without_the_missing_one(example):
    run = example("image")
    pixels = np.array([tf.image.resize(tf.io.decode_png(row["image"]), [16, 16]) for row in run.rows if row["image"]])
    expected = np.insert((pixels - pixels.mean(dtype=float)) / pixels.std(dtype=float), 7, 0, axis=0)
    np.testing.assert_allclose([row["image"] for row in read_examples(run.output)], expected.reshape(40, -1), atol=1e-4)


def test_the_class_gets_its_keywords(example):
    rows = read_examples(example("custom_class").output)
    assert set(column(rows, "price_band")) == {0, 1, 2}
    np.testing.assert_allclose(column(rows, "price_in_shop")[:2], [0, 1])


PENGUINS = [
    {"island": "Biscoe", "bill_length_mm": 48.5, "bill_depth_mm": 15.0, "flipper_length_mm": 220, "body_mass_g": 5400},
    {"island": "Dream", "bill_length_mm": 39.25, "bill_depth_mm": None, "flipper_length_mm": 190, "body_mass_g": None},
    {"island": "Ross", "bill_length_mm": None, "bill_depth_mm": 18.5, "flipper_length_mm": None, "body_mass_g": 3500},
]
PENGUINS = [row | {"sex": sex} for row, sex in zip(PENGUINS, ["male", None, "female"], strict=True)]
NOON = 1_769_947_200
SESSIONS = [
    {"at": NOON + 600, "past.at": [NOON + 300, NOON, NOON + 1800], "past.item": ["item-41", "item-39", "item-150"]},
    {"at": NOON, "past.at": [NOON - 5], "past.item": ["never seen"]},
    {"at": NOON, "past.at": [], "past.item": []},
]


@pytest.fixture(scope="module")
def keras_penguins(example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    run, without_tft = (
        TrainingRun(folder, PENGUINS),
        'assert not {"tensorflow_transform", "tf_keras"} & set(sys.modules)',
    )
    run.run_script(
        ROOT / "examples/train/keras_penguins.py", example("penguins").output, folder / "1", then=without_tft
    )
    return run


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/sessions", tmp_path_factory.mktemp("example") / "sessions")
    runpy.run_path(str(folder / "make_data.py"))["main"](folder / "events.csv")
    assert run_job(f"--config={folder / 'job.yaml'}") == 0
    run = TrainingRun(folder, SESSIONS)
    run.run_script(folder / "train.py", folder / "out", folder / "serving")
    return run


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    run, book = TrainingRun(folder, PENGUINS), nbformat.read(ROOT / "examples/notebook/penguins.ipynb", 4)
    after = "import os; assert tf.keras.__version__.startswith('3.') and 'TF_USE_LEGACY_KERAS' not in os.environ"
    threads = "assert tf.config.threading.get_intra_op_parallelism_threads() == 0 and accuracy > 0.9"
    book.cells = [new_code_cell(run.prelude), *book.cells, new_code_cell(after), new_code_cell(threads)]
    client = nbclient.NotebookClient(book, resources={"metadata": {"path": folder}}, extra_arguments=["--ip=127.0.0.1"])
    client.execute(env=plain_environment())
    run.printed = json.dumps([cell.get("outputs") for cell in book.cells])
    return run


def test_the_keras_example_trains_and_exports(keras_penguins):
    assert float(re.search(r"eval accuracy: (\S+)", keras_penguins.printed)[1]) > 0.9
    assert "served prediction: Gentoo" in keras_penguins.printed


@pytest.mark.slow
def test_the_next_item_model_is_served_from_raw_events(sessions):
    assert int(re.search(r"in (\d+)% of the eval rows", sessions.printed)[1]) > 65
    assert "after item-41: item-42, item-43, item-44" in sessions.printed


@pytest.mark.slow
def test_the_notebook_runs(notebook):
    assert "tftflow output" in notebook.printed and "Transforming: " in notebook.printed
    assert "Gentoo" in notebook.printed


@in_each_tensorflow
@pytest.mark.parametrize("name", ["keras_penguins", "sessions", "notebook"])
def test_a_server_gives_the_trained_models_predictions_in_every_signature(request, name, tensorflow):
    request.getfixturevalue(name).assert_served_alike(tensorflow)
