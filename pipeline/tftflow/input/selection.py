"""Decides which rows are kept and which split each goes to, and checks the settings for that against the input."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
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

_MISSING_SPLIT_VALUE = "it is missing, and decides the split"
_KEEP_DIGITS = "make the column a double in input.types, CAST it AS STRING if it is computed, or write Parquet"
_EXPECTED = {
    "timestamp": "a date such as 2024-06-01",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "string": "text",
}


class LastRows(NamedTuple):
    """Describes `splits.last`, which holds out the latest rows of each key."""

    key: tuple[str, ...]
    time: str
    counts: tuple[int, ...]  # for each split but the first


@dataclass(frozen=True)
class Selection:
    """Holds all that a worker needs to filter, split and weight rows.

    Rows are split in one of five ways: by a hash (``hashed``), as the last rows of their key (``last``), by a
    ``column`` that names the split, by the range that a ``column`` falls in, or by the split of their file.
    """

    split_names: tuple[str, ...] = (DEFAULT_SPLIT,)
    _: KW_ONLY
    analyze: tuple[str, ...] = (DEFAULT_SPLIT,)  # the splits to fit on
    consumed: tuple[str, ...] = ()  # a column that only names the split
    required: tuple[str, ...] = ()  # a row that passes the filter without one of these is bad
    optional_labels: OptionalLabels = field(default_factory=OptionalLabels)  # in their place, for rows to score
    conditions: tuple[str, ...] = ()  # the hidden columns that must be true
    hashed: tuple[str, ...] = ()  # for ratios: the columns to hash
    column: str | None = None  # for names and times: the column to look at
    split_values: tuple[Value, ...] = ()  # for names: each split's name, as a value of that column
    boundaries: tuple[Value, ...] = ()  # for ratios and times: where each split but the last ends
    tested: tuple[str, ...] = ()  # the raw columns that the filter or other rows need, even in a filtered row
    random_draws: RandomDraws = field(default_factory=RandomDraws)
    weighting: Weighting = field(default_factory=Weighting)
    dedup: tuple[str, ...] = ()  # a row that agrees with an earlier one in these columns is dropped
    last: LastRows | None = None
    windows: dict[str, Kind] = field(default_factory=dict)  # the hidden columns that hold window results
    rounded: tuple[str, ...] = ()  # kept as float32: a row whose digits that would lose is bad
    stored_fold_count: int = 0  # a fit stores each row's fold as its remainder by this; 0 stores none
    row_hashers: tuple[RowHasher, ...] = ()  # a fit with folds takes a sample of its rows with each
    repeat_finder: RepeatFinder | None = None  # a job that applies such a fit compares its rows with one

    @property
    def columns(self) -> set[str]:
        """Returns the columns that are needed to select a row and to weight it."""
        columns = {*self.required, *self.optional_labels.columns, *self.hashed, *self.rounded, *self.conditions}
        columns.update(name for name in (self.column, self.weighting.column, self.weighting.label) if name)
        sample = self.random_draws.sample
        if sample and sample.where:
            columns.add(condition_column(sample.where))
        if self.last:
            columns.update((*self.last.key, self.last.time))
        return columns

    @property
    def cross_row_types(self) -> dict[str, pa.DataType]:
        """Returns the type of each column that is computed from other rows."""
        types = {}
        if self.dedup:
            types[REPEATS] = pa.bool_()
        if self.last:
            types[LATE_SPLIT] = pa.int64()
        return types | {name: kind.arrow_type for name, kind in self.windows.items()}

    def passes(self, batch: pa.RecordBatch) -> np.ndarray:
        """Tells which rows pass the filter. A condition that is null drops its row, as in SQL."""
        kept = np.ones(batch.num_rows, bool)
        for name in self.conditions:
            kept &= buffers.numbers(batch[name].fill_null(0)) == 1
        return kept

    def assign(
        self, batch: pa.RecordBatch, file_split: str | None, is_kept: np.ndarray
    ) -> tuple[np.ndarray, list[Fault]]:
        """Returns each row's index in ``split_names``, and a fault for each kept row that belongs to no split."""
        if self.hashed:
            # The top 53 bits of the hash make a float between 0 and 1.
            shares = (hash_rows(batch, self.hashed, self.random_draws.time_columns) >> np.uint64(11)) / 2.0**53
            return np.searchsorted(np.array(self.boundaries), shares, side="right"), []
        if self.last:
            return _assign_last_rows(batch, self.last, is_kept)
        if self.column is not None:
            return self._assign_by_column(batch, self.column, is_kept)
        return np.full(batch.num_rows, self.split_names.index(file_split) if file_split else 0), []

    def _assign_by_column(
        self, batch: pa.RecordBatch, name: str, is_kept: np.ndarray
    ) -> tuple[np.ndarray, list[Fault]]:
        array = first_values(batch.column(name))
        if self.consumed:
            indices = _index_in(array, self.split_values)
        else:
            values = buffers.numbers(array)
            indices = np.searchsorted(np.array(self.boundaries, values.dtype), values, side="right")
            indices[buffers.flags(array.is_null())] = -1
        unassigned = np.flatnonzero(is_kept & (indices < 0)).tolist()
        return indices, [Fault(row, name, self._why_unassigned(array[row].as_py())) for row in unassigned]

    def rounding_faults(self, batch: pa.RecordBatch) -> list[Fault]:
        """Returns a fault for each value in the ``rounded`` columns whose digits float32 would lose."""
        faults = []
        for name in self.rounded:
            levels, values = buffers.unnest(batch[name])
            positions = np.flatnonzero(lose_digits(buffers.numbers(values)))
            rows = buffers.rows_of(positions, levels)
            faults += [
                Fault(row, name, f"{value} would lose digits as the float that an Example keeps; {_KEEP_DIGITS}")
                for row, value in zip(rows, values.take(positions).to_pylist(), strict=True)
            ]
        return faults

    def _why_unassigned(self, value: Value | None) -> str:
        if value is None:
            return _MISSING_SPLIT_VALUE
        return f"{shown(value)} is none of the splits {listed(self.split_names)}"


def _assign_last_rows(batch: pa.RecordBatch, last: LastRows, is_kept: np.ndarray) -> tuple[np.ndarray, list[Fault]]:
    """Reads the splits from their cross-row column. Until that has been computed, every row is in the first."""
    faults = []
    for name in (*last.key, last.time):
        is_missing = buffers.flags(plain_key(batch[name]).is_null())
        faults += [Fault(row, name, _MISSING_SPLIT_VALUE) for row in np.flatnonzero(is_kept & is_missing).tolist()]
    if LATE_SPLIT in batch.schema.names:
        return buffers.numbers(batch[LATE_SPLIT]), faults
    return np.zeros(len(batch), int), faults


def _index_in(array: pa.Array, values: Sequence[Value]) -> np.ndarray:
    """Returns each cell's index among the values, or -1."""
    if pa.types.is_floating(array.type):
        array = pc.add(array, pa.scalar(0, array.type))  # Adding 0 turns -0 into 0.
    return np.asarray(pc.index_in(array, pa.array(values, array.type)).fill_null(-1).to_numpy())


def plan_selection(
    settings: Settings,
    source: Source,
    required: Sequence[str],
    derived: Iterable[Column] = (),
    *,
    has_folds: bool = False,
) -> Selection:
    """Makes the Selection that the settings ask for, from the input's columns and those ``derived`` from them.

    ``required`` names the columns that each kept row must have a value in.
    """
    raw = source.read_spec
    file_columns = [name for name in raw.names if name not in raw.partitions]
    source = replace(source, read_spec=replace(raw, columns=(*raw.columns, *derived)))
    selection = _checked_splits(settings, source, file_columns)
    random_draws = RandomDraws(
        root=common_folder(source.files),
        folded=selection.analyze if has_folds else (),
        fold_by=_fold_keys(settings.splits),
        shuffle=settings.output.shuffle,
        sample=settings.sample,
        time_columns=tuple(column.name for column in source.read_spec.columns if column.type == "timestamp"),
    )
    present = set(source.read_spec.names)
    return replace(
        selection,
        required=tuple(name for name in required if name in present),
        conditions=tuple(condition_column(text) for text in settings.filter if isinstance(text, str)),
        random_draws=random_draws,
        dedup=settings.dedup,
    )


def _checked_splits(settings: Settings, source: Source, file_columns: Sequence[str]) -> Selection:
    """Plans the splits, and raises at once all that is wrong with `splits`, `sample.splits` and `dedup`."""
    errors: list[TftflowError] = []
    selection = Selection()
    analyze: tuple[str, ...] = ()
    with _collecting(errors):
        selection = _split(settings.splits, source, file_columns)
        if not settings.applies_a_fit:
            with _collecting(errors):
                analyze = _analyzed(settings.splits, selection.split_names)
        if settings.sample:
            _check_splits(settings.sample.splits, selection.split_names, ("sample", "splits"))
    for index, name in enumerate(settings.dedup):
        with _collecting(errors):
            named_column(name, source, ("dedup", index))
    raise_all(errors)
    return replace(selection, analyze=analyze)


@contextlib.contextmanager
def _collecting(errors: list[TftflowError]) -> Iterator[None]:
    """Ends its block at a TftflowError, and adds the error to the list instead of raising it."""
    try:
        yield
    except TftflowError as error:
        errors.append(error)


def _fold_keys(splits: SplitSettings) -> tuple[str, ...]:
    """Returns the key whose rows must all be in one fold.

    It is the key that the splits keep together, so a fitted row is as new to the other folds as a held-out one.
    Only `ratios` with `by` holds whole keys out. With `last`, held-out rows have the keys of fitted ones.
    """
    return splits.by if splits.ratios else ()


def named_column(name: str, source: Source, key: ConfigKey, *, single: bool = True) -> Column:
    """Returns the column that a setting names. With ``single``, it must have one value a row."""
    columns = {column.name: column for column in source.read_spec.columns}
    if name not in columns:
        raise TftflowError(f"{name!r} is no column of the input. {suggest(name, columns)}", key)
    if single and not columns[name].is_scalar:
        levels = buffers.unnest(source.sample.column(name))[0] if name in source.sample.schema.names else []
        if len(levels) != 1 or (levels[0] > 1).any():
            raise TftflowError(f"{name!r} holds lists, and this needs a column with one value a row.", key)
    return columns[name]


def config_value(value: Any, column: Column, read_spec: ReadSpec, key: ConfigKey) -> Value:
    """Converts a value from the config to what the column holds, or refuses it."""
    if column.type == "string" and isinstance(value, bool):
        raise TftflowError(f"{column.name!r} is text, and YAML read this value as {value}. Put it in quotes.", key)
    converted = _converted_config_value(value, column, read_spec)
    if converted is None:
        expected = _EXPECTED[column.type]
        raise TftflowError(f"{value!r} does not suit the {column.type} column {column.name!r}. Give {expected}.", key)
    return converted + 0.0 if isinstance(converted, float) else converted  # Adding 0 turns -0 into 0.


def _converted_config_value(value: Any, column: Column, read_spec: ReadSpec) -> Value | None:
    if not isinstance(value, str | int | float | datetime.date):
        return None
    if column.type == "timestamp" and isinstance(value, int) and 0 < abs(value) < 10**8:
        return None  # A number such as 20240131 is more likely meant as a date than as epoch seconds.
    formats = [PLAIN, read_spec.cell_format(column.name)] if isinstance(value, str) else [PLAIN]
    return value_of(str(value), column, formats)


def _boundary(value: Any, column: Column, read_spec: ReadSpec, key: ConfigKey) -> Value:
    """Returns the least value that the column can hold and that is not below the config's."""
    if column.type == "int" and isinstance(value, float) and math.isfinite(value):
        value = math.ceil(value)
    if column.type == "timestamp" and not column.is_float64:
        return math.ceil(float(config_value(value, replace(column, is_float64=True), read_spec, key)))
    return config_value(value, column, read_spec, key)


def _split(splits: SplitSettings, source: Source, file_columns: Sequence[str]) -> Selection:
    """Returns a Selection that only splits the rows, in the way that the settings or the files ask for."""
    file_splits = tuple(dict.fromkeys(file.split for file in source.files if file.split))
    if file_splits:
        _refuse_splitting_again(splits, file_splits)
    if splits.ratios:
        selection = _by_ratios(splits, source, file_columns)
    elif splits.time is not None:
        selection = _by_last_rows(splits, splits.time, source)
    elif splits.column is not None:
        column = named_column(splits.column, source, ("splits", "column"))
        selection = _by_names(splits, column, source) if splits.names else _by_time(splits, column, source)
    else:
        selection = Selection(file_splits or (DEFAULT_SPLIT,))
    if len({name.lower() for name in selection.split_names}) < len(selection.split_names):
        raise TftflowError(f"Two of the splits {listed(selection.split_names)} have one name. Rename one.", ("splits",))
    return selection


def _refuse_splitting_again(splits: SplitSettings, file_splits: Sequence[str]) -> None:
    for setting, value in {"ratios": splits.ratios, "last": splits.last, "column": splits.column}.items():
        if value:
            raise TftflowError(
                f"The input is already split into {listed(file_splits)}. Remove this, or name the files with a glob "
                "to split them anew.",
                ("splits", setting),
            )


def _by_ratios(splits: SplitSettings, source: Source, file_columns: Sequence[str]) -> Selection:
    for index, name in enumerate(splits.by):
        named_column(name, source, ("splits", "by", index), single=False)
    ends = list(itertools.accumulate(splits.ratios.values()))
    boundaries = tuple(end / ends[-1] for end in ends[:-1])
    hashed = tuple(dict.fromkeys(splits.by or file_columns))
    return Selection(tuple(splits.ratios), hashed=hashed, boundaries=boundaries)


def _by_last_rows(splits: SplitSettings, time: str, source: Source) -> Selection:
    for index, name in enumerate(splits.by):
        named_column(name, source, ("splits", "by", index))
    if (kind := named_column(time, source, ("splits", "time")).type) in ("string", "bool"):
        raise TftflowError(f"`time` needs dates or numbers, and {time!r} is {kind}. Set its type.", ("splits", "time"))
    return Selection((DEFAULT_SPLIT, *splits.last), last=LastRows(splits.by, time, tuple(splits.last.values())))


def _by_names(splits: SplitSettings, column: Column, source: Source) -> Selection:
    values = tuple(
        config_value(name, column, source.read_spec, ("splits", "names", index))
        for index, name in enumerate(splits.names)
    )
    return Selection(splits.names, consumed=(column.name,), column=column.name, split_values=values)


def _by_time(splits: SplitSettings, column: Column, source: Source) -> Selection:
    if column.type in ("string", "bool"):
        raise TftflowError(
            f"`before` needs a column of dates or numbers, and {column.name!r} is {column.type}. If it holds dates, "
            "make it a timestamp in input.types and give input.csv.timestamp_formats.",
            ("splits", "column"),
        )
    ends = {
        name: _boundary(value, column, source.read_spec, ("splits", "before", name))
        for name, value in splits.before.items()
    }
    ordered = sorted(ends.items(), key=operator.itemgetter(1))
    if len(set(ends.values())) < len(ends):
        raise TftflowError("Two splits end at the same value, so one would be empty. Change one.", ("splits", "before"))
    names = (*(name for name, _ in ordered), splits.rest or "")
    return Selection(names, column=column.name, boundaries=tuple(end for _, end in ordered))


def _analyzed(splits: SplitSettings, names: Sequence[str]) -> tuple[str, ...]:
    """Returns the splits to fit on."""
    if not splits.analyze and DEFAULT_SPLIT not in names:
        raise TftflowError(
            f"No split is called {DEFAULT_SPLIT!r}. Say in splits.analyze which of {listed(names)} to fit on.",
            ("splits",),
        )
    _check_splits(splits.analyze, names, ("splits", "analyze"))
    return tuple(dict.fromkeys(splits.analyze)) or (DEFAULT_SPLIT,)


def _check_splits(wanted: Sequence[str], names: Sequence[str], key: ConfigKey) -> None:
    """Refuses the first of the ``wanted`` splits that is not among the names."""
    for index, name in enumerate(wanted):
        if name not in names:
            raise TftflowError(f"{name!r} is no split. {suggest(name, names)}", (*key, index))
