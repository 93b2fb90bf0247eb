"""An export holds no value of the input beyond its own tables, and no path, and still measures drift."""

import base64
import contextlib
import gzip
import json
import re
import struct
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser
import pandas as pd
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tftflow
from jobs import error_of, finished
from onnx_support import export_doubling
from release import observing
from release.pinned import JOBS, assert_same, name_of, unpacked
from speeds import slow_except

pytestmark = [
    pytest.mark.job,
    pytest.mark.filterwarnings("ignore:.*onnxruntime-extensions"),
    pytest.mark.usefixtures("own_folder"),
]

COUNT = 1200
DRAW = np.random.default_rng(0)
PHONES = DRAW.integers(4_100_000_001, 4_199_999_999, 40) * 10 + 7
ROWS = pd.DataFrame(
    {
        "email": [f"planted-{number}@example.test" for number in DRAW.integers(0, 40, COUNT)],
        "device": [f"planted-device-{number}" for number in DRAW.integers(0, 12, COUNT)],
        "phone": DRAW.choice(PHONES, COUNT),
        "town": ["planted-rare-town" if row % 50 == 0 else f"town-{row % 3}" for row in range(COUNT)],
        "street": ["planted-rare-street" if row % 400 == 0 else f"street-{row % 2}" for row in range(COUNT)],
        "colour": DRAW.choice(["red", "green"], COUNT),
        "salary": DRAW.integers(1_000_000, 9_000_000, COUNT) * 2 + 1.0,
        "shop": DRAW.choice(["a", "b"], COUNT),
        "at": 1_700_000_000 + 60 * np.arange(COUNT),
        "note": "planted-dropped",
        "id": [f"planted-kept-{row}" for row in range(COUNT)],
        "account": DRAW.integers(7_100_000_001, 7_199_999_999, COUNT),
        "label": DRAW.choice(["stays", "leaves"], COUNT),
    }
)
PIN = 918_273_645_546
NUMBERS = [*PHONES.tolist(), *ROWS["account"].tolist(), *map(int, ROWS["salary"]), PIN]
CONFIG = {
    "input": {"files": "planted-input.csv", "max_bad_rows": 1},
    "lookups": {"shops": {"files": "planted-shops.csv", "on": "shop"}},
    "history": {"past": {"by": "shop", "time": "at", "files": "planted-events.csv"}},
    "features": {
        "email": [{"hash_strings": 1000}],
        "email_id": {"from": "email", "steps": ["compute_and_apply_vocabulary"]},  # which the model does not read
        "device": [{"hash_strings": 16}, "one_hot"],
        "phone": [{"hash_strings": 1000}],
        "town": [{"compute_and_apply_vocabulary": {"top_k": 3}}],
        "street": [{"compute_and_apply_vocabulary": {"frequency_threshold": 10}}],
        "colour": [{"apply_vocabulary": {"file": "planted-colours.txt"}}],
        "salary": ["scale_to_z_score"],
        "halved": {"from": "salary", "steps": [{"python": "planted-code.py:halve"}]},
        "size": {"from": "shops.size", "steps": ["abs"]},
        "owner": {"from": "shops.owner", "steps": ["count_encode"]},
        "notes": {
            "from": "note",
            "steps": [{"fill": "mode"}, {"aggregate": {"key": "shop", "statistic": "count"}}],
        },
        "spent": {"from": "past.amount", "steps": [{"window": {"within": "1h", "statistic": "sum"}}]},
    },
    "label_columns": ["label"],
    "keep": ["id", "account"],
    "other_columns": "drop",
    "cache_dir": "planted-cache",
}
USED = ["email", "device", "phone", "town", "street", "colour", "salary", "halved", "size", "notes", "spent"]
MODULE = """
import os
import tensorflow as tf
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    lines = tf.lookup.TextFileInitializer(os.path.abspath("colours.txt"), tf.string, -2, tf.int64, -1)
    towns = tft.vocabulary(inputs["town"], top_k=3, vocab_filename="towns")
    return {
        "email": tft.hash_strings(inputs["email"], 1000),
        "phone": tft.hash_strings(tf.strings.as_string(inputs["phone"]), 1000),
        "town": tft.apply_vocabulary(inputs["town"], towns),
        "colour": tf.lookup.StaticHashTable(lines, -1).lookup(inputs["colour"]),
        "salary": tft.scale_to_z_score(inputs["salary"]),
        "by_shop": tft.scale_to_z_score_per_key(inputs["salary"], inputs["shop"]),  # which ONNX cannot compute
        "by_colour": tft.scale_to_z_score_per_key(inputs["salary"], inputs["colour"], key_vocabulary_filename="keys"),
        "email_id": tft.compute_and_apply_vocabulary(inputs["email"]),  # which the model does not read
        "by_email": tft.scale_to_z_score_per_key(inputs["salary"], inputs["email"]),  # which the model does not read
        "label": tft.compute_and_apply_vocabulary(inputs["label"]),
    }
"""
SCHEMA = "".join(
    f'feature {{ name: "{name}" type: {kind} presence {{ min_fraction: 1 }} shape {{ }} {domain} }}\n'
    for name, kind, domain in [
        ("email", "BYTES", 'string_domain { value: "planted-0@example.test" }'),
        ("phone", "INT", f"int_domain {{ min: {PHONES.min()} max: {PHONES.max()} }}"),
        ("salary", "FLOAT", 'annotation { comment: "planted-comment" }'),
        *((name, "BYTES", "") for name in ("town", "colour", "shop", "label")),
    ]
)


def export_sum(out, names, kind, path):
    """With a model that adds up these features."""
    if kind == "savedmodel":
        inputs = {name: given for name, given in out.keras_inputs().items() if name in names}
        add = tf.keras.layers.Lambda(total, output_shape=())
        out.export(tf.keras.Model(inputs, {"total": add(inputs)}), path)
        return
    types = {"float32": "float", "int64": "int64"}
    features = {name: out.features[name] for name in names}
    inputs = ", ".join(
        f"{types[of.dtype]}[{', '.join(['n', *map(str, of.shape)])}] {name}" for name, of in features.items()
    )
    text = f"sum ({inputs}) => (float[n] total) {{ total = Identity(salary) }}"
    out.export_onnx(path, onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'))


def total(features):
    rows = [tf.reshape(tf.cast(values, tf.float32), [tf.shape(values)[0], -1]) for values in features.values()]
    return tf.reduce_sum(tf.concat(rows, 1), 1)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    root = tmp_path_factory.mktemp("contents")
    with contextlib.chdir(tmp_path_factory.mktemp("planted-folder")):
        Path("planted-input.csv").write_text(ROWS.to_csv(index=False) + "planted-bad" + ",x" * 12 + "\n")
        Path("planted-shops.csv").write_text(f"shop,size,owner,pin\na,1,planted-ann,{PIN}\nb,2,planted-bo,{PIN}\n")
        Path("planted-colours.txt").write_text("red\ngreen\n")
        Path("planted-code.py").write_text("def halve(x):\n    return x / 2\n")
        ROWS[["shop", "at", "id"]].assign(amount=1.0).to_csv("planted-events.csv", index=False)
        ROWS[["shop", "at"]].assign(amount=1.0).to_csv(root / "events.csv", index=False)
        Path("planted-config.json").write_text(json.dumps(CONFIG))
        out = finished("--config=planted-config.json", output="planted-output")

        Path("colours.txt").write_text("red\ngreen\n")
        Path("planted-module.py").write_text(MODULE)
        Path("planted-schema.pbtxt").write_text(SCHEMA)
        flags = ["--module_file=planted-module.py", "--schema=planted-schema.pbtxt", "--label_columns=label"]
        coded = finished("--input=planted-input.csv", "--max_bad_rows=1", *flags, output="planted-coded")
        for kind in ("savedmodel", "onnx"):
            export_sum(out, USED, kind, root / f"config-{kind}")
        used = ["email", "phone", "town", "colour", "salary"]
        export_sum(coded, [*used, "by_shop", "by_colour"], "savedmodel", root / "module-savedmodel")
        export_sum(coded, used, "onnx", root / "module-onnx")
    (root / "events.json").write_text(json.dumps({"history": {"past": {"files": "events.csv"}}}))
    return root


def contents(export):
    """Each file's bytes, and what is packed inside it."""
    for file in (file for file in Path(export).rglob("*") if file.is_file()):
        content = file.read_bytes()
        without_checksums = re.sub(rb'"[0-9a-f]{64}"', b'""', content)  # Their digits may spell anything by chance.
        yield file, str(file.relative_to(export)).encode() + without_checksums
        if content.startswith(b"\x1f\x8b"):
            yield file, gzip.decompress(content)
        elif content.startswith(b"PAR1"):
            yield file, repr(pq.read_table(file).to_pydict()).encode()
        elif file.name == "manifest.json" and (schema := json.loads(content)["reading"]["schema"]):
            yield file, base64.b64decode(schema)


def spellings(number):
    """As text, as a double, as an int64, and as a protocol buffer's varint."""
    groups = [number >> shift & 127 for shift in range(0, number.bit_length(), 7)]
    varint = bytes([group | 128 for group in groups[:-1]] + groups[-1:])
    fixed = [str(number).encode(), struct.pack("<d", number), struct.pack("<q", number)]
    return [*fixed, varint] if len(varint) > 4 else fixed  # a shorter one would turn up by chance


def leaks(export, secrets):
    return [
        (file.name, content[max(content.index(secret) - 40, 0) :][:160])
        for file, content in contents(export)
        for secret in secrets
        if secret in content
    ]


@pytest.mark.parametrize("name", ["config-savedmodel", "config-onnx", "module-savedmodel", "module-onnx"])
def test_an_export_holds_nothing_that_was_planted(exports, name):
    paths = [tempfile.gettempdir() + "/", str(Path(tftflow.__file__).parent), "site-packages"]
    numbers = [spelling for number in NUMBERS for spelling in spellings(number)]
    assert leaks(exports / name, [b"planted", *map(str.encode, paths), *numbers]) == []
    assert leaks(exports / name, [b"town-1"]) and leaks(exports / name, [b"leaves"])  # its own tables


def scored(exports, name, rows):
    rows.to_csv("new.csv", index=False)
    flags = [f"--config={exports}/events.json"] if "config" in name else []
    return finished("--input=new.csv", f"--model={exports / name}", *flags)


@pytest.mark.parametrize("name", ["config-savedmodel", "module-onnx"])
def test_the_fitted_rows_show_no_drift(exports, name):
    manifest = scored(exports, name, ROWS).manifest
    columns = ["email", "phone", "town", "colour", "salary"]
    assert {column: manifest.drift[column].distribution for column in columns} == dict.fromkeys(columns, 0)
    assert max(drift.score for drift in manifest.drift.values()) == 0


@pytest.mark.parametrize("name", ["config-onnx", "module-savedmodel"])
def test_drift_of_a_column_without_values_shows_on_its_features(exports, name):
    changes = {
        "email": "bot@example.test",
        "phone": 5,
        "device": "new",
        "town": "elsewhere",
        "salary": 2 * ROWS["salary"],
    }
    out = scored(exports, name, ROWS.assign(**changes))
    drifted = {column for column, drift in out.manifest.drift.items() if drift.score > 0.25}
    assert drifted == changes.keys() - ({"device"} if "module" in name else set())
    assert "columns have drifted" in out.manifest.warnings[-1]
    assert not changes.keys() & out.features.keys()


def test_a_module_still_refuses_a_key_that_its_model_cannot_scale(exports, capsys):
    ROWS.assign(shop="c", colour="blue").to_csv("new.csv", index=False)
    error = error_of(capsys, "--input=new.csv", f"--model={exports}/module-savedmodel")
    assert "'shop' was never seen" in error and "'colour' was never seen" in error


def test_rows_without_a_dense_label_are_scored(exports):
    labels = ROWS["label"].mask(ROWS.index % 3 == 0).mask(ROWS.index == 1, "returns")
    out = scored(exports, "module-onnx", ROWS.assign(label=labels))
    written = out.to_pandas()["label"]
    assert written.isna().tolist() == (~labels.isin(["stays", "leaves"])).tolist()
    assert (written.dropna() == 0).tolist() == (labels[written.notna()] == ROWS["label"].mode()[0]).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("pinned", slow_except(JOBS, [job for job in JOBS if job.name == "module"]), ids=name_of)
def test_the_export_of_a_stored_fit_names_no_path_and_gives_what_the_fit_gave(pinned, tmp_path):
    job = unpacked(pinned.parents[1], tmp_path / "release") / pinned.name
    out = tftflow.load(job / "output")
    out.export(None, "export")
    fitted_in = Path(out.manifest.config["output"]["path"]).parents[2]
    assert leaks("export", [str(fitted_in).encode(), f"{tempfile.gettempdir()}/".encode()]) == []

    [source] = job.glob("next.*")
    flags = [f"--config={job / 'daily.yaml'}"] if (job / "daily.yaml").exists() else []
    finished(f"--input={source}", "--model=export", "--output_format=tfrecord", *flags)
    finished(f"--input={source}", f"--transform_fn={job / 'output'}", "--output_format=tfrecord", *flags, output="t")
    left_out = json.loads(Path("export/assets.extra/tftflow/export.json").read_text())["left_out"]
    assert left_out == (["places.tax"] if name_of(pinned) == "v0_2_0-sql" else [])  # kept, but read by no feature
    assert_same(observing.written(Path("o")), observing.written(Path("t")), apart_from=left_out)


HISTORY = {
    "input": {"files": "a.csv"},
    "other_columns": "drop",
    "lookups": {"L": {"files": "L.csv", "on": "k"}},
    "history": {"h": {"by": "k", "time": "t", "order_by": "rank"}},
    "features": {
        "f": {"from": "h.x", "steps": [{"window": {"within": "1h", "statistic": "sum"}}]},
        "long": {"from": "h.x", "steps": [{"window": {"within": "720h", "statistic": "mean"}}, "keep_missing"]},
        "g": {"from": "h.L.hidden", "steps": [{"window": {"within": "1h", "statistic": "distinct"}}]},
        "m": {"from": "h.mail", "steps": [{"window": {"within": "1h", "statistic": "distinct"}}]},
        "latest": {"from": "h.x", "steps": [{"window": {"last": 1, "statistic": "sum"}}]},
        "mailed": {"from": "h.mail", "steps": [{"window": {"last": 1, "statistic": "count"}}]},
    },
}
EVENTS = pd.DataFrame(
    {
        "k": "p",
        "t": 1_709_283_600 + np.array([0, 0, 5, 9]),
        "x": [1.0, 2, 4, 8],
        "rank": [2, 1, 3, 4],
        "mail": [*"abcd"],
    }
)


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("windows")):
        EVENTS.to_csv("a.csv", index=False)
        Path("L.csv").write_text("k,hidden\np,planted-1\nq,planted-2\n")
        Path("job.json").write_text(json.dumps(HISTORY))
        return finished("--config=job.json")


@pytest.mark.parametrize("kind", ["savedmodel", "onnx"])
def test_an_export_holds_and_asks_for_only_the_windows_that_its_model_reads(windows, kind):
    export_doubling(windows, "f", kind, "export")
    assert leaks("export", [b"planted", b"h.mail", b"h_mail", b"hidden", b"720h"]) == []
    manifest = tftflow.load("export/assets.extra/tftflow").manifest
    history = manifest.history["h"]
    assert (history.columns, history.within, history.last) == (["t", "x"], 3600, None)
    assert manifest.input_names == {"t": "t", "h.t": "h_t", "h.x": "h_x"}
    if kind == "savedmodel":
        assert tf.saved_model.load("export").signatures["serving_raw"].structured_input_signature[1].keys() == {
            "t",
            "h_t",
            "h_x",
        }
    EVENTS[["k", "t", "x"]].to_csv("b.csv", index=False)
    assert finished("--input=b.csv", "--model=export").to_pandas()["twice"].tolist() == [0, 0, 6, 14]


def test_a_window_keeps_the_columns_that_order_its_simultaneous_events(windows):
    export_doubling(windows, "latest", "onnx", "export")
    EVENTS.drop(columns="mail").to_csv("b.csv", index=False)
    # Of the first two events, the one with the higher rank is the later.
    assert finished("--input=b.csv", "--model=export").to_pandas()["twice"].tolist() == [0, 0, 2, 8]
    assert windows.to_pandas()["latest"].tolist() == [0, 0, 1, 4]
