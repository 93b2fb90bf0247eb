"""Bulky values on their way through a shuffle.

The local runner keeps a shuffle in memory, several times over while it passes through gRPC. So on one machine a value
waits in a file, and only its path is shuffled. A remote runner's shuffle is built for bulk, and gets the value itself.
"""

from __future__ import annotations

import contextlib
import pickle
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tftflow import storage
from tftflow.errors import JobFailure


@contextlib.contextmanager
def explaining_scratch(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobFailure.of(f"Cannot write to {folder}: {error}. Free some space, or give --scratch_dir.") from error


@dataclass(frozen=True)
class Spill:
    folder: str | None = None  # the job's own; None sends values as they are

    def wrap(self, value: Any) -> Any:
        if self.folder is None:
            return value
        path = storage.join(self.folder, uuid.uuid4().hex)  # a retried bundle's files are simply never read
        with explaining_scratch(self.folder):
            storage.write_bytes(path, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        return path

    def unwrap(self, spilled: Any) -> Any:
        return spilled if self.folder is None else pickle.loads(storage.read_bytes(spilled))
