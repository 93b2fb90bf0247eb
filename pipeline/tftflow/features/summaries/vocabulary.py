"""Turns token counts into an ordered vocabulary, by tft.vocabulary's rules."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.errors import TftflowError
from tftflow.features.summaries.base import encode
from tftflow.features.summaries.tokens import Counts

# A lookup table cannot be empty. These are the placeholders that TFT writes, and that its users' code looks for.
PLACEHOLDER_TOKEN = b"49d0cd50-04bb-48c0-bc6f-5b575dce351a"
_PLACEHOLDER_INTEGER = b"-1"

ANY_LABEL = b""  # the label under which the rows themselves are counted, where a row may have several


def classes_name(feature: str, label: str) -> str:
    """Returns what the classes of a target encoding are called among a fit's vocabularies."""
    return f"{feature} (classes of {label})"


def is_nearly_all_distinct(distinct: int, total: float) -> bool:
    """Returns whether a column looks like ids or free text, for which a vocabulary is of little use."""
    return total >= 20 and distinct >= 0.9 * total


@dataclass(frozen=True)
class VocabularySpec:
    """The parameters that decide which tokens a vocabulary keeps, and how it scores them."""

    top_k: int | None = None
    threshold: float | None = None  # the lowest score that is kept
    _: KW_ONLY
    one_a_line: bool = True  # for a text file, which has no room for an empty token or a line break
    integers: bool = False  # whether the tokens were numbers
    adjusted_mutual_info: bool = False
    min_diff_from_avg: float | None = 0.0
    overlapping_labels: bool = False  # a row may have several, so the rows themselves are counted under ANY_LABEL


@dataclass(frozen=True)
class VocabularyFile:
    """How a vocabulary's asset is laid out, for reading the same file of an earlier fit."""

    name: str
    reserved: tuple[bytes, ...]  # the tokens that come first
    _: KW_ONLY
    has_counts: bool  # whether each line starts with its token's frequency
    is_text: bool


@dataclass(frozen=True)
class TokenCounts:
    """The one summary that may outgrow a worker. Shards of it are pruned apart, and then make a Vocabulary."""

    spec: VocabularySpec
    counts: Counts

    @property
    def size(self) -> int:
        return self.counts.size

    @classmethod
    def combine(cls, parts: Sequence[TokenCounts]) -> TokenCounts:
        return cls(parts[0].spec, Counts.combine([part.counts for part in parts]))

    def pruned(self, earlier: pa.Array | None = None) -> Vocabulary:
        """Scores the tokens, and keeps the best. The counts must be complete for their tokens.

        The scores of ``earlier`` tokens outlive the pruning, for `Vocabulary.after`.
        """
        spec, counts = self.spec, self.counts
        if counts.labels is None:
            tokens, scores = counts.tokens, counts.weights
        else:
            tokens, scores = _mutual_information(spec, counts)
        is_usable = _fits_a_line(tokens) if spec.one_a_line else np.ones(len(tokens), bool)
        is_kept = is_usable if spec.threshold is None else is_usable & (scores >= spec.threshold)
        distinct = int(is_usable.sum())
        vocabulary = Vocabulary(
            spec,
            tokens.filter(is_kept),
            scores[is_kept],
            distinct=distinct,
            total=counts.weights.sum(),
            left_out=len(tokens) - distinct,
        )._best()
        if earlier is None:
            return vocabulary
        is_earlier = _is_in(tokens, earlier)
        return replace(vocabulary, earlier_scores=(Counts(tokens.filter(is_earlier), scores[is_earlier]),))


@dataclass(frozen=True)
class Vocabulary:
    """The best tokens of some shards, with their scores. After `ordered`, they go from the best down."""

    spec: VocabularySpec
    tokens: pa.Array
    scores: np.ndarray
    distinct: int = 0  # before top_k and the threshold
    total: float = 0  # the summed weight of all tokens
    left_out: int = 0  # distinct tokens that a text file cannot hold
    _: KW_ONLY
    has_no_token: bool = False  # whether its one token is the placeholder
    earlier_scores: tuple[Counts, ...] = ()  # of the tokens of an earlier fit, for `after`
    earlier_count: int = 0  # The first so many tokens are those of an earlier fit, and keep their ids.
    crowded_out: int = 0  # new tokens for which those leave no room

    @property
    def size(self) -> int:
        return len(self.tokens)

    @property
    def is_empty(self) -> bool:
        return self.distinct + self.left_out == 0

    @property
    def varies(self) -> bool:
        return self.distinct + self.left_out > 1

    @classmethod
    def combine(cls, parts: Sequence[Vocabulary]) -> Vocabulary:
        return cls(
            parts[0].spec,
            pa.concat_arrays([part.tokens for part in parts]),
            np.concatenate([part.scores for part in parts]),
            distinct=sum(part.distinct for part in parts),
            total=sum(part.total for part in parts),
            left_out=sum(part.left_out for part in parts),
            earlier_scores=tuple(counts for part in parts for counts in part.earlier_scores),
        )._best()

    def ordered(self) -> Vocabulary:
        """Returns the tokens in the order of their ids, or the placeholder if there is none."""
        if not self.size:
            placeholder = _PLACEHOLDER_INTEGER if self.spec.integers else PLACEHOLDER_TOKEN
            tokens = pa.array([placeholder], pa.large_binary())
            return replace(self, tokens=tokens, scores=np.ones(1), has_no_token=True)
        return self if self.earlier_count else self.take(self._ranking())

    def after(self, earlier: pa.Array) -> Vocabulary:
        """Puts an ordered vocabulary behind the ``earlier`` tokens, as far as top_k has room. Those all stay."""
        if not len(earlier):
            return self
        current = self.take(np.arange(0 if self.has_no_token else self.size))
        room = None if self.spec.top_k is None else max(self.spec.top_k - len(earlier), 0)
        new_indices = np.flatnonzero(~_is_in(current.tokens, earlier))
        added = current.take(new_indices[:room])
        return replace(
            self,
            tokens=pa.concat_arrays([earlier, added.tokens]),
            scores=np.concatenate([current._scores_of(earlier), added.scores]),
            has_no_token=False,
            earlier_scores=(),
            earlier_count=len(earlier),
            crowded_out=len(new_indices) - added.size,
        )

    def _scores_of(self, earlier: pa.Array) -> np.ndarray:
        """Returns the score that each earlier token has now, which is 0 if it no longer occurs."""
        scored = [Counts(self.tokens, self.scores), *self.earlier_scores]
        tokens = pa.concat_arrays([counts.tokens for counts in scored])
        scores = np.concatenate([*(counts.weights for counts in scored), np.zeros(1, self.scores.dtype)])
        return scores[pc.index_in(earlier, tokens).fill_null(-1).to_numpy()]

    def kept_ids_warning(self) -> str | None:
        """Returns what is amiss with the result of `after`, if anything. The message follows the vocabulary's name."""
        if self.earlier_count and not np.count_nonzero(self.scores[: self.earlier_count]):
            return "keeps its earlier ids, but none of those tokens occurs. Check --keep_ids_from."
        if self.crowded_out:
            return (
                f"has no room beside its {self.earlier_count:,} earlier tokens for {self.crowded_out:,} new ones, "
                "which count as unseen. Raise top_k, or fit without --keep_ids_from."
            )
        return None

    def arranged(self, reserved: Sequence[bytes], *, shuffle: bool) -> Vocabulary:
        """Applies TFT's fingerprint_shuffle and reserved_tokens to an ordered vocabulary."""
        vocabulary = self._shuffled() if shuffle else self
        if not reserved:
            return vocabulary
        first = pa.array(reserved, pa.large_binary())
        if self.has_no_token:  # The reserved tokens make the placeholder needless.
            rest = vocabulary.take(np.arange(0))
        else:
            rest = vocabulary.take(np.flatnonzero(~_is_in(vocabulary.tokens, first)))
        scores = np.concatenate([np.full(len(first), -1.0), rest.scores])
        return replace(rest, tokens=pa.concat_arrays([first, rest.tokens]), scores=scores)

    def _shuffled(self) -> Vocabulary:
        """Orders the tokens by their SHA-1 digests, but for those that keep their earlier ids."""
        movable = self.tokens[self.earlier_count :].to_pylist()
        digests = pa.array([hashlib.sha1(token, usedforsecurity=False).digest() for token in movable], pa.binary())
        order = pc.sort_indices(digests).to_numpy().astype(np.int64)
        return self.take(np.concatenate([np.arange(self.earlier_count), self.earlier_count + order]))

    def _ranking(self) -> np.ndarray:
        """Returns the indices in TFT's order: by falling score, and then by reverse byte order."""
        table = pa.table({"score": self.scores, "token": self.tokens})
        return np.asarray(pc.sort_indices(table, [("score", "descending"), ("token", "descending")]).to_numpy())

    def _best(self) -> Vocabulary:
        """Keeps the top_k tokens, in no certain order."""
        top_k = self.spec.top_k
        return self if top_k is None or self.size <= top_k else self.take(self._ranking()[:top_k])

    def take(self, indices: np.ndarray) -> Vocabulary:
        return replace(self, tokens=self.tokens.take(indices), scores=self.scores[indices])


def _is_in(tokens: pa.Array, others: pa.Array) -> np.ndarray:
    return pc.is_in(tokens, others).to_numpy(zero_copy_only=False)


def _fits_a_line(tokens: pa.Array) -> np.ndarray:
    """Returns a mask of the tokens that are not empty and have no line break."""
    if buffers.bytes_of(tokens).min(initial=255) > ord("\r"):  # This spares most vocabularies the slow pattern.
        return np.diff(buffers.offsets_of(tokens)) > 0
    return ~buffers.flags(pc.match_substring_regex(tokens, r"^$|[\r\n]"))


class _Contingency(NamedTuple):
    """The summed weights of tokens and labels, together and apart."""

    joint: np.ndarray  # [tokens, labels]
    by_token: np.ndarray  # [tokens, 1]
    by_label: np.ndarray  # [labels]
    rows: float


def _contingency(spec: VocabularySpec, counts: Counts) -> tuple[pa.Array, _Contingency]:
    """Returns the distinct tokens, and their table."""
    assert counts.label_totals is not None
    labels, by_label = counts.label_totals.tokens, counts.label_totals.weights
    tokens, codes = encode(counts.tokens)
    joint = np.zeros((len(tokens), len(labels)))
    joint[codes, pc.index_in(counts.labels, labels).to_numpy()] = counts.weights
    if not spec.overlapping_labels:
        return tokens, _Contingency(joint, joint.sum(axis=1, keepdims=True), by_label, by_label.sum())

    any_label = labels.index(ANY_LABEL).as_py()
    rows = by_label[any_label]
    by_token = joint[:, [any_label]]
    if np.any(np.round(by_token) > np.round(rows)):
        raise TftflowError(
            f"A vocabulary with labels has the token {tokens[by_token.argmax()].as_py()!r} more often than there "
            "are rows. Mutual information needs each row's tokens as a set: use tft.deduplicate_tensor_per_row."
        )
    return tokens, _Contingency(np.delete(joint, any_label, axis=1), by_token, np.delete(by_label, any_label), rows)


def _mutual_information(spec: VocabularySpec, counts: Counts) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct tokens, and TFT's score of each one's mutual information with the labels."""
    from tensorflow_transform import analyzers, info_theory

    tokens, (joint, by_token, by_label, rows) = _contingency(spec, counts)
    min_diff = spec.min_diff_from_avg
    if min_diff is None:
        min_diff = analyzers.calculate_recommended_min_diff_from_avg(rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = np.clip(joint / by_token, 1e-6, 1 - 1e-6) * by_token  # TFT keeps the shares off 0 and 1.
        by_chance = by_token * by_label / rows
        terms = joint * np.log2(joint / by_chance)
    is_counted = (by_chance > 0) & (np.abs(by_chance - joint) >= min_diff) & (np.round(by_token) < np.round(rows))
    if spec.adjusted_mutual_info:
        for weight in np.unique(by_token):  # The expected value is slow to compute, and alike for tokens of one weight.
            has_weight = by_token[:, 0] == weight
            for label in np.flatnonzero(is_counted[has_weight].any(axis=0)):
                expected = info_theory.calculate_partial_expected_mutual_information(rows, weight, by_label[label])
                terms[has_weight, label] -= expected
    return tokens, np.where(is_counted, terms, 0).sum(axis=1)
