"""The commands that users copy, given to a shell and the real gcloud."""

import re

import pytest
import yaml

from cloud.stand_in import REPO

pytestmark = pytest.mark.slow


def sent(service):
    (request,) = service.launches
    return request["launchParameter"]


def test_the_documented_command(shell_with_gcloud, service):
    page = (REPO / "docs/deploying.md").read_text()
    (command,) = re.findall(r"```sh\n(gcloud dataflow flex-template run .*?)```", page, re.DOTALL)
    shell_with_gcloud(command, PROJECT="my-project")

    assert service.calls[0][0] == "/v1b3/projects/my-project/locations/us-central1/flexTemplates:launch"
    assert sent(service)["parameters"] == {
        "input": "gs://my-project-tftflow-data/orders/*.csv",
        "output": "gs://my-project-tftflow-output/fits/{date}",
        "label_columns": "returned,refunded",
    }


def test_terraforms_command(shell_with_gcloud, service, deployments):
    shell_with_gcloud(deployments["defaults"].output("run_command"))

    assert sent(service)["containerSpecGcsPath"] == deployments["defaults"].output("template")
    assert sent(service)["parameters"] == {
        "input": "gs://demo-project-tftflow-data/input/*.csv",
        "output": "gs://demo-project-tftflow-output/{run_id}",
    }


@pytest.mark.parametrize("path", sorted(REPO.glob("templates/launch/*.yaml")), ids=lambda path: path.name)
def test_an_example_flags_file(shell_with_gcloud, service, path):
    (command,) = re.findall(r"^# +(gcloud .*)", path.read_text(), re.MULTILINE)
    shell_with_gcloud(command)

    assert sent(service)["parameters"] == yaml.safe_load(path.read_text())["--parameters"]
