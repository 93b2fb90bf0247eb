"""Scaling"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    NUMBERS,
    AssetName,
    ColumnStep,
    Float32,
    Gaps,
    Key,
    Record,
    StepError,
    check_elementwise,
    floats,
)
from tftflow.features.steps.constants import point
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Array, Fitted
from tftflow.features.steps.samples import sample_of
from tftflow.features.steps.tables import Asset
from tftflow.features.summaries.base import Several, spans
from tftflow.features.summaries.moments import Moments
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.features.summaries.shapes import l_moments
from tftflow.graph.tensors import tf
from tftflow.graph.values import EXACT_IN_FLOAT64, Values


class Scale(Fitted):
    """(x - (anchor + offset)) / scale, where a scale of 0 leaves the values centred. Arrays are [keys, positions].

    Where no value was fitted on, the scale is infinite, so that one which comes later gives 0 and not itself.

    The anchor is a value of the column, so that large integers lose no digits.
    """

    anchor: Array
    offset: Array
    scale: Array
    keys: pa.Array | None = None
    key_file: pa.Array | None = None
    overall: Scale | None = None  # for an unseen key
    centre: Array | None = None  # the scaled mean, where that is not 0; with keys, a last row is for an unseen one


class _Scaler(ColumnStep):
    """A gap is written as the scaled centre of its column: the mean, or the median that the scaler subtracts."""

    types = NUMBERS

    elementwise: bool = False

    def result(self, x: Kind) -> Kind:
        check_elementwise(x, self.elementwise)
        if self.elementwise and self.named("asset") is not None:
            raise StepError("cannot be elementwise with a key_vocabulary_filename, as in TFT. Remove one of the two")
        return replace(floats(x), is_approximate=True)

    def summarize(self, x: Values, context: Context) -> Any:
        return Moments.of(context.sample(x, self.elementwise))

    def apply(self, x: Values, fitted: Scale, context: Context) -> Values:
        return x.floats(_standardized(x, fitted, _spread(x, fitted, context)))

    def stand_in(self, x: Values, fitted: Scale, context: Context) -> Any:
        if fitted.centre is None:
            return np.zeros(())
        if fitted.keys is None or x.splits:  # A list gets the centre of all keys, which can also pad an empty one.
            return context.shaped(fitted.centre[-1])
        return _by_key(fitted.centre, _key_places(x, fitted, context), x, context)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN

    def _record(self, context: Context, keys: pa.Array | None, **tables: np.ndarray) -> None:
        order = 0 if keys is None else pc.sort_indices(keys).to_numpy()  # they come as the workers finished
        if keys is not None:
            context.record(key_count=len(keys), keys=keys.take(order))
        context.record(**{name: context.shaped(table[order]) for name, table in tables.items()})

    def _key_file(self, keys: pa.Array, first: np.ndarray, second: np.ndarray) -> pa.Array | None:
        """TFT's "a,b key" lines, for people and code that read them. The graph holds the numbers itself."""
        if keys is None or not self.writes_asset:
            return None
        rows = sorted(zip(keys.to_pylist(), first[:, 0].tolist(), second[:, 0].tolist(), strict=True))
        lines = [f"{a},{b} ".encode() + key.replace(b"\n", rb"\n").replace(b"\r", rb"\r") for key, a, b in rows]
        return pa.array(lines, pa.large_binary())


def _spread(x: Values, fitted: Scale, context: Context) -> Callable[[np.ndarray], Any]:
    """A function from a [keys, positions] table to what each value of x gets from it."""
    if fitted.keys is None:
        return lambda table: context.shaped(table[0])
    places = _key_places(x, fitted, context)
    # An unseen key gets a last row of zeros, from which TFT's fallbacks follow.
    return lambda table: _by_key(np.pad(table, [(0, 1), (0, 0)]), places, x, context)


def _key_places(x: Values, fitted: Scale, context: Context) -> tf.Tensor:
    asset = None if fitted.key_file is None else Asset(context.asset_name, fitted.key_file)
    return context.key_index(x, fitted.keys, asset)


def _by_key(table: np.ndarray, places: tf.Tensor, x: Values, context: Context) -> tf.Tensor:
    """These rows of a [keys, positions] table, in a shape that broadcasts against the values of x."""
    table = context.shaped(table)
    if table.ndim == 1 and not x.splits:
        table = table.reshape((-1,) + (1,) * len(context.kind.shape))
    return tf.gather(table, places)


def _standardized(x: Values, fitted: Scale, spread: Callable[[np.ndarray], Any]) -> tf.Tensor:
    anchor, offset, divisor = fitted.anchor, fitted.offset, spread(fitted.scale)
    if anchor.dtype.kind == "i" and np.any(np.abs(anchor + offset) >= EXACT_IN_FLOAT64 >> 20):
        centred = x.minus(spread(anchor)) - spread(offset)
    else:
        centred = x.minus(spread(anchor + offset))
    where = np.where if isinstance(divisor, np.ndarray) else tf.where
    return tf.raw_ops.RealDiv(x=centred, y=where(divisor > 0, divisor, np.float64(1)))


def _learnt(scale: np.ndarray, count: Any) -> np.ndarray:
    return np.where(count > 0, scale, np.inf)


def _unscaled(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return values * np.where(scale > 0, scale, 1.0)


class ScaleToZScore(_Scaler):
    """(x - mean) / standard deviation. A constant column is only centred."""

    name = "scale_to_z_score"

    output_dtype: Literal["float32"] | None = None

    def fit(self, summary: Moments, context: Context) -> Scale:
        context.warn_if_flat(summary)
        mean, std = point(summary.low, summary.offset), np.sqrt(summary.variance)
        if not np.isfinite(std).all():
            raise StepError("has values whose squares are beyond float64. Put `log` or `clip` before it")
        self._record(context, summary.keys, mean=mean, std=std)
        key_file = self._key_file(summary.keys, mean, summary.variance)
        scale = _learnt(std, summary.count)
        return Scale(anchor=summary.low, offset=summary.offset, scale=scale, keys=summary.keys, key_file=key_file)

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return _unscaled(values, record.numbers("std")) + record.numbers("mean")


class _PerKey(_Scaler):
    key: Key
    key_vocabulary_filename: AssetName = None
    unseen: Literal["tft", "global", "missing"] = "tft"

    @property
    def observes_rows(self) -> bool:
        return self.unseen == "tft"

    def result(self, x: Kind) -> Kind:
        return replace(super().result(x), complete=x.complete and self.unseen != "missing")

    def summarize(self, x: Values, context: Context) -> Several:
        overall = [Moments.of(sample_of(x, None, None, self.elementwise))] if self.unseen == "global" else []
        return Several([super().summarize(x, context), *overall])

    def fit(self, summary: Any, context: Context) -> Scale:
        fitted: Scale = super().fit(summary[0], context)
        if self.unseen != "global":
            return fitted
        overall_context = replace(context, records={}, warnings=[])
        overall = super().fit(summary[1], overall_context)
        context.records["global"] = overall_context.records
        centre = None if fitted.centre is None else np.concatenate([fitted.centre[:-1], overall.centre])
        return fitted.model_copy(update={"overall": overall, "centre": centre})

    def apply(self, x: Values, fitted: Scale, context: Context) -> Values:
        scaled = super().apply(x, fitted, context)
        if self.unseen == "tft":
            return scaled
        is_seen = _spread(x, fitted, context)(np.ones(fitted.scale.shape, bool)) & tf.ones_like(scaled.mask)
        if fitted.overall is None:
            return replace(scaled, present=scaled.mask & is_seen)
        return x.floats(tf.where(is_seen, scaled.values, super().apply(x, fitted.overall, context).values))


class ScaleToZScorePerKey(_PerKey, ScaleToZScore):
    """The same within each key. An unseen key gets the statistics of all rows, and a single-valued key their standard
    deviation. `unseen: missing` makes the first missing, and `unseen: tft` leaves both unscaled, as TFT does.
    """

    name = "scale_to_z_score_per_key"

    unseen: Literal["tft", "global", "missing"] = "global"

    def fit(self, summary: Any, context: Context) -> Scale:
        fitted = super().fit(summary, context)
        if fitted.overall is None:
            return fitted
        return fitted.model_copy(update={"scale": np.where(fitted.scale > 0, fitted.scale, fitted.overall.scale)})


def _means_from_0_to_1(summary: Moments, span: np.ndarray) -> np.ndarray:
    """Each key's scaled mean. A key without values, and an unseen one, get the mean of all scaled values."""
    sigmoid = (1 + np.tanh(summary.low / 2)) / 2
    means = np.divide(summary.offset, span, out=sigmoid, where=span > 0)
    counts = summary.count.sum(axis=0)
    overall = np.divide((means * summary.count).sum(axis=0), counts, out=np.full(len(counts), 0.5), where=counts > 0)
    means = np.where(summary.count > 0, means, overall)
    return means if summary.keys is None else np.vstack([means, overall])


class ScaleTo01(_Scaler):
    """(x - min) / (max - min). A constant column gets sigmoid(x)."""

    name = "scale_to_0_1"

    @property
    def output_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def fit(self, summary: Moments, context: Context) -> Scale:
        context.warn_if_flat(summary)
        self._record(context, summary.keys, min=summary.low, max=summary.high)
        span, key_file = spans(summary.high, summary.low), self._key_file(summary.keys, -summary.low, summary.high)
        start, end = self.output_range
        return Scale(
            anchor=summary.low,
            offset=np.zeros_like(span),
            scale=span,
            keys=summary.keys,
            key_file=key_file,
            centre=_means_from_0_to_1(summary, span) * (end - start) + start,
        )

    def apply(self, x: Values, fitted: Scale, context: Context) -> Values:
        spread, (start, end) = _spread(x, fitted, context), self.output_range
        scaled = _standardized(x, fitted, spread)
        if fitted.keys is not None or not fitted.scale.all():
            scaled = tf.where(spread(fitted.scale > 0), scaled, tf.sigmoid(x.float64))
        return x.floats(scaled if (start, end) == (0, 1) else scaled * (end - start) + start)

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        (start, end), low, high = self.output_range, record.numbers("min"), record.numbers("max")
        share = (values - start) / (end - start)
        # A constant column went through a sigmoid, which in float32 has often forgotten all but the constant itself.
        is_constant = np.isclose(share, 1 / (1 + np.exp(-low)), rtol=0, atol=1e-6)
        return np.where(high > low, low + share * (high - low), np.where(is_constant, low, np.log(share / (1 - share))))


class ScaleTo01PerKey(_PerKey, ScaleTo01):
    """The same within each key. Single-valued keys get sigmoid(x), and so do unseen ones unless `unseen` is set."""

    name = "scale_to_0_1_per_key"


class ScaleByMinMax(ScaleTo01):
    """`scale_to_0_1`, stretched to another range."""

    name = "scale_by_min_max"
    bare = "output_min"

    output_min: Float32 = 0.0
    output_max: Float32 = 1.0

    @property
    def output_range(self) -> tuple[float, float]:
        return self.output_min, self.output_max

    def result(self, x: Kind) -> Kind:
        if self.output_min >= self.output_max:
            raise StepError("needs output_min to be less than output_max")
        return super().result(x)


class ScaleByMinMaxPerKey(_PerKey, ScaleByMinMax):
    """`scale_to_0_1_per_key`, stretched to another range."""

    name = "scale_by_min_max_per_key"


class Tukey(Scale):
    tails: Array  # [2, positions]: the left and the right


class ScaleToGaussian(_Scaler):
    """Pulls in long tails with a fitted Tukey HH distribution; otherwise a z-score. The fit is TFT's for one batch
    that holds all rows.
    """

    name = "scale_to_gaussian"

    output_dtype: Literal["float32"] | None = None

    def summarize(self, x: Values, context: Context) -> Several:
        sample = context.sample(x, self.elementwise)
        return Several([Moments.of(sample), Quantiles.of(sample)])

    def fit(self, summary: Several, context: Context) -> Tukey:
        from tensorflow_transform import gaussianization

        moments, (l2, l3, l4) = summary[0], np.transpose([*map(l_moments, summary[1].distributions)])
        context.warn_if_flat(moments)
        has_shape = (l2 > 0) & (moments.count[0] >= 4)
        ratios = np.where(has_shape, np.stack([l3, l4]) / np.where(has_shape, l2, 1), 0)
        tails = np.apply_along_axis(gaussianization.compute_tukey_hh_params, 0, ratios)
        tukey_mean, tukey_scale = gaussianization.tukey_hh_l_mean_and_scale(tails)
        scale = np.where(l2 > 0, l2 / tukey_scale, 1)
        offset = moments.offset - scale * tukey_mean
        scale, tails = np.where(tails.any(axis=0), scale, np.sqrt(moments.variance)), tails.astype(np.float64)
        self._record(context, None, location=moments.low + offset, scale=scale, hl=tails[:1], hr=tails[1:])
        return Tukey(anchor=moments.low, offset=offset, scale=_learnt(scale, moments.count), tails=tails)

    def apply(self, x: Values, fitted: Any, context: Context) -> Values:
        from tensorflow_transform import gaussianization

        scaled = _standardized(x, fitted, _spread(x, fitted, context))
        normal = gaussianization.inverse_tukey_hh(scaled, *map(context.shaped, fitted.tails))
        return x.floats(tf.ensure_shape(normal, scaled.shape))


class ScaleRobust(_Scaler):
    """(x - median) / interquartile range. With no range, it is only centred."""

    name = "scale_robust"

    def summarize(self, x: Values, context: Context) -> Quantiles:
        return Quantiles.of(context.sample(x, self.elementwise))

    def fit(self, summary: Quantiles, context: Context) -> Scale:
        context.warn_if_flat(summary)
        (low, above_low), (anchor, offset), (high, above_high) = map(summary.quantile, (0.25, 0.5, 0.75))
        iqr = spans(high, low) + above_high - above_low
        context.record(median=context.shaped(point(anchor, offset)), iqr=context.shaped(iqr))
        return Scale(anchor=anchor[None], offset=offset[None], scale=_learnt(iqr[None], not summary.is_empty))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return _unscaled(values, record.numbers("iqr")) + record.numbers("median")


class ScaleMaxAbs(_Scaler):
    """x / the largest absolute value, so that signs and zeros stay. A column of zeros is left as it is."""

    name = "scale_max_abs"

    def fit(self, summary: Moments, context: Context) -> Scale:
        context.warn_if_flat(summary)
        largest = np.abs(np.array([summary.low, summary.high], np.float64)).max(axis=0)
        self._record(context, None, max_abs=largest)
        zeros = np.zeros_like(largest)
        centre = (summary.low + summary.offset) / np.where(largest > 0, largest, 1)
        return Scale(anchor=zeros, offset=zeros, scale=_learnt(largest, summary.count), centre=centre)

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return _unscaled(values, record.numbers("max_abs"))
