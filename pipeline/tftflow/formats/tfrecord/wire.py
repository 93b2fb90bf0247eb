"""tf.Examples decoded with NumPy, a field of all the records at a time, in under half of tfx-bsl's time.

It reads only the layout that protobuf's own writers give. Anything else, damage included, raises Unusual and is left
to tfx-bsl's decoder, which is also what the tests compare this one with.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tftflow import buffers
from tftflow.formats.tfrecord.frames import words_of

# Each is a field's number and the wire type for "a length follows".
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_BYTES, _FLOATS, _INTS = _FIRST, _SECOND, _THIRD

_MOST_SLOTS = 1 << 24  # features times records
_FEW = 16  # with fewer records a step on average, NumPy's cost for each call outweighs its speed


class Unusual(Exception):
    """These records need the general decoder."""


class Spans(NamedTuple):
    starts: np.ndarray
    ends: np.ndarray

    def only(self, which: np.ndarray) -> Spans:
        return Spans(self.starts[which], self.ends[which])


def _require(holds: object) -> None:
    if not holds:
        raise Unusual


class _Wire:
    """The bytes of many records."""

    def __init__(self, data: bytes) -> None:
        self.data = pa.py_buffer(data)
        self.bytes = np.frombuffer(data, np.uint8)
        self._words = words_of(data)

    def field(self, positions: np.ndarray, tag: int) -> Spans:
        """The content of the field that starts at each position."""
        _require((self.bytes.take(positions, mode="clip") == tag).all())
        starts = positions + 2
        sizes = self.bytes.take(starts - 1, mode="clip")
        if not len(sizes) or sizes.max() < 128:
            return Spans(starts, starts + sizes)
        longer, sizes = np.flatnonzero(sizes > 127), (sizes & 127).astype(np.int64)
        for shift in (7, 14, 21):
            following = self.bytes.take(starts[longer], mode="clip").astype(np.int64)
            sizes[longer] |= (following & 127) << shift
            starts[longer] += 1
            longer = longer[following > 127]
        _require(not len(longer))
        return Spans(starts, starts + sizes)

    def only_field(self, messages: Spans, tag: int) -> Spans:
        """The content of each message's one field; empty for an empty message."""
        filled = messages.ends > messages.starts
        if filled.all():
            found = self.field(messages.starts, tag)
            _require((found.ends == messages.ends).all())
            return found
        starts = messages.starts.copy()
        starts[filled] = self.only_field(messages.only(filled), tag).starts
        return Spans(starts, messages.ends)

    def short_value(self, features: Spans, kind: int) -> Spans | None:
        """If each feature is one short string or one short run of packed numbers, those. Their headers are one word."""
        sizes = features.ends - features.starts
        if sizes.min() < 4 or sizes.max() > 129:
            return None
        headers = (sizes - 4).astype(np.uint32) * 0x01000100 + (kind | 2 << 8 | _FIRST << 16)
        return Spans(features.starts + 4, features.ends) if (self._words[features.starts] == headers).all() else None

    def repeated(self, messages: Spans) -> Iterator[tuple[np.ndarray, Spans]]:
        """The first item of each message that has one, then the second, and so on, with the messages' numbers."""
        owners = np.flatnonzero(messages.ends > messages.starts)
        rest, allowance = messages.only(owners), 8 * _FEW
        while len(owners):
            allowance += len(owners) - _FEW
            items = self.field(rest.starts, _FIRST)
            _require(allowance > 0 and (items.ends <= rest.ends).all())
            yield owners, items
            rest, going = Spans(items.ends, rest.ends), items.ends < rest.ends
            if not going.all():
                owners, rest = owners[going], rest.only(going)

    def gather(self, spans: Spans) -> pa.Array:
        """Spans that are in order, as a large_binary array."""
        edges = np.zeros(2 * len(spans.starts) + 1, np.int64)
        edges[1::2], edges[2::2] = spans
        edges[:1] = edges[1:2] if len(edges) > 1 else 0
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, [None, pa.py_buffer(edges), self.data])
        return with_gaps.take(np.arange(1, len(edges) - 1, 2))


def decode_examples(records: Sequence[bytes]) -> dict[str, pa.Array]:
    """A list column for each feature, null where a record lacks it or gives it no type."""
    wire = _Wire(b"".join([*records, bytes(4)]))
    _require(len(wire.bytes) < 1 << 31)
    edges = buffers.starts(np.fromiter(map(len, records), np.int64, len(records)))
    rows, names, features = [], [], []
    for owners, entries in wire.repeated(wire.only_field(Spans(edges[:-1], edges[1:]), _FIRST)):
        name = wire.field(entries.starts, _FIRST)
        feature = wire.field(name.ends, _SECOND)
        _require((feature.ends == entries.ends).all())
        rows.append(owners)
        names.append(wire.gather(name))
        features.append(feature.starts << 32 | feature.ends)
    _require(rows)
    keys = pa.concat_arrays(names).dictionary_encode()
    _require(len(keys.dictionary) * len(records) <= _MOST_SLOTS)
    slots = keys.indices.to_numpy().astype(np.int64) * len(records) + np.concatenate(rows)
    spans = np.zeros((len(keys.dictionary), len(records)), np.int64)  # start and end in one, since scattering is slow
    spans.put(slots, np.concatenate(features))
    _require(np.count_nonzero(spans) == len(slots))  # no record has a name twice
    _require(buffers.bytes_of(keys.dictionary).all())  # tfx-bsl ends a name at a NUL, and the two must agree
    try:
        columns = keys.dictionary.cast(pa.large_string()).to_pylist()
    except pa.ArrowInvalid:
        raise Unusual from None
    return {name: _column(wire, Spans(row >> 32, row & 0xFFFFFFFF)) for name, row in zip(columns, spans, strict=True)}


def _column(wire: _Wire, features: Spans) -> pa.Array:
    typed = features.ends > features.starts
    if not typed.any():
        return pa.nulls(len(typed))
    owners = np.flatnonzero(typed)
    features = features.only(owners)
    kind = int(wire.bytes[features.starts[0]])
    _require(kind in (_BYTES, _FLOATS, _INTS))
    short = wire.short_value(features, kind)
    if kind == _BYTES:
        counts, values = (1, wire.gather(short)) if short else _strings(wire, wire.only_field(features, kind))
    else:
        packed = short or wire.only_field(wire.only_field(features, kind), _FIRST)
        counts, values = (_floats if kind == _FLOATS else _ints)(wire.gather(packed))
    lengths = np.zeros(len(typed), np.int64)
    lengths[owners] = counts
    return pa.LargeListArray.from_arrays(pa.array(buffers.starts(lengths)), values, mask=pa.array(~typed))


def _strings(wire: _Wire, lists: Spans) -> tuple[np.ndarray, pa.Array]:
    counts = np.zeros(len(lists.starts), np.int64)
    found = []
    for owners, items in wire.repeated(lists):
        counts[owners] += 1
        found.append(items)
    if len(found) == 1:
        return counts, wire.gather(found[0])
    starts, ends = (np.sort(np.concatenate([buffers.NO_ROWS, *(one[side] for one in found)])) for side in (0, 1))
    return counts, wire.gather(Spans(starts, ends))


def _floats(packed: pa.Array) -> tuple[np.ndarray, pa.Array]:
    sizes = np.diff(buffers.offsets_of(packed))
    _require(not (sizes & 3).any())
    return sizes >> 2, pa.array(buffers.bytes_of(packed).view("<f4"))


def _ints(packed: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Varints: seven bits a byte, the lowest first, and the top bit set in all but the last byte."""
    data, offsets = buffers.bytes_of(packed), buffers.offsets_of(packed)
    is_last = data < 128
    _require(is_last[offsets[1:][offsets[1:] > 0] - 1].all())
    positions = np.flatnonzero(np.append(True, is_last))[:-1]
    values = (data[positions] & 127).astype(np.uint64)
    longer = np.flatnonzero(~is_last[positions])
    for place in range(1, 10):
        if not len(longer):
            break
        following = data[positions[longer] + place]
        values[longer] |= (following & 127).astype(np.uint64) << np.uint64(7 * place)
        longer = longer[following > 127]
    _require(not len(longer))
    return np.diff(buffers.starts(is_last)[offsets]), pa.array(values.view(np.int64))
