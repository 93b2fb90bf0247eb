"""A CSV file's encoding. One call to chardet names it from the file's words, and an unsure answer is refused."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Mapping, Sequence

from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import Dialect
from tftflow.errors import TftflowError
from tftflow.formats.csv import text

_WESTERN = "cp1252"
_WINDOWS_PAGES = (*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "big5hkscs", "gb18030")
_UTFS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_MOST_LINES = 2000
# In the East Asian pages, the second byte of a character can be an ASCII one.
_WORD = re.compile(rb"(?:[\x80-\xff][0-9@-~]?|[A-Za-z])+")
# A sign such as those in £5, °C and km² belongs to no language, so chardet can make nothing of it.
_SIGN = re.compile(rb"[A-Za-z]{0,2}[\xa0\xa3\xa5\xa7\xa9\xae\xb0-\xb3\xb5\xbc-\xbe][0-9A-Za-z]?")


def detect_encoding(path: str, pieces: Sequence[bytes], usual: Dialect) -> str:
    """Returns the encoding of a file, from its head and other pieces of whole lines.

    ``usual`` is the dialect of the fit or of the largest file. Its code page holds for each file that is not Unicode.
    """
    usual_page = None if usual.encoding.startswith("utf") else usual.encoding
    head = pieces[0]
    head_is_evidence = b"\0" in head or head.startswith(codecs.BOM_UTF8)  # UTF-16 and UTF-32 have NUL bytes.
    if not head_is_evidence and all(piece.isascii() for piece in pieces):
        return usual_page or "utf-8"

    words = _words_beyond_ascii(pieces)
    confidences = _ask_chardet(head if head_is_evidence else _one_a_line(words))
    best = next(iter(confidences), usual_page or "utf-8")
    if best.startswith("utf"):
        return best.removesuffix("-sig")

    page = usual_page or _western_if_alike(words, best)
    _refuse_if_partly_utf8(path, words, page)
    if not usual_page or usual.encoding_guessed:  # A page that the user has named is not questioned.
        _refuse_if_unsure(path, words, page, confidences, is_usual=page == usual_page)
    return page


def _words_beyond_ascii(pieces: Sequence[bytes]) -> list[bytes]:
    """Returns the distinct words that tell the encoding. A table's numbers and codes would only drown them out."""
    lines = (line for piece in pieces if not piece.isascii() for line in piece.splitlines() if not line.isascii())
    words = dict.fromkeys(_WORD.findall(b"\n".join(itertools.islice(lines, _MOST_LINES))))
    return [word for word in words if not word.isascii() and not _SIGN.fullmatch(word)]


def _one_a_line(words: Sequence[bytes]) -> bytes:
    return b"".join(b"\n%s\n" % word for word in words)


def _ask_chardet(evidence: bytes) -> dict[str, float]:
    """Returns the confidence of each encoding that can read the bytes, the best first."""
    import chardet  # Most files are ASCII, and need not wait for this import.

    answers = chardet.detect_all(
        evidence,
        ignore_threshold=True,
        compat_names=False,
        include_encodings=(*_UTFS, *_WINDOWS_PAGES),
        empty_input_encoding=_WESTERN,  # The file has only signs beyond ASCII.
        no_match_encoding=None,
    )
    return {codecs.lookup(answer["encoding"]).name: answer["confidence"] for answer in answers if answer["encoding"]}


def _decoded(words: Sequence[bytes], encoding: str) -> list[str]:
    return [word.decode(encoding, "replace") for word in words]


def _western_if_alike(words: Sequence[bytes], page: str) -> str:
    """Breaks a tie. Many pages read German alike, and the Western one is likeliest to suit the rest of the file."""
    return _WESTERN if _decoded(words, _WESTERN) == _decoded(words, page) else page


def _refuse_if_unsure(
    path: str, words: Sequence[bytes], page: str, confidences: Mapping[str, float], *, is_usual: bool
) -> None:
    """Refuses a page if chardet has too much confidence, next to it, in one that reads the words differently."""
    if is_usual:
        most_ratio = 2.0  # Other files speak for it.
    elif page == _WESTERN:
        most_ratio = 0.9  # Western accents are letters in most other pages too, so one of those is always near.
    else:
        most_ratio = 0.5
    reading = _decoded(words, page)
    differing = [other for other in confidences if _decoded(words, other) != reading]
    confidence = max((value for name, value in confidences.items() if name not in differing), default=0)
    if differing and confidences[differing[0]] > most_ratio * confidence:
        raise _two_readings(path, words, page, _western_if_alike(words, differing[0]))


def _refuse_if_partly_utf8(path: str, words: Sequence[bytes], page: str) -> None:
    """Refuses a file that is damaged or was joined from two encodings, since a code page would garble its UTF-8."""
    in_utf8 = [word for word in words if text.is_utf8(word)]
    by_chance = 0 if page == _WESTERN else len(words) / 5  # Short words of other scripts can be valid UTF-8.
    if len(in_utf8) > by_chance:
        raise _two_readings(path, in_utf8, "utf-8", page, " With utf-8, the lines that are not UTF-8 are bad rows.")


def _two_readings(path: str, words: Sequence[bytes], first: str, second: str, advice: str = "") -> TftflowError:
    examples = [word for word in words if _decoded([word], first) != _decoded([word], second)][:3]
    first_text, second_text = (shown(", ".join(_decoded(examples, encoding))) for encoding in (first, second))
    return TftflowError(
        f"{path} has {first_text} if it is {first}, and {second_text} if it is {second}. "
        f"Save it as UTF-8 or, if all the files have one encoding, give that in input.csv.encoding.{advice}",
        text.ENCODING_KEY,
    )
