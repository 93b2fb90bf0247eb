"""Reads a few columns of the sound rows of some files."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import failing_clearly
from tftflow.execution.cross_row.shuffle import Gather
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.read.pins import unchanged
from tftflow.features.history.matching import Tally
from tftflow.features.recipe.derived import Derived
from tftflow.graph.tensors import start_tensorflow
from tftflow.input.blocks import Block
from tftflow.input.other_days import SharedColumns
from tftflow.input.rows import scan_block
from tftflow.input.selection import Selection
from tftflow.input.series import Place

_ROWS, _TALLY = "rows", "tally"


@dataclass(frozen=True)
class Scanner:
    spec: PassSpec  # the input's, for its tables and progress
    read_spec: ReadSpec
    selection: Selection
    derived: Derived
    names: tuple[str, ...]
    shared: SharedColumns | None = None  # if given, those of the names that the files lack are filled in
    place: Place | None = None  # of other days

    def scan(self, block: Block) -> Iterator[Any]:
        start_tensorflow()
        names = self.names
        if self.shared:
            names = tuple(dict.fromkeys(name for name in (*names, *self.shared.compared) if name in self.derived.kinds))
        needed = [name for name in self.derived.columns if name in {*names, *self.selection.columns}]
        derive = functools.partial(self.derived.added, needed, self.spec.tables) if needed else None
        with failing_clearly(), unchanged(*(part.file for part in block.parts), *self.derived.files):
            for rows in scan_block(block, self.read_spec, self.selection, derive, names):
                for batch in rows.splits.values():
                    yield self.shared.conformed(batch, self.place) if self.shared else batch
                example = "".join(f"{row.file}, line {row.line}: {row.reason}" for row in rows.bad[:1])
                yield beam.pvalue.TaggedOutput(_TALLY, Tally(read=rows.read, rejected=len(rows.bad), bad_row=example))
                self.spec.progress.report("Gathering keys", rows.read)


@beam.ptransform_fn
def Scan(blocks: beam.PCollection, scanner: Scanner) -> tuple[beam.PCollection, beam.PCollection]:
    """PCollection[Block] -> narrow batches with ROW and KEPT, and Tallies of the rows that were read."""
    outputs = blocks | beam.FlatMap(scanner.scan).with_outputs(_TALLY, main=_ROWS)
    return outputs[_ROWS] | Gather(), outputs[_TALLY]
