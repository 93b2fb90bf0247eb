"""FarmHash's Fingerprint64, which TensorFlow's buckets are made of.

onnxruntime-extensions has a StringToHashBucketFast, but it is another function, and gives other buckets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tftflow.serving.onnx.nodes import (
    INT,
    Value,
    concat,
    constant,
    counting,
    filled,
    least,
    length_of,
    loop,
    node,
    places_of,
    shape_of,
    total,
    where,
    with_axis,
)

WORD = np.dtype(np.uint64)
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_BLOCK = 64


class _Texts(NamedTuple):
    words: Value  # the eight bytes from each place on
    starts: Value
    sizes: Value

    def at(self, offset: Any) -> Value:
        """A negative one counts from the end. A text that is too short for it gets some other word."""
        is_from_end = isinstance(offset, int) and offset < 0
        return self.words[(self.starts + self.sizes if is_from_end else self.starts) + offset]

    @property
    def factor(self) -> Value:
        return self.sizes.to(WORD) * 2 + _K2


def fingerprints(codes: Value, starts: Value, sizes: Value) -> Value:
    """Of texts whose bytes lie in one vector. FarmHash has a rule for each range of sizes."""
    padded = concat([codes, np.zeros(2 * _BLOCK, INT)]).to(WORD)
    runs = padded[with_axis(counting(length_of(padded) - 8), 1) + np.arange(8)]
    texts = _Texts(node("MatMul", runs, 256 ** np.arange(8, dtype=WORD)), starts, sizes)
    hashes = filled(shape_of(sizes), 0)
    for low, high, rule in ((0, 3, _tiny), (4, 7, _short), (8, 16, _word), (17, 64, _medium), (65, 2**62, _long)):
        hashes = _with_rule(rule, texts, places_of((sizes >= low) & (sizes <= high)), hashes)
    return hashes.to(WORD)


def _with_rule(rule: Callable[[_Texts], Value], texts: _Texts, rows: Value, hashes: Value) -> Value:
    """The hashes, with those of these rows filled in. As a loop's body, the rule runs only if it has rows."""

    def once(_: Value, hashes: Value, rows: Value) -> list[Value]:
        own = rule(_Texts(texts.words, texts.starts[rows], texts.sizes[rows])).to(INT)
        return [constant(False), node("ScatterElements", hashes, rows, own), rows]

    return loop(lambda is_due, *_: is_due, once, [length_of(rows) > 0, hashes, rows])[1]


def _right(x: Value, bits: int) -> Value:
    return node("BitShift", x, constant(bits, WORD), direction="RIGHT")


def _xor(x: Value, y: Value) -> Value:
    return node("BitwiseXor", x, y)


def _turned(x: Value, bits: int) -> Value:
    return _right(x, bits) + x * 2 ** (64 - bits)


def _stirred(x: Value) -> Value:
    return _xor(x, _right(x, 47))


def _of_two(first: Value, second: Value, factor: Value) -> Value:
    return _stirred(_xor(second, _stirred(_xor(first, second) * factor)) * factor) * factor


def _tiny(texts: _Texts) -> Value:
    first, middle, last = (texts.at(place) % 256 for place in (0, texts.sizes / 2, -1))
    mixed = _stirred(_xor((first + middle * 256) * _K2, (texts.sizes.to(WORD) + last * 4) * _K0))
    return where(texts.sizes > 0, mixed.to(INT), 1).to(WORD) * _K2


def _short(texts: _Texts) -> Value:
    return _of_two(texts.sizes.to(WORD) + texts.at(0) % 2**32 * 8, texts.at(-4) % 2**32, texts.factor)


def _word(texts: _Texts) -> Value:
    first, last, factor = texts.at(0) + _K2, texts.at(-8), texts.factor
    return _of_two(_turned(last, 37) * factor + first, (_turned(first, 25) + last) * factor, factor)


def _medium(texts: _Texts) -> Value:
    def half(a: Value, b: Value, c: Value, d: Value, salt: Any) -> tuple[Value, Value]:
        sums = _turned(a + b, 43) + _turned(c, 30) + d
        return sums, _of_two(sums, a + _turned(b + salt, 18) + c, factor)

    factor, is_shorter = texts.factor, texts.sizes <= 32
    first = texts.at(0) * (is_shorter.to(WORD) * ((_K1 - _K2) % 2**64) + _K2)
    sums, found = half(first, texts.at(8), texts.at(-8) * factor, texts.at(-16) * _K2, _K2)
    ending = (sums + texts.at(-32)) * factor, (found + texts.at(-24)) * factor
    return where(is_shorter, found.to(INT), half(texts.at(16) * factor, texts.at(24), *ending, first)[1].to(INT))


def _long(texts: _Texts) -> Value:
    def block(start: Value, state: Sequence[Value], factor: Any, weight: int) -> list[Value]:
        (x, y, z, v0, v1, w0, w1), words = state, [texts.at(start + place) for place in range(0, _BLOCK, 8)]
        x = _xor(_turned(x + y + v0 + words[1], 37) * factor, w1 * weight)
        y = _turned(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _turned(z + w0, 33) * factor
        return [z, y, x, *_weakly(words[:4], v1 * factor, x + w0), *_weakly(words[4:], z + w1, y + words[2])]

    def step(start: Value, *state: Value) -> list[Value]:
        after = block(least(start, texts.sizes), [one.to(WORD) for one in state], _K1, 1)
        has_more = start + _BLOCK < texts.sizes
        return [start + _BLOCK, *(where(has_more, new.to(INT), old) for new, old in zip(after, state, strict=True))]

    zero = texts.at(0) * 0
    seed = zero + (81 * _K1 + 113) % 2**64
    first = [texts.at(0) + 81 * _K2 % 2**64, seed, _stirred(seed * _K2 + 113) * _K2, *[zero] * 4]
    _, *last = loop(
        lambda start, *_: total(start + _BLOCK < texts.sizes) > 0, step, [constant(0), *(one.to(INT) for one in first)]
    )
    x, y, z, v0, v1, w0, w1 = (one.to(WORD) for one in last)
    factor, w0 = z % 256 * 2 + _K1, w0 + ((texts.sizes - 1) % _BLOCK).to(WORD)
    x, y, z, v0, v1, w0, w1 = block(texts.sizes - _BLOCK, [x, y, z, v0 + w0, v1, v0 + w0 * 2, w1], factor, 9)
    return _of_two(_of_two(v0, w0, factor) + _stirred(y) * _K0 + z, _of_two(v1, w1, factor) + x, factor)


def _weakly(words: Sequence[Value], first: Value, second: Value) -> tuple[Value, Value]:
    first = first + words[0]
    sums = first + words[1] + words[2]
    return sums + words[3], _turned(second + first + words[3], 21) + _turned(sums, 44) + first
