from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tftflow.engine.marks import Mark
from tftflow.errors import TftflowError, listed
from tftflow.steps.context import Context
from tftflow.steps.rules import MAX_DENSE_WIDTH
from tftflow.steps.tables import Asset
from tftflow.steps.values import Values
from tftflow.steps.vocabulary_file import read_vocabulary
from tftflow.summaries.vocabulary import Vocabulary, VocabularySpec

_MAX_COUNTED_TOKENS = 1_000_000
_NEARLY_ALL = 0.9
_ENOUGH_TO_TELL = 20


def compute_and_apply_vocabulary(x: Values, context: Context, **params: Any) -> Values:
    spec = VocabularySpec(
        top_k=params["top_k"],
        threshold=params["frequency_threshold"] if params["labels"] else params["frequency_threshold"] or None,
        one_a_line=params["file_format"] == "text",
        integers=context.kind.type != "string",
        adjusted_mutual_info=params["use_adjusted_mutual_info"],
        min_diff_from_avg=params["min_diff_from_avg"],
    )
    vocabulary = context.count(spec, x, params["weights"], params["labels"])
    _warn(context, vocabulary, weighted=params["weights"] is not None)
    ids = _look_up(x, context, *_own_tokens(context), params["num_oov_buckets"], params["default_value"])
    context.record(distinct=vocabulary.distinct)
    if not (params["weights"] or params["labels"] or params["reserved_tokens"]):
        known = 0 if vocabulary.is_empty else vocabulary.scores.sum()
        context.record(unseen_share=1 - known / vocabulary.total if vocabulary.total else 0.0)
    return ids


def apply_vocabulary(
    x: Values,
    context: Context,
    file: str | None,
    feature: str | None,
    num_oov_buckets: int,
    default_value: int,
    file_format: str,
) -> Values:
    if feature is not None:
        tokens, asset = _own_tokens(context.vocabulary_of(feature))
    else:
        tokens = context.once(lambda: read_vocabulary(str(file), file_format, context.step.digest))
        asset = Asset(context.asset_name, tokens, file_format)
        _warn_if_spaced(context, tokens)
    if context.evaluation.marks is not None:
        unseen = len(tokens) if num_oov_buckets else -1  # which is most often the table that _look_up makes
        known = context.index(tokens, x.as_text().values, unseen, asset) != unseen
        context.mark(Mark("known_token", context.subject, file or f"of {feature!r}"), x, known)
    return _look_up(x, context, tokens, asset, num_oov_buckets, default_value)


def hash_strings(x: Values, context: Context, hash_buckets: int, key: tuple[int, int] | None) -> Values:
    text = x.as_text().values
    if key is None:
        return x.ids(tf.strings.to_hash_bucket_fast(text, hash_buckets), hash_buckets)
    return x.ids(tf.strings.to_hash_bucket_strong(text, hash_buckets, list(key)), hash_buckets)


def one_hot(x: Values, context: Context, depth: int | None) -> Values:
    return Values(tf.one_hot(_ids_or_none(x), _depth(x, context, depth)))


def multi_hot(x: Values, context: Context, depth: int | None) -> Values:
    depth, ids = _depth(x, context, depth), _ids_or_none(x)
    lists = x.as_list((ids >= 0) & (ids < depth))
    places = tf.stack([lists.row_ids(), lists.values], axis=1)
    counts = tf.scatter_nd(places, tf.ones_like(lists.values, tf.float32), tf.stack([x.rows(), depth]))
    return Values(tf.ensure_shape(tf.minimum(counts, 1), [None, depth]))


def count_encode(x: Values, context: Context, normalize: bool) -> Values:
    counted = context.count(VocabularySpec(top_k=_MAX_COUNTED_TOKENS, one_a_line=False), x)
    context.warn_if_flat(not counted.is_empty, counted.distinct > 1)
    if counted.distinct > counted.size:
        context.warn(f"has {counted.distinct:,} distinct values; all but the top {counted.size:,} are counted as 0.")
    _warn_if_spaced(context, counted.tokens)
    context.record(distinct=counted.distinct, total=int(counted.total))
    counts = counted.scores * (not counted.is_empty) / (max(counted.total, 1) if normalize else 1)
    places = context.index(counted.tokens, x.as_text().values, counted.size)
    return x.floats(tf.gather(np.append(counts, 0).astype(np.float32), places))


def _own_tokens(context: Context) -> tuple[pa.Array, Asset]:
    """The tokens of a fitted compute_and_apply_vocabulary, and its file."""
    params = context.step.params

    def arrange() -> tuple[pa.Array, Asset]:
        reserved = [token.encode() for token in params["reserved_tokens"] or ()]
        vocabulary = context.evaluation.fitted[context.slot].arranged(params["fingerprint_shuffle"], reserved)
        lines = vocabulary.tokens
        if params["store_frequency"]:
            whole = not (params["weights"] or params["labels"])
            scores = [str(int(score) if whole else score).encode() for score in vocabulary.scores.tolist()]
            text = pc.replace_substring(lines, " ", "__SPACE__") if params["file_format"] == "text" else lines
            space = pa.scalar(b" ", pa.large_binary())
            lines = pc.binary_join_element_wise(pa.array(scores, pa.large_binary()), text, space)
        return vocabulary.tokens, Asset(context.asset_name, lines, params["file_format"])

    tokens, asset = context.once(arrange)
    return tokens, asset


def _look_up(x: Values, context: Context, tokens: pa.Array, asset: Asset, buckets: int, default: int) -> Values:
    """The ids that tf.lookup.StaticVocabularyTable gives, from a plain table, which is quicker to save and load."""
    text, size = x.as_text().values, len(tokens)
    ids = context.index(tokens, text, size if buckets else default, asset)
    if buckets > 1:
        ids = tf.where(ids < size, ids, size + tf.strings.to_hash_bucket_fast(text, buckets))
    context.record(size=size, file=context.evaluation.tables.files.get(asset.name), plain=asset.lists(tokens))
    return x.ids(ids, size + buckets) if buckets else x.ids(ids, max(size, default + 1), min(default, 0))


def _warn(context: Context, vocabulary: Vocabulary, weighted: bool) -> None:
    context.warn_if_flat(vocabulary.distinct + vocabulary.left_out > 0, vocabulary.distinct + vocabulary.left_out > 1)
    _warn_if_spaced(context, vocabulary.tokens)
    if vocabulary.is_empty:
        context.warn("has an empty vocabulary, so every token is unseen. Check its values and frequency_threshold.")
    if vocabulary.left_out:
        context.warn(
            f"has {vocabulary.left_out:,} distinct tokens with a line break. A text vocabulary cannot hold them, so "
            "they count as unseen. Clean them with regex_replace, or set file_format: tfrecord_gzip."
        )
    if not weighted and vocabulary.total >= _ENOUGH_TO_TELL and vocabulary.distinct >= _NEARLY_ALL * vocabulary.total:
        context.warn(
            f"is nearly all distinct ({vocabulary.distinct:,} of {vocabulary.total:,.0f} values), like an id or free "
            "text. Consider `keep`, `drop` or `split`."
        )


def _warn_if_spaced(context: Context, tokens: pa.Array) -> None:
    if not context.is_final:
        return
    suspects = tokens.filter(pc.match_substring_regex(tokens, r"^[^!-~]|[^!-~]$|\xc2\xa0")).to_pylist()
    texts = [token.decode(errors="backslashreplace") for token in suspects]
    changed = {text: plain for text in texts if (plain := text.strip().replace("\xa0", " ")) != text}
    plains = pa.array(changed.values(), pa.large_binary())
    twins = Counter(changed.values()) + Counter(
        each.decode() for each in tokens.filter(pc.is_in(tokens, plains)).to_pylist()
    )
    if found := [text for text, plain in changed.items() if twins[plain] > 1]:
        context.warn(
            f"has tokens that differ from others only in white space: {listed(found, most=3):.200}. If they mean the "
            "same, put `strip` first, or regex_replace for a no-break space inside."
        )


def _ids_or_none(x: Values) -> tf.Tensor:
    """-1 for what is missing and has no id of its own."""
    return x.values if x.coded or x.present is None else tf.where(x.present, x.values, -1)


def _depth(x: Values, context: Context, depth: int | None) -> int:
    depth = depth or x.cardinality or 0
    if depth > MAX_DENSE_WIDTH:
        raise TftflowError(
            f"{context.step.name} in {context.chain.name!r} would be {depth:,} wide, and the limit is "
            f"{MAX_DENSE_WIDTH:,}. Lower the vocabulary's top_k, or leave the ids for an embedding."
        )
    context.record(depth=depth)
    return depth
