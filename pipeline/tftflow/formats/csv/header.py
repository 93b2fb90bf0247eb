"""The top of one CSV file: its column names, and where its rows start."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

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
    compressed: bool
    names: tuple[str, ...]  # none when the file has no lines
    first_line: int  # of the rows
    unnamed: tuple[str, ...] = ()  # the names that stand in for empty ones
    spelled: tuple[str, ...] = ()  # the header's cells as they are
    lacks_first_name: bool = False  # the line has no cell for the row names


def read_header(path: str, dialect: Dialect) -> Header:
    head, encoding = streams.read_head(path), dialect.encoding
    if not dialect.header:
        return Header(head.compressed, dialect.column_names or (), dialect.skip_rows + 1)
    with contextlib.closing(streams.read_pieces(path, _PIECE_BYTES)) as stored:
        lines = text.utf8_lines(stored, path, encoding, at_start=True)
        found = read_records(text.skip_lines(lines, dialect.skip_rows), dialect, path, dialect.skip_rows + 1)
        top = list(itertools.islice(_each(found), dialect.header_rows))
    if not top:
        return Header(head.compressed, (), dialect.skip_rows + 1)
    records, (last, index) = top[0][0], top[-1]
    where = f"{path}, line {records.lines[0]}"
    check_width(records.raw(0).count(dialect.delimiter.encode()) + 1, where)
    if records.flawed[0] and (records.spans[0] > 1 or (records.unclosed and len(records) == 1)):
        raise TftflowError(
            f"{where}: a quote in the header is not closed. Close it, or set input.csv.quote to none.",
            ("input", "csv", "quote"),
        )
    try:
        spelled = tuple(cell.decode() for cell in records.cells(0))
    except UnicodeDecodeError:
        raise TftflowError(f"{where} is not {encoding} text. Set input.csv.encoding.", text.ENCODING_KEY) from None
    names, unnamed = unique_names(formulas.unescaped_names(spelled) if dialect.has_escaped_formulas else spelled)
    first_line = int(last.lines[index] + last.spans[index])
    if dialect.column_names is None:
        return Header(head.compressed, names, first_line, unnamed, spelled)
    if len(dialect.column_names) != len(names):
        raise TftflowError(
            f"{where} has {len(names)} cells, and input.csv.column_names has {len(dialect.column_names)} names. "
            "Give one name for each column.",
            ("input", "csv", "column_names"),
        )
    if set(dialect.column_names) != set(names):  # the same names in another order are still matched by name
        names = dialect.column_names
    return Header(head.compressed, names, first_line, (), spelled)


def with_row_names(header: Header, path: str, dialect: Dialect, *, expected: bool) -> Header:
    """The header with a name in front for the row names, if the rows have one cell more. pandas and R read it so.

    Unless such a column is ``expected`` from the fit or another file, its cells must tell the rows apart, and the extra
    cell must be more than a trailing delimiter.
    """
    if dialect.column_names or not header.names or ROW_NAMES in header.names:
        return header
    with contextlib.closing(streams.read_pieces(path, _PIECE_BYTES)) as stored:
        lines = text.skip_lines(text.utf8_lines(stored, path, dialect.encoding, at_start=True), header.first_line - 1)
        top = list(itertools.islice(_each(read_records(lines, dialect, path, header.first_line)), _TOP_ROWS))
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


def _each(found: Iterable[Records]) -> Iterator[tuple[Records, int]]:
    return ((records, index) for records in found for index in range(len(records)))


def check_width(width: int, where: str) -> None:
    if width > limits.MAX_COLUMNS:
        raise TftflowError(
            f"{where} has more than {limits.MAX_COLUMNS:,} columns, which is the limit. "
            "Store wide vectors as one column of lists."
        )


def unique_names(cells: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A name for each cell (``column_3`` for an empty third, ``a_2`` for a second ``a``), and those made for empty."""
    trimmed = [cell.lstrip("\ufeff").strip() for cell in cells]
    taken = set(trimmed)
    names: dict[str, bool] = {}
    counts: dict[str, int] = {}
    for position, cell in enumerate(trimmed, 1):
        name = stem = cell or f"column_{position}"
        while name in names or (name != cell and name in taken):
            counts[stem] = counts.get(stem, 1) + 1
            name = f"{stem}_{counts[stem]}"
        names[name] = not cell
    return tuple(names), tuple(name for name, was_empty in names.items() if was_empty)
