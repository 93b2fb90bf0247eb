"""What the steps on tokens and ids share: looking tokens up in a vocabulary, and knowing how many ids there are."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tftflow.columns.kinds import Kind
from tftflow.errors import listed
from tftflow.features.steps.base import TOKENS, ColumnStep, Gaps, Int64, Record, StepError, SummaryT
from tftflow.features.steps.context import Context
from tftflow.features.steps.learnt import Fitted
from tftflow.features.steps.tables import Asset
from tftflow.features.summaries.tokens import Counts
from tftflow.graph.observations import Observation
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

# A text file has one token a line, so a line break inside a token is written as its Unicode symbol.
_BREAK_SYMBOLS = {"\n": "\N{SYMBOL FOR LINE FEED}", "\r": "\N{SYMBOL FOR CARRIAGE RETURN}"}
_ANY_BREAK_SYMBOL = r"\xe2\x90[\x8a\x8d]"  # in UTF-8
_MAYBE_SPACED = r"^[^!-~]|[^!-~]$|\xc2\xa0"  # an end that is not printable ASCII, or a no-break space


class FittedVocabulary(Fitted):
    """The tokens in the order of their ids, and the asset that they are written to."""

    tokens: pa.Array
    name: str
    file_format: str
    lines: pa.Array | None = None  # of its file, where they hold more than the tokens

    @functools.cached_property
    def has_break_symbols(self) -> bool:
        return self.file_format == "text" and pc.match_substring_regex(self.tokens, _ANY_BREAK_SYMBOL).true_count > 0


class VocabularyStep(ColumnStep[SummaryT, FittedVocabulary]):
    """A step that gives each token its id in a vocabulary. A gap is treated as an unseen token."""

    types = TOKENS

    num_oov_buckets: Annotated[int, Field(ge=0, lt=2**31)] = 0
    default_value: Int64 = -1
    file_format: Literal["text", "tfrecord_gzip"] = "text"

    @property
    def expects_no_unseen(self) -> bool:
        """Whether no parameter says what is to become of a token without an id."""
        return not self.num_oov_buckets and self.default_value == -1

    def ids_kind(self, x: Kind, least_tokens: int) -> Kind:
        """Returns the Kind of the result, for a vocabulary of at least so many tokens."""
        return Kind("int", x.shape, ids=True, least_ids=self._cardinality(least_tokens), complete=x.complete)

    def _cardinality(self, size: int) -> int:
        return size + self.num_oov_buckets if self.num_oov_buckets else max(size, self.default_value + 1)

    def apply(self, x: Values, fitted: FittedVocabulary, context: Context) -> Values:
        """Gives the ids of tf.lookup.StaticVocabularyTable from a plain table, which is quicker to save and load."""
        text = x.as_text().values
        if fitted.has_break_symbols:
            for character, symbol in _BREAK_SYMBOLS.items():
                text = tf.strings.regex_replace(text, character, symbol)

        size = len(fitted.tokens)
        asset = Asset(fitted.name, fitted.tokens if fitted.lines is None else fitted.lines, fitted.file_format)
        ids = context.index(fitted.tokens, text, size if self.num_oov_buckets else self.default_value, asset)
        if self.observes_rows and context.scope.observations is not None:
            self._observe_known_tokens(x, text, fitted, asset, context)
        if context.is_label and self.expects_no_unseen:
            context.observe(Observation("new_class", repr(context.slot.feature), ""), x, ids < 0)
        if self.num_oov_buckets > 1:
            ids = tf.where(ids < size, ids, size + tf.strings.to_hash_bucket_fast(text, self.num_oov_buckets))

        context.record(size=size, file=context.scope.tables.files.get(asset.name), plain=asset.lists(fitted.tokens))
        lowest_id = 0 if self.num_oov_buckets else min(self.default_value, 0)
        return x.ids(ids, self._cardinality(size), lowest_id)

    def _observe_known_tokens(
        self, x: Values, text: tf.Tensor, fitted: FittedVocabulary, asset: Asset, context: Context
    ) -> None:
        """Has the job count the rows with a token of the vocabulary, to tell if it matches nothing."""
        # This default is most often the one that `apply` has used, so that both share one table.
        unseen = len(fitted.tokens) if self.num_oov_buckets else -1
        is_known = context.index(fitted.tokens, text, unseen, asset) != unseen
        source = self.named("file") or f"of {self.named('vocabulary')!r}"
        context.observe(Observation("known_token", context.subject, source), x, is_known)

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.OWN_ID

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        return record.tokens(values)


def with_break_symbols(counts: Counts) -> Counts:
    """Returns the counts with the line breaks in their tokens written as symbols."""
    tokens = counts.tokens
    for character, symbol in _BREAK_SYMBOLS.items():
        tokens = pc.replace_substring(tokens, character, symbol)
    return Counts.of(tokens, counts.weights, counts.labels, counts.label_totals)


def warn_if_spaced(tokens: pa.Array, context: Context) -> None:
    """Warns of tokens that differ from another only in white space."""
    suspects = tokens.filter(pc.match_substring_regex(tokens, _MAYBE_SPACED)).to_pylist()
    texts = [token.decode(errors="backslashreplace") for token in suspects]
    tidied = {text: tidy for text in texts if (tidy := text.strip().replace("\xa0", " ")) != text}
    tidy_tokens = tokens.filter(pc.is_in(tokens, pa.array(tidied.values(), pa.large_binary()))).to_pylist()
    spellings = Counter([*tidied.values(), *(token.decode() for token in tidy_tokens)])
    if ambiguous := [text for text, tidy in tidied.items() if spellings[tidy] > 1]:
        context.warn(
            f"has tokens that differ from others only in white space: {listed(ambiguous, most=3):.200}. If they mean "
            "the same, put `strip` first, or regex_replace for a no-break space inside."
        )


def check_ids(x: Kind, configured: int | None, parameter: str, most: int) -> None:
    """Refuses a column that has too many ids, or is no ids. ``configured`` is their count as ``parameter`` gives it."""
    if configured is None and not (x.ids or x.type == "bool"):
        raise StepError(f"needs ids. Put a vocabulary, hash_strings or a bucket step before it, or give `{parameter}`")
    _check_count(configured or x.least_ids, most)


def id_count(x: Values, configured: int | None, most: int) -> int:
    """Returns how many ids there are, now that the steps before are fitted."""
    count = configured or x.cardinality or 0
    _check_count(count, most)
    return count


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise StepError(
            f"would be at least {count:,} wide, and the limit is {most:,}. "
            "Lower the number of buckets or tokens before it, or leave the ids for an embedding"
        )
