"""CSV as an input. It gives cells as text, from a sample at launch and from every part on the workers."""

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
from tftflow.formats.csv import layouts, ranges, sampling, totals
from tftflow.formats.csv.header import ROW_NAMES, Header
from tftflow.formats.csv.parser import Parser, part_records
from tftflow.formats.csv.small_files import SmallFiles

_ADVICE = ", or check input.csv.delimiter and input.csv.skip_rows"


class CsvInput(InputFormat):
    """Reads delimited text. Each file may have its own dialect."""

    name = "csv"
    title = "CSV"
    row_noun = "line"
    is_slow = True
    is_text = True
    cut = staticmethod(ranges.cut)

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        dialects, usual, warnings = layouts.sampled_dialects(shares, expected)
        headers = layouts.sampled_headers(dialects, expected)
        names = _all_names(headers.values())
        _check_multivalent(usual, [*names, *expected.optional])
        wanted = frozenset(expected.names or names)

        def sample_file(file: InputFile) -> list[Parsed]:
            absent_columns(file.path, headers[file].names, expected, _ADVICE)
            parser = Parser(file.path, headers[file], dialects[file], wanted, keeps_empty_rows=expected.has_schema)
            return sampling.sample_rows(file, shares[file], parser, expected.settings)

        batches_by_file = streams.for_each_file(sample_file, headers)
        batches = list(itertools.chain.from_iterable(batches_by_file.values()))
        padding = _padding_columns(headers.values(), batches, expected.names)
        read_names = [name for name in expected.names or names if name in names and name not in padding]
        first_header = next(iter(headers.values()), None)
        return Sample(
            self,
            _groups(shares, batches_by_file, read_names),
            [replace(file, dialect=dialects[file]) for file in shares],
            dialect=usual,
            broken=[row for batch in batches for row in batch.broken],
            unread=tuple(name for name in names if name not in read_names),
            unnamed_first=_unnamed_first_column(first_header),
            lacking=lacking_columns({file.path: header.names for file, header in headers.items()}),
            notes=_renaming_notes(first_header, read_names) if first_header and not usual.column_names else [],
            warnings=warnings,
        )

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        """Samples a file first if that was not done at launch, the same way in every pass and for each part."""
        path = part.file.path
        warnings: list[str] = []
        dialect = layouts.dialect_of(part.file, read_spec, warnings)
        if dialect == read_spec.dialect:
            warnings = []  # They were given at launch.
        formats = {} if part.file.dialect else _cell_formats(part.file, dialect, read_spec)
        header = layouts.header_of(path, dialect, read_spec)
        if not header.names:
            return
        warnings += absent_columns(path, header.names, read_spec, _ADVICE)
        parser = Parser(
            path, header, dialect, frozenset(read_spec.names), keeps_empty_rows=read_spec.schema is not None
        )
        # Each column of a batch costs some Python, which threads cannot share, so more columns get larger batches.
        batch_bytes = limits.BATCH_BYTES * min(7, 1 + len(header.names) // 16)

        def read(file_part: Part) -> Iterator[Parsed]:
            return map(parser.parse, part_records(file_part, header, dialect, batch_bytes))

        batches = read(part)
        if part.end in (None, part.file.size):
            batches = totals.without_total(batches, lambda: read(Part(part.file)), path, read_spec.run.csv_settings)
        for parsed in batches:
            yield replace(parsed, cell_formats=formats, warnings=[*warnings, *parsed.warnings])

    def read_parts(self, parts: Iterable[Part], read_spec: ReadSpec) -> Iterator[tuple[Parsed, Sequence[InputFile]]]:
        """Parses small files that are alike as one batch."""
        read_one_by_one = super().read_parts
        small_files = SmallFiles(read_spec, read_alone=lambda part: read_one_by_one([part], read_spec))
        for part in parts:
            yield from small_files.add(part)
        yield from small_files.flush()

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> ranges.LineRange | None:
        return ranges.survey_range(file, layouts.dialect_of(file, read_spec, []), start, end)


def _all_names(headers: Iterable[Header]) -> list[str]:
    """Returns the columns of all files, in the order in which they first appear."""
    return list(dict.fromkeys(name for header in headers for name in header.names))


def _check_multivalent(dialect: Dialect, names: Sequence[str]) -> None:
    for name in dialect.multivalent_columns:
        if names and name not in names:
            raise TftflowError(
                f"input.csv.multivalent_columns names {name!r}, which is no column. {suggest(name, names)}",
                ("input", "csv", "multivalent_columns"),
            )


def _padding_columns(headers: Iterable[Header], batches: Sequence[Parsed], expected_names: Iterable[str]) -> set[str]:
    """Returns the columns that have neither a name nor a value, as a delimiter at the end of each line makes one."""
    unnamed = {name for header in headers for name in header.unnamed} - set(expected_names)
    return {name for name in unnamed if not any(_has_values(batch.groups[0], name) for batch in batches)}


def _has_values(cells: Cells, name: str) -> bool:
    return name in cells.arrays and cells.arrays[name].null_count < cells.rows


def _groups(files: Iterable[InputFile], batches: Mapping[InputFile, list[Parsed]], names: Sequence[str]) -> list[Cells]:
    """Returns these columns of the sample, with each file's batches joined and numbered by the file."""
    return [
        Cells({name: cells.arrays[name] for name in names if name in cells.arrays}, cells.rows, number)
        for number, file in enumerate(files)
        for cells in joined([batch.groups[0] for batch in batches.get(file, ())])
    ]


def _unnamed_first_column(header: Header | None) -> str | None:
    """Returns our name for a first column that has none of its own, as pandas writes its index."""
    if header and header.spelled and header.spelled[0] in ("", "Unnamed: 0"):
        return header.names[0]
    return None


def _renaming_notes(header: Header, read_names: Collection[str]) -> list[str]:
    """Returns a note about the names that we made up, if there are any."""
    if header.lacks_first_name:
        return [f"The rows have one cell more than the header, so the first is the row's name, as {ROW_NAMES!r}."]
    pairs = zip(header.names, header.spelled, strict=True)
    made_up = [name for name, cell in pairs if name != cell.strip() and name in read_names]
    return [f"Empty or repeated header names became {listed(made_up, 6)}."] if made_up else []


def _cell_formats(file: InputFile, dialect: Dialect, read_spec: ReadSpec) -> dict[str, CellFormat]:
    """Returns how a file that was not sampled at launch spells its numbers and dates."""
    file = replace(file, dialect=dialect)
    types = {column.name: column.type for column in read_spec.columns if column.type not in ("string", "bool")}
    parser = Parser(file.path, layouts.header_of(file.path, dialect, read_spec), dialect, types)
    if not types.keys() & set(parser.header.names):
        return {}
    head_only = replace(file, compressed=True)  # Of a compressed file, only the start is sampled.
    batches = sampling.sample_rows(head_only, sampling.LATE_SHARE, parser, CsvSettings(total_row=False))
    sample = Sample(CsvInput(), [batch.groups[0] for batch in batches], [file])
    usual = Precedent.of(read_spec)
    guesses = profiles.guess_types(sample, list(types), types, read_spec.run.csv_settings, read_spec.unused, usual)
    return {name: (guess.formats or [PLAIN])[0] for name, guess in guesses.columns.items()}
