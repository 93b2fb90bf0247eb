"""Odd flags, paths and stored files end in a message. A traceback would fail these tests as an exception or as text."""

import json
import shutil
from pathlib import Path

import pytest

import tftflow
from support import manifest_of, run_job
from tftflow import TftflowError
from tftflow.cli.main import main
from tftflow.config.flags import FLAGS
from tftflow.execution.options import plan_execution

ROWS = "x,word\n1,a\n3,b\n"
PATH_FLAGS = [flag for flag in FLAGS if flag.kind in ("file", "files", "folder")]
ODD_PATHS = {
    "s3://a/b": "either local or gs://",
    "HTTPS://a/b": "either local or gs://",
    "file:///a": "either local or gs://",
    "gs:/bucket/a": "either local or gs://",
    "gs://": "either local or gs://",
    "a\0b": "NUL",
    "\udcff": "not UTF-8",
    "[" * 5000: "Shorten it",
    "a/" * 1500: "Shorten it",
}


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(ROWS)


@pytest.fixture
def error_of(capsys):
    def run(*args, status=2):
        assert main(args) == status
        error = capsys.readouterr().err
        assert "Traceback" not in error
        return error

    return run


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    (folder / "in.csv").write_text(ROWS)
    assert run_job(f"--input={folder}/in.csv", f"--output={folder}/o") == 0
    return folder / "o"


@pytest.fixture
def o(fitted):
    return shutil.copytree(fitted, Path("o").absolute())


@pytest.mark.parametrize("flag", PATH_FLAGS, ids=lambda flag: flag.name)
def test_odd_paths_in_flags_and_configs(error_of, flag):
    others = ["--input=in.csv"] * (flag.name != "input")
    for path, words in ODD_PATHS.items():
        assert words in error_of("check", *others, f"--{flag.name}={path}")
        if flag.key and path != "\udcff":  # a config's text is always Unicode
            section, _, key = flag.key.rpartition(".")
            Path("job.json").write_text(json.dumps({section: {key: path}} if section else {key: path}))
            error = error_of("check", *others, "--config=job.json")
            assert words in error and "job.json:1" in error


def test_an_unknown_scheme_in_a_step(error_of):
    Path("job.yaml").write_text("features: {word: {apply_vocabulary: {file: 's3://a/b'}}}")
    assert "either local or gs://" in error_of("check", "--input=in.csv", "--config=job.yaml")


@pytest.mark.job
def test_odd_paths_of_an_output(error_of, o):
    out = tftflow.load(bytes(o))
    for path, words in ODD_PATHS.items():
        assert words in error_of("show", path)
        for use in [tftflow.load, lambda path: out.export(dict, path)]:
            with pytest.raises(TftflowError, match=words):
                use(path)


@pytest.mark.job
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--run_date=0001-01-01", "--output={date-1}"], "--run_date"),
        (["--custom_config=" + "[" * 100_000], "--custom_config"),
        (['--custom_config={"a":' + "[" * 400 + "]" * 400 + "}"], "nested more than"),
        (["--scratch_dir=in.csv"], "--scratch_dir"),
        (["--runner=os.path"], "Beam refuses"),
        (["--direct_num_workers=-1"], "--direct_num_workers"),
        (["--direct_num_workers=1000000"], "--direct_num_workers"),
        (["--performance_runtime_type_check"], "Leave it out"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_odd_flags_are_refused(error_of, flags, words):
    assert words in error_of("run", "--input=in.csv", "--output=o", *flags)
    assert not Path("o").exists()


@pytest.mark.job
def test_a_runner_that_cannot_start_says_why(error_of):
    assert "--job_endpoint" in error_of("run", "--input=in.csv", "--output=o", "--runner=PortableRunner", status=1)


def test_no_name_of_the_direct_runner_reaches_prism():
    assert plan_execution(["--runner=TestDirectRunner"], 1).options.get_all_options()["runner"] == "FnApiRunner"


def test_a_count_that_no_machine_word_holds(error_of):
    Path("job.yaml").write_text(f"input: {{files: in.csv, csv: {{skip_rows: {10**30}}}}}")
    assert "skip_rows" in error_of("init", "--config=job.yaml")


@pytest.mark.parametrize(
    ("flag", "words"), [("--dataflow_endpoint=http://[", "not a URL"), ("--network=\udcff", "UTF-8")]
)
def test_odd_flags_of_launch(error_of, flag, words):
    assert words in error_of("launch", "--template=gs://b/t", "--project=demo-project", "--region=us-east1", flag)


def test_a_working_folder_that_is_gone(error_of, tmp_path):
    shutil.rmtree(tmp_path)
    assert "No such file" in error_of("check", "--input=in.csv")


@pytest.mark.job
@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["config"], {}),
        (["config", "keep"], 7),
        (["config", "drift", "max"], "x"),
        (["reading"], {}),
        (["reading", "columns", 0, "type"], "x"),
        (["reading", "dialect", "delimiter"], None),
        (["features", "x", "steps", 0], {}),
        (["fitted", "word"], []),
        (["files"], ["_SUCCESS", []]),
        (["ended_runs"], 7),
    ],
    ids=str,
)
def test_a_damaged_manifest(error_of, o, place, value):
    entry = manifest = manifest_of(o)
    for key in place[:-1]:
        entry = entry[key]
    entry[place[-1]] = value
    (o / "manifest.json").write_text(json.dumps(manifest))
    if place[0] in ("files", "ended_runs"):
        assert "did not write" in error_of("check", "--input=in.csv", "--output=o", "--overwrite=true")
    else:
        assert "manifest.json is damaged" in error_of("show", "o")
        assert "manifest.json is damaged" in error_of("check", "--input=in.csv", "--transform_fn=o")


@pytest.mark.job
@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("transform_fn/saved_model.pb", 2),
        ("transformed_metadata/asset_map", 2),
        ("transformed_metadata/schema.pbtxt", 2),
        ("statistics/before/Split-train/FeatureStats.pb", 1),
    ],
)
def test_a_damaged_file_of_a_fit_is_named(error_of, o, name, status):
    (o / name).write_bytes(b"\xff[junk")
    error = error_of("run", "--input=in.csv", "--transform_fn=o", "--output=p", status=status)
    assert str(o) in error and name in error


@pytest.mark.job
def test_a_graph_from_another_fit(error_of, o):
    manifest = manifest_of(o)
    for section in ("features", "fitted"):
        manifest[section]["renamed"] = manifest[section].pop("x")
    (o / "manifest.json").write_text(json.dumps(manifest))
    assert "not the one of its manifest" in error_of(
        "run", "--input=in.csv", "--transform_fn=o", "--output=p", status=1
    )
