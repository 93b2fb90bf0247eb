"""Checking and fitting user code, with TFT's AnalyzeDataset."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from tftflow.backend.null_markers import without_null_markers
from tftflow.backend.tensors import tensor_specs
from tftflow.buffers import slices
from tftflow.columns.tfxio import adapter_config, to_tfxio
from tftflow.engine.adopting import adopt_graph
from tftflow.engine.applying import USER_ROWS, USER_ROWS_WITH_KEYS
from tftflow.engine.schemas import GraphInfo
from tftflow.errors import JobFailure, TftflowError, suggest
from tftflow.input.rows import Block
from tftflow.input.source import ReadSpec
from tftflow.pipeline.blocks import Spread
from tftflow.pipeline.fit import FitSpec
from tftflow.pipeline.merge import MergeAll
from tftflow.pipeline.passes import ACCOUNT, BlockPass, PassSpec, failing_clearly
from tftflow.pipeline.runtime import adopting
from tftflow.pipeline.tft_internals import faster_analysis
from tftflow.recipe.derived import Derived
from tftflow.steps.tables import Tables
from tftflow.steps.values import Values
from tftflow.tensors import limit_threads
from tftflow.user_code.code import UserCode


class _Inputs(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(f"the input has no column {name!r}. {suggest(name, self)}")


class PreprocessingFn:
    """The user's function with its outputs checked. It pickles as the user's source code."""

    def __init__(self, code: UserCode, read_spec: ReadSpec, keep: Collection[str], derived: Derived) -> None:
        self._code = code
        self._read_spec = read_spec
        self._derived = derived
        self._keep = keep
        self._function = code.load()

    def __reduce__(self) -> tuple[Any, ...]:
        return PreprocessingFn, (self._code, self._read_spec, self._keep, self._derived)

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        return self._checked(self._function(self._inputs(inputs)))

    @tf.autograph.experimental.do_not_convert
    def _inputs(self, inputs: Mapping[str, Any]) -> _Inputs:
        raw, derived = without_null_markers(inputs, self._read_spec), self._derived
        column = derived.reader(lambda name: Values.from_tensor(raw[name], derived.raw[name]), Tables())
        names = [name for name in derived.visible if raw.keys() >= set(derived.raw_behind([name]))]
        lists = {name: x if (x := column(name)).splits else x.as_list() for name in names}
        return _Inputs(raw | {name: x.finish(derived.columns[name]) for name, x in lists.items()})

    @tf.autograph.experimental.do_not_convert
    def _checked(self, outputs: Any) -> dict[str, Any]:
        if not isinstance(outputs, Mapping) or not outputs:
            problems = [f"It must return a dict of tensors, and returned {outputs!r:.200}."]
        else:
            found = {name: _problem(tensor, name in self._keep) for name, tensor in outputs.items()}
            problems = [f"Its output {name!r} {problem}." for name, problem in found.items() if problem]
        if problems:
            # Marked, because AutoGraph wraps whatever is raised in here in a message of its own.
            raise JobFailure.of(f"{self._code.place_of(self._function)}: " + "\n".join(problems))
        return dict(outputs)


def _problem(tensor: Any, is_kept: bool) -> str | None:
    if is_kept:
        return "has the name of a `keep` column. Rename it, or take the column out of `keep`"
    if not isinstance(tensor, tf.Tensor | tf.SparseTensor | tf.RaggedTensor):
        return f"is a {type(tensor).__name__}, not a tensor. Compute it from the inputs with TensorFlow"
    if tensor.dtype not in (tf.int64, tf.float32, tf.string):
        return f"is {tensor.dtype.name}, which a tf.Example cannot hold. Cast it to tf.int64, tf.float32 or tf.string"
    if tensor.shape.rank is None:
        return "has an unknown shape. Give it one with tf.reshape or tf.ensure_shape"
    if tensor.shape.rank == 0 or tensor.shape[0] is not None:
        return (
            f"has the shape {tensor.shape}, which is not batch-shaped: it needs one row for each input row. "
            "Broadcast it, as in tf.zeros_like(x) + tft.mean(x)"
        )
    return None


@contextlib.contextmanager
def _explaining(code: UserCode) -> Iterator[None]:
    try:
        yield
    except TftflowError:
        raise
    except Exception as error:
        raise code.explain(error, "failed when it was traced") from error


def trace(code: UserCode, read_spec: ReadSpec, keep: Collection[str], derived: Derived) -> list[str]:
    """Trace the code, touching no file. Returns the inputs that it uses."""
    limit_threads(os.cpu_count() or 1)  # the trace starts TensorFlow, and then it is too late
    function = PreprocessingFn(code, read_spec, keep, derived)
    with _explaining(code):
        specs = tensor_specs(read_spec)
        return sorted(
            {*tft.get_transform_input_columns(function, specs), *tft.get_analyze_input_columns(function, specs)}
        )


class FitUserCode(beam.PTransform):
    """PCollection[Block] -> (PCollection[GraphInfo], PCollection[RowAccount]), each of one element."""

    def __init__(self, code: UserCode, keep: Collection[str], spec: FitSpec, scratch: str) -> None:
        super().__init__()
        self._code = code
        self._keep = keep
        self._spec = spec
        self._scratch = scratch

    def expand(self, blocks: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        spec = self._spec
        function = PreprocessingFn(self._code, spec.scan.read_spec, self._keep, spec.scan.derived)
        first = _own(blocks, 0) | "Pass1" >> beam.ParDo(_Read(spec.scan, 0)).with_outputs(ACCOUNT, main="batches")
        account = first[ACCOUNT] | "MergeTallies" >> MergeAll()
        passed = beam.pvalue.AsSingleton(account | "CheckLimits" >> beam.Map(spec.limits.check))

        def read_again(phase: int) -> beam.PCollection:
            return _own(blocks, phase) | f"Pass{phase + 1}" >> beam.ParDo(_Read(spec.scan, phase), passed)

        with (
            _explaining(self._code),
            tft_beam.Context(temp_dir=self._scratch, force_tf_compat_v1=False),
            faster_analysis(spec.sharding, read_again),
        ):
            saved, metadata = (first.batches, adapter_config(spec.scan.read_spec)) | tft_beam.AnalyzeDataset(function)
        deferred = beam.pvalue.AsSingleton(metadata.deferred_metadata)
        return saved | "Adopt" >> beam.Map(_adopt, deferred, metadata.asset_map, spec, passed), account


def _own(blocks: beam.PCollection, phase: int) -> beam.PCollection:
    """The local runner never starts a Flatten, which TFT's combiners have, below an input that is read again."""
    return blocks | f"Pass{phase + 1}Blocks" >> Spread()


class _Read(beam.DoFn):
    def __init__(self, spec: PassSpec, phase: int) -> None:
        self._spec = spec
        self._phase = phase

    def setup(self) -> None:
        limit_threads()

    def process(self, block: Block, *_passed: Any) -> Iterator[Any]:
        label = f"Fitting, pass {self._phase + 1}" if self._phase else "Fitting"
        scan = BlockPass(block, self._spec, label, accounts=self._phase == 0)
        with failing_clearly():
            for batch in scan.to_analyze():
                # Only a later phase can hold a lookup of keys that an earlier one found.
                for part in slices(batch, USER_ROWS_WITH_KEYS if self._phase else USER_ROWS):
                    yield to_tfxio(part, self._spec.read_spec)
        yield from scan.outputs()


def _adopt(
    saved_model: str, metadata: Any, asset_map: Mapping[str, str] | None, spec: FitSpec, _passed: bool
) -> GraphInfo:
    with adopting(spec.scan) as target:
        return adopt_graph(saved_model, metadata.schema, asset_map or {}, target, spec.labels)
