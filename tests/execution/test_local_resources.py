"""What a local run must survive: a full scratch disk, the runner's own loss of elements, a power cut and a kill."""

import contextlib
import errno
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker import data_plane

import tftflow
from jobs import finished, job
from support import run_job
from tftflow.columns import limits
from tftflow.execution.fit import counting
from tftflow.execution.read import kept_batches
from tftflow.execution.read.kept_batches import BatchCache
from tftflow.input.randomness import FOLD
from tftflow.system import storage

X = np.arange(4000)
SHOPS = [f"s{number}" for number in np.random.default_rng(0).zipf(1.5, len(X)) % 50]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A job of two blocks and several batches, checked against NumPy."""
    monkeypatch.setattr(BatchCache, "pays_for", lambda source: True)
    monkeypatch.setattr(counting, "_LEAST_SPILLED_BYTES", 0)
    monkeypatch.setattr(limits, "BATCH_BYTES", 2000)
    (tmp_path / "in.csv").write_text("x,shop\n" + "".join(f"{x},{shop}\n" for x, shop in zip(X, SHOPS, strict=True)))
    features = {"x": ["scale_to_z_score"], "shop": ["compute_and_apply_vocabulary"]}
    (tmp_path / "job.json").write_text(json.dumps({"input": {"files": "in.csv"}, "features": features}))

    def run():
        flags = f"--output={tmp_path / 'out'}", f"--scratch_dir={tmp_path / 'scratch'}", "--direct_num_workers=2"
        assert run_job(f"--config={tmp_path / 'job.json'}", *flags) == 0
        rows = tftflow.load(str(tmp_path / "out")).to_pandas("train")
        order = [shop for _, shop in sorted(((n, shop) for shop, n in Counter(SHOPS).items()), reverse=True)]
        np.testing.assert_allclose(rows.x, (X - X.mean()) / X.std(), atol=1e-5)
        assert [order[number] for number in rows.shop] == SHOPS
        assert not [path for path in (tmp_path / "scratch").rglob("*") if path.is_file()]

    return run


@pytest.mark.job
@pytest.mark.parametrize("room", [0, 20_000])
def test_a_full_scratch_disk_changes_no_result(run, tmp_path, monkeypatch, room):
    refused = []

    class Full:
        def __init__(self, file):
            self._file = file

        def __getattr__(self, name):
            if name.startswith("write") and self._file.tell() >= room:
                refused.append(os.path.basename(os.path.dirname(self._file.name)))
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return getattr(self._file, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self._file.close()

    def opening(path, mode="r", *args, **options):
        file = open(path, mode, *args, **options)  # noqa: SIM115
        return Full(file) if mode == "wb" and str(path).startswith(str(tmp_path / "scratch")) else file

    monkeypatch.setattr(storage, "open", opening, raising=False)
    run()
    assert set(refused) == ({"rows"} if room else {"rows", "counts"})


@pytest.mark.job
def test_kept_rows_stay_within_their_limit_and_go_once_they_are_written(run, monkeypatch):
    monkeypatch.setattr(kept_batches, "MOST_BYTES", 40_000)  # room for one block of the two
    drop, sizes = BatchCache.drop, []

    def dropping(cache, block):
        sizes.append(os.path.getsize(path) if os.path.exists(path := cache._path(block)) else 0)
        drop(cache, block)
        assert not cache.has(block)

    monkeypatch.setattr(BatchCache, "drop", dropping)
    run()
    assert len(sizes) == 2 and 0 in sizes and sum(sizes) <= 40_000


@pytest.mark.job
def test_no_timer_flushes_the_runners_streams(run, monkeypatch):
    """Its thread erases what is written between its send and its clear."""
    create, timers = data_plane.ClosableOutputStream.create, []
    monkeypatch.setattr(worker_handlers, "DATA_BUFFER_TIME_LIMIT_MS", 1000)  # Beam's own value
    monkeypatch.setattr(
        data_plane.ClosableOutputStream, "create", lambda *args: timers.append(args[2]) or create(*args)
    )
    run()
    assert set(timers) == {0}


def test_kept_batches_come_back_with_their_splits_and_their_own_columns(tmp_path):
    train, held_out = pa.record_batch({"x": [1, 2], FOLD: [0, 1]}), pa.record_batch({"x": [3]})
    batches = [("train", train), ("eval", held_out), ("train", train.slice(1))]
    cache = BatchCache(str(tmp_path))
    assert list(cache.record(0, batches)) == batches
    assert list(cache.play(0)) == batches
    assert list(cache.record(1, [])) == list(cache.play(1)) == []


def listening_sockets():
    """Those of this process and of the ones that it has started."""
    sockets = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            sockets.update(socket.laddr for socket in process.net_connections() if socket.status == "LISTEN")
    return sockets


@pytest.mark.job
@pytest.mark.parametrize(("mode", "ports"), [("in_memory", 0), ("multi_threading", 4), ("multi_processing", 6)])
def test_a_local_job_listens_on_loopback_only(mode, ports, own_folder, monkeypatch):
    earlier, listening, close = listening_sockets(), set(), worker_handlers.WorkerHandlerManager.close_all

    def noting(manager):
        listening.update(listening_sockets() - earlier)
        close(manager)

    monkeypatch.setattr(worker_handlers.WorkerHandlerManager, "close_all", noting)
    finished(job("x\n1\n2\n"), f"--direct_running_mode={mode}", "--direct_num_workers=2")
    assert len({address.port for address in listening}) == ports
    assert {address.ip for address in listening} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.job
@pytest.mark.usefixtures("own_folder")
def test_files_are_synced_before_the_old_result_goes_and_before_success(monkeypatch):
    finished(job("x\n1\n2\n"))
    old, synced = os.stat("o/manifest.json").st_ino, {"with the old": set(), "between": set(), "after": set()}

    def sync(descriptor):
        when = (
            "between"
            if not os.path.exists("o/_SUCCESS")
            else "with the old"
            if os.stat("o/manifest.json").st_ino == old
            else "after"
        )
        synced[when].add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", sync)
    files = [Path("o", name) for name in finished(job("x\n1\n3\n")).manifest.files if name != "_SUCCESS"]
    assert {path.stat().st_ino for path in files} <= synced["with the old"]
    assert {path.parent.stat().st_ino for path in files} <= synced["between"]
    assert {os.stat(path).st_ino for path in ("o", "o/_SUCCESS")} <= synced["after"]


@pytest.mark.job
@pytest.mark.usefixtures("own_folder")
def test_a_job_ends_with_its_caller_and_the_next_run_clears_up(tmp_path):
    os.mkdir("tmp")
    script = "import pandas, tftflow; tftflow.run(input=pandas.DataFrame({'x': [1, 2]}), output='o')"
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}, stdout=subprocess.PIPE
    ) as caller:
        caller.stdout.readline()
        [child] = psutil.Process(caller.pid).children()
        caller.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    assert not Path("o/_SUCCESS").exists() and list(Path("tmp").rglob("frame.parquet"))
    with mock.patch("tempfile.tempdir", str(tmp_path / "tmp")), mock.patch.dict(os.environ):
        finished(job("x\n1\n2\n"))
    assert not list(Path("tmp").rglob("frame.parquet"))
