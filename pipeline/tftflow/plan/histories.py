"""Each history's events: found, sampled, and checked against the rows that they are for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from tftflow.columns.inference.precision import AllBut
from tftflow.columns.kinds import Kind
from tftflow.config.settings import HistorySettings, InputSettings, Settings
from tftflow.errors import ConfigKey, ManyErrors, TftflowError, suggest
from tftflow.features.history.definition import History
from tftflow.features.history.matching import Matcher
from tftflow.features.recipe.config_lineage import config_lineage, event_columns, event_columns_behind
from tftflow.features.recipe.derived import Derived, derived_for
from tftflow.features.recipe.needs import needs_of_events
from tftflow.input.source import Source, Uses, inspect_input
from tftflow.output.manifest import HistoryEntry
from tftflow.output.saved_histories import fitted_histories
from tftflow.plan.saved_fit import SavedFit


@dataclass(frozen=True)
class HistoryPlan:
    matcher: Matcher
    files: Source | None  # None: the events are rows of the input's kind
    derived: Derived  # for the rows of ``files``
    is_complete: bool
    fitted: HistoryEntry | None = None  # in transform mode

    @property
    def history(self) -> History:
        return self.matcher.history

    def with_views(self, history: History) -> HistoryPlan:
        return replace(self, matcher=replace(self.matcher, history=history))


def check_histories(settings: Settings) -> Iterator[TftflowError]:
    """What shows without opening a file. Transform mode takes all but the events from its fit."""
    for name, given in settings.history.items() if not settings.applies_a_fit else ():
        key = ("history", name)
        if settings.preprocessing.is_user_code:
            yield TftflowError("a module gets no histories yet. Write `features` with `window` steps instead.", key)
        elif not (given.by and given.time):
            yield TftflowError(f"the history {name!r} needs `by` and `time`.", key)
        elif "." in name or not name or name in settings.lookups:
            yield TftflowError(f"{name!r} is empty, has a dot or names a lookup. Give the history another name.", key)
        elif given.files:
            continue
        elif given.ties == "include":
            yield TftflowError("a row would see itself. `ties: include` needs `files`, or remove it.", (*key, "ties"))
        elif any(ours != theirs for ours, theirs in (*given.by.items(), *given.time.items())):
            yield TftflowError(
                "a map in `by` or `time` gives the names in `files`. Add those, or name one column.", key
            )
        elif unused := sorted(given.model_fields_set & {"format", "types", "csv"}):
            yield TftflowError(f"`{unused[0]}` is for `files`. Add those, or set it under `input`.", (*key, unused[0]))


def plan_history(name: str, settings: Settings, source: Source, derived: Derived, runs_queries: bool) -> HistoryPlan:
    """For a fit. The recipe gives it its windows."""
    given, lineage = settings.history[name], config_lineage(settings, derived.lookups)
    [(row_time, time)] = given.time.items()
    if taken := [column for column in derived.kinds if column.startswith(f"{name}.")]:
        raise TftflowError(f"{taken[0]!r} is a column already. Give the history another name.", ("history", name))
    names, read = event_columns(lineage, name), event_columns_behind(lineage, name)
    files = None
    with about_files(name, ("history", name)):
        if given.files:
            uses = Uses(read, needs=needs_of_events(name, settings, read), runs_queries=runs_queries)
            files = inspect_input(
                input_of(given, settings, is_own=False), user_code=False, unused=AllBut(read), uses=uses
            )
        read_spec = (files or source).read_spec
        events = derived_for([*names, *(() if files else settings.dedup)], settings.columns, derived.lookups, read_spec)
    history = History(
        name=name,
        by=given.by,
        row_time=row_time,
        time=time,
        known_at=given.known_at,
        includes_ties=given.ties == "include",
        is_own=not files,
        read_spec=read_spec,
        derived=events,
        order_by=given.order_by,
    )
    _check_columns(history, derived.kinds, names)
    return HistoryPlan(Matcher(history, derived.kinds), files, events, given.complete)


def replan_histories(settings: Settings, fit: SavedFit, derived: Derived, runs_queries: bool) -> Iterator[HistoryPlan]:
    """For a job that applies a fit. The `files` of a history of the input's own rows are planned as other days."""
    if fit.manifest is None:
        return
    for name, history in fitted_histories(fit.folder, fit.manifest).items():
        matcher, files, events = Matcher(history, derived.kinds), None, history.derived
        if history.is_own:
            absent = tuple(column for column in matcher.event_columns if column not in derived.kinds)
            matcher = replace(matcher, absent=absent)
        else:
            files, events = _event_table(matcher, settings, derived, runs_queries)
        yield HistoryPlan(matcher, files, events, settings.history[name].complete, fit.manifest.history[name])


def _event_table(matcher: Matcher, settings: Settings, derived: Derived, runs_queries: bool) -> tuple[Source, Derived]:
    """The `files` of a history whose events are not rows of the input's kind, read as the fit read its own."""
    history, name, columns = matcher.history, matcher.history.name, matcher.event_columns
    if not settings.history[name].files:
        raise TftflowError(
            f"The history {name!r} needs its events, and the fit had another table. Give them as history.{name}.files.",
            ("history", name),
        )
    sql = settings.columns | history.derived.sql
    needed = derived_for(columns, sql, derived.lookups, history.read_spec).raw_behind(columns)
    needs = replace(needs_of_events(name, settings, ()), tested=needed, is_fitted=True)
    with about_files(name, ("history", name)):
        files = inspect_input(
            input_of(settings.history[name], settings, is_own=False),
            user_code=False,
            inherited=history.read_spec,
            optional=[column for column in history.read_spec.names if column not in needed],
            unused=AllBut(set(needed)),
            uses=Uses(set(needed), needs=needs, runs_queries=runs_queries),
        )
        return files, derived_for(columns, sql, derived.lookups, files.read_spec)


def inherited_histories(
    given: Mapping[str, HistorySettings], fitted: Mapping[str, HistoryEntry]
) -> dict[str, HistorySettings]:
    """The fit's, with this run's events. A history that no feature reads is not among them."""
    for name in (name for name, one in given.items() if name not in fitted and not one.by):
        raise TftflowError(f"the fit has no history {name!r}. {suggest(name, fitted)}", ("history", name))
    return {
        name: given.get(name, HistorySettings()).model_copy(
            update=one.model_dump(include={"by", "time", "known_at", "ties"}) | {"order_by": tuple(one.order_by or ())}
        )
        for name, one in fitted.items()
    }


def input_of(given: HistorySettings, settings: Settings, *, is_own: bool) -> InputSettings:
    """Files of the input's kind are read as it is, where their own settings are silent."""
    own = {key: getattr(given, key) for key in ("files", "format", "types", "csv") if key in given.model_fields_set}
    usual = settings.input.model_copy(update={"query": None}) if is_own else InputSettings()
    if usual.format == "parquet":  # as for a frame. Its files say so themselves, and these may be others.
        usual = usual.model_copy(update={"format": "auto"})
    return usual.model_copy(update=own | {"bigquery": settings.input.bigquery.model_copy(update={"where": None})})


@contextlib.contextmanager
def about_files(name: str | None, key: ConfigKey) -> Iterator[None]:
    """Turns errors about an input into errors about the files of the history of this name."""
    try:
        yield
    except TftflowError as failure:
        texts = [error.message for error in (failure.errors if isinstance(failure, ManyErrors) else [failure])]
        if name:
            texts = [re.sub(r"\binput\.(?=csv\.|types|files)", lambda _: f"history.{name}.", text) for text in texts]
            texts = [f"history {name!r}: {text}" for text in texts]
        raise ManyErrors([TftflowError(text, key) for text in texts]) from None


def _check_columns(history: History, rows: Mapping[str, Kind], read: Collection[str]) -> None:
    key: ConfigKey = ("history", history.name)
    events = history.derived.kinds
    for noun, kinds, names in (
        ("the input", rows, [*history.by, history.row_time]),
        (repr(history.name), events, read),
    ):
        for name in names:
            if name not in kinds:
                raise TftflowError(f"{noun} has no column {name!r}. {suggest(name, kinds)}", key)
    single = [(rows, [*history.by, history.row_time]), (events, [*read, *history.derived.raw_behind(read)])]
    for name in (name for kinds, names in single for name in names if kinds[name].shape):
        raise TftflowError(f"{name!r} holds lists, and a history takes one value a row. Flatten it first.", key)
    for kinds, name in ((rows, history.row_time), (events, history.time), (events, history.known_at or "")):
        if name and kinds[name].type not in ("timestamp", "int"):
            message = (
                f"{name!r} is {kinds[name]}, and a history needs a time or epoch seconds. Make its type timestamp."
            )
            raise TftflowError(message, key)
    for ours, theirs in history.by.items():
        if len(types := {rows[ours].type, events[theirs].type}) > 1 and types != {"int", "float"}:
            raise TftflowError(
                f"{ours!r} is {rows[ours]}, and cannot match the events' {theirs!r}, which is {events[theirs]}. Give "
                f"both one type, in input.types or history.{history.name}.types.",
                (*key, "by"),
            )
