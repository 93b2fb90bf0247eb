"""Refuses a function that does not give one row for each row of a batch, by trying it on copies of one row."""

from __future__ import annotations

import pyarrow as pa
import tensorflow as tf

from tftflow.backend.tensors import tensor_specs, to_tensors
from tftflow.backend.transform_fn import rows_of
from tftflow.engine.code.function import BROADCAST
from tftflow.engine.code.tracing import Trace
from tftflow.errors import TftflowError
from tftflow.user_code.op_errors import op_error_text

_COPIES = 3


def check_batches(trace: Trace, sample: pa.RecordBatch) -> None:
    """The analyzers' results are stand-ins here, so a failure on one row alone proves nothing."""
    try:
        rows = _rows_given(trace, sample, _COPIES)
    except (TftflowError, IndexError):  # the row is a bad one, or there is none
        return
    except tf.errors.OpError as error:
        try:
            _rows_given(trace, sample, 1)
        except tf.errors.OpError:
            return
        problem = (
            f"It works on one row, but not on a batch: {op_error_text(error.message)}\n"
            "Write it for a batch: use tf.io.parse_example or tf.io.parse_sequence_example in place of their "
            "parse_single forms, or put the code for one row in tf.map_fn. Each row must give one row."
        )
        raise trace.function.refusal([problem]) from None
    if wrong := {name: count for name, count in rows.items() if count != _COPIES}:
        problems = [
            f"Its output {name!r} has {count:,} rows for a batch of {_COPIES}." for name, count in wrong.items()
        ]
        advice = f"Every output needs one row for each input row. {BROADCAST}; to drop rows, use `filter`."
        raise trace.function.refusal([*problems, advice])


def _rows_given(trace: Trace, sample: pa.RecordBatch, copies: int) -> dict[str, int]:
    read_spec = trace.function.read_spec
    outputs = trace.graph.function(to_tensors(sample.take([0] * copies), read_spec, tensor_specs(read_spec)))
    return {name: int(rows_of(tensor)) for name, tensor in outputs.items()}
