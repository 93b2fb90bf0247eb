"""Flat arrays as tensors, and the small operations that every graph uses."""

import math

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from tftflow.columns.kinds import MISSING_INT
from tftflow.graph import tensors


@pytest.mark.parametrize("repeats", [2, 40])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_text_comes_back(repeats, is_dictionary):
    cells = [b"a", None, b"", b"\xff\x00b", "é".encode()] * repeats
    array = pa.array(cells, pa.large_binary())
    array = (array.dictionary_encode() if is_dictionary else array)[1:]
    expected = [cell or b"" for cell in cells[1:]]
    assert tensors.flat_tensor(array).numpy().tolist() == expected
    assert tensors.flat_tensor(array, np.array([3, 2])).numpy().tolist() == [expected[3], expected[2]]
    assert tensors.flat_array(tensors.flat_tensor(array)).to_pylist() == expected


def test_a_gap_becomes_a_sentinel_and_stays_one():
    lists = tensors.sentinel_tensor(pa.array([[1, None], None], pa.large_list(pa.int64())))
    assert tensors.array_from_sentinels(lists).to_pylist() == [[1, MISSING_INT], []]
    assert math.isnan(tensors.sentinel_tensor(pa.array([1.0, None]))[1])


def test_equal_calls_share_an_operation_within_one_graph():
    with tf.Graph().as_default():
        first = tensors.shared(tf.constant, 1)
        assert tensors.shared(tf.constant, 1) is first
        assert tensors.shared(tf.constant, 1.0) is not first
    with tf.Graph().as_default():
        assert tensors.shared(tf.constant, 1) is not first


def test_stripping_is_pythons():
    texts = [" a b\t", "\u00a0a\u3000", "\x85\n", "\u200ba"]
    assert [text.decode() for text in tensors.stripped(tf.constant(texts)).numpy()] == [text.strip() for text in texts]


def test_a_check_fails_with_its_message():
    values = tf.constant([1, -1])
    assert tensors.checked(values, values != 0, "zero").numpy().tolist() == [1, -1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        tensors.checked(values, values > 0, "negative")


def test_an_output_that_depends_on_other_rows_is_named():
    def outputs_of(rows):
        values = tf.gather([1.0, 2.0, 6.0], rows)
        return {"twice": values * 2, "nan": values * math.nan, "centred": values - tf.reduce_mean(values)}

    assert tensors.batch_dependent(tf.Graph(), outputs_of) == ["centred"]
