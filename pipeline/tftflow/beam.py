"""A fitted transform, for use in your own Beam pipeline."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared
from apache_beam.utils.windowed_value import WindowedValue

from tftflow.serving.output import Output

__all__ = ["Transform"]

_BAD = "bad"
_BATCH_ROWS = 1000


class Transform(beam.PTransform):
    """``good, bad = rows | Transform(path)``, where ``path`` is a finished run's folder.

    A dict gives a dict, and a RecordBatch RecordBatches, of the features, any labels and the kept columns. Each keeps
    its timestamp and window. A row that cannot be transformed goes to ``bad`` as ``{"row", "column", "reason"}``.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._output = Output(os.fsdecode(path))

    def expand(self, rows: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        results = rows | beam.ParDo(_Transform(self._output)).with_outputs(_BAD, main="good")
        return results.good, results[_BAD]


class _Transform(beam.DoFn):
    """Gathers single rows into batches, since the graph costs about as much for one row as for hundreds."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._shared = Shared()

    def setup(self) -> None:
        from tftflow.serving.streaming import RowTransformer

        self._transformer = self._shared.acquire(lambda: RowTransformer(self._output.path, self._output.manifest))

    def start_bundle(self) -> None:
        self._waiting: list[WindowedValue] = []

    def process(
        self,
        element: Mapping[str, Any] | pa.RecordBatch,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        if isinstance(element, pa.RecordBatch):
            batches, bad = self._transformer.batch(element)
            yield from batches
            yield from (beam.pvalue.TaggedOutput(_BAD, row) for row in bad)
            return
        self._waiting.append(WindowedValue(element, timestamp, [window], pane))
        if len(self._waiting) >= _BATCH_ROWS:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        """No row waits longer than its bundle, so a stream is not held up."""
        waiting, self._waiting = self._waiting, []
        results = self._transformer.dicts([element.value for element in waiting])
        for element, (is_good, row) in zip(waiting, results, strict=True):
            result = element.with_value(row)
            yield result if is_good else beam.pvalue.TaggedOutput(_BAD, result)
