"""Every SQL expression of the reference table, on its edge values: ONNX Runtime against TensorFlow."""

import itertools
import math

import numpy as np
import pytest
import tensorflow as tf

from features.sql.edge_cases import COLUMNS, EXPRESSIONS, rows_of
from features.sql.test_against_zetasql import KINDS, column
from onnx_support import session_of
from speeds import slow_except
from tftflow.errors import TftflowError
from tftflow.features.sql import compile_sql
from tftflow.graph.values import Values

# As docs/steps.md says: a pattern must be a literal.
REFUSED = {"s LIKE p", r"REPLACE(s, p, '\\1')"}
# Beside the table's own values, those on which runtimes differ.
HARD_VALUES = {
    "i": [3 * 10**9, -3 * 10**9, 2**32 + 5, -(2**53) - 1],
    "j": [2**31, 2**32 + 5],
    "k": [2**31, -3 * 10**9],
    "x": [1e-310, -1e-310, math.nan, math.inf, -math.inf],
    "y": [-0.0, 1e-310],
    "s": ["", "Éa b\n" * 400],
    "n": ["2e308", "-0", "1e-310", "3000000000"],
    "l": [[], [2**53 + 1]],
}


def hard_rows_of(text):
    names = list(rows_of(text))
    rows = itertools.product(*([*COLUMNS[name][1], *HARD_VALUES.get(name, ())] for name in names))
    if text.startswith("ATAN2"):  # TensorFlow takes two subnormal numbers, or one and 0, for equal, and gives pi / 4
        rows = (row for row in rows if None in row or not 0 < max(map(abs, row)) < 2.3e-308)
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("text", slow_except(dict.fromkeys(EXPRESSIONS), list(EXPRESSIONS)[::8]))
def test_onnx_runtime_gives_what_tensorflow_gives(runtime, text):
    expression = compile_sql(text, KINDS)
    given = {name: column(name, cells).as_tensors() for name, cells in hard_rows_of(text).items()}
    tensors = {name: [one.values, one.mask, *one.splits] for name, one in given.items()}

    def function(tensors):
        found = expression.evaluate(lambda name: Values(*tensors[name][:2], tuple(tensors[name][2:])))
        return tf.where(found.mask, found.values, tf.zeros_like(found.values)), found.mask

    specs = tf.nest.map_structure(lambda one: tf.TensorSpec([None], one.dtype), tensors)
    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    if text in REFUSED:
        with pytest.raises(TftflowError, match="ONNX has nothing like"):
            session_of(traced)
        return
    (values, mask), (expected, present) = session_of(traced, runtime)(tensors), traced(tensors)
    np.testing.assert_array_equal(mask, present)
    if expression.kind.type == "float":  # TensorFlow has no subnormal numbers
        np.testing.assert_allclose(
            values, expected, *(1e-14, 1e-15) if expression.kind.is_approximate else (0, 2.3e-308)
        )
    else:
        np.testing.assert_array_equal(values, expected)
