"""What decides whether a job on GCS and Dataflow scales: requests, listings, the graph's size and its shape."""

import fnmatch
import re
from pathlib import Path

import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from benchmarks import gcs as requests
from google.cloud.storage import Blob

from cloud.run_staged import run_staged
from speeds import slow_except
from support import column, read_examples, run_job
from tftflow.columns import limits
from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.execution import pipeline, spill
from tftflow.execution.fit import counting
from tftflow.execution.options import plan_execution
from tftflow.input.blocks import plan_blocks
from tftflow.system import globs, storage

TOP = f"gs://{requests.BUCKET}"


@pytest.fixture
def gcs():
    with requests.emulator() as emulator:
        yield emulator


@pytest.mark.job
def test_a_small_file_costs_two_requests_a_pass(gcs, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    assert requests.requests_for_a_small_file(gcs, 25) == 2


def test_latest_costs_the_same_whatever_lies_below(gcs):
    assert requests.requests_for_latest(gcs, 3000) <= 4  # the client itself asks once about the bucket


@pytest.mark.parametrize("most_folders", slow_except([100, 1], [100]))
@pytest.mark.parametrize("pattern", ["a/*.csv", "*/x.csv", "[ab]/*/?.csv", "a*/deep/*", "c/*.csv", "*/"])
def test_a_glob_lists_only_its_own_levels(gcs, monkeypatch, pattern, most_folders):
    monkeypatch.setattr(globs, "_MOST_FOLDERS", most_folders)
    names = ["x.csv", "a/x.csv", "a/y.txt", "a/deep/z.csv", "a/deep/er/w.csv", "ab/deep/v.csv", "b/x.csv", "b/c/d.csv"]
    gcs.put(dict.fromkeys(names, b"x"))
    expected = [name for name in names if name.count("/") == pattern.count("/") and fnmatch.fnmatchcase(name, pattern)]
    assert [file.path for file in globs.match(f"{TOP}/{pattern}")] == sorted(f"{TOP}/{name}" for name in expected)
    assert most_folders == 1 or all("delimiter=/" in request for request in gcs.requests if "/o?" in request)


def test_many_small_remote_files_make_many_blocks():
    files = [InputFile(f"gs://b/{number}.csv", 10_000) for number in range(100_000)]
    execution = plan_execution(["--runner=DataflowRunner"], 100_000 * (10_000 + 2**20))
    blocks, _ = plan_blocks(files, ReadSpec("csv", ()), execution.block_bytes)
    assert len(blocks) > 256 and [part.file for block in blocks for part in block.parts] == files


def test_a_file_is_read_ahead_only_where_a_core_would_be_idle():
    local, remote = plan_execution(["--direct_num_workers=2"], 0), plan_execution(["--runner=DataflowRunner"], 0)
    assert local.has_idle_cores([100]) and local.has_idle_cores([90, 5, 5]) and remote.has_idle_cores([25] * 4)
    assert not local.has_idle_cores([25] * 4)


@pytest.mark.job
def test_the_graph_does_not_grow_with_the_files(gcs, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    assert requests.graph_of_many_files(gcs, 20_000) < 200_000


def test_a_large_object_is_rewritten_in_steps(gcs, monkeypatch):
    gcs.put({"large": b"content"})
    calls, rewrite = [], Blob.rewrite

    def in_steps(target, source, token=None, retry=None):
        calls.append(token)
        return rewrite(target, source) if len(calls) == 3 else (f"after {len(calls)}", 0, 0)

    monkeypatch.setattr(Blob, "rewrite", in_steps)
    storage.duplicate(f"{TOP}/large", f"{TOP}/twin")
    assert calls == [None, "after 1", "after 2"] and storage.read_bytes(f"{TOP}/twin") == b"content"


@pytest.mark.parametrize("flag", ["input", "output", "transform_fn", "keep_ids_from"])
def test_a_mistyped_bucket_is_named(gcs, capsys, flag):
    gcs.put({"a.csv": requests.ROWS})
    flags = {
        "input": f"{TOP}/a.csv",
        "output": f"{TOP}/out",
        flag: "gs://bnech/fits/{latest}" if "_" in flag else "gs://bnech/a",
    }
    assert run_job(*(f"--{name}={value}" for name, value in flags.items())) == 2
    assert re.fullmatch(
        r"Error: .*Cannot read gs://bnech/\S+ there is no bucket called 'bnech'. [^{]*", capsys.readouterr().err
    )


def test_dataflow_without_our_image_is_refused(gcs, capsys, monkeypatch):
    gcs.put({"a.csv": requests.ROWS})
    monkeypatch.delenv("TFTFLOW_IMAGE", raising=False)
    dataflow = ["--runner=DataflowRunner", "--dataflow_endpoint=http://127.0.0.1:9", "--no_auth"]
    assert run_job(f"--input={TOP}/a.csv", f"--output={TOP}/out", *dataflow) == 2
    assert "lacks tftflow" in capsys.readouterr().err
    for flag in ("--sdk_container_image=ours", "--extra_package=tftflow.whl"):
        assert plan_execution([*dataflow, flag], 0).gives_workers_code


@pytest.mark.job
def test_each_pass_reads_a_shuffle_and_nothing_large_travels_as_an_element(launcher, bucket, tmp_path, monkeypatch):
    """With every limit made small, the list of files and the vocabulary wait in the working folder."""
    monkeypatch.setattr(pipeline, "REMOTE_ELEMENT_BYTES", 1000)
    monkeypatch.setattr(spill, "_GRAPH_BYTES", 0)
    monkeypatch.setattr(counting, "_INPUT_BYTES_A_SHARD", 60_000)
    tokens = [f"token-{number:05}" for number in range(12_000)]
    rows = bucket.put("in.csv", "x,token\n" + "".join(f"{n % 7},{token}\n" for n, token in enumerate(tokens)))
    config = bucket.put("job.yaml", "features: {x: [{fill: median}, scale_to_0_1]}")
    assert run_job(*launcher.arguments({"input": rows, "config": config, "output": f"{bucket.url}/out"})) == 0

    transforms = beam_runner_api_pb2.Pipeline.FromString(launcher.staged_graph()).components.transforms.values()
    leaves = [one for one in transforms if not one.subtransforms]
    makers = {made: one for one in leaves for made in one.outputs.values()}
    passes = [one for one in leaves if re.search(r"ParDo\((Summarize|_Apply)\)", one.unique_name)]
    shuffles = {makers[makers[one.inputs["None"]].inputs["None"]].unique_name for one in passes}
    assert len(passes) == len(shuffles) == 3 and all(name.endswith("GroupByKey") for name in shuffles)

    elements, wrap = [], spill.Spill.wrap
    monkeypatch.setattr(spill.Spill, "wrap", lambda self, value: elements.append(wrap(self, value)) or elements[-1])
    run_staged(launcher.staged_graph())
    assert max(map(len, elements)) < 40_000 and sum(isinstance(one, str) for one in elements) >= 7
    output = bucket.download("out", tmp_path / "out")
    assert Path(output, "transform_fn/assets/token").read_text().split() == tokens[::-1]
    assert column(read_examples(output), "token") == list(range(12_000))[::-1]
