import json
import subprocess

import pytest
from google.cloud.dataflow_v1beta3 import LaunchFlexTemplateRequest, WorkerIPAddressConfiguration

from cloud.stand_in import REPO
from tftflow.version import __version__

pytestmark = pytest.mark.slow


def test_is_formatted(terraform):
    assert terraform("fmt", "-check", "-diff", "-recursive") == ""


def test_is_valid_against_the_providers_schema(terraform):
    example = "examples/weekly-refit"
    terraform("init", "-backend=false", folder=example)
    for folder in (".", example):
        assert json.loads(terraform("validate", "-json", folder=folder))["diagnostics"] == []


def test_terraforms_own_tests_pass(terraform_events):
    summary = terraform_events[-1]["test_summary"]
    declared = sum(path.read_text().count('\nrun "') for path in REPO.glob("terraform/tests/*.tftest.hcl"))
    assert (summary["status"], summary["passed"]) == ("pass", declared)


def test_tflint_finds_nothing(tflint):
    done = subprocess.run([tflint, "--recursive"], cwd=REPO / "terraform", capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_schedulers_body_is_googles_request_type(deployments):
    (target,) = deployments["private"].resources("google_cloud_scheduler_job")["nightly"]["http_target"]
    launch = LaunchFlexTemplateRequest.from_json(deployments["private"].launch_body("nightly")).launch_parameter

    assert target["uri"].endswith("/v1b3/projects/demo-project/locations/us-central1/flexTemplates:launch")
    assert launch.job_name == "tftflow-nightly"
    assert launch.container_spec_gcs_path == f"gs://demo-project-tftflow-templates/{__version__}.json"
    assert dict(launch.parameters) == {
        "config": "gs://lake/config.yaml",
        "label_columns": "a,b",
        "custom_config": '{"k": "<é>"}',
    }
    environment = launch.environment
    assert environment.service_account_email == "tftflow-worker@demo-project.iam.gserviceaccount.com"
    assert environment.ip_configuration == WorkerIPAddressConfiguration.WORKER_IP_PRIVATE
    assert environment.subnetwork == "regions/us-central1/subnetworks/tftflow"
    assert environment.kms_key_name.endswith("/cryptoKeys/key")
    assert (environment.machine_type, environment.max_workers) == ("n2-standard-4", 3)
