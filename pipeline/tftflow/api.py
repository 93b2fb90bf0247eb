"""`tftflow.run` and `tftflow.preview`."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import TYPE_CHECKING, Any

import cloudpickle

from tftflow.config.document import Document, read_document
from tftflow.config.flags import FLAGS
from tftflow.config.request import PickledFunction, Request, build_request
from tftflow.errors import DataError, TftflowError
from tftflow.execution.ending import DONE, INTERRUPTED, Ending
from tftflow.serving.output import Output
from tftflow.system import storage

if TYPE_CHECKING:
    import pandas as pd

Config = str | os.PathLike[str] | Mapping[str, Any] | None

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"
_SECONDS_TO_STOP = 30


def run(config: Config = None, **flags: Any) -> Output:
    """Run a job, and open its result. ``config`` is a path or a dict, and the keywords are `tftflow run`'s flags.

    ``input`` may also be a pandas or Polars frame or an Arrow table, and ``preprocessing_fn`` a function or a class.
    The job has a process of its own, so this one keeps its Keras, its threads and all else.
    """
    with _request(config, flags) as (request, folder):
        ending = _in_child(request, folder)
    if ending.status == INTERRUPTED:
        raise KeyboardInterrupt(ending.message)
    if ending.status != DONE:
        raise (DataError if ending.blames_data else TftflowError)(ending.message)
    return Output(ending.output)


def preview(config: Config = None, rows: int = 10, **flags: Any) -> pd.DataFrame:
    """The first rows as a job with these arguments would write them, but fitted on a sample. Nothing is written."""
    from tftflow.output.frames import as_frame
    from tftflow.plan.preview import make_preview

    with _request(config, flags) as (request, _), _keeping_keras():
        try:
            found = make_preview(request, rows)
        except TftflowError as error:
            raise TftflowError(request.explain(error)) from None
    for warning in found.warnings:
        warnings.warn(warning, stacklevel=2)
    return as_frame(found.transformed)


@contextlib.contextmanager
def _request(config: Config, keywords: Mapping[str, Any]) -> Iterator[tuple[Request, Path]]:
    """With a folder for whatever had to become a file."""
    given, function = {name: value for name, value in keywords.items() if value is not None}, None
    with storage.working_folder(tempfile.gettempdir()) as folder:
        if hasattr(given.get("input"), "columns"):
            given["input"] = _stored(given["input"], os.path.join(folder, "frame.parquet"))
            given["input_format"] = "parquet"
        if not isinstance(code := given.get("preprocessing_fn", ""), str):
            function, given["preprocessing_fn"] = _pickled(code), getattr(code, "__name__", type(code).__name__)
        given = Document.of(given).content
        flags = {flag.name: value for flag in FLAGS if (value := given.pop(flag.name, "")) != ""}
        if config is None or isinstance(config, Mapping):
            document = Document.of(config or {})
        else:
            document = read_document(os.path.expanduser(config))
        yield replace(build_request(flags, list(_beam_args(given)), document), function=function), Path(folder)


def _beam_args(keywords: Mapping[str, Any]) -> Iterator[str]:
    for name, value in keywords.items():
        for one in value if isinstance(value, list) else [value] * (value is not False):
            yield f"--{name}" if one is True else f"--{name}={one}"


def _stored(frame: Any, path: str) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from tftflow.input.frames import frame_columns

    try:
        names, columns = zip(*frame_columns(frame), strict=True)
        if mixed := [name for name, values in zip(names, columns, strict=True) if isinstance(values, list)]:
            raise TypeError(f"column {mixed[0]} has values of several types")
        pq.write_table(pa.table(columns, names), path, row_group_size=100_000)
    except (pa.ArrowException, TypeError, ValueError) as error:
        reasons = "; ".join(map(str, error.args))
        raise TftflowError(f"The frame cannot be read: {reasons}. Give each column one name and one type.") from None
    return path


def _pickled(code: Any) -> PickledFunction:
    """By value, unless it is from an installed package: workers have none of the user's own modules."""
    module = inspect.getmodule(code if hasattr(code, "__name__") else type(code))
    installed = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib"))
    is_own = module is not None and not (getattr(module, "__file__", None) or installed[0]).startswith(installed)
    with contextlib.ExitStack() as stack:
        if is_own and module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            pickled = cloudpickle.dumps(code)
        except Exception as error:  # whatever the code refers to may refuse in its own way
            raise TftflowError(
                f"preprocessing_fn cannot be pickled: {error}. Make what it uses inside it, or use a module."
            ) from error
    body = getattr(getattr(code, "preprocessing_fn", code), "__code__", None)
    filename = body.co_filename if body else ""
    return PickledFunction(pickled, filename, tuple(linecache.getlines(filename)))


def _in_child(request: Request, folder: Path) -> Ending:
    question, answer = folder / "request", folder / "ending"
    question.write_bytes(pickle.dumps((request, sys.path)))
    environment = {name: value for name, value in os.environ.items() if name not in (_LEGACY_KERAS, "FORCE_COLOR")}
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # The child's lines are printed there.
    environment["PYTHONIOENCODING"] = f"{encoding}:backslashreplace"
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-u", "-P", "-m", "tftflow.cli.child", str(question), str(answer), str(os.getpid())]
    # In a session of its own, so that it hears of Ctrl-C once, from here.
    with subprocess.Popen(
        command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=environment, start_new_session=True
    ) as child:
        try:
            for line in child.stdout or ():
                print(line.decode(encoding, "backslashreplace"), end="", flush=True)
        except BaseException:
            child.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_SECONDS_TO_STOP)
            child.kill()
            raise
    if not answer.exists():
        raise TftflowError(
            f"The job's process ended with status {child.returncode}. Status -9 means too little memory."
        )
    ending: Ending = pickle.loads(answer.read_bytes())
    return ending


@contextlib.contextmanager
def _keeping_keras() -> Iterator[None]:
    """Some steps import TFT, which switches tf.keras to Keras 2 unless this variable already says otherwise."""
    with contextlib.ExitStack() as stack:
        if _LEGACY_KERAS not in os.environ:
            os.environ[_LEGACY_KERAS] = "0"
            stack.callback(os.environ.pop, _LEGACY_KERAS)
        yield
