"""Computes one history's windows. Rows and events are shuffled by their key, and matched in order of time."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tftflow.columns import arrow_streams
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

HELD_BYTES = 96 << 20  # of one partition's rows; more are sorted on disk
_PIECES, _TALLY = "pieces", "tally"
_ROWS, _EVENTS = "r", "e"  # each piece carries one of these through the shuffle


@dataclass(frozen=True, kw_only=True)
class HistorySpec:
    """What the workers need to know of one history."""

    matcher: Matcher
    is_complete: bool  # whether the user says that no other events exist
    is_fitted: bool  # whether an earlier fit's graph has the windows
    coverage: Coverage | None  # None where it is not checked
    max_bad_rows: int | str

    def check(self, tally: Tally) -> None:
        """Fails the job if too many events are bad, or if events are missing that the windows need."""
        if tally.rejected > rows_allowed(self.max_bad_rows, tally.read):
            raise JobFailure.of(self._bad_events_message(tally), blames_data=True)
        if self.coverage and (problem := _uncovered(self.coverage, tally)):
            raise JobFailure.of(self._missing_events_message(problem), blames_data=True)

    def _bad_events_message(self, tally: Tally) -> str:
        history = self.matcher.history
        message = (
            f"{tally.rejected:,} of {tally.read:,} events of the history {history.name!r} are bad, and max_bad_rows "
            f"allows {self.max_bad_rows}. Correct them, or leave them out with --max_bad_rows."
        )
        if history.is_own:
            message += " A row that `filter` drops, as by `LABEL IS NOT NULL`, stays an event."
        return f"{message}\n  {tally.bad_row}"

    def _missing_events_message(self, problem: str) -> str:
        history = self.matcher.history
        flag = "--history_files or " if history.is_own else ""
        return (
            f"The history {history.name!r} {problem} Give the missing events as {flag}history.{history.name}.files, or "
            "`complete: true` there if none exist."
        )


def _uncovered(coverage: Coverage, tally: Tally) -> str | None:
    """Returns what the events lack, as the rest of a sentence about the history, or None if they lack nothing."""
    if silence := coverage.first_silence(tally.events, tally.rows, tally.oldest_seen):
        edges = [("after", silence.after), ("before", silence.before)]
        when = " and".join(f" {word} {_text(time)}" for word, time in edges if time is not None)
        return (
            f"has no events{when}, but the windows of the rows until {_text(silence.needed_until)} reach back to "
            f"{_text(silence.needed_from)}. {_about_the_fit(coverage)}. A row without its key or time is no event."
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


def _about_the_fit(coverage: Coverage) -> str:
    start = f"The fit's events started at {_text(coverage.fit_start)}"
    if not coverage.fit_rhythm:
        return start
    hours = coverage.fit_rhythm.longest / HOUR
    length = f"{hours:,.1f} hours" if hours >= 0.1 else "a few minutes"
    return f"{start}, and their longest silence was {length}"


def _text(micros: int) -> object:
    return time_text(micros / MICROS)


@beam.ptransform_fn
def FindWindows(
    rows: beam.PCollection,
    history: HistorySpec,
    spec: PassSpec,
    shuffle: Shuffle,
    events: beam.PCollection | None,
    read_tallies: Sequence[beam.PCollection],
    fit: beam.PCollection | None,
) -> tuple[beam.PCollection, beam.PCollection]:
    """Takes batches of rows, and gives their windows as pieces for `Attach`, and one Tally that has been checked.

    ``events`` has batches too, and is None if the rows are the events. ``read_tallies`` come from the reading of the
    history's `files`. The windows wait for ``fit``, since its staged graph computes them.
    """
    sides = [rows | "RowsByKey" >> beam.FlatMap(_rows_by_key, history, shuffle).with_outputs(_TALLY, main=_PIECES)]
    if events is not None:
        by_key = beam.FlatMap(_events_by_key, history, shuffle).with_outputs(_TALLY, main=_PIECES)
        sides.append(events | "EventsByKey" >> by_key)

    empty_tally = rows.pipeline | beam.Impulse() | beam.Map(lambda _: Tally())  # in case of no rows
    tallies = [empty_tally, *(side[_TALLY] for side in sides), *read_tallies]
    before_shuffle = tallies | "Tallies" >> beam.Flatten() | "Before" >> MergeAll()

    groups = [side[_PIECES] for side in sides] | beam.Flatten() | beam.GroupByKey()
    side_inputs = [beam.pvalue.AsSingleton(before_shuffle)]
    if fit is not None:
        side_inputs.append(beam.pvalue.AsSingleton(fit))
    windows = beam.ParDo(_Windows(history, spec, shuffle), *side_inputs).with_outputs(_TALLY, main=_PIECES)
    results = groups | "Windows" >> windows

    after_shuffle = beam.pvalue.AsIter(results[_TALLY] | Untagged())
    return results[_PIECES], before_shuffle | "Check" >> beam.Map(_total, after_shuffle, history)


def _rows_by_key(batch: pa.RecordBatch, history: HistorySpec, shuffle: Shuffle) -> Iterator[Any]:
    with failing_clearly():
        rows = history.matcher.rows_of(batch)
    yield beam.pvalue.TaggedOutput(_TALLY, history.matcher.tally_rows(rows))
    for partition, piece in shuffle.by_key(rows, history.matcher.key):
        yield partition, (_ROWS, piece)


def _events_by_key(batch: pa.RecordBatch, history: HistorySpec, shuffle: Shuffle) -> Iterator[Any]:
    with failing_clearly():
        events = history.matcher.events_of(batch)
    yield beam.pvalue.TaggedOutput(_TALLY, history.matcher.tally_events(events))
    for partition, piece in shuffle.by_key(events, history.matcher.key):
        yield partition, (_EVENTS, piece)


def _total(before_shuffle: Tally, after_shuffle: Iterable[Tally], history: HistorySpec) -> Tally:
    total = functools.reduce(Tally.merge, after_shuffle, before_shuffle)
    history.check(total)
    return total


class _Windows(beam.DoFn):
    """Takes one partition's rows and events, and gives the rows' windows as pieces, and a Tally."""

    def __init__(self, history: HistorySpec, spec: PassSpec, shuffle: Shuffle) -> None:
        self._history = history
        self._spec = spec
        self._shuffle = shuffle

    def setup(self) -> None:
        start_tensorflow()
        skip_optimizer()
        self._function = functools.cache(self._load)  # A fit's graph is not staged until `process` is called.

    def _load(self) -> Any:
        """Returns the TensorFlow function that computes the history's windows."""
        history = self._history.matcher.history
        if not self._history.is_fitted:
            return traced_windows(history, self._spec.tables)
        # Holding the graph keeps its tables alive.
        self._graph = cast(TransformFn, staged_transform_fn(self._spec))
        return self._graph.saved.windows[history.name]

    def process(self, group: tuple[int, Iterable[Any]], before_shuffle: Tally, *_fit: Any) -> Iterator[Any]:
        _, pieces = group
        tally = Tally()
        rows = self._counted(self._in_time_order(pieces, _ROWS, before_shuffle), before_shuffle.earliest, tally)
        events = self._in_time_order(pieces, _EVENTS, before_shuffle)
        with failing_clearly():
            try:
                yield from self._shuffle.by_page(self._history.matcher.results(rows, events, self._function(), tally))
            except tf.errors.OpError as error:
                raise TftflowError(op_error_text(error.message)) from None
        yield beam.pvalue.TaggedOutput(_TALLY, tally)

    def _in_time_order(self, pieces: Iterable[Any], wanted_side: str, totals: Tally) -> Iterator[pa.RecordBatch]:
        """Sorts the partition's rows or its events. ``totals`` has the range of all their times."""
        batches = self._shuffle.fetch(piece for side, piece in pieces if side == wanted_side)
        ordered = sorting.in_order(batches, totals.low, totals.high + 1, self._shuffle.spill.folder, HELD_BYTES)
        return arrow_streams.gather(ordered, HELD_BYTES // 2)

    def _counted(self, rows: Iterable[pa.RecordBatch], earliest_event: int, tally: Tally) -> Iterator[pa.RecordBatch]:
        """Passes the rows on, and counts in ``tally`` those whose windows start before the earliest event."""
        within = None if self._history.is_complete else self._history.matcher.history.within
        for batch in rows:
            times = batch[TIME].filter(batch[KEPT]).to_numpy()
            if within:
                tally.cold_rows += int(np.count_nonzero((times > NO_TIME) & (times - within < earliest_event)))
            yield batch
            self._spec.progress.report("Windows", len(times))
