"""Given and inferred schemas, against stock TFT and TensorFlow."""

import pytest
import tensorflow as tf
import tensorflow_transform as tft
from google.protobuf import text_format
from tensorflow_transform.tf_metadata import schema_utils
from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

from reading_support import example, feature, framed, read, save
from tftflow.columns import schema, tfxio
from tftflow.errors import TftflowError

SPEC = {
    "n": tf.io.FixedLenFeature([], tf.int64),
    "one": tf.io.FixedLenFeature([1], tf.string),
    "grid": tf.io.FixedLenFeature([2, 2], tf.float32),
    "words": tf.io.VarLenFeature(tf.string),
    "maybe": tf.io.VarLenFeature(tf.float32),
    "sparse": tf.io.SparseFeature("at", "weight", tf.float32, 10),
}
INSTANCES = [
    {"n": 2**62 + 1, "one": [b"NA"], "grid": [[0.1, 2], [3e-20, 4]], "words": [b"a|b", b'say "c", d', b""]}
    | {"maybe": [0.5], "at": [1, 9], "weight": [0.25, 2.0]},
    {"n": -1, "one": [b"007"], "grid": [[5, 6], [7, 8]], "words": [], "maybe": [], "at": [], "weight": []},
    {"n": 0, "one": [b" x,"], "grid": [[0, 0], [0, 0]], "words": [b"e"], "maybe": [], "at": [0], "weight": [1.0]},
]
RAGGED = {
    "list": tf.io.RaggedFeature(tf.int64, value_key="list_values", row_splits_dtype=tf.int64),
    "rows": tf.io.RaggedFeature(
        tf.string, "cells", [tf.io.RaggedFeature.RowLengths("lengths")], row_splits_dtype=tf.int64
    ),
}
RAGGED_INSTANCES = [
    {"list_values": [1, 2], "cells": [b"a", b"b", b"c"], "lengths": [2, 0, 1]},
    {"list_values": [], "cells": [], "lengths": []},
    {"list_values": [3], "cells": [], "lengths": [0]},
]


def schema_file(folder, content):
    return str(save(folder / "schema.pbtxt", content if isinstance(content, str) else str(content)))


def plain(tensor):
    if isinstance(tensor, tf.SparseTensor):
        return tensor.indices.numpy().tolist(), tensor.values.numpy().tolist(), tensor.dense_shape.numpy().tolist()
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()


def tensors_of(batch, read_spec):
    adapter = tensor_adapter.TensorAdapter(tfxio.adapter_config(read_spec))
    return adapter.ToBatchTensors(tfxio.to_tfxio(batch, read_spec))


def assert_same_tensors(result, expected):
    assert not result.bad
    batch, read_spec = result.source.sample, result.source.read_spec
    tensors = tensors_of(batch, read_spec)
    assert batch.to_pylist() == result.rows
    assert {name: plain(one) for name, one in tensors.items()} == {name: plain(one) for name, one in expected.items()}


def test_what_example_proto_coder_writes_reads_back(tmp_path):
    given = schema_utils.schema_from_feature_spec(SPEC | RAGGED)
    instances = [one | other for one, other in zip(INSTANCES, RAGGED_INSTANCES, strict=True)]
    records = list(map(tft.coders.ExampleProtoCoder(given).encode, instances))
    result = read(save(tmp_path / "data", framed(records)), schema=schema_file(tmp_path, given), user_code=True)
    assert_same_tensors(result, tf.io.parse_example(records, SPEC | RAGGED))
    assert schema.raw_schema(result.source.read_spec) == given


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_what_csv_coder_writes_reads_back(tmp_path, delimiter):
    given = schema_utils.schema_from_feature_spec(SPEC)
    dialect = {
        "column_names": list(INSTANCES[0]),
        "delimiter": delimiter,
        "secondary_delimiter": "|",
        "multivalent_columns": ["grid", "words", "sparse"],
    }
    lines = map(tft.coders.CsvCoder(schema=given, **dialect).encode, INSTANCES)
    path = save(tmp_path / "data", b"\n".join(lines))
    result = read(path, schema=schema_file(tmp_path, given), csv=dialect, user_code=True)
    records = list(map(tft.coders.ExampleProtoCoder(given).encode, INSTANCES))
    assert_same_tensors(result, tf.io.parse_example(records, SPEC))


def test_an_inferred_schema_parses_the_records_in_stock_tensorflow(tmp_path):
    records = [example(n=[1], pair=[0.5, 1.5], s=[b""], gap=[b"a"]), example(n=[2], pair=[2.5, 3.5], s=[b"b"])]
    result = read(save(tmp_path / "data", framed(records)), user_code=True)
    spec = schema_utils.schema_as_feature_spec(schema.raw_schema(result.source.read_spec)).feature_spec
    assert spec == {
        "n": tf.io.FixedLenFeature([], tf.int64),
        "pair": tf.io.FixedLenFeature([2], tf.float32),
        "s": tf.io.FixedLenFeature([], tf.string),
        "gap": tf.io.VarLenFeature(tf.string),
    }
    assert_same_tensors(result, tf.io.parse_example(records, spec))


def test_feature_lists_arrive_ragged(tmp_path):
    steps = [[[1, 2], [3]], [], [[4]]]
    records = [
        tf.train.SequenceExample(
            context={"feature": {"n": feature([n])}},
            feature_lists={"feature_list": {"s": {"feature": list(map(feature, one))}}},
        ).SerializeToString()
        for n, one in enumerate(steps)
    ]
    path = save(tmp_path / "data", framed(records))
    result = read(path, user_code=True)
    stated = schema.raw_schema(result.source.read_spec)
    assert isinstance(schema_utils.schema_as_feature_spec(stated).feature_spec["s"], tf.io.RaggedFeature)
    for one in (result, read(path, user_code=True, schema=schema_file(tmp_path, stated))):
        assert_same_tensors(one, {"n": tf.constant([0, 1, 2]), "s": tf.ragged.constant(steps)})
    assert tensors_of(result.source.sample.slice(2), result.source.read_spec)["s"].to_list() == [[[4]]]


@pytest.mark.parametrize(
    "text",
    [
        str(schema_utils.schema_from_feature_spec(SPEC | RAGGED)),
        'feature {name: "a" type: INT} feature {name: "b" type: INT deprecated: true} '
        'feature {name: "c" type: INT lifecycle_stage: DEBUG_ONLY} represent_variable_length_as_ragged: true',
        'feature {name: "##SEQUENCE##" type: STRUCT struct_domain {feature {name: "s" type: BYTES}}}',
    ],
    ids=["every kind", "unused features", "struct"],
)
def test_a_schema_means_the_tensors_that_it_means_to_tfx_bsl(text):
    given = text_format.Parse(text, schema.schema_pb2.Schema())
    assert schema.representations(given) == tensor_representation_util.InferTensorRepresentationsFromMixedSchema(given)


def test_rows_that_do_not_fill_their_tensors_are_bad(tmp_path):
    spec = {"pair": tf.io.FixedLenFeature([2], tf.int64), "sparse": SPEC["sparse"], "rows": RAGGED["rows"]}
    sound = {"pair": [1, 2], "at": [1], "weight": [1.0], "cells": [b"a"], "lengths": [1]}
    wrong = [{"pair": [1]}, {"pair": []}, {"at": [1, 2]}, {"at": [10]}, {"lengths": [2]}]
    path = save(tmp_path / "data", framed([example(**sound | change) for change in [{}, *wrong]]))
    result = read(path, schema=schema_file(tmp_path, schema_utils.schema_from_feature_spec(spec)), user_code=True)
    assert result.rows == [sound]
    assert [row.column for row in result.bad] == [next(iter(change)) for change in wrong]


def test_presence_and_domains_only_warn_and_defaults_fill(tmp_path):
    text = """
        feature {name: "s" type: BYTES domain: "d" presence {min_fraction: 1}}
        feature {name: "n" type: INT int_domain {min: 0 max: 5}}
        feature {name: "label" type: INT}
        string_domain {name: "d" value: "a"}
        tensor_representation_group {key: "" value {tensor_representation {key: "n" value {
            dense_tensor {column_name: "n" shape {} default_value {int_value: 3}}}}}}
    """
    path = save(tmp_path / "a.csv", "s,n,other\nb,9,x\n,,x\n")
    result = read(path, schema=schema_file(tmp_path, text), optional=["label"])
    assert result.rows == [{"s": b"b", "n": 9}, {"s": None, "n": 3}]
    for expected in ("'s' is missing", "'s' has values outside", "'n' has values outside", "'other'"):
        assert result.said(expected)
    assert tensors_of(result.source.sample, result.source.read_spec).keys() == {"s", "n"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feature {", "not a TFMD schema"),
        ("", "has no features"),
        ('feature {name: "n"}', "needs a type"),
        ('feature {name: "n" type: INT shape {}}', "has a shape but may be absent"),
        ('feature {name: "m" type: INT}', "has no column 'm'"),
    ],
)
def test_refused_schemas(tmp_path, text, message):
    with pytest.raises(TftflowError, match=message):
        read(save(tmp_path / "a.csv", "n\n1\n"), schema=schema_file(tmp_path, text))
