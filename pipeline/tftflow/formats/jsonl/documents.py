"""A JSON document that is one array of objects, as the JSON Lines that it could have been."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from tftflow.errors import TftflowError

MAX_BYTES = 256 << 20  # one worker holds it whole, since an array has no place at which it can be cut

START = re.compile(r"\s*\[\s*(\{\s*[\"}]|\]\s*$)")
_OPENING = re.compile(r"\s*\[\s*")
_COMMA = re.compile(r"\s*,\s*")
_CLOSING = re.compile(r"\s*\]\s*")
# This decoder only finds where an element ends, so `len` spares it building the values.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len)


def check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise TftflowError(
            f"{path} is one JSON array of more than {MAX_BYTES >> 20} MiB, which is the limit. Write it as JSON Lines, "
            "one object a line, which has none: jq -c '.[]' does that.",
            ("input", "files"),
        )


def whole_text(pieces: Iterable[bytes], path: str) -> str:
    """Returns the document as text. Bytes that are not UTF-8 stay invalid, so that their rows are reported."""
    data = bytearray()
    for piece in pieces:
        data += piece
        check_size(path, len(data))
    return data.decode(errors="surrogateescape").removeprefix("\ufeff")


def as_lines(text: str, path: str, size: int) -> Iterator[bytes]:
    """Yields pieces of about ``size`` bytes, with a line for each element of the array."""
    lines, length = [], 0
    for element in _elements(text, path):
        lines.append(element.replace("\n", " ").replace("\r", " ").encode(errors="surrogateescape") + b"\n")
        length += len(element)
        if length >= size:
            yield b"".join(lines)
            lines, length = [], 0
    if lines:
        yield b"".join(lines)


def _elements(text: str, path: str) -> Iterator[str]:
    """Yields the text of each element of the array."""
    separator = _OPENING.match(text)
    end = 0
    try:
        while separator:
            start = end = separator.end()
            if _CLOSING.fullmatch(text, start):
                break
            _, end = _DECODER.raw_decode(text, start)
            yield text[start:end]
            separator = _COMMA.match(text, end)
        if not _CLOSING.fullmatch(text, end):
            raise json.JSONDecodeError("Expecting a comma, or the end of the array and of the file", text, end)
    except json.JSONDecodeError as error:
        raise TftflowError(f"{path} is not one JSON array, or is cut short: {error}. Correct it.") from None
    except RecursionError:
        raise TftflowError(f"{path} is nested too deeply. Check the file.") from None
