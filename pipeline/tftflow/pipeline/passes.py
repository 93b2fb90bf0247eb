"""One pass over one block. The first pass also accounts for every row.

Counts travel as data, not as Beam counters, so a retried bundle or a later pass counts nothing twice.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from tftflow.errors import JobFailure, TftflowError
from tftflow.input.chance import sampled, visible
from tftflow.input.rows import Block, Rows, Selection, read_block
from tftflow.input.source import ReadSpec
from tftflow.output.staging import Staging
from tftflow.pipeline.batch_cache import BatchCache, SplitBatch
from tftflow.pipeline.pins import unchanged
from tftflow.pipeline.progress import Progress
from tftflow.pipeline.write import RejectWriter
from tftflow.recipe.derived import Derived, matched_column
from tftflow.statistics.table import TableSketch
from tftflow.steps.tables import Tables

ACCOUNT = "tally"

_SAMPLE_ROWS = 20
_SAMPLE_CHARACTERS = 500
_MAX_WARNINGS = 100


class Sketches(dict[str, TableSketch]):
    """Statistics by split."""

    def add(self, split: str, batch: pa.RecordBatch) -> None:
        self.setdefault(split, TableSketch()).add(batch)

    def merge(self, other: Sketches) -> None:
        for split, sketch in other.items():
            self[split] = self[split].merge(sketch) if split in self else sketch

    def protos(self) -> dict[str, Any]:
        return {split: self[split].to_proto(split) for split in sorted(self)}


@dataclass
class RowAccount:
    read: int = 0
    rejected: int = 0
    filtered: int = 0
    rows: Counter[str] = field(default_factory=Counter)  # to write, by split
    matches: Counter[tuple[str, bool]] = field(default_factory=Counter)  # rows that each lookup found, or did not
    present: Counter[str] = field(default_factory=Counter)  # cells by column, in the splits that are fitted on
    gaps: Counter[str] = field(default_factory=Counter)  # missing values that were taken out of lists, by column
    bad_rows: list[dict[str, Any]] = field(default_factory=list)  # the first few
    warnings: set[str] = field(default_factory=set)
    sketches: Sketches = field(default_factory=Sketches)

    def add(self, rows: Rows, spec: PassSpec) -> None:
        bad = [dataclasses.asdict(row) for row in rows.bad[:_SAMPLE_ROWS]]
        part = RowAccount(rows.read, len(rows.bad), rows.filtered, gaps=rows.gaps, warnings=set(rows.warnings))
        part.bad_rows = [{**row, "raw": row["raw"][:_SAMPLE_CHARACTERS]} for row in bad]
        for split, batch in rows.splits.items():
            part.rows[split] = sampled(batch).num_rows
            part.filtered += batch.num_rows - part.rows[split]
            for name in spec.derived.lookups:
                misses = batch[matched_column(name)].null_count
                part.matches.update({(name, True): batch.num_rows - misses, (name, False): misses})
            if split in spec.selection.analyze:
                nulls = zip(batch.schema.names, batch.columns, strict=True)
                part.present.update({name: batch.num_rows - column.null_count for name, column in nulls})
            if spec.statistics:
                self.sketches.add(split, visible(batch))
        self.merge(part)

    def matched(self, lookup: str) -> float:
        return self.matches[lookup, True] / max(self.matches[lookup, True] + self.matches[lookup, False], 1)

    def merge(self, other: RowAccount) -> RowAccount:
        self.read += other.read
        self.rejected += other.rejected
        self.filtered += other.filtered
        self.rows.update(other.rows)
        self.matches.update(other.matches)
        self.present.update(other.present)
        self.gaps.update(other.gaps)
        self.bad_rows = sorted(self.bad_rows + other.bad_rows, key=lambda row: (row["file"], row["line"]))[
            :_SAMPLE_ROWS
        ]
        self.warnings = set(sorted(self.warnings | other.warnings)[:_MAX_WARNINGS])
        self.sketches.merge(other.sketches)
        return self


@dataclass(frozen=True)
class PassSpec:
    read_spec: ReadSpec
    selection: Selection
    staging: Staging
    statistics: bool
    progress: Progress
    cache: BatchCache | None = None
    derived: Derived = field(default_factory=Derived)
    transform_fn: Shared = field(default_factory=Shared)
    _tables: Shared = field(default_factory=Shared)

    @functools.cached_property
    def tables(self) -> Tables:
        """One copy for all of a worker's threads. It is held here, since Shared keeps only its latest object alive."""
        tables: Tables = self._tables.acquire(Tables) if self.derived.lookups else Tables()
        return tables


class BlockPass:
    """Iterate over `to_analyze` or `to_write`, then emit `outputs`."""

    def __init__(self, block: Block, spec: PassSpec, label: str, accounts: bool) -> None:
        self._block = block
        self._spec = spec
        self._label = label
        self._account = RowAccount() if accounts else None
        self._tables = spec.tables

    def _batches(self, derived: Collection[str]) -> Iterator[SplitBatch]:
        cache, index = self._spec.cache, self._block.index
        self._spec.progress.report(self._label, 0)
        with unchanged(*(part.file for part in self._block.parts), *self._spec.derived.files):
            if cache and self._account is not None:
                yield from cache.record(index, self._read(derived))
            elif cache and cache.has(index):
                for split, batch in cache.play(index):
                    yield split, batch
                    self._spec.progress.report(self._label, batch.num_rows)
            else:
                yield from self._read(derived)

    def _read(self, derived: Collection[str]) -> Iterator[SplitBatch]:
        spec = self._spec
        derive = functools.partial(spec.derived.added, derived, self._tables) if derived else None
        with RejectWriter(spec.staging, self._block.index) as rejects:
            for rows in read_block(self._block, spec.read_spec, spec.selection, derive):
                if self._account is not None:
                    self._account.add(rows, spec)
                    rejects.write(rows.bad)
                yield from rows.splits.items()
                spec.progress.report(self._label, rows.read)

    def to_analyze(self) -> Iterator[pa.RecordBatch]:
        batches = self._batches(self._spec.derived.columns)
        return (batch for split, batch in batches if split in self._spec.selection.analyze)

    def to_write(self, keep: Collection[str]) -> Iterator[SplitBatch]:
        """The transform_fn derives its own columns, so only those are added that something else needs."""
        needed = {*keep, *self._spec.selection.columns}
        derived = [name for name in self._spec.derived.columns if name in needed or self._account is not None]
        return ((split, rows) for split, batch in self._batches(derived) if len(rows := sampled(batch)))

    def outputs(self) -> list[beam.pvalue.TaggedOutput]:
        return [] if self._account is None else [beam.pvalue.TaggedOutput(ACCOUNT, self._account)]


@contextlib.contextmanager
def failing_clearly() -> Iterator[None]:
    """Let a user's mistake that only a worker can find reach the user as its message."""
    try:
        yield
    except TftflowError as error:
        raise JobFailure.of(error.message) from error
