"""Finds the outcomes: the columns that are not known when a prediction is made, and so must not reach a feature."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns.kinds import Kind
from tftflow.config.settings import Settings
from tftflow.features.recipe.lineage import ColumnNode, EventNode, HistoryLinks, Lineage, Node, Via, columns_among


@dataclass(frozen=True)
class Outcomes:
    """The labels, the columns that a label is computed from, and those that a `known_at` is computed from.

    Anything that reads an outcome is one too, unless the way to it leads through one of the ``known_columns``.
    """

    lineage: Lineage
    labels: frozenset[str]
    behind_labels: Mapping[str, str]  # a raw or looked-up column -> a label that is computed from it
    behind_known_at: Mapping[str, str]  # a raw or looked-up column -> a history whose `known_at` is or reads it
    known_columns: frozenset[str]  # those that are known when a prediction is made, whatever reads them

    @staticmethod
    def of(
        lineage: Lineage, settings: Settings, also_known: Iterable[str] = (), rereading: Collection[str] = ()
    ) -> Outcomes:
        """Returns a config's outcomes.

        ``also_known`` adds to its `known_columns`. The ``rereading`` histories have the input among their files.
        """
        labels = frozenset(settings.label_columns)
        known_columns = frozenset([*settings.known_columns, *also_known]) - labels
        behind_labels = {
            name: label
            for label in settings.label_columns
            for name in _sql_leaves(lineage, label, known_columns)
            if name not in labels
        }
        behind_known_at = {
            name: history
            for history, links in lineage.histories.items()
            if links.is_own or history in rereading
            for name in _known_later(lineage, links, known_columns)
            if name not in labels
        }
        return Outcomes(lineage, labels, behind_labels, behind_known_at, known_columns)

    @property
    def only_behind_known_at(self) -> set[str]:
        """Returns the outcomes that a `known_at` reads and no label does."""
        return self.behind_known_at.keys() - self.behind_labels.keys()

    def without(self, names: Collection[str]) -> Outcomes:
        """Returns the outcomes as they would be if these columns were known."""
        return Outcomes(
            self.lineage,
            self.labels.difference(names),
            {name: label for name, label in self.behind_labels.items() if name not in names},
            {name: history for name, history in self.behind_known_at.items() if name not in names},
            self.known_columns.union(names),
        )

    def route(self, starts: Iterable[Node], via: Via = Via.COLUMNS) -> list[Node]:
        """Returns a path from one of these nodes to an outcome, to a label if it can. It is empty if there is none."""
        starts = list(starts)
        return self.label_route(starts, via) or self.lineage.route(
            starts, self._is_behind_label_or_known_at, via, self._is_known
        )

    def label_route(self, starts: Iterable[Node], via: Via = Via.COLUMNS) -> list[Node]:
        """Returns a path from one of these nodes to a label. No known column blocks it."""
        return self.lineage.route(starts, lambda node: _column_name(node) in self.labels, via)

    def withheld(self, names: Iterable[str]) -> set[str]:
        """Returns those of these columns that get no default feature. One that reads only labels is a label itself."""

        def is_withheld(column: ColumnNode) -> bool:
            via = Via.SQL if self.label_route([column]) else Via.COLUMNS
            return bool(self.lineage.route([column], self._is_behind_label_or_known_at, via, self._is_known))

        return {name for name in names if name not in self.labels and is_withheld(ColumnNode(name))}

    def why(self, node: Node) -> str:
        """Says what makes the end of a route an outcome. The text completes "which ..."."""
        name = _column_name(node)
        if name in self.behind_labels:
            return f"the label {self.behind_labels[name]!r} is computed from"
        if name in self.behind_known_at:
            return f"history.{self.behind_known_at[name]}.known_at says is known only later"
        return "is a label"

    def _is_behind_label_or_known_at(self, node: Node) -> bool:
        name = _column_name(node)
        return name in self.behind_labels or name in self.behind_known_at

    def _is_known(self, node: Node) -> bool:
        return _column_name(node) in self.known_columns


def start_times(outcomes: Outcomes, raw: Mapping[str, Kind], sample: pa.RecordBatch | None) -> set[str]:
    """Returns the histories' times that are known although a label reads them, since it is measured from them.

    In `late: done - t > 100` the SQL does not tell `t` from `done`. The rows do, and so may a history's `known_at`.
    """
    lineage = outcomes.lineage
    starts = set()
    for links in lineage.histories.values():
        later = _known_later(lineage, links, outcomes.known_columns) if links.is_own else []
        for time in links.time:
            known_at_reads_time = links.known_at and time in lineage.columns_behind([links.known_at], Via.SQL)
            if known_at_reads_time and any(name in outcomes.behind_labels for name in later):
                starts.add(time)
            for name in _raw_times_behind(time, outcomes, raw):
                if name in outcomes.behind_labels and _is_first_in_labels(name, outcomes, later, raw, sample):
                    starts.add(name)
    return starts


def _raw_times_behind(time: str, outcomes: Outcomes, raw: Mapping[str, Kind]) -> list[str]:
    """Returns a history's time if it is a raw column, and otherwise the raw timestamps that it is computed from."""
    leaves = _sql_leaves(outcomes.lineage, time, outcomes.known_columns)
    return [name for name in leaves if name in raw and (name == time or raw[name].type == "timestamp")]


def _is_first_in_labels(
    time: str, outcomes: Outcomes, later: Collection[str], raw: Mapping[str, Kind], sample: pa.RecordBatch | None
) -> bool:
    """Tells whether each label that reads this time reads other times too, and the sample shows it to come first.

    ``later`` are the columns that a `known_at` says are known only later.
    """
    if sample is None or raw[time].shape:
        return False
    for label in outcomes.labels:
        leaves = _sql_leaves(outcomes.lineage, label, outcomes.known_columns)
        if time not in leaves:
            continue
        others = _other_times(time, leaves, raw)
        if not others or any(raw[other].shape for other in others):
            return False
        if not all(_comes_before(sample[time], sample[other], is_known_later=other in later) for other in others):
            return False
    return True


def _other_times(time: str, names: Iterable[str], raw: Mapping[str, Kind]) -> list[str]:
    """Returns the other raw columns among these that may be times. Beside a time that is a number, any number may."""
    time_types = ("timestamp",) if raw[time].type == "timestamp" else ("timestamp", "int", "float")
    return [name for name in names if name != time and name in raw and raw[name].type in time_types]


def _comes_before(times: pa.Array, other_times: pa.Array, *, is_known_later: bool) -> bool:
    """Tells whether the first times are never after the others.

    A flight may leave before its scheduled time. So where the config says that the other time is known later, it is
    enough that the first is before it in some row.
    """
    first = times.cast(pa.float64(), safe=False)
    second = other_times.cast(pa.float64(), safe=False)
    if pc.greater(first, second).true_count == 0:
        return True
    return is_known_later and pc.less(first, second).true_count > 0


def _known_later(lineage: Lineage, links: HistoryLinks, known_columns: Collection[str]) -> list[str]:
    """Returns what a history's `known_at` reads, apart from the key and the time, which an event has from the start."""
    if not links.known_at:
        return []
    from_the_start = lineage.columns_behind([*links.by, *links.time], Via.SQL)
    return [name for name in _sql_leaves(lineage, links.known_at, known_columns) if name not in from_the_start]


def _sql_leaves(lineage: Lineage, column: str, known_columns: Collection[str]) -> list[str]:
    """Returns the raw and looked-up columns that a column is or is computed from, other than through known ones.

    A lookup's key is not among them, since it only says where a value is.
    """
    reached = lineage.behind([ColumnNode(column)], Via.SQL, lambda node: _column_name(node) in known_columns)
    return [name for name in columns_among(reached) if name not in lineage.computed and name not in known_columns]


def _column_name(node: Node) -> str:
    """Returns a column's name, or "" for another node. An event's column is taken for the row's of the same name."""
    return node.name if isinstance(node, ColumnNode | EventNode) else ""
