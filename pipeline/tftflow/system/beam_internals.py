"""The one file that uses private parts of Beam. tests/test_private_names.py fails when they change."""

from __future__ import annotations

import argparse
import collections
import contextlib
import itertools
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import grpc
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms.environments import Environment

_URN = "tftflow:env:local_processes:v1"


def add_beam_flags(parser: argparse.ArgumentParser) -> list[str]:
    """Adds all of Beam's flags to a parser, and returns their names."""
    vars(parser)["add_value_provider_argument"] = parser.add_argument
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    return sorted(parser._option_string_actions)


def pickle_by_value(modules: Iterable[str]) -> None:
    """Has a graph carry these modules' code, since workers cannot import them."""
    for name in modules:
        cloudpickle.register_pickle_by_value(sys.modules[name])


def mend_local_runner() -> None:
    """FnApiRunner loses elements, and would listen on every interface without asking who is calling.

    A timer's thread sends a worker's input and then clears the buffer, without a lock against the thread that is still
    filling it. A batch job needs no timer: each stream is sent when it is closed.
    """
    worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0
    worker_handlers.grpc = _LoopbackGrpc()
    local_job_service.grpc = _LoopbackGrpc()  # With multi_processing, it opens a port for each worker's log.


class _LoopbackGrpc:
    """Stands in for the module, in the files of Beam's that open ports for a local job."""

    def __getattr__(self, name: str) -> Any:
        return getattr(grpc, name)

    def server(self, *args: Any, **options: Any) -> Any:
        server = grpc.server(*args, **options)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen(f"localhost:{address.rpartition(':')[2]}")
        return server


class Process(Protocol):
    """A process that calls `serve` for each worker that is added to it."""

    def add_worker(self, control_address: str, worker_id: str) -> None: ...

    def remove_worker(self) -> None: ...

    def wait(self) -> None: ...


def serve(control_address: str, worker_id: str) -> None:
    """Works as one of the runner's workers, until the job ends."""
    cache = worker_handlers.STATE_CACHE_SIZE_MB << 20
    capabilities = worker_handlers.FNAPI_RUNNER_CAPABILITIES
    SdkHarness(control_address, worker_id=worker_id, state_cache_size=cache, runner_capabilities=capabilities).run()


def runner_with(processes: Sequence[Process]) -> FnApiRunner:
    """Returns Beam's local runner, with its workers placed in turn in this process and in the given ones."""
    homes = itertools.cycle([None, *processes])

    def handler(_payload: bytes, *rest: Any) -> Any:
        process = next(homes)
        return _ProcessHandler(process, *rest) if process else worker_handlers.EmbeddedGrpcWorkerHandler(b"{}", *rest)

    worker_handlers.WorkerHandler.register_environment(_URN, bytes)(handler)
    return _Runner(_Environment())


class _Runner(FnApiRunner):
    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        options.view_as(DirectOptions).direct_running_mode = None  # Any mode would replace the environment.
        return super().run_pipeline(pipeline, options)


class _Environment(Environment):
    def to_runner_api_parameter(self, context: Any) -> tuple[str, bytes]:
        return _URN, b""


class _ProcessHandler(worker_handlers.GrpcWorkerHandler):
    def __init__(self, process: Process, *rest: Any) -> None:
        super().__init__(*rest)
        self._process = process
        self._closed = threading.Event()

    def start_worker(self) -> None:
        self._process.add_worker(self.control_address, self.worker_id)
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        try:
            super().close()
        finally:
            self._process.remove_worker()

    def stop_worker(self) -> None:
        """`close` does it, since Beam does not get here after a fault in the data channel."""

    def _watch(self) -> None:
        """Once the process is gone, fails whatever the runner waits for: sending to it, its output, or its answer."""
        self._process.wait()
        if self._closed.is_set():
            return
        # A deque of length 0 throws away what is still to be sent, which frees a sender that waits for room.
        threading.Thread(target=collections.deque, args=(self.data_conn._write_outputs(), 0), daemon=True).start()
        with contextlib.suppress(Exception):  # It raises the broken channel's error.
            self.data_conn.close()
        while not self._closed.wait(0.1):
            with contextlib.suppress(RuntimeError):  # A request was added meanwhile.
                self.control_conn.abort(ConnectionError("The worker process is gone."))
