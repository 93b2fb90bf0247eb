"""Whole jobs whose every file is on gs://."""

import gzip
import json

import numpy as np
import pytest

from support import read_examples, run_job

pytestmark = pytest.mark.job

SCHEMA = """
feature { name: "id" type: INT presence { min_fraction: 1 } shape {} }
feature { name: "price" type: FLOAT presence { min_fraction: 1 } shape {} }
feature { name: "shop" type: BYTES presence { min_fraction: 1 } shape {} }
"""
MODULE = """
import tensorflow_transform as tft
from naming import scaled

def preprocessing_fn(inputs):
    return {
        "id": inputs["id"],
        scaled("price"): tft.scale_to_0_1(inputs["price"]),
        "shop": tft.compute_and_apply_vocabulary(inputs["shop"], vocab_filename="shop"),
    }
"""
CONFIG = """
input: {files: ../orders/*, schema: schema.pbtxt, max_bad_rows: 1}
preprocessing: {module_file: code/module.py}
output: {path: ../fit}
"""


def columns(folder, *names):
    rows = sorted(read_examples(folder, "train"), key=lambda row: row["id"])
    return [[row[name][0] for row in rows] for name in names]


def test_fit_with_user_code_then_apply_the_saved_transform(bucket, tmp_path):
    bucket.put("orders/a.csv", "id,price,shop\n0,10,x\n1,20,y\n9,free,y\n")
    bucket.put("orders/b.csv.gz", gzip.compress(b"shop,id,price\ny,2,50\n"))
    bucket.put("job/schema.pbtxt", SCHEMA)
    bucket.put("job/code/module.py", MODULE)
    bucket.put("job/code/naming.py", "def scaled(name):\n    return name + '_01'\n")
    scratch = f"--scratch_dir={tmp_path / 'scratch'}"

    assert run_job(f"--config={bucket.put('job/config.yaml', CONFIG)}", scratch) == 0

    assert "fit/_SUCCESS" in bucket.names()
    assert bucket.names("fit/_runs") == []
    fit = bucket.download("fit", tmp_path / "fit")
    assert columns(fit, "price_01", "shop") == [[0, 0.25, 1], [1, 0, 0]]
    (rejected,) = [json.loads(path.read_text()) for path in fit.glob("rejected/*.jsonl")]
    assert (rejected["file"], rejected["line"]) == (f"{bucket.url}/orders/a.csv", 4)

    later = bucket.put("later.csv", "id,price,shop\n0,30,x\n1,90,new\n")
    assert run_job(f"--input={later}", f"--transform_fn={bucket.url}/fit", f"--output={bucket.url}/later", scratch) == 0
    assert columns(bucket.download("later", tmp_path / "later"), "price_01", "shop") == [[0.5, 2], [1, -1]]


def test_a_finished_output_is_replaced_only_on_request(bucket, tmp_path):
    prices = np.arange(40.0)
    rows = bucket.put("a.csv", "id,price\n" + "".join(f"{n},{price}\n" for n, price in enumerate(prices)))
    config = bucket.put("config.json", '{"keep": ["id"]}')
    flags = [f"--input={rows}", f"--config={config}", f"--output={bucket.url}/out", f"--scratch_dir={tmp_path / 'w'}"]

    assert run_job(*flags, "--num_shards=3") == 0
    assert len(bucket.names("out/transformed_examples/")) == 3
    assert run_job(*flags) == 2
    assert run_job(*flags, "--overwrite=true") == 0

    assert len(bucket.names("out/transformed_examples/")) == 1
    (scaled,) = columns(bucket.download("out", tmp_path / "out"), "price")
    np.testing.assert_allclose(scaled, (prices - prices.mean()) / prices.std(), atol=1e-5)
