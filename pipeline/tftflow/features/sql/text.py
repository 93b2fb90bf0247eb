"""SQL's functions on text. Lengths and positions count characters, and patterns are RE2's, as in BigQuery."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from tftflow.features.sql.casts import converted
from tftflow.features.sql.operators import negation
from tftflow.features.sql.terms import SqlError, Term, computed, constant, expect, function, literal_text
from tftflow.graph.tensors import stripped, tf

_SPECIAL_CHARACTER = r"[\\.^$*+?()\[\]{}|-]"  # One of these needs a backslash to stand for itself in a pattern.

# This cuts a pattern into tokens, so that a parenthesis which is a token of its own opens or closes a group.
_PATTERN_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)"  # quoted text
    r"|\\."  # an escaped character
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]"  # a character class
    r"|\(\?(?:P?<)?"  # the start of a group with flags or a name
    r"|.",
    re.DOTALL,
)
_CAPTURING_GROUP_STARTS = ("(", "(?P<", "(?<")


def _strings(*terms: Term) -> list[Term]:
    return [expect(term, "string") for term in terms]


def _character_count(text: Any) -> Any:
    return tf.cast(tf.strings.length(text, unit="UTF8_CHAR"), tf.int64)


def _row_by_row(compute: Callable[..., Any], dtype: str) -> Callable[..., Any]:
    """Wraps ``compute`` in a loop over the rows. TensorFlow takes one pattern a call, and a column holds many."""

    def loop(*tensors: Any) -> Any:
        return tf.map_fn(lambda row: compute(*row), tensors, fn_output_signature=tf.as_dtype(dtype))

    @functools.cache
    def traced_loop() -> Any:
        # This is put off until the first batch, since compiling an expression must not import TensorFlow.
        return tf.function(loop, autograph=False, reduce_retracing=True)

    return lambda *tensors: traced_loop()(*tensors)


@function(exp.Concat, "CONCAT", "expressions")
def _concat(terms: Sequence[Term]) -> Term:
    return computed("string", lambda *texts: tf.strings.join(texts), *(converted(term, "string") for term in terms))


function(exp.DPipe, "||", "this expression")(lambda left, right: _concat([left, right]))


@function(exp.Lower, "LOWER")
def _lower(x: Term) -> Term:
    return computed("string", lambda text: tf.strings.lower(text, "utf-8"), expect(x, "string"))


@function(exp.Upper, "UPPER")
def _upper(x: Term) -> Term:
    return computed("string", lambda text: tf.strings.upper(text, "utf-8"), expect(x, "string"))


@function(exp.Length, "LENGTH")
def _length(x: Term) -> Term:
    return computed("int", _character_count, expect(x, "string"))


@function(exp.Trim, "TRIM", "this expression", "position")
def _trim(x: Term, characters: Term | None, position: str | None) -> Term:
    if position:
        raise SqlError("takes characters off both ends. For one end, use REGEXP_REPLACE")
    unwanted = literal_text(characters, "its characters")
    if unwanted is None:
        return computed("string", stripped, expect(x, "string"))
    escaped = re.sub(_SPECIAL_CHARACTER, r"\\\g<0>", unwanted)
    pattern = f"^[{escaped}]+|[{escaped}]+$" if unwanted else "^"  # An empty character class is not valid.
    return computed("string", lambda text: tf.strings.regex_replace(text, pattern, ""), expect(x, "string"))


@function(exp.Substring, "SUBSTR", "this start length")
def _substring(x: Term, start: Term | None, length: Term | None) -> Term:
    """Counts the start from 1, or from the end if it is negative. A negative length gives NULL."""

    def cut(text: Any, position: Any, max_length: Any) -> tuple[Any, Any]:
        size = _character_count(text)
        first = tf.clip_by_value(tf.where(position < 0, size + position, position - 1), 0, size)
        return tf.strings.substr(text, first, tf.clip_by_value(max_length, 0, size), unit="UTF8_CHAR"), max_length >= 0

    if start is None:
        raise SqlError("needs a position")
    if length is None:
        length = constant(2**31, "int")
    return computed("string", cut, expect(x, "string"), expect(start, "int"), expect(length, "int"))


@function(exp.StartsWith, "STARTS_WITH", "this expression")
def _starts_with(x: Term, prefix: Term) -> Term:
    def has_prefix(text: Any, wanted: Any) -> Any:
        size = tf.strings.length(wanted)
        return tf.strings.substr(text, tf.zeros_like(size), size) == wanted

    return computed("bool", has_prefix, *_strings(x, prefix))


@function(exp.EndsWith, "ENDS_WITH", "this expression")
def _ends_with(x: Term, suffix: Term) -> Term:
    def has_suffix(text: Any, wanted: Any) -> Any:
        size = tf.strings.length(wanted)
        return tf.strings.substr(text, tf.maximum(tf.strings.length(text) - size, 0), size) == wanted

    return computed("bool", has_suffix, *_strings(x, suffix))


@function(exp.Replace, "REPLACE", "this expression replacement")
def _replace(x: Term, old: Term, new: Term | None) -> Term:
    x, old, new = _strings(x, old, new or constant("", "string"))
    if old.literal is None or new.literal is None:
        return computed("string", _row_by_row(_replace_text, "string"), x, old, new)
    return computed("string", lambda text: _replace_text(text, tf.constant(old.literal), tf.constant(new.literal)), x)


def _replace_text(text: Any, old: Any, new: Any) -> Any:
    """Replaces plain text. TensorFlow replaces only patterns, so ``old`` and ``new`` are escaped first."""
    pattern = tf.strings.regex_replace(old, _SPECIAL_CHARACTER, r"\\\0")
    rewrite = tf.strings.regex_replace(new, r"\\", r"\\\0")
    return tf.where(old == "", text, tf.strings.regex_replace(text, pattern, rewrite))


@function(exp.Like, "LIKE", "this expression", "negate")
def _like(x: Term, pattern: Term, *, negate: bool | None) -> Term:
    x, pattern = _strings(x, pattern)
    if pattern.literal is None or pattern.literal.endswith("\\"):
        valid_pattern = computed("string", _with_validity, pattern)
        result = computed("bool", _row_by_row(_matches_like, "bool"), x, valid_pattern)
    else:
        result = computed("bool", lambda text: _matches_like(text, tf.constant(pattern.literal)), x)
    return negation(result) if negate else result


def _with_validity(like_pattern: Any) -> tuple[Any, Any]:
    """Makes a LIKE pattern NULL if it ends in a backslash that escapes nothing. In BigQuery that is an error."""
    return like_pattern, tf.strings.regex_full_match(like_pattern, r"(?s)(\\.|[^\\])*")


def _matches_like(text: Any, like_pattern: Any) -> Any:
    r"""Turns a LIKE pattern into a regular expression, inside the graph, and matches the text against it.

    Each plain or escaped character c becomes the quoted \Qc\E. The wildcards become \Q\E% and \Q\E_, which nothing
    else can become, and so can then be replaced safely.
    """
    regex = tf.strings.regex_replace(like_pattern, r"(?s)\\(.)|([%_])|(.)", r"\\Q\1\3\\E\2")
    regex = tf.strings.regex_replace(regex, r"\\Q\\E%", ".*")
    regex = tf.strings.regex_replace(regex, r"\\Q\\E_", ".")
    return tf.strings.regex_full_match(text, "(?s)" + regex)


def _checked_regex(pattern: Term, rewrite: str = "") -> str:
    """Returns the literal pattern, and refuses it if RE2 would. Arrow has TensorFlow's RE2, and loads at once."""
    regex = cast(str, literal_text(pattern, "its pattern"))
    try:
        pc.replace_substring_regex(pa.array([""]), regex, rewrite)
        pc.match_substring_regex(pa.array([""]), f"({regex})")
    except pa.ArrowInvalid as error:
        raise SqlError(f"takes RE2's syntax: {' '.join(str(error).split())}") from None
    return regex


def _has_group(pattern: Term, number: int) -> bool:
    """Tells whether the pattern has so many capturing groups. RE2 refuses a rewrite that names one which it lacks."""
    try:
        _checked_regex(pattern, rf"\{number}")
    except SqlError:
        return False
    return True


def _whole_text_regex(pattern: Term) -> str:
    """Returns a regular expression for a whole text that contains the pattern. Its group 1 is the first match."""
    return rf"\A(?s:.*?)({_checked_regex(pattern)})(?s:.*)"


@function(exp.RegexpLike, "REGEXP_CONTAINS", "this expression")
def _regex_contains(x: Term, pattern: Term) -> Term:
    regex = _whole_text_regex(pattern)
    return computed("bool", lambda text: tf.strings.regex_full_match(text, regex), expect(x, "string"))


@function(exp.RegexpExtract, "REGEXP_EXTRACT", "this expression", "group")
def _regex_extract(x: Term, pattern: Term, group: Any) -> Term:
    """Returns the pattern's one capturing group, or its whole match if it has none. sqlglot's ``group`` is not needed.

    TensorFlow cannot extract, so the whole text is replaced by that group. A rewrite gives "" both for an empty group
    and for one that took no part in the match, and only the second is NULL. To tell them apart, the text is matched
    again with the group made impossible. If that match ends at the same place, the group took no part.
    """
    regex = _whole_text_regex(pattern)
    if _has_group(pattern, 2):
        raise SqlError("takes a pattern with at most one group. Write the others as (?:...)")
    has_group = _has_group(pattern, 1)
    rewrite = r"\2" if has_group else r"\1"
    groupless = _without_group(pattern.literal) if has_group else None

    def extract(text: Any) -> tuple[Any, Any]:
        result = tf.strings.regex_replace(text, regex, rewrite, replace_global=False)
        matches = tf.strings.regex_full_match(text, regex)
        if groupless is None:
            return result, matches
        needs_group = _up_to_match_end(text, groupless) != _up_to_match_end(text, pattern.literal)
        return result, matches & ((result != "") | needs_group)

    return computed("string", extract, expect(x, "string"))


def _up_to_match_end(text: Any, regex: str) -> Any:
    """Returns the text up to the end of the first match. A leading "<" tells that from a text without any match."""
    return tf.strings.regex_replace(text, rf"\A((?s:.*?)(?:{regex}))(?s:.*)", r"<\1", replace_global=False)


def _without_group(regex: str) -> str:
    """Returns a regular expression that has only those matches of this one in which its one group takes no part."""
    before, group, after = _split_at_group(regex)
    if pc.match_substring_regex("", rf"\A{group}\z").as_py():
        # A group that matches the empty text takes part wherever a greedy ? or * offers it the chance.
        after = re.sub(r"^[?*](?!\?)", "", after)
    matches_nothing = r"(?:[^\s\S])"
    return before + matches_nothing + after


def _split_at_group(regex: str) -> tuple[str, str, str]:
    """Returns what comes before the first capturing group, the group with its parentheses, and what comes after it."""
    tokens = _PATTERN_TOKEN.findall(regex)
    start = next(index for index, token in enumerate(tokens) if token in _CAPTURING_GROUP_STARTS)
    end = start + 1
    depth = 1
    while depth > 0:
        if tokens[end].startswith("("):
            depth += 1
        elif tokens[end] == ")":
            depth -= 1
        end += 1
    return "".join(tokens[:start]), "".join(tokens[start:end]), "".join(tokens[end:])


@function(exp.RegexpReplace, "REGEXP_REPLACE", "this expression replacement")
def _regex_replace(x: Term, pattern: Term, replacement: Term | None) -> Term:
    rewrite = literal_text(replacement, "its replacement") or ""
    regex = _checked_regex(pattern, rewrite)
    return computed("string", lambda text: tf.strings.regex_replace(text, regex, rewrite), expect(x, "string"))
