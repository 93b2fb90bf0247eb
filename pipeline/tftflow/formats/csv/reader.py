"""CSV as an input: each file's own dialect, and a bounded sample of its rows as text."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tftflow.columns import limits
from tftflow.columns.inference import profiles
from tftflow.columns.inference.cell_formats import Precedent
from tftflow.columns.parsed import Cells, Parsed, Sample, joined, lacking_columns
from tftflow.columns.read_spec import PLAIN, CellFormat, Dialect, InputFile, Part, ReadSpec
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError, listed, suggest
from tftflow.formats import streams
from tftflow.formats.base import Expected, InputFormat, absent_columns
from tftflow.formats.csv import formulas, ranges, text, totals
from tftflow.formats.csv.dialect import detect_dialect, given_dialect, shared_layout
from tftflow.formats.csv.encoding import detect_encoding
from tftflow.formats.csv.header import ROW_NAMES, Header, read_header, with_row_names
from tftflow.formats.csv.parser import Parser, part_records
from tftflow.formats.csv.records import Records, cut_records, find_quotes
from tftflow.formats.csv.small_files import SmallFiles
from tftflow.system.cores import arrow_threads, in_parallel

_ADVICE = ", or check input.csv.delimiter and input.csv.skip_rows"
_LEAST_WINDOW_BYTES = 512 << 10
_LATE_SHARE = 256 << 10  # of a file that a worker is the first to open


class CsvInput(InputFormat):
    is_slow = True
    name, title, row_noun = "csv", "CSV", "line"
    is_text = True
    cut = staticmethod(ranges.cut)

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        dialects, usual, warnings = _dialects(shares, expected)
        headers = _headers(dialects, expected)
        names = list(dict.fromkeys(name for header in headers.values() for name in header.names))
        _check_multivalent(usual, [*names, *expected.optional])

        def sample(file: InputFile) -> list[Parsed]:
            absent_columns(file.path, headers[file].names, expected, _ADVICE)
            parser = Parser(
                file.path, headers[file], dialects[file], frozenset(expected.names or names), expected.has_schema
            )
            return _sample_file(file, shares[file], parser, expected.settings)

        parsed = streams.for_each_file(sample, headers)
        unnamed = {name for header in headers.values() for name in header.unnamed} - set(expected.names)
        batches = [batch for file_batches in parsed.values() for batch in file_batches]
        filled = {name for batch in batches for name in unnamed if _has_values(batch.groups[0], name)}
        read = [name for name in expected.names or names if name in names and name not in unnamed - filled]
        groups = [
            Cells({name: cells.arrays[name] for name in read if name in cells.arrays}, cells.rows, number)
            for number, file in enumerate(shares)
            for cells in joined([batch.groups[0] for batch in parsed.get(file, ())])
        ]
        first = next(iter(headers.values()), None)
        return Sample(
            self,
            groups,
            [replace(file, dialect=dialects[file]) for file in shares],
            dialect=usual,
            broken=[row for batch in batches for row in batch.broken],
            unread=tuple(name for name in names if name not in read),
            unnamed_first=first.names[0] if first and first.spelled[:1] in (("",), ("Unnamed: 0",)) else None,
            lacking=lacking_columns({file.path: header.names for file, header in headers.items()}),
            notes=_renamings(first, read) if first and not usual.column_names else [],
            warnings=warnings,
        )

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        """A file that was not sampled at launch is sampled first, the same way in every pass and for each part."""
        warnings: list[str] = []
        dialect = _dialect_of(part.file, read_spec, warnings)
        formats = {} if part.file.dialect else _cell_formats(replace(part.file, dialect=dialect), read_spec)
        path, header = part.file.path, _header_of(part.file.path, dialect, read_spec)
        if not header.names:
            return
        absent = absent_columns(path, header.names, read_spec, _ADVICE)
        parser = Parser(path, header, dialect, frozenset(read_spec.names), read_spec.schema is not None)
        warnings = warnings if dialect != read_spec.dialect else []
        # Each column of a batch costs some Python, which threads cannot share, so more columns get larger batches.
        size = limits.BATCH_BYTES * min(7, 1 + len(header.names) // 16)

        def read(some: Part) -> Iterator[Parsed]:
            return map(parser.parse, part_records(some, header, dialect, size))

        batches = read(part)
        if part.end in (None, part.file.size):
            batches = totals.without_total(batches, lambda: read(Part(part.file)), path, read_spec.run.csv_settings)
        for parsed in batches:
            yield replace(parsed, cell_formats=formats, warnings=[*warnings, *absent, *parsed.warnings])

    def read_parts(self, parts: Iterable[Part], read_spec: ReadSpec) -> Iterator[tuple[Parsed, Sequence[InputFile]]]:
        one_by_one = super().read_parts
        small = SmallFiles(
            read_spec, lambda file: _dialect_of(file, read_spec, []), lambda part: one_by_one([part], read_spec)
        )
        for part in parts:
            yield from small.add(part)
        yield from small.flush()

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> ranges.LineRange | None:
        return ranges.survey_range(file, _dialect_of(file, read_spec, []), start, end)


def _dialect_of(file: InputFile, read_spec: ReadSpec, warnings: list[str]) -> Dialect:
    if file.dialect:
        return file.dialect
    names, optional = [*read_spec.names, *read_spec.ignored], {*read_spec.unused, *read_spec.ignored}
    expected = Expected(read_spec.run.csv_settings, names, optional, read_spec.dialect)
    # Whether it is compressed is not known yet, so only its head is read.
    return _dialect(replace(file, compressed=True), _LATE_SHARE, expected, warnings)


def _header_of(path: str, dialect: Dialect, read_spec: ReadSpec) -> Header:
    header = read_header(path, dialect)
    if ROW_NAMES in (*read_spec.names, *read_spec.ignored):
        return with_row_names(header, path, dialect, expected=True)
    return header


def _headers(dialects: Mapping[InputFile, Dialect], expected: Expected) -> dict[InputFile, Header]:
    """The header of each file that has any lines. Only the largest file of a new input can bring in row names."""
    headers = streams.for_each_file(lambda file: read_header(file.path, dialects[file]), dialects)
    headers = {file: header for file, header in headers.items() if header.names}
    if headers and not expected.names:
        largest = _largest(headers)
        headers[largest] = with_row_names(headers[largest], largest.path, dialects[largest], expected=False)
    if ROW_NAMES not in (expected.names or [name for header in headers.values() for name in header.names]):
        return headers
    return streams.for_each_file(
        lambda file: with_row_names(headers[file], file.path, dialects[file], expected=True), headers
    )


def _largest(files: Iterable[InputFile]) -> InputFile:
    """The file that says most about the input. It is not one that has only a header."""
    return max(files, key=lambda file: (min(file.size, 1 << 16), file.path))


def _cell_formats(file: InputFile, read_spec: ReadSpec) -> dict[str, CellFormat]:
    assert file.dialect
    types = {column.name: column.type for column in read_spec.columns if column.type not in ("string", "bool")}
    parser = Parser(file.path, _header_of(file.path, file.dialect, read_spec), file.dialect, types)
    if not types.keys() & set(parser.header.names):
        return {}
    batches = _sample_file(replace(file, compressed=True), _LATE_SHARE, parser, CsvSettings(total_row=False))
    groups = [batch.groups[0] for batch in batches]
    sample, usual = Sample(CsvInput(), groups, [file]), Precedent.of(read_spec)
    guesses = profiles.guess_types(sample, list(types), types, read_spec.run.csv_settings, read_spec.unused, usual)
    return {name: (guess.formats or [PLAIN])[0] for name, guess in guesses.columns.items()}


def _check_multivalent(dialect: Dialect, names: Sequence[str]) -> None:
    for name in dialect.multivalent_columns:
        if names and name not in names:
            raise TftflowError(
                f"input.csv.multivalent_columns names {name!r}, which is no column. {suggest(name, names)}",
                ("input", "csv", "multivalent_columns"),
            )


def _has_values(cells: Cells, name: str) -> bool:
    return name in cells.arrays and cells.arrays[name].null_count < cells.rows


def _renamings(header: Header, read: Collection[str]) -> list[str]:
    if header.lacks_first_name:
        return [f"The rows have one cell more than the header, so the first is the row's name, as {ROW_NAMES!r}."]
    pairs = zip(header.names, header.spelled, strict=True)
    made = [name for name, cell in pairs if name != cell.strip() and name in read]
    return [f"Empty or repeated header names became {listed(made, 6)}."] if made else []


def _dialects(
    shares: Mapping[InputFile, int], expected: Expected
) -> tuple[dict[InputFile, Dialect], Dialect, list[str]]:
    """Each file's dialect, the largest one's, and the warnings of one file for each dialect."""
    largest = _largest(shares)
    warnings: dict[InputFile, list[str]] = {file: [] for file in shares}
    usual = _dialect(largest, shares[largest], expected, warnings[largest])
    if not expected.dialect and len(shares) > 1:
        names = expected.names or read_header(largest.path, usual).names
        expected = replace(expected, names=names, optional=expected.optional if expected.names else (), dialect=usual)
    dialects = {largest: usual} | streams.for_each_file(
        lambda file: _dialect(file, shares[file], expected, warnings[file]), shares.keys() - {largest}
    )
    examples = {dialects[file]: file for file in reversed([largest, *shares])}
    return dialects, usual, [warning for file in examples.values() for warning in warnings[file]]


def _dialect(file: InputFile, share: int, expected: Expected, warnings: list[str]) -> Dialect:
    usual, settings = expected.dialect, expected.settings
    guessed = {key for key in ("quote", "skip_rows", "header") if getattr(settings, key) is None}
    own = replace(usual or Dialect(), header_rows=1, has_escaped_formulas=formulas.are_escaped_in(file.path))
    dialect = given_dialect(settings, own)
    if not settings.encoding:
        encoding = detect_encoding(file.path, list(_stored_sample(file, share)), dialect)
        dialect = replace(dialect, encoding=encoding, encoding_guessed=own.encoding_guessed or encoding != own.encoding)
    if usual:
        layout = shared_layout(file.path, dialect, expected.names, expected.optional, settings)
        guessed -= layout.keys() - set(usual.guessed)
        settings = settings.model_copy(update={k: v for k, v in layout.items() if getattr(settings, k) is None})
        plain = replace(dialect, delimiter=",", quote='"', skip_rows=0, header=True)
        dialect = given_dialect(settings, plain)
    found = detect_dialect(file.path, dialect, settings, expected.names, warnings, usual)
    if expected.names and not found.header and not dialect.column_names:
        raise TftflowError(
            f"{file.path} has no header with the columns {listed(expected.names, 5)}. "
            "List the file's columns, in order, in input.csv.column_names.",
            ("input", "csv", "column_names"),
        )
    found = replace(found, guessed=tuple(sorted(guessed)))
    return _without_absent_labels(file.path, found, expected.optional) if usual and not found.header else found


def _without_absent_labels(path: str, dialect: Dialect, optional: Collection[str]) -> Dialect:
    """Files with no header show by their width whether they hold the optional columns."""
    fewer = tuple(name for name in dialect.column_names or () if name not in optional)
    records = next(part_records(Part(InputFile(path, 0)), read_header(path, dialect), dialect, 1 << 16), None)
    return replace(dialect, column_names=fewer) if records and (records.widths == len(fewer)).all() else dialect


def _windows(file: InputFile, share: int) -> list[tuple[int, int]]:
    return streams.sample_windows(file, share, max(2, share // _LEAST_WINDOW_BYTES))


def _stored_sample(file: InputFile, share: int) -> Iterator[bytes]:
    windows = _windows(file, share)
    head = next(streams.read_pieces(file.path, share // (len(windows) + 1) + 1), b"")
    is_whole = len(head) <= share // (len(windows) + 1) or b"\0" in head  # in UTF-16 a line ends at no one byte
    yield head if is_whole else text.inner_lines(b"\n" + head)
    for start, end in windows:
        yield text.inner_lines(b"".join(streams.read_pieces(file.path, share, start, end)), end == file.size)


def _sample_file(file: InputFile, share: int, parser: Parser, settings: CsvSettings) -> list[Parsed]:
    windows = _windows(file, share) if text.can_be_split(parser.dialect.encoding) else []
    share //= len(windows) + 1
    size = min(share + 1, limits.BATCH_BYTES)
    head = []
    for records in part_records(Part(file), parser.header, parser.dialect, size):
        head.append(parser.parse(records))
        share -= len(records.data)
        if share < size / 2 and (windows or file.compressed or share < 0):
            break
    else:
        return list(totals.without_total(head, lambda: head, file.path, settings))

    def parse(window: tuple[int, int]) -> Parsed | None:
        stored = text.inner_lines(b"".join(streams.read_pieces(file.path, size, *window)), window[1] == file.size)
        lines = text.utf8_lines([stored], file.path, parser.dialect.encoding, at_start=False)
        found = _resynchronized(b"".join(lines), parser)
        return replace(parser.parse(found), broken=[]) if found else None  # their line numbers are not known

    *others, last = [*head, *filter(None, in_parallel(parse, windows, arrow_threads(size)))]
    return [*others, totals.without_labelled_row(last, file.path, settings.total_row)]


def _resynchronized(data: bytes, parser: Parser) -> Records | None:
    """The records of lines from the middle of a file, which may start inside a quoted cell; None when unsure."""
    ends = text.line_ends(data)
    after_open_cell = ends[~find_quotes(data, parser.dialect, inside=True).covers(ends)][:1].tolist()
    for start in itertools.chain([0], after_open_cell):
        records = cut_records(data[start:], parser.dialect, final=False)
        if len(records) and not len(records.quotes.runs):
            return records
        if len(records) and not (records.flawed | (records.widths != len(parser.header.names)))[:20].any():
            return records
    return None
