"""Parses small files that are plainly alike as one, since each batch costs some Python for every column.

Whatever could make a file mean something else on its own sends it the usual way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tftflow.columns import buffers, limits, shaping
from tftflow.columns.parsed import Parsed
from tftflow.columns.read_spec import Dialect, InputFile, Part, ReadSpec
from tftflow.formats import streams
from tftflow.formats.csv import formulas, layouts, text, totals
from tftflow.formats.csv.header import ROW_NAMES, read_header
from tftflow.formats.csv.parser import Parser
from tftflow.formats.csv.records import Records, cut_records

_MOST_BYTES = 128 << 10

Batches = Iterator[tuple[Parsed, Sequence[InputFile]]]  # each with the files that its rows come from


class SmallFiles:
    """Collects consecutive small files with the same header and split, and keeps the order of all parts."""

    def __init__(self, read_spec: ReadSpec, read_alone: Callable[[Part], Batches]) -> None:
        self._read_spec = read_spec
        self._read_alone = read_alone
        self._parsers: dict[bytes, Parser | None] = {}  # by the header's line; None if such files are read alone
        self._waiting: list[tuple[InputFile, bytes]] = []  # each with its body, which is what follows the header
        self._waiting_bytes = 0
        self._header = b""
        self._split: str | None = None

    def add(self, part: Part) -> Batches:
        """Takes the next part, and yields the batches that need not wait for later ones."""
        header, body = self._header_and_body(part)
        is_alike = header == self._header and part.file.split == self._split
        if not body or not is_alike or self._waiting_bytes > limits.BATCH_BYTES:
            yield from self.flush()
        if not body:
            yield from self._read_alone(part)
            return
        self._waiting.append((part.file, body if body.endswith(b"\n") else body + b"\n"))
        self._waiting_bytes += len(body)
        self._header = header
        self._split = part.file.split

    def flush(self) -> Batches:
        """Yields the rows of the waiting files."""
        files = self._waiting
        self._waiting = []
        self._waiting_bytes = 0
        if files:
            yield from self._together_or_halved(files)

    def _together_or_halved(self, files: Sequence[tuple[InputFile, bytes]]) -> Batches:
        """Parses the files as one or else in halves, until each file that needs it is read alone."""
        parser = self._parsers[self._header]
        if parser and (parsed := self._parsed(parser, files)):
            yield parsed, [file for file, _ in files]
        elif len(files) > 1:
            middle = len(files) // 2
            yield from self._together_or_halved(files[:middle])
            yield from self._together_or_halved(files[middle:])
        else:
            [(file, _)] = files
            yield from self._read_alone(Part(file))

    def _header_and_body(self, part: Part) -> tuple[bytes, bytes]:
        """Returns a file's first line and the rest. The rest is empty unless the file may join others."""
        file = part.file
        spec = self._read_spec
        is_special = file.dialect or spec.partitions or spec.run.untyped or spec.run.csv_settings.total_row
        if is_special or part.end is not None or file.size > _MOST_BYTES or formulas.are_escaped_in(file.path):
            return b"", b""
        with contextlib.closing(streams.read_pieces(file.path, _MOST_BYTES + 1)) as pieces:
            content = next(pieces, b"")
        header, _, body = content.partition(b"\n")
        if len(content) > _MOST_BYTES or b"\r" in header[:-1] or not (content.isascii() or text.is_utf8(content)):
            return b"", b""
        if header not in self._parsers:
            self._parsers[header] = self._shared_parser(file)
        return header, body if self._parsers[header] else b""

    def _shared_parser(self, file: InputFile) -> Parser | None:
        """Returns a parser for all files with this file's header, or None unless they are standard CSV."""
        spec = self._read_spec
        dialect = layouts.dialect_of(file, spec, [])
        header = read_header(file.path, dialect)
        standard = Dialect()
        is_standard = replace(dialect, encoding_guessed=standard.encoding_guessed) == standard
        has_all_columns = set(spec.needed) <= set(header.names)
        has_plain_header = header.first_line == 2 and len(header.names) > 1 and has_all_columns
        may_have_row_names = ROW_NAMES in (*spec.names, *spec.ignored) and ROW_NAMES not in header.names
        if not (is_standard and self._has_plain_numbers() and has_plain_header) or may_have_row_names:
            return None
        return Parser(file.path, header, dialect, frozenset(spec.names), keeps_empty_rows=spec.schema is not None)

    def _has_plain_numbers(self) -> bool:
        """Tells whether the job spells numbers plainly. If not, 1.125 could mean another number in each file."""
        spec = self._read_spec
        return not spec.mixed and all(cell_format.dates for cell_format in spec.cell_formats.values())

    def _parsed(self, parser: Parser, files: Sequence[tuple[InputFile, bytes]]) -> Parsed | None:
        """Parses the files' bodies as one, or returns None if one of them might be read otherwise on its own."""
        byte_edges = buffers.starts(np.array([len(body) for _, body in files]))
        records = cut_records(b"".join(body for _, body in files), parser.dialect)
        row_edges = np.searchsorted(records.starts, byte_edges)
        rows_per_file = np.diff(row_edges)
        each_starts_with_record = rows_per_file.all() and (records.starts[row_edges[:-1]] == byte_edges[:-1]).all()
        if not each_starts_with_record or records.flawed.any() or _may_be_padded(records):
            return None
        parsed = parser.parse(records)
        if len(parsed.lines) < len(records):
            return None
        if self._read_spec.run.csv_settings.total_row is None and totals.may_hold_total(parsed, row_edges):
            return None
        if self._has_faults(parsed):  # A file may spell its numbers or dates its own way.
            return None
        file_indices = np.repeat(np.arange(len(files)), rows_per_file)
        lines_into_body = parsed.lines - parsed.lines[row_edges[:-1]][file_indices]
        return replace(parsed, lines=parser.header.first_line + lines_into_body, file_indices=file_indices)

    def _has_faults(self, parsed: Parsed) -> bool:
        """Tells whether a cell does not fit its column's type."""
        typed = [target for target in shaping.targets_of(self._read_spec) if target.column.type != "string"]
        return bool(shaping.convert_groups(parsed.groups, typed)[1])


def _may_be_padded(records: Records) -> bool:
    """Tells whether a space follows any delimiter."""
    return bool((np.frombuffer(records.data, np.uint8)[records.delimiters + 1] == ord(" ")).any())
