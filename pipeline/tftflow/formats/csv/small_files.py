"""Small files that are plainly alike, parsed as one: each batch costs some Python for every column, however short.

Whatever could make a file mean something else on its own sends it the usual way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tftflow.columns import buffers, limits, shaping
from tftflow.columns.parsed import Parsed
from tftflow.columns.read_spec import Dialect, InputFile, Part, ReadSpec
from tftflow.formats import streams
from tftflow.formats.csv import formulas, text, totals
from tftflow.formats.csv.header import ROW_NAMES, read_header
from tftflow.formats.csv.parser import Parser
from tftflow.formats.csv.records import cut_records

_MOST_BYTES = 128 << 10

Read = Callable[[Part], Iterator[tuple[Parsed, Sequence[InputFile]]]]


@dataclass
class SmallFiles:
    read_spec: ReadSpec
    dialect_of: Callable[[InputFile], Dialect]
    alone: Read
    _parsers: dict[bytes, Parser | None] = field(default_factory=dict)  # by the header's line
    _held: list[tuple[InputFile, bytes]] = field(default_factory=list)  # with what is below the header
    _key: tuple[bytes, str | None] = (b"", None)
    _size: int = 0

    def add(self, part: Part) -> Iterator[tuple[Parsed, Sequence[InputFile]]]:
        header, body = self._content(part)
        if (header, part.file.split) != self._key or self._size > limits.BATCH_BYTES:
            yield from self.flush()
        if not body:
            yield from self.flush()
            yield from self.alone(part)
            return
        self._held.append((part.file, body if body.endswith(b"\n") else body + b"\n"))
        self._key, self._size = (header, part.file.split), self._size + len(body)

    def flush(self) -> Iterator[tuple[Parsed, Sequence[InputFile]]]:
        pending, self._held, self._size = [self._held] * bool(self._held), [], 0
        while pending:
            some = pending.pop()
            if (parser := self._parsers[self._key[0]]) and (parsed := self._parsed(parser, some)):
                yield parsed, [file for file, _ in some]
            elif some[1:]:
                pending += [some[len(some) // 2 :], some[: len(some) // 2]]
            else:
                yield from self.alone(Part(some[0][0]))

    def _content(self, part: Part) -> tuple[bytes, bytes]:
        """No body, unless the file may join others."""
        file, spec = part.file, self.read_spec
        is_special = file.dialect or spec.partitions or spec.run.untyped or spec.run.csv_settings.total_row
        if is_special or part.end is not None or file.size > _MOST_BYTES or formulas.are_escaped_in(file.path):
            return b"", b""
        content = next(pieces := streams.read_pieces(file.path, _MOST_BYTES + 1), b"")
        pieces.close()
        header, _, body = content.partition(b"\n")
        if len(content) > _MOST_BYTES or b"\r" in header[:-1] or not (content.isascii() or text.is_utf8(content)):
            return b"", b""
        if header not in self._parsers:
            self._parsers[header] = self._parser(file)
        return header, body if self._parsers[header] else b""

    def _parser(self, file: InputFile) -> Parser | None:
        dialect = self.dialect_of(file)
        header, plain = read_header(file.path, dialect), Dialect()
        is_plain = replace(dialect, encoding_guessed=plain.encoding_guessed) == plain and self._has_plain_numbers()
        has_all_columns = set(self.read_spec.needed) <= set(header.names)
        may_have_row_names = ROW_NAMES in (*self.read_spec.names, *self.read_spec.ignored)
        if not (is_plain and header.first_line == 2 and len(header.names) > 1 and has_all_columns):
            return None
        if may_have_row_names and ROW_NAMES not in header.names:
            return None
        return Parser(file.path, header, dialect, frozenset(self.read_spec.names), self.read_spec.schema is not None)

    def _has_plain_numbers(self) -> bool:
        """Else 1.125 could be read without a fault, and yet mean another number in a file of its own."""
        return not self.read_spec.mixed and all(one.dates for one in self.read_spec.cell_formats.values())

    def _parsed(self, parser: Parser, files: Sequence[tuple[InputFile, bytes]]) -> Parsed | None:
        edges = buffers.starts(np.array([len(body) for _, body in files]))
        records = cut_records(b"".join(body for _, body in files), parser.dialect)
        firsts = np.searchsorted(records.starts, edges)
        if not np.diff(firsts).all() or (records.starts[firsts[:-1]] != edges[:-1]).any() or records.flawed.any():
            return None
        if (np.frombuffer(records.data, np.uint8)[records.delimiters + 1] == ord(" ")).any():  # it may be padded
            return None
        parsed = parser.parse(records)
        if len(parsed.lines) < len(records) or (
            self.read_spec.run.csv_settings.total_row is None and totals.may_hold_total(parsed, firsts)
        ):
            return None
        typed = [one for one in shaping.targets_of(self.read_spec) if one.column.type != "string"]
        if shaping.convert_groups(parsed.groups, typed)[1]:  # a file may spell its numbers or dates its own way
            return None
        owners = np.repeat(np.arange(len(files)), np.diff(firsts))
        return replace(parsed, lines=parsed.lines - parsed.lines[firsts[:-1]][owners] + 2, owners=owners)
