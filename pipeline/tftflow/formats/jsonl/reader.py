"""JSON Lines as an input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tftflow.columns import limits
from tftflow.columns.parsed import Cells, Parsed, Sample
from tftflow.columns.read_spec import Dialect, InputFile, Part, ReadSpec
from tftflow.formats import streams
from tftflow.formats.base import Expected, InputFormat
from tftflow.formats.csv import ranges, text
from tftflow.formats.jsonl.parser import Lines, Parser
from tftflow.formats.tables import unreadable_warnings

_PLAIN_LINES = Dialect(quote=None, header=False)
# Comments and Markdown's fences are bad rows, but must not make CSV of the file.
_START = re.compile(r'\s*(\{\}\s*|(#|//|```)[^\n]*+\s*+)*\{[ \t]*"(\\.|[^"\\\n])*"[ \t]*:')
_LEAST_WINDOW_BYTES = 512 << 10


class JsonLinesInput(InputFormat):
    name, title, row_noun = "jsonl", "JSON Lines", "line"
    has_loose_strings = is_slow = True
    cut = staticmethod(ranges.cut)

    def recognizes(self, path: str, head: streams.Head) -> bool:
        start = head.data.decode(text.evident_encoding(head.data) or "utf-8", "replace")
        return _START.match(start.lstrip("\ufeff")) is not None

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        parsers = {file: Parser(file.path) for file in shares}
        parsed = streams.for_each_file(lambda file: list(_sample_file(file, shares[file], parsers[file])), shares)
        unread = {name: kind for parser in parsers.values() for name, kind in parser.unreadable.items()}
        groups = [
            Cells({name: array for name, array in group.arrays.items() if name not in unread}, group.rows, number)
            for number, file in enumerate(shares)
            for one in parsed[file]
            for group in one.groups
        ]
        broken = [row for some in parsed.values() for one in some for row in one.broken]
        warnings = unreadable_warnings(unread)
        return Sample(self, groups, list(shares), broken=broken, unread=tuple(unread), warnings=warnings)

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        # A line of JSON is mostly keys, so a batch of as many rows as CSV's takes more bytes.
        return map(Parser(part.file.path, frozenset(read_spec.names)).parse, _lines(part, 4 * limits.BATCH_BYTES))

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> ranges.LineRange | None:
        return ranges.survey_range(file, _PLAIN_LINES, start, end)


def _lines(part: Part, size: int) -> Iterator[Lines]:
    path, first = part.file.path, part.first_line
    encoding = text.evident_encoding(streams.read_head(path).data) or "utf-8"
    for piece in text.utf8_lines(streams.read_pieces(path, size, part.start, part.end), path, encoding, False, True):
        yield (lines := Lines.of(piece, first))
        first += len(lines)


def _sample_file(file: InputFile, share: int, parser: Parser) -> Iterator[Parsed]:
    is_utf8 = text.evident_encoding(streams.read_head(file.path).data) in (None, "utf-8")
    windows: Sequence[tuple[int, int]] = ()
    if is_utf8:
        windows = streams.sample_windows(file, share, max(2, share // _LEAST_WINDOW_BYTES))
    share //= len(windows) + 1
    for lines in _lines(Part(file), min(share + 1, limits.BATCH_BYTES)):
        yield parser.parse(lines)
        if (share := share - len(lines.data)) < 0:
            break
    for start, end in windows:
        data = text.inner_lines(b"".join(streams.read_pieces(file.path, end - start, start, end)), end == file.size)
        yield replace(parser.parse(Lines.of(data, 1)), broken=[])  # their line numbers are not known
