"""A text file as UTF-8, in pieces that end at line ends."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator

import numpy as np

from tftflow.columns import limits
from tftflow.errors import TftflowError

ENCODING_KEY = ("input", "csv", "encoding")


def can_be_split(encoding: str) -> bool:
    """Whether a byte below 128 always stands for itself."""
    return encoding == "utf-8" or encoding.startswith(("cp125", "iso8859", "mac-", "koi8", "cp437", "cp85", "ascii"))


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def line_ends(data: bytes) -> np.ndarray:
    """The position after each LF, CR LF and lone CR."""
    return np.flatnonzero(_ends_line(data)) + 1


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(_ends_line(data)))


def _ends_line(data: bytes) -> np.ndarray:
    array = np.frombuffer(data, np.uint8)
    ends: np.ndarray = array == 10
    if b"\r" in data:
        returns = array == 13
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


def whole_lines(pieces: Iterable[bytes], path: str) -> Iterator[bytes]:
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        cut = piece.rfind(b"\n") + 1
        cut = piece.rfind(b"\r", cut, -1) + 1 or cut  # a final CR may be half of CR LF
        if cut:
            yield b"".join([*held, memoryview(piece)[:cut]])
            held, size = [], 0
        held.append(piece[cut:])
        size += len(piece) - cut
        if size > limits.MAX_RECORD_BYTES:
            raise TftflowError(
                f"{path} has a line of more than {limits.MAX_RECORD_BYTES >> 20} MiB, the most that a row may have. "
                "Check its format."
            )
    if size:
        yield b"".join(held)


def inner_lines(data: bytes, at_end: bool = False) -> bytes:
    """Without the lines that the edges cut."""
    ends = line_ends(data)
    return data[ends[0] : len(data) if at_end else ends[-1]] if len(ends) else b""


def skip_lines(pieces: Iterable[bytes], count: int) -> Iterator[bytes]:
    for piece in pieces:
        if count:
            ends = line_ends(piece)
            piece, count = (piece[ends[count - 1] :], 0) if len(ends) >= count else (b"", count - len(ends))
        if piece:
            yield piece


def utf8_lines(pieces: Iterable[bytes], path: str, encoding: str, at_start: bool) -> Iterator[bytes]:
    for piece in whole_lines(as_utf8(pieces, path, encoding), path):
        yield piece.removeprefix(codecs.BOM_UTF8) if at_start else piece
        at_start = False


def as_utf8(pieces: Iterable[bytes], path: str, encoding: str) -> Iterator[bytes]:
    """Bytes that the encoding does not have stay invalid, so that their rows are reported."""
    if encoding == "utf-8":
        yield from pieces
        return
    errors = "surrogatepass" if encoding.startswith("utf") else "surrogateescape"
    try:
        for text in codecs.iterdecode(pieces, encoding, errors):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise TftflowError(
            f"{path} is not {encoding} text, or is cut short ({getattr(error, 'reason', error)}). "
            "Set input.csv.encoding, or export it again.",
            ENCODING_KEY,
        ) from None
