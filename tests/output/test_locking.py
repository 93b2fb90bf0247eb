"""One publisher at a time."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from output_support import emulated_bucket
from tftflow.errors import JobFailure
from tftflow.output import locking
from tftflow.output.staging import check_output
from tftflow.system import storage


@pytest.fixture(scope="module")
def bucket():
    with emulated_bucket() as root:
        yield root


@pytest.fixture(params=["local", "unlockable", "gcs"])
def output(request, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 6.0)
    monkeypatch.setattr(locking, "_MOST_WAIT_SECONDS", 30.0)
    if request.param == "unlockable":
        monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError))
    return f"{bucket if request.param == 'gcs' else ''}{tmp_path}/o[u]t*"  # a path is never a pattern


def test_the_lock_admits_one_at_a_time(output):
    inside, seen = [], []
    together = threading.Barrier(3)

    def hold(_):
        together.wait()
        with locking.publishing_lock(output) as confirm:
            inside.append(1)
            time.sleep(0.05)
            confirm()
            seen.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(hold, range(3)))
    assert seen == [1, 1, 1]


def test_a_lease_that_lapsed_is_taken_over_and_stays_lost(output):
    with locking.Lease(output).held() as confirm_first:
        confirm_first()
        later = time.time() + 2 * locking.LEASE_SECONDS
        with mock.patch("time.time", return_value=later), locking.Lease(output).held() as confirm_second:
            confirm_second()
            with pytest.raises(JobFailure, match="lost its turn"):
                confirm_first()


def test_a_holder_that_lost_its_lease_does_not_release_the_next(output):
    with contextlib.ExitStack() as first:
        first.enter_context(locking.Lease(output).held())
        with mock.patch("time.time", return_value=time.time() + 60), locking.Lease(output).held():
            first.close()
            assert len(storage.list_files(output)) == 1
    assert storage.list_files(output) == []


def test_on_gcs_the_precondition_stops_a_contender_that_saw_nobody(bucket, monkeypatch):
    monkeypatch.setattr(locking, "_MOST_WAIT_SECONDS", 0)
    monkeypatch.setattr(locking.Lease, "_clear_lapsed", lambda self: None)
    output = f"{bucket}/race"
    with locking.Lease(output).held(), pytest.raises(JobFailure, match="still publishing"):
        locking.Lease(output).held().__enter__()


@pytest.mark.slow
def test_a_lease_is_renewed(output, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 4.0)
    with locking.Lease(output).held() as confirm:
        time.sleep(2.1)
        confirm()
    assert storage.list_files(output) == []


def test_a_lease_of_the_first_release_is_waited_for_and_then_removed(output, monkeypatch):
    monkeypatch.setattr(locking, "_MOST_WAIT_SECONDS", 0)
    storage.write_bytes(f"{output}/_runs/tftflow-leases/{'5a' * 16}", repr(time.time() + 60).encode())
    assert check_output(output, "false")
    with pytest.raises(JobFailure, match="still publishing"):
        locking.Lease(output).held().__enter__()
    with mock.patch("time.time", return_value=time.time() + 61), locking.Lease(output).held() as confirm:
        confirm()
    assert storage.list_files(output) == []
