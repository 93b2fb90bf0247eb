"""Placeholders in paths, fixed once at launch."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass

from tftflow.config.settings import BIGQUERY, Settings
from tftflow.errors import ConfigKey, TftflowError, explained, listed
from tftflow.system import globs, storage

_DAY = r"date(?:-(\d{1,5}))?"
_ONE_DAY = re.compile(rf"\{{{_DAY}\}}")
_DAY_RANGE = re.compile(rf"\{{{_DAY}\.\.{_DAY}\}}")
_LEFT_OVER = re.compile(r"\{(date|run_?id|latest)[^{}/]*\}", re.IGNORECASE)
_LATEST = "{latest}"
_MOST_DAYS = 3660
_INPUT = ("input", "files")


@dataclass(frozen=True)
class Placeholders:
    date: datetime.date
    run_id: str

    def path(self, path: str, key: ConfigKey) -> str:
        path = _ONE_DAY.sub(lambda found: self._day(int(found[1] or 0)), path).replace("{run_id}", self.run_id)
        if unknown := _LEFT_OVER.search(path):
            raise TftflowError(
                f"{unknown[0]} in {path} is no placeholder here. Any path takes {{date}}, {{date-N}} and {{run_id}}; "
                "an input also one range, as {date-7..date-1}; and transform_fn, model and keep_ids_from one {latest}.",
                key,
            )
        return path

    def earlier_output(self, path: str, key: ConfigKey) -> str | None:
        """A path that may hold {latest}; None when no folder there has a finished result."""
        if path.count(_LATEST) != 1:
            return self.path(path, key)
        before, after = (self.path(part, key) for part in path.rstrip("/").split(_LATEST))
        ending, slash, below = after.partition("/")
        with explained(path):
            matches = [folder for folder in globs.folders_starting(before) if folder[len(before) :].endswith(ending)]
            newest_first = (folder + slash + below for folder in sorted(matches, key=_natural_order, reverse=True))
            return next((folder for folder in newest_first if storage.exists(storage.join(folder, "_SUCCESS"))), None)

    def patterns(self, patterns: tuple[str, ...], warnings: list[str], key: ConfigKey = _INPUT) -> tuple[str, ...]:
        return tuple(path for pattern in patterns for path in self._pattern(pattern, warnings, key))

    def _day(self, days_back: int) -> str:
        return (self.date - datetime.timedelta(days_back)).isoformat()

    def _pattern(self, pattern: str, warnings: list[str], key: ConfigKey) -> list[str]:
        span = _DAY_RANGE.search(pattern)
        if not span:
            return [self.path(pattern, key)]
        last, first = sorted(int(days or 0) for days in span.groups())
        if first - last >= _MOST_DAYS:
            raise TftflowError(
                f"{span[0]} has {first - last + 1:,} days, and the limit is {_MOST_DAYS:,}, since each is listed "
                "apart. Use a glob, such as 20*.",
                key,
            )
        days = [self._day(back) for back in range(first, last - 1, -1)]
        paths = {day: self.path(pattern.replace(span[0], day), key) for day in days}
        empty = [day for day in days if not _holds_files(paths[day])]
        if empty == days:
            raise TftflowError(f"No file matches {pattern} from {days[0]} to {days[-1]}. Check --run_date.", key)
        if empty:
            warnings.append(f"No input for {listed(empty)} in {pattern}; the other days are read.")
        return [paths[day] for day in days if day not in empty]


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key in which runs of digits count by their value, so that version 10 comes after version 9."""
    pieces = re.split("([0-9]+)", name)  # The runs of digits are at the odd places.
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def _holds_files(path: str) -> bool:
    if path.startswith(BIGQUERY):
        return True  # or else BigQuery says that it lacks the table
    with explained(path):
        return bool(globs.match(path) or globs.match(storage.join(path, "**")) or storage.exists(path))


def _fits(settings: Settings, placeholders: Placeholders, warnings: list[str]) -> dict[str, str | None]:
    """The earlier outputs that the job builds on. One that applies a fit keeps no ids and caches nothing."""
    for key, advice in (("transform_fn", "Run the fitting job first"), ("model", "Export a model first")):
        if path := getattr(settings, key):
            if not (found := placeholders.earlier_output(path, (key,))):
                raise TftflowError(f"No folder that matches {path} has a _SUCCESS file. {advice}.", (key,))
            return {key: found, "keep_ids_from": None, "cache_dir": None}
    earlier = settings.keep_ids_from and placeholders.earlier_output(settings.keep_ids_from, ("keep_ids_from",))
    if settings.keep_ids_from and not earlier:
        warnings.append(f"No folder that matches {settings.keep_ids_from} has a result yet, so the ids start afresh.")
    cache_dir = settings.cache_dir and placeholders.path(settings.cache_dir, ("cache_dir",))
    return {"keep_ids_from": earlier, "cache_dir": cache_dir}


def expand_paths(settings: Settings, placeholders: Placeholders, warnings: list[str]) -> Settings:
    def one(path: str | None, *key: str) -> str | None:
        return path and placeholders.path(path, key)

    given = settings.input.files
    files = (
        {split: placeholders.patterns(patterns, warnings) for split, patterns in given.items()}
        if isinstance(given, dict)
        else placeholders.patterns(given, warnings)
    )
    schema_file = one(settings.input.schema_file, "input", "schema")
    query = one(settings.input.query, "input", "query")
    bigquery = settings.input.bigquery
    bigquery = bigquery.model_copy(update={"where": one(bigquery.where, "input", "bigquery", "where")})
    inputs = {"files": files, "schema_file": schema_file, "query": query, "bigquery": bigquery}
    module_file = one(settings.preprocessing.module_file, "preprocessing", "module_file")
    tables = {
        section: {
            name: table.model_copy(update={"files": placeholders.patterns(table.files, warnings, (section, name))})
            for name, table in getattr(settings, section).items()
        }
        for section in ("lookups", "history")
    }
    return settings.model_copy(
        update={
            **tables,
            "input": settings.input.model_copy(update=inputs),
            "preprocessing": settings.preprocessing.model_copy(update={"module_file": module_file}),
            **_fits(settings, placeholders, warnings),
            "output": settings.output.model_copy(
                update={"path": one(settings.output.path.rstrip("/"), "output", "path")}
            ),
        }
    )
