"""Inspects an input at launch: finds its files, takes a sample of their rows, and settles how to read them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import pyarrow as pa

from tftflow.columns import date_text, limits
from tftflow.columns.inference.demands import ColumnDemands
from tftflow.columns.inference.precision import Needs
from tftflow.columns.inference.read_plan import plan_read_spec
from tftflow.columns.parsed import Sample, spread
from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.columns.schema import read_schema
from tftflow.config.settings import BigQuerySettings, InputSettings
from tftflow.errors import TftflowError, listed
from tftflow.formats import streams
from tftflow.formats.base import Expected, InputFormat
from tftflow.formats.bigquery.reader import BigQueryInput, find_tables
from tftflow.formats.bigquery.service import BigQuery, Table
from tftflow.formats.csv.header import check_width
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.input.blocks import latency_bytes
from tftflow.input.files import detect_format, find_files
from tftflow.input.partitions import keys_in, partitioned, varies

_FILES_KEY = ("input", "files")


@dataclass(frozen=True)
class Source:
    """Holds all that is known of an input at launch."""

    read_spec: ReadSpec
    files: tuple[InputFile, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    sample: pa.RecordBatch  # a raw batch of the rows that inference saw; not for workers
    estimated_bytes: int  # uncompressed
    row_numbers: str | None = None  # the column in which pandas or R numbered or named the rows
    tables: tuple[Table, ...] = ()  # in BigQuery; ``files`` then stand for these
    bad_rows: tuple[str, ...] = ()  # those of the warnings that are about the sample's bad rows
    bad_row_count: int = 0  # in the sample
    bigquery: BigQuerySettings = field(default_factory=BigQuerySettings)

    @property
    def read_cost(self) -> int:
        """Returns the work of reading the input, in bytes."""
        return self.estimated_bytes + sum(map(latency_bytes, self.files))

    @property
    def is_sampled_whole(self) -> bool:
        """Tells whether the sample holds every row of the input."""
        is_small = self.estimated_bytes <= limits.SAMPLE_BYTES and len(self.files) <= limits.SAMPLE_FILES
        return is_small and not self.tables

    @property
    def is_outline(self) -> bool:
        """Tells whether the input includes a query that was not run, so that only its types are known."""
        return any(table.outline is not None for table in self.tables)

    @property
    def format(self) -> InputFormat:
        return INPUT_FORMATS[self.read_spec.format]


@dataclass(frozen=True)
class Uses:
    """Says how the job uses the columns, which decides whether one that comes at a price is read, and how closely."""

    named: Container[str] = ()  # by the config or the fit; only these are taken from folders' names
    _: KW_ONLY
    hashes_all: bool = False  # the splits hash whole rows, so BigQuery must send unused columns too
    needs: Needs = field(default_factory=Needs)
    varying_folders: bool = False  # whether to take all those folders too whose values differ
    used_if_present: Container[str] = ()  # the names that the job would use, if the sample held them
    may_be_empty: Collection[str] = ()  # optional columns that count as present even if the sample has no value
    runs_queries: bool = True  # or else a query's sample is one row of NULLs


def inspect_input(
    settings: InputSettings,
    *,
    user_code: bool,
    inherited: ReadSpec | None = None,
    optional: Collection[str] = (),
    unused: Container[str] = (),
    unread_by_code: Callable[[ReadSpec], Collection[str]] | None = None,
    uses: Uses = Uses(),
    listed_files: list[InputFile] | None = None,
) -> Source:
    """Finds the files and settles how to read them, from a bounded sample.

    With ``inherited`` no type is inferred. Columns that it or a given schema names must be in the files, unless they
    are ``optional``. Nothing that an ``unused`` column holds is refused, and a file may lack it. ``unread_by_code``
    names more such columns, once the tensors are known. ``listed_files`` are read in place of those that the settings
    name.
    """
    _check_date_formats(settings.csv.timestamp_formats or ())
    schema = read_schema(settings.schema_file) if settings.schema_file and not inherited else None
    demands = ColumnDemands(
        settings=settings,
        user_code=user_code,
        schema=schema,
        inherited=inherited,
        optional=optional,
        unused=unused,
        unread_by_code=unread_by_code,
        needs=uses.needs,
        used_if_present=uses.used_if_present,
        may_be_empty=uses.may_be_empty,
    )
    tables = find_tables(settings, runs_queries=uses.runs_queries) if settings.is_bigquery else []
    notes: list[str] = []
    if tables:
        files = [table.file for table in tables]
        sample = _sample_tables(tables, demands, uses)
    else:
        files, notes = (listed_files, []) if listed_files else find_files(settings.files)
        sample = _sample_files(files, demands, uses)
    _check_sample(sample, files)
    plan = plan_read_spec(sample, demands)
    opened = {file.path: file for file in plan.files}
    return Source(
        read_spec=plan.read_spec,
        files=tuple(opened.get(file.path, file) for file in files),
        notes=(*notes, *sample.notes, *plan.notes),
        warnings=(*sample.warnings, *plan.warnings, *plan.bad_rows),
        bad_rows=tuple(plan.bad_rows),
        bad_row_count=plan.bad_row_count,
        sample=plan.batch,
        estimated_bytes=int(sum(file.size for file in files) * (sample.expansion or 1)),
        row_numbers=_row_names(sample, plan.read_spec, plan.batch),
        tables=tuple(tables),
        bigquery=settings.bigquery,
    )


def _sample_files(files: Sequence[InputFile], demands: ColumnDemands, uses: Uses) -> Sample:
    """Samples the files, and adds a column for each of their key=value folders that the job asks for."""
    keys = keys_in(files)
    wanted = {key for key in keys if _is_named(key, demands, uses) or (uses.varying_folders and varies(key, files))}
    return partitioned(_take_sample(files, demands, keys), keys, wanted)


def _is_named(name: str, demands: ColumnDemands, uses: Uses) -> bool:
    """Tells whether the config, the schema or the fit names a column."""
    if name in uses.named or name in demands.settings.types:
        return True
    return any(column.name == name for column in demands.columns)


def _expected(demands: ColumnDemands, partitions: Collection[str] = ()) -> Expected:
    """Returns what a format needs to know of the demands in order to take its sample."""
    names = [column.name for column in demands.columns]
    types = {column.name: column.type for column in demands.columns} | demands.settings.types
    return Expected(
        settings=demands.csv_settings,
        names=names,
        optional={name for name in names if name in demands.optional or name in demands.unused or name in partitions},
        dialect=demands.inherited.dialect if demands.inherited else None,
        has_schema=demands.schema_bytes is not None,
        format_given=demands.settings.format != "auto",
        absent_is_missing=demands.absent_is_missing,
        texts={name for name, column_type in types.items() if column_type == "string"},
        has_raw_avro=bool(demands.inherited and demands.inherited.compatibility.has_raw_avro),
    )


def _sample_tables(tables: Sequence[Table], demands: ColumnDemands, uses: Uses) -> Sample:
    expected = _expected(demands)

    def is_read(name: str) -> bool:
        return (not expected.names or name in expected.names) and (uses.hashes_all or name not in demands.unused)

    return BigQueryInput().sample_tables(tables, BigQuery(demands.settings.bigquery), expected, is_read)


def _row_names(sample: Sample, read_spec: ReadSpec, batch: pa.RecordBatch) -> str | None:
    """Returns the first column if it has no name in the header, and holds whole numbers or text that never repeats."""
    for column in read_spec.columns:
        if column.name == sample.unnamed_first and column.is_scalar:
            are_names = column.type == "string" and len(batch[column.name].unique()) == len(batch)
            return column.name if column.type == "int" or are_names else None
    return None


def _check_date_formats(date_formats: Sequence[str]) -> None:
    for date_format in date_formats:
        try:
            if date_format != date_text.EPOCH:
                date_text.pattern_of(date_format)
        except ValueError as error:
            key = ("input", "csv", "timestamp_formats")
            raise TftflowError(f"The date format {date_format!r} cannot be used: {error}.", key) from None


def _take_sample(files: Sequence[InputFile], demands: ColumnDemands, partitions: Collection[str]) -> Sample:
    """Finds the format of some of the files, and has it read a share of the sample from each."""
    heads = streams.for_each_file(lambda file: streams.read_head(file.path), _files_to_sample(files))
    filled = [(replace(file, compressed=head.compressed), head) for file, head in heads.items() if head.data]
    if not filled:
        raise _no_rows(files)
    format_name = demands.settings.format
    input_format = _common_format(filled) if format_name == "auto" else INPUT_FORMATS[format_name]
    sizes = _uncompressed_sizes([file for file, _ in filled])
    sample = input_format.sample(_shares(sizes), _expected(demands, partitions))
    return replace(sample, expansion=sample.expansion or sum(sizes.values()) / sum(file.size for file in sizes))


def _files_to_sample(files: Sequence[InputFile]) -> list[InputFile]:
    """Chooses files evenly by path, and the largest too, since the others may all be headers without rows."""
    chosen = spread(sorted((file for file in files if file.size), key=lambda file: file.path), limits.SAMPLE_FILES)
    if chosen and (largest := max(files, key=lambda file: (file.size, file.path))) not in chosen:
        chosen.append(largest)
    return chosen


def _uncompressed_sizes(files: Sequence[InputFile]) -> dict[InputFile, int]:
    """Estimates each file's size, by taking all compressed ones to expand as the largest of them does."""
    compressed = [file for file in files if file.compressed]
    expansion = streams.expansion(max(compressed, key=lambda file: file.size).path) if compressed else 1.0
    return {file: int(file.size * expansion) if file.compressed else file.size for file in files}


def _common_format(heads: Sequence[tuple[InputFile, streams.Head]]) -> InputFormat:
    """Returns the format that the files' first bytes show, and refuses a mixture."""
    path_by_format = {detect_format(file.path, head): file.path for file, head in heads}
    if len(path_by_format) > 1:
        examples = " and ".join(f"{path} looks like {kind.title}" for kind, path in path_by_format.items())
        raise TftflowError(
            f"The input mixes formats: {examples}. Name the files of one, with a glob such as *.csv.", _FILES_KEY
        )
    return next(iter(path_by_format))


def _shares(sizes: dict[InputFile, int]) -> dict[InputFile, int]:
    """Shares the sample's bytes evenly among the files. What a small one does not need goes to the others."""
    shares = {}
    left = limits.SAMPLE_BYTES
    for done, file in enumerate(sorted(sizes, key=lambda file: sizes[file])):
        shares[file] = max(1, left // (len(sizes) - done))
        left -= min(shares[file], sizes[file])
    return {file: shares[file] for file in sizes}


def _no_rows(files: Sequence[InputFile]) -> TftflowError:
    return TftflowError(f"The input has no rows: {listed([file.name for file in files], 3)}. Check it.", _FILES_KEY)


def _check_sample(sample: Sample, files: Sequence[InputFile]) -> None:
    """Refuses a sample that has no readable row, no column, or too many columns."""
    check_width(len(sample.names), files[0].path)
    if sample.broken and not sample.rows:
        row = sample.broken[0]
        settings = "input.csv.delimiter, skip_rows and column_names" if sample.format.is_text else "--input_format"
        raise TftflowError(
            f"No row of the input can be read. {row.file}, {sample.format.row_noun} {row.line}: "
            f"{row.reason}. Check the file, and {settings}.",
            _FILES_KEY,
        )
    if not sample.rows:
        raise _no_rows(files)
    if not sample.names:
        raise TftflowError(f"The rows of {files[0].path} have no columns. Check the file.", _FILES_KEY)
