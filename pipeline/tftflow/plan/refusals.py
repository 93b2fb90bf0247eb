"""Finds the mistakes that no single setting shows."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator

from tftflow.columns.inference.read_plan import is_misspelt
from tftflow.columns.read_spec import InputFile
from tftflow.config.flags import FLAGS
from tftflow.config.request import Request, under_launcher, unknown_beam_args
from tftflow.config.settings import DriftSettings, Settings
from tftflow.errors import ConfigKey, TftflowError, listed, raise_all, suggest
from tftflow.features.recipe.derived import Derived
from tftflow.features.recipe.lineage import ColumnNode
from tftflow.features.recipe.outcomes import Outcomes
from tftflow.input.selection import Selection
from tftflow.input.source import Source
from tftflow.plan.saved_fit import SavedFit
from tftflow.system import storage


def check_settings(settings: Settings, *, needs_output: bool) -> Iterator[TftflowError]:
    """Yields the mistakes that show without opening any file."""
    yield from _check_input(settings)
    if needs_output and not settings.output.path:
        yield TftflowError("There is no output. Give --output=FOLDER, or output.path in the config.")
    yield from _check_mode(settings)
    if not settings.applies_a_fit:
        yield from _check_user_code(settings)
    elif (key := _limit_key(settings.drift)) and not settings.output.statistics:
        yield TftflowError("drift is measured on statistics, which are off. Turn them on.", key)


def _check_input(settings: Settings) -> Iterator[TftflowError]:
    if not (settings.input.files or settings.input.query):
        yield TftflowError("There is no input. Give --input=FILE, or input.files in the config.")
    if settings.input.files and settings.input.query:
        yield TftflowError("a job reads either files or a query. Remove one.", ("input", "query"))
    if settings.input.bigquery.where and (settings.input.query or not settings.input.is_bigquery):
        message = "`where` is for bq:// tables and views. Put the condition in the query, or for files in `filter`."
        yield TftflowError(message, ("input", "bigquery", "where"))


def _check_mode(settings: Settings) -> Iterator[TftflowError]:
    if settings.mode == "transform" and not settings.transform_fn:
        yield TftflowError("transform mode needs a fit to apply. Give --transform_fn=EARLIER_OUTPUT.", ("mode",))
    if settings.mode == "predict" and not settings.model:
        yield TftflowError("predict mode needs a model. Give --model=EXPORT.", ("mode",))
    if settings.model and settings.transform_fn:
        yield TftflowError("an export holds its own fit. Remove transform_fn or model.", ("model",))
    elif settings.model and settings.mode != "predict":
        yield TftflowError(f"{settings.mode} mode takes no model. Remove one.", ("mode",))
    elif not settings.applies_a_fit and settings.transform_fn:
        yield TftflowError(f"{settings.mode} fits anew, but transform_fn gives a fit. Remove one.", ("mode",))


def _check_user_code(settings: Settings) -> Iterator[TftflowError]:
    if settings.preprocessing.is_user_code:
        for section in ("features", "defaults", "other_columns"):
            if getattr(settings, section) not in ({}, "default"):
                yield TftflowError(f"`{section}` and user code exclude each other. Remove one.", (section,))
    elif settings.preprocessing.custom_config:
        yield TftflowError(
            "custom_config is for user code. Give --module_file too.", ("preprocessing", "custom_config")
        )


def _limit_key(drift: DriftSettings) -> ConfigKey:
    """Returns the config key of a limit that the user has set, or an empty key if there is none."""
    if drift.max is not None:
        return ("drift", "max")
    return ("drift", "columns") if set(drift.columns.values()) - {"ignore"} else ()


def check_drift(drift: DriftSettings, columns: Collection[str], saved_fit: SavedFit | None) -> Iterator[TftflowError]:
    """Refuses limits that could never apply. ``columns`` are all the names that drift can be measured under."""
    if saved_fit and (key := _limit_key(drift)) and not saved_fit.has_statistics:
        advice = "Name the run that fitted, with statistics on."
        yield TftflowError(f"{saved_fit.folder} has no statistics of its fitted data. {advice}", key)
    for name, limit in drift.columns.items():
        if name not in columns and (limit != "ignore" or is_misspelt(name, set(columns) - set(drift.columns))):
            message = f"drift.columns names {name!r}, which is no column. {suggest(name, columns)}"
            yield TftflowError(message, ("drift", "columns", name))


def check_beam_args(request: Request) -> list[str]:
    """Refuses flags that Beam does not know either. Returns warnings."""
    if not request.beam_args:
        return []
    unknown, beam_flags = unknown_beam_args(request.beam_args)
    errors = []
    for arg in unknown:
        name = arg.partition("=")[0]
        if name.startswith("-"):
            errors.append(TftflowError(f"Unknown flag {name}. {_flag_hint(name, beam_flags)}"))
        elif not errors:  # After an unknown flag, this may well be its value.
            errors.append(TftflowError(f"{arg!r} belongs to no flag. Write --flag=value, and put a glob in quotes."))
    if under_launcher(request.beam_args):  # The service adds options of its own, and may add more one day.
        return [f"{error.message} It is ignored." for error in errors]
    raise_all(errors)
    return []


def _flag_hint(name: str, beam_flags: Iterable[str]) -> str:
    our_flags = [f"--{flag.name}" for flag in FLAGS]
    if completions := [flag for flag in our_flags if flag.startswith(name)]:
        return f"Did you mean {completions[0]!r}?"
    return suggest(name, [*our_flags, *beam_flags], most=len(our_flags))


def check_beam_labels(request: Request, source: Source) -> Iterator[TftflowError]:
    """Refuses Beam's --labels with the name of a column, which was surely meant as --label_columns."""
    args = []
    for arg in request.beam_args:
        args += arg.split("=", 1) if arg.startswith("-") else [arg]
    for flag, value in itertools.pairwise(args):
        if flag not in ("-l", "--label", "--labels"):
            continue
        if any(name.strip() in source.read_spec.names for name in value.split(",")):
            yield TftflowError(
                f"{flag} is Beam's, for tagging a job, but {value!r} names a column. Use --label_columns."
            )


def check_overlap(
    settings: Settings, source: Source, saved_fit: SavedFit | None, other_files: Iterable[InputFile]
) -> Iterator[TftflowError]:
    """Refuses an output whose replacement would destroy what the job was made from, or its cache."""
    if not settings.output.path:
        return
    output = settings.output.path + "/"
    paths = [file.path for file in (*source.files, *other_files)]
    if saved_fit:
        paths.append(storage.join(saved_fit.folder, ""))
    if inside := [path for path in paths if path.startswith(output)]:
        yield TftflowError(f"the job reads {inside[0]}, which is in its output. Choose another.", ("output", "path"))
    if settings.cache_dir and storage.join(settings.cache_dir, "").startswith(output):
        yield TftflowError("the cache is in the output, but must outlive it. Choose another folder.", ("cache_dir",))


def check_lookups_of_the_input(settings: Settings, source: Source, derived: Derived) -> Iterator[TftflowError]:
    """Refuses a lookup in which a row would find itself, and get its own outcome under a name that no guard knows."""
    paths = {file.path for file in source.files}
    outcomes = Outcomes.of(derived.lineage, settings)
    for name, lookup in derived.lookups.items():
        finds_itself = all(ours == theirs for ours, theirs in lookup.on.items())
        late = [column for column in lookup.columns if outcomes.route([ColumnNode(column)])]
        if late and finds_itself and any(file.path in paths for file in lookup.files):
            yield TftflowError(
                f"the lookup {name!r} reads a file of the input, so each row would get its own {listed(late)}, which "
                "is not known when a prediction is made. Leave that out of its `columns`.",
                ("lookups", name),
            )


def check_sampled_rows(source: Source, selection: Selection) -> Iterator[TftflowError]:
    """Refuses a preview that has no good row to show. As long as it has one, it passes over the bad rows."""
    sample = source.sample
    if not len(sample):
        yield TftflowError(" ".join(["Every sampled row is bad.", *source.bad_rows[:3]]), ("input", "files"))
        return
    for name in selection.required:
        if name in sample.schema.names and sample[name].null_count == len(sample):
            message = f"Every sampled row is bad, since the label {name!r} is missing in all. Check that column."
            yield TftflowError(message, ("label_columns",))
