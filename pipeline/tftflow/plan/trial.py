"""A fit on one batch, applied at once: no Beam, and nothing saved."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import pyarrow as pa
import tensorflow as tf

from tftflow.columns.parsed import Fault
from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import TftflowError
from tftflow.features.recipe.recipe import Recipe
from tftflow.features.steps.context import Scope
from tftflow.features.steps.tables import Tables
from tftflow.graph.batches import tensor_specs, to_arrow, to_tensors
from tftflow.graph.labels import label_faults
from tftflow.graph.transform_fn import TransformFn
from tftflow.input.rows import LabelValidator
from tftflow.output.kept_ids import KeptIds
from tftflow.output.manifest import Feature
from tftflow.plan.job_spec import JobSpec, Plan
from tftflow.transform.chains import Evaluation
from tftflow.transform.recipe_fit import fit, merged
from tftflow.transform.saved_model import save_transform_fn
from tftflow.transform.schemas import feature_of
from tftflow.user_code.op_errors import op_error_text

if TYPE_CHECKING:
    from tftflow.transform.tft.tracing import Trace


class Trial(NamedTuple):
    stored: pa.RecordBatch  # as the output files would hold it
    shapes: dict[str, list[int | None]]
    warnings: list[str]


def try_recipe(recipe: Recipe, kept: KeptIds, sample: pa.RecordBatch, shown: pa.RecordBatch) -> Trial:
    with explaining_failed_rows():
        fitted = fit(recipe, lambda: [sample], kept, [shown])
        scope = Scope(functools.partial(recipe.values_in, shown), Tables())
        outputs = Evaluation(fitted, scope).outputs(recipe.chains.values())
    return _trial(outputs, len(shown), [warning for step in fitted.steps for warning in step.warnings])


def try_code(first: Trace, kept: KeptIds, sample: pa.RecordBatch, shown: pa.RecordBatch) -> Trial:
    from tftflow.transform.tft.trace_output import warnings_of

    trace, read_spec = _fitted_code(first, kept, sample), first.function.read_spec
    with explaining_failed_rows():
        outputs = trace.graph.function(to_tensors(shown, read_spec, tensor_specs(read_spec)))
    return _trial(outputs, len(shown), list(warnings_of(trace)))


def _fitted_code(first: Trace, kept: KeptIds, sample: pa.RecordBatch) -> Trace:
    from tftflow.transform.tft.tracing import Summarizer, Trace

    trace = first
    for own in (analyzer for analyzer in first.analyzers.values() if analyzer.is_own):
        raise TftflowError(f"{own.title} is Beam code, which a preview cannot run. Run the job on a small input.")
    with explaining_failed_rows():
        for names in first.outline.passes:
            earlier = {name: kept.tokens(first.analyzers[name].vocabulary) for name in names}
            totals = merged(Summarizer(trace, names)(sample), earlier.get)
            fitted = [first.analyzers[name].fit(total, earlier[name]) for name, total in totals]
            trace = Trace(first.function, [*trace.fitted.values(), *fitted]).agreeing_with(first.outline)
    return trace


@contextlib.contextmanager
def trial_graph(plan: Plan, sample: pa.RecordBatch) -> Iterator[tuple[TransformFn, dict[str, Feature]]]:
    """The transform_fn that a fit on these rows would save, and its outputs."""
    job_spec = cast(JobSpec, plan.job_spec)
    with explaining_failed_rows(), tempfile.TemporaryDirectory(prefix="tftflow-") as folder:
        if job_spec.recipe:
            fitted = fit(job_spec.recipe, lambda: [sample], job_spec.kept)
            features = save_transform_fn(fitted, job_spec.source.read_spec, folder).features
            yield TransformFn(folder), features
        elif job_spec.trace:
            trace, labels = _fitted_code(job_spec.trace, job_spec.kept, sample), plan.settings.label_columns
            graph = TransformFn.of(trace.graph.function)
            yield graph, {name: feature_of(tf.TensorSpec([None]), one, labels) for name, one in graph.sources.items()}
        elif job_spec.saved_fit and job_spec.saved_fit.manifest:
            yield TransformFn(job_spec.saved_fit.folder), job_spec.saved_fit.manifest.features
        else:
            raise TftflowError("Only a run's output can be exported. Run this job, and export its output.")


def try_saved(folder: str, read_spec: ReadSpec, shown: pa.RecordBatch) -> Trial:
    saved = TransformFn(folder).from_windows
    with explaining_failed_rows():
        return _trial(saved.apply(to_tensors(shown, read_spec, saved.input_specs)), len(shown), [])


def saved_label_validator(folder: str, read_spec: ReadSpec) -> LabelValidator:
    """Finds the rows whose labels the graph in this folder cannot take."""
    graph = TransformFn(folder)

    def faults(batch: pa.RecordBatch) -> list[Fault]:
        with explaining_failed_rows():
            return label_faults(graph, read_spec, batch)

    return faults


def _trial(outputs: Mapping[str, Any], rows: int, warnings: list[str]) -> Trial:
    outputs = {name: _without_indices(tensor) for name, tensor in outputs.items()}
    return Trial(to_arrow(outputs, rows), {name: one.shape.as_list()[1:] for name, one in outputs.items()}, warnings)


def _without_indices(tensor: Any) -> Any:
    """A sparse tensor that is more than one list a row is easier to read when dense."""
    if not isinstance(tensor, tf.SparseTensor):
        return tensor
    with contextlib.suppress(ValueError, tf.errors.InvalidArgumentError):
        return tf.RaggedTensor.from_sparse(tensor)
    return tf.sparse.to_dense(tf.sparse.reorder(tensor))


@contextlib.contextmanager
def explaining_failed_rows() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise TftflowError(f"The preprocessing failed on a sampled row: {op_error_text(error.message)}") from None
