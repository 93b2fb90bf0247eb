"""Groups of rows"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tftflow.columns.kinds import Kind
from tftflow.config import settings
from tftflow.errors import listed
from tftflow.features.steps.base import (
    NUMBERS,
    TOKENS,
    ColumnStep,
    Gaps,
    Names,
    Role,
    StepError,
)
from tftflow.features.steps.constants import point
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Array, NumbersByToken
from tftflow.features.summaries.base import Several, encode
from tftflow.features.summaries.label_sums import LabelSums
from tftflow.features.summaries.moments import Moments
from tftflow.features.summaries.vocabulary import VocabularyFile
from tftflow.graph.observations import Observation
from tftflow.graph.tensors import flat_array, stripped, tf
from tftflow.graph.values import Values

_MAX_CLASSES = 1000
_MAX_FIGURES = 100_000_000  # tokens times folds times classes


class Aggregates(NumbersByToken):
    present: Array


class Aggregate(ColumnStep):
    """The `mean`, `sum`, `count`, `min`, `max` or `std` of the column over the fitted rows with this row's `key`, which
    is a column or a list of them. Missing for an unseen key. Serving needs only the key. `std` divides by n - 1, as
    SQL and pandas do.
    """

    name = "aggregate"

    key: Annotated[settings.Names, Field(min_length=1), Names("key")]
    statistic: Literal["mean", "sum", "count", "min", "max", "std"] = "mean"

    @property
    def observes_rows(self) -> bool:
        return True

    def result(self, x: Kind) -> Kind:
        if self.statistic != "count" and x.type not in NUMBERS:
            raise StepError(f"cannot take the {self.statistic} of text. Use count, or `cast` it")
        is_own_value = self.statistic in ("min", "max") or (self.statistic, x.type) == ("mean", "timestamp")
        return Kind("int" if self.statistic == "count" else x.type if is_own_value else "float")

    def summarize(self, x: Values, context: Context) -> Several:
        """The second knows the keys whose rows have no value, and so a count and a sum of 0."""
        x = x.as_tensors()
        x = replace(x, values=tf.zeros_like(x.values, tf.int64)) if self.statistic == "count" else x
        empty = Values(tf.zeros([x.rows()], tf.int64), x.lengths() == 0)
        return Several(Moments.of(context.sample(each)) for each in (x, empty))

    def fit(self, summary: Several, context: Context) -> Aggregates:
        moments, keys = summary[0], pa.concat_arrays([one.keys for one in summary]).unique().sort()
        if self.statistic != "count" or moments.is_empty:
            context.warn_if_flat(moments)
        places = pc.index_in(keys, moments.keys).fill_null(len(moments.keys)).to_numpy()
        count, low, high, offset, squares = (
            np.append(getattr(moments, name), np.zeros(1, getattr(moments, name).dtype))[places]
            for name in ("count", "low", "high", "offset", "squares")
        )
        values, least = {
            "mean": (point(low, offset, whole=context.result.type == "timestamp"), 1),
            "sum": (count * (low + offset), 0),
            "count": (count.astype(np.int64), 0),
            "min": (low, 1),
            "max": (high, 1),
            "std": (np.sqrt(squares / np.maximum(count - 1, 1)), 2),
        }[self.statistic]
        context.record(key_count=len(keys))
        return Aggregates(tokens=keys, values=np.pad(values, (0, 1)), present=np.append(count >= least, False))

    def apply(self, x: Values | None, fitted: Aggregates, context: Context) -> Values:
        places = context.index(fitted.tokens, context.key().values, len(fitted.tokens))
        observation = Observation("unseen_group", repr(context.slot.feature), listed(self.key))
        context.observe(observation, Values(places), places >= len(fitted.tokens))
        found = Values(
            *(tf.gather(context.stored(name, getattr(fitted, name)), places) for name in ("values", "present"))
        )
        return found.floats(found.values) if context.result.type == "float" else found

    def stand_in(self, x: Values | None, fitted: Aggregates, context: Context) -> np.ndarray | None:
        return np.zeros(()) if self._is_zero_for_no_rows else None

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN if self._is_zero_for_no_rows else Gaps.ZERO

    @property
    def _is_zero_for_no_rows(self) -> bool:
        return self.statistic in ("count", "sum")


class Encodings(NumbersByToken):
    out_of_fold: Array  # [tokens + 1, folds, ...]


class _Cells(NamedTuple):
    """The rows of a LabelSums, with ids for its tokens and classes."""

    tokens: np.ndarray
    classes: np.ndarray
    rows: np.ndarray
    sums: np.ndarray


class TargetEncode(ColumnStep):
    """(the `label`'s sum for this token + `smoothing` × its overall mean) / (the token's count + `smoothing`); one
    value for each class of a text label. An unseen or missing token gets the overall mean. The rows that it is fitted
    on [get the figures of the other `folds`](config.md#target-encoding).
    """

    name = "target_encode"
    types = TOKENS
    layouts = ("scalar",)

    label: Annotated[str, Names("labels")]
    smoothing: Annotated[float, Field(ge=0, le=1e12)] = 20
    folds: Annotated[int, Field(ge=2, le=100)] = 5

    @property
    def has_folds(self) -> bool:
        return True

    def vocabulary_file(self, name: str) -> VocabularyFile:
        return VocabularyFile(name, (), has_counts=False, is_text=False)

    def result_with(self, x: Kind, named: Mapping[Role, Any]) -> Kind:
        return Kind("float", (-1,) * (named["labels"].type == "string"), complete=True)

    def summarize(self, x: Values, context: Context) -> LabelSums:
        label = context.scope.column(self.label).as_tensors()
        ones, is_class = np.ones(len(label.values)), bool(context.result.shape)
        rows = {
            "token": flat_array(x.as_tensors().as_text().values),
            "fold": np.asarray(context.scope.folds) % self.folds,
            "class": flat_array(stripped(label.values) if is_class else tf.zeros_like(label.values, tf.string)),
            "rows": ones,
            "sum": ones if is_class else label.float64.numpy(),
        }
        return LabelSums.of(pa.table(rows).filter(label.mask.numpy()))

    def fit(self, summary: LabelSums, context: Context) -> Encodings:
        table = summary.table.sort_by([("token", "ascending"), ("fold", "ascending")]).combine_chunks()
        if not len(table):
            raise StepError(f"has no fitted row with a value of {self.label!r}. Check that column")
        tokens, token_ids = encode(table["token"].chunk(0))
        classes = table.group_by("class").aggregate([("rows", "sum")])
        classes = classes.sort_by([("rows_sum", "descending"), ("class", "descending")])["class"].combine_chunks()
        if summary.earlier is not None:
            classes = pa.concat_arrays([summary.earlier, classes.filter(pc.invert(pc.is_in(classes, summary.earlier)))])
        if len(classes) > _MAX_CLASSES or len(tokens) * self.folds * len(classes) > _MAX_FIGURES:
            raise StepError(
                f"has {len(tokens):,} tokens and {len(classes):,} classes. The limits are {_MAX_CLASSES:,} classes, "
                f"and {_MAX_FIGURES:,} for tokens times folds times classes. Put hash_strings before it"
            )
        folds = table["fold"].to_numpy()
        if len(np.unique(folds)) < 2:
            raise StepError(
                "has all of its fitted rows in one fold, so there are none to encode them with. Fit on more rows, or "
                "on more values of `splits.by`"
            )
        cells = _Cells(
            token_ids,
            pc.index_in(table["class"], classes).to_numpy(),
            table["rows"].to_numpy(),
            table["sum"].to_numpy(),
        )
        known = slice(tokens[0].as_py() == b"", None)  # a missing token counts only for the overall mean
        shape = len(tokens) + 1, len(classes)  # the last row is for unseen tokens
        whole = self._smoothed(cells, shape)[known]
        others = np.empty((len(whole), self.folds, len(classes)), np.float32)
        for fold in range(self.folds):
            others[:, fold] = self._smoothed(_Cells(*(each[folds != fold] for each in cells)), shape)[known]
        if context.result.shape:
            context.record(classes=classes)
        else:
            whole, others = whole[..., 0], others[..., 0]
        context.record(token_count=len(whole) - 1, mean=whole[-1])
        return Encodings(tokens=tokens[known], values=whole, out_of_fold=others)

    def _smoothed(self, cells: _Cells, shape: tuple[int, int]) -> np.ndarray:
        counts = np.bincount(cells.tokens, cells.rows, shape[0])[:, None]
        figures: np.ndarray = np.bincount(
            cells.tokens * shape[1] + cells.classes, cells.sums, shape[0] * shape[1]
        ).reshape(shape)
        mean = figures.sum(axis=0) / counts.sum()
        figures += np.where(counts > 0, self.smoothing, 1) * mean
        figures /= np.where(counts > 0, counts + self.smoothing, 1)
        return figures.astype(np.float32)

    def apply(self, x: Values, fitted: Encodings, context: Context) -> Values:
        places = context.index(fitted.tokens, x.as_text().values, len(fitted.tokens))
        if context.scope.folds is None:
            return Values(tf.gather(context.stored("values", fitted.values), places))
        by_fold = context.stored("folds", fitted.out_of_fold.reshape(-1, *fitted.values.shape[1:]))
        return Values(tf.gather(by_fold, places * self.folds + context.scope.folds % self.folds))
