"""Mends two of TFT's analyzers, whose results depend on how rows are batched.

It finds their inputs in the traced graph, from before TFT has reduced a batch.
tests/transform/tft/test_wrong_results.py fails when TFT builds them otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.features.summaries.base import Sample, Several
from tftflow.features.summaries.combined import Combined
from tftflow.features.summaries.moments import Moments
from tftflow.features.summaries.quantiles import Quantiles
from tftflow.features.summaries.shapes import l_moments

_LOOP_INPUT = 11  # the place of the values among the inputs of the loop over their columns


def sparse_variance_input(reduced: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the floats of a sparse tensor's elementwise variance, in which TFT counts a NaN as a 0 of its batch."""
    ops = list(_ops_of_call(reduced[2]))
    if not any(op.type == "SparseTensorDenseAdd" for op in ops):
        return []
    return [op.inputs[0] for op in ops if op.type == "IsFinite"][:1]


def gaussian_input(reduced: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Returns what TFT takes each batch's L-moments of: a matrix, or a sparse one's values, indices and shape."""
    loop = next(op for op in _ops_of_call(reduced[-1]) if op.type.endswith("While"))
    loop_inputs = list(loop.inputs[_LOOP_INPUT : _LOOP_INPUT + 3])
    if loop_inputs[0].dtype.is_floating:
        return loop_inputs[:1]
    indices, values, shape = loop_inputs
    return [values, indices, shape]


def gaussian_summary(values: np.ndarray, indices: np.ndarray | None = None, shape: Any = None) -> Several:
    """Summarizes a batch's `gaussian_input`, as the step scale_to_gaussian does."""
    rows, width = values.shape if indices is None else shape
    positions = np.arange(values.size) % width if indices is None else indices[:, 1]
    sample = Sample(values.ravel(), int(rows), int(width), positions if width > 1 else None)
    return Several([Moments.of(sample), Quantiles.of(sample)])


def gaussian_accumulator(combiner: Any, summary: Several) -> Combined:
    """Returns the accumulator that TFT would have after one batch that held all rows."""
    moments, quantiles = summary
    count = moments.count[0]
    mean = (moments.low + moments.offset)[0]
    # Its fields are a count for each order from 1 to 4, and then the L-moments, of which the first is the mean.
    counts = [np.maximum(count - fewer, 0) for fewer in range(4)]
    fields = [*counts, mean, *np.transpose([l_moments(distribution) for distribution in quantiles.distributions])]
    empty = combiner.create_accumulator()
    shape = empty.l1.shape if empty.l1.size == count.size else count.shape
    accumulator = type(empty)(*(field.reshape(shape).astype(empty.l1.dtype) for field in fields))
    return Combined(combiner, {None: accumulator})


def _ops_of_call(tensor: tf.Tensor) -> Iterator[tf.Operation]:
    """Yields the operations behind an analyzer's tensor that the analyzer's own call made, the nearest first."""
    scope = tensor.op.name.rpartition("/")[0] + "/"
    queue = [tensor.op]
    for op in queue:  # The queue grows while it is read.
        yield op
        queue += [source.op for source in op.inputs if source.op.name.startswith(scope) and source.op not in queue]
