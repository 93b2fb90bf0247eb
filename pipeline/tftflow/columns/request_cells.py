"""Says which spellings a request's text may have beyond a file's. `out.transform` and `serving_text` both follow this.

A file is read by its own dialect, but a request has none. So its text is read in the fit's format, and failing that in
the plain format, which is how a program would write it.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, date_text, spelling, units
from tftflow.columns.casting import Target, is_text
from tftflow.columns.parsed import Fault, shown
from tftflow.columns.read_spec import PLAIN, CellFormat

PLAIN_SECONDS = r"^-?\d{9,10}(?:\.\d*)?$"  # from 1973 to 2286; a number of another length is as likely a date


def ambiguous_pattern(cell_format: CellFormat) -> str | None:
    """Returns a pattern for the numbers that the fit's format and the plain one read differently, if there are any.

    A fit on 1,5 does not make 1.125 more than a thousand. For that it must have seen thousands written so.
    """
    if not cell_format.thousands or cell_format.grouped:
        return None
    separator = ".,".replace(cell_format.decimal, "")
    return rf"^[-+]?[1-9]\d?\d?[{separator}]\d{{3}}$"


def respelt(array: pa.Array, target: Target) -> tuple[pa.Array, list[Fault]]:
    """Rewrites the text that only the plain format reads, so that the column's own format reads it too.

    It also returns a fault for each number that the two formats read differently.
    """
    levels, text = buffers.unnest(array)
    if not is_text(text.type) or target.column.type in ("string", "bool") or target.cell_format == PLAIN:
        return array, []
    text = text.cast(pa.large_string())
    cells = spelling.cleaned(spelling.without(text, target.null_values or ()), target.null_values)
    if target.column.type == "timestamp":
        rewritten = _epoch_seconds_as_iso(cells, target)
        faults = []
    else:
        numbers = units.without_unit(cells, target.cell_format.unit)
        rewritten = _plain_numbers_in_format(cells, numbers, target.cell_format)
        faults = _ambiguous_numbers(cells, numbers, levels, target)
    text = pc.coalesce(rewritten, text)
    return (buffers.renest(levels, text) if levels else text), faults


def _epoch_seconds_as_iso(cells: pa.Array, target: Target) -> pa.Array:
    """Returns ISO 8601 for the epoch seconds that the column's formats do not read, and null for other cells."""
    unit = target.column.unit
    is_unread = date_text.parse_dates(cells, date_text.formats_tried(target.cell_format.dates, unit), unit).is_null()
    seconds = pc.if_else(pc.and_(is_unread, pc.match_substring_regex(cells, PLAIN_SECONDS)), cells, None)
    return date_text.parse_dates(seconds, [date_text.EPOCH]).cast(pa.timestamp("us")).cast(pa.large_string())


def _plain_numbers_in_format(cells: pa.Array, numbers: pa.Array, cell_format: CellFormat) -> pa.Array:
    """Rewrites the plain numbers that the format does not read, and gives null for other cells.

    ``numbers`` are the cells without their unit.
    """
    unread = pc.if_else(pc.match_substring_regex(numbers, spelling.number_pattern(cell_format)), None, cells)
    rewritten = pc.replace_substring(spelling.plain_numbers(unread, PLAIN), ".", cell_format.decimal)
    if cell_format.unit == units.PERCENT:
        # Among percentages, a number may go without the percent sign only if it has an exponent.
        rewritten = pc.replace_substring_regex(rewritten, "^([^eE]*)$", r"\1e0")
    return rewritten


def _ambiguous_numbers(cells: pa.Array, numbers: pa.Array, levels: list[np.ndarray], target: Target) -> list[Fault]:
    pattern = ambiguous_pattern(target.cell_format)
    if pattern is None:
        return []
    positions = np.flatnonzero(buffers.flags(pc.match_substring_regex(numbers, pattern)))
    reason = "could have a decimal mark or a thousands separator, so give it as a number"
    return [
        Fault(row, target.column.name, f"{shown(cell)} {reason}")
        for row, cell in zip(buffers.rows_of(positions, levels), cells.take(positions).to_pylist(), strict=True)
    ]
