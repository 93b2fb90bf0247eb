"""A spreadsheet's last row of totals, which fits the columns' types as well as any other row.

A last row is left out if it alone is labelled as a total, and each of its numbers is the sum of three or more rows
above. A row that comes close to that rule has two readings, and is refused. Every other row is data.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, spelling, units
from tftflow.columns.parsed import Cells, Parsed, shown
from tftflow.columns.read_spec import CellFormat
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError

_TOTAL = (
    r"(?:(?:grand|overall)[- ]?)?(?:total(?:s|e|es|t)?|totaal|sum(?:me|ma|a)?|somme"
    r"|(?:ins)?gesamt(?:summe|ergebnis)?|razem|celkem|toplam|итого|всего|合計|合计|总计)"
)
_TOTAL_ANYWHERE = re.compile(rf"\b{_TOTAL}\b", re.IGNORECASE)
_TOTAL_ALONE = re.compile(rf"\W*{_TOTAL}\W*", re.IGNORECASE)
_LABEL = re.compile(rf"\W*{_TOTAL}\b.{{0,40}}|.{{0,40}}\b{_TOTAL}\W*", re.IGNORECASE)
_DECIMAL_MARKS = ".,"
_LEAST_ADDENDS = 3  # with fewer, as in 1, 2, 3, a sum is too often chance
_LARGE_SUM = 20  # smaller counts add up by chance in a few files of every thousand
_LAST_ROWS = 3  # a row of totals may have an average or a note below it

ReadFile = Callable[[], Iterable[Parsed]]


@dataclass
class _Number:
    """A row's number as one decimal mark reads it, with what its column holds above it."""

    value: float
    addends: int = 0  # the numbers above that are not 0
    total: float = 0
    largest: float = 0

    def add_above(self, numbers: np.ndarray) -> None:
        numbers = numbers[~np.isnan(numbers)]
        self.addends += int(np.count_nonzero(numbers))
        self.total += numbers.sum()
        self.largest = np.abs(numbers).max(initial=self.largest)

    @property
    def is_sum(self) -> bool:
        return math.isclose(self.total, self.value, rel_tol=1e-4, abs_tol=1e-9)

    @property
    def is_large_sum(self) -> bool:
        return self.is_sum and self.addends > 1 and abs(self.value) >= _LARGE_SUM

    @property
    def resembles_sum(self) -> bool:
        """Whether it is twice the largest number above, or nearer to the sum than to that number.

        A total is so even if the rows were rounded, or some were hidden. Below subtotals it is half the sum.
        """
        if self.addends > _LEAST_ADDENDS and abs(self.value) >= _LARGE_SUM and math.isclose(self.total, 2 * self.value):
            return True
        least = min(2 * self.largest, (self.largest + abs(self.total)) / 2)
        return self.is_large_sum or (self.addends >= _LEAST_ADDENDS and abs(self.value) > max(least, self.largest))


@dataclass(frozen=True)
class _Row:
    line: int
    cells: Mapping[str, str | None]

    @classmethod
    def of(cls, batch: Parsed, index: int) -> _Row:
        columns = batch.groups[0].arrays.items()
        cells = {name: array[index].as_py() for name, array in columns if _are_single(array)}
        return cls(int(batch.lines[index]), cells)

    @property
    def labels(self) -> dict[str, str]:
        return {name: cell for name, cell in self.cells.items() if cell and _LABEL.fullmatch(cell)}

    def above(self, batch: Parsed, name: str) -> pa.Array:
        """The cells of one column that stand above this row."""
        return batch.groups[0].arrays[name][: int(np.searchsorted(batch.lines, self.line))]


def without_total(batches: Iterable[Parsed], read_file: ReadFile, path: str, settings: CsvSettings) -> Iterator[Parsed]:
    """The batches that end a file, without a last row of totals.

    ``read_file`` reads the whole file again. That is needed only if the last batch cannot clear its last rows.
    """
    held: list[Parsed] = []  # the last batch that has rows, and the empty ones after it
    for batch in batches:
        if len(batch.lines):
            yield from held
            held = []
        held.append(batch)
    if held and len(held[0].lines) and _has_total(held[0], read_file, path, settings):
        held[0] = _without_last_row(held[0], path)
    yield from held


def without_labelled_row(last: Parsed, path: str, given: bool | None) -> Parsed:
    """A sample of a long file's end, without what may be a total. The sample loses nothing if that row is data."""
    if len(last.lines) and (given or (given is None and _Row.of(last, len(last.lines) - 1).labels)):
        return _without_last_row(last, path)
    return last


def may_hold_total(batch: Parsed, edges: np.ndarray) -> bool:
    """Whether any of the small files whose rows lie between these edges needs a closer look."""
    starts, ends = edges[:-1], edges[1:]
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if any(_TOTAL_ANYWHERE.search(batch.raw(row)) for row in range(max(start, end - _LAST_ROWS), end)):
            return True
    for cells in batch.groups[0].arrays.values():
        if cells.null_count and _is_text(cells):
            is_empty = buffers.flags(cells.is_null())
            if (is_empty[ends - 1] & (np.add.reduceat(is_empty, starts, dtype=np.int64) == 1)).any():
                return True
    return False


def _without_last_row(batch: Parsed, path: str) -> Parsed:
    rows = len(batch.lines) - 1
    arrays = {name: array[:rows] for name, array in batch.groups[0].arrays.items()}
    warning = f"{path}, line {batch.lines[rows]:,} holds totals. It is left out, and counted as filtered."
    return replace(batch, groups=[Cells(arrays, rows)], lines=batch.lines[:rows], totals=1, warnings=[warning])


def _has_total(last: Parsed, read_file: ReadFile, path: str, settings: CsvSettings) -> bool:
    if settings.total_row is not None:
        return settings.total_row

    def without_markers(batch: Parsed) -> Parsed:
        """A total does not add a marker such as -999."""
        if not settings.null_values:
            return batch
        columns = batch.groups[0].arrays.items()
        arrays = {name: spelling.without(cells, settings.null_values) for name, cells in columns if _are_single(cells)}
        return replace(batch, groups=[Cells(arrays, len(batch.lines))])

    return _ends_in_total(without_markers(last), lambda: map(without_markers, read_file()), path)


def _ends_in_total(last: Parsed, read_file: ReadFile, path: str) -> bool:
    count = len(last.lines)
    for index in range(max(0, count - _LAST_ROWS), count - 1):
        if _TOTAL_ANYWHERE.search(last.raw(index)):
            _refuse_total_above_the_end(_Row.of(last, index), last, read_file, path)
    row = _Row.of(last, count - 1)
    if row.labels:
        return _has_own_label(row, [last]) and _is_labelled_total(row, read_file, path)
    if _lacks_label(row, [last]):
        _refuse_unlabelled_sums(row, read_file, path)
    return False


def _is_labelled_total(row: _Row, read_file: ReadFile, path: str) -> bool:
    numbers = _numbers_of(row, read_file())
    is_total = _all_are_sums(numbers, _LEAST_ADDENDS)
    # Names such as "Total Recall" and "Population, total" are too common to be doubted.
    label = next((cell for cell in row.labels.values() if _TOTAL_ALONE.fullmatch(cell)), None)
    has_near_sum = any(number.resembles_sum for readings in numbers for number in readings)
    is_doubtful = label is not None and (has_near_sum or _all_are_sums(numbers, 1))
    if not (is_total or is_doubtful) or not _has_own_label(row, read_file()):
        return False
    if not is_total:
        problem = f"It is called {shown(label)}, but not all its numbers are the sums of three or more rows above"
        raise _two_readings(path, row, problem)
    return True


def _refuse_unlabelled_sums(row: _Row, read_file: ReadFile, path: str) -> None:
    numbers = _numbers_of(row, read_file())
    is_large = any(number.is_large_sum for readings in numbers for number in readings)
    if is_large and _all_are_sums(numbers, _LEAST_ADDENDS) and _lacks_label(row, read_file()):
        raise _two_readings(path, row, "It has the sums of the rows above, but no label")


def _refuse_total_above_the_end(row: _Row, last: Parsed, read_file: ReadFile, path: str) -> None:
    if not _has_own_label(row, [last]):
        return
    if _all_are_sums(_numbers_of(row, read_file()), _LEAST_ADDENDS) and _has_own_label(row, read_file()):
        raise TftflowError(
            f"{path}, line {row.line:,} holds the totals of the rows above, but is not the last row. Remove it and "
            "what follows or, to take every row for data, set input.csv.total_row to false.",
            ("input", "csv", "total_row"),
        )


def _two_readings(path: str, row: _Row, problem: str) -> TftflowError:
    return TftflowError(
        f"{path}, line {row.line:,} could be a total or a row of data. {problem}. Set input.csv.total_row to true to "
        "leave each file's last row out, or to false if it is data.",
        ("input", "csv", "total_row"),
    )


def _has_own_label(row: _Row, batches: Iterable[Parsed]) -> bool:
    """Whether the row is labelled as a total, and the label is no ordinary value of its column, as a brand is."""
    labels = row.labels
    for batch in batches:
        labels = {name: cell for name, cell in labels.items() if not pc.equal(row.above(batch, name), cell).true_count}
    return bool(labels)


def _lacks_label(row: _Row, batches: Iterable[Parsed]) -> bool:
    """Whether the row holds only numbers, and leaves empty a column of text that every row above fills."""
    empty = [name for name, cell in row.cells.items() if cell is None]
    if not empty or not all(_readings(cell) for cell in row.cells.values() if cell):
        return False
    for batch in batches:
        empty = [name for name in empty if not (cells := row.above(batch, name)).null_count and _is_text(cells)]
    return bool(empty)


def _are_single(cells: pa.Array) -> bool:
    return not buffers.is_list(cells.type)


def _is_text(cells: pa.Array) -> bool:
    return _are_single(cells) and not any(map(_readings, cells.drop_null()[:1].to_pylist()))


def _numbers_of(row: _Row, batches: Iterable[Parsed]) -> list[list[_Number]]:
    """For each of the row's numbers, its readings with either decimal mark."""
    columns = {
        name: {mark: _Number(value) for mark, value in _readings(cell).items()}
        for name, cell in row.cells.items()
        if cell
    }
    for batch in batches:
        for name, readings in columns.items():
            for mark, number in readings.items():
                number.add_above(_parse_numbers(row.above(batch, name), mark))
    return [list(readings.values()) for readings in columns.values() if readings]


def _all_are_sums(numbers: list[list[_Number]], least_addends: int) -> bool:
    """Whether each number is the sum of its column, and at least one column has so many addends."""
    sums = [[number for number in readings if number.is_sum] for readings in numbers]
    return all(sums) and any(number.addends >= least_addends for readings in sums for number in readings)


def _readings(cell: str) -> dict[str, float]:
    """The cell's value by each decimal mark that makes a number of it."""
    if not re.search(r"\d", cell):
        return {}
    values = {mark: _parse_numbers(pa.array([cell], pa.large_string()), mark)[0] for mark in _DECIMAL_MARKS}
    return {mark: value for mark, value in values.items() if not np.isnan(value)}


def _parse_numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """The cells as floats, with NaN for what is no number."""
    values = spelling.parse_quickly(cells, "float", CellFormat(mark))
    if values is None:
        unit = next(iter(units.found_in(pc.utf8_trim_whitespace(cells[:200]).drop_null())), "")
        values = spelling.parse_cells(cells, "float", CellFormat(mark, thousands=True, unit=unit), None).values
    return np.asarray(values.to_numpy(zero_copy_only=False))
