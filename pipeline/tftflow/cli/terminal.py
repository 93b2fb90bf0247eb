"""Where a command's words go: to a person, or as JSON lines to Cloud Logging. Users' text is never markup."""

from __future__ import annotations

import contextlib
import json
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import rich.progress
from rich.console import Console
from rich.text import Text

from tftflow.config.request import under_launcher
from tftflow.report.text import inert

if TYPE_CHECKING:
    from tftflow.execution.progress import Progress

_REDRAW_SECONDS = 0.25
_LOG_SECONDS = 15  # between progress lines where they cannot be redrawn
_MAX_CELL = 40
_MAX_LINE = 20_000


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def inert_lines(message: str) -> str:
    return "\n".join(inert(line, _MAX_LINE) for line in message.split("\n"))


class Terminal:
    """Prints for a person, with control characters made harmless."""

    def __init__(self, log_seconds: float = _LOG_SECONDS) -> None:
        self._out = new_console()
        self._log_seconds = log_seconds

    def say(self, message: str, style: str = "") -> None:
        self._out.print(Text(inert(message, _MAX_LINE), style))

    def warn(self, message: str) -> None:
        self.say(f"Warning: {message}", "yellow")

    def error(self, message: str) -> None:
        new_console(stderr=True).print(Text.assemble(("Error: ", "bold red"), inert_lines(message)))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        # rich's Table measures every cell, which takes over a second for a thousand rows.
        cells = [[inert(cell) for cell in row] for row in (header, *rows)]
        widths = [min(_MAX_CELL, max(map(len, column))) for column in zip(*cells, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        self._lines(lines)

    def _lines(self, lines: Sequence[str]) -> None:
        self.say(lines[0], "dim")
        self._out.file.write("".join(f"{line}\n" for line in lines[1:]))

    @contextlib.contextmanager
    def watching(self, progress: Progress) -> Iterator[None]:
        """Shows the rows done and their rate while the block runs."""
        if not progress.path:
            yield
            return
        stop = threading.Event()
        thread = threading.Thread(target=self._watch, args=(progress, stop), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _watch(self, progress: Progress, stop: threading.Event) -> None:
        meter = rich.progress.Progress(rich.progress.SpinnerColumn(), _Rate(), console=self._out, transient=True)
        logged_at = time.monotonic()
        stopped = False
        with meter if self._out.is_terminal else contextlib.nullcontext():
            while not stopped:
                stopped = stop.wait(_REDRAW_SECONDS)
                for number, (label, rows) in enumerate(progress.totals().items()):
                    if number == len(meter.tasks):
                        self._close_pass(meter)
                        meter.add_task(label, total=None)
                    meter.update(meter.task_ids[number], completed=rows)
                if not self._out.is_terminal and time.monotonic() - logged_at > self._log_seconds:
                    self.say(f"{_Rate().render(meter.tasks[-1]) if meter.tasks else 'Starting'} ...")
                    logged_at = time.monotonic()
            self._close_pass(meter)

    def _close_pass(self, meter: rich.progress.Progress) -> None:
        """Replaces the moving line of the latest pass with one that stays."""
        if meter.tasks:
            task = meter.tasks[-1]
            meter.update(task.id, visible=False)
            self.say(_Rate().render(task).plain)


class _Rate(rich.progress.ProgressColumn):
    def render(self, task: rich.progress.Task) -> Text:
        rate = f", {task.speed:,.0f} rows/s" if task.speed else ""
        return Text(f"{task.description}: {task.completed:,} rows{rate}")


class JsonLog(Terminal):
    """The Flex launcher logs a line as INFO unless it is JSON with a severity."""

    def say(self, message: str, style: str = "") -> None:
        _log("INFO", message)

    def warn(self, message: str) -> None:
        _log("WARNING", message)

    def error(self, message: str) -> None:
        _log("ERROR", message)

    def _lines(self, lines: Sequence[str]) -> None:
        _log("INFO", "\n".join(lines))


def _log(severity: str, message: str) -> None:
    stream = sys.stderr if severity == "ERROR" else sys.stdout
    print(json.dumps({"severity": severity, "message": message}), file=stream, flush=True)


def for_args(argv: Sequence[str]) -> Terminal:
    return JsonLog() if under_launcher(argv) else Terminal()
