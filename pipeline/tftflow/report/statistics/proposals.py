"""Proposes checks that a sample of the input passes with room to spare, for `tftflow init`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.kinds import Column
from tftflow.input.source import Source

_MAX_CHECKS = 8  # of each kind
_MIN_ROWS_FOR_KEY = 20  # In fewer rows, a column's values may all differ by chance.


def proposed_checks(source: Source) -> list[dict[str, Any]]:
    """Returns entries for a config's `checks`: on the number of rows, on keys, on ranges and on missing values."""
    sample = source.sample
    columns = [column for column in source.read_spec.columns if column.is_scalar and column.name != source.row_numbers]
    quotable = [column for column in columns if _can_be_quoted(column.name)]
    half_the_rows = _round_to_one_digit(len(sample) / 2, math.floor)
    checks: list[dict[str, Any]] = [{"rows": {"min": max(1, half_the_rows)}}]
    checks += itertools.islice(_key_checks(columns, sample), _MAX_CHECKS)
    checks += itertools.islice(_range_checks(quotable, sample), _MAX_CHECKS)
    checks += itertools.islice(_not_null_checks(quotable, sample), _MAX_CHECKS)
    return checks


def _can_be_quoted(name: str) -> bool:
    """Tells whether SQL can name the column by putting it between backticks as it is."""
    return bool(re.fullmatch(r"[^`\\.]+", name)) and name.isprintable()


def _key_checks(columns: Sequence[Column], sample: pa.RecordBatch) -> Iterator[dict[str, str]]:
    for column in columns:
        if _is_key(column, sample[column.name]):
            yield {"unique": column.name}


def _range_checks(columns: Sequence[Column], sample: pa.RecordBatch) -> Iterator[dict[str, str]]:
    """Allows each column of numbers twice its extremes. An id only grows, so it gets no range."""
    for column in columns:
        cells = sample[column.name]
        if column.type not in ("int", "float") or cells.null_count == len(cells) or _is_key(column, cells):
            continue
        extremes = pc.min_max(cells).as_py()
        low = 2 * extremes["min"]
        high = 2 * extremes["max"]
        if low < high and max(-low, high) < 1e15:
            lower_bound = -_round_to_one_digit(-low, math.ceil)
            upper_bound = _round_to_one_digit(high, math.ceil)
            yield {"expect": f"`{column.name}` BETWEEN {lower_bound} AND {upper_bound}"}


def _not_null_checks(columns: Sequence[Column], sample: pa.RecordBatch) -> Iterator[dict[str, str]]:
    for column in columns:
        if not sample[column.name].null_count:
            yield {"expect": f"`{column.name}` IS NOT NULL"}


def _is_key(column: Column, cells: pa.Array) -> bool:
    """Tells whether every row has a value of its own, in enough rows for that to be no accident."""
    if column.type not in ("int", "string") or len(cells) < _MIN_ROWS_FOR_KEY:
        return False
    return bool(pc.count_distinct(cells).as_py() == len(cells))


def _round_to_one_digit(value: float, direction: Callable[[float], int]) -> int:
    """Rounds up or down to a whole number with one significant digit. A negative value gives 0."""
    unit = 10 ** int(math.log10(max(value, 1)))
    return int(direction(max(value, 0) / unit) * unit)
