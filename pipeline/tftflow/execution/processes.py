"""The worker processes of a large local job.

Threads lose about a fifth of their time to the GIL. A process does not, but it must import TensorFlow and Beam first.
So the processes start before this one imports those, while the other cores are idle, and this one stays a worker too.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence

from tftflow.system.cores import default_workers

_BYTES_A_PROCESS = 200 << 20  # with half as much, a process only just earns its start


def extra_processes(workers: int, input_bytes: int) -> int:
    """Returns how many processes to start besides this one."""
    most_for_memory = max(2, workers // 2)  # Each takes most of a gigabyte, so on many cores two workers share one.
    most_for_input = input_bytes // _BYTES_A_PROCESS
    return max(0, min(workers, most_for_memory, most_for_input) - 1)


class WorkerProcess:
    """A process that runs `worker_main`, and in it one or more of Beam's workers."""

    def __init__(self, *, for_user_code: bool = False) -> None:
        self._is_stopped = False  # by us, and not by itself
        self._workers = 0
        command = [sys.executable, "-P", "-m", "tftflow.execution.worker_main"]
        if for_user_code:
            command.append("--with_connectors")
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def add_worker(self, control_address: str, worker_id: str) -> None:
        assert self._process.stdin
        self._workers += 1
        with contextlib.suppress(BrokenPipeError):  # The process has ended, and `wait` tells of that.
            self._process.stdin.write(f"{control_address} {worker_id}\n".encode())

    def remove_worker(self) -> None:
        """Ends the process with its last worker, which keeps it from writing on after a failure."""
        self._workers -= 1
        if not self._workers:
            self.stop()

    def wait(self) -> None:
        self._process.wait()

    @property
    def failure(self) -> str | None:
        """Returns what to tell the user if the process has ended by itself, or else None."""
        if self._is_stopped or (status := self._process.returncode) is None:
            return None
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        return (
            f"A worker process ended with {cause}, perhaps for lack of memory. "
            "--direct_running_mode=multi_threading needs less, and so does a lower --direct_num_workers."
        )

    def stop(self) -> None:
        """Kills the process. Nothing in it outlives the job, and its temporary files are in the job's folder."""
        if self._process.returncode is None:
            self._is_stopped = True
        with self._process:
            self._process.kill()


@contextlib.contextmanager
def worker_processes(
    beam_args: Sequence[str],
    input_bytes: int,
    *,
    for_user_code: bool,
) -> Iterator[list[WorkerProcess]]:
    """Starts as many processes as the job is worth, which may be none, and stops them at the end."""
    workers = default_workers(input_bytes)
    if beam_args:  # Checking them has imported Beam already.
        from tftflow.execution.options import plan_execution

        execution = plan_execution(beam_args, input_bytes)
        workers = execution.workers if execution.may_use_processes else 1
    with contextlib.ExitStack() as stack:
        processes = []
        for _ in range(extra_processes(workers, input_bytes)):
            processes.append(WorkerProcess(for_user_code=for_user_code))
            stack.callback(processes[-1].stop)
        yield processes
