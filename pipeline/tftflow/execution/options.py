"""Beam's options, and how the work is spread over a runner."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    TypeOptions,
    WorkerOptions,
)

from tftflow.config.request import unknown_beam_args
from tftflow.errors import TftflowError
from tftflow.system.beam_internals import mend_local_runner
from tftflow.system.cores import default_workers, usable_cores

IMAGE_VARIABLE = "TFTFLOW_IMAGE"

_LOCAL_RUNNERS = ("direct", "switchingdirect", "testdirect", "bundlebaseddirect", "fnapi")
_MAX_LOCAL_WORKERS = 1024
_MAX_LOCAL_BLOCK = 128 << 20
_REMOTE_BLOCKS = (32 << 20, 256 << 20)
_REMOTE_BLOCK_COUNT = 256  # enough for autoscaling to have something to hand out


@dataclass(frozen=True)
class Execution:
    options: PipelineOptions
    is_local: bool
    workers: int  # local ones
    block_bytes: int
    may_use_processes: bool = False  # in place of some of the threads, where the user has not chosen

    def has_idle_cores(self, sizes: Sequence[int]) -> bool:
        """If each of these files goes to one worker. With every core busy, more threads only compete for the GIL."""
        return not self.is_local or max(sizes, default=0) * self.workers >= sum(sizes)

    @property
    def only_stages(self) -> bool:
        """Under the Flex launcher, running a pipeline only writes its graph for the service."""
        return bool(self.options.view_as(GoogleCloudOptions).template_location)

    @property
    def is_dataflow(self) -> bool:
        return "dataflow" in str(self.options.view_as(StandardOptions).runner).lower()

    @property
    def worker_account(self) -> str | None:
        """The service account of Dataflow's workers, unless they have the project's default one."""
        return self.options.view_as(GoogleCloudOptions).service_account_email or None

    @property
    def gives_workers_code(self) -> bool:
        setup, image = self.options.view_as(SetupOptions), self.options.view_as(WorkerOptions).sdk_container_image
        return bool(image or setup.extra_packages or setup.setup_file or setup.requirements_file)

    @property
    def has_loopback_endpoint(self) -> bool:
        host = urlsplit(self.options.view_as(GoogleCloudOptions).dataflow_endpoint).hostname
        return host in ("127.0.0.1", "localhost", "::1")

    @property
    def temp_location(self) -> str | None:
        cloud = self.options.view_as(GoogleCloudOptions)
        return cloud.temp_location or cloud.staging_location or None


def plan_execution(args: Sequence[str], input_bytes: int) -> Execution:
    unknown, _ = unknown_beam_args(args)
    options = PipelineOptions([arg for arg in args if arg not in unknown])
    if options.view_as(TypeOptions).performance_runtime_type_check:
        raise TftflowError("--performance_runtime_type_check misjudges steps that have several outputs. Leave it out.")
    standard = options.view_as(StandardOptions)
    name = (standard.runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
    if name not in _LOCAL_RUNNERS:
        worker = options.view_as(WorkerOptions)
        # Workers would otherwise start Beam's stock image, which has neither TFT nor this package.
        worker.sdk_container_image = worker.sdk_container_image or os.environ.get(IMAGE_VARIABLE) or None
        block_bytes = min(max(input_bytes // _REMOTE_BLOCK_COUNT, _REMOTE_BLOCKS[0]), _REMOTE_BLOCKS[1])
        return Execution(options, is_local=False, workers=1, block_bytes=block_bytes)

    # DirectRunner would first try to download Prism.
    standard.runner = "BundleBasedDirectRunner" if name == "bundlebaseddirect" else "FnApiRunner"
    direct, given = options.view_as(DirectOptions), {arg.partition("=")[0] for arg in args}
    if "--direct_num_workers" not in given:
        direct.direct_num_workers = default_workers(input_bytes)
    workers = direct.direct_num_workers = direct.direct_num_workers or usable_cores()
    if not 0 < workers <= _MAX_LOCAL_WORKERS:
        raise TftflowError(f"--direct_num_workers is {workers}. Give 1 to {_MAX_LOCAL_WORKERS}, or 0 for one a core.")
    is_open = "--direct_running_mode" not in given and workers > 1
    if is_open:
        # The heavy work is in Arrow, NumPy, TensorFlow and isal, outside the GIL. Threads share one TensorFlow.
        direct.direct_running_mode = "multi_threading"
    mend_local_runner()
    # The local runner deals the blocks out beforehand, so their number should be a multiple of the workers'.
    blocks = workers * math.ceil(max(input_bytes, 1) / workers / _MAX_LOCAL_BLOCK)
    block_bytes, may_use_processes = math.ceil(max(input_bytes, 1) / blocks), is_open and name != "bundlebaseddirect"
    return Execution(options, True, workers, block_bytes, may_use_processes)
