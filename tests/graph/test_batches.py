"""Arrow columns as tensors, and outputs as the columns that store them."""

import pyarrow as pa
import pytest
import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.graph.batches import column_tensor, to_arrow

SPARSE = tf.SparseTensorSpec([None, None], tf.int64)
RAGGED = tf.RaggedTensorSpec([None, None], tf.int64)


def lists(rows):
    return pa.array(rows, pa.large_list(pa.int64()))


@pytest.mark.parametrize(
    "array, rows",
    [
        (pa.array([1, 2]), [[1], [2]]),
        (pa.array([1, None, 0]), [[1], [], [0]]),
        (lists([[9], [1, 2], None, [3]])[1:], [[1, 2], [], [3]]),
    ],
)
def test_sparse_and_ragged_tensors(array, rows):
    assert tf.RaggedTensor.from_sparse(column_tensor(array, SPARSE)).to_list() == rows
    assert column_tensor(array, RAGGED).to_list() == rows


def test_a_dense_tensor_needs_every_row_whole():
    pairs = tf.TensorSpec([None, 2], tf.int64)
    assert column_tensor(lists([[1, 2], [3, 4]]), pairs).numpy().tolist() == [[1, 2], [3, 4]]
    assert column_tensor(lists([[1], [2, 3, 4]]), pairs) is None
    assert column_tensor(pa.array([1, None]), tf.TensorSpec([None], tf.int64)) is None


@pytest.mark.parametrize("dtype, value", [(tf.string, b"20000000.25"), (tf.float32, 2e7), (tf.int64, 20_000_000)])
def test_a_float64_comes_as_the_graph_takes_it(dtype, value):
    assert column_tensor(pa.array([20_000_000.25]), tf.TensorSpec([None], dtype)).numpy().tolist() == [value]


def test_outputs_are_stored_in_tfts_layout():
    outputs = {
        "matrix": tf.constant([[[1, 2]], [[3, 4]]]),
        "nested": tf.ragged.constant([[[1], [2, 3]], []]),
        "unordered": tf.SparseTensor([[1, 4], [0, 2]], [7, 8], [2, 5]),
    }
    assert to_arrow(outputs, 2, indexed=["unordered"]).to_pydict() == {
        "matrix": [[1, 2], [3, 4]],
        "nested$ragged_values": [[1, 2, 3], []],
        "nested$row_lengths_1": [[1, 2], []],
        "unordered$sparse_indices_0": [[2], [4]],
        "unordered$sparse_values": [[8], [7]],
    }


@pytest.mark.parametrize(
    "output, message", [(tf.constant([1]), "has 1 rows"), (tf.SparseTensor([[0, 1]], [7], [2, 2]), "has gaps")]
)
def test_an_output_that_cannot_be_stored_is_refused(output, message):
    with pytest.raises(TftflowError, match=message):
        to_arrow({"x": output}, 2)
