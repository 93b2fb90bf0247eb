"""Makes the lookup tables of a graph, and writes the vocabulary files that they are read from."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tftflow.features.steps.token_files import as_lines
from tftflow.graph.tensors import flat_tensor, tf


@dataclass(frozen=True)
class Asset:
    """A file of the transform_fn that `TFTransformOutput.vocabulary_by_name` finds under ``name``."""

    name: str
    lines: pa.Array
    file_format: str = "text"

    def lists(self, tokens: pa.Array) -> bool:
        """Returns whether the file is just these tokens, one a line."""
        return self.lines is tokens and self.file_format == "text"

    def write(self, stem: str) -> str:
        """Writes the file to a local path, which gets the format's suffix, and returns that path."""
        if self.file_format == "text":
            with open(stem, "wb") as text:
                text.write(as_lines(self.lines))
            return stem
        path = f"{stem}.tfrecord.gz"
        with tf.io.TFRecordWriter(path, "GZIP") as records:
            for line in self.lines.to_pylist():
                records.write(line)
        return path


class Tables:
    """Makes each table once. With a ``folder`` it also writes the assets, for a transform_fn that will be saved."""

    def __init__(
        self, folder: str | None = None, file_names: dict[str, str] | None = None, *, for_tft: bool = False
    ) -> None:
        """``file_names`` has a file name for each asset. ``for_tft`` leaves it to TFT to find and save the tables."""
        self.folder = folder
        self.files: dict[str, str] = {}  # the file name of each asset that has been written
        self.assets_in_tables: set[str] = set()  # those that a table is read from, and so saves itself
        self.trackables: list[Any] = []  # what a saved graph must hold
        self.by_name: dict[str, list[Any]] = {}  # those of them that are `shared`
        self._file_names = file_names or {}
        self._for_tft = for_tft
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Returns what ``make`` gave at the first call. It serves every batch and trace, so no graph may own it."""
        with self._lock, tf.init_scope():
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def shared(self, name: str, make: Callable[[], list[Any]]) -> list[Any]:
        """Works like `once`, for tables and variables so large that a job reuses its saved graph's; see `adopt`."""
        resources: list[Any] = self.once(name, make)
        if self.folder is not None:
            self.by_name[name] = resources
        return resources

    def adopt(self, by_name: Mapping[str, list[Any]]) -> None:
        """Takes a loaded graph's `shared` tables as its own, so that memory holds them once."""
        with self._lock:
            self._made.update(by_name.items())

    def stored(self, tensor: tf.Tensor) -> Any:
        """Returns a large constant. In a graph to be saved it is a variable, which is stored beside the graph."""
        if self.folder is None:
            return tensor
        variable = tf.Variable(tensor, trainable=False)
        self.trackables.append(variable)
        return variable

    def index(
        self, key: Hashable, tokens: pa.Array, queries: tf.Tensor, default: int, asset: Asset | None = None
    ) -> Any:
        """Returns each query's index among the tokens, or ``default``. ``key`` names the table."""
        if not len(tokens):
            return tf.zeros_like(queries, tf.int64) + default
        table = self.once(("table", key, default), lambda: self.table(tokens, default, asset))
        return table.lookup(queries)

    def table(self, tokens: pa.Array, default: int, asset: Asset | None) -> Any:
        """Makes a table from each token to its index. Call it inside `once`."""
        from tftflow.graph.tf_internals import SavedTable, forget_contents

        if self.folder is not None:
            saved_table = SavedTable(self._initializer(tokens, asset), default)
            self.trackables.append(saved_table)
            return saved_table
        if self._for_tft:
            return tf.lookup.StaticHashTable(self._initializer(tokens, asset), default)
        table = tf.lookup.StaticHashTable(self._initializer(tokens, asset), default, experimental_is_anonymous=True)
        forget_contents(table)
        return table

    def clear(self) -> None:
        """Frees the tables' memory. What is asked for later is made again."""
        with self._lock:
            self._made = {}
        pa.default_memory_pool().release_unused()

    def _initializer(self, tokens: pa.Array, asset: Asset | None) -> Any:
        if asset is not None and self.folder is not None:
            path = self._write(asset, self.folder)
            if asset.lists(tokens):
                self.assets_in_tables.add(asset.name)
                source = tf.lookup.TextFileIndex
                return tf.lookup.TextFileInitializer(path, tf.string, source.WHOLE_LINE, tf.int64, source.LINE_NUMBER)
        return tf.lookup.KeyValueTensorInitializer(flat_tensor(tokens), tf.range(len(tokens), dtype=tf.int64))

    def _write(self, asset: Asset, folder: str) -> str:
        if asset.name not in self.files:
            path = asset.write(os.path.join(folder, self._file_names[asset.name]))
            self.files[asset.name] = os.path.basename(path)
        return os.path.join(folder, self.files[asset.name])
