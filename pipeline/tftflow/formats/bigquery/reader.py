"""BigQuery as an input. A job first copies the rows into Parquet files, and then reads those in every pass.

BigQuery gives the rows in another order in each session, and bills each. With a copy, a row has one place, and so
one fold, throughout the job.
"""

from __future__ import annotations

import contextlib
import itertools
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from tftflow.columns import arrow_streams, limits
from tftflow.columns.parsed import Cells, Sample, lacking_columns, spread
from tftflow.columns.read_spec import InputFile
from tftflow.config.settings import InputSettings
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.base import Expected, absent_columns
from tftflow.formats.bigquery.service import BigQuery, Pages, Stream, Table
from tftflow.formats.parquet.reader import ParquetInput
from tftflow.formats.tables import cells_of, flattened, is_readable, record_lists
from tftflow.system import storage

_SAMPLED_STREAMS = 4
_SAMPLED_TABLES = 8


class BigQueryInput(ParquetInput):
    """Samples tables through BigQuery's APIs. The rest is Parquet's, since a job reads its own copy."""

    name = "bigquery"
    title = "BigQuery"
    row_noun = "row"

    def recognizes(self, path: str, head: streams.Head) -> bool:
        return False

    def sample_tables(
        self, tables: Sequence[Table], service: BigQuery, expected: Expected, is_read: Callable[[str], bool]
    ) -> Sample:
        """Samples some of the tables. Only the columns that pass ``is_read`` are asked for."""
        for table in tables:
            absent_columns(table.file.name, table.fields, expected)
        sampled = spread(tables, _SAMPLED_TABLES)
        groups: list[Cells] = []
        unreadable: dict[str, pa.DataType] = {}
        list_columns: list[str] = []
        for number, table in enumerate(sampled):
            for rows in _first_rows(table, service, fields_for(table, is_read), limits.SAMPLE_BYTES // len(sampled)):
                flat = flattened(rows)
                list_columns += record_lists(pa.struct(rows.schema))
                unreadable |= {field.name: field.type for field in flat.schema if not is_readable(field.type)}
                groups.append(cells_of(flat, [name for name in flat.column_names if name not in unreadable], number))
        return Sample(
            self,
            groups,
            [table.file for table in sampled],
            unread=_unread_columns(tables, groups),
            lacking=lacking_columns({table.file.name: list(table.fields) for table in tables}),
            record_lists=tuple(dict.fromkeys(list_columns)),
            unreadable=unreadable,
        )


def _unread_columns(tables: Sequence[Table], groups: Sequence[Cells]) -> tuple[str, ...]:
    read_names = {name for group in groups for name in group.arrays}
    return tuple(dict.fromkeys(name for table in tables for name in table.fields if name not in read_names))


def _first_rows(table: Table, service: BigQuery, fields: Sequence[str], size: int) -> Iterator[pa.Table]:
    """Yields about ``size`` bytes from the starts of a few streams. A query that was not run gives a row of nulls."""
    if table.outline is not None:
        yield pa.Table.from_pylist([{}], table.outline).select(fields)
        return
    table_streams = service.streams(table, fields, _SAMPLED_STREAMS)
    for stream in table_streams:
        yield from itertools.islice(_gathered(service.rows(table.file, stream), size // len(table_streams)), 1)


def find_tables(settings: InputSettings, *, runs_queries: bool) -> list[Table]:
    """Describes the tables that the settings name, each with its split, or the result of their query."""
    service = BigQuery(settings.bigquery, runs_queries=runs_queries)
    if settings.query:
        return [service.query(settings.query)]
    splits: dict[str, str | None] = {}
    for split, paths in settings.by_split.items():
        for path in paths:
            if splits.setdefault(path, split) != split:
                raise TftflowError(f"{path} is in two splits. Name it in one.", ("input", "files"))
    tables = {path: service.table(path) for path in splits}
    return [table._replace(file=replace(table.file, split=splits[path])) for path, table in tables.items()]


def fields_for(table: Table, is_read: Callable[[str], bool]) -> list[str]:
    """Returns the top-level fields to ask for. There is at least one, since none would mean all."""
    fields = [field for name, field in table.fields.items() if is_read(name)]
    return list(dict.fromkeys(fields or list(table.fields.values())[:1]))


def copy_stream(
    service: BigQuery, table: InputFile, stream: Stream | Pages, folder: str, file_bytes: int
) -> Iterator[tuple[InputFile, int]]:
    """Copies a stream into Parquet files, and yields each with its number of rows.

    A retry writes other files, so none changes under its reader.
    """
    groups = map(flattened, _gathered(service.rows(table, stream), 2 * limits.BATCH_BYTES))
    for first in groups:
        path = storage.join(folder, f"{uuid.uuid4().hex}.parquet")
        count = 0
        size = 0
        with storage.open_write(path) as file, pq.ParquetWriter(file, first.schema, compression="lz4") as writer:
            for rows in itertools.chain([first], groups):
                writer.write_table(rows)
                count += len(rows)
                size += rows.nbytes
                if size >= file_bytes:
                    break
        yield InputFile(*storage.stat(path), table.split, compressed=False, stands_for=table.name), count


def _gathered(batches: Generator[pa.RecordBatch, None, None], size: int) -> Iterator[pa.Table]:
    """Yields the batches as tables of about ``size`` bytes, and closes their stream when the caller stops."""
    with contextlib.closing(batches):
        for group in arrow_streams.grouped(batches, size):
            if any(batch.nbytes for batch in group):
                yield pa.Table.from_batches(group)
