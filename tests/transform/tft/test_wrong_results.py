"""Where stock TFT would give a model wrong numbers, a module gets the right ones or its job fails."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from jobs import error_of, finished, job
from serving_support import echo

pytestmark = pytest.mark.usefixtures("own_folder")
ROWS = "x,k,y,fold\n1.5,a b,p,train\n0,a b,q,train\n4.5,c,p,train\n-2,c,p,train\n7000,new,new,eval\n"
FOLDS = {"splits": {"column": "fold", "names": ["train", "eval"]}}
SPARSE = "x = tf.sparse.from_dense(tf.stack([{0}, {0} * 2], 1))\nx.set_shape([None, 2])\n"
BY_KEY = "return {'z': tft.scale_to_z_score_per_key(inputs['x'], inputs['k'])}"


@pytest.mark.job
@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ("return {'z': tft.scale_to_0_1(tf.math.log(inputs['x']))}", "A NaN or an infinity reaches scale_to_0_1"),
        ("return {'z': tft.scale_to_gaussian(tf.sqrt(inputs['x']))}", "A NaN or an infinity reaches scale_to_gaussian"),
        (SPARSE.format("tf.sqrt(inputs['x'])") + "return {'z': tft.scale_to_z_score(x, elementwise=True)}", "A NaN or"),
        (BY_KEY.replace("])}", "], key_vocabulary_filename='f')}"), "such as 'a b'"),
        ("return {'z': inputs['x'] - tf.reduce_mean(inputs['x'])}", "depends on the other rows of a batch"),
        (BY_KEY, "would leave unscaled"),
        ("return {'z': tf.sqrt(-1 - inputs['x'] ** 2)}", "Every value of the output 'z' is NaN"),
        ("return {'y': tft.compute_and_apply_vocabulary(inputs['y'])}", "In 1 row, the label 'y' has a class"),
        (
            "return {n: tft.compute_and_apply_vocabulary(inputs['k'], vocab_filename=n) for n in ('a.b', 'a/b')}",
            "both write the file 'a_b'",
        ),
    ],
)
def test_the_job_fails_and_says_how_to_mend_the_module(module, cause, capsys):
    assert cause in error_of(capsys, job(ROWS, module, label_columns=["y"], **FOLDS))


def test_a_python_step_may_not_mix_rows(capsys):
    Path("s.py").write_text("import tensorflow as tf\ndef f(x):\n    return x / tf.reduce_max(x)\n")
    assert "depends on the other rows" in error_of(capsys, job(ROWS, features={"x": [{"python": "s.py:f"}]}))


@pytest.mark.job
def test_a_module_may_deal_with_unseen_keys_itself():
    out = finished(job(ROWS, BY_KEY, preprocessing={"unseen": "tft"}, **FOLDS))
    assert out.to_pandas("eval").z.tolist() == [7000] and "never seen by the fit" in out.manifest.warnings[0]


@pytest.mark.job
def test_a_modules_own_table_feeds_a_second_analyzer():
    module = """lines = tf.lookup.TextFileIndex
shops = tft.vocabulary(inputs["shop"], vocab_filename="shops")
source = tf.lookup.TextFileInitializer(shops, tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER)
ids = tf.lookup.StaticHashTable(source, -1).lookup(inputs["shop"])
return {"id": ids, "centred": tf.cast(ids, tf.float32) - tft.mean(ids)}"""
    out = finished(job("shop\nb\na\nb\nb\n", module, input={"csv": {"header": True}}))
    assert out.to_pandas().to_dict("list") == {"id": [0, 1, 0, 0], "centred": [-0.25, 0.75, -0.25, -0.25]}
    out.export(echo, "export")
    assert tf.saved_model.load("export").signatures["serving_raw"](shop=tf.constant(["a"]))["centred"] == 0.75


@pytest.mark.job
def test_scale_to_gaussian_does_not_depend_on_batches(monkeypatch):
    """Sorted rows are the worst case: no batch has the tails."""
    x = np.sort(np.random.default_rng(0).standard_t(3, 400)).round(3) + 20
    module = SPARSE.format("inputs['x']") + (
        "dense, f = tf.reshape(tf.sparse.to_dense(x), [-1, 2]), tft.scale_to_gaussian\n"
        "return {'all': f(inputs['x']), 'each': f(dense, elementwise=True)[:, 1],\n"
        "        'sparse': tf.reshape(tf.sparse.to_dense(f(x, elementwise=True)), [-1, 2])[:, 1]}"
    )
    rows = "x\n" + "".join(f"{value}\n" for value in x)
    expected = finished(job(rows, features={"x": ["scale_to_gaussian"]})).to_pandas().x
    monkeypatch.setattr("tftflow.transform.tft.tracing.batch_rows", lambda graph: 25)
    for _, found in finished(job(rows, module)).to_pandas().items():
        assert_allclose(found, expected, atol=2e-3)


@pytest.mark.job
def test_a_gap_inside_a_list_is_a_bad_row():
    pq.write_table(pa.table({"x": [[1, None, 3], [4, None], [5, 6, 7, 8]]}), content := io.BytesIO())
    out = finished(job(content.getvalue(), "return inputs", input={"max_bad_rows": 1}))
    assert [cell.tolist() for cell in out.to_pandas().x] == [[4], [5, 6, 7, 8]]
    assert out.manifest.rejected_sample[0]["line"] == 1


@pytest.mark.job
def test_a_vocabulary_that_was_renamed_does_not_lose_its_ids(capsys):
    module = "return {'k': tft.compute_and_apply_vocabulary(inputs['k'], vocab_filename='%s')}"
    finished(job(ROWS, module % "old"))
    assert "give the new one the old name" in error_of(capsys, job(ROWS, module % "new"), "--keep_ids_from=o")
