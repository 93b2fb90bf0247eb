"""How many rows a user's graph gets at once."""

import pytest
import tensorflow as tf
import tensorflow_transform as tft

from tftflow.graph.memory import batch_rows


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (lambda x, key: x + 1, 131_072),
        (lambda x, key: tf.one_hot(x, 256), 32_768),
        (lambda x, key: tf.reduce_sum(tf.one_hot(x, 5000), 1), 8192),
        (lambda x, key: tf.strings.bytes_split(key).to_tensor(), 8192),
        (lambda x, key: tf.map_fn(tf.square, x), 8192),
        (lambda x, key: tft.tf_utils.lookup_key(key, tf.constant(["a", "b"])), 1000),
    ],
)
def test_only_a_graph_with_narrow_rows_gets_large_batches(function, rows):
    specs = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.string)
    assert batch_rows(tf.function(function, autograph=False).get_concrete_function(*specs).graph) == rows
