"""The windows of rows from Python. Events are read and matched as a job's are, whether they come in rows or tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tftflow.columns.kinds import HIDDEN, Kind
from tftflow.errors import TftflowError, listed, suggest
from tftflow.features.history.definition import History
from tftflow.features.history.matching import Matcher
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps.tables import Tables
from tftflow.graph.tensors import sentinel_tensor
from tftflow.input.keys import key_codes
from tftflow.input.python_rows import Given, RowError
from tftflow.input.same_key import first_of_each
from tftflow.serving.times.request_table import RequestTable
from tftflow.serving.times.row_events import absent_history, events_in_rows

_OWNER = HIDDEN + "owner"  # the number of the row that brought an event, which is then a part of its key


class EventError(TftflowError):
    """A bad value in a table of events. ``column`` is NAME.column."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class RequestWindows:
    rows: RequestTable
    histories: Mapping[str, History]
    functions: Callable[[str], Any]  # the graph's function for a history's windows
    dedup: list[str]
    tables: Tables

    def results(self, rows: Given, event_tables: Any, inputs: Collection[str]) -> dict[str, Any]:
        """Of the histories that have a list among the graph's ``inputs``. Without tables, the rows have the events."""
        if event_tables is not None:
            self._check_names(event_tables)
        results: dict[str, pa.Array] = {}
        for name, history in self.histories.items():
            if not (columns := [column for column in history.columns if history.source(column) in inputs]):
                continue
            if event_tables is None:
                results |= self._from_rows(history, rows, columns)
            elif event_tables.get(name) is None:
                raise absent_history(name)
            else:
                results |= self._from_table(history, rows, event_tables[name], columns)
        return {name: sentinel_tensor(column) for name, column in results.items()}

    def _check_names(self, event_tables: Any) -> None:
        if not isinstance(event_tables, Mapping):
            raise TftflowError("`history` maps the name of each history to its events: history={'NAME': frame}.")
        for name in event_tables:
            if name not in self.histories:
                raise TftflowError(f"There is no history {name!r}. {suggest(name, self.histories)}")

    def _from_table(self, history: History, rows: Given, table: Any, columns: list[str]) -> dict[str, pa.Array]:
        _refuse_float_keys(rows, self.rows.derived, history.by)
        row_batch = self.rows.batch(rows, [*history.by, history.row_time], self.tables)
        try:
            given = Given.of(table if len(table) else [], history.read_spec)
            _refuse_float_keys(given, history.derived, history.by.values())
            events = self._read_events(history, given, [*columns, *history.by.values()])
        except TftflowError as error:
            column = history.source(error.column) if isinstance(error, RowError) else ""
            raise EventError(f"In the history {history.name!r}: {error.message}", column) from None
        return self._match(history, self.rows.derived.kinds, row_batch, events)

    def _from_rows(self, history: History, rows: Given, columns: list[str]) -> dict[str, pa.Array]:
        """A row sees only the events that it brings. So the row, its events or both may leave the key out."""
        table, owners = events_in_rows(rows.source, history.name, self.rows.read_spec.names)
        try:
            given = Given.of(table if len(table) else [], history.read_spec)
            event_keys = [key for key in history.by.values() if given.any_has(history.derived.raw_behind([key]))]
            events = self._read_events(history, given, [*columns, *event_keys], owners)
        except RowError as error:
            raise RowError(int(owners[error.row]), history.source(error.column), error.reason) from None
        except TftflowError as error:
            raise TftflowError(f"Among all rows' events of the history {history.name!r}: {error.message}") from None

        row_keys = [key for key in history.by if rows.any_has(self.rows.derived.raw_behind([key]))]
        row_batch = self.rows.batch(rows, [*row_keys, history.row_time], self.tables)
        lacks_key = key_codes(row_keys, row_batch)[0] < 0
        row_batch = row_batch.append_column(_OWNER, pa.array(np.arange(rows.rows), mask=lacks_key))

        shared_keys = {key: history.by[key] for key in row_keys if history.by[key] in event_keys}
        events = _of_one_key(events, [key for key in event_keys if key not in shared_keys.values()], history)
        owner = {_OWNER: Kind("int")}
        derived = replace(history.derived, raw=history.derived.raw | owner)
        by_owner = replace(history, by={_OWNER: _OWNER} | shared_keys, derived=derived)
        return self._match(by_owner, self.rows.derived.kinds | owner, row_batch, events)

    def _read_events(
        self, history: History, given: Given, columns: list[str], owners: np.ndarray | None = None
    ) -> pa.RecordBatch:
        """Without those that repeat a `dedup` key. A column that no wanted feature reads is blank."""
        dedup = self.dedup if history.is_own and given.any_has(history.derived.raw_behind(self.dedup)) else []
        names = [*columns, history.time, *filter(None, [history.known_at]), *dedup]
        events = RequestTable(history.read_spec, history.derived).batch(given, names, self.tables)
        if owners is not None:
            events = events.append_column(_OWNER, pa.array(owners, pa.int64()))
            dedup = [_OWNER, *dedup] if dedup else []
        events = first_of_each(events, dedup)
        for name in set(history.columns) - set(events.schema.names):
            events = events.append_column(name, pa.nulls(len(events), history.derived.kinds[name].arrow_type))
        return events

    def _match(
        self, history: History, row_kinds: Mapping[str, Kind], rows: pa.RecordBatch, events: pa.RecordBatch
    ) -> dict[str, pa.Array]:
        return Matcher(history, row_kinds).at_once(rows, events, self.functions(history.name))


def _refuse_float_keys(given: Given, derived: Derived, keys: Collection[str]) -> None:
    """pandas reads the keys 1001.1 and 1001.10 as one float, and they would then share their events."""
    texts = [name for name in derived.raw_behind(keys) if derived.raw[name].type == "string"]
    for name, values in given.values(texts).items():
        if isinstance(values, pa.Array):
            values = values.to_pylist() if pa.types.is_floating(values.type) else []
        for row, value in enumerate(values):
            if isinstance(value, float) and value % 1 > 0:
                reason = f"{value} is a float, which has lost the spelling of this key"
                raise RowError(row, name, reason, "Give it as text, as pandas does with dtype=str")


def _of_one_key(events: pa.RecordBatch, keys: list[str], history: History) -> pa.RecordBatch:
    """The events that have these keys, which their rows lack. Those of one row must then agree."""
    if not keys:
        return events
    [codes] = key_codes([_OWNER, *keys], events)
    events, codes = events.filter(codes >= 0), codes[codes >= 0]
    owner_of_each_key = events[_OWNER].to_numpy()[np.unique(codes, return_index=True)[1]]
    mixed_rows = np.flatnonzero(np.bincount(owner_of_each_key) > 1)
    if len(mixed_rows):
        reason = f"its events differ in {listed(keys)}, and the row has no key to choose by"
        raise RowError(int(mixed_rows[0]), history.name, reason, "Give the row its key")
    return events
