"""Missing"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    NUMBERS,
    ColumnStep,
    Constant,
    Gaps,
    KeepsUnits,
    StepError,
    floats,
)
from tftflow.features.steps.constants import cell_value, point, type_holding
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Fitted, Numbers
from tftflow.features.summaries.moments import Moments
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.features.summaries.vocabulary import VocabularySpec
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values


class Mode(Fitted):
    token: pa.Array  # none when the column has no value


class Fill(KeepsUnits, ColumnStep):
    """Replaces missing values with `mean`, `median`, `min`, `max`, `mode` or `{value: X}`. A vector gets each
    position's own statistic (one `mode` serves all); an empty list gets one value. Ids stay ids with `min`, `max`,
    `mode` and 0.
    """

    name = "fill"

    statistic: Literal["mean", "median", "min", "max", "mode"] | None = None
    value: Constant = None

    @classmethod
    def from_bare_value(cls, value: Any) -> dict[str, Any]:
        return {"statistic" if isinstance(value, str) else "value": value}

    def result(self, x: Kind) -> Kind:
        if (self.statistic is None) == (self.value is None):
            raise StepError("needs one of mean, median, min, max, mode and {value: X}")
        if x.type == "string" and self.statistic not in (None, "mode"):
            raise StepError(f"cannot take the {self.statistic} of text. Use mode, or {{value: X}}")
        if x.ids and (self.statistic in ("min", "max", "mode") or self.value == 0):  # Each of these is one of the ids.
            return replace(x, complete=True)
        is_between = self.statistic in ("mean", "median") and x.type != "timestamp"
        return Kind("float" if is_between else type_holding(x, self.value), x.shape, complete=True)

    @property
    def needs_pass(self) -> bool:
        return self.statistic is not None

    def summarize(self, x: Values, context: Context) -> Any:
        if self.statistic == "mode":
            return context.count(VocabularySpec(top_k=1, one_a_line=False), x)
        sample = context.sample(x, elementwise=context.kind.layout == "vector")
        return Quantiles.of(sample) if self.statistic == "median" else Moments.of(sample)

    def fit(self, summary: Any, context: Context) -> Mode | Numbers | None:
        if self.statistic is None:
            return None
        context.warn_if_flat(summary)
        whole = context.kind.type == "timestamp"
        if self.statistic == "mode":
            return Mode(token=summary.tokens[: not summary.is_empty])
        if self.statistic == "median":
            anchor, offset = summary.quantile(0.5)
            value = point(anchor, offset, whole)
        else:
            found = {"mean": point(summary.low, summary.offset, whole), "min": summary.low, "max": summary.high}
            value = found[self.statistic][0]
        context.record(value=context.shaped(value))
        return Numbers(values=context.shaped(value))

    def apply(self, x: Values, fitted: Mode | Numbers | None, context: Context) -> Values:
        value, values, splits = self._value(x, fitted, context), x.values, x.splits
        if isinstance(fitted, Mode):
            context.record(value=value)
        if values.dtype != tf.string:
            values, [value] = x.beside(value)
        if x.present is not None:
            values = tf.where(x.present, values, value)
        if len(splits) == 1:
            empty = tf.cast(splits[0][1:] == splits[0][:-1], tf.int64)
            added = tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(empty)], value), empty)
            lists = tf.concat([x.ragged(values), added], 1)
            values, splits = lists.values, (lists.row_splits,)
        if context.result.ids:
            return Values(values, None, splits, x.cardinality, lowest_id=x.lowest_id)
        filled = Values(values, None, splits)
        return filled.strings() if values.dtype == tf.string and not value else filled

    def _value(self, x: Values, fitted: Mode | Numbers | None, context: Context) -> Any:
        if not isinstance(fitted, Mode):
            return cell_value(self.value, context.kind.type) if fitted is None else fitted.values
        token = b"".join(fitted.token.to_pylist())
        return token if context.kind.type == "string" else np.array(token or b"0").astype(x.values.dtype.as_numpy_dtype)


class IsMissing(ColumnStep):
    """1 where the value is missing or the list is empty, else 0."""

    name = "is_missing"

    def result(self, x: Kind) -> Kind:
        return Kind("bool", () if x.is_variable else x.shape, complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return Values(tf.cast(x.lengths() == 0 if x.splits else ~x.mask, tf.int64))


class KeepMissing(KeepsUnits, ColumnStep):
    """As the last step, writes a float that is NaN where it is missing, for models that handle that, such as trees."""

    name = "keep_missing"
    types = NUMBERS

    def result(self, x: Kind) -> Kind:
        return floats(x)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return replace(x.floats(x.values), keeps_nan=True)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.NAN
