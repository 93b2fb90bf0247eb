"""Builds the pipeline for a plan and runs it, or under the Flex launcher stages it."""

from __future__ import annotations

import contextlib
import os
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam

from tftflow.errors import ConfigKey, JobFailure, TftflowError, raise_all
from tftflow.execution.options import Execution, plan_execution
from tftflow.execution.processes import WorkerProcess
from tftflow.execution.progress import Progress
from tftflow.graph.tensors import start_tensorflow
from tftflow.output.ownership import read_claims
from tftflow.output.publishing import withdraw
from tftflow.output.staging import overtaken
from tftflow.plan.job_spec import Plan
from tftflow.system import storage
from tftflow.system.beam_internals import runner_with


class JobError(Exception):
    """A job that had started failed. ``is_explained`` when the message is for a user rather than a traceback."""

    def __init__(self, message: str, is_explained: bool, blames_data: bool = False) -> None:
        super().__init__(message)
        self.blames_data = blames_data
        self.is_explained = is_explained


@dataclass(frozen=True)
class Job:
    plan: Plan
    execution: Execution
    pipeline: beam.Pipeline
    progress: Progress
    processes: Sequence[WorkerProcess] = ()

    def run(self) -> None:
        try:
            result = self.pipeline.run()
            state = "DONE" if self.execution.only_stages else result.wait_until_finish()
        except Exception as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # Beam wraps one that strikes inside a step
                raise KeyboardInterrupt from None
            if self._has_result():
                return
            raise self._failure(error) from error
        if state != "DONE":
            raise JobError(f"The job ended as {state}. See the runner's log.", is_explained=True)

    def interrupt(self) -> str:
        """What became of the output, for a user who has stopped the job."""
        output = self.plan.staging.output
        if not self.execution.is_local:
            return f"The runner may go on with the job, and publish to {output}. Cancel it there."
        claims = withdraw(self.plan.staging)
        if claims.finished_run == self.plan.run_id:
            return f"The job had finished, and its result is in {output}."
        if claims.files and not claims.finished_run:
            return f"Publishing had begun, so {output} holds no result, not even an earlier one. Run the job again."
        return "Nothing was published; the same command starts afresh."

    def _has_result(self) -> bool:
        """Despite a failure: only clearing up failed, or a rival that finished first removed this run's files."""
        staging, overwrite = self.plan.staging, self.plan.settings.output.overwrite
        with contextlib.suppress(OSError):
            claims = read_claims(staging.output)
            if claims.finished_run == staging.run_id:
                return True
            if (
                self.plan.job_spec
                and claims.finished_run
                and (overwrite != "true" or staging.run_id in claims.ended_runs)
            ):
                withdraw(staging)
                if overwrite == "skip":
                    return True
                raise JobError(overtaken(staging.output), is_explained=True)
        return False

    def _failure(self, error: Exception) -> JobError:
        text = "".join(traceback.format_exception(error))
        if message := JobFailure.message_in(text):
            return JobError(message, is_explained=True, blames_data=JobFailure.blames_data(text))
        if lost := [process.failure for process in self.processes if process.failure]:
            return JobError(lost[0], is_explained=True)
        if "[while running" not in text:  # Beam's mark on whatever a step raises
            return JobError(
                f"The runner stopped it: {type(error).__name__}: {error}. Check Beam's flags.", is_explained=True
            )
        return JobError(text, is_explained=False)


@contextlib.contextmanager
def prepared_job(plan: Plan, beam_args: Sequence[str], processes: Sequence[WorkerProcess] = ()) -> Iterator[Job]:
    """A job whose graph is built. A mistake up to here is still a refusal, and has left nothing behind."""
    execution = plan_execution(beam_args, plan.job_spec.weight if plan.job_spec else 0)
    _check_reach(plan, execution)
    _check_workers(execution)
    try:
        pipeline = beam.Pipeline(runner_with(processes) if processes else None, execution.options)
    except Exception as error:  # --runner may name anything that can be imported
        raise TftflowError(f"Beam refuses its options: {error}") from None
    if plan.job_spec is None:
        pipeline | "AlreadyFinished" >> beam.Impulse() | "Skip" >> beam.Map(bool)
        yield Job(plan, execution, pipeline, Progress())
        return

    start_tensorflow(execution.workers)
    from tftflow.execution.pipeline import build_graph

    with contextlib.ExitStack() as stack:
        base = local = stack.enter_context(tempfile.TemporaryDirectory(prefix="tftflow-", ignore_cleanup_errors=True))
        if not execution.is_local:
            base = plan.scratch_dir or execution.temp_location or local
        elif plan.scratch_dir:
            base = _scratch_in(plan.scratch_dir, stack)
        progress = Progress(os.path.join(local, "progress") if execution.is_local else None)
        try:
            build_graph(pipeline, plan, execution, storage.join(base, f"tftflow-{plan.run_id}"), progress)
        except JobFailure as failure:  # a long list of files could not be staged
            raise TftflowError(JobFailure.message_in(str(failure)) or "", ("scratch_dir",)) from None
        yield Job(plan, execution, pipeline, progress, processes)


def _scratch_in(folder: str, stack: contextlib.ExitStack) -> str:
    try:
        return folder if storage.is_remote(folder) else stack.enter_context(storage.working_folder(folder))
    except OSError as error:
        raise TftflowError(f"Cannot work in {folder}: {error.strerror}. Give another.", ("scratch_dir",)) from None


def _check_workers(execution: Execution) -> None:
    """A template is staged in an image that has tftflow, and may name the workers' image when it is launched."""
    if execution.is_dataflow and not (execution.only_stages or execution.gives_workers_code):
        raise TftflowError(
            "Dataflow's workers would start Beam's stock image, which lacks tftflow. Use `tftflow launch` with the "
            "template, or give --sdk_container_image, or tftflow's wheel as --extra_package."
        )


def _check_reach(plan: Plan, execution: Execution) -> None:
    """Dataflow's workers see nothing of the launcher's disk. The config, schema and module travel in the graph."""
    if not execution.is_dataflow:
        return
    paths: list[tuple[ConfigKey, str | None]] = [(("output", "path"), plan.settings.output.path)]
    if plan.job_spec:
        paths += [
            (("input", "files"), file.path) for file in plan.job_spec.source.files if not storage.is_remote(file.path)
        ][:1]
        paths += [(("history_files",), days.source.files[0].path) for days in plan.job_spec.other_days]
        paths += [
            (("history", one.history.name, "files"), one.files.files[0].path)
            for one in plan.job_spec.histories
            if one.files
        ]
        paths += [
            *(((key,), getattr(plan.settings, key)) for key in ("transform_fn", "model", "keep_ids_from", "cache_dir")),
            *(plan.job_spec.recipe.files if plan.job_spec.recipe else ()),
            *((("lookups", name), one.files[0].path) for name, one in plan.job_spec.derived.lookups.items()),
        ]
    if not execution.has_loopback_endpoint:
        paths.append((("scratch_dir",), plan.scratch_dir))
    raise_all(
        [
            TftflowError(f"Dataflow's workers cannot see {path}. Give a gs:// path.", key)
            for key, path in paths
            if path and not storage.is_remote(path)
        ]
    )
