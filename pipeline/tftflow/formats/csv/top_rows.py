"""What the first rows of a CSV file are: titles, a header, or data."""

from __future__ import annotations

import enum
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tftflow.columns import spelling

_MOST_TITLE_ROWS = 30
_MOST_COLUMNS = 200  # that are looked at
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ +-]*(?:[eET][-+]?\d[\d.:+Z-]*)?|(?i:true|false)")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[., ]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?-?")
_YEAR = re.compile(r"(18|19|20|21)\d\d")
_MISSING = frozenset(("", *spelling.DEFAULT_NULLS, "inf", "-inf"))


@dataclass(frozen=True)
class Row:
    """Holds a record's trimmed cells, and the line at which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class FirstRow(enum.Enum):
    """Says what a table's first row is."""

    HEADER = enum.auto()
    DATA = enum.auto()
    EITHER = enum.auto()


@dataclass(frozen=True)
class _ValueColumn:
    """Holds a column that has mostly *values* below its first row, which here means numbers, dates or bools."""

    position: int
    top: str
    below: list[str]  # without the missing cells

    @property
    def has_word_on_top(self) -> bool:
        return _is_present(self.top) and not _VALUE.fullmatch(self.top)

    @property
    def has_name_on_top(self) -> bool:
        """Tells whether its first cell is unlike all the others: a word over values, or a date over numbers.

        A range such as 10-19 counts as a date does.
        """
        if self.has_word_on_top:
            return all(map(_VALUE.fullmatch, self.below))
        return _is_present(self.top) and not _NUMBER.fullmatch(self.top) and all(map(_NUMBER.fullmatch, self.below))


def _is_present(cell: str) -> bool:
    return cell.lower() not in _MISSING


def _value_columns(rows: Sequence[Row]) -> list[_ValueColumn]:
    body = [row.cells for row in rows[1:] if len(row.cells) >= len(rows[0].cells)][:20]
    columns = []
    for position, top in enumerate(rows[0].cells[:_MOST_COLUMNS]):
        below = [cells[position] for cells in body if _is_present(cells[position])]
        if _mostly_match(_VALUE, below):
            columns.append(_ValueColumn(position, top, below))
    return columns


def are_known(row: Row, names: Collection[str]) -> bool:
    """Tells whether most of the row's cells are column names that are known from elsewhere."""
    matches = [cell for cell in row.filled if cell.lstrip("\ufeff") in names]
    return len(matches) > len(row.filled) / 2


def starts_with_values(rows: Sequence[Row]) -> bool:
    """Tells whether the table has columns of numbers or dates, and no word stands on top of any."""
    columns = _value_columns(rows)
    return bool(columns) and not any(column.has_word_on_top for column in columns)


def _has_words_over_all_values(rows: Sequence[Row]) -> bool:
    columns = [column for column in _value_columns(rows) if _is_present(column.top)]
    return bool(columns) and all(column.has_word_on_top for column in columns)


def count_titles(rows: Sequence[Row], names: Collection[str]) -> int:
    """Returns how many rows stand above the table. They are sparse, and followed by a full one that can start it."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    most_filled = max(len(row.filled) for row in rows if len(row.cells) == width)
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if are_known(row, names):
            return index
        if not _could_be_title(row, rows[index + 1 :], width, most_filled):
            return index if index and _starts_table(rows[:index], rows[index:]) else 0
    return 0


def _could_be_title(row: Row, below: Sequence[Row], width: int, most_filled: int) -> bool:
    """Tells whether a row is unlike a table's, which have ``width`` cells and fill up to ``most_filled`` of them."""
    is_short = len(row.cells) < width - 1 or (len(row.cells) == 1 and width > 1)
    is_sparse = len(row.filled) <= most_filled / 2 and bool(row.cells[0] or not row.filled)
    is_prose = len(row.cells) != width and len(below) > 1 and _has_words_over_all_values(below)
    return is_short or is_sparse or is_prose or row.cells[0].startswith("sep=")


def _starts_table(titles: Sequence[Row], table: Sequence[Row]) -> bool:
    """Tells whether the first row below some possible titles can be the top of a table."""
    first = table[0]
    # A line such as 1,5 below one word is a number below its name.
    is_one_number = re.fullmatch(r"[-+]?[\d.]+(,\d{3})*(,\d+)?", ",".join(first.cells))
    if all(len(title.cells) == 1 for title in titles) and not is_one_number:
        return True
    if not any(map(_VALUE.fullmatch, first.filled)):
        return len(set(first.filled)) > len(first.filled) / 2 or _has_words_over_all_values(table)
    return bool(_value_columns(table)) and classify_first_row(table) is FirstRow.HEADER


def is_header_of_named_columns(rows: Sequence[Row], *, had_header: bool) -> bool:
    """Tells whether the first row is a header, in a file whose columns get their names by position.

    ``had_header`` tells of the fit or of another file, and decides when the table holds only text.
    """
    if _value_columns(rows):
        return _has_words_over_all_values(rows)
    return had_header and not any(map(_VALUE.fullmatch, rows[0].filled))


def classify_first_row(rows: Sequence[Row]) -> FirstRow:
    """Takes the first row for the header, as pandas and DuckDB do, unless it is like the rows below it."""
    columns = _value_columns(rows)
    if not columns:
        return FirstRow.DATA if _recurs_below(rows) else FirstRow.HEADER
    if any(column.has_name_on_top for column in columns):
        return FirstRow.HEADER
    has_word = any(column.has_word_on_top for column in columns)
    under_values = [column for column in columns if _VALUE.fullmatch(column.top)]
    if under_values:
        first_row = _classify_values(under_values, rows)
        return FirstRow.EITHER if has_word and first_row is FirstRow.DATA else first_row
    is_unnamed_index = [(column.position, column.top) for column in columns] == [(0, "")]
    return FirstRow.HEADER if has_word or is_unnamed_index else FirstRow.EITHER


def _recurs_below(rows: Sequence[Row]) -> bool:
    """Tells whether half of the first row's words come back among the other values of their own columns."""
    first = rows[0].cells
    others = [row.cells for row in rows[1:] if row.cells != first and len(row.cells) == len(first)]
    # A survey's column of ticks holds its own name and nothing else, so that does not count.
    recurring = [top for top, *below in zip(first, *others, strict=True) if top in below and set(below) - {top, ""}]
    return len(list(filter(None, recurring))) >= max(2, len(first) / 2)


def _classify_values(columns: Sequence[_ValueColumn], rows: Sequence[Row]) -> FirstRow:
    """Takes numbers over numbers for data, unless they are years or the 0, 1, 2 with which pandas names columns."""
    tops = [column.top for column in columns]
    below = [cell for column in columns for cell in column.below]
    if all(map(_YEAR.fullmatch, tops)):
        if not _mostly_match(_YEAR, below):
            return FirstRow.EITHER if _could_be_amount(tops, below) else FirstRow.HEADER
    elif len(tops) > 1 and tops == [str(position) for position in range(len(tops))]:
        return _classify_positions(columns)
    return FirstRow.EITHER if _only_tops_have_even_steps(tops, rows) else FirstRow.DATA


def _classify_positions(columns: Sequence[_ValueColumn]) -> FirstRow:
    """Takes a first row of 0, 1, 2 and so on for a header, unless it is short enough to be data by chance."""
    recurs = any(column.top in column.below for column in columns)
    return FirstRow.HEADER if len(columns) > 4 or (len(columns) > 2 and not recurs) else FirstRow.EITHER


def _mostly_match(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return len(list(filter(pattern.fullmatch, cells))) > len(cells) / 2


def _could_be_amount(years: Sequence[str], below: Sequence[str]) -> bool:
    """Tells whether a single year could as well be one of the amounts below it."""
    amounts = [int(cell) for cell in below if re.fullmatch(r"\d{3,4}", cell)]
    return len(years) == 1 and len(amounts) > len(below) / 2 and max(amounts) >= int(years[0])


def _only_tops_have_even_steps(tops: Sequence[str], rows: Sequence[Row]) -> bool:
    """Tells whether the first row alone rises in even steps, as a header of wavelengths or ages does."""
    other_rows = ([cell for cell in row.cells if _VALUE.fullmatch(cell)] for row in rows[1:])
    return _has_even_steps(tops) and not any(map(_has_even_steps, other_rows))


def _has_even_steps(values: Sequence[str]) -> bool:
    try:
        steps = {round(second - first, 9) for first, second in itertools.pairwise(map(float, values))}
    except ValueError:
        return False
    return len(values) > 2 and len(steps) == 1 and min(steps) > 0
