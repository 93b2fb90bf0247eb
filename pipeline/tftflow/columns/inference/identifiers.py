"""Numbers that measure nothing: row numbers, ids and codes. A column's name and its values must both say so."""

from __future__ import annotations

import re
from typing import Literal

import numpy as np
import pyarrow as pa

from tftflow.columns.kinds import Column

# What R, pandas, readr, Polars and SQL call the numbers that they give to rows.
_ROW_NUMBER_NAMES = re.compile(r"row ?(names?|num|number|nr|no|index|id)|unnamed 0( \d+)?|level 0|index level 0")
# These name a measurement as well, so their values must count the rows.
_COUNTER_NAMES = frozenset({"index", "idx", "row", "obs", "no", "nr", "sno", "s no", "sr no", "sl no", "serial no"})
_COUNTER_SYMBOLS = frozenset({"X", "X1", "X.1", "...1", "#"})
_LEAST_COUNTED_ROWS = 3

_ID_WORDS = frozenset({"id", "uid", "uuid", "guid"})
# These name a count or a category as well, so they are ids only if no value repeats.
_UNIQUE_ID_WORDS = frozenset(
    {"key", "no", "nr", "number", "serial", "subject", "patient", "participant", "respondent", "case", "record"}
)
_CODE_WORDS = frozenset(
    {"zip", "zipcode", "postcode", "postal", "postalcode", "plz", "fips", "code", "sku", "isbn", "ean", "upc", "phone"}
)
_AMOUNT_WORDS = frozenset(
    {"n", "num", "count", "total", "sum", "mean", "avg", "max", "min", "price", "of", "per", "by", "in", "has", "is"}
)
_ENOUGH_TO_TELL = 20  # fewer measurements may well be all different


def words_of(name: str) -> list[str]:
    """Those of `PassengerId`, `order_id` or `ZIP code`, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)]


def is_row_number(column: Column, sample: pa.RecordBatch, files: int) -> bool:
    """``files`` is the number of the input's files, in each of which the count may start again."""
    cells, names = sample[column.name], sample.schema.names
    if column.type != "int" or not column.is_scalar or cells.null_count or len(names) == 1:
        return False
    words = " ".join(words_of(column.name))
    numbers = cells.to_numpy()
    if _ROW_NUMBER_NAMES.fullmatch(words):
        return len(numbers) > 0 and np.unique(numbers, return_counts=True)[1].max() <= files
    is_coordinate = column.name.startswith("X") and ("Y" in names or "X2" in names or names == ["X", "y"])
    is_symbol = column.name in _COUNTER_SYMBOLS and column.name == names[0] and not is_coordinate
    return (is_symbol or words in _COUNTER_NAMES) and _counts_rows(numbers, files)


def _counts_rows(numbers: np.ndarray, files: int) -> bool:
    """Whether they count up from 0 or 1, with some rows left out or else in any order."""
    if len(numbers) < _LEAST_COUNTED_ROWS or numbers.min() not in (0, 1):
        return False
    steps = np.diff(numbers)
    counts_up = np.count_nonzero(steps <= 0) < files and np.mean(steps == 1) >= 0.5
    return bool(counts_up or (np.diff(np.sort(numbers)) == 1).all())


def identifier_kind(column: Column, cells: pa.Array) -> Literal["an id", "a code"] | None:
    """For a column of whole numbers that name things, so that their order and their distances mean nothing."""
    words = words_of(column.name)
    if column.type not in ("int", "float") or not column.is_scalar or not words or _AMOUNT_WORDS.intersection(words):
        return None
    is_id_name = words[0] == "id" or words[-1] in _ID_WORDS
    if not (is_id_name or words[-1] in _UNIQUE_ID_WORDS | _CODE_WORDS):
        return None
    numbers = cells.drop_null().to_numpy()
    distinct = len(np.unique(numbers))
    if distinct <= 2 or (numbers != np.floor(numbers)).any():  # two values are a flag, whatever their name
        return None
    is_unique = distinct == len(numbers)
    if words[-1] in _CODE_WORDS or (is_id_name and not is_unique):
        return "a code"
    if is_id_name:
        return "an id"
    # A bare `number` or `case` may be a count, unless its values nearly fill their range.
    is_specific = len(words) > 1 or np.ptp(numbers) < 2 * distinct
    return "an id" if is_unique and is_specific and distinct >= _ENOUGH_TO_TELL else None
