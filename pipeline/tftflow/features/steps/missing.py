"""Missing: these steps say what becomes of a missing value, which is also called a gap."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import NUMBERS, ColumnStep, Constant, Gaps, KeepsUnits, StepError, floats
from tftflow.features.steps.constants import anchor_plus, cell_value, type_holding
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Fitted, Numbers
from tftflow.features.summaries.moments import Moments
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.features.summaries.vocabulary import TokenCounts, Vocabulary, VocabularySpec
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

_FillSummary = Moments | Quantiles | TokenCounts | Vocabulary | None


class Mode(Fitted):
    """A column's most frequent value, as text."""

    token: pa.Array  # empty when the column has no value


class Fill(KeepsUnits, ColumnStep[_FillSummary, Mode | Numbers | None]):
    """Replaces missing values with `mean`, `median`, `min`, `max`, `mode` or `{value: X}`. A vector gets each
    position's own statistic (one `mode` serves all); an empty list gets one value. Ids stay ids with `min`, `max`,
    `mode` and 0.

    >>> rows = pd.DataFrame({"x": [1, 2, 9, None]})
    >>> features = {"x": [{"fill": "median"}]}
    >>> tftflow.preview({"features": features}, input=rows)
         x
    0  1.0
    1  2.0
    2  9.0
    3  2.0
    """

    name = "fill"

    statistic: Literal["mean", "median", "min", "max", "mode"] | None = None
    value: Constant = None

    @classmethod
    def from_bare_value(cls, value: Any) -> dict[str, Any]:
        return {"statistic": value} if isinstance(value, str) else {"value": value}

    def result(self, x: Kind) -> Kind:
        if (self.statistic is None) == (self.value is None):
            raise StepError("needs one of mean, median, min, max, mode and {value: X}")
        if x.type == "string" and self.statistic not in (None, "mode"):
            raise StepError(f"cannot take the {self.statistic} of text. Use mode, or {{value: X}}")
        if x.ids and (self.statistic in ("min", "max", "mode") or self.value == 0):  # Each of these is one of the ids.
            return replace(x, complete=True)
        may_be_fraction = self.statistic in ("mean", "median") and x.type != "timestamp"
        return Kind("float" if may_be_fraction else type_holding(x, self.value), x.shape, complete=True)

    @property
    def needs_pass(self) -> bool:
        return self.statistic is not None

    def summarize(self, x: Values, context: Context) -> Moments | Quantiles | TokenCounts:
        if self.statistic == "mode":
            return context.count(VocabularySpec(top_k=1, one_a_line=False), x)
        sample = context.sample(x, elementwise=context.kind.layout == "vector")
        return Quantiles.of(sample) if self.statistic == "median" else Moments.of(sample)

    def fit(self, summary: _FillSummary, context: Context) -> Mode | Numbers | None:
        if self.statistic is None:
            return None
        context.warn_if_flat(summary)
        if isinstance(summary, Vocabulary):
            return Mode(token=summary.tokens[:0] if summary.is_empty else summary.tokens[:1])
        assert isinstance(summary, Moments | Quantiles)
        value = context.shaped(self._statistic_of(summary, whole=context.kind.type == "timestamp"))
        context.record(value=value)
        return Numbers(values=value)

    def _statistic_of(self, summary: Moments | Quantiles, *, whole: bool) -> np.ndarray:
        """Returns the statistic for each position."""
        if isinstance(summary, Quantiles):
            return anchor_plus(*summary.quantile(0.5), whole=whole)
        if self.statistic == "mean":
            return anchor_plus(summary.low, summary.offset, whole=whole)[0]
        return summary.low[0] if self.statistic == "min" else summary.high[0]

    def apply(self, x: Values, fitted: Mode | Numbers | None, context: Context) -> Values:
        filler = self._filler(x, fitted, context)
        if isinstance(fitted, Mode):
            context.record(value=filler)
        values = x.values
        if values.dtype != tf.string:
            values, [filler] = x.beside(filler)
        if x.present is not None:
            values = tf.where(x.present, values, filler)

        splits = x.splits
        if len(splits) == 1:
            lists = _with_empty_lists_filled(x.ragged(values), filler)
            values = lists.values
            splits = (lists.row_splits,)

        if context.result.ids:
            return Values(values, None, splits, x.cardinality, lowest_id=x.lowest_id)
        filled = Values(values, None, splits)
        if values.dtype == tf.string and not filler:  # Empty text is still missing.
            return filled.strings()
        return filled

    def _filler(self, x: Values, fitted: Mode | Numbers | None, context: Context) -> Any:
        """Returns what a gap is replaced with."""
        if fitted is None:
            return cell_value(self.value, context.kind.type)
        if isinstance(fitted, Numbers):
            return fitted.values
        token = b"".join(fitted.token.to_pylist())
        if context.kind.type == "string":
            return token
        return np.array(token or b"0").astype(x.values.dtype.as_numpy_dtype)


def _with_empty_lists_filled(lists: tf.RaggedTensor, filler: Any) -> tf.RaggedTensor:
    added_lengths = tf.cast(lists.row_splits[1:] == lists.row_splits[:-1], tf.int64)
    added = tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(added_lengths)], filler), added_lengths)
    return tf.concat([lists, added], 1)


class IsMissing(ColumnStep[None, None]):
    """Gives 1 where the value is missing or the list is empty, and 0 elsewhere.

    >>> rows = pd.DataFrame({"x": [5, None, 0]})
    >>> features = {"x": ["is_missing"]}
    >>> tftflow.preview({"features": features}, input=rows)
       x
    0  0
    1  1
    2  0
    """

    name = "is_missing"

    def result(self, x: Kind) -> Kind:
        return Kind("bool", () if x.is_variable else x.shape, complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        is_missing = x.lengths() == 0 if x.splits else ~x.mask
        return Values(tf.cast(is_missing, tf.int64))


class KeepMissing(KeepsUnits, ColumnStep[None, None]):
    """As the last step, writes a float that is NaN where it is missing, for models that handle that, such as trees.

    >>> rows = pd.DataFrame({"x": [5, None, 0]})
    >>> features = {"x": ["keep_missing"]}
    >>> tftflow.preview({"features": features}, input=rows)
         x
    0  5.0
    1  NaN
    2  0.0
    """

    name = "keep_missing"
    types = NUMBERS

    def result(self, x: Kind) -> Kind:
        return floats(x)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return replace(x.floats(x.values), keeps_nan=True)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NAN
