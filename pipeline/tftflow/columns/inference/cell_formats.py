"""What a column of text holds, and how each file spells its numbers or dates, judged from a sample.

A file's own values decide. Where they could be read two ways, a precedent may: the fit, or another file.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers, date_text, spelling, units
from tftflow.columns.inference import date_series
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import PLAIN, CellFormat, ReadSpec
from tftflow.config.settings import ColumnType, CsvSettings
from tftflow.errors import TftflowError

ENOUGH = 0.95  # of a column's values, for it to be numbers or dates
NUMBER_LIKE = r"^[-+\x{2212}]?[\d.,][\d.,' \x{2019}\x{a0}\x{202f}\x{2009}]*([eE][-+]?\d+)?$"
DATE_LIKE = r"(?i)^\d{1,4}[-/.]\d\d?[-/.]\d|\d[-\w]* ?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)|^\w+\.? \d.*\d{4}"
_PROBE = 200  # values that are looked at before all are
_POINT, _COMMA = CellFormat(".", True), CellFormat(",", True)
_SPREADSHEET_ERROR = r"^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|#+)$"  # bad cells, but no sign of text
_BOOL_SETS = ({"true", "false", "yes", "no"}, {"y", "n"}, {"t", "f"})
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y")
_CLEAR_DATES = (
    *(date_text.ISO, "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d%b%Y"),
    *("%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%a, %b %d, %Y", "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"),
)


class Text(NamedTuple):
    """A column's sampled cells, and the number of each one's file."""

    values: pa.Array
    files: np.ndarray

    def present(self, values: pa.Array) -> Text:
        """``values`` stand in for the cells, and the null ones go."""
        return Text(values.drop_null(), self.files[buffers.flags(values.is_valid())])

    def example(self, file: int, pattern: str) -> str:
        """The file's first value that matches, as a message quotes it."""
        found = pc.and_(pa.array(self.files == file), pc.match_substring_regex(self.values, pattern))
        return shown(self.values.filter(found)[0].as_py())

    def by_file(self, mask: pa.Array, files: int) -> np.ndarray:
        return np.bincount(self.files[buffers.flags(mask)], minlength=files)


@dataclass(frozen=True)
class Candidate:
    """A column of numbers or dates, and for each file the one or two formats that fit best."""

    text: Text  # present and cleaned
    options: Sequence[tuple[CellFormat, ...]]  # none: the file has no value, or numbers without a point or comma
    is_date: bool = False
    marks: Sequence[str] = ()  # which of the point and the comma each file's numbers hold
    unit: str | None = None  # as in CellFormat; the text is without it


@dataclass(frozen=True)
class Precedent:
    """The formats that a fit read its files with, or that one file's values prove."""

    delimiter: str
    numbers: Mapping[str, CellFormat] = field(default_factory=dict)
    dates: Mapping[str, CellFormat] = field(default_factory=dict)
    fractions: Collection[str] = ()  # the columns that have some

    @classmethod
    def of(cls, read_spec: ReadSpec) -> Precedent:
        types = {column.name: column.type for column in read_spec.columns}
        fractions = {name for name, kind in types.items() if kind == "float"}
        numbers = dict.fromkeys(fractions, PLAIN) | {
            n: one for n, one in read_spec.cell_formats.items() if not one.dates
        }
        times = {name: one for name, one in read_spec.cell_formats.items() if one.dates}
        if read_spec.mixed:
            numbers, times = {}, {name: one for name, one in times.items() if not _order(one)}
        return cls(read_spec.dialect.delimiter if read_spec.dialect else ",", numbers, times, fractions)


def probe(text: pa.Array) -> pa.Array:
    return text if len(text) <= _PROBE else text.take(np.linspace(0, len(text) - 1, _PROBE).astype(np.int64))


def matches(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def examine(
    text: Text, files: int, fixed: ColumnType | None, settings: CsvSettings, fitted: CellFormat | None
) -> Candidate | tuple[ColumnType, str]:
    """Numbers or dates; or else the column's type and the reason for it. ``fitted`` is the fit's format."""
    if fixed in ("string", "bool"):
        return fixed, ""
    text = text.present(spelling.without(text.values, settings.null_values) if settings.null_values else text.values)
    if not len(text.values) and not fixed:
        return "string", "no values"
    may_be_date = fixed == "timestamp" or (not fixed and bool(settings.timestamp_formats))
    if not may_be_date and settings.decimal != "," and spelling.parse_quickly(text.values, "float", PLAIN) is not None:
        if not (buffers.bytes_of(text.values) == ord(".")).any():
            return Candidate(text, [()] * files, marks=[""] * files)
        return _as_numbers(text, files, 0, settings.decimal, all_plain=True) or ("string", "text")
    some = spelling.cleaned(probe(text.values), settings.null_values).drop_null()
    like_numbers = pc.or_(pc.match_substring_regex(some, NUMBER_LIKE), units.units_of(some).is_valid())
    numbers = fixed != "timestamp" and bool(fixed or like_numbers.true_count >= len(some) / 2)
    times = may_be_date or (not fixed and matches(some, DATE_LIKE) >= len(some) / 2)
    if not (numbers or times or matches(some, r"(?i)^(true|false|yes|no|[ynft])$") == len(some)):
        return "string", "text"
    given = text.values
    text = text.present(spelling.cleaned(given, settings.null_values))
    if not len(text.values) and not fixed:
        are_file_suffixes = matches(given, r"^\s*\.[a-zA-Z]\s*$") > 0  # .c is missing only among numbers
        return ("string", "text") if are_file_suffixes else ("float", "only marks for missing values")
    needed = 0 if fixed else max(1, ENOUGH * (len(text.values) - matches(text.values, _SPREADSHEET_ERROR)))
    if times and (found := _as_dates(text, files, needed, settings.timestamp_formats, fitted)):
        return found
    if numbers and (found := _as_shown_numbers(text, files, needed, settings.decimal, fitted)):
        return found
    words = set(pc.unique(pc.ascii_lower(text.values)).slice(0, 5).to_pylist())
    return ("bool", "true or false") if words <= _BOOL_SETS[0] or words in _BOOL_SETS else ("string", "text")


def _best(fits: Mapping[CellFormat, np.ndarray], needed: float) -> list[list[CellFormat]] | None:
    """For each file, the formats that read most of its values; None when too few are read in all."""
    counts = np.array(list(fits.values()))
    if counts.max(axis=0).sum() < needed:
        return None
    return [[one for one, count in zip(fits, row, strict=True) if 0 < count == max(row)] for row in counts.T.tolist()]


def _as_shown_numbers(
    text: Text, files: int, needed: float, decimal: str | None, fitted: CellFormat | None
) -> Candidate | None:
    """A column has one unit. Where it must be numbers, the cells in any other make bad rows."""
    is_bare = pc.match_substring_regex(text.values, NUMBER_LIKE).false_count == 0
    found = [] if is_bare else units.found_in(pc.unique(text.values))
    if not found:
        return _as_numbers(text, files, needed, decimal)
    if len(found) > 1 and needed:
        return None
    unit = (fitted and fitted.unit) or found[0]
    candidate = _as_numbers(Text(units.bare(text.values, unit), text.files), files, needed, decimal)
    return candidate and replace(candidate, unit=unit)


def _as_numbers(
    text: Text, files: int, needed: float, decimal: str | None, all_plain: bool = False
) -> Candidate | None:
    fits = {
        one: text.values.is_valid()
        if all_plain and one.decimal == "."
        else pc.match_substring_regex(text.values, spelling.number_pattern(one))
        for one in (PLAIN, _POINT, _COMMA)
        if decimal in (None, one.decimal)
    }
    if (best := _best({one: text.by_file(fit, files) for one, fit in fits.items()}, needed)) is None:
        return None
    is_number = functools.reduce(pc.or_, fits.values())
    counts = {mark: text.by_file(pc.and_(is_number, pc.match_substring(text.values, mark)), files) for mark in ".,"}
    marks = ["".join(mark for mark in counts if counts[mark][file]) for file in range(files)]
    options = [
        tuple(one for one in some if one != _POINT or PLAIN not in some) if held else ()
        for some, held in zip(best, marks, strict=True)
    ]
    return Candidate(text, options, marks=marks)


def _as_dates(
    text: Text, files: int, needed: float, given: Sequence[str] | None, fitted: CellFormat | None
) -> Candidate | None:
    """``needed`` is 0 when these are known to be dates."""
    known = fitted.dates if fitted else ()
    if not given and known[:1] in ((), (date_text.ISO,)) and date_text.parse_iso_quickly(text.values) is not None:
        iso = (CellFormat(dates=(date_text.ISO,)),) if len(text.values) and not _order(fitted or PLAIN) else ()
        return Candidate(text, [iso] * files, True)
    encoded = pc.dictionary_encode(text.values)
    distinct = encoded.dictionary
    clear = (*given, date_text.ISO) if given else _CLEAR_DATES
    if needed:  # any whole number could be epoch seconds
        clear = tuple(one for one in clear if one != date_text.EPOCH)
    if not given and not matches(distinct, r"^(\d\.|\d\d\.\d\.)"):  # 1.2.10 is a version
        clear += ("%d.%m.%y",)
    families = [clear] if given else [known, clear, clear + _DAY_FIRST, clear + _MONTH_FIRST]
    if not (needed or given or known):
        families += [("%Y%m%d",), (date_text.ISO_MONTH,), (date_text.ISO_COMPACT,), (date_text.EPOCH,)]
    some = pa.concat_arrays([probe(distinct), text.values.take(np.unique(text.files, return_index=True)[1])])
    is_used = functools.cache(lambda one: date_text.parse_dates(some, [one]).null_count < len(some))
    fits: dict[CellFormat, np.ndarray] = {}
    for family in filter(None, families):
        used = family if family is known else tuple(filter(is_used, family))
        if (key := CellFormat(dates=tuple(given or used))) not in fits:
            fits[key] = text.by_file(date_text.parse_dates(distinct, used).is_valid().take(encoded.indices), files)
    if (best := _best(fits, needed)) is None:
        return None
    options = [
        (*some[:1], *[one for one in some if _order(some[0]) and _order(one) not in (None, _order(some[0]))][:1])
        for some in best
    ]
    return Candidate(text, options, True)


def _order(cell_format: CellFormat) -> str | None:
    """%d or %m, for dates that could as well start with the other."""
    found = {one[:2] for one in cell_format.dates if re.match("%d[-/]%m|%m[-/]%d", one)}
    return found.pop() if len(found) == 1 else None


def _choice(cell_format: CellFormat, is_date: bool) -> str | None:
    return _order(cell_format) if is_date else cell_format.decimal


class Formats:
    """Chooses each file's format for each column."""

    def __init__(
        self,
        candidates: Mapping[str, Candidate],
        files: Sequence[tuple[str, str]],
        settings: CsvSettings,
        fit: Precedent | None,
    ) -> None:
        """``files`` holds each one's path and delimiter."""
        self._candidates, self._files, self._settings, self._fit = candidates, files, settings, fit
        self._own = [self._proved(file) for file in range(len(files))]
        self._precedents = [*self._own, *filter(None, [fit])]
        self._choices = functools.cache(self._choices_of)
        self._series_format = functools.cache(self._format_of_series)

    def of(self, name: str) -> list[CellFormat]:
        candidate, files = self._candidates[name], range(len(self._files))
        if not candidate.is_date:
            return [replace(self._number_format(name, file), unit=candidate.unit) for file in files]
        fitted = self._fit.dates.get(name, PLAIN) if self._fit else PLAIN
        first_year = self._settings.first_year or fitted.first_year
        formats = (self._date_format(name, file) for file in files)
        return [replace(one, first_year=first_year) if date_text.has_short_years(one.dates) else one for one in formats]

    def _proved(self, file: int) -> Precedent:
        sure = {name: one for name, one in self._candidates.items() if len(one.options[file]) == 1}
        numbers = {
            name: _with_seen_grouping(one.options[file][0], one.marks[file])
            for name, one in sure.items()
            if not one.is_date
        }
        fractions = {name for name, one in numbers.items() if one.decimal in sure[name].marks[file]}
        if self._files[file][1] == ",":
            fractions |= {name for name, one in self._candidates.items() if PLAIN in one.options[file]}
        times = {name: one.options[file][0] for name, one in sure.items() if one.is_date}
        return Precedent(self._files[file][1], numbers, times, fractions)

    def _choices_of(self, precedent: int, *, is_date: bool) -> frozenset[str]:
        formats = self._precedents[precedent].dates if is_date else self._precedents[precedent].numbers
        return frozenset(filter(None, (_choice(one, is_date) for one in formats.values())))

    def _settled(self, name: str, file: int, *, is_date: bool) -> tuple[str | None, bool]:
        """The decimal mark or the order that other values show, and whether the file's own show it.

        A precedent counts only if the file does not contradict it and, for numbers, has its delimiter.
        """
        own = self._choices(file, is_date=is_date)
        alike = [
            number
            for number, one in enumerate(self._precedents)
            if own <= self._choices(number, is_date=is_date) and (is_date or one.delimiter == self._files[file][1])
        ]
        formats = (self._precedents[n].dates if is_date else self._precedents[n].numbers for n in alike)
        in_column = frozenset(filter(None, (_choice(one[name], is_date) for one in formats if name in one)))
        for found in (in_column, own, frozenset[str]().union(*(self._choices(n, is_date=is_date) for n in alike))):
            if len(found) == 1:
                return min(found), found <= own
        return None, False

    def _groups_thousands(self, file: int, decimal: str) -> bool:
        alike = (one for one in self._precedents if one.delimiter == self._files[file][1])
        return any(each.grouped and each.decimal == decimal for one in alike for each in one.numbers.values())

    def _number_format(self, name: str, file: int) -> CellFormat:
        options, marks = self._candidates[name].options[file], self._candidates[name].marks[file]
        if self._settings.decimal:
            return _with_seen_grouping(CellFormat(self._settings.decimal, thousands=True), marks)
        if not options:
            return self._format_without_marks(name, file)
        if len(options) == 1:
            return _with_seen_grouping(options[0], marks)
        chosen = self._format_by_precedent(name, file) or self._format_by_delimiter(name, file)
        if chosen is None:
            raise self._ambiguous_number(name, file)
        return _with_seen_grouping(chosen, marks)

    def _format_without_marks(self, name: str, file: int) -> CellFormat:
        """For a file whose sampled numbers have no point or comma. Its other rows may have one."""
        has_spacers = _has_spacers(self._candidates[name], file)
        if any("," in self._choices(number, is_date=False) for number in range(len(self._precedents))):
            decimal, is_own = self._settled(name, file, is_date=False)
            if decimal == ",":
                return CellFormat(",", thousands=is_own or has_spacers or self._groups_thousands(file, ","))
        fitted = self._fit.numbers.get(name) if self._fit and self._fit.delimiter == self._files[file][1] else None
        return _POINT if has_spacers or (fitted and fitted.thousands) else PLAIN

    def _format_by_precedent(self, name: str, file: int) -> CellFormat | None:
        """For numbers such as 1.250: the format whose decimal mark other columns, other files or the fit show."""
        candidate = self._candidates[name]
        decimal, is_own = self._settled(name, file, is_date=False)
        # Reading a mark as a thousands separator takes more than having seen the other one as a decimal mark.
        if decimal and (is_own or decimal in candidate.marks[file] or self._groups_thousands(file, decimal)):
            return next(option for option in candidate.options[file] if option.decimal == decimal)
        return None

    def _format_by_delimiter(self, name: str, file: int) -> CellFormat | None:
        """Failing a precedent, a file without semicolons has a decimal point, unless other files speak against it."""
        candidate, delimiter = self._candidates[name], self._files[file][1]
        with_point = candidate.options[file][0]
        has_fractions = any(name in precedent.fractions for precedent in self._precedents) or any(
            self._choices(other, is_date=False) & set(marks) for other, marks in enumerate(candidate.marks)
        )
        if delimiter == ",":
            is_clear = with_point == PLAIN or self._groups_thousands(file, ".") or not has_fractions
            return with_point if is_clear else None
        has_one_delimiter = all(precedent.delimiter == delimiter for precedent in self._precedents)
        return PLAIN if with_point == PLAIN and delimiter != ";" and (has_fractions or has_one_delimiter) else None

    def _ambiguous_number(self, name: str, file: int) -> TftflowError:
        return TftflowError(
            f"{self._example(name, file, '[.,]')} could have a decimal mark or a thousands separator, and no other "
            'value settles it. Set input.csv.decimal to "." or ",".',
            ("input", "csv", "decimal"),
        )

    def _date_format(self, name: str, file: int) -> CellFormat:
        options = self._candidates[name].options[file]
        if not options:
            fitted = self._fit.dates.get(name, PLAIN) if self._fit else PLAIN
            return CellFormat(dates=self._settings.timestamp_formats or fitted.dates)
        order = self._settled(name, file, is_date=True)[0] if len(options) > 1 else _order(options[0])
        if settled := [option for option in options if _order(option) == order]:
            return settled[0]
        if series_format := self._series_format(name, options):
            return series_format
        choices = " or ".join(f'["{option.dates[-1]}"]' for option in options)
        raise TftflowError(
            f"{self._example(name, file, '')} could be day-first or month-first. Set input.csv.timestamp_formats to "
            f"{choices}, or make the column a string in input.types.",
            ("input", "csv", "timestamp_formats"),
        )

    def _format_of_series(self, name: str, options: tuple[CellFormat, ...]) -> CellFormat | None:
        """Where no day is above 12, the dates of all files together may still be a series of years or of months."""
        cells = self._candidates[name].text.values
        if new_years_days := date_series.new_years_days(cells):
            return CellFormat(dates=new_years_days)
        return next((option for option in options if date_series.are_monthly(cells, option.dates)), None)

    def _example(self, name: str, file: int, pattern: str) -> str:
        return f"{self._files[file][0]}: in column {name!r}, {self._candidates[name].text.example(file, pattern)}"


def _with_seen_grouping(cell_format: CellFormat, marks: str) -> CellFormat:
    """Records whether these marks hold a thousands separator."""
    return replace(cell_format, grouped=cell_format.thousands and bool(marks.replace(cell_format.decimal, "")))


def _has_spacers(candidate: Candidate, file: int) -> bool:
    start, end = np.searchsorted(candidate.text.files, [file, file + 1])
    held = buffers.bytes_of(candidate.text.values[start:end])
    return bool(((held == ord(" ")) | (held == ord("'")) | (held > 127)).any())


def pooled(formats: Iterable[CellFormat]) -> CellFormat | None:
    """One format for files that look alike; None when they disagree."""
    formats = list(dict.fromkeys(formats))
    if len({one.decimal for one in formats}) > 1 or len(set(filter(None, map(_order, formats)))) > 1:
        return None
    times = tuple(dict.fromkeys(each for one in formats for each in one.dates))
    thousands, grouped = any(one.thousands for one in formats), any(one.grouped for one in formats)
    first_year = next((one.first_year for one in formats if one.first_year), None)
    return CellFormat(formats[0].decimal, thousands, times, grouped, formats[0].unit, first_year)
