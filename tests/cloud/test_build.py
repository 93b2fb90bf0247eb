"""cloudbuild.yaml and the Dockerfile. `make image-check` builds the image itself."""

import json
import re
import string

import pytest
import yaml
from google.cloud.dataflow_v1beta3 import ContainerSpec, LaunchFlexTemplateRequest
from google.cloud.devtools.cloudbuild_v1 import Build

from cloud.stand_in import REPO
from tftflow.config.flags import FLAGS
from tftflow.version import __version__

BUILD = Build.from_json(json.dumps(yaml.safe_load((REPO / "cloudbuild.yaml").read_text())))


def steps(**substitutions):
    """The steps by id, as Cloud Build would run them. An undefined variable raises."""
    values = {"PROJECT_ID": "demo-project", "BUILD_ID": "b1", **BUILD.substitutions, **substitutions}
    return {step.id: step for step in Build.from_json(string.Template(Build.to_json(BUILD)).substitute(values)).steps}


def variables(step):
    return dict(item.split("=", 1) for item in step.env)


def test_the_image_is_tested_before_it_is_pushed_and_published():
    image = f"us-central1-docker.pkg.dev/demo-project/tftflow/tftflow:{__version__}-b1"
    assert list(steps()) == ["build", "test", "push", "publish"]
    build, test, push, publish = steps().values()
    assert not any(step.wait_for or step.allow_failure for step in BUILD.steps)
    assert list(build.args) == ["build", "--tag", image, "--build-arg", f"IMAGE={image}", "."]
    assert test.name == push.args[1] == variables(publish)["IMAGE"] == image
    assert (REPO / test.args[0]).is_file()


def test_every_substitution_is_used():
    """Cloud Build refuses a build with one that is not."""
    used = set(re.findall(r"\$\{(_\w+)\}", Build.to_json(BUILD)))
    assert used == set(BUILD.substitutions)


def test_the_bases_have_one_python_and_the_locked_beam():
    bases = dict(re.findall(r"^ARG (\w+)_IMAGE=(.+)$", (REPO / "Dockerfile").read_text(), re.MULTILINE))
    (beam,) = re.findall(r"^apache-beam==(\S+)", (REPO / "requirements.lock").read_text(), re.MULTILINE)
    (minor,) = re.findall(r"^python:3\.(\d+)\.\d+-slim-\w+$", bases["PYTHON"])
    assert bases["BEAM"] == f"apache/beam_python3.{minor}_sdk:{beam}"
    assert re.search(rf"/python3{minor}-template-launcher-base:\d{{8}}-rc\d\d$", bases["LAUNCHER"])


@pytest.mark.slow
def test_the_build_uses_the_names_that_terraform_makes(deployments):
    deployment, publish = deployments["defaults"], variables(steps()["publish"])
    (repository,) = deployment.resources("google_artifact_registry_repository").values()
    assert publish["TEMPLATE"] == deployment.output("template")
    assert publish["TEMP_BUCKET"] == deployment.output("buckets")["temp"]
    assert publish["WORKER_ACCOUNT"].startswith(deployment.resources("google_service_account")["worker"]["account_id"])
    assert publish["IMAGE"].startswith("{location}-docker.pkg.dev/{project}/{repository_id}/".format(**repository))


@pytest.mark.slow
def test_gcloud_publishes_the_metadata_with_the_schedules_environment(deployments, shell_with_gcloud, service):
    """From Terraform's command, through gcloud and the publish step, to the template file."""
    deployment = deployments["private"]
    metadata = {
        "@type": "type.googleapis.com/google.devtools.cloudbuild.v1.BuildOperationMetadata",
        "build": {"id": "b1", "projectId": "demo-project"},
    }
    service.answers["builds"] = [{"name": "operations/1", "metadata": metadata}]
    command = re.sub(r"--gcs-source-staging-dir=\S+", "--no-source --async", deployment.output("build_command"))
    shell_with_gcloud(command)
    (sent,) = [Build.from_json(body) for path, body in service.calls if path.endswith("/builds")]
    assert sent.service_account.endswith("/tftflow-builder@demo-project.iam.gserviceaccount.com")
    assert (sent.steps, set(sent.substitutions)) == (BUILD.steps, set(BUILD.substitutions))

    publish = steps(**sent.substitutions)["publish"]
    printed = shell_with_gcloud(f"bash {publish.args[0]} --print-only", **variables(publish))
    spec = ContainerSpec.from_json(yaml.safe_load(printed))  # gcloud prints the JSON as one YAML string

    assert spec.image == variables(publish)["IMAGE"]
    assert [parameter.name for parameter in spec.metadata.parameters] == [flag.name for flag in FLAGS]
    scheduled = LaunchFlexTemplateRequest.from_json(deployment.launch_body("nightly")).launch_parameter.environment
    same = "service_account_email temp_location staging_location subnetwork ip_configuration kms_key_name machine_type"
    for field in same.split():
        assert getattr(spec.default_environment, field) == getattr(scheduled, field), field
