"""The other days that a job reads beside its input, for `dedup` and for the histories of the input's own rows.

They are read as the input is, so that the same rows are bad as in one job on all days.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import pyarrow as pa

from tftflow.columns.inference.precision import AllBut
from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.config.settings import HistorySettings, InputSettings, Settings, SplitSettings
from tftflow.errors import ConfigKey, TftflowError, listed
from tftflow.features.history.matching import Matcher
from tftflow.features.recipe.config_lineage import named_columns
from tftflow.features.recipe.derived import Derived, column_lineage, plan_derived
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.recipe.needs import needs_of
from tftflow.input.files import find_files
from tftflow.input.other_days import Comparison, SharedColumns
from tftflow.input.selection import Selection
from tftflow.input.series import Place, places_beside
from tftflow.input.source import Source, Uses, inspect_input
from tftflow.plan.applying.from_fit import filled_later, without_absent
from tftflow.plan.histories import HistoryPlan, about_files, input_of
from tftflow.plan.saved_fit import SavedFit
from tftflow.system import storage

FLAG_KEY = ("history_files",)


@dataclass(frozen=True, kw_only=True)
class OtherDays:
    """One set of files of other days. The input's own are not among them."""

    histories: tuple[str, ...]  # those that name these files
    settings: Settings  # without what needs a column that the files lack
    source: Source
    derived: Derived
    places: Mapping[str, Place]  # by path: where each file lies in time, compared with the input
    lists_input: bool  # whether the input's own files were among them
    filled_later: set[str]  # the columns in which a row and its copy may differ
    selection: Selection = field(default_factory=Selection)  # which tells the bad rows

    def at(self, place: Place) -> Source:
        """Returns the source with only the files in this place."""
        files = tuple(file for file in self.source.files if self.places[file.path] == place)
        return replace(self.source, files=files)

    def samples(self) -> dict[Place, pa.RecordBatch]:
        """Samples each place by itself for a preview, since a sample does not say which file a row is from."""
        places = [place for place in Place if place in self.places.values()]
        if len(places) == 1:
            return {places[0]: self.source.sample}
        spec = self.source.read_spec
        return {
            place: inspect_input(
                self.settings.input,
                user_code=False,
                inherited=spec,
                unused=spec.unused,
                listed_files=list(self.at(place).files),
            ).sample
            for place in places
        }

    def comparison(self, matchers: Sequence[Matcher]) -> Comparison:
        """Returns how to find the input's rows in files whose place is unknown, given the job's ``matchers``."""
        readers = [matcher for matcher in matchers if matcher.history.name in self.histories]
        return Comparison(
            files=listed([file.name for file in self.at(Place.UNKNOWN).files], 3),
            by=tuple(readers[0].history.by) if readers else (),
            time=readers[0].history.time if readers else None,
            dedup=self.settings.dedup,
            may_hold_input=not self.lists_input,
            completed=tuple(dict.fromkeys(name for matcher in readers for name in matcher.event_columns)),
            lack_flags=tuple(matcher.absent_flag_column for matcher in readers if matcher.absent),
        )


def with_history_files(settings: Settings, fit: SavedFit, patterns: tuple[str, ...], warnings: list[str]) -> Settings:
    """Gives --history_files to each history of the input's own rows."""
    if not patterns:
        return settings
    own_histories = [name for name, entry in fit.manifest.history.items() if entry.own] if fit.manifest else []
    if not own_histories and not settings.dedup:
        warnings.append("--history_files is not read, since the fit has no `dedup` and no history of its own rows.")
    changed = {name: settings.history[name].model_copy(update={"files": patterns}) for name in own_histories}
    return settings.model_copy(update={"history": settings.history | changed})


@dataclass(frozen=True)
class OtherDaysPlanner:
    """Finds and samples the other days of one job."""

    settings: Settings  # as the fit completes them, with all that needs a label
    lookups: Mapping[str, Lookup]
    fit: SavedFit
    input: Source
    _: KW_ONLY
    runs_queries: bool

    def plan(
        self, histories: Sequence[HistoryPlan], history_files: tuple[str, ...], warnings: list[str]
    ) -> Iterator[OtherDays]:
        """Yields each set of files. ``history_files`` is the flag, which serves `dedup` even without a history."""
        for reading, matchers in self._file_sets(histories, history_files):
            name = matchers[0].history.name if matchers else None
            key: ConfigKey = ("history", name) if name and not history_files else FLAG_KEY
            with about_files(name, key):
                days = self._opened(reading, matchers)
            if days is None:
                continue
            if not days.source.is_outline:
                about = f"history {name!r}" if name else "--history_files"
                warnings += [f"{about}: {text}" for text in days.source.warnings]
            yield days

    def _file_sets(
        self, histories: Sequence[HistoryPlan], history_files: tuple[str, ...]
    ) -> list[tuple[InputSettings, list[Matcher]]]:
        """Groups the histories of the input's own rows by the files that they read, so that those are read once."""
        own_matchers = [plan.matcher for plan in histories if plan.history.is_own]
        if history_files and self.settings.dedup and not own_matchers:
            return [(input_of(HistorySettings(files=history_files), self.settings, is_own=True), [])]
        file_sets: list[tuple[InputSettings, list[Matcher]]] = []
        for matcher in own_matchers:
            history = self.settings.history[matcher.history.name]
            reading = input_of(history, self.settings, is_own=True)
            if sharing := next((matchers for other, matchers in file_sets if other == reading), None):
                sharing.append(matcher)
            elif history.files:
                file_sets.append((reading, [matcher]))
        return file_sets

    def _opened(self, reading: InputSettings, matchers: Sequence[Matcher]) -> OtherDays | None:
        """Samples one set of files for these histories. Returns None if it has no rows besides the input's."""
        files = None
        lists_input = False
        if not reading.is_bigquery:  # The same table may give other rows, by the input's `where`.
            files, lists_input = self._files_besides_the_input(reading)
            if not any(file.size for file in files):
                return None
        settings, source, derived = self._columns_of(reading, files, matchers)
        return OtherDays(
            histories=tuple(matcher.history.name for matcher in matchers),
            settings=settings.model_copy(update={"splits": _splits_that_reject(settings.splits, derived.kinds)}),
            source=source,
            derived=derived,
            places=self._places(source),
            lists_input=lists_input,
            filled_later=filled_later(self.settings, self.lookups, self.fit),
        )

    def _files_besides_the_input(self, reading: InputSettings) -> tuple[list[InputFile], bool]:
        """Returns the matching files that are not the input's, and whether all of the input's matched too."""
        matching = find_files(reading.files)[0]
        input_paths = {_real_path(file) for file in self.input.files}
        files = [replace(file, split=None) for file in matching if _real_path(file) not in input_paths]
        return files, len(matching) - len(files) == len(input_paths)

    def _columns_of(
        self, reading: InputSettings, files: list[InputFile] | None, matchers: Sequence[Matcher]
    ) -> tuple[Settings, Source, Derived]:
        """Returns the settings that hold for the files, their sample, and their computed and looked-up columns."""
        sql = {name: text for matcher in matchers for name, text in matcher.history.derived.sql.items()}
        settings = self.settings.model_copy(
            update={"input": reading, "columns": self.settings.columns | sql, "checks": (), "sample": None}
        )
        event_columns = [name for matcher in matchers for name in matcher.event_columns]
        needed = set(column_lineage(settings, self.lookups).columns_behind([*event_columns, *settings.dedup]))
        fitted = matchers[0].history.read_spec if matchers else self.fit.read_spec or self.input.read_spec
        settings, source = self._inspected(settings, files, fitted, needed)

        # What reads an absent label is left out, as for the input, but never what the events or `dedup` need.
        needed_sql = {name: text for name, text in settings.columns.items() if name in needed}
        settings, lookups, absent = without_absent(settings, self.lookups, self.fit, source, warnings=[])
        settings = settings.model_copy(update={"columns": settings.columns | needed_sql})
        return settings, source, plan_derived(settings, lookups, source.read_spec, absent=absent - needed)

    def _places(self, source: Source) -> Mapping[str, Place]:
        """Tells by their paths where the files lie in time. Nothing can be told where either side is a table."""
        has_tables = self.input.tables or source.tables
        input_paths = [] if has_tables else [file.path for file in self.input.files]
        return places_beside(input_paths, (file.path for file in source.files))

    def _inspected(
        self, settings: Settings, files: list[InputFile] | None, fitted: ReadSpec, needed: set[str]
    ) -> tuple[Settings, Source]:
        """Samples the files, which may lack all but the ``needed`` columns. Labels that only some have are not read."""
        graph_inputs = self.fit.manifest.input_names if self.fit.manifest else ()
        used = {*needed, *graph_inputs, *named_columns(settings, self.lookups)}
        labels = filled_later(settings, self.lookups, self.fit) - needed

        def inspect(columns: set[str]) -> Source:
            needs = needs_of(settings, self.lookups, is_fitted=True)
            return inspect_input(
                settings.input,
                user_code=False,
                inherited=fitted,
                optional=[name for name in fitted.names if name not in needed],
                unused=AllBut(columns),
                uses=Uses(columns, needs=needs, runs_queries=self.runs_queries),
                listed_files=files,
            )

        try:
            return settings, inspect(used)
        except TftflowError:
            if not labels.intersection(fitted.names):
                raise
        return settings.model_copy(update={"label_columns": (), "weight": None}), inspect(used - labels)


def shared_columns(
    names: Sequence[str], source: Source, derived: Derived, days: Sequence[OtherDays], matchers: Sequence[Matcher]
) -> SharedColumns:
    """Gives all days one schema for the cross-row stage. It reads ``names``, of which the input may lack some."""
    kinds = {name: matcher.history.derived.kinds[name] for matcher in matchers for name in matcher.absent}
    kinds |= {column.name: column for column in source.read_spec.columns} | derived.columns
    return SharedColumns(
        {name: kinds[name].arrow_type for name in names},
        tuple(matcher.absent_flag_column for matcher in matchers if matcher.absent),
        *_compared_columns(source, [other for other in days if Place.UNKNOWN in other.places.values()]),
    )


def _compared_columns(source: Source, days: Sequence[OtherDays]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the columns that all days read and that are not filled in later, and the timestamps among them."""
    if not days:
        return (), ()
    specs = [source.read_spec, *(other.source.read_spec for other in days)]
    names = set.intersection(*({*spec.names} - {*spec.unused} for spec in specs))
    for other in days:
        names -= other.filled_later
    times = [column.name for column in source.read_spec.columns if column.name in names and column.type == "timestamp"]
    return tuple(sorted(names)), tuple(times)


def _splits_that_reject(splits: SplitSettings, columns: Collection[str]) -> SplitSettings:
    """Keeps the splits only where they can make a row bad, which is when it lacks a value that decides its split."""
    deciding = [*splits.by, splits.time] if splits.time else [splits.column]
    return splits if all(name in columns for name in deciding) else SplitSettings()


def _real_path(file: InputFile) -> str:
    return file.path if storage.is_remote(file.path) else os.path.realpath(file.path)
