"""Computes tft.vocabulary from our own token counts, and makes the files that TFT's analyzers write."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.features.steps.tables import Asset
from tftflow.features.summaries.tokens import Counts, as_tokens
from tftflow.features.summaries.vocabulary import ANY_LABEL, TokenCounts, Vocabulary, VocabularySpec
from tftflow.graph.tensors import flat_array
from tftflow.transform.tft.internals import Ordering

_RESHAPING = ("Identity", "Reshape", "Squeeze", "ExpandDims")
_BY_LABEL = (Ordering.MUTUAL_INFORMATION, Ordering.WEIGHTED_MUTUAL_INFORMATION)


def spec_of(merge: Any, prune: Any, write: Any) -> VocabularySpec:
    """Reads the spec from a vocabulary's nodes. It leaves to `with_coverage` what shards cannot prune apart."""
    top_k = prune.top_k
    threshold = _threshold(prune.frequency_threshold, prune.informativeness_threshold)
    if prune.key_fn:
        top_k = None
        threshold = min(threshold, _coverage_threshold(prune))
    return VocabularySpec(
        top_k,
        threshold,
        one_a_line=write.file_format == "text",
        integers=write.input_dtype != "string",
        adjusted_mutual_info=merge.use_adjusted_mutual_info,
        min_diff_from_avg=merge.min_diff_from_avg,
        overlapping_labels=merge.vocab_ordering_type in _BY_LABEL,
    )


def _threshold(frequency: float, informativeness: float) -> float:
    return frequency if frequency > 0 else informativeness


def _coverage_threshold(prune: Any) -> float:
    return _threshold(prune.coverage_frequency_threshold, prune.coverage_informativeness_threshold)


def unfiltered(tokens: tf.Tensor) -> tf.Tensor:
    """Returns the tokens as they were before TFT dropped those that a text file cannot hold.

    TFT matches every token against a pattern for that, and we match only each distinct one.
    """
    is_masked = tokens.op.type == "GatherV2" and tokens.op.name.split("/")[-2].startswith("boolean_mask")
    return tokens.op.inputs[0] if is_masked and tokens.dtype == tf.string else tokens


def input_of(tokens: tf.Tensor, inputs: Mapping[str, Any]) -> str | None:
    """Returns the input whose values the tokens are, only reshaped or padded with empty strings."""
    while tokens.op.type in _RESHAPING or _pads_with_empty(tokens.op):
        # The values are the third input of a SparseToDense.
        tokens = tokens.op.inputs[0] if tokens.op.type in _RESHAPING else tokens.op.inputs[2]
    return next((name for name, tensor in inputs.items() if getattr(tensor, "values", tensor) is tokens), None)


def _pads_with_empty(op: tf.Operation) -> bool:
    """Returns whether it only pads text with empty strings. Unchecked indices could repeat, and so drop values."""
    is_padding = op.type == "SparseToDense" and op.get_attr("T") == tf.string and op.get_attr("validate_indices")
    return bool(is_padding and tf.get_static_value(op.inputs[3]) == b"")


def count(spec: VocabularySpec, ordering: int, tensors: Sequence[tf.Tensor]) -> TokenCounts:
    """Returns a batch's counts, from the tensors that TFT has reduced it to: its tokens, and then their weights."""
    token_tensor, *weight_tensors = tensors
    tokens = flat_array(token_tensor) if token_tensor.dtype == tf.string else as_tokens(token_tensor.numpy())
    weights = [tensor.numpy().astype(np.float64) for tensor in weight_tensors]
    if ordering not in _BY_LABEL:
        return TokenCounts(spec, Counts.of(tokens, *weights))
    # TFT's last two tensors hold each token's weight for each label, and its count. A summed weight may come first.
    of_any_label = weights[0] if ordering == Ordering.WEIGHTED_MUTUAL_INFORMATION else weights[-1]
    return TokenCounts(spec, _counts_by_label(tokens, np.column_stack([of_any_label, weights[-2]])))


def _counts_by_label(tokens: pa.Array, table: np.ndarray) -> Counts:
    """Converts a dense table of weights.

    It has a row for each token and a last one for the whole batch. Its first column is for any label, and then each
    label has one.
    """
    labels = pa.concat_arrays([pa.array([ANY_LABEL], pa.large_binary()), as_tokens(np.arange(table.shape[1] - 1))])
    rows, columns = np.nonzero((table[:-1] != 0) | (np.arange(len(labels)) == 0))
    return Counts(tokens.take(rows), table[rows, columns], labels.take(columns), Counts(labels, table[-1]))


def with_coverage(vocabulary: Vocabulary, prune: Any) -> Vocabulary:
    """Prunes an ordered vocabulary to the best tokens of all, and the best of each key that `key_fn` gives."""
    if not prune.key_fn or vocabulary.has_no_token:
        return vocabulary
    threshold = _threshold(prune.frequency_threshold, prune.informativeness_threshold)
    is_earlier = np.arange(vocabulary.size) < vocabulary.earlier_count
    best = np.flatnonzero(is_earlier | (vocabulary.scores >= threshold))[: prune.top_k]
    kept = {*np.flatnonzero(is_earlier), *best}

    tokens = vocabulary.tokens.to_pylist()
    seen_by_key = Counter[Any]()
    for index in np.flatnonzero(vocabulary.scores >= _coverage_threshold(prune)):
        key = prune.key_fn(tokens[index])
        seen_by_key[key] += 1
        if seen_by_key[key] <= (prune.coverage_top_k or math.inf):
            kept.add(index)
    return vocabulary.take(np.array(sorted(kept), np.int64)).ordered()


def as_vocabulary(tokens: Sequence[Any], scores: Sequence[Any], top_k: int | None = None) -> Vocabulary:
    """Wraps what another analyzer has for a file, in its order. A score is whatever stands before its token."""
    array = pa.array([token if isinstance(token, bytes) else str(token) for token in tokens], pa.large_binary())
    vocabulary = Vocabulary(VocabularySpec(top_k), array, np.array(scores, object))
    return vocabulary if len(array) else vocabulary.ordered()  # An empty one gets the placeholder.


def as_asset(vocabulary: Vocabulary, write: Any, reserved: Sequence[bytes], *, has_whole_scores: bool) -> Asset:
    """Returns the file that TFT's ``write`` node would make of the vocabulary."""
    is_placeholder = vocabulary.has_no_token
    # Where TFT has sorted early, it has already put the placeholder in, which then stays beside the reserved tokens.
    if write.input_is_sorted:
        vocabulary = replace(vocabulary, has_no_token=False)
    arranged = vocabulary.arranged(reserved, shuffle=write.fingerprint_shuffle)
    lines = arranged.tokens
    if write.store_frequency:
        whole_count = len(lines) if has_whole_scores or is_placeholder else len(reserved)
        scores = [*map(int, arranged.scores[:whole_count]), *arranged.scores[whole_count:].tolist()]
        pairs = zip(scores, lines.to_pylist(), strict=True)
        lines = pa.array([f"{score} ".encode() + token for score, token in pairs], pa.large_binary())
    return Asset(write.vocab_filename, lines, write.file_format)
