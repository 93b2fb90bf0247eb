"""A null marker in a tensor is missing, as it is in a file."""

import math

import pytest
import tensorflow as tf

from tftflow.columns.kinds import MISSING_INT, Column
from tftflow.columns.read_spec import ReadSpec
from tftflow.graph.inputs import graph_inputs


def cleaned(column, tensor, **options):
    read_spec = ReadSpec("csv", (column,), null_values=("-999", "NA"), **options)
    return graph_inputs({"x": tensor}, read_spec)["x"]


def sparse(rows, dtype=tf.int64):
    return tf.ragged.constant(rows, dtype).to_sparse()


def rows_of(tensor):
    return tf.RaggedTensor.from_sparse(tensor).to_list()


def test_a_single_value_goes():
    assert rows_of(cleaned(Column("int", name="x"), sparse([[-999], [1]]))) == [[], [1]]
    assert rows_of(cleaned(Column("string", name="x"), sparse([[" NA "], ["NAN"]], tf.string))) == [[], [b"NAN"]]


@pytest.mark.parametrize("keeps_gaps, first_row", [(True, [MISSING_INT, 1]), (False, [1])])
def test_a_list_keeps_its_gap_or_closes_up(keeps_gaps, first_row):
    column, rows = Column("int", (None,), name="x"), [[-999, 1], [2]]
    assert rows_of(cleaned(column, sparse(rows), keeps_gaps=keeps_gaps)) == [first_row, [2]]
    assert cleaned(column, tf.ragged.constant(rows, tf.int64), keeps_gaps=keeps_gaps).to_list() == [first_row, [2]]


def test_a_vector_keeps_its_places():
    [[gap, value]] = rows_of(cleaned(Column("float", (2,), name="x"), sparse([[-999, 1]], tf.float32)))
    assert math.isnan(gap) and value == 1


def test_a_dense_value_cannot_be_missing():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"x holds one of input\.csv\.null_values"):
        cleaned(Column("int", name="x", tensor="dense"), tf.constant([-999], tf.int64))


def test_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(tf.errors.InvalidArgumentError, match="beyond the year 9999"):
        cleaned(Column("timestamp", name="x", unit="ms"), sparse([[1_700_000_000_000]]))
