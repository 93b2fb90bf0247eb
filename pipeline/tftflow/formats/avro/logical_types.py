"""What Avro's logical types mean. One that is unknown, invalid or on the wrong base type is ignored, as specified."""

from __future__ import annotations

import datetime
import decimal
import functools
import io
import math
import struct
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa

from tftflow.formats.avro.schema import LOGICAL_TYPE

_ARROW_DIGITS = 76  # the most that a decimal256 holds
_MOST_INT64 = 2**63 - 1
_DAY_MILLISECONDS = 86_400_000
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


class LogicalType(NamedTuple):
    """``convert`` turns the base type's value into one that Arrow takes, or raises ValueError."""

    arrow_type: pa.DataType | None  # None for decimals that no Arrow type holds
    convert: Callable[[Any], Any] | None = None

    def apply(self, value: Any) -> Any:
        return self.convert(value) if self.convert else value


def logical_type_of(schema: Mapping[str, Any]) -> LogicalType | None:
    """Returns the logical type of a rewritten schema, or None if only its base type counts."""
    base, name = schema["type"], str(schema.get(LOGICAL_TYPE))
    if name == "decimal" and _is_valid_decimal(schema):
        scale = schema.get("scale", 0)
        if schema["precision"] > _ARROW_DIGITS:
            return LogicalType(None, functools.partial(_decimal, scale=scale))
        return LogicalType(pa.decimal256(_ARROW_DIGITS, scale), functools.partial(_arrow_decimal, scale=scale))
    if base == "fixed":
        return _ON_FIXED.get((schema["size"], name))
    return _ON_PRIMITIVES.get((base, name))


def as_raw_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Raw reading decodes neither big-decimal nor a UUID in bytes, and takes a time on an int and a long alike."""
    base, name = schema["type"], schema.get(LOGICAL_TYPE)
    if (base, name) in (("bytes", "big-decimal"), ("fixed", "uuid")):
        return {**schema, LOGICAL_TYPE: None}
    if base in ("int", "long"):
        return {**schema, "type": "int" if name in ("date", "time-millis") else "long"}
    return dict(schema)


def digits_of(number: decimal.Decimal) -> str:
    """Spells a decimal in full, without zeros at the end of its fraction. Only a vast or tiny one gets an exponent."""
    number = number.normalize(_EXACT)
    return format(number, "f") if abs(number.adjusted()) < 400 else str(number)


def _is_valid_decimal(schema: Mapping[str, Any]) -> bool:
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if not (isinstance(precision, int) and isinstance(scale, int) and precision > 0 and 0 <= scale <= precision):
        return False
    if schema["type"] == "fixed":
        return bool(precision <= (8 * schema["size"] - 1) * math.log10(2))
    return bool(schema["type"] == "bytes")


def _decimal(unscaled: bytes, scale: int) -> decimal.Decimal:
    return decimal.Decimal(int.from_bytes(unscaled, "big", signed=True)).scaleb(-scale, _EXACT)


def _arrow_decimal(unscaled: bytes, scale: int) -> decimal.Decimal:
    number = _decimal(unscaled, scale)
    if number.adjusted() + scale >= _ARROW_DIGITS:
        raise ValueError(f"the decimal {number:.3e} has more digits than its precision allows")
    return number


def _big_decimal(stored: bytes) -> decimal.Decimal:
    """Each value holds its unscaled digits as Avro bytes, and then its own scale as an Avro int."""
    parts = io.BytesIO(stored)
    try:
        unscaled: Any = fastavro.schemaless_reader(parts, "bytes", None)
        scale: Any = fastavro.schemaless_reader(parts, "int", None)
        return _decimal(unscaled, scale)
    except (EOFError, ArithmeticError):
        raise ValueError(f"{stored[:40]!r} is not a big-decimal") from None


def _microseconds(milliseconds: int) -> int:
    """A count that int64 cannot hold stays far beyond the year 9999, where any time makes a bad row."""
    return max(-_MOST_INT64, min(milliseconds * 1000, _MOST_INT64))


def _duration_milliseconds(stored: bytes) -> int:
    """As in Parquet's intervals, a month has 30 days, and twelve have 365.25."""
    all_months, days, milliseconds = struct.unpack("<III", stored)
    years, months = divmod(all_months, 12)
    total: int = years * _DAY_MILLISECONDS * 1461 // 4 + (months * 30 + days) * _DAY_MILLISECONDS + milliseconds
    if total > _MOST_INT64:
        raise ValueError(f"a duration of {all_months:,} months is too long")
    return total


def _uuid_from_text(text: str) -> str:
    """Every spelling of a UUID gives one token. Text that is no UUID stays as it is."""
    try:
        return str(uuid.UUID(text))
    except ValueError:
        return text


def _uuid_from_bytes(stored: bytes) -> str:
    return str(uuid.UUID(bytes=stored))


_ON_PRIMITIVES = {
    ("int", "date"): LogicalType(pa.date32()),
    ("int", "time-millis"): LogicalType(pa.time64("us"), _microseconds),
    ("long", "time-micros"): LogicalType(pa.time64("us")),
    ("long", "timestamp-millis"): LogicalType(pa.timestamp("us"), _microseconds),
    ("long", "timestamp-micros"): LogicalType(pa.timestamp("us")),
    ("long", "timestamp-nanos"): LogicalType(pa.timestamp("ns")),
    ("long", "local-timestamp-millis"): LogicalType(pa.timestamp("us"), _microseconds),
    ("long", "local-timestamp-micros"): LogicalType(pa.timestamp("us")),
    ("long", "local-timestamp-nanos"): LogicalType(pa.timestamp("ns")),
    ("bytes", "big-decimal"): LogicalType(None, _big_decimal),
    ("string", "uuid"): LogicalType(pa.large_string(), _uuid_from_text),
    ("string", "datetime"): LogicalType(pa.timestamp("us"), datetime.datetime.fromisoformat),  # BigQuery's own
}
_ON_FIXED = {  # by size and name
    (12, "duration"): LogicalType(pa.duration("ms"), _duration_milliseconds),
    (16, "uuid"): LogicalType(pa.large_string(), _uuid_from_bytes),
}
