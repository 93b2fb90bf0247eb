"""Cutting texts into pieces and joining them again, with what plain ONNX Runtime has.

ONNX's StringSplit pads each text's pieces to the most that any text has. So a request's texts are joined into one
before they are cut, and memory stays in proportion to the request.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from tftflow.serving.onnx.nodes import (
    BOOL,
    INT,
    RUNTIME,
    TEXT,
    Node,
    Value,
    check,
    concat,
    constant,
    counting,
    length_of,
    loop,
    node,
    places_of,
    reshaped,
    shape_of,
    sliced,
    where,
)

END = b"\xfe"  # marks where a text ends; no UTF-8 holds this byte
_NOT_UTF8 = "A text is not UTF-8"


class Pieces(NamedTuple):
    """The pieces of a vector of texts, in order. Each text has at least one."""

    texts: Value
    is_last: Value  # of its text

    @property
    def rows(self) -> Value:
        """The text that each piece is from."""
        return node("CumSum", self.is_last.to(INT), 0, exclusive=1)

    @property
    def counts(self) -> Value:
        """How many pieces each text has."""
        splits = self._splits
        return splits[1:] - splits[:-1]

    @property
    def places(self) -> Value:
        """The place of each piece among those of its text."""
        return counting(length_of(self.texts)) - self._splits[self.rows]

    @property
    def _splits(self) -> Value:
        return concat([[0], places_of(self.is_last) + 1])

    def rejoined(self, separator: bytes = b"") -> Value:
        """The texts that these pieces make."""
        whole = all_joined(joined(self.texts, where(self.is_last, END, separator)))
        return cut_single(whole, END)[:-1]


def matches(x: Value, pattern: bytes | str) -> Value:
    return node("RegexFullMatch", x, dtype=BOOL, pattern=pattern)


def joined(*texts: Any) -> Value:
    """Element by element."""
    return functools.reduce(functools.partial(node, "StringConcat"), map(constant, texts))


def all_joined(texts: Value) -> Value:
    """A vector's texts as a vector of one. Each round joins neighbours, and so halves their number."""
    nothing = constant([b""], TEXT)

    def join_pairs(parts: Value) -> list[Value]:
        return [joined(sliced(parts, 0, None, step=2), sliced(concat([parts, nothing]), 1, None, step=2))]

    [whole] = loop(lambda parts: length_of(parts) > 1, join_pairs, [texts])
    return concat([whole, nothing])[:1]


def cut_single(text: Value, delimiter: bytes) -> Value:
    """The pieces of a vector of one text. Empty text has none."""
    pieces, _ = Node("StringSplit", [text], {"delimiter": delimiter}).giving(TEXT, INT)
    return reshaped(pieces, [-1])


def cut_once(texts: Value, delimiter: bytes) -> tuple[Value, Value, Value]:
    """Of a vector: what comes before the first delimiter, what comes after it, and whether there is one."""
    with_both_parts = concat([texts, constant([delimiter], TEXT)])  # so that the result always has two columns
    parts, counts = Node("StringSplit", [with_both_parts], {"delimiter": delimiter, "maxsplit": 1}).giving(TEXT, INT)
    before, after = (node("Gather", parts, column, axis=1)[:-1] for column in (0, 1))
    return before, after, counts[:-1] > 1


def split(texts: Value, delimiter: bytes) -> Pieces:
    """Of a vector. Empty text is one empty piece."""
    marked = cut_single(all_joined(joined(texts, END + delimiter)), delimiter)[:-1]
    pieces, _, is_last = cut_once(marked, END)
    passed = check(length_of(places_of(is_last)).equals(length_of(texts)), _NOT_UTF8)
    return Pieces(pieces, is_last & passed.equals(0))


def _tokens(texts: Value, **how: Any) -> Value:
    return node("Tokenizer", texts, domain=RUNTIME, mark=0, mincharnum=1, pad_value="", **how)


def only_match(x: Value, pattern: bytes, example: bytes) -> Value:
    """The longest match in each text, or empty text. The pattern must match the example, and no text twice."""
    texts = concat([reshaped(x, [-1]), constant([example], TEXT)])  # so that the result always has a column
    return reshaped(_tokens(texts, tokenexp=pattern)[:-1], shape_of(x))


def digit_counts(digits: Value) -> Value:
    """The length of each text in a vector of runs of digits."""
    characters = reshaped(_tokens(all_joined(joined(digits, b" ")), tokenexp=b"."), [-1])
    return Pieces(characters, characters.equals(b" ")).counts - 1
