"""What a part of a SQL expression compiles to, and the type rules that all SQL functions share.

Each node of sqlglot's tree becomes a `Term`: a type, which is known at once, and a `run` function, which calls
TensorFlow only when it gets a batch. A SQL function is a *rule* that makes one term from the terms of its arguments.
The other files of this folder register their rules in `FUNCTIONS`, and compiler.py looks them up there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np
import pyarrow as pa
from sqlglot import exp

from tftflow.columns.date_text import ISO, parse_dates
from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import TimeType
from tftflow.config.settings import ColumnType
from tftflow.graph.tensors import shared, tf
from tftflow.graph.values import Values, both

Rule = TypeVar("Rule", bound=Callable[..., Any])

NUMBERS: tuple[ColumnType, ...] = ("int", "float")

# The types that these two leave out are held as int64, with 0 in the place of a NULL literal.
_DTYPES: dict[ColumnType | None, str] = {"float": "float64", "string": "string", "bool": "bool"}
_NULL_PLACEHOLDERS: dict[ColumnType | None, Any] = {"string": "", "bool": False}


class SqlError(Exception):
    """A function does not suit its arguments. The message completes "<function> ..."."""


class Cells(NamedTuple):
    """A term's result for a batch, with one value for each row."""

    values: Any  # int64 (for a time, epoch microseconds), float64, bool or string
    present: Any  # false for NULL, where `values` may hold anything


class Batch(NamedTuple):
    """The rows on which an expression runs."""

    column: Callable[[str], Values]  # reads a column by its name
    row_count: Any


@dataclass(frozen=True)
class Term:
    """A compiled part of an expression. For a list, `run` gives the list's length and `items` gives its values."""

    type: ColumnType | None  # None for NULL itself
    run: Callable[[Batch], Cells]
    _: KW_ONLY
    literal: Any = None  # its value, if the SQL writes that out
    is_float32: bool = False  # has only a float32's digits, though it is held as float64
    has_fractions: bool = False  # a time that need not be a whole second
    is_approximate: bool = False  # a float whose last bits depend on the processor
    time_type: TimeType | None = None  # None for a literal, which takes that of the times beside it
    items: Items | None = None

    @property
    def is_list(self) -> bool:
        return self.items is not None


class Items(NamedTuple):
    """All the values inside a batch's lists, and the row that each belongs to."""

    values: Term
    row_ids: Callable[[Batch], Any]


class Function(NamedTuple):
    """A SQL function or operator, and how to call its rule with the arguments of a sqlglot node."""

    name: str  # for messages; a slash separates several spellings
    arguments: tuple[str, ...]  # sqlglot's names for those that the rule gets as terms, by position
    options: tuple[str, ...]  # sqlglot's names for those that the rule gets uncompiled, by keyword
    rule: Callable[..., Term]


FUNCTIONS: dict[type[exp.Expression], Function] = {}


def function(node_type: Any, name: str, arguments: str = "this", options: str = "") -> Callable[[Rule], Rule]:
    """Returns a decorator that registers the rule for one type of sqlglot node.

    ``arguments`` and ``options`` are those of `Function`, separated by spaces. sqlglot calls a node's first argument
    "this", and usually its second "expression".
    """

    def register(rule: Rule) -> Rule:
        FUNCTIONS[node_type] = Function(name, tuple(arguments.split()), tuple(options.split()), rule)
        return rule

    return register


def constant(value: Any, column_type: ColumnType | None) -> Term:
    """Returns a term that has the same value in every row. The value None is NULL."""
    dtype = _DTYPES.get(column_type, "int64")
    cell = _NULL_PLACEHOLDERS.get(column_type, 0) if value is None else value

    def run(batch: Batch) -> Cells:
        values = shared(_repeated, batch.row_count, cell, dtype)
        present = shared(_repeated, batch.row_count, value is not None, "bool")
        return Cells(values, present)

    has_fractions = column_type == "timestamp" and value is not None and value % MICROS != 0
    return Term(column_type, run, literal=value, has_fractions=has_fractions)


def null() -> Term:
    """Returns the literal NULL, which has no type until `expect` gives it one."""
    return constant(None, None)


def _repeated(row_count: Any, value: Any, dtype: str) -> Any:
    return tf.fill(shared(tf.expand_dims, row_count, 0), shared(tf.constant, value, dtype))


def computed(result_type: ColumnType, compute: Callable[..., Any], *arguments: Term) -> Term:
    """Returns a term that calls ``compute`` on the arguments' values, and is NULL wherever an argument is.

    ``compute`` returns a tensor, or a tensor and a mask of the rows that have a result. A float that is not finite is
    NULL too.
    """

    def run(batch: Batch) -> Cells:
        inputs = [argument.run(batch) for argument in arguments]
        result = compute(*(cells.values for cells in inputs))
        values, *masks = result if isinstance(result, tuple) else [result]
        if result_type == "float":
            masks.append(tf.math.is_finite(values))
        for argument, cells in zip(arguments, inputs, strict=True):
            if argument.literal is None:  # The mask of a literal is all true, and would only cost an operation.
                masks.append(cells.present)
        return Cells(values, functools.reduce(both, masks or [inputs[0].present]))

    return with_precision_of(Term(result_type, run), arguments)


def with_precision_of(result: Term, arguments: Sequence[Term]) -> Term:
    """Returns the result with what it inherits from its arguments: fractions, a time type, or approximate digits."""
    if result.type == "timestamp":
        has_fractions = any(argument.has_fractions for argument in arguments)
        time_type = common_time_type(*(argument.time_type for argument in arguments))
        return replace(result, has_fractions=has_fractions, time_type=time_type)
    if result.type == "float":
        return replace(result, is_approximate=any(argument.is_approximate for argument in arguments))
    return result


def common_time_type(*time_types: TimeType | None) -> TimeType | None:
    """Returns the time type that can hold all of these. They rise from DATE through DATETIME to TIMESTAMP."""
    return max(filter(None, time_types), key=get_args(TimeType).index, default=None)


def expect(term: Term, *allowed: ColumnType) -> Term:
    """Returns the term if it has an allowed type, and refuses it otherwise.

    NULL gets the first allowed type. A literal string is read as a time where only a time is allowed.
    """
    if term.type is None:
        return constant(None, allowed[0])
    if term.type == "string" and term.literal is not None and allowed == ("timestamp",):
        return _time_literal(term.literal)
    if term.type not in allowed:
        raise SqlError(f"takes {' or '.join(allowed)}, but gets {term.type}. CAST it, or set its type in input.types")
    return term


def _time_literal(text: str) -> Term:
    micros = parse_dates(pa.array([text], pa.large_string()), [ISO])[0].as_py()
    if micros is None:
        raise SqlError(f"needs a time such as '2024-06-01' or '2024-06-01 09:30:00+02', not {text!r}")
    return constant(micros, "timestamp")


def as_float(term: Term) -> Term:
    """Returns a number as a float, and refuses any other type."""
    term = expect(term, "float", "int")
    if term.type == "float":
        return term
    return computed("float", lambda values: tf.cast(values, tf.float64), term)


def unified(terms: Sequence[Term]) -> list[Term]:
    """Returns the terms in one type, so that they can be compared or chosen from."""
    types = {term.type for term in terms if term.type}
    if types == {"string", "timestamp"}:
        return [expect(term, "timestamp") for term in terms]
    if len(types) > 1 and types != set(NUMBERS):
        raise SqlError(f"cannot mix {' and '.join(sorted(types))}. CAST one, or set its type in input.types")
    if "float" in types:
        return _unified_floats(terms)
    common_type = types.pop() if types else "int"
    return [expect(term, common_type) for term in terms]


def _unified_floats(terms: Sequence[Term]) -> list[Term]:
    """Returns the terms as floats. Beside float32 columns alone, literals are rounded as the columns' cells were.

    Otherwise `price = 0.1` would be false in every row, since no float32 equals the float64 0.1.
    """
    non_literals = [term for term in terms if term.type and term.literal is None]
    is_float32 = bool(non_literals) and all(term.is_float32 for term in non_literals)
    if is_float32:
        terms = [_literal_as_float32(term) for term in terms]
    return [replace(as_float(term), is_float32=is_float32) for term in terms]


def _literal_as_float32(term: Term) -> Term:
    if term.literal is None:
        return term
    with np.errstate(over="ignore"):
        return constant(float(np.float32(term.literal)), "float")


def literal_text(term: Term | None, description: str) -> str | None:
    """Returns the value of an argument that the graph is built from, and that therefore cannot come from a column.

    An argument that was left out gives None. ``description`` names the argument in the refusal.
    """
    if term is None:
        return None
    if term.type != "string" or term.literal is None:
        raise SqlError(f"needs {description} written out, as a literal string")
    return term.literal
