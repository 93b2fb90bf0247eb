"""An input as it is known at launch: its files, how to read them, and a sample of its rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tftflow.columns import date_text, limits
from tftflow.columns.inference.precision import Needs
from tftflow.columns.inference.read_plan import ColumnDemands, plan_read_spec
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
    read_spec: ReadSpec
    files: tuple[InputFile, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    sample: pa.RecordBatch  # a raw batch of the rows that inference saw; not for workers
    estimated_bytes: int  # uncompressed
    row_numbers: str | None = None  # the column in which pandas or R numbered or named the rows
    tables: tuple[Table, ...] = ()  # in BigQuery; ``files`` then stand for these
    bad_rows: tuple[str, ...] = ()  # those of the warnings that tell of the sample's
    bad_row_count: int = 0  # in the sample
    bigquery: BigQuerySettings = field(default_factory=BigQuerySettings)

    @property
    def weight(self) -> int:
        """The work of reading it, in bytes."""
        return self.estimated_bytes + sum(map(latency_bytes, self.files))

    @property
    def is_sampled_whole(self) -> bool:
        is_small = self.estimated_bytes <= limits.SAMPLE_BYTES and len(self.files) <= limits.SAMPLE_FILES
        return is_small and not self.tables

    @property
    def is_outline(self) -> bool:
        """Whether only the types of some rows are known."""
        return any(table.outline is not None for table in self.tables)

    @property
    def format(self) -> InputFormat:
        return INPUT_FORMATS[self.read_spec.format]


@dataclass(frozen=True)
class Uses:
    """What decides whether to read a column that comes at a price, and how closely."""

    named: Container[str] = ()  # by the config or the fit; only these are taken from folders' names
    hashes_all: bool = False  # for the splits, so that BigQuery must send unused columns too
    needs: Needs = field(default_factory=Needs)
    varying_folders: bool = False  # whether to take all those folders too whose values differ
    used_if_present: Container[str] = ()  # as in RunState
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
    """Find the files and settle how to read them, from a bounded sample.

    With ``inherited`` no type is inferred. Columns that it or a given schema names must be in the files, unless they
    are ``optional``. Nothing that an ``unused`` column holds is refused, and a file may lack it. ``unread_by_code``
    names more such columns, once the tensors are known. ``listed_files`` are read in place of those that the settings
    name.
    """
    _check_date_formats(settings.csv.timestamp_formats or ())
    schema = read_schema(settings.schema_file) if settings.schema_file and not inherited else None
    demands = ColumnDemands(
        settings,
        user_code,
        schema,
        inherited,
        optional,
        unused,
        unread_by_code,
        uses.needs,
        uses.used_if_present,
        uses.may_be_empty,
    )
    tables = find_tables(settings, uses.runs_queries) if settings.is_bigquery else []
    if tables:
        files, notes = [table.file for table in tables], list[str]()
        sample = _sample_tables(tables, demands, uses)
    else:
        files, notes = (listed_files, []) if listed_files else find_files(settings.files)
        keys = keys_in(files)
        named = {key for key in keys if _is_named(key, demands, uses) or (uses.varying_folders and varies(key, files))}
        sample = partitioned(_take_sample(files, demands, keys), keys, named)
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


def _is_named(name: str, demands: ColumnDemands, uses: Uses) -> bool:
    return name in uses.named or name in demands.settings.types or any(one.name == name for one in demands.columns)


def _expected(demands: ColumnDemands, partitions: Collection[str] = ()) -> Expected:
    names = [column.name for column in demands.columns]
    optional = {name for name in names if name in demands.optional or name in demands.unused or name in partitions}
    dialect = demands.inherited.dialect if demands.inherited else None
    has_schema, format_given = demands.schema_bytes is not None, demands.settings.format != "auto"
    types = {column.name: column.type for column in demands.columns} | demands.settings.types
    texts = {name for name, kind in types.items() if kind == "string"}
    return Expected(
        demands.csv_settings,
        names,
        optional,
        dialect,
        has_schema,
        format_given,
        demands.absent_is_missing,
        texts,
        has_raw_avro=bool(demands.inherited and demands.inherited.compatibility.has_raw_avro),
    )


def _sample_tables(tables: Sequence[Table], demands: ColumnDemands, uses: Uses) -> Sample:
    expected = _expected(demands)

    def is_read(name: str) -> bool:
        return (not expected.names or name in expected.names) and (uses.hashes_all or name not in demands.unused)

    return BigQueryInput().sample_tables(tables, BigQuery(demands.settings.bigquery), expected, is_read)


def _row_names(sample: Sample, read_spec: ReadSpec, batch: pa.RecordBatch) -> str | None:
    """A first column without a name, if it holds whole numbers or a different text in each row."""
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
    chosen = spread(sorted((file for file in files if file.size), key=lambda file: file.path), limits.SAMPLE_FILES)
    if chosen and (largest := max(files, key=lambda file: (file.size, file.path))) not in chosen:
        chosen.append(largest)  # the others may all be headers without rows
    heads = streams.for_each_file(lambda file: streams.read_head(file.path), chosen)
    filled = [(replace(file, compressed=head.compressed), head) for file, head in heads.items() if head.data]
    if not filled:
        raise _no_rows(files)
    asked = demands.settings.format
    kind = _common_format(filled) if asked == "auto" else INPUT_FORMATS[asked]
    packed = [file for file, _ in filled if file.compressed]
    ratio = streams.expansion(max(packed, key=lambda file: file.size).path) if packed else 1.0
    sizes = {file: int(file.size * (ratio if file.compressed else 1)) for file, _ in filled}
    sample = kind.sample(_shares(sizes), _expected(demands, partitions))
    return replace(sample, expansion=sample.expansion or sum(sizes.values()) / sum(file.size for file in sizes))


def _common_format(heads: Sequence[tuple[InputFile, streams.Head]]) -> InputFormat:
    found = {detect_format(file.path, head): file.path for file, head in heads}
    if len(found) > 1:
        examples = " and ".join(f"{path} looks like {kind.title}" for kind, path in found.items())
        raise TftflowError(
            f"The input mixes formats: {examples}. Name the files of one, with a glob such as *.csv.", _FILES_KEY
        )
    return next(iter(found))


def _shares(sizes: dict[InputFile, int]) -> dict[InputFile, int]:
    """The sample's bytes, shared evenly among the files; what a small one does not need goes to the others."""
    shares, left = {}, limits.SAMPLE_BYTES
    for done, file in enumerate(sorted(sizes, key=lambda file: sizes[file])):
        shares[file] = max(1, left // (len(sizes) - done))
        left -= min(shares[file], sizes[file])
    return {file: shares[file] for file in sizes}


def _no_rows(files: Sequence[InputFile]) -> TftflowError:
    return TftflowError(f"The input has no rows: {listed([file.name for file in files], 3)}. Check it.", _FILES_KEY)


def _check_sample(sample: Sample, files: Sequence[InputFile]) -> None:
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
