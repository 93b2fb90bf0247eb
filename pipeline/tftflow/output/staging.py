"""Where a run keeps its files until they are complete, and whether it may use an output folder at all."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tftflow.errors import JobFailure, TftflowError, listed
from tftflow.output.layout import JOURNAL, RUNS
from tftflow.output.ownership import parents, read_claims, walk
from tftflow.system import storage

_OUTPUT_KEY = ("output", "path")


@dataclass(frozen=True)
class Staging:
    """The place under an output folder where one run writes until it publishes."""

    output: str
    run_id: str

    @property
    def folder(self) -> str:
        """The folder mirrors the final layout. `layout` lists the names that may be used in it."""
        return storage.join(self.output, RUNS, self.run_id)

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turns a worker's failure to write under the output into a message for the user."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                advice = "Free some space there, or choose another --output, and run the same command again."
            elif error.errno == errno.ENOENT:
                advice = "Another run aimed at this output, or someone else, removed this run's files. Run it again."
            else:
                advice = "Check that the folder can be written to, and run the same command again."
            raise JobFailure.of(f"Cannot write to {self.output}: {error}. {advice}") from error


def already_finished(output: str) -> str:
    """Returns the message for a run whose output was finished before it started."""
    return (
        f"{output} already holds a finished result. Give --overwrite=true to replace it, "
        "--overwrite=skip to accept it, or another --output."
    )


def overtaken(output: str) -> str:
    """Returns the message for a run whose output another run finished in the meantime."""
    return (
        f"Another run finished first, and its result is in {output}. "
        "Run this one again with --overwrite=true to replace that, or with another --output."
    )


def check_output(output: str, overwrite: str) -> bool:
    """Returns whether there is anything to do, and refuses a folder that the run cannot use. It writes nothing."""
    try:
        claims = read_claims(output)
        if claims.finished_run and overwrite == "skip":
            return False
        unclaimed = (name for name in walk(output) if not claims.tolerates(name))
        suspects = list(itertools.islice(unclaimed, 1000))  # Someone's home folder is not worth a full walk.
        claims = read_claims(output)  # Another run may have been publishing meanwhile.
    except OSError as error:
        raise TftflowError(f"Cannot read {output}: {error}. Check the path and its permissions.", _OUTPUT_KEY) from None
    if foreign := [name for name in suspects if not claims.tolerates(name)]:
        raise TftflowError(
            f"{output} holds files that tftflow did not write: {listed(foreign, 3)}. It never deletes such files, "
            "even with --overwrite=true. Move them away, or choose a new or empty folder.",
            _OUTPUT_KEY,
        )
    if claims.finished_run and overwrite == "false":
        raise TftflowError(already_finished(output), _OUTPUT_KEY)
    check_writable(output, [JOURNAL, *claims.files])
    return True


def check_writable(output: str, names: Iterable[str]) -> None:
    """Fails unless files of these names can be made and deleted. GCS tells only when it is tried."""
    if storage.is_remote(output):
        return
    nearest = storage.absolute(output)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise TftflowError(f"The output must be a folder, but {nearest} is a file. Choose another path.", _OUTPUT_KEY)
    below = (storage.join(output, name) for name in sorted(parents(names)))
    for folder in [nearest, *filter(os.path.isdir, below)]:
        permissions = os.W_OK | os.X_OK
        if folder.startswith(output):  # A folder above the output need not be listed.
            permissions |= os.R_OK
        if not os.access(folder, permissions):
            raise TftflowError(
                f"There is no permission to write in {folder}. Allow it, or choose another path.", _OUTPUT_KEY
            )
