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
from types import ModuleType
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
        ending = _run_in_child(request, folder)
    if ending.status == INTERRUPTED:
        raise KeyboardInterrupt(ending.message)
    if ending.status != DONE:
        raise DataError(ending.message) if ending.blames_data else TftflowError(ending.message)
    return Output(ending.output)


def preview(config: Config = None, rows: int = 10, **flags: Any) -> pd.DataFrame:
    """Return the first rows as a job with these arguments would write them, fitted on a sample. Nothing is written."""
    from tftflow.output.frames import as_frame
    from tftflow.plan.preview import make_preview

    with _request(config, flags) as (request, _), _keeping_keras():
        try:
            result = make_preview(request, rows)
        except TftflowError as error:
            raise TftflowError(request.explain(error)) from None
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return as_frame(result.transformed)


@contextlib.contextmanager
def _request(config: Config, keywords: Mapping[str, Any]) -> Iterator[tuple[Request, Path]]:
    """Gives the request for these arguments, and a temporary folder for whatever has to become a file."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    function = None
    with storage.working_folder(tempfile.gettempdir()) as folder:
        if hasattr(keywords.get("input"), "columns"):
            keywords["input"] = _save_frame(keywords["input"], os.path.join(folder, "frame.parquet"))
            keywords["input_format"] = "parquet"
        if not isinstance(code := keywords.get("preprocessing_fn", ""), str):
            function = _pickled(code)
            keywords["preprocessing_fn"] = getattr(code, "__name__", type(code).__name__)
        plain_values = Document.of(keywords).content
        flags = {flag.name: value for flag in FLAGS if (value := plain_values.pop(flag.name, "")) != ""}
        request = build_request(flags, list(_beam_args(plain_values)), _document(config))
        yield replace(request, function=function), Path(folder)


def _document(config: Config) -> Document:
    if config is None or isinstance(config, Mapping):
        return Document.of(config or {})
    return read_document(os.path.expanduser(config))


def _beam_args(keywords: Mapping[str, Any]) -> Iterator[str]:
    """Spells keywords as Beam's flags. A list repeats its flag, True is a bare switch, and False leaves it out."""
    for name, value in keywords.items():
        if value is False:
            continue
        items = value if isinstance(value, list) else [value]
        for item in items:
            yield f"--{name}" if item is True else f"--{name}={item}"


def _save_frame(frame: Any, path: str) -> str:
    """Writes a frame as Parquet, which the job then reads like any other file."""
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
    """Pickles code by value, since workers have none of the user's modules, unless it is from an installed package."""
    module = inspect.getmodule(code if hasattr(code, "__name__") else type(code))
    with contextlib.ExitStack() as stack:
        if module and _is_users_file(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            pickled = cloudpickle.dumps(code)
        except Exception as error:  # Whatever the code refers to may refuse in its own way.
            raise TftflowError(
                f"preprocessing_fn cannot be pickled: {error}. Make what it uses inside it, or use a module."
            ) from error
    body = getattr(getattr(code, "preprocessing_fn", code), "__code__", None)
    filename = body.co_filename if body else ""
    return PickledFunction(pickled, filename, tuple(linecache.getlines(filename)))


def _is_users_file(module: ModuleType) -> bool:
    installed = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib"))
    path = getattr(module, "__file__", None)
    return bool(path) and not str(path).startswith(installed)


def _run_in_child(request: Request, folder: Path) -> Ending:
    """Runs the job in a new process and prints its lines. The request and the ending travel as files in ``folder``."""
    request_file = folder / "request"
    ending_file = folder / "ending"
    request_file.write_bytes(pickle.dumps((request, sys.path)))
    environment = {name: value for name, value in os.environ.items() if name not in (_LEGACY_KERAS, "FORCE_COLOR")}
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # The child's lines are printed there.
    environment["PYTHONIOENCODING"] = f"{encoding}:backslashreplace"
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-u", "-P", "-m", "tftflow.cli.child"]
    command += [str(request_file), str(ending_file), str(os.getpid())]
    # The child has a session of its own, so that it hears of Ctrl-C only once, from here.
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
    if not ending_file.exists():
        raise TftflowError(
            f"The job's process ended with status {child.returncode}. Status -9 means too little memory."
        )
    ending: Ending = pickle.loads(ending_file.read_bytes())
    return ending


@contextlib.contextmanager
def _keeping_keras() -> Iterator[None]:
    """Some steps import TFT, which switches tf.keras to Keras 2 unless this variable already says otherwise."""
    with contextlib.ExitStack() as stack:
        if _LEGACY_KERAS not in os.environ:
            os.environ[_LEGACY_KERAS] = "0"
            stack.callback(os.environ.pop, _LEGACY_KERAS)
        yield
