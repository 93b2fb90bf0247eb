"""Blocks, the units of parallel work: small files are packed together, and large ones are cut."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.formats.streams import SUFFIXES

_USUAL_EXPANSION = 4  # of a compressed file
_REQUEST_BYTES = 1 << 20  # what could be read in the time that opening a remote file takes


@dataclass(frozen=True)
class Block:
    index: int  # unique and in input order, with gaps where a file gave fewer parts than it might have
    parts: tuple[Part, ...]
    cross_row: Mapping[int, str] = field(default_factory=dict)  # the path of each of its pages


@dataclass(frozen=True)
class LargeFile:
    """A file that becomes up to ``count`` blocks, once its ranges are surveyed."""

    file: InputFile
    first_index: int
    count: int


def latency_bytes(file: InputFile) -> int:
    return _REQUEST_BYTES if file.path.startswith("gs://") else 0


def plan_blocks(
    files: Sequence[InputFile], read_spec: ReadSpec, block_bytes: int, cut_bytes: int | None = None
) -> tuple[list[Block], list[LargeFile]]:
    """The blocks that are known without opening a file, and the files that are yet to be cut.

    A file is cut into parts of ``cut_bytes``, by default the size of a block.
    """
    cut_bytes = cut_bytes or block_bytes
    packs: list[tuple[int, list[Part]]] = []
    large: list[LargeFile] = []
    index, room = 0, 0
    for file in (file for file in files if file.size):
        compressed = file.path.endswith(SUFFIXES) if file.compressed is None else file.compressed
        size = file.size * (_USUAL_EXPANSION if compressed else INPUT_FORMATS[read_spec.format].usual_expansion)
        if size > cut_bytes and not file.compressed:
            large.append(LargeFile(file, index, min(file.size, math.ceil(size / cut_bytes))))
            index, room = index + large[-1].count, 0
        elif (size := size + latency_bytes(file)) <= room:
            packs[-1][1].append(Part(file))
            room -= size
        else:
            packs.append((index, [Part(file)]))
            index, room = index + 1, block_bytes - size
    return [Block(index, tuple(parts)) for index, parts in packs], large


def survey_range(large: LargeFile, number: int, read_spec: ReadSpec) -> Any:
    """What `cut_file` needs to know of one of the file's ranges."""
    start, end = (large.file.size * edge // large.count for edge in (number, number + 1))
    return INPUT_FORMATS[read_spec.format].survey_range(large.file, start, end, read_spec)


def cut_file(large: LargeFile, surveys: Sequence[Any], read_spec: ReadSpec) -> list[Block]:
    """The file's blocks, from the surveys of its ranges in order."""
    parts = [Part(large.file)] if surveys[0] is None else INPUT_FORMATS[read_spec.format].cut(large.file, surveys)
    return [Block(index, (part,)) for index, part in enumerate(parts, large.first_index)]
