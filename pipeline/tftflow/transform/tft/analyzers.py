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

# These combiners leave NaNs and infinities out by themselves.
_SKIP_NON_FINITE = (analyzers.WeightedMeanAndVarCombiner, analyzers.QuantilesCombiner)


class File(NamedTuple):
    """An asset that a user's own Beam transform wrote."""

    name: str
    content: bytes


@dataclass(frozen=True)
class FittedAnalyzer:
    """What an analyzer has learnt, in a form that a later trace can put in the place of its sinks."""

    name: str
    results: dict[str, Any]  # by sink: a TensorProto, an Asset or a File
    keys: list[bytes] | None = None  # that rows are looked up by
    warnings: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # that make its results wrong
    values: dict[str, Any] = field(default_factory=dict)  # for the manifest; a vocabulary has its file instead


@dataclass
class Analyzer:
    """One call of an analyzer, such as tft.mean, as TFT leaves it in a traced graph.

    That is a chain of nodes. The first is a source, which names the tensors to analyze. The chain ends in a sink for
    each result, which is a placeholder tensor until a later trace replaces it with the fitted value.
    """

    source: Any  # the first node
    columns: list[frozenset[str]]  # behind each of its tensors
    reserved_tokens: Callable[[str], list[bytes]]  # gives those of a vocabulary, by its name
    sinks: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        """A name that is the same in every trace."""
        return str(self.sinks[0].tensor.name)

    @property
    def scope(self) -> list[str]:
        """TFT's names for the call, the outermost first, such as scale_to_z_score_1 and mean_and_var."""
        return re.split(r"[\[#\]]", self.source.label)[1:-1]

    @property
    def title(self) -> str:
        """What a message calls it, such as "mean of 'price'"."""
        return f"{self.scope[0]} of {listed(sorted(frozenset().union(*self.columns)))}"

    @functools.cached_property
    def chain(self) -> dict[type, Any]:
        """Its nodes, by their class."""
        all_nodes = (operation.operation_def for sink in self.sinks for operation in operations(sink.future))
        return {type(node): node for node in all_nodes}

    @property
    def combiner(self) -> Any:
        """TFT's object that accumulates the batches. tft.vocabulary and a ptransform_analyzer have none."""
        return next((node.combiner for node in self.chain.values() if hasattr(node, "combiner")), None)

    @property
    def is_ptransform(self) -> bool:
        """Whether it is a user's ptransform_analyzer, which takes batches rather than a summary."""
        return nodes.PTransform in self.chain

    @property
    def is_per_key(self) -> bool:
        return nodes.CacheableCombinePerKeyAccumulate in self.chain

    @property
    def looks_rows_up(self) -> bool:
        """Whether TFT looks each row's key up in the result, as in a scaler. count_per_key leaves that to the user."""
        return self.is_per_key and (
            len(self.source.tensors) > 2 or isinstance(self.combiner, analyzers.QuantilesCombiner)
        )

    @property
    def is_z_score(self) -> bool:
        return isinstance(self.combiner, analyzers.WeightedMeanAndVarCombiner)

    @property
    def tensors(self) -> list[tf.Tensor]:
        """The tensors to summarize: the source's, or those from before TFT filtered or reduced the batch."""
        if self._ordering == Ordering.FREQUENCY:
            return [token_analyzers.unfiltered(self.source.tensors[0])]
        if isinstance(self.combiner, LMomentsCombiner):
            return unbatched.gaussian_input(self.source.tensors)
        return [*self.source.tensors, *self._variance_input]

    @functools.cached_property
    def _variance_input(self) -> list[tf.Tensor]:
        """The values of a sparse tensor's variance, in which TFT would hide a NaN. Other analyzers have none."""
        if self.is_z_score and not self.is_per_key:
            return unbatched.sparse_variance_input(self.source.tensors)
        return []

    @property
    def _ordering(self) -> int | None:
        """What tft.vocabulary ranks its tokens by, or None for any other analyzer."""
        return getattr(self.chain.get(nodes.VocabularyAccumulate), "vocab_ordering_type", None)

    @property
    def vocabulary(self) -> VocabularyFile | None:
        """The file of an analyzer that numbers tokens, or None for any other."""
        if self._ordering is None and nodes.FlattenLists not in self.chain:
            return None
        write = self.chain[nodes.VocabularyOrderAndWrite]
        reserve = self.chain.get(nodes.ExtractVocabularyReservedTokens)
        reserved = tuple(self.reserved_tokens(reserve.name)) if reserve else ()
        is_text = write.file_format == "text"
        return VocabularyFile(write.vocab_filename, reserved, has_counts=write.store_frequency, is_text=is_text)

    @property
    def settings(self) -> object:
        """What its summaries depend on, besides its tensors."""
        return pickle.dumps(self.combiner) if self._ordering is None else (self._spec, self._ordering)

    @property
    def _spec(self) -> VocabularySpec:
        return token_analyzers.spec_of(
            merge=self.chain.get(nodes.VocabularyMerge),
            prune=self.chain.get(nodes.VocabularyPrune),
            write=self.chain.get(nodes.VocabularyOrderAndWrite),
        )

    def counted_input(self, inputs: Mapping[str, Any]) -> str | None:
        """Returns the input whose values it merely counts, for a text file, which leaves empty tokens out."""
        is_plain = self._ordering == Ordering.FREQUENCY and self._spec.one_a_line
        return token_analyzers.input_of(self.tensors[0], inputs) if is_plain else None

    def count(self, column: pa.Array) -> TokenCounts:
        """Returns what `summarize` would give, from one batch of its `counted_input`."""
        return TokenCounts(self._spec, Counts.of_raw_text(column))

    def summarize(self, tensors: Sequence[tf.Tensor]) -> Any:
        """Returns a batch's summary, from its values of `tensors`."""
        if self._ordering is not None:
            return token_analyzers.count(self._spec, self._ordering, tensors)
        values = tuple(tensor.numpy() for tensor in tensors)
        if self.is_ptransform:
            return values
        if isinstance(self.combiner, LMomentsCombiner):
            if not np.isfinite(values[0]).all():
                raise TftflowError(self._non_finite_message)
            return unbatched.gaussian_summary(*values)
        if self._variance_input:
            return Combined.of(self.combiner, values[:-1], has_non_finite=not np.isfinite(values[-1]).all())
        if self.is_per_key:
            return Combined.by_key(self.combiner, values[0], values[1:], has_non_finite=self._has_non_finite(values))
        return Combined.of(self.combiner, values, has_non_finite=self._has_non_finite(values))

    def _has_non_finite(self, values: Sequence[np.ndarray]) -> bool:
        """Returns whether a NaN or an infinity would spoil the result. An empty batch's own result does not count."""
        of_empty_batch = empty_result(self.combiner)
        if isinstance(self.combiner, _SKIP_NON_FINITE) or np.isnan(of_empty_batch):
            return False
        floats = (array for array in map(np.asarray, values) if array.dtype.kind == "f")
        return any(np.any(~np.isfinite(array) & (array != of_empty_batch)) for array in floats)

    def fit(self, summary: Any, earlier: pa.Array | None = None) -> FittedAnalyzer:
        """Computes the results from the summary of all rows, which for token counts is their Vocabulary.

        The ``earlier`` tokens keep their ids.
        """
        if isinstance(self.combiner, LMomentsCombiner):
            summary = unbatched.gaussian_accumulator(self.combiner, summary)
        run = _ChainRun(self, summary, earlier)
        results = {}
        for sink in self.sinks:
            value = run.value(sink.future)
            results[sink.tensor.name] = value if sink.is_asset_filepath else as_proto(value, sink.tensor.dtype)
        return FittedAnalyzer(
            name=self.name,
            results=results,
            keys=list(summary.accumulators) if self.looks_rows_up else None,
            warnings=tuple(run.warnings),
            problems=tuple(self._problems(summary)),
            values=self._manifest_values(run.outputs),
        )

    def _manifest_values(self, outputs: Mapping[Any, Sequence[Any]]) -> dict[str, Any]:
        """Takes the combiner's own outputs, since later nodes may have rescaled them or written them to a file."""
        by_node_class = {type(operation.operation_def): values[0] for operation, values in outputs.items()}
        if self.is_per_key:
            return combined_values(self.combiner, by_node_class[nodes.CacheableCombinePerKeyMerge])
        if self.vocabulary:
            return {}
        return combined_values(self.combiner, {None: by_node_class[nodes.CacheableCombineMerge]})

    @property
    def _non_finite_message(self) -> str:
        return (
            f"A NaN or an infinity reaches {self.title}, which would spoil its result for every row. Replace such "
            "values first, as in tf.where(tf.math.is_finite(x), x, 0.0), or `filter` their rows out."
        )

    def _problems(self, summary: Any) -> Iterator[str]:
        """Yields a message for each thing that makes the results wrong."""
        if isinstance(summary, Combined) and summary.has_non_finite:
            yield self._non_finite_message
        if nodes.CacheableCombinePerKeyFormatLarge not in self.chain or not self.looks_rows_up:
            return
        if spaced := sorted(key.decode(errors="backslashreplace") for key in summary.accumulators if b" " in key):
            yield (
                f"The key {listed(sorted(self.columns[0]))} of {self.title} has values with spaces, such as "
                f"{spaced[0]!r}. TFT cannot look those up in a file, so their rows would stay unscaled. "
                "Remove key_vocabulary_filename, or replace the spaces."
            )


class _ChainRun:
    """Runs an analyzer's nodes on its summary, each of them once."""

    def __init__(self, analyzer: Analyzer, summary: Any, earlier: pa.Array | None) -> None:
        self._analyzer = analyzer
        self._earlier = earlier
        self.outputs: dict[Any, Sequence[Any]] = {}  # of each operation that has run
        self.warnings: list[str] = []
        self._summary = self._keeping_ids(summary)

    def value(self, future: Any) -> Any:
        """Returns one output of one node, which TFT calls a future."""
        operation = future.parent_operation
        node = operation.operation_def
        if isinstance(node, nodes.TensorSource):
            return self._summary
        if operation not in self.outputs:
            inputs = [self.value(earlier_future) for earlier_future in operation.inputs]
            outputs = OPERATIONS[type(node)](self._analyzer, node, *inputs)
            self.outputs[operation] = [self._keeping_ids(output) for output in outputs]
        return self.outputs[operation][future.value_index]

    def _keeping_ids(self, value: Any) -> Any:
        """Puts the earlier tokens at the head of the first Vocabulary that comes up in the chain."""
        if self._earlier is None or not isinstance(value, Vocabulary) or value.earlier_count:
            return value
        vocabulary = value.after(self._earlier)
        if warning := vocabulary.kept_ids_warning():
            self.warnings.append(f"{self._analyzer.title} {warning}")
        return vocabulary


def as_proto(value: Any, dtype: tf.DType) -> Any:
    return tf.make_tensor_proto(np.asarray(value, dtype.as_numpy_dtype), dtype)


def operations(future: Any) -> Iterator[Any]:
    """Yields all operations that lead to one value, the last first."""
    yield future.parent_operation
    for earlier in future.parent_operation.inputs:
        yield from operations(earlier)


def _passed_on(_: Analyzer, node: Any, value: Any) -> Sequence[Any]:
    return [value]


def _columns_by_key(_: Analyzer, node: Any, by_key: dict[bytes, Any]) -> Sequence[Any]:
    """Gives the keys, and then for each output of the combiner an array with a row for each key."""
    columns = [
        np.array([outputs[index] for outputs in by_key.values()], info.dtype.as_numpy_dtype)
        for index, info in enumerate(node.combiner.output_tensor_infos())
    ]
    return [list(by_key), *columns]


def _lines_by_key(_: Analyzer, node: Any, by_key: dict[bytes, Any]) -> Sequence[Any]:
    """Gives the lines of a per-key file, which are "a,b key"."""
    numbers = [",".join(map(str, outputs)) for outputs in by_key.values()]
    return [token_analyzers.as_vocabulary(list(by_key), numbers)]


def _approximate_vocabulary(analyzer: Analyzer, node: Any, rows: Sequence[Any]) -> Sequence[Any]:
    counts = [row[0] for row in rows]
    tokens = [row[1] for row in rows]
    return [token_analyzers.as_vocabulary(tokens, counts, top_k(analyzer.combiner))]


def _vocabulary_size(analyzer: Analyzer, node: Any, vocabulary: Vocabulary) -> Sequence[Any]:
    is_before_pruning = "Unfiltered" in node.label.partition("[")[0]
    return [max(vocabulary.distinct, 1) if is_before_pruning else vocabulary.size]


def _vocabulary_asset(
    analyzer: Analyzer, node: Any, vocabulary: Vocabulary, reserved: Sequence[bytes] = ()
) -> Sequence[Any]:
    is_by_frequency = analyzer._ordering in (Ordering.FREQUENCY, Ordering.WEIGHTED_FREQUENCY)
    has_whole_scores = is_by_frequency and not analyzer.source.tensors[-1].dtype.is_floating
    return [token_analyzers.as_asset(vocabulary, node, reserved, has_whole_scores=has_whole_scores)]


# Each class of node has a function from its inputs to its outputs.
# The passes have already done the accumulating and merging.
OPERATIONS: dict[type, Callable[..., Sequence[Any]]] = {
    nodes.CacheableCombineAccumulate: _passed_on,
    nodes.CacheableCombineMerge: lambda _, node, combined: [combined.outputs()[None]],
    nodes.ExtractCombineMergeOutputs: lambda _, node, outputs: outputs,
    nodes.CacheableCombinePerKeyAccumulate: _passed_on,
    nodes.CacheableCombinePerKeyMerge: lambda _, node, combined: [combined.outputs()],
    nodes.CacheableCombinePerKeyFormatKeys: _columns_by_key,
    nodes.CacheableCombinePerKeyFormatLarge: _lines_by_key,
    nodes.ScaleAndFlattenPerKeyBucketBouandaries: lambda _, node, by_key: join_boundaries(by_key),
    nodes.FlattenLists: _approximate_vocabulary,
    nodes.VocabularyAccumulate: _passed_on,
    nodes.VocabularyMerge: _passed_on,
    nodes.VocabularyPrune: lambda _, node, vocabulary: [token_analyzers.with_coverage(vocabulary, node)],
    nodes.VocabularyCount: _vocabulary_size,
    nodes.ExtractVocabularyReservedTokens: lambda analyzer, node: [analyzer.reserved_tokens(node.name)],
    nodes.VocabularyOrderAndWrite: _vocabulary_asset,
}
KNOWN_NODES = {*OPERATIONS, nodes.TensorSource, nodes.PTransform}
