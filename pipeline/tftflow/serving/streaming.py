"""Rows from someone else's pipeline, where a bad row must not stop the good ones."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tftflow.errors import TftflowError
from tftflow.formats.tables import flattened
from tftflow.graph.batches import to_arrow
from tftflow.input.python_rows import Given, RowError
from tftflow.output.feature_columns import has_indices
from tftflow.output.frames import plain_table
from tftflow.output.manifest import Manifest, same_run
from tftflow.serving.times.row_events import holds_events
from tftflow.serving.transformer import Transformer

Row = dict[str, Any]


class RowTransformer:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        with same_run(folder, manifest.run_id):
            self._transformer = Transformer(folder, manifest)
        features = manifest.features
        self._shapes = {
            name: one.shape for name, one in features.items() if one.shape != [None, None] or one.is_transformed
        }
        self._indexed = {name for name, one in features.items() if has_indices(one)}
        self._keep = [name for name, one in features.items() if one.role == "keep"]
        labels = [name for one in features.values() if one.role == "label" for name in one.sources]
        self._optional = sorted({*labels, *self._transformer.raw_behind(self._keep)})
        # As in the run's own input, where JSON and Examples leave a missing value out.
        is_lenient = manifest.config.get("input", {}).get("absent_columns") == "missing"
        is_lenient |= manifest.reading["format"] in ("jsonl", "tfrecord", "sequence_example")
        # A row that brings its own events may leave out a key that only their history reads.
        transformer = self._transformer
        keys = transformer.raw_behind(key for history in transformer.histories.values() for key in history.by)
        unread_keys = set(keys) - transformer.input_specs(transformer.features).keys()
        columns = manifest.input_names.keys() - transformer.event_lists.keys() - unread_keys
        self._blank = dict.fromkeys(columns) if is_lenient else {}

    def batch(self, batch: pa.RecordBatch) -> tuple[list[pa.RecordBatch], list[Row]]:
        """The transformed rows, and the bad ones."""
        table = flattened(pa.table(batch))
        for name in self._blank.keys() - set(table.column_names):
            table = table.append_column(name, pa.nulls(len(table)))
        good, bad = [], []
        for places, result in self._pieces(table, np.arange(len(table))) if len(table) else ():
            if isinstance(result, TftflowError):
                bad.append(_bad(batch.take(places).to_pylist()[0], result))
            else:
                good += result.to_batches()
        return good, bad

    def dicts(self, given: Sequence[Any]) -> list[tuple[bool, Row]]:
        """For each row, whether it is good, and what became of it."""
        results: dict[int, tuple[bool, Row]] = {}
        alike = defaultdict(list)  # rows that have the same labels and kept columns
        for place, element in enumerate(given):
            if not isinstance(content := element._asdict() if hasattr(element, "_asdict") else element, Mapping):
                results[place] = False, _bad(element, TftflowError(f"it is a {type(element).__name__}, not a dict"))
                continue
            try:
                one = Given.of([content], self._transformer.rows_spec)
            except RowError as error:
                results[place] = False, _bad(element, error)
                continue
            row = self._blank | dict.fromkeys(filter(one.has, self._optional)) | one.records[0] | self._events(content)
            alike[tuple((name in row, _is_blank(row.get(name))) for name in self._optional)].append((place, row))
        for pairs in alike.values():
            places, rows = zip(*pairs, strict=True)
            for own, result in self._pieces(rows, np.array(places)):
                if isinstance(result, TftflowError):
                    results[own[0]] = False, _bad(given[own[0]], result)
                else:
                    results |= {place: (True, row) for place, row in zip(own, result.to_pylist(), strict=True)}
        return [results[place] for place in range(len(given))]

    def _events(self, row: Mapping[str, Any]) -> Row:
        """The entries of a row that hold its histories' events."""
        histories, columns = self._transformer.histories, self._transformer.rows_spec.names
        return {key: row[key] for history in histories for key in row if holds_events(key, history, columns)}

    def _pieces(self, rows: Any, places: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table | TftflowError]]:
        """Parts the rows that have other labels, and halves them until those that fail stand alone."""
        try:
            has = self._transformer.labelled(rows)
            if (first := (has == has[0]).all(axis=1)).all():
                yield places, self._transformed(rows)
                return
        except TftflowError as error:
            if len(rows) == 1:
                yield places, error
                return
            first = np.arange(len(rows)) < len(rows) // 2
        for mask in (first, ~first):
            some = rows.filter(mask) if isinstance(rows, pa.Table) else list(itertools.compress(rows, mask))
            yield from self._pieces(some, places[mask])

    def _transformed(self, rows: Any) -> pa.Table:
        outputs = to_arrow(self._transformer.tensors(rows), len(rows), self._indexed)
        kept = self._transformer.kept(rows, self._keep)
        names, columns = [*outputs.schema.names, *kept], [*outputs.columns, *kept.values()]
        return plain_table(pa.table(columns, names), self._shapes)


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str | float) and (value == "" or value != value))


def _bad(row: Any, error: TftflowError) -> Row:
    column, reason = (error.column, error.reason) if isinstance(error, RowError) else (None, error.message)
    return {"row": row, "column": column, "reason": reason}
