"""Leaves out a spreadsheet's last row of totals, which fits the columns' types as well as any other row.

A last row is left out if it alone is labelled as a total, and each of its numbers is the sum of three or more rows
above. Three kinds of row come close to that rule, and are refused: one that is called just "Total" but does not quite
add up, one that adds up but has no label, and a total that is not last. Every other row is data.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from tftflow.columns import buffers
from tftflow.columns.parsed import Cells, Parsed, shown
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError
from tftflow.formats.csv.last_rows import TOTAL_WORD, LastRow, all_are_sums, is_text

_TOTAL_ANYWHERE = re.compile(rf"\b{TOTAL_WORD}\b", re.IGNORECASE)
_TOTAL_ALONE = re.compile(rf"\W*{TOTAL_WORD}\W*", re.IGNORECASE)
_LAST_ROWS = 3  # A row of totals may have an average or a note below it.
_KEY = ("input", "csv", "total_row")

ReadFile = Callable[[], Iterable[Parsed]]


def without_total(batches: Iterable[Parsed], read_file: ReadFile, path: str, settings: CsvSettings) -> Iterator[Parsed]:
    """Yields the batches that end a file, without a last row of totals.

    ``read_file`` reads the whole file again. It is called only if the last batch cannot rule a total out.
    """
    tail: list[Parsed] = []  # the last batch that has rows, and the empty ones after it
    for batch in batches:
        if len(batch.lines):
            yield from tail
            tail = []
        tail.append(batch)
    if tail and len(tail[0].lines) and _ends_in_total(tail[0], read_file, path, settings):
        tail[0] = _without_last_row(tail[0], path)
    yield from tail


def without_labelled_row(last: Parsed, path: str, settings: CsvSettings) -> Parsed:
    """Returns the sample of a long file's end without what may be a total. It loses nothing if that row is data."""
    if not len(last.lines) or settings.total_row is False:
        return last
    if settings.total_row or LastRow(last, len(last.lines) - 1).labels:
        return _without_last_row(last, path)
    return last


def may_hold_total(batch: Parsed, edges: np.ndarray) -> bool:
    """Tells whether one of the small files whose rows lie between these edges may end in a total.

    That is so if one of its last rows has a label such as Total, or if only its last row leaves a text cell empty.
    """
    for start, end in itertools.pairwise(edges.tolist()):
        if any(_TOTAL_ANYWHERE.search(batch.raw(row)) for row in range(max(start, end - _LAST_ROWS), end)):
            return True
    for cells in batch.groups[0].arrays.values():
        if cells.null_count and is_text(cells):
            is_empty = buffers.flags(cells.is_null())
            gaps_per_file = np.add.reduceat(is_empty, edges[:-1], dtype=np.int64)
            if (is_empty[edges[1:] - 1] & (gaps_per_file == 1)).any():
                return True
    return False


def _without_last_row(batch: Parsed, path: str) -> Parsed:
    rows = len(batch.lines) - 1
    arrays = {name: array[:rows] for name, array in batch.groups[0].arrays.items()}
    warning = f"{path}, line {batch.lines[rows]:,} holds totals. It is left out, and counted as filtered."
    return replace(batch, groups=[Cells(arrays, rows)], lines=batch.lines[:rows], totals=1, warnings=[warning])


def _ends_in_total(last: Parsed, read_file: ReadFile, path: str, settings: CsvSettings) -> bool:
    """Applies the rule. Each test is tried on the last batch first, which usually spares reading the file again."""
    if settings.total_row is not None:
        return settings.total_row
    count = len(last.lines)
    for index in range(max(0, count - _LAST_ROWS), count - 1):
        if _TOTAL_ANYWHERE.search(last.raw(index)):
            row = LastRow(last, index, settings.null_values)
            if row.has_unique_label([last]):
                _refuse_total_above_the_end(row, read_file, path)
    row = LastRow(last, count - 1, settings.null_values)
    if row.labels:
        return row.has_unique_label([last]) and _is_labelled_total(row, read_file, path)
    if row.lacks_label([last]):
        _refuse_unlabelled_sums(row, read_file, path)
    return False


def _is_labelled_total(row: LastRow, read_file: ReadFile, path: str) -> bool:
    numbers = row.numbers(read_file())
    if all_are_sums(numbers):
        return row.has_unique_label(read_file())
    # Names such as "Total Recall" and "Population, total" are too common to be refused.
    label = next(filter(_TOTAL_ALONE.fullmatch, row.labels.values()), None)
    comes_close = any(number.resembles_sum for number in numbers) or all_are_sums(numbers, least_addends=1)
    if label and comes_close and row.has_unique_label(read_file()):
        problem = f"It is called {shown(label)}, but not all its numbers are the sums of three or more rows above"
        raise _two_readings(path, row, problem)
    return False


def _refuse_unlabelled_sums(row: LastRow, read_file: ReadFile, path: str) -> None:
    numbers = row.numbers(read_file())
    if any(number.is_large_sum for number in numbers) and all_are_sums(numbers) and row.lacks_label(read_file()):
        raise _two_readings(path, row, "It has the sums of the rows above, but no label")


def _refuse_total_above_the_end(row: LastRow, read_file: ReadFile, path: str) -> None:
    if all_are_sums(row.numbers(read_file())) and row.has_unique_label(read_file()):
        raise TftflowError(
            f"{path}, line {row.line:,} holds the totals of the rows above, but is not the last row. Remove it and "
            "what follows or, to take every row for data, set input.csv.total_row to false.",
            _KEY,
        )


def _two_readings(path: str, row: LastRow, problem: str) -> TftflowError:
    return TftflowError(
        f"{path}, line {row.line:,} could be a total or a row of data. {problem}. Set input.csv.total_row to true to "
        "leave each file's last row out, or to false if it is data.",
        _KEY,
    )
