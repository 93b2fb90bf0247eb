"""Writes an export's folder in such a way that it is whole, or else can be written again.

An export is made in a working folder. Where its target is a new local folder, one rename publishes it. Anywhere else,
as on GCS, the files are copied under the target's lock: first a journal of their names, last the graph and _SUCCESS.
If that is cut short, the journal tells the next export which files it may delete.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator

import tensorflow as tf

from tftflow.errors import TftflowError, listed
from tftflow.output import layout, ownership
from tftflow.output.exports import DESCRIPTION, GRAPHS, Exported
from tftflow.output.locking import publishing_lock
from tftflow.serving.export.fit import write_fit
from tftflow.serving.transformer import Transformer
from tftflow.system import storage

JOURNAL = f"{layout.RUNS}/tftflow-export.json"


@contextlib.contextmanager
def writing_export(target: str | os.PathLike[str]) -> Iterator[str]:
    """Gives a local folder to fill, and publishes it at the target when the block ends without an error."""
    path = storage.absolute(os.fspath(target)).rstrip("/") or "/"
    try:
        _leftovers(path)  # This refuses a target that is taken before the work of an export is done.
        base = storage.parent(path) if _is_new_local_folder(path) else tempfile.gettempdir()
        with storage.working_folder(base) as working:
            # It lies one level down, where neither {latest} nor a server takes it for a version.
            staged = os.path.join(working, "export")
            os.mkdir(staged)
            yield staged
            storage.write_bytes(os.path.join(staged, layout.SUCCESS), b"")
            if not _publish_by_renaming(staged, path):
                _publish_by_copying(staged, path)
    except (OSError, tf.errors.OpError) as error:
        raise TftflowError(
            f"Cannot export to {path}: {error}. Check the path, its permissions and the free space, then export again."
        ) from None


def _is_new_local_folder(path: str) -> bool:
    """Tells whether a rename may publish the export.

    A folder that exists is never swapped for another, since it may be a mount point or the working directory.
    """
    return not storage.is_remote(path) and not os.path.lexists(path)


def _publish_by_renaming(staged: str, path: str) -> bool:
    """Tries to publish the export with one rename, and tells whether that could be done."""
    if not _is_new_local_folder(path):
        return False
    _sync(staged, list(ownership.walk(staged)))
    try:
        os.rename(staged, path)
    except OSError:  # Another export came first, or this file system cannot rename a folder.
        return False
    storage.sync([storage.parent(path)])
    return True


def _publish_by_copying(staged: str, path: str) -> None:
    """Copies the files under the target's lock, with a journal. If that fails, it takes away what it has copied."""
    names = sorted(ownership.walk(staged), key=_copying_order)
    with publishing_lock(path) as confirm_lock:
        _delete(path, _leftovers(path), confirm_lock)
        try:
            storage.write_bytes(storage.join(path, JOURNAL), json.dumps(names).encode())
            _sync(path, [JOURNAL])
            for name in names:
                confirm_lock()
                storage.copy(os.path.join(staged, name), storage.join(path, name))
                _sync(path, [name])
        except BaseException:
            with contextlib.suppress(OSError, TftflowError):  # What stays is in the journal, for the next export.
                _delete(path, _leftovers(path), confirm_lock)
            raise
        _delete(path, [JOURNAL], confirm_lock)


def _copying_order(name: str) -> int:
    """Ranks a file for copying: the journal, the other files, the graph, and _SUCCESS.

    A server starts to load once it finds the graph, so all that the graph needs comes before it.
    """
    if name == JOURNAL:
        return 0
    if name in GRAPHS.values():
        return 2
    if name == layout.SUCCESS:
        return 3
    return 1


def _leftovers(path: str) -> list[str]:
    """Returns the files that an unfinished export left at the path. A path that holds anything else is refused."""
    names = [name for name in ownership.walk(path) if not ownership.is_bookkeeping(name)]
    journal = ownership.Claims(frozenset([JOURNAL, *_read_journal(path)]), finished_run=None, ended_runs=())
    taken = [name for name in names if name == layout.SUCCESS or not journal.published(name)]
    if taken or storage.exists(path):
        holding = f" It holds {listed(taken, 3)}." if taken else ""
        raise TftflowError(
            f"{path} is not empty, and export replaces nothing.{holding} Give a new folder, such as the next version."
        )
    return names


def _read_journal(path: str) -> list[str]:
    """Returns the names of the files that an earlier export set out to copy, if it left a readable journal."""
    try:
        return list(json.loads(storage.read_bytes(storage.join(path, JOURNAL))))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return []


def _delete(path: str, names: Collection[str], confirm_lock: Callable[[], None]) -> None:
    """Deletes files in the reverse of the order of copying, and then the local folders that they leave empty."""
    for name in sorted(names, key=_copying_order, reverse=True):
        confirm_lock()
        storage.delete([storage.join(path, name)])
    if not storage.is_remote(path):
        for folder in sorted(ownership.parents(names), reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(path, folder))


def _sync(folder: str, names: Collection[str]) -> None:
    """Flushes these files to disk, with the folders that hold them, up to ``folder`` itself."""
    storage.sync(storage.join(folder, name) for name in [*names, *ownership.parents(names), ""])


def describe(transformer: Transformer, exported: Exported, folder: str) -> None:
    """Adds what a job needs to score files with an export: the part of the fit that it uses, and its description."""
    content = write_fit(transformer, exported, folder).model_dump_json(indent=1)
    storage.write_bytes(storage.join(folder, DESCRIPTION), content.encode())
