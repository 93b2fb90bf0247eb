"""What a launched job reads from this machine: small files are uploaded, and data must already be on gs://."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tftflow.config.request import Request, anchor_path
from tftflow.config.settings import BIGQUERY
from tftflow.errors import ConfigKey, TftflowError, raise_all
from tftflow.system import storage
from tftflow.user_code.sources import module_sources

_MODULE_KEY = ("preprocessing", "module_file")
_FLAG_OF_KEY: dict[ConfigKey, str] = {("input", "schema"): "schema", _MODULE_KEY: "module_file"}


@dataclass(frozen=True)
class Uploads:
    """Each file goes to its whole local path below one folder, so every relative path between them stays right."""

    paths: tuple[str, ...]
    flags: Mapping[str, str]  # the flags that must name a copy, with the local path of each

    def send(self, folder: str) -> dict[str, str]:
        """Uploads the files, and returns the flags' new values."""
        try:
            for path in self.paths:
                storage.copy(path, folder + path)
        except OSError as error:
            raise TftflowError(
                f"Cannot upload to {folder}: {error}. Give a --temp_location that you may write to."
            ) from error
        return {flag: folder + path for flag, path in self.flags.items()}


def refuse_local_data(request: Request) -> None:
    settings = request.settings
    paths: list[tuple[ConfigKey, str | None]] = [
        *(
            (("input", "files"), pattern)
            for pattern in _texts(settings.input.files)
            if not pattern.startswith(BIGQUERY)
        ),
        *((("lookups", name, "files"), path) for name, lookup in settings.lookups.items() for path in lookup.files),
        *(
            (("history", name, "files"), path)
            for name, history in settings.history.items()
            for path in history.files
            if not path.startswith(BIGQUERY)
        ),
        *((("history_files",), path) for path in request.run.history_files if not path.startswith(BIGQUERY)),
        (("transform_fn",), settings.transform_fn),
        (("model",), settings.model),
        (("keep_ids_from",), settings.keep_ids_from),
        (("cache_dir",), settings.cache_dir),
        (("output", "path"), settings.output.path),
        (("scratch_dir",), request.run.scratch_dir),
    ]
    raise_all(
        [
            TftflowError(f"Dataflow's workers cannot see {path}. Give a gs:// path, or use `tftflow run` here.", key)
            for key, path in paths
            if path and not path.startswith("gs://")
        ]
    )


def find_uploads(request: Request, files: Sequence[tuple[ConfigKey, str]]) -> Uploads:
    """``files`` are those that the job reads besides its input, each with the setting that names it."""
    config = request.document.path
    flags = {"config": storage.absolute(config)} if config and not storage.is_remote(config) else {}
    paths = list(flags.values())
    for key, path in files:
        if storage.is_remote(path):
            continue
        if key in _FLAG_OF_KEY:
            flags[_FLAG_OF_KEY[key]] = path
        else:
            _require_relative(request, key, path)
        paths += _with_siblings(path) if key == _MODULE_KEY or path.endswith(".py") else [path]
    return Uploads(tuple(dict.fromkeys(paths)), flags)


def _with_siblings(module_file: str) -> list[str]:
    names = list(module_sources(module_file))
    root = module_file.removesuffix(names[0])
    return [root + name for name in names]


def _require_relative(request: Request, key: ConfigKey, path: str) -> None:
    """No flag can redirect a step's file, and the config is uploaded as it is, to keep its line numbers."""
    for entry in _texts(request.document.content):
        text = re.sub(r"(?<=\.py):\w+$", "", entry)  # A step names its code as file.py:function.
        if os.path.isabs(os.path.expanduser(text)) and anchor_path(text, "") == path:
            raise TftflowError(
                f"Dataflow cannot see {text}. Give it relative to a local config, so that it is uploaded with it, "
                "or as a gs:// path.",
                key,
            )


def _texts(value: Any) -> Iterator[str]:
    """Yields every string in nested dicts and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
