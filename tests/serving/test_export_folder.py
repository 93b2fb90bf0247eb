"""An export's folder is whole or can be written again, and is never replaced."""

import errno
import multiprocessing
import os
import signal
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from output_support import emulated_bucket
from tftflow import TftflowError
from tftflow.output import locking, ownership
from tftflow.serving.export.folder import writing_export
from tftflow.system import storage

FILES = ["assets/{}.txt", "saved_model.pb", "variables/variables.index"]
WRITES = range(1, len(FILES) + 3)  # A copy writes the journal, the files and _SUCCESS.


@pytest.fixture(scope="module")
def bucket():
    with emulated_bucket() as root:
        yield root


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """The system's temporary folder, in which nothing may stay."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(params=["new", "empty", "gcs"])
def target(request, tmp_path):
    if request.param == "gcs":
        return f"{request.getfixturevalue('bucket')}/{uuid.uuid4().hex}/1"
    if request.param == "empty":
        (tmp_path / "m[o]dels/1").mkdir(parents=True)
    return f"{tmp_path}/m[o]dels/1"


def export(target, name, then=lambda: None):
    with writing_export(target) as folder:
        for file in FILES:
            path = Path(folder, file.format(name))
            path.parent.mkdir(exist_ok=True)
            path.write_text(name)
        then()


def contents(folder):
    return {name: storage.read_bytes(storage.join(folder, name)).decode() for name in ownership.walk(folder)}


def assert_only_export(target, name, temporary):
    assert contents(target) == {file.format(name): name for file in FILES} | {"_SUCCESS": ""}
    assert not list(temporary.iterdir())
    if not storage.is_remote(target):
        assert os.listdir(storage.parent(target)) == ["1"]
        assert sorted(os.listdir(target)) == ["_SUCCESS", "assets", "saved_model.pb", "variables"]


def failing_at_write(count, target, fail):
    """Has ``fail`` called in the middle of that write to the target."""
    opened, open_write = [], storage.open_write

    class Failing:
        def __init__(self, path):
            self.file, self.counts = open_write(path), path.startswith(target)

        def __enter__(self):
            return self.file.__enter__()

        def __exit__(self, *error):
            opened.extend([self] if self.counts else [])
            if self.counts and len(opened) == count:
                try:
                    fail()
                except OSError as failure:
                    self.file.__exit__(OSError, failure, None)
                    raise
            return self.file.__exit__(*error)

    return mock.patch.object(storage, "open_write", Failing)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def export_until_killed(target, write, monkeypatch):
    """In a process of its own. At write 0 it dies before it starts to publish."""

    def run():
        monkeypatch.setattr(locking, "LEASE_SECONDS", 4.0)
        with failing_at_write(write, target, kill):
            export(target, "killed", kill if write == 0 else lambda: None)

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def copies(target):
    return storage.is_remote(target) or os.path.exists(target)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_kill_the_same_export_works(target, temporary, monkeypatch):
    """Each attempt meets what the one before it left, and none shows a server a graph without its other files."""
    for write in [0, *WRITES, 2] if copies(target) else [0]:
        export_until_killed(target, write, monkeypatch)
        names = set(ownership.walk(target))
        assert "_SUCCESS" not in names
        assert "saved_model.pb" not in names or names >= {file.format("killed") for file in FILES}
        # This stands for the minute after which a dead process's lease lapses.
        storage.delete([storage.join(target, name) for name in names if ownership.is_bookkeeping(name)])
    export(target, "retry")
    assert_only_export(target, "retry", temporary)


def test_a_full_disk_leaves_nothing_and_the_same_export_then_works(target, temporary):
    for write in [0, *WRITES] if copies(target) else [0]:
        with failing_at_write(write, target, fill_the_disk), pytest.raises(TftflowError, match="No space left"):
            export(target, "full", fill_the_disk if write == 0 else lambda: None)
        assert not contents(storage.parent(target)) and not list(temporary.iterdir())
    export(target, "retry")
    assert_only_export(target, "retry", temporary)


def test_a_new_local_version_appears_whole(tmp_path, temporary):
    def look():
        [working] = (tmp_path / "models").iterdir()
        assert not working.name.isdigit() and not list(tmp_path.glob("models/*/saved_model.pb"))

    with mock.patch.object(storage, "copy", side_effect=AssertionError("A copy would show half a version.")):
        export(f"{tmp_path}/models/1/", "whole", look)
    assert_only_export(f"{tmp_path}/models/1", "whole", temporary)
    assert (tmp_path / "models/1").stat().st_mode == (
        tmp_path / "models"
    ).stat().st_mode  # A server's user can read it.


def test_a_file_system_that_cannot_rename_a_folder_gets_a_copy(tmp_path, temporary):
    rename = os.rename

    def rename_files(source, destination):
        if os.path.isdir(source):
            raise OSError(errno.ENOTSUP, "Operation not supported")
        rename(source, destination)

    with mock.patch("os.rename", rename_files):
        export(f"{tmp_path}/models/1", "copied")
    assert_only_export(f"{tmp_path}/models/1", "copied", temporary)


def test_a_finished_export_is_not_replaced(target, temporary):
    export(target, "first")
    with pytest.raises(TftflowError, match="export replaces nothing"):
        export(target, "second")
    assert_only_export(target, "first", temporary)


@pytest.mark.parametrize("name", ["saved_model.pb", "notes/own.txt"])
def test_a_file_of_the_users_is_not_touched_even_if_it_appears_meanwhile(target, name):
    for then in (lambda: storage.write_bytes(storage.join(target, name), b"mine"), pytest.fail):
        with pytest.raises(TftflowError, match=f"It holds '{name}'"):
            export(target, "ours", then)
        assert contents(storage.parent(target)) == {f"1/{name}": "mine"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_file_of_the_users_among_leftovers_is_not_touched(tmp_path, monkeypatch):
    (target := tmp_path / "1").mkdir()
    export_until_killed(str(target), 3, monkeypatch)
    (target / "assets/own.txt").write_text("mine")
    before = contents(str(target))
    with pytest.raises(TftflowError, match=r"It holds 'assets/own\.txt'"):
        export(target, "retry")
    assert contents(str(target)) == before


def test_a_path_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "1").write_text("mine")
    with pytest.raises(TftflowError, match="export replaces nothing"):
        export(tmp_path / "1", "ours")
    assert (tmp_path / "1").read_text() == "mine"


def test_of_two_exports_at_once_one_is_whole_and_the_other_refused(target, temporary, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 10.0)  # The one that waits looks again within a tenth of this.
    both_ready = threading.Barrier(2)
    with ThreadPoolExecutor() as pool:
        attempts = {name: pool.submit(export, target, name, lambda: both_ready.wait(30)) for name in ("a", "b")}
    [winner] = [name for name, attempt in attempts.items() if not attempt.exception()]
    [refusal] = [attempt.exception() for attempt in attempts.values() if attempt.exception()]
    assert "export replaces nothing" in str(refusal)
    assert_only_export(target, winner, temporary)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_copy_of_a_fit_that_a_killed_process_had_loaded_is_cleared(temporary):
    def load_and_die():
        copy = storage.TemporaryFolder()
        Path(copy.path, "saved_model.pb").touch()
        kill()

    (process := multiprocessing.get_context("fork").Process(target=load_and_die)).start()
    process.join()
    assert list(temporary.glob("*/saved_model.pb"))
    copy = storage.TemporaryFolder()
    assert list(temporary.iterdir()) == [Path(copy.path)]
    del copy
    assert not list(temporary.iterdir())
