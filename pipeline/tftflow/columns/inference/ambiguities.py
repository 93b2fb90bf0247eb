"""Finds columns whose text has two readings with different values, between which only the user can choose.

Each check gives an Ambiguity that names both readings and the setting for each, or None if the column has only one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import date_text, spelling, units
from tftflow.columns.inference.candidates import Candidate, matches, probe
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import CellFormat

_AS_TEXT = "If it is text, make it a string in input.types."
_FEW_WORDS = 5  # or 2% of the distinct values; with more, the column is text
_FEW_CODES = 24
_NUMBER = "|".join(
    [
        spelling.number_pattern(CellFormat(".", thousands=True)),
        spelling.number_pattern(CellFormat(",", thousands=True)),
        r"^[-+]?\p{Nd}+[.,]?\p{Nd}*$",  # in the digits of any script
    ]
)
_DATE = r"(?i)^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/](\d\d){1,2}|\d\d?\.\d\d?\.\d{4})([t ]+\d\d?[:.]\d\d.{0,24})?$"
_CODE = r"^([A-Z]{1,2}|\d\d?[^\d.,].*)$"  # X among chromosomes, 3+ among counts
_VERSION = r"^\d+(\.\d+){2,}$"
_NO_VALUE = r"(?i)^(un|no|n\W|mis|err|tb[ad]|nil|pend|inval|empty|blank|\W+$)"  # unknown, none, missing and the like


class Ambiguity(NamedTuple):
    """Tells the user how a column could be read, and which settings choose."""

    message: str  # follows the column's name
    only_for_features: bool = False  # both readings serve for a column that is only copied, or is a key


def text_or_values(column: pa.Array, distinct: pa.Array, null_values: Sequence[str] | None) -> Ambiguity | None:
    """Checks a column that was taken for text, in case it holds little but numbers or dates.

    Here *values* are the distinct cells that look like numbers or dates, and *words* are the others.
    """
    probed = probe(distinct)
    if _are_numbers_or_dates(probed).true_count < len(probed) / 4:
        return None
    present = pc.unique(spelling.cleaned(spelling.without(distinct, null_values or ()), null_values).drop_null())
    is_value = _are_numbers_or_dates(present)
    values = present.filter(is_value)
    words = present.filter(pc.invert(is_value))
    word_count = len(pc.unique(pc.utf8_lower(words)))
    has_ids = matches(values, r"^(0\d+|\d{19,})$") > 0
    if not len(values) or word_count > max(_FEW_WORDS, len(values) / 50) or has_ids:
        return None
    if _has_word_only_in_first_row(column, words):
        return _word_in_first_row(words[0].as_py(), values[0].as_py())

    if _is_mostly_words(values, word_count) or _are_codes(values, words, len(column) - column.null_count):
        return None
    unit_names = units.units_in(values)
    if len(unit_names) > 1 or (unit_names == [units.PERCENT] and not len(words)):
        return _mixed_units(values, unit_names)
    advice = _AS_TEXT
    if matches(present, r"^\d+(,\d+)+$"):
        advice = f"If these are lists, name it in input.csv.multivalent_columns. {advice}"
    return _words_among_values(words, values, advice) if len(words) else _mixed_formats(values, advice)


def _has_word_only_in_first_row(column: pa.Array, words: pa.Array) -> bool:
    return bool(len(words) == 1 and pc.equal(column, words[0]).true_count == 1 and column[0] == words[0])


def _is_mostly_words(values: pa.Array, word_count: int) -> bool:
    """Tells whether the words outnumber the values. In a tie they win only against whole numbers."""
    if word_count == len(values):
        return matches(values, r"^\d+$") == len(values)
    return word_count > len(values)


def number_or_date_example(text: pa.Array) -> str | None:
    """Returns one of the cells that look like numbers or dates, if most cells do, and otherwise None."""
    probed = probe(text)
    values = probed.filter(_are_numbers_or_dates(probed))
    return values[0].as_py() if 2 * len(values) > len(probed) else None


def _are_numbers_or_dates(text: pa.Array) -> pa.Array:
    has_unit = pc.not_equal(units.units_of(text), "").fill_null(fill_value=False)
    return pc.or_(has_unit, pc.match_substring_regex(text, f"{_NUMBER}|{_DATE}").fill_null(fill_value=False))


def _are_codes(numbers: pa.Array, words: pa.Array, rows: int) -> bool:
    """Tells whether the numbers only name categories, as in 2, 4 and `more`."""
    if not len(words):
        return False
    if matches(words, _VERSION) == len(words):
        return True
    if len(numbers) > _FEW_CODES or matches(numbers, r"^\d\d?$") < len(numbers):
        return False
    return matches(words, _CODE) == len(words) or (rows >= 5 * len(numbers) and not matches(words, _NO_VALUE))


def _word_in_first_row(word: str, value: str) -> Ambiguity:
    return Ambiguity(
        f"has {shown(word)} in its first row, above values such as {shown(value)}, so it could hold numbers or dates, "
        "or text. If that row holds units, set input.csv.header_rows to 2; if it holds the names, set "
        f"input.csv.skip_rows. If the word means missing, list it in input.csv.null_values. {_AS_TEXT}"
    )


def _words_among_values(words: pa.Array, values: pa.Array, advice: str) -> Ambiguity:
    return Ambiguity(
        f"has {shown(words[0].as_py())} among values such as {shown(values[0].as_py())}, so it could hold numbers or "
        f"dates with gaps, or text. If the word means missing, list it in input.csv.null_values. {advice}",
        only_for_features=True,
    )


def _mixed_formats(values: pa.Array, advice: str) -> Ambiguity:
    examples = ", ".join(shown(cell) for cell in probe(values).to_pylist()[:4])
    return Ambiguity(
        f"has cells such as {examples}, which could be text, or numbers or dates that no one format reads. For the "
        f"latter, give the column's type in input.types, with input.csv.decimal or timestamp_formats. {advice}",
        only_for_features=True,
    )


def _mixed_units(values: pa.Array, unit_names: Sequence[str]) -> Ambiguity | None:
    """Describes numbers in several units, unless they look like categories. The commonest unit comes first."""
    cell_units = units.units_of(values)
    is_money = units.are_money(cell_units).true_count > 0
    if not (is_money or units.PERCENT in unit_names or len(values) > _FEW_CODES or matches(values, r"\d[.,]\d")):
        return None  # These are a few sizes, such as 512MB and 1GB.
    usual = values.filter(pc.equal(cell_units, unit_names[0]))[0].as_py()
    other = values.filter(_are_in_another_unit(cell_units, unit_names[0]))[0].as_py()
    return Ambiguity(
        f"mixes {'currencies' if is_money else 'units'}: {shown(usual)} and {shown(other)}, so it could hold amounts "
        f"or text. For amounts, convert them to one unit. {_AS_TEXT}"
    )


def _are_in_another_unit(cell_units: pa.Array, unit: str) -> pa.Array:
    """Selects the cells to quote beside one in ``unit``: those in another unit, or else the bare numbers, or all."""
    has_other_unit = pc.invert(pc.is_in(cell_units, pa.array([unit, "", None], cell_units.type)))
    if has_other_unit.true_count:
        return has_other_unit
    lacks_unit = pc.not_equal(cell_units, unit).fill_null(fill_value=True)
    return lacks_unit if lacks_unit.true_count else cell_units.is_valid()


def numbers_or_lists(
    candidate: Candidate, formats: Sequence[CellFormat], delimiters: Sequence[str]
) -> Ambiguity | None:
    """Checks a column of numbers with commas, which may as well separate the ids of a list.

    ``formats`` and ``delimiters`` have an entry for each file.
    """
    text = candidate.text.values
    if candidate.unit is not None or set("".join(candidate.punctuation)) != {","} or matches(text, r",0\d|[^\d,]"):
        return None  # No list of ids has a sign, a space or a leading zero.
    for file, (cell_format, punctuation) in enumerate(zip(formats, candidate.punctuation, strict=True)):
        if not punctuation or (cell_format.decimal == "," and delimiters[file] == ";"):
            continue
        are_thousands = cell_format.decimal == "." and matches(text, r"^\d{1,3}(,\d{3})*$") == len(text)
        if are_thousands and (matches(text, r"^\d\d?,") or not matches(text, ",.*,")):
            continue
        return Ambiguity(
            f"has values such as {candidate.text.example(file, ',')}, which could be numbers or lists. For numbers, "
            f'set input.csv.decimal to "{cell_format.decimal}". For lists, name it in input.csv.multivalent_columns, '
            f'with secondary_delimiter ",". {_AS_TEXT}'
        )
    return None


def past_or_future(candidate: Candidate, formats: Sequence[CellFormat]) -> Ambiguity | None:
    """Checks dates with years of two digits. One that would lie far ahead is as likely a century earlier."""
    for cell_format in dict.fromkeys(formats):
        if cell_format.first_year or not date_text.has_short_years(cell_format.dates):
            continue
        has_format = pa.array([other == cell_format for other in formats]).take(candidate.text.files)
        text = pc.unique(candidate.text.values.filter(has_format))
        times = date_text.parse_dates(text, cell_format.dates, first_year=date_text.FIRST_YEAR)
        near_times = date_text.parse_dates(text, cell_format.dates, first_year=None)
        is_far_ahead = pc.and_(times.is_valid(), near_times.is_null())
        if is_far_ahead.true_count:
            year = times.filter(is_far_ahead).cast(pa.timestamp("us"))[0].as_py().year
            return Ambiguity(
                f"has years of two digits, and {shown(text.filter(is_far_ahead)[0].as_py())} could be in {year - 100} "
                f"or in {year}. Set input.csv.first_year to the earliest year that two digits can mean."
            )
    return None
