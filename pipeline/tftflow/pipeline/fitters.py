"""What the passes fit: a config's recipe, or a user's function."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from tftflow.engine.fitting import assemble, fit_step, summarize
from tftflow.engine.saving import save_transform_fn
from tftflow.engine.schemas import GraphInfo
from tftflow.pipeline.passes import PassSpec
from tftflow.pipeline.pins import Pinned, unchanged
from tftflow.recipe.recipe import FittedRecipe, Recipe
from tftflow.steps.tables import Tables

Summarize = Callable[[pa.RecordBatch], Iterator[tuple[Any, Any]]]


class Fitter(abc.ABC):
    """A slot names one step or analyzer. ``fitted`` is what `fit` gave for the slots of the earlier passes."""

    @property
    @abc.abstractmethod
    def passes(self) -> int: ...

    @abc.abstractmethod
    def summarizer(self, done: int, fitted: Iterable[Any]) -> Summarize:
        """From a batch to its (slot, summary) pairs, in the pass that follows ``done`` passes."""

    @abc.abstractmethod
    def fit(self, slot: Any, summary: Any) -> Any:
        """From the summary of all rows; for token counts, from their Vocabulary."""

    @abc.abstractmethod
    def save(self, fitted: Iterable[Any], spec: PassSpec, labels: Collection[str]) -> GraphInfo: ...

    def own_transforms(self, done: int) -> Mapping[Any, beam.PTransform]:
        """For slots that merge no summary: from a PCollection of all that they gave, to one of what `fit` would."""
        return {}


@dataclass(frozen=True)
class RecipeFitter(Fitter):
    recipe: Recipe
    pins: tuple[Pinned, ...]  # the files that its steps read
    _shared: Shared = field(default_factory=Shared)

    @property
    def passes(self) -> int:
        return self.recipe.passes

    def summarizer(self, done: int, fitted: Iterable[Any]) -> Summarize:
        def make() -> Summarize:
            return functools.partial(summarize, self._assemble(fitted, done), done, tables=Tables())

        shared: Summarize = self._shared.acquire(make, tag=done)
        return shared

    def fit(self, slot: Any, summary: Any) -> Any:
        return fit_step(self.recipe, slot, summary)

    def save(self, fitted: Iterable[Any], spec: PassSpec, labels: Collection[str]) -> GraphInfo:
        whole = self._assemble(fitted, self.passes)
        with unchanged(*self.recipe.derived.files):
            return save_transform_fn(whole, spec.read_spec, spec.staging.folder)

    def _assemble(self, fitted: Iterable[Any], done: int) -> FittedRecipe:
        with unchanged(*self.pins):
            return assemble(self.recipe, fitted, done)
