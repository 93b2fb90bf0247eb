"""Each column's type, shape and tensor kind, from a sample, the settings and any given schema."""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, casting
from tftflow.columns.inference import spellings
from tftflow.columns.inference.cell_formats import Precedent, Text
from tftflow.columns.inference.text_types import (
    Guess,
    Guesses,
    distinct_values,
    guess_columns,
    review_text,
    wide_number_guess,
)
from tftflow.columns.kinds import Column
from tftflow.columns.parsed import Sample
from tftflow.config.settings import ColumnType, CsvSettings
from tftflow.errors import TftflowError, raise_all

Shape = tuple[int | None, ...]
_WIDE = (pa.float64(), pa.uint64())


@dataclass(frozen=True)
class Profile:
    """How many values the sampled cells of one column hold."""

    depth: int  # of lists
    fewest: int  # in a present cell
    most: int
    has_int_gaps: bool = False  # which a vector has no way to mark

    @property
    def shape(self) -> Shape:
        if self.depth > 1:
            return (None,) * self.depth
        return () if self.most <= 1 else (self.most,) if self.fewest == self.most and not self.has_int_gaps else (None,)


def value_type(held: pa.DataType) -> ColumnType | None:
    """The type for the values inside an Arrow type: None when it has none, TypeError when no column can hold them."""
    types, depth = pa.types, 0
    while buffers.is_list(held) or types.is_dictionary(held):
        held, depth = held.value_type, depth + buffers.is_list(held)
    tests: dict[ColumnType | None, bool] = {
        None: types.is_null(held),
        "bool": types.is_boolean(held),
        "int": types.is_integer(held) or (types.is_decimal(held) and held.scale == 0),
        "float": types.is_floating(held) or types.is_decimal(held) or types.is_duration(held) or types.is_time(held),
        "timestamp": types.is_timestamp(held) or types.is_date(held),
        "string": _is_text(held),
    }
    for kind, fits in tests.items():
        if fits and depth <= 2:
            return kind
    raise TypeError(held)


def _is_text(held: pa.DataType) -> bool:
    return casting.is_text(held) or casting.is_binary(held)


def profile_of(arrays: Sequence[pa.Array]) -> Profile:
    levels = [buffers.unnest(array)[0] for array in arrays]
    lengths = np.concatenate([buffers.NO_ROWS, *(found[0][found[0] > 0] for found in levels if found)])
    fewest, most = (int(lengths.min()), int(lengths.max())) if len(lengths) else (1, 1)
    items = (buffers.unnest(array)[1] for array in arrays if buffers.is_list(array.type))
    has_int_gaps = any(one.null_count and value_type(one.type) in ("int", "bool", "timestamp") for one in items)
    return Profile(max(map(len, levels), default=0), fewest, most, has_int_gaps)


def guess_types(
    sample: Sample,
    names: Sequence[str],
    fixed: Mapping[str, ColumnType],
    settings: CsvSettings,
    unused: Container[str],
    fit: Precedent | None = None,
    wanted_as_text: Container[str] = (),
) -> Guesses:
    """Text is examined; values that have a type in the file keep it, unless it is ``fixed``."""
    texts = {name: text for name in names if (text := cells_to_parse(sample, name, fixed.get(name, "string")))}
    files = [(file.path, file.dialect.delimiter if file.dialect else ",") for file in sample.files]
    quoted = functools.partial(_strings, sample) if sample.format.has_loose_strings else None
    guesses = guess_columns(texts, files, fixed, settings, fit, quoted, wanted_as_text)
    for name in names:
        if name not in texts:
            guesses.columns[name] = Guess(fixed[name], "") if name in fixed else _held_type(name, sample, guesses)
    raise_all([error for name, error in guesses.errors.items() if name not in unused])
    guesses.columns |= {name: Guess(fixed.get(name, "string"), "not used") for name in guesses.errors}
    used = [name for name in texts if name not in unused and guesses.columns[name].type == "string"]
    strings = distinct_values(texts, used)
    guesses.accents = {name: form for name, own in strings.items() if (form := spellings.accent_form(own))}
    guessed = {name: own for name, own in strings.items() if name not in fixed and name not in wanted_as_text}
    review_text(texts, guessed, settings, guesses)
    return guesses


def cells_to_parse(sample: Sample, name: str, kind: ColumnType) -> Text | None:
    """The values that are to be parsed as ``kind``: all of a CSV column's, and of others those that need it."""
    found = [(buffers.unnest(group.arrays[name])[1], group.file) for group in sample.groups if name in group.arrays]
    is_loose = sample.format.has_loose_strings or name in sample.partitions
    if is_loose and any(_is_text(values.type) for values, _ in found):
        found = [(_cells(values), file) for values, file in found]
    elif not sample.format.is_text:
        found = [
            (casting.as_text(values), file)
            for values, file in found
            if kind != "string" and (_is_text(values.type) or kind == "timestamp")
            if not pa.types.is_temporal(values.type)
        ]
    if not found:
        return None
    files = np.repeat([file for _, file in found], [len(values) for values, _ in found])
    return Text(found[0][0] if len(found) == 1 else pa.concat_arrays([values for values, _ in found]), files)


def _strings(sample: Sample, name: str) -> pa.Array:
    """The distinct values that the files themselves call strings."""
    values = [buffers.unnest(array)[1] for array in sample.arrays(name) if name not in sample.partitions]
    distinct = pa.chunked_array([_cells(one) for one in values if _is_text(one.type)], pa.large_string()).unique()
    return distinct.filter(pc.invert(pc.is_in(distinct, pa.array(sample.digits.get(name, ()), distinct.type))))


def _cells(values: pa.Array) -> pa.Array:
    text = casting.as_text(values)
    return pc.if_else(pc.equal(text, ""), None, text)


def _wide_numbers(arrays: Sequence[pa.Array]) -> Guess | None:
    """The type for stored numbers that int64 or float32 would not hold."""
    values = [buffers.unnest(array)[1].drop_null() for array in arrays]
    values = [one.dictionary_decode() if pa.types.is_dictionary(one.type) else one for one in values]
    wide = [one for one in values if len(one) and (one.type in _WIDE or pa.types.is_decimal(one.type))]
    whole = [one for one in wide if value_type(one.type) == "int"]
    if any(not -(2**63) <= edge < 2**63 for one in whole for edge in pc.min_max(one).as_py().values()):
        return Guess("string", "stored as whole numbers beyond int64")
    if len(whole) == len(wide):
        return None
    numbers = np.concatenate([one.cast(pa.float64(), safe=False).to_numpy() for one in values if len(one)])
    guess = wide_number_guess(numbers[np.isfinite(numbers)])
    return guess if guess.type != "float" or guess.could_be_epoch_seconds else None


def _held_type(name: str, sample: Sample, guesses: Guesses) -> Guess:
    arrays = sample.arrays(name)
    filled = [array for array in arrays if has_values(array)]
    kinds = sorted({kind for array in filled or arrays if (kind := value_type(array.type))})
    if set(kinds) <= {"int", "float"} and (wide := _wide_numbers(filled)):
        return wide
    if len(kinds) <= 1:
        return Guess(kinds[0], "as stored") if kinds else Guess("string", "no values")
    if kinds == ["float", "int"]:
        guesses.notes.append(f"{name!r} is int in some records and float in others, so it is read as float.")
    elif filled:
        guesses.errors[name] = TftflowError(
            f"{name!r} is {' in some records and '.join(kinds)} in others. Choose its type in input.types.",
            ("input", "types"),
        )
    return Guess(kinds[0], "stored as " + " and ".join(kinds))


def for_user_code(column: Column, missing: int, sample: Sample, infer_shape: bool) -> Column:
    """The column as a preprocessing_fn takes it, with the reason for its kind of tensor."""
    if column.type == "string" and sample.format.holds_examples:
        lists = (one for one in sample.arrays(column.name) if buffers.is_list(one.type))
        present = sum(np.count_nonzero(buffers.list_lengths(one)) for one in lists)
        missing = sample.rows - int(present)  # an Example can hold an empty string
    if column.tensor == "ragged":
        why = "ragged: a list of lists"
    elif not infer_shape:
        why = "sparse: infer_feature_shape is false"
    elif column.is_variable:
        profile = profile_of(sample.arrays(column.name))
        why = f"sparse: rows have from {profile.fewest:,} to {profile.most:,} values"
    elif missing:
        why = f"sparse: missing in {missing:,} of {sample.rows:,} sampled rows"
    else:
        count = "one value" if column.is_scalar else f"{column.shape[0]} values"
        return replace(column, tensor="dense", reason=f"{column.reason}; dense: {count} in every sampled row")
    shape = (None,) if column.tensor == "sparse" and holds_lists(sample, column.name) else column.shape
    return replace(column, shape=shape, reason=f"{column.reason}; {why}")


def holds_lists(sample: Sample, name: str) -> bool:
    """Whether a row that was not sampled could have several values."""
    return sample.format.holds_examples or any(buffers.is_list(array.type) for array in sample.arrays(name))


def has_values(array: pa.Array) -> bool:
    values = buffers.unnest(array)[1]
    return bool(len(values) > values.null_count)
