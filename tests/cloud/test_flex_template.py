"""pipeline/main.py as the launcher runs it, and the graph that it stages as workers run it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.dataflow import DataflowRunner
from google.cloud.dataflow_v1beta3 import Job
from google.logging.type.log_severity_pb2 import LogSeverity

import tftflow
from cloud.stand_in import REPO
from onnx_support import export_doubling
from support import read_examples, run_job

IMAGE = "us-central1-docker.pkg.dev/demo-project/tftflow/tftflow:test"
WITHOUT_GFILE = REPO / "tests/cloud/without_gfile.py"


def fresh_process(*args):
    """Launcher and workers share no disk, so what one leaves in its temporary folder must not help the other."""
    with tempfile.TemporaryDirectory() as own:
        env = {**os.environ, "TFTFLOW_IMAGE": IMAGE, "TMPDIR": own}
        done = subprocess.run([sys.executable, *args], cwd=own, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    return done.stdout


@pytest.mark.job
def test_the_guard_against_gfile_fires(tmp_path):
    (tmp_path / "asks.py").write_text("import tensorflow as tf\ntf.io.gfile.glob('ram://in-memory/*')")
    done = subprocess.run([sys.executable, WITHOUT_GFILE, tmp_path / "asks.py"], capture_output=True, check=False)
    assert b"tf.io.gfile was given" in done.stderr and done.returncode


@pytest.mark.job
def test_user_code_travels_in_the_graph(launcher, bucket, tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    (code / "rates.py").write_text("def gross(net):\n    return net * 2\n")
    (code / "prices.py").write_text(
        "import tensorflow_transform as tft\nimport rates\n\n"
        "def preprocessing_fn(inputs):\n"
        "    gross = rates.gross(inputs['price'])\n"
        "    return {'above': gross - tft.mean(gross), 'shop': tft.compute_and_apply_vocabulary(inputs['shop'])}\n"
    )
    rows = bucket.put("orders.csv", "price,shop\n1.5,a\n2.5,b\n5,b\n")
    parameters = {"input": rows, "output": f"{bucket.url}/out", "module_file": code / "prices.py", "new_flag": "1"}

    log = fresh_process(WITHOUT_GFILE, REPO / "pipeline/main.py", *launcher.arguments(parameters))

    entries = [json.loads(line) for line in log.splitlines()]
    assert all(entry["message"] for entry in entries)
    assert {entry["severity"] for entry in entries} == {"INFO", "WARNING"} < set(LogSeverity.keys())
    assert "out/_SUCCESS" not in bucket.names()
    environments = beam_runner_api_pb2.Pipeline.FromString(launcher.staged_graph()).components.environments.values()
    assert {beam_runner_api_pb2.DockerPayload.FromString(e.payload).container_image for e in environments} == {IMAGE}
    recorded = Job.to_dict(launcher.job_file())["environment"]["sdk_pipeline_options"]["options"]
    del recorded["dataflow_endpoint"]
    options = PipelineOptions([], **recorded)
    assert PipelineOptionsValidator(options, DataflowRunner()).validate() == []

    shutil.rmtree(code)
    (tmp_path / "pipeline.pb").write_bytes(launcher.staged_graph())
    fresh_process(WITHOUT_GFILE, REPO / "tests/cloud/run_staged.py", tmp_path / "pipeline.pb")

    assert "out/_SUCCESS" in bucket.names()
    examples = read_examples(bucket.download("out", tmp_path / "out"), "train")
    assert sorted((row["above"], row["shop"]) for row in examples) == [([-3], [1]), ([-1], [0]), ([4], [0])]


@pytest.mark.slow
def test_lookups_own_steps_and_the_shuffle_run_in_a_staged_graph(launcher, bucket, tmp_path):
    (tmp_path / "rates.py").write_text("def gross(net):\n    return net * 2\n")
    config = {
        "input": {"files": bucket.put("orders.csv", "price,shop\n1.5,a\n2.5,b\n5,b\n7,c\n")},
        "lookups": {"shops": {"files": bucket.put("shops.csv", "shop,fee\na,1\nb,3\n"), "on": "shop"}},
        "columns": {"net": "price - shops.fee"},
        "filter": ["net IS NOT NULL"],
        "other_columns": "drop",
        "features": {
            "net": [{"python": "rates.py:gross"}],
            "usual": {"from": "price", "steps": [{"aggregate": "shop"}]},
        },
    }
    (tmp_path / "job.json").write_text(json.dumps(config))
    parameters = {"config": tmp_path / "job.json", "output": f"{bucket.url}/out", "shuffle": "true"}
    fresh_process(REPO / "pipeline/main.py", *launcher.arguments(parameters))

    (tmp_path / "rates.py").unlink()
    (tmp_path / "pipeline.pb").write_bytes(launcher.staged_graph())
    fresh_process(REPO / "tests/cloud/run_staged.py", tmp_path / "pipeline.pb")

    examples = read_examples(bucket.download("out", tmp_path / "out"), "train")
    assert sorted((row["net"], row["usual"]) for row in examples) == [([-1], [3.75]), ([1], [1.5]), ([4], [3.75])]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_a_model_scores_in_a_staged_graph(launcher, bucket, tmp_path, kind):
    source = bucket.put("orders.csv", "price\n1.5\n2.5\n")
    assert run_job(f"--input={source}", f"--output={tmp_path}/fit") == 0
    export = export_doubling(tftflow.load(tmp_path / "fit"), "price", kind, f"{bucket.url}/model")
    assert run_job(*launcher.arguments({"input": source, "model": export, "output": f"{bucket.url}/out"})) == 0
    (tmp_path / "pipeline.pb").write_bytes(launcher.staged_graph())
    fresh_process(REPO / "tests/cloud/run_staged.py", tmp_path / "pipeline.pb")
    assert tftflow.load(f"{bucket.url}/out").to_pandas().twice.tolist() == [-2, 2]


@pytest.mark.slow
def test_histories_run_in_a_staged_graph(launcher, bucket, tmp_path):
    rates = {
        "files": bucket.put("rates.csv", "shop,at,rate\na,0,2\na,3,5\n"),
        "by": "shop",
        "time": "at",
        "ties": "include",
    }
    config = {
        "input": {"files": bucket.put("orders.csv", "id,at,price,shop\n1,1,1.5,a\n2,3,2.5,a\n2,3,2.5,a\n3,4,5,a\n")},
        "dedup": "id",
        "history": {"own": {"by": "shop", "time": "at"}, "rates": rates},
        "other_columns": "drop",
        "features": {
            "spent": {"from": "own.price", "steps": [{"window": {"within": "3s", "statistic": "sum"}}]},
            "rate": {"from": "rates.rate", "steps": [{"window": {"last": 1, "statistic": "last"}}, "keep_missing"]},
        },
    }
    parameters = {"config": bucket.put("job.json", json.dumps(config)), "output": f"{bucket.url}/out"}
    assert run_job(*launcher.arguments(parameters)) == 0
    (tmp_path / "pipeline.pb").write_bytes(launcher.staged_graph())
    fresh_process(REPO / "tests/cloud/run_staged.py", tmp_path / "pipeline.pb")
    examples = read_examples(bucket.download("out", tmp_path / "out"), "train")
    assert [(row["spent"], row["rate"]) for row in examples] == [([0], [2]), ([1.5], [5]), ([4], [5])]


def test_a_local_path_is_refused_with_an_error_entry(launcher, bucket, tmp_path, capsys):
    assert run_job(*launcher.arguments({"input": bucket.put("a.csv", "x\n1\n"), "output": tmp_path})) == 2

    entry = json.loads(capsys.readouterr().err)
    assert entry["severity"] == "ERROR"
    assert re.match("--output: .* gs://", entry["message"])
    assert bucket.names() == ["a.csv"]
