"""The outputs of the jobs of unusual shape, against DuckDB and pandas on the same files."""

from __future__ import annotations

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import tftflow
from benchmarks.outputs import TOLERANCE, Verdict


def check(output: Path, source: Path, config: Path | None) -> Verdict:
    """Floats are z-scores, means by shop, or bools with their mean in each gap. Text has ids that lead back to it."""
    out = tftflow.load(output)
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    texts = {name: str for name, one in out.features.items() if one.vocabulary or one.role == "keep"}
    raw, found = pd.concat((pd.read_csv(file, dtype=texts) for file in files), ignore_index=True), out.to_pandas()
    if config and config.suffix == ".json":
        columns = ", ".join(f"{text} AS {name}" for name, text in json.loads(config.read_bytes())["columns"].items())
        raw = duckdb.from_df(raw).select(f"*, {columns}").df()
    if len(found) != len(raw):
        return Verdict(False, f"{len(found):,} rows against {len(raw):,}")
    for name, feature in out.features.items():
        if [entry["step"] for entry in feature.steps] == ["fill"]:
            flags = raw[name].astype("Float64")
            is_same = np.allclose(found[name], flags.fillna(flags.mean()).to_numpy(float), TOLERANCE)
        elif feature.dtype == "float32":
            own = raw.price.groupby(raw.shop).transform("mean") if name == "usual" else raw[name].astype(float)
            expected = own if name == "usual" else ((own - own.mean()) / own.std(ddof=0)).fillna(0)
            is_same = np.allclose(found[name], expected, TOLERANCE, 10 * TOLERANCE)
        elif feature.vocabulary:
            tokens = pd.Series(out.inverse(name, found[name]))
            is_same = bool((tokens.isna() | (tokens == raw[name])).all() and tokens.notna().any())
        else:
            is_same = found[name].tolist() == raw[name].astype(object).fillna(0).tolist()
        if not is_same:
            return Verdict(False, f"{name} differs")
    return Verdict(True, f"{len(out.features):,} columns of {len(raw):,} rows agree")
