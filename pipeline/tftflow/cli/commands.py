"""One function a command: its arguments in, its exit status out."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from tftflow import storage
from tftflow.cli import terminal
from tftflow.cli.main import COMMANDS, DONE, FAILED, INTERRUPTED
from tftflow.cli.process import own_temporary_folder, quiet_libraries, quiet_workers, relaxed_gc
from tftflow.config.request import Parser, Request, add_run_flags, parse_request, under_launcher
from tftflow.errors import TftflowError

_BEAM_FLAGS = "Every flag takes a value, and wins over the config. Beam's own flags, such as --runner, pass through."
_INIT_FLAGS = ("config", "input", "input_format", "schema", "label_columns", "run_date")


def _parser(command: str, epilog: str | None = None) -> Parser:
    return Parser(prog=f"tftflow {command}", usage="%(prog)s [FLAGS]", description=COMMANDS[command], epilog=epilog)


@contextlib.contextmanager
def _request(command: str, argv: Sequence[str], only: Sequence[str] = ()) -> Iterator[Request]:
    """The parsed request; a refusal inside the block is told where the setting at fault is."""
    parser = _parser(command, None if only else _BEAM_FLAGS)
    add_run_flags(parser, only)
    (parser.parse_args if only else parser.parse_known_args)(argv)
    request = parse_request(argv)
    try:
        yield request
    except TftflowError as error:
        raise TftflowError(request.explain(error)) from error


def init(argv: Sequence[str]) -> int:
    with _request("init", argv, _INIT_FLAGS) as request, quiet_libraries():
        from tftflow.cli.starter import starter_config

        text = starter_config(request)
    print(text, end="")
    return DONE


def check(argv: Sequence[str]) -> int:
    with _request("check", argv) as request, quiet_libraries(), relaxed_gc():
        from tftflow.cli.describe import print_plan
        from tftflow.job.plan import make_plan

        out = terminal.for_args(argv)
        print_plan(make_plan(request, needs_output=False), out, most_columns=None)
        out.say("The job can run. Nothing was written.", style="green")
    return DONE


def run(argv: Sequence[str]) -> int:
    started = time.monotonic()
    with _request("run", argv) as request, quiet_libraries(), contextlib.ExitStack() as stack:
        from tftflow.cli.describe import print_plan, print_summary
        from tftflow.job.plan import make_plan
        from tftflow.output.manifest import read_manifest

        out = terminal.for_args(argv)
        with relaxed_gc():
            stack.enter_context(own_temporary_folder())
            plan = make_plan(request)
            print_plan(plan, out)
            if plan.job_spec is None and not under_launcher(argv):
                return DONE
            from tftflow.job.running import JobError, prepared_job

            job = stack.enter_context(prepared_job(plan, request.beam_args))
        try:
            with out.watching(job.progress), quiet_workers():
                job.run()
            if job.execution.only_stages:
                out.say("The job's graph is staged. Dataflow runs it from here.")
            else:
                print_summary(read_manifest(plan.staging.output), plan, time.monotonic() - started, out)
        except JobError as error:
            preface = "The job failed. " if error.is_explained else "The job failed, and tftflow cannot tell why:\n"
            out.error(f"{preface}{error}")
            return FAILED
        except KeyboardInterrupt:
            out.error(f"Interrupted. {job.interrupt()}")
            return INTERRUPTED
    return DONE


def show(argv: Sequence[str]) -> int:
    parser = _parser("show")
    parser.usage = "%(prog)s OUTPUT"
    parser.add_argument("output", metavar="OUTPUT", help="the folder of a finished run, local or gs://")
    output = parser.parse_args(argv).output
    with quiet_libraries():
        from tftflow.cli.show import show as show_output

        show_output(output, terminal.new_console())
    return DONE


def diff(argv: Sequence[str]) -> int:
    parser = _parser("diff", "Exit status: 0 when a model trained on OLD can take NEW's features, and 1 when not.")
    parser.usage = "%(prog)s OLD NEW"
    for name in ("old", "new"):
        parser.add_argument(name, metavar=name.upper(), help="the folder of a finished run, local or gs://")
    given = parser.parse_args(argv)
    with quiet_libraries():
        from tftflow.cli.diff import print_difference
        from tftflow.report.difference import compare_outputs

        difference = compare_outputs(storage.absolute(given.old), storage.absolute(given.new))
        print_difference(difference, terminal.Terminal())
    return FAILED if difference.breaking else DONE


def launch(argv: Sequence[str]) -> int:
    with quiet_libraries():
        from tftflow.cli.launch import launch as launch_job

        return launch_job(argv, terminal.Terminal())
