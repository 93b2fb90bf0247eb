"""Text: these steps rewrite text, split it into tokens, and work on lists of tokens."""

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
    Gaps,
    ListStep,
    RearrangingStep,
    StandIn,
    StepError,
    TokenStep,
)
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Numbers
from tftflow.features.steps.token_ids import check_ids, id_count
from tftflow.features.summaries.shapes import DocumentCounts
from tftflow.graph.tensors import stripped, tf
from tftflow.graph.values import MAX_ROW_VALUES, Values

NgramLength = Annotated[int, Field(ge=1, le=100)]

_TOKEN_LIST = Kind("string", (None,), complete=True)


class Lower(TokenStep):
    """Puts text in lower case, in any script.

    >>> rows = pd.DataFrame({"x": ["Oslo", "ÉCOLE"]})
    >>> features = {"x": ["lower"]}
    >>> tftflow.preview({"features": features}, input=rows)
           x
    0   oslo
    1  école
    """

    name = "lower"

    def result(self, x: Kind) -> Kind:
        return Kind("string", x.shape, complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.strings(tf.strings.lower(x.values, "utf-8"))


class Strip(TokenStep):
    """Removes white space at both ends, no-break spaces too.

    >>> rows = pd.DataFrame({"x": ["  Oslo", "New York "]})
    >>> features = {"x": ["strip"]}
    >>> tftflow.preview({"features": features}, input=rows)["x"].tolist()
    ['Oslo', 'New York']
    """

    name = "strip"

    def result(self, x: Kind) -> Kind:
        return Kind("string", x.shape)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return x.strings(stripped(x.values))


class RegexReplace(TokenStep):
    """Replaces matches of an RE2 `pattern`; `\\1` in `rewrite` is its first group.

    >>> rows = pd.DataFrame({"x": ["room 12", "gate 7"]})
    >>> features = {"x": [{"regex_replace": {"pattern": "[0-9]+", "rewrite": "N"}}]}
    >>> tftflow.preview({"features": features}, input=rows)
            x
    0  room N
    1  gate N
    """

    name = "regex_replace"

    pattern: str
    rewrite: str = ""
    replace_global: bool = True

    def result(self, x: Kind) -> Kind:
        try:  # Arrow has the RE2 that TensorFlow has, and loads at once.
            pc.replace_substring_regex(pa.array([""]), self.pattern, self.rewrite)
        except pa.ArrowInvalid as error:
            raise StepError(f"takes RE2's syntax: {' '.join(str(error).split())}") from None
        return Kind("string", x.shape)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        replaced = tf.strings.regex_replace(x.values, self.pattern, self.rewrite, replace_global=self.replace_global)
        return x.strings(replaced)


class Split(ColumnStep[None, None]):
    """Splits at `separator`, or else at white space. Empty tokens are dropped.

    >>> rows = pd.DataFrame({"x": ["red,,green", "blue", None]})
    >>> features = {"x": [{"split": ","}]}
    >>> tftflow.preview({"features": features}, input=rows)
                  x
    0  [red, green]
    1        [blue]
    2            []
    """

    name = "split"
    types = ("string",)
    layouts = FLAT

    separator: Annotated[str, Field(min_length=1)] | None = None

    def result(self, x: Kind) -> Kind:
        return _TOKEN_LIST

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        texts = x.as_list()
        words = tf.strings.split(texts.values, self.separator)
        words_by_text = Values(words.values, None, (*texts.splits, words.row_splits))
        return words_by_text.strings().as_list()


class Ngrams(ListStep[None, None]):
    """Lists every run of tokens with a length in `ngram_range`.

    >>> rows = pd.DataFrame({"x": ["a b c", "d"]})
    >>> features = {"x": ["split", {"ngrams": [1, 2]}]}
    >>> tftflow.preview({"features": features}, input=rows)
                         x
    0  [a, a b, b, b c, c]
    1                  [d]
    """

    name = "ngrams"
    types = ("string",)
    layouts = ("vector", "list")

    ngram_range: tuple[NgramLength, NgramLength]
    separator: str = " "

    def result(self, x: Kind) -> Kind:
        shortest, longest = self.ngram_range
        if shortest > longest:
            raise StepError("needs an ngram_range of [shortest, longest]")
        return _TOKEN_LIST

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        import tensorflow_transform as tft

        ngrams = tft.ngrams(x.as_list().ragged().to_sparse(), tuple(self.ngram_range), self.separator)
        return Values(ngrams.values, None, x.splits_of(ngrams.indices[:, 0]))


class BagOfWords(Ngrams):
    """Lists the `ngrams` without repeats.

    >>> rows = pd.DataFrame({"x": ["a b a b", "d"]})
    >>> features = {"x": ["split", {"bag_of_words": [1, 2]}]}
    >>> tftflow.preview({"features": features}, input=rows)
                      x
    0  [a, a b, b, b a]
    1               [d]
    """

    name = "bag_of_words"

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return _without_repeats(super().apply(x, fitted, context))


class WordCount(ListStep[None, None]):
    """Counts a row's tokens.

    >>> rows = pd.DataFrame({"x": ["to be or not", "yes", None]})
    >>> features = {"x": ["split", "word_count"]}
    >>> tftflow.preview({"features": features}, input=rows)
       x
    0  4
    1  1
    2  0
    """

    name = "word_count"
    layouts = ("vector", "list", "nested list")

    def result(self, x: Kind) -> Kind:
        return Kind("int", complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return Values(x.lengths())


class Tfidf(ListStep[DocumentCounts, Numbers]):
    """From a list of ids, writes `NAME_index` (the distinct ids) and `NAME_weight`.

    >>> rows = pd.DataFrame({"x": [[0, 0, 0, 1], [0, 1]]})  # Each id is in every row, so its idf is 1.
    >>> features = {"x": [{"tfidf": 2}]}
    >>> tftflow.preview({"features": features}, input=rows)
      x_index      x_weight
    0  [0, 1]  [0.75, 0.25]
    1  [0, 1]    [0.5, 0.5]
    """

    name = "tfidf"
    types = ("int", "bool")
    layouts = ("vector", "list")
    suffixes = ("_index", "_weight")

    vocab_size: Count | None = None
    smooth: bool = True

    def result(self, x: Kind) -> Kind:
        check_ids(x, self.vocab_size, "vocab_size", MAX_ROW_VALUES)
        return Kind("float", (None,), complete=x.complete)

    def summarize(self, x: Values, context: Context) -> DocumentCounts:
        size = id_count(x, self.vocab_size, MAX_ROW_VALUES)
        terms, _ = _term_counts(x.as_tensors(), size)
        return DocumentCounts.of(context.sample(terms), size)

    def fit(self, summary: DocumentCounts, context: Context) -> Numbers:
        """Returns each id's inverse document frequency."""
        context.record(documents=summary.documents, vocab_size=summary.vocab_size)
        documents_with_id = np.bincount(summary.ids, summary.counts, summary.vocab_size)
        smoothing = 1 if self.smooth else 0
        with np.errstate(divide="ignore"):
            return Numbers(values=np.log((summary.documents + smoothing) / (documents_with_id + smoothing)) + 1)

    def outputs(self, x: Values, fitted: Numbers, context: Context) -> list[Values]:
        size = len(fitted.values)
        terms, counts = _term_counts(x, size)
        frequency = tf.cast(counts, tf.float64) / tf.cast(tf.gather(x.lengths(), terms.row_ids()), tf.float64)
        weights = frequency * tf.gather(fitted.values, terms.values)
        return [terms.ids(terms.values, size), terms.floats(weights)]

    def stand_in(self, x: Values, fitted: Numbers, context: Context) -> StandIn:
        """A missing token is like an unseen one, for which 0 is the true answer."""
        return np.zeros(())

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN


def _term_counts(x: Values, size: int) -> tuple[Values, tf.Tensor]:
    """Returns each row's distinct ids, and how often the row holds each."""
    lists = x.as_list()
    # A row and an id are packed into one number, so that all rows are counted at once.
    pairs, _, counts = tf.unique_with_counts(tf.sort(lists.row_ids() * size + lists.values % size))
    return Values(pairs % size, None, x.splits_of(pairs // size)), counts


class DeduplicateTensorPerRow(RearrangingStep):
    """Keeps the first of each value in a row.

    >>> rows = pd.DataFrame({"x": [[3, 1, 3, 2], [5, 5]]})
    >>> features = {"x": ["deduplicate_tensor_per_row"]}
    >>> tftflow.preview({"features": features}, input=rows)
               x
    0  [3, 1, 2]
    1        [5]
    """

    name = "deduplicate_tensor_per_row"
    layouts = FLAT

    def result(self, x: Kind) -> Kind:
        return Kind(x.type, (None,), ids=x.ids, least_ids=x.least_ids, complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return _without_repeats(x)


def _without_repeats(x: Values) -> Values:
    """Keeps the first of each value in a row. It takes all rows at once, where TFT's function loops over them."""
    lists = x.as_list()
    distinct, codes = tf.unique(lists.values, tf.int64)
    count = tf.maximum(tf.size(distinct, tf.int64), 1)
    pairs = tf.unique(lists.row_ids() * count + codes).y  # Each packs a row and a value's code into one number.
    return replace(lists, values=tf.gather(distinct, pairs % count), splits=x.splits_of(pairs // count))
