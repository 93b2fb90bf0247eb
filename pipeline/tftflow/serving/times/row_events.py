"""The events that rows carry under a history's name, gathered into one table."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.errors import TftflowError
from tftflow.formats.records import flat_record
from tftflow.formats.tables import flattened
from tftflow.input.frames import frame_columns, is_frame
from tftflow.input.python_rows import RowError


class RowEvents(NamedTuple):
    table: Any  # a list of dicts, or an Arrow table
    owners: np.ndarray  # the number of each event's row


def holds_events(key: object, history: str, row_columns: Collection[str]) -> bool:
    """Whether a row's key is the history's name, or NAME.field for a list of that field's values."""
    return (key == history or str(key).startswith(f"{history}.")) and key not in row_columns


def has_events_in_rows(rows: Any, history: str, row_columns: Collection[str]) -> bool:
    keys_of_each = [[name for name, _ in frame_columns(rows)]] if is_frame(rows) else rows
    return all(any(holds_events(key, history, row_columns) for key in keys) for keys in keys_of_each)


def events_in_rows(rows: Any, history: str, row_columns: Collection[str]) -> RowEvents:
    if is_frame(rows) and not hasattr(rows, "iloc"):
        columns = {name: values for name, values in frame_columns(rows) if holds_events(name, history, row_columns)}
        return _from_arrow(pa.table(columns), history)
    if is_frame(rows):  # Arrow would take a field that one of pandas' dicts lacks for a missing value.
        if not (names := [name for name in rows.columns if holds_events(name, history, row_columns)]):
            raise absent_history(history)
        rows = rows[names].to_dict("records")
    events = []
    for number, row in enumerate(rows):
        entries = {key: value for key, value in row.items() if holds_events(key, history, row_columns)}
        events.append(_records(entries, history, number))
    owners = np.repeat(np.arange(len(events)), [len(records) for records in events])
    return RowEvents([event for records in events for event in records], owners)


def absent_history(name: str) -> TftflowError:
    return TftflowError(
        f"The features need the events of the history {name!r}. Give them as history={{{name!r}: frame}}, or in each "
        f"row as a list of dicts under {name!r}. An empty one says that there are none."
    )


def _records(entries: Mapping[str, Any], history: str, row: int) -> list[Mapping[str, Any]]:
    """One row's events."""
    if not entries:
        raise absent_history(history)
    events = entries.get(history)
    if isinstance(events, list | tuple | np.ndarray):
        if not all(isinstance(event, Mapping) for event in events):
            raise RowError(row, history, "an event is not a dict", "Give a list of dicts")
        if len(entries) > 1:
            raise RowError(row, history, "it has events both as dicts and as lists of values", "Give one of the two")
        return list(events)
    is_missing = events is None or (isinstance(events, float) and np.isnan(events))
    if not (is_missing or isinstance(events, Mapping)):
        raise RowError(row, history, f"a {type(events).__name__} holds no events", "Give a list of dicts")
    fields = {name: values for name, values in flat_record(entries).items() if name != history}
    lists = {name: _as_list(values) for name, values in fields.items() if values is not None}
    if len(lengths := {len(values) for values in lists.values()}) > 1:
        raise _uneven_lists(row, history)
    return [
        {name.removeprefix(f"{history}."): lists[name][place] if name in lists else None for name in fields}
        for place in range(max(lengths, default=0))
    ]


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | np.ndarray) else [values]


def _from_arrow(table: pa.Table, history: str) -> RowEvents:
    if not table.num_columns:
        raise absent_history(history)
    table = flattened(table)
    fields: dict[str, pa.Array] = {}
    lengths = np.zeros(len(table), np.int64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        lists = pa.concat_arrays(column.chunks)
        if name == history and buffers.unnest(lists)[1].type == pa.null():  # No row has an event to give it a type.
            continue
        if name == history or not buffers.is_list(lists.type):
            raise TftflowError(f"The column {name!r} is {lists.type}. Give {history!r} a list of records in each row.")
        own_lengths = buffers.list_lengths(lists)
        if fields and (own_lengths != lengths).any():
            raise _uneven_lists(int(np.argmax(own_lengths != lengths)), history)
        fields[name.removeprefix(f"{history}.")], lengths = lists.flatten(), own_lengths
    return RowEvents(pa.table(fields), np.repeat(np.arange(len(table)), lengths))


def _uneven_lists(row: int, history: str) -> RowError:
    return RowError(row, history, "its lists differ in length", "Give None for a missing value")
