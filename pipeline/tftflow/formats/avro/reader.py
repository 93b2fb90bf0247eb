"""Avro as an input. One worker reads a file."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.parsed import BadRow, Cells, Parsed, Sample, lacking_columns
from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.errors import TftflowError
from tftflow.formats import streams, tables
from tftflow.formats.base import Expected, InputFormat, absent_columns

if TYPE_CHECKING:
    from tftflow.formats.avro.batches import Batch

_EXACT_IN_FLOAT64 = 2.0**53
_WHOLE_NUMBER = r"^-?\d+(\.0*)?$"


class AvroInput(InputFormat):
    """Reads Avro container files."""

    name = "avro"
    title = "Avro"
    is_slow = True
    usual_expansion = 3

    def recognizes(self, path: str, head: streams.Head) -> bool:
        is_avro = head.data.startswith(b"Obj\x01") and b"avro." in head.data
        if is_avro and head.compressed:
            advice = "Decompress it: Avro has its own compression."
            raise TftflowError(f"{path} is Avro inside gzip or another compression. {advice}", ("input", "files"))
        return is_avro

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        groups: list[Cells] = []
        bad_rows: list[BadRow] = []
        names: dict[str, list[str]] = {}
        unreadable: dict[str, pa.DataType] = {}
        record_lists: dict[str, None] = {}
        spelt_numbers: dict[str, set[int]] = {}  # by column, the files that hold its numbers as text
        for place, (file, share) in enumerate(shares.items()):
            batches = _first_batches(file.path, share, is_raw=expected.has_raw_avro)
            schema = batches[0].table.schema
            unreadable |= {field.name: field.type for field in schema if not tables.is_readable(field.type)}
            names[file.path] = [name for name in schema.names if name not in unreadable]
            absent_columns(file.path, names[file.path], expected)
            record_lists |= dict.fromkeys(tables.record_lists(batches[0].conversion.arrow_type))
            for name in set(batches[0].spelt_numbers).intersection(names[file.path]):
                spelt_numbers.setdefault(name, set()).add(place)
            groups += [tables.cells_of(batch.table, names[file.path], place) for batch in batches if len(batch.table)]
            bad_rows += [row for batch in batches for row in batch.bad_rows]
        for name in spelt_numbers.keys() - set(expected.texts):
            groups = _with_numbers(groups, name, spelt_numbers[name])
        return Sample(
            self,
            groups,
            list(shares),
            self.usual_expansion,
            broken=bad_rows,
            lacking=lacking_columns(names),
            unread=tuple(unreadable),
            unreadable=unreadable,
            record_lists=tuple(record_lists),
        )

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        """Numbers that are held as text stay so: the column's type reads them, as it would in a CSV file."""
        if not part.file.size:
            return
        for batch in _read_batches(part.file.path, is_raw=read_spec.compatibility.has_raw_avro):
            readable = [field.name for field in batch.table.schema if tables.is_readable(field.type)]
            warnings = absent_columns(part.file.name, readable, read_spec)
            names = [name for name in read_spec.names if name in readable]
            unread = tuple(sorted(set(batch.table.column_names) - set(read_spec.names)))
            if len(batch.table) or batch.bad_rows:
                parsed = tables.parsed_table(batch.table, names, 1, unread)
                yield replace(parsed, lines=batch.record_numbers, broken=batch.bad_rows, warnings=warnings)


def _read_batches(path: str, *, is_raw: bool) -> Iterator[Batch]:
    from tftflow.formats.avro.batches import read_batches  # Other formats need not wait for fastavro's import.

    return read_batches(path, is_raw=is_raw)


def _first_batches(path: str, share: int, *, is_raw: bool) -> list[Batch]:
    """Returns a file's first batches, which hold about ``share`` bytes. There is at least one."""
    batches = []
    for batch in _read_batches(path, is_raw=is_raw):
        batches.append(batch)
        share -= batch.table.nbytes + sum(len(row.raw) for row in batch.bad_rows)
        if share < 0:
            break
    return batches


def _with_numbers(groups: Sequence[Cells], name: str, files: Container[int]) -> list[Cells]:
    """Returns the sample with these files' spelt numbers in a numeric type, so that the column is inferred as one."""
    cells = {place: buffers.unnest(group.arrays[name]) for place, group in enumerate(groups) if group.file in files}
    result = list(groups)
    try:
        numbers = _as_numbers(pa.chunked_array([texts for _, texts in cells.values()], pa.large_string()))
    except pa.ArrowInvalid:  # Only text holds them all.
        return result
    start = 0
    for place, (levels, texts) in cells.items():
        values = numbers.slice(start, len(texts))
        start += len(texts)
        column = buffers.renest(levels, values) if levels else values
        result[place] = replace(groups[place], arrays=groups[place].arrays | {name: column})
    return result


def _as_numbers(chunks: pa.ChunkedArray) -> pa.Array:
    """Returns the texts as float64 or, if that could round a whole number, as int64.

    It raises ArrowInvalid if neither type holds them all.
    """
    texts = chunks.combine_chunks()
    floats = texts.cast(pa.float64())
    large = texts.filter(pc.greater_equal(pc.abs(floats), _EXACT_IN_FLOAT64))
    if not pc.match_substring_regex(large, _WHOLE_NUMBER).true_count:
        return floats
    return pc.replace_substring_regex(texts, r"\.0*$", "").cast(pa.int64())
