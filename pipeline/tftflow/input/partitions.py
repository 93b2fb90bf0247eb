"""Turns Hive's key=value folders into columns."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from tftflow.columns.parsed import Cells, Sample
from tftflow.columns.read_spec import InputFile
from tftflow.errors import listed

_FOLDER = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def values_in(path: str) -> dict[str, str | None]:
    """Returns the value of each key that the path's folders name, which is None for an empty or a null one."""
    return {unquote(key): None if value in ("", _NULL) else unquote(value) for key, value in _FOLDER.findall(path)}


def keys_in(files: Sequence[InputFile]) -> list[str]:
    """Returns the keys that any file's folders name, in the order of their first use."""
    return list(dict.fromkeys(key for file in files for key in values_in(file.path)))


def varies(key: str, files: Sequence[InputFile]) -> bool:
    """Tells whether the files differ in their value for this key."""
    return len({values_in(file.path).get(key) for file in files}) > 1


def with_partitions(cells: Cells, path: str, names: Collection[str]) -> Cells:
    """Adds a text column for each of these keys, which holds the path's value in every row."""
    values = values_in(path) if names else {}
    added = {name: pa.repeat(pa.scalar(values.get(name), pa.large_string()), cells.rows) for name in names}
    return replace(cells, arrays=cells.arrays | added)


def partitioned(sample: Sample, keys: Sequence[str], named: Container[str]) -> Sample:
    """Adds a column for each of the folders' ``keys`` that is ``named``. A column of the files wins over a folder."""
    keys = [key for key in keys if key not in {*sample.names, *sample.unread}]
    if not keys:
        return sample
    read = tuple(key for key in keys if key in named)
    groups = [with_partitions(group, sample.files[group.file].path, read) for group in sample.groups]
    note = f"The folders' names give {listed(keys)}. Each is a column if the config names it, and no default feature."
    return replace(sample, groups=groups, partitions=read, notes=[*sample.notes, note])
