"""A YAML or JSON config as plain data, with the line of every entry for the messages about it."""

from __future__ import annotations

import datetime
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from tftflow.config.yaml_loader import MERGE_TAG, TEXT_TAG, ConfigLoader
from tftflow.errors import ConfigKey, TftflowError
from tftflow.system import storage

MAX_BYTES = 4 << 20
MAX_ENTRIES = 500_000  # with aliases expanded
MAX_DEPTH = 50

_TOO_DEEP = f"the config is nested more than {MAX_DEPTH} deep."


@dataclass(frozen=True)
class Document:
    """A config as the user wrote it, before it is validated."""

    path: str = ""
    content: dict[str, Any] = field(default_factory=dict)
    lines: dict[ConfigKey, int] = field(default_factory=dict)
    problems: tuple[TftflowError, ...] = ()  # those that do not stop the rest from being checked

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> Document:
        """Takes a config that was given in Python. Its paths are relative to the working folder."""
        try:
            text = json.dumps(content, default=_as_plain_data)
        except (TypeError, ValueError, RecursionError) as error:
            raise TftflowError(f"A config holds only dicts, lists, text, numbers, paths and dates: {error}.") from None
        return cls(os.path.abspath("config"), parse_document(text, "config").content)

    def where(self, key: ConfigKey) -> str:
        """Returns what leads a message about this entry: its file and line, or its place in a Python dict."""
        if line := self.line_of(key):
            return f"{self.path}:{line}: "
        if key and key[0] in self.content:
            subscripts = "".join(f"[{part!r}]" for part in key)
            return f"config{subscripts}: "
        return ""

    def line_of(self, key: ConfigKey) -> int | None:
        """Returns the line of ``key``, or of the nearest entry that holds it."""
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines[key] if key else None


def _as_plain_data(value: object) -> object:
    if isinstance(value, os.PathLike | datetime.date):
        return str(value)
    if hasattr(value, "tolist"):  # These are NumPy's and pandas' own types.
        return value.tolist()
    raise TypeError(f"this one has a {type(value).__name__}")


def read_document(path: str) -> Document:
    try:
        raw = storage.read_bytes(storage.absolute(path), MAX_BYTES + 1)
    except OSError as error:
        raise TftflowError(f"Cannot read the config {path}: {error.strerror or error}. Check --config.") from None
    if len(raw) > MAX_BYTES:
        raise TftflowError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a config. Is it a data file?")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TftflowError(f"{path}:{line}: this is not UTF-8. Save the config as UTF-8.") from None
    return parse_document(text, path)


def parse_document(text: str, path: str) -> Document:
    """Reads a config's text. ``path`` is what messages call it."""
    outline = _Outline(path)
    content = None
    try:
        loader = ConfigLoader(text)
        if root := loader.get_single_node():
            outline.visit(root, ())
            content = loader.construct_document(root)
    except yaml.YAMLError as error:
        raise _invalid_yaml(error, path) from None
    except RecursionError:
        raise TftflowError(f"{path}: {_TOO_DEEP}") from None
    if not isinstance(content, dict | None):
        raise TftflowError(f"{path}:1: a config is a mapping with keys such as `input` and `features`.")
    return Document(path, content or {}, outline.lines, tuple(outline.problems))


def _invalid_yaml(error: yaml.YAMLError, path: str) -> TftflowError:
    where, problem = path, str(error)
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        where = f"{path}:{error.problem_mark.line + 1}"
        problem = ", ".join(filter(None, [error.context, error.problem]))
    return TftflowError(
        f"{where}: this is not valid YAML: {problem}. "
        "Indent with spaces, not tabs, start comments with '#', and quote text that holds ':', '#', '*' or brackets."
    )


class _Outline:
    """Notes the line of each entry, and stops an alias bomb before anything expands it."""

    def __init__(self, path: str) -> None:
        self.lines: dict[ConfigKey, int] = {}
        self.problems: list[TftflowError] = []
        self._path = path
        self._entries = 0

    def visit(self, node: yaml.Node, key: ConfigKey) -> None:
        self.lines.setdefault(key, _line(node))
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise self._error(node, f"with its aliases expanded, the config passes {MAX_ENTRIES:,} entries.")
        if len(key) > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.visit(item, (*key, index))
        elif isinstance(node, yaml.MappingNode):
            self._visit_mapping(node, key)

    def _visit_mapping(self, mapping: yaml.MappingNode, key: ConfigKey) -> None:
        names = set()
        for name_node, value_node in mapping.value:
            if not isinstance(name_node, yaml.ScalarNode):
                advice = "Quote a value that starts with '{', such as \"{date}\"."
                raise self._error(name_node, f"a key must be text. {advice}")
            name = name_node.value
            if name in names:
                first_line = self.lines[(*key, name)]
                self.problems.append(
                    self._error(name_node, f"{name!r} is already set on line {first_line}. Rename one.")
                )
            if name_node.tag != MERGE_TAG:
                name_node.tag = TEXT_TAG  # A column may be called 2020 or null.
                names.add(name)
            self.lines[(*key, name)] = _line(name_node)
            self.visit(value_node, (*key, name))

    def _error(self, node: yaml.Node, message: str) -> TftflowError:
        return TftflowError(f"{self._path}:{_line(node)}: {message}")


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1
