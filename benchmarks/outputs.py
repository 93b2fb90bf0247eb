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
        return Verdict(False, f"the vocabularies of {', '.join(different)} differ")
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
    """Whole rows are matched, in any order: ids must be equal, and floats within the tolerance.

    Stock TFT on Beam's local worker processes can lose rows of a large input. Then each row that it did write must
    match one of ours, and the verdict says how many that is.
    """
    rows, their_rows = len(ours["label"]), len(theirs["label"])
    if rows < their_rows or not their_rows:
        return Verdict(False, f"{rows:,} rows against {their_rows:,}")
    ours, theirs = (_sorted(ours), _sorted(theirs)) if rows == their_rows else (_matching(ours, theirs), theirs)
    if not all(np.array_equal(ours[name], theirs[name]) for name in _WHOLE):
        return Verdict(False, "the rows' labels or ids differ")
    gap = float(np.max([np.abs(ours[name] - theirs[name]).max() for name in NUMBERS]))  # np.max keeps a NaN
    lost = f"; the reference lost the other {rows - their_rows:,}" if rows > their_rows else ""
    return Verdict(gap <= TOLERANCE, f"{their_rows:,} rows with equal ids, floats within {gap:.1e}{lost}")


def _matching(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """For each of their rows, ours with the same 27 ids, which no two click rows share."""
    factors = np.random.default_rng(0).integers(2**63, size=len(_WHOLE))
    our_keys, their_keys = (np.stack([side[name] for name in _WHOLE], axis=1) @ factors for side in (ours, theirs))
    order = np.argsort(our_keys)
    places = order[np.searchsorted(our_keys, their_keys, sorter=order).clip(max=len(order) - 1)]
    return {name: values[places] for name, values in ours.items()}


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
