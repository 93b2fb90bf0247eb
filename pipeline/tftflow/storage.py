"""Files by path, local or remote.

Remote paths go through Beam's FileSystems, imported only when one is met. They never go through ``tf.io.gfile``,
whose endpoint cannot be pointed at an emulator.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

_SCHEME = re.compile(r"[a-z][a-z0-9+]*://")
_COPY_BYTES = 8 << 20


class FileInfo(NamedTuple):
    path: str
    size: int
    version: str  # differs once the file has been written again


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def join(folder: str, *parts: str) -> str:
    return "/".join([folder.rstrip("/"), *parts])


def absolute(path: str) -> str:
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def parent(path: str) -> str:
    return path.rstrip("/").rpartition("/")[0] if is_remote(path) else os.path.dirname(absolute(path))


def relative(path: str, folder: str) -> str:
    return path.removeprefix(folder.rstrip("/") + "/")


def _remote() -> Any:
    from apache_beam.io.filesystems import FileSystems

    return FileSystems


@contextlib.contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    """Give remote failures the types that local ones have, so that callers catch only OSError."""
    try:
        yield
    except Exception as error:
        code = getattr(error, "code", None)
        if code == 404:
            raise FileNotFoundError(2, "No such file", path) from error
        if code in (401, 403):
            raise PermissionError(13, f"Permission denied ({error})", path) from error
        if type(error).__module__.startswith("google."):
            raise OSError(f"{path}: {error}") from error
        raise


def exists(path: str) -> bool:
    """Whether ``path`` is a file."""
    if not is_remote(path):
        return os.path.isfile(path)
    with _as_os_error(path):
        return bool(path.rstrip("/").count("/") > 2 and _remote().exists(path))


def stat(path: str) -> FileInfo:
    if not is_remote(path):
        status = os.stat(path)
        return FileInfo(path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")
    if not (found := match(glob.escape(path))):
        raise FileNotFoundError(2, "No such file", path)
    return found[0]


def open_read(path: str) -> BinaryIO:
    """The file's stored bytes, seekable, never decompressed."""
    if not is_remote(path):
        return open(path, "rb")
    if not exists(path):
        raise FileNotFoundError(2, "No such file", path)
    with _as_os_error(path):
        return cast(BinaryIO, _remote().open(path, compression_type="uncompressed"))


@contextlib.contextmanager
def open_write(path: str) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. Local parent folders are made."""
    if is_remote(path):
        with _as_os_error(path):
            upload = _remote().create(path, compression_type="uncompressed")
            try:
                yield upload
            except BaseException:
                upload.terminate()
                raise
            upload.close()
        return
    os.makedirs(parent(path), exist_ok=True)
    partial = f"{path}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def read_bytes(path: str, limit: int = -1) -> bytes:
    with open_read(path) as file, _as_os_error(path):
        return file.read(limit)


def write_bytes(path: str, content: bytes) -> None:
    with open_write(path) as file:
        file.write(content)


def match(pattern: str) -> list[FileInfo]:
    """The files that a glob matches, by name. ``**`` crosses folders."""
    if not is_remote(pattern):
        paths = sorted(set(glob.glob(pattern, recursive=True)))
        return [stat(path) for path in paths if os.path.isfile(path)]
    with _as_os_error(pattern):
        found = _remote().match([pattern])[0].metadata_list
    files = (item for item in found if not item.path.endswith("/"))
    return sorted(FileInfo(item.path, item.size_in_bytes, str(item.last_updated_in_seconds)) for item in files)


def list_files(folder: str) -> list[FileInfo]:
    """Every file below ``folder``, hidden ones too, by name; none when there is no such folder."""
    if is_remote(folder):
        return match(join(glob.escape(folder), "**"))
    found = []
    for root, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(root, name)
            with contextlib.suppress(FileNotFoundError):  # another run may be moving it
                found.append(stat(path))
    return sorted(found)


def copy(source: str, target: str) -> None:
    with open_read(source) as reader, open_write(target) as writer:
        shutil.copyfileobj(reader, writer, _COPY_BYTES)


def duplicate(source: str, target: str) -> None:
    """Copy within one file system without moving the bytes through this process, where that can be done."""
    if is_remote(source):
        _remote().copy([source], [target])
        return
    os.makedirs(parent(target), exist_ok=True)
    try:
        os.link(source, target)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:  # a file system without hard links
        copy(source, target)


def copy_tree(source: str, target: str) -> None:
    for file in list_files(source):
        copy(file.path, join(target, relative(file.path, source)))


def rename(moves: Sequence[tuple[str, str]]) -> None:
    """Move files within one file system, replacing the targets."""
    if moves and is_remote(moves[0][0]):
        _remote().rename([source for source, _ in moves], [target for _, target in moves])
        return
    for source, target in moves:
        os.makedirs(parent(target), exist_ok=True)
        os.replace(source, target)


def delete(paths: Sequence[str]) -> None:
    """Delete files; one that is already gone is no error."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError), _as_os_error(path):
            if is_remote(path):
                _remote().delete([glob.escape(path)])  # Beam takes these as patterns
            else:
                os.remove(path)


def delete_tree(folder: str) -> None:
    if is_remote(folder):
        delete([file.path for file in list_files(folder)])
    else:
        shutil.rmtree(folder, ignore_errors=True)
