"""Runs a job at each stated limit, and one just past it. Usage: python -m benchmarks.limits [NAME...]

The first must finish, and the second be refused without a traceback, both within the cap. Otherwise it exits with 1.
"""

from __future__ import annotations

import datetime
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.processes import Cap, available_cores, measure

CAP = Cap(resident_bytes=4e9, seconds=600)
MIB = 1 << 20

Config = dict[str, Any]
Maker = Callable[[Path, int], Config | str]  # writes a job's files, so far past the limit, and gives its config
LIMITS: dict[str, Maker] = {}


def limit(make: Maker) -> Maker:
    LIMITS[make.__name__] = make
    return make


def _csv(folder: Path, text: str = "x,k\n1,a\n2,b\n4,a\n", **config: Any) -> Config:
    (folder / "in.csv").write_text(text)
    return {"input": {"files": "in.csv"}, **config}


def _table(folder: Path, columns: dict[str, Any], **config: Any) -> Config:
    pq.write_table(pa.table(columns), folder / "in.parquet")
    return {"input": {"files": "in.parquet"}, **config}


def _steps(*steps: Any, source: str = "x") -> Config:
    return {"other_columns": "drop", "features": {"y": {"from": source, "steps": steps}}}


def _tokens(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("user-", pa.array(numbers).cast(pa.string()), "")


@limit
def row_bytes(folder: Path, past: int) -> Config:
    return _csv(
        folder, f"x,k\n1,a\n2,{'b' * (128 * MIB - 3 + past * 8 * MIB)}\n", **_steps({"hash_strings": 9}, source="k")
    )


@limit
def json_document(folder: Path, past: int) -> Config:
    row = json.dumps({"x": 1.5, "k": "a" * 100}) + ","
    text = "[" + row * (256 * MIB // len(row) - 1) + '{"x": 2}'
    (folder / "in.json").write_text(text.ljust(256 * MIB - 1 + past) + "]")
    return {"input": {"files": "in.json"}}


@limit
def columns(folder: Path, past: int) -> Config:
    names = [f"c{number}" for number in range(20_000 + past)]
    lines = [",".join(names), *(",".join([str(row)] * len(names)) for row in (3, 5, 4))]
    return _csv(folder, "\n".join(lines), other_columns="keep", features={"y": {"from": "c0", "steps": []}})


@limit
def list_levels(folder: Path, past: int) -> Config:
    return _table(folder, {"x": [1, 2], "lists": [[[[1]]], [[[2]]]] if past else [[[1]], [[2, 3]]]})


def _joined(folder: Path, keys: Any, column: str) -> Config:
    """The column is both kept and a feature, so that the last pass holds the table twice."""
    features = {"y": {"from": column, "steps": ["is_missing"]}}
    return _table(
        folder, {"k": keys}, lookups={"t": {"files": "t.parquet", "on": "k"}}, keep=[column], features=features
    )


@limit
def lookup_rows(folder: Path, past: int) -> Config:
    numbers = np.arange(10_000_000 + past)
    pq.write_table(pa.table({"k": _tokens(numbers), "a": numbers / 8, "b": numbers % 97}), folder / "t.parquet")
    return _joined(folder, _tokens(numbers[::1000]), "t.a")


def _wide_lookup(folder: Path, rows: int, width: int) -> Config:
    text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["w" * width])
    pq.write_table(pa.table({"k": np.arange(rows), "text": text}), folder / "t.parquet", store_schema=False)
    return _joined(folder, np.arange(1000), "t.text")


@limit
def lookup_bytes(folder: Path, past: int) -> Config:
    """Past it is a table of 2.4 GB, which as Parquet is a few megabytes."""
    return _wide_lookup(folder, 120_000, 20_000) if past else _wide_lookup(folder, 512 * MIB // 1017, 1000)


@limit
def lookup_rows_and_bytes(folder: Path, past: int) -> Config:
    return _wide_lookup(folder, 10_000_000, 37 + past)


@limit
def target_encode_figures(folder: Path, past: int) -> Config:
    rows = np.arange(20_000 + past)
    steps = _steps({"target_encode": {"label": "kind"}}, source="k")
    return _table(folder, {"k": _tokens(rows), "kind": _tokens(rows % 1000)}, label_columns=["kind"], **steps)


@limit
def target_encode_classes(folder: Path, past: int) -> Config:
    rows, steps = np.arange(5000), _steps({"target_encode": {"label": "kind"}}, source="k")
    return _table(folder, {"k": rows % 7, "kind": _tokens(rows % (1000 + past))}, label_columns=["kind"], **steps)


@limit
def count_encode(folder: Path, past: int) -> Config:
    return _table(folder, {"x": _tokens(np.arange(1_000_000 + past))}, **_steps("count_encode"))


@limit
def one_hot(folder: Path, past: int) -> Config:
    return _table(folder, {"x": np.arange(5000)}, **_steps({"one_hot": 20_000 + past}))


@limit
def row_values(folder: Path, past: int) -> Config:
    return _table(folder, {"x": [[1], [2, 3], [4]]}, **_steps({"pad": {"length": 10_000_000 + past, "value": 0}}))


@limit
def tfidf_ids(folder: Path, past: int) -> Config:
    return _csv(folder, **_steps("split", {"hash_strings": 10_000_000 + past}, "tfidf", source="k"))


@limit
def buckets(folder: Path, past: int) -> Config:
    return _table(folder, {"x": np.arange(2_000_000) / 3}, **_steps({"bucketize": 1_000_000 + past}))


@limit
def ngram_length(folder: Path, past: int) -> Config:
    steps = _steps("split", {"ngrams": {"ngram_range": [1, 100 + past]}}, {"hash_strings": 99})
    return _table(folder, {"x": [" ".join(map(str, range(200)))] * 100}, **steps)


@limit
def sql_characters(folder: Path, past: int) -> Config:
    text = f"x IN ({', '.join(map(str, range(15_000)))}"
    return _csv(folder, columns={"y": text.ljust(99_999 + past) + ")"})


@limit
def sql_levels(folder: Path, past: int) -> Config:
    return _csv(folder, columns={"y": " + ".join(["x"] * (100 + past))})


@limit
def days(folder: Path, past: int) -> Config:
    today = datetime.datetime.now(datetime.UTC).date()
    for back in range(0, 3660, 10):
        (folder / f"{today - datetime.timedelta(back)}.csv").write_text(f"x\n{back}\n")
    return {"input": {"files": f"{{date-{3659 + past}..date}}.csv"}}


def _module(folder: Path, size: int = 0, **custom_config: Any) -> Config:
    code = "def preprocessing_fn(inputs, custom_config):\n    return {'y': inputs['x'] + 1}\n#"
    (folder / "module.py").write_text(code.ljust(size, "-"))
    return _csv(folder, preprocessing={"module_file": "module.py", "custom_config": custom_config})


@limit
def module_bytes(folder: Path, past: int) -> Config:
    return _module(folder, 8 * MIB + past)


@limit
def config_bytes(folder: Path, past: int) -> str:
    return (json.dumps(_csv(folder)) + "\n#").ljust(4 * MIB + past, "-")


@limit
def config_entries(folder: Path, past: int) -> Config:
    return _module(folder, numbers=[0] * (499_980 + 20 * past))


@limit
def config_nesting(folder: Path, past: int) -> Config:
    return _module(folder, lists=json.loads("[" * (48 + past) + "]" * (48 + past)))


@limit
def path_folders(folder: Path, past: int) -> Config:
    depth = 201 + past - len(folder.parts)
    return _csv(folder, output={"path": "/".join(["o"] * depth)})


def run(name: str, past: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="tftflow-limits-") as place:
        folder = Path(place)
        config = LIMITS[name](folder, past)
        (folder / "job.yaml").write_text(config if isinstance(config, str) else json.dumps(config))
        output = [] if "output" in config else [f"--output={folder / 'out'}"]
        command = [str(Path(sys.executable).with_name("tftflow")), "run", f"--config={folder / 'job.yaml'}", *output]
        usage = measure(command, folder / "log", available_cores(), {}, CAP)
        log = (folder / "log").read_text(errors="replace")
    is_right = usage.status in ((1, 2) if past else (0,)) and "Traceback" not in log
    print(
        f"{name:24} {'past' if past else 'at':5} status {usage.status:3} {usage.seconds:6.1f} s "
        f"{usage.peak_bytes / 1e9:5.2f} GB {'' if is_right else 'WRONG'}"
    )
    if past or not is_right:
        print(f"    {log[log.rfind('Error:') :].strip()[:300] if 'Error:' in log else log[-300:]}", flush=True)
    return is_right


def main(names: list[str]) -> int:
    results = [run(name, past) for name in names or LIMITS for past in (0, 1)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
