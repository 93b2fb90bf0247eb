"""One call of an analyzer of TFT: how a batch is summarized for it, and how the summary becomes its results."""

from __future__ import annotations

import functools
import pickle
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.errors import TftflowError, listed
from tftflow.features.summaries.combined import Combined
from tftflow.features.summaries.tokens import Counts
from tftflow.features.summaries.vocabulary import TokenCounts, Vocabulary, VocabularyFile, VocabularySpec
from tftflow.transform.tft import token_analyzers, unbatched
from tftflow.transform.tft.fitted_values import combined_values
from tftflow.transform.tft.internals import (
    LMomentsCombiner,
    Ordering,
    analyzers,
    empty_result,
    join_boundaries,
    nodes,
    top_k,
)

_SKIP_NON_FINITE = (analyzers.WeightedMeanAndVarCombiner, analyzers.QuantilesCombiner)


class File(NamedTuple):
    """An asset that a user's own Beam transform wrote."""

    name: str
    content: bytes


@dataclass(frozen=True)
class FittedAnalyzer:
    name: str
    results: dict[str, Any]  # by sink: a TensorProto, an Asset or a File
    keys: list[bytes] | None = None  # that rows are looked up by
    warnings: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # that make its results wrong
    values: dict[str, Any] = field(default_factory=dict)  # for the manifest; a vocabulary has its file instead


@dataclass
class Analyzer:
    source: Any  # the first node
    columns: list[frozenset[str]]  # behind each of its tensors
    reserved_tokens: Callable[[str], list[bytes]]
    sinks: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The same in every trace."""
        return str(self.sinks[0].tensor.name)

    @property
    def scope(self) -> list[str]:
        """TFT's names for the call, the outermost first, such as scale_to_z_score_1 and mean_and_var."""
        return re.split(r"[\[#\]]", self.source.label)[1:-1]

    @property
    def title(self) -> str:
        return f"{self.scope[0]} of {listed(sorted(frozenset().union(*self.columns)))}"

    @functools.cached_property
    def chain(self) -> dict[type, Any]:
        """Its nodes, by their class."""
        found = (operation.operation_def for sink in self.sinks for operation in operations(sink.future))
        return {type(node): node for node in found}

    @property
    def combiner(self) -> Any:
        return next((node.combiner for node in self.chain.values() if hasattr(node, "combiner")), None)

    @property
    def is_own(self) -> bool:
        """Whether it is a user's ptransform_analyzer, which takes batches rather than a summary."""
        return nodes.PTransform in self.chain

    @property
    def is_per_key(self) -> bool:
        return nodes.CacheableCombinePerKeyAccumulate in self.chain

    @property
    def looks_rows_up(self) -> bool:
        """A scaler's or bucketizer's analyzer does. count_per_key hands its table to the user."""
        return self.is_per_key and (
            len(self.source.tensors) > 2 or isinstance(self.combiner, analyzers.QuantilesCombiner)
        )

    @property
    def is_z_score(self) -> bool:
        return isinstance(self.combiner, analyzers.WeightedMeanAndVarCombiner)

    @property
    def tensors(self) -> list[tf.Tensor]:
        if self._ordering == Ordering.FREQUENCY:
            return [token_analyzers.unfiltered(self.source.tensors[0])]
        if isinstance(self.combiner, LMomentsCombiner):
            return unbatched.gaussian_input(self.source.tensors)
        return [*self.source.tensors, *self._unmasked]

    @functools.cached_property
    def _unmasked(self) -> list[tf.Tensor]:
        is_variance = self.is_z_score and not self.is_per_key
        return unbatched.sparse_variance_input(self.source.tensors) if is_variance else []

    @property
    def _ordering(self) -> int | None:
        return getattr(self.chain.get(nodes.VocabularyAccumulate), "vocab_ordering_type", None)

    @property
    def vocabulary(self) -> VocabularyFile | None:
        """Of an analyzer that numbers tokens."""
        if self._ordering is None and nodes.FlattenLists not in self.chain:
            return None
        write, reserving = (
            self.chain[nodes.VocabularyOrderAndWrite],
            self.chain.get(nodes.ExtractVocabularyReservedTokens),
        )
        reserved = tuple(self.reserved_tokens(reserving.name)) if reserving else ()
        return VocabularyFile(write.vocab_filename, reserved, write.store_frequency, write.file_format == "text")

    @property
    def settings(self) -> object:
        """What its summaries depend on, besides its tensors."""
        return pickle.dumps(self.combiner) if self._ordering is None else (self._spec, self._ordering)

    @property
    def _spec(self) -> VocabularySpec:
        parts = nodes.VocabularyMerge, nodes.VocabularyPrune, nodes.VocabularyOrderAndWrite
        return token_analyzers.spec_of(*map(self.chain.get, parts))

    def counted_input(self, inputs: Mapping[str, Any]) -> str | None:
        """The input whose values it merely counts, for a text file, which leaves empty tokens out."""
        is_plain = self._ordering == Ordering.FREQUENCY and self._spec.one_a_line
        return token_analyzers.input_of(self.tensors[0], inputs) if is_plain else None

    def count(self, column: pa.Array) -> TokenCounts:
        """What `summarize` would give, from one batch of its `counted_input`."""
        return TokenCounts(self._spec, Counts.of_raw_text(column))

    def summarize(self, tensors: Sequence[tf.Tensor]) -> Any:
        """From one batch's values of `tensors`."""
        if self._ordering is not None:
            return token_analyzers.count(self._spec, self._ordering, tensors)
        values = tuple(tensor.numpy() for tensor in tensors)
        if self.is_own:
            return values
        if isinstance(self.combiner, LMomentsCombiner):
            if not np.isfinite(values[0]).all():
                raise TftflowError(self._spoilt)
            return unbatched.gaussian_summary(*values)
        if self._unmasked:
            return Combined.of(self.combiner, values[:-1], not np.isfinite(values[-1]).all())
        if self.is_per_key:
            return Combined.by_key(self.combiner, values[0], values[1:], self._has_non_finite(values))
        return Combined.of(self.combiner, values, self._has_non_finite(values))

    def _has_non_finite(self, values: Sequence[np.ndarray]) -> bool:
        nothing = empty_result(self.combiner)
        if isinstance(self.combiner, _SKIP_NON_FINITE) or np.isnan(nothing):
            return False
        floats = (each for each in map(np.asarray, values) if each.dtype.kind == "f")
        return any(np.any(~np.isfinite(each) & (each != nothing)) for each in floats)

    def fit(self, summary: Any, earlier: pa.Array | None = None) -> FittedAnalyzer:
        """From the summary of all rows; for token counts, from their Vocabulary. ``earlier`` tokens keep their ids."""
        done: dict[Any, Sequence[Any]] = {}
        warnings: list[str] = []
        if isinstance(self.combiner, LMomentsCombiner):
            summary = unbatched.gaussian_accumulator(self.combiner, summary)

        def keeping_ids(found: Any) -> Any:
            if earlier is None or not isinstance(found, Vocabulary) or found.fixed:
                return found
            kept = found.after(earlier)
            warnings.extend(f"{self.title} {text}" for text in [kept.kept_ids_warning()] if text)
            return kept

        summary = keeping_ids(summary)

        def value(future: Any) -> Any:
            operation = future.parent_operation
            if isinstance(node := operation.operation_def, nodes.TensorSource):
                return summary
            if operation not in done:
                outputs = OPERATIONS[type(node)](self, node, *map(value, operation.inputs))
                done[operation] = list(map(keeping_ids, outputs))
            return done[operation][future.value_index]

        results = {
            sink.tensor.name: value(sink.future)
            if sink.is_asset_filepath
            else as_proto(value(sink.future), sink.tensor.dtype)
            for sink in self.sinks
        }
        keys = list(summary.accumulators) if self.looks_rows_up else None
        problems = tuple(self._problems(summary))
        return FittedAnalyzer(self.name, results, keys, tuple(warnings), problems, self._values(done))

    def _values(self, done: Mapping[Any, Sequence[Any]]) -> dict[str, Any]:
        """From the combiner's own outputs, which later nodes may have rescaled or written to a file."""
        outputs = {type(operation.operation_def): results[0] for operation, results in done.items()}
        if self.is_per_key:
            return combined_values(self.combiner, outputs[nodes.CacheableCombinePerKeyMerge])
        if self.vocabulary:
            return {}
        return combined_values(self.combiner, {None: outputs[nodes.CacheableCombineMerge]})

    @property
    def _spoilt(self) -> str:
        return (
            f"A NaN or an infinity reaches {self.title}, which would spoil its result for every row. Replace such "
            "values first, as in tf.where(tf.math.is_finite(x), x, 0.0), or `filter` their rows out."
        )

    def _problems(self, summary: Any) -> Iterator[str]:
        if isinstance(summary, Combined) and summary.has_non_finite:
            yield self._spoilt
        if (
            nodes.CacheableCombinePerKeyFormatLarge in self.chain
            and self.looks_rows_up
            and (spaced := sorted(key.decode(errors="backslashreplace") for key in summary.accumulators if b" " in key))
        ):
            yield (
                f"The key {listed(sorted(self.columns[0]))} of {self.title} has values with spaces, such as "
                f"{spaced[0]!r}. TFT cannot look those up in a file, so their rows would stay unscaled. "
                "Remove key_vocabulary_filename, or replace the spaces."
            )


def as_proto(value: Any, dtype: tf.DType) -> Any:
    return tf.make_tensor_proto(np.asarray(value, dtype.as_numpy_dtype), dtype)


def operations(future: Any) -> Iterator[Any]:
    """All that lead to one value, the last first."""
    yield future.parent_operation
    for earlier in future.parent_operation.inputs:
        yield from operations(earlier)


def _passed_on(_: Analyzer, node: Any, value: Any) -> Sequence[Any]:
    return [value]


def _columns_by_key(_: Analyzer, node: Any, outputs: dict[bytes, Any]) -> Sequence[Any]:
    infos = enumerate(node.combiner.output_tensor_infos())
    columns = (np.array([each[i] for each in outputs.values()], info.dtype.as_numpy_dtype) for i, info in infos)
    return [list(outputs), *columns]


def _lines_by_key(_: Analyzer, node: Any, outputs: dict[bytes, Any]) -> Sequence[Any]:
    return [token_analyzers.listed(list(outputs), [",".join(map(str, each)) for each in outputs.values()])]


def _approximate(analyzer: Analyzer, node: Any, rows: Sequence[Any]) -> Sequence[Any]:
    return [token_analyzers.listed([row[1] for row in rows], [row[0] for row in rows], top_k(analyzer.combiner))]


def _size(analyzer: Analyzer, node: Any, vocabulary: Any) -> Sequence[Any]:
    return [max(vocabulary.distinct, 1) if "Unfiltered" in node.label.partition("[")[0] else vocabulary.size]


def _written(analyzer: Analyzer, node: Any, vocabulary: Any, reserved: Sequence[bytes] = ()) -> Sequence[Any]:
    counted = analyzer._ordering in (Ordering.FREQUENCY, Ordering.WEIGHTED_FREQUENCY)
    is_whole = counted and not analyzer.source.tensors[-1].dtype.is_floating
    return [token_analyzers.as_asset(vocabulary, node, reserved, is_whole)]


# What each node makes of its inputs. The passes have already done the accumulating and merging.
OPERATIONS: dict[type, Callable[..., Sequence[Any]]] = {
    nodes.CacheableCombineAccumulate: _passed_on,
    nodes.CacheableCombineMerge: lambda _, node, combined: [combined.outputs()[None]],
    nodes.ExtractCombineMergeOutputs: lambda _, node, outputs: outputs,
    nodes.CacheableCombinePerKeyAccumulate: _passed_on,
    nodes.CacheableCombinePerKeyMerge: lambda _, node, combined: [combined.outputs()],
    nodes.CacheableCombinePerKeyFormatKeys: _columns_by_key,
    nodes.CacheableCombinePerKeyFormatLarge: _lines_by_key,
    nodes.ScaleAndFlattenPerKeyBucketBouandaries: lambda _, node, by_key: join_boundaries(by_key),
    nodes.FlattenLists: _approximate,
    nodes.VocabularyAccumulate: _passed_on,
    nodes.VocabularyMerge: _passed_on,
    nodes.VocabularyPrune: lambda _, node, vocabulary: [token_analyzers.covered(vocabulary, node)],
    nodes.VocabularyCount: _size,
    nodes.ExtractVocabularyReservedTokens: lambda analyzer, node: [analyzer.reserved_tokens(node.name)],
    nodes.VocabularyOrderAndWrite: _written,
}
KNOWN_NODES = {*OPERATIONS, nodes.TensorSource, nodes.PTransform}
