"""One combiner for everything that can merge itself."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from tftflow.execution.spill import Spill


class _MergeFn(beam.CombineFn):
    """Merges parts, each of which is an object, its pickle, or the path of a file that holds the pickle.

    Whatever the runner holds is a pickle or a path. So a merge changes only copies, and a retry starts from the same
    parts.
    """

    def __init__(self, spill: Spill) -> None:
        self._spill = spill

    def create_accumulator(self) -> None:
        return None

    def add_input(self, accumulator: Any, element: Any) -> Any:
        if accumulator is None:
            return element
        if element is None:
            return accumulator
        return self.opened(accumulator).merge(self.opened(element))

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return functools.reduce(self.add_input, map(self.compact, accumulators), None)

    def compact(self, part: Any) -> Any:
        """Returns the part as a pickle or a path."""
        if isinstance(part, bytes | str | None):
            return part
        return self._spill.wrap(part) if self._spill.folder else pickle.dumps(part, pickle.HIGHEST_PROTOCOL)

    def extract_output(self, accumulator: Any) -> Any:
        return self.compact(accumulator)

    def opened(self, part: Any) -> Any:
        """Returns the part as an object."""
        if isinstance(part, str):
            return self._spill.unwrap(part)
        return pickle.loads(part) if isinstance(part, bytes) else part


@beam.ptransform_fn
def MergeAll(parts: beam.PCollection, spill: Spill | None = None) -> beam.PCollection:
    """Takes at least one object with a method ``merge(other)``, and gives the one object that they all merge into."""
    merge = _MergeFn(spill or Spill())
    merged = parts | "Pack" >> beam.Map(merge.compact) | beam.CombineGlobally(merge).without_defaults()
    return merged | "Open" >> beam.Map(merge.opened)
