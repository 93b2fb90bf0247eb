"""Revises a column's type by what the config does with it. Each function returns the first guess, or a better one."""

from __future__ import annotations

from dataclasses import replace

import pyarrow.compute as pc

from tftflow.columns import limits, shaping, spelling
from tftflow.columns.casting import Target
from tftflow.columns.inference import date_series, digit_dates, keys, profiles
from tftflow.columns.inference.candidates import matches, probe
from tftflow.columns.inference.precision import Needs
from tftflow.columns.inference.text_types import Guess
from tftflow.columns.kinds import Column
from tftflow.columns.parsed import Sample
from tftflow.config.settings import CsvSettings


def as_key(sample: Sample, name: str, guess: Guess, needs: Needs) -> Guess:
    """Makes a key that is spelt like a fraction text, where numbers would not tell its values apart."""
    use = needs.keys.get(name)
    if not use or guess.type != "float":
        return guess
    text = profiles.cells_to_parse(sample, name, "string")
    if text is None:
        return guess
    sampled_bytes = sum(file.size for file in sample.files) * (sample.expansion or 1)
    is_whole_input = len(sample.files) < limits.SAMPLE_FILES and sampled_bytes <= limits.SAMPLE_BYTES
    return keys.as_key(name, guess, text, use, is_whole_input=is_whole_input)


def as_digit_dates(sample: Sample, name: str, guess: Guess, needs: Needs, settings: CsvSettings) -> Guess:
    """Makes ints such as 20240131 dates where the config takes them for times, unless it gives other formats."""
    if settings.timestamp_formats or name not in needs.epochs or guess.type != "int":
        return guess
    column = Column("int", profiles.profile_of(sample.arrays(name)).shape, name=name)
    ints, _ = shaping.convert_groups(sample.groups, [Target(column, null_values=settings.null_values)])
    if digit_dates.digit_format(ints[name]) != digit_dates.DAY_FORMAT:
        return guess
    dates = _as_times(sample, name, digit_dates.DAY_FORMAT, settings)
    return replace(dates, reason="dates such as 20240131, since it is taken for a time")


def as_iso_times(sample: Sample, name: str, guess: Guess, needs: Needs, settings: CsvSettings) -> Guess:
    """Makes text such as 1949-01 or 20141013T000000 a time where it is taken for one, or only gets default steps.

    Such text also serves as a key, a token or the name of a folder, so any other use leaves it as it is.
    """
    uses = (needs.texts, needs.tested, needs.kept, needs.exact, needs.keys, sample.partitions)
    is_only_defaulted = name in needs.by_type and not any(name in columns for columns in uses)
    if settings.timestamp_formats or guess.reason != "text" or not (is_only_defaulted or name in needs.epochs):
        return guess
    text = profiles.cells_to_parse(sample, name, "string")
    if text is None or not matches(probe(text.values.drop_null()), r"^\s*\d{4}"):
        return guess
    distinct = spelling.without(pc.unique(text.values), settings.null_values or ())
    date_format = date_series.iso_format(spelling.cleaned(distinct, settings.null_values).drop_null())
    return _as_times(sample, name, date_format, settings) if date_format else guess


def _as_times(sample: Sample, name: str, date_format: str, settings: CsvSettings) -> Guess:
    """Examines the column again, as times in this format."""
    with_format = settings.model_copy(update={"timestamp_formats": (date_format,)})
    return profiles.guess_types(sample, [name], {name: "timestamp"}, with_format, ()).columns[name]
