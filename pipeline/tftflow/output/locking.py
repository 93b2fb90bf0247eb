"""Lets one run at a time publish to an output folder."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import tenacity

from tftflow.errors import JobFailure
from tftflow.output.layout import LEASES, RUNS
from tftflow.output.ownership import is_bookkeeping, is_partial
from tftflow.system import storage

LEASE_SECONDS = 60.0
_MOST_WAIT_SECONDS = 1800.0
_NO_FILE = "0"  # the version of an object that does not exist


@contextlib.contextmanager
def publishing_lock(output: str) -> Iterator[Callable[[], None]]:
    """Waits for the lock, and yields a function to call before each change, which raises once the lock is lost."""
    with contextlib.ExitStack() as stack:
        if not storage.is_remote(output) and _flock(output, stack):
            yield lambda: None
        else:
            yield stack.enter_context(Lease(output).held())


def _flock(folder: str, stack: contextlib.ExitStack) -> bool:
    """Locks the folder itself, and returns whether it could. That leaves no file, and ends when the process dies."""
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # NFS and some FUSE mounts cannot lock a folder.
        return False
    return True


class Lease:
    """A file that holds the time at which it lapses, so that a dead holder blocks nobody for long.

    On GCS all contend for one object, and generation preconditions pick the winner. A local folder has none, so each
    contender writes a file of its own and then lists the others: of two, at least one sees the other and steps back.
    """

    def __init__(self, output: str) -> None:
        self._output = output
        name = "0" * 32 if storage.is_remote(output) else uuid.uuid4().hex
        self._path = storage.join(output, LEASES, name)
        # These digits end each time that this holder writes, so that it knows its own lease.
        self._holder_id = str(uuid.uuid4().int)
        self._version = _NO_FILE
        self._expires = 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        """Waits for the lease and keeps renewing it. It yields a function that raises once the lease is lost."""
        patiently = tenacity.Retrying(
            # A holder that is leaving removes its file and the local folder.
            retry=tenacity.retry_if_exception_type((FileExistsError, FileNotFoundError)),
            wait=tenacity.wait_random(LEASE_SECONDS / 100, LEASE_SECONDS / 10),
            stop=tenacity.stop_after_delay(_MOST_WAIT_SECONDS),
        )
        try:
            patiently(self._take)
        except tenacity.RetryError:
            message = f"Another run is still publishing to {self._output}. Let it end, then run this one again."
            raise JobFailure.of(message) from None
        released = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=(released,), daemon=True)
        renewer.start()
        try:
            yield self._confirm
        finally:
            released.set()
            renewer.join()
            with contextlib.suppress(OSError):  # It lapses by itself.
                _delete(self._path, self._version)
                if not storage.is_remote(self._output):
                    os.rmdir(storage.join(self._output, LEASES))
                    os.rmdir(storage.join(self._output, RUNS))

    def _take(self) -> None:
        """Tries once to take the lease, and raises FileExistsError if that fails."""
        self._clear_lapsed()
        self._expires = self._write(_NO_FILE)
        try:
            if not storage.is_remote(self._path):
                self._clear_lapsed()
            if not self._is_safe():
                raise FileExistsError
        except FileExistsError:
            _delete(self._path, self._version)
            raise

    def _write(self, replacing: str) -> float:
        """Writes the lease in place of that version, and returns the time at which it lapses."""
        expires = f"{time.time() + LEASE_SECONDS:.6f}{self._holder_id}".encode()
        if not storage.is_remote(self._path):
            storage.write_bytes(self._path, expires)
            self._version = storage.stat(self._path).version
            return float(expires)
        try:
            self._version = storage.swap(self._path, replacing, expires)
        except FileExistsError:  # This holder may have written it, in a request whose reply was lost.
            version = storage.stat(self._path).version
            expires = storage.read_bytes(self._path)
            if not expires.endswith(self._holder_id.encode()):
                raise
            self._version = version
        return float(expires)

    def _clear_lapsed(self) -> None:
        """Deletes the leases that have lapsed, and raises FileExistsError if that of another run still holds."""
        for path, _, version in storage.list_files(storage.parent(self._path)):
            is_lease = not is_partial(path) and is_bookkeeping(storage.relative(path, self._output))
            if is_lease and (path, version) != (self._path, self._version):
                if _expiry(path) > time.time():
                    raise FileExistsError
                _delete(path, version)

    def _is_safe(self) -> bool:
        """Half of the lease is kept in hand for requests in flight and for clocks that differ."""
        return time.time() < self._expires - LEASE_SECONDS / 2

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / 10) and self._is_safe():
            with contextlib.suppress(OSError):
                expires = self._write(self._version)
                if self._is_safe():  # A lease that lapsed meanwhile may have been taken, and stays lost.
                    self._expires = expires

    def _confirm(self) -> None:
        if not self._is_safe():
            raise JobFailure.of(f"This run stalled while publishing to {self._output} and lost its turn. Run it again.")


def _delete(path: str, version: str) -> None:
    """Deletes a lease. On GCS, where all runs share its path, it must still have this version."""
    if storage.is_remote(path):
        storage.swap(path, version, None)
    else:
        storage.delete([path])


def _expiry(path: str) -> float:
    """Returns the time at which a lease lapses. One that cannot be parsed has lapsed."""
    try:
        return float(storage.read_bytes(path))
    except FileNotFoundError:  # It was released, or renewed while it was read, so the caller must look again later.
        return math.inf
    except ValueError:
        return 0.0
