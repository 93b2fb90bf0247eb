"""NaN and infinity in the float features of Examples, which user code gets as stock TFT's decoder gives them."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from google.protobuf import text_format
from numpy.testing import assert_allclose, assert_equal
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder
from tfx_bsl.public import tfxio

import tftflow
from reading_support import framed, read, save
from serving_support import echo, echoed_rows, example_of, flat, stored_values
from support import manifest_of, run_job
from tftflow.columns.tfxio import adapter_config, to_tfxio
from tftflow.errors import TftflowError
from tftflow.graph.batches import tensor_specs, to_tensors
from tftflow.input.python_rows import rows_from_python
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.report.statistics.files import by_column, read_statistics

NAN, INF = math.nan, math.inf
SCHEMA = """
feature { name: "x" type: FLOAT shape {} presence { min_fraction: 1 } }
feature { name: "pair" type: FLOAT shape { dim { size: 2 } } presence { min_fraction: 1 } }
feature { name: "list" type: FLOAT }
feature { name: "clean" type: FLOAT }
feature { name: "opt" type: FLOAT }
feature { name: "rag" type: FLOAT }
feature { name: "at" type: INT int_domain { min: 0 max: 2 } }
feature { name: "weight" type: FLOAT }
feature { name: "y" type: FLOAT shape {} presence { min_fraction: 1 } }
tensor_representation_group { key: "" value {
  tensor_representation { key: "x" value { dense_tensor { column_name: "x" shape {} } } }
  tensor_representation { key: "y" value { dense_tensor { column_name: "y" shape {} } } }
  tensor_representation { key: "pair" value { dense_tensor { column_name: "pair" shape { dim { size: 2 } } } } }
  tensor_representation { key: "list" value { varlen_sparse_tensor { column_name: "list" } } }
  tensor_representation { key: "clean" value { varlen_sparse_tensor { column_name: "clean" } } }
  tensor_representation { key: "rag" value { ragged_tensor { feature_path { step: "rag" } } } }
  tensor_representation { key: "opt" value { dense_tensor {
    column_name: "opt" shape {} default_value { float_value: 7 } } } }
  tensor_representation { key: "bag" value { sparse_tensor {
    dense_shape { dim { size: 3 } } index_column_names: "at" value_column_name: "weight" } } }
} }
"""
COLUMNS = {
    "x": [NAN, 1.0, -INF, 4.0],
    "pair": [[NAN, NAN], [INF, 1.0], [2.0, NAN], [3.0, 4.0]],
    "list": [[NAN], [], [1.0, NAN, INF, 2.0], [5.0]],
    "clean": [[1.0], [INF, 2.0], [], [3.0]],
    "opt": [NAN, None, INF, 2.0],
    "rag": [[], [NAN, 1.0], [-INF], [2.0]],
    "at": [[0, 2], [], [1], [2]],
    "weight": [[NAN, 1.0], [], [INF], [2.0]],
    "y": [0.0, 1.0, 0.0, 1.0],
}


def rows_of(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def records(folder, columns):
    return save(folder / "rows.tfrecord", framed([example_of(row) for row in rows_of(columns)]))


def given_schema(folder):
    return str(save(folder / "schema.pbtxt", SCHEMA))


def parts(tensors):
    return {
        name: [part.numpy() for part in tf.nest.flatten(tensor, expand_composites=True)]
        for name, tensor in tensors.items()
    }


def code_inputs(result):
    """Those of the last pass, once they are known to be those of the fit."""
    read_spec = result.source.read_spec
    schema = pa.schema({column.name: column.arrow_type for column in read_spec.columns})
    batch = pa.RecordBatch.from_pylist(result.rows, schema)
    fitted = tfxio.TensorAdapter(adapter_config(read_spec)).ToBatchTensors(to_tfxio(batch, read_spec), True)
    applied = to_tensors(batch, read_spec, tensor_specs(read_spec))
    assert_equal(parts(applied), parts(fitted))
    return parts(applied)


def test_a_given_schema_gives_the_tensors_of_the_stock_decoder(tmp_path):
    result = read(records(tmp_path, COLUMNS), user_code=True, schema=given_schema(tmp_path))
    schema = text_format.Parse(SCHEMA, schema_pb2.Schema())
    batch = ExamplesToRecordBatchDecoder(schema.SerializeToString()).DecodeBatch([*map(example_of, rows_of(COLUMNS))])
    stock = tfxio.TFExampleBeamRecord("inmem", ["test"], schema).TensorAdapter().ToBatchTensors(batch, True)
    assert not result.bad and not result.gaps and len(stock) == 8
    assert_equal(code_inputs(result), parts(stock))


def test_an_inferred_schema_gives_what_tensorflow_parses(tmp_path):
    columns = {name: COLUMNS[name] for name in ("x", "pair", "list", "opt")}
    columns["steps"] = [[[NAN], [1.0, INF]], [[2.0]], [[NAN, NAN]], [[3.0]]]
    context = {"x": tf.io.FixedLenFeature([], tf.float32), "pair": tf.io.FixedLenFeature([2], tf.float32)}
    context |= dict.fromkeys(["list", "opt"], tf.io.VarLenFeature(tf.float32))
    steps = {"steps": tf.io.RaggedFeature(tf.float32, row_splits_dtype=tf.int64)}
    stock, lists, _ = tf.io.parse_sequence_example([*map(example_of, rows_of(columns))], context, steps)
    result = read(records(tmp_path, columns), user_code=True)
    assert_equal(code_inputs(result), parts(stock | lists))
    assert result.said("reach the code as they are stored")


def test_they_stay_missing_for_a_config_in_other_formats_and_among_the_null_values(tmp_path):
    columns = {"x": COLUMNS["x"], "n": [1, 2, 3, 4]}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    for result in [
        read(records(tmp_path, columns)),
        read(records(tmp_path, columns), user_code=True, csv={"null_values": ["NaN"]}),
        read(tmp_path / "rows.parquet", user_code=True),
        read(save(tmp_path / "rows.csv", "x,n\nnan,1\n1.0,2\n-inf,3\n4.0,4\n"), user_code=True),
    ]:
        assert [flat(cell) for cell in result.column("x")] == [[], [1], [], [4]]


def test_new_data_is_read_as_its_fit_was(tmp_path):
    columns = {"list": COLUMNS["list"], "opt": COLUMNS["opt"]}
    path = records(tmp_path, columns)
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    stored = read(path, user_code=True).source.read_spec.to_json()
    older = {key: value for key, value in stored.items() if key not in ("keeps_nan", "sampled_nan", "exact")}
    for reading, expected in [(stored, [[NAN], [], [1, NAN, INF, 2], [5]]), (older, [[], [], [1, 2], [5]])]:
        fit = stored_read_spec(reading)
        for found in [
            read(path, inherited=fit).column("list"),
            read(tmp_path / "rows.parquet", inherited=fit).column("list"),
            rows_from_python(rows_of(columns), fit, ["list"])["list"].to_pylist(),
        ]:
            assert_equal([flat(cell) for cell in found], expected)
    fit, text = stored_read_spec(stored), save(tmp_path / "rows.csv", "list,opt\n1,nan\n2,3\n")
    assert read(text, inherited=fit).column("opt") == [None, [3]]
    with pytest.raises(TftflowError, match="not a number within float32"):
        rows_from_python([{"opt": 1e39}], fit, ["opt"])


@pytest.mark.parametrize("label", ["x", "opt", "list"])
def test_a_label_that_has_no_number_makes_a_bad_row(tmp_path, label):
    config = {"label_columns": [label]}
    result = read(records(tmp_path, COLUMNS), user_code=True, schema=given_schema(tmp_path), config=config)
    lines = [1, 2] if label == "list" else [1, 3]
    assert [(row.line, row.reason) for row in result.bad] == [(line, "the label is missing") for line in lines]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ({"op": "present"}, [1, 4]),
        ({"op": "missing"}, [NAN, -INF]),
        ({"op": "<", "value": 2}, [1]),
        ({"op": "!=", "value": 1}, [NAN, -INF, 4]),
    ],
)
def test_the_filter_takes_them_as_missing(tmp_path, rule, kept):
    result = read(records(tmp_path, COLUMNS), user_code=True, config={"filter": [{"column": "x", **rule}]})
    assert_equal(result.column("x"), kept)


def test_they_decide_no_split(tmp_path):
    splits = {"column": "x", "before": {"train": 2}, "rest": "eval"}
    result = read(records(tmp_path, COLUMNS), user_code=True, config={"splits": splits})
    assert [row.line for row in result.bad] == [1, 3] and result.column("x") == [1]

    columns = {name: cells * 10 for name, cells in COLUMNS.items()} | {"x": [*map(float, range(40))]}
    path, config = records(tmp_path, columns), {"splits": {"ratios": {"train": 1, "eval": 1}}}
    keeping = read(path, user_code=True, schema=given_schema(tmp_path), config=config)
    dropping = read(path, inherited=replace(keeping.source.read_spec, keeps_nan=(), keeps_gaps=True), config=config)
    assert keeping.column("x") == dropping.column("x") and 10 < len(keeping.rows) < 30


MODULE = """
import tensorflow as tf
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    x, bag = inputs["x"], inputs["bag"]
    outputs = {name + "_out": inputs[name] for name in ("x", "pair", "list", "clean", "opt", "rag", "y")}
    outputs["bag_out"] = tf.ensure_shape(tf.sparse.to_dense(bag, -1.0), [None, 3])
    outputs["nan_share"] = tf.zeros(tf.shape(x)) + tft.mean(tf.cast(tf.math.is_nan(x), tf.float32))
    return outputs
"""


@pytest.mark.job
def test_the_job_transform_mode_and_serving_agree(tmp_path):
    path, schema = records(tmp_path, COLUMNS), given_schema(tmp_path)
    config = save(tmp_path / "job.yaml", "{keep: [x], label_columns: [y]}")
    flags = [f"--config={config}", f"--schema={schema}", f"--module_file={save(tmp_path / 'module.py', MODULE)}"]
    assert run_job(f"--input={path}", f"--output={tmp_path / 'fit'}", *flags) == 0
    assert run_job(f"--input={path}", f"--output={tmp_path / 'new'}", f"--transform_fn={tmp_path / 'fit'}") == 0

    out, rows = tftflow.load(tmp_path / "fit"), rows_of(COLUMNS)
    out.export(echo, tmp_path / "1")
    signatures = tf.saved_model.load(str(tmp_path / "1")).signatures
    gap = np.finfo(np.float32).min
    raw = {name: tf.ragged.constant(COLUMNS[name]).to_tensor(gap) for name in ("pair", "list", "rag")}
    raw["clean"] = tf.ragged.constant(COLUMNS["clean"]).to_tensor(NAN)  # the fit saw no NaN in it
    bag = np.array([[NAN, gap, 1], [gap] * 3, [gap, INF, gap], [gap, gap, 2]], np.float32)
    raw |= {"x": tf.constant(COLUMNS["x"]), "opt": tf.constant([NAN, gap, INF, 2]), "bag": tf.constant(bag)}
    answers = [signatures["serving_default"](tf.constant([*map(example_of, rows)])), signatures["serving_raw"](**raw)]

    expected = {f"{name}_out": COLUMNS[name] for name in ("x", "pair", "list", "clean", "rag")}
    expected |= {"opt_out": [NAN, 7, INF, 2], "bag_out": np.where(bag == gap, -1, bag), "nan_share": [0.25] * 4}
    written = [stored_values(tmp_path / name) for name in ("fit", "new")]
    served = [{name: echoed_rows(answer, name) for name in expected} for answer in answers]
    for found in [*written, out.transform(rows), *served]:
        for name, cells in expected.items():
            assert_equal([*map(flat, found[name])], [*map(flat, cells)], name)
    assert "y_out" in out.transform(rows) and "y_out" not in out.transform([rows[0] | {"y": NAN}])

    assert_allclose(flat(written[0]["x"]), COLUMNS["x"])
    (x,) = by_column(read_statistics(str(tmp_path / "fit")).before.values())["x"]
    assert (x.not_finite, x.numbers.mean, x.extremes()) == (2, 2.5, (1, 4))
    assert "2 NaN or infinite values are left out" in (tmp_path / "fit/report.html").read_text()
    assert all("gives NaN or an infinity" in text for text in manifest_of(tmp_path / "new")["warnings"])
