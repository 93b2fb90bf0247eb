"""Blocks, the units of parallel work: small files are packed together, and large ones are cut."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.formats.csv import ranges as csv_ranges
from tftflow.formats.csv import sample as csv_sample
from tftflow.formats.tfrecord import ranges as tfrecord_ranges

_USUAL_EXPANSION = 4  # of gzip and Parquet


@dataclass(frozen=True)
class Block:
    index: int  # unique and in input order, with gaps where a file gave fewer parts than it might have
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class LargeFile:
    """A file that becomes up to ``count`` blocks, once its ranges are scanned."""

    file: InputFile
    first_index: int
    count: int


def plan_blocks(
    files: Sequence[InputFile], read_spec: ReadSpec, block_bytes: int
) -> tuple[list[Block], list[LargeFile]]:
    """The blocks that are known without opening a file, and the files that are yet to be cut."""
    blocks: list[Block] = []
    large: list[LargeFile] = []
    index, room = 0, 0
    for file in (file for file in files if file.size):
        compressed = file.path.endswith(".gz") if file.compressed is None else file.compressed
        size = file.size * (_USUAL_EXPANSION if compressed or read_spec.format == "parquet" else 1)
        if size > block_bytes and not file.compressed:
            large.append(LargeFile(file, index, min(file.size, math.ceil(size / block_bytes))))
            index, room = index + large[-1].count, 0
        elif size <= room:
            blocks[-1] = Block(blocks[-1].index, (*blocks[-1].parts, Part(file)))
            room -= size
        else:
            blocks.append(Block(index, (Part(file),)))
            index, room = index + 1, block_bytes - size
    return blocks, large


def scan_range(large: LargeFile, number: int, read_spec: ReadSpec) -> Any:
    """What `join_scans` needs to know of one of the file's ranges."""
    file = large.file
    start, end = (file.size * edge // large.count for edge in (number, number + 1))
    if read_spec.dialect:
        return csv_ranges.scan_range(file, csv_sample.dialect_of(file, read_spec, []), start, end)
    return None if read_spec.format == "parquet" else tfrecord_ranges.scan_range(file, start, end)


def join_scans(large: LargeFile, scans: Iterable[tuple[int, Any]], read_spec: ReadSpec) -> list[Block]:
    """The file's blocks, from its numbered scans in any order."""
    ordered = [scan for _, scan in sorted(scans, key=lambda pair: pair[0])]
    if read_spec.format == "parquet":
        from tftflow.formats.parquet.reader import cut_file

        parts = cut_file(large.file, large.count)
    elif ordered[0] is None:
        parts = [Part(large.file)]
    else:
        parts = (csv_ranges if read_spec.dialect else tfrecord_ranges).join_scans(large.file, ordered)
    return [Block(index, (part,)) for index, part in enumerate(parts, large.first_index)]


def find_blocks(files: Sequence[InputFile], read_spec: ReadSpec, block_bytes: int) -> list[Block]:
    """What stages.read.FindBlocks gives, in order and in this process."""
    blocks, large_files = plan_blocks(files, read_spec, block_bytes)
    for large in large_files:
        scans = [(number, scan_range(large, number, read_spec)) for number in range(large.count)]
        blocks += join_scans(large, scans, read_spec)
    return sorted(blocks, key=lambda block: block.index)
