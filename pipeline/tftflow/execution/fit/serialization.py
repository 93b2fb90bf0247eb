"""Stores summaries as data: a tree in JSON, followed by pieces with its arrays in NumPy's and Arrow's formats.

A node of the tree is a JSON scalar, or a list that starts with its kind. Unlike a pickle, reading one calls no code
that it names. It only fills the fields of the classes that are listed here.
"""

from __future__ import annotations

import importlib
import io
import json
import struct
from collections import Counter
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tftflow.columns import arrow_streams

_CLASSES = {
    "tftflow.columns.parsed": ("BadRow",),
    "tftflow.formats.csv.ranges": ("LineRange",),
    "tftflow.formats.tfrecord.ranges": ("FrameRange",),
    "tftflow.execution.read.accounting": ("RowAccount", "Sketches"),
    "tftflow.input.fitted_sample": ("RowSample",),
    "tftflow.report.statistics.checks": ("Failures",),
    "tftflow.report.statistics.columns": ("ColumnSketch", "NumberSketch", "StringSketch"),
    "tftflow.report.statistics.table": ("TableSketch",),
    "tftflow.features.steps.context": ("Slot",),
    "tftflow.features.summaries.base": ("Accumulator", "Several", "Summaries"),
    "tftflow.features.summaries.combined": ("Combined",),
    "tftflow.features.summaries.distinct": ("DistinctNumbers", "TopValues"),
    "tftflow.features.summaries.keyed_quantiles": ("KeyedQuantiles",),
    "tftflow.features.summaries.label_sums": ("LabelSums",),
    "tftflow.features.summaries.moments": ("Moments",),
    "tftflow.features.summaries.quantiles": ("Distribution", "Quantiles"),
    "tftflow.features.summaries.ranks": ("Histogram", "Ranks"),
    "tftflow.features.summaries.shapes": ("Covariance", "DocumentCounts"),
    "tftflow.features.summaries.tokens": ("Counts",),
    "tftflow.features.summaries.vocabulary": ("TokenCounts", "VocabularySpec"),
    "tensorflow_transform.analyzers": ("_WeightedMeanAndVarAccumulator",),
}
_SKETCHES = ("QuantilesSketch", "MisraGriesSketch")  # tfx-bsl's, which give their state as bytes
_PLAIN = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_LENGTH = struct.Struct("<Q")  # stands before each piece


class NotData(Exception):
    """A value is of no class that an entry may hold, or an entry names such a class."""


def write(item: Any, file: IO[bytes], shared: Mapping[str, object]) -> None:
    """Appends one item to the file. ``shared`` are objects that the reader has too, so that their names are enough."""
    writer = _Writer({id(value): name for name, value in shared.items() if value is not None})
    tree = writer.tree(item)
    header = json.dumps([tree, len(writer.pieces)]).encode()
    for piece in [header, *writer.pieces]:
        file.write(_LENGTH.pack(len(piece)))
        file.write(piece)


def read(file: IO[bytes], shared: Mapping[str, object]) -> Any:
    """Returns the file's next item, or raises NotData."""

    def piece() -> bytes:
        return file.read(_LENGTH.unpack(file.read(_LENGTH.size))[0])

    try:
        tree, count = json.loads(piece())
        return _Reader([piece() for _ in range(count)], shared).value(tree)
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError, struct.error) as error:
        raise NotData(error) from None


class _Writer:
    """Turns a value into a tree, and collects the pieces that the tree refers to by their places."""

    def __init__(self, shared: Mapping[int, str]) -> None:
        self.pieces: list[bytes] = []
        self._shared = shared  # names by the objects' ids

    def tree(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if id(value) in self._shared:
            return ["shared", self._shared[id(value)]]
        if kind in _PLAIN.values():
            return [kind.__name__, *map(self.tree, value)]
        if kind in (dict, Counter):
            return [kind.__name__, *([self.tree(key), self.tree(item)] for key, item in value.items())]
        if kind is bytes:
            return ["bytes", self._piece(value)]
        if isinstance(value, np.ndarray | np.generic):
            return self._numpy(value)
        if isinstance(value, pa.Array):
            return ["array", self._piece(arrow_streams.pack(pa.record_batch({"": value})))]
        if kind in (pa.Table, pa.RecordBatch):
            return [kind.__name__, self._piece(arrow_streams.pack(value))]
        return self._object(value)

    def _numpy(self, value: Any) -> Any:
        if value.dtype == object:
            return ["objects", value.shape, *map(self.tree, value.ravel())]
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return ["number" if isinstance(value, np.generic) else "numbers", self._piece(buffer.getvalue())]

    def _object(self, value: Any) -> Any:
        """Stores a sketch by its state, and an object of a listed class by its items and its fields."""
        kind = type(value)
        if kind.__name__ in _SKETCHES and kind.__module__.startswith("tfx_bsl."):
            return ["sketch", kind.__name__, self._piece(value.__getstate__())]
        if kind.__name__ not in _CLASSES.get(kind.__module__, ()):
            raise NotData(f"it cannot hold a {kind.__name__}")
        items: tuple[Any, ...] | dict[Any, Any] | None = None
        if isinstance(value, tuple):
            items = tuple(value)
        elif isinstance(value, dict):
            items = dict(value)
        return ["object", kind.__module__, kind.__name__, self.tree(items), self.tree(getattr(value, "__dict__", {}))]

    def _piece(self, content: bytes) -> int:
        self.pieces.append(content)
        return len(self.pieces) - 1


class _Reader:
    """Turns a tree back into its value."""

    def __init__(self, pieces: list[bytes], shared: Mapping[str, object]) -> None:
        self._pieces = pieces
        self._shared = shared

    def value(self, tree: Any) -> Any:
        if not isinstance(tree, list | dict):
            return tree
        match tree:
            case ["shared", name]:
                return self._shared[name]
            case [str(name), *items] if name in _PLAIN:
                return _PLAIN[name](map(self.value, items))
            case [("dict" | "Counter") as name, *pairs]:
                content = {self.value(key): self.value(item) for key, item in pairs}
                return content if name == "dict" else Counter(content)
            case ["objects", shape, *items]:
                return np.fromiter(map(self.value, items), object, len(items)).reshape(shape)
            case ["object", module, name, items, fields] if name in _CLASSES.get(module, ()):
                return _filled(getattr(importlib.import_module(module), name), self.value(items), self.value(fields))
        return self._value_in_a_piece(tree)

    def _value_in_a_piece(self, tree: Any) -> Any:
        match tree:
            case ["bytes", place]:
                return self._pieces[place]
            case [("number" | "numbers") as name, place]:
                array = np.lib.format.read_array(io.BytesIO(self._pieces[place]), allow_pickle=False)
                return array[()] if name == "number" else array
            case [("Table" | "RecordBatch" | "array") as name, place]:
                return _arrow_value(name, self._pieces[place])
            case ["sketch", name, place] if name in _SKETCHES:
                kind = getattr(importlib.import_module("tfx_bsl.sketches"), name)
                sketch = kind.__new__(kind)
                sketch.__setstate__(self._pieces[place])
                return sketch
        raise NotData("it names something that no summary holds")


def _arrow_value(kind: str, content: bytes) -> pa.Table | pa.RecordBatch | pa.Array:
    table = arrow_streams.unpack_table(content)
    table.validate(full=True)  # Arrow trusts offsets, and this file may have been changed by anyone.
    if kind == "Table":
        return table
    if kind == "RecordBatch":
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)
    return table.column(0).combine_chunks()


def _filled(kind: Any, items: Any, fields: dict[str, Any]) -> Any:
    """Makes an object without calling its constructor. It has ``items`` if its class derives from tuple or dict."""
    value: Any = tuple.__new__(kind, items) if issubclass(kind, tuple) else kind.__new__(kind)
    if isinstance(value, dict):
        value.update(items)
    if fields:
        vars(value).update(fields)
    return value
