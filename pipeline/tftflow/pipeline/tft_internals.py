"""The one file that touches private parts of TFT, to make user code faster.

TFT turns its traced analyzers into Beam transforms with a visitor. For the version named here, a subclass changes two
things while the graph is built; tracing, the saved graph and the workers stay TFT's own. Any other version gets TFT's
visitor, and only loses time.

- A plain frequency vocabulary is counted on Arrow, in shards. TFT emits one Beam element for each token.
- Each later phase reads the input again. The local runner would hold all of it in memory until then.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_transform as tft

from tftflow import storage
from tftflow.pipeline.vocabularies import MAX_HELD_TOKENS, BuildVocabularies, Sharding
from tftflow.steps.vocabulary_file import as_lines
from tftflow.summaries.base import Summaries
from tftflow.summaries.tokens import Counts, as_tokens
from tftflow.summaries.vocabulary import TokenCounts, Vocabulary, VocabularySpec

TESTED_VERSION = "1.21.0"


@dataclass(frozen=True)
class _Written:
    path: str
    size: int
    distinct: int


@dataclass(frozen=True)
class _StandIn:
    """What TFT passes from one node of a vocabulary to the next, when all of their work is done in the first."""

    written: beam.PCollection
    counted: str  # the field of _Written that counting this node's tokens would give


@contextlib.contextmanager
def faster_analysis(sharding: Sharding, read_again: Callable[[int], beam.PCollection]) -> Iterator[None]:
    """Apply AnalyzeDataset inside this. ``read_again`` gives the input's batches for a phase after the first."""
    if tft.__version__ != TESTED_VERSION:
        yield
        return
    from tensorflow_transform.beam import common

    stock = common.ConstructBeamPipelineVisitor
    common.ConstructBeamPipelineVisitor = _visitor_class(stock, sharding, read_again)
    try:
        yield
    finally:
        common.ConstructBeamPipelineVisitor = stock


def _visitor_class(stock: Any, sharding: Sharding, read_again: Callable[[int], beam.PCollection]) -> type:
    class Visitor(stock):
        def __init__(self, extra_args: Any) -> None:
            super().__init__(extra_args)
            self._folder = extra_args.base_temp_dir
            self._vocabularies = _plain_vocabularies(extra_args.graph)

        def visit(self, operation: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            kind, label = type(operation).__name__, operation.label
            if kind == "ApplySavedModel" and operation.phase > 0:
                inputs = inputs[0], read_again(operation.phase)
            if kind == "VocabularyAccumulate" and label in self._vocabularies:
                spec, name = self._vocabularies[label]
                written = inputs[0] | label >> _write_vocabulary(spec, storage.join(self._folder, name), sharding)
                return (_StandIn(written, "distinct"),)
            if not inputs or not isinstance(inputs[0], _StandIn):
                return tuple(super().visit(operation, inputs))
            written, counted = inputs[0].written, inputs[0].counted
            if kind == "VocabularyCount":
                return (written | label >> beam.Map(lambda one: np.int64(max(getattr(one, counted), 1))),)
            if kind == "VocabularyOrderAndWrite":
                return (written | label >> beam.Map(lambda one: np.array(one.path)),)
            return (_StandIn(written, "size" if kind == "VocabularyPrune" else counted),)

        def validate_value(self, value: Any) -> None:
            super().validate_value(value.written if isinstance(value, _StandIn) else value)

    return Visitor


def _plain_vocabularies(graph: Any) -> dict[str, tuple[VocabularySpec, str]]:
    """The spec and file name of each vocabulary that is simple enough, by the label of its first node."""
    from tensorflow_transform import analyzer_nodes, analyzers

    found = {}
    for sink in graph.get_collection(analyzer_nodes.ALL_REPLACEMENTS):
        nodes = [sink.future.parent_operation]
        if not isinstance(nodes[0].operation_def, analyzer_nodes.VocabularyOrderAndWrite):
            continue
        while len(nodes) < 4 and len(nodes[-1].inputs) == 1:  # a second input holds reserved tokens
            nodes.append(nodes[-1].inputs[0].parent_operation)
        expected = ["VocabularyOrderAndWrite", "VocabularyPrune", "VocabularyMerge", "VocabularyAccumulate"]
        if [type(node.operation_def).__name__ for node in nodes] != expected:
            continue
        write, prune, _, accumulate = (node.operation_def for node in nodes)
        if (
            accumulate.vocab_ordering_type == analyzers._VocabOrderingType.FREQUENCY
            and write.file_format == "text"
            and not (write.store_frequency or write.fingerprint_shuffle or prune.key_fn)
        ):
            spec = VocabularySpec(prune.top_k, prune.frequency_threshold, integers=write.input_dtype != "string")
            found[accumulate.label] = spec, write.vocab_filename
    return found


@beam.ptransform_fn
def _write_vocabulary(batches: beam.PCollection, spec: VocabularySpec, path: str, sharding: Sharding) -> Any:
    """PCollection[(array of tokens,)] -> PCollection[_Written] of one element."""
    counts = batches | "Count" >> beam.ParDo(_Count(spec, sharding))
    return counts | "Build" >> BuildVocabularies(sharding) | beam.Values() | "Write" >> beam.Map(_write, path)


class _Count(beam.DoFn):
    def __init__(self, spec: VocabularySpec, sharding: Sharding) -> None:
        self._spec = spec
        self._sharding = sharding

    def start_bundle(self) -> None:
        self._counter = Summaries()
        self._add(np.array([], object))  # so that even no input gives a vocabulary

    def process(self, inputs: tuple[np.ndarray]) -> Iterator[Any]:
        self._add(inputs[0])
        if self._counter.size > MAX_HELD_TOKENS:
            yield from self._sharding.drain(self._counter)

    def finish_bundle(self) -> Iterator[Any]:
        return map(beam.transforms.window.GlobalWindows.windowed_value, self._sharding.drain(self._counter))

    def _add(self, tokens: np.ndarray) -> None:
        array = pa.array(tokens, pa.large_binary()) if tokens.dtype == object else as_tokens(tokens)
        self._counter.add(0, TokenCounts(self._spec, Counts.of(array)))


def _write(vocabulary: Vocabulary, path: str) -> _Written:
    storage.write_bytes(path, as_lines(vocabulary.tokens))
    return _Written(path, vocabulary.size, vocabulary.distinct)
