"""Looks at how a column of text spells its tokens. Tokens are compared byte for byte, and always read as they are."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.inference.candidates import matches

_MOST_CATEGORIES = 1000  # With more it is free text, which has many words that differ only in case.


def first_collision(spellings: pa.Array, meanings: pa.Array) -> list[str]:
    """Returns the spellings of the first meaning that has several, or none. The two arrays pair up by position."""
    counts = pc.value_counts(meanings.drop_null())
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(repeated):
        return []
    return list(spellings.filter(pc.equal(meanings, repeated[0])).to_pylist())


def two_spellings(distinct: pa.Array) -> tuple[str, str] | None:
    """Returns two categories that differ only in case, Unicode form, kind of space or a final full stop, if any do."""
    if len(distinct) > _MOST_CATEGORIES:
        return None
    tokens = pc.unique(pc.utf8_trim_whitespace(distinct.drop_null()))
    tokens = tokens.filter(pc.greater(pc.utf8_length(tokens), 2))  # Short ones, such as m and M, are often two codes.
    folded = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(tokens, "NFKD")), r"\.$", "")
    colliding = first_collision(tokens, folded)
    return (colliding[0], colliding[1]) if colliding else None


def accent_form(distinct: pa.Array) -> str | None:
    """Returns NFC or NFD if the text has accents and all are written in that form, and otherwise None."""
    beyond_ascii = distinct.filter(pc.invert(pc.string_is_ascii(distinct)))
    is_composed = pc.not_equal(pc.utf8_normalize(beyond_ascii, "NFD"), beyond_ascii).true_count > 0
    is_separate = matches(beyond_ascii, r"[A-Za-z][\x{300}-\x{36f}]") > 0
    if is_composed == is_separate:
        return None
    return "NFC" if is_composed else "NFD"
