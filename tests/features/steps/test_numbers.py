"""Numeric steps against NumPy, with missing values in the data."""

import datetime
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tftflow
from recipes import chain, fit, transformed
from support import run_job
from tftflow.features.summaries.base import Sample
from tftflow.features.summaries.keyed_quantiles import KeyedQuantiles
from tftflow.features.summaries.tokens import as_tokens

NAN, INF = float("nan"), float("inf")
X = [4.0, None, -1.0, 9.0, NAN, 0.0, 2.5, 9.0, INF, 30.0]
x = np.array([4, NAN, -1, 9, NAN, 0, 2.5, 9, NAN, 30])
VECTORS = [[1.0, 10.0], None, [3.0, NAN], [8.0, 40.0], [2.0, 20.0]]
vectors = np.array([[1, 10], [NAN, NAN], [3, NAN], [8, 40], [2, 20]])


def close(actual, expected):
    assert_allclose(actual, np.nan_to_num(expected, nan=0, posinf=0, neginf=0), rtol=1e-5, atol=1e-6)


def z(values, axis=None):
    return (values - np.nanmean(values, axis)) / np.nanstd(values, axis)


def with_mean(values, axis=None):
    return np.where(np.isnan(values), np.nanmean(values, axis), values)


def unit(values, axis=None):
    return (with_mean(values, axis) - np.nanmin(values, axis)) / (np.nanmax(values, axis) - np.nanmin(values, axis))


def robust(values, axis=None):
    low, median, high = np.nanquantile(values, [0.25, 0.5, 0.75], axis)
    return (values - median) / (high - low)


def filled(value):
    return np.where(np.isnan(x), value, x)


with np.errstate(all="ignore"):
    SCALARS = [
        ([], x),
        ([{"fill": "mean"}], filled(np.nanmean(x))),
        ([{"fill": "median"}], filled(np.nanmedian(x))),
        ([{"fill": "min"}], filled(-1)),
        ([{"fill": "max"}], filled(30)),
        ([{"fill": "mode"}], filled(9)),
        ([{"fill": {"value": 7}}], filled(7)),
        (["is_missing"], np.isnan(x)),
        (["log"], np.log(x)),
        (["log1p"], np.log1p(x)),
        (["sqrt"], np.sqrt(x)),
        (["abs"], np.abs(x)),
        ([{"cast": "int"}], np.trunc(x)),
        ([{"clip": {"min": 0, "max": 5}}], np.clip(x, 0, 5)),
        ([{"clip": {"max": 5}}], np.minimum(x, 5)),
        ([{"clip": {"quantiles": [0.1, 0.9]}}], np.clip(x, *np.nanquantile(x, [0.1, 0.9]))),
        (["scale_to_z_score"], z(x)),
        (["scale_to_0_1"], unit(x)),
        ([{"scale_by_min_max": {"output_min": -2, "output_max": 6}}], unit(x) * 8 - 2),
        (["scale_robust"], robust(x)),
        ([{"apply_buckets_with_interpolation": [0, 5, 20]}], np.interp(filled(5), [0, 5, 20], [0, 0.5, 1])),
        ([{"apply_buckets": [0, 2.5, 9]}], np.where(np.isnan(x), 4, np.digitize(x, [0, 2.5, 9]))),
        (["log", "scale_to_z_score"], z(np.log(np.where(x > 0, x, NAN)))),
        (["log", "is_missing"], ~(x > 0)),
        ([{"fill": "median"}, "abs", "sqrt", "scale_to_z_score", "scale_to_0_1"], unit(np.abs(filled(4)) ** 0.5)),
    ]


@pytest.mark.parametrize(("steps", "expected"), SCALARS, ids=[str(steps) for steps, _ in SCALARS])
def test_scalars(steps, expected):
    close(transformed(steps, X), expected.astype(float))


@pytest.mark.parametrize(
    ("name", "oracle"), [("scale_to_z_score", z), ("scale_to_0_1", unit), ("scale_robust", robust)]
)
def test_scalers_on_vectors_and_lists(name, oracle):
    close(transformed([name], VECTORS), oracle(vectors))
    close(transformed([{name: {"elementwise": True}}], VECTORS), oracle(vectors, 0))
    lists = transformed([name], [[1.0, 2.0, 7.0], None, [5.0], [NAN, 3.0, NAN]])
    assert [len(row) for row in lists] == [3, 0, 1, 2]
    close(np.concatenate(lists), oracle(np.array([1, 2, 7, 5, NAN, 3])))
    nested = transformed([name], [[[1.0], [2.0, 7.0]], None, [[5.0]]])
    close([nested[0][0][0], *nested[0][1], *nested[2][0]], oracle(np.array([1.0, 2, 7, 5])))


def test_scale_max_abs():
    close(transformed(["scale_max_abs"], X), with_mean(x) / 30)
    close(transformed(["scale_max_abs"], [-(2**63), 2**62, None]), [-1, 0.5, -0.25])
    close(transformed(["scale_max_abs"], [0, 0]), [0, 0])
    close(
        transformed([{"scale_max_abs": {"elementwise": True}}], VECTORS), with_mean(vectors, 0) / np.nanmax(vectors, 0)
    )


@pytest.mark.job
def test_scale_max_abs_is_undone(tmp_path):
    (tmp_path / "in.csv").write_text("x\n-8\n2\n")
    (tmp_path / "job.yaml").write_text("features: {x: [scale_max_abs]}")
    config = f"--config={tmp_path / 'job.yaml'}"
    assert run_job(f"--input={tmp_path / 'in.csv'}", f"--output={tmp_path / 'out'}", config) == 0
    close(tftflow.load(tmp_path / "out").inverse("x", [-1, 0.25, 2]), [-8, 2, 16])


def test_fill_takes_each_position_of_a_vector_apart_and_gives_an_empty_list_one_value():
    close(transformed([{"fill": "mean"}], VECTORS), np.where(np.isnan(vectors), np.nanmean(vectors, 0), vectors))
    assert transformed([{"fill": "max"}], [[1, 5], None, [2]]) == [[1, 5], [5], [2]]
    assert_array_equal(transformed(["is_missing"], [[1, 5], None, [2]]), [0, 1, 0])


def test_a_wholly_missing_position_harms_no_other():
    rows = [[NAN, 1.0], [NAN, 3.0], [NAN, 2.0], [NAN, 6.0]]
    close(transformed([{"scale_to_z_score": {"elementwise": True}}], rows)[:, 1], z(np.array([1.0, 3, 2, 6])))
    assert_array_equal(transformed([{"bucketize": {"num_buckets": 2, "elementwise": True}}], rows)[:, 0], [2] * 4)


@pytest.mark.parametrize("start", [1_700_000_000, 2**62, -(2**63)])
@pytest.mark.parametrize(
    ("steps", "oracle"),
    [
        (["scale_to_z_score"], z),
        (["scale_to_0_1"], unit),
        (["scale_robust"], robust),
        ([{"fill": "mean"}, "scale_to_z_score"], lambda v: z(np.nan_to_num(v, nan=3))),
        ([{"fill": "median"}, "scale_to_0_1"], lambda v: unit(np.nan_to_num(v, nan=2))),
        ([{"scale_to_z_score_per_key": "k"}], z),
        ([{"bucketize": 5}], lambda v: transformed([{"bucketize": 5}], v.tolist())),
    ],
)
def test_large_integers_keep_their_differences(start, steps, oracle):
    offsets = [0, 1, None, 2, 3, 9]
    actual = transformed(steps, [None if n is None else start + n for n in offsets], k=["a"] * 6)
    close(actual, oracle(np.array(offsets, float)))


def test_integers_that_span_all_of_int64_do_not_overflow():
    close(transformed(["scale_to_0_1"], [-(2**63), 0, 2**63 - 1]), [0, 0.5, 1])


KEYS = ["Credit Card", "b", "Credit Card", "b", "Credit Card", "alone", None, "b\n", "b\n"]
KEYED = [1.0, 10.0, 3.0, 30.0, None, 2.0, 5.0, 0.0, 4.0]


def sigmoid(value):
    return 1 / (1 + np.exp(-value))


@pytest.mark.parametrize("file", [{}, {"key_vocabulary_filename": "by key"}])
def test_per_key_scalers_and_their_fallbacks(file):
    scored = chain([{"scale_to_z_score_per_key": {"key": "k", "unseen": "tft", **file}}], KEYED, k=KEYS)
    close(scored.apply()["y"], [-1, -1, 1, 1, 0, 0, 5, -1, 1])
    close(scored.apply(x=[7.0], k=["new"])["y"], [7])
    ranged = chain([{"scale_by_min_max_per_key": {"key": "k", "output_max": 2, **file}}], KEYED, k=KEYS)
    close(ranged.apply()["y"], [0, 0, 2, 2, 1, 2 * sigmoid(2), 2 * sigmoid(5), 0, 2])
    close(ranged.apply(x=[7.0], k=["new"])["y"], [2 * sigmoid(7)])


@pytest.mark.parametrize("keys", [[7, 2**60, 7, 2**60], [0.1, 0.10000001, 0.1, 0.10000001], [True, False, True, False]])
def test_keys_of_any_type(keys):
    close(transformed([{"scale_to_0_1_per_key": "k"}], [1, 20, 3, 10], k=keys), [0, 1, 1, 0])


def test_per_key_on_vectors_and_lists():
    rows, keys = [[1.0, 10.0], [5.0, 0.0], [3.0, 30.0], [7.0, 8.0]], list("abab")
    close(
        transformed([{"scale_to_0_1_per_key": {"key": "k", "elementwise": True}}], rows, k=keys),
        [[0, 0], [0, 0], [1, 1], [1, 1]],
    )
    close(
        transformed([{"scale_to_0_1_per_key": "k"}], rows, k=keys),
        (np.array(rows) - [[1], [0], [1], [0]]) / [[29], [8], [29], [8]],
    )
    assert transformed([{"scale_to_0_1_per_key": "k"}], [[1, 2], [4], [3], None, [8]], k=list("ababb")) == [
        [0, 0.5],
        [0],
        [1],
        [],
        [1],
    ]


def test_buckets_have_one_more_for_missing_only_where_a_value_can_be_missing():
    gaps, whole = chain([{"bucketize": 2}], X), chain([{"fill": 0}, {"bucketize": 2}], X)
    assert (gaps.cardinality(), whole.cardinality()) == (3, 2)
    assert_array_equal(gaps.apply()["y"] == 2, np.isnan(x))
    per_key = chain(
        [{"bucketize_per_key": {"key": "k", "num_buckets": 2}}], [1, 2, 3, 4, 10, 20, 30, 40], k=list("aaaabbbb")
    )
    assert_array_equal(
        per_key.apply(x=[1, 4, 4, 40, 4, None], k=["a", "a", "b", "b", "new", "a"])["y"], [0, 1, 0, 1, -1, 2]
    )


def test_a_boundary_meets_the_float32_that_it_was_written_for():
    assert_array_equal(transformed([{"apply_buckets": [0.7]}], [0.7, 0.69]), [1, 0])
    assert_array_equal(transformed([{"apply_buckets": [1_700_000_001]}], [1_700_000_000, 1_700_000_001]), [0, 1])


def test_quantiles_of_many_values_are_within_the_stated_rank_error():
    values = np.random.default_rng(0).lognormal(size=150_000).astype(np.float32)
    fitted = fit(
        {"y": {"from": "x", "steps": [{"bucketize": 10}]}, "m": {"from": "x", "steps": [{"fill": "median"}]}},
        {"x": values.tolist()},
    )
    assert_allclose(np.bincount(fitted.apply()["y"]) / len(values), 0.1, atol=0.002)
    assert abs((values < fitted.apply(x=[None])["m"][0]).mean() - 0.5) <= 0.001


def test_cast_between_text_and_numbers():
    texts = ["12", " -3.9 ", "1e3", "x", None, "9007199254740993", "9" * 19]
    assert transformed([{"cast": "int"}], texts).tolist() == [12, -3, 1000, 0, 0, 9007199254740993, 0]
    close(transformed([{"cast": "float"}, {"fill": -1}], texts[:5]), [12, -3.9, 1000, -1, -1])
    assert transformed([{"cast": "string"}], [5, None]).tolist() == [b"5", b""]


def test_several_columns():
    a, b = np.array([6, NAN, 3, 8, 1]), np.array([2, 1, 0, NAN, 4])
    steps = {"ratio": ["ratio"], "gap": ["difference"], "both": ["stack"], "each": ["scale_to_z_score", "stack"]}
    features = {name: {"from": ["a", "b"], "steps": chain} for name, chain in steps.items()}
    result = fit(features, {"a": [6, None, 3, 8, 1], "b": [2.0, 1.0, 0.0, None, 4.0]}).apply()
    close(result["ratio"], [3, NAN, NAN, NAN, 0.25])
    close(result["gap"], a - b)
    close(result["both"], np.stack([a, b], 1))
    close(result["each"], np.stack([z(a), z(b)], 1))


def test_pca_projects_complete_rows_on_the_main_axes():
    rows = (np.random.default_rng(1).normal(size=(60, 3)) @ [[3, 1, 0], [0, 1, 0], [1, 0, 0.2]] + 5).astype(np.float32)
    axes = np.linalg.svd(rows - rows.mean(0), full_matrices=False).Vh[:2].T
    actual = transformed([{"pca": 2}], [*rows.tolist(), [1.0, NAN, 2.0]])
    assert_allclose(np.abs(actual[:-1]), np.abs(rows @ axes), atol=1e-3)
    assert_array_equal(actual[-1], [0, 0])


PARTS = {
    "year": lambda t: t.year,
    "quarter": lambda t: (t.month + 2) // 3,
    "month": lambda t: t.month,
    "day": lambda t: t.day,
    "day_of_week": lambda t: t.weekday(),
    "day_of_year": lambda t: t.timetuple().tm_yday,
    "hour": lambda t: t.hour,
    "minute": lambda t: t.minute,
    "second": lambda t: t.second,
}


@pytest.fixture(scope="module")
def date_parts():
    return fit({part: {"from": "x", "steps": [{"date_part": part}]} for part in PARTS}, {"x": [0]}, {"x": "timestamp"})


@settings(max_examples=30)
@given(st.lists(st.datetimes(), min_size=1, max_size=30))
def test_date_parts_match_datetime(date_parts, moments):
    seconds = [(moment - datetime.datetime(1970, 1, 1)) // datetime.timedelta(seconds=1) for moment in moments]
    actual = date_parts.apply(x=[*seconds, None])
    for part, oracle in PARTS.items():
        assert actual[part].tolist() == [*map(oracle, moments), 0]


def test_cyclic_date_parts_and_one_hot_of_a_missing_date():
    six, leap_day = 6 * 3600, 1709164800
    close(transformed([{"date_part": {"part": "hour", "cyclic": True}}], [six, 0, None]), [[1, 0], [0, 1], [0, 0]])
    angle = 2 * np.pi * 28 / 29
    close(transformed([{"date_part": {"part": "day", "cyclic": True}}], [leap_day]), [[np.sin(angle), np.cos(angle)]])
    assert_array_equal(transformed([{"date_part": "hour"}, "one_hot"], [0, None]), [np.eye(24)[0], np.zeros(24)])


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
@pytest.mark.parametrize(
    "step", ["scale_to_z_score", "scale_to_0_1", "scale_robust", {"bucketize": 3}, {"fill": "mean"}]
)
def test_one_bad_cell_changes_no_other_row(step, bad):
    clean = [3.0, 1.0, 4.0, 1.5, 9.0, 2.0]
    assert_allclose(transformed([step], [*clean, bad])[:-1], transformed([step], clean), rtol=1e-6)


@pytest.mark.parametrize(
    ("steps", "cells", "warning"),
    [
        (["scale_to_z_score"], [2.0, 2.0, None], "'x' (in 'y') is constant"),
        (["scale_to_0_1"], [NAN, NAN], "is wholly missing"),
        ([{"bucketize": 4}], [1, 1, 1, 2, 2, 2], "fewer buckets than asked for, 2 of 4"),
        (["compute_and_apply_vocabulary"], [f"id{n}" for n in range(30)], "nearly all distinct"),
        ([{"compute_and_apply_vocabulary": {"frequency_threshold": 5}}], ["a", "b"], "empty vocabulary"),
    ],
)
def test_warnings_name_the_column(steps, cells, warning):
    assert [text for text in chain(steps, cells).info.warnings if warning in text and "'x'" in text]


def test_an_ordinary_column_gets_no_warning():
    assert chain(["scale_to_z_score", {"bucketize": 3}], X).info.warnings == ()


def test_buckets_per_key_are_the_same_however_rows_are_batched_and_also_for_a_crowded_key():
    random = np.random.default_rng(0)
    keys = random.permutation(np.concatenate([np.zeros(100_000, int), random.integers(1, 300, 3000)]))
    values = random.permutation(len(keys)).astype(np.float64)

    def boundaries(batches):
        rows = np.array_split(np.arange(len(keys)), batches)
        samples = [Sample(values[some], len(some), keys=as_tokens(keys[some])) for some in rows]
        merged = functools.reduce(lambda *two: KeyedQuantiles.combine(two), (KeyedQuantiles.of(s, 1) for s in samples))
        names, found, _ = merged.boundaries(4, 0.01)
        return dict(zip(map(int, names.to_pylist()), found.tolist(), strict=True))

    found = boundaries(1)
    assert found == boundaries(7) and found.keys() == set(keys)
    for key, edges in found.items():
        own = np.sort(values[keys == key])
        assert set(edges) <= set(own)
        assert_allclose(own.searchsorted(edges), len(own) * np.array([0.25, 0.5, 0.75]), atol=1 + len(own) / 1000)


def test_no_z_score_is_left_in_raw_units():
    x = np.array([7001.0, 7003, 5000])
    scored = chain([{"scale_to_z_score_per_key": "k"}], x.tolist(), k=["a", "a", "alone"])
    found = scored.apply(x=[7000.0] * 3, k=["new", None, "alone"])["y"]
    close(found, np.array([7000 - x.mean(), 7000 - x.mean(), 2000]) / x.std())


@pytest.mark.parametrize("step", ["scale_to_z_score", "scale_robust", "scale_max_abs", "scale_to_gaussian"])
def test_a_scaler_that_learnt_nothing_passes_no_raw_value_on(step):
    close(chain([step], [None, None], {"x": "float"}).apply(x=[7000.0])["y"], [0])
