"""Inverts a feature of user code, of which only the saved graph is known, by feeding that graph raw values.

For ids, it looks for the vocabulary whose tokens give their own line numbers. For a number, it takes the feature as a
curve over the raw value, and searches that curve for each target.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tftflow.features.steps.token_files import saved_lines
from tftflow.output.layout import ASSETS
from tftflow.output.manifest import Feature
from tftflow.serving.inverse import as_integers, as_numbers, invert_vocabulary, no_inverse
from tftflow.serving.requests import from_dense
from tftflow.serving.transformer import Transformer
from tftflow.system import storage

Curve = Callable[[np.ndarray], np.ndarray]  # gives a feature's values for some raw values

_FIRST_TOKENS = 100  # These are tried before the rest, since most files belong to other features.
_TOLERANCE = 1e-4  # of the round trip, relative to the transformed value where that is above 1
_MAX_BISECTIONS = 64


def invert_user_code(transformer: Transformer, name: str, values: ArrayLike) -> np.ndarray:
    """Returns the raw numbers or tokens that give these values of a feature, which must read just one column."""
    feature = transformer.features[name]
    sources = sorted(transformer.fn.sources[name])
    column = transformer.columns.get(sources[0]) if len(sources) == 1 else None
    if column is None or column.shape not in ((), (1,), (None,)):
        raise no_inverse(name, "it is not computed from one column of single values or lists")
    [source] = sources
    dtype = transformer.number_spec(source).dtype

    def apply(raw: np.ndarray) -> np.ndarray:
        """Returns the feature's values for rows that hold one raw value each, or no values if the graph fails."""
        rows = raw[:, None] if column.shape else raw
        tensor = from_dense(tf.constant(rows, dtype), source, transformer)
        try:
            output = transformer.fn.apply({source: tensor})[name]
        except tf.errors.OpError:
            return np.array([])
        return np.asarray(output if isinstance(output, tf.Tensor) else output.values).ravel()

    if feature.cardinality and column.type != "float":
        fit_folder = os.path.dirname(transformer.fn.path)
        if file := _find_vocabulary(fit_folder, apply, dtype):
            tokens = invert_vocabulary(fit_folder, name, file, values)
            return tokens if column.type == "string" else as_integers(tokens)
    if column.type == "string" or feature.dtype == "string" or feature.shape not in ([], [1], [None]):
        raise no_inverse(name, "it is neither a number computed from a number, nor the ids of a vocabulary")
    return _invert_numbers(name, feature, apply, dtype, as_numbers(name, values))


def _find_vocabulary(fit_folder: str, apply: Curve, dtype: tf.DType) -> str | None:
    """Returns the name of the largest vocabulary file whose every token the feature turns into its line number."""
    assets = storage.list_files(os.path.join(fit_folder, ASSETS))
    for asset in sorted(assets, key=lambda file: -file.size):
        tokens = np.array(saved_lines(asset.path), object)
        with contextlib.suppress(ValueError, OverflowError):  # Words cannot be an int column's vocabulary.
            if dtype != tf.string:
                tokens = tokens.astype(np.int64)
            if len(tokens) and _numbers_in_order(apply, tokens[:_FIRST_TOKENS]) and _numbers_in_order(apply, tokens):
                return os.path.basename(asset.path)
    return None


def _numbers_in_order(apply: Curve, tokens: np.ndarray) -> bool:
    """Tells whether the feature gives these tokens the ids 0, 1, 2 and so on."""
    return np.array_equal(apply(tokens), np.arange(len(tokens)))


def _invert_numbers(name: str, feature: Feature, apply: Curve, dtype: tf.DType, targets: np.ndarray) -> np.ndarray:
    """Returns the raw numbers, of type ``dtype`` in the graph, that give the targets. A NaN stays a NaN."""

    def curve(raw: np.ndarray) -> np.ndarray:
        heights = apply(raw)
        if len(heights) != len(raw):
            raise no_inverse(name, "its code does not give one value for every number, so it cannot be probed")
        return heights.astype(np.float64)

    grid = _probing_grid(dtype.as_numpy_dtype)
    is_unchanged = np.array_equal(curve(grid), grid.astype(feature.dtype).astype(np.float64))
    if is_unchanged:  # Most labels are.
        return targets
    if feature.dtype != "float32":
        raise no_inverse(name, "it is a bucket or an id of no known vocabulary")
    result = np.full(targets.shape, np.nan)
    is_present = ~np.isnan(targets)
    if is_present.any():
        result[is_present] = _solve(name, curve, grid, targets[is_present])
    return result


def _probing_grid(dtype: type[np.generic]) -> np.ndarray:
    """Returns sorted raw values of every magnitude and of both signs."""
    magnitudes = 2.0 ** np.arange(-40, 62, 0.25)
    return np.unique(np.concatenate([-magnitudes, [0], magnitudes]).astype(dtype))


def _solve(name: str, curve: Curve, grid: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the raw values at which a steadily rising or falling curve meets the targets. Any other is refused."""
    heights = curve(grid)
    is_finite = np.isfinite(heights)
    grid = grid[is_finite]
    heights = heights[is_finite]
    if len(grid) and heights[0] > heights[-1]:  # A falling curve is solved as its mirror image, which rises.
        return _solve(name, lambda raw: -curve(raw), grid, -targets)
    if not _rises_steadily(heights):
        raise no_inverse(name, "it does not steadily rise or fall with its column")

    slack = _TOLERANCE * np.maximum(np.abs(targets), 1)
    is_outside = (targets < heights[0] - slack) | (targets > heights[-1] + slack)
    if is_outside.any():
        raise no_inverse(name, f"{is_outside.sum():,} of the values lie beyond what any raw value gives")
    targets = np.clip(targets, heights[0], heights[-1])

    low, high = _bisect(curve, grid, heights, targets)
    low_height = curve(low)
    high_height = curve(high)
    # Between neighbouring raw values a scaler moves a little, or about as much as it does next to them. Buckets jump.
    width = high - low
    rise = high_height - low_height
    rise_beside = np.fmax(low_height - curve(low - width), curve(high + width) - high_height)
    if not np.all(rise <= np.fmax(slack, 4 * rise_beside)):
        raise no_inverse(name, "it moves in jumps, as buckets do")
    return np.asarray(low + width.astype(np.float64) * (targets - low_height) / rise)


def _rises_steadily(heights: np.ndarray) -> bool:
    """Tells whether a curve ends at another height than it starts, and never falls by more than rounding explains."""
    if not len(heights) or heights[0] == heights[-1]:
        return False
    return not np.any(np.diff(heights) < -1e-6 * np.abs(heights[1:]))


def _bisect(curve: Curve, grid: np.ndarray, heights: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each target, the two neighbouring raw values between which a rising curve reaches it."""
    # Where the curve is flat at an end, as after a clip, the answer is the point at which it starts to move.
    is_lowest = targets == heights[0]
    rising = np.maximum.accumulate(heights)
    above = np.where(is_lowest, rising.searchsorted(targets, "right"), rising.searchsorted(targets))
    low = grid[above - 1]
    high = grid[above]
    for _ in range(_MAX_BISECTIONS):
        half_width = (high - low) // 2 if grid.dtype.kind == "i" else (high - low) / 2
        middle = low + half_width
        if np.all((middle == low) | (middle == high)):
            break
        middle_height = curve(middle)
        has_reached = np.where(is_lowest, middle_height > targets, middle_height >= targets)
        low = np.where(has_reached, low, middle)
        high = np.where(has_reached, middle, high)
    return low, high
