"""What a sample shows that no reading would get right. Only the columns that the job uses count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.casting import EPOCH_TYPES
from tftflow.columns.inference import digit_dates
from tftflow.columns.inference.doubts import Doubt
from tftflow.columns.inference.precision import Needs
from tftflow.columns.inference.profiles import has_values
from tftflow.columns.parsed import Fault, Sample
from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import TftflowError

_TYPES = ("input", "types")
_SERIAL_DAYS = (10_000, 80_000)  # as a spreadsheet counts them: from 1927 to 2119
_FORMS = {"NFC": "as one character (NFC)", "NFD": "apart from their letters (NFD)"}


def doubted_columns(
    sample: Sample, read_spec: ReadSpec, doubts: Mapping[str, Doubt], needs: Needs
) -> Iterator[TftflowError]:
    for name, doubt in doubts.items():
        if name not in read_spec.unused and (name in needs.by_type or not doubt.is_about_tokens):
            yield TftflowError(f"{_place(sample, name)}: column {name!r} {doubt.message}", _TYPES)


def unreadable_columns(sample: Sample, read_spec: ReadSpec) -> Iterator[TftflowError]:
    for name, kind in sample.unreadable.items():
        if name in read_spec.awaited:
            message = f"no tensor holds the type of column {name!r}, {kind}. `drop` it, or export it in another type."
            yield TftflowError(f"{sample.files[0].name}: {message}", ("drop",))


def other_accents(sample: Sample, found: Mapping[str, str], fitted: Mapping[str, str]) -> Iterator[TftflowError]:
    for name in (name for name in found if fitted.get(name, found[name]) != found[name]):
        yield TftflowError(
            f"{_place(sample, name)}: column {name!r} writes accents {_FORMS[found[name]]}, and the fitted files wrote "
            f"them {_FORMS[fitted[name]]}, so the fit would know none of those tokens. Save the file as "
            f"{fitted[name]}. To take it as it is, make the column a string in input.types.",
            _TYPES,
        )


def other_epochs(
    sample: Sample, read_spec: ReadSpec, batch: pa.RecordBatch, faults: Sequence[Fault]
) -> Iterator[TftflowError]:
    """Columns of times whose numbers all count something other than their unit."""
    for name, reason in {fault.column: fault.reason for fault in faults if EPOCH_TYPES in fault.reason}.items():
        if not has_values(batch[name]):
            yield TftflowError(f"{_place(sample, name)}: in column {name!r}, {reason}.", _TYPES)
    if not (sample.format.is_text and read_spec.exact) or "%s" in (read_spec.settings.timestamp_formats or ()):
        return
    for name in (one.name for one in read_spec.columns if one.type == "timestamp" or one.name in read_spec.epochs):
        low, high = pc.min_max(buffers.unnest(batch[name])[1]).as_py().values()
        is_near = low is not None and _SERIAL_DAYS[0] <= low <= high <= _SERIAL_DAYS[1]
        if is_near and name not in read_spec.unused and read_spec.cell_format(name).dates in ((), ("%s",)):
            yield TftflowError(
                f"{_place(sample, name)}: column {name!r} has numbers such as {low:g}, which look like a spreadsheet's "
                "serial dates. Export them as dates or, if they are seconds, set "
                'input.csv.timestamp_formats to ["%s"].',
                ("input", "csv", "timestamp_formats"),
            )


def dates_as_epochs(read_spec: ReadSpec, batch: pa.RecordBatch, needs: Needs) -> Iterator[TftflowError]:
    """Columns that are taken for times, whose numbers are read as epoch seconds and look like dates."""
    if digit_dates.says_epoch_seconds(read_spec):
        return
    for column in read_spec.columns:
        if column.name not in needs.epochs or column.type not in ("int", "timestamp"):
            continue
        is_counted = column.type == "int" or "%s" in read_spec.cell_format(column.name).dates
        if is_counted and (date_format := digit_dates.digit_format(batch[column.name])):
            yield digit_dates.taken_for_seconds(column.name, date_format)


def bad_rows_expected(sample: Sample, faults: Sequence[Fault]) -> list[str]:
    found = []
    if sample.broken:
        row = sample.broken[0]
        found.append(
            f"{len(sample.broken):,} sampled row(s) will be bad rows. "
            f"{row.file}, {sample.format.row_noun} {row.line}: {row.reason}."
        )
    first = {fault.column: fault for fault in reversed(faults)}
    for name, count in Counter(fault.column for fault in faults).most_common(5):
        found.append(
            f"{count:,} sampled cell(s) of {name!r} will make bad rows: {first[name].reason}. "
            f"See input.types{', input.csv.null_values' if sample.format.is_text else ''} and --max_bad_rows."
        )
    return found


def _place(sample: Sample, name: str) -> str:
    files = {group.file for group in sample.groups if name in group.arrays}
    return sample.files[min(files, default=0)].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
