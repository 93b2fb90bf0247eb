"""From the text of an expression to its type and a function of columns. sqlglot parses, and nothing is evaluated."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sqlglot
from sqlglot import exp

from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import Kind
from tftflow.errors import TftflowError, suggest
from tftflow.features.sql.terms import FUNCTIONS, Batch, Cells, Items, SqlError, Term, constant
from tftflow.graph.calendar import micros_of, seconds_of
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

MAX_CHARACTERS = 100_000
_MAX_DEPTH = 100
_PARSING = threading.Lock()
# What sqlglot notes on a node to describe BigQuery's dialect, which is what the functions do anyway.
_DIALECT_NOTES = {"binary", "boundary_for_date", "null_if_no_match", "null_if_pos_overflow", "safe"}
_TAKE_LISTS = (exp.ArraySize, exp.Bracket, exp.Is, exp.Paren, exp.Unnest)
_TEXT_FUNCTIONS = (
    *(exp.Concat, exp.DPipe, exp.EndsWith, exp.Length, exp.Like, exp.Lower, exp.RegexpExtract, exp.RegexpLike),
    *(exp.RegexpReplace, exp.Replace, exp.StartsWith, exp.Substring, exp.Trim, exp.Upper),
)


class Generated(str):
    """An expression that tftflow wrote, and that may therefore be of any length."""


@dataclass(frozen=True)
class Expression:
    kind: Kind
    columns: tuple[str, ...]
    _term: Term

    def evaluate(self, column: Callable[[str], Values]) -> Values:
        """The result as a column holds it: a bool is 0 or 1, a time is seconds, and an empty string is missing."""
        values, present = self._term.run(Batch(column, column(self.columns[0]).as_tensors().rows()))
        if self.kind.type == "timestamp":
            values = seconds_of(values) if self.kind.is_float64 else values // MICROS
        values = tf.cast(values, tf.int64) if self.kind.type == "bool" else values
        values, present = (one if one.shape.rank == 1 else tf.ensure_shape(one, [None]) for one in (values, present))
        result = Values(values, present, cardinality=2 if self.kind.type == "bool" else None)
        if self.kind.type == "string":
            return result.strings(values)
        return result.narrowed(self.kind) if self.kind.type == "float" and not self.kind.is_float64 else result


def column_names(text: str) -> tuple[str, ...]:
    """The columns that an expression reads; none if it does not parse, which compiling it reports."""
    with contextlib.suppress(TftflowError):
        return tuple(dict.fromkeys(map(_name, _parse(text).find_all(exp.Column))))
    return ()


def columns_outside_extract(text: str) -> set[str]:
    extracts = [node for node, function in FUNCTIONS.items() if function.name == "EXTRACT"]
    return {_name(column) for column in _parse(text).find_all(exp.Column) if not column.find_ancestor(*extracts)}


def normal_form(text: str) -> str:
    """The same for two expressions that differ only in layout, comments and the case of their keywords."""
    return str(_parse(text).sql("bigquery", comments=False))


def list_columns(text: str) -> list[str]:
    """The columns that an expression takes as lists."""
    with contextlib.suppress(TftflowError):
        found = _parse(text).find_all(exp.Column)
        return [
            _name(column) for column in found if isinstance(column.parent, exp.ArraySize | exp.Bracket | exp.Unnest)
        ]
    return []


def text_columns(text: str) -> list[str]:
    """The columns that an expression takes as text."""

    def takes_text(node: Any) -> bool:
        if isinstance(node, exp.EQ | exp.NEQ | exp.In):
            return any(one.is_string for one in node.iter_expressions())
        return isinstance(node, _TEXT_FUNCTIONS)

    with contextlib.suppress(TftflowError):
        return [_name(column) for column in _parse(text).find_all(exp.Column) if takes_text(column.parent)]
    return []


def compile_sql(text: str, columns: Mapping[str, Kind], exact: bool = True) -> Expression:
    """Unless it is to be ``exact``, the result is float32 or whole seconds. So is what only passes a float32 on."""
    term = _Compiler(text, columns).term(_parse(text))
    if not (names := column_names(text)):
        raise TftflowError(f"{text!r:.200} reads no column. A name with spaces goes in backticks, not in quotes.")
    if term.is_list or term.type is None:
        raise TftflowError(f"{text!r:.200} must give one value a row. For a list, try ARRAY_LENGTH.")
    is_float64 = exact and (term.has_fractions or (term.type == "float" and not term.is_float32))
    return Expression(
        Kind(
            term.type,
            is_float64=is_float64,
            is_approximate=term.is_approximate,
            time_type=term.time_type or "TIMESTAMP",
        ),
        names,
        term,
    )


@functools.lru_cache(maxsize=4096, typed=True)
def _parse(text: str) -> Any:
    """The tree is shared, so nothing may change it."""
    if len(text) > MAX_CHARACTERS and not isinstance(text, Generated):
        raise TftflowError(f"An expression has at most {MAX_CHARACTERS:,} characters. Use a lookup for long lists.")
    try:
        with _room_to_recurse():
            tree = sqlglot.parse_one(text, read="bigquery")
        if max(node.depth for node in tree.walk() if node.is_leaf()) <= _MAX_DEPTH:
            return tree
    except sqlglot.ParseError as error:
        found = error.errors[0] if error.errors else {}
        problem = re.sub(r"<[^>]*?(\w+)'>|<Token.*>", lambda m: m[1] or "this", found.get("description", "It is empty"))
        raise _refusal(text, len(found.get("start_context") or ""), f"this is not valid SQL ({problem})") from None
    except (sqlglot.errors.SqlglotError, ValueError, IndexError, AttributeError, TypeError):
        raise _refusal(text, 0, "this is not valid SQL. Check its quotes and arguments") from None
    except RecursionError:
        pass
    raise _refusal(text, 0, "this is nested too deeply. Make parts of it columns of their own")


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    """sqlglot's parser takes some 25 frames for each call in a call."""
    with _PARSING:
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(usual + 40 * _MAX_DEPTH)
        try:
            yield
        finally:
            sys.setrecursionlimit(usual)


def _refusal(text: str, position: int, problem: str) -> TftflowError:
    start = max(0, position - 60)
    line = re.sub(r"\s", " ", text[start : position + 60])
    end = "" if problem.endswith((".", "?")) else "."
    return TftflowError(f"at character {position + 1}: {problem}{end}\n    {line}\n    {' ' * (position - start)}^")


def _name(column: exp.Column) -> str:
    return ".".join(part.name for part in column.parts)


@dataclass(frozen=True)
class _Compiler:
    text: str
    columns: Mapping[str, Kind]

    def term(self, node: Any) -> Term:
        if isinstance(node, exp.Column):
            if _name(node) not in self.columns:
                raise self._refusal(node, f"there is no column {_name(node)!r}. {suggest(_name(node), self.columns)}")
            return _column(_name(node), self.columns[_name(node)])
        if isinstance(node, exp.Neg) and node.this.is_number and node.this.name == str(2**63):
            return constant(-(2**63), "int")
        if isinstance(node, exp.Literal | exp.HexString | exp.RawString | exp.Boolean | exp.Null):
            return self._literal(node)
        if type(node) not in FUNCTIONS:
            raise self._refusal(node, _unknown(node))
        function = FUNCTIONS[type(node)]
        known = {*function.arguments, *function.options, *_DIALECT_NOTES}
        if unknown := [key for key, value in node.args.items() if value and key not in known]:
            raise self._refusal(node, f"{function.name} is not supported in this form, with {unknown[0]!r}")
        arguments = [self._argument(node, node.args.get(key)) for key in function.arguments]
        try:
            return function.rule(*arguments, **{key: node.args.get(key) for key in function.options})
        except SqlError as error:
            raise self._refusal(node, f"{function.name} {error}") from None

    def _argument(self, parent: Any, node: Any) -> Any:
        if isinstance(node, list):
            return [self._argument(parent, item) for item in node]
        if isinstance(parent, exp.Case) and node in parent.args["ifs"] and node.arg_key == "ifs":
            return self._argument(node, node.this), self._argument(node, node.args["true"])
        if isinstance(parent, exp.Extract | exp.DayOfWeek) and isinstance(node, exp.AtTimeZone):
            return self._argument(node, node.this), self._argument(node, node.args["zone"])
        if isinstance(parent, exp.In) and isinstance(node, exp.Unnest) and len(node.expressions) == 1:
            [lists] = node.expressions
            return self._argument(node, lists.expressions if isinstance(lists, exp.Array) else lists)
        if isinstance(parent, exp.TimestampAdd | exp.TimestampSub) and node is parent.expression and node.is_string:
            node = _parse(node.this)  # sqlglot makes text of an interval's number
        term = None if node is None else self.term(node)
        if term and term.is_list and not isinstance(parent, _TAKE_LISTS):
            raise self._refusal(
                node, "this is a list, which only ARRAY_LENGTH, IN UNNEST, IS NULL and [SAFE_OFFSET(n)] take"
            )
        return term

    def _literal(self, node: Any) -> Term:
        if isinstance(node, exp.Null | exp.Boolean):
            return constant(node.this, "bool" if isinstance(node, exp.Boolean) else None)
        if isinstance(node, exp.RawString) or node.is_string:
            return constant(node.this, "string")
        with contextlib.suppress(ValueError):
            base = 16 if isinstance(node, exp.HexString) else 10 * node.this.isdecimal()
            if base and int(node.this, base) < 2**63:
                return constant(int(node.this, base), "int")
            if not base and math.isfinite(float(node.this)):
                return constant(float(node.this), "float")
        raise self._refusal(node, f"{node.this:.40} is not a number within INT64 or FLOAT64")

    def _refusal(self, node: Any, problem: str) -> TftflowError:
        starts = (part.meta["start"] for part in node.walk() if "start" in part.meta)
        return _refusal(self.text, min(starts, default=0), problem)


def _column(name: str, kind: Kind) -> Term:
    def run(batch: Batch) -> Cells:
        x = batch.column(name).as_tensors()
        held, present = x.values, x.mask
        if kind.shape:
            held, present = tf.reshape(held, [-1]), tf.reshape(present, [-1])
        if kind.type == "timestamp":
            return Cells(micros_of(held), present)
        return Cells(
            tf.cast(held, tf.float64) if kind.type == "float" else held != 0 if kind.type == "bool" else held, present
        )

    def rows(batch: Batch) -> Any:
        x = batch.column(name).as_tensors()
        return x.row_ids() if x.splits else tf.repeat(tf.range(x.rows()), kind.size)

    def length(batch: Batch) -> Cells:
        """A gap counts, as NULL does in an array."""
        x = batch.column(name).as_tensors()
        return Cells(replace(x, present=None).lengths(), x.lengths() > 0)

    is_float32, has_fractions = kind.dtype == "float32", kind.type == "timestamp" and kind.is_float64
    term = Term(kind.type, run, is_float32=is_float32, has_fractions=has_fractions, is_approximate=kind.is_approximate)
    term = replace(term, time_type=kind.time_type) if kind.type == "timestamp" else term
    return Term(kind.type, length, items=Items(term, rows)) if kind.shape else term


def _unknown(node: Any) -> str:
    if isinstance(node, exp.Query):
        return "a subquery is not supported. For another table, use `lookups`"
    if isinstance(node, exp.Window | exp.Lag | exp.Lead):
        return "an expression sees one row. For earlier rows, give the config a `history`, and read it with `window`"
    if isinstance(node, exp.AggFunc):
        return "an expression sees one row. For earlier rows use `history`, and for all rows the step `aggregate`"
    if not isinstance(node, exp.Func):
        return f"{node.sql('bigquery')!r:.80} is not supported here. A name with spaces goes in backticks"
    name = node.name if isinstance(node, exp.Anonymous) else node.sql("bigquery").partition("(")[0]
    names = {word for function in FUNCTIONS.values() for word in function.name.split("/") if word.isupper()}
    return f"the function {name.upper():.40} is not supported. {suggest(name, sorted(names), most=60)}"
