"""Recognizes dates that no single cell proves, but that a whole column does: months, years and compact ISO times."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import date_text

_ISO_MONTH = r"^(1[6-9]|2[01])\d\d-(0[1-9]|1[0-2])$"
_LEAST_MONTHS = 4


def iso_format(text: pa.Array) -> str | None:
    """Returns the format of cells that are all months such as 1949-01, or all times such as 20141013T000000."""
    if not len(text):
        return None
    if _all_match(text, _ISO_MONTH) and not _are_seasons(text):
        return date_text.ISO_MONTH
    if _all_match(text, r"^\d{8}T\d\d") and not date_text.parse_dates(text, [date_text.ISO_COMPACT]).null_count:
        return date_text.ISO_COMPACT
    return None


def _all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(text, pattern).false_count


def _are_seasons(text: pa.Array) -> bool:
    """Tells whether every cell could be a year and the next, as 2011-12 is in sport and in accounts."""
    return all((int(cell[:4]) + 1) % 100 == int(cell[5:]) for cell in pc.unique(text).to_pylist())


def are_monthly(text: pa.Array, date_formats: Sequence[str]) -> bool:
    """Tells whether these formats read the cells as firsts of the month that run on from one year into the next.

    With day and month swapped they are days in January. Those would leave a longer gap between two years than within.
    """
    times = date_text.parse_dates(pc.unique(text), date_formats).drop_null()
    days = np.unique(times.to_numpy().astype("datetime64[us]").astype("datetime64[D]"))
    months = days.astype("datetime64[M]")
    if len(days) < _LEAST_MONTHS or (days != months).any():
        return False
    steps = np.diff(months.astype(np.int64))
    crosses_years = np.diff(months.astype("datetime64[Y]").astype(np.int64)) > 0
    if crosses_years.all() or not crosses_years.any():
        return False
    return bool(steps[crosses_years].min() <= min(np.median(steps[~crosses_years]), 6))


def new_years_days(text: pa.Array) -> tuple[str, ...]:
    """Returns, if all cells are like 01/01/2024, formats that read only such days and so leave the order open."""
    cells = pc.unique(text)
    if not _all_match(cells, r"^0?1[-/]0?1[-/]\d{4}\b"):
        return ()
    return tuple(dict.fromkeys(re.sub(r"\d{4}.*", "%Y", cell, flags=re.DOTALL) for cell in cells.to_pylist()))
