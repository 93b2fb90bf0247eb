"""Bulky values on their way through a shuffle.

The local runner keeps a shuffle in memory, several times over while it passes through gRPC. So on one machine a value
waits in a file, and only its path is shuffled. A remote runner's shuffle is built for bulk, and gets the value itself.
"""

from __future__ import annotations

import contextlib
import itertools
import pickle
import uuid
from collections.abc import Iterator, Sequence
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
        return value if self.folder is None else _store(self.folder, [pickle.dumps(value, pickle.HIGHEST_PROTOCOL)])

    def unwrap(self, spilled: Any) -> Any:
        return spilled if self.folder is None else pickle.loads(storage.read_bytes(spilled))

    def wrap_parts(self, parts: Sequence[bytes]) -> Sequence[Any]:
        """Values that share a file, and are read one by one."""
        if self.folder is None:
            return parts
        path, ends = _store(self.folder, parts), itertools.accumulate(map(len, parts))
        return [(path, end - len(part), len(part)) for part, end in zip(parts, ends, strict=True)]

    def unwrap_part(self, spilled: Any) -> bytes:
        if self.folder is None:
            return bytes(spilled)
        path, start, size = spilled
        with storage.open_read(path) as file:
            file.seek(start)
            return file.read(size)


def _store(folder: str, parts: Sequence[bytes]) -> str:
    path = storage.join(folder, uuid.uuid4().hex)  # a retried bundle's files are simply never read
    with explaining_scratch(folder), storage.open_write(path) as file:
        file.writelines(parts)
    return path
