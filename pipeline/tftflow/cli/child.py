"""The process in which `tftflow.run` has its job done.

Usage: python -m tftflow.cli.child REQUEST ENDING CALLER_PID
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

from tftflow.cli.main import exit_quickly
from tftflow.cli.run import run_request
from tftflow.cli.terminal import Terminal
from tftflow.config.request import Request
from tftflow.errors import DataError, TftflowError
from tftflow.execution.ending import DONE, INTERRUPTED, REFUSED, Ending
from tftflow.system.interpreter import use_utf8_for_paths

_LOG_SECONDS = 3


def _run(request: Request) -> Ending:
    try:
        return run_request(request, Terminal(_LOG_SECONDS))
    except TftflowError as error:
        return Ending(REFUSED, request.explain(error), blames_data=isinstance(error, DataError))
    except OSError as error:
        return Ending(REFUSED, f"{error}. Check the path and its permissions.")
    except KeyboardInterrupt:
        return Ending(INTERRUPTED, "Interrupted.")


def _end_with(caller: int) -> None:
    """Nobody waits for the result of a caller that was killed. The next run clears up, as after any death."""
    while os.getppid() == caller:
        time.sleep(0.1)
    os.killpg(0, signal.SIGKILL)  # The session holds only this job and its workers.


if __name__ == "__main__":
    use_utf8_for_paths()
    threading.Thread(target=_end_with, args=(int(sys.argv[3]),), daemon=True).start()
    request, sys.path[:] = pickle.loads(Path(sys.argv[1]).read_bytes())
    ending = _run(request)
    Path(sys.argv[2]).write_bytes(pickle.dumps(ending))
    exit_quickly(INTERRUPTED if ending.status == INTERRUPTED else DONE)
