"""One publisher at a time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from output_support import emulated_bucket
from tftflow.errors import JobFailure
from tftflow.output import locking


@pytest.fixture(params=["local", "gcs"])
def output(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 6.0)
    with emulated_bucket() as bucket:
        yield f"{tmp_path if request.param == 'local' else bucket}/o[u]t*"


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


def test_a_lease_that_lapsed_is_taken_over_and_stays_lost(tmp_path):
    with locking.Lease(str(tmp_path)).held() as confirm_first:
        confirm_first()
        later = time.time() + 2 * locking.LEASE_SECONDS
        with mock.patch("time.time", return_value=later), locking.Lease(str(tmp_path)).held() as confirm_second:
            confirm_second()
            with pytest.raises(JobFailure, match="lost its turn"):
                confirm_first()
