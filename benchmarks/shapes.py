"""The outputs of the jobs of unusual shape, against DuckDB and pandas on the same files."""

from __future__ import annotations

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import tftflow
from benchmarks.outputs import TOLERANCE, Verdict
from tftflow.serving.output import Output


def check(output: Path, source: Path, config: Path | None) -> Verdict:
    """Floats are z-scores, means by shop, or bools with their mean in each gap. Text has ids that lead back to it."""
    out = tftflow.load(output)
    raw = _raw_rows(out, source, config)
    written = out.to_pandas()
    if len(written) != len(raw):
        return Verdict(passed=False, detail=f"{len(written):,} rows against {len(raw):,}")
    for name in out.features:
        if not _agrees(out, name, written[name], raw):
            return Verdict(passed=False, detail=f"{name} differs")
    return Verdict(passed=True, detail=f"{len(out.features):,} columns of {len(raw):,} rows agree")


def _raw_rows(out: Output, source: Path, config: Path | None) -> pd.DataFrame:
    """Reads the input with pandas, and adds the config's computed columns with DuckDB."""
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    texts = {name: str for name, feature in out.features.items() if feature.vocabulary or feature.role == "keep"}
    raw = pd.concat((pd.read_csv(file, dtype=texts) for file in files), ignore_index=True)
    if config and config.suffix == ".json":
        columns = ", ".join(f"{text} AS {name}" for name, text in json.loads(config.read_bytes())["columns"].items())
        return duckdb.from_df(raw).select(f"*, {columns}").df()
    return raw


def _agrees(out: Output, name: str, written: pd.Series, raw: pd.DataFrame) -> bool:
    feature = out.features[name]
    if [entry["step"] for entry in feature.steps] == ["fill"]:
        flags = raw[name].astype("Float64")
        return np.allclose(written, flags.fillna(flags.mean()).to_numpy(float), TOLERANCE)
    if name == "usual":
        return np.allclose(written, raw.price.groupby(raw.shop).transform("mean"), TOLERANCE, 10 * TOLERANCE)
    if feature.dtype == "float32":
        numbers = raw[name].astype(float)
        z_scores = (numbers - numbers.mean()) / numbers.std(ddof=0)
        return np.allclose(written, z_scores.fillna(0), TOLERANCE, 10 * TOLERANCE)
    if feature.vocabulary:
        tokens = pd.Series(out.inverse(name, written))
        return bool((tokens.isna() | (tokens == raw[name])).all() and tokens.notna().any())
    return written.tolist() == raw[name].astype(object).fillna(0).tolist()
