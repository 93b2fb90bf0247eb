"""Whole jobs on a Dask scheduler and two worker processes, whose only shared storage is the GCS emulator."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import tftflow
from cloud import cluster
from cloud.conftest import free_port, serving
from onnx_support import export_doubling
from support import ROOT, run_job
from tftflow.execution import options

pytestmark = pytest.mark.slow

ROWS = 3000
CONFIG = {
    "input": {"files": "orders/*.csv", "max_bad_rows": 1},
    "lookups": {"shops": {"files": "shops.csv", "on": "shop"}},
    "columns": {"total": "price * shops.tax"},
    "checks": [{"unique": "id"}],
    "splits": {"ratios": {"train": 4, "eval": 1}, "by": "id"},
    "label_columns": ["paid"],
    "keep": ["id"],
    "features": {"risk": {"from": "shop", "steps": [{"target_encode": {"label": "paid"}}, "scale_to_z_score"]}},
    "output": {"shuffle": True, "num_shards": 4},
}
MODULE = """
import tensorflow_transform as tft
from naming import scaled

def preprocessing_fn(inputs):
    shop = tft.compute_and_apply_vocabulary(inputs["shop"], vocab_filename="shop")
    return {"id": inputs["id"], scaled("price"): tft.scale_to_z_score(inputs["price"]), "shop": shop}
"""


@pytest.fixture(scope="module")
def files(make_bucket):
    bucket, draw = make_bucket(), np.random.default_rng(0)
    shops = [f"shop {number}" for number in range(40)]
    orders = {"id": range(ROWS), "price": draw.lognormal(3, 1, ROWS).round(2), "shop": draw.choice(shops, ROWS)}
    orders = pd.DataFrame(orders | {"paid": draw.integers(2, size=ROWS)})
    bucket.put("orders/a.csv", orders[:2500].to_csv(index=False))
    bucket.put("orders/b.csv", orders[2500:].to_csv(index=False) + "1,2,3,4,5\n")
    bucket.put("shops.csv", pd.DataFrame({"shop": shops[3:], "tax": draw.uniform(1, 2, 37)}).to_csv(index=False))
    bucket.put("config.json", json.dumps(CONFIG))
    bucket.put("module.json", json.dumps({"input": CONFIG["input"], "preprocessing": {"module_file": "module.py"}}))
    bucket.put("module.py", MODULE)
    bucket.put("naming.py", "def scaled(name):\n    return name + '_z'\n")
    return bucket


@pytest.fixture(scope="module")
def workers(emulator, tmp_path_factory):
    """The worker processes, with a client open."""
    port, home, dask = free_port(), tmp_path_factory.mktemp("cluster"), [sys.executable, "-m", "dask"]
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, PYTHONPATH=str(ROOT / "tests")))
        stack.enter_context(serving([*dask, "scheduler", *local, f"--port={port}"], home, port))
        processes = []
        for folder in (home / "0", home / "1"):
            folder.mkdir()
            own = {"TMPDIR": str(folder), "HOME": str(folder)}
            command = [*dask, "worker", f"127.0.0.1:{port}", *local, "--no-nanny", "--nthreads=2", "--memory-limit=0"]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=folder, env=os.environ | own)))
            stack.callback(processes[-1].kill)
        client = stack.enter_context(Client(f"127.0.0.1:{port}"))
        client.wait_for_workers(2, timeout=120)
        client.run(cluster.keep_to_own_folder, tempfile.gettempdir())
        yield processes


@pytest.fixture
def run(files, workers, monkeypatch):
    monkeypatch.setattr(options, "_REMOTE_BLOCKS", (10_000, 10_000))

    def finished(name, *flags, local=False):
        where = [] if local else ["--runner=cloud.cluster.Cluster", f"--scratch_dir={files.url}/scratch"]
        assert run_job(*flags, f"--output={files.url}/{name}", *where) == 0
        assert files.names("scratch") == files.names(f"{name}/_runs") == []
        return tftflow.load(f"{files.url}/{name}")

    return finished


@pytest.fixture(scope="module")
def local_fit(files):
    assert run_job(f"--config={files.url}/config.json", f"--output={files.url}/local") == 0
    return tftflow.load(f"{files.url}/local")


def assert_same(found, expected):
    """The order of the rows too."""
    assert found.manifest.rows == expected.manifest.rows and found.manifest.rows.written == ROWS
    assert (found.manifest.checks, found.manifest.lookups) == (expected.manifest.checks, expected.manifest.lookups)
    for split in expected.manifest.splits:
        pd.testing.assert_frame_equal(found.to_pandas(split), expected.to_pandas(split), atol=1e-6)


def test_a_config(run, files, local_fit):
    assert_same(run("config", f"--config={files.url}/config.json"), local_fit)


def test_a_module(run, files):
    flag = f"--config={files.url}/module.json"
    assert_same(run("module", flag), run("local-module", flag, local=True))


def test_histories_dedup_and_last_rows(run, files):
    window = {"window": {"last": 4, "statistic": "mean"}}
    config = {
        "input": CONFIG["input"],
        "dedup": "id",
        "history": {
            "shop": {"by": "shop", "time": "id"},
            "peers": {"by": "paid", "time": "id", "files": "orders/a.csv"},
        },
        "splits": {"by": "shop", "time": "id", "last": {"eval": 2}},
        "features": {
            name: {"from": f"{name}.price", "steps": [window, "scale_to_z_score"]} for name in ("shop", "peers")
        },
        "other_columns": "drop",
    }
    flag = f"--config={files.put('history.json', json.dumps(config))}"
    assert_same(run("history", flag), run("local-history", flag, local=True))


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_predictions(run, files, local_fit, kind):
    export = export_doubling(local_fit, "risk", kind, f"{files.url}/{kind}")
    found = run(f"scored-{kind}", f"--input={files.url}/orders/*.csv", f"--model={export}", "--max_bad_rows=1")
    written, served = found.to_pandas().set_index("id"), local_fit.to_pandas("eval").set_index("id")
    assert (len(written), found.manifest.rows.rejected) == (ROWS, 1)
    np.testing.assert_allclose(written.twice[served.index], 2 * served.risk, atol=1e-6)


def test_transform_mode(run, files, local_fit):
    flags = f"--input={files.url}/orders/*.csv", f"--transform_fn={files.url}/local", "--max_bad_rows=1"
    assert_same(run("applied", *flags), run("local-applied", *flags, local=True))


def test_a_worker_is_killed_in_the_middle_of_a_pass(run, files, workers, local_fit, monkeypatch):
    """It comes last, since it leaves one worker."""
    monkeypatch.setattr(cluster.Cluster, "fatal_step", "Transform/Apply")
    assert_same(run("survived", f"--config={files.url}/config.json"), local_fit)
    assert [process.poll() for process in workers] == [-9, None]
