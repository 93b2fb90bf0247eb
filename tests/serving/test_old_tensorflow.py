"""The graphs of every step and SQL function give in the oldest TensorFlow what they give in the newest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tftflow
from features.sql.edge_cases import EXPRESSIONS, rows_of
from features.sql.test_against_zetasql import KINDS, column
from jobs import finished, job
from release.pinned import unpacked
from saved_model_support import OLDEST, assert_close, lacking_in_oldest, meta_graph, requests_of, served
from serving.onnx.test_export import CHAINS, LINES, OTHERS, REFUSED, ROWS, config_of, step_of
from support import ROOT
from tftflow.features.sql import compile_sql
from tftflow.features.steps import STEPS
from tftflow.graph.values import Values

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_folder")]


def assert_oldest_agrees(export, requests):
    """Returns the answers."""
    newest, oldest = served(export, requests), served(export, requests, OLDEST)
    for signature, outputs in newest.items():
        assert outputs
        for name, values in outputs.items():
            assert_close(oldest[signature][name], values, f"{name} in {signature}")
    return oldest


def test_what_the_oldest_lacks_is_noticed_in_the_graph_and_by_its_loader(monkeypatch):
    """Release 0.3.0 parsed whole numbers like this."""
    parse = tf.function(lambda text: {"number": tf.strings.to_number(text, tf.uint64)})
    tf.saved_model.save(tf.Module(), "export", parse.get_concrete_function(tf.TensorSpec([None], tf.string)))
    assert lacking_in_oldest("export") == {"StringToNumber out_type=uint64"}
    monkeypatch.setattr("saved_model_support.lacking_in_oldest", lambda export: set())
    with pytest.raises(RuntimeError, match="StringToNumber"):
        served("export", {"serving_default": {"text": ["7"]}}, OLDEST)


def test_every_step():
    chains = CHAINS | OTHERS | REFUSED
    assert set(map(step_of, chains.values())) == set(STEPS)
    config = config_of(chains)
    out = finished(job(LINES, **config))
    out.export(None, "export")

    def with_events(row):
        events = [event for event in ROWS if event["card"] == row["card"]]
        lists = [name for name in out.manifest.input_names if "." in name]
        # In an Example, an event's gap would move the later values, so events with one are left out.
        events = [event for event in events if all(event[name.partition(".")[2]] is not None for name in lists)]
        return row | {name: [event[name.partition(".")[2]] for event in events] for name in lists}

    rows = [with_events(row) for row in ROWS[100:]]
    rows[0]["nothing"] = tf.io.encode_png(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).numpy()
    answers = assert_oldest_agrees("export", requests_of(out, "export", rows))
    assert set(answers["transform_features"]) == {*out.features}
    for name, values in answers["serving_raw"].items():
        assert_close(answers["serving_text"][name], values, name)


def test_every_sql_function():
    """All expressions are outputs of one signature, each with inputs of its own."""
    texts, request, expressions = list(dict.fromkeys(EXPRESSIONS)), {}, []
    for number, text in enumerate(texts):
        inputs = {}
        for name, cells in rows_of(text).items():
            given = column(name, cells).as_tensors()
            tensors = [given.values, given.mask, *given.splits]
            inputs[name] = [f"in_{number}_{name}_{place}" for place in range(len(tensors))]
            request |= dict(zip(inputs[name], tensors, strict=True))
        expressions.append((compile_sql(text, KINDS), inputs))

    def evaluate(expression, inputs, tensors):
        def values_of(name):
            values, mask, *splits = (tensors[key] for key in inputs[name])
            return Values(values, mask, tuple(splits))

        return expression.evaluate(values_of)

    def evaluate_all(tensors):
        outputs = {}
        for number, (expression, inputs) in enumerate(expressions):
            result = evaluate(expression, inputs, tensors)
            outputs[f"values_{number}"] = tf.where(result.mask, result.values, tf.zeros_like(result.values))
            outputs[f"mask_{number}"] = result.mask
        return outputs

    specs = {name: tf.TensorSpec([None], tensor.dtype, name) for name, tensor in request.items()}
    tf.saved_model.save(tf.Module(), "export", tf.function(evaluate_all, autograph=False).get_concrete_function(specs))
    requests = {"serving_default": request}
    [newest], [oldest] = served("export", requests).values(), served("export", requests, OLDEST).values()
    for number, (text, (expression, _)) in enumerate(zip(texts, expressions, strict=True)):
        np.testing.assert_array_equal(oldest[f"mask_{number}"], newest[f"mask_{number}"], text)
        if expression.kind.is_approximate:  # Each release may round a logarithm's last bit its own way.
            np.testing.assert_allclose(oldest[f"values_{number}"], newest[f"values_{number}"], 1e-14, err_msg=text)
        else:
            np.testing.assert_array_equal(oldest[f"values_{number}"], newest[f"values_{number}"], text)


def test_text_cells_of_every_type():
    lines = [
        "count;price;ok;day;short;y\n",
        "9223372036854775807;1.234,50 €;yes;31/12/2024 23:59;31-Dec-99;0\n",
        "-9223372036854775807;-0,25 €;no;01/02/2025 00:00;01-Feb-05;1\n",
        "-999;;;;;1\n",
    ]
    kept = {"count": ["abs", {"fill": 0}], "price": ["keep_missing"], "ok": [{"fill": 0}]}
    kept |= {name: [{"date_part": "day"}, {"fill": 0}] for name in ("day", "short")}
    settings = {"types": {"count": "int"}, "csv": {"null_values": ["-999"]}}
    finished(job("".join(lines), input=settings, features=kept, label_columns=["y"])).export(None, "export")
    names, *rows = (line.rstrip("\n").split(";")[:-1] for line in lines)
    request = {name: list(cells) for name, cells in zip(names, zip(*rows, strict=True), strict=True)}
    answer = assert_oldest_agrees("export", {"serving_text": request})["serving_text"]
    assert answer["count"].tolist() == [2**63 - 1, 2**63 - 1, 0]
    np.testing.assert_array_equal(answer["price"], [1234.5, -0.25, np.nan])
    assert answer["ok"].tolist() == [1, 0, 0]
    assert answer["day"].tolist()[:2] == answer["short"].tolist()[:2] == [31, 1]


def test_user_code_on_sequence_examples(code_run):
    code_run.out.export(None, "export")
    assert_oldest_agrees("export", requests_of(code_run.out, "export", code_run.rows))


def test_a_stored_fit_with_an_int_column_takes_text_once_it_is_exported_again():
    jobs = unpacked(ROOT / "tests/release/v0_3_0", Path("release"))
    out = tftflow.load(jobs / "plain/output")
    out.export(None, "plain")
    rows = pd.read_csv(jobs / "plain/in.csv", dtype=str, keep_default_na=False)
    inputs = meta_graph("plain").signature_def["serving_raw"].inputs
    assert tf.int64 in [tensor.dtype for tensor in inputs.values()]
    request = {safe: rows[name].tolist() for name, safe in out.manifest.input_names.items() if safe in inputs}
    assert_oldest_agrees("plain", {"serving_text": request})
