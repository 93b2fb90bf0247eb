"""Turns CSV records into columns of text, and into bad rows where they cannot be cut into the header's cells."""

from __future__ import annotations

import codecs
import csv
import functools
import itertools
from collections.abc import Collection, Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tftflow.columns import buffers, limits
from tftflow.columns.parsed import BadRow, Cells, Parsed
from tftflow.columns.read_spec import Dialect, Part
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.csv import formulas, text
from tftflow.formats.csv.header import Header
from tftflow.formats.csv.records import Records, cut_records, read_records

_ARROW_BLOCK_BYTES = 512 << 10  # Arrow walks a block once for each column, so it should fit the CPU's cache
_MANY_COLUMNS = 200  # Beyond this, the work for each column of a block counts.
_FEW_COLUMNS = 2  # With so few, a row of empty cells is likelier data than a spreadsheet's padding.


def part_records(part: Part, header: Header, dialect: Dialect, size: int) -> Iterator[Records]:
    """Yields a part's records below the header, about ``size`` bytes at a time."""
    path = part.file.path
    is_whole_file = part.end is None
    stored = streams.read_pieces(path, size, part.start, part.end)
    lines = text.utf8_lines(stored, path, dialect.encoding, at_start=is_whole_file)
    if is_whole_file:
        return read_records(text.skip_lines(lines, header.first_line - 1), dialect, path, header.first_line)
    return read_records(lines, dialect, path, part.first_line)


@dataclass(frozen=True)
class Parser:
    """Parses the records of one file."""

    path: str
    header: Header
    dialect: Dialect
    wanted: Collection[str]
    _: KW_ONLY
    keeps_empty_rows: bool = False

    def parse(self, records: Records) -> Parsed:
        """Returns the wanted columns as text, without the bad rows and the rows that are wholly empty."""
        arrays, kept, bad_rows = self._columns(records)
        is_empty = self._empty_rows(records, kept)
        is_header = self._repeated_headers(arrays, len(kept))
        bad_rows += [self._bad_row(records, index, "it repeats the header") for index in kept[is_header].tolist()]
        is_data = ~(is_empty | is_header)
        if not is_data.all():
            arrays = {name: array.filter(pa.array(is_data)) for name, array in arrays.items()}
            kept = kept[is_data]
        arrays = {name: self._finished(name, array) for name, array in arrays.items()}

        def raw(row: int) -> str:
            return _readable(records.raw(kept[row]))

        unread = tuple(name for name in self.header.names if name not in arrays and name not in self.header.unnamed)
        groups = [Cells(arrays, len(kept))]
        return Parsed(groups, records.lines[kept], raw, broken=bad_rows, empty=int(is_empty.sum()), unread=unread)

    def _columns(self, records: Records) -> tuple[dict[str, pa.Array], np.ndarray, list[BadRow]]:
        """Returns the wanted columns, the indices of the records that are in them, and the others as bad rows."""
        kept = np.arange(len(records))
        bad_rows: list[BadRow] = []
        table = None if self._needs_cleaning(records) else self._try_table(records)
        if table is None:
            data, kept, bad_rows = self._cleaned(records)
            table = self._table(data, block_size=len(data) + 1)
        if table.num_rows != len(kept):
            raise TftflowError(f"{self.path}: the quoting after line {records.lines[0]:,} cannot be read. Check it.")
        columns = zip(self._read_names, table.columns, strict=False)
        return {name: column.combine_chunks() for name, column in columns}, kept, bad_rows

    def _finished(self, name: str, cells: pa.Array) -> pa.Array:
        """Returns a column with its formulas unescaped, and as lists if it is multivalent."""
        if self.dialect.has_escaped_formulas:
            cells = formulas.unescaped(cells)
        if name in self.dialect.multivalent_columns:
            cells = split_values(cells, self.dialect.secondary_delimiter or "")
        return cells

    @functools.cached_property
    def _read_names(self) -> list[str]:
        return [name for name in self.header.names if name in self.wanted]

    def _needs_cleaning(self, records: Records) -> bool:
        """Tells whether Arrow would read some of the records otherwise than we do, and not fail."""
        return bool(records.flawed.any()) or any(byte in records.data for byte in self._odd_bytes)

    @property
    def _odd_bytes(self) -> bytes:
        """Returns the bytes that Arrow would take for plain text, and we do not."""
        return b"\0" + (self.dialect.escape or "").encode()

    def _try_table(self, records: Records) -> pa.Table | None:
        """Returns the records as Arrow reads them, or None if it refuses or miscounts them."""
        data = _unpadded(records) if self.dialect.padded else records.data
        # Arrow loses the LF of a quoted CR LF that straddles two of its blocks, so such data is one block.
        block_size = len(data) + 1
        if records.spans.max() == 1 and len(self._read_names) <= _MANY_COLUMNS:
            block_size = max(_ARROW_BLOCK_BYTES, 2 * int((records.stops - records.starts).max()))
        try:
            table = self._table(data, block_size)
        except pa.ArrowInvalid:
            return None
        return table if table.num_rows == len(records) else None

    def _table(self, data: bytes, block_size: int) -> pa.Table:
        if not data or data.startswith(codecs.BOM_UTF8):  # Arrow refuses the one and drops the other.
            data = b"\n" + data
            block_size += 1
        read = pyarrow.csv.ReadOptions(column_names=self._positions, use_threads=False, block_size=block_size)
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote or False,
            newlines_in_values=block_size > len(data),
        )
        return pyarrow.csv.read_csv(pa.py_buffer(data), read, parse, self._as_text)

    @functools.cached_property
    def _positions(self) -> list[str]:
        """Returns the names by which Arrow knows the columns."""
        return [str(position) for position in range(len(self.header.names))]

    @functools.cached_property
    def _as_text(self) -> pyarrow.csv.ConvertOptions:
        """Returns the options with which Arrow reads only the wanted columns, and those as text."""
        read = [key for key, name in zip(self._positions, self.header.names, strict=True) if name in self.wanted]
        return pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(read, pa.large_string()),
            include_columns=read,
            null_values=[""],
            strings_can_be_null=True,
        )

    def _cleaned(self, records: Records) -> tuple[bytes, np.ndarray, list[BadRow]]:
        """Returns text that Arrow reads as we do, the indices of the records in it, and the others as bad rows."""
        is_odd = records.flawed | (records.widths != len(self.header.names))
        for byte in self._odd_bytes:
            is_odd |= records.holding(np.flatnonzero(np.frombuffer(records.data, np.uint8) == byte))
        edges = zip(records.starts.tolist(), records.stops.tolist(), strict=True)
        raws = [records.data[start:stop] for start, stop in edges]
        if not text.is_utf8(records.data):
            is_odd |= np.array([not text.is_utf8(raw) for raw in raws])
        is_kept = np.ones(len(records), bool)
        bad_rows = []
        for index in np.flatnonzero(is_odd).tolist():
            if records.has_open_quote(index):
                is_kept[index] = False
                bad_rows += self._swallowed_lines(records, index)
            elif reason := self._fault(records, index):
                is_kept[index] = False
                bad_rows.append(self._bad_row(records, index, reason))
            else:
                raws[index] = self._rewritten(records.cells(index))
        data = b"\n".join(itertools.compress(raws, is_kept))
        if self.dialect.padded:
            data = _unpadded(cut_records(data, self.dialect))
        return data, np.flatnonzero(is_kept), bad_rows

    def _swallowed_lines(self, records: Records, index: int) -> list[BadRow]:
        """Returns a bad row for each line that an open quote swallows, so that one bad row cannot hide thousands."""
        raw = records.raw(index)
        first_line = int(records.lines[index])
        setting = "input.csv.escape" if self._has_backslash_escape(raw) else "input.csv.quote"
        reason = f"a quote in the row at line {first_line} is not closed at the end of its cell (see {setting})"
        lines = enumerate(raw.splitlines(), first_line)
        return [BadRow(self.path, number, None, reason, _readable(line)) for number, line in lines if line]

    def _fault(self, records: Records, index: int) -> str | None:
        """Returns why a record is a bad row, or None if it only needs to be rewritten."""
        raw = records.raw(index)
        if b"\0" in raw:
            return "it holds a NUL byte"
        if not text.is_utf8(raw):
            return f"it is not {self.dialect.encoding} text (see input.csv.encoding)"
        if records.flawed[index] and self._has_backslash_escape(raw):
            return "it escapes a quote with a backslash, where CSV doubles the quote (set input.csv.escape to '\\')"
        width = int(records.widths[index])
        if width != len(self.header.names) and not self._has_only_padding(records, index):
            noun = "cell" if width == 1 else "cells"
            return f"it has {width} {noun}, and there are {len(self.header.names)} columns"
        return None

    def _has_backslash_escape(self, raw: bytes) -> bool:
        """Tells whether a backslash stands before a quote, though the dialect has no escape character."""
        return not self.dialect.escape and f"\\{self.dialect.quote}".encode() in raw

    def _has_only_padding(self, records: Records, index: int) -> bool:
        """Tells whether the cells that are too many or too few are empty ones at the end."""
        width, names = int(records.widths[index]), self.header.names
        if width < len(names):
            return all(name in self.header.unnamed for name in names[width:])
        return width <= limits.MAX_COLUMNS and not b"".join(records.cells(index)[len(names) :]).strip()

    def _rewritten(self, cells: list[bytes]) -> bytes:
        """Returns the cells as a record in standard quoting, with as many cells as the header has."""
        width = len(self.header.names)
        cells = (cells + [b""] * width)[:width]
        if self.dialect.quote:
            quote = self.dialect.quote.encode()
            cells = [quote + cell.replace(quote, quote * 2) + quote if cell or width == 1 else cell for cell in cells]
        separator = f"{self.dialect.delimiter} " if self.dialect.padded else self.dialect.delimiter
        return separator.encode().join(cells)

    def _empty_rows(self, records: Records, kept: np.ndarray) -> np.ndarray:
        """Tells which of the kept records have only empty cells, as a spreadsheet writes below its table."""
        is_empty = np.zeros(len(kept), bool)
        if len(self.header.names) > _FEW_COLUMNS and not self.keeps_empty_rows:
            filler = f"{self.dialect.delimiter} {self.dialect.quote or ''}".encode()
            is_short = (records.stops - records.starts)[kept] <= 4 * len(self.header.names)
            starts_empty = np.isin(np.frombuffer(records.data, np.uint8)[records.starts[kept]], list(filler))
            for row in np.flatnonzero(is_short & starts_empty).tolist():
                raw = records.raw(kept[row])
                is_empty[row] = not raw.strip(filler) and not b"".join(records.cells(kept[row])).strip()
        return is_empty

    def _repeated_headers(self, arrays: dict[str, pa.Array], rows: int) -> np.ndarray:
        """Tells which rows repeat the header, as joining files with ``cat`` leaves them. One name is too few."""
        spelled = [pair for pair in zip(self.header.names, self.header.spelled, strict=False) if pair[0] in arrays]
        is_header = np.full(rows, sum(bool(cell) for _, cell in spelled) > 1)
        for name, cell in spelled:
            if not is_header.any():
                break
            same = pc.is_in(arrays[name], pa.array([cell or None, "\ufeff" + cell], pa.large_string()))
            is_header &= buffers.flags(same)
        return is_header

    def _bad_row(self, records: Records, index: int, reason: str) -> BadRow:
        return BadRow(self.path, int(records.lines[index]), None, reason, _readable(records.raw(index)))


def split_values(cells: pa.Array, delimiter: str) -> pa.Array:
    """Splits multivalent cells into lists. tft.coders.CsvCoder writes each as a CSV row of its own, quotes and all."""
    lists = pc.split_pattern(cells, delimiter).cast(pa.large_list(pa.large_string()))
    quoted = pc.fill_null(pc.match_substring(cells, '"'), False)
    if not quoted.true_count:
        return lists
    quoted_lists = pa.array([_split_quoted(cell, delimiter) for cell in cells.filter(quoted).to_pylist()], lists.type)
    order = np.arange(len(cells))
    order[buffers.flags(quoted)] = len(cells) + np.arange(len(quoted_lists))
    return pa.concat_arrays([lists, quoted_lists]).take(order)


def _split_quoted(cell: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([cell], delimiter=delimiter, strict=True))
    except csv.Error:  # Then its quotes are plain text.
        return cell.split(delimiter)


def _unpadded(records: Records) -> bytes:
    """Returns the records' text without the space after each delimiter."""
    array = np.frombuffer(records.data, np.uint8)
    after = records.delimiters[records.delimiters < len(array) - 1] + 1
    return np.delete(array, after[array[after] == ord(" ")]).tobytes()


def _readable(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
