"""How a job's time grows with the rows of one key whose events become known up to two weeks late.

Usage: python -m benchmarks.late_events

All jobs run in this process. Start-up is taken to be the time of a job on 100 rows, and is subtracted.
"""

from __future__ import annotations

import contextlib
import io
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tftflow
from tftflow.cli.main import main as command

DAY, ROUNDS = 86_400, 3
START_UP, SMALL, LARGE = 100, 100_000, 1_000_000
WINDOWS = {
    "mean": {"within": "30d", "statistic": "mean"},
    "most": {"within": "30d", "statistic": "max"},
    "kinds": {"within": "30d", "statistic": "distinct"},
    "recent": {"last": 5, "statistic": "sum"},
}
CONFIG = {
    "history": {"shop": {"by": "shop", "time": "at", "known_at": "known", "order_by": "id"}},
    "features": {
        name: {"from": "shop.amount", "steps": [{"window": window}, "keep_missing"]} for name, window in WINDOWS.items()
    },
    "keep": ["id"],
    "other_columns": "drop",
    "output": {"format": "parquet", "overwrite": True},
}


def events(rows: int) -> pd.DataFrame:
    draw = np.random.default_rng(0)
    times = 1_704_067_200 + draw.integers(60 * DAY, size=rows)
    known, amounts = times + draw.integers(14 * DAY, size=rows), draw.lognormal(3, 1, rows).round(2)
    return pd.DataFrame({"id": np.arange(rows), "shop": 0, "at": times, "known": known, "amount": amounts})


def timed_job(folder: Path, rows: int) -> float:
    flags = [f"--config={folder}/job.json", f"--input={folder}/{rows}.parquet", f"--output={folder}/out-{rows}"]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        if command(["run", *flags]):
            raise RuntimeError(errors.getvalue())
    return time.perf_counter() - start


def compare_with_pandas(folder: Path, rows: int) -> None:
    given = events(rows).sort_values(["at", "known", "id"])
    written = tftflow.load(folder / f"out-{rows}").to_pandas().set_index("id")
    for row in given[rows // 2 :].sample(20, random_state=0).itertuples():
        known = given[given["known"] < row.at]
        month = known["amount"][known["at"] >= row.at - 30 * DAY]
        expected = [month.mean(), month.max(), month.nunique(), known["amount"][-5:].sum()]
        np.testing.assert_allclose(written.loc[row.id, list(WINDOWS)], expected, rtol=1e-6)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(CONFIG))
        seconds: dict[int, list[float]] = {rows: [] for rows in (START_UP, SMALL, LARGE)}
        for rows in seconds:
            events(rows).to_parquet(folder / f"{rows}.parquet")
        timed_job(folder, START_UP)  # The first job also imports TensorFlow and Beam.
        for _ in range(ROUNDS):
            for rows, times in seconds.items():
                times.append(timed_job(folder, rows))
        compare_with_pandas(folder, LARGE)
    for rows, times in seconds.items():
        print(f"{rows:>9,} rows: {statistics.median(times):5.2f} s ({min(times):.2f} to {max(times):.2f})")
    start_up, small, large = map(statistics.median, seconds.values())
    print(f"Ten times the rows take {(large - start_up) / (small - start_up):.1f} times as long. The values agree.")


if __name__ == "__main__":
    main()
