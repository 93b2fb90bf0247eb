"""TFRecord framing: a length, its checksum, the record, its checksum."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import google_crc32c
import numpy as np

from tftflow.columns import limits
from tftflow.errors import TftflowError
from tftflow.formats import streams

HEADER_BYTES = 12
FRAME_BYTES = 16

_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Frames:
    """Whole records, end to end in ``data``."""

    data: bytes
    edges: np.ndarray  # where each frame starts, and where the last ends
    position: int  # of ``data`` in the uncompressed file
    first_number: int

    def __len__(self) -> int:
        return len(self.edges) - 1

    def checked_records(self, path: str) -> list[bytes]:
        edges, data = self.edges.tolist(), self.data
        records = [data[start + HEADER_BYTES : end - 4] for start, end in itertools.pairwise(edges)]
        if (wrong := checksums(records) != words_of(data)[self.edges[1:] - 4]).any():
            index = int(wrong.argmax())
            raise _damage(path, self.first_number + index, self.position + edges[index], "has a wrong checksum")
        return records


def checksums(items: Sequence[bytes]) -> np.ndarray:
    return np.asarray(streams.mask_crc(_crcs(items)), "<u4")


def checksums_of_variants(template: np.ndarray, varying: Mapping[int, np.ndarray], count: int) -> np.ndarray:
    """Of ``count`` copies of a record, each with its own byte at some offsets where the template has 0.

    A CRC is linear: each bit that is set changes it by an amount that depends on the bit's place alone. So a table for
    each offset does the work, without an object for each record and without the GIL.
    """
    blank, bits = _crcs([template.tobytes()]), np.arange(8)
    probes = np.tile(template, (len(varying), 8, 1))
    probes[np.arange(len(varying))[:, None], bits, np.array(list(varying))[:, None]] = 1 << bits
    changes = (_crcs(rows_as_bytes(probes.reshape(-1, len(template)))) ^ blank).reshape(-1, 8, 1)
    tables = np.bitwise_xor.reduce(changes * (np.arange(256) >> bits[:, None] & 1).astype(np.uint32), axis=1)
    crcs = blank.repeat(count)
    for table, own in zip(tables, varying.values(), strict=True):
        crcs ^= table.take(own, mode="wrap")  # the mode that checks least
    return np.asarray(streams.mask_crc(crcs), "<u4")


def _crcs(items: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(map(google_crc32c.value, items), np.uint32, len(items))


def rows_as_bytes(matrix: np.ndarray) -> list[bytes]:
    rows: list[bytes] = matrix.view(f"V{matrix.shape[1]}")[:, 0].tolist()
    return rows


def words_of(data: bytes) -> np.ndarray:
    """The uint32 that starts at each byte."""
    return np.ndarray((len(data) - 3,), "<u4", data, strides=(1,))


def _damage(path: str, number: int, position: int, problem: str) -> TftflowError:
    return TftflowError(
        f"{path}: record {number:,}, at uncompressed byte {position:,}, {problem}. Copy or write the file again."
    )


def read_records(file: BinaryIO, path: str) -> Iterator[list[bytes]]:
    """The records of an uncompressed stream, of any size, about a megabyte at a time."""
    pieces = iter(lambda: file.read(1 << 20), b"")
    return (found.checked_records(path) for found in read_frames(pieces, path, limited=False))


def read_frames(
    pieces: Iterable[bytes], path: str, position: int = 0, number: int = 1, limited: bool = True
) -> Iterator[Frames]:
    """The frames of a stream, about a piece at a time. Their lengths are checked."""
    held: list[bytes] = []
    size, wanted = 0, HEADER_BYTES
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size < wanted:
            continue
        data = b"".join(held)
        edges, wanted = _walk(data)
        heads = edges if edges[-1] + HEADER_BYTES <= size else edges[:-1]
        if (index := _first_wrong_header(data, heads)) is not None:
            raise _damage(path, number + index, position + int(heads[index]), "has a wrong checksum on its length")
        end = int(edges[-1])
        if len(edges) > 1:
            yield Frames(data, edges, position, number)
        held, size, position, number = [data[end:]], size - end, position + end, number + len(edges) - 1
        if limited and wanted - FRAME_BYTES > limits.MAX_RECORD_BYTES:
            raise TftflowError(
                f"{path}: record {number:,} has {wanted - FRAME_BYTES:,} bytes, and the limit is "
                f"{limits.MAX_RECORD_BYTES >> 20} MiB. Write it as several records."
            )
    if size:
        raise _damage(path, number, position, "is cut short")


def _walk(data: bytes) -> tuple[np.ndarray, int]:
    """The edges of the whole frames, and how many bytes the next one is known to need."""
    edges, position, size, length_at = [0], 0, len(data), _LENGTH.unpack_from
    while position + HEADER_BYTES <= size:
        end = position + length_at(data, position)[0] + FRAME_BYTES
        if end > size:
            return np.array(edges), end - position
        edges.append(position := end)
    return np.array(edges), HEADER_BYTES


def _first_wrong_header(data: bytes, heads: np.ndarray) -> int | None:
    words = words_of(data)
    lengths, which = np.unique(words[heads] | words[heads + 4].astype(np.uint64) << 32, return_inverse=True)
    wrong = checksums([_LENGTH.pack(length) for length in lengths.tolist()])[which] != words[heads + 8]
    return int(wrong.argmax()) if wrong.any() else None


def find_header(data: bytes) -> int | None:
    """The first place that looks like the start of a frame. A record's content can look so too."""
    if len(data) < HEADER_BYTES:
        return None
    words = words_of(data)
    for position in np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0)).tolist():
        if streams.is_record_header(data[position : position + HEADER_BYTES]):
            return int(position)
    return None
