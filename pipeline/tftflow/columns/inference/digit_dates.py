"""Recognizes dates written as plain digits, such as 20240131. As epoch seconds they would be a day in August 1970."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import TftflowError

DAY_FORMAT = "%Y%m%d"
_YEARS = (1900, 2100)
# These are the bounds of each pair of digits after the year: a month, a day, an hour and a minute.
_PAIRS = ((1, 12), (1, 31), (0, 23), (0, 59))
_FORMATS = ("%Y%m", DAY_FORMAT, "%Y%m%d%H", "%Y%m%d%H%M")
# A counter or epoch seconds can pass through numbers that look like dates, but most of theirs do not.
_LEAST_SHARE = 0.9


def digit_format(column: pa.Array) -> str | None:
    """Returns the format in which nearly all of these numbers are dates, if any. Zeros and nines may mean no date."""
    numbers = pc.unique(buffers.unnest(column)[1].drop_null()).to_numpy()
    numbers = numbers[(numbers > 0) & ~np.isin(numbers, (99991231, 99999999))]
    if not len(numbers):
        return None
    for pairs, date_format in enumerate(_FORMATS, 1):
        if _are_dates(numbers, pairs).mean() >= _LEAST_SHARE:
            return date_format
    return None


def says_epoch_seconds(read_spec: ReadSpec) -> bool:
    """Tells whether the user has said that numbers in a column of times are epoch seconds."""
    return "%s" in (read_spec.run.csv_settings.timestamp_formats or ())


def taken_for_seconds(name: str, date_format: str) -> TftflowError:
    """Returns the error for a column of such dates that would be read as epoch seconds."""
    return TftflowError(
        f"column {name!r} looks like dates as {date_format}, and would be taken for epoch seconds. Make it a timestamp "
        f'in input.types, and set input.csv.timestamp_formats to ["{date_format}"]; or to ["%s"] if they are seconds.',
        ("input", "types"),
    )


def _are_dates(numbers: np.ndarray, pairs: int) -> np.ndarray:
    """Tells which numbers are a year, followed by so many pairs of digits that are each within their bounds."""
    fits = numbers == np.floor(numbers)
    for least, most in reversed(_PAIRS[:pairs]):
        numbers, pair = np.divmod(numbers, 100)
        fits &= (pair >= least) & (pair <= most)
    return np.asarray(fits & (numbers >= _YEARS[0]) & (numbers <= _YEARS[1]))
