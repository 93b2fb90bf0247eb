"""Refuses a function that does not give each row of a batch a row of its own, by trying it on a few."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.errors import TftflowError, listed
from tftflow.graph.batches import tensor_specs, to_tensors
from tftflow.graph.tensors import batch_dependent
from tftflow.graph.transform_fn import rows_of
from tftflow.transform.tft.function import BROADCAST
from tftflow.transform.tft.tracing import Trace
from tftflow.user_code.op_errors import op_error_text

_BATCH_ROWS = 3


def check_batches(trace: Trace, sample: pa.RecordBatch) -> None:
    """Tries the function on a batch of copies of one sampled row, and then on rows that differ."""
    try:
        row_counts = _row_counts(trace, sample, _BATCH_ROWS)
    except (TftflowError, IndexError):  # The row is a bad one, or there is none.
        return
    except tf.errors.OpError as error:
        # The analyzers' results are placeholders here, so a failure proves nothing unless one row alone works.
        if _works_on_one_row(trace, sample):
            raise trace.function.refusal([_not_for_batches(error)]) from None
        return
    _check_row_counts(trace, row_counts)
    _check_rows_are_independent(trace, sample)


def _works_on_one_row(trace: Trace, sample: pa.RecordBatch) -> bool:
    try:
        _row_counts(trace, sample, 1)
    except tf.errors.OpError:
        return False
    return True


def _not_for_batches(error: tf.errors.OpError) -> str:
    return (
        f"It works on one row, but not on a batch: {op_error_text(error.message)}\n"
        "Write it for a batch: use tf.io.parse_example or tf.io.parse_sequence_example in place of their "
        "parse_single forms, or put the code for one row in tf.map_fn. Each row must give one row."
    )


def _check_row_counts(trace: Trace, row_counts: dict[str, int]) -> None:
    problems = [
        f"Its output {name!r} has {count:,} rows for a batch of {_BATCH_ROWS}."
        for name, count in row_counts.items()
        if count != _BATCH_ROWS
    ]
    if problems:
        advice = f"Every output needs one row for each input row. {BROADCAST}; to drop rows, use `filter`."
        raise trace.function.refusal([*problems, advice])


def _check_rows_are_independent(trace: Trace, sample: pa.RecordBatch) -> None:
    indices = np.linspace(0, len(sample) - 1, _BATCH_ROWS).astype(int)
    if dependent := batch_dependent(trace.graph.graph, lambda rows: _outputs(trace, sample.take(indices[rows]))):
        problem = (
            f"Its output {listed(dependent)} depends on the other rows of a batch, which serving makes otherwise than "
            "the job. Use an analyzer, such as tft.mean for tf.reduce_mean, or reduce along a row's own axis."
        )
        raise trace.function.refusal([problem])


def _row_counts(trace: Trace, sample: pa.RecordBatch, copies: int) -> dict[str, int]:
    """Returns how many rows each output has for so many copies of the sample's first row."""
    return {name: rows_of(tensor) for name, tensor in _outputs(trace, sample.take([0] * copies)).items()}


def _outputs(trace: Trace, rows: pa.RecordBatch) -> dict[str, Any]:
    read_spec = trace.function.read_spec
    return dict(trace.graph.function(to_tensors(rows, read_spec, tensor_specs(read_spec))))
