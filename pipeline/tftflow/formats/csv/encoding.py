"""A CSV file's encoding. One call to chardet names it, and an unsure answer is refused."""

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

# An answer is unsure if a page that reads differently has more than this multiple of its confidence.
_CLOSE = 0.5
_CLOSE_TO_WESTERN = 0.9  # Western accents are letters in most other pages too, so one of those is always near
_RULES_OUT_KNOWN_PAGE = 2


def detect_encoding(path: str, pieces: Sequence[bytes], usual: Dialect) -> str:
    """The encoding of a file, from its head and other pieces of whole lines.

    ``usual`` is the dialect of the fit or of the largest file. Its code page holds for each file that is not Unicode.
    """
    known_page = None if usual.encoding.startswith("utf") else usual.encoding
    pages = () if known_page and not usual.encoding_guessed else _WINDOWS_PAGES
    words_and_signs = _words_beyond_ascii(pieces)
    words = [word for word in words_and_signs if not _SIGN.fullmatch(word)]
    if b"\0" in pieces[0] or pieces[0].startswith(codecs.BOM_UTF8):
        evidence = pieces[0]
    else:
        evidence = b"".join(b"\n%s\n" % word for word in words)
    if not evidence:
        return known_page or (_WESTERN if words_and_signs else "utf-8")

    confidences = _ask_chardet(evidence, [*_UTFS, *pages])
    best = next(iter(confidences), known_page or "utf-8")
    if best.startswith("utf"):
        return best.removesuffix("-sig")
    page = known_page or _usual_name(words, best)
    _refuse_if_partly_utf8(path, words, page)
    if known_page:
        _refuse_if_unsure(path, words, page, confidences, _RULES_OUT_KNOWN_PAGE)
    else:
        _refuse_if_unsure(path, words, page, confidences, _CLOSE_TO_WESTERN if page == _WESTERN else _CLOSE)
    return page


def _words_beyond_ascii(pieces: Sequence[bytes]) -> list[bytes]:
    """The distinct words that depend on the encoding. A table's numbers and codes would only drown them out."""
    lines = (line for piece in pieces if not piece.isascii() for line in piece.splitlines() if not line.isascii())
    words = dict.fromkeys(_WORD.findall(b"\n".join(itertools.islice(lines, _MOST_LINES))))
    return [word for word in words if not word.isascii()]


def _ask_chardet(evidence: bytes, encodings: Sequence[str]) -> dict[str, float]:
    """The confidence of each encoding that can read the bytes, the best first."""
    import chardet  # here, since most files are ASCII and need not pay for the import

    answers = chardet.detect_all(
        evidence, ignore_threshold=True, include_encodings=encodings, compat_names=False, no_match_encoding=None
    )
    return {codecs.lookup(answer["encoding"]).name: answer["confidence"] for answer in answers if answer["encoding"]}


def _read(words: Sequence[bytes], encoding: str) -> list[str]:
    return [word.decode(encoding, "replace") for word in words]


def _usual_name(words: Sequence[bytes], page: str) -> str:
    """Many pages read German alike, and the Western one is likeliest to suit the rows beyond the sample."""
    return _WESTERN if _read(words, _WESTERN) == _read(words, page) else page


def _refuse_if_unsure(
    path: str, words: Sequence[bytes], page: str, confidences: Mapping[str, float], close: float
) -> None:
    reading = _read(words, page)
    others = [other for other in confidences if _read(words, other) != reading]
    own_confidence = max((value for name, value in confidences.items() if name not in others), default=0)
    if others and confidences[others[0]] > close * own_confidence:
        raise _two_readings(path, words, page, _usual_name(words, others[0]))


def _refuse_if_partly_utf8(path: str, words: Sequence[bytes], page: str) -> None:
    """A code page would garble the UTF-8 of a file that is damaged, or was joined from two encodings."""
    in_utf8 = [word for word in words if text.is_utf8(word)]
    by_chance = 0 if page == _WESTERN else len(words) / 5  # short words of other scripts can be valid UTF-8
    if len(in_utf8) > by_chance:
        raise _two_readings(path, in_utf8, "utf-8", page, " With utf-8, the lines that are not UTF-8 are bad rows.")


def _two_readings(path: str, words: Sequence[bytes], first: str, second: str, advice: str = "") -> TftflowError:
    differing = [word for word in words if _read([word], first) != _read([word], second)][:3]
    first_text, second_text = (shown(", ".join(_read(differing, encoding))) for encoding in (first, second))
    return TftflowError(
        f"{path} has {first_text} if it is {first}, and {second_text} if it is {second}. "
        f"Save it as UTF-8 or, if all the files have one encoding, give that in input.csv.encoding.{advice}",
        text.ENCODING_KEY,
    )
