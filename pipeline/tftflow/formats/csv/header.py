"""The top of one CSV file: its column names, and where its rows start."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

from tftflow.columns import limits
from tftflow.columns.read_spec import Dialect
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.csv import formulas, text
from tftflow.formats.csv.records import Records, read_records

ROW_NAMES = "column_1"  # as `unique_names` calls a first column that has no name

_PIECE_BYTES = 16 << 10
_TOP_ROWS = 100


@dataclass(frozen=True)
class Header:
    """Holds a file's column names, and the line at which its rows start."""

    names: tuple[str, ...]  # none when the file has no lines
    first_line: int  # of the rows
    _: KW_ONLY
    compressed: bool
    unnamed: tuple[str, ...] = ()  # the names that stand in for empty ones
    spelled: tuple[str, ...] = ()  # the header's cells as they are
    lacks_first_name: bool = False  # the line has no cell for the row names


def read_header(path: str, dialect: Dialect) -> Header:
    """Reads a file's header. The dialect's ``column_names``, if it has any, take the place of the file's own."""
    compressed = streams.read_head(path).compressed
    if not dialect.header:
        return Header(dialect.column_names or (), dialect.skip_rows + 1, compressed=compressed)
    top = _first_records(path, dialect, dialect.skip_rows + 1, dialect.header_rows)
    if not top:
        return Header((), dialect.skip_rows + 1, compressed=compressed)
    records, _ = top[0]
    where = f"{path}, line {records.lines[0]}"
    spelled = _header_cells(records, where)
    names, unnamed = unique_names(formulas.unescaped_names(spelled) if dialect.has_escaped_formulas else spelled)
    if dialect.column_names is not None:
        names = _renamed(names, dialect.column_names, where)
        unnamed = ()
    last, index = top[-1]
    first_line = int(last.lines[index] + last.spans[index])
    return Header(names, first_line, compressed=compressed, unnamed=unnamed, spelled=spelled)


def _header_cells(records: Records, where: str) -> tuple[str, ...]:
    """Returns the cells of the first record as text, and refuses a record that cannot be a header."""
    dialect = records.dialect
    check_width(records.raw(0).count(dialect.delimiter.encode()) + 1, where)
    if records.has_open_quote(0):
        raise TftflowError(
            f"{where}: a quote in the header is not closed. Close it, or set input.csv.quote to none.",
            ("input", "csv", "quote"),
        )
    try:
        return tuple(cell.decode() for cell in records.cells(0))
    except UnicodeDecodeError:
        message = f"{where} is not {dialect.encoding} text. Set input.csv.encoding."
        raise TftflowError(message, text.ENCODING_KEY) from None


def _renamed(names: tuple[str, ...], column_names: tuple[str, ...], where: str) -> tuple[str, ...]:
    """Returns the user's names for a header's. The same names in another order are still matched by name."""
    if len(column_names) != len(names):
        raise TftflowError(
            f"{where} has {len(names)} cells, and input.csv.column_names has {len(column_names)} names. "
            "Give one name for each column.",
            ("input", "csv", "column_names"),
        )
    return names if set(column_names) == set(names) else column_names


def with_row_names(header: Header, path: str, dialect: Dialect, *, expected: bool) -> Header:
    """Adds a first name for the row names if the rows have one cell more, which is how pandas and R read it.

    Unless such a column is ``expected`` from the fit or another file, its cells must tell the rows apart, and the extra
    cell must be more than a trailing delimiter.
    """
    if dialect.column_names or not header.names or ROW_NAMES in header.names:
        return header
    top = _first_records(path, dialect, header.first_line, _TOP_ROWS)
    longer = [records.cells(index) for records, index in top if records.widths[index] == len(header.names) + 1]
    if expected:
        has_row_names = len(longer) > len(top) / 2
    else:
        are_distinct = len({cells[0] for cells in longer}) == len(top) > 1
        # Below a single name, 1,5 is likelier a number with a decimal comma.
        has_row_names = are_distinct and len(header.names) > 1 and any(cells[-1].strip() for cells in longer)
    if not has_row_names:
        return header
    return replace(header, names=(ROW_NAMES, *header.names), spelled=("", *header.spelled), lacks_first_name=True)


def _first_records(path: str, dialect: Dialect, first_line: int, count: int) -> list[tuple[Records, int]]:
    """Returns up to ``count`` records from a line on, each as its batch and its index there."""
    with contextlib.closing(streams.read_pieces(path, _PIECE_BYTES)) as stored:
        lines = text.skip_lines(text.utf8_lines(stored, path, dialect.encoding, at_start=True), first_line - 1)
        batches = read_records(lines, dialect, path, first_line)
        return list(itertools.islice(((records, index) for records in batches for index in range(len(records))), count))


def check_width(width: int, where: str) -> None:
    """Refuses more columns than the limit."""
    if width > limits.MAX_COLUMNS:
        raise TftflowError(
            f"{where} has more than {limits.MAX_COLUMNS:,} columns, which is the limit. "
            "Store wide vectors as one column of lists."
        )


def unique_names(cells: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns a name for each cell, and those of the names that stand in for empty cells.

    An empty third cell is called ``column_3``, and a second ``a`` is called ``a_2``.
    """
    trimmed = [cell.lstrip("\ufeff").strip() for cell in cells]
    taken = set(trimmed)
    names: dict[str, bool] = {}  # with whether the cell was empty
    counts: dict[str, int] = {}
    for position, cell in enumerate(trimmed, 1):
        name = stem = cell or f"column_{position}"
        while name in names or (name != cell and name in taken):
            counts[stem] = counts.get(stem, 1) + 1
            name = f"{stem}_{counts[stem]}"
        names[name] = not cell
    return tuple(names), tuple(name for name, was_empty in names.items() if was_empty)
