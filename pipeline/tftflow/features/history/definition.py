"""A history: which events a row has, and the windows through which features read them."""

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

# An event is found by one int64: the number of its key in the high bits, and its second, made positive, in these.
SECOND_BITS, SECOND_OFFSET = 39, LAST_SECOND + 2
NO_TIME = -SECOND_OFFSET * MICROS  # of a row that lacks one, and so comes before every event

# The inputs of a graph's function for one history, beside the events' raw columns.
EVENT_GROUPS, ROW_GROUPS, ROW_TIMES = (HIDDEN + name for name in ("event groups", "row groups", "row times"))


class View(NamedTuple):
    """One window on one column."""

    column: str
    window: Window


def window_column(source: str, window: Window) -> str:
    """The hidden column that holds a window's results. ``source`` is NAME.column."""
    return f"{WINDOW}{source} {window.micros} {window.last} {window.statistic}"


@dataclass(frozen=True)
class History:
    name: str
    by: dict[str, str]  # the rows' columns -> the events'
    row_time: str
    time: str
    known_at: str | None
    includes_ties: bool
    is_own: bool  # whether its events are rows of the input's kind
    read_spec: ReadSpec  # of the events
    derived: Derived  # what is computed or looked up for each event
    views: tuple[View, ...] = ()
    order_by: tuple[str, ...] = ()  # the columns that order the events of one key and time, after `known_at`
    copies_windows: bool = False  # whether, with `known_at`, its saved graph copies each row's window

    def source(self, column: str) -> str:
        return f"{self.name}.{column}"

    @functools.cached_property
    def results(self) -> dict[str, View]:
        """By their hidden columns."""
        return {window_column(self.source(view.column), view.window): view for view in self.views}

    def result_kind(self, view: View) -> Kind:
        return view.window.result(self.derived.kinds[view.column])

    @property
    def within(self) -> int | None:
        """The longest, in microseconds."""
        return max(filter(None, (view.window.micros for view in self.views)), default=None)

    @property
    def last(self) -> int | None:
        return max(filter(None, (view.window.last for view in self.views)), default=None)

    def raw_behind(self, views: Iterable[View]) -> list[str]:
        """The events' raw columns that these need."""
        names = [self.time, *filter(None, [self.known_at])]
        for view in views:
            names += [view.column, *self.order_by] if view.window.needs_order else [view.column]
        return self.derived.raw_behind(names)

    @functools.cached_property
    def columns(self) -> list[str]:
        return self.raw_behind(self.views)

    @functools.cached_property
    def lists(self) -> ReadSpec:
        """Its raw columns as serving takes them: for each row, a list of its events' values."""
        spec = self.read_spec
        raw = {column.name: column for column in spec.columns}
        columns = (replace(raw[name], name=self.source(name), shape=(None,), tensor="sparse") for name in self.columns)
        formats = {self.source(name): spec.cell_formats[name] for name in self.columns if name in spec.cell_formats}
        return ReadSpec(spec.format, tuple(columns), cell_formats=formats, null_values=spec.null_values)


def served_spec(read_spec: ReadSpec, histories: Iterable[History]) -> ReadSpec:
    """The names, types and shapes of the input's columns and of the histories' lists.

    It does not say how a list's cells are spelt, or which are missing. That history's `lists` does.
    """
    lists = [column for history in histories for column in history.lists.columns]
    return replace(read_spec, columns=(*read_spec.columns, *lists))
