"""Protobuf's wire format, read with NumPy: one field of many messages at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers

# Each is a field's number and the wire type for "a length follows".
FIRST, SECOND, THIRD = 0x0A, 0x12, 0x1A

# With fewer messages a step on average, NumPy's cost for each call outweighs its speed.
_LEAST_MESSAGES_PER_STEP = 16


class Unusual(Exception):
    """These records need the general decoder."""


class Spans(NamedTuple):
    """Holds ranges of bytes, as their starts and their ends."""

    starts: np.ndarray
    ends: np.ndarray

    def only(self, selection: np.ndarray) -> Spans:
        return Spans(self.starts[selection], self.ends[selection])

    @classmethod
    def in_order(cls, groups: Sequence[Spans]) -> Spans:
        """Joins spans that do not overlap, and sorts them from the first byte to the last."""
        starts = np.concatenate([buffers.NO_ROWS, *(spans.starts for spans in groups)], dtype=np.int32)
        ends = np.concatenate([buffers.NO_ROWS, *(spans.ends for spans in groups)], dtype=np.int32)
        return cls(np.sort(starts), np.sort(ends))


def require(condition: object) -> None:
    """Leaves the records to the general decoder unless the condition holds."""
    if not condition:
        raise Unusual


class Wire:
    """Holds the bytes of many messages, and finds their fields."""

    def __init__(self, data: bytes | np.ndarray) -> None:
        require(len(data) < 1 << 30)  # Positions are int32, and need room for what is added to them.
        self._data = pa.py_buffer(data)
        self.bytes = np.frombuffer(data, np.uint8)

    def field(self, positions: np.ndarray, tag: int) -> Spans:
        """Returns the content of the field that starts at each position, which must have this tag."""
        require((self.bytes.take(positions, mode="clip") == tag).all())
        starts = positions + 2
        sizes = self.bytes.take(starts - 1, mode="clip")
        if not len(sizes) or sizes.max() < 128:
            return Spans(starts, starts + sizes)
        longer = np.flatnonzero(sizes > 127)  # The varints of these sizes go on in the next byte.
        sizes = (sizes & 127).astype(np.int64)
        for shift in (7, 14, 21):
            following = self.bytes.take(starts[longer], mode="clip").astype(np.int64)
            sizes[longer] |= (following & 127) << shift
            starts[longer] += 1
            longer = longer[following > 127]
        require(not len(longer))
        return Spans(starts, starts + sizes)

    def only_field(self, messages: Spans, tag: int) -> Spans:
        """Returns the content of each message's one field, and an empty span for an empty message."""
        filled = messages.ends > messages.starts
        if filled.all():
            contents = self.field(messages.starts, tag)
            require((contents.ends == messages.ends).all())
            return contents
        starts = messages.starts.copy()
        starts[filled] = self.only_field(messages.only(filled), tag).starts
        return Spans(starts, messages.ends)

    def repeated(self, messages: Spans) -> Iterator[tuple[np.ndarray, Spans]]:
        """Yields each message's first item, then each second one, and so on, with the indices of their messages."""
        indices = np.flatnonzero(messages.ends > messages.starts)
        rest = messages.only(indices)
        allowance = 8 * _LEAST_MESSAGES_PER_STEP  # It runs out when too many steps have few messages.
        while len(indices):
            allowance += len(indices) - _LEAST_MESSAGES_PER_STEP
            items = self.field(rest.starts, FIRST)
            require(allowance > 0 and (items.ends <= rest.ends).all())
            yield indices, items
            has_more = items.ends < rest.ends
            rest = Spans(items.ends, rest.ends)
            if not has_more.all():
                indices = indices[has_more]
                rest = rest.only(has_more)

    def with_gaps(self, spans: Spans, valid: np.ndarray | None = None) -> pa.Array:
        """Returns a binary array with the ordered spans at its odd positions, and the gaps between them at the even.

        No byte is copied. Given which spans are ``valid``, the others are null, and so are the gaps.
        """
        offsets = np.empty(2 * len(spans.starts) + 1, np.int32)
        offsets[0] = 0
        offsets[1::2] = spans.starts
        offsets[2::2] = spans.ends
        validity = None
        if valid is not None:
            interleaved = (valid.astype("<u2") << 8).view(bool)  # A False stands before each span's flag.
            validity = pa.py_buffer(np.packbits(interleaved, bitorder="little"))
        return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [validity, pa.py_buffer(offsets), self._data])

    def gather(self, spans: Spans) -> pa.Array:
        """Copies spans that are in order into a large_binary array."""
        return self.with_gaps(spans).take(np.arange(1, 2 * len(spans.starts), 2)).cast(pa.large_binary())


def floats(packed: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns how many floats each packed field holds, and all the floats."""
    sizes = np.diff(buffers.offsets_of(packed))
    require(not (sizes & 3).any())
    return sizes >> 2, pa.array(buffers.bytes_of(packed).view("<f4"))


def ints(packed: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns how many integers each packed field holds, and all the integers.

    A varint has seven bits a byte, the lowest first, and the top bit is set in all but its last byte.
    """
    data, offsets = buffers.bytes_of(packed), buffers.offsets_of(packed)
    is_last = data < 128
    require(is_last[offsets[1:][offsets[1:] > 0] - 1].all())
    positions = np.flatnonzero(np.append(True, is_last))[:-1]
    values = (data[positions] & 127).astype(np.uint64)
    longer = np.flatnonzero(~is_last[positions])
    for place in range(1, 10):
        if not len(longer):
            break
        following = data[positions[longer] + place]
        values[longer] |= (following & 127).astype(np.uint64) << np.uint64(7 * place)
        longer = longer[following > 127]
    require(not len(longer))
    return np.diff(buffers.starts(is_last)[offsets]), pa.array(values.view(np.int64))
