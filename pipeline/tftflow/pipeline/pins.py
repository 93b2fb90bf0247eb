"""A job reads its files several times, so each must stay what it was at launch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from tftflow import storage
from tftflow.columns.read_spec import InputFile
from tftflow.errors import JobFailure

Pinned = InputFile | storage.FileInfo


def check_unchanged(files: Iterable[Pinned]) -> None:
    for file in files:
        try:
            if storage.stat(file.path) == (file.path, file.size, file.version):
                continue
            what = "changed"
        except OSError as error:
            what = f"could no longer be read ({error.strerror or error})"
        raise JobFailure.of(f"{file.path} {what} while the job ran. Run it again once nothing writes to that file.")


@contextlib.contextmanager
def unchanged(*files: Pinned) -> Iterator[None]:
    """Checks after a failure too: a file that changes under its reader looks damaged."""
    check_unchanged(files)
    try:
        yield
    except Exception:
        check_unchanged(files)
        raise
    check_unchanged(files)
