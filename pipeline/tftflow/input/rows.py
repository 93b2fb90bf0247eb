"""A block's rows: parsed, checked, filtered and split, with every row accounted for."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, limits, shaping
from tftflow.columns.casting import Target, as_text
from tftflow.columns.dictionaries import with_coded_text
from tftflow.columns.inference import ambiguities
from tftflow.columns.inference.profiles import has_values
from tftflow.columns.parsed import BadRow, Fault, Parsed, shown
from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.columns.schema_rules import SchemaRules
from tftflow.errors import JobFailure, TftflowError, listed
from tftflow.formats import streams
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.input.blocks import Block
from tftflow.input.cross_row import BLOCK_BITS, KEPT, REPEATS, ROW, CrossRowReader
from tftflow.input.partitions import with_partitions
from tftflow.input.selection import Selection

Derive = Callable[[pa.RecordBatch], pa.RecordBatch]  # adds computed and looked-up columns
LabelValidator = Callable[[pa.RecordBatch], list[Fault]]  # finds the rows that a fit cannot take

MISSING_LABEL = "the label is missing"

_LONG_BATCH_ROWS = 90_000
_EMPTY_ROWS = "Rows whose cells are all empty were left out, and are counted as filtered."


@dataclass(frozen=True)
class Rows:
    """``read`` is the sum of the splits' rows, the bad ones and the filtered ones."""

    splits: dict[str, pa.RecordBatch] = field(default_factory=dict)  # none is empty
    bad: list[BadRow] = field(default_factory=list)
    filtered: int = 0
    read: int = 0
    warnings: list[str] = field(default_factory=list)
    gaps: Counter[str] = field(default_factory=Counter)  # missing values that were taken out of lists, by column
    origins: dict[str, list[tuple[str, np.ndarray]]] = field(default_factory=dict)  # by split: files and their lines

    @functools.cached_property
    def coded(self) -> dict[str, pa.RecordBatch]:
        """The splits as a pass hands them on."""
        return {split: with_coded_text(batch) for split, batch in self.splits.items()}

    def origin(self, split: str, row: int) -> tuple[str, int]:
        """The file and the line of one row of a split's batch."""
        for path, lines in self.origins[split]:
            if row < len(lines):
                return path, int(lines[row])
            row -= len(lines)
        raise IndexError(row)


def read_block(
    block: Block,
    read_spec: ReadSpec,
    selection: Selection,
    derive: Derive | None = None,
    ahead: bool = True,
    validator: LabelValidator | None = None,
) -> Iterator[Rows]:
    """The block's rows in order, a few megabytes at a time. A file that cannot be read on raises JobFailure."""
    return _batches(block, read_spec, _RowRouter(block, read_spec, selection, derive, validator), ahead)


def scan_block(
    block: Block, read_spec: ReadSpec, selection: Selection, derive: Derive | None, names: Sequence[str]
) -> Iterator[Rows]:
    """For the annex: as the one split "", these columns of all rows but the bad ones, with ROW and KEPT."""
    return _batches(block, read_spec, _RowRouter(block, read_spec, selection, derive, None, names), True)


def _batches(block: Block, read_spec: ReadSpec, router: _RowRouter, ahead: bool) -> Iterator[Rows]:
    batches = _read(block, read_spec, router)
    # A compressed file cannot be shared among workers, but it can keep a second core busy.
    is_long_stream = any(part.file.compressed and part.file.size > limits.BATCH_BYTES for part in block.parts)
    try:
        yield from streams.read_ahead(batches) if ahead and is_long_stream else batches
    except TftflowError as error:
        raise JobFailure.of(error.message) from None


def _read(block: Block, read_spec: ReadSpec, router: _RowRouter) -> Generator[Rows, None, None]:
    held: list[Rows] = []  # each batch has a fixed cost downstream, for every column
    size = count = 0
    for parsed, files in INPUT_FORMATS[read_spec.format].read_parts(streams.fetched_ahead(block.parts), read_spec):
        held.append(router.sort(parsed, files))
        size += sum(batch.get_total_buffer_size() for batch in held[-1].splits.values())
        size += sum(len(row.raw) + 200 for row in held[-1].bad)
        count += held[-1].read
        if size >= (limits.BATCH_BYTES // 2 if count >= _LONG_BATCH_ROWS else 12 * limits.BATCH_BYTES):
            yield _merged(held)
            held, size, count = [], 0, 0
    if held:
        yield _merged(held)


def _merged(some: Sequence[Rows]) -> Rows:
    if len(some) == 1:
        return some[0]
    names = dict.fromkeys(name for rows in some for name in rows.splits)
    return Rows(
        {name: buffers.concat_batches([rows.splits[name] for rows in some if name in rows.splits]) for name in names},
        [row for rows in some for row in rows.bad],
        sum(rows.filtered for rows in some),
        sum(rows.read for rows in some),
        list(dict.fromkeys(warning for rows in some for warning in rows.warnings)),
        sum((rows.gaps for rows in some), Counter()),
        {name: [origin for rows in some for origin in rows.origins.get(name, ())] for name in names},
    )


class _RowRouter:
    """Sends each parsed row to its split, to the bad rows or out."""

    def __init__(
        self,
        block: Block,
        read_spec: ReadSpec,
        selection: Selection,
        derive: Derive | None,
        validator: LabelValidator | None,
        scanned: Sequence[str] | None = None,
    ) -> None:
        self._scanned, self._next_row = scanned, block.index << BLOCK_BITS
        types = selection.cross_row_types if scanned is None else {}
        self._cross_row = CrossRowReader(block.cross_row, types) if types else None
        self._selection = selection
        self._derive, self._validator = derive, validator
        self._partitions = read_spec.partitions
        self._rules = SchemaRules(read_spec)
        self._targets = shaping.targets_of(read_spec, self._rules.aligned)
        parents = {name[:end] for name in read_spec.names for end, letter in enumerate(name) if letter == "."}
        self._known = {*read_spec.names, *read_spec.ignored, *parents}
        self._used_if_present = read_spec.run.used_if_present
        self._untyped = [name for name in read_spec.run.untyped if name not in read_spec.unused]
        self._tested = set(selection.tested)
        self._unused = set(read_spec.unused) - self._tested
        self._used = [column for column in read_spec.columns if column.name not in self._unused]
        self._closed_up = [] if read_spec.compatibility.exact else self._used
        dense = "it is missing, and the column is dense (see --infer_feature_shape and --schema)"
        self._dense = {column.name: dense for column in self._used if column.tensor == "dense"}
        for name in selection.optional_labels.columns:
            self._dense.pop(name, None)
        self._lacks_label = functools.partial(lacks_label, read_spec=read_spec)
        self._labels = dict.fromkeys(selection.required, MISSING_LABEL)

    def sort(self, parsed: Parsed, files: Sequence[InputFile]) -> Rows:
        file = files[0]  # any others are like it in all but their names
        if self._partitions:
            parsed = replace(
                parsed, groups=[with_partitions(one, file.path, self._partitions) for one in parsed.groups]
            )
        targets = shaping.for_file(self._targets, parsed.cell_formats or file.cell_formats)
        batch, faults = shaping.convert_groups(parsed.groups, targets)
        self._check_sampled(parsed, batch, file)
        batch = self._rules.with_defaults(batch)
        batch, numbers = self._with_cross_row_columns(self._derive(batch) if self._derive else batch, parsed.order)
        batch = self._with_label_flags(batch, targets)
        judged = shaping.nan_as_missing(batch, targets)
        passes = self._selection.passes(judged)
        faults += self._rules.faults(batch) + self._selection.rounding_faults(batch)
        faults = [one for one in faults + self._selection.weighting.faults(batch) if one.column not in self._unused]
        # A row that the filter drops may hold anything, unless the filter or other rows need it.
        faults = [one for one in faults if passes[one.row] or one.column in self._tested]
        # With defaults for the NaNs too, so that a row has one split whether or not the job keeps them.
        places, unplaced = self._selection.assign(self._rules.with_defaults(judged), file.split, passes)
        gaps = _gaps(judged, self._labels, passes, self._lacks_label) + _gaps(batch, self._dense, passes)
        first = {fault.row: fault for fault in reversed(faults + gaps + unplaced)}
        passes[list(first)] = False
        if REPEATS in batch.schema.names:
            passes &= ~buffers.flags(batch[REPEATS])
        if self._validator and len(sound := np.flatnonzero(passes)):
            found = self._validator(batch if passes.all() else batch.take(sound))
            first |= {int(sound[one.row]): one._replace(row=int(sound[one.row])) for one in found}
            passes[list(first)] = False
        bad = parsed.broken + [_bad_row(fault, parsed, files) for fault in first.values()]
        if self._scanned is not None:
            rows = pa.record_batch({name: judged[name] for name in self._scanned} | {ROW: numbers, KEPT: passes})
            sound = rows.filter(~np.isin(np.arange(len(rows)), list(first))) if first else rows
            return Rows({"": sound} if len(sound) else {}, bad, read=batch.num_rows + len(parsed.broken))
        order = np.arange(batch.num_rows) if parsed.order is None else parsed.order
        splits, origins = {}, {}
        for place, name in enumerate(self._selection.split_names):
            rows = order[(passes & (places == place))[order]]
            if len(rows):
                own = batch if len(rows) == batch.num_rows and parsed.order is None else batch.take(rows)
                cuts: Any = [] if parsed.owners is None else np.searchsorted(parsed.owners[rows], range(1, len(files)))
                origins[name] = list(zip((one.name for one in files), np.split(parsed.lines[rows], cuts), strict=True))
                splits[name] = self._selection.random_draws.added(own, name, origins[name])
        warnings = [*parsed.warnings]
        warnings += [warning for kept in splits.values() for warning in self._rules.warnings(kept)]
        return Rows(
            splits,
            sorted(bad, key=lambda row: (row.file, row.line)),
            filtered=batch.num_rows - int(passes.sum()) - len(first) + parsed.empty + parsed.totals,
            read=batch.num_rows + len(parsed.broken) + parsed.empty + parsed.totals,
            warnings=list(dict.fromkeys(warnings + [_EMPTY_ROWS] * bool(parsed.empty))),
            gaps=+Counter(shaping.inner_gaps(parsed.groups, batch, self._closed_up)),
            origins=origins,
        )

    def _with_label_flags(self, batch: pa.RecordBatch, targets: Sequence[Target]) -> pa.RecordBatch:
        optional = self._selection.optional_labels
        cells = shaping.nan_as_missing(batch, targets) if optional.labels else batch
        return optional.flagged(batch, lambda name: self._lacks_label(cells[name]))

    def _with_cross_row_columns(
        self, batch: pa.RecordBatch, order: np.ndarray | None
    ) -> tuple[pa.RecordBatch, np.ndarray]:
        """With the annex's columns; and each row's ROW."""
        first, self._next_row = self._next_row, self._next_row + len(batch)
        places = np.arange(len(batch)) if order is None else np.argsort(order)
        for name, column in self._cross_row.columns(first, len(batch)).items() if self._cross_row else ():
            batch = batch.append_column(name, column if order is None else column.take(places))
        return batch, first + places

    def _check_sampled(self, parsed: Parsed, batch: pa.RecordBatch, file: InputFile) -> None:
        """Fails on what the sample would have had read otherwise, had it held these rows."""
        held = (name for group in parsed.groups for name, array in group.arrays.items() if self._is_new(name, array))
        if missed := sorted(name for name in {*parsed.unread, *held} if self._is_new(name)):
            raise TftflowError(
                f"{file.name} has {listed(missed, 6)}, which no sampled row had. To read such a column, give its type "
                "in input.types and set input.absent_columns: missing. To leave it out, `drop` it."
            )
        for name in self._untyped:
            if cell := ambiguities.number_or_date_example(as_text(buffers.unnest(batch[name])[1].drop_null())):
                raise TftflowError(
                    f"{file.name} has {shown(cell)} in column {name!r}, which was taken for text since no sampled row "
                    "has a value there. Give its type in input.types."
                )

    def _is_new(self, name: str, values: pa.Array | None = None) -> bool:
        return name not in self._known and name in self._used_if_present and (values is None or has_values(values))


def _gaps(
    batch: pa.RecordBatch, reasons: Mapping[str, str], passes: np.ndarray, is_gap: Callable[[Any], Any] = pc.is_null
) -> list[Fault]:
    return [
        Fault(row, name, reason)
        for name, reason in reasons.items()
        if (gaps := is_gap(batch.column(name))).true_count
        for row in np.flatnonzero(passes & buffers.flags(gaps)).tolist()
    ]


def lacks_label(cells: pa.Array, read_spec: ReadSpec) -> pa.Array:
    """White space alone is no class, but for a fit that keeps no gaps, as one of user code does not."""
    if cells.type != pa.large_binary() or not read_spec.keeps_gaps:
        return cells.is_null()
    return pc.match_substring_regex(cells, r"^(\s|\xc2\xa0)+$").fill_null(True)


def _bad_row(fault: Fault, parsed: Parsed, files: Sequence[InputFile]) -> BadRow:
    file = files[0 if parsed.owners is None else parsed.owners[fault.row]]
    return BadRow(file.name, int(parsed.lines[fault.row]), fault.column, fault.reason, parsed.raw(fault.row))
