"""The flags that `launch` has beyond those of `run`, and the Dataflow environment that they describe."""

from __future__ import annotations

import argparse
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from google.cloud import dataflow_v1beta3 as api

from tftflow.config.request import Parser
from tftflow.errors import TftflowError

_SET_BY_DATAFLOW = ("runner", "template_location")


def _matching(pattern: str, wanted: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return text

    return checked


def _count(text: str) -> int:
    return int(_matching("[1-9][0-9]{0,5}", "a positive whole number")(text))


_gcs = _matching("gs://[^/]+/.+", "a path such as gs://bucket/name")
_label = _matching("[a-z][a-z0-9_-]*=[a-z0-9_-]*", "a job label such as team=ml (columns go in --label_columns)")


def launch_parser() -> Parser:
    parser = Parser(
        prog="tftflow launch",
        usage="%(prog)s --template=gs://... --project=ID --region=REGION [flags of `tftflow run`] [options]",
        description="Check a job, start it on Dataflow, follow it, and exit with its result. A local config, schema or "
        "module is uploaded. Beam flags that are not listed here go to the job as pipeline options.",
    )
    add = parser.add_argument
    add("--template", required=True, type=_gcs, help="The template file that the build published.")
    add("--project", required=True, type=_matching("[a-z][a-z0-9.:-]*[a-z0-9]", "a project ID"), help="Its ID.")
    add("--region", required=True, type=_matching("[a-z]+-[a-z]+[0-9]+", "a region such as us-central1"))
    add(
        "--job_name",
        type=_matching("[a-z]([-a-z0-9]*[a-z0-9])?", "a job name: lower-case letters, digits and inner hyphens"),
        help="Only one job of a name can be active. Default: tftflow- and the time.",
    )
    add("--wait", choices=("true", "false"), default="true", help="With false, exit once the job is accepted.")
    url = _matching(r"(https?://)?([\w-]+(\.[\w-]+)*|\[[0-9a-f:]+\])(:[0-9]+)?(/[!-~]*)?|", "a URL")
    add("--dataflow_endpoint", type=url, metavar="URL", help="Another address of the Dataflow API.")
    add = parser.add_argument_group("machines", "What is not given comes from the template file.").add_argument
    # The flags have Beam's names. Each `dest` is a field of FlexTemplateRuntimeEnvironment.
    field = functools.partial(add, metavar="X")
    field("--temp_location", type=_gcs, help="A gs:// folder for temporary files and for uploads.")
    field("--staging_location", type=_gcs, help="A gs:// folder for the job's graph.")
    field("--service_account_email", help="The account of the launcher and the workers.")
    field("--machine_type", "--worker_machine_type", help="The workers' machine type.")
    field("--launcher_machine_type", default="e2-standard-2", help="Default %(default)s.")
    field("--num_workers", type=_count, help="Workers to start with.")
    field("--max_num_workers", dest="max_workers", type=_count, help="The most workers to scale to.")
    field("--disk_size_gb", type=_count, help="Each worker's disk.")
    field("--worker_zone", help="The workers' zone. Dataflow chooses by default.")
    field("--network", help="The workers' network.")
    field("--subnetwork", help="regions/REGION/subnetworks/NAME, or a Shared VPC subnetwork's URL.")
    field("--dataflow_kms_key", dest="kms_key_name", help="The Cloud KMS key for the job's state and disks.")
    add("--no_use_public_ips", action="store_true", help="Give the machines private addresses only.")
    add("--experiments", "--experiment", action="append", default=[], metavar="NAME", help="May be repeated.")
    add("--labels", "--label", action="append", default=[], type=_label, metavar="KEY=VALUE", help="May be repeated.")
    return parser


def runtime_environment(options: argparse.Namespace, beam_args: Sequence[str]) -> dict[str, Any]:
    """Returns the fields of a FlexTemplateRuntimeEnvironment. One that is left out keeps the template's default."""
    fields = {name: getattr(options, name, None) for name in api.FlexTemplateRuntimeEnvironment.meta.fields} | {
        "ip_configuration": "WORKER_IP_PRIVATE" if options.no_use_public_ips else None,
        "additional_experiments": [name for names in options.experiments for name in names.split(",")],
        "additional_user_labels": dict(label.split("=") for label in options.labels),
        "additional_pipeline_options": _pipeline_options(beam_args),
    }
    return {name: value for name, value in fields.items() if value}


def _pipeline_options(beam_args: Sequence[str]) -> list[str]:
    """Returns Beam's flags as the API takes them: ``name=value``, or ``name`` for a switch."""
    options: list[str] = []
    for word in beam_args:
        if word.startswith("--"):
            options.append(word[2:])
        elif options and "=" not in options[-1]:
            options[-1] += f"={word}"
        else:
            raise TftflowError(f"{word!r} belongs to no flag. Quote a glob, so that the shell does not expand it.")
    for option in options:
        name = option.partition("=")[0]
        if name in _SET_BY_DATAFLOW:
            raise TftflowError(f"--{name} is set by Dataflow when it starts a template. Leave it out.")
    return options
