"""The modules in modules/, which call all of TFT's API, each through stock TFT and through a job on the same rows."""

import ast
import inspect
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft

import stock
from speeds import slow_except
from support import read_examples, read_records, run_job

MODULES = sorted(Path(__file__).with_name("modules").glob("*.py"))
NOT_CALLED = {
    "tft.apply_pyfunc": "runs only in TensorFlow 1 mode",
    "tft.get_analyze_input_columns": "inspects a preprocessing_fn from outside",
    "tft.get_transform_input_columns": "inspects a preprocessing_fn from outside",
}

ROWS = 120
SPEC = {name: tf.io.FixedLenFeature([], tf.float32) for name in ("x", "tail", "weight")}
SPEC |= {name: tf.io.FixedLenFeature([], tf.int64) for name in ("n", "label")}
SPEC |= {name: tf.io.FixedLenFeature([], tf.string) for name in ("key", "token")}
SPEC |= {
    "pair": tf.io.FixedLenFeature([2], tf.float32),
    "words": tf.io.VarLenFeature(tf.string),
    "amounts": tf.io.VarLenFeature(tf.float32),
    "steps": tf.io.RaggedFeature(tf.float32, value_key="step_values", row_splits_dtype=tf.int64),
    "slots": tf.io.SparseFeature("slot_indices", "slot_values", tf.float32, 4, already_sorted=True),
}
WORDS = ["a", "b", "c", "d", "é", "two words", "", "line\nbreak", "return\r", "f"]


def _examples(seed, count):
    rng = np.random.default_rng(seed)
    for row in range(count):
        rank, x = rng.zipf(1.4) % 20, rng.normal(3, 2)
        slots = np.flatnonzero(rng.random(4) < 0.5)
        cells = {
            "x": [x],
            "tail": [rng.standard_t(2) + rng.lognormal()],
            "weight": [rng.integers(1, 9) / 2],
            "n": [rng.zipf(1.3) % 15 * 7 - 20],
            "label": [int((rank % 3 == 0) ^ (rng.random() < 0.2))],
            "key": [rng.choice(["a", "b", "c"]) if row else f"alone{seed}"],
            "token": [f"{'pqr'[rank % 3]} {rank}"],
            "pair": [x + rng.normal(), rng.exponential(3)],
            "words": rng.choice(WORDS, rng.integers(6)),
            "amounts": rng.normal(1, 2, rng.integers(5)),
            "step_values": rng.exponential(2, rng.integers(4)),
            "slot_indices": slots,
            "slot_values": rng.normal(slots),
        }
        example = tf.train.Example()
        for name, values in cells.items():
            feature, values = example.features.feature[name], np.asarray(values)
            if values.dtype.kind == "U":
                feature.bytes_list.value.extend(value.encode() for value in values)
            else:
                (feature.float_list if values.dtype.kind == "f" else feature.int64_list).value.extend(values)
        yield example.SerializeToString()


@pytest.fixture(
    scope="module",
    params=slow_except(MODULES, [path for path in MODULES if path.stem == "numeric"]),
    ids=lambda path: path.stem,
)
def outputs(request, tmp_path_factory):
    """The output folders of a job and of stock TFT."""
    module, folder = request.param, tmp_path_factory.mktemp(request.param.stem)
    records, schema = folder / "in.tfrecord", tft.DatasetMetadata.from_feature_spec(SPEC).schema
    with tf.io.TFRecordWriter(str(records)) as writer:
        for record in _examples(0, ROWS):
            writer.write(record)
    (folder / "schema.pbtxt").write_text(str(schema))
    stock.run_on_records(runpy.run_path(str(module))["preprocessing_fn"], records, schema, folder / "stock")
    flags = f"--input={records}", f"--schema={folder / 'schema.pbtxt'}", f"--module_file={module}"
    assert run_job(*flags, f"--output={folder / 'ours'}") == 0
    return folder / "ours", folder / "stock"


def _assert_same(ours, theirs):
    """Two dicts of lists of rows. Floats may differ by rounding, and nothing else may."""
    assert sorted(ours) == sorted(theirs)
    differences = {}
    for name, rows in theirs.items():
        assert len(ours[name]) == len(rows), name
        for index, (found, wanted) in enumerate(zip(ours[name], rows, strict=True)):
            close = [pytest.approx(cell, rel=1e-4, abs=1e-5) if isinstance(cell, float) else cell for cell in wanted]
            if found != close:
                differences.setdefault(name, f"{name}, row {index}: {found} for TFT's {wanted}")
    assert not differences, "\n".join(differences.values())


def _columns(rows):
    return {name: [row.get(name, []) for row in rows] for name in set().union(*rows)}


@pytest.mark.job
def test_written_rows(outputs):
    ours, theirs = outputs
    expected = read_records([theirs / "rows"], "")
    assert len(expected) == ROWS
    _assert_same(_columns(read_examples(ours)), _columns(expected))


def _served(folder, raw):
    found = {}
    for name, tensor in tft.TFTransformOutput(str(folder)).transform_raw_features(raw).items():
        parts = [part.numpy() for part in tf.nest.flatten(tensor, expand_composites=True)]
        found[name] = [[type(tensor), tensor.dtype], *([*part.shape, *part.ravel().tolist()] for part in parts)]
    return found


@pytest.mark.job
def test_saved_graph_on_rows_that_it_has_not_seen(outputs):
    raw = tf.io.parse_example(list(_examples(1, 40)), SPEC)
    _assert_same(*(_served(folder, raw) for folder in outputs))


def _entries(path):
    if path.name.endswith(".tfrecord.gz"):
        return [[record] for record in tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator()]
    return [_fields(line) for line in path.read_bytes().split(b"\n")]


def _fields(line):
    """A line's leading numbers, if it has any, and its token."""
    match = re.fullmatch(rb"([-+.,\de]+) (.*)", line)
    return [*map(ast.literal_eval, match[1].decode().split(",")), match[2]] if match else [line]


def _assets(folder):
    files = {path.name: _entries(path) for path in folder.glob("transform_fn/assets/*")}
    names = [json.loads(path.read_text()) for path in folder.glob("transformed_metadata/asset_map")]
    return files | {"asset_map": [list(item) for found in names for item in sorted(found.items())]}


@pytest.mark.job
def test_assets(outputs):
    _assert_same(*map(_assets, outputs))


@pytest.mark.job
def test_transformed_schema(outputs):
    ours, theirs = (tft.TFTransformOutput(str(folder)).transformed_metadata.schema for folder in outputs)
    assert ours == theirs


def test_the_modules_call_every_public_function():
    public = {
        f"{prefix}.{name}"
        for prefix, package in {"tft": tft, "tft.experimental": tft.experimental}.items()
        for name, _ in inspect.getmembers(package, inspect.isfunction)
        if not name.startswith("_")
    }
    nodes = [node for module in MODULES for node in ast.walk(ast.parse(module.read_text()))]
    assert public - {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)} == set(NOT_CALLED)
