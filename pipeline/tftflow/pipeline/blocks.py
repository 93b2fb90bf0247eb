"""The first stage: the input as blocks, spread over the workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.input import blocks
from tftflow.input.blocks import Block, LargeFile
from tftflow.pipeline.passes import failing_clearly
from tftflow.pipeline.pins import unchanged

_Scanned = tuple[LargeFile, int, Any]


@dataclass(frozen=True)
class _Range:
    index: int
    large: LargeFile


class FindBlocks(beam.PTransform):
    """PBegin -> PCollection[Block].

    Files larger than ``block_bytes`` are scanned range by range on the workers, to find where records start.
    """

    def __init__(self, files: Sequence[InputFile], read_spec: ReadSpec, block_bytes: int) -> None:
        super().__init__()
        self._blocks, self._large = blocks.plan_blocks(files, read_spec, block_bytes)
        self._read_spec = read_spec

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection[Block]:
        whole = begin | "Whole files" >> beam.Create(self._blocks, reshuffle=False)
        if not self._large:
            return whole | "Spread blocks" >> Spread()
        found = (
            begin
            | "Large files" >> beam.Create(self._large, reshuffle=False)
            | "List ranges" >> beam.FlatMap(_ranges)
            | "Spread ranges" >> Spread()
            | "Scan" >> beam.Map(_scan, self._read_spec)
            | "Gather scans" >> beam.GroupByKey()
            | "Cut" >> beam.FlatMap(_cut, self._read_spec)
        )
        return (whole, found) | beam.Flatten() | "Spread blocks" >> Spread()


class Spread(beam.PTransform):
    """PCollection[anything with an ``index``] -> the same, shuffled by that.

    The local runner deals keys out in turn, so this shares the work evenly where Reshuffle's random keys would not.
    """

    def expand(self, work: beam.PCollection[Any]) -> beam.PCollection[Any]:
        return work | beam.Map(_keyed) | beam.GroupByKey() | beam.FlatMap(_unkeyed)


def _keyed(work: Any) -> tuple[int, Any]:
    return work.index, work


def _unkeyed(group: tuple[int, Iterable[Any]]) -> Iterable[Any]:
    return group[1]


def _ranges(large: LargeFile) -> Iterator[_Range]:
    return (_Range(large.first_index + number, large) for number in range(large.count))


def _scan(work: _Range, read_spec: ReadSpec) -> tuple[int, _Scanned]:
    large, number = work.large, work.index - work.large.first_index
    with unchanged(large.file), failing_clearly():
        return large.first_index, (large, number, blocks.scan_range(large, number, read_spec))


def _cut(group: tuple[int, Iterable[_Scanned]], read_spec: ReadSpec) -> list[Block]:
    scans = list(group[1])
    with unchanged(scans[0][0].file), failing_clearly():
        return blocks.join_scans(scans[0][0], [(number, scan) for _, number, scan in scans], read_spec)
