from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tftflow.steps.context import Context
from tftflow.steps.values import Values
from tftflow.summaries.shapes import DocumentCounts

_SPACE = r"[\t-\r\x{85}\p{Z}]+"


def lower(x: Values, context: Context) -> Values:
    return x.strings(tf.strings.lower(x.values, "utf-8"))


def strip(x: Values, context: Context) -> Values:
    return x.strings(tf.strings.regex_replace(x.values, f"^{_SPACE}|{_SPACE}$", ""))


def regex_replace(x: Values, context: Context, pattern: str, rewrite: str, replace_global: bool) -> Values:
    return x.strings(tf.strings.regex_replace(x.values, pattern, rewrite, replace_global))


def split(x: Values, context: Context, separator: str | None) -> Values:
    texts = x.as_list()
    words = tf.strings.split(texts.values, separator)
    return Values(words.values, None, (*texts.splits, words.row_splits)).strings().as_list()


def ngrams(x: Values, context: Context, ngram_range: tuple[int, int], separator: str) -> Values:
    import tensorflow_transform as tft

    found = tft.ngrams(x.as_list().ragged().to_sparse(), ngram_range, separator)
    return Values(found.values, None, (tf.ragged.segment_ids_to_row_splits(found.indices[:, 0], x.rows(), tf.int64),))


def bag_of_words(x: Values, context: Context, ngram_range: tuple[int, int], separator: str) -> Values:
    return deduplicate_tensor_per_row(ngrams(x, context, ngram_range, separator), context)


def word_count(x: Values, context: Context) -> Values:
    splits = x.as_list().splits[0]
    return Values(splits[1:] - splits[:-1])


def deduplicate_tensor_per_row(x: Values, context: Context) -> Values:
    """All rows at once; TFT's own loops over them."""
    lists = x.as_list()
    distinct, codes = tf.unique(lists.values, tf.int64)
    count = tf.maximum(tf.size(distinct, tf.int64), 1)
    pairs = tf.unique(lists.row_ids() * count + codes).y
    splits = tf.ragged.segment_ids_to_row_splits(pairs // count, x.rows(), tf.int64)
    return replace(lists, values=tf.gather(distinct, pairs % count), splits=(splits,))


def tfidf(x: Values, context: Context, vocab_size: int | None, smooth: bool) -> tuple[Values, Values]:
    size = vocab_size or x.cardinality or 0
    lists = x.as_tensors().as_list()
    pairs, _, counts = tf.unique_with_counts(tf.sort(lists.row_ids() * size + lists.values % size))
    rows, splits = pairs // size, lists.splits[0]
    terms = Values(pairs % size, None, (tf.ragged.segment_ids_to_row_splits(rows, lists.rows(), tf.int64),))
    seen = context.fit(DocumentCounts.of, terms)
    context.record(documents=seen.documents, vocab_size=size)

    def idf() -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.asarray(
                np.log((seen.documents + smooth) / (np.bincount(seen.ids, seen.counts, size) + smooth)) + 1
            )

    frequency = tf.cast(counts, tf.float64) / tf.cast(tf.gather(splits[1:] - splits[:-1], rows), tf.float64)
    return terms.ids(terms.values, size), terms.floats(frequency * tf.gather(context.once(idf), terms.values))
