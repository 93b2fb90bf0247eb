"""How many rows a user's graph gets at once. Larger batches are quicker, but only some graphs show their memory."""

from __future__ import annotations

import math

import tensorflow as tf

TFT_ROWS = 1000  # stock TFT's own number
_USUAL_ROWS = 8192
_MOST_ROWS = 131_072
_MOST_VALUES = 1 << 23  # in any one tensor whose width is known


def batch_rows(graph: tf.Graph) -> int:
    """Returns the number of rows in a batch for this graph. Only one that is known to be narrow gets many."""
    operations = graph.get_operations()
    if any(map(_may_search_keys, operations)):
        return TFT_ROWS
    most_row_values = max([1, *map(_row_values, operations)])
    rows_that_fit = int(_MOST_VALUES // most_row_values)
    return max(_USUAL_ROWS, min(_MOST_ROWS, rows_that_fit))


def _may_search_keys(operation: tf.Operation) -> bool:
    """TFT's per-key lookup compares every row of a batch with every key at once."""
    return operation.type in ("If", "StatelessIf") and any(tensor.dtype == tf.string for tensor in operation.inputs)


def _row_values(operation: tf.Operation) -> float:
    """Returns the most values that a row of one of the operation's outputs can hold."""
    if operation.type.endswith(("While", "If", "Case", "Call")):  # Their bodies may make anything.
        return math.inf
    widths = (tensor.shape[1:].num_elements() for tensor in operation.outputs if tensor.shape.rank)
    return max((math.inf if width is None else width for width in widths), default=0)
