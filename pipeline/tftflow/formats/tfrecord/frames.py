"""TFRecord's framing. A frame holds a length, its checksum, the record and its checksum."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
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
    """Holds whole frames, which stand end to end in ``data``."""

    data: bytes
    edges: np.ndarray  # where each frame starts, and where the last ends
    position: int  # of ``data`` in the uncompressed file
    first_number: int

    def __len__(self) -> int:
        return len(self.edges) - 1

    def checked_records(self, path: str) -> list[bytes]:
        """Returns the records without their frames, and fails if one has a wrong checksum."""
        edges, data = self.edges.tolist(), self.data
        records = [data[start + HEADER_BYTES : end - 4] for start, end in itertools.pairwise(edges)]
        if (wrong := checksums(records) != words_of(data)[self.edges[1:] - 4]).any():
            index = int(wrong.argmax())
            raise _damage(path, self.first_number + index, self.position + edges[index], "has a wrong checksum")
        return records


def checksums(items: Sequence[bytes]) -> np.ndarray:
    """Returns the masked CRC32C of each item."""
    crcs = np.fromiter(map(google_crc32c.value, items), np.uint32, len(items))
    return np.asarray(streams.mask_crc(crcs), "<u4")


def rows_as_bytes(matrix: np.ndarray) -> list[bytes]:
    """Returns each row of a byte matrix as a bytes object, without a Python loop."""
    rows: list[bytes] = matrix.view(f"V{matrix.shape[1]}")[:, 0].tolist()
    return rows


def words_of(data: bytes) -> np.ndarray:
    """Returns a view of the uint32 that starts at each byte."""
    return np.ndarray((len(data) - 3,), "<u4", data, strides=(1,))


def _damage(path: str, number: int, position: int, problem: str) -> TftflowError:
    return TftflowError(
        f"{path}: record {number:,}, at uncompressed byte {position:,}, {problem}. Copy or write the file again."
    )


def read_records(file: BinaryIO, path: str) -> Iterator[list[bytes]]:
    """Yields the records of an uncompressed stream, however large they are, about a megabyte at a time."""
    pieces = iter(lambda: file.read(1 << 20), b"")
    return (frames.checked_records(path) for frames in read_frames(pieces, path, limited=False))


def read_frames(
    pieces: Iterable[bytes], path: str, position: int = 0, number: int = 1, *, limited: bool = True
) -> Iterator[Frames]:
    """Yields the frames of a stream, about a piece at a time, and checks their lengths.

    The stream starts at byte ``position`` of its file, with record ``number``. If ``limited``, a record may have at
    most `limits.MAX_RECORD_BYTES`.
    """
    pending: list[bytes] = []
    pending_bytes = 0
    needed_bytes = HEADER_BYTES
    for piece in pieces:
        pending.append(piece)
        pending_bytes += len(piece)
        if pending_bytes < needed_bytes:
            continue
        data = b"".join(pending)
        edges, needed_bytes = _frame_edges(data)
        end = int(edges[-1])
        header_starts = edges if end + HEADER_BYTES <= len(data) else edges[:-1]
        if (index := _first_wrong_header(data, header_starts)) is not None:
            wrong_position = position + int(header_starts[index])
            raise _damage(path, number + index, wrong_position, "has a wrong checksum on its length")
        if len(edges) > 1:
            yield Frames(data, edges, position, number)
        pending = [data[end:]]
        pending_bytes -= end
        position += end
        number += len(edges) - 1
        if limited:
            _check_record_size(path, number, needed_bytes - FRAME_BYTES)
    if pending_bytes:
        raise _damage(path, number, position, "is cut short")


def _check_record_size(path: str, number: int, size: int) -> None:
    if size > limits.MAX_RECORD_BYTES:
        raise TftflowError(
            f"{path}: record {number:,} has {size:,} bytes, and the limit is "
            f"{limits.MAX_RECORD_BYTES >> 20} MiB. Write it as several records."
        )


def _frame_edges(data: bytes) -> tuple[np.ndarray, int]:
    """Returns the edges of the whole frames, and how many bytes the next frame is known to need."""
    size = len(data)
    length_at = _LENGTH.unpack_from  # The loop runs once for each record.
    edges = [0]
    position = 0
    while position + HEADER_BYTES <= size:
        end = position + length_at(data, position)[0] + FRAME_BYTES
        if end > size:
            return np.array(edges), end - position
        edges.append(end)
        position = end
    return np.array(edges), HEADER_BYTES


def _first_wrong_header(data: bytes, starts: np.ndarray) -> int | None:
    """Returns the index of the first header whose length does not match its checksum, if there is one."""
    words = words_of(data)
    lengths, length_indices = np.unique(words[starts] | words[starts + 4].astype(np.uint64) << 32, return_inverse=True)
    wrong = checksums([_LENGTH.pack(length) for length in lengths.tolist()])[length_indices] != words[starts + 8]
    return int(wrong.argmax()) if wrong.any() else None


def find_header(data: bytes) -> int | None:
    """Returns the first position that looks like the start of a frame. A record's content can look so too."""
    if len(data) < HEADER_BYTES:
        return None
    words = words_of(data)
    for position in np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0)).tolist():
        if streams.is_record_header(data[position : position + HEADER_BYTES]):
            return int(position)
    return None
