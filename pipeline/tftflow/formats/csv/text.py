"""A text file as UTF-8, in pieces that end at line ends."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from tftflow.columns import limits
from tftflow.columns.read_spec import Dialect
from tftflow.errors import TftflowError

ENCODING_KEY = ("input", "csv", "encoding")

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
WESTERN = "cp1252"
_WINDOWS_PAGES = [f"cp{page}" for page in (1251, 1252, 1253, 1255, 1256, 874, 932, 949, 950)] + ["gb18030"]


def evident_encoding(start: bytes) -> str | None:
    """The encoding that a byte order mark shows, or the zeros of UTF-16."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:400:2], start[1:400:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and letters.count(0) < len(letters) / 10:
            return encoding
    return None


def is_wide(encoding: str) -> bool:
    return encoding.startswith(("utf-16", "utf-32"))


def can_be_split(encoding: str) -> bool:
    """Whether a byte below 128 always stands for itself."""
    return encoding == "utf-8" or encoding.startswith(("cp125", "iso8859", "mac-", "koi8", "cp437", "cp85", "ascii"))


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_mostly_utf8(data: bytes) -> bool:
    """True also of UTF-8 with a few damaged bytes, which are to be reported rather than read as a code page."""
    if data.isascii():
        return True
    text = data.decode(errors="ignore")
    invalid = len(data) - len(text.encode())
    return invalid <= len(text) - len(text.encode("ascii", errors="ignore"))


def guess_code_page(data: bytes) -> str:
    """The likeliest Windows code page. Latin text gives too few hints to tell its pages apart, so it is cp1252."""
    import charset_normalizer

    lines = b"\n".join(itertools.islice((line[:2000] for line in data.splitlines() if not line.isascii()), 500))
    high = np.frombuffer(lines, np.uint8) > 127
    if np.count_nonzero(high[2:] & high[1:-1] & high[:-2]) < np.count_nonzero(high) / 10:  # accents, not a script
        return WESTERN
    best = charset_normalizer.from_bytes(lines, cp_isolation=_WINDOWS_PAGES).best()
    return WESTERN if best is None or WESTERN in best.could_be_from_charset else codecs.lookup(best.encoding).name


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


def file_encoding(start: bytes, dialect: Dialect) -> str:
    """A byte order mark overrules even a given encoding."""
    return evident_encoding(start) or dialect.encoding


def utf8_lines(pieces: Iterable[bytes], path: str, encoding: str, guessed: bool, at_start: bool) -> Iterator[bytes]:
    """Bytes that the encoding does not have stay invalid, so that their rows are reported."""
    if is_wide(encoding):
        pieces, encoding = _narrowed(pieces, path, encoding), "utf-8"
    for piece in whole_lines(pieces, path):
        if encoding != "utf-8" and not piece.isascii():
            try:
                piece = _recoded(piece, encoding, guessed)
            except UnicodeError as error:
                raise _undecodable(path, encoding, error) from None
        yield piece.removeprefix(codecs.BOM_UTF8) if at_start else piece
        at_start = False


def _recoded(piece: bytes, encoding: str, guessed: bool) -> bytes:
    # Western text is next to never UTF-8 by chance, so such a line was appended by another program.
    if guessed and encoding == WESTERN and not piece.decode(errors="ignore").isascii():
        return b"".join(line if is_utf8(line) else _recoded(line, encoding, False) for line in piece.splitlines(True))
    return piece.decode(encoding, "surrogateescape").encode(errors="surrogatepass")


def _narrowed(pieces: Iterable[bytes], path: str, encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(pieces, encoding, "surrogatepass"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise _undecodable(path, encoding, error) from None


def _undecodable(path: str, encoding: str, error: UnicodeError) -> TftflowError:
    return TftflowError(
        f"{path} is not {encoding} text, or is cut short ({getattr(error, 'reason', error)}). "
        "Set input.csv.encoding, or export it again.",
        ENCODING_KEY,
    )
