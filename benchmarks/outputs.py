"""Whether two click jobs wrote the same thing. Outputs are read with stock TensorFlow and Arrow, never with tftflow."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from benchmarks.datasets import NUMBERS, TOKENS

TOLERANCE = 1e-4
_WHOLE = ["label", *TOKENS]


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str


def data_files(output: Path) -> list[Path]:
    return sorted(path for path in (output / "transformed_examples").rglob("*") if path.is_file())


def manifest(output: Path) -> Any:
    return json.loads((output / "manifest.json").read_bytes())


def rows_written(output: Path) -> int:
    return int(manifest(output)["rows"]["written"])


def count_rows(output: Path) -> int:
    """In the files themselves, whatever a manifest says."""
    files = data_files(output)
    if files[0].suffix == ".parquet":
        return sum(parquet.read_metadata(file).num_rows for file in files)

    import tensorflow as tf

    return sum(len(batch) for batch in tf.data.TFRecordDataset([str(file) for file in files], "GZIP").batch(20_000))


def own_timing(output: Path) -> tuple[float, int]:
    """The seconds and the rows that a probe has noted."""
    seconds, rows = (output / "seconds").read_text().split()
    return float(seconds), int(rows)


def read_vocabulary(output: Path, name: str) -> list[bytes]:
    """MLTransform puts a prefix before the column's name."""
    paths = [path for path in output.glob("**/assets/*") if path.name in (name, f"vocabulary_{name}")]
    final = [path for path in paths if path.parent.parent.name == "transform_fn"] or paths
    return final[0].read_bytes().splitlines()


def compare_outputs(ours: Path, theirs: Path) -> Verdict:
    different = [name for name in TOKENS if read_vocabulary(ours, name) != read_vocabulary(theirs, name)]
    if different:
        return Verdict(passed=False, detail=f"the vocabularies of {', '.join(different)} differ")
    values = compare_columns(_read_columns(ours), _read_columns(theirs))
    return Verdict(values.passed, f"{len(TOKENS)} equal vocabularies; {values.detail}")


def compare_fits(ours: Path, theirs: Path) -> Verdict:
    """Of two of tftflow's own outputs."""
    same = all(read_vocabulary(ours, name) == read_vocabulary(theirs, name) for name in TOKENS)
    moments = [
        [[manifest(side)["fitted"][name][-1][key] for key in ("mean", "std")] for name in NUMBERS]
        for side in (ours, theirs)
    ]
    gap = float(np.max(np.abs(np.subtract(*moments))))
    return Verdict(same and gap < 1e-9, f"{'equal' if same else 'different'} vocabularies; moments within {gap:.1e}")


def compare_columns(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Verdict:
    """Whole rows are matched, in any order: ids must be equal, and floats within the tolerance."""
    rows, their_rows = len(ours["label"]), len(theirs["label"])
    if rows != their_rows or not rows:
        return Verdict(passed=False, detail=f"{rows:,} rows against {their_rows:,}")
    ours, theirs = _sorted(ours), _sorted(theirs)
    if not all(np.array_equal(ours[name], theirs[name]) for name in _WHOLE):
        return Verdict(passed=False, detail="the rows' labels or ids differ")
    gap = float(np.max([np.abs(ours[name] - theirs[name]).max() for name in NUMBERS]))  # np.max keeps a NaN
    return Verdict(gap <= TOLERANCE, f"{rows:,} rows with equal ids, floats within {gap:.1e}")


def _sorted(columns: Mapping[str, Any]) -> dict[str, Any]:
    order = np.lexsort([columns[name] for name in (*NUMBERS, *_WHOLE)])  # the last key leads, so ids before floats
    return {name: values[order] for name, values in columns.items()}


def _read_columns(output: Path) -> dict[str, Any]:
    files = data_files(output)
    if files[0].suffix == ".parquet":
        table = parquet.read_table(files)
        return {name: table[name].to_numpy() for name in table.column_names}

    import tensorflow as tf

    spec = {name: tf.io.FixedLenFeature([], tf.float32 if name in NUMBERS else tf.int64) for name in _WHOLE + NUMBERS}
    records = tf.data.TFRecordDataset([str(file) for file in files], "GZIP").batch(20_000)
    batches = [tf.io.parse_example(batch, spec) for batch in records]
    return {name: np.concatenate([batch[name].numpy() for batch in batches]) for name in spec}
