"""How an input is read: the facts that are settled at launch, sent to the workers and kept in the manifest."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tftflow.config.settings import CsvSettings
from tftflow.errors import listed
from tftflow.types import Column

Format = Literal["csv", "tfrecord", "sequence_example", "parquet"]

FORMAT_NAMES: dict[Format, str] = {
    "csv": "CSV",
    "tfrecord": "TFRecords of tf.Example",
    "sequence_example": "TFRecords of tf.SequenceExample",
    "parquet": "Parquet",
}


@dataclass(frozen=True)
class InputFile:
    path: str
    size: int
    version: str = ""  # as storage.stat gave it at launch
    split: str | None = None
    compressed: bool | None = None  # None: not sampled, so the worker that opens it finds out
    dialect: Dialect | None = field(default=None, compare=False)  # likewise
    cell_formats: Mapping[str, CellFormat] = field(default_factory=dict, compare=False)  # unlike the ReadSpec's


@dataclass(frozen=True)
class Part:
    """Whole records of one file. Positions are bytes, or row groups in Parquet; no ``end`` means the whole file."""

    file: InputFile
    start: int = 0
    end: int | None = None
    first_line: int = 1  # the line, record or row number at ``start``


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str | None = '"'
    escape: str | None = None  # before a quote or itself, inside a quoted cell
    padded: bool = False  # a space follows each delimiter
    encoding: str = "utf-8"
    encoding_guessed: bool = True
    skip_rows: int = 0
    header: bool = True
    column_names: tuple[str, ...] | None = None  # by position; None matches each file by its header
    secondary_delimiter: str | None = None
    multivalent_columns: tuple[str, ...] = ()
    guessed: tuple[str, ...] = field(default=(), compare=False)  # which of quote, skip_rows and header no user gave

    def describe(self) -> str:
        facts = [f"delimiter {self.delimiter + ' ' * self.padded!r}", self.encoding]
        if self.quote != '"':
            facts.append(f"quote {self.quote!r}" if self.quote else "no quoting")
        if self.skip_rows:
            facts.append(f"first {self.skip_rows} line(s) skipped")
        facts.append("with a header" if self.header else "no header")
        return ", ".join(facts)


@dataclass(frozen=True)
class CellFormat:
    """How one column spells its numbers or dates."""

    decimal: str = "."
    thousands: bool = False
    dates: tuple[str, ...] = ()  # ISO 8601 is always read; with none given, so are epoch seconds
    grouped: bool = False  # a point or comma was seen between thousands, rather than only allowed there

    def describe(self) -> str:
        facts = ["decimal comma"] * (self.decimal == ",") + ["thousands separators"] * self.thousands
        return ", ".join(facts + [f"dates as {cell_format}" for cell_format in self.dates])


PLAIN = CellFormat()
_STORED_OF_COLUMN = ("name", "type", "shape", "tensor", "reason")


@dataclass(frozen=True)
class ReadSpec:
    format: Format
    columns: tuple[Column, ...]
    dialect: Dialect | None = None  # for CSV: the largest file's. Each file is read in its own
    cell_formats: dict[str, CellFormat] = field(default_factory=dict)  # only those that are not PLAIN
    schema: bytes | None = None  # the given TFMD schema
    ignored: tuple[str, ...] = ()  # in the files, known at launch, and not read
    unused: tuple[str, ...] = ()  # read, but a cell that does not fit is missing and makes no bad row
    null_values: tuple[str, ...] | None = None  # None: the defaults
    mixed: bool = False  # files that look alike disagree on a decimal mark, or on the order of day and month
    settings: CsvSettings = field(default_factory=CsvSettings, compare=False)  # what this run was given; not stored

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def cell_format(self, name: str) -> CellFormat:
        return self.cell_formats.get(name, PLAIN)

    def describe(self) -> list[str]:
        """What was detected or given, a fact a line."""
        lines = [FORMAT_NAMES[self.format] + (f": {self.dialect.describe()}" if self.dialect else "")]
        users: dict[CellFormat, list[str]] = {}
        for name, cell_format in self.cell_formats.items():
            users.setdefault(cell_format, []).append(name)
        return lines + [f"{cell_format.describe()}: {listed(names, 6)}" for cell_format, names in users.items()]

    def to_json(self) -> dict[str, Any]:
        nulls = {"null_values": None if self.null_values is None else list(self.null_values)}
        return {
            "format": self.format,
            "columns": [{key: _to_json(column)[key] for key in _STORED_OF_COLUMN} for column in self.columns],
            "dialect": _to_json(self.dialect) | nulls if self.dialect else None,
            "cell_formats": {name: _to_json(cell_format) for name, cell_format in self.cell_formats.items()},
            "schema": None if self.schema is None else base64.b64encode(self.schema).decode(),
            "ignored": list(self.ignored),
            "unused": list(self.unused),
            "mixed": self.mixed,
            **nulls,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> ReadSpec:
        nulls = content.get("null_values", (content.get("dialect") or {}).get("null_values"))  # where 0.1.0 has them
        return cls(
            format=content["format"],
            columns=tuple(_from_json(Column, column) for column in content["columns"]),
            dialect=_from_json(Dialect, content["dialect"]) if content.get("dialect") else None,
            cell_formats={name: _from_json(CellFormat, one) for name, one in content.get("cell_formats", {}).items()},
            schema=None if content.get("schema") is None else base64.b64decode(content["schema"]),
            ignored=tuple(content.get("ignored", ())),
            unused=tuple(content.get("unused", ())),
            null_values=None if nulls is None else tuple(nulls),
            mixed=content.get("mixed", False),
        )


def _to_json(record: Any) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(record).items()}


def _from_json(kind: Any, content: dict[str, Any]) -> Any:
    known = {one.name for one in dataclasses.fields(kind)} & content.keys()
    return kind(**{key: tuple(content[key]) if isinstance(content[key], list) else content[key] for key in known})
