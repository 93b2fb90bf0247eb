"""The made-up rows of an export's trial must include some that a particular module takes."""

import json
from pathlib import Path

import numpy as np
import pytest

from jobs import finished, job
from onnx_support import answer
from reading_support import example, framed

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("own_folder")]

NAMES = "abcdefghijkl"
# As TFX's modules do: a schema without shapes gives lists, and the module takes each for a single value.
SINGLE_VALUES = f"""\
outputs = {{}}
for name in {NAMES!r}:
    column = inputs[name]
    one_wide = tf.SparseTensor(column.indices, column.values, [column.dense_shape[0], 1])
    outputs[name + "_xf"] = tft.scale_to_z_score(tf.sparse.to_dense(one_wide)[:, 0])
return outputs"""


def schema_of(names):
    Path("schema.pbtxt").write_text("".join(f'feature {{ name: "{name}" type: FLOAT }}\n' for name in names))
    return "--schema=schema.pbtxt"


@pytest.mark.parametrize("statistics", ["true", "false"])
def test_a_module_that_takes_lists_of_one_value_exports(statistics):
    records = framed([example(**{name: [value] for name in NAMES}) for value in (1.0, 2.0)])
    finished(job(records, SINGLE_VALUES), schema_of(NAMES), f"--statistics={statistics}").export_onnx("export")
    features = answer("export", [{name: [value] for name in NAMES} for value in (1.0, 2.5)])
    assert {name: values.tolist() for name, values in features.items()} == {f"{name}_xf": [-1, 2] for name in NAMES}


def test_a_module_that_takes_lists_of_the_length_that_the_fit_saw_exports():
    week = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
    module = 'days = inputs["days"]\nreturn {"last": tf.reshape(days.values, [days.dense_shape[0], 7])[:, -1]}'
    finished(job(framed([example(days=week)] * 2), module), schema_of(["days"])).export_onnx("export")
    assert answer("export", [{"days": week}])["last"].tolist() == [7]


def test_a_module_that_reads_many_texts_as_numbers_exports_without_statistics():
    module = f'return {{"sum": sum(tf.strings.to_number(inputs[name]) for name in {NAMES!r})}}'
    row, types = dict.fromkeys(NAMES, "0.5"), dict.fromkeys(NAMES, "string")
    finished(job(json.dumps(row), module, input={"types": types}), "--statistics=false").export_onnx("export")
    np.testing.assert_array_equal(answer("export", [row])["sum"], [6])
