"""Two small jobs, one from a config and one from user code, whose rows say which raw row they came from."""

import csv
import datetime
import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import tftflow
from serving_support import example_of
from support import run_job

ROWS = 120
SHOPS = ["north", "south side", "é/ø"]

CONFIG = {
    "input": {"csv": {"secondary_delimiter": "|", "multivalent_columns": ["tags"], "timestamp_formats": ["%d/%m/%Y"]}},
    "splits": {"column": "fold", "names": ["train", "eval", "test"]},
    "label_columns": ["Kind"],
    "keep": ["row"],
    "features": {
        "Price €/kg": [{"fill": "median"}, "log1p", "scale_to_z_score"],
        "ranged": {"from": "Price €/kg", "steps": ["sqrt", {"scale_by_min_max": {"output_min": -2, "output_max": 3}}]},
        "robust": {"from": "class", "steps": ["scale_robust"]},
        "pair": {"from": ["Price €/kg", "class"], "steps": ["stack", {"scale_to_0_1": {"elementwise": True}}]},
        "bucket": {"from": "Price €/kg", "steps": [{"bucketize": 3}]},
        "class": ["compute_and_apply_vocabulary"],
        "Shop": [{"compute_and_apply_vocabulary": {"num_oov_buckets": 1, "store_frequency": True}}],
        "tags": [{"compute_and_apply_vocabulary": {"num_oov_buckets": 2, "file_format": "tfrecord_gzip"}}],
    },
}

MODULE = """
import tensorflow as tf
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    x, count = inputs["x"], inputs["count"]
    return {
        "scaled": tft.scale_to_z_score(tf.math.log1p(x)),
        "falling": -tft.scale_to_0_1(count),
        "clipped": tf.clip_by_value(x, 1.0, 5.0) / 4,
        "steps": tf.floor(x),
        "folded": tf.abs(x - 3),
        "sum": x + tf.cast(count, tf.float32),
        "sometimes": inputs["sometimes"],
        "vector": inputs["vector"] * 2,
        "word": tft.compute_and_apply_vocabulary(inputs["word"], num_oov_buckets=1, vocab_filename="word"),
        "visits": inputs["visits"] + 1,
        "target": inputs["y"],
    }
"""


def _finished(folder, rows, *flags):
    assert run_job(*flags, f"--output={folder}/out") == 0
    return SimpleNamespace(folder=folder / "out", out=tftflow.load(folder / "out"), rows=rows)


@pytest.fixture(scope="session")
def config_run(tmp_path_factory):
    """``rows`` hold typed values and ``cells`` their text. The last 20 rows, the eval split, have unseen tokens."""
    folder, rng = tmp_path_factory.mktemp("config"), np.random.default_rng(0)
    rows, cells = [], []
    for number in range(ROWS):
        unseen = ["new"] * (number >= 100)
        day = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(number)
        row = {
            "row": number,
            "fold": "eval" if unseen else "train",
            "Price €/kg": None if number % 7 == 3 else round(float(rng.uniform(0, 50)), 2),
            "class": None if number % 11 == 5 else int(rng.integers(-2, 4)),
            "Shop": None if number % 13 == 6 else str(rng.choice(SHOPS + unseen)),
            "tags": [str(tag) for tag in rng.choice(["a", "b", "c", *unseen], number % 4)],
            "day": None if number % 17 == 2 else int(day.timestamp()),
            "Kind": ["cheap", "dear"][number % 2],
        }
        rows.append(row)
        text = row | {"tags": "|".join(row["tags"]), "day": row["day"] and f"{day:%d/%m/%Y}"}
        cells.append({name: "" if value is None else str(value) for name, value in text.items()})
    with open(folder / "rows.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, cells[0])
        writer.writeheader()
        writer.writerows(cells)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    run = _finished(folder, rows, f"--config={folder}/config.json", f"--input={folder}/rows.csv")
    run.cells = cells
    return run


@pytest.fixture(scope="session")
def code_run(tmp_path_factory):
    """SequenceExamples, with dense, sparse and ragged inputs."""
    folder, rng = tmp_path_factory.mktemp("code"), np.random.default_rng(0)
    rows = [
        {
            "row": number,
            "x": float(np.float32(rng.uniform(0, 9))),
            "count": int(rng.integers(0, 6)),
            "sometimes": [0.5 * number] * (number % 3),
            "vector": [1.0, float(number)],
            "word": SHOPS[number % 3],
            "visits": [[number, 1], [], [2]][: (1, 3)[number % 2]],
            "y": number % 2,
        }
        for number in range(ROWS)
    ]
    with tf.io.TFRecordWriter(str(folder / "rows.tfrecord")) as writer:
        for row in rows:
            writer.write(example_of(row))
    (folder / "module.py").write_text(MODULE)
    (folder / "config.json").write_text(json.dumps({"keep": ["row"], "label_columns": ["y"]}))
    flags = [f"--config={folder}/config.json", f"--input={folder}/rows.tfrecord", f"--module_file={folder}/module.py"]
    return _finished(folder, rows, *flags)
