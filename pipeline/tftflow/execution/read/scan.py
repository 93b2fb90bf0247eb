"""One pass over one block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tftflow.columns.parsed import BadRow
from tftflow.execution.fit.counting import MAX_HELD_TOKENS
from tftflow.execution.read.accounting import ACCOUNT, KEYS, RowAccount
from tftflow.execution.read.kept_batches import SplitBatch
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.read.pins import unchanged
from tftflow.features.summaries.base import Summaries
from tftflow.input.blocks import Block
from tftflow.input.fitted_folds import fold_tables
from tftflow.input.randomness import FOLD, sampled
from tftflow.input.rows import LabelValidator, Rows, read_block

FOLDS = "folds"  # the tag of a fit's notes of its rows' folds

Tagged = tuple[str, Any]
Reject = Callable[[Sequence[BadRow]], None]


class BlockPass:
    """Iterate over `to_analyze` or `to_write`. With ``reject`` it is the first pass, and `notes` has its account."""

    def __init__(
        self, block: Block, spec: PassSpec, label: str, reject: Reject | None, validator: LabelValidator | None = None
    ) -> None:
        self._block = block
        self._spec = spec
        self._label = label
        self._reject, self._validator = reject, validator
        self._account = RowAccount() if reject else None
        self._keys = Summaries()
        self._folds: list[pa.Table] = []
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
        for rows in read_block(self._block, spec.read_spec, spec.selection, derive, spec.reads_ahead, self._validator):
            if self._account is not None and self._reject:
                self._account.add(rows, spec)
                self._reject(rows.bad)
                self._note_folds(rows)
                for place, counts in (pair for batch in rows.splits.values() for pair in spec.checks.keys(batch)):
                    self._keys.add(place, counts)
            yield from rows.coded.items()
            spec.progress.report(self._label, rows.read)

    def _note_folds(self, rows: Rows) -> None:
        selection = self._spec.selection
        for split, batch in rows.splits.items():
            if selection.stored_fold_count and split in selection.analyze:
                self._folds += fold_tables(batch[FOLD].to_numpy() % selection.stored_fold_count, rows.origins[split])

    def to_analyze(self) -> Iterator[tuple[bool, pa.RecordBatch]]:
        """Each batch, and whether it is fitted on."""
        batches = self._batches(self._spec.derived.columns)
        return ((split in self._spec.selection.analyze, batch) for split, batch in batches)

    def to_write(self, keep: Collection[str]) -> Iterator[SplitBatch]:
        """The transform_fn derives its own columns, so only those are added that something else needs."""
        needed = {*keep, *self._spec.selection.columns}
        derived = [name for name in self._spec.derived.columns if name in needed or self._account is not None]
        yield from ((split, rows) for split, batch in self._batches(derived) if len(rows := sampled(batch)))
        if self._spec.cache:  # which makes room for the output as it grows
            self._spec.cache.drop(self._block.index)

    def notes(self, last: bool = False) -> Iterator[Tagged]:
        """Call it after each batch, and a last time."""
        folds, self._folds = self._folds, []
        yield from ((FOLDS, table) for table in folds)
        if self._keys.size > (0 if last else MAX_HELD_TOKENS):
            yield KEYS, self._keys.combined()
            self._keys = Summaries()
        if last and self._account is not None:
            yield ACCOUNT, self._account
