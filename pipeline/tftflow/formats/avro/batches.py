"""An Avro file as Arrow tables of a few megabytes each."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tftflow.columns import limits
from tftflow.columns.parsed import BadRow
from tftflow.errors import TftflowError, explained
from tftflow.formats import streams, tables
from tftflow.formats.avro.container import Container, reporting_damage
from tftflow.formats.avro.types import Conversion, row_conversion

_BATCH_CELLS = 500_000


class Batch(NamedTuple):
    """Holds consecutive records of a file, as a table and as bad rows."""

    table: pa.Table  # with a column for each field of a nested record
    record_numbers: np.ndarray  # of the table's rows, from 1
    bad_rows: list[BadRow]  # the records with a value that cannot be converted
    conversion: Conversion

    @property
    def spelt_numbers(self) -> list[str]:
        """Returns the columns that hold numbers as text."""
        return [".".join(path) for path in self.conversion.number_paths]


def read_batches(path: str, *, is_raw: bool) -> Iterator[Batch]:
    """Yields a file's records in at least one batch, which may be empty."""
    with explained(path), streams.open_input(path, 1 << 20) as file:
        container = Container(file, path)
        with reporting_damage(path, "its schema"):
            conversion = row_conversion(container.schema, is_raw=is_raw)
        if not pa.types.is_struct(conversion.arrow_type):
            raise TftflowError(f"{path} holds single values, and rows are records. Write each inside one.")
        first_number = 1
        for records in _gathered(container, conversion.arrow_type.num_fields):
            with reporting_damage(path, f"the {len(records):,} records from number {first_number:,}"):
                batch = _batch(records, conversion, path, first_number)
            yield batch
            first_number += len(records)


def _gathered(container: Container, fields: int) -> Iterator[list[Any]]:
    """Yields the records of enough blocks for one batch at a time."""
    records: list[Any] = []
    size = 0
    for block in container.blocks():
        records += block.records
        size += block.size
        if size >= limits.BATCH_BYTES or len(records) * fields >= _BATCH_CELLS:
            yield records
            records, size = [], 0
    yield records


def _batch(records: Sequence[Any], conversion: Conversion, path: str, first_number: int) -> Batch:
    rows, bad_rows = [], []
    for number, record in enumerate(records, first_number):
        try:
            rows.append(conversion.apply(record))
        except ValueError as error:
            bad_rows.append(BadRow(path, number, None, str(error), json.dumps(record, default=str, ensure_ascii=False)))
        except RecursionError:
            bad_rows.append(BadRow(path, number, None, "it is nested too deeply", raw=""))
    numbers = np.arange(first_number, first_number + len(records))
    numbers = np.delete(numbers, [row.line - first_number for row in bad_rows])
    table = tables.flattened(pa.Table.from_struct_array(pa.array(rows, conversion.arrow_type)))
    return Batch(table, numbers, bad_rows, conversion)
