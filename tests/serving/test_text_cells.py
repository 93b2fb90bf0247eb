"""serving_text and out.transform give a cell one reading, or both refuse it."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tftflow
from serving_support import echo
from support import run_job

pytestmark = pytest.mark.job

FITTED = {
    "n": ["1", "2"],
    "x": ["1.5", "2.5"],
    "grouped": ["1.234,5", "2,5"],
    "comma": ["1,5", "2,5"],
    "iso": ["2024-01-31T09:30:00", "2024-02-01T00:00:00"],
    "epoch": ["1706693400", "1706693401"],
    "compact": ["202401310930", "202402010000"],
    "local": ["31/01/2024 9:30 PM", "13 Feb 2024"],
    "fine": ["2024-01-31 09:30:00.25", "2024-02-01 00:00:00.5"],
    "whole": ["2024-01-31 09:30:00", "2024-02-01 00:00:00"],
}
NUMBERS = [
    *(
        "0",
        "-0",
        "+7",
        " 7 ",
        "7.0",
        "7.5",
        "1e3",
        "1.5e1",
        "15e-1",
        "0.1e-400",
        "1e39",
        "1e400",
        ".5",
        "5.",
        "0x1f",
        "1_0",
    ),
    *(
        "9223372036854775807",
        "9223372036854775808",
        "-9223372036854775808",
        "9007199254740993.0",
        "9.007199254740993e15",
    ),
    *(
        "7.00000000000000000001",
        "0." + "3" * 40,
        "0" * 30 + "12",
        "1,5",
        "1.125",
        "1,125",
        "1.234,5",
        "1 234",
        "−3",
        "NA",
        "inf",
        "",
    ),
]
TIMES = [
    *(
        "0",
        "-1",
        "20240131",
        "202401310930",
        "1706693400",
        "1706693400.5",
        "1706693400000",
        "1.7066934e9",
        "9223372036854775807",
    ),
    *(
        "2024-01-31",
        "2024-1-3 9:05",
        "2024-01-31t09:30:00z",
        "2024-01-31T09:30:00.123456789+01:00",
        "2024-02-30",
        "2024-01-31 24:00",
    ),
    *(
        "9999-12-31 23:59:59.999999",
        "1600-01-01",
        "01/02/2024 12:05 am",
        "1 Sept 2024",
        "2024-01-31 09:30:00 UTC",
        "NaT",
        "",
    ),
]
KNOWN = {
    ("n", "9223372036854775807"): 2**63 - 1,
    ("n", "-9223372036854775808"): -(2**63),
    ("n", "9.007199254740993e15"): 9007199254740993,
    ("n", "7.00000000000000000001"): "refused",
    ("grouped", "1.125"): 1125,
    ("comma", "1.125"): "refused",
    ("comma", "7.5"): 7.5,
    ("iso", "0"): "refused",
    ("iso", "202401310930"): "refused",
    ("iso", "1706693400"): 1706693400,
    ("epoch", "0"): 0,
    ("compact", "202401310930"): 1706693400,
    ("local", "01/02/2024 12:05 am"): 1706745900,
    ("fine", "2024-01-31T09:30:00.123456789+01:00"): 1706689800123456,
    ("fine", "9999-12-31 23:59:59.999999"): 253402300799999999,
    ("whole", "1706693400.5"): "refused",
}


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    (folder / "in.csv").write_text("\n".join(";".join(row) for row in [FITTED, *zip(*FITTED.values(), strict=True)]))
    formats = ["%Y%m%d%H%M", "%d/%m/%Y", "%d %b %Y"]
    config = {
        "input": {"files": "in.csv", "types": {"n": "int", "epoch": "timestamp", "compact": "timestamp"}},
        "columns": {f"{name}_": f"UNIX_MICROS({name})" for name in ("fine", "whole")},
        "features": {name: {"from": name + "_" * (name in ("fine", "whole")), "steps": []} for name in FITTED},
        "other_columns": "drop",
    }
    outputs = {}
    for name, csv, drop in [
        ("plain", {}, ["compact"]),
        ("given", {"timestamp_formats": formats[:1]}, ["epoch", "local"]),
    ]:
        features = {key: one for key, one in config["features"].items() if key not in drop}
        (folder / "job.json").write_text(
            json.dumps(config | {"input": config["input"] | {"csv": csv}, "features": features})
        )
        assert run_job(f"--config={folder}/job.json", f"--output={folder / name}") == 0
        out = tftflow.load(folder / name)
        out.export(echo, folder / f"{name}-served")
        served = tf.saved_model.load(str(folder / f"{name}-served"))
        outputs = dict.fromkeys(features, (out, served)) | outputs
    return outputs


@pytest.mark.parametrize("name", FITTED)
def test_one_reading_of_each_cell(readers, name):
    out, served = readers[name]

    def reading(call, cell):
        try:
            return np.array(call({key: FITTED[key][0] for key in out.features} | {name: cell})[name]).item()
        except (tftflow.TftflowError, tf.errors.InvalidArgumentError):
            return "refused"

    def serve(row):
        return served.signatures["serving_text"](**{key: tf.constant([cell]) for key, cell in row.items()})

    for cell in NUMBERS if name in ("n", "x", "grouped", "comma") else TIMES:
        found = reading(lambda row: out.transform([row]), cell)
        assert found == reading(serve, cell) == KNOWN.get((name, cell), found), cell
