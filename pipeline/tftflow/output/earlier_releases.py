"""What opens a fit that an earlier release stored.

A manifest's new fields have defaults that mean what earlier releases did. Only its `reading` needs more: the flags that
are set here have the reader give that fit's graph the values that it was fitted on.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tftflow.columns.date_text import FIRST_YEAR, has_short_years
from tftflow.columns.read_spec import ReadSpec


def stored_read_spec(reading: dict[str, Any]) -> ReadSpec:
    """What a release did not record, it read as ``earlier`` says."""
    earlier = {
        "null_values": (reading.get("dialect") or {}).get("null_values"),
        "exact": False,
        "keeps_gaps": False,
        "has_exponents": reading["format"] != "csv",
        "has_raw_avro": reading["format"] == "avro",
    }
    read_spec = ReadSpec.from_json(earlier | reading)
    return read_spec if read_spec.exact else _with_guesses_fixed(read_spec)


def _with_guesses_fixed(read_spec: ReadSpec) -> ReadSpec:
    """Before 0.3.0, two digits always meant a year from 1969, and Latin script was always cp1252."""
    formats = {
        name: replace(one, first_year=FIRST_YEAR) if has_short_years(one.dates) else one
        for name, one in read_spec.cell_formats.items()
    }
    dialect = read_spec.dialect
    if dialect and dialect.encoding == "cp1252":
        dialect = replace(dialect, encoding_guessed=False)
    return replace(read_spec, cell_formats=formats, dialect=dialect)
