"""The input of examples/flights at several sizes, and the checks of its output."""

from __future__ import annotations

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import cached
from benchmarks.outputs import TOLERANCE, Verdict

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "flights"
ROWS = 336_776

# The others depend on TFT's own rule for quantiles, and on its hash.
_IDS = ("late", "origin", "dest")
_FLOATS = ("seats", "visibility", "route_risk", "usual_distance", "departs", "sample_weight")


def job_folder(data: Path, rows: int, copies: int = 1, planes: int = 0) -> Path:
    """The job beside its files: so many copies of so many flights, and made-up planes to fill the table."""

    def write(folder: Path) -> None:
        runpy.run_path(str(EXAMPLE / "make_data.py"))["main"](folder, rows)
        for path in list(folder.glob("flights/*.csv")):
            for copy in range(1, copies):
                shutil.copy(path, path.with_stem(f"{path.stem}-{copy}"))
        real = pd.read_csv(folder / "planes.csv", dtype=str)
        extra = real.sample(max(planes - len(real), 0), replace=True, random_state=0)
        extra["tailnum"] = [f"X{number:06}" for number in range(len(extra))]
        pd.concat([real, extra]).to_csv(folder / "planes.csv", index=False)

    folder = cached(data / f"flights-{rows}-{copies}-{planes}", write)
    for name in ("job.yaml", "steps.py"):
        shutil.copy(EXAMPLE / name, folder)
    return folder


def check_counts(rows: int, planes: int, output: Path) -> Verdict:
    manifest = json.loads((output / "manifest.json").read_bytes())
    counts, keys = manifest["rows"], manifest["lookups"]["planes"]["rows"]
    detail = f"{counts['read']:,} of {rows:,} rows read, {counts['written']:,} written; {keys:,} planes"
    return Verdict(counts["read"] == rows and counts["written"] > 0 and keys >= planes, detail)


def compare_outputs(ours: Path, theirs: Path) -> Verdict:
    """Both are shuffled, so each column of the eval split is sorted. Training rows differ in sample and folds."""
    import tensorflow as tf

    split = "transformed_examples/Split-eval"
    expected = pd.read_parquet(theirs / split)
    spec = {name: tf.io.FixedLenFeature([], tf.int64 if name in _IDS else tf.float32) for name in _IDS + _FLOATS}
    records = tf.data.TFRecordDataset([str(file) for file in (ours / split).iterdir()], "GZIP")
    batches = records.batch(20_000).map(lambda batch: tf.io.parse_example(batch, spec))
    written = pd.concat(map(pd.DataFrame, batches.as_numpy_iterator()))
    if len(written) != len(expected):
        return Verdict(passed=False, detail=f"{len(written):,} eval rows against {len(expected):,}")
    gap = float(np.max([np.abs(np.sort(written[name]) - np.sort(expected[name])).max() for name in spec]))
    return Verdict(gap <= TOLERANCE, f"{len(written):,} eval rows; {len(spec)} sorted columns within {gap:.1e}")
