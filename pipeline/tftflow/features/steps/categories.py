"""Categories: these steps turn tokens into ids or counts, and ids into vectors."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tftflow.columns import buffers
from tftflow.columns.kinds import Kind
from tftflow.features.steps.base import (
    DENSE,
    TOKENS,
    AssetName,
    ColumnStep,
    Count,
    Gaps,
    ListStep,
    Names,
    StandIn,
    StepError,
    Weights,
    floats,
)
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import NumbersByToken
from tftflow.features.steps.token_files import read_vocabulary
from tftflow.features.steps.token_ids import (
    FittedVocabulary,
    VocabularyStep,
    check_ids,
    id_count,
    warn_if_spaced,
    with_break_symbols,
)
from tftflow.features.summaries.vocabulary import (
    TokenCounts,
    Vocabulary,
    VocabularyFile,
    VocabularySpec,
    is_nearly_all_distinct,
)
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, both

Word64 = Annotated[int, Field(ge=0, lt=2**63)]

MAX_DENSE_WIDTH = 20_000  # of one_hot and multi_hot
_MAX_COUNTED_TOKENS = 1_000_000  # of count_encode


class ComputeAndApplyVocabulary(VocabularyStep[TokenCounts | Vocabulary]):
    """Gives the token's rank by count, by summed `weights`, or by mutual information with `labels`. Features that give
    the same `shared` name have one vocabulary, counted over all their columns. TFT's coverage parameters need a Python
    `key_fn`, and so a module.

    >>> rows = pd.DataFrame({"pet": ["dog", "cat", "dog", None]})
    >>> features = {"pet": ["compute_and_apply_vocabulary"]}
    >>> tftflow.preview({"features": features}, input=rows)
       pet
    0    0
    1    1
    2    0
    3   -1
    """

    name = "compute_and_apply_vocabulary"
    bare = "top_k"

    top_k: Count | None = None
    frequency_threshold: Annotated[float, Field(ge=0)] | None = None
    vocab_filename: AssetName = None
    weights: Weights = None
    labels: Annotated[str | None, Names("labels")] = None
    use_adjusted_mutual_info: bool = False
    min_diff_from_avg: float | None = 0.0
    fingerprint_shuffle: bool = False
    store_frequency: bool = False
    reserved_tokens: list[str] | None = None
    shared: Annotated[str | None, Names("shared")] = None

    def result(self, x: Kind) -> Kind:
        reserved = self.reserved_tokens or []
        if len(set(reserved)) < len(reserved):
            raise StepError("has a token twice in reserved_tokens. Remove one")
        if self.file_format == "text" and not all(re.fullmatch(r"[^\r\n]+", token) for token in reserved):
            raise StepError(
                "cannot reserve an empty token or a line break in a text file. Set file_format: tfrecord_gzip"
            )
        return self.ids_kind(x, len(reserved) or 1)

    @property
    def expects_no_unseen(self) -> bool:
        return super().expects_no_unseen and not (self.top_k or self.frequency_threshold)

    @property
    def lists_classes(self) -> bool:
        return self.expects_no_unseen and not self.labels

    @property
    def writes_asset(self) -> bool:
        return True

    def vocabulary_file(self, name: str) -> VocabularyFile:
        reserved = tuple(token.encode() for token in self.reserved_tokens or ())
        return VocabularyFile(name, reserved, has_counts=self.store_frequency, is_text=self.file_format == "text")

    def summarize(self, x: Values, context: Context) -> TokenCounts:
        threshold = self.frequency_threshold
        if threshold == 0 and not self.labels:  # A token whose weights sum to less than 0 is kept too.
            threshold = None
        spec = VocabularySpec(
            top_k=self.top_k,
            threshold=threshold,
            one_a_line=self.file_format == "text",
            integers=context.kind.type != "string",
            adjusted_mutual_info=self.use_adjusted_mutual_info,
            min_diff_from_avg=self.min_diff_from_avg,
        )
        summary = context.count(spec, x)
        # Most batches have no byte as low as a line break, which is quick to tell.
        if spec.one_a_line and buffers.bytes_of(summary.counts.tokens).min(initial=255) <= ord("\r"):
            summary = replace(summary, counts=with_break_symbols(summary.counts))
        if self.labels and self.use_adjusted_mutual_info and np.any(summary.counts.weights < 0):
            raise StepError("takes no negative `weights` with use_adjusted_mutual_info. Leave them out with `filter`")
        return summary

    def fit(self, summary: TokenCounts | Vocabulary, context: Context) -> FittedVocabulary:
        assert isinstance(summary, Vocabulary)  # The job has pruned and ordered the counts.
        self._warn(summary, context)
        context.record(distinct=summary.distinct)
        if not (self.weights or self.labels or self.reserved_tokens):
            covered = 0 if summary.has_no_token else summary.scores.sum()
            context.record(unseen_share=1 - covered / summary.total if summary.total else 0.0)
        reserved = self.vocabulary_file(context.asset_name).reserved
        vocabulary = summary.arranged(reserved, shuffle=self.fingerprint_shuffle)
        return FittedVocabulary(
            tokens=vocabulary.tokens,
            name=context.asset_name,
            file_format=self.file_format,
            lines=self._lines_with_frequencies(vocabulary) if self.store_frequency else None,
        )

    def _lines_with_frequencies(self, vocabulary: Vocabulary) -> pa.Array:
        """Returns the "frequency token" lines that TFT writes."""
        scores = vocabulary.scores.tolist()
        if not (self.weights or self.labels):
            scores = [int(score) for score in scores]
        tokens = vocabulary.tokens
        if self.file_format == "text":
            tokens = pc.replace_substring(tokens, " ", "__SPACE__")
        frequencies = pa.array([str(score) for score in scores], tokens.type)
        return pc.binary_join_element_wise(frequencies, tokens, pa.scalar(b" ", tokens.type))

    def _warn(self, summary: Vocabulary, context: Context) -> None:
        context.warn_if_flat(summary)
        warn_if_spaced(summary.tokens, context)
        if summary.has_no_token:
            context.warn("has an empty vocabulary, so every token is unseen. Check its values and frequency_threshold.")
        if warning := summary.kept_ids_warning():
            context.warn(warning)
        if self.weights is None and is_nearly_all_distinct(summary.distinct, summary.total):
            context.warn(
                f"is nearly all distinct ({summary.distinct:,} of {summary.total:,.0f} values), like an id or free "
                "text. Consider `keep`, `drop` or `split`."
            )


class ApplyVocabulary(VocabularyStep[None]):
    """Looks tokens up in a UTF-8 `file`, one a line, or in another `feature`'s vocabulary.

    >>> rows = pd.DataFrame({"start": ["Oslo", "Oslo", "Rome"], "end": ["Rome", "Lima", "Oslo"]})
    >>> features = {"start": ["compute_and_apply_vocabulary"], "end": [{"apply_vocabulary": {"feature": "start"}}]}
    >>> tftflow.preview({"features": features}, input=rows)
       start  end
    0      0    1
    1      0   -1
    2      1    0
    """

    name = "apply_vocabulary"
    bare = "file"

    file: Annotated[str | None, Names("file")] = None
    feature: Annotated[str | None, Names("vocabulary")] = None

    @property
    def observes_rows(self) -> bool:
        return True

    def result(self, x: Kind) -> Kind:
        if (self.file is None) == (self.feature is None):
            raise StepError("needs either `file` or `feature`")
        least_tokens = 1 if self.file is None else len(read_vocabulary(self.file, self.file_format))
        return self.ids_kind(x, least_tokens)

    def fit(self, summary: None, context: Context) -> FittedVocabulary:
        if self.file is None:
            return context.borrowed
        tokens = read_vocabulary(self.file, self.file_format)
        warn_if_spaced(tokens, context)
        return FittedVocabulary(tokens=tokens, name=context.asset_name, file_format=self.file_format)


class HashStrings(ColumnStep[None, None]):
    """Gives a hash of the token, below `hash_buckets`. `key` is two integers that salt it.

    >>> rows = pd.DataFrame({"pet": ["dog", "cat", "dog"]})  # Equal tokens get equal ids.
    >>> features = {"pet": [{"hash_strings": 10}]}
    >>> tftflow.preview({"features": features}, input=rows)
       pet
    0    2
    1    6
    2    2
    """

    name = "hash_strings"
    types = TOKENS

    hash_buckets: Count
    key: tuple[Word64, Word64] | None = None

    def result(self, x: Kind) -> Kind:
        return Kind("int", x.shape, ids=True, least_ids=self.hash_buckets, complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        text = x.as_text().values
        if self.key is None:
            ids = tf.strings.to_hash_bucket_fast(text, self.hash_buckets)
        else:
            ids = tf.strings.to_hash_bucket_strong(text, self.hash_buckets, list(self.key))
        return x.ids(ids, self.hash_buckets)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.OWN_ID


class _Hot(ColumnStep[None, None]):
    """A step that gives a vector with one position for each id."""

    types = ("int", "bool")

    depth: Annotated[int, Field(ge=1, le=MAX_DENSE_WIDTH)] | None = None

    def _depth_before_fit(self, x: Kind) -> int:
        """Returns the vector's length, which is -1 where only the fit will tell."""
        check_ids(x, self.depth, "depth", MAX_DENSE_WIDTH)
        return self.depth or -1

    def _ids_and_depth(self, x: Values, context: Context) -> tuple[tf.Tensor, int]:
        """Returns the ids, with -1 for a gap that has no id of its own, and the vector's length."""
        depth = id_count(x, self.depth, MAX_DENSE_WIDTH)
        context.record(depth=depth)
        if x.gaps_have_ids or x.present is None:
            return x.values, depth
        return tf.where(x.present, x.values, -1), depth


class OneHot(_Hot):
    """Gives a vector with a 1 at the id. For -1 it is all 0.

    >>> rows = pd.DataFrame({"x": [0, 2, -1]})
    >>> features = {"x": [{"one_hot": 3}]}
    >>> tftflow.preview({"features": features}, input=rows)
                     x
    0  [1.0, 0.0, 0.0]
    1  [0.0, 0.0, 1.0]
    2  [0.0, 0.0, 0.0]
    """

    name = "one_hot"
    layouts = DENSE

    def result(self, x: Kind) -> Kind:
        return Kind("float", (*x.shape, self._depth_before_fit(x)), complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        ids, depth = self._ids_and_depth(x, context)
        return Values(tf.one_hot(ids, depth))


class MultiHot(_Hot, ListStep[None, None]):
    """Gives a vector with a 1 at each of the row's ids.

    >>> rows = pd.DataFrame({"x": [[0, 2], [1, 1], []]})
    >>> features = {"x": [{"multi_hot": 3}]}
    >>> tftflow.preview({"features": features}, input=rows)
                     x
    0  [1.0, 0.0, 1.0]
    1  [0.0, 1.0, 0.0]
    2  [0.0, 0.0, 0.0]
    """

    name = "multi_hot"

    def result(self, x: Kind) -> Kind:
        return Kind("float", (self._depth_before_fit(x),), complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        ids, depth = self._ids_and_depth(x, context)
        is_item = (ids >= 0) & (ids < depth)
        if x.splits:  # A gap in a list is no item, even where it has an id.
            is_item = both(is_item, x.present)
        lists = x.as_list(is_item)
        indices = tf.stack([lists.row_ids(), lists.values], axis=1)
        counts = tf.scatter_nd(indices, tf.ones_like(lists.values, tf.float32), tf.stack([x.rows(), depth]))
        return Values(tf.ensure_shape(tf.minimum(counts, 1), [None, depth]))


class CountEncode(ColumnStep[TokenCounts | Vocabulary, NumbersByToken]):
    """Gives how often the token occurs in the fitted data, or its share. An unseen or missing token gets 0.

    >>> rows = pd.DataFrame({"pet": ["dog", "cat", "dog", None]})
    >>> features = {"pet": ["count_encode"]}
    >>> tftflow.preview({"features": features}, input=rows)
       pet
    0  2.0
    1  1.0
    2  2.0
    3  0.0
    """

    name = "count_encode"
    types = TOKENS

    normalize: bool = False

    def result(self, x: Kind) -> Kind:
        return floats(x)

    def summarize(self, x: Values, context: Context) -> TokenCounts:
        return context.count(VocabularySpec(top_k=_MAX_COUNTED_TOKENS, one_a_line=False), x)

    def fit(self, summary: TokenCounts | Vocabulary, context: Context) -> NumbersByToken:
        assert isinstance(summary, Vocabulary)  # The job has pruned and ordered the counts.
        context.warn_if_flat(summary)
        if summary.distinct > summary.size:
            raise StepError(
                f"has {summary.distinct:,} distinct values, and the limit is {summary.size:,}. Put hash_strings before "
                "it, or use `aggregate` with the statistic count"
            )
        warn_if_spaced(summary.tokens, context)
        context.record(distinct=summary.distinct, total=int(summary.total))
        counts = np.zeros_like(summary.scores) if summary.has_no_token else summary.scores
        if self.normalize:
            counts = counts / max(summary.total, 1)
        return NumbersByToken(tokens=summary.tokens, values=np.append(counts, 0).astype(np.float32))

    def apply(self, x: Values, fitted: NumbersByToken, context: Context) -> Values:
        indices = context.index(fitted.tokens, x.as_text().values, len(fitted.tokens))
        return x.floats(tf.gather(fitted.values, indices))

    def stand_in(self, x: Values, fitted: NumbersByToken, context: Context) -> StandIn:
        """A missing token is like an unseen one, for which 0 is the true answer."""
        return np.zeros(())

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN
