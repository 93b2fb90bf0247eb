"""The steps that TFT has, against the plain TFT call on the present rows, all in one stock pipeline."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

import stock
from recipes import fit

pytestmark = pytest.mark.job

ROWS = 300
_rng = np.random.default_rng(0)
_tokens = _rng.zipf(1.5, ROWS) % 40
DATA = {
    "x": _rng.normal(3, 2, ROWS).astype(np.float32).tolist(),
    "tail": (_rng.standard_t(2, ROWS) + _rng.lognormal(size=ROWS)).astype(np.float32).tolist(),
    "flat": [2.0] * ROWS,
    "pair": _rng.normal([0, 5], [1, 3], (ROWS, 2)).astype(np.float32).tolist(),
    "key": [*_rng.choice(["a", "b", "c"], ROWS - 1).tolist(), "alone"],
    "token": [f"t {n}" for n in _tokens],
    "number": (_tokens * 7 - 20).tolist(),
    "weight": _rng.integers(1, 9, ROWS).astype(float).tolist(),
    "label": ((_tokens % 3 == 0) ^ (_rng.random(ROWS) < 0.2)).astype(int).tolist(),
    "words": [_rng.choice(list("abcdef"), _rng.integers(1, 6)).tolist() for _ in range(ROWS)],
}
SPEC = {name: tf.io.FixedLenFeature([], tf.float32) for name in ("x", "tail", "flat", "weight")}
SPEC |= {name: tf.io.FixedLenFeature([], tf.string) for name in ("key", "token")}
SPEC |= {name: tf.io.FixedLenFeature([], tf.int64) for name in ("number", "label")}
SPEC |= {"pair": tf.io.FixedLenFeature([2], tf.float32), "words": tf.io.VarLenFeature(tf.string)}

VOCABULARY = "compute_and_apply_vocabulary"
CASES = {
    "z": ("x", "scale_to_z_score", {}),
    "z_flat": ("flat", "scale_to_z_score", {}),
    "unit_flat": ("flat", "scale_to_0_1", {}),
    "z_key": ("x", "scale_to_z_score_per_key", {"key": "key"}),
    "unit_key": ("pair", "scale_to_0_1_per_key", {"key": "key", "elementwise": True}),
    "range_key": ("x", "scale_by_min_max_per_key", {"key": "key", "output_min": -1.0, "output_max": 3.0}),
    "gaussian": ("tail", "scale_to_gaussian", {}),
    "gaussian_pair": ("pair", "scale_to_gaussian", {"elementwise": True}),
    "buckets": ("x", "bucketize", {"num_buckets": 7}),
    "buckets_ties": ("number", "bucketize", {"num_buckets": 5}),
    "buckets_weighted": ("x", "bucketize", {"num_buckets": 4, "weights": "weight"}),
    "buckets_pair": ("pair", "bucketize", {"num_buckets": 3, "elementwise": True}),
    "buckets_key": ("x", "bucketize_per_key", {"num_buckets": 4, "key": "key"}),
    "buckets_key_ties": ("number", "bucketize_per_key", {"num_buckets": 6, "key": "key"}),
    "fixed": ("x", "apply_buckets", {"bucket_boundaries": [[1.0, 3.0, 3.5]]}),
    "between": ("x", "apply_buckets_with_interpolation", {"bucket_boundaries": [[1.0, 3.0, 3.5]]}),
    "hash": ("token", "hash_strings", {"hash_buckets": 11}),
    "salted": ("words", "hash_strings", {"hash_buckets": 11, "key": [1, 2]}),
    "ngrams": ("words", "ngrams", {"ngram_range": (1, 3), "separator": "+"}),
    "bag": ("words", "bag_of_words", {"ngram_range": (1, 2), "separator": " "}),
    "count": ("words", "word_count", {}),
    "distinct": ("words", "deduplicate_tensor_per_row", {}),
    "v_top": ("token", VOCABULARY, {"top_k": 12, "frequency_threshold": 2, "num_oov_buckets": 3}),
    "v_int": ("number", VOCABULARY, {"top_k": 15, "num_oov_buckets": 4}),
    "v_weighted": ("token", VOCABULARY, {"weights": "weight", "default_value": 99, "top_k": 9}),
    "v_information": ("token", VOCABULARY, {"labels": "label", "top_k": 5}),
    "v_adjusted": ("token", VOCABULARY, {"labels": "label", "use_adjusted_mutual_info": True, "top_k": 5}),
    "v_arranged": ("words", VOCABULARY, {"fingerprint_shuffle": True, "reserved_tokens": ["<pad>", "c"]}),
}


def _plain_calls(inputs):
    outputs = {}
    for name, (source, step, params) in CASES.items():
        columns = {key: inputs[params[key]] for key in ("key", "weights", "labels") if isinstance(params.get(key), str)}
        outputs[name] = getattr(tft, step)(inputs[source], **params | columns)
    outputs["terms_index"], outputs["terms_weight"] = tft.tfidf(tft.hash_strings(inputs["words"], 5), 5)
    outputs["pca"] = tf.matmul(inputs["pair"], tft.pca(inputs["pair"], 1, tf.float32))
    return outputs


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Ours also sees a last row in which everything is missing."""
    with tft_beam.Context(desired_batch_size=ROWS):
        expected = stock.analyze_and_transform(_plain_calls, DATA, SPEC, tmp_path_factory.mktemp("stock"))
    features = {name: {"from": source, "steps": [{step: params}]} for name, (source, step, params) in CASES.items()}
    features["pca"] = {"from": "pair", "steps": [{"pca": 1}]}
    actual = fit(features, {name: [*cells, None] for name, cells in DATA.items()}, batches=1).apply()
    terms = fit({"terms": {"from": "words", "steps": [{"hash_strings": 5}, "tfidf"]}}, DATA).apply()
    return {name: rows[:ROWS] for name, rows in (actual | terms).items()}, expected


@pytest.mark.parametrize("name", [*CASES, "terms_index", "terms_weight", "pca"])
def test_step_gives_tfts_result(results, name):
    actual, expected = (side[name] for side in results)
    assert [np.size(row) for row in actual] == [np.size(row) for row in expected]
    actual, expected = (np.concatenate([np.ravel(row) for row in rows]) for rows in (actual, expected))
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-3 if "gaussian" in name else 1e-4, atol=1e-4)
    else:
        assert actual.tolist() == expected.tolist()
