"""A file's schema, rewritten so that fastavro decodes the same bytes without interpreting them.

- Logical types are hidden from fastavro, which fails on a time beyond the year 9999, rounds decimals, and refuses an
  invalid logical type that the specification says to ignore.
- In a union of several types, each branch becomes a record with one field, which is named after the branch's place.
  The bytes are the same, and the decoded value says which branch it is of.
- Defaults are left out. They play no part in reading, and fastavro refuses some that other writers allow.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import fastavro

LOGICAL_TYPE = "hiddenLogicalType"


class Schema(NamedTuple):
    """Holds a file's rewritten schema, as fastavro has parsed it."""

    block: Any  # a record whose one field, "records", is an array of rows
    row: Any
    named_types: dict[str, Any]  # by their full names


def parse_schema(writer_schema: Any) -> Schema:
    records = {"type": "array", "items": _rewritten(writer_schema, itertools.count())}
    named_types: dict[str, Any] = {}
    block: Any = fastavro.parse_schema(_record_of_one_field("tftflow_block", "records", records), named_types)
    return Schema(block, block["fields"][0]["type"]["items"], named_types)


def branches_of(union: list[Any]) -> dict[str, Any]:
    """Returns the types of a rewritten union of several, by the key under which a decoded value holds each."""
    fields = [branch["fields"][0] for branch in without_null(union)]
    return {field["name"]: field["type"] for field in fields}


def without_null(union: list[Any]) -> list[Any]:
    return [branch for branch in union if branch != "null"]


def _rewritten(schema: Any, serial_numbers: Iterator[int]) -> Any:
    """Returns a schema with the changes that this module lists. ``serial_numbers`` names the new records."""
    if isinstance(schema, str):
        return schema
    if isinstance(schema, list):
        return _rewritten_union(schema, serial_numbers)
    if schema.keys() == {"type"} or schema["type"] == "null":
        return _rewritten(schema["type"], serial_numbers)
    result = dict(schema)
    result[LOGICAL_TYPE] = result.pop("logicalType", None)
    if schema["type"] == "array":
        result["items"] = _rewritten(schema["items"], serial_numbers)
    elif schema["type"] == "map":
        result["values"] = _rewritten(schema["values"], serial_numbers)
    elif schema["type"] in ("record", "error"):
        result["type"] = "record"
        result["fields"] = [
            {"name": field["name"], "type": _rewritten(field["type"], serial_numbers)} for field in schema["fields"]
        ]
    return result


def _rewritten_union(union: list[Any], serial_numbers: Iterator[int]) -> list[Any]:
    branches = [_rewritten(branch, serial_numbers) for branch in union]
    if len(without_null(branches)) > 1:
        for place, branch in enumerate(branches):
            if branch != "null":
                branches[place] = _record_of_one_field(f"tftflow_branch_{next(serial_numbers)}", f"_{place}", branch)
    return branches


def _record_of_one_field(name: str, field_name: str, field_type: Any) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": field_name, "type": field_type}]}
