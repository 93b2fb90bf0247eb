"""Compiles the text of an expression to its type and a function of columns.

The compiler walks sqlglot's tree from the leaves up. A column or a literal becomes a `Term`, and every other node hands
its arguments' terms to the rule that `FUNCTIONS` has for it. Nothing is evaluated, so this needs no TensorFlow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import Kind
from tftflow.errors import TftflowError, suggest
from tftflow.features.sql.parsing import column_names, name_of, parse, refusal_at
from tftflow.features.sql.terms import FUNCTIONS, Batch, Cells, Items, SqlError, Term, constant, null
from tftflow.graph.calendar import micros_of, seconds_of
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

# sqlglot sets these on a node to describe BigQuery's dialect, which is what the rules do anyway.
_DIALECT_NOTES = {"binary", "boundary_for_date", "null_if_no_match", "null_if_pos_overflow", "safe"}
_NODES_THAT_TAKE_LISTS = (exp.ArraySize, exp.Bracket, exp.Is, exp.Paren, exp.Unnest)


@dataclass(frozen=True)
class Expression:
    """A compiled expression, with the kind of its result and the columns that it reads."""

    kind: Kind
    columns: tuple[str, ...]
    _term: Term

    def evaluate(self, column: Callable[[str], Values]) -> Values:
        """Returns the result as a column holds it: a bool is 0 or 1, a time is seconds, and empty text is missing."""
        row_count = column(self.columns[0]).as_tensors().rows()
        values, present = self._term.run(Batch(column, row_count))
        cardinality = None
        if self.kind.type == "timestamp":
            values = seconds_of(values) if self.kind.is_float64 else values // MICROS
        elif self.kind.type == "bool":
            values = tf.cast(values, tf.int64)
            cardinality = 2
        result = Values(_with_rank_one(values), _with_rank_one(present), cardinality=cardinality)
        if self.kind.type == "string":
            return result.strings(result.values)
        if self.kind.type == "float" and not self.kind.is_float64:
            return result.narrowed(self.kind)
        return result


def _with_rank_one(tensor: Any) -> Any:
    """Restores a tensor's static rank, which some operations on strings lose."""
    return tensor if tensor.shape.rank == 1 else tf.ensure_shape(tensor, [None])


def compile_sql(text: str, columns: Mapping[str, Kind], *, exact: bool = True) -> Expression:
    """Compiles an expression over columns of these kinds, or refuses it with the place of its mistake.

    Unless ``exact``, a float result is float32 and a time is whole seconds. A result that only passes a float32 on is
    float32 in any case.
    """
    term = _Compiler(text, columns).term(parse(text))
    names = column_names(text)
    if not names:
        raise TftflowError(f"{text!r:.200} reads no column. A name with spaces goes in backticks, not in quotes.")
    if term.is_list or term.type is None:
        raise TftflowError(f"{text!r:.200} must give one value a row. For a list, try ARRAY_LENGTH.")
    needs_float64 = term.has_fractions or (term.type == "float" and not term.is_float32)
    kind = Kind(
        term.type,
        is_float64=exact and needs_float64,
        is_approximate=term.is_approximate,
        time_type=term.time_type or "TIMESTAMP",
    )
    return Expression(kind, names, term)


@dataclass(frozen=True)
class _Compiler:
    """Turns the nodes of one expression into terms. It keeps the text to show where a mistake is."""

    text: str
    columns: Mapping[str, Kind]

    def term(self, node: Any) -> Term:
        if isinstance(node, exp.Column):
            return self._column(node)
        if isinstance(node, exp.Neg) and node.this.is_number and node.this.name == str(2**63):
            return constant(-(2**63), "int")  # Without its sign, this literal would be too large.
        if isinstance(node, exp.Literal | exp.HexString | exp.RawString | exp.Boolean | exp.Null):
            return self._literal(node)
        if type(node) not in FUNCTIONS:
            raise self._refusal(node, _why_unsupported(node))
        function = FUNCTIONS[type(node)]
        self._check_form(node)
        arguments = [self._argument(node, node.args.get(key)) for key in function.arguments]
        options = {key: node.args.get(key) for key in function.options}
        try:
            return function.rule(*arguments, **options)
        except SqlError as error:
            raise self._refusal(node, f"{function.name} {error}") from None

    def _check_form(self, node: Any) -> None:
        """Refuses a call that has an argument or a modifier which its rule would ignore."""
        function = FUNCTIONS[type(node)]
        understood = {*function.arguments, *function.options, *_DIALECT_NOTES}
        for key, value in node.args.items():
            if value and key not in understood:
                raise self._refusal(node, f"{function.name} is not supported in this form, with {key!r}")

    def _argument(self, parent: Any, node: Any) -> Any:
        """Compiles one argument of ``parent`` to what its rule takes: a term, a list or a pair of them, or None."""
        if node is None:
            return None
        if isinstance(node, list):
            return [self._argument(parent, item) for item in node]
        if pair := _pair_of(parent, node):
            return self._argument(node, pair[0]), self._argument(node, pair[1])
        if isinstance(parent, exp.In) and isinstance(node, exp.Unnest) and len(node.expressions) == 1:
            [unnested] = node.expressions
            return self._argument(node, unnested.expressions if isinstance(unnested, exp.Array) else unnested)
        if _is_interval_count(parent, node):
            node = parse(node.this)
        term = self.term(node)
        if term.is_list and not isinstance(parent, _NODES_THAT_TAKE_LISTS):
            problem = "this is a list, which only ARRAY_LENGTH, IN UNNEST, IS NULL and [SAFE_OFFSET(n)] take"
            raise self._refusal(node, problem)
        return term

    def _column(self, node: exp.Column) -> Term:
        name = name_of(node)
        if name not in self.columns:
            raise self._refusal(node, f"there is no column {name!r}. {suggest(name, self.columns)}")
        kind = self.columns[name]
        return _list_term(name, kind) if kind.shape else _values_term(name, kind)

    def _literal(self, node: Any) -> Term:
        if isinstance(node, exp.Null):
            return null()
        if isinstance(node, exp.Boolean):
            return constant(node.this, "bool")
        if isinstance(node, exp.RawString) or node.is_string:
            return constant(node.this, "string")
        number = _number_term(node)
        if number is None:
            raise self._refusal(node, f"{node.this:.40} is not a number within INT64 or FLOAT64")
        return number

    def _refusal(self, node: Any, problem: str) -> TftflowError:
        starts = (part.meta["start"] for part in node.walk() if "start" in part.meta)
        return refusal_at(self.text, min(starts, default=0), problem)


def _pair_of(parent: Any, node: Any) -> tuple[Any, Any] | None:
    """Returns the two halves of `WHEN a THEN b` or of `a AT TIME ZONE b`, and None for any other argument."""
    if isinstance(parent, exp.Case) and node.arg_key == "ifs":
        return node.this, node.args["true"]
    if isinstance(parent, exp.Extract | exp.DayOfWeek) and isinstance(node, exp.AtTimeZone):
        return node.this, node.args["zone"]
    return None


def _is_interval_count(parent: Any, node: Any) -> bool:
    """Tells whether the node is the 3 of INTERVAL 3 DAY, which sqlglot has turned into a string."""
    return isinstance(parent, exp.TimestampAdd | exp.TimestampSub) and node is parent.expression and node.is_string


def _number_term(node: Any) -> Term | None:
    """Returns a literal number, or None if it is none that INT64 or FLOAT64 holds."""
    is_hex = isinstance(node, exp.HexString)
    try:
        if is_hex or node.this.isdecimal():
            integer = int(node.this, 16 if is_hex else 10)
            return constant(integer, "int") if integer < 2**63 else None
        real = float(node.this)
        return constant(real, "float") if math.isfinite(real) else None
    except ValueError:
        return None


def _values_term(name: str, kind: Kind) -> Term:
    """Returns the term for a column's values, in SQL's dtypes. The values of lists come as one flat tensor."""

    def run(batch: Batch) -> Cells:
        x = batch.column(name).as_tensors()
        values, present = x.values, x.mask
        if kind.shape:
            values, present = tf.reshape(values, [-1]), tf.reshape(present, [-1])
        if kind.type == "timestamp":
            values = micros_of(values)
        elif kind.type == "float":
            values = tf.cast(values, tf.float64)
        elif kind.type == "bool":
            values = values != 0
        return Cells(values, present)

    is_time = kind.type == "timestamp"
    return Term(
        kind.type,
        run,
        is_float32=kind.dtype == "float32",
        has_fractions=is_time and kind.is_float64,
        is_approximate=kind.is_approximate,
        time_type=kind.time_type if is_time else None,
    )


def _list_term(name: str, kind: Kind) -> Term:
    """Returns the term for a column of lists or vectors."""

    def row_ids(batch: Batch) -> Any:
        x = batch.column(name).as_tensors()
        return x.row_ids() if x.splits else tf.repeat(tf.range(x.rows()), kind.size)

    def lengths(batch: Batch) -> Cells:
        # A missing item counts, as NULL does in an array. A list without any item that is present is NULL.
        x = batch.column(name).as_tensors()
        return Cells(replace(x, present=None).lengths(), x.lengths() > 0)

    return Term(kind.type, lengths, items=Items(_values_term(name, kind), row_ids))


def _why_unsupported(node: Any) -> str:
    """Explains a node that has no rule, and says what to use in its place."""
    if isinstance(node, exp.Query):
        return "a subquery is not supported. For another table, use `lookups`"
    if isinstance(node, exp.Window | exp.Lag | exp.Lead):
        return "an expression sees one row. For earlier rows, give the config a `history`, and read it with `window`"
    if isinstance(node, exp.AggFunc):
        return "an expression sees one row. For earlier rows use `history`, and for all rows the step `aggregate`"
    if not isinstance(node, exp.Func):
        return f"{node.sql('bigquery')!r:.80} is not supported here. A name with spaces goes in backticks"
    name = node.name if isinstance(node, exp.Anonymous) else node.sql("bigquery").partition("(")[0]
    supported = {word for function in FUNCTIONS.values() for word in function.name.split("/") if word.isupper()}
    return f"the function {name.upper():.40} is not supported. {suggest(name, sorted(supported), most=60)}"
