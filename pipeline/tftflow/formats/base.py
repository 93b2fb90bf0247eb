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
    """What the settings, a schema or a fitted run say before any file is opened."""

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
    """The warnings about a file that lacks columns which the job needs, if that is allowed at all.

    A file with none of them is never taken for one of missing values.
    """
    needed, has = wanted.needed, set(present)
    if not (absent := [name for name in needed if name not in has]):
        return []
    absent_is_missing = wanted.run.absent_is_missing if isinstance(wanted, ReadSpec) else wanted.absent_is_missing
    if absent_is_missing and has.intersection(wanted.names):
        return [f"{path} has no column {listed(absent)}, so all its rows count as missing there."]
    remedy = "" if absent_is_missing else " To read its cells as missing, set input.absent_columns: missing."
    raise TftflowError(
        f"{path} has no column {listed(absent)}; its columns are {listed(present)}. "
        f"Add what is missing, or leave the file out{advice}.{remedy}",
        ("input", "files"),
    )


class InputFormat(FormatTraits, Protocol):
    usual_expansion: int = 1  # bytes in memory for each stored one

    def recognizes(self, path: str, head: Head) -> bool:
        return False

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        """``shares`` holds the bytes to read from each file."""

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]: ...

    def read_parts(self, parts: Iterable[Part], read_spec: ReadSpec) -> Iterator[tuple[Parsed, Sequence[InputFile]]]:
        """In order, each batch with the files that it is of."""
        return ((parsed, [part.file]) for part in parts for parsed in self.read_part(part, read_spec))

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> Any:
        """What `cut` needs to know of these bytes of a large file; None when it can only be read from its start."""
        return None

    def cut(self, file: InputFile, surveys: Sequence[Any]) -> list[Part]:
        """The file's parts, at most one for each range, from the surveys of all its ranges in order."""
        return [Part(file)]


@dataclass(frozen=True)
class Shard:
    """A staged file. Its final name numbers it among its split's shards, in the order of ``index``."""

    split: str
    index: int
    path: str
    rows: int
    size: int


class OutputFormat(Protocol):
    suffixes: Mapping[str, str]  # by compression, the usual one first. A ".gz" file is gzipped as a whole
    holds_examples: bool = False  # as TFRecords, which tf.data reads by itself
    side_files: tuple[str, ...] = ()

    def check(self, compression: str, split_names: Collection[str]) -> None:
        """Refuse what the format cannot hold."""
        return

    def writer(
        self, file: BinaryIO, schema: pa.Schema, compression: str, text_columns: Collection[str]
    ) -> AbstractContextManager[WriteBatch]: ...

    def read(self, file: BinaryIO, path: str, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]: ...

    def describe(self, shards: Mapping[str, Sequence[Shard]], columns: Sequence[Column], template: str) -> list[bytes]:
        """The content of the `side_files`. ``template`` is the shards' path."""
        return []

    def escaping_formulas(self) -> OutputFormat:
        """The same format, in which a spreadsheet would run no text."""
        return self
