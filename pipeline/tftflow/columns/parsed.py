"""Defines what each format's parser hands on, before the cells are given their columns' types."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from tftflow.columns import limits
from tftflow.columns.read_spec import CellFormat, Dialect, InputFile
from tftflow.errors import listed

T = TypeVar("T")


@dataclass(frozen=True)
class BadRow:
    """Records a row that goes to `rejected/`, with where it stood and why it is bad."""

    file: str
    line: int  # from 1: the physical line where a CSV row starts, or the record's number
    column: str | None
    reason: str
    raw: str  # CSV text, a record in base64, or any other row as JSON

    def __post_init__(self) -> None:
        if (extra := len(self.raw) - limits.MAX_RAW_CHARACTERS) > 0:
            object.__setattr__(self, "raw", f"{self.raw[:-extra]}... ({extra:,} more characters)")


class Fault(NamedTuple):
    """Says why one row of a batch is bad."""

    row: int
    column: str
    reason: str


@dataclass(frozen=True)
class Cells:
    """Holds a group of rows as the file has them. A column that none of them has is absent."""

    arrays: dict[str, pa.Array]
    rows: int
    file: int = 0  # in a sample: the index of the rows' file in Sample.files


@dataclass(frozen=True)
class Parsed:
    """Holds one batch of one file. It has several groups only when Examples disagree on a feature's type."""

    groups: list[Cells]
    lines: np.ndarray  # of each row, counted through the groups; as in BadRow
    raw: Callable[[int], str]  # a row's content, as in BadRow
    order: np.ndarray | None = None  # the rows in the file's order, if the groups are not
    broken: list[BadRow] = field(default_factory=list)  # records that could not be cut into cells
    empty: int = 0  # CSV rows of delimiters only, left out
    totals: int = 0  # CSV rows that sum up the others, left out
    unread: tuple[str, ...] = ()  # names in the file that are not among the arrays
    cell_formats: Mapping[str, CellFormat] = field(default_factory=dict)  # the file's, where unlike the ReadSpec's
    warnings: Sequence[str] = ()
    file_indices: np.ndarray | None = None  # if it holds several small files: the index of each row's file


class FormatTraits(Protocol):
    """Says what inference and messages need to know of an input format."""

    name: str
    title: str
    row_noun: str = "record"  # what BadRow.line counts
    is_text: bool = False  # every cell is UTF-8 text with no type, and an empty one is missing
    holds_examples: bool = False  # features are lists in no order
    is_slow: bool = False  # parsing is so slow that later passes had better read parsed rows back
    holds_sequences: bool = False
    has_loose_strings: bool = False  # a string may spell a number or a date, as a CSV cell does


@dataclass(frozen=True)
class Sample:
    """Holds the part of the input that types are inferred from."""

    format: FormatTraits
    groups: list[Cells]
    files: list[InputFile]  # those that were opened, with what was learnt about them
    expansion: float | None = None  # uncompressed bytes for each stored one, if the format compresses by itself
    dialect: Dialect | None = None
    broken: list[BadRow] = field(default_factory=list)
    unread: tuple[str, ...] = ()  # names in the files that are not among the arrays
    unreadable: Mapping[str, object] = field(default_factory=dict)  # the types of those that no tensor can hold
    unnamed_first: str | None = None  # the first column, if the header has no name of its own for it
    lacking: dict[str, str] = field(default_factory=dict)  # a message for each column that only some files have
    partitions: tuple[str, ...] = ()  # the columns that come from key=value folders, as text
    record_lists: tuple[str, ...] = ()  # the fields of lists of records, which are lists whatever their lengths
    digits: Mapping[str, Collection[str]] = field(default_factory=dict)  # numbers that stand among a column's strings
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.arrays))

    def arrays(self, name: str) -> list[pa.Array]:
        """Returns a column's cells in each group that has the column."""
        return [group.arrays[name] for group in self.groups if name in group.arrays]


def joined(groups: Sequence[Cells]) -> list[Cells]:
    """Returns the same rows in fewer groups, by joining the neighbours that have the same columns and types."""
    runs = itertools.groupby(groups, lambda group: {name: array.type for name, array in group.arrays.items()})
    return [_concatenated(list(run)) for _, run in runs]


def _concatenated(groups: Sequence[Cells]) -> Cells:
    first = groups[0]
    if len(groups) == 1:
        return first
    arrays = {name: pa.concat_arrays([group.arrays[name] for group in groups]) for name in first.arrays}
    return Cells(arrays, sum(group.rows for group in groups), first.file)


def lacking_columns(names_by_path: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Returns a message for each column that only some files have. Either file may be the odd one, so it names both."""
    path_by_name = {name: path for path, names in names_by_path.items() for name in names}
    return {
        name: f"{path} has no column {name!r}, which {path_by_name[name]} has; its columns are {listed(names)}"
        for path, names in names_by_path.items()
        for name in path_by_name.keys() - set(names)
    }


def spread(items: Sequence[T], most: int) -> list[T]:
    """Returns at most so many items, evenly spaced, with the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[i * (len(items) - 1) // max(most - 1, 1)] for i in range(most)]


def shown(value: object) -> str:
    """Quotes a cell for a message, and shortens a long one."""
    if isinstance(value, bytes):
        value = value[:200].decode(errors="backslashreplace")
    text = repr(value[:200] if isinstance(value, str) else value)
    return text if len(text) <= 60 else text[:57] + "..."
