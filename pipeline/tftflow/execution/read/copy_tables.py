"""The first stage of a job that reads BigQuery, which copies the rows into the working folder as blocks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam

from tftflow.columns.read_spec import InputFile, Part
from tftflow.errors import failing_clearly
from tftflow.execution.progress import Progress
from tftflow.execution.read.find_blocks import Spread
from tftflow.execution.spill import explaining_scratch
from tftflow.formats.bigquery.reader import copy_stream, fields_for
from tftflow.formats.bigquery.service import BigQuery, Pages, Stream, Table
from tftflow.input.blocks import Block

_LEAST_FILE_BYTES = 32 << 20
_LABEL = "Reading BigQuery"

Copy = tuple[tuple[int, int], InputFile, int]  # its place among all, the file, and its rows


@dataclass(frozen=True)
class _Work:
    """One stream of a table, for one worker to copy."""

    index: int
    table: InputFile
    stream: Stream | Pages


@dataclass(frozen=True)
class Copier:
    """Copies BigQuery's streams to Parquet files in ``folder``."""

    service: BigQuery
    folder: str
    block_bytes: int
    progress: Progress

    def streams(self, _: bytes, tables: Sequence[tuple[Table, list[str]]]) -> Iterator[_Work]:
        """Opens the read sessions. A session lasts six hours, so this happens when the job runs and not at launch."""
        with failing_clearly():
            streams = [
                (table.file, stream)
                for table, fields in tables
                for stream in self.service.streams(table, fields, math.ceil(table.file.size / self.block_bytes))
            ]
        return (_Work(index, table, stream) for index, (table, stream) in enumerate(streams))

    def copy(self, work: _Work) -> Iterator[tuple[None, Copy]]:
        """Yields the stream's files under one key, so that `_blocks` gets those of all streams together."""
        size = max(self.block_bytes, _LEAST_FILE_BYTES)
        self.progress.report(_LABEL, 0)
        with failing_clearly(), explaining_scratch(self.folder):
            files = copy_stream(self.service, work.table, work.stream, self.folder, size)
            for number, (file, rows) in enumerate(files):
                self.progress.report(_LABEL, rows)
                yield None, ((work.index, number), file, rows)


@beam.ptransform_fn
def CopyTables(
    begin: beam.pvalue.PBegin, copier: Copier, tables: Sequence[Table], columns: Collection[str]
) -> beam.PCollection:
    """Starts a pipeline, and gives a Block for each file to which these columns of the tables were copied."""
    wanted = [(table, fields_for(table, columns.__contains__)) for table in tables]
    return (
        begin
        | beam.Impulse()
        | "Open sessions" >> beam.FlatMap(copier.streams, wanted)
        | "Spread streams" >> Spread()
        | "Copy" >> beam.FlatMap(copier.copy)
        | "Gather copies" >> beam.GroupByKey()
        | "Number rows" >> beam.FlatMapTuple(_blocks)
        | "Spread blocks" >> Spread()
    )


def _blocks(_: None, copies: Iterable[Copy]) -> Iterator[Block]:
    """Makes a block of each file, and numbers the rows through each table as if they were its lines."""
    rows_before = Counter[str]()
    for index, (_place, file, rows) in enumerate(sorted(copies, key=lambda copy: copy[0])):
        yield Block(index, (Part(file, first_line=rows_before[file.name] + 1),))
        rows_before[file.name] += rows
