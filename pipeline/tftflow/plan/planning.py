"""From a request to a plan: everything that can be known, and refused, before a job starts."""

from __future__ import annotations

import datetime
import functools
import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, cast

from tftflow.columns.inference.read_plan import is_misspelt
from tftflow.columns.kinds import Kind
from tftflow.config.paths import Placeholders, expand_paths
from tftflow.config.request import Request, anchor_path, under_launcher
from tftflow.config.settings import Settings
from tftflow.errors import TftflowError, raise_all
from tftflow.features.recipe.config_lineage import named_columns
from tftflow.features.recipe.derived import Derived, plan_derived
from tftflow.features.recipe.lookups import Lookup, plan_lookup
from tftflow.features.recipe.needs import needs_of_lookup
from tftflow.features.recipe.recipe import Recipe
from tftflow.features.recipe.resolution import check_lists, labels_without_fill, make_recipe
from tftflow.features.recipe.rules import rules_as_sql
from tftflow.features.recipe.step_lists import StepParser
from tftflow.features.steps import Step
from tftflow.formats.shards import shard_spec
from tftflow.graph.tensors import start_tensorflow
from tftflow.input.partitions import keys_in
from tftflow.input.selection import Selection, plan_selection
from tftflow.input.source import Source
from tftflow.input.weights import Weighting
from tftflow.output.kept_ids import KeptIds
from tftflow.output.manifest import FittedRows
from tftflow.output.saved_lookups import fitted_lookups
from tftflow.output.saved_rows import recorded_rows
from tftflow.output.staging import check_output
from tftflow.plan.clocks import check_computed_clocks
from tftflow.plan.default_features import identifier_warnings, row_number_columns
from tftflow.plan.drift import plan_drift
from tftflow.plan.dry_run import dry_run
from tftflow.plan.fitted_rows import finding_rows, record_of_fit, recording_rows
from tftflow.plan.from_fit import inheriting, kept_over_outputs, without_absent
from tftflow.plan.gaps import check_gaps
from tftflow.plan.histories import HistoryPlan, check_histories, plan_history, replan_histories
from tftflow.plan.inspection import inspect_source
from tftflow.plan.job_spec import JobSpec, Plan
from tftflow.plan.kept_numbers import plan_kept_numbers
from tftflow.plan.mistakes import Mistakes
from tftflow.plan.optional_labels import plan_optional_labels
from tftflow.plan.other_days import FLAG_KEY, OtherDays, OtherDaysPlanner, with_history_files
from tftflow.plan.refusals import (
    check_beam_args,
    check_beam_labels,
    check_drift,
    check_lookups_of_the_input,
    check_overlap,
    check_sampled_rows,
    check_settings,
)
from tftflow.plan.saved_fit import SavedFit, find_export, find_kept_ids, find_saved_fit
from tftflow.plan.weights import plan_weighting
from tftflow.report.statistics.checks import Checks
from tftflow.system import storage
from tftflow.user_code.code import UserCode

if TYPE_CHECKING:
    from tftflow.transform.tft.tracing import Trace

Purpose = Literal["run", "check", "launch", "outline", "preview"]  # an outline is for a launch, and runs no query


def make_plan(request: Request, purpose: Purpose = "run") -> Plan:
    """Reads the head of the input and writes nothing. TensorFlow is loaded only where the job's rows need it."""
    mistakes = Mistakes(request.problems)
    mistakes += check_settings(request.settings, purpose in ("run", "launch", "outline") and not mistakes)
    warnings = mistakes.attempt(lambda: check_beam_args(request)) or []
    now = datetime.datetime.now(datetime.UTC)
    placeholders = Placeholders(request.run.run_date or now.date(), f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}")
    plan = mistakes.attempt(lambda: _plan(request, placeholders, warnings, mistakes, purpose))
    raise_all(mistakes)
    assert plan is not None
    if plan.job_spec and purpose != "preview":
        # On Dataflow a failed check is the workers' to report, since its alert watches their log.
        dry_run(plan.job_spec, plan.settings, runs_checks=not under_launcher(request.beam_args))
    return plan


def _plan(
    request: Request, placeholders: Placeholders, warnings: list[str], mistakes: Mistakes, purpose: Purpose
) -> Plan | None:
    given, output = request.settings, request.settings.output
    scratch = request.run.scratch_dir and placeholders.path(request.run.scratch_dir, ("scratch_dir",))
    plan = Plan(given, placeholders.run_id, placeholders.date, scratch, warnings=warnings)
    if output.path and purpose != "preview":
        path = placeholders.path(output.path.rstrip("/") or "/", ("output", "path"))
        if mistakes.attempt(lambda: check_output(path, output.overwrite)) is False:
            return replace(plan, settings=given.model_copy(update={"output": output.model_copy(update={"path": path})}))
    lacks_fit = given.applies_a_fit and not (given.model if given.mode == "predict" else given.transform_fn)
    if bool(given.input.files) == bool(given.input.query) or lacks_fit:
        return None
    raise_all(list(check_histories(given)))
    if request.run.history_files and not given.applies_a_fit:
        raise TftflowError("a fit takes its events from its input. Give the earlier days there.", FLAG_KEY)
    planner = _Planner(request, placeholders, purpose, warnings, mistakes)
    opened = planner.open_input()
    recipe = planner.features(opened)
    settings = opened.settings.model_copy(update={"keep": recipe.keep}) if recipe else opened.settings
    job_spec = planner.job_spec(replace(opened, settings=settings), recipe)
    return replace(plan, settings=settings, job_spec=job_spec)


@dataclass(frozen=True)
class _Opened:
    """The input as its sample shows it, and the settings that hold for it."""

    settings: Settings
    source: Source
    derived: Derived
    absent: set[str]  # by right: in transform mode, the labels and what is made from them
    histories: list[HistoryPlan]
    saved_fit: SavedFit | None
    code: UserCode | None
    trace: Trace | None
    other_days: Sequence[OtherDays] = ()

    @functools.cached_property
    def row_numbers(self) -> list[str]:
        """The columns of them that the config does not name."""
        if self.settings.other_columns != "default":
            return []
        named = {*named_columns(self.settings, self.derived.lookups), *self.settings.drop}
        return [name for name in row_number_columns(self.source) if name not in named]

    @property
    def histories_of_the_input(self) -> list[str]:
        """Those with `files`, of which one is a file of the input too."""
        paths = {file.path for file in self.source.files}
        return [
            plan.history.name
            for plan in self.histories
            if plan.files and any(file.path in paths for file in plan.files.files)
        ]


@dataclass(frozen=True)
class _Planner:
    request: Request
    placeholders: Placeholders
    purpose: Purpose
    warnings: list[str]
    mistakes: Mistakes

    def open_input(self) -> _Opened:
        warnings, runs_queries = self.warnings, self.purpose != "outline"
        settings = expand_paths(self.request.settings, self.placeholders, warnings)
        saved_fit = find_saved_fit(settings.transform_fn) if settings.transform_fn else None
        saved_fit = find_export(settings, self.purpose == "run", warnings) if settings.model else saved_fit
        settings = inheriting(settings, saved_fit, warnings) if saved_fit else settings
        history_files = self.placeholders.patterns(self.request.run.history_files, warnings, FLAG_KEY)
        settings = with_history_files(settings, saved_fit, history_files, warnings) if saved_fit else settings
        code, lookups = None if saved_fit else self._code(settings), _lookups(settings, saved_fit, warnings)
        traced = None if self.purpose in ("launch", "outline") else code
        source, trace = inspect_source(settings, lookups, saved_fit, traced, self.mistakes, runs_queries)
        warnings += () if source.is_outline else source.warnings
        absent: set[str] = set()
        days_planner = OtherDaysPlanner(settings, lookups, saved_fit, source, runs_queries) if saved_fit else None
        if saved_fit:
            settings, lookups, absent = without_absent(settings, lookups, saved_fit, source, warnings)
        derived = plan_derived(settings, lookups, source.read_spec, functools.partial(_example, source), absent)
        if saved_fit:
            histories = list(replan_histories(settings, saved_fit, derived, runs_queries))
        else:
            histories = [plan_history(name, settings, source, derived, runs_queries) for name in settings.history]
        for one in (one for one in histories if one.files and not one.files.is_outline):
            warnings += [f"history {one.history.name!r}: {text}" for text in cast(Source, one.files).warnings]
        settings = _without_gone_columns(settings, derived.kinds, named_columns(settings, lookups), source, warnings)
        settings = _with_usable_cache(settings, source, warnings)
        other_days = list(days_planner.plan(histories, history_files, warnings)) if days_planner else []
        return _Opened(settings, source, derived, absent, histories, saved_fit, code, trace, other_days)

    def _code(self, settings: Settings) -> UserCode | None:
        if not settings.preprocessing.is_user_code:
            return None
        if self.purpose == "run":
            start_tensorflow(os.cpu_count() or 1)  # the trace starts TensorFlow, and then it is too late
        return self.mistakes.attempt(lambda: UserCode.find(settings.preprocessing, self.request.function))

    def features(self, opened: _Opened) -> Recipe | None:
        """None where user code or an earlier fit makes them."""
        settings, derived, fit = opened.settings, opened.derived, opened.saved_fit
        if fit or settings.preprocessing.is_user_code:
            check_lists(
                settings, StepParser(derived.kinds | dict.fromkeys(opened.absent, Kind("string")), self.mistakes)
            )
            self.mistakes.extend(kept_over_outputs(settings, fit) if fit else _derived_labels(settings, derived))
            return None
        self.mistakes.extend(check_computed_clocks(settings, opened.source, derived, opened.histories))
        self.mistakes.extend(check_lookups_of_the_input(settings, opened.source, derived))
        folder = storage.parent(self.request.document.path)
        parser = StepParser(derived.kinds, [], lambda path, key: anchor_path(self.placeholders.path(path, key), folder))
        known_at = [one.known_at for one in settings.history.values() if not one.files]  # which is after the row itself
        others = [settings.splits.column if settings.splits.names else None, settings.weight, *opened.row_numbers]
        times = {name for one in settings.history.values() for name in one.time}
        consumed = [*opened.source.read_spec.partitions, *filter(None, {*others, *set(known_at) - times})]
        histories = [one.history for one in opened.histories]
        sample, rereading = opened.source.sample, opened.histories_of_the_input
        recipe = self.mistakes.attempt(
            lambda: make_recipe(settings, derived, parser, consumed, histories, sample, rereading)
        )
        self.warnings.extend(recipe.warnings if recipe else ())
        return recipe

    def job_spec(self, opened: _Opened, recipe: Recipe | None) -> JobSpec:
        settings, source, fit, mistakes = opened.settings, opened.source, opened.saved_fit, self.mistakes
        checks = mistakes.attempt(lambda: Checks.plan(settings.checks, opened.derived, opened.absent)) or Checks()
        columns = {*opened.derived.kinds, *opened.absent, *source.read_spec.ignored, *_feature_names(recipe, fit)}
        tables = [*opened.derived.files, *(file for one in opened.histories if one.files for file in one.files.files)]
        tables += [file for days in opened.other_days for file in days.source.files]
        mistakes += check_drift(self.request.settings.drift, columns, fit)
        mistakes += [*check_overlap(settings, source, fit, tables), *check_beam_labels(self.request, source)]
        if recipe:
            note = "looks like row numbers, so it is no feature unless the config names it."
            source = replace(source, notes=(*source.notes, *(f"{name!r} {note}" for name in opened.row_numbers)))
            defaulted = {chain.name for chain in recipe.chains.values() if not (chain.key or chain.is_label)}
            self.warnings.extend(identifier_warnings(source, defaulted, self.request.settings.drop))
        viewed = recipe.histories if recipe else {one.history.name: one.history for one in opened.histories}
        histories = tuple(
            one.with_views(viewed[one.history.name]) for one in opened.histories if one.history.name in viewed
        )
        selection, derived = self._selection(opened, recipe, histories)
        strings = [name for name in settings.keep if name in derived.kinds and derived.kinds[name].type == "string"]
        shards = shard_spec(settings.output, selection.split_names, strings if source.format.is_text else ())
        if shards.output_format.holds_examples:
            numbers = plan_kept_numbers(settings, source, derived, fit, computes=self.purpose == "run")
            shards = replace(shards, text_columns=frozenset(numbers.decimal))
            selection = replace(selection, rounded=numbers.rounded if settings.mode != "analyze" else ())
        if self.purpose == "preview":
            mistakes += check_sampled_rows(source, selection)
        if recipe and not mistakes:
            mistakes += check_gaps(settings, recipe, source, selection, derived)
        selection, fitted_rows = self._fitted_rows(opened, recipe, selection)
        pins = tuple(map(storage.stat, {path for _, path in recipe.files})) if recipe else ()
        kept = self._kept_ids(settings, recipe or opened.trace)
        return JobSpec(
            source=source,
            selection=selection,
            shards=shards,
            derived=derived,
            recipe=recipe,
            code=opened.code,
            saved_fit=fit,
            pins=pins,
            trace=opened.trace,
            checks=checks,
            kept=kept,
            histories=histories,
            other_days=tuple(self._selected(days, opened, selection) for days in opened.other_days),
            drift=plan_drift(settings, fit),
            fitted_rows=fitted_rows,
        )

    def _selected(self, days: OtherDays, opened: _Opened, of_input: Selection) -> OtherDays:
        """With the rules by which a row of theirs is bad, which are the input's as far as they have its columns."""
        as_input = replace(opened, settings=days.settings, source=days.source, derived=days.derived)
        selection, derived = self._selection(as_input, None, opened.histories)
        rounded = tuple(name for name in of_input.rounded if name in derived.kinds)
        return replace(days, selection=replace(selection, rounded=rounded), derived=derived)

    def _selection(
        self, opened: _Opened, recipe: Recipe | None, histories: Sequence[HistoryPlan]
    ) -> tuple[Selection, Derived]:
        """With the columns of the filter's rules."""
        source, fit = opened.source, opened.saved_fit
        in_sql = self.mistakes.attempt(lambda: rules_as_sql(opened.settings, source, opened.derived))
        settings = in_sql or opened.settings.model_copy(update={"filter": ()})
        derived = opened.derived.with_conditions(cast(Iterable[str], settings.filter))
        chains = recipe.chains.values() if recipe else ()
        outputs = fit.outputs() if fit else {name for chain in chains for name in chain.outputs}
        weighting = self.mistakes.attempt(lambda: plan_weighting(settings, derived.kinds, outputs, recipe or fit))
        required = labels_without_fill(settings.label_columns, list(_steps_by_source(recipe, fit)))
        has_folds = any(step.has_folds for chain in chains for step in chain.steps)
        selection = plan_selection(settings, source, required, derived.visible.values(), has_folds)
        if fit and settings.mode == "predict":
            optional = plan_optional_labels(selection.required, settings, derived, fit, weighting or Weighting())
            selection = replace(selection, required=(), optional_labels=optional)
        for_others = [name for one in histories if one.history.is_own for name in one.matcher.row_columns]
        return replace(
            selection,
            tested=tuple(derived.raw_behind([*selection.conditions, *selection.dedup, *for_others])),
            weighting=weighting or Weighting(),
            windows={
                name: one.history.result_kind(view) for one in histories for name, view in one.history.results.items()
            },
        ), derived

    def _fitted_rows(
        self, opened: _Opened, recipe: Recipe | None, selection: Selection
    ) -> tuple[Selection, FittedRows | None]:
        """A fit records the rows of its target encodings, and a job that applies it looks for them."""
        settings, source, fit = opened.settings, opened.source, opened.saved_fit
        if recipe and selection.random_draws.folded and self.purpose == "run":
            record = record_of_fit(source, self.placeholders.run_id, settings.output.path)
            return recording_rows(selection, recipe, source), record
        # A model scores every row with the served values.
        if fit and fit.manifest and not fit.export and (inherited := recorded_rows(fit.folder, fit.manifest)):
            return finding_rows(selection, inherited, settings, source), inherited
        return selection, None

    def _kept_ids(self, settings: Settings, fitting: Recipe | Trace | None) -> KeptIds:
        if not settings.keep_ids_from:
            return KeptIds()
        vocabularies = list(fitting.vocabularies.values()) if fitting else []
        owners = {slot.feature for slot in fitting.vocabularies} if isinstance(fitting, Recipe) else ()
        return find_kept_ids(settings.keep_ids_from, vocabularies, owners, self.warnings)


def _feature_names(recipe: Recipe | None, fit: SavedFit | None) -> list[str]:
    """The drift of a window, and that of gaps, is measured under a feature's name. An export may have dropped some."""
    if recipe:
        return [name for chain in recipe.chains.values() for name in chain.outputs]
    if not (fit and fit.manifest):
        return []
    return [*fit.manifest.features, *fit.manifest.config["drift"].get("columns", ())]


def _with_usable_cache(settings: Settings, source: Source, warnings: list[str]) -> Settings:
    if not settings.cache_dir or not (source.tables or settings.matching_columns):
        return settings
    why = "BigQuery's rows come in no files that stay the same"
    warnings.append(
        f"cache_dir is not used, since {why if source.tables else 'what a file gives depends on the others'}."
    )
    return settings.model_copy(update={"cache_dir": None})


def _lookups(settings: Settings, saved_fit: SavedFit | None, warnings: list[str]) -> dict[str, Lookup]:
    fitted = fitted_lookups(saved_fit.folder, saved_fit.manifest) if saved_fit and saved_fit.manifest else {}
    stored = saved_fit.manifest.lookups if saved_fit and saved_fit.manifest else {}
    new = {name: one for name, one in settings.lookups.items() if name not in stored or stored[name].partial}
    return fitted | {
        name: plan_lookup(name, one, needs_of_lookup(name, settings), warnings) for name, one in new.items()
    }


def _example(source: Source, name: str) -> object:
    values = source.sample[name].drop_null() if name in source.sample.schema.names else []
    return values[0].as_py() if len(values) else None


def _derived_labels(settings: Settings, derived: Derived) -> Iterator[TftflowError]:
    """The outputs of user code are told from its labels by the raw columns that they read."""
    for index, name in enumerate(settings.label_columns):
        if name in derived.columns:
            message = f"with user code a label is a raw column, and {name!r} is not. Name the column that it reads."
            yield TftflowError(message, ("label_columns", index))


def _without_gone_columns(
    settings: Settings, columns: Collection[str], named: set[str], source: Source, warnings: list[str]
) -> Settings:
    """A dropped column may be absent. A misspelt one is still refused, since the real one would become a feature."""
    others = set(columns) - {*settings.drop, *named}
    unread = {*source.read_spec.ignored, *keys_in(source.files)} - set(columns)
    gone = [name for name in settings.drop if name not in {*columns, *unread} and not is_misspelt(name, others)]
    warnings += [f"`drop` names {name!r}, which the input does not have." for name in gone]
    return settings.model_copy(update={"drop": tuple(name for name in settings.drop if name not in {*gone, *unread})})


def _steps_by_source(recipe: Recipe | None, saved_fit: SavedFit | None) -> Iterator[tuple[list[str], list[Step]]]:
    for chain in recipe.chains.values() if recipe else ():
        yield [name for place, name in enumerate(chain.sources) if place not in chain.features], list(chain.steps)
    for feature in saved_fit.manifest.features.values() if saved_fit and saved_fit.manifest else ():
        yield feature.columns, list(map(Step.from_entry, feature.steps))
