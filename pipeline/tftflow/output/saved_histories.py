"""A run's histories, in its manifest."""

from __future__ import annotations

from collections.abc import Iterable

from tftflow.columns.epoch import MICROS
from tftflow.features.history.definition import History, View
from tftflow.features.history.fetching import last_events, last_times
from tftflow.features.history.matching import Tally
from tftflow.features.recipe.derived import derived_for
from tftflow.features.steps.window import Window
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.manifest import HistoryEntry, Manifest
from tftflow.output.saved_lookups import fitted_lookups


def history_entry(history: History, tally: Tally, fitted: HistoryEntry | None) -> HistoryEntry:
    earliest, within = tally.earliest / MICROS if tally.events else None, history.within
    return HistoryEntry(
        within=within and (within / MICROS if within % MICROS else within // MICROS),
        last=last_events(history),
        last_times=last_times(history),
        columns=history.columns,
        by=history.by,
        time={history.row_time: history.time},
        known_at=history.known_at,
        ties="include" if history.includes_ties else "exclude",
        own=history.is_own,
        windows=[(view.column, dict(view.window)) for view in history.views],
        order_by=list(history.order_by),
        copies_windows=history.copies_windows,
        reading=history.read_spec.to_json(),
        computed=history.derived.sql,
        events=tally.events,
        earliest=earliest,
        fitted_earliest=fitted.fitted_earliest if fitted else earliest,
        cold_rows=tally.cold_rows,
    )


def fitted_histories(folder: str, manifest: Manifest) -> dict[str, History]:
    def history(name: str, entry: HistoryEntry) -> History:
        [(row_time, time)], read_spec = entry.time.items(), stored_read_spec(entry.reading)
        views = tuple(View(column, Window(**parameters)) for column, parameters in entry.windows)
        names = [time, *entry.by.values(), *filter(None, [entry.known_at]), *entry.computed, *dict(views)]
        order_by = _value_order(views, time) if entry.order_by is None else tuple(entry.order_by)
        names += order_by
        names += manifest.config.get("dedup", ()) if entry.own else ()
        derived = derived_for(names, entry.computed, fitted_lookups(folder, manifest), read_spec)
        return History(
            name=name,
            by=entry.by,
            row_time=row_time,
            time=time,
            known_at=entry.known_at,
            includes_ties=entry.ties == "include",
            is_own=entry.own,
            read_spec=read_spec,
            derived=derived,
            views=views,
            order_by=order_by,
            copies_windows=entry.copies_windows,
        )

    return {name: history(name, entry) for name, entry in manifest.history.items()}


def _value_order(views: Iterable[View], time: str) -> tuple[str, ...]:
    """The columns by which a graph of 0.3.0 orders the events of one time: those of all windows that show an order."""
    return tuple(sorted({view.column for view in views if view.window.needs_order} - {time}))
