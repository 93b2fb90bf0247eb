"""Rules for text. Those that hash it, measure it or rewrite it by a pattern need onnxruntime-extensions."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.serving.onnx.nodes import (
    BOOL,
    EXTENSIONS,
    INT,
    ML,
    TEXT,
    NoRule,
    Value,
    after,
    check,
    concat,
    constant,
    counting,
    filled,
    largest,
    least,
    length_of,
    node,
    places_of,
    reshaped,
    shape_of,
    vector,
    where,
    with_axis,
)
from tftflow.serving.onnx.rules import converts, of_inputs
from tftflow.serving.onnx.text.hashing import fingerprints
from tftflow.serving.onnx.text.pieces import Pieces, all_joined, cut_single, joined, matches, only_match, split
from tftflow.serving.onnx.text.printing import general, zero_padded

_CUT = b"\xff"  # no UTF-8 holds this byte
# The extensions end a text at its first NUL, and match nothing when they are bound to TensorFlow's RE2.
_BROKEN = "A text holds a NUL, or onnxruntime-extensions was loaded after TensorFlow"
# A pattern such as ^[ab]+|[ab]+$, with which `strip` and TRIM take characters off both ends.
_BOTH_ENDS = re.compile(rb"\^\[(?!\^)((?:\\.|[^][\\])+)\]\+\|\[\1\]\+\$", re.DOTALL)
_LINE_BREAKS = (b"\n", b"\r")


def _unguarded(x: Value, pattern: bytes, replacement: bytes, *, everywhere: bool = True) -> Value:
    arguments = (constant([text], TEXT) for text in (pattern or b"(?:)", replacement))
    return node("StringRegexReplace", x, *arguments, domain=EXTENSIONS, global_replace=int(everywhere))


def _replaced(x: Value, pattern: bytes, replacement: bytes, *, everywhere: bool = True) -> Value:
    if not (x.node and x.node.domain == EXTENSIONS):
        works = _unguarded(constant([b"a"], TEXT), b"a", b"b").equals(b"b")
        x = after([check(works, _BROKEN), check(~matches(x, r"\C*\x00\C*"), _BROKEN)], x)
    return _unguarded(x, pattern, replacement, everywhere=everywhere)


def _unit_pattern(unit: bytes) -> bytes:
    return rb"\C" if unit == b"BYTE" else b"(?s:.)"


def _units(x: Value, unit: bytes) -> Pieces:
    """The bytes or characters of the texts, and after each text an empty piece."""
    with_cuts = _replaced(reshaped(x, [-1]), _unit_pattern(unit), rb"\0" + _CUT)
    units = cut_single(all_joined(joined(with_cuts, _CUT)), _CUT)[:-1]
    is_last = units.equals(b"")
    passed = check(length_of(places_of(is_last)).equals(length_of(with_cuts)), "A text is not UTF-8")
    return Pieces(units, is_last & passed.equals(0))


def _bytes(x: Value) -> tuple[Value, Value, Value]:
    """The bytes of all texts as one vector of ints, the place where each text starts, and its size."""
    units = _units(x, b"BYTE")
    keys = {"keys_strings": [bytes([code]) for code in range(256)], "values_int64s": range(256), "default_int64": 0}
    codes = node("LabelEncoder", units.texts, dtype=INT, domain=ML, **keys)
    sizes = units.counts - 1
    return codes, places_of(units.is_last) - sizes, sizes


def _trimmed(x: Value, characters: bytes) -> Value:
    """Without these characters, which are the inside of a pattern's class, at either end."""
    kept = b"[^%s]" % characters
    if (example := _some_match(kept)) is None:
        raise NoRule
    return only_match(x, b"(?s)%s(?:.*%s)?" % (kept, kept), example)


@functools.cache
def _some_match(pattern: bytes) -> bytes | None:
    candidates = [character.encode() for character in "a0 ,\N{REPLACEMENT CHARACTER}"]
    are_matches = tf.strings.regex_full_match(candidates, pattern).numpy()
    return next((text for text, is_match in zip(candidates, are_matches, strict=True) if is_match), None)


of_inputs(StringStrip=lambda x: _trimmed(x, rb"\t-\r "))


@converts("Equal", "NotEqual")
def _equal(op: Any, x: Value, y: Value) -> Value:
    return x.equals(y) if op.type == "Equal" else ~x.equals(y)


@converts("StringJoin")
def _join(op: Any, first: Value, *others: Value) -> Value:
    separator = op.get_attr("separator")
    for other in others:
        first = joined(first, separator, other) if separator else joined(first, other)
    return first


@converts("AsString")
def _as_string(op: Any, x: Value) -> Value:
    precision, width, fill = (op.get_attr(name) for name in ("precision", "width", "fill"))
    if x.dtype == INT and width > 0 and fill == b"0":
        return zero_padded(x, width, width)
    if width > 0:
        raise NoRule
    if x.dtype.kind != "f":
        return where(x, b"true", b"false") if x.dtype == BOOL else x.to(TEXT)
    if not (op.get_attr("shortest") and 0 < precision <= 17):
        raise NoRule
    return general(x, precision)


@converts("StaticRegexFullMatch", "RegexFullMatch")
def _full_match(op: Any, x: Value, pattern: Value | None = None) -> Value:
    return matches(x, pattern.fixed if pattern else op.get_attr("pattern"))


@converts("StaticRegexReplace", "RegexReplace")
def _regex_replace(op: Any, x: Value, *given: Value) -> Value:
    """The default steps for text make two kinds of replacement, and those need no extensions."""
    pattern, replacement = (text.fixed for text in given) if given else map(op.get_attr, ("pattern", "rewrite"))
    everywhere = op.get_attr("replace_global")
    if everywhere and not replacement and (ends := _BOTH_ENDS.fullmatch(pattern)) and _some_match(b"[^%s]" % ends[1]):
        return _trimmed(x, ends[1])
    if everywhere and pattern in _LINE_BREAKS and b"\\" not in replacement:  # as a vocabulary's file spells them
        return reshaped(split(reshaped(x, [-1]), pattern).rejoined(replacement), shape_of(x))
    return _replaced(x, pattern, replacement, everywhere=everywhere)


@converts("StringLength")
def _string_length(op: Any, x: Value) -> Value:
    return node("StringLength", _replaced(x, _unit_pattern(op.get_attr("unit")), b"x"), dtype=INT, domain=EXTENSIONS)


@converts("StringToHashBucketFast")
def _hash(op: Any, x: Value) -> Value:
    if (buckets := op.get_attr("num_buckets")) == 1:
        return filled(shape_of(x), 0)
    return reshaped((fingerprints(*_bytes(x)) % buckets).to(INT), shape_of(x))


@converts("DecodePaddedRaw")
def _decode(op: Any, x: Value, width: Value) -> Value:
    if op.get_attr("out_type") != tf.uint8 or x.rank != 1:
        raise NoRule
    codes, starts, sizes = _bytes(x)
    places = with_axis(starts, 1) + least(with_axis(sizes, 1), counting(width))  # a 0 follows each text
    return codes[places].to(np.dtype(np.uint8))


@converts("Substr")
def _substring(op: Any, x: Value, start: Value, size: Value) -> Value:
    unit = op.get_attr("unit")
    if x.known is not None and (cells := _stored_cells(x, start, size)) and unit == b"BYTE":
        return cells
    x = filled(shape_of(start), x)
    start, size = (reshaped(filled(shape_of(x), numbers), [-1]) for numbers in (start, size))
    units = _units(x, unit)
    lengths = units.counts - 1
    start = where(start < 0, start + lengths, start)
    start = start + check((start >= 0) & (start <= lengths), "A substring starts outside its text")
    offsets, size = units.places - start[units.rows], where(size < 0, lengths, size)
    kept = places_of(((offsets >= 0) & (offsets < size[units.rows])) | units.is_last)
    return reshaped(Pieces(units.texts[kept], units.is_last[kept]).rejoined(), shape_of(x))


def _stored_cells(x: Value, start: Value, size: Value) -> Value | None:
    """A lookup keeps a column of text as one string, beside a table of each cell's start and size."""
    pair = next(iter(start.made_by("Unpack")), None)
    if pair is None or pair not in size.made_by("Unpack") or not pair.node or pair.node.kind != "Gather":
        return None
    edges, rows = pair.node.needs
    if edges.known is None or (start.origin.place, size.origin.place) != (0, 1):  # type: ignore[union-attr]
        return None
    whole = x.fixed
    cells = [whole[first : first + count] for first, count in edges.known.reshape(-1, 2).tolist()]
    return constant(np.array(cells, TEXT).reshape(edges.known.shape[:-1]))[rows]


@converts("StringLower", "StringUpper")
def _case(op: Any, x: Value) -> Value:
    """Letter by letter, with TensorFlow's own table. The extensions' would differ, as on ß."""
    letters, changed = _letters(op.type, op.get_attr("encoding"))
    texts = x
    if op.type == "StringLower" and op.get_attr("encoding"):  # the one letter that depends on its neighbours
        cased, passed = r"[\p{Lu}\p{Ll}\p{Lt}]", r"[\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'.:·’]"
        ending = rf"({cased}{passed}*)Σ({passed}*(?:$|[^{cased[1:-1]}{passed[1:-1]}]))"
        texts = _replaced(reshaped(x, [-1]), ending.encode(), r"\1ς\2".encode())
    old, is_last = _units(texts, b"UTF8_CHAR")
    new = node("LabelEncoder", old, domain=ML, keys_strings=letters, values_strings=changed, default_string="")
    return reshaped(Pieces(where(new.equals(b""), old, new), is_last).rejoined(), shape_of(x))


@functools.cache
def _letters(operation: str, encoding: bytes) -> tuple[list[bytes], list[bytes]]:
    every = np.array([chr(code).encode(errors="ignore") for code in range(1, min(sys.maxunicode, 0x1FFFF))], TEXT)
    changed = getattr(tf.raw_ops, operation)(input=every, encoding=encoding).numpy()
    return every[every != changed].tolist(), changed[every != changed].tolist()


@converts("StringSplitV2")
def _split(op: Any, x: Value, separator: Value) -> list[Value]:
    if op.get_attr("maxsplit") >= 0:
        raise NoRule
    if separator.fixed:
        words = split(x, separator.fixed)
        texts, rows, places = words.texts, words.rows, words.places
    else:  # at runs of ASCII's white space, and blank text has no word
        words = split(_replaced(_trimmed(x, rb"\t-\r "), rb"[\t-\r ]+", b" "), b" ")
        kept = places_of(~words.texts.equals(b""))
        texts, rows, places = words.texts[kept], words.rows[kept], words.places[kept]
    indices = concat([with_axis(rows, 1), with_axis(places, 1)], 1)
    return [indices, texts, vector(length_of(x), largest(places + 1))]
