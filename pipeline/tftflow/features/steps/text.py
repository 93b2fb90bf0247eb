"""Text"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    FLAT,
    ColumnStep,
    Count,
    ListStep,
    NoneIsZero,
    RearrangingStep,
    StepError,
    TokenStep,
)
from tftflow.features.steps.categories import id_count
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Numbers
from tftflow.features.summaries.shapes import DocumentCounts
from tftflow.graph.tensors import stripped, tf
from tftflow.graph.values import MAX_ROW_VALUES, Values

NgramLength = Annotated[int, Field(ge=1, le=100)]

_TOKEN_LIST = Kind("string", (None,), complete=True)


class _Text(ColumnStep):
    types = ("string",)

    def result(self, x: Kind) -> Kind:
        return Kind("string", x.shape)


class Lower(_Text, TokenStep):
    """Lower case, in any script."""

    name = "lower"

    def result(self, x: Kind) -> Kind:
        return Kind("string", x.shape, complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.strings(tf.strings.lower(x.values, "utf-8"))


class Strip(_Text, TokenStep):
    """Removes white space at both ends, no-break spaces too."""

    name = "strip"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.strings(stripped(x.values))


class RegexReplace(_Text, TokenStep):
    """Replaces matches of an RE2 `pattern`; `\\1` in `rewrite` is its first group."""

    name = "regex_replace"

    pattern: str
    rewrite: str = ""
    replace_global: bool = True

    def result(self, x: Kind) -> Kind:
        try:  # Arrow has the RE2 that TensorFlow has, and loads at once
            pc.replace_substring_regex(pa.array([""]), self.pattern, self.rewrite)
        except pa.ArrowInvalid as error:
            raise StepError(f"takes RE2's syntax: {' '.join(str(error).split())}") from None
        return super().result(x)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.strings(tf.strings.regex_replace(x.values, self.pattern, self.rewrite, self.replace_global))


class Split(_Text):
    """Splits at `separator`, or else at white space. Empty tokens are dropped."""

    name = "split"
    layouts = FLAT

    separator: Annotated[str, Field(min_length=1)] | None = None

    def result(self, x: Kind) -> Kind:
        return _TOKEN_LIST

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        texts = x.as_list()
        words = tf.strings.split(texts.values, self.separator)
        return Values(words.values, None, (*texts.splits, words.row_splits)).strings().as_list()


class Ngrams(_Text, ListStep):
    """Every run of tokens with a length in `ngram_range`."""

    name = "ngrams"
    layouts = ("vector", "list")

    ngram_range: tuple[NgramLength, NgramLength]
    separator: str = " "

    def result(self, x: Kind) -> Kind:
        if self.ngram_range[0] > self.ngram_range[1]:
            raise StepError("needs an ngram_range of [shortest, longest]")
        return _TOKEN_LIST

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        import tensorflow_transform as tft

        found = tft.ngrams(x.as_list().ragged().to_sparse(), tuple(self.ngram_range), self.separator)
        return Values(found.values, None, x.splits_of(found.indices[:, 0]))


class BagOfWords(Ngrams):
    """`ngrams` without repeats."""

    name = "bag_of_words"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return DeduplicateTensorPerRow().apply(super().apply(x, fitted, context), fitted, context)


class WordCount(ListStep):
    """The number of tokens."""

    name = "word_count"
    layouts = ("vector", "list", "nested list")

    def result(self, x: Kind) -> Kind:
        return Kind("int", complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return Values(x.lengths())


class Tfidf(NoneIsZero, ListStep):
    """From a list of ids, writes `NAME_index` (the distinct ids) and `NAME_weight`."""

    name = "tfidf"
    types = ("int", "bool")
    layouts = ("vector", "list")
    suffixes = ("_index", "_weight")

    vocab_size: Count | None = None
    smooth: bool = True

    def result(self, x: Kind) -> Kind:
        id_count(x, self.vocab_size, "vocab_size", MAX_ROW_VALUES)
        return Kind("float", (None,), complete=x.complete)

    def summarize(self, x: Values, context: Context) -> DocumentCounts:
        size = id_count(x, self.vocab_size, "vocab_size", MAX_ROW_VALUES)
        return DocumentCounts.of(context.sample(self._terms(x.as_tensors(), size)[0]), size)

    def fit(self, summary: DocumentCounts, context: Context) -> Numbers:
        context.record(documents=summary.documents, vocab_size=summary.vocab_size)
        holding = np.bincount(summary.ids, summary.counts, summary.vocab_size)
        with np.errstate(divide="ignore"):
            return Numbers(values=np.log((summary.documents + self.smooth) / (holding + self.smooth)) + 1)

    def outputs(self, x: Values, fitted: Numbers, context: Context) -> list[Values]:
        terms, counts = self._terms(x, len(fitted.values))
        frequency = tf.cast(counts, tf.float64) / tf.cast(tf.gather(x.lengths(), terms.row_ids()), tf.float64)
        weights = frequency * tf.gather(fitted.values, terms.values)
        return [terms.ids(terms.values, len(fitted.values)), terms.floats(weights)]

    def _terms(self, x: Values, size: int) -> tuple[Values, tf.Tensor]:
        """Each row's distinct ids, and how often it holds each."""
        lists = x.as_list()
        pairs, _, counts = tf.unique_with_counts(tf.sort(lists.row_ids() * size + lists.values % size))
        return Values(pairs % size, None, x.splits_of(pairs // size)), counts


class DeduplicateTensorPerRow(RearrangingStep):
    """Keeps the first of each value in a row."""

    name = "deduplicate_tensor_per_row"
    layouts = FLAT

    def result(self, x: Kind) -> Kind:
        return Kind(x.type, (None,), ids=x.ids, least_ids=x.least_ids, complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        """All rows at once; TFT's own loops over them."""
        lists = x.as_list()
        distinct, codes = tf.unique(lists.values, tf.int64)
        count = tf.maximum(tf.size(distinct, tf.int64), 1)
        pairs = tf.unique(lists.row_ids() * count + codes).y
        return replace(lists, values=tf.gather(distinct, pairs % count), splits=x.splits_of(pairs // count))
