"""Float64s reach a graph as text, and lose nothing."""

import numpy as np
import pytest
import tensorflow as tf

from tftflow.graph import doubles


def test_text_gives_every_digit_back():
    numbers = np.array([0.1, 20_000_000.25, 1 / 3, 2.0**53 + 2, -1.7976931348623157e308, 1e-300])
    inputs = doubles.parsed({"x": doubles.as_text(tf.constant(numbers)), "text": tf.constant(["1"])}, ["x"])
    assert inputs["x"].numpy().tolist() == numbers.tolist()
    assert inputs["text"].numpy().tolist() == [b"1"]


def test_empty_text_is_nan_and_a_word_fails():
    assert np.isnan(doubles.parsed({"x": tf.constant([""])}, ["x"])["x"]).all()
    with pytest.raises(tf.errors.InvalidArgumentError):
        doubles.parsed({"x": tf.constant(["many"])}, ["x"])


def test_a_time_is_floored_and_a_float_rounded():
    lists = tf.ragged.constant([[-0.5, 1.9], []], tf.float64)
    assert doubles.narrowed(lists, is_time=True).to_list() == [[-1, 1], []]
    assert doubles.narrowed(lists.to_sparse(), is_time=False).values.numpy().tolist() == [-0.5, float(np.float32(1.9))]
