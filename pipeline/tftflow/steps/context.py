"""What a step's function can ask for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.engine.marks import Mark
from tftflow.recipe.building import Chain, Recipe
from tftflow.recipe.parsing import Step
from tftflow.steps.sampling import Observer
from tftflow.steps.step_types import Kind
from tftflow.steps.tables import Asset, Tables
from tftflow.steps.values import Values
from tftflow.summaries.base import Sample
from tftflow.summaries.base import Summary as Partial
from tftflow.summaries.vocabulary import Vocabulary, VocabularySpec

Summary = TypeVar("Summary", bound=Partial)

_MAX_RECORDED = 1000  # numbers in one entry of the manifest


class Pending(Exception):
    """The chain waits for a pass that has not finished."""


class Slot(NamedTuple):
    """Names one analyzer, alike in every pass and worker."""

    feature: str
    step: int
    column: int = 0


@dataclass
class Evaluation:
    """One run of the chains: over a batch while fitting, or over placeholders for the transform_fn."""

    recipe: Recipe
    column: Callable[[str], Values]
    fitted: Mapping[Hashable, Any]
    tables: Tables
    observer: Observer | None = None  # None once everything is fitted
    records: dict[Slot, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    marks: dict[Mark, tf.Tensor] | None = None  # a mask of rows for each; None when nobody asks


@dataclass(frozen=True)
class Context:
    """A step that fits must ask for its summary before it computes: until then, raw values are not tensors."""

    evaluation: Evaluation
    slot: Slot

    @property
    def chain(self) -> Chain:
        return self.evaluation.recipe.chains[self.slot.feature]

    @property
    def step(self) -> Step:
        return self.chain.steps[self.slot.step]

    @property
    def kind(self) -> Kind:
        return self.chain.kinds[self.slot.step][self.slot.column]

    @property
    def result_kind(self) -> Kind:
        return self.chain.kinds[self.slot.step + 1][self.slot.column]

    @property
    def is_final(self) -> bool:
        """Whether this is the one run that comes after the fit, rather than one for a batch."""
        return self.evaluation.observer is None

    @property
    def subject(self) -> str:
        """The step's column, for a message."""
        chain = self.chain
        sources = [chain.sources[self.slot.column]] if len(chain.kinds[self.slot.step]) > 1 else list(chain.sources)
        return " with ".join(map(repr, sources)) + ("" if sources == [chain.name] else f" (in {chain.name!r})")

    @property
    def asset_name(self) -> str:
        return str(self.chain.asset_name(self.slot.step, self.slot.column))

    def fit(
        self,
        analyzer: Callable[[Sample], Summary],
        x: Values,
        key: str | None = None,
        weights: str | None = None,
        elementwise: bool = False,
    ) -> Summary:
        """The analyzer's summary of all present values of x."""
        if self.slot not in self.evaluation.fitted:
            self._observer.summarise(self.slot, analyzer, x, self._text(key), self._numbers(weights), elementwise)
            raise Pending
        return cast(Summary, self.evaluation.fitted[self.slot])

    def count(
        self, spec: VocabularySpec, x: Values, weights: str | None = None, labels: str | None = None
    ) -> Vocabulary:
        if self.slot not in self.evaluation.fitted:
            self._observer.count(self.slot, spec, x, self._text(labels), self._numbers(weights))
            raise Pending
        return cast(Vocabulary, self.evaluation.fitted[self.slot])

    def vocabulary_of(self, feature: str) -> Context:
        """The context of the step that made another feature's vocabulary."""
        slot = Slot(feature, self.evaluation.recipe.chains[feature].vocabulary_step or 0)
        if slot not in self.evaluation.fitted:
            raise Pending
        return Context(self.evaluation, slot)

    def once(self, make: Callable[[], Any]) -> Any:
        """Something that follows from the fit, made once rather than for every batch."""
        return self.evaluation.tables.once(self.slot, make)

    def index(self, tokens: pa.Array, queries: tf.Tensor, default: int = -1, asset: Asset | None = None) -> tf.Tensor:
        return self.evaluation.tables.index(self.slot, tokens, queries, default, asset)

    def key_index(self, x: Values, key: str, keys: pa.Array, asset: Asset | None = None) -> tf.Tensor:
        """For each row, or each value of a list, its key's place; ``len(keys)`` when it is unseen or missing."""
        places = self.index(keys, self.evaluation.column(key).as_tensors().as_text().values, len(keys), asset)
        places = tf.gather(places, x.row_ids()) if x.splits else places
        unseen = tf.reshape(places, [-1] + [1] * (x.values.shape.rank - 1)) >= len(keys)
        self.mark(Mark("unseen_key", repr(self.chain.name), key), x, unseen)
        return places

    def mark(self, mark: Mark, x: Values, where: tf.Tensor) -> None:
        """Have the last pass count the rows with a present value under the mask."""
        if (marks := self.evaluation.marks) is not None:
            splits = x.as_list(x.mask & where).splits[0]
            marks[mark] = (splits[1:] > splits[:-1]) | marks.get(mark, False)

    def record(self, **values: Any) -> None:
        """Fitted values for the manifest."""
        if self.is_final:
            plain = {name: _plain(value) for name, value in values.items()}
            self.evaluation.records.setdefault(self.slot, {}).update(plain)

    def warn(self, message: str) -> None:
        """``message`` follows the column's name."""
        if self.is_final:
            self.evaluation.warnings.append(f"{self.subject} {message}")

    def warn_if_flat(self, has_values: bool | np.bool, varies: bool | np.bool) -> None:
        if not has_values:
            needed = [self.step.params.get(name) for name in ("key", "weights", "labels")]
            others = "".join(f", or {name!r} is" for name in needed if name is not None)
            self.warn(f"is wholly missing in the fitted rows{others}, so nothing was learnt from it.")
        elif not varies:
            self.warn("is constant in the fitted rows, so it tells a model nothing. Consider `drop`.")

    @property
    def _observer(self) -> Observer:
        assert self.evaluation.observer is not None, f"{self.slot} was not fitted"
        return self.evaluation.observer

    def _text(self, column: str | None) -> Values | None:
        return None if column is None else self.evaluation.column(column).as_tensors().as_text()

    def _numbers(self, column: str | None) -> Values | None:
        return None if column is None else self.evaluation.column(column)


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Array):
        value = np.array(value[: _MAX_RECORDED + 1].to_pylist(), object) if len(value) <= _MAX_RECORDED else None
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.size <= _MAX_RECORDED else None
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
