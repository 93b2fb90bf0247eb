"""The type of a column of text or of wide numbers."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, spelling
from tftflow.columns.inference import ambiguities, cell_formats, spellings
from tftflow.columns.inference.cell_formats import Candidate, Formats, Precedent, Text
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import PLAIN, CellFormat
from tftflow.config.settings import ColumnType, CsvSettings
from tftflow.errors import TftflowError, listed
from tftflow.system.cores import arrow_threads, in_parallel

_FLOAT32_INTS = 2**24
_EPOCH_SECONDS = (10**9, 2**32)  # from 2001 to 2106


@dataclass(frozen=True)
class Guess:
    type: ColumnType
    reason: str
    formats: Sequence[CellFormat] = ()  # one for each file; none when all are PLAIN
    ambiguity: ambiguities.Ambiguity | None = None
    could_be_epoch_seconds: bool = False  # of floats, which are then times if a step takes them for such
    key_decimals: int | None = None  # see ReadSpec
    two_spellings: tuple[str, str] | None = None  # tokens that may be meant as one


@dataclass
class Guesses:
    columns: dict[str, Guess] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    accents: dict[str, str] = field(default_factory=dict)  # as in ReadSpec
    errors: dict[str, TftflowError] = field(default_factory=dict)


def guess_columns(
    texts: Mapping[str, Text],
    files: Sequence[tuple[str, str]],
    fixed: Mapping[str, ColumnType],
    settings: CsvSettings,
    fit: Precedent | None,
    quoted: Callable[[str], pa.Array] | None = None,
    wanted_as_text: Container[str] = (),
) -> Guesses:
    """A type for each column, and its format in each of the files, which are given by path and delimiter.

    ``quoted`` gives a column's distinct strings, in a format that tells those from numbers. A column that is
    ``wanted_as_text`` is that, unless its cells are plainly bare numbers or dates.
    """
    guesses = Guesses()
    candidates: dict[str, Candidate] = {}

    def examine(name: str) -> Candidate | tuple[ColumnType, str]:
        fitted = fit.dates.get(name) or fit.numbers.get(name) if fit else None
        return cell_formats.examine(texts[name], len(files), fixed.get(name), settings, fitted)

    for name, found in zip(texts, in_parallel(examine, texts, arrow_threads(_usual_bytes(texts))), strict=True):
        if isinstance(found, Candidate) and found.unit is not None and name in wanted_as_text and name not in fixed:
            guesses.columns[name] = Guess("string", "the config reads it as text")
        elif isinstance(found, Candidate):
            candidates[name] = found
        else:
            guesses.columns[name] = Guess(*found)
    choices = Formats(candidates, files, settings, fit)
    for name, candidate in candidates.items():
        try:
            formats = choices.of(name)
        except TftflowError as error:
            guesses.errors[name] = error
            continue
        if candidate.is_date:
            guesses.columns[name] = Guess("timestamp", "dates", formats, ambiguities.past_or_future(candidate, formats))
            continue
        guess = Guess(fixed[name], "") if name in fixed else _number_guess(candidate.text, formats)
        is_guessed = name not in fixed and guess.type != "string"
        if quoted and is_guessed and (twins := _spelt_twice(quoted(name), guess.type, formats[0])):
            guess = Guess("string", f"{shown(twins[0])} and {shown(twins[1])} would be one number")
        if is_guessed and not settings.decimal:
            delimiters = [delimiter for _, delimiter in files]
            guess = replace(guess, ambiguity=ambiguities.numbers_or_lists(candidate, formats, delimiters))
        if guess.ambiguity and name in wanted_as_text:
            guess = Guess("string", "the config reads it as text")
        guesses.columns[name] = replace(guess, formats=() if guess.type == "string" else formats)
    return guesses


def distinct_values(texts: Mapping[str, Text], names: Sequence[str]) -> dict[str, pa.Array]:
    found = in_parallel(lambda name: pc.unique(texts[name].values), names, arrow_threads(_usual_bytes(texts)))
    return dict(zip(names, found, strict=True))


def _usual_bytes(texts: Mapping[str, Text]) -> float:
    return float(sum(text.values.nbytes for text in texts.values()) / max(len(texts), 1))


def _number_guess(text: Text, formats: Sequence[CellFormat]) -> Guess:
    values = text.values
    floats = spelling.parse_quickly(values, "float", PLAIN) if all(one.decimal == "." for one in formats) else None
    if floats is None:
        own = {one: np.array([each == one for each in formats])[text.files] for one in formats}
        values = pa.concat_arrays([spelling.plain_numbers(values.filter(own[one]), one).drop_null() for one in own])
        floats = values.cast(pa.float64())
    return _number_type(values, floats.to_numpy())


def _spelt_twice(distinct: pa.Array, kind: ColumnType, cell_format: CellFormat) -> list[str]:
    """Different strings that give the same number, such as the versions 2.1 and 2.10."""
    numbers = spelling.parse_cells(distinct, kind, cell_format, ()).values
    counts = pc.value_counts(pc.add(numbers, pa.scalar(0, numbers.type)).drop_null())  # -0 is 0
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return distinct.filter(pc.equal(numbers, repeated[0])).to_pylist() if len(repeated) else []


def _number_type(values: pa.Array, numbers: np.ndarray) -> Guess:
    """From the plain spellings of some numbers, and their values."""
    data, offsets = buffers.bytes_of(values), buffers.offsets_of(values)
    from_zero = values.filter((data[offsets[:-1] - offsets[0]] == ord("0")) & (np.diff(offsets) > 1))
    if len(padded := from_zero.filter(pc.ascii_is_decimal(from_zero))):
        return Guess("string", f"{shown(padded[0].as_py())} has a leading zero")
    largest = np.abs(numbers).max(initial=0)
    has_exponent, has_point = (data > ord("9")).any(), (data == ord(".")).any()
    if has_exponent or (has_point and (largest <= _FLOAT32_INTS or (numbers != np.floor(numbers)).any())):
        # 1.23e12 is a measure, which a float32 holds to all of the digits that are given.
        is_rounded = buffers.flags(pc.match_substring_regex(values, r"^[-+]?\d(\.\d{0,6})?[eE]")) if has_exponent else 0
        return wide_number_guess(numbers, is_rounded)
    if largest >= 2**62 and (ints := spelling.exact_ints(pc.ascii_ltrim(values, "+"))).null_count:
        if has_point:
            return wide_number_guess(numbers)
        return Guess("string", f"{shown(values.filter(ints.is_null())[0].as_py())} is beyond int64")
    return Guess("int", "whole numbers")


def wide_number_guess(numbers: np.ndarray, is_rounded: np.ndarray | int = 0) -> Guess:
    """Float, unless float32 would change ids. ``is_rounded`` marks values that were given to few digits."""
    with np.errstate(over="ignore"):
        changed = (np.abs(numbers) > _FLOAT32_INTS) & (numbers.astype(np.float32) != numbers)
    if not (changed & ~np.asarray(is_rounded, bool)).any():
        return Guess("float", "numbers")
    if (numbers == np.floor(numbers)).all() and np.abs(numbers).max() < 2**63:
        return Guess("int", "whole numbers that float32 would round")
    in_range = bool(_EPOCH_SECONDS[0] <= numbers.min() <= numbers.max() < _EPOCH_SECONDS[1])
    return Guess("float", "numbers", could_be_epoch_seconds=in_range)


def review_text(
    texts: Mapping[str, Text], columns: Mapping[str, pa.Array], settings: CsvSettings, guesses: Guesses
) -> None:
    """Finds the columns that are read as text, and may not be meant so. ``columns`` has the distinct values of each."""
    with_markers = []
    words = [spelt for word in spelling.DEFAULT_NULLS for spelt in (word, word.upper(), word.title())]
    markers = pa.array([*words, "NaN", "NaT"], pa.large_string())
    for name, distinct in columns.items():
        if settings.null_values is None and pc.is_in(distinct, markers).true_count:
            with_markers.append(name)
        if (guess := guesses.columns[name]).reason == "text":
            ambiguity = ambiguities.text_or_values(texts[name].values, distinct.drop_null(), settings.null_values)
            guesses.columns[name] = replace(guess, ambiguity=ambiguity, two_spellings=spellings.two_spellings(distinct))
    if with_markers:
        guesses.notes.append(
            f"Values such as NA and null are text in {listed(with_markers, 6)}. "
            "If they mean missing, list them in input.csv.null_values."
        )
