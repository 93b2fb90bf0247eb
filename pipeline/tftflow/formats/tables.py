"""Arrow tables as a format's cells. A struct's fields become columns called ``struct.field``."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import pyarrow as pa

from tftflow.columns.inference import value_type
from tftflow.columns.parsed import Cells


def flattened(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def is_readable(kind: pa.DataType) -> bool:
    try:
        value_type(kind)
    except TypeError:
        return False
    return True


def cells_of(table: pa.Table, names: Collection[str], file: int = 0) -> Cells:
    return Cells({name: table[name].combine_chunks() for name in names}, table.num_rows, file)


def unreadable_warnings(kinds: Mapping[str, object]) -> list[str]:
    return [f"Column {name!r} is not read: no tensor holds its type, {kind}." for name, kind in kinds.items()]
