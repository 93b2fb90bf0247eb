"""Just enough of tf.SequenceExample to see each feature's kind without importing TensorFlow.

A tf.Example parses as one that has only a context.
"""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

# Each message has its fields as (number, name, message or None for bytes, whether it is repeated).
_MESSAGES: dict[str, list[tuple[int, str, str | None, bool]]] = {
    "Values": [],
    "Feature": [(1, "bytes", "Values", False), (2, "float", "Values", False), (3, "int", "Values", False)],
    "Named": [(1, "name", None, False), (2, "feature", "Feature", False)],
    "Context": [(1, "entries", "Named", True)],
    "Steps": [(1, "steps", "Feature", True)],
    "NamedSteps": [(1, "name", None, False), (2, "list", "Steps", False)],
    "Lists": [(1, "entries", "NamedSteps", True)],
    "Record": [(1, "context", "Context", False), (2, "lists", "Lists", False)],
}

Kinds = dict[tuple[bool, bytes], frozenset[str]]  # (is a feature list, name) -> the kinds of its values


@functools.cache
def _record_class() -> Any:
    """Builds the protobuf class for `_MESSAGES`, in a pool of its own."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tftflow/record.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, field_name, kind, repeated in fields:
            described.field.add(
                name=field_name,
                number=number,
                type=field.TYPE_MESSAGE if kind else field.TYPE_BYTES,
                type_name=f".{kind}" if kind else None,
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
                oneof_index=0 if name == "Feature" else None,
            )
        if name == "Feature":
            described.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


def _parse(record: bytes) -> Any:
    try:
        return _record_class().FromString(record)
    except message.DecodeError:
        return None


def has_feature_lists(record: bytes) -> bool:
    parsed = _parse(record)
    return parsed is not None and len(parsed.lists.entries) > 0


def feature_kinds(record: bytes) -> Kinds | None:
    """Returns the kinds of each feature's values, or None when the record is no Example."""
    if (parsed := _parse(record)) is None:
        return None
    kinds = {(False, entry.name): _kinds([entry.feature]) for entry in parsed.context.entries}
    return kinds | {(True, entry.name): _kinds(entry.list.steps) for entry in parsed.lists.entries}


def _kinds(features: Any) -> frozenset[str]:
    return frozenset(kind for feature in features if (kind := feature.WhichOneof("kind")))
