"""The cache of --cache_dir, which keeps what a pass found in one part of one file for the next fit.

An entry's name is a digest of all that went into it, so none is ever stale, and none is ever changed. It appears whole
or not at all, so runs may share a folder. It is gzipped data, never code, and gzip's checksum shows damage.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.resources
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from tftflow.columns.read_spec import InputFile
from tftflow.execution.fit import serialization
from tftflow.system import storage
from tftflow.system.fingerprint import fingerprint
from tftflow.version import versions

CUT_BYTES = 64 << 20  # a file's parts must not depend on the other files, or on the workers
_IN_MEMORY = 64 << 20


@dataclass(frozen=True)
class SummaryCache:
    """A folder of entries. Each is a file with its own key, followed by items as `serialization` writes them."""

    folder: str
    job: str  # the fingerprint of the settings that decide which rows a file gives

    def key(self, file: InputFile, *more: object) -> str:
        """Returns the name of an entry about this file. ``more`` is all else that decides its content."""
        return fingerprint(_release(), self.job, file, file.dialect, file.cell_formats, more)

    def read(self, key: str, shared: Mapping[str, object]) -> Iterator[Any] | None:
        """Returns the entry's items, or None unless a sound entry is there."""
        plain = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115  (the iterator closes it)
        with contextlib.suppress(OSError, EOFError, isal_zlib.error, serialization.NotData):  # type: ignore[arg-type]
            with storage.open_read(self._path(key)) as stored, igzip.open(stored) as content:
                shutil.copyfileobj(content, plain)
            end = plain.tell()
            plain.seek(0)
            if plain.read(len(key)) == key.encode():
                while plain.tell() < end:  # None of the entry is used unless all of it can be read.
                    serialization.read(plain, shared)
                plain.seek(len(key))
                return _items(plain, end, shared)
        plain.close()
        return None

    @contextlib.contextmanager
    def writing(
        self, key: str, warn: Callable[[str], object], shared: Mapping[str, object]
    ) -> Iterator[Callable[[Any], None]]:
        """Gives a function that adds one item. A cache that cannot be written costs only speed."""
        refusals: list[serialization.NotData] = []

        def put(content: IO[bytes], item: Any) -> None:
            try:
                serialization.write(item, content, shared)
            except serialization.NotData as refusal:
                refusals.append(refusal)

        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as packed:
            with igzip.open(packed, "wb", compresslevel=1) as content:
                content.write(key.encode())
                yield functools.partial(put, content)
            if refusals:
                warn(f"The cache {self.folder} is not used for a pass, since {refusals[0]}.")
                return
            packed.seek(0)
            try:
                with storage.open_write(self._path(key)) as stored:
                    shutil.copyfileobj(packed, stored)
            except OSError as error:
                warn(f"Cannot write to the cache {self.folder}: {error.strerror or 'it failed'}. Check --cache_dir.")

    def remembered(self, key: str, compute: Callable[[], Any]) -> Any:
        """Returns the one item of this entry, which is computed and stored if it is not there."""
        if items := list(self.read(key, {}) or ()):
            return items[0]
        with self.writing(key, lambda _: None, {}) as put:  # If that fails, the pass that follows warns.
            value = compute()
            put(value)
        return value

    def _path(self, key: str) -> str:
        return storage.join(self.folder, f"{key}.gz")


def _items(plain: IO[bytes], end: int, shared: Mapping[str, object]) -> Iterator[Any]:
    with plain:
        while plain.tell() < end:
            yield serialization.read(plain, shared)


@functools.cache
def _release() -> str:
    """Returns a digest of the code itself, since builds between two releases share a version."""
    root = Path(str(importlib.resources.files("tftflow")))
    return fingerprint(versions(), [path.read_bytes() for path in sorted(root.rglob("*.py"))])
