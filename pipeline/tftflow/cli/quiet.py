"""Keeps the libraries' logs and temporary files out of the user's way, for the length of a command."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import logging
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO, cast

from tftflow.system import storage

LOG_VARIABLE = "TFTFLOW_LOG"

_STDERR = 2
_interrupted = threading.Event()


class _UntilInterrupted:
    """A stream that only the main thread can write to once a job has been interrupted.

    Beam's worker threads outlive an interrupt. They fail when the working folder is removed under them, and would
    print their tracebacks at any time until the process ends.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if _interrupted.is_set() and threading.current_thread() is not threading.main_thread():
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _stderr_to(stream: TextIO) -> Iterator[None]:
    """Works like `contextlib.redirect_stderr`, but after an interrupt no worker can write to the restored stream."""
    usual, sys.stderr = sys.stderr, stream
    try:
        yield
    finally:
        sys.stderr = cast(TextIO, _UntilInterrupted(usual)) if _interrupted.is_set() else usual


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hides the logs of TensorFlow, absl, gRPC and Beam, unless TFTFLOW_LOG asks for them.

    Some are written by C++ before any setting is read, and some by worker processes, so the descriptor itself is
    turned away. ``sys.stderr`` still reaches the terminal.
    """
    if level := os.environ.get(LOG_VARIABLE):
        logging.basicConfig(level=logging.DEBUG if level.lower() == "debug" else logging.INFO)
        yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    _interrupted.clear()
    with contextlib.ExitStack() as stack:
        saved = os.dup(_STDERR)
        stack.callback(os.close, saved)
        stack.callback(os.dup2, saved, _STDERR)
        os.dup2(stack.enter_context(open(os.devnull, "w")).fileno(), _STDERR)
        if sys.stderr is sys.__stderr__:
            # This stays open, because loggers that are made meanwhile hold on to it.
            real = open(os.dup(saved), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
            stack.enter_context(_stderr_to(cast(TextIO, _UntilInterrupted(real))))
            if not faulthandler.is_enabled():  # A native crash must not vanish with the logs.
                faulthandler.enable(real)
                stack.callback(faulthandler.disable)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        yield


@contextlib.contextmanager
def own_temporary_folder() -> Iterator[None]:
    """Gathers the temporary files of every library and worker, so that the next run can remove a killed one's."""
    usual = tempfile.gettempdir()
    with storage.working_folder(usual) as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        try:
            yield
        finally:
            tempfile.tempdir = os.environ["TMPDIR"] = usual


@contextlib.contextmanager
def quiet_workers() -> Iterator[None]:
    """Beam's worker threads print a traceback of their own before they report a failure."""
    with contextlib.nullcontext() if os.environ.get(LOG_VARIABLE) else _stderr_to(io.StringIO()):
        try:
            yield
        except KeyboardInterrupt:
            if not os.environ.get(LOG_VARIABLE):
                _interrupted.set()
            raise
