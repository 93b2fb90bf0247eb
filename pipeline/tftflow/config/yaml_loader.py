"""PyYAML, set up to read a config as plain data with the scalars of YAML 1.2.

PyYAML's own rules are those of YAML 1.1, which would turn `NO`, `on`, `02139` and `2024-06-01` into a bool, a number
or a date. Here they stay the text that they are.
"""

from __future__ import annotations

import re
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.resolver import BaseResolver

TEXT_TAG = "tag:yaml.org,2002:str"
MERGE_TAG = "tag:yaml.org,2002:merge"

_SCALARS = {
    "null": r"(?ai:null|~|)",
    "bool": r"(?ai:true|false)",
    "int": r"[-+]?(0|[1-9][0-9]{0,38})",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}
_STRING_OR_TAB = re.compile(r'("(?:[^"\\]|\\.)*")|\t')


class SpeltFloat(float):
    """A number that remembers how it was written, so that 1.10 is still "1.10" where a setting takes it for text."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class ConfigLoader(Composer, SafeConstructor, BaseResolver):
    """Composes the nodes in Python, because libyaml's composer overflows the stack on a deeply nested file."""

    def __init__(self, text: str) -> None:
        Composer.__init__(self)
        SafeConstructor.__init__(self)
        BaseResolver.__init__(self)
        parser = _parser_for(text)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if isinstance(parent, yaml.MappingNode) and index is None:
                raise _invalid(event, "an alias cannot be a key")
            return super().compose_node(parent, index)
        if event.tag not in (None, "!", TEXT_TAG):
            raise _invalid(event, f"the tag {event.tag} is not allowed, since a config is plain data")
        if event.tag and isinstance(event, yaml.ScalarEvent):
            event.tag = TEXT_TAG  # A bare `!` means text too.
        self.anchors.pop(event.anchor, None)  # YAML allows an anchor's name to be used again, and PyYAML does not.
        return super().compose_node(parent, index)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Joins several `<<` keys into one with a list of mappings, since PyYAML would keep only the last."""
        node = super().compose_mapping_node(anchor)
        merges = [(key, value) for key, value in node.value if key.tag == MERGE_TAG]
        if len(merges) > 1:
            mappings: list[yaml.Node] = []
            for _, value in merges:
                mappings += value.value if isinstance(value, yaml.SequenceNode) else [value]
            joined = yaml.SequenceNode(self.DEFAULT_SEQUENCE_TAG, mappings, node.start_mark)
            node.value = [(merges[0][0], joined), *(pair for pair in node.value if pair[0].tag != MERGE_TAG)]
        return node


def _invalid(event: Any, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _parser_for(text: str) -> Any:
    if text.lstrip().startswith("{"):
        # JSON allows two things that libyaml does not: tabs between tokens, and escaped surrogate pairs.
        return yaml.BaseLoader(_STRING_OR_TAB.sub(lambda match: match[1] or " ", text))
    return getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)


def _construct_text(loader: ConfigLoader, node: yaml.ScalarNode) -> str:
    """Joins the surrogate pairs with which JSON escapes a character beyond U+FFFF."""
    return loader.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _construct_float(loader: ConfigLoader, node: yaml.ScalarNode) -> float:
    if str(float(node.value)) == node.value:
        return float(node.value)
    number = SpeltFloat(node.value)
    number.spelling = node.value
    return number


for _name, _pattern in _SCALARS.items():
    ConfigLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_name}", re.compile(rf"(?:{_pattern})\Z"), None)
ConfigLoader.yaml_constructors = {
    **SafeConstructor.yaml_constructors,
    TEXT_TAG: _construct_text,
    MERGE_TAG: _construct_text,  # `<<` merges only as a key, and is text anywhere else.
    "tag:yaml.org,2002:float": _construct_float,
}
