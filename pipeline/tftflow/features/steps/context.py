"""What a step can ask of the recipe around it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tftflow.columns.kinds import Kind
from tftflow.features.steps.samples import count_tokens, sample_of
from tftflow.features.steps.tables import Asset, Tables
from tftflow.features.summaries.base import Sample
from tftflow.features.summaries.vocabulary import TokenCounts, VocabularySpec
from tftflow.graph.observations import Observation
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, joined_key

_MAX_RECORDED = 1000  # numbers in one entry of the manifest
_LARGE_BYTES = 1 << 20


class Slot(NamedTuple):
    """Names one use of a step, alike in every pass and worker."""

    feature: str
    step: int
    column: int = 0


class Naming(Protocol):
    """What a context needs of its step: the things that it names."""

    @property
    def key_columns(self) -> tuple[str, ...]: ...

    @property
    def observes_rows(self) -> bool: ...

    def named(self, role: Any) -> Any: ...


@dataclass
class Scope:
    """What all steps of one run share: a run over a batch, over placeholders, or over no rows while fitting."""

    column: Callable[[str], Values] = dict[str, Values]().__getitem__
    tables: Tables = field(default_factory=Tables)
    folds: Any = None  # for rows that were fitted on: a random number each, which decides its fold
    observations: dict[Observation, tf.Tensor] | None = None  # a mask of rows for each; None when nobody asks

    def __post_init__(self) -> None:
        self.column = functools.cache(self.column)


@dataclass
class Context:
    scope: Scope
    slot: Slot
    step: Naming
    kinds: tuple[Kind, ...]  # of all of the feature's columns at this step
    result: Kind
    subject: str  # the step's column, for a message
    asset_name: str
    is_label: bool
    borrowed: Any = None  # the user's code that the step names, or the fitted values of the vocabulary
    records: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        return self.kinds[self.slot.column]

    def sample(self, x: Values, elementwise: bool = False) -> Sample:
        """The present values, with the step's key and weights."""
        return sample_of(x, self.key() if self.step.key_columns else None, self._weights(), elementwise)

    def key(self) -> Values:
        keys = [self.scope.column(name) for name in self.step.key_columns]
        return joined_key(keys) if keys[1:] else keys[0].as_tensors().as_text()

    def count(self, spec: VocabularySpec, x: Values) -> TokenCounts:
        """A summary that reaches `fit` as a Vocabulary."""
        return TokenCounts(spec, count_tokens(x, self._text(self.step.named("labels")), self._weights()))

    def _text(self, column: str | None) -> Values | None:
        return None if column is None else self.scope.column(column).as_tensors().as_text()

    def _weights(self) -> Values | None:
        return None if self.step.named("weights") is None else self.scope.column(self.step.named("weights"))

    def index(self, tokens: pa.Array, queries: tf.Tensor, default: int = -1, asset: Asset | None = None) -> tf.Tensor:
        """Each query's place among the tokens. Features that share an asset share its table."""
        return self.scope.tables.index(asset.name if asset else self.slot, tokens, queries, default, asset)

    def key_index(self, x: Values, keys: pa.Array, asset: Asset | None = None) -> tf.Tensor:
        """For each row, or each value of a list, its key's place; ``len(keys)`` when it is unseen or missing."""
        places = self.index(keys, self.key().values, len(keys), asset)
        places = tf.gather(places, x.row_ids()) if x.splits else places
        unseen = tf.reshape(places, [-1] + [1] * (x.values.shape.rank - 1)) >= len(keys)
        if self.step.observes_rows:
            self.observe(Observation("unseen_key", repr(self.slot.feature), self.step.key_columns[0]), x, unseen)
        return places

    def observe(self, observation: Observation, x: Values, where: tf.Tensor) -> None:
        """Have the last pass count the rows with a present value under the mask."""
        if (observations := self.scope.observations) is not None:
            observations[observation] = (replace(x, present=x.mask & where).lengths() > 0) | observations.get(
                observation, False
            )

    def stored(self, name: str, array: np.ndarray) -> Any:
        """A table of the step's, made once for all batches and traces, and saved beside the graph if it is large."""
        tables = self.scope.tables
        if array.nbytes < _LARGE_BYTES:
            return array
        return tables.once((self.slot, name), lambda: tables.stored(tf.constant(array)))

    def shaped(self, by_position: np.ndarray) -> np.ndarray:
        """The last axis, which has one entry or one for each position, made to broadcast against a row."""
        row = [size or 1 for size in self.kind.shape] if by_position.shape[-1] > 1 else []
        if -1 in row:
            row[row.index(-1)] = by_position.shape[-1] // -int(np.prod(row))
        return by_position.reshape((*by_position.shape[:-1], *row))

    def record(self, **values: Any) -> None:
        """Fitted values for the manifest, and so for the report and the inverse."""
        self.records |= {name: _plain(value) for name, value in values.items()}

    def warn(self, message: str) -> None:
        """``message`` follows the column's name."""
        self.warnings.append(f"{self.subject} {message}")

    def warn_if_flat(self, summary: Any) -> None:
        if summary.is_empty:
            others = (self.step.named(role) for role in ("key", "weights", "labels"))
            also = "".join(f", or {name!r} is" for name in others if name is not None)
            self.warn(f"is wholly missing in the fitted rows{also}, so nothing was learnt from it.")
        elif not summary.varies:
            self.warn("is constant in the fitted rows, so it tells a model nothing. Consider `drop`.")


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Array):
        value = value.to_pylist() if len(value) <= _MAX_RECORDED else None
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.size <= _MAX_RECORDED else None
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
