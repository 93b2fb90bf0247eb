"""Fingerprints all that a traced graph computes with, which covers whatever the user's code read to build it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.system import storage
from tftflow.system.fingerprint import fingerprint

_LONGEST_PATH = 4096


def graph_fingerprint(graph: tf.Graph, tables: Iterable[Any], results_folder: str | None = None) -> str:
    """Returns a digest of the graph's nodes, its captured values and its tables.

    It leaves out the files in ``results_folder``, which hold the analyzers' results under names that differ from run
    to run.
    """
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    nodes = sorted(fingerprint([list(_node_contents(node, results_folder)) for node in body]) for body in bodies)
    captured = [tensor for tensor in graph.external_captures if tensor.dtype != tf.resource]
    values = [_value_or_file(tensor.numpy(), results_folder) for tensor in [*captured, *graph.variables]]
    return fingerprint(nodes, values, [_table_entries(table) for table in tables])


def _table_entries(table: Any) -> object:
    """Returns the entries of a table that was filled outside the graph. Any other is filled by the graph's nodes."""
    if tf.is_symbolic_tensor(table.resource_handle) or not hasattr(table, "export"):
        return None
    return sorted(zip(*(part.numpy().tolist() for part in table.export()), strict=True))


def _node_contents(node: Any, results_folder: str | None) -> Iterator[object]:
    """Yields what a node computes with, but not the names that are numbered throughout a process, or random."""
    yield node.op, list(node.input)
    for name, value in sorted(node.attr.items()):
        is_generated_name = name.startswith("_") or name in ("shared_name", "token")
        names_function = value.HasField("func") or value.list.func
        if value.HasField("tensor") and value.tensor.dtype == tf.string:
            yield _value_or_file(tf.make_ndarray(value.tensor), results_folder)
        elif not is_generated_name and not names_function:
            yield name, value.SerializeToString(deterministic=True)


def _value_or_file(value: Any, results_folder: str | None) -> object:
    """Returns the value, or for a text that names a file, that file's version."""
    text = value.item() if getattr(value, "size", None) == 1 else value
    if not isinstance(text, bytes) or len(text) > _LONGEST_PATH or b"\0" in text:
        return value
    path = os.fsdecode(text)
    if results_folder and path.startswith(results_folder):
        return None
    with contextlib.suppress(OSError, TftflowError):
        return storage.stat(path) if storage.exists(path) else value
    return value
