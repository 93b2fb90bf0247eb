"""Where CSV records start and end, found without a loop over the bytes.

Only runs of quotes matter. A run of even length never changes whether we are inside a quoted cell. An odd run at the
start of a cell switches that, and any other odd run leaves us outside: it closes a cell, or is a stray quote.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tftflow.columns import buffers, limits
from tftflow.columns.read_spec import Dialect
from tftflow.errors import TftflowError
from tftflow.formats.csv import text

_LF, _CR, _SPACE = b"\n\r "


@dataclass(frozen=True)
class Quotes:
    """Describes the quoting of some whole lines."""

    runs: np.ndarray  # where each run of quotes starts
    inside: np.ndarray  # before the first run, and after each
    flaws: np.ndarray  # where a quoted cell closes and more text follows

    def covers(self, positions: np.ndarray) -> np.ndarray:
        """Tells which of these positions are inside a quoted cell."""
        return self.inside[np.searchsorted(self.runs, positions)]


def find_quotes(data: bytes, dialect: Dialect, *, inside: bool = False) -> Quotes:
    """Works out the quoting of whole lines. With ``inside``, they start inside a quoted cell."""
    if not dialect.quote or dialect.quote.encode() not in data:
        return Quotes(buffers.NO_ROWS, np.array([inside]), buffers.NO_ROWS)
    if dialect.escape and dialect.escape.encode() in data:
        data = _escapes(dialect).sub(b"__", data)
    # At a position of the data, these views have the byte two before it, the byte before it, and its own.
    two_before = np.frombuffer(b"\n\n" + data + b"\n", np.uint8)
    before = two_before[1:]
    here = two_before[2:]
    runs, stops, is_odd = _runs_of(np.flatnonzero(here == ord(dialect.quote)))
    starts_cell = _is_boundary(before[runs], dialect)
    if dialect.padded:
        starts_cell |= (before[runs] == _SPACE) & (two_before[runs] == ord(dialect.delimiter))
    states = _inside_states(is_odd, starts_cell, inside=inside)
    closes_cell = ~states[1:] & (states[:-1] | starts_cell)
    return Quotes(runs, states, runs[closes_cell & ~_is_boundary(here[stops], dialect)])


def _runs_of(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns where each run of adjacent positions starts and stops, and whether its length is odd."""
    stops = positions + 1
    is_adjacent = positions[1:] == stops[:-1]
    if not is_adjacent.any():
        return positions, stops, np.ones(len(positions), bool)
    starts = positions[np.append(True, ~is_adjacent)]
    stops = stops[np.append(~is_adjacent, True)]
    return starts, stops, ((stops - starts) & 1).astype(bool)


def _inside_states(is_odd: np.ndarray, starts_cell: np.ndarray, *, inside: bool) -> np.ndarray:
    """Tells whether we are inside a quoted cell before the first run of quotes, and after each."""
    states = np.bitwise_xor.accumulate(np.append(inside, is_odd))
    if not (states[1:] & is_odd & ~starts_cell).any():
        return states
    # There are stray quotes, so only the switches count that follow the latest run which leaves us outside.
    switches = np.bitwise_xor.accumulate(np.append([False, inside], is_odd & starts_cell))
    leaves_outside = np.append([False, False], is_odd & ~starts_cell)
    latest_reset = np.maximum.accumulate(np.where(leaves_outside, np.arange(len(switches)), 0))
    return np.asarray((switches ^ switches[latest_reset])[1:])


def _escapes(dialect: Dialect) -> re.Pattern[bytes]:
    """Returns a pattern for an escaped quote or escape character."""
    escape, quote = (re.escape(character or "") for character in (dialect.escape, dialect.quote))
    return re.compile(f"{escape}({escape}|{quote})".encode())


def _is_boundary(characters: np.ndarray, dialect: Dialect) -> np.ndarray:
    """Tells which bytes stand between two cells."""
    return np.asarray((characters == ord(dialect.delimiter)) | (characters == _LF) | (characters == _CR))


@dataclass(frozen=True, kw_only=True)
class Records:
    """Holds whole records. Blank lines are in ``data`` but are no records."""

    data: bytes
    dialect: Dialect
    quotes: Quotes
    starts: np.ndarray
    stops: np.ndarray  # before the line end
    lines: np.ndarray  # the number of the line where each starts
    spans: np.ndarray  # how many lines each has
    next_line: int
    unclosed: bool  # the last one ends inside a quote

    def __len__(self) -> int:
        return len(self.starts)

    def raw(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.stops[index]]

    @functools.cached_property
    def delimiters(self) -> np.ndarray:
        """Returns the positions of the delimiters that are outside quotes."""
        positions = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord(self.dialect.delimiter))
        return positions[~self.quotes.covers(positions)] if len(self.quotes.runs) else positions

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """Returns each record's number of cells."""
        return np.searchsorted(self.delimiters, self.stops) - np.searchsorted(self.delimiters, self.starts) + 1

    @functools.cached_property
    def flawed(self) -> np.ndarray:
        """Tells which records have a quote that does not close at the end of its cell."""
        flawed = self.holding(self.quotes.flaws)
        flawed[-1:] |= self.unclosed
        return flawed

    def has_open_quote(self, index: int) -> bool:
        """Tells whether a record is flawed by a quote that runs past the end of its line."""
        ends_inside = self.unclosed and index == len(self) - 1
        return bool(self.flawed[index] and (self.spans[index] > 1 or ends_inside))

    def holding(self, positions: np.ndarray) -> np.ndarray:
        """Tells which records hold one of these sorted positions."""
        return np.asarray(np.searchsorted(positions, self.stops) > np.searchsorted(positions, self.starts))

    def cells(self, index: int) -> list[bytes]:
        """Returns one record's cells. A cell that is not wholly quoted keeps its quotes."""
        start, stop = int(self.starts[index]), int(self.stops[index])
        low, high = np.searchsorted(self.delimiters, [start, stop])
        cuts = self.delimiters[low:high].tolist()
        cells = [self.data[left + 1 : right] for left, right in zip([start - 1, *cuts], [*cuts, stop], strict=True)]
        if self.dialect.padded:
            cells[1:] = [cell.removeprefix(b" ") for cell in cells[1:]]
        return [_unquoted(cell, self.dialect) for cell in cells] if self.dialect.quote else cells


def _unquoted(cell: bytes, dialect: Dialect) -> bytes:
    quote = (dialect.quote or "").encode()
    if not cell.startswith(quote):
        return cell
    inner = cell.rstrip(b" ")[1:]
    if dialect.escape:  # An escaped quote becomes a doubled one, as standard CSV writes it.
        inner = _escapes(dialect).sub(lambda match: quote * 2 if match[1] == quote else match[1], inner)
    if inner.endswith(quote) and quote not in inner[:-1].replace(quote * 2, b""):
        return inner[:-1].replace(quote * 2, quote)
    return cell


def cut_records(data: bytes, dialect: Dialect, first_line: int = 1, *, final: bool = True) -> Records:
    """Returns the records of whole lines. Unless ``final``, a last record that is still inside a quote is left out."""
    quotes = find_quotes(data, dialect)
    line_ends = text.line_ends(data)
    if data and (not len(line_ends) or line_ends[-1] < len(data)):
        line_ends = np.append(line_ends, len(data))
    unclosed = final and bool(quotes.inside[-1])
    ends_record = ~quotes.covers(line_ends)
    ends_record[-1:] |= unclosed
    last_lines = np.flatnonzero(ends_record)
    edges = np.append(0, line_ends[last_lines])
    line_edges = np.append(0, last_lines + 1)

    starts = edges[:-1]
    stops = _without_line_ends(data, starts, edges[1:])
    is_filled = _are_filled(data, starts, stops, dialect.delimiter)
    return Records(
        data=data[: edges[-1]],
        dialect=dialect,
        quotes=quotes,
        starts=starts[is_filled],
        stops=stops[is_filled],
        lines=(first_line + line_edges[:-1])[is_filled],
        spans=np.diff(line_edges)[is_filled],
        next_line=first_line + int(line_edges[-1]),
        unclosed=unclosed,
    )


def _without_line_ends(data: bytes, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Returns the stops, moved back before each record's LF, CR LF or CR."""
    array = np.frombuffer(data, np.uint8)
    for line_end in (_LF, _CR):
        stops = np.where((stops > starts) & (array[stops - 1] == line_end), stops - 1, stops)
    return stops


def _are_filled(data: bytes, starts: np.ndarray, stops: np.ndarray, delimiter: str) -> np.ndarray:
    """Tells which spans are not blank. Only those that start and end in white space need a closer look."""
    array = np.frombuffer(data, np.uint8)
    is_filled: np.ndarray = stops > starts
    for index in np.flatnonzero(is_filled & (array[starts] <= _SPACE) & (array[stops - 1] <= _SPACE)).tolist():
        is_filled[index] = not _blank(delimiter).fullmatch(data, starts[index], stops[index])
    return is_filled


@functools.cache
def _blank(delimiter: str) -> re.Pattern[bytes]:
    """Returns a pattern for spaces, tabs and the end-of-file character of DOS, but for the delimiter."""
    return re.compile(b"[%s]+" % b" \t\x1a".replace(delimiter.encode(), b""))


def read_records(pieces: Iterable[bytes], dialect: Dialect, path: str, first_line: int) -> Iterator[Records]:
    """Yields the records in pieces of whole lines, about a piece at a time."""
    pending: list[bytes] = []  # the start of a record that is inside a quote
    pending_bytes = 0
    for piece in pieces:
        if pending_bytes > limits.MAX_RECORD_BYTES:
            raise TftflowError(
                f"{path}, line {first_line:,}: a quote is still open after {limits.MAX_RECORD_BYTES >> 20} MiB, the "
                "most that a row may have. Close it or, if quotes are plain text here, set input.csv.quote to none.",
                ("input", "csv", "quote"),
            )
        if pending_bytes > len(piece) and find_quotes(piece, dialect, inside=True).covers(text.line_ends(piece)).all():
            pending.append(piece)  # This spares a long cell from being scanned again for each piece.
            pending_bytes += len(piece)
            continue
        data = b"".join([*pending, piece])
        records = cut_records(data, dialect, first_line, final=False)
        pending_bytes = len(data) - len(records.data)
        first_line = records.next_line
        pending = [data[-pending_bytes:]] if pending_bytes else []
        if len(records):
            yield records
    if pending:
        yield cut_records(b"".join(pending), dialect, first_line)
