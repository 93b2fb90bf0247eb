"""Inputs that a schema composes or gives a default, and sparse outputs whose indices matter."""

import numpy as np
import pytest
import tensorflow as tf

import tftflow
from serving_support import MISSING, example_of
from support import run_job

pytestmark = pytest.mark.job

SCHEMA = """
feature { name: "at" type: INT int_domain { min: 0 max: 3 } }
feature { name: "weight" type: FLOAT }
feature { name: "size" type: INT }
feature { name: "tokens" type: BYTES }
feature { name: "lengths" type: INT }
tensor_representation_group { key: "" value {
  tensor_representation { key: "bag" value { sparse_tensor {
    dense_shape { dim { size: 4 } } index_column_names: "at" value_column_name: "weight" } } }
  tensor_representation { key: "size_or_7" value { dense_tensor {
    column_name: "size" shape {} default_value { int_value: 7 } } } }
  tensor_representation { key: "lines" value { ragged_tensor {
    feature_path { step: "tokens" } partition { row_length: "lengths" } } } }
} }
"""
MODULE = """
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    bag = inputs["bag"] * 2.0
    tft.experimental.annotate_sparse_output_shape(bag, [4])
    tft.experimental.annotate_true_sparse_output(bag)
    return {"bag": bag, "size": inputs["size_or_7"] + 1, "lines": inputs["lines"]}
"""
ROWS = [
    {"at": [1, 3], "weight": [0.5, 2.0], "size": 1, "tokens": ["a", "b", "c"], "lengths": [2, 1]},
    {"at": [], "weight": [], "size": None, "tokens": ["d"], "lengths": [1]},
]
EXPECTED = {
    "bag": [[0, 1, 0, 4], [0, 0, 0, 0]],
    "size": [2, 8],
    "lines": [[[b"a", b"b"], [b"c", b""]], [[b"d", b""], [b"", b""]]],
}


def densified(features):
    return features | {"bag": tf.sparse.to_dense(features["bag"]), "lines": features["lines"].to_tensor()}


def test_composed_tensors(tmp_path):
    (tmp_path / "schema.pbtxt").write_text(SCHEMA)
    (tmp_path / "module.py").write_text(MODULE)
    examples = list(map(example_of, ROWS))
    with tf.io.TFRecordWriter(str(tmp_path / "rows")) as writer:
        for example in examples:
            writer.write(example)
    flags = {"input": "rows", "schema": "schema.pbtxt", "module_file": "module.py", "output": "out"}
    assert run_job(*(f"--{flag}={tmp_path / name}" for flag, name in flags.items())) == 0

    out = tftflow.load(tmp_path / "out")
    out.export(densified, tmp_path / "1")
    signatures = tf.saved_model.load(str(tmp_path / "1")).signatures
    gap = MISSING[tf.float32]
    raw = {
        "bag": [[gap, 0.5, gap, 2.0], [gap] * 4],
        "size_or_7": np.array([1, MISSING[tf.int64]]),
        "lines": EXPECTED["lines"],
    }
    for answer in [
        densified(next(iter(out.dataset()))),
        signatures["serving_default"](examples=tf.constant(examples)),
        signatures["serving_raw"](**{name: tf.constant(values) for name, values in raw.items()}),
    ]:
        assert {name: tensor.numpy().tolist() for name, tensor in answer.items()} == EXPECTED
    transformed = out.transform(ROWS)
    assert transformed["bag"].tolist() == EXPECTED["bag"] and transformed["size"].tolist() == EXPECTED["size"]
    assert [[line.tolist() for line in row] for row in transformed["lines"]] == [[[b"a", b"b"], [b"c"]], [[b"d"]]]
