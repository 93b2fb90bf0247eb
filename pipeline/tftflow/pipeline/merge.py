"""One combiner for everything that can merge itself."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import apache_beam as beam


class _MergeFn(beam.CombineFn):
    def create_accumulator(self) -> None:
        return None

    def add_input(self, accumulator: Any, element: Any) -> Any:
        return element if accumulator is None else accumulator if element is None else accumulator.merge(element)

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return functools.reduce(self.add_input, accumulators, None)

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator


class MergeAll(beam.PTransform):
    """PCollection[T] -> PCollection[T] of one element, by ``T.merge(other) -> T``.

    The input must not be empty, and must have no other consumer, since ``merge`` may change its object.
    """

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        return parts | beam.CombineGlobally(_MergeFn()).without_defaults()
