"""Fitted numbers on their way into the graph and the manifest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tftflow.steps.context import Context
from tftflow.steps.values import EXACT_IN_FLOAT64
from tftflow.summaries.quantiles import Distribution


def point(anchor: np.ndarray, offset: Any = 0.0, whole: bool = False) -> np.ndarray:
    """anchor + offset: as int64 when ``whole``, or when float64 would round the integers; else as float64."""
    if anchor.dtype.kind == "i" and (whole or np.any(np.abs(anchor + offset) >= EXACT_IN_FLOAT64)):
        return np.asarray((anchor.view(np.uint64) + np.rint(offset).astype(np.uint64)).view(np.int64))
    return np.asarray(anchor.astype(np.float64) + offset)


def quantile(distributions: Sequence[Distribution], share: float) -> tuple[np.ndarray, np.ndarray]:
    """An anchor and an offset for each position."""
    anchors, offsets = zip(*(each.quantile(share) for each in distributions), strict=True)
    return np.array(anchors), np.array(offsets)


def shaped(by_position: np.ndarray, context: Context) -> np.ndarray:
    """The last axis, which has one entry or one for each position, made to broadcast against a row."""
    row = [size or 1 for size in context.kind.shape] if by_position.shape[-1] > 1 else []
    if -1 in row:
        row[row.index(-1)] = by_position.shape[-1] // -int(np.prod(row))
    return by_position.reshape((*by_position.shape[:-1], *row))


def warn_if_flat(distributions: Sequence[Distribution], context: Context) -> None:
    context.warn_if_flat(
        not all(each.is_empty for each in distributions),
        any(each.shift or len(each.values) > 1 for each in distributions),
    )
