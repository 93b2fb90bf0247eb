"""A job reads its files several times, so each must stay what it was at launch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tftflow.columns.read_spec import InputFile
from tftflow.errors import JobFailure
from tftflow.system import storage
from tftflow.system.cores import in_parallel

Pinned = InputFile | storage.FileInfo


def check_unchanged(files: Sequence[Pinned]) -> None:
    """Fails the job if a file's size or version is not the one that the plan recorded."""
    in_parallel(_check, files, storage.request_threads(*(file.path for file in files[1:])))


def _check(file: Pinned) -> None:
    try:
        if storage.stat(file.path) == (file.path, file.size, file.version):
            return
        what = "changed"
    except OSError as error:
        what = f"could no longer be read ({error.strerror or error})"
    raise JobFailure.of(f"{file.path} {what} while the job ran. Run it again once nothing writes to that file.")


@contextlib.contextmanager
def unchanged(*files: Pinned) -> Iterator[None]:
    """Checks the files after the block, even if it fails: a file that changes under its reader looks damaged."""
    try:
        yield
    except Exception:
        check_unchanged(files)
        raise
    check_unchanged(files)
