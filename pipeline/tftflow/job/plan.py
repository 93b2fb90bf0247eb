"""From a request to a plan: everything that can be known, and refused, before a job starts."""

from __future__ import annotations

import datetime
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tftflow import storage
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema import raw_schema, read_schema, schema_columns
from tftflow.columns.tfxio import tensor_columns
from tftflow.config.paths import Placeholders, expand_paths
from tftflow.config.request import Request, anchor_path
from tftflow.config.settings import Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all
from tftflow.formats.shards import ShardSpec, shard_spec
from tftflow.input.column_plan import is_misspelt
from tftflow.input.rows import Selection, plan_selection
from tftflow.input.source import Source, inspect_input
from tftflow.job.checks import (
    check_beam_args,
    check_beam_labels,
    check_overlap,
    check_settings,
)
from tftflow.job.saved_fit import SavedFit, find_saved_fit
from tftflow.output.layout import TRANSFORMED_METADATA
from tftflow.output.staging import Staging, check_output
from tftflow.recipe.building import check_lists, labels_without_fill, make_recipe
from tftflow.recipe.parsing import StepParser
from tftflow.recipe.recipe import Recipe
from tftflow.steps import Step
from tftflow.types import Kind
from tftflow.user_code.code import UserCode

Result = TypeVar("Result")


@dataclass(frozen=True)
class JobSpec:
    """What a job reads and computes. It has one of a recipe, user code and an earlier fit."""

    source: Source
    selection: Selection
    shards: ShardSpec
    recipe: Recipe | None = None
    code: UserCode | None = None
    saved_fit: SavedFit | None = None
    pins: tuple[storage.FileInfo, ...] = ()  # the files that the recipe's steps read, as they were at launch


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
            named += self.job_spec.recipe.files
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
    settings = _inheriting(settings, saved_fit) if saved_fit else settings
    code = None
    if settings.preprocessing.is_user_code and not saved_fit:
        code = mistakes.attempt(lambda: UserCode.find(settings.preprocessing))
    source = _inspect(settings, saved_fit, code if load_user_code else None, mistakes)
    settings = _without_gone_columns(settings, source, warnings)
    mistakes += [*check_overlap(settings, source, saved_fit), *check_beam_labels(request, source)]
    warnings += source.warnings
    if saved_fit and settings.drift.max is not None and not saved_fit.has_statistics:
        message = (
            f"{saved_fit.folder} has no statistics of its fitted data. Name the run that fitted, with statistics on."
        )
        mistakes.append(TftflowError(message, ("drift", "max")))

    columns = {column.name: Kind(column.type, column.shape) for column in source.read_spec.columns}
    recipe = None
    if saved_fit or settings.preprocessing.is_user_code:
        absent = _absent_labels(settings, saved_fit, source) if saved_fit else {}
        settings = _without_labels(settings, absent, warnings)
        check_lists(settings, StepParser(columns | absent, mistakes))
        mistakes += _kept_over_outputs(settings, saved_fit) if saved_fit else ()
    else:
        folder = storage.parent(request.document.path)
        parser = StepParser(columns, [], lambda path, key: anchor_path(placeholders.path(path, key), folder))
        consumed = [settings.splits.column] if settings.splits.column and settings.splits.names else []
        if source.row_numbers and settings.other_columns == "default" and source.row_numbers not in _named(settings):
            consumed.append(source.row_numbers)
            note = f"{source.row_numbers!r} looks like row numbers, so it is no feature unless the config names it."
            source = replace(source, notes=(*source.notes, note))
        if recipe := mistakes.attempt(lambda: make_recipe(settings, parser, consumed)):
            settings = settings.model_copy(update={"keep": recipe.keep})
    required = labels_without_fill(settings.label_columns, list(_steps_by_source(recipe, saved_fit)))
    selection = plan_selection(settings, source, [name for name in required if name in columns])
    strings = [name for name in settings.keep if name in columns and columns[name].type == "string"]
    shards = shard_spec(settings.output, selection.split_names, strings if source.format.is_text else ())
    pins = tuple(map(storage.stat, {path for _, path in recipe.files})) if recipe else ()
    return replace(plan, settings=settings, job_spec=JobSpec(source, selection, shards, recipe, code, saved_fit, pins))


def _inheriting(settings: Settings, saved_fit: SavedFit) -> Settings:
    inherited = {"label_columns": settings.label_columns or saved_fit.labels, "keep": settings.keep or saved_fit.keep}
    return settings.model_copy(update={**inherited, "drop": (), "features": {}, "defaults": {}})


def _absent_labels(settings: Settings, saved_fit: SavedFit, source: Source) -> dict[str, Kind]:
    """Labels that the fit had and this input lacks."""
    fitted = saved_fit.read_spec.columns if saved_fit.read_spec else schema_columns(raw_schema(source.read_spec))
    absent = set(settings.label_columns) - set(source.read_spec.names)
    return {column.name: Kind(column.type, column.shape) for column in fitted if column.name in absent}


def _without_labels(settings: Settings, absent: Collection[str], warnings: list[str]) -> Settings:
    for name in dict.fromkeys(rule.column for rule in settings.filter if rule.column in absent):
        warnings.append(f"The filter on the label {name!r} is skipped, since the input has no values of it.")
    kept = tuple(name for name in settings.keep if name not in absent)
    rules = tuple(rule for rule in settings.filter if rule.column not in absent)
    return settings.model_copy(update={"keep": kept, "filter": rules})


def _without_gone_columns(settings: Settings, source: Source, warnings: list[str]) -> Settings:
    """A dropped column may be absent. A misspelt one is still refused, since the real one would become a feature."""
    others = set(source.read_spec.names) - {*settings.drop, *_named(settings)}
    gone = [name for name in settings.drop if name not in source.read_spec.names and not is_misspelt(name, others)]
    warnings += [f"`drop` names {name!r}, which the input does not have." for name in gone]
    return settings.model_copy(update={"drop": tuple(name for name in settings.drop if name not in gone)})


def _kept_over_outputs(settings: Settings, saved_fit: SavedFit) -> Iterator[TftflowError]:
    if saved_fit.manifest:
        outputs = {name for name, feature in saved_fit.manifest.features.items() if feature.role != "keep"}
    else:
        schema = read_schema(storage.join(saved_fit.folder, TRANSFORMED_METADATA))
        outputs = {feature.name.partition("$")[0] for feature in schema.feature}
    for index, name in enumerate(settings.keep):
        if name in outputs:
            yield TftflowError(
                f"two outputs are named {name!r}: the kept column, and a feature of {saved_fit.folder}. "
                "Take it out of `keep`, or fit again with another name for the feature.",
                ("keep", index),
            )


@dataclass(frozen=True)
class _AllBut:
    names: Collection[str]

    def __contains__(self, name: object) -> bool:
        return name not in self.names


def _inspect(settings: Settings, saved_fit: SavedFit | None, code: UserCode | None, mistakes: _Mistakes) -> Source:
    """A column that the job does not need may hold anything, and may come and go."""
    named = _named(settings)
    dropped = set(settings.drop) - named
    if saved_fit is None and not settings.preprocessing.is_user_code:
        unused = _AllBut(named) if settings.other_columns == "drop" else dropped
        return inspect_input(settings.input, user_code=False, unused=unused)
    if saved_fit is None:

        def unread(read_spec: ReadSpec) -> set[str]:
            """Code that is not traced here is given the benefit of the doubt."""
            read = (code and mistakes.attempt(lambda: _columns_read(code, read_spec, settings.keep))) or ()
            return set(read_spec.names) - {*named, *read}

        return inspect_input(settings.input, user_code=True, unused=dropped, unread_by_code=unread)
    if saved_fit.manifest is None or saved_fit.read_spec is None:
        given = settings.input.model_copy(update={"schema_file": settings.input.schema_file or saved_fit.schema_file()})
        return inspect_input(given, user_code=True, optional=settings.label_columns)
    needed = {*saved_fit.manifest.input_names, *named}
    optional = [name for name in saved_fit.read_spec.names if name not in needed or name in settings.label_columns]
    return inspect_input(
        settings.input, user_code=False, inherited=saved_fit.read_spec, optional=optional, unused=_AllBut(needed)
    )


def _columns_read(code: UserCode, read_spec: ReadSpec, keep: Collection[str]) -> set[str]:
    from tftflow.pipeline.fit_user_code import trace

    made_of = tensor_columns(read_spec)
    return {column for tensor in trace(code, read_spec, keep) for column in made_of[tensor]}


def _named(settings: Settings) -> set[str]:
    """Every word that could name a column which the job reads."""

    def words(value: Any) -> Iterator[str]:
        if isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                yield from words(item)
        else:
            yield str(value)

    own = [name for name, entry in settings.features.items() if not (isinstance(entry, dict) and entry.get("from"))]
    tested = [rule.column for rule in settings.filter]
    lists = [own, tested, settings.keep, settings.label_columns, settings.splits.by, [settings.splits.column]]
    return set(words([*lists, settings.features, settings.defaults]))


def _steps_by_source(recipe: Recipe | None, saved_fit: SavedFit | None) -> Iterator[tuple[list[str], list[Step]]]:
    for chain in recipe.chains.values() if recipe else ():
        yield list(chain.sources), list(chain.steps)
    for feature in saved_fit.manifest.features.values() if saved_fit and saved_fit.manifest else ():
        yield feature.sources, list(map(Step.from_entry, feature.steps))
