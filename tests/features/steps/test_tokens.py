"""Steps on text and categories, against plain Python and TensorFlow's own lookups."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from recipes import chain, fit, transformed
from tftflow.errors import TftflowError

VOCABULARY = "compute_and_apply_vocabulary"
WORDS = ["b", "a", None, "c", "a", "b", "a"]
LISTS = [["a", "b", "a"], None, ["c"], ["b", "a"]]


@settings(max_examples=15)
@given(st.lists(st.none() | st.binary(max_size=2), min_size=1, max_size=60), st.integers(1, 20), st.integers(0, 3))
def test_vocabulary_is_by_count_then_reverse_bytes_in_any_number_of_shards(cells, top_k, threshold):
    spelt = [cell and cell.replace(b"\n", "␊".encode()).replace(b"\r", "␍".encode()) for cell in cells]
    counts = Counter(filter(None, spelt))
    ranked = sorted(((n, token) for token, n in counts.items() if n >= threshold), reverse=True)[:top_k]
    fitted = chain([{VOCABULARY: {"top_k": top_k, "frequency_threshold": threshold}}], cells, {"x": "string"})
    tokens = [token for _, token in ranked]
    assert fitted.vocabulary() == (tokens or [b"49d0cd50-04bb-48c0-bc6f-5b575dce351a"])
    assert fitted.apply()["y"].tolist() == [tokens.index(cell) if cell in tokens else -1 for cell in spelt]


@pytest.mark.parametrize("buckets", [1, 5])
def test_unseen_and_missing_tokens_get_the_ids_of_tensorflows_table(buckets):
    fitted = chain([{VOCABULARY: {"num_oov_buckets": buckets}}], WORDS)
    initializer = tf.lookup.KeyValueTensorInitializer(["a", "b", "c"], tf.range(3, dtype=tf.int64))
    expected = tf.lookup.StaticVocabularyTable(initializer, buckets).lookup(tf.constant(["c", "", *"uvwxyz"]))
    assert_array_equal(fitted.apply(x=["c", None, *"uvwxyz"])["y"], expected)
    assert fitted.cardinality() == 3 + buckets


def test_tokens_with_line_breaks_have_ids():
    cells = ["a\nb", "a\nb", "c", "", "d\r"]
    text = chain([VOCABULARY], cells)
    assert text.apply()["y"].tolist() == [0, 0, 2, -1, 1]
    assert transformed([{VOCABULARY: {"file_format": "tfrecord_gzip"}}], cells).tolist() == [0, 0, 2, -1, 1]


def test_apply_vocabulary_from_a_file_and_from_another_feature(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"\xef\xbb\xbfc\r\na\r\n")
    features = {
        "shared": {"from": "other", "steps": [{"apply_vocabulary": {"feature": "x"}}, "scale_to_0_1"]},
        "x": [{"fill": "mode"}, VOCABULARY],
        "listed": {
            "from": "x",
            "steps": [{"apply_vocabulary": {"file": str(tmp_path / "words.txt"), "default_value": 9}}],
        },
    }
    fitted = fit(features, {"x": WORDS, "other": list("abcabca")})
    result = fitted.apply()
    assert fitted.recipe.recipe.passes == 3
    assert result["x"].tolist() == [1, 0, 0, 2, 0, 1, 0]
    assert result["listed"].tolist() == [9, 1, 9, 0, 1, 9, 1]
    assert result["shared"].tolist() == [0, 0.5, 1, 0, 0.5, 1, 0]


def test_one_hot_and_multi_hot_take_their_depth_from_the_ids():
    assert_array_equal(transformed([VOCABULARY, "one_hot"], WORDS), np.eye(4)[[1, 0, 3, 2, 0, 1, 0], :3])
    assert_array_equal(transformed([{VOCABULARY: {"num_oov_buckets": 1}}, "one_hot"], WORDS)[2], [0, 0, 0, 1])
    assert_array_equal(transformed([VOCABULARY, "multi_hot"], LISTS), [[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 1, 0]])
    assert_array_equal(transformed(["one_hot"], [True, None, False]), [[0, 1], [0, 0], [1, 0]])
    assert_array_equal(transformed([{"multi_hot": 3}], [[0, 2, 7], None, [-1]]), [[1, 0, 1], [0, 0, 0], [0, 0, 0]])


def test_a_one_hot_too_wide_to_be_meant_is_refused():
    with pytest.raises(TftflowError, match="would be at least 50,000 wide"):
        chain([{"hash_strings": 50_000}, "one_hot"], WORDS)


def test_count_encode():
    fitted = chain(["count_encode"], WORDS)
    assert fitted.apply(x=["a", "b", "c", "new", None])["y"].tolist() == [3, 2, 1, 0, 0]
    assert_allclose(transformed([{"count_encode": {"normalize": True}}], [5, 5, None, 7]), [2 / 3, 2 / 3, 0, 1 / 3])


def test_cleaning_text_leaves_missing_values_missing():
    cells = [" ÉCOLE 12 ", None, "  "]
    assert transformed(["lower", "strip"], cells).tolist() == ["école 12".encode(), b"", b""]
    assert transformed(["strip", "is_missing"], cells).tolist() == [0, 1, 1]
    assert transformed([{"regex_replace": {"pattern": r"(\d)|^$", "rewrite": r"<\1>"}}], ["a12", None]).tolist() == [
        b"a<1><2>",
        b"",
    ]
    assert transformed([{"fill": {"value": "none"}}], ["a", None]).tolist() == [b"a", b"none"]


def test_split_and_count_words():
    cells = ["a  b\tc", None, " ", "d"]
    assert transformed(["split"], cells) == [[word.encode() for word in (cell or "").split()] for cell in cells]
    assert transformed([{"split": ","}], ["a,,b c", None]) == [[b"a", b"b c"], []]
    assert transformed(["split"], [["a b", "c"], None, ["d"]]) == [[b"a", b"b", b"c"], [], [b"d"]]
    assert transformed(["split", "word_count"], cells).tolist() == [3, 0, 0, 1]


def test_pad():
    assert transformed([{"pad": 2}], LISTS).tolist() == [[b"a", b"b"], [b"", b""], [b"c", b""], [b"b", b"a"]]
    ids = chain([VOCABULARY, {"pad": 2}], LISTS)
    assert (ids.apply()["y"].tolist(), ids.cardinality()) == ([[0, 1], [3, 3], [2, 3], [1, 0]], 4)
    assert transformed([{"pad": {"length": 3, "value": -1}}], [[1, 2], None, [3]]).tolist() == [
        [1, 2, -1],
        [-1] * 3,
        [3, -1, -1],
    ]
    assert transformed([{"pad": 2}, "scale_to_0_1"], [[2, 4, 99], None, [3]]).tolist() == [
        [0, 1],
        [0.5, 0.5],
        [0.5, 0.5],
    ]


def test_cross_is_missing_when_a_part_is():
    features = {
        "y": {"from": ["a", "b"], "steps": ["cross"]},
        "grid": {"from": ["b", "b"], "steps": [{"apply_buckets": [2]}, {"cross": "/"}]},
    }
    result = fit(features, {"a": ["x", None, "y"], "b": [1, 2, None]}).apply()
    assert result["y"].tolist() == [b"x_X_1", b"", b""]
    assert result["grid"].tolist() == [b"0/0", b"1/1", b"2/2"]


def test_decode_image():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    actual = transformed([{"decode_image": {"height": 2, "width": 2}}], [tf.io.encode_png(pixels).numpy(), None])
    assert_allclose(actual, [pixels.reshape(2, 2, 2, 2, 3).mean((1, 3)) / 255, np.zeros((2, 2, 3))], atol=1e-6)
