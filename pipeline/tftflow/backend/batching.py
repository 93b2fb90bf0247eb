"""How many rows a user's graph gets at once. Larger batches are quicker, but only some graphs show their memory."""

from __future__ import annotations

import tensorflow as tf

TFT_ROWS = 1000  # stock TFT's own number
_USUAL_ROWS = 8192
_NARROW_ROWS = 32_768
_NARROW_VALUES = 256  # in a row of any one tensor


def batch_rows(graph: tf.Graph) -> int:
    operations = graph.get_operations()
    if any(map(_may_search_keys, operations)):
        return TFT_ROWS
    return _NARROW_ROWS if all(map(_is_narrow, operations)) else _USUAL_ROWS


def _may_search_keys(operation: tf.Operation) -> bool:
    """TFT's per-key lookup compares every row of a batch with every key at once."""
    return operation.type in ("If", "StatelessIf") and any(tensor.dtype == tf.string for tensor in operation.inputs)


def _is_narrow(operation: tf.Operation) -> bool:
    if operation.type.endswith(("While", "If", "Case", "Call")):  # whose bodies may make anything
        return False
    widths = (tensor.shape[1:].num_elements() for tensor in operation.outputs if tensor.shape.rank)
    return all(width is not None and width <= _NARROW_VALUES for width in widths)
