"""Pins a release: runs the jobs and exports in its folder, and stores what they wrote, their values and its surface.

Make a folder with jobs and cases for what is new, and the jobs `steps`, `plain` and `scored`. A folder in
exports/ has a make.py that writes export/ from a job's output, and a score.yaml that names the file to score.
Then run this with the release's own code:

    PYTHONPATH=RELEASE_CHECKOUT/pipeline:tests python -m release.pin tests/release/vX_Y_Z /data/tftflow

Outputs record where they were made, so the jobs run in the second folder. It must be new, and is removed afterwards.
Never pin a folder again with later code: what the release itself wrote is the whole point.
"""

import contextlib
import json
import os
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

import tftflow
from release import observing, surface
from support import manifest_of, run_job

CHECKOUT = Path(tftflow.__file__).parents[2]


def as_json(value, indent=""):
    """A line for each list, so that a feature's values can be read at a glance."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    lines = [f"{indent} {as_json(name)}: {as_json(value[name], indent + ' ')}" for name in sorted(value)]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def values(job, scratch):
    output = job / "output"
    assert run_job(f"--config={job / 'job.yaml'}", f"--output={output}") == 0
    shutil.make_archive(str(output), "zip", output)
    out = tftflow.load(output)
    return {
        "written": observing.written(output),
        "described": observing.described(out),
        "datasets": observing.datasets(out),
        "stock": observing.by_stock_tft(output),
        "served": observing.served(job, out, scratch / "export"),
        "applied": observing.applied(job, output, scratch / "applied"),
        **observing.transformed(job, out),
    }


def export_values(folder, scratch):
    with contextlib.chdir(folder):
        runpy.run_path("make.py")
    shutil.make_archive(str(folder / "export"), "zip", folder / "export")
    return observing.scored(folder, scratch)


def write_json(path, value):
    path.write_text(as_json(value) + "\n", encoding="utf-8")


def steps():
    """Each step's required parameters and its others' defaults, from the reference that the step table writes."""
    found = {}
    reference = (CHECKOUT / "docs/steps.md").read_text()
    for name, cell in re.findall(r"^\| `(\w+)` \|[^|]*\|[^|]*\|([^|]*)\|", reference, re.M):
        parameters = re.findall(r"(\*\*)?`(\w+)(?:: ([^`]+))?`", cell)
        found[name] = {
            "required": [key for bold, key, _ in parameters if bold],
            "defaults": {key: yaml.safe_load(default) for bold, key, default in parameters if not bold},
        }
    return found


def whole_surface(jobs, scratch):
    assert run_job(f"--input={jobs / 'plain/in.csv'}", f"--output={scratch}") == 0
    out = tftflow.load(jobs / "scored/output")
    return {
        "commands": surface.commands(),
        "config_keys": list(surface.dotted(manifest_of(scratch)["config"])),
        "steps": steps(),
        "template": surface.template_parameters(CHECKOUT),
        "terraform": surface.terraform(CHECKOUT),
        "names": tftflow.__all__,
        "functions": {name: surface.parameters(it) for name, it in surface.functions(out).items()},
        "attributes": {name: [key for key in vars(it) if key[0] != "_"] for name, it in surface.objects(out).items()},
    }


def pin(release, work):
    assert not release.resolve().is_relative_to(CHECKOUT), "Run this with the release's own checkout first on the path"
    work.mkdir(parents=True)
    try:
        tempfile.tempdir = os.environ["TMPDIR"] = str(work)
        jobs = shutil.copytree(release / "jobs", work / "jobs")
        exports = shutil.copytree(release / "exports", work / "exports")
        for job in sorted(jobs.iterdir()):
            write_json(job / "values.json", values(job, work / job.name))
        for export in sorted(exports.iterdir()):
            write_json(export / "values.json", export_values(export, work / "scores" / export.name))
        write_json(release / "surface.json", whole_surface(jobs, work / "defaults"))
        unzipped = shutil.ignore_patterns("output", "export", "__pycache__")
        for folder in (jobs, exports):
            shutil.copytree(folder, release / folder.name, ignore=unzipped, dirs_exist_ok=True)
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    pin(*map(Path, sys.argv[1:]))
