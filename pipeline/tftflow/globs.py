"""Finding files by pattern, local or on gs://."""

from __future__ import annotations

import fnmatch
import glob
import os
import re

from tftflow.storage import FileInfo, bucket_and_name, in_parallel, is_remote, listing, stat

_WILDCARD = re.compile(r"[*?[]")
_MOST_FOLDERS = 100  # that are listed one by one; more take fewer requests in one listing of all below


def match(pattern: str) -> list[FileInfo]:
    """The files that a glob matches, by name. ``**`` crosses folders."""
    if not is_remote(pattern):
        paths = sorted(set(glob.glob(pattern, recursive=True)))
        return [stat(path) for path in paths if os.path.isfile(path)]
    bucket, name = bucket_and_name(pattern + "*" * pattern.endswith("/"))
    return _matches([f"gs://{bucket}/"], name.split("/"))


def _matches(folders: list[str], levels: list[str]) -> list[FileInfo]:
    """Lists one level at a time, so that what lies further down costs nothing."""
    level, *deeper = levels
    start = _WILDCARD.split(level)[0]
    if deeper and start == level:
        return _matches([f"{folder}{level}/" for folder in folders], deeper)
    if "**" in level or len(folders) > _MOST_FOLDERS:
        return _matches_in_one_listing(folders, levels)
    listed = in_parallel(lambda folder: listing(folder + start, "/"), folders, True)
    if not deeper:
        return sorted(file for files, _ in listed for file in files if fnmatch.fnmatchcase(_last(file.path), level))
    return _matches([one for _, some in listed for one in some if fnmatch.fnmatchcase(_last(one), level)], deeper)


def _matches_in_one_listing(folders: list[str], levels: list[str]) -> list[FileInfo]:
    """The folders are equally deep."""
    from apache_beam.io.filesystem import FileSystem

    if not folders:
        return []
    matches, wanted, depth = (
        re.compile(FileSystem.translate_pattern("/".join(levels))).match,
        set(folders),
        folders[0].count("/"),
    )
    starts = [folder + _WILDCARD.split(levels[0])[0] for folder in folders]
    files = listing(os.path.commonprefix(starts))[0]  # noqa: RUF071  (a listing's prefix is characters too)
    below = ((file, file.path.split("/", depth)[-1]) for file in files)
    return [file for file, name in below if file.path.removesuffix(name) in wanted and matches(name)]


def _last(path: str) -> str:
    return path.removesuffix("/").rpartition("/")[2]


def folders_starting(prefix: str) -> list[str]:
    """The folders whose path is this, with more characters in its last name."""
    if is_remote(prefix):
        return [folder.removesuffix("/") for folder in listing(prefix, "/")[1]]
    return [path for path in glob.glob(glob.escape(prefix) + "*") if os.path.isdir(path)]
