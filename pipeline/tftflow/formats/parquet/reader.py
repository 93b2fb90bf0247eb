"""Reading Parquet files, and cutting them at row groups."""

from __future__ import annotations

import contextlib
import functools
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
    Marks,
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
    name, title = "parquet", "Parquet"
    usual_expansion = 4

    def recognizes(self, path: str, head: streams.Head) -> bool:
        is_parquet = head.data.startswith(b"PAR1\x15")
        if is_parquet and head.compressed:
            advice = "Decompress it: Parquet has its own compression."
            raise TftflowError(f"{path} is Parquet inside gzip or another compression. {advice}", ("input", "files"))
        return is_parquet

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        groups: list[Cells] = []
        schemas: dict[str, dict[str, pa.DataType]] = {}
        in_memory, lists = 0, list[str]()
        for number, (file, share) in enumerate(shares.items()):
            with _opened(file.path) as opened:
                schemas[file.path] = columns = _columns(opened, file.path)
                readable = [name for name, kind in columns.items() if is_readable(kind)]
                lists += record_lists(pa.struct(opened.schema_arrow))
                every = range(opened.num_row_groups)
                size = sum(_row_bytes(opened, group) * opened.metadata.row_group(group).num_rows for group in every)
                in_memory += size
                chosen = every if size <= share else spread(every, max(1, limits.SAMPLE_WINDOWS // len(shares)))
                for group in chosen:
                    for table in _tables(opened, file.path, group, share // len(chosen) if size > share else share):
                        groups.append(cells_of(table, readable, number))
                        if size > share:
                            break
        kinds = {name: kind for columns in schemas.values() for name, kind in columns.items()}
        unread = {name: kind for name, kind in kinds.items() if not is_readable(kind)}
        names = {path: [name for name in one if is_readable(one[name])] for path, one in schemas.items()}
        for path in names:
            absent_columns(path, names[path], expected, _ADVICE)
        lacking = lacking_columns(names)
        files = list(shares)
        expansion = in_memory / sum(file.size for file in files)
        sample = Sample(self, groups, files, expansion, unread=tuple(unread), lacking=lacking, unreadable=unread)
        return replace(sample, record_lists=(*dict.fromkeys(lists),))

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        if not part.file.size:
            return
        with _opened(part.file.path) as file:
            columns = _columns(file, part.file.path)
            readable = [name for name, kind in columns.items() if is_readable(kind)]
            absent = absent_columns(part.file.name, readable, read_spec, _ADVICE)
            names = [name for name in read_spec.names if name in columns and is_readable(columns[name])]
            unread, number = tuple(sorted(columns.keys() - set(read_spec.names))), part.first_line
            for group in range(part.start, file.num_row_groups if part.end is None else part.end):
                for table in _tables(file, part.file.path, group, limits.BATCH_BYTES):
                    yield replace(parsed_table(table, names, number, unread), warnings=absent)
                    number += table.num_rows

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> object:
        return ()  # the footer tells all

    def cut(self, file: InputFile, surveys: Sequence[object]) -> list[Part]:
        """Parts of whole row groups, with about as many rows each."""
        with _opened(file.path) as opened:
            sizes = [opened.metadata.row_group(group).num_rows for group in range(opened.num_row_groups)]
        cuts: dict[int, tuple[int, int]] = {}  # a part -> its first row group and row
        before, total = 0, sum(sizes) + 1
        for group, size in enumerate(sizes):
            cuts.setdefault(before * len(surveys) // total, (group, before + 1))
            before += size
        ends = [*(group for group, _ in cuts.values()), len(sizes)][1:]
        return [Part(file, group, end, row) for (group, row), end in zip(cuts.values(), ends, strict=False)]


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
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
            in_groups = sum(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
            _check_row_count("the file", stated=file.metadata.num_rows, present=in_groups)
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise TftflowError(
            f"{path} is not Parquet, or is damaged ({str(error).strip()!r}). Copy or write the file again."
        ) from None


def _check_row_count(subject: str, stated: int, present: int) -> None:
    """No checksum covers the footer or a page's header, and Arrow reports nothing when damage there loses rows."""
    if present < stated:
        raise pa.ArrowInvalid(f"{subject} should have {stated:,} rows, and has {present:,}")


def _columns(file: pq.ParquetFile, path: str) -> dict[str, pa.DataType]:
    if len(set(file.schema_arrow.names)) < len(file.schema_arrow.names):
        raise TftflowError(f"{path} has two columns of the same name. Rename one.")
    try:
        empty = pa.table([pa.nulls(0, field.type) for field in file.schema_arrow], file.schema_arrow)
        schema = flattened(_with_index(empty, _range_index(file), 0), _marks(file)).schema
    except NameClash as clash:
        raise TftflowError(f"{path}: {clash}.") from None
    return {one.name: one.type for one in schema if not one.name.startswith("__index_level_")}


def _marks(file: pq.ParquetFile) -> Marks:
    """Parquet's types that Arrow, or an older Arrow, reads as plain bytes."""
    known = {"UUID": UUID, "Interval": INTERVAL}
    leaves = (file.schema.column(place) for place in range(len(file.schema)))
    marked = {leaf.path: known[name] for leaf in leaves if (name := str(leaf.logical_type)) in known}
    return {re.sub(r"\.list\.(element|item)\b", "", path): mark for path, mark in marked.items()}


def _range_index(file: pq.ParquetFile) -> dict[str, range]:
    """pandas stores an index of evenly spaced ints in its metadata alone. With a name, it is a column."""
    schema = file.schema_arrow
    with contextlib.suppress(ValueError, KeyError, TypeError):
        [index] = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        values, name = range(index["start"], index["stop"], index["step"]), index["name"]
        if name is not None and str(name) not in schema.names and len(values) == file.metadata.num_rows:
            return {str(name): values}
    return {}


def _with_index(table: pa.Table, index: Mapping[str, range], first: int) -> pa.Table:
    for name, values in index.items():
        table = table.append_column(name, pa.array(values[first : first + len(table)], pa.int64()))
    return table


def _row_bytes(file: pq.ParquetFile, group: int) -> int:
    facts = file.metadata.row_group(group)
    return int(
        max(
            facts.total_byte_size // max(1, facts.num_rows),
            _LEAST_CELL_BYTES * facts.num_columns,
            _decoded_row_bytes(file),
        )
    )


@functools.lru_cache(maxsize=32)
def _decoded_row_bytes(file: pq.ParquetFile) -> int:
    """Of the first rows. The footer counts a long text once, however many rows a dictionary repeats it in."""
    if file.metadata.num_rows <= _FEW_ROWS:
        return 1
    first = next(file.iter_batches(16, use_threads=False), None)
    return int(first.nbytes // len(first)) + 1 if first else 1


def _tables(file: pq.ParquetFile, path: str, group: int, size: int) -> Iterator[pa.Table]:
    _check_row_size(path, group, _row_bytes(file, group))
    rows = min(_MOST_ROWS, max(1, size // _row_bytes(file, group)))
    marks, index = _marks(file), _range_index(file)
    first = sum(file.metadata.row_group(earlier).num_rows for earlier in range(group)) if index else 0
    rows_read = 0
    for batch in file.iter_batches(rows, row_groups=[group], use_threads=False):
        batch.validate(full=True)
        table = flattened(_with_index(pa.Table.from_batches([batch]), index, first + rows_read), marks)
        rows_read += len(batch)
        if table.nbytes > limits.MAX_RECORD_BYTES:
            _check_row_size(path, group, int(np.sum([*map(_cell_bytes, table.columns)], axis=0).max()))
        yield table
    _check_row_count(f"row group {group}", stated=file.metadata.row_group(group).num_rows, present=rows_read)


def _cell_bytes(column: pa.ChunkedArray) -> np.ndarray:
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
