"""A user's function as a Fitter. Only a ptransform_analyzer, which is Beam code itself, needs more than the passes."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
import tensorflow as tf
from apache_beam.utils.shared import Shared

from tftflow.execution.fit.fitter import Fitter, earlier_tokens
from tftflow.execution.loaded_graph import adopting
from tftflow.execution.read.pass_spec import PassSpec
from tftflow.execution.read.pins import unchanged
from tftflow.execution.side_inputs import Untagged
from tftflow.output.kept_ids import KeptIds
from tftflow.system import storage
from tftflow.system.beam_internals import pickle_by_value
from tftflow.transform.existing import adopt_graph
from tftflow.transform.schemas import GraphInfo
from tftflow.transform.tft.analyzers import Analyzer, File, FittedAnalyzer, as_proto, operations
from tftflow.transform.tft.fitted_values import result_values
from tftflow.transform.tft.trace_output import files_of, save, values_of, warnings_of
from tftflow.transform.tft.tracing import Summarizer, Trace


class CodeFitter(Fitter):
    def __init__(self, first: Trace, scratch: str, kept: KeptIds) -> None:
        """Workers in this process share the ``first`` trace, while the caller keeps it. Others make their own."""
        self._function, self._outline, self._scratch = first.function, first.outline, scratch
        self._kept, self._vocabularies = kept, first.vocabularies
        self._first, self._summarizer = Shared(), Shared()
        self._first.acquire(lambda: first)

    @property
    def passes(self) -> int:
        return len(self._outline.passes)

    def _first_trace(self) -> Trace:
        trace: Trace = self._first.acquire(lambda: self._trace(()))
        return trace

    def _trace(self, fitted: Iterable[FittedAnalyzer], to_save: bool = False) -> Trace:
        with unchanged(*self._function.derived.files):
            return Trace(self._function, fitted, to_save).agreeing_with(self._outline)

    def summarizer(self, done: int, fitted: Iterable[Any]) -> Summarizer:
        first = None if done else self._first_trace()
        names = self._outline.passes[done] if self.passes else ()
        shared: Summarizer = self._summarizer.acquire(lambda: Summarizer(first or self._trace(fitted), names), tag=done)
        return shared

    def kept_tokens(self, slot: Any) -> pa.Array | None:
        return earlier_tokens(self._kept, self._vocabularies.get(slot))

    def fit(self, slot: Any, summary: Any) -> Any:
        return self._first_trace().analyzers[slot].fit(summary, self.kept_tokens(slot))

    def save(self, fitted: Iterable[Any], spec: PassSpec, labels: Collection[str]) -> GraphInfo:
        with adopting(spec) as target, tempfile.TemporaryDirectory(prefix="tftflow-") as saved:
            trace = self._trace(fitted, to_save=True)
            graph = adopt_graph(saved, save(trace, saved, labels), trace.graph.asset_map, target, labels)
        entries = dict(values_of(self._first_trace(), trace)) | graph.fitted | dict(files_of(trace))
        return replace(graph, fitted=entries, warnings=tuple(warnings_of(trace)))

    def own_transforms(self, done: int) -> Mapping[Any, beam.PTransform]:
        analyzers = [self._first_trace().analyzers[name] for name in self._outline.passes[done]] if self.passes else []
        own = {one.name: _OwnAnalyzer(one, self._scratch) for one in analyzers if one.is_own}
        pickle_by_value(self._function.code.modules() if own else ())
        return own


class _OwnAnalyzer(beam.PTransform):
    """PCollection[one batch's tuple of arrays] -> PCollection[FittedAnalyzer] of one element."""

    def __init__(self, analyzer: Analyzer, scratch: str) -> None:
        super().__init__()
        self._name, self._scratch = analyzer.name, scratch
        self._sinks = [(one.tensor.name, one.tensor.dtype.name, one.is_asset_filepath) for one in analyzer.sinks]
        self._transforms = [one.operation_def.ptransform for one in [*operations(analyzer.sinks[0].future)][-2::-1]]

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        from tensorflow_transform.beam.experimental import PTransformAnalyzer  # which takes a second

        outputs: Any = batches
        for number, transform in enumerate(self._transforms):
            if isinstance(transform, PTransformAnalyzer):
                transform.base_temp_dir = storage.join(self._scratch, uuid.uuid4().hex)
                if not storage.is_remote(self._scratch):
                    os.makedirs(transform.base_temp_dir)
            outputs = (outputs if isinstance(outputs, beam.PCollection) else outputs[0]) | f"Own{number}" >> transform
        each = enumerate([outputs] if isinstance(outputs, beam.PCollection) else outputs)
        results = [beam.pvalue.AsSingleton(one | f"Result{number}" >> Untagged()) for number, one in each]
        return batches.pipeline | beam.Impulse() | "Results" >> beam.Map(_fitted, self._name, self._sinks, *results)


def _fitted(_: bytes, name: str, sinks: list[tuple[str, str, bool]], *values: Any) -> FittedAnalyzer:
    results = {}
    for (sink, dtype, is_file), value in zip(sinks, values, strict=True):
        results[sink] = as_proto(value, tf.as_dtype(dtype))
        if is_file:
            path = results[sink].string_val[0].decode()
            results[sink] = File(path, storage.read_bytes(path))
    contents = [result.content if isinstance(result, File) else tf.make_ndarray(result) for result in results.values()]
    return FittedAnalyzer(name, results, values=result_values(contents))
