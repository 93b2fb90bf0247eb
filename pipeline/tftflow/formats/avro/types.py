"""An Avro schema as Arrow's types, with what turns its decoded values into values of those types."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa

from tftflow.formats.avro.logical_types import as_raw_schema, digits_of, logical_type_of
from tftflow.formats.avro.schema import LOGICAL_TYPE, Schema, branches_of, without_null

_BASE_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.large_string(),
    "enum": pa.large_string(),
    "bytes": pa.large_binary(),
    "fixed": pa.large_binary(),
}


class Conversion(NamedTuple):
    """Says how the values of one Avro type get into Arrow.

    No Arrow type holds every number of a union of long and double, or of a very long decimal. Such numbers are
    converted to text, which loses no digit, and ``number_paths`` leads to them through the names of fields.
    """

    arrow_type: pa.DataType
    convert: Callable[[Any], Any] | None = None  # None where Arrow takes the decoded value as it is
    number_paths: tuple[tuple[str, ...], ...] = ()

    def apply(self, value: Any) -> Any:
        return value if self.convert is None or value is None else self.convert(value)

    @property
    def is_number(self) -> bool:
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        is_spelt_number = self.arrow_type == pa.large_string() and bool(self.number_paths)
        return is_spelt_number or any(test(self.arrow_type) for test in tests)


def row_conversion(schema: Schema, *, is_raw: bool) -> Conversion:
    """Returns the conversion of a file's rows. ``is_raw`` is Compatibility.has_raw_avro."""
    return _Planner(schema.named_types, is_raw=is_raw).plan(schema.row)


class _Planner:
    """Walks a schema and builds its conversions. It remembers named types, since later fields refer to them."""

    def __init__(self, named_types: Mapping[str, Any], *, is_raw: bool) -> None:
        self._is_raw = is_raw
        self._named_types = named_types
        self._planned: dict[str, Conversion] = {}

    def plan(self, schema: Any) -> Conversion:
        if isinstance(schema, list):
            return self._union(schema)
        if isinstance(schema, str):
            return self._reference(schema)
        conversion = self._definition(schema)
        if "name" in schema:
            self._planned[schema["name"]] = conversion
        return conversion

    def _reference(self, name: str) -> Conversion:
        if name in _BASE_TYPES:
            return Conversion(_BASE_TYPES[name])
        if name in self._planned:
            return self._planned[name]
        return Conversion(pa.large_string(), functools.partial(self._as_text, name))  # a record inside itself

    def _definition(self, schema: Mapping[str, Any]) -> Conversion:
        if schema["type"] == "record":
            return self._record(schema["fields"])
        if schema["type"] == "array":
            return _array(self.plan(schema["items"]))
        if schema["type"] == "map":
            return _map(self.plan(schema["values"]))
        logical = logical_type_of(as_raw_schema(schema) if self._is_raw else schema)
        if logical is None:
            return Conversion(_BASE_TYPES[schema["type"]])
        if logical.arrow_type is None:
            return Conversion(pa.large_string(), lambda value: digits_of(logical.apply(value)), number_paths=((),))
        return Conversion(logical.arrow_type, logical.convert)

    def _record(self, fields: Sequence[Mapping[str, Any]]) -> Conversion:
        planned = {field["name"]: self.plan(field["type"]) for field in fields}
        converted = {name: field for name, field in planned.items() if field.convert}

        def convert(record: dict[str, Any]) -> dict[str, Any]:
            return record | {name: field.apply(record[name]) for name, field in converted.items()}

        return Conversion(
            pa.struct([(name, field.arrow_type) for name, field in planned.items()]),
            convert if converted else None,
            tuple((name, *path) for name, field in planned.items() for path in field.number_paths),
        )

    def _union(self, union: list[Any]) -> Conversion:
        """Gives a union its branches' type if they share one, and otherwise makes text of its values."""
        if len(without_null(union)) <= 1:
            return self.plan(next(iter(without_null(union)), "null"))
        branches = {key: self.plan(branch) for key, branch in branches_of(union).items()}
        arrow_types = {branch.arrow_type for branch in branches.values()}
        number_paths = {branch.number_paths for branch in branches.values()}

        def convert(tagged: dict[str, Any]) -> Any:
            [(key, value)] = tagged.items()
            return branches[key].apply(value)

        if len(arrow_types) == 1 and len(number_paths) == 1:
            return Conversion(arrow_types.pop(), convert, number_paths.pop())
        if arrow_types == {pa.float32(), pa.float64()}:
            return Conversion(pa.float64(), convert)
        as_text = functools.partial(self._as_text, union)
        if all(branch.is_number for branch in branches.values()):
            return Conversion(pa.large_string(), as_text, number_paths=((),))
        return Conversion(pa.large_binary() if pa.large_binary() in arrow_types else pa.large_string(), as_text)

    def _as_text(self, schema: Any, value: Any) -> str | bytes:
        """Spells a value as text. A record, a list, a map or a bool is JSON, and bytes stay bytes.

        They stay so because they need not be UTF-8.
        """
        value = self._python_value(schema, value)
        if isinstance(value, dict | list | bool):
            return json.dumps(value, default=str if self._is_raw else _json_text)
        return value if isinstance(value, bytes) and not self._is_raw else str(value)

    def _python_value(self, schema: Any, value: Any) -> Any:
        """Returns a decoded value with its logical types applied, and without the records around unions' branches."""
        if value is None:
            return None
        if isinstance(schema, str):
            return value if schema in _BASE_TYPES else self._python_value(self._named_types[schema], value)
        if isinstance(schema, list):
            if len(without_null(schema)) == 1:
                return self._python_value(without_null(schema)[0], value)
            [(key, inner)] = value.items()
            return self._python_value(branches_of(schema)[key], inner)
        if schema["type"] == "record":
            fields = schema["fields"]
            return {field["name"]: self._python_value(field["type"], value[field["name"]]) for field in fields}
        if schema["type"] == "array":
            return [self._python_value(schema["items"], item) for item in value]
        if schema["type"] == "map":
            return {key: self._python_value(schema["values"], item) for key, item in value.items()}
        return _python_scalar(as_raw_schema(schema) if self._is_raw else schema, value)


def _array(items: Conversion) -> Conversion:
    def convert(values: list[Any]) -> list[Any]:
        return [items.apply(value) for value in values]

    return Conversion(pa.large_list(items.arrow_type), convert if items.convert else None, items.number_paths)


def _map(values: Conversion) -> Conversion:
    def convert(entries: dict[str, Any]) -> list[tuple[str, Any]]:
        return [(key, values.apply(value)) for key, value in entries.items()]

    return Conversion(pa.map_(pa.string(), values.arrow_type), convert)


def _python_scalar(schema: dict[str, Any], value: Any) -> Any:
    """Returns a time as one of Python's where that can hold it, and else as its count, and a duration as seconds."""
    logical = logical_type_of(schema)
    if logical is None or schema[LOGICAL_TYPE] == "datetime":
        return value
    if schema["type"] in ("int", "long"):
        with contextlib.suppress(KeyError, OverflowError, ValueError):
            return fastavro.read.LOGICAL_READERS[f"{schema['type']}-{schema[LOGICAL_TYPE]}"](value, schema, None)
        return value
    value = logical.apply(value)
    return value / 1000 if schema[LOGICAL_TYPE] == "duration" else value


def _json_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
