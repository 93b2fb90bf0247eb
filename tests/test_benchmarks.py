"""The benchmark's own checks must be able to fail, and its inputs must be what it says."""

import csv
import os
import sys
from collections import Counter

import numpy as np
import pytest
from benchmarks import datasets, outputs, processes, tables
from benchmarks.measurements import Measurement, typical

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="the benchmarks need Linux")


@pytest.fixture
def columns():
    random = np.random.default_rng(0)
    ids = {name: random.integers(3, size=500) for name in ["label", *datasets.TOKENS]}
    return ids | {name: random.normal(size=500) for name in datasets.NUMBERS}


def test_outputs_agree_in_any_row_order(columns):
    other = {name: values[::-1] + (5e-5 if name in datasets.NUMBERS else 0) for name, values in columns.items()}
    assert outputs.compare_columns(columns, other).passed


@pytest.mark.parametrize(("name", "change"), [("i7", 2e-4), ("i7", np.nan), ("c25", 1), ("label", 1)])
def test_one_wrong_cell_is_found(columns, name, change):
    changed = columns[name].copy()
    changed[123] += change
    assert not outputs.compare_columns(columns, columns | {name: changed}).passed


def test_a_lost_row_or_a_misaligned_column_is_found(columns):
    assert not outputs.compare_columns({name: values[1:] for name, values in columns.items()}, columns).passed
    assert not outputs.compare_columns(columns, columns | {"i0": columns["i0"][::-1]}).passed


def test_a_reference_that_lost_a_row_fails(columns):
    verdict = outputs.compare_columns(columns, {name: values[1:] for name, values in columns.items()})
    assert (verdict.passed, verdict.detail) == (False, "500 rows against 499")


def test_the_expected_vocabulary_is_that_of_the_file(tmp_path):
    with datasets.tokens_csv(tmp_path, 5000).open() as file:
        counts = Counter(row["token"].encode() for row in csv.DictReader(file))
    assert (len(counts), counts.total()) == (5000, datasets.token_rows(5000))
    assert datasets.token_vocabulary(5000, 700) == sorted(counts, key=lambda t: (counts[t], t), reverse=True)[:700]


def test_a_process_is_pinned_and_its_children_are_counted(tmp_path):
    child = "import os, time; held = b'x' * 200_000_000; print(len(os.sched_getaffinity(0))); time.sleep(1.5)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}]); sys.exit(3)"
    cores = processes.available_cores()
    usage = processes.measure([sys.executable, "-c", parent], tmp_path / "log", 1, {})
    assert (usage.status, (tmp_path / "log").read_text(), processes.available_cores()) == (3, "1\n", cores)
    assert usage.peak_bytes > 200_000_000


def took(seconds, status=0, check=None):
    return Measurement("", "", "", 1, 1, processes.Usage(status, seconds, 0, 0), 0, check)


def test_rounds_give_their_median_and_hide_no_failure():
    found = typical([took(30), took(11), took(12)])
    assert (found.usage.seconds, found.rounds, found.failed) == (12, [11, 12, 30], False)
    for failure in (took(1, status=1), took(99, check=outputs.Verdict(False, "a row is lost"))):
        assert typical([took(10), failure, took(12)]).failed


@pytest.mark.parametrize(
    ("goal", "result"),
    [
        ({"at_least": 8}, "**missed**"),
        ({"at_least": 5}, "met"),
        ({"at_most": 4}, "**missed**"),
        ({"at_most": 6}, "met"),
    ],
)
def test_a_ratio_is_judged_against_its_target(goal, result):
    cells = tables.Target("", ("slow", "fast"), **goal).cells({"slow": took(100), "fast": took(20)})
    assert (cells[1], cells[3]) == ("5.00×", result)
