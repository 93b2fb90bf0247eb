"""Finds the columns that the default steps should leave alone: row numbers, ids and codes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import yaml

from tftflow.columns.inference.identifiers import identifier_kind, is_row_number
from tftflow.input.source import Source


def row_number_columns(source: Source) -> list[str]:
    """Returns the columns that only count the rows, as an exported index does."""
    return [
        column.name
        for column in source.read_spec.columns
        if column.name == source.row_numbers or is_row_number(column, source.sample, len(source.files))
    ]


def identifier_columns(source: Source, names: Collection[str]) -> dict[str, str]:
    """Returns those of the named columns that look like ids or codes, each with which of the two it is."""
    columns = [column for column in source.read_spec.columns if column.name in names]
    kinds = {column.name: identifier_kind(column, source.sample[column.name]) for column in columns}
    return {name: kind for name, kind in kinds.items() if kind}


def identifier_warnings(source: Source, defaulted: Collection[str], dropped: Sequence[str]) -> Iterator[str]:
    """Warns of ids and codes among the ``defaulted`` columns, which get the default steps.

    The warning gives a `drop` line for the config, which also has the columns that are ``dropped`` already.
    """
    identifiers = identifier_columns(source, defaulted)
    if not identifiers:
        return
    looks = ", ".join(f"{name!r} looks like {kind}" for name, kind in identifiers.items())
    names = yaml.safe_dump([*dropped, *identifiers], default_flow_style=True, allow_unicode=True, width=2**31)
    advice = " To learn from a code, make it a string in input.types." if "a code" in identifiers.values() else ""
    yield (
        f"{looks}, but the default steps take such numbers for measurements.{advice} "
        f"This line in the config leaves them out: drop: {names.strip()}"
    )
