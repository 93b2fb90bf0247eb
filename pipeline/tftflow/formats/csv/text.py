"""A text file as UTF-8, in pieces that end at line ends."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator

import numpy as np

from tftflow.columns import limits
from tftflow.errors import TftflowError

ENCODING_KEY = ("input", "csv", "encoding")


def can_be_split(encoding: str) -> bool:
    """Tells whether a file can be read from any line on, because a byte below 128 always stands for itself."""
    return encoding == "utf-8" or encoding.startswith(("cp125", "iso8859", "mac-", "koi8", "cp437", "cp85", "ascii"))


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def line_ends(data: bytes) -> np.ndarray:
    """Returns the position after each LF, CR LF and lone CR."""
    return np.flatnonzero(_ends_line(data)) + 1


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(_ends_line(data)))


def _ends_line(data: bytes) -> np.ndarray:
    array = np.frombuffer(data, np.uint8)
    ends: np.ndarray = array == ord("\n")
    if b"\r" in data:
        returns = array == ord("\r")
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


def whole_lines(pieces: Iterable[bytes], path: str) -> Iterator[bytes]:
    """Yields the same bytes in pieces that end at line ends, but for the last."""
    pending: list[bytes] = []
    pending_bytes = 0
    for piece in pieces:
        cut = piece.rfind(b"\n") + 1
        cut = max(cut, piece.rfind(b"\r", cut, -1) + 1)  # A final CR is left, since it may be half of CR LF.
        if cut:
            yield b"".join([*pending, memoryview(piece)[:cut]])
            pending, pending_bytes = [], 0
        pending.append(piece[cut:])
        pending_bytes += len(piece) - cut
        if pending_bytes > limits.MAX_RECORD_BYTES:
            raise TftflowError(
                f"{path} has a line of more than {limits.MAX_RECORD_BYTES >> 20} MiB, the most that a row may have. "
                "Check its format."
            )
    if pending_bytes:
        yield b"".join(pending)


def inner_lines(data: bytes, *, at_end: bool = False) -> bytes:
    """Returns a range of a file without the lines that its edges cut. If it is ``at_end``, its last line is whole."""
    ends = line_ends(data)
    if not len(ends):
        return b""
    return data[ends[0] :] if at_end else data[ends[0] : ends[-1]]


def skip_lines(pieces: Iterable[bytes], count: int) -> Iterator[bytes]:
    """Yields pieces of whole lines without their first ``count`` lines."""
    for piece in pieces:
        if count:
            ends = line_ends(piece)
            if len(ends) < count:
                count -= len(ends)
                continue
            piece = piece[ends[count - 1] :]
            count = 0
        if piece:
            yield piece


def utf8_lines(pieces: Iterable[bytes], path: str, encoding: str, *, at_start: bool) -> Iterator[bytes]:
    """Yields stored bytes as pieces of whole lines in UTF-8. If they are ``at_start``, a BOM is left out."""
    for piece in whole_lines(as_utf8(pieces, path, encoding), path):
        yield piece.removeprefix(codecs.BOM_UTF8) if at_start else piece
        at_start = False


def as_utf8(pieces: Iterable[bytes], path: str, encoding: str) -> Iterator[bytes]:
    """Yields the pieces as UTF-8. Bytes that the encoding lacks stay invalid, so that their rows are reported."""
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
