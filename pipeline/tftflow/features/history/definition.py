"""Says what a history is: which events a row has, and the windows through which features read them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tftflow.columns.epoch import LAST_SECOND, MICROS
from tftflow.columns.kinds import HIDDEN, WINDOW, Kind
from tftflow.columns.read_spec import ReadSpec
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps.window import Window

# An event is searched by one int64. Its group is in the high bits, and its epoch second, made positive by the offset,
# is in this many low bits.
SECOND_BITS = 39
SECOND_OFFSET = LAST_SECOND + 2
NO_TIME = -SECOND_OFFSET * MICROS  # A row that lacks a time gets this one, and so comes before every event.

# These are the inputs of a graph's function for one history, beside the events' raw columns.
EVENT_GROUPS = HIDDEN + "event groups"
ROW_GROUPS = HIDDEN + "row groups"
ROW_TIMES = HIDDEN + "row times"


class View(NamedTuple):
    """One window on one column of the events."""

    column: str
    window: Window


def window_column(source: str, window: Window) -> str:
    """Returns the name of the hidden column that holds a window's results. ``source`` is HISTORY.column."""
    return f"{WINDOW}{source} {window.micros} {window.last} {window.statistic}"


@dataclass(frozen=True, kw_only=True)
class History:
    """One entry of the config's `history`, with the types of its events and the windows that features take of it."""

    name: str
    by: dict[str, str]  # the rows' key columns -> the events'
    row_time: str  # the column of a row's time
    time: str  # the column of an event's time
    known_at: str | None  # the column of the time from which rows may see an event
    includes_ties: bool  # whether a row sees the events of its very own time
    is_own: bool  # whether its events are rows of the input's kind
    read_spec: ReadSpec  # of the events
    derived: Derived  # what is computed or looked up for each event
    views: tuple[View, ...] = ()
    order_by: tuple[str, ...] = ()  # the columns that order the events of one key and time, after `known_at`
    copies_windows: bool = False  # whether, with `known_at`, its saved graph copies each row's window

    def source(self, column: str) -> str:
        """Returns the name by which a feature reads a column of the events."""
        return f"{self.name}.{column}"

    @functools.cached_property
    def results(self) -> dict[str, View]:
        """Returns the views, by the hidden columns that hold their results."""
        return {window_column(self.source(view.column), view.window): view for view in self.views}

    def result_kind(self, view: View) -> Kind:
        return view.window.result(self.derived.kinds[view.column])

    @property
    def within(self) -> int | None:
        """Returns the longest `within` of its windows in microseconds, or None if none has one."""
        return max((view.window.micros for view in self.views if view.window.micros), default=None)

    @property
    def last(self) -> int | None:
        """Returns the largest `last` of its windows, or None if none has one."""
        return max((view.window.last for view in self.views if view.window.last), default=None)

    def raw_behind(self, views: Iterable[View]) -> list[str]:
        """Returns the events' raw columns that these views are computed from. The key is not among them."""
        names = [self.time]
        if self.known_at:
            names.append(self.known_at)
        for view in views:
            names.append(view.column)
            if view.window.needs_order:
                names += self.order_by
        return self.derived.raw_behind(names)

    @functools.cached_property
    def columns(self) -> list[str]:
        """Returns the events' raw columns that any of its views needs."""
        return self.raw_behind(self.views)

    @functools.cached_property
    def lists(self) -> ReadSpec:
        """Returns its raw columns as serving takes them: for each row, a list of its events' values."""
        spec = self.read_spec
        raw = {column.name: column for column in spec.columns}
        columns = (replace(raw[name], name=self.source(name), shape=(None,), tensor="sparse") for name in self.columns)
        formats = {self.source(name): spec.cell_formats[name] for name in self.columns if name in spec.cell_formats}
        return ReadSpec(spec.format, tuple(columns), cell_formats=formats, null_values=spec.null_values)


def served_spec(read_spec: ReadSpec, histories: Iterable[History]) -> ReadSpec:
    """Returns the names, types and shapes of the input's columns and of the histories' lists.

    It does not say how a list's cells are spelt, or which are missing. That history's `lists` does.
    """
    lists = [column for history in histories for column in history.lists.columns]
    return replace(read_spec, columns=(*read_spec.columns, *lists))
