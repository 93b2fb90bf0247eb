"""One history's windows: rows and events meet by their key, and pass by in the order of their times."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tftflow.columns.epoch import MICROS, time_text
from tftflow.config.settings import rows_allowed
from tftflow.errors import JobFailure, TftflowError, failing_clearly
from tftflow.execution import sorting
from tftflow.execution.cross_row.shuffle import Shuffle
from tftflow.execution.loaded_graph import skip_optimizer, staged_transform_fn
from tftflow.execution.merge import MergeAll
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.side_inputs import Untagged
from tftflow.features.history.coverage import HOUR, Coverage
from tftflow.features.history.definition import NO_TIME
from tftflow.features.history.matching import TIME, Matcher, Tally
from tftflow.features.history.windows import traced_windows
from tftflow.graph.tensors import start_tensorflow, tf
from tftflow.graph.transform_fn import TransformFn
from tftflow.input.cross_row import KEPT
from tftflow.user_code.op_errors import op_error_text

HELD_BYTES = 96 << 20  # of one part's rows; more are put in order on disk
_PIECES, _TALLY = "pieces", "tally"
_ROWS, _EVENTS = "r", "e"  # each piece carries one of these through the shuffle


@dataclass(frozen=True)
class HistorySpec:
    matcher: Matcher
    is_complete: bool
    is_fitted: bool  # whether an earlier fit's graph has the windows
    coverage: Coverage | None  # None where it is not checked
    max_bad_rows: int | str

    def check(self, tally: Tally) -> None:
        name = self.matcher.history.name
        if tally.rejected > rows_allowed(self.max_bad_rows, tally.read):
            filtering = " A row that `filter` drops, as by `LABEL IS NOT NULL`, stays an event."
            raise JobFailure.of(
                f"{tally.rejected:,} of {tally.read:,} events of the history {name!r} are bad, and max_bad_rows allows "
                f"{self.max_bad_rows}. Correct them, or leave them out with --max_bad_rows."
                f"{filtering * self.matcher.history.is_own}\n  {tally.bad_row}",
                blames_data=True,
            )
        if self.coverage and (problem := _uncovered(self.coverage, tally)):
            where = "--history_files or " if self.matcher.history.is_own else ""
            raise JobFailure.of(
                f"The history {name!r} {problem} Give the missing events as {where}history.{name}.files, or "
                "`complete: true` there if none exist.",
                blames_data=True,
            )


def _uncovered(coverage: Coverage, tally: Tally) -> str | None:
    """What the events lack, as the rest of a sentence."""
    if silence := coverage.first_silence(tally.events, tally.rows, tally.oldest_seen):
        edges = [("after", silence.after), ("before", silence.before)]
        when = " and".join(f" {word} {_text(time)}" for word, time in edges if time is not None)
        fit = f"The fit's events started at {_text(coverage.fit_start)}"
        if coverage.fit_rhythm:
            hours = coverage.fit_rhythm.longest / HOUR
            fit += ", and their longest silence was " + (f"{hours:,.1f} hours" if hours >= 0.1 else "a few minutes")
        return (
            f"has no events{when}, but the windows of the rows until {_text(silence.needed_until)} reach back to "
            f"{_text(silence.needed_from)}. {fit}. A row without its key or time is no event."
        )
    if (day := coverage.thin_day(tally.events, tally.rows, tally.oldest_seen)) is not None:
        return f"has no files for {str(_text(day))[:10]}, and far fewer events then than on its other days."
    rows = coverage.ordinary_rows(tally.rows)
    if len(rows) and tally.latest_short >= rows.firsts[0] and not coverage.reaches_fit_start(tally.events):
        return (
            f"has fewer events than a window's `last` asks for, as for the row at {_text(tally.latest_short)}, and "
            f"does not go back to {_text(coverage.fit_start)} as the fit's did. A key that is new has this effect "
            "too, so a daily job needs all days unless the fit gives that window a `within`."
        )
    return None


def _text(micros: int) -> object:
    return time_text(micros / MICROS)


@beam.ptransform_fn
def FindWindows(
    rows: beam.PCollection, history: HistorySpec, spec: PassSpec, shuffle: Shuffle, events: Any, read: Any, fit: Any
) -> tuple[beam.PCollection, beam.PCollection]:
    """PCollection[RecordBatch] -> the annex's pieces, and one Tally.

    ``events`` is a PCollection of batches, or None if the rows are the events. ``read`` is a list of PCollections of
    Tallies, from the reading of `files`.
    """
    sides = [rows | "RowsByKey" >> beam.FlatMap(_rows_by_key, history, shuffle).with_outputs(_TALLY, main=_PIECES)]
    if events is not None:
        by_key = beam.FlatMap(_events_by_key, history, shuffle).with_outputs(_TALLY, main=_PIECES)
        sides.append(events | "EventsByKey" >> by_key)
    nothing = rows.pipeline | beam.Impulse() | beam.Map(lambda _: Tally())
    tallies = [nothing, *(side[_TALLY] for side in sides), *read]
    before = tallies | "Tallies" >> beam.Flatten() | "Before" >> MergeAll()
    groups = [side[_PIECES] for side in sides] | beam.Flatten() | beam.GroupByKey()
    waited = [beam.pvalue.AsSingleton(single) for single in (before, fit) if single is not None]
    windows = beam.ParDo(_Windows(history, spec, shuffle), *waited).with_outputs(_TALLY, main=_PIECES)
    results = groups | "Windows" >> windows
    counted = beam.pvalue.AsIter(results[_TALLY] | Untagged())
    return results[_PIECES], before | "Check" >> beam.Map(_total, counted, history)


def _rows_by_key(batch: pa.RecordBatch, history: HistorySpec, shuffle: Shuffle) -> Iterator[Any]:
    with failing_clearly():
        rows = history.matcher.rows_of(batch)
    yield beam.pvalue.TaggedOutput(_TALLY, history.matcher.tally_rows(rows))
    yield from ((part, (_ROWS, piece)) for part, piece in shuffle.by_key(rows, history.matcher.key))


def _events_by_key(batch: pa.RecordBatch, history: HistorySpec, shuffle: Shuffle) -> Iterator[Any]:
    with failing_clearly():
        events = history.matcher.events_of(batch)
    yield beam.pvalue.TaggedOutput(_TALLY, history.matcher.tally_events(events))
    yield from ((part, (_EVENTS, piece)) for part, piece in shuffle.by_key(events, history.matcher.key))


def _total(before: Tally, counted: Iterable[Tally], history: HistorySpec) -> Tally:
    total = functools.reduce(Tally.merge, counted, before)
    history.check(total)
    return total


class _Windows(beam.DoFn):
    def __init__(self, history: HistorySpec, spec: PassSpec, shuffle: Shuffle) -> None:
        self._history, self._spec, self._shuffle = history, spec, shuffle

    def setup(self) -> None:
        start_tensorflow()
        skip_optimizer()
        self._function = functools.cache(self._load)

    def _load(self) -> Any:
        history = self._history.matcher.history
        if not self._history.is_fitted:
            return traced_windows(history, self._spec.tables)
        self._graph = cast(TransformFn, staged_transform_fn(self._spec))  # which keeps its tables alive
        return self._graph.saved.windows[history.name]

    def process(self, group: tuple[int, Iterable[Any]], before: Tally, *_fit: Any) -> Iterator[Any]:
        tally, times = Tally(), (before.low, before.high + 1)
        rows = self._counted(self._in_order(group[1], _ROWS, times), before, tally)
        events = self._in_order(group[1], _EVENTS, times)
        with failing_clearly():
            try:
                yield from self._shuffle.by_page(self._history.matcher.results(rows, events, self._function(), tally))
            except tf.errors.OpError as error:
                raise TftflowError(op_error_text(error.message)) from None
        yield beam.pvalue.TaggedOutput(_TALLY, tally)

    def _in_order(self, pieces: Iterable[Any], wanted: str, times: tuple[int, int]) -> Iterator[pa.RecordBatch]:
        batches = self._shuffle.fetch(piece for side, piece in pieces if side == wanted)
        ordered = sorting.in_order(batches, *times, self._shuffle.spill.folder, HELD_BYTES)
        return sorting.gather(ordered, HELD_BYTES // 2)

    def _counted(self, rows: Iterable[pa.RecordBatch], before: Tally, tally: Tally) -> Iterator[pa.RecordBatch]:
        within = None if self._history.is_complete else self._history.matcher.history.within
        for batch in rows:
            times = batch[TIME].filter(batch[KEPT]).to_numpy()
            if within:
                tally.cold_rows += int(np.count_nonzero((times > NO_TIME) & (times - within < before.earliest)))
            yield batch
            self._spec.progress.report("Windows", len(times))
