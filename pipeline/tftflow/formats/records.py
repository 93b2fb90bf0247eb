"""Records that Python holds as dicts, as columns. They are named as `tables.flattened` names an Arrow table's."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

from tftflow.formats.tables import NameClash

Path = tuple[str, ...]


def flat_record(record: Mapping[Any, Any], whole: Container[str] = ()) -> dict[str, Any]:
    """Returns a nested record as columns called ``outer.inner``.

    An object under a name in ``whole`` is left as it is. Where a list's records lack a field, it is None.
    """
    paths: dict[str, Path] = {}
    row: dict[str, Any] = {}
    for path, value in _fields(record, (), whole):
        name = ".".join(path)
        if paths.setdefault(name, path) != path:
            raise NameClash(name, paths[name], path)
        row[name] = value
    return row


def _fields(value: Any, path: Path, whole: Container[str]) -> Iterator[tuple[Path, Any]]:
    """Yields the path and the value of each innermost field. A list of records gives a list for each field."""
    if path and (not isinstance(value, Mapping | list) or ".".join(path) in whole):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _fields(item, (*path, str(key)), whole)
    elif not _has_records(value):
        yield path, value
    else:
        items = [dict(_fields(item, path, whole)) if item is not None and item != [] else {} for item in value]
        for inner in dict.fromkeys(inner for item in items for inner in item):
            yield inner, [item.get(inner) for item in items]


def _has_records(items: list[Any]) -> bool:
    return any(isinstance(item, Mapping) or (isinstance(item, list) and _has_records(item)) for item in items)


def record_list_names(record: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """Yields the columns of `flat_record` that come from lists of records."""
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from record_list_names(value, f"{prefix}{key}.")
        elif isinstance(value, list) and _has_records(value):
            yield from flat_record({f"{prefix}{key}": value})
