"""Chooses the format in which each sampled file spells each column's numbers or dates.

A file's own values decide where they can. Where they could be read two ways, as 1.250 and 01/02/2024 can, a precedent
may decide: the file's other columns, another file, or the fit. Failing that, the user is asked.

A *convention* is what such two readings differ in: the decimal mark for numbers, and for dates whether the day or the
month comes first.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from tftflow.columns import buffers, date_text
from tftflow.columns.inference import date_series
from tftflow.columns.inference.candidates import POINT_WITH_THOUSANDS, Candidate, date_order
from tftflow.columns.read_spec import PLAIN, CellFormat, ReadSpec
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError

_Subject = Literal["numbers", "dates"]


class SampledFile(NamedTuple):
    path: str
    delimiter: str


@dataclass(frozen=True)
class Precedent:
    """Holds the formats that a fit read its files with, or that the values of one file prove."""

    delimiter: str
    numbers: Mapping[str, CellFormat] = field(default_factory=dict)  # by column
    dates: Mapping[str, CellFormat] = field(default_factory=dict)  # by column
    fractions: Collection[str] = ()  # the columns whose numbers have fractions

    @classmethod
    def of(cls, read_spec: ReadSpec) -> Precedent:
        """Returns a fit's precedent. If the fit's own files disagreed, it sets none for any convention."""
        fractions = {column.name for column in read_spec.columns if column.type == "float"}
        numbers = dict.fromkeys(fractions, PLAIN)
        dates = {}
        for name, cell_format in read_spec.cell_formats.items():
            if cell_format.dates:
                dates[name] = cell_format
            else:
                numbers[name] = cell_format
        if read_spec.mixed:
            numbers = {}
            dates = {name: cell_format for name, cell_format in dates.items() if not date_order(cell_format)}
        return cls(read_spec.dialect.delimiter if read_spec.dialect else ",", numbers, dates, fractions)

    def convention(self, name: str, subject: _Subject) -> str | None:
        """Returns the convention that one column shows, if it shows any."""
        if subject == "dates":
            return date_order(self.dates[name]) if name in self.dates else None
        return self.numbers[name].decimal if name in self.numbers else None

    @functools.cached_property
    def conventions(self) -> dict[_Subject, set[str]]:
        """Returns the conventions that any of the columns show."""
        return {
            "numbers": {cell_format.decimal for cell_format in self.numbers.values()},
            "dates": set(filter(None, map(date_order, self.dates.values()))),
        }


class _Evidence(NamedTuple):
    convention: str | None  # None if the precedents show none, or disagree
    is_from_same_file: bool = False


class FormatChooser:
    """Chooses among the options that each file has for each column. A file is given by its index in ``files``."""

    def __init__(
        self,
        candidates: Mapping[str, Candidate],
        files: Sequence[SampledFile],
        settings: CsvSettings,
        fit: Precedent | None,
    ) -> None:
        self._candidates = candidates
        self._files = files
        self._settings = settings
        self._fit = fit
        # Each file's precedent has the file's index, and the fit's comes last.
        self._precedents = [self._precedent_of(file) for file in range(len(files))]
        if fit:
            self._precedents.append(fit)
        self._series_format = functools.cache(self._format_of_series)

    def formats_of(self, name: str) -> list[CellFormat]:
        """Returns the column's format in each file, or raises TftflowError if nothing settles one of them."""
        candidate = self._candidates[name]
        files = range(len(self._files))
        if not candidate.is_date:
            return [replace(self._number_format(name, file), unit=candidate.unit) for file in files]
        first_year = self._settings.first_year or self._fitted_date_format(name).first_year
        formats = [self._date_format(name, file) for file in files]
        return [
            replace(cell_format, first_year=first_year) if date_text.has_short_years(cell_format.dates) else cell_format
            for cell_format in formats
        ]

    def _precedent_of(self, file: int) -> Precedent:
        """Collects what a file proves, which is the format of each column that has only one option in it."""
        delimiter = self._files[file].delimiter
        numbers: dict[str, CellFormat] = {}
        dates: dict[str, CellFormat] = {}
        fractions = set()
        for name, candidate in self._candidates.items():
            options = candidate.options[file]
            if delimiter == "," and PLAIN in options:
                fractions.add(name)
            if len(options) != 1:
                continue
            if candidate.is_date:
                dates[name] = options[0]
            else:
                numbers[name] = _with_seen_grouping(options[0], candidate.punctuation[file])
                if options[0].decimal in candidate.punctuation[file]:
                    fractions.add(name)
        return Precedent(delimiter, numbers, dates, fractions)

    def _evidence(self, name: str, file: int, subject: _Subject) -> _Evidence:
        """Finds the convention that other values show for a column of a file.

        The same column elsewhere counts most, then the file's other columns, and then any column elsewhere. A precedent
        counts only if the file does not contradict it and, for numbers, has its delimiter.
        """
        in_file = self._precedents[file].conventions[subject]
        relevant = self._precedents if subject == "dates" else self._precedents_with_delimiter_of(file)
        agreeing = [precedent for precedent in relevant if in_file <= precedent.conventions[subject]]
        in_column = {convention for precedent in agreeing if (convention := precedent.convention(name, subject))}
        anywhere = {convention for precedent in agreeing for convention in precedent.conventions[subject]}
        for conventions in (in_column, in_file, anywhere):
            if len(conventions) == 1:
                (convention,) = conventions
                return _Evidence(convention, is_from_same_file=convention in in_file)
        return _Evidence(None)

    def _precedents_with_delimiter_of(self, file: int) -> list[Precedent]:
        delimiter = self._files[file].delimiter
        return [precedent for precedent in self._precedents if precedent.delimiter == delimiter]

    def _groups_thousands(self, file: int, decimal: str) -> bool:
        """Tells whether a file like this one was seen to separate thousands, in numbers with this decimal mark."""
        return any(
            cell_format.grouped and cell_format.decimal == decimal
            for precedent in self._precedents_with_delimiter_of(file)
            for cell_format in precedent.numbers.values()
        )

    def _number_format(self, name: str, file: int) -> CellFormat:
        options = self._candidates[name].options[file]
        punctuation = self._candidates[name].punctuation[file]
        if self._settings.decimal:
            return _with_seen_grouping(CellFormat(self._settings.decimal, thousands=True), punctuation)
        if not options:
            return self._format_without_punctuation(name, file)
        if len(options) == 1:
            return _with_seen_grouping(options[0], punctuation)
        chosen = self._format_by_precedent(name, file) or self._format_by_delimiter(name, file)
        if chosen is None:
            raise self._ambiguous_number(name, file)
        return _with_seen_grouping(chosen, punctuation)

    def _format_without_punctuation(self, name: str, file: int) -> CellFormat:
        """Chooses for a file whose sampled numbers have no point or comma. Its other rows may have one."""
        has_spacers = _has_spacers(self._candidates[name], file)
        if any("," in precedent.conventions["numbers"] for precedent in self._precedents):
            evidence = self._evidence(name, file, "numbers")
            if evidence.convention == ",":
                thousands = evidence.is_from_same_file or has_spacers or self._groups_thousands(file, ",")
                return CellFormat(",", thousands=thousands)
        fitted = PLAIN
        if self._fit and self._fit.delimiter == self._files[file].delimiter:
            fitted = self._fit.numbers.get(name, PLAIN)
        return POINT_WITH_THOUSANDS if has_spacers or fitted.thousands else PLAIN

    def _format_by_precedent(self, name: str, file: int) -> CellFormat | None:
        """Chooses, for numbers such as 1.250, the decimal mark that other columns, other files or the fit show."""
        candidate = self._candidates[name]
        decimal, is_from_same_file = self._evidence(name, file, "numbers")
        if decimal is None:
            return None
        # To take a point or a comma for a thousands separator, another file's decimal mark alone is not enough.
        if is_from_same_file or decimal in candidate.punctuation[file] or self._groups_thousands(file, decimal):
            return next(option for option in candidate.options[file] if option.decimal == decimal)
        return None

    def _format_by_delimiter(self, name: str, file: int) -> CellFormat | None:
        """Gives a file without semicolons a decimal point, unless other files speak against it."""
        candidate = self._candidates[name]
        delimiter = self._files[file].delimiter
        with_point = candidate.options[file][0]
        has_fractions = self._has_fractions(name)
        if delimiter == ",":
            is_clear = with_point == PLAIN or self._groups_thousands(file, ".") or not has_fractions
            return with_point if is_clear else None
        if with_point != PLAIN or delimiter == ";":
            return None
        has_one_delimiter = all(precedent.delimiter == delimiter for precedent in self._precedents)
        return PLAIN if has_fractions or has_one_delimiter else None

    def _has_fractions(self, name: str) -> bool:
        """Tells whether the column is known to have fractions in the fit, or in any file."""
        if any(name in precedent.fractions for precedent in self._precedents):
            return True
        return any(
            self._precedents[file].conventions["numbers"] & set(punctuation)
            for file, punctuation in enumerate(self._candidates[name].punctuation)
        )

    def _ambiguous_number(self, name: str, file: int) -> TftflowError:
        return TftflowError(
            f"{self._example(name, file, '[.,]')} could have a decimal mark or a thousands separator, and no other "
            'value settles it. Set input.csv.decimal to "." or ",".',
            ("input", "csv", "decimal"),
        )

    def _fitted_date_format(self, name: str) -> CellFormat:
        return self._fit.dates.get(name, PLAIN) if self._fit else PLAIN

    def _date_format(self, name: str, file: int) -> CellFormat:
        options = self._candidates[name].options[file]
        if not options:
            return CellFormat(dates=self._settings.timestamp_formats or self._fitted_date_format(name).dates)
        if len(options) == 1:
            return options[0]
        order = self._evidence(name, file, "dates").convention
        for option in options:
            if date_order(option) == order:
                return option
        if series_format := self._series_format(name, options):
            return series_format
        raise self._ambiguous_date(name, file)

    def _format_of_series(self, name: str, options: tuple[CellFormat, ...]) -> CellFormat | None:
        """Chooses, where no day is above 12, the format that makes all files' dates a series of years or of months."""
        cells = self._candidates[name].text.values
        if new_years_days := date_series.new_years_days(cells):
            return CellFormat(dates=new_years_days)
        return next((option for option in options if date_series.are_monthly(cells, option.dates)), None)

    def _ambiguous_date(self, name: str, file: int) -> TftflowError:
        choices = " or ".join(f'["{option.dates[-1]}"]' for option in self._candidates[name].options[file])
        return TftflowError(
            f"{self._example(name, file, '')} could be day-first or month-first. Set input.csv.timestamp_formats to "
            f"{choices}, or make the column a string in input.types.",
            ("input", "csv", "timestamp_formats"),
        )

    def _example(self, name: str, file: int, pattern: str) -> str:
        """Starts a message with the file, the column and its first cell that matches the pattern."""
        return f"{self._files[file].path}: in column {name!r}, {self._candidates[name].text.example(file, pattern)}"


def _with_seen_grouping(cell_format: CellFormat, punctuation: str) -> CellFormat:
    """Records in the format whether a file's punctuation includes a thousands separator."""
    has_separator = bool(punctuation.replace(cell_format.decimal, ""))
    return replace(cell_format, grouped=cell_format.thousands and has_separator)


def _has_spacers(candidate: Candidate, file: int) -> bool:
    """Tells whether a file's numbers hold a space, an apostrophe or a character beyond ASCII, as between thousands."""
    start, end = np.searchsorted(candidate.text.files, [file, file + 1])
    data = buffers.bytes_of(candidate.text.values[start:end])
    return bool(((data == ord(" ")) | (data == ord("'")) | (data > 127)).any())


def pooled(formats: Iterable[CellFormat]) -> CellFormat | None:
    """Returns one format that reads all that these do, or None if they disagree on a convention."""
    formats = list(dict.fromkeys(formats))
    decimal_marks = {cell_format.decimal for cell_format in formats}
    date_orders = set(filter(None, map(date_order, formats)))
    if len(decimal_marks) > 1 or len(date_orders) > 1:
        return None
    return CellFormat(
        decimal=formats[0].decimal,
        thousands=any(cell_format.thousands for cell_format in formats),
        dates=tuple(dict.fromkeys(date_format for cell_format in formats for date_format in cell_format.dates)),
        grouped=any(cell_format.grouped for cell_format in formats),
        unit=formats[0].unit,
        first_year=next((cell_format.first_year for cell_format in formats if cell_format.first_year), None),
    )
