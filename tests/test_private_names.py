"""Each library's private names stand in one file, and these tests fail when one of them changes."""

import ast
import importlib
import inspect
import re

import pytest
import tensorflow as tf
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from tensorflow_transform.experimental.analyzers import _VocabularyCombiner

from support import ROOT
from tftflow.system import beam_internals
from tftflow.transform.tft import analyzers, internals

SOURCE = ROOT / "pipeline/tftflow"
HOMES = ["system/beam_internals", "graph/tf_internals", "transform/tft/internals", "formats/tfrecord/bsl_internals"]
HOMES += ["system/storage"]  # of the GCS client's
HOMES += ["serving/onnx/estimators/sklearn_internals"]  # which the tests of fitted models use
PRIVATE_MODULES = re.compile(
    r"apache_beam\.(internal|runners|transforms\.environments)|tensorflow\.python|tfx_bsl\.cc"
    r"|tensorflow_transform\.(saved|beam\.analyzer_impls|analyzer_nodes|graph_\w+|impl_helper|tf2?_utils)"
)
PYTHONS = {"_replace", "_asdict", "_fields", "_exit", "_run_exitfuncs"}


def test_no_other_file_has_any():
    for path in (one for one in SOURCE.rglob("*.py") if str(one.relative_to(SOURCE))[:-3] not in HOMES):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imported = [f"{one.module}.{a.name}" for one in nodes if isinstance(one, ast.ImportFrom) for a in one.names]
        attributes = [one for one in nodes if isinstance(one, ast.Attribute) and re.match("_[A-Za-z]", one.attr)]
        own = {one.attr for one in attributes if getattr(one.value, "id", "") == "self"}
        own |= {one.name for one in nodes if isinstance(one, ast.FunctionDef)}
        assert not [*filter(PRIVATE_MODULES.match, imported), *{one.attr for one in attributes} - own - PYTHONS], path


@pytest.mark.parametrize("home", [*HOMES[:4], "transform/tft/analyzers"])
def test_the_names_in_modules_exist(home):
    module = importlib.import_module(f"tftflow.{home.replace('/', '.')}")
    late = {
        "schemas": internals.schema_inference,
        "analyzer_impls": importlib.import_module("tensorflow_transform.beam.analyzer_impls"),
    }
    owners = {name: value for name, value in vars(module).items() if inspect.ismodule(value)} | late
    used = {
        (node.value.id, node.attr)
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in owners
    }
    assert used and [f"{owner}.{name}" for owner, name in used if not hasattr(owners[owner], name)] == []


def test_the_names_in_objects_exist(tmp_path):
    (tmp_path / "tokens").write_text("a\n")
    listed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    client = storage.Client("project", AnonymousCredentials())
    for owner, names in [
        (listed, "_initialize _trackable_children _create_resource _destroy_resource"),
        (listed._initializer, "_keys _values"),
        (tf.lookup.TextFileInitializer(str(tmp_path / "tokens"), tf.string, -2, tf.int64, -1), "_filename_arg"),
        (tf.data.Dataset.range(1), "_variant_tensor _inputs"),
        (beam_internals.PipelineOptions, "_add_argparse_args"),
        (beam_internals.worker_handlers.data_plane._GrpcDataChannel, "_write_outputs"),
        (analyzers.analyzers.NumPyCombiner(max, 0, [float], [()]), "_default_accumulator_value"),
        (_VocabularyCombiner(1, tf.string), "_top_k"),
        (client._http, "is_mtls mount"),
        (storage.fileio.BlobWriter(client.bucket("b").blob("n")), "_buffer"),
    ]:
        assert [name for name in names.split() if not hasattr(owner, name)] == []
        getattr(getattr(owner, "_buffer", None), "close", lambda: None)()  # or else it would try to upload
