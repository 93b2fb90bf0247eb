"""Categories"""

from __future__ import annotations

import functools
import re
from collections import Counter
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tftflow.columns import buffers
from tftflow.columns.kinds import Kind
from tftflow.errors import listed
from tftflow.features.steps.base import (
    DENSE,
    TOKENS,
    AssetName,
    ColumnStep,
    Count,
    Int64,
    ListStep,
    Names,
    NoneIsZero,
    Numbering,
    Record,
    StepError,
    Weights,
    floats,
)
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Fitted, NumbersByToken
from tftflow.features.steps.tables import Asset
from tftflow.features.steps.token_files import read_vocabulary
from tftflow.features.summaries.tokens import Counts
from tftflow.features.summaries.vocabulary import (
    TokenCounts,
    Vocabulary,
    VocabularyFile,
    VocabularySpec,
    is_nearly_all_distinct,
)
from tftflow.graph.observations import Observation
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values, both

Word64 = Annotated[int, Field(ge=0, lt=2**63)]

MAX_DENSE_WIDTH = 20_000  # of one_hot and multi_hot
_MAX_COUNTED_TOKENS = 1_000_000
_BREAKS = {"\n": "\N{SYMBOL FOR LINE FEED}", "\r": "\N{SYMBOL FOR CARRIAGE RETURN}"}  # as a text file spells them
_SPELT_BREAK = r"\xe2\x90[\x8a\x8d]"


class FittedVocabulary(Fitted):
    tokens: pa.Array
    name: str
    file_format: str
    lines: pa.Array | None = None  # of its file, where they are more than the tokens

    @functools.cached_property
    def spells_breaks(self) -> bool:
        return self.file_format == "text" and pc.match_substring_regex(self.tokens, _SPELT_BREAK).true_count > 0


class _Vocabulary(Numbering):
    types = TOKENS

    num_oov_buckets: Annotated[int, Field(ge=0, lt=2**31)] = 0
    default_value: Int64 = -1
    file_format: Literal["text", "tfrecord_gzip"] = "text"

    @property
    def _has_only_classes(self) -> bool:
        """Whether nothing says what is to become of a token without an id."""
        return not self.num_oov_buckets and self.default_value == -1

    def _cardinality(self, tokens: int) -> int:
        return tokens + self.num_oov_buckets if self.num_oov_buckets else max(tokens, self.default_value + 1)

    def _ids(self, x: Kind, least_tokens: int) -> Kind:
        return Kind("int", x.shape, ids=True, least_ids=self._cardinality(least_tokens), complete=x.complete)

    def apply(self, x: Values, fitted: FittedVocabulary, context: Context) -> Values:
        """The ids of tf.lookup.StaticVocabularyTable, from a plain table, which is quicker to save and load."""
        text, size, buckets = x.as_text().values, len(fitted.tokens), self.num_oov_buckets
        for character, symbol in _BREAKS.items() if fitted.spells_breaks else ():
            text = tf.strings.regex_replace(text, character, symbol)
        asset = Asset(fitted.name, fitted.tokens if fitted.lines is None else fitted.lines, fitted.file_format)
        ids = context.index(fitted.tokens, text, size if buckets else self.default_value, asset)
        if self.observes_rows and context.scope.observations is not None:
            unseen = size if buckets else -1  # which is most often the same table
            table = self.named("file") or f"of {self.named('vocabulary')!r}"
            known = context.index(fitted.tokens, text, unseen, asset) != unseen
            context.observe(Observation("known_token", context.subject, table), x, known)
        if context.is_label and self._has_only_classes:
            context.observe(Observation("new_class", repr(context.slot.feature), ""), x, ids < 0)
        if buckets > 1:
            ids = tf.where(ids < size, ids, size + tf.strings.to_hash_bucket_fast(text, buckets))
        context.record(size=size, file=context.scope.tables.files.get(asset.name), plain=asset.lists(fitted.tokens))
        return x.ids(ids, self._cardinality(size), 0 if buckets else min(self.default_value, 0))

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return record.tokens(values)


class ComputeAndApplyVocabulary(_Vocabulary):
    """The token's rank by count, by summed `weights`, or by mutual information with `labels`. Features that give the
    same `shared` name have one vocabulary, counted over all their columns. TFT's coverage parameters need a Python
    `key_fn`, and so a module.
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
        return self._ids(x, len(reserved) or 1)

    @property
    def _has_only_classes(self) -> bool:
        return super()._has_only_classes and not (self.top_k or self.frequency_threshold)

    @property
    def lists_classes(self) -> bool:
        return self._has_only_classes and not self.labels

    @property
    def writes_asset(self) -> bool:
        return True

    def vocabulary_file(self, name: str) -> VocabularyFile:
        reserved = tuple(token.encode() for token in self.reserved_tokens or ())
        return VocabularyFile(name, reserved, self.store_frequency, self.file_format == "text")

    def summarize(self, x: Values, context: Context) -> TokenCounts:
        spec = VocabularySpec(
            top_k=self.top_k,
            threshold=self.frequency_threshold if self.labels else self.frequency_threshold or None,
            one_a_line=self.file_format == "text",
            integers=context.kind.type != "string",
            adjusted_mutual_info=self.use_adjusted_mutual_info,
            min_diff_from_avg=self.min_diff_from_avg,
        )
        counted = context.count(spec, x)
        if spec.one_a_line and buffers.bytes_of(counted.counts.tokens).min(initial=255) <= ord("\r"):
            counted = replace(counted, counts=_with_breaks_spelt(counted.counts))
        if self.labels and self.use_adjusted_mutual_info and np.any(counted.counts.weights < 0):
            raise StepError("takes no negative `weights` with use_adjusted_mutual_info. Leave them out with `filter`")
        return counted

    def fit(self, summary: Vocabulary, context: Context) -> FittedVocabulary:
        self._warn(summary, context)
        context.record(distinct=summary.distinct)
        if not (self.weights or self.labels or self.reserved_tokens):
            known = 0 if summary.has_no_token else summary.scores.sum()
            context.record(unseen_share=1 - known / summary.total if summary.total else 0.0)
        ranked = summary.arranged(self.fingerprint_shuffle, self.vocabulary_file(context.asset_name).reserved)
        lines = self._with_frequencies(ranked) if self.store_frequency else None
        return FittedVocabulary(
            tokens=ranked.tokens, name=context.asset_name, file_format=self.file_format, lines=lines
        )

    def _with_frequencies(self, ranked: Vocabulary) -> pa.Array:
        scores = [str(score if self.weights or self.labels else int(score)) for score in ranked.scores.tolist()]
        text = pc.replace_substring(ranked.tokens, " ", "__SPACE__") if self.file_format == "text" else ranked.tokens
        return pc.binary_join_element_wise(pa.array(scores, text.type), text, pa.scalar(b" ", text.type))

    def _warn(self, summary: Vocabulary, context: Context) -> None:
        context.warn_if_flat(summary)
        _warn_if_spaced(summary.tokens, context)
        if summary.has_no_token:
            context.warn("has an empty vocabulary, so every token is unseen. Check its values and frequency_threshold.")
        if warning := summary.kept_ids_warning():
            context.warn(warning)
        if self.weights is None and is_nearly_all_distinct(summary.distinct, summary.total):
            context.warn(
                f"is nearly all distinct ({summary.distinct:,} of {summary.total:,.0f} values), like an id or free "
                "text. Consider `keep`, `drop` or `split`."
            )


class ApplyVocabulary(_Vocabulary):
    """Looks tokens up in a UTF-8 `file`, one a line, or in another `feature`'s vocabulary."""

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
        return self._ids(x, 1 if self.file is None else len(read_vocabulary(self.file, self.file_format)))

    def fit(self, summary: None, context: Context) -> FittedVocabulary:
        if self.file is None:
            return context.borrowed
        tokens = read_vocabulary(self.file, self.file_format)
        _warn_if_spaced(tokens, context)
        return FittedVocabulary(tokens=tokens, name=context.asset_name, file_format=self.file_format)


def _with_breaks_spelt(counts: Counts) -> Counts:
    tokens = counts.tokens
    for character, symbol in _BREAKS.items():
        tokens = pc.replace_substring(tokens, character, symbol)
    return Counts.of(tokens, counts.weights, counts.labels, counts.label_totals)


def _warn_if_spaced(tokens: pa.Array, context: Context) -> None:
    suspects = tokens.filter(pc.match_substring_regex(tokens, r"^[^!-~]|[^!-~]$|\xc2\xa0")).to_pylist()
    texts = [token.decode(errors="backslashreplace") for token in suspects]
    changed = {text: plain for text in texts if (plain := text.strip().replace("\xa0", " ")) != text}
    plains = tokens.filter(pc.is_in(tokens, pa.array(changed.values(), pa.large_binary()))).to_pylist()
    twins = Counter([*changed.values(), *(each.decode() for each in plains)])
    if found := [text for text, plain in changed.items() if twins[plain] > 1]:
        context.warn(
            f"has tokens that differ from others only in white space: {listed(found, most=3):.200}. If they mean the "
            "same, put `strip` first, or regex_replace for a no-break space inside."
        )


class HashStrings(Numbering):
    """A hash of the token, below `hash_buckets`. `key` is two integers that salt it."""

    name = "hash_strings"
    types = TOKENS

    hash_buckets: Count
    key: tuple[Word64, Word64] | None = None

    def result(self, x: Kind) -> Kind:
        return Kind("int", x.shape, ids=True, least_ids=self.hash_buckets, complete=x.complete)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        text, buckets = x.as_text().values, self.hash_buckets
        if self.key is None:
            return x.ids(tf.strings.to_hash_bucket_fast(text, buckets), buckets)
        return x.ids(tf.strings.to_hash_bucket_strong(text, buckets, list(self.key)), buckets)


def id_count(x: Kind | Values, given: int | None, parameter: str, most: int) -> int:
    """How many ids there are; of a Kind, -1 where only the fit will tell."""
    if isinstance(x, Kind) and given is None and not (x.ids or x.type == "bool"):
        raise StepError(f"needs ids. Put a vocabulary, hash_strings or a bucket step before it, or give `{parameter}`")
    count = given or (x.least_ids if isinstance(x, Kind) else x.cardinality or 0)
    if count > most:
        raise StepError(
            f"would be at least {count:,} wide, and the limit is {most:,}. "
            "Lower the number of buckets or tokens before it, or leave the ids for an embedding"
        )
    return (given or -1) if isinstance(x, Kind) else count


class _Hot(ColumnStep):
    types = ("int", "bool")

    depth: Annotated[int, Field(ge=1, le=MAX_DENSE_WIDTH)] | None = None

    def _depth(self, x: Kind | Values) -> int:
        return id_count(x, self.depth, "depth", MAX_DENSE_WIDTH)

    def _ids(self, x: Values, context: Context) -> tf.Tensor:
        """-1 for what is missing and has no id of its own."""
        context.record(depth=self._depth(x))
        return x.values if x.coded or x.present is None else tf.where(x.present, x.values, -1)


class OneHot(_Hot):
    """A vector with a 1 at the id; all 0 for -1."""

    name = "one_hot"
    layouts = DENSE

    def result(self, x: Kind) -> Kind:
        return Kind("float", (*x.shape, self._depth(x)), complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        return Values(tf.one_hot(self._ids(x, context), self._depth(x)))


class MultiHot(_Hot, ListStep):
    """A vector with a 1 at each of the row's ids."""

    name = "multi_hot"

    def result(self, x: Kind) -> Kind:
        return Kind("float", (self._depth(x),), complete=True)

    def apply(self, x: Values, fitted: None, context: Context) -> Values:
        depth, ids = self._depth(x), self._ids(x, context)
        lists = x.as_list(both((ids >= 0) & (ids < depth), x.present if x.splits else None))  # a gap is no item
        places = tf.stack([lists.row_ids(), lists.values], axis=1)
        counts = tf.scatter_nd(places, tf.ones_like(lists.values, tf.float32), tf.stack([x.rows(), depth]))
        return Values(tf.ensure_shape(tf.minimum(counts, 1), [None, depth]))


class CountEncode(NoneIsZero):
    """How often the token occurs in the fitted data, or its share; 0 when unseen or missing."""

    name = "count_encode"
    types = TOKENS

    normalize: bool = False

    def result(self, x: Kind) -> Kind:
        return floats(x)

    def summarize(self, x: Values, context: Context) -> TokenCounts:
        return context.count(VocabularySpec(top_k=_MAX_COUNTED_TOKENS, one_a_line=False), x)

    def fit(self, summary: Vocabulary, context: Context) -> NumbersByToken:
        context.warn_if_flat(summary)
        if summary.distinct > summary.size:
            raise StepError(
                f"has {summary.distinct:,} distinct values, and the limit is {summary.size:,}. Put hash_strings before "
                "it, or use `aggregate` with the statistic count"
            )
        _warn_if_spaced(summary.tokens, context)
        context.record(distinct=summary.distinct, total=int(summary.total))
        counts = summary.scores * (not summary.has_no_token) / (max(summary.total, 1) if self.normalize else 1)
        return NumbersByToken(tokens=summary.tokens, values=np.append(counts, 0).astype(np.float32))

    def apply(self, x: Values, fitted: NumbersByToken, context: Context) -> Values:
        return x.floats(tf.gather(fitted.values, context.index(fitted.tokens, x.as_text().values, len(fitted.tokens))))
