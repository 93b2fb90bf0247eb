"""What a part of an expression compiles to, and the rules of types that all functions share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
_DTYPES = {"float": "float64", "string": "string", "bool": "bool"}


class SqlError(Exception):
    """A function does not suit its arguments. The message completes "<function> ..."."""


class Cells(NamedTuple):
    """One value a row: int64 (for a time, epoch microseconds), float64, bool or string. A NULL may hold anything."""

    values: Any
    present: Any


class Batch(NamedTuple):
    column: Callable[[str], Values]
    rows: Any


@dataclass(frozen=True)
class Term:
    type: ColumnType | None  # None for NULL itself
    run: Callable[[Batch], Cells]
    literal: Any = None  # its value, if that is written out
    is_float32: bool = False  # though it is held as float64
    has_fractions: bool = False  # a time that need not be a whole second
    is_approximate: bool = False  # as in Kind
    time_type: TimeType | None = None  # None for a literal, which takes that of the times beside it
    items: Items | None = None  # of a list, which itself runs to its length

    @property
    def is_list(self) -> bool:
        return self.items is not None


class Items(NamedTuple):
    """All the values inside a batch's lists, and the row of each."""

    values: Term
    rows: Callable[[Batch], Any]


class Function(NamedTuple):
    name: str
    arguments: tuple[str, ...]  # sqlglot's names for those that are expressions, in the rule's order
    options: tuple[str, ...]  # and for those that the rule gets as sqlglot has them, by keyword
    rule: Callable[..., Term]


FUNCTIONS: dict[type[exp.Expression], Function] = {}


def function(node: Any, name: str, arguments: str = "this", options: str = "") -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        FUNCTIONS[node] = Function(name, tuple(arguments.split()), tuple(options.split()), rule)
        return rule

    return register


def constant(value: Any, kind: ColumnType | None) -> Term:
    def run(batch: Batch) -> Cells:
        blank = {"string": "", "bool": False}.get(kind or "", 0)
        values = shared(_repeated, batch.rows, blank if value is None else value, _DTYPES.get(kind or "", "int64"))
        return Cells(values, shared(_repeated, batch.rows, value is not None, "bool"))

    return Term(kind, run, value, has_fractions=kind == "timestamp" and bool(value and value % MICROS))


def _repeated(rows: Any, value: Any, dtype: str) -> Any:
    return tf.fill(shared(tf.expand_dims, rows, 0), shared(tf.constant, value, dtype))


def computed(kind: ColumnType, compute: Callable[..., Any], *terms: Term) -> Term:
    """A function of values that is NULL where any of them is. It may return a mask too, of where it has a result."""

    def run(batch: Batch) -> Cells:
        given = [term.run(batch) for term in terms]
        result = compute(*(cells.values for cells in given))
        values, *masks = result if isinstance(result, tuple) else [result]
        masks += [tf.math.is_finite(values)] if kind == "float" else []
        masks += [cells.present for term, cells in zip(terms, given, strict=True) if term.literal is None]
        return Cells(values, functools.reduce(both, masks or [given[0].present]))

    return like(Term(kind, run), terms)


def like(result: Term, terms: Sequence[Term]) -> Term:
    """With the precision of the terms that it is made of."""
    has_fractions = result.type == "timestamp" and any(term.has_fractions for term in terms)
    is_approximate = result.type == "float" and any(term.is_approximate for term in terms)
    time_type = common_time_type(*(term.time_type for term in terms)) if result.type == "timestamp" else None
    return replace(result, has_fractions=has_fractions, is_approximate=is_approximate, time_type=time_type)


def common_time_type(*given: TimeType | None) -> TimeType | None:
    return max(filter(None, given), key=get_args(TimeType).index, default=None)


def expect(term: Term, *kinds: ColumnType) -> Term:
    """The term, which must have one of these types; NULL gets the first."""
    if term.type is None:
        return constant(None, kinds[0])
    if term.type == "string" and term.literal is not None and kinds == ("timestamp",):
        if (micros := parse_dates(pa.array([term.literal], pa.large_string()), [ISO])[0].as_py()) is None:
            raise SqlError(f"needs a time such as '2024-06-01' or '2024-06-01 09:30:00+02', not {term.literal!r}")
        return constant(micros, "timestamp")
    if term.type not in kinds:
        raise SqlError(f"takes {' or '.join(kinds)}, but gets {term.type}. CAST it, or set its type in input.types")
    return term


def as_float(term: Term) -> Term:
    term = expect(term, "float", "int")
    return term if term.type == "float" else computed("float", lambda values: tf.cast(values, tf.float64), term)


def unified(terms: Sequence[Term]) -> list[Term]:
    """The terms in one type. Beside float32 columns alone, literals are rounded as the columns' cells were."""
    kinds = {term.type for term in terms if term.type}
    if kinds == {"string", "timestamp"}:
        return [expect(term, "timestamp") for term in terms]
    if len(kinds) > 1 and kinds != set(NUMBERS):
        raise SqlError(f"cannot mix {' and '.join(sorted(kinds))}. CAST one, or set its type in input.types")
    if "float" not in kinds:
        return [expect(term, min(kinds, default="int")) for term in terms]
    varying = [term for term in terms if term.type and term.literal is None]
    if not varying or not all(term.is_float32 for term in varying):
        return [replace(as_float(term), is_float32=False) for term in terms]
    with np.errstate(over="ignore"):
        rounded = [t if t.literal is None else constant(float(np.float32(t.literal)), "float") for t in terms]
    return [replace(as_float(term), is_float32=True) for term in rounded]


def written(term: Term | None, what: str, kind: ColumnType = "string") -> Any:
    """The value of an argument that the graph is built from, and so cannot come from a column."""
    if term is not None and (term.type != kind or term.literal is None):
        raise SqlError(f"needs {what} written out, as a literal {kind}")
    return None if term is None else term.literal
