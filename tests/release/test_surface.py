"""Nothing that a release offered by name has gone."""

import json
import os
import subprocess
import sys

import pytest
import yaml

import tftflow
from release import observing, surface
from release.pinned import RELEASES, assert_same, read_json, unpacked
from release.upgrading import fill_gaps_with_zero
from support import ROOT
from tftflow.cli.main import main

CASES = [
    pytest.param(release, case, id=f"{release.name}-{number}")
    for release in RELEASES
    for number, case in enumerate(yaml.safe_load((release / "accepted.yaml").read_text()), 1)
]


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def pinned(release):
    return read_json(release / "surface.json")


@pytest.fixture
def jobs(release, tmp_path, monkeypatch):
    folder = unpacked(release, tmp_path)
    monkeypatch.chdir(folder)
    return folder


def gone(found, pinned):
    """Each name of ``pinned``, or item under a name, that ``found`` lacks."""
    return [name for name in pinned if name not in found] + [
        f"{name} {item}" for name in pinned if name in found for item in pinned[name] if item not in found[name]
    ]


def check(config, folder):
    (folder / "case.yaml").write_text(json.dumps(config, default=str))
    return main(["check", f"--config={folder / 'case.yaml'}"])


def test_commands_flags_and_choices(pinned):
    found = surface.commands()
    assert pinned["commands"].keys() <= found.keys()
    for command, flags in pinned["commands"].items():
        assert gone(found[command], flags) == [], command
    assert surface.printed("--version").split() == ["tftflow", tftflow.__version__]


@pytest.mark.parametrize(("release", "case"), CASES)
def test_settings_are_accepted(case, jobs):
    assert (check(case["config"], jobs) if "config" in case else main(["check", *case["flags"].split()])) == 0


@pytest.mark.parametrize(
    "unknown", [{"gone": 1}, {"output": {"gone": 1}}, {"features": {"height": [{"abs": {"gone": 1}}]}}]
)
def test_a_key_that_had_gone_would_be_refused(unknown, jobs, capsys):
    assert check({"input": {"files": "plain/in.csv"}} | unknown, jobs) == 2
    assert "gone" in capsys.readouterr().err


def test_the_accepted_settings_use_every_key_flag_and_choice(release, pinned):
    so_far = RELEASES[: RELEASES.index(release) + 1]
    cases = [case for one in so_far for case in yaml.safe_load((one / "accepted.yaml").read_text())]
    keys = {key for case in cases for key in surface.dotted(case.get("config", {}))}
    assert set(pinned["config_keys"]) - keys == set()
    used = {"--help": []}
    for flag, _, value in (word.partition("=") for case in cases for word in case.get("flags", "").split()):
        used.setdefault(flag, []).append(value)
    assert gone(used, pinned["commands"]["run"]) == []


def test_steps_take_their_parameters(pinned, jobs):
    """The refit of the same job holds the defaults, since its manifest records them."""
    features = read_json(jobs / "steps/output/manifest.json")["features"]
    used = [step for feature in features.values() for step in feature["steps"]]
    for name, step in pinned["steps"].items():
        uses = [it["params"] for it in used if it["step"] == name]
        assert uses and all(params.keys() == {*step["required"], *step["defaults"]} for params in uses), name
        for key, default in step["defaults"].items():
            assert default in [params[key] for params in uses], (name, key)

    config = yaml.safe_load((jobs / "steps/job.yaml").read_text())
    for name, entry in config["features"].items():
        spelt_out = (features.get(name) or features[f"{name}_index"])["steps"]
        for params in (it["params"] for it in spelt_out if it["params"].get("file")):
            params["file"] = os.path.basename(params["file"])
        for params in (it["params"] for it in spelt_out if it["params"].get("function")):
            params["function"] = os.path.basename(params["function"])
        sources = entry["from"] if isinstance(entry, dict) else name
        config["features"][name] = {"from": sources, "steps": [{it["step"]: it["params"]} for it in spelt_out]}
    path = jobs / "steps/spelt_out.yaml"
    path.write_text(json.dumps(config, default=str))
    fill_gaps_with_zero(path)
    assert main(["check", f"--config={path}"]) == 0


def test_init_prints_a_config_that_is_accepted(jobs):
    (jobs / "starter.yaml").write_text(surface.printed("init", "--input=plain/in.csv", "--label_columns=species"))
    assert "species" in surface.printed("check", "--config=starter.yaml")


def test_template_parameters(pinned):
    found = surface.template_parameters(ROOT)
    assert gone(found["choices"], pinned["template"]["choices"]) == []
    assert set(found["required"]) <= set(pinned["template"]["required"])


@pytest.mark.slow
def test_the_templates_entry_point_runs_a_job(jobs):
    command = [sys.executable, ROOT / "pipeline/main.py", "--config", "scored/job.yaml", "--output", "new"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(ROOT / "pipeline")}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_same(observing.written(jobs / "new"), read_json(jobs / "scored/values.json")["written"])


def test_terraform_variables_and_outputs(pinned):
    found = surface.terraform(ROOT)
    assert gone(found["variables"], pinned["terraform"]["variables"]) == []
    assert gone(found["outputs"], pinned["terraform"]["outputs"]) == []
    assert set(found["required"]) <= set(pinned["terraform"]["required"])


def test_public_names_and_attributes(pinned, jobs):
    assert [name for name in pinned["names"] if name not in tftflow.__all__ or not hasattr(tftflow, name)] == []
    objects = surface.objects(tftflow.load("scored/output"))
    assert [
        f"{kind}.{name}"
        for kind, names in pinned["attributes"].items()
        for name in names
        if not hasattr(objects[kind], name)
    ] == []


def test_functions_take_the_same_calls(pinned, jobs):
    functions = surface.functions(tftflow.load("scored/output"))
    for name, then in pinned["functions"].items():
        now = surface.parameters(functions[name])
        positional = [it for it in then if it[1] != "KEYWORD_ONLY"]
        assert now[: len(positional)] == positional, name
        assert [it for it in then if it not in now] == [], name
        assert [it for it in now if it not in then and it[2] == "required"] == [], name


def test_mistakes_raise_the_public_error(jobs):
    with pytest.raises(tftflow.TftflowError):
        tftflow.load("plain")
    with pytest.raises(tftflow.TftflowError) as unknown:
        tftflow.load("plain/output").features["nothing"]
    assert isinstance(unknown.value, KeyError)
