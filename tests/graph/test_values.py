"""A batch of values, with its gaps, from a tensor or from Arrow."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from tftflow.columns.kinds import MISSING_INT, Kind
from tftflow.graph.values import Values, float_text, joined_key

INTS = pa.large_list(pa.int64())


@pytest.mark.parametrize(
    "kind, array, rows, expected",
    [
        (Kind("int"), pa.array([0, None, 2]), [[0], [], [2]], [0, None, 2]),
        (Kind("float"), pa.array([1.5, None, math.inf]), [[1.5], [], [math.inf]], [1.5, None, None]),
        (Kind("string"), pa.array([b"a", None, b""], pa.large_binary()), [["a"], [], [""]], [b"a", None, None]),
        (Kind("int", (2,)), pa.array([None, [1, 2]], INTS), [[], [1, 2]], [None, [1, 2]]),
        (
            Kind("int", (None,)),
            pa.array([[None, 1, None], None, [2]], INTS),
            [[MISSING_INT, 1, MISSING_INT], [], [2]],
            [[None, 1], None, [2]],
        ),
    ],
)
def test_arrow_and_tensors_give_the_same_gaps(kind, array, rows, expected):
    ragged = tf.ragged.constant(rows, kind.dtype)
    assert Values.from_arrow(array, kind).as_tensors().to_arrow(kind).to_pylist() == expected
    for tensor in (ragged, ragged.to_sparse()):
        assert Values.from_tensor(tensor, kind).to_arrow(kind).to_pylist() == expected


def test_sentinels_keep_a_gap_at_the_end_of_a_list():
    rows = [[1, MISSING_INT], []]
    values = Values.from_sentinels(tf.ragged.constant(rows, tf.int64), Kind("int", (None,)))
    assert values.lengths().numpy().tolist() == [1, 0]
    assert values.with_sentinels().to_list() == rows


def test_a_gap_is_written_as_its_stand_in_or_else_counted():
    values = Values.from_tensor(tf.constant([1.0, math.nan]), Kind("float"))
    assert values.finish(Kind("float")).numpy().tolist() == [1, 0]
    assert values.count_gaps_as_zero() == 1
    centred = replace(values, stand_in=np.array(0.5))
    assert centred.finish(Kind("float")).numpy().tolist() == [1, 0.5]
    assert centred.count_gaps_as_zero() == 0
    assert math.isnan(replace(values, keeps_nan=True).finish(Kind("float"))[1])


def test_a_difference_of_large_ints_is_exact():
    numbers, anchor = [2**62 + 1, 2**62 - 3, -(2**63)], 2**62
    differences = Values(tf.constant(numbers, tf.int64)).minus(np.int64(anchor))
    assert differences.numpy().tolist() == [float(number - anchor) for number in numbers]


def test_floats_are_spelt_as_python_does():
    numbers = [0.1, 1 / 3, 0.1 + 0.2, -2.5]
    assert [text.decode() for text in float_text(tf.constant(numbers, tf.float64)).numpy()] == list(map(repr, numbers))
    assert float_text(tf.constant([-0.0])).numpy().tolist() == [b"0"]


def test_a_joined_key_tells_where_its_parts_end():
    columns = [Values(tf.constant(texts)).strings() for texts in (["a.", "a", "a", "a"], ["b", ".b", ".b", ""])]
    key = joined_key(columns)
    first, second, third, _ = key.values.numpy()
    assert first != second == third
    assert key.present.numpy().tolist() == [True, True, True, False]
