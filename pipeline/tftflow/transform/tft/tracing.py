"""Traces a user's function with the results that are known so far, and summarizes batches for its next analyzers."""

from __future__ import annotations

import functools
import os
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import Message

from tftflow.columns.buffers import slices
from tftflow.errors import TftflowError, listed
from tftflow.features.steps.tables import Asset
from tftflow.features.summaries.vocabulary import VocabularyFile
from tftflow.graph.batches import tensor_specs, to_tensors
from tftflow.graph.memory import batch_rows
from tftflow.graph.transform_fn import inputs_behind
from tftflow.system import storage
from tftflow.system.fingerprint import fingerprint
from tftflow.transform.tft.analyzers import KNOWN_NODES, Analyzer, File, FittedAnalyzer, operations
from tftflow.transform.tft.function import PreprocessingFn
from tftflow.transform.tft.graph_contents import graph_fingerprint
from tftflow.transform.tft.internals import TftGraph, nodes


@dataclass(frozen=True)
class Outline:
    """What the first trace shows. Every later one, on any worker, must agree with it."""

    passes: tuple[tuple[str, ...], ...]  # the names of each one's analyzers
    columns: dict[str, list[frozenset[str]]]  # that each analyzer reads
    inputs: tuple[str, ...]  # that the function uses at all


class Trace:
    """One trace of a user's function, in which the ``fitted`` analyzers are replaced by their results."""

    def __init__(
        self, function: PreprocessingFn, fitted: Iterable[FittedAnalyzer] = (), *, to_save: bool = False
    ) -> None:
        self.function = function
        self.fitted = {analyzer.name: analyzer for analyzer in fitted}
        self._folder = tempfile.TemporaryDirectory(prefix="tftflow-")  # for the results that are files
        results = {sink: self._tensor(result) for sink, result in self._results()}
        if problems := [problem for analyzer in self.fitted.values() for problem in analyzer.problems]:
            raise function.refusal(list(dict.fromkeys(problems)))
        with function.explaining():
            specs = tensor_specs(function.read_spec)
            self.graph = TftGraph(function, specs, results, self._folder.name, to_save=to_save)
        self.analyzers = self._find_analyzers()

    def _results(self) -> Iterator[tuple[str, Any]]:
        """Yields the name of each sink that has a result, with that result."""
        for analyzer in self.fitted.values():
            yield from analyzer.results.items()

    def _tensor(self, result: Any) -> tf.Tensor:
        """Returns a result as a tensor. That of a file is its path, once it is written."""
        if not isinstance(result, Asset | File):
            return tf.io.parse_tensor(result.SerializeToString(), result.dtype)
        # Each gets a folder, since two analyzers may give their files one name.
        path = os.path.join(tempfile.mkdtemp(dir=self._folder.name), os.path.basename(result.name))
        if isinstance(result, Asset):
            return tf.constant(result.write(path))
        storage.write_bytes(path, result.content)
        return tf.constant(path)

    def _find_analyzers(self) -> dict[str, Analyzer]:
        """Groups the graph's sinks by their source, which gives one Analyzer for each call."""
        by_source: dict[Any, Analyzer] = {}
        columns_behind = inputs_behind(self.graph.inputs)
        for sink in self.graph.sinks:
            chain = list(operations(sink.future))
            if unknown := {type(operation.operation_def) for operation in chain} - KNOWN_NODES:
                names = listed(sorted(node_class.__name__ for node_class in unknown))
                raise self.function.refusal([f"It uses {names}, which TFT 1.21 lacks. Use a ptransform_analyzer."])
            source = next(operation for operation in chain if isinstance(operation.operation_def, nodes.TensorSource))
            if source not in by_source:
                columns = [columns_behind([tensor]) for tensor in source.operation_def.tensors]
                by_source[source] = Analyzer(source.operation_def, columns, self.graph.reserved_tokens)
            by_source[source].sinks.append(sink)
        return {analyzer.name: analyzer for analyzer in by_source.values()}

    @functools.cached_property
    def outline(self) -> Outline:
        """The passes and the inputs that the function needs. Ask only a trace that has no results yet."""
        sources = {
            sink.tensor.name: analyzer.source.tensors for analyzer in self.analyzers.values() for sink in analyzer.sinks
        }
        # An analyzer has the name of its first sink.
        passes = tuple(tuple(name for name in sinks if name in self.analyzers) for sinks in self.graph.phases(sources))
        used = [*self.graph.graph.outputs, *(tensor for tensors in sources.values() for tensor in tensors)]
        return Outline(passes, self._columns, tuple(self.graph.inputs_needed(used)))

    @property
    def _columns(self) -> dict[str, list[frozenset[str]]]:
        return {name: analyzer.columns for name, analyzer in self.analyzers.items()}

    @property
    def vocabularies(self) -> dict[str, VocabularyFile]:
        return {name: file for name, analyzer in self.analyzers.items() if (file := analyzer.vocabulary)}

    def fingerprint(self) -> str:
        """Returns a digest of the function as it is now, with the results so far."""
        results = sorted(
            (sink, value.SerializeToString() if isinstance(value, Message) else value)
            for sink, value in self._results()
        )
        code = self.function.code
        graph = graph_fingerprint(self.graph.graph, self.graph.tables, self._folder.name)
        return fingerprint(code.name, code.sources, graph, results)

    def check_file_names(self) -> None:
        """Refuses a function in which two vocabularies have one file name."""
        titles_by_file = defaultdict(list)
        for name, file in self.vocabularies.items():
            titles_by_file[file.name].append(self.analyzers[name].title)
        clashes = [
            f"{' and '.join(titles)} both write the file {file_name!r}."
            for file_name, titles in titles_by_file.items()
            if len(titles) > 1
        ]
        if clashes:
            advice = "Give each a vocab_filename of its own, in letters, digits and underscores."
            raise self.function.refusal([*clashes, f"Only one could be found by that name. {advice}"])

    def agreeing_with(self, outline: Outline) -> Trace:
        """Returns itself, once it is sure that its analyzers are those of the first trace."""
        if self._columns != outline.columns:
            raise self.function.refusal(
                [
                    "It calls its analyzers in another order each time, so their results would be mixed up. "
                    "Iterate over a list or sorted(...), never over a set."
                ]
            )
        return self


class Summarizer:
    """Summarizes batches for some of a trace's analyzers, and computes nothing else of the graph."""

    def __init__(self, trace: Trace, names: Collection[str]) -> None:
        self.trace = trace
        self._names = names
        # A vocabulary of a raw text column is counted in Arrow, without the graph.
        # Making tensors of strings, and strings of them again, takes several times as long as counting them.
        columns = trace.function.read_spec.columns
        texts = {column.name for column in columns if column.is_scalar and column.type == "string"}
        counted = {name: trace.analyzers[name].counted_input(trace.graph.inputs) for name in names}
        self._counted = {name: column for name, column in counted.items() if column in texts}
        wanted = {name: trace.analyzers[name].tensors for name in names if name not in self._counted}
        self._function = trace.graph.pruned(wanted) if wanted else None
        self._rows = batch_rows(self._function.graph) if self._function else 0

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides a batch's summaries."""
        return fingerprint(
            self.trace.fingerprint(), [(name, self.trace.analyzers[name].settings) for name in self._names]
        )

    @property
    def shared(self) -> Mapping[str, object]:
        """The objects that a cached summary refers to by name."""
        return {name: self.trace.analyzers[name].combiner for name in self._names}

    def held_out(self, batch: pa.RecordBatch) -> Iterator[tuple[str, Any]]:
        """A user's analyzers see nothing of the rows that are not fitted on."""
        return iter(())

    def __call__(self, batch: pa.RecordBatch) -> Iterator[tuple[str, Any]]:
        for name, column in self._counted.items():
            yield name, self.trace.analyzers[name].count(batch[column])
        if self._function is None:
            return
        specs = self._function.structured_input_signature[0][0]
        for part in slices(batch, self._rows):
            for name, tensors in self._function(to_tensors(part, self.trace.function.read_spec, specs)).items():
                analyzer = self.trace.analyzers[name]
                try:
                    yield name, analyzer.summarize(tensors)
                except (ValueError, RuntimeError) as error:
                    raise TftflowError(f"{analyzer.title} cannot take its input: {error}. Check its shape.") from error
