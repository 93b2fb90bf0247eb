"""Which rows are kept, and which split each goes to."""

from __future__ import annotations

import datetime
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.casting import value_of
from tftflow.columns.inference.precision import lose_digits
from tftflow.columns.kinds import Column, Kind
from tftflow.columns.parsed import Fault, shown
from tftflow.columns.read_spec import PLAIN, ReadSpec
from tftflow.columns.shaping import first_values
from tftflow.config.settings import DEFAULT_SPLIT, Settings, SplitSettings
from tftflow.errors import ConfigKey, TftflowError, listed, raise_all, suggest
from tftflow.input.cross_row import LATE_SPLIT, REPEATS
from tftflow.input.fitted_sample import RepeatFinder, RowHasher
from tftflow.input.keys import plain_key
from tftflow.input.optional_labels import OptionalLabels
from tftflow.input.randomness import RandomDraws, common_folder, condition_column
from tftflow.input.row_hash import hash_rows
from tftflow.input.source import Source
from tftflow.input.weights import Weighting

Value = int | float | bytes

_UNPLACED = "it is missing, and decides the split"
_KEEP_DIGITS = "make the column a double in input.types, CAST it AS STRING if it is computed, or write Parquet"


class LastRows(NamedTuple):
    key: tuple[str, ...]
    time: str
    counts: tuple[int, ...]  # for each split but the first


@dataclass(frozen=True)
class Selection:
    split_names: tuple[str, ...] = (DEFAULT_SPLIT,)
    analyze: tuple[str, ...] = (DEFAULT_SPLIT,)
    consumed: tuple[str, ...] = ()  # a column that only names the split
    required: tuple[str, ...] = ()  # a row that passes the filter without one of these is bad
    optional_labels: OptionalLabels = field(default_factory=OptionalLabels)  # in their place, for rows to score
    conditions: tuple[str, ...] = ()  # the hidden columns that must be true
    hashed: tuple[str, ...] = ()  # for ratios: the columns to hash
    column: str | None = None  # for names and times: the column to look at
    marks: tuple[Value, ...] = ()  # each split's name as a value, or where each but the last ends
    tested: tuple[str, ...] = ()  # the raw columns behind those
    random_draws: RandomDraws = field(default_factory=RandomDraws)
    weighting: Weighting = field(default_factory=Weighting)
    dedup: tuple[str, ...] = ()
    last: LastRows | None = None
    windows: dict[str, Kind] = field(default_factory=dict)  # the hidden columns that hold them
    rounded: tuple[str, ...] = ()  # kept as float32: a row whose digits that would lose is bad
    stored_fold_count: int = 0  # a fit stores each row's fold as its remainder by this; 0 stores none
    row_hashers: tuple[RowHasher, ...] = ()  # a fit with folds takes a sample of its rows with each
    repeat_finder: RepeatFinder | None = None  # a job that applies such a fit compares its rows with one

    @property
    def columns(self) -> set[str]:
        """All that it looks at."""
        where = self.random_draws.sample.where if self.random_draws.sample else None
        single = [self.column, where and condition_column(where), *self.conditions]
        single += [
            self.weighting.column,
            self.weighting.label,
            *((*self.last.key, self.last.time) if self.last else ()),
        ]
        return {*self.required, *self.optional_labels.columns, *self.hashed, *self.rounded, *filter(None, single)}

    @property
    def cross_row_types(self) -> dict[str, pa.DataType]:
        """Of the columns that other rows decide."""
        types = {REPEATS: pa.bool_()} if self.dedup else {}
        types |= {LATE_SPLIT: pa.int64()} if self.last else {}
        return types | {name: kind.arrow_type for name, kind in self.windows.items()}

    def passes(self, batch: pa.RecordBatch) -> np.ndarray:
        kept = np.ones(batch.num_rows, bool)
        for name in self.conditions:
            kept &= buffers.numbers(batch[name].fill_null(0)) == 1
        return kept

    def assign(self, batch: pa.RecordBatch, ready: str | None, rows: np.ndarray) -> tuple[np.ndarray, list[Fault]]:
        """Each row's place in ``split_names``, and a fault for each of the flagged ``rows`` that has none."""
        if self.hashed:
            shares = (hash_rows(batch, self.hashed, self.random_draws.whole) >> np.uint64(11)) / 2.0**53
            return np.searchsorted(np.array(self.marks), shares, side="right"), []
        if self.last:
            known = LATE_SPLIT in batch.schema.names
            gaps = ((name, plain_key(batch[name]).is_null()) for name in (*self.last.key, self.last.time))
            faults = [
                Fault(int(row), name, _UNPLACED)
                for name, gap in gaps
                for row in np.flatnonzero(rows & buffers.flags(gap))
            ]
            return buffers.numbers(batch[LATE_SPLIT]) if known else np.zeros(len(batch), int), faults
        if self.column is None:
            return np.full(batch.num_rows, self.split_names.index(ready) if ready else 0), []
        array = first_values(batch.column(self.column))
        if self.consumed:
            places = _positions(array, self.marks)
        else:
            values = buffers.numbers(array)
            places = np.searchsorted(np.array(self.marks, values.dtype), values, side="right")
            places[buffers.flags(array.is_null())] = -1
        return places, [self._fault(row, array[row].as_py()) for row in np.flatnonzero(rows & (places < 0)).tolist()]

    def rounding_faults(self, batch: pa.RecordBatch) -> list[Fault]:
        faults = []
        for name in self.rounded:
            levels, values = buffers.unnest(batch[name])
            places = np.flatnonzero(lose_digits(buffers.numbers(values)))
            faults += [
                Fault(row, name, f"{value} would lose digits as the float that an Example keeps; {_KEEP_DIGITS}")
                for row, value in zip(buffers.rows_of(places, levels), values.take(places).to_pylist(), strict=True)
            ]
        return faults

    def _fault(self, row: int, value: Value | None) -> Fault:
        reason = _UNPLACED
        if value is not None:
            reason = f"{shown(value)} is none of the splits {listed(self.split_names)}"
        return Fault(row, self.column or "", reason)


def _positions(array: pa.Array, values: Sequence[Value]) -> np.ndarray:
    if pa.types.is_floating(array.type):
        array = pc.add(array, pa.scalar(0, array.type))  # -0 is 0
    return np.asarray(pc.index_in(array, pa.array(values, array.type)).fill_null(-1).to_numpy())


def plan_selection(
    settings: Settings, source: Source, required: Sequence[str], derived: Iterable[Column] = (), has_folds: bool = False
) -> Selection:
    """Check the splits and the sample against the input's columns and those ``derived`` from them."""
    errors: list[TftflowError] = []
    raw = source.read_spec
    source = replace(source, read_spec=replace(raw, columns=(*raw.columns, *derived)))

    def attempt(plan: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return plan(*arguments)
        except TftflowError as error:
            errors.append(error)
            return None

    conditions = [condition_column(text) for text in settings.filter if isinstance(text, str)]
    own = [name for name in raw.names if name not in raw.partitions]
    split = attempt(_split, settings.splits, source, own)
    analyze = split and not settings.applies_a_fit and attempt(_analyzed, settings.splits, split.split_names)
    if split and settings.sample:
        attempt(_check_splits, settings.sample.splits, split.split_names, ("sample", "splits"))
    for index, name in enumerate(settings.dedup):
        attempt(named_column, name, source, ("dedup", index))
    raise_all(errors)
    random_draws = RandomDraws(
        common_folder(source.files),
        (analyze or ()) if has_folds else (),
        _fold_keys(settings.splits),
        settings.output.shuffle,
        settings.sample,
        tuple(column.name for column in source.read_spec.columns if column.type == "timestamp"),
    )
    present = set(source.read_spec.names)
    needed = tuple(name for name in required if name in present)
    found = {"required": needed, "conditions": tuple(conditions), "random_draws": random_draws, "dedup": settings.dedup}
    return replace(split, analyze=analyze or (), **found)


def _fold_keys(splits: SplitSettings) -> tuple[str, ...]:
    """The columns whose rows share a fold, so that a fitted row is as new to the other folds as a held-out one.

    Only `ratios` with `by` holds whole keys out. With `last`, held-out rows have the keys of fitted ones.
    """
    return splits.by if splits.ratios else ()


def named_column(name: str, source: Source, key: ConfigKey, single: bool = True) -> Column:
    columns = {column.name: column for column in source.read_spec.columns}
    if name not in columns:
        raise TftflowError(f"{name!r} is no column of the input. {suggest(name, columns)}", key)
    if single and not columns[name].is_scalar:
        levels = buffers.unnest(source.sample.column(name))[0] if name in source.sample.schema.names else []
        if len(levels) != 1 or (levels[0] > 1).any():
            raise TftflowError(f"{name!r} holds lists, and this needs a column with one value a row.", key)
    return columns[name]


def config_value(given: Any, column: Column, read_spec: ReadSpec, key: ConfigKey) -> Value:
    """A value from the config, as the column holds it."""
    if isinstance(given, str | int | float | datetime.date):
        if column.type == "string" and isinstance(given, bool):
            raise TftflowError(f"{column.name!r} is text, and YAML read this value as {given}. Put it in quotes.", key)
        formats = [PLAIN, read_spec.cell_format(column.name)] if isinstance(given, str) else [PLAIN]
        is_date = column.type == "timestamp" and isinstance(given, int) and 0 < abs(given) < 10**8  # as 20240131 is
        if not is_date and (value := value_of(str(given), column, formats)) is not None:
            return value + 0.0 if isinstance(value, float) else value
    example = {"timestamp": "a date such as 2024-06-01", "bool": "true or false", "int": "a whole number"}
    expected = example.get(column.type, "a number" if column.type == "float" else "text")
    raise TftflowError(f"{given!r} does not suit the {column.type} column {column.name!r}. Give {expected}.", key)


def _bound(given: Any, column: Column, read_spec: ReadSpec, key: ConfigKey) -> Value:
    """The first value that is not below the given one."""
    if column.type == "int" and isinstance(given, float) and math.isfinite(given):
        given = math.ceil(given)
    if column.type == "timestamp" and not column.is_float64:
        return math.ceil(float(config_value(given, replace(column, is_float64=True), read_spec, key)))
    return config_value(given, column, read_spec, key)


def _split(splits: SplitSettings, source: Source, raw: Sequence[str]) -> Selection:
    ready = tuple(dict.fromkeys(file.split for file in source.files if file.split))
    if ready and (splits.ratios or splits.column or splits.last):
        raise TftflowError(
            f"The input is already split into {listed(ready)}. Remove this, or name the files with a glob "
            "to split them anew.",
            ("splits", "ratios" if splits.ratios else "last" if splits.last else "column"),
        )
    if splits.ratios:
        selection = _by_ratios(splits, source, raw)
    elif splits.time is not None:
        selection = _by_last_rows(splits, splits.time, source)
    elif splits.column is not None:
        column = named_column(splits.column, source, ("splits", "column"))
        selection = _by_names(splits, column, source) if splits.names else _by_time(splits, column, source)
    else:
        selection = Selection(ready or (DEFAULT_SPLIT,))
    if len({name.lower() for name in selection.split_names}) < len(selection.split_names):
        raise TftflowError(f"Two of the splits {listed(selection.split_names)} have one name. Rename one.", ("splits",))
    return selection


def _by_ratios(splits: SplitSettings, source: Source, raw: Sequence[str]) -> Selection:
    for index, name in enumerate(splits.by):
        named_column(name, source, ("splits", "by", index), single=False)
    ends = list(itertools.accumulate(splits.ratios.values()))
    marks = tuple(end / ends[-1] for end in ends[:-1])
    return Selection(tuple(splits.ratios), hashed=tuple(dict.fromkeys(splits.by or raw)), marks=marks)


def _by_last_rows(splits: SplitSettings, time: str, source: Source) -> Selection:
    for index, name in enumerate(splits.by):
        named_column(name, source, ("splits", "by", index))
    if (kind := named_column(time, source, ("splits", "time")).type) in ("string", "bool"):
        raise TftflowError(f"`time` needs dates or numbers, and {time!r} is {kind}. Set its type.", ("splits", "time"))
    return Selection((DEFAULT_SPLIT, *splits.last), last=LastRows(splits.by, time, tuple(splits.last.values())))


def _by_names(splits: SplitSettings, column: Column, source: Source) -> Selection:
    marks = [
        config_value(name, column, source.read_spec, ("splits", "names", i)) for i, name in enumerate(splits.names)
    ]
    return Selection(splits.names, consumed=(column.name,), column=column.name, marks=tuple(marks))


def _by_time(splits: SplitSettings, column: Column, source: Source) -> Selection:
    if column.type in ("string", "bool"):
        raise TftflowError(
            f"`before` needs a column of dates or numbers, and {column.name!r} is {column.type}. If it holds dates, "
            "make it a timestamp in input.types and give input.csv.timestamp_formats.",
            ("splits", "column"),
        )
    marks = {
        name: _bound(given, column, source.read_spec, ("splits", "before", name))
        for name, given in splits.before.items()
    }
    ordered = sorted(marks.items(), key=operator.itemgetter(1))
    if len(set(marks.values())) < len(marks):
        raise TftflowError("Two splits end at the same value, so one would be empty. Change one.", ("splits", "before"))
    names = (*(name for name, _ in ordered), splits.rest or "")
    return Selection(names, column=column.name, marks=tuple(mark for _, mark in ordered))


def _analyzed(splits: SplitSettings, names: Sequence[str]) -> tuple[str, ...]:
    if not splits.analyze and DEFAULT_SPLIT not in names:
        raise TftflowError(
            f"No split is called {DEFAULT_SPLIT!r}. Say in splits.analyze which of {listed(names)} to fit on.",
            ("splits",),
        )
    _check_splits(splits.analyze, names, ("splits", "analyze"))
    return tuple(dict.fromkeys(splits.analyze)) or (DEFAULT_SPLIT,)


def _check_splits(given: Sequence[str], names: Sequence[str], key: ConfigKey) -> None:
    for index, name in enumerate(given):
        if name not in names:
            raise TftflowError(f"{name!r} is no split. {suggest(name, names)}", (*key, index))
