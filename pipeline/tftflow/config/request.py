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
from typing import Any, NamedTuple, NoReturn, TypeVar, cast, get_args, get_origin

from pydantic import BaseModel, ValidationError

from tftflow.config.document import Document, parse_document, read_document
from tftflow.config.flags import FLAGS, Flag
from tftflow.config.settings import BIGQUERY, RunSettings, Settings
from tftflow.errors import ConfigKey, ManyErrors, TftflowError, suggest
from tftflow.system import storage

Model = TypeVar("Model", bound=BaseModel)

_PATH_KINDS = ("file", "files", "folder")


class Parser(argparse.ArgumentParser):
    """Never abbreviates, and raises instead of exiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "allow_abbrev": False})

    def error(self, message: str) -> NoReturn:
        hint = "Every flag takes a value, as in --overwrite=true." if "expected one" in message else "See --help."
        raise TftflowError(f"{message[0].upper()}{message[1:]}. {hint}")


class PickledFunction(NamedTuple):
    pickled: bytes
    filename: str = ""
    lines: tuple[str, ...] = ()  # of that file or notebook cell, which AutoGraph and messages need


@dataclass(frozen=True)
class Request:
    settings: Settings  # paths are absolute; their placeholders are not expanded yet
    run: RunSettings
    flags: Mapping[str, Any]  # text, unless they came from Python
    beam_args: tuple[str, ...]
    document: Document
    problems: tuple[TftflowError, ...]  # entries that were left out of the settings; planning reports them
    function: PickledFunction | None = None  # a preprocessing_fn that was given in Python

    def explain(self, error: TftflowError) -> str:
        """The error's message, one line a mistake, each led by the flag or config line at fault."""
        errors = error.errors if isinstance(error, ManyErrors) else [error]
        return "\n".join(dict.fromkeys(_where(one.key, self.flags, self.document) + one.message for one in errors))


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
    known, beam_args = parser.parse_known_args(argv)
    if len(set(known.input or ())) > 1:
        raise TftflowError("--input is given more than once. Use a glob, or a list under input.files in a config.")
    if len(set(known.history_files or ())) > 1:
        raise TftflowError("--history_files is given more than once. Use a glob, or a range such as {date-8..date-1}.")
    # An empty value is an unset one: Dataflow's form and Terraform send those for optional parameters.
    flags = {name: values[-1] for name, values in vars(known).items() if values and values[-1]}
    return build_request(flags, beam_args, read_document(flags["config"]) if "config" in flags else Document())


def build_request(flags: Mapping[str, Any], beam_args: Sequence[str], document: Document) -> Request:
    problems = list(document.problems)
    content, run = copy.deepcopy(document.content), dict[str, Any]()
    for flag_name, other in (("input", "query"), ("query", "files")):  # a flag wins over either kind of input
        if flag_name in flags and isinstance(content.get("input"), dict):
            content["input"].pop(other, None)
    payer = ("input", "bigquery", "project")
    # The launcher always gives --project, so there it is no choice of the user's.
    if (project := _beam_project(beam_args)) and not (under_launcher(beam_args) and _get(content, payer)):
        _put(content, payer, project)
    for flag in FLAGS:
        target, key = content if flag.key else run, _key_of(flag)
        try:
            if flag.name in flags:
                _put(target, key, _flag_value(flag, flags[flag.name]))
            elif flag.kind in _PATH_KINDS and (value := _get(target, key)):
                _put(target, key, _anchored(value, storage.parent(document.path), flag.kind == "files"))
        except TftflowError as error:
            raise TftflowError(_where(key, flags, document) + error.message) from None
    for section in ("lookups", "history"):
        for name in content[section] if isinstance(content.get(section), dict) else ():
            if files := _get(content, key := (section, name, "files")):
                _put(content, key, _anchored(files, storage.parent(document.path), True))
    _imply_mode(content, flags)
    settings = _validated(Settings, content, problems)
    return Request(settings, _validated(RunSettings, run, problems), flags, tuple(beam_args), document, tuple(problems))


def _imply_mode(content: dict[str, Any], flags: Mapping[str, Any]) -> None:
    for key, other, mode in (("transform_fn", "model", "transform"), ("model", "transform_fn", "predict")):
        if key in flags and other not in flags:
            content.pop(other, None)
        if content.get(key) and ("mode" not in content or (key in flags and "mode" not in flags)):
            content["mode"] = mode
    if content.get("mode") == "predict" and not _get(content, ("output", "format")):
        _put(content, ("output", "format"), "parquet")


def _beam_project(beam_args: Sequence[str]) -> str | None:
    parser = Parser(add_help=False)
    parser.add_argument("--project", nargs="?")
    return cast(str | None, parser.parse_known_args(beam_args)[0].project)


def unknown_beam_args(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those that Beam does not know, and the flags that it does."""
    from tftflow.system.beam_internals import add_beam_flags

    known = add_beam_flags(parser := Parser(add_help=False, conflict_handler="resolve"))
    return parser.parse_known_args(args)[1], known


def under_launcher(argv: Sequence[str]) -> bool:
    """Whether these are the Flex launcher's arguments."""
    return any(arg.partition("=")[0] == "--template_location" for arg in argv)


def anchor_path(path: str, folder: str) -> str:
    """``path`` as seen from ``folder``, which may be remote."""
    if storage.is_remote(path) or "\0" in path or os.path.isabs(os.path.expanduser(path)):
        return storage.absolute(path)
    scheme, separator, rest = folder.rpartition("://")
    return storage.absolute(scheme + separator + posixpath.normpath(posixpath.join(rest, path)))


def _key_of(flag: Flag) -> ConfigKey:
    return tuple((flag.key or flag.name).split("."))


def _flag_value(flag: Flag, text: Any) -> Any:
    if flag.kind in _PATH_KINDS:
        return _anchored(text, os.getcwd(), flag.kind == "files")
    if not isinstance(text, str):
        return text
    if flag.kind == "names":
        return [name.strip() for name in text.split(",") if name.strip()]
    if flag.kind == "json":
        try:
            value = json.loads(text)
            parse_document(json.dumps({flag.name: value}), "JSON")  # for a config's limits
            return value
        except (ValueError, RecursionError) as error:
            raise TftflowError(f"this is not JSON: {error}. Write it like '{{\"top_k\": 10}}'.") from None
    return text


def _anchored(value: Any, folder: str, is_pattern: bool) -> Any:
    if isinstance(value, dict):
        return {name: _anchored(item, folder, is_pattern) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, is_pattern) for item in value]
    if not isinstance(value, str) or (is_pattern and value.startswith(BIGQUERY)):
        return value
    # In a pattern, brackets in the name of the folder that the user happens to be in are no wildcards.
    return anchor_path(value, glob.escape(folder) if is_pattern and glob.has_magic(value) else folder)


def _get(content: Any, key: ConfigKey) -> Any:
    for part in key:
        content = content.get(part) if isinstance(content, dict) else None
    return content


def _put(content: dict[Any, Any], key: ConfigKey, value: Any) -> None:
    for part in key[:-1]:
        if content.get(part) is None:
            content[part] = {}
        content = content[part]
        if not isinstance(content, dict):
            return  # validation reports the section
    content[key[-1]] = value


def _validated(model: type[Model], content: dict[str, Any], problems: list[TftflowError]) -> Model:
    """Validate, leaving out each entry that fails, so that the rest can still be checked in the same go."""
    content = {name: value for name, value in content.items() if value is not None}
    while True:
        try:
            return model.model_validate(content)
        except ValidationError as failure:
            found: dict[ConfigKey, Any] = {}
            for error in failure.errors():
                found.setdefault(_entry_at(content, error["loc"]), error)
        for key, error in found.items():
            if not any(other != key and other[: len(key)] == key for other in found):
                problems.append(TftflowError(_describe(model, key, error), key))
        for key in found:
            # A list goes as a whole: taking one item out would renumber the lines of the others.
            whole = key[: next((i for i, part in enumerate(key) if isinstance(part, int)), len(key))]
            (_get(content, whole[:-1]) or {}).pop(whole[-1], None)


def _entry_at(content: Any, location: ConfigKey) -> ConfigKey:
    """Pydantic's location without the parts that name union members or absent keys."""
    key: list[str | int] = []
    for part in location:
        if (isinstance(content, dict) and part in content) or (isinstance(content, list) and isinstance(part, int)):
            key.append(part)
            content = cast(Any, content)[part]
    return tuple(key)


def _describe(model: type[BaseModel], key: ConfigKey, error: Any) -> str:
    name = ".".join(part for part in key if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        names = [field.alias or name for name, field in _section_at(model, key[:-1]).model_fields.items()]
        return f"unknown key {name!r}. {suggest(key[-1], names, most=20)}"
    if error["type"] == "missing":
        return f"{name} needs `{error['loc'][-1]}`."
    return f"{name}: {describe_value_error(error)}"


def _section_at(model: type[BaseModel], key: ConfigKey) -> type[BaseModel]:
    """The section that a key leads to, past the positions in lists and the names in maps."""
    if not key:
        return model
    annotation: Any = model.model_fields[str(key[0])].annotation
    is_collection = get_origin(annotation) in (tuple, dict)
    pending = [annotation]
    while not (isinstance(pending[0], type) and issubclass(pending[0], BaseModel)):
        pending = [*pending[1:], *get_args(pending[0])]
    return _section_at(pending[0], key[1 + is_collection :])


def describe_value_error(error: Any) -> str:
    """One of pydantic's errors, in a user's words."""
    given = error["input"]
    if error["type"] == "value_error":
        return f"{error['ctx']['error']}."
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{given!r} is not allowed. {suggest(given, choices)}"
    wanted = "Input should be a mapping" if error["type"] == "model_type" else error["msg"]
    wanted = wanted.replace("Input should be", "it should be").replace("tuple", "list")
    hint = " Put it in quotes." if error["type"] == "string_type" and isinstance(given, bool | None) else ""
    return f"{wanted}, but is {given!r:.80}.{hint}"
