"""What a worker process runs. Each line of its input starts a Beam worker, and the end of its input ends it."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import threading

from tftflow.system import interpreter


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The job's own process decides what an interrupt leaves.
    with interpreter.relaxed_gc():
        if "--with_connectors" not in sys.argv:
            interpreter.import_beam_without_connectors()
        from tftflow.graph.tensors import start_tensorflow
        from tftflow.system.beam_internals import serve

        start_tensorflow(2)
        importlib.import_module("tftflow.execution.pipeline")
    with interpreter.tuned_for_workers():
        for line in sys.stdin:
            threading.Thread(target=serve, args=line.split(), daemon=True).start()
    os._exit(0)  # The job was killed, and its workers must not go on writing.


if __name__ == "__main__":
    main()
