"""JSON Lines as an input, and a document that is one array of objects."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tftflow.columns import limits
from tftflow.columns.inference.profiles import has_values
from tftflow.columns.parsed import Cells, Parsed, Sample
from tftflow.columns.read_spec import Dialect, InputFile, Part, ReadSpec
from tftflow.formats import streams
from tftflow.formats.base import Expected, InputFormat
from tftflow.formats.csv import ranges, text
from tftflow.formats.jsonl import documents
from tftflow.formats.jsonl.parser import Lines, Parser

_PLAIN_LINES = Dialect(quote=None, header=False)
# Comments and Markdown's fences are bad rows, but must not make CSV of the file.
_START = re.compile(r'\s*(\{\}\s*|(#|//|```)[^\n]*+\s*+)*\{[ \t]*"(\\.|[^"\\\n])*"[ \t]*:')
_LEAST_WINDOW_BYTES = 512 << 10


class JsonLinesInput(InputFormat):
    name, title, row_noun = "jsonl", "JSON Lines", "line"
    has_loose_strings = is_slow = True
    cut = staticmethod(ranges.cut)

    def recognizes(self, path: str, head: streams.Head) -> bool:
        return bool(_START.match(start := start_of(head)) or documents.START.match(start))

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        parsers = {file: Parser(file.path, texts=expected.texts) for file in shares}
        parsed = streams.for_each_file(lambda file: list(_sample_file(file, shares[file], parsers[file])), shares)
        unread = {name: kind for parser in parsers.values() for name, kind in parser.unreadable.items()}
        groups = [
            Cells({name: array for name, array in group.arrays.items() if name not in unread}, group.rows, number)
            for number, file in enumerate(shares)
            for one in parsed[file]
            for group in one.groups
        ]
        broken = [row for some in parsed.values() for one in some for row in one.broken]
        lists = tuple(sorted({name for parser in parsers.values() for name in parser.record_lists}))
        sample = Sample(self, groups, list(shares), broken=broken, unread=tuple(unread), unreadable=unread)
        digits = defaultdict(set)
        for name, number in (pair for parser in parsers.values() for pair in parser.digits):
            digits[name].add(number)
        return replace(_without_parents(sample), record_lists=lists, digits=digits)

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        # A line of JSON is mostly keys, so a batch of as many rows as CSV's takes more bytes.
        texts = {column.name for column in read_spec.columns if column.type == "string"}
        return map(
            Parser(part.file.path, frozenset(read_spec.names), texts).parse, _lines(part, 4 * limits.BATCH_BYTES)
        )

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> ranges.LineRange | None:
        is_document = documents.START.match(start_of(streams.read_head(file.path)))
        return None if is_document else ranges.survey_range(file, _PLAIN_LINES, start, end)


def _encoding(head: streams.Head) -> str:
    return json.detect_encoding(head.data).removesuffix("-sig")


def start_of(head: streams.Head) -> str:
    return head.data.decode(_encoding(head), "replace").lstrip("\ufeff")


def has_several_rows(head: streams.Head) -> bool:
    start = start_of(head)
    return bool(documents.START.match(start) or (_START.match(start) and re.search(r"\}\s*\n\{", start)))


def _without_parents(sample: Sample) -> Sample:
    """A key that is null or [] in some rows and holds records in others is no column beside its fields."""
    parents = {name[:end] for name in sample.names for end, letter in enumerate(name) if letter == "."}
    empty = {name for name in parents.intersection(sample.names) if not any(map(has_values, sample.arrays(name)))}
    groups = [replace(one, arrays={k: v for k, v in one.arrays.items() if k not in empty}) for one in sample.groups]
    return replace(sample, groups=groups, unread=(*sample.unread, *sorted(empty)))


def _lines(part: Part, size: int) -> Iterator[Lines]:
    path, first = part.file.path, part.first_line
    head, stored = streams.read_head(path), streams.read_pieces(path, size, part.start, part.end)
    encoding = _encoding(head)
    if documents.START.match(start_of(head)):
        documents.check_size(path, part.file.size)
        document = documents.whole_text(text.as_utf8(stored, path, encoding), path)
        pieces = documents.as_lines(document, path, size)
    else:
        pieces = text.utf8_lines(stored, path, encoding, at_start=True)
    for piece in pieces:
        yield (lines := Lines.of(piece, first))
        first += len(lines)


def _sample_file(file: InputFile, share: int, parser: Parser) -> Iterator[Parsed]:
    head = streams.read_head(file.path)
    windows: Sequence[tuple[int, int]] = ()
    if _encoding(head) == "utf-8" and not documents.START.match(start_of(head)):
        windows = streams.sample_windows(file, share, max(2, share // _LEAST_WINDOW_BYTES))
    share //= len(windows) + 1
    for lines in _lines(Part(file), min(share + 1, limits.BATCH_BYTES)):
        yield parser.parse(lines)
        if (share := share - len(lines.data)) < 0:
            break
    for start, end in windows:
        data = text.inner_lines(b"".join(streams.read_pieces(file.path, end - start, start, end)), end == file.size)
        yield replace(parser.parse(Lines.of(data, 1)), broken=[])  # their line numbers are not known
