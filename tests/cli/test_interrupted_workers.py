"""Beam's worker threads outlive Ctrl-C, and fail once their working folder is gone."""

import contextlib
import sys
import threading
import traceback

from tftflow.cli import quiet


def fail_as_a_worker_does():
    thread = threading.Thread(target=traceback.print_exception, args=[FileNotFoundError("a piece")])
    thread.start()
    thread.join()


def test_only_the_command_speaks_after_an_interrupt(capsys, monkeypatch):
    monkeypatch.delenv(quiet.LOG_VARIABLE, raising=False)
    monkeypatch.setattr(sys, "stderr", sys.stderr)
    with quiet.quiet_libraries():
        with contextlib.suppress(KeyboardInterrupt), quiet.quiet_workers():
            raise KeyboardInterrupt
        fail_as_a_worker_does()
    fail_as_a_worker_does()
    print("Interrupted.", file=sys.stderr)
    assert capsys.readouterr().err == "Interrupted.\n"

    with quiet.quiet_libraries():
        fail_as_a_worker_does()
    assert "a piece" in capsys.readouterr().err
