"""Finds each column's type, shape and kind of tensor from a sample, whether its file stores text or typed values."""

from __future__ import annotations

import functools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, casting
from tftflow.columns.dictionaries import decoded
from tftflow.columns.inference import spellings
from tftflow.columns.inference.candidates import Text
from tftflow.columns.inference.cell_formats import Precedent, SampledFile
from tftflow.columns.inference.text_types import (
    Guess,
    Guesses,
    distinct_values,
    float_or_large_int,
    guess_columns,
    review_text,
)
from tftflow.columns.kinds import Column
from tftflow.columns.parsed import Sample
from tftflow.config.settings import ColumnType, CsvSettings
from tftflow.errors import TftflowError, raise_all

Shape = tuple[int | None, ...]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Says how many values the sampled cells of one column hold."""

    depth: int  # the levels of lists
    fewest: int  # values in a cell that is not missing
    most: int
    has_int_gaps: bool = False  # A vector of ints has no sentinel for a missing one, so such a column is a list.

    @property
    def shape(self) -> Shape:
        """Returns the narrowest shape that holds every cell: single values, vectors, lists or lists of lists."""
        if self.depth > 1:
            return (None,) * self.depth
        if self.most <= 1:
            return ()
        if self.fewest == self.most and not self.has_int_gaps:
            return (self.most,)
        return (None,)


def value_type(arrow_type: pa.DataType) -> ColumnType | None:
    """Returns the column type for the values inside an Arrow type, or None for Arrow's null type.

    It raises TypeError if no column can hold them.
    """
    depth = 0
    while buffers.is_list(arrow_type) or pa.types.is_dictionary(arrow_type):
        if buffers.is_list(arrow_type):
            depth += 1
        arrow_type = arrow_type.value_type
    if depth > 2:
        raise TypeError(arrow_type)
    return _scalar_type(arrow_type)


def _scalar_type(arrow_type: pa.DataType) -> ColumnType | None:
    types = pa.types
    if types.is_null(arrow_type):
        return None
    if types.is_boolean(arrow_type):
        return "bool"
    if types.is_integer(arrow_type):
        return "int"
    if types.is_decimal(arrow_type):
        return "int" if arrow_type.scale == 0 else "float"
    if types.is_floating(arrow_type) or types.is_duration(arrow_type) or types.is_time(arrow_type):
        return "float"
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return "timestamp"
    if _is_text_or_bytes(arrow_type):
        return "string"
    raise TypeError(arrow_type)


def _is_text_or_bytes(arrow_type: pa.DataType) -> bool:
    return casting.is_text(arrow_type) or casting.is_binary(arrow_type)


def profile_of(arrays: Sequence[pa.Array]) -> Profile:
    """Measures the lists in one column's sampled arrays."""
    depth = 0
    has_int_gaps = False
    lengths_by_array = [buffers.NO_ROWS]
    for array in arrays:
        levels, values = buffers.unnest(array)
        if not levels:
            continue
        depth = max(depth, len(levels))
        lengths_by_array.append(levels[0][levels[0] > 0])
        if values.null_count and value_type(values.type) in ("int", "bool", "timestamp"):
            has_int_gaps = True
    lengths = np.concatenate(lengths_by_array)
    fewest, most = (int(lengths.min()), int(lengths.max())) if len(lengths) else (1, 1)
    return Profile(depth=depth, fewest=fewest, most=most, has_int_gaps=has_int_gaps)


def guess_types(
    sample: Sample,
    names: Sequence[str],
    fixed: Mapping[str, ColumnType],
    settings: CsvSettings,
    unused: Container[str],
    fit: Precedent | None = None,
    wanted_as_text: Container[str] = (),
) -> Guesses:
    """Guesses the named columns' types and formats, and raises the errors of all but the ``unused`` ones.

    Text is examined. Values that have a type in the file keep it, unless the column's type is ``fixed``.
    """
    texts = {name: text for name in names if (text := cells_to_parse(sample, name, fixed.get(name, "string")))}
    files = [SampledFile(file.path, file.dialect.delimiter if file.dialect else ",") for file in sample.files]
    quoted = functools.partial(_quoted_strings, sample) if sample.format.has_loose_strings else None
    guesses = guess_columns(texts, files, fixed, settings, fit, quoted, wanted_as_text)
    for name in names:
        if name not in texts:
            guesses.columns[name] = Guess(fixed[name], "") if name in fixed else _stored_type(name, sample, guesses)
    raise_all([error for name, error in guesses.errors.items() if name not in unused])
    guesses.columns |= {name: Guess(fixed.get(name, "string"), "not used") for name in guesses.errors}
    _review_strings(guesses, texts, fixed, settings, unused, wanted_as_text)
    return guesses


def _review_strings(
    guesses: Guesses,
    texts: Mapping[str, Text],
    fixed: Mapping[str, ColumnType],
    settings: CsvSettings,
    unused: Container[str],
    wanted_as_text: Container[str],
) -> None:
    """Notes how the used string columns write accents, and takes a closer look at those that nobody called text."""
    names = [name for name in texts if name not in unused and guesses.columns[name].type == "string"]
    guessed = {}
    for name, distinct in distinct_values(texts, names).items():
        if form := spellings.accent_form(distinct):
            guesses.accents[name] = form
        if name not in fixed and name not in wanted_as_text:
            guessed[name] = distinct
    review_text(texts, guessed, settings, guesses)


def cells_to_parse(sample: Sample, name: str, kind: ColumnType) -> Text | None:
    """Returns the cells that are to be parsed as ``kind``, or None if there are none.

    Those are all of a CSV column's, and in a format with types only the ones that need it.
    """
    pieces = [(buffers.unnest(group.arrays[name])[1], group.file) for group in sample.groups if name in group.arrays]
    strings_may_be_values = sample.format.has_loose_strings or name in sample.partitions
    if strings_may_be_values and any(_is_text_or_bytes(values.type) for values, _ in pieces):
        pieces = [(_as_csv_cells(values), file) for values, file in pieces]
    elif not sample.format.is_text:
        pieces = [(casting.as_text(values), file) for values, file in pieces if _needs_parsing(values.type, kind)]
    return _joined_text(pieces) if pieces else None


def _needs_parsing(stored_type: pa.DataType, kind: ColumnType) -> bool:
    """Tells whether stored values must be parsed to become ``kind``. Numbers such as 20240131 may spell dates."""
    if kind == "string" or pa.types.is_temporal(stored_type):
        return False
    return _is_text_or_bytes(stored_type) or kind == "timestamp"


def _joined_text(pieces: Sequence[tuple[pa.Array, int]]) -> Text:
    """Joins arrays of cells, each of which comes with the index of its file."""
    arrays = [values for values, _ in pieces]
    files = np.repeat([file for _, file in pieces], [len(values) for values in arrays])
    return Text(arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays), files)


def _quoted_strings(sample: Sample, name: str) -> pa.Array:
    """Returns the distinct values that the files themselves call strings."""
    arrays = [] if name in sample.partitions else [buffers.unnest(array)[1] for array in sample.arrays(name)]
    strings = [_as_csv_cells(values) for values in arrays if _is_text_or_bytes(values.type)]
    distinct = pa.chunked_array(strings, pa.large_string()).unique()
    was_number = pc.is_in(distinct, pa.array(sample.digits.get(name, ()), distinct.type))
    return distinct.filter(pc.invert(was_number))


def _as_csv_cells(values: pa.Array) -> pa.Array:
    """Spells the values as text, in which an empty cell is missing."""
    text = casting.as_text(values)
    return pc.if_else(pc.equal(text, ""), None, text)


def _large_number_guess(arrays: Sequence[pa.Array]) -> Guess | None:
    """Returns a guess for stored numbers that int64 or float32 would not hold, and None for any others."""
    filled = [values for array in arrays if len(values := decoded(buffers.unnest(array)[1].drop_null()))]
    large = [values for values in filled if _may_exceed_int64_or_float32(values.type)]
    large_ints = [values for values in large if value_type(values.type) == "int"]
    if not all(map(_fits_int64, large_ints)):
        return Guess("string", "stored as whole numbers beyond int64")
    if len(large_ints) == len(large):
        return None
    numbers = np.concatenate([values.cast(pa.float64(), safe=False).to_numpy() for values in filled])
    guess = float_or_large_int(numbers[np.isfinite(numbers)])
    return guess if guess.type != "float" or guess.could_be_epoch_seconds else None


def _may_exceed_int64_or_float32(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.float64(), pa.uint64()) or pa.types.is_decimal(arrow_type)


def _fits_int64(values: pa.Array) -> bool:
    extremes = pc.min_max(values).as_py()
    return bool(extremes["min"] >= -(2**63) and extremes["max"] < 2**63)


def _stored_type(name: str, sample: Sample, guesses: Guesses) -> Guess:
    """Takes a column's type from its files. If they disagree, it adds a note or an error to ``guesses``."""
    arrays = sample.arrays(name)
    filled = [array for array in arrays if has_values(array)]
    kinds = sorted({kind for array in filled or arrays if (kind := value_type(array.type))})
    if set(kinds) <= {"int", "float"} and (guess := _large_number_guess(filled)):
        return guess
    if not kinds:
        return Guess("string", "no values")
    if len(kinds) == 1:
        return Guess(kinds[0], "as stored")
    if kinds == ["float", "int"]:
        guesses.notes.append(f"{name!r} is int in some records and float in others, so it is read as float.")
    elif filled:
        guesses.errors[name] = TftflowError(
            f"{name!r} is {' in some records and '.join(kinds)} in others. Choose its type in input.types.",
            ("input", "types"),
        )
    return Guess(kinds[0], "stored as " + " and ".join(kinds))


def for_user_code(column: Column, missing: int, sample: Sample, *, infer_shape: bool) -> Column:
    """Returns the column as a preprocessing_fn takes it, with the reason for its kind of tensor.

    ``missing`` is the number of sampled rows that have no value in it.
    """
    if column.type == "string" and sample.format.holds_examples:
        # An Example can hold an empty string, which is a value there, so the stored lists are counted instead.
        lists = [array for array in sample.arrays(column.name) if buffers.is_list(array.type)]
        missing = sample.rows - int(sum(np.count_nonzero(buffers.list_lengths(array)) for array in lists))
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
    """Tells whether a row that was not sampled could have several values."""
    return sample.format.holds_examples or any(buffers.is_list(array.type) for array in sample.arrays(name))


def has_values(array: pa.Array) -> bool:
    """Tells whether a column of single values or of lists holds any value that is not null."""
    values = buffers.unnest(array)[1]
    return bool(len(values) > values.null_count)
