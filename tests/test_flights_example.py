"""examples/flights on a slice of its data: the job against pandas, and serving against the job."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from requests import Session
from sklearn.metrics import roc_auc_score

import tftflow
from cloud.conftest import free_port, serving
from saved_model_support import TrainingRun, in_each_tensorflow
from serving_support import example_of
from support import ROOT, read_examples, run_job
from tftflow.config.document import read_document

pytestmark = pytest.mark.job

REQUEST = ["carrier", "dest", "origin", "sched_dep_time", "tailnum", "time_hour"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/flights", tmp_path_factory.mktemp("example") / "flights")
    runpy.run_path(str(folder / "make_data.py"))["main"](folder, rows=6000)
    for month, path in enumerate(sorted(folder.glob("flights/*.csv"))):  # ids find the rows again after the shuffle
        rows = pd.read_csv(path, dtype=str)
        rows.assign(id=rows.index * 12 + month).to_csv(path, index=False)
    with open(folder / "job.yaml", "a") as config:
        config.write("keep: [id]\n")
    assert run_job(f"--config={folder / 'job.yaml'}", f"--output={folder / 'out'}") == 0
    return folder


@pytest.fixture(scope="module")
def raw(folder):
    """The flights that arrived, by split."""
    flights = pd.concat(map(pd.read_csv, folder.glob("flights/*.csv"))).dropna(subset="arr_delay")
    planes = pd.read_csv(folder / "planes.csv", usecols=["tailnum", "seats"])
    weather = pd.read_csv(folder / "weather.csv").rename(columns={"airport": "origin", "hour": "time_hour"})
    flights = flights.merge(planes, how="left").merge(weather[["origin", "time_hour", "visib"]], how="left")
    flights = flights.assign(late=flights.arr_delay > 15, route=flights.origin + flights.dest).sort_values("id")
    is_train = flights.time_hour < "2013-11-01"
    return {"train": flights[is_train], "eval": flights[~is_train]}


def written(folder, split):
    rows = sorted(read_examples(folder / "out", split), key=lambda row: row["id"])
    return {name: np.squeeze([row[name] for row in rows]) for name in rows[0]}


def requests(raw):
    rows = raw["eval"][REQUEST].fillna("")
    return rows.assign(time_hour=[int(time.timestamp()) for time in pd.to_datetime(rows.time_hour)])


def send(signature, rows):
    specs = signature.structured_input_signature[1]
    return signature(**{name: tf.constant(rows[name].tolist(), specs[name].dtype) for name in REQUEST})


def test_the_eval_split_equals_pandas(folder, raw):
    train, rows, found = raw["train"], raw["eval"], written(folder, "eval")

    def z_score(values, fitted):
        return ((values - fitted.mean()) / fitted.std(ddof=0)).fillna(0)

    routes, overall = train.groupby("route").late, train.late.mean()
    usual = train.groupby("carrier").distance.mean()
    angle = pd.to_datetime(rows.time_hour).dt.tz_convert("America/New_York").dt.hour * 2 * np.pi / 24
    departs, fitted = (part.hour * 60 + part.minute for part in (rows, train))
    expected = {
        "id": rows.id,
        "late": rows.late.astype(int),
        "seats": z_score(rows.seats, train.seats),
        "visibility": z_score(rows.visib, train.visib),
        "hour": np.stack([np.sin(angle), np.cos(angle)], axis=1),
        "route_risk": rows.route.map((routes.sum() + 20 * overall) / (routes.count() + 20)).fillna(overall),
        "usual_distance": z_score(rows.carrier.map(usual), train.carrier.map(usual)),
        "departs": (departs - fitted.min()) / (fitted.max() - fitted.min()),
        "sample_weight": np.ones(len(rows)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def test_training_keeps_every_late_flight_and_weights_the_others(folder, raw):
    train, found = raw["train"], written(folder, "train")
    late = found["late"] == 1
    assert found["id"][late].tolist() == train.id[train.late].tolist()
    assert (~late).sum() / (~train.late).sum() == pytest.approx(0.3, abs=0.03)
    np.testing.assert_allclose(found["sample_weight"], np.where(late, 1, 1 / 0.3), rtol=1e-6)


def test_served_features_equal_the_jobs_on_the_eval_split(folder, raw, tmp_path):
    expected, rows = written(folder, "eval"), requests(raw)
    tftflow.load(str(folder / "out")).export(lambda features: dict(features), str(tmp_path / "export"))
    signatures = tf.saved_model.load(str(tmp_path / "export")).signatures
    for served in (
        send(signatures["serving_raw"], rows),
        signatures["serving_default"](examples=tf.constant([example_of(row) for row in rows.to_dict("records")])),
    ):
        assert served.keys() == expected.keys() - {"id", "late", "sample_weight"}
        for name, values in served.items():
            np.testing.assert_allclose(values, expected[name], atol=1e-6, err_msg=name)


@pytest.fixture(scope="module")
def training(folder, raw):
    run = TrainingRun(folder, requests(raw)[:100].replace("", None).to_dict("records"))
    run.run_script(folder / "train.py", folder / "out", folder / "keras")
    return run


@pytest.mark.slow
@in_each_tensorflow
def test_a_server_gives_the_trained_models_predictions_in_every_signature(training, tensorflow):
    training.assert_served_alike(tensorflow)


@pytest.mark.slow
def test_the_script_trains_a_model_and_scores_raw_rows(folder, raw, training):
    assert f"a request holds: {', '.join(REQUEST)}\n" in training.printed
    assert len(re.findall(r"late with probability 0\.\d\d", training.printed)) == 2
    model = tf.saved_model.load(str(folder / "keras"))
    risks = send(model.signatures["serving_raw"], requests(raw))["output_0"]
    printed = float(re.search(r"eval AUC: (\S+)", training.printed)[1])
    assert printed == pytest.approx(roc_auc_score(raw["eval"].late, risks[:, 0]), abs=0.01)  # Keras bins the scores


@pytest.mark.slow
def test_the_histories_see_only_flights_that_had_left(folder):
    config = read_document(str(folder / "history.yaml")).content | {"keep": ["id"]}
    config["features"]["plane_delay"]["steps"][1:] = ["keep_missing"]
    config["features"]["plane_delay"]["steps"][0]["window"]["within"] = "30d"  # the slice has few flights a plane
    (folder / "own.json").write_text(json.dumps(config))
    assert run_job(f"--config={folder / 'own.json'}", f"--output={folder / 'history'}") == 0
    found = tftflow.load(folder / "history").to_pandas("eval").set_index("id").plane_delay
    flights = pd.concat(map(pd.read_csv, folder.glob("flights/*.csv"))).set_index("id")
    flights["due"] = pd.to_datetime(flights.time_hour) + pd.to_timedelta(flights.minute, "m")
    flights["left"] = flights.due + pd.to_timedelta(flights.dep_delay, "m")
    for number, delay in found[:200].items():
        due, own = flights.due[number], flights[flights.tailnum == flights.tailnum[number]]
        seen = own[(own.due < due) & (own.left < due) & (own.due >= due - pd.Timedelta(days=30))].sort_values("due")
        np.testing.assert_equal(delay, seen.dep_delay.iloc[-1] if len(seen) else np.nan)


ALONE = """
import json, sys
import numpy as np, onnxruntime, onnxruntime_extensions
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
columns = {name: np.array(cells) for name, cells in json.load(sys.stdin).items()}
print(onnxruntime.InferenceSession(sys.argv[1], options).run(["probabilities"], columns)[0][:, 1].tolist())
"""


@pytest.fixture(scope="module")
def trees(folder):
    """The ONNX file, and the risks that the model gave on the job's rows of the eval split."""
    with pytest.warns(UserWarning, match="onnxruntime-extensions"):
        model = runpy.run_path(str(folder / "train_trees.py"))["main"](folder / "out", folder / "trees")
    out = tftflow.load(folder / "out")
    risks = model.predict_proba(out.matrix("eval").X.to_numpy(np.float32))[:, 1]
    return folder / "trees/model.onnx", risks[np.argsort(out.to_pandas("eval").id)]


@pytest.mark.slow
def test_one_file_gives_the_models_predictions_where_only_onnx_runtime_is_installed(trees, raw, tmp_path):
    venv.create(tmp_path)
    [packages] = tmp_path.glob("lib/*/site-packages")
    for name in ("numpy", "numpy.libs", "onnxruntime", "onnxruntime_extensions"):
        (packages / name).symlink_to(Path(np.__file__).parents[1] / name)
    command = [tmp_path / "bin/python", "-I", "-c", ALONE, shutil.copy(trees[0], tmp_path)]
    done = subprocess.run(command, input=json.dumps(requests(raw).to_dict("list")), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), trees[1], atol=1e-6)


@pytest.mark.slow
def test_the_server_answers_on_loopback(trees, raw, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL", str(trees[0]))
    port, rows = free_port(), requests(raw).replace("", None).to_dict("records")
    command = [sys.executable, "-m", "flask", "--app", str(ROOT / "examples/server/app.py"), "run", f"--port={port}"]
    with serving(command, tmp_path, port), Session() as client:
        client.trust_env, url = False, f"http://127.0.0.1:{port}/predict"
        answers = client.post(url, json={"instances": rows}).json()["predictions"]
        np.testing.assert_allclose([one["probabilities"][1] for one in answers], trees[1], atol=1e-6)
        for wrong, message in [({}, "Every instance needs"), (rows[0] | {"sched_dep_time": 7.5}, "cannot take 7.5")]:
            refusal = client.post(url, json={"instances": [wrong]})
            assert refusal.status_code == 400 and message in refusal.json()["error"]
