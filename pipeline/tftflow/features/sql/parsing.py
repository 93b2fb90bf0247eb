"""Parses an expression in BigQuery's dialect with sqlglot, and answers what can be told from its tree alone."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any

import sqlglot
from sqlglot import exp

from tftflow.errors import TftflowError

MAX_CHARACTERS = 100_000
_MAX_DEPTH = 100
_RECURSION_LIMIT_LOCK = threading.Lock()
_TEXT_FUNCTIONS = (
    exp.Concat,
    exp.DPipe,
    exp.EndsWith,
    exp.Length,
    exp.Like,
    exp.Lower,
    exp.RegexpExtract,
    exp.RegexpLike,
    exp.RegexpReplace,
    exp.Replace,
    exp.StartsWith,
    exp.Substring,
    exp.Trim,
    exp.Upper,
)


class Generated(str):
    """An expression that tftflow wrote, and that may therefore be of any length."""


@functools.lru_cache(maxsize=4096, typed=True)
def parse(text: str) -> Any:
    """Returns the expression's tree, or refuses the text. The tree is cached and shared, so nothing may change it."""
    if len(text) > MAX_CHARACTERS and not isinstance(text, Generated):
        raise TftflowError(f"An expression has at most {MAX_CHARACTERS:,} characters. Use a lookup for long lists.")
    try:
        with _room_to_recurse():
            tree = sqlglot.parse_one(text, read="bigquery")
        is_too_deep = max(node.depth for node in tree.walk() if node.is_leaf()) > _MAX_DEPTH
    except sqlglot.ParseError as error:
        raise _syntax_refusal(text, error) from None
    except (sqlglot.errors.SqlglotError, ValueError, IndexError, AttributeError, TypeError):
        raise refusal_at(text, 0, "this is not valid SQL. Check its quotes and arguments") from None
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise refusal_at(text, 0, "this is nested too deeply. Make parts of it columns of their own")
    return tree


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Raises Python's recursion limit for a while. sqlglot's parser takes some 25 frames for each call in a call."""
    with _RECURSION_LIMIT_LOCK:
        usual_limit = sys.getrecursionlimit()
        sys.setrecursionlimit(usual_limit + 40 * _MAX_DEPTH)
        try:
            yield
        finally:
            sys.setrecursionlimit(usual_limit)


def _syntax_refusal(text: str, error: sqlglot.ParseError) -> TftflowError:
    details = error.errors[0] if error.errors else {}
    description = details.get("description", "It is empty")
    # sqlglot prints its own objects. A class becomes its bare name, and a token becomes "this".
    problem = re.sub(r"<[^>]*?(\w+)'>|<Token.*>", lambda match: match[1] or "this", description)
    return refusal_at(text, len(details.get("start_context") or ""), f"this is not valid SQL ({problem})")


def refusal_at(text: str, position: int, problem: str) -> TftflowError:
    """Returns an error that shows the text round a position, with a caret under that position."""
    start = max(0, position - 60)
    excerpt = re.sub(r"\s", " ", text[start : position + 60])
    caret = " " * (position - start) + "^"
    full_stop = "" if problem.endswith((".", "?")) else "."
    return TftflowError(f"at character {position + 1}: {problem}{full_stop}\n    {excerpt}\n    {caret}")


def name_of(column: exp.Column) -> str:
    """Returns a column's whole name. That of a looked-up column has a dot, which sqlglot takes for a table's."""
    return ".".join(part.name for part in column.parts)


def normal_form(text: str) -> str:
    """Returns the same text for two expressions that differ only in layout, comments and the case of keywords."""
    return str(parse(text).sql("bigquery", comments=False))


def column_names(text: str) -> tuple[str, ...]:
    """Returns the columns that an expression reads, each once."""
    return tuple(dict.fromkeys(map(name_of, _column_nodes(text))))


def columns_outside_extract(text: str) -> set[str]:
    """Returns the columns that an expression reads anywhere but inside an EXTRACT."""
    columns = parse(text).find_all(exp.Column)
    return {name_of(column) for column in columns if not column.find_ancestor(exp.Extract, exp.DayOfWeek)}


def list_columns(text: str) -> list[str]:
    """Returns the columns that an expression takes as lists."""
    list_functions = (exp.ArraySize, exp.Bracket, exp.Unnest)
    return [name_of(column) for column in _column_nodes(text) if isinstance(column.parent, list_functions)]


def text_columns(text: str) -> list[str]:
    """Returns the columns that an expression hands to a function on text, or compares with a literal string."""
    return [name_of(column) for column in _column_nodes(text) if _takes_text(column.parent)]


def _takes_text(node: Any) -> bool:
    if isinstance(node, exp.EQ | exp.NEQ | exp.In):
        return any(operand.is_string for operand in node.iter_expressions())
    return isinstance(node, _TEXT_FUNCTIONS)


def _column_nodes(text: str) -> list[exp.Column]:
    """Returns the columns in an expression's tree. Text that does not parse has none; compiling it reports why."""
    try:
        return list(parse(text).find_all(exp.Column))
    except TftflowError:
        return []
