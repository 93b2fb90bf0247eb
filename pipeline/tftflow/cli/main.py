"""The `tftflow` command. Each command imports what it needs only when it runs."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn, cast

from tftflow.cli.usage import COMMANDS
from tftflow.errors import TftflowError, suggest
from tftflow.execution.ending import DONE, FAILED, INTERRUPTED, REFUSED
from tftflow.system.interpreter import use_utf8_for_paths
from tftflow.version import __version__

_HELP = """usage: tftflow COMMAND [FLAGS]

Fits a TensorFlow Transform on files or a BigQuery table, and writes the
transformed rows and the transform_fn that does the same at serving time.

  tftflow run --input=data.csv --output=out

commands:
{commands}

`tftflow COMMAND --help` lists a command's flags. TFTFLOW_LOG=info or debug shows the libraries' logs.
Exit status: 0 done, 1 the job failed, 2 refused before the job started."""


def main(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status. A user's mistake is printed, without a traceback."""
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_HELP.format(commands="\n".join(f"  {name:9}{text}" for name, text in COMMANDS.items())))
        return DONE if argv else REFUSED
    if argv[0] == "--version":
        print(f"tftflow {__version__}")
        return DONE
    from tftflow.cli import commands, terminal

    try:
        _check_arguments(argv)
        status: int = getattr(commands, argv[0])(argv[1:])
        return status
    except TftflowError as error:
        terminal.for_args(argv).error(error.message)
        return REFUSED
    except BrokenPipeError:
        raise
    except OSError as error:
        terminal.for_args(argv).error(f"{error}. Check the path and its permissions.")
        return REFUSED
    except SystemExit as stop:  # argparse exits after --help.
        return stop.code if isinstance(stop.code, int) else FAILED
    except KeyboardInterrupt:
        terminal.for_args(argv).error("Interrupted.")
        return INTERRUPTED
    finally:
        gc.unfreeze()  # This undoes interpreter.relaxed_gc.


def _check_arguments(argv: Sequence[str]) -> None:
    if argv[0] not in COMMANDS:
        raise TftflowError(f"Unknown command {argv[0]!r}. {suggest(argv[0], COMMANDS)}")
    for arg in argv:
        if re.search("[\0\ud800-\udfff]", arg):
            raise TftflowError(f"{arg!a} holds a NUL or is not UTF-8. Correct it, or rename what it names.")


def console(argv: Sequence[str] | None = None) -> NoReturn:
    """Runs a command as the whole process, which it then ends."""
    use_utf8_for_paths()
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = main(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        status = FAILED
    exit_quickly(status)


def exit_quickly(status: int) -> NoReturn:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
    sys.stderr.flush()
    if status != INTERRUPTED:
        atexit._run_exitfuncs()
    # Tearing TensorFlow and protobuf down takes a second, and now and then ends in a segmentation fault.
    os._exit(status)
