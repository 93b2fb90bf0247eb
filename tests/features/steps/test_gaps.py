"""What a gap is written as, on the saved and reloaded graph and against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from recipes import fit

NAN = float("nan")
DATA = {
    "x": [4.0, None, -1.0, 9.0, NAN, 0.0, 2.5, 30.0],
    "other": [1.0, 2.0, None, 8.0, 4.0, 3.0, 5.0, 7.0],
    "key": ["a", "a", "a", "b", "b", "b", "a", "b"],
    "pair": [[1.0, 10.0], None, [3.0, NAN], [8.0, 40.0], [2.0, 20.0], [1.0, 15.0], [0.0, 14.0], [NAN, 12.0]],
    "items": [[1.0, NAN, 7.0], None, [5.0], [2.0, 3.0], None, None, None, None],
    "token": ["p", None, "p", "q", "p", "q", "p", "r"],
}
x, other = np.array(DATA["x"], float), np.array(DATA["other"], float)
pairs = np.array([row or [NAN, NAN] for row in DATA["pair"]])
padded = np.array([[*(row or []), NAN, NAN, NAN][:3] for row in DATA["items"]])
is_a = np.array(DATA["key"]) == "a"


def with_mean(values, axis=None):
    return np.where(np.isnan(values), np.nanmean(values, axis), values)


def unit(values, axis=None):
    low, high = np.nanmin(values, axis), np.nanmax(values, axis)
    return (with_mean(values, axis) - low) / (high - low)


def z(values):
    return (with_mean(values) - np.nanmean(values)) / np.nanstd(values)


def robust(values):
    low, median, high = np.nanquantile(values, [0.25, 0.5, 0.75])
    return (np.where(np.isnan(values), median, values) - median) / (high - low)


def by_key(scaler, values, *axis):
    scaled = np.empty_like(values)
    scaled[is_a], scaled[~is_a] = scaler(values[is_a], *axis), scaler(values[~is_a], *axis)
    return scaled


UNIT, EACH = "scale_to_0_1", {"elementwise": True}
PRESENT_UNIT = np.where(np.isnan(x), NAN, unit(x))
UNIT_ITEMS_BY_KEY = np.where(np.isnan(padded), NAN, by_key(unit, padded))
CASES = {
    "z": ("x", ["scale_to_z_score"], z(x)),
    "unit": ("x", [UNIT], unit(x)),
    "range": ("x", [{"scale_by_min_max": {"output_min": -2, "output_max": 6}}], unit(x) * 8 - 2),
    "max_abs": ("x", ["scale_max_abs"], with_mean(x) / 30),
    "robust": ("x", ["scale_robust"], robust(x)),
    "z_key": ("x", [{"scale_to_z_score_per_key": "key"}], by_key(z, x)),
    "unit_key": ("x", [{"scale_to_0_1_per_key": "key"}], by_key(unit, x)),
    "range_key": (
        "x",
        [{"scale_by_min_max_per_key": {"key": "key", "output_max": 3, "unseen": "global"}}],
        by_key(unit, x) * 3,
    ),
    "missing_key": ("x", [{"scale_to_0_1_per_key": {"key": "key", "unseen": "missing"}}], by_key(unit, x)),
    "between": (
        "x",
        [{"apply_buckets_with_interpolation": [0, 5, 20]}],
        np.nan_to_num(np.interp(x, [0, 5, 20], [0, 0.5, 1]), nan=0.5),
    ),
    "vector": ("pair", [UNIT], unit(pairs)),
    "vector_each": ("pair", [{UNIT: EACH}], unit(pairs, 0)),
    "vector_key": ("pair", [{"scale_to_0_1_per_key": "key"}], by_key(unit, pairs)),
    "vector_key_each": ("pair", [{"scale_to_0_1_per_key": {"key": "key", **EACH}}], by_key(unit, pairs, 0)),
    "max_abs_each": ("pair", [{"scale_max_abs": EACH}], with_mean(pairs, 0) / [8, 40]),
    "padded": ("items", [UNIT, {"clip": {"max": 0.9}}, {"pad": 3}], np.minimum(unit(padded), 0.9)),
    "padded_key": ("items", [{"scale_to_0_1_per_key": "key"}, {"pad": 3}], with_mean(UNIT_ITEMS_BY_KEY)),
    "clipped": ("x", ["scale_to_z_score", {"clip": {"min": 1}}], np.maximum(z(x), 1)),
    "clipped_by_key": ("x", [{"scale_to_0_1_per_key": "key"}, {"clip": {"min": 0.5}}], by_key(unit, x).clip(0.5)),
    "log1p": ("x", [UNIT, "log1p"], np.log1p(unit(x))),
    "whole": ("x", [{"scale_by_min_max": {"output_max": 10}}, {"cast": "int"}], np.trunc(unit(x) * 10)),
    "twice": ("x", ["scale_robust", UNIT], unit(x)),
    "stacked": (["x", "other"], [UNIT, "stack"], np.stack([unit(x), unit(other)], 1)),
    "difference": (["x", "other"], [UNIT, "difference"], unit(x) - unit(other)),
    "built_on": ([{"feature": "unit"}], ["sqrt"], np.sqrt(unit(x))),
    "counted": ("token", ["count_encode", "log1p"], np.log1p([4, 0, 4, 2, 4, 2, 4, 1])),
    # For the steps that deal with gaps themselves, it is still one.
    "filled": ("x", [UNIT, {"fill": -1}], np.nan_to_num(PRESENT_UNIT, nan=-1)),
    "flagged": ("x", [UNIT, "is_missing"], np.isnan(x)),
    "kept": ("x", [UNIT, "keep_missing"], PRESENT_UNIT),
    "bucket": ("x", [UNIT, {"apply_buckets": [0.2]}], np.where(np.isnan(x), 2, unit(x) >= 0.2)),
    "not_fitted_on": (
        "x",
        [UNIT, {"clip": {"quantiles": [0, 0.5]}}],
        np.minimum(unit(x), np.nanmedian(PRESENT_UNIT)),
    ),
}
OTHERS = {
    "gaussian": ("x", ["scale_to_gaussian"]),
    "list": ("items", [UNIT]),
    "raw": ("x", []),
    "log": ("other", ["scale_to_z_score", "log1p"]),
    "raw_pair": ("pair", []),
    "raw_list": ("items", ["abs"]),
    "half_scaled": ([{"feature": "unit"}, "other"], ["stack"]),
    "bucket_as_number": ("x", [{"bucketize": 2}, {"cast": "float"}]),
}


@pytest.fixture(scope="module")
def fitted():
    features = {name: {"from": source, "steps": steps} for name, (source, steps, *_) in (CASES | OTHERS).items()}
    return fit(features, DATA)


@pytest.fixture(scope="module")
def outputs(fitted):
    return fitted.apply()


@pytest.mark.parametrize("name", CASES)
def test_a_gap_is_the_scaled_centre_through_the_later_steps(outputs, name):
    assert_allclose(outputs[name], CASES[name][2].astype(float), rtol=1e-5, atol=1e-6)


def test_a_gap_in_a_list_and_after_a_gaussian_is_the_centre(outputs):
    assert_allclose(outputs["list"][0], unit(padded)[0], rtol=1e-6)
    assert outputs["list"][1] == []
    assert outputs["gaussian"][np.isnan(x)].tolist() == [0, 0]


def test_a_gap_with_an_unseen_key_is_the_centre_of_all_rows(fitted):
    outputs = fitted.apply(x=[None, 7.0], key=["new", "new"])
    mean_of_scaled = by_key(unit, x)[~np.isnan(x)].mean()
    assert_allclose(outputs["unit_key"][0], mean_of_scaled, rtol=1e-6)
    assert_allclose(outputs["missing_key"], mean_of_scaled, rtol=1e-6)
    assert_allclose(outputs["range_key"][0], unit(x)[1] * 3, rtol=1e-6)


def test_only_the_rows_whose_gap_has_no_stand_in_are_counted(fitted):
    assert fitted.gaps_as_zero() == {
        "raw": 2,
        "log": np.count_nonzero(z(other) <= -1),
        "raw_pair": 3,
        "raw_list": 1,
        "half_scaled": 1,
        "bucket_as_number": 2,
    }


def test_the_counts_are_no_outputs_of_the_transform_fn(fitted):
    assert fitted.graph.output_specs.keys() == (CASES | OTHERS).keys()


def test_a_scaled_feature_needs_no_counter():
    features = {"x": [UNIT, {"clip": {"max": 1}}], "both": {"from": ["x", "other"], "steps": [UNIT, "stack"]}}
    assert fit(features, DATA).graph.gap_counter is None


def test_ids_that_are_filled_with_one_of_them_stay_ids():
    hour = [{"date_part": "hour"}, {"fill": "mode"}]
    features = {"hour": {"from": "at", "steps": hour}, "hot": {"from": "at", "steps": [*hour, "one_hot"]}}
    fitted = fit(features, {"at": [3600, None, 7200, 7200]}, {"at": "timestamp"})
    assert fitted.cardinality("hour") == 24
    assert_allclose(fitted.apply()["hot"], np.eye(24)[[1, 2, 2, 2]])
