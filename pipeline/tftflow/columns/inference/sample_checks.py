"""Yields the refusals and warnings that a sample gives cause for. Only the columns that the job uses count."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.casting import EPOCH_TYPES
from tftflow.columns.inference import digit_dates
from tftflow.columns.inference.ambiguities import Ambiguity
from tftflow.columns.inference.precision import Needs
from tftflow.columns.inference.profiles import has_values
from tftflow.columns.parsed import Fault, Sample, shown
from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import TftflowError

_TYPES = ("input", "types")
_SERIAL_DAYS = (10_000, 80_000)  # as a spreadsheet counts them: from 1927 to 2119
_FORMS = {"NFC": "as one character (NFC)", "NFD": "apart from their letters (NFD)"}


def ambiguous_columns(
    sample: Sample, read_spec: ReadSpec, ambiguities: Mapping[str, Ambiguity], needs: Needs
) -> Iterator[TftflowError]:
    """Refuses the columns that have two readings, where the choice matters to the job."""
    for name, ambiguity in ambiguities.items():
        if name not in read_spec.unused and (name in needs.by_type or not ambiguity.only_for_features):
            yield TftflowError(f"{_files_with(sample, name)}: column {name!r} {ambiguity.message}", _TYPES)


def spelling_warnings(read_spec: ReadSpec, spellings: Mapping[str, tuple[str, str]], needs: Needs) -> Iterator[str]:
    """Warns of two spellings of one token, in the columns whose tokens no step of the config looks after."""
    for name, (first, second) in spellings.items():
        if name in read_spec.unused or name not in needs.by_type:
            continue
        look_the_same = unicodedata.normalize("NFKC", first) == unicodedata.normalize("NFKC", second)
        pair = f"{first[:60]!a} and {second[:60]!a}" if look_the_same else f"{shown(first)} and {shown(second)}"
        yield (
            f"Column {name!r} has both {pair}, which are read as they are, as two tokens. To make them one, begin its "
            "steps with `lower` or `regex_replace`."
        )


def unreadable_columns(sample: Sample, read_spec: ReadSpec) -> Iterator[TftflowError]:
    """Refuses the columns that the job would use, but whose stored type no tensor holds."""
    for name, kind in sample.unreadable.items():
        if name in read_spec.run.used_if_present:
            message = f"no tensor holds the type of column {name!r}, {kind}. `drop` it, or export it in another type."
            yield TftflowError(f"{sample.files[0].name}: {message}", ("drop",))


def other_accents(sample: Sample, forms: Mapping[str, str], fitted: Mapping[str, str]) -> Iterator[TftflowError]:
    """Refuses the columns that write accents in another Unicode form than the fitted files did."""
    for name, form in forms.items():
        if fitted.get(name, form) != form:
            yield TftflowError(
                f"{_files_with(sample, name)}: column {name!r} writes accents {_FORMS[form]}, and the fitted files "
                f"wrote them {_FORMS[fitted[name]]}, so the fit would know none of those tokens. Save the file as "
                f"{fitted[name]}. To take it as it is, make the column a string in input.types.",
                _TYPES,
            )


def other_epoch_units(sample: Sample, batch: pa.RecordBatch, faults: Sequence[Fault]) -> Iterator[TftflowError]:
    """Refuses the columns of times whose numbers are all too large to be seconds."""
    reasons = {fault.column: fault.reason for fault in faults if EPOCH_TYPES in fault.reason}
    for name, reason in reasons.items():
        if not has_values(batch[name]):
            yield TftflowError(f"{_files_with(sample, name)}: in column {name!r}, {reason}.", _TYPES)


def serial_dates(sample: Sample, read_spec: ReadSpec, batch: pa.RecordBatch) -> Iterator[TftflowError]:
    """Refuses the columns of times whose numbers could count a spreadsheet's days as well as seconds."""
    if not (sample.format.is_text and read_spec.compatibility.exact) or digit_dates.says_epoch_seconds(read_spec):
        return
    times = [column.name for column in read_spec.columns if column.type == "timestamp"]
    ints_as_times = [name for name in read_spec.names if name in read_spec.epochs]
    for name in times + ints_as_times:
        low, high = pc.min_max(buffers.unnest(batch[name])[1]).as_py().values()
        could_be_days = low is not None and _SERIAL_DAYS[0] <= low <= high <= _SERIAL_DAYS[1]
        if could_be_days and name not in read_spec.unused and read_spec.cell_format(name).dates in ((), ("%s",)):
            yield TftflowError(
                f"{_files_with(sample, name)}: column {name!r} has numbers such as {low:g}, which could be a "
                "spreadsheet's serial dates, or seconds on the first day of 1970. Export them as dates or, if they are "
                'seconds, set input.csv.timestamp_formats to ["%s"].',
                ("input", "csv", "timestamp_formats"),
            )


def dates_as_epochs(read_spec: ReadSpec, batch: pa.RecordBatch, needs: Needs) -> Iterator[TftflowError]:
    """Refuses the columns that are taken for times, if their numbers look like dates but are read as epoch seconds."""
    if digit_dates.says_epoch_seconds(read_spec):
        return
    for column in read_spec.columns:
        if column.name not in needs.epochs or column.type not in ("int", "timestamp"):
            continue
        counts_seconds = column.type == "int" or "%s" in read_spec.cell_format(column.name).dates
        if counts_seconds and (date_format := digit_dates.digit_format(batch[column.name])):
            yield digit_dates.taken_for_seconds(column.name, date_format)


def bad_row_warnings(sample: Sample, faults: Sequence[Fault]) -> Iterator[str]:
    """Describes the sample's broken records, and the first bad cell of the five columns that have the most."""
    if sample.broken:
        row = sample.broken[0]
        yield (
            f"{len(sample.broken):,} sampled row(s) will be bad rows. "
            f"{row.file}, {sample.format.row_noun} {row.line}: {row.reason}."
        )
    first_faults = {fault.column: fault for fault in reversed(faults)}
    group_ends = np.cumsum([group.rows for group in sample.groups])
    settings = "input.types, input.csv.null_values" if sample.format.is_text else "input.types"
    for name, count in Counter(fault.column for fault in faults).most_common(5):
        group = sample.groups[np.searchsorted(group_ends, first_faults[name].row, side="right")]
        yield (
            f"{count:,} sampled cell(s) of {name!r} will make bad rows. {sample.files[group.file].name}: "
            f"{first_faults[name].reason}. See {settings} and --max_bad_rows."
        )


def _files_with(sample: Sample, name: str) -> str:
    """Names the first sampled file that has the column, and counts the others."""
    files = {group.file for group in sample.groups if name in group.arrays}
    first = sample.files[min(files, default=0)].name
    return f"{first} and {len(files) - 1:,} more" if len(files) > 1 else first
