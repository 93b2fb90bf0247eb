"""Flags and a config file, merged into settings that remember where each value came from."""

from __future__ import annotations

import argparse
import copy
import glob
import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, cast

from tftflow.config.document import Document, parse_document, read_document
from tftflow.config.flags import FLAGS, Flag
from tftflow.config.settings import BIGQUERY, RunSettings, Settings
from tftflow.config.validation import entry_at, validated
from tftflow.errors import ConfigKey, ManyErrors, TftflowError
from tftflow.system import storage

_PATH_KINDS = ("file", "files", "folder")


class Parser(argparse.ArgumentParser):
    """An argument parser that takes no abbreviations, and raises instead of exiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "allow_abbrev": False})

    def error(self, message: str) -> NoReturn:
        hint = "Every flag takes a value, as in --overwrite=true." if "expected one" in message else "See --help."
        raise TftflowError(f"{message[0].upper()}{message[1:]}. {hint}")


class PickledFunction(NamedTuple):
    """A preprocessing_fn that was given in Python, on its way to the job's process."""

    pickled: bytes
    filename: str = ""
    lines: tuple[str, ...] = ()  # of that file or notebook cell, which AutoGraph and messages need


@dataclass(frozen=True)
class Request:
    """All that a user has asked for in one command or call."""

    settings: Settings  # paths are absolute; their placeholders are not expanded yet
    run: RunSettings
    flags: Mapping[str, Any]  # text, unless they came from Python
    beam_args: tuple[str, ...]
    document: Document
    problems: tuple[TftflowError, ...]  # entries that were left out of the settings; planning reports them
    function: PickledFunction | None = None  # a preprocessing_fn that was given in Python

    def explain(self, error: TftflowError) -> str:
        """Returns a line for each of the error's mistakes, led by the flag or the config's line at fault."""
        errors = error.errors if isinstance(error, ManyErrors) else [error]
        lines = (_where(mistake.key, self.flags, self.document) + mistake.message for mistake in errors)
        return "\n".join(dict.fromkeys(lines))


def _where(key: ConfigKey, flags: Mapping[str, str], document: Document) -> str:
    for flag in FLAGS:
        if flag.name in flags and key[: len(_key_of(flag))] == _key_of(flag):
            return f"--{flag.name}: "
    return document.where(key)


def add_run_flags(parser: argparse.ArgumentParser, only: Sequence[str] = ()) -> None:
    for flag in FLAGS:
        if not only or flag.name in only:
            metavar = "|".join(flag.choices) or flag.kind.upper()
            parser.add_argument(f"--{flag.name}", metavar=metavar, help=flag.help.replace("%", "%%"), action="append")


def parse_request(argv: Sequence[str]) -> Request:
    parser = Parser(add_help=False)
    add_run_flags(parser)
    parsed, beam_args = parser.parse_known_args(argv)
    if len(set(parsed.input or ())) > 1:
        raise TftflowError("--input is given more than once. Use a glob, or a list under input.files in a config.")
    if len(set(parsed.history_files or ())) > 1:
        raise TftflowError("--history_files is given more than once. Use a glob, or a range such as {date-8..date-1}.")
    # An empty value is an unset one: Dataflow's form and Terraform send those for optional parameters.
    flags = {name: values[-1] for name, values in vars(parsed).items() if values and values[-1]}
    return build_request(flags, beam_args, read_document(flags["config"]) if "config" in flags else Document())


def build_request(flags: Mapping[str, Any], beam_args: Sequence[str], document: Document) -> Request:
    """Lays the flags over the config, makes its paths absolute, and validates the result."""
    content = copy.deepcopy(document.content)
    run_content: dict[str, Any] = {}
    _drop_other_input(content, flags)
    _take_paying_project(content, beam_args)
    for flag in FLAGS:
        _apply_flag(flag, content if flag.key else run_content, flags, document)
    _anchor_table_files(content, storage.parent(document.path))
    _imply_mode(content, flags)
    problems = list(document.problems)
    settings = validated(Settings, content, problems)
    run_settings = validated(RunSettings, run_content, problems)
    return Request(settings, run_settings, flags, tuple(beam_args), document, tuple(problems))


def _drop_other_input(content: dict[str, Any], flags: Mapping[str, Any]) -> None:
    """--input wins over a query in the config, and --query over its files."""
    if not isinstance(content.get("input"), dict):
        return
    if "input" in flags:
        content["input"].pop("query", None)
    if "query" in flags:
        content["input"].pop("files", None)


def _take_paying_project(content: dict[str, Any], beam_args: Sequence[str]) -> None:
    """Beam's --project pays for BigQuery. The launcher always gives one, so there the config's choice comes first."""
    key = ("input", "bigquery", "project")
    project = _beam_project(beam_args)
    if project and not (under_launcher(beam_args) and entry_at(content, key)):
        _put(content, key, project)


def _apply_flag(flag: Flag, content: dict[str, Any], flags: Mapping[str, Any], document: Document) -> None:
    """Puts the flag's value into the content. Without the flag, a path that the config has there is made absolute."""
    key = _key_of(flag)
    try:
        if flag.name in flags:
            _put(content, key, _flag_value(flag, flags[flag.name]))
        elif flag.kind in _PATH_KINDS and (value := entry_at(content, key)):
            _put(content, key, _anchored(value, storage.parent(document.path), is_pattern=flag.kind == "files"))
    except TftflowError as error:
        raise TftflowError(_where(key, flags, document) + error.message) from None


def _anchor_table_files(content: dict[str, Any], folder: str) -> None:
    for section in ("lookups", "history"):
        if not isinstance(content.get(section), dict):
            continue
        for name in content[section]:
            key = (section, name, "files")
            if files := entry_at(content, key):
                _put(content, key, _anchored(files, folder, is_pattern=True))


def _imply_mode(content: dict[str, Any], flags: Mapping[str, Any]) -> None:
    """A transform_fn means transform mode and a model predict mode, unless `mode` is given too. A flag wins."""
    for key, other_key, mode in (("transform_fn", "model", "transform"), ("model", "transform_fn", "predict")):
        if key in flags and other_key not in flags:
            content.pop(other_key, None)
        is_flag_over_config = key in flags and "mode" not in flags
        if content.get(key) and ("mode" not in content or is_flag_over_config):
            content["mode"] = mode
    if content.get("mode") == "predict" and not entry_at(content, ("output", "format")):
        _put(content, ("output", "format"), "parquet")


def _beam_project(beam_args: Sequence[str]) -> str | None:
    parser = Parser(add_help=False)
    parser.add_argument("--project", nargs="?")
    return cast(str | None, parser.parse_known_args(beam_args)[0].project)


def unknown_beam_args(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the arguments that Beam does not know, and the names of all the flags that it does."""
    from tftflow.system.beam_internals import add_beam_flags

    parser = Parser(add_help=False, conflict_handler="resolve")
    beam_flags = add_beam_flags(parser)
    return parser.parse_known_args(args)[1], beam_flags


def under_launcher(argv: Sequence[str]) -> bool:
    """Whether these are the Flex launcher's arguments."""
    return any(arg.partition("=")[0] == "--template_location" for arg in argv)


def anchor_path(path: str, folder: str) -> str:
    """Makes ``path`` absolute, as seen from ``folder``, which may be remote."""
    if storage.is_remote(path) or "\0" in path or os.path.isabs(os.path.expanduser(path)):
        return storage.absolute(path)
    scheme, separator, rest = folder.rpartition("://")
    return storage.absolute(scheme + separator + posixpath.normpath(posixpath.join(rest, path)))


def _key_of(flag: Flag) -> ConfigKey:
    return tuple((flag.key or flag.name).split("."))


def _flag_value(flag: Flag, text: Any) -> Any:
    if flag.kind in _PATH_KINDS:
        return _anchored(text, os.getcwd(), is_pattern=flag.kind == "files")
    if not isinstance(text, str):
        return text
    if flag.kind == "names":
        return [name.strip() for name in text.split(",") if name.strip()]
    if flag.kind == "json":
        try:
            value = json.loads(text)
            parse_document(json.dumps({flag.name: value}), "JSON")  # The limits of a config hold for it too.
            return value
        except (ValueError, RecursionError) as error:
            raise TftflowError(f"this is not JSON: {error}. Write it like '{{\"top_k\": 10}}'.") from None
    return text


def _anchored(value: Any, folder: str, *, is_pattern: bool) -> Any:
    """Makes each path in a value absolute, as seen from ``folder``."""
    if isinstance(value, dict):
        return {name: _anchored(item, folder, is_pattern=is_pattern) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, is_pattern=is_pattern) for item in value]
    if not isinstance(value, str) or (is_pattern and value.startswith(BIGQUERY)):
        return value
    # In a pattern, brackets in the name of the folder that the user happens to be in are no wildcards.
    return anchor_path(value, glob.escape(folder) if is_pattern and glob.has_magic(value) else folder)


def _put(content: dict[Any, Any], key: ConfigKey, value: Any) -> None:
    for part in key[:-1]:
        if content.get(part) is None:
            content[part] = {}
        content = content[part]
        if not isinstance(content, dict):
            return  # Validation will report that section.
    content[key[-1]] = value
