"""Cutting one plain CSV file into parts, exactly.

A range cannot tell by itself whether it starts inside a quoted cell. So each is surveyed for both cases, in parallel,
and one cheap walk over the results picks the true case of each.
"""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tftflow.columns import limits
from tftflow.columns.read_spec import Dialect, InputFile, Part
from tftflow.formats import streams
from tftflow.formats.csv import text
from tftflow.formats.csv.header import read_header
from tftflow.formats.csv.records import find_quotes

_PEEK_BYTES = 16 << 10


@dataclass(frozen=True)
class LineRange:
    """Describes the lines that start within one range, below the header."""

    start: int
    header_lines: int
    lines: int
    ends_inside: tuple[bool, bool]  # when it starts outside a quote, and inside one
    resumes: tuple[int, int] | None  # when it starts inside: where the next record starts, and the lines before that


def survey_range(file: InputFile, dialect: Dialect, start: int, end: int) -> LineRange | None:
    """Counts the lines of a range of bytes and follows its quotes. Returns None for a file that cannot be cut."""
    header = read_header(file.path, dialect)
    if header.compressed or not text.can_be_split(dialect.encoding):
        return None
    body_start = _after_lines(file, 0, header.first_line - 1)
    if not body_start and next(streams.read_pieces(file.path, 3), b"") == codecs.BOM_UTF8:
        body_start = len(codecs.BOM_UTF8)
    start = max(body_start, _next_line_start(file, start))
    end = max(body_start, _next_line_start(file, end))

    # These say whether we are inside a quote now, had the range started outside one, and had it started inside.
    from_outside, from_inside = False, True
    lines = 0
    position = start
    resumes = None
    for piece in text.whole_lines(streams.read_pieces(file.path, limits.BATCH_BYTES, start, end), file.path):
        quotes = {state: find_quotes(piece, dialect, inside=state) for state in {from_outside, from_inside}}
        if resumes is None and not quotes[from_inside].inside.all():
            ends = text.line_ends(piece)
            ends_record = ~quotes[from_inside].covers(ends)
            if ends_record.any():
                first = int(ends_record.argmax())
                resumes = (position + int(ends[first]), lines + first + 1)
        from_outside = bool(quotes[from_outside].inside[-1])
        from_inside = bool(quotes[from_inside].inside[-1])
        lines += text.count_lines(piece)
        position += len(piece)
    return LineRange(start, header.first_line - 1, lines, (from_outside, from_inside), resumes)


def _next_line_start(file: InputFile, position: int) -> int:
    """Returns the first position at which a line starts, from this one on."""
    return _after_lines(file, position - 1, 1) if position else 0


def _after_lines(file: InputFile, position: int, count: int) -> int:
    """Returns the position after the next ``count`` line ends."""
    for piece in text.whole_lines(streams.read_pieces(file.path, _PEEK_BYTES, position, file.size), file.path):
        ends = text.line_ends(piece)
        if len(ends) >= count:
            return position + (int(ends[count - 1]) if count else 0)
        position += len(piece)
        count -= len(ends)
    return file.size


def cut(file: InputFile, surveys: Sequence[LineRange]) -> list[Part]:
    """Returns the file's parts from the surveys of all its ranges. Each starts at a range's first whole record."""
    first_lines: dict[int, int] = {}  # by the position of a part's first record
    is_inside = False
    line = surveys[0].header_lines + 1
    for survey in surveys:
        first_record = survey.resumes if is_inside else (survey.start, 0)
        if first_record:
            position, lines_before = first_record
            first_lines.setdefault(position, line + lines_before)
        from_outside, from_inside = survey.ends_inside
        is_inside = from_inside if is_inside else from_outside
        line += survey.lines
    starts = [start for start in first_lines if start < file.size]
    return [Part(file, start, end, first_lines[start]) for start, end in itertools.pairwise([*starts, file.size])]
