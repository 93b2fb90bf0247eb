"""One publisher at a time for an output folder."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from tftflow import storage
from tftflow.errors import JobFailure
from tftflow.output.ownership import LEASES, RUNS, is_bookkeeping, is_partial

LEASE_SECONDS = 60.0
_MOST_WAIT_SECONDS = 1800.0


@contextlib.contextmanager
def publishing_lock(output: str) -> Iterator[Callable[[], None]]:
    """Wait for the lock. Yields a function to call before each change, which raises once the lock is lost."""
    with contextlib.ExitStack() as held:
        if not storage.is_remote(output) and _flock(output, held):
            yield lambda: None
        else:
            yield held.enter_context(Lease(output).held())


def _flock(folder: str, held: contextlib.ExitStack) -> bool:
    """Lock the folder itself: that leaves no file, and the system lets go when the process dies."""
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # NFS and some FUSE mounts cannot lock a folder
        return False
    return True


class Lease:
    """A lock that needs only a consistent listing, which GCS has.

    A contender writes a file of its own and then lists the others: of two contenders, at least one sees the other and
    steps back. The file holds the time at which it lapses, so that a dead holder blocks nobody for long.
    """

    def __init__(self, output: str) -> None:
        self._output = output
        self._path = storage.join(output, LEASES, uuid.uuid4().hex)
        self._expires = 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._acquire()
        released = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=(released,), daemon=True)
        renewer.start()
        try:
            yield self._confirm
        finally:
            released.set()
            renewer.join()
            with contextlib.suppress(OSError):  # it lapses by itself
                storage.delete([self._path])
                if not storage.is_remote(self._output):
                    os.rmdir(storage.join(self._output, LEASES))
                    os.rmdir(storage.join(self._output, RUNS))

    def _acquire(self) -> None:
        deadline = time.monotonic() + _MOST_WAIT_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError):  # a holder that was leaving removed the local folder
                self._expires = self._write()
                if not self._has_rival() and self._is_safe():
                    return
            storage.delete([self._path])
            time.sleep(random.uniform(0.01, 0.1) * LEASE_SECONDS)
        raise JobFailure.of(f"Another run is still publishing to {self._output}. Let it end, then run this one again.")

    def _write(self) -> float:
        expires = time.time() + LEASE_SECONDS
        storage.write_bytes(self._path, repr(expires).encode())
        return expires

    def _has_rival(self) -> bool:
        for path, _, _ in storage.list_files(storage.parent(self._path)):
            if path == self._path or is_partial(path) or not is_bookkeeping(storage.relative(path, self._output)):
                continue
            if _expiry(path) > time.time():
                return True
            storage.delete([path])
        return False

    def _is_safe(self) -> bool:
        """Half of the lease is kept in hand for requests in flight and for clocks that differ."""
        return time.time() < self._expires - LEASE_SECONDS / 2

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / 10) and self._is_safe():
            with contextlib.suppress(OSError):
                expires = self._write()
                if self._is_safe():  # a lease that lapsed meanwhile may have been taken, and stays lost
                    self._expires = expires

    def _confirm(self) -> None:
        if not self._is_safe():
            raise JobFailure.of(f"This run stalled while publishing to {self._output} and lost its turn. Run it again.")


def _expiry(path: str) -> float:
    try:
        return float(storage.read_bytes(path))
    except FileNotFoundError:  # released, or replaced by a renewal while it was read: look again later
        return math.inf
    except ValueError:
        return 0.0
