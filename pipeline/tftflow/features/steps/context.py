"""What a step can ask of the recipe around it: other columns, lookup tables, and its input as summaries take it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tftflow.columns.dictionaries import decoded
from tftflow.columns.kinds import Kind
from tftflow.features.steps.tables import Asset, Tables
from tftflow.features.summaries.base import Sample
from tftflow.features.summaries.tokens import Counts, as_tokens
from tftflow.features.summaries.vocabulary import TokenCounts, VocabularySpec
from tftflow.graph.observations import Observation
from tftflow.graph.tensors import flat_array, tf
from tftflow.graph.values import Values, joined_key

_MAX_RECORDED = 1000  # numbers in one entry of the manifest
_LARGE_BYTES = 1 << 20  # from which a table is saved beside the graph


class Slot(NamedTuple):
    """Names one use of a step, alike in every pass and worker."""

    feature: str
    step: int  # its index in the feature's chain
    column: int = 0  # its index among the step's results


class Naming(Protocol):
    """The part of `Step` that a context needs."""

    @property
    def key_columns(self) -> tuple[str, ...]: ...

    @property
    def observes_rows(self) -> bool: ...

    def named(self, role: Any) -> Any: ...


@dataclass
class Scope:
    """What all steps of one run share: a run over a batch, over placeholders, or over no rows while fitting."""

    column: Callable[[str], Values] = dict[str, Values]().__getitem__  # reads a column by its name
    tables: Tables = field(default_factory=Tables)
    folds: Any = None  # for rows that were fitted on: a random number each, which decides its fold
    observations: dict[Observation, tf.Tensor] | None = None  # a mask of rows for each; None when nobody asks

    def __post_init__(self) -> None:
        self.column = functools.cache(self.column)


@dataclass
class Context:
    """The surroundings of one use of a step. It also collects what the step records and warns of."""

    scope: Scope
    slot: Slot
    step: Naming
    kinds: tuple[Kind, ...]  # of all of the feature's columns at this step
    result: Kind
    subject: str  # the step's column, for a message
    asset_name: str
    is_label: bool
    borrowed: Any = None  # the user's code that the step names, or the fitted values of another feature's vocabulary
    records: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        """The Kind of the column that this use of the step gets."""
        return self.kinds[self.slot.column]

    def sample(self, x: Values, *, elementwise: bool = False) -> Sample:
        """Returns the present values for a summary, with the step's key and weights."""
        keys = self.key() if self.step.key_columns else None
        return sample_of(x, keys, self._weights(), elementwise=elementwise)

    def count(self, spec: VocabularySpec, x: Values) -> TokenCounts:
        """Counts a batch's tokens, by the step's labels and weights. The total reaches `fit` as a Vocabulary."""
        return TokenCounts(spec, _count_tokens(x, self._labels(), self._weights()))

    def key(self) -> Values:
        """Returns each row's key as one text."""
        columns = [self.scope.column(name) for name in self.step.key_columns]
        return joined_key(columns) if len(columns) > 1 else columns[0].as_tensors().as_text()

    def _labels(self) -> Values | None:
        name = self.step.named("labels")
        return None if name is None else self.scope.column(name).as_tensors().as_text()

    def _weights(self) -> Values | None:
        name = self.step.named("weights")
        return None if name is None else self.scope.column(name)

    def index(self, tokens: pa.Array, queries: tf.Tensor, default: int = -1, asset: Asset | None = None) -> tf.Tensor:
        """Returns each query's index among the tokens. Features that share an asset share its table."""
        return self.scope.tables.index(asset.name if asset else self.slot, tokens, queries, default, asset)

    def key_index(self, x: Values, keys: pa.Array, asset: Asset | None = None) -> tf.Tensor:
        """Returns the index of the key of each row, or of each value of a list.

        A key that is unseen or missing gets ``len(keys)``.
        """
        indices = self.index(keys, self.key().values, len(keys), asset)
        if x.splits:
            indices = tf.gather(indices, x.row_ids())
        is_unseen = tf.reshape(indices, [-1] + [1] * (x.values.shape.rank - 1)) >= len(keys)
        if self.step.observes_rows:
            self.observe(Observation("unseen_key", repr(self.slot.feature), self.step.key_columns[0]), x, is_unseen)
        return indices

    def observe(self, observation: Observation, x: Values, where: tf.Tensor) -> None:
        """Has the last pass count the rows that have a present value under the mask."""
        observations = self.scope.observations
        if observations is not None:
            rows = replace(x, present=x.mask & where).lengths() > 0
            observations[observation] = rows | observations.get(observation, False)

    def stored(self, name: str, array: np.ndarray) -> np.ndarray | tf.Tensor:
        """Returns a table of the step's. A large one is made once for all traces, and saved beside the graph."""
        if array.nbytes < _LARGE_BYTES:
            return array
        tables = self.scope.tables
        return tables.once((self.slot, name), lambda: tables.stored(tf.constant(array)))

    def shaped(self, by_position: np.ndarray) -> np.ndarray:
        """Reshapes the last axis, which has one entry or one for each position, to broadcast against a row."""
        row_shape = [size or 1 for size in self.kind.shape] if by_position.shape[-1] > 1 else []
        if -1 in row_shape:  # Only the fit has told this size.
            other_sizes = int(np.prod([size for size in row_shape if size != -1]))
            row_shape[row_shape.index(-1)] = by_position.shape[-1] // other_sizes
        return by_position.reshape((*by_position.shape[:-1], *row_shape))

    def record(self, **values: Any) -> None:
        """Notes fitted values for the manifest, and so for the report and the inverse."""
        self.records |= {name: _as_json(value) for name, value in values.items()}

    def warn(self, message: str) -> None:
        """Adds a warning, in which ``message`` follows the column's name."""
        self.warnings.append(f"{self.subject} {message}")

    def warn_if_flat(self, summary: Any) -> None:
        """Warns if the summary shows that the column has no value, or only one."""
        if summary.is_empty:
            other_columns = (self.step.named(role) for role in ("key", "weights", "labels"))
            or_others = "".join(f", or {name!r} is" for name in other_columns if name is not None)
            self.warn(f"is wholly missing in the fitted rows{or_others}, so nothing was learnt from it.")
        elif not summary.varies:
            self.warn("is constant in the fitted rows, so it tells a model nothing. Consider `drop`.")


def _as_json(value: Any) -> Any:
    """Converts arrays to lists and bytes to text. An array that is too long for the manifest becomes None."""
    if isinstance(value, pa.Array):
        value = value.to_pylist() if len(value) <= _MAX_RECORDED else None
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.size <= _MAX_RECORDED else None
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def sample_of(x: Values, keys: Values | None, weights: Values | None, *, elementwise: bool = False) -> Sample:
    """Returns the values that are present, and whose row's key and weight are present too."""
    mask = _mask(x)
    values = _flat(x)
    rows = len(x.splits[0]) - 1 if x.splits else len(mask)
    width = int(np.prod(mask.shape[1:]))
    is_kept = mask.ravel()
    row_ids = np.empty(0, np.int64)
    if keys is not None or weights is not None:
        row_ids = x.as_tensors().row_ids().numpy() if x.splits else np.repeat(np.arange(rows), width)
        for column in filter(None, (keys, weights)):
            is_kept = is_kept & _mask(column)[row_ids]
        row_ids = row_ids[is_kept]
    if not is_kept.all():
        values = values.filter(is_kept) if isinstance(values, pa.Array) else values[is_kept]
    return Sample(
        values=values,
        rows=rows,
        width=width if elementwise else 1,
        positions=np.flatnonzero(is_kept) % width if elementwise and width > 1 else None,
        keys=None if keys is None else _flat(keys).take(row_ids),
        weights=None if weights is None else _flat(weights)[row_ids].astype(np.float64),
    )


def _count_tokens(x: Values, labels: Values | None, weights: Values | None) -> Counts:
    if isinstance(x.values, pa.Array) and labels is None and weights is None:
        return Counts.of_raw_text(x.values)
    sample = sample_of(x, labels, weights)
    label_totals = None
    if labels is not None:
        # An empty list tells that the row has no such token, so its row counts. A missing scalar tells nothing.
        is_counted = _mask(labels)
        if not x.splits:
            is_counted = is_counted & _mask(x).reshape(sample.rows, -1).any(axis=1)
        rows = sample_of(replace(labels, present=is_counted), None, weights)
        label_totals = Counts.of(rows.values, rows.weights)
    return Counts.of(as_tokens(sample.values), sample.weights, sample.keys, label_totals)


def _mask(x: Values) -> np.ndarray:
    return np.ones(x.values.shape, bool) if x.present is None else np.asarray(x.present)


def _flat(x: Values) -> np.ndarray | pa.Array:
    """Returns all values in one dimension: numbers in NumPy, and text in Arrow."""
    if isinstance(x.values, pa.Array):
        return decoded(x.values)
    if isinstance(x.values, np.ndarray):
        return x.values.ravel()
    return flat_array(x.values) if x.values.dtype.name == "string" else x.values.numpy().ravel()
