"""How a column of text spells its tokens. They are compared byte for byte, and always read as they are."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.inference.cell_formats import matches

_MOST_CATEGORIES = 1000  # free text has many words that differ only in case


def two_spellings(distinct: pa.Array) -> tuple[str, str] | None:
    """Two categories that differ only in case, Unicode form, kind of space or a final full stop."""
    if len(distinct) > _MOST_CATEGORIES:
        return None
    tokens = pc.unique(pc.utf8_trim_whitespace(distinct.drop_null()))
    tokens = tokens.filter(pc.greater(pc.utf8_length(tokens), 2))  # m and M are often two codes
    folded = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(tokens, "NFKD")), r"\.$", "")
    counts = pc.value_counts(folded)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(repeated):
        return None
    first, second = tokens.filter(pc.equal(folded, repeated[0]))[:2].to_pylist()
    return first, second


def accent_form(distinct: pa.Array) -> str | None:
    """NFC or NFD, if the text has accents and all are written in that form."""
    beyond_ascii = distinct.filter(pc.invert(pc.string_is_ascii(distinct)))
    is_composed = pc.not_equal(pc.utf8_normalize(beyond_ascii, "NFD"), beyond_ascii).true_count > 0
    is_separate = matches(beyond_ascii, r"[A-Za-z][\x{300}-\x{36f}]") > 0
    if is_composed == is_separate:
        return None
    return "NFC" if is_composed else "NFD"
