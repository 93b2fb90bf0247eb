"""Reading Parquet files, and cutting them at row groups."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tftflow.columns import buffers, limits
from tftflow.columns.inference.profiles import value_type
from tftflow.columns.parsed import Cells, Parsed, Sample, lacking_columns, spread
from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.errors import TftflowError, explained
from tftflow.formats import streams
from tftflow.formats.base import Expected, InputFormat, absent_columns
from tftflow.formats.tables import (
    INTERVAL,
    UUID,
    ColumnMetadata,
    IntervalTooLong,
    NameClash,
    cells_of,
    flattened,
    is_readable,
    parsed_table,
    record_lists,
)

_LEAST_CELL_BYTES = 8  # in memory, however well it is encoded in the file
_MOST_ROWS = 65_536
_FEW_ROWS = 1000
_ADVICE = ". A column of a type that no tensor holds does not count"


class ParquetInput(InputFormat):
    """Reads Parquet files, a row group at a time."""

    name = "parquet"
    title = "Parquet"
    usual_expansion = 4

    def recognizes(self, path: str, head: streams.Head) -> bool:
        is_parquet = head.data.startswith(b"PAR1\x15")
        if is_parquet and head.compressed:
            advice = "Decompress it: Parquet has its own compression."
            raise TftflowError(f"{path} is Parquet inside gzip or another compression. {advice}", ("input", "files"))
        return is_parquet

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        groups: list[Cells] = []
        types: dict[str, pa.DataType] = {}
        readable: dict[str, list[str]] = {}  # by the file's path
        list_columns: list[str] = []
        memory_bytes = 0
        most_groups = max(1, limits.SAMPLE_WINDOWS // len(shares))
        for number, (file, share) in enumerate(shares.items()):
            with _opened(file.path) as opened:
                columns = _columns(opened, file.path)
                types |= columns
                readable[file.path] = _readable(columns)
                list_columns += record_lists(pa.struct(opened.schema_arrow))
                size = _memory_bytes(opened)
                memory_bytes += size
                if size <= share:
                    tables = _all_tables(opened, file.path, share)
                else:
                    tables = _spread_tables(opened, file.path, share, most_groups)
                groups += [cells_of(table, readable[file.path], number) for table in tables]
        for path, names in readable.items():
            absent_columns(path, names, expected, _ADVICE)
        unreadable = {name: arrow_type for name, arrow_type in types.items() if not is_readable(arrow_type)}
        return Sample(
            self,
            groups,
            list(shares),
            expansion=memory_bytes / sum(file.size for file in shares),
            unread=tuple(unreadable),
            unreadable=unreadable,
            lacking=lacking_columns(readable),
            record_lists=tuple(dict.fromkeys(list_columns)),
        )

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        """Reads a part, whose start and end count row groups and not bytes."""
        if not part.file.size:
            return
        with _opened(part.file.path) as file:
            columns = _columns(file, part.file.path)
            warnings = absent_columns(part.file.name, _readable(columns), read_spec, _ADVICE)
            names = [name for name in read_spec.names if name in columns and is_readable(columns[name])]
            unread = tuple(sorted(columns.keys() - set(read_spec.names)))
            number = part.first_line
            end = file.num_row_groups if part.end is None else part.end
            for group in range(part.start, end):
                for table in _tables(file, part.file.path, group, limits.BATCH_BYTES):
                    yield replace(parsed_table(table, names, number, unread), warnings=warnings)
                    number += table.num_rows

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> object:
        return ()  # The footer tells `cut` all that it needs.

    def cut(self, file: InputFile, surveys: Sequence[object]) -> list[Part]:
        """Returns parts of whole row groups, with about as many rows each."""
        with _opened(file.path) as opened:
            group_rows = _group_rows(opened)
        rows_before = [0, *itertools.accumulate(group_rows)]
        first_groups: dict[int, int] = {}  # by the part's number
        for group in range(len(group_rows)):
            first_groups.setdefault(rows_before[group] * len(surveys) // (rows_before[-1] + 1), group)
        edges = [*first_groups.values(), len(group_rows)]
        return [Part(file, start, end, rows_before[start] + 1) for start, end in itertools.pairwise(edges)]


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    """Opens a file, and turns any damage that shows while it is open into an error that names it."""
    with explained(path):
        stored = streams.open_input(path, 1 << 20)
    try:
        with stored:
            file = pq.ParquetFile(
                stored,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's year 9999 would wrap around.
            )
            _check_row_count("the file", stated=file.metadata.num_rows, present=sum(_group_rows(file)))
            yield file
    except IntervalTooLong as error:
        raise TftflowError(f"{path}: {error.message}") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise TftflowError(
            f"{path} is not Parquet, or is damaged ({str(error).strip()!r}). Copy or write the file again."
        ) from None


def _group_rows(file: pq.ParquetFile) -> list[int]:
    """Returns each row group's number of rows, as the footer states it."""
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def _check_row_count(subject: str, stated: int, present: int) -> None:
    """No checksum covers the footer or a page's header, and Arrow reports nothing when damage there loses rows."""
    if present < stated:
        raise pa.ArrowInvalid(f"{subject} should have {stated:,} rows, and has {present:,}")


def _columns(file: pq.ParquetFile, path: str) -> dict[str, pa.DataType]:
    """Returns the type of each flattened column, without the index that pandas stores under no name."""
    if len(set(file.schema_arrow.names)) < len(file.schema_arrow.names):
        raise TftflowError(f"{path} has two columns of the same name. Rename one.")
    try:
        empty = pa.table([pa.nulls(0, field.type) for field in file.schema_arrow], file.schema_arrow)
        schema = flattened(_with_index(empty, _range_index(file), 0), _column_metadata(file)).schema
    except NameClash as clash:
        raise TftflowError(f"{path}: {clash}.") from None
    return {field.name: field.type for field in schema if not field.name.startswith("__index_level_")}


def _readable(columns: Mapping[str, pa.DataType]) -> list[str]:
    return [name for name, arrow_type in columns.items() if is_readable(arrow_type)]


def _column_metadata(file: pq.ParquetFile) -> ColumnMetadata:
    """Returns what the columns hold whose Parquet types Arrow, or an older Arrow, reads as plain bytes."""
    by_logical_type = {"UUID": UUID, "Interval": INTERVAL}
    metadata = {}
    for index in range(len(file.schema)):
        leaf = file.schema.column(index)
        if leaf_metadata := by_logical_type.get(str(leaf.logical_type)):
            metadata[re.sub(r"\.list\.(element|item)\b", "", leaf.path)] = leaf_metadata
    return metadata


def _range_index(file: pq.ParquetFile) -> dict[str, range]:
    """Returns the named index of evenly spaced ints that pandas stores in its metadata alone, if there is one."""
    schema = file.schema_arrow
    with contextlib.suppress(ValueError, KeyError, TypeError):
        [index] = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        name = index["name"]
        values = range(index["start"], index["stop"], index["step"])
        if name is not None and str(name) not in schema.names and len(values) == file.metadata.num_rows:
            return {str(name): values}
    return {}


def _with_index(table: pa.Table, index: Mapping[str, range], first: int) -> pa.Table:
    """Adds the index as a column to a table that starts at the file's row ``first``."""
    for name, values in index.items():
        table = table.append_column(name, pa.array(values[first : first + len(table)], pa.int64()))
    return table


def _memory_bytes(file: pq.ParquetFile) -> int:
    """Estimates the size of the whole file in memory."""
    return sum(_row_bytes(file, group) * rows for group, rows in enumerate(_group_rows(file)))


def _row_bytes(file: pq.ParquetFile, group: int) -> int:
    """Estimates the size of one of a row group's rows in memory, erring on the large side."""
    metadata = file.metadata.row_group(group)
    encoded_bytes = metadata.total_byte_size // max(1, metadata.num_rows)
    return int(max(encoded_bytes, _LEAST_CELL_BYTES * metadata.num_columns, _decoded_row_bytes(file)))


@functools.lru_cache(maxsize=32)
def _decoded_row_bytes(file: pq.ParquetFile) -> int:
    """Measures the first rows. The footer counts a long text once, however often a dictionary repeats it."""
    if file.metadata.num_rows <= _FEW_ROWS:
        return 1
    first = next(file.iter_batches(16, use_threads=False), None)
    return int(first.nbytes // len(first)) + 1 if first else 1


def _all_tables(file: pq.ParquetFile, path: str, size: int) -> Iterator[pa.Table]:
    for group in range(file.num_row_groups):
        yield from _tables(file, path, group, size)


def _spread_tables(file: pq.ParquetFile, path: str, share: int, most_groups: int) -> Iterator[pa.Table]:
    """Yields about ``share`` bytes in all, from the starts of row groups that are spread over the file."""
    groups = spread(range(file.num_row_groups), most_groups)
    for group in groups:
        yield from itertools.islice(_tables(file, path, group, share // len(groups)), 1)


def _tables(file: pq.ParquetFile, path: str, group: int, size: int) -> Iterator[pa.Table]:
    """Yields a row group as flat tables of about ``size`` bytes."""
    _check_row_size(path, group, _row_bytes(file, group))
    rows = min(_MOST_ROWS, max(1, size // _row_bytes(file, group)))
    metadata = _column_metadata(file)
    index = _range_index(file)
    first = sum(file.metadata.row_group(earlier).num_rows for earlier in range(group)) if index else 0
    rows_read = 0
    for batch in file.iter_batches(rows, row_groups=[group], use_threads=False):
        batch.validate(full=True)
        table = flattened(_with_index(pa.Table.from_batches([batch]), index, first + rows_read), metadata)
        rows_read += len(batch)
        if table.nbytes > limits.MAX_RECORD_BYTES:
            _check_row_size(path, group, int(np.sum([*map(_cell_bytes, table.columns)], axis=0).max()))
        yield table
    _check_row_count(f"row group {group}", stated=file.metadata.row_group(group).num_rows, present=rows_read)


def _cell_bytes(column: pa.ChunkedArray) -> np.ndarray:
    """Returns the size of each row's cell in a column."""
    levels, values = buffers.unnest(column.combine_chunks())
    if is_readable(values.type) and value_type(values.type) == "string":
        sizes = buffers.numbers(pc.binary_length(values.cast(pa.large_binary()))).astype(np.int64)
    else:
        sizes = np.full(len(values), values.nbytes // max(len(values), 1))
    return buffers.values_per_row([*levels, sizes])


def _check_row_size(path: str, group: int, size: int) -> None:
    if size > limits.MAX_RECORD_BYTES:
        raise TftflowError(
            f"{path}: a row in row group {group} has {size:,} bytes, and the limit is "
            f"{limits.MAX_RECORD_BYTES >> 20} MiB. Write it as several rows, or leave it out."
        )
