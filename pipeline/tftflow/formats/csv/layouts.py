"""Each CSV file's own dialect and header. The fit, or else the largest file, settles what a file leaves open."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from tftflow.columns.read_spec import Dialect, InputFile, Part, ReadSpec
from tftflow.errors import TftflowError, listed
from tftflow.formats import streams
from tftflow.formats.base import Expected
from tftflow.formats.csv import formulas, sampling
from tftflow.formats.csv.dialect import detect_dialect, given_dialect, shared_layout
from tftflow.formats.csv.encoding import detect_encoding
from tftflow.formats.csv.header import ROW_NAMES, Header, read_header, with_row_names
from tftflow.formats.csv.parser import part_records


def sampled_dialects(
    shares: Mapping[InputFile, int], expected: Expected
) -> tuple[dict[InputFile, Dialect], Dialect, list[str]]:
    """Returns each file's dialect, the largest file's, and the warnings of one file for each distinct dialect."""
    largest = _largest(shares)
    warnings: dict[InputFile, list[str]] = {file: [] for file in shares}
    usual = _file_dialect(largest, shares[largest], expected, warnings[largest])
    if not expected.dialect and len(shares) > 1:
        if not expected.names:
            expected = replace(expected, names=read_header(largest.path, usual).names, optional=())
        expected = replace(expected, dialect=usual)
    dialects = {largest: usual} | streams.for_each_file(
        lambda file: _file_dialect(file, shares[file], expected, warnings[file]), shares.keys() - {largest}
    )
    first_files = {dialects[file]: file for file in reversed([largest, *shares])}
    return dialects, usual, [warning for file in first_files.values() for warning in warnings[file]]


def sampled_headers(dialects: Mapping[InputFile, Dialect], expected: Expected) -> dict[InputFile, Header]:
    """Returns the header of each file that has any lines. Only a new input's largest file can bring in row names."""
    headers = streams.for_each_file(lambda file: read_header(file.path, dialects[file]), dialects)
    headers = {file: header for file, header in headers.items() if header.names}
    if headers and not expected.names:
        largest = _largest(headers)
        headers[largest] = with_row_names(headers[largest], largest.path, dialects[largest], expected=False)
    names = expected.names or [name for header in headers.values() for name in header.names]
    if ROW_NAMES not in names:
        return headers
    return streams.for_each_file(
        lambda file: with_row_names(headers[file], file.path, dialects[file], expected=True), headers
    )


def dialect_of(file: InputFile, read_spec: ReadSpec, warnings: list[str]) -> Dialect:
    """Returns a file's dialect on a worker, and detects it if the file was not sampled at launch."""
    if file.dialect:
        return file.dialect
    names = [*read_spec.names, *read_spec.ignored]
    optional = {*read_spec.unused, *read_spec.ignored}
    expected = Expected(read_spec.run.csv_settings, names, optional, read_spec.dialect)
    # Whether it is compressed is not known yet, so only its head is read.
    return _file_dialect(replace(file, compressed=True), sampling.LATE_SHARE, expected, warnings)


def header_of(path: str, dialect: Dialect, read_spec: ReadSpec) -> Header:
    """Returns a file's header on a worker, with a name for the row names if the job has that column."""
    header = read_header(path, dialect)
    if ROW_NAMES in (*read_spec.names, *read_spec.ignored):
        return with_row_names(header, path, dialect, expected=True)
    return header


def _largest(files: Iterable[InputFile]) -> InputFile:
    """Returns the file that says most about the input, and so not one with only a header. From 64 KiB on, all tie."""
    return max(files, key=lambda file: (min(file.size, 1 << 16), file.path))


def _file_dialect(file: InputFile, share: int, expected: Expected, warnings: list[str]) -> Dialect:
    """Takes a dialect from the settings first, then from the usual one where that fits, and detects the rest."""
    usual = expected.dialect
    settings = expected.settings
    guessed = {key for key in ("quote", "skip_rows", "header") if getattr(settings, key) is None}
    partial = _with_settings_and_encoding(file, share, expected)
    if usual:
        layout = shared_layout(file.path, partial, expected.names, expected.optional, settings)
        guessed -= layout.keys() - set(usual.guessed)
        inherited = {key: value for key, value in layout.items() if getattr(settings, key) is None}
        settings = settings.model_copy(update=inherited)
        partial = given_dialect(settings, replace(partial, delimiter=",", quote='"', skip_rows=0, header=True))
    dialect = detect_dialect(file.path, partial, settings, expected.names, warnings, usual)
    if expected.names and not dialect.header and not partial.column_names:
        raise TftflowError(
            f"{file.path} has no header with the columns {listed(expected.names, 5)}. "
            "List the file's columns, in order, in input.csv.column_names.",
            ("input", "csv", "column_names"),
        )
    dialect = replace(dialect, guessed=tuple(sorted(guessed)))
    if usual and not dialect.header:
        return _without_absent_columns(file.path, dialect, expected.optional)
    return dialect


def _with_settings_and_encoding(file: InputFile, share: int, expected: Expected) -> Dialect:
    """Returns the usual dialect with the user's settings, and with this file's encoding."""
    has_escaped_formulas = formulas.are_escaped_in(file.path)
    base = replace(expected.dialect or Dialect(), header_rows=1, has_escaped_formulas=has_escaped_formulas)
    dialect = given_dialect(expected.settings, base)
    if expected.settings.encoding:
        return dialect
    encoding = detect_encoding(file.path, list(sampling.sample_bytes(file, share)), dialect)
    return replace(dialect, encoding=encoding, encoding_guessed=base.encoding_guessed or encoding != base.encoding)


def _without_absent_columns(path: str, dialect: Dialect, optional: Collection[str]) -> Dialect:
    """Drops the optional columns' names if a file without a header shows by its width that it lacks them."""
    needed = tuple(name for name in dialect.column_names or () if name not in optional)
    records = next(part_records(Part(InputFile(path, 0)), read_header(path, dialect), dialect, 1 << 16), None)
    if records and (records.widths == len(needed)).all():
        return replace(dialect, column_names=needed)
    return dialect
