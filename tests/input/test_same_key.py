"""`dedup`, `splits.last` and `weight`."""

import itertools
import random
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jobs import error_of, finished, job
from tftflow.input.cross_row import LATE_SPLIT, REPEATS, ROW
from tftflow.input.same_key import late_rows, without_repeats

pytestmark = pytest.mark.usefixtures("own_folder")


def in_pieces(columns, draw):
    rows = len(next(iter(columns.values())))
    batch = pa.record_batch(columns | {ROW: range(rows)}).take(draw.sample(range(rows), rows))
    return [batch[start : start + 25] for start in range(0, rows, 25)]


@pytest.mark.parametrize("seed", range(3))
def test_the_first_of_equal_rows_stays(seed):
    draw = random.Random(seed)
    keys = {"a": draw.choices([0.0, -0.0, 1.5, 2**53, None], k=100), "b": draw.choices([b"x", b"y", None], k=100)}
    found = list(without_repeats(in_pieces(keys, draw), ["a", "b"]))
    frame = pd.DataFrame(keys)
    repeats = frame.duplicated() & frame.notna().all(axis=1)
    for is_repeat in (False, True):
        rows = [row for one in found if (REPEATS in one.schema.names) == is_repeat for row in one[ROW].to_pylist()]
        assert sorted(rows) == frame.index[repeats == is_repeat].tolist()


@pytest.mark.parametrize("counts", [(1,), (1, 1), (2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_each_keys_last_rows_with_their_ties(seed, counts):
    draw, expected, by_key = random.Random(seed), {}, defaultdict(lambda: defaultdict(list))
    keys, times = draw.choices(range(20), range(1, 21), k=150), draw.choices(range(12), k=150)
    for row, (key, time) in enumerate(zip(keys, times, strict=True)):
        by_key[key][time].append(row)
    for by_time in by_key.values():
        free = [by_time[time] for time in sorted(by_time)[1:]]
        for split, count in reversed(list(enumerate(counts, 1))):
            while free and count > 0:
                count -= len(free[-1])
                expected |= dict.fromkeys(free.pop(), split)
    found = late_rows(in_pieces({"k": keys, "t": times}, draw), ["k"], "t", counts)
    assert dict(zip(found[ROW].to_pylist(), found[LATE_SPLIT].to_pylist(), strict=True)) == expected


ROWS = "id,user,day,y,w\n" + "".join(
    f"{number},{user},2024-01-0{day},{'ab'[number % 4 == 0]},{number / 2}\n"
    for number, (user, day) in enumerate([*itertools.product("uv", range(1, 6)), ("w", 1), ("v", 5)])
)
SPLITS = {"by": "user", "time": "day", "last": {"eval": 1, "test": 1}}


@pytest.mark.job
@pytest.mark.parametrize("module", [None, "return {'y': inputs['y']}"], ids=["config", "module"])
def test_a_job_with_all_three(module):
    config = {"dedup": "id", "splits": SPLITS, "filter": ["id != 4"], "keep": ["id"], "label_columns": ["y"]}
    out = finished(job(ROWS + "1,u,2024-02-01,b,1\n", module, weight="balanced", **config))
    found = {name: out.to_pandas(name) for name in out.splits}
    assert {name: rows.id.tolist() for name, rows in found.items()} == {
        "train": [0, 1, 5, 6, 7, 10],
        "eval": [2, 8],
        "test": [3, 9, 11],
    }
    assert out.manifest.rows.filtered == 2
    np.testing.assert_allclose(found["train"].weight, [6 / (2 * 1), *[6 / (2 * 5)] * 5])
    np.testing.assert_allclose(found["eval"].weight, [0.6, 3])
    assert len(next(iter(out.dataset()))) == 3
    again = finished("--transform_fn=o", "--input=in", output="again")
    assert again.to_pandas().id.tolist() == list(range(12))


@pytest.mark.job
def test_a_column_of_weights_multiplies_the_samples(capsys):
    sample = {"fraction": 0.5, "where": "y = 'a'", "weight": "importance"}
    found = finished(job(ROWS, weight="w", sample=sample, keep=["id"])).to_pandas()
    assert found.importance.tolist() == [n / 2 * (1 if n % 4 == 0 else 2) for n in found.id] and "w" not in found
    assert "line 14, column 'w': a weight must be" in error_of(capsys, job(ROWS + "12,u,2024-01-01,a,-1\n", weight="w"))
    assert "exactly one label" in error_of(capsys, job(ROWS, weight="balanced"))
    assert "'w' is float" in error_of(capsys, job(ROWS, weight="balanced", label_columns=["w"]))
    assert "column 'day': it is missing" in error_of(capsys, job(ROWS + "12,u,,a,1\n", splits=SPLITS))
