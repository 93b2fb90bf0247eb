"""pipeline/main.py as the launcher runs it, and the graph that it stages as workers run it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass

import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.dataflow import DataflowRunner
from google.cloud.dataflow_v1beta3 import Job, LaunchFlexTemplateRequest

from cloud.run_staged import run_staged
from cloud.stand_in import REPO
from support import read_examples, run_job

IMAGE = "us-central1-docker.pkg.dev/demo-project/tftflow/tftflow:test"
WITHOUT_GFILE = REPO / "tests/cloud/without_gfile.py"


@dataclass
class Launcher:
    bucket: object
    endpoint: str

    def arguments(self, parameters):
        """The command line of a new launch."""
        self.name = uuid.uuid4().hex
        launchers_own = {
            "runner": "DataflowRunner",
            "project": "demo-project",
            "region": "us-central1",
            "job_name": "tftflow-test",
            "template_location": f"{self.bucket.url}/{self.name}/job_object",
            "staging_location": f"{self.bucket.url}/{self.name}/staging",
            "temp_location": f"{self.bucket.url}/{self.name}/temp",
            "service_account_email": "tftflow-worker@demo-project.iam.gserviceaccount.com",
            "labels": '{"goog-dataflow-provided-template-type": "flex"}',
        }
        on_loopback = {"dataflow_endpoint": self.endpoint}
        flags = [f"--{name}={value}" for name, value in {**parameters, **launchers_own, **on_loopback}.items()]
        return [*flags, "--no_auth"]

    def job_file(self):
        return Job.from_json(self.bucket.get(f"{self.name}/job_object"))

    def staged_graph(self):
        assert self.job_file().name == "tftflow-test"
        (name,) = [name for name in self.bucket.names(self.name) if name.endswith("/pipeline.pb")]
        return self.bucket.get(name)


def fresh_process(*args):
    """Launcher and workers share no disk, so what one leaves in its temporary folder must not help the other."""
    with tempfile.TemporaryDirectory() as own:
        env = {**os.environ, "TFTFLOW_IMAGE": IMAGE, "TMPDIR": own}
        done = subprocess.run([sys.executable, *args], cwd=own, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    return done.stdout


@pytest.fixture
def launcher(bucket, service):
    # Beam takes an endpoint with a port only under this name, and then leaves out the checks of its options.
    yield Launcher(bucket, service.url.replace("127.0.0.1", "localhost"))
    assert service.calls == [], "a launcher only writes the job's file"


def test_the_guard_against_gfile_fires(tmp_path):
    (tmp_path / "asks.py").write_text("import tensorflow as tf\ntf.io.gfile.glob('ram://in-memory/*')")
    done = subprocess.run([sys.executable, WITHOUT_GFILE, tmp_path / "asks.py"], capture_output=True, check=False)
    assert b"tf.io.gfile was given" in done.stderr and done.returncode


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
    parameters = {"input": rows, "output": f"{bucket.url}/out", "module_file": code / "prices.py"}

    log = fresh_process(WITHOUT_GFILE, REPO / "pipeline/main.py", *launcher.arguments(parameters))

    entries = [json.loads(line) for line in log.splitlines()]
    assert entries and all({"message", "severity"} <= set(entry) for entry in entries)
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


def test_a_local_path_is_refused_with_an_error_entry(launcher, bucket, tmp_path, capsys):
    assert run_job(*launcher.arguments({"input": bucket.put("a.csv", "x\n1\n"), "output": tmp_path})) == 2

    entry = json.loads(capsys.readouterr().err)
    assert entry["severity"] == "ERROR"
    assert re.match("--output: .* gs://", entry["message"])
    assert bucket.names() == ["a.csv"]


def orders(prices):
    rows = (f"{n},{'ab'[n % 2]},{price},{n % 3 == 0:d}\n" for n, price in enumerate(prices))
    return "order_id,shop,price,returned\n" + "".join(rows)


def test_the_examples_schedules_refit_weekly_and_apply_daily(launcher, deployments, make_bucket, tmp_path, caplog):
    example = deployments["weekly_refit"]
    data, output = make_bucket("demo-project-tftflow-data"), make_bucket("demo-project-tftflow-output")
    (config,) = example.resources("google_storage_bucket_object").values()
    data.put(config["name"], config["content"])
    week = np.random.default_rng(0).uniform(1, 20, (7, 60)).round(2)
    for day, prices in enumerate(week, start=5):
        data.put(f"orders/2026-01-{day:02}/part.csv", orders(prices))
    dearer = week[0] + 100
    data.put("orders/2026-01-04/part.csv", orders(dearer))  # eight days before the fit
    data.put("orders/2026-01-12/part.csv", orders(dearer))
    output.put("fits/2026-01-13/_runs/failed/report.html", "a later fit that did not finish")

    def fire(schedule, day):
        parameters = LaunchFlexTemplateRequest.from_json(example.launch_body(schedule)).launch_parameter.parameters
        assert run_job(*launcher.arguments({**parameters, "run_date": day})) == 0
        run_staged(launcher.staged_graph())

    fire("weekly-refit", "2026-01-12")
    fire("daily-apply", "2026-01-13")

    assert "examples/2026-01-12/_SUCCESS" in output.names()
    examples = read_examples(output.download("examples/2026-01-12", tmp_path / "out"), "train")
    got = [row["price"][0] for row in sorted(examples, key=lambda row: row["order_id"])]
    np.testing.assert_allclose(got, (np.log1p(dearer) - np.log1p(week).mean()) / np.log1p(week).std(), rtol=1e-4)

    (condition,) = example.resources("google_monitoring_alert_policy")["drift"]["conditions"]
    (pattern,) = re.findall(r'jsonPayload\.message=~"(.*?)"', condition["condition_matched_log"][0]["filter"])
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert ["price" in warning for warning in warnings if re.search(pattern, warning)] == [True]

    manifest = output.get("examples/2026-01-12/manifest.json")
    fire("daily-apply", "2026-01-13")  # Scheduler may deliver twice
    assert output.get("examples/2026-01-12/manifest.json") == manifest
