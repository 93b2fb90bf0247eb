"""What a format provides. A format subclasses one of these protocols, or both, and is listed in `registry`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from tftflow.columns.kinds import Column
from tftflow.columns.parsed import FormatTraits, Parsed, Sample
from tftflow.columns.read_spec import Dialect, InputFile, Part, ReadSpec
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError, listed
from tftflow.formats.streams import Head

WriteBatch = Callable[[pa.RecordBatch], object]


@dataclass(frozen=True)
class Expected:
    """Holds what the settings, a schema or a fitted run say before any file is opened."""

    settings: CsvSettings
    names: Sequence[str]
    optional: Collection[str]
    dialect: Dialect | None
    has_schema: bool = False
    format_given: bool = False
    absent_is_missing: bool = False
    texts: Collection[str] = ()  # the columns that are to be text, whatever they hold
    has_raw_avro: bool = False  # as in Compatibility

    @property
    def needed(self) -> list[str]:
        return [name for name in self.names if name not in self.optional]


def absent_columns(path: str, present: Collection[str], wanted: Expected | ReadSpec, advice: str = "") -> list[str]:
    """Refuses a file that lacks columns which the job needs or, if that is allowed, returns a warning about it.

    A file with none of them is never taken for one of missing values.
    """
    present_names = set(present)
    absent = [name for name in wanted.needed if name not in present_names]
    if not absent:
        return []
    absent_is_missing = wanted.run.absent_is_missing if isinstance(wanted, ReadSpec) else wanted.absent_is_missing
    if absent_is_missing and present_names.intersection(wanted.names):
        return [f"{path} has no column {listed(absent)}, so all its rows count as missing there."]
    remedy = "" if absent_is_missing else " To read its cells as missing, set input.absent_columns: missing."
    raise TftflowError(
        f"{path} has no column {listed(absent)}; its columns are {listed(present)}. "
        f"Add what is missing, or leave the file out{advice}.{remedy}",
        ("input", "files"),
    )


class InputFormat(FormatTraits, Protocol):
    """Reads files as Arrow arrays in the types that they hold. Typing, bad rows and splits are shared code."""

    usual_expansion: int = 1  # bytes in memory for each stored one

    def recognizes(self, path: str, head: Head) -> bool:
        """Tells by its first bytes whether a file is in this format."""
        return False

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        """Reads the rows that types are inferred from. ``shares`` holds the bytes to read from each file."""

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        """Yields all the rows of a part, in batches and in order."""

    def read_parts(self, parts: Iterable[Part], read_spec: ReadSpec) -> Iterator[tuple[Parsed, Sequence[InputFile]]]:
        """Yields the parts' batches in order, each with the files that its rows come from."""
        return ((parsed, [part.file]) for part in parts for parsed in self.read_part(part, read_spec))

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> Any:
        """Returns what `cut` needs to know of these bytes of a large file, or None if the file cannot be cut."""
        return None

    def cut(self, file: InputFile, surveys: Sequence[Any]) -> list[Part]:
        """Returns the file's parts, at most one for each range, from the surveys of all its ranges in order."""
        return [Part(file)]


@dataclass(frozen=True)
class Shard:
    """Describes a staged file. Its final name numbers it among its split's shards, in the order of ``index``."""

    split: str
    index: int
    path: str
    rows: int
    size: int


class OutputFormat(Protocol):
    """Writes transformed batches into shards, and reads them back."""

    suffixes: Mapping[str, str]  # by compression, the usual one first. A ".gz" file is gzipped as a whole
    holds_examples: bool = False  # as TFRecords, which tf.data reads by itself
    side_files: tuple[str, ...] = ()

    def check(self, compression: str, split_names: Collection[str]) -> None:
        """Refuses what the format cannot hold."""
        return

    def writer(
        self, file: BinaryIO, schema: pa.Schema, compression: str, text_columns: Collection[str]
    ) -> AbstractContextManager[WriteBatch]:
        """Gives a function that writes a batch, and finishes the file on leaving. It does not close the file."""

    def read(self, file: BinaryIO, path: str, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        """Yields these columns of a shard that `writer` wrote."""

    def describe(self, shards: Mapping[str, Sequence[Shard]], columns: Sequence[Column], template: str) -> list[bytes]:
        """Returns the content of the `side_files`. ``template`` is the pattern of the shards' paths."""
        return []

    def escaping_formulas(self) -> OutputFormat:
        """Returns the same format, in which a spreadsheet would run no text."""
        return self
