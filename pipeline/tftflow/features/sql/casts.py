"""CAST and SAFE_CAST. In both, a value that does not convert is NULL.

They differ only for times in text: CAST also reads some spellings on which BigQuery's CAST would stop with an error,
while SAFE_CAST gives NULL for those, as BigQuery's does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from sqlglot import exp

from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import TimeType
from tftflow.config.settings import ColumnType
from tftflow.features.sql import time_text
from tftflow.features.sql.numbers import rounded
from tftflow.features.sql.terms import SqlError, Term, as_float, computed, constant, expect, function
from tftflow.features.steps.numbers import parse_numbers
from tftflow.graph import calendar
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, float_text

_SQL_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(("INT64", "INTEGER", "INT", "BIGINT"), "int"),
    **dict.fromkeys(("FLOAT64", "NUMERIC"), "float"),
    **dict.fromkeys(("TIMESTAMP", "DATETIME", "DATE"), "timestamp"),
    "STRING": "string",
    "BOOL": "bool",
}
_DAY_MICROS = calendar.DAY * MICROS
_HEX_NUMBER = r"^\s*([-+]?)0[xX]0*([0-9a-fA-F]{1,16})\s*$"  # The groups are the sign and the digits.


def _cast(x: Term, to: exp.DataType, *, is_safe: bool) -> Term:
    name = to.sql("bigquery")
    if name not in _SQL_TYPES:
        raise SqlError(f"gives INT64, FLOAT64, BOOL, STRING, TIMESTAMP, DATETIME or DATE, not {name}")
    if _SQL_TYPES[name] == "timestamp":
        return _cast_to_time(x, cast(TimeType, name), is_safe=is_safe)
    return converted(x, _SQL_TYPES[name])


function(exp.Cast, "CAST", options="to")(functools.partial(_cast, is_safe=False))
function(exp.TryCast, "SAFE_CAST", options="to")(functools.partial(_cast, is_safe=True))


def _cast_to_time(x: Term, time_type: TimeType, *, is_safe: bool) -> Term:
    if x.type not in (None, "string", "timestamp"):
        raise SqlError(f"cannot make timestamp of {x.type}. Use TIMESTAMP_SECONDS")
    if x.type == "string" and x.literal is None:
        parsed = computed("timestamp", lambda text: time_text.parse(text, time_type, is_strict=is_safe), x)
        x = replace(parsed, has_fractions=True)
    x = expect(x, "timestamp")  # This reads a literal string.
    if time_type == "DATE":
        x = _at_midnight(x)
    return replace(x, time_type=time_type)


def _at_midnight(time: Term) -> Term:
    def floor_to_day(micros: Any) -> Any:
        return micros // _DAY_MICROS * _DAY_MICROS

    if time.literal is not None:
        return constant(floor_to_day(time.literal), "timestamp")
    return replace(computed("timestamp", floor_to_day, time), has_fractions=False)


def converted(x: Term, target: ColumnType) -> Term:
    """Returns the term as CAST gives it in the target type, which may be any but a time."""
    if x.type in (None, target):
        return expect(x, target)
    conversion = (x.type, target)
    if conversion == ("int", "float"):
        return as_float(x)
    if conversion == ("float", "string"):
        return computed(target, lambda values: _float_to_text(values, is_float32=x.is_float32), x)
    if conversion == ("timestamp", "string"):
        return computed(target, lambda micros: time_text.text_of(micros, x.time_type or "TIMESTAMP"), x)
    if conversion not in _CONVERSIONS:
        advice = ". Use UNIX_SECONDS" if x.type == "timestamp" else ""
        raise SqlError(f"cannot make {target} of {x.type}{advice}")
    return computed(target, _CONVERSIONS[conversion], x)


def _float_to_text(values: Any, *, is_float32: bool) -> Any:
    """Writes 15 digits if they read back as the same float64, and otherwise 17, as BigQuery does.

    A float32 first becomes the float64 of its own decimal text, so that it is written as 0.1 and not 0.100000001490116.
    """
    if is_float32:
        values = tf.strings.to_number(float_text(tf.cast(values, tf.float32)), tf.float64)
    return float_text(values, digits=(15, 17))


def _float_to_int(values: Any) -> tuple[Any, Any]:
    fits = (values >= -(2.0**63)) & (values < 2.0**63)
    return tf.cast(rounded(tf.where(fits, values, 0)), tf.int64), fits


def _text_to_int(text: Any) -> tuple[Any, Any]:
    """Reads a sign and decimal or hexadecimal digits. BigQuery takes neither '1.0' nor '1e3' for an INT64."""
    text = _without_hex(text)
    numbers = parse_numbers(Values(text), whole=True)
    return numbers.values, numbers.present & tf.strings.regex_full_match(text, r"\s*[-+]?[0-9]+\s*")


def _text_to_float(text: Any) -> tuple[Any, Any]:
    numbers = parse_numbers(Values(_without_hex(text)), whole=False)
    return numbers.values, numbers.present


def _without_hex(text: Any) -> Any:
    """Rewrites each hexadecimal number, such as 0x1F, in decimal digits. Other text stays as it is."""
    is_hex = tf.strings.regex_full_match(text, _HEX_NUMBER)
    return tf.where(is_hex, _hex_to_decimal(tf.where(is_hex, text, "0x0")), text)


def _hex_to_decimal(text: Any) -> Any:
    """Pads each number to 16 digits, and sums their values times the powers of 16. TensorFlow has no parser for hex.

    The sum may wrap round in int64, but its bits are right, so it is written as a uint64.
    """
    sign = tf.strings.regex_replace(text, _HEX_NUMBER, r"\1")
    digits = tf.strings.regex_replace(text, _HEX_NUMBER, r"\2")
    padded = tf.strings.substr("0" * 16 + digits, -16, 16)
    ascii_codes = tf.cast(tf.io.decode_raw(padded, tf.uint8, fixed_length=16), tf.int64)
    # Modulo 32, the codes of 0-9 are 16 to 25, and those of A-F and a-f are 1 to 6. This maps them to 0-9 and 10-15.
    digit_values = (ascii_codes % 32 + 9) % 25
    magnitude = tf.reduce_sum(digit_values * [16**power for power in range(15, -1, -1)], axis=1)
    return sign + tf.strings.as_string(tf.bitcast(magnitude, tf.uint64))


def _text_to_bool(text: Any) -> tuple[Any, Any]:
    return tf.strings.regex_full_match(text, "(?i)true"), tf.strings.regex_full_match(text, "(?i)true|false")


# The keys are the types from and to. The lambdas keep TensorFlow from being imported with this file.
_CONVERSIONS: dict[tuple[ColumnType | None, ColumnType], Callable[[Any], Any]] = {
    ("float", "int"): _float_to_int,
    ("bool", "int"): lambda values: tf.cast(values, tf.int64),
    ("int", "bool"): lambda values: values != 0,
    ("int", "string"): lambda values: tf.strings.as_string(values),
    ("bool", "string"): lambda values: tf.strings.as_string(values),
    ("string", "int"): _text_to_int,
    ("string", "float"): _text_to_float,
    ("string", "bool"): _text_to_bool,
}
