"""SQL's logic of TRUE, FALSE and NULL, its comparisons, its choices such as CASE, and its functions on lists."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from tftflow.features.sql.terms import (
    Batch,
    Cells,
    SqlError,
    Term,
    computed,
    constant,
    expect,
    function,
    null,
    unified,
    with_precision_of,
)
from tftflow.graph.tensors import tf

Comparison = Callable[[Any, Any], Any]

_FEW_LITERALS = 32  # Up to this many, IN compares each value with every literal.

function(exp.Paren, "()")(lambda x: x)


def _run_once(term: Term) -> Term:
    """Returns a term that remembers its result for the latest batch.

    A rule that uses an argument several times needs this, or else nesting would multiply the work.
    """
    latest: tuple[Batch, Cells] | None = None

    def run(batch: Batch) -> Cells:
        nonlocal latest
        remembered = latest  # It is read once, since another thread may replace it.
        if remembered is None or remembered[0] is not batch:
            remembered = latest = (batch, term.run(batch))
        return remembered[1]

    return replace(term, run=run)


# Logic


@function(exp.Not, "NOT")
def negation(x: Term) -> Term:
    return computed("bool", operator.invert, expect(x, "bool"))


def _any_of(terms: Sequence[Term]) -> Term:
    """Returns the OR of the terms: TRUE if any is TRUE, else NULL if any is NULL, else FALSE."""
    terms = [expect(term, "bool") for term in terms]

    def run(batch: Batch) -> Cells:
        inputs = [term.run(batch) for term in terms]
        any_true = functools.reduce(operator.or_, [cells.values & cells.present for cells in inputs])
        all_present = functools.reduce(operator.and_, [cells.present for cells in inputs])
        return Cells(any_true, any_true | all_present)

    return Term("bool", run)


@function(exp.Or, "OR", "this expression")
def _or(left: Term, right: Term) -> Term:
    return _any_of([left, right])


@function(exp.And, "AND", "this expression")
def _and(left: Term, right: Term) -> Term:
    """Applies De Morgan's law, which holds with NULL too."""
    return negation(_any_of([negation(left), negation(right)]))


@function(exp.Is, "IS", "this expression", "negate")
def _is(x: Term, wanted: Term, *, negate: bool | None = None) -> Term:
    """Returns IS NULL, IS TRUE or IS FALSE, which are never NULL themselves."""
    wants_null = wanted.type is None
    if not wants_null:
        if not isinstance(wanted.literal, bool):
            raise SqlError("takes NULL, TRUE or FALSE")
        x = expect(x, "bool")

    def run(batch: Batch) -> Cells:
        values, present = x.run(batch)
        matches = ~present if wants_null else present & (values == wanted.literal)
        return Cells(matches, tf.ones_like(present))

    result = Term("bool", run)
    return negation(result) if negate else result


# Comparisons


def _orderable(left: Any, right: Any) -> tuple[Any, Any]:
    """Returns numbers that compare as these two tensors do. TensorFlow orders neither bools nor text."""
    if left.dtype == tf.string:
        return _first_difference(left, right), 0
    if left.dtype == tf.bool:
        return tf.cast(left, tf.int64), tf.cast(right, tf.int64)
    return left, right


def _first_difference(left: Any, right: Any) -> Any:
    """Compares text by its bytes, as C's strcmp does: the result is negative, 0 or positive.

    Both sides become matrices of bytes, padded with zeros to one byte more than the shorter text of any pair. The
    first column in which a pair differs decides. The difference of the lengths is a last column, for a text that
    goes on with zero bytes.
    """
    left_lengths, right_lengths = tf.strings.length(left), tf.strings.length(right)
    width = tf.maximum(tf.reduce_max(tf.minimum(left_lengths, right_lengths)), 0) + 1
    left_bytes = tf.cast(tf.io.decode_raw(left, tf.uint8, fixed_length=width), tf.int32)
    right_bytes = tf.cast(tf.io.decode_raw(right, tf.uint8, fixed_length=width), tf.int32)
    differences = tf.concat([left_bytes - right_bytes, (left_lengths - right_lengths)[:, None]], axis=1)
    deciding_column = tf.argmax(tf.cast(differences != 0, tf.int32), axis=1)
    return tf.gather(differences, deciding_column, batch_dims=1)


def _compare(comparison: Comparison, left: Term, right: Term) -> Term:
    def compare_values(left_values: Any, right_values: Any) -> Any:
        if comparison in (operator.eq, operator.ne):
            return comparison(left_values, right_values)
        return comparison(*_orderable(left_values, right_values))

    return computed("bool", compare_values, *unified([left, right]))


function(exp.EQ, "=", "this expression")(functools.partial(_compare, operator.eq))
function(exp.NEQ, "!=", "this expression")(functools.partial(_compare, operator.ne))
function(exp.LT, "<", "this expression")(functools.partial(_compare, operator.lt))
function(exp.LTE, "<=", "this expression")(functools.partial(_compare, operator.le))
function(exp.GT, ">", "this expression")(functools.partial(_compare, operator.gt))
function(exp.GTE, ">=", "this expression")(functools.partial(_compare, operator.ge))


@function(exp.Between, "BETWEEN", "this low high")
def _between(x: Term, low: Term, high: Term) -> Term:
    x = _run_once(x)
    return _and(_compare(operator.ge, x, low), _compare(operator.le, x, high))


@function(exp.In, "IN", "this expressions unnest")
def _in(x: Term, choices: Sequence[Term] | None, unnested: Term | Sequence[Term] | None) -> Term:
    """Returns `x IN (a, b)`, `x IN UNNEST([a, b])` or `x IN UNNEST(column)`. Literals are all tested at once."""
    if isinstance(unnested, Term):
        return _in_list_column(x, unnested)
    choices = choices or unnested
    if not choices:
        raise SqlError("needs a list of values in brackets")
    x, *choices = unified([x, *choices])
    x = _run_once(x)
    tests = []
    if literals := [choice.literal for choice in choices if choice.literal is not None]:
        tests.append(computed("bool", functools.partial(_is_among, literals), x))
    tests += [computed("bool", operator.eq, x, choice) for choice in choices if choice.literal is None]
    return _any_of(tests)


def _is_among(literals: Sequence[Any], values: Any) -> Any:
    distinct = tf.constant(list(dict.fromkeys(literals)), values.dtype)
    count = distinct.shape[0]
    if count <= _FEW_LITERALS:
        return tf.reduce_any(values[:, None] == distinct, 1)
    # tf.unique numbers values in the order in which it meets them, so the literals take the numbers below `count`.
    # That is a hash lookup without a table to initialize.
    return tf.unique(tf.concat([distinct, values], 0)).idx[count:] < count


def _in_list_column(x: Term, lists: Term) -> Term:
    """Returns FALSE for an empty list, and otherwise what IN gives for the list's values."""
    if lists.items is None:
        raise SqlError("UNNEST takes a list, and this has one value a row")
    row_ids_of = lists.items.row_ids
    x, items = unified([x, lists.items.values])

    def run(batch: Batch) -> Cells:
        wanted, item_cells, row_ids = x.run(batch), items.run(batch), row_ids_of(batch)

        def any_in_row(mask: Any) -> Any:
            return tf.math.unsorted_segment_sum(tf.cast(mask, tf.int64), row_ids, batch.row_count) > 0

        is_equal = tf.gather(wanted.values, row_ids) == item_cells.values
        has_match = any_in_row(is_equal & tf.gather(wanted.present, row_ids) & item_cells.present)
        has_null_item = any_in_row(~item_cells.present)
        is_empty = ~lists.run(batch).present
        return Cells(has_match, has_match | is_empty | (wanted.present & ~has_null_item))

    return Term("bool", run)


# Choices


@function(exp.Case, "CASE", "this ifs default")
def _case(x: Term | None, branches: Sequence[tuple[Term, Term]], default: Term | None) -> Term:
    """Returns `CASE x WHEN value THEN ...`, or without ``x`` `CASE WHEN condition THEN ...`."""
    if x is None:
        conditions = [expect(when, "bool") for when, _ in branches]
    else:
        x = _run_once(x)
        conditions = [_compare(operator.eq, x, when) for when, _ in branches]
    *results, otherwise = unified([*(then for _, then in branches), default or null()])

    def run(batch: Batch) -> Cells:
        # Every branch is computed for every row. They are laid over each other from the last, so the first one wins.
        chosen = otherwise.run(batch)
        for condition, result in reversed(list(zip(conditions, results, strict=True))):
            tested = condition.run(batch)
            is_true = tested.values & tested.present
            values, present = result.run(batch)
            chosen = Cells(tf.where(is_true, values, chosen.values), tf.where(is_true, present, chosen.present))
        return chosen

    return with_precision_of(Term(otherwise.type, run, is_float32=otherwise.is_float32), [*results, otherwise])


@function(exp.If, "IF", "this true false")
def _if(condition: Term, result: Term, otherwise: Term | None) -> Term:
    return _case(None, [(condition, result)], otherwise)


@function(exp.Coalesce, "COALESCE/IFNULL", "this expressions")
def _coalesce(first: Term, others: Sequence[Term] | None) -> Term:
    *terms, last = map(_run_once, [first, *(others or ())])
    return _case(None, [(_is(term, null(), negate=True), term) for term in terms], last)


@function(exp.Nullif, "NULLIF", "this expression")
def _null_if(x: Term, other: Term) -> Term:
    x = _run_once(x)
    return _if(_compare(operator.eq, x, other), null(), x)


def _extreme(beats: Comparison, first: Term, others: Sequence[Term] | None) -> Term:
    """Returns GREATEST or LEAST, which are NULL where any argument is."""

    def best_of(*tensors: Any) -> Any:
        best = tensors[0]
        for candidate in tensors[1:]:
            best = tf.where(beats(*_orderable(best, candidate)), best, candidate)
        return best

    terms = unified([first, *(others or ())])
    return replace(computed(terms[0].type or "int", best_of, *terms), is_float32=terms[0].is_float32)


function(exp.Greatest, "GREATEST", "this expressions")(functools.partial(_extreme, operator.gt))
function(exp.Least, "LEAST", "this expressions")(functools.partial(_extreme, operator.lt))


# Lists


@function(exp.Bracket, "[]", "this expressions", "offset")
def _element(lists: Term, subscripts: Sequence[Term], offset: int | None) -> Term:
    """Returns one item of each list, or NULL where the list is too short. ``offset`` is 1 for ORDINAL."""
    if lists.items is None or len(subscripts) != 1:
        raise SqlError("takes a list and one place, as in tags[SAFE_OFFSET(0)]")
    items, row_ids_of = lists.items
    subscript = expect(subscripts[0], "int")

    def run(batch: Batch) -> Cells:
        wanted = subscript.run(batch)
        lengths = lists.run(batch).values
        index = wanted.values - (offset or 0)
        is_inside = wanted.present & (index >= 0) & (index < lengths)
        list_starts = tf.searchsorted(row_ids_of(batch), tf.range(batch.row_count), out_type=tf.int64)
        # A NULL is put before all items, and the rows that have no such item gather that.
        null_cell = constant(None, items.type).run(batch._replace(row_count=1))
        item_cells = items.run(batch)
        positions = tf.where(is_inside, list_starts + index + 1, 0)
        values = tf.gather(tf.concat([null_cell.values, item_cells.values], 0), positions)
        present = tf.gather(tf.concat([null_cell.present, item_cells.present], 0), positions)
        return Cells(values, present)

    return replace(items, run=run)


@function(exp.ArraySize, "ARRAY_LENGTH")
def _array_length(x: Term) -> Term:
    if not x.is_list:
        raise SqlError("takes a list, and this has one value a row. For text, use LENGTH")
    return Term("int", x.run)  # A list's term runs to its length.
