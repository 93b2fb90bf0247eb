"""JSON Lines as an input, and a document that is one array of objects."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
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
    """Reads one JSON object a line, or a JSON array of objects."""

    name = "jsonl"
    title = "JSON Lines"
    row_noun = "line"
    has_loose_strings = True
    is_slow = True
    cut = staticmethod(ranges.cut)

    def recognizes(self, path: str, head: streams.Head) -> bool:
        start = start_of(head)
        return bool(_START.match(start) or documents.START.match(start))

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        parsers = {file: Parser(file.path, texts=expected.texts) for file in shares}
        batches = streams.for_each_file(lambda file: list(_sample_file(file, shares[file], parsers[file])), shares)
        unreadable: dict[str, object] = {}
        record_lists: set[str] = set()
        digits = defaultdict(set)
        for parser in parsers.values():
            unreadable |= parser.unreadable
            record_lists |= parser.record_lists
            for name, number in parser.digits:
                digits[name].add(number)
        groups = []
        bad_rows = []
        for index, file in enumerate(shares):
            for batch in batches[file]:
                groups += [replace(_without_columns(group, unreadable), file=index) for group in batch.groups]
                bad_rows += batch.broken
        sample = Sample(
            self,
            groups,
            list(shares),
            broken=bad_rows,
            unread=tuple(unreadable),
            unreadable=unreadable,
            record_lists=tuple(sorted(record_lists)),
            digits=digits,
        )
        return _without_parents(sample)

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        texts = {column.name for column in read_spec.columns if column.type == "string"}
        parser = Parser(part.file.path, frozenset(read_spec.names), texts)
        # A line of JSON is mostly keys, so a batch of as many rows as CSV's takes more bytes.
        return map(parser.parse, _lines(part, 4 * limits.BATCH_BYTES))

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> ranges.LineRange | None:
        is_document = documents.START.match(start_of(streams.read_head(file.path)))
        return None if is_document else ranges.survey_range(file, _PLAIN_LINES, start, end)


def _encoding(head: streams.Head) -> str:
    return json.detect_encoding(head.data).removesuffix("-sig")


def start_of(head: streams.Head) -> str:
    """Returns a file's first bytes as text, in whichever Unicode encoding they have."""
    return head.data.decode(_encoding(head), "replace").lstrip("\ufeff")


def has_several_rows(head: streams.Head) -> bool:
    """Tells whether a file is an array or has several lines of objects, unlike one that holds settings."""
    start = start_of(head)
    return bool(documents.START.match(start) or (_START.match(start) and re.search(r"\}\s*\n\{", start)))


def _without_columns(cells: Cells, names: Container[str]) -> Cells:
    return replace(cells, arrays={name: array for name, array in cells.arrays.items() if name not in names})


def _without_parents(sample: Sample) -> Sample:
    """Leaves out a key that is null or [] in some rows and holds records in others. Its fields are the columns."""
    parents = {name[:end] for name in sample.names for end, letter in enumerate(name) if letter == "."}
    empty = {name for name in parents.intersection(sample.names) if not any(map(has_values, sample.arrays(name)))}
    groups = [_without_columns(group, empty) for group in sample.groups]
    return replace(sample, groups=groups, unread=(*sample.unread, *sorted(empty)))


def _lines(part: Part, size: int) -> Iterator[Lines]:
    """Yields a part's lines, about ``size`` bytes at a time. An array gives a line for each element."""
    path = part.file.path
    head = streams.read_head(path)
    stored = streams.read_pieces(path, size, part.start, part.end)
    encoding = _encoding(head)
    if documents.START.match(start_of(head)):
        documents.check_size(path, part.file.size)
        document = documents.whole_text(text.as_utf8(stored, path, encoding), path)
        pieces = documents.as_lines(document, path, size)
    else:
        pieces = text.utf8_lines(stored, path, encoding, at_start=True)
    first = part.first_line
    for piece in pieces:
        lines = Lines.of(piece, first)
        yield lines
        first += len(lines)


def _sample_file(file: InputFile, share: int, parser: Parser) -> Iterator[Parsed]:
    """Parses about ``share`` bytes, from the file's head and, if it is large and plain, from windows further in."""
    head = streams.read_head(file.path)
    windows: Sequence[tuple[int, int]] = ()
    if _encoding(head) == "utf-8" and not documents.START.match(start_of(head)):
        windows = streams.sample_windows(file, share, max(2, share // _LEAST_WINDOW_BYTES))
    share //= len(windows) + 1
    for lines in _lines(Part(file), min(share + 1, limits.BATCH_BYTES)):
        yield parser.parse(lines)
        share -= len(lines.data)
        if share < 0:
            break
    for start, end in windows:
        stored = b"".join(streams.read_pieces(file.path, end - start, start, end))
        data = text.inner_lines(stored, at_end=end == file.size)
        yield replace(parser.parse(Lines.of(data, 1)), broken=[])  # Their line numbers are not known.
