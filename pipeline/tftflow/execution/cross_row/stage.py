"""Reads the few columns that `dedup`, `splits.last` and the histories need, and gives each block their results.

A daily job is the same stage on more files: the rows of other days join the input's, and get no results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.execution import sorting
from tftflow.execution.cross_row.scan import Scan, Scanner
from tftflow.execution.cross_row.shuffle import GATHERED_BYTES, Attach, Group, Shuffle
from tftflow.execution.cross_row.windows import FindWindows, HistorySpec
from tftflow.execution.merge import MergeAll
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.input.cross_row import KEPT, REPEATS
from tftflow.input.other_days import Comparison, Overlap, input_rows, other_rows
from tftflow.input.same_key import late_rows, without_repeats
from tftflow.input.selection import LastRows
from tftflow.input.series import Place

_ROWS, _REPEATS = "rows", "repeats"

Files = tuple[beam.PCollection, Scanner]  # their blocks, and how to read those


@dataclass(frozen=True)
class DayFiles:
    """The other days of some histories."""

    histories: tuple[str, ...]
    files: dict[Place, Files]
    comparison: Comparison  # for those whose place is unknown


@beam.ptransform_fn
def CrossRowResults(
    blocks: beam.PCollection,
    scanner: Scanner,
    shuffle: Shuffle,
    other_days: Sequence[DayFiles],
    histories: Sequence[tuple[HistorySpec, Files | None]],
    fit: beam.PCollection | None,
) -> tuple[beam.PCollection, list[beam.PCollection]]:
    """PCollection[Block] -> the same with their annex, and for each history a PCollection of its one Tally.

    A history of another table comes with its files. ``fit`` is the saved one that a job in transform mode applies.
    """
    spec: PassSpec = scanner.spec
    dedup, last = spec.selection.dedup, spec.selection.last
    rows, _ = blocks | "Scan" >> Scan(scanner)
    others, read, pieces, tallies = [], [], [], []
    for number, days in enumerate(other_days):
        rows, days_rows, days_read = rows | f"OtherDays{number}" >> _ReadOtherDays(days, shuffle)
        others.append(days_rows)
        read.append(days_read)

    if dedup and not others:
        rows, repeats = rows | "Dedup" >> _Dedup(dedup, shuffle)
        pieces.append(repeats)
    elif dedup:
        # Two sets of files may hold the same days, so each meets the input alone.
        for number, days_rows in enumerate(others):
            together = (rows, days_rows) | f"AllDays{number}" >> beam.Flatten()
            firsts, repeats = together | f"Dedup{number}" >> _Dedup(dedup, shuffle)
            rows, others[number] = firsts | f"Apart{number}" >> _Apart()
            pieces.append(repeats)

    if last:
        keyed = rows | "LastByKey" >> beam.FlatMap(_kept_by_key, last.key, shuffle) | "LastGroups" >> beam.GroupByKey()
        pieces.append(keyed | "Last" >> beam.FlatMap(_late, last, shuffle))

    days_of = {name: number for number, days in enumerate(other_days) for name in days.histories}
    for number, (history, table) in enumerate(histories):
        own_rows, events, events_read = rows, None, []
        if table:
            events, table_read = table[0] | f"ScanEvents{number}" >> Scan(table[1])
            events_read = [table_read]
        elif (days_number := days_of.get(history.matcher.history.name)) is not None:
            own_rows = (rows, others[days_number]) | f"Events{number}" >> beam.Flatten()
            events_read = read[days_number]
        results, tally = own_rows | f"History{number}" >> FindWindows(history, spec, shuffle, events, events_read, fit)
        pieces.append(results)
        tallies.append(tally)
    return blocks | Attach(pieces, shuffle, *tallies), tallies


@beam.ptransform_fn
def _ReadOtherDays(rows: beam.PCollection, days: DayFiles, shuffle: Shuffle) -> tuple[Any, Any, list[Any]]:
    """The input's rows -> the same, the other days' rows without the input's copies, and their Tallies."""
    others, tallies = [], []
    for place, (blocks, scanner) in days.files.items():
        scanned, read = blocks | f"Scan {place.value}" >> Scan(scanner)
        if place == Place.UNKNOWN:
            rows, scanned = (rows, scanned) | "Both" >> beam.Flatten() | _Reconcile(days.comparison, shuffle) | _Apart()
        others.append(scanned)
        tallies.append(read)
    return rows, others | "Others" >> beam.Flatten(), tallies


@beam.ptransform_fn
def _Reconcile(rows: beam.PCollection, comparison: Comparison, shuffle: Shuffle) -> beam.PCollection:
    """Each group is read twice, since whether a row is a copy or a repeat depends on all the others."""
    groups = rows | beam.FlatMap(shuffle.by_key, comparison.shuffle_key) | beam.GroupByKey()
    parts = groups | "Compare" >> beam.Map(_overlap, comparison, shuffle)
    nothing = rows.pipeline | beam.Impulse() | "Nothing" >> beam.Map(lambda _: Overlap())
    overlap = (parts, nothing) | beam.Flatten() | MergeAll() | "Check" >> beam.Map(comparison.checked)
    return groups | "Apply" >> beam.Map(_reconciled, comparison, shuffle, beam.pvalue.AsSingleton(overlap))


def _overlap(group: Group, comparison: Comparison, shuffle: Shuffle) -> Overlap:
    return comparison.overlap(buffers.concat_batches(list(shuffle.fetch(group[1]))))


def _reconciled(group: Group, comparison: Comparison, shuffle: Shuffle, overlap: Overlap) -> pa.RecordBatch:
    return comparison.reconciled(buffers.concat_batches(list(shuffle.fetch(group[1]))), overlap)


@beam.ptransform_fn
def _Apart(rows: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
    """PCollection[RecordBatch] -> the input's rows, and the other days'."""
    return rows | beam.Map(input_rows), rows | beam.Map(other_rows)


@beam.ptransform_fn
def _Dedup(rows: beam.PCollection, key: Sequence[str], shuffle: Shuffle) -> tuple[beam.PCollection, beam.PCollection]:
    """PCollection[RecordBatch] -> the rows that come first, and the annex's pieces for the input's others."""
    groups = rows | beam.FlatMap(shuffle.by_key, key) | beam.GroupByKey()
    outputs = groups | beam.FlatMap(_first_rows, key, shuffle).with_outputs(_REPEATS, main=_ROWS)
    return outputs[_ROWS], outputs[_REPEATS]


def _first_rows(group: Group, key: Sequence[str], shuffle: Shuffle) -> Iterator[Any]:
    for batch in filter(len, without_repeats(sorting.gather(shuffle.fetch(group[1]), 2 * GATHERED_BYTES), key)):
        if REPEATS in batch.schema.names:
            yield from (beam.pvalue.TaggedOutput(_REPEATS, piece) for piece in shuffle.by_page([input_rows(batch)]))
        else:
            yield batch


def _kept_by_key(rows: pa.RecordBatch, key: Sequence[str], shuffle: Shuffle) -> Iterator[tuple[int, Any]]:
    return shuffle.by_key(rows.filter(rows[KEPT]), key)


def _late(group: Group, last: LastRows, shuffle: Shuffle) -> Iterator[tuple[int, Any]]:
    return shuffle.by_page([late_rows(sorting.gather(shuffle.fetch(group[1]), GATHERED_BYTES), *last)])
