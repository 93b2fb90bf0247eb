"""A saved graph: its record of functions, applying it, and cutting it down to some outputs."""

import pytest
import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.graph.saved_functions import SavedFunctions
from tftflow.graph.tensors import checked
from tftflow.graph.transform_fn import TransformFn

SPECS = {"n": tf.TensorSpec([None], tf.int64), "word": tf.SparseTensorSpec([None, None], tf.string)}
NUMBERS = tf.constant([1, 2], tf.int64)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """It has only a transform_fn, as a graph of stock TFT does."""
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["secret"], [7]), -1)

    def preprocess(inputs):
        numbers = checked(inputs["n"], inputs["n"] >= 0, "negative")
        return {"twice": numbers * 2, "id": module.table.lookup(inputs["word"])}

    module.transform_fn = tf.function(preprocess, autograph=False).get_concrete_function(SPECS)
    folder = tmp_path_factory.mktemp("graph")
    tf.saved_model.save(module, str(folder / "transform_fn"))
    return TransformFn(str(folder))


def test_what_a_graph_lacks_is_empty(graph):
    assert graph.saved == SavedFunctions(transform_fn=graph.module.transform_fn)
    assert graph.from_windows is graph and graph.gap_counter is None


def test_the_record_reads_the_names_that_graphs_are_saved_with():
    module = tf.Module()
    module.mark_counters, module.tftflow_key_tables, module.windows = ["counter"], ["table"], {"past": "window"}
    expected = SavedFunctions(observation_counters=("counter",), key_tables=("table",), windows={"past": "window"})
    assert SavedFunctions.of(module) == expected


def test_a_missing_graph_is_refused(tmp_path):
    with pytest.raises(TftflowError, match="Cannot load"):
        TransformFn(str(tmp_path))


def test_an_output_whose_input_is_absent_is_left_out(graph):
    assert graph.sources == {"twice": {"n"}, "id": {"word"}}
    words = tf.ragged.constant([["secret"], ["other"]]).to_sparse()
    assert graph.apply({"n": NUMBERS, "word": words})["id"].values.numpy().tolist() == [7, -1]
    for numbers in ([1, 2], [3]):
        outputs = graph.apply({"n": tf.constant(numbers, tf.int64)})
        assert {name: output.numpy().tolist() for name, output in outputs.items()} == {
            "twice": [2 * n for n in numbers]
        }
    with pytest.raises(TftflowError, match="None of the transform_fn's inputs"):
        graph.apply({"other": NUMBERS})


def test_a_subgraph_has_only_its_own_inputs_tables_and_text(graph):
    assert graph.subgraph(["twice"]).state_in(graph.module) == []
    assert graph.subgraph(["id"]).state_in(graph.module) == [graph.module.table]
    assert b"negative" in graph.subgraph(["twice"]).texts()
    assert b"negative" not in graph.subgraph(["id"]).texts()
    assert list(graph.only("id").input_specs) == ["word"]


def test_a_subgraph_keeps_the_checks_of_its_inputs(graph):
    assert graph.only("twice").apply({"n": NUMBERS})["twice"].numpy().tolist() == [2, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        graph.only("twice").apply({"n": -NUMBERS})
