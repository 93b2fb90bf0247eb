"""The outcomes: the columns that are not known when a prediction is made, and so must not reach a feature."""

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

    Anything that reads an outcome is one too, unless the way to it leads through a column that is ``known``.
    """

    lineage: Lineage
    labels: frozenset[str]
    behind_labels: Mapping[str, str]  # a raw or looked-up column -> a label that is computed from it
    behind_known_at: Mapping[str, str]  # a raw or looked-up column -> a history whose `known_at` is or reads it
    known: frozenset[str]

    @staticmethod
    def of(
        lineage: Lineage, settings: Settings, known: Iterable[str] = (), rereading: Collection[str] = ()
    ) -> Outcomes:
        """``known`` adds to the config's `known_columns`. ``rereading`` histories have the input among their files."""
        labels = frozenset(settings.label_columns)
        in_time = frozenset([*settings.known_columns, *known]) - labels
        behind_labels = {
            name: label
            for label in settings.label_columns
            for name in _sql_leaves(lineage, label, in_time)
            if name not in labels
        }
        behind_known_at = {
            name: history
            for history, links in lineage.histories.items()
            if links.is_own or history in rereading
            for name in _known_later(lineage, links, in_time)
            if name not in labels
        }
        return Outcomes(lineage, labels, behind_labels, behind_known_at, in_time)

    @property
    def only_behind_known_at(self) -> set[str]:
        return self.behind_known_at.keys() - self.behind_labels.keys()

    def without(self, known: Collection[str]) -> Outcomes:
        """As if these columns were no outcomes."""
        return Outcomes(
            self.lineage,
            self.labels.difference(known),
            {name: label for name, label in self.behind_labels.items() if name not in known},
            {name: history for name, history in self.behind_known_at.items() if name not in known},
            self.known.union(known),
        )

    def route(self, starts: Iterable[Node], via: Via = Via.COLUMNS) -> list[Node]:
        """A way from one of these nodes to an outcome, to a label if there is one. It is empty if there is none."""
        starts = list(starts)
        return self.label_route(starts, via) or self.lineage.route(starts, self._is_late, via, self._is_known)

    def label_route(self, starts: Iterable[Node], via: Via = Via.COLUMNS) -> list[Node]:
        return self.lineage.route(starts, lambda node: _column_name(node) in self.labels, via)

    def withheld(self, names: Iterable[str]) -> set[str]:
        """Those of these columns that get no default feature. One that reads only labels is a label itself."""

        def is_withheld(column: ColumnNode) -> bool:
            via = Via.SQL if self.label_route([column]) else Via.COLUMNS
            return bool(self.lineage.route([column], self._is_late, via, self._is_known))

        return {name for name in names if name not in self.labels and is_withheld(ColumnNode(name))}

    def why(self, node: Node) -> str:
        """What makes the end of a route an outcome. It completes "which ..."."""
        name = _column_name(node)
        if name in self.behind_labels:
            return f"the label {self.behind_labels[name]!r} is computed from"
        if name in self.behind_known_at:
            return f"history.{self.behind_known_at[name]}.known_at says is known only later"
        return "is a label"

    def _is_late(self, node: Node) -> bool:
        name = _column_name(node)
        return name in self.behind_labels or name in self.behind_known_at

    def _is_known(self, node: Node) -> bool:
        return _column_name(node) in self.known


def start_times(outcomes: Outcomes, raw: Mapping[str, Kind], sample: pa.RecordBatch | None) -> set[str]:
    """The histories' times that a label reads, and that are known nevertheless, since the label is measured from them.

    In `late: done - t > 100` the SQL does not tell `t` from `done`. The rows do, and so may a history's `known_at`.
    """
    lineage, starts = outcomes.lineage, set()
    for links in lineage.histories.values():
        later = _known_later(lineage, links, outcomes.known) if links.is_own else []
        for time in links.time:
            is_before_known_at = links.known_at and time in lineage.columns_behind([links.known_at], Via.SQL)
            if is_before_known_at and any(name in outcomes.behind_labels for name in later):
                starts.add(time)
            for name in _sql_leaves(lineage, time, outcomes.known):
                is_time = name in raw and (name == time or raw[name].type == "timestamp")
                if is_time and name in outcomes.behind_labels and _is_first(name, outcomes, later, raw, sample):
                    starts.add(name)
    return starts


def _is_first(
    time: str, outcomes: Outcomes, later: Collection[str], raw: Mapping[str, Kind], sample: pa.RecordBatch | None
) -> bool:
    """Whether each label that reads this time reads other times too, and the sample shows it to come before them."""
    if sample is None or raw[time].shape:
        return False
    time_types = ("timestamp",) if raw[time].type == "timestamp" else ("timestamp", "int", "float")
    for label in outcomes.labels:
        read = _sql_leaves(outcomes.lineage, label, outcomes.known)
        if time not in read:
            continue
        others = [name for name in read if name != time and name in raw and raw[name].type in time_types]
        if not others or any(raw[other].shape for other in others):
            return False
        for other in others:
            first, second = (sample[name].cast(pa.float64(), safe=False) for name in (time, other))
            is_ever_before = pc.less(first, second).true_count > 0
            is_ever_after = pc.greater(first, second).true_count > 0
            # A flight may leave before its scheduled time, so the config's word on which is known later counts.
            if is_ever_after and not (other in later and is_ever_before):
                return False
    return True


def _known_later(lineage: Lineage, links: HistoryLinks, known: Collection[str]) -> list[str]:
    """What a history's `known_at` reads, apart from the key and the time, which an event has from the start."""
    if not links.known_at:
        return []
    from_the_start = lineage.columns_behind([*links.by, *links.time], Via.SQL)
    return [name for name in _sql_leaves(lineage, links.known_at, known) if name not in from_the_start]


def _sql_leaves(lineage: Lineage, column: str, known: Collection[str]) -> list[str]:
    """The raw and looked-up columns that a column is or is computed from. A lookup's key only says where a value is."""
    reached = lineage.behind([ColumnNode(column)], Via.SQL, lambda node: _column_name(node) in known)
    return [name for name in columns_among(reached) if name not in lineage.computed and name not in known]


def _column_name(node: Node) -> str:
    """An event's column is taken for the row's column of the same name."""
    return node.name if isinstance(node, ColumnNode | EventNode) else ""
