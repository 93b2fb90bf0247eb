"""From a request to a plan: everything that can be known, and refused, before a job starts."""

from __future__ import annotations

import datetime
import functools
import os
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

from tftflow import storage
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.tfxio import tensor_columns
from tftflow.config.paths import Placeholders, expand_paths
from tftflow.config.request import Request, anchor_path
from tftflow.config.settings import Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all
from tftflow.formats.shards import ShardSpec, shard_spec
from tftflow.input.column_plan import is_misspelt
from tftflow.input.rows import Selection, plan_selection
from tftflow.input.source import AllBut, Source, inspect_input
from tftflow.job.checks import (
    check_beam_args,
    check_beam_labels,
    check_overlap,
    check_settings,
)
from tftflow.job.inheriting import inheriting, inspect_like_fit, kept_over_outputs, without_absent
from tftflow.job.saved_fit import SavedFit, find_saved_fit
from tftflow.output.lookups import fitted_lookups
from tftflow.output.staging import Staging, check_output
from tftflow.recipe.building import check_lists, labels_without_fill, leak_warnings, make_recipe
from tftflow.recipe.derived import Derived, named_columns, plan_derived, reads_of
from tftflow.recipe.lookups import Lookup, plan_lookup
from tftflow.recipe.parsing import StepParser
from tftflow.recipe.recipe import Recipe
from tftflow.steps import Step
from tftflow.tensors import limit_threads
from tftflow.types import Kind
from tftflow.user_code.code import UserCode

if TYPE_CHECKING:
    from tftflow.engine.code.tracing import Trace

Result = TypeVar("Result")


@dataclass(frozen=True)
class JobSpec:
    """What a job reads and computes. It has one of a recipe, user code and an earlier fit."""

    source: Source
    selection: Selection
    shards: ShardSpec
    derived: Derived
    recipe: Recipe | None = None
    code: UserCode | None = None
    saved_fit: SavedFit | None = None
    pins: tuple[storage.FileInfo, ...] = ()  # the files that the recipe's steps read, as they were at launch
    trace: Trace | None = None  # of the user code, unless that was not to be loaded


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with placeholders expanded, and with what transform mode inherits
    run_id: str
    run_date: datetime.date
    scratch_dir: str | None
    job_spec: JobSpec | None = None  # None when --overwrite=skip found a finished output
    warnings: list[str] = field(default_factory=list)

    @property
    def staging(self) -> Staging:
        return Staging(self.settings.output.path, self.run_id)

    @property
    def files(self) -> list[tuple[ConfigKey, str]]:
        """What the job reads besides its input and a saved transform_fn."""
        named: list[tuple[ConfigKey, str | None]] = [
            (("input", "schema"), self.settings.input.schema_file),
            (("preprocessing", "module_file"), self.settings.preprocessing.module_file),
        ]
        if self.job_spec and self.job_spec.recipe:
            named += self.job_spec.recipe.files + self.job_spec.recipe.modules
        return [(key, path) for key, path in named if path]


class _Mistakes(list[TftflowError]):
    def attempt(self, step: Callable[[], Result]) -> Result | None:
        """The step's result; or None, with its mistake noted so that the others are found too."""
        try:
            return step()
        except TftflowError as error:
            self.append(error)
        except OSError as error:
            self.append(TftflowError(f"Cannot read {error.filename or 'a file'}: {error.strerror or error}."))
        return None


def make_plan(request: Request, load_user_code: bool = True, needs_output: bool = True) -> Plan:
    """Reads the head of the input and writes nothing. TensorFlow is loaded only to trace user code."""
    mistakes = _Mistakes(request.problems)
    mistakes += check_settings(request.settings, needs_output and not mistakes)
    warnings = mistakes.attempt(lambda: check_beam_args(request)) or []
    now = datetime.datetime.now(datetime.UTC)
    placeholders = Placeholders(request.run.run_date or now.date(), f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}")
    plan = mistakes.attempt(lambda: _plan(request, placeholders, warnings, mistakes, load_user_code))
    raise_all(mistakes)
    assert plan is not None
    return plan


def _plan(
    request: Request, placeholders: Placeholders, warnings: list[str], mistakes: _Mistakes, load_user_code: bool
) -> Plan | None:
    output = request.settings.output
    scratch = request.run.scratch_dir and placeholders.path(request.run.scratch_dir, ("scratch_dir",))
    plan = Plan(request.settings, placeholders.run_id, placeholders.date, scratch, warnings=warnings)
    if output.path:
        path = placeholders.path(output.path.rstrip("/") or "/", ("output", "path"))
        if mistakes.attempt(lambda: check_output(path, output.overwrite)) is False:
            return replace(
                plan, settings=request.settings.model_copy(update={"output": output.model_copy(update={"path": path})})
            )
    if not request.settings.input.files or (request.settings.mode == "transform" and not request.settings.transform_fn):
        return None
    settings = expand_paths(request.settings, placeholders, warnings)
    saved_fit = find_saved_fit(settings.transform_fn) if settings.transform_fn else None
    settings = inheriting(settings, saved_fit, warnings) if saved_fit else settings
    code = None
    if settings.preprocessing.is_user_code and not saved_fit:
        code = mistakes.attempt(lambda: UserCode.find(settings.preprocessing))
    lookups = _lookups(settings, saved_fit, warnings)
    source, trace = _inspect(settings, lookups, saved_fit, code if load_user_code else None, mistakes)
    warnings += source.warnings
    if saved_fit and settings.drift.max is not None and not saved_fit.has_statistics:
        message = (
            f"{saved_fit.folder} has no statistics of its fitted data. Name the run that fitted, with statistics on."
        )
        mistakes.append(TftflowError(message, ("drift", "max")))
    absent: set[str] = set()
    if saved_fit:
        settings, lookups, absent = without_absent(settings, lookups, saved_fit, source, warnings)
    derived = plan_derived(settings, lookups, source.read_spec.columns, functools.partial(_example, source))
    columns, named = derived.kinds, named_columns(settings, lookups)
    settings = _without_gone_columns(settings, columns, named, warnings)
    mistakes += [*check_overlap(settings, source, saved_fit, derived.files), *check_beam_labels(request, source)]

    recipe, outputs = None, saved_fit.outputs() if saved_fit else set()
    if saved_fit or settings.preprocessing.is_user_code:
        check_lists(settings, StepParser(columns | dict.fromkeys(absent, Kind("string")), mistakes))
        mistakes += kept_over_outputs(settings, saved_fit) if saved_fit else _derived_labels(settings, derived)
    else:
        folder = storage.parent(request.document.path)
        parser = StepParser(columns, [], lambda path, key: anchor_path(placeholders.path(path, key), folder))
        consumed = [settings.splits.column] if settings.splits.column and settings.splits.names else []
        if source.row_numbers and settings.other_columns == "default" and source.row_numbers not in named:
            consumed.append(source.row_numbers)
            note = f"{source.row_numbers!r} looks like row numbers, so it is no feature unless the config names it."
            source = replace(source, notes=(*source.notes, note))
        if recipe := mistakes.attempt(lambda: make_recipe(settings, derived, parser, consumed)):
            settings = settings.model_copy(update={"keep": recipe.keep})
            outputs = {name for chain in recipe.chains.values() for name in chain.outputs}
            warnings += leak_warnings(recipe, settings.label_columns)
    if settings.sample and settings.sample.weight in {*outputs, *settings.keep}:
        message = f"two outputs are named {settings.sample.weight!r}. Give the weight another name."
        mistakes.append(TftflowError(message, ("sample", "weight")))
    selection = _selection(settings, source, derived, recipe, saved_fit)
    strings = [name for name in settings.keep if name in columns and columns[name].type == "string"]
    shards = shard_spec(settings.output, selection.split_names, strings if source.format.is_text else ())
    pins = tuple(map(storage.stat, {path for _, path in recipe.files})) if recipe else ()
    job_spec = JobSpec(source, selection, shards, derived, recipe, code, saved_fit, pins, trace)
    return replace(plan, settings=settings, job_spec=job_spec)


def _lookups(settings: Settings, saved_fit: SavedFit | None, warnings: list[str]) -> dict[str, Lookup]:
    fitted = fitted_lookups(saved_fit.folder, saved_fit.manifest) if saved_fit and saved_fit.manifest else {}
    return fitted | {
        name: plan_lookup(name, one, warnings) for name, one in settings.lookups.items() if name not in fitted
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


def _selection(
    settings: Settings, source: Source, derived: Derived, recipe: Recipe | None, saved_fit: SavedFit | None
) -> Selection:
    required = labels_without_fill(settings.label_columns, list(_steps_by_source(recipe, saved_fit)))
    has_folds = any(step.has_folds for chain in recipe.chains.values() for step in chain.steps) if recipe else False
    selection = plan_selection(settings, source, required, derived.visible.values(), has_folds)
    return replace(selection, tested=tuple(derived.raw_behind(one.column for one in selection.conditions)))


def _without_gone_columns(
    settings: Settings, columns: Collection[str], named: set[str], warnings: list[str]
) -> Settings:
    """A dropped column may be absent. A misspelt one is still refused, since the real one would become a feature."""
    others = set(columns) - {*settings.drop, *named}
    gone = [name for name in settings.drop if name not in columns and not is_misspelt(name, others)]
    warnings += [f"`drop` names {name!r}, which the input does not have." for name in gone]
    return settings.model_copy(update={"drop": tuple(name for name in settings.drop if name not in gone)})


def _inspect(
    settings: Settings,
    lookups: dict[str, Lookup],
    saved_fit: SavedFit | None,
    code: UserCode | None,
    mistakes: _Mistakes,
) -> tuple[Source, Trace | None]:
    """A column that the job does not need may hold anything, and may come and go."""
    if saved_fit:
        return inspect_like_fit(settings, lookups, saved_fit), None
    named = named_columns(settings, lookups).union(*reads_of(settings, lookups).values())
    dropped = set(settings.drop) - named
    if not settings.preprocessing.is_user_code:
        unused = AllBut(named) if settings.other_columns == "drop" else dropped
        return inspect_input(settings.input, user_code=False, unused=unused), None
    trace = None

    def unread(read_spec: ReadSpec) -> set[str]:
        """Code that is not traced here is given the benefit of the doubt."""
        nonlocal trace
        trace = mistakes.attempt(lambda: _traced(code, read_spec, settings, lookups)) if code else None
        made_of = tensor_columns(read_spec)
        read = (column for tensor in trace.outline.inputs for column in made_of[tensor]) if trace else ()
        return set(read_spec.names) - {*named, *read}

    def takes(read_spec: ReadSpec) -> bool:
        return not code or bool(_Mistakes().attempt(lambda: _traced(code, read_spec, settings, lookups)))

    source = inspect_input(settings.input, user_code=True, unused=dropped, unread_by_code=unread, code_takes=takes)
    if trace:
        from tftflow.engine.code.probing import check_batches

        trace.function.read_spec = source.read_spec  # which by now knows what is unused
        mistakes.attempt(lambda: check_batches(trace, source.sample))
    return source, trace


def _traced(code: UserCode, read_spec: ReadSpec, settings: Settings, lookups: dict[str, Lookup]) -> Trace:
    from tftflow.engine.code.function import PreprocessingFn
    from tftflow.engine.code.tracing import Trace

    limit_threads(os.cpu_count() or 1)  # the trace starts TensorFlow, and then it is too late
    return Trace(PreprocessingFn(code, read_spec, settings.keep, plan_derived(settings, lookups, read_spec.columns)))


def _steps_by_source(recipe: Recipe | None, saved_fit: SavedFit | None) -> Iterator[tuple[list[str], list[Step]]]:
    for chain in recipe.chains.values() if recipe else ():
        yield [name for place, name in enumerate(chain.sources) if place not in chain.features], list(chain.steps)
    for feature in saved_fit.manifest.features.values() if saved_fit and saved_fit.manifest else ():
        yield feature.columns, list(map(Step.from_entry, feature.steps))
