"""A filter's rules, which are another spelling of SQL: a missing value passes `!=` and `not_in`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import spelling
from tftflow.columns.casting import as_text
from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import PLAIN
from tftflow.columns.shaping import first_values
from tftflow.config.settings import FilterRule, Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all
from tftflow.features.recipe.derived import Derived
from tftflow.input.selection import config_value, named_column
from tftflow.input.source import Source

_COMPARISONS = ("<", "<=", ">", ">=")


def rules_as_sql(settings: Settings, source: Source, derived: Derived) -> Settings:
    if not settings.filter:
        return settings
    from tftflow.features.sql import Generated  # sqlglot is slow to import

    raw, entries, errors = source.read_spec, list(settings.filter), []
    source = replace(source, read_spec=replace(raw, columns=(*raw.columns, *derived.visible.values())))
    for index, rule in enumerate(entries):
        try:
            entries[index] = rule if isinstance(rule, str) else Generated(_sql(rule, source, ("filter", index)))
        except TftflowError as error:
            errors.append(error)
    raise_all(errors)
    return settings.model_copy(update={"filter": tuple(entries)})


def _sql(rule: FilterRule, source: Source, key: ConfigKey) -> str:
    takes_value, takes_list = rule.op not in ("present", "missing"), rule.op in ("in", "not_in")
    column = named_column(rule.column, source, (*key, "column"), single=takes_value)
    if takes_value == (rule.value is None):
        problem = "needs a value; to test for none, use the op missing" if takes_value else "takes no value"
        raise TftflowError(f"The op {rule.op} {problem}.", key)
    name, key = "`" + rule.column.replace("\\", "\\\\").replace("`", "\\`") + "`", (*key, "value")
    if not takes_value:
        return f"{name} IS {'NOT ' * (rule.op == 'present')}NULL"
    if isinstance(rule.value, list | tuple) != takes_list:
        raise TftflowError(f"The op {rule.op} takes {'a list' if takes_list else 'one value'}.", key)
    if column.type == "string":
        _check_numbers_against_text(rule, source, key)
    values = [_literal(one, column, source, key) for one in (rule.value if takes_list else [rule.value])]
    name += "[SAFE_OFFSET(0)]" * bool(column.shape)
    if rule.op in _COMPARISONS:
        return f"{name} {rule.op} {values[0]}"
    return f"({name} IN ({', '.join(values) or 'NULL'})) IS {'NOT ' * (rule.op in ('!=', 'not_in'))}TRUE"


def _literal(given: Any, column: Column, source: Source, key: ConfigKey) -> str:
    if column.type == "int" and isinstance(given, float) and math.isfinite(given) and not given.is_integer():
        return repr(given)
    value = config_value(
        given, replace(column, is_float64=column.is_float64 or column.type == "timestamp"), source.read_spec, key
    )
    if isinstance(value, bytes):
        escaped = (f"\\u{ord(one):04x}" if one in "'\\" or one < " " else one for one in value.decode())
        return f"'{''.join(escaped)}'"
    if column.type == "timestamp":
        return f"TIMESTAMP_MICROS({math.floor(value) * MICROS + round(value % 1 * MICROS)})"
    return str(bool(value) if column.type == "bool" else value)


def _check_numbers_against_text(rule: FilterRule, source: Source, key: ConfigKey) -> None:
    """As text, 11 is below 6, and 02 is not 2."""
    given = rule.value if isinstance(rule.value, list | tuple) else [rule.value]
    numbers = [one for one in given if isinstance(one, int | float) and not isinstance(one, bool)]
    is_wrong = bool(numbers) and rule.op in _COMPARISONS
    if numbers and not is_wrong and rule.column in source.sample.schema.names:
        texts = as_text(pc.unique(first_values(source.sample[rule.column])))
        values = spelling.parse_cells(texts, "float", PLAIN, ()).values
        alike = texts.filter(
            pc.is_in(values, pa.array([float(one) for one in numbers if abs(one) < 2**53], values.type))
        )
        is_wrong = not set(alike.to_pylist()) <= set(map(str, given))
    if is_wrong:
        raise TftflowError(
            f"{rule.column!r} is text, and cannot be compared with the number {numbers[0]}. To compare numbers, make "
            "it an int or a float in input.types. To compare text, put the value in quotes, as the files spell it.",
            key,
        )
