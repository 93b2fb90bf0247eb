"""A CSV dialect from the user's settings and, where they are silent, from the first lines of a file."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tftflow.columns import cells
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import Dialect
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.csv import text
from tftflow.formats.csv.header import check_width
from tftflow.formats.csv.records import Records, cut_records

_DELIMITERS = "\t;,|\x01"  # a tie goes to the earlier, since commas also turn up inside cells
_PIECE_BYTES = 64 << 10
_TOP_BYTES = 1 << 20
_TOP_ROWS = 100
_TOP_CELLS = 20_000
_MOST_TITLE_ROWS = 30
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ +-]*(?:[eET][-+]?\d[\d.:+Z-]*)?|(?i:true|false)")


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def given_dialect(settings: CsvSettings, base: Dialect) -> Dialect:
    """``base`` with each setting that the user gave."""
    given: dict[str, Any] = {
        key: value for key in vars(base) if (value := getattr(settings, key, None)) is not None and value != ()
    }
    for key in given.keys() & {"delimiter", "quote", "escape", "secondary_delimiter"}:
        given[key] = _character(key, given[key])
    if settings.encoding:
        given |= {"encoding": _encoding(settings.encoding), "encoding_guessed": False}
    dialect = replace(base, **given)
    if settings.delimiter and dialect.delimiter == dialect.quote:
        raise _refusal("quote", "is the same as the delimiter. Change one of them.")
    if dialect.escape == dialect.quote or not dialect.quote:
        dialect = replace(dialect, escape=None)
    if dialect.escape == dialect.delimiter:
        raise _refusal("escape", "is the same as the delimiter. Change one of them.")
    if dialect.multivalent_columns and not dialect.secondary_delimiter:
        raise _refusal("multivalent_columns", "needs input.csv.secondary_delimiter, such as '|'.")
    if repeated := [name for name, count in Counter(dialect.column_names or ()).items() if count > 1]:
        raise _refusal("column_names", f"has {repeated[0]!r} twice. Give each column its own name.")
    return dialect


def _refusal(key: str, problem: str) -> TftflowError:
    return TftflowError(f"input.csv.{key} {problem}", ("input", "csv", key))


def _character(key: str, value: str) -> str | None:
    if key == "quote" and value.lower() in ("none", ""):
        return None
    value = "\t" if value.lower() in ("\\t", "tab") else value
    if len(value) != 1 or not value.isascii() or value in "\r\n\0":
        raise _refusal(key, f"is {value!r}, and must be one ASCII character that is no line end.")
    return value


def _encoding(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise _refusal("encoding", f"is {name!r}, which Python does not know. Try utf-8, cp1252 or utf-16.") from None


def read_top(path: str, dialect: Dialect) -> bytes:
    """The first lines of a file as UTF-8, enough to judge it by."""
    encoding = text.file_encoding(streams.read_head(path).data, dialect)
    top = b""
    with contextlib.closing(streams.read_pieces(path, _PIECE_BYTES)) as stored:
        lines = text.utf8_lines(stored, path, encoding, dialect.encoding_guessed, at_start=True)
        for piece in text.skip_lines(lines, dialect.skip_rows):
            top += piece[:_TOP_BYTES]
            if len(top) >= _TOP_BYTES or text.count_lines(top) > _TOP_ROWS:
                break
    if len(top) >= _TOP_BYTES and len(ends := text.line_ends(top)) > 1:
        top = top[: ends[-1]]  # without a line that was cut
    if len(re.findall(rb"[\x00\x02-\x08\x0e-\x19]", top[:4096])) > max(2, len(top[:4096]) / 50):
        raise TftflowError(
            f"{path} is not text, TFRecords or Parquet, or its start is damaged. Leave it out of the input or, "
            "if it is text, set input.csv.encoding.",
            ("input", "files"),
        )
    return top


def detect_dialect(
    path: str,
    given: Dialect,
    settings: CsvSettings,
    expected: Collection[str],
    warnings: list[str],
    usual: Dialect | None = None,
) -> Dialect:
    """Fill in what the settings leave open. ``expected`` holds column names that are known from elsewhere, and
    ``usual`` is the dialect of the fit or of another file, which settles only what this file leaves open too.
    """
    top = read_top(path, given)
    dialect = given if settings.delimiter else replace(given, delimiter=_delimiter(top, given))
    was_padded = usual is not None and usual.padded and usual.delimiter == dialect.delimiter
    dialect = replace(dialect, padded=_is_padded(cut_records(top, replace(dialect, padded=True)), was_padded))
    if settings.quote is None:
        dialect = replace(dialect, quote=_quote(top, dialect))
    records = cut_records(top, dialect, given.skip_rows + 1)
    if not len(records):
        return dialect
    check_width(int(records.widths[:_TOP_ROWS].max()), path)
    rows = _rows(records)
    names = set(dialect.column_names or expected)
    if settings.skip_rows is None and settings.header is not False and (titles := _title_rows(rows, names)):
        warnings.append(
            f"{path}: the table is taken to start at line {rows[titles].line}, and what is above it is skipped, "
            f"starting with {shown(''.join(rows[0].filled[:1]))}. Set input.csv.skip_rows to confirm or change that."
        )
        dialect, rows = replace(dialect, skip_rows=rows[titles].line - 1), rows[titles:]
    header = settings.header
    if header is None:
        header = _has_header(rows, names, dialect, usual is not None and usual.header)
        if header and not _are_known(rows[0], names) and _may_be_data(rows):
            warnings.append(
                f"{path}: line {rows[0].line} is taken as the header, though it could be data. "
                "Set input.csv.header to true or false."
            )
    if not header and not dialect.column_names:
        width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        dialect = replace(dialect, column_names=tuple(f"column_{position + 1}" for position in range(width)))
        if settings.header is None:
            warnings.append(
                f"{path}: line {rows[0].line} looks like data, so the columns are called column_1 to column_{width}. "
                "Name them in input.csv.column_names or, if that line is the header, set input.csv.header to true."
            )
    if len(rows[0].cells) == 1 and not settings.delimiter and re.search(r"\S[ :~^¦]+\S", rows[0].cells[0]):
        warnings.append(f"{path} is read as one column. If it has more, set input.csv.delimiter.")
    return replace(dialect, header=header)


def shared_layout(
    path: str, usual: Dialect, names: Collection[str], optional: Collection[str], warnings: list[str]
) -> dict[str, Any]:
    """The settings of another file's dialect that hold for this file too; none when it is laid out otherwise."""
    rows = _rows(cut_records(read_top(path, usual), replace(usual, padded=usual.delimiter != " ")))
    layout = {
        "delimiter": usual.delimiter,
        "quote": usual.quote or "none",
        "skip_rows": usual.skip_rows,
        "header": usual.header,
    }
    given = {key: value for key, value in layout.items() if key not in usual.guessed}
    if not usual.column_names:
        needed = set(names) - set(optional)
        is_same = rows and (_are_known(rows[0], names) or (needed and needed <= set(rows[0].cells)))
        return given | {"skip_rows": usual.skip_rows, "header": True} if is_same else {}
    widths = len(usual.column_names), len(set(usual.column_names) - set(optional))
    if not any(len(row.cells) in widths for row in rows):
        return {}
    if given.get("skip_rows") or given.get("header"):
        top = _rows(cut_records(read_top(path, replace(usual, skip_rows=0)), usual))
        if len(top[0].cells) in widths and _value_columns(top) and not _names_over_values(top):
            warnings.append(
                f"{path}: line 1 looks like data, but is skipped as it was at the fit. "
                "Set input.csv.skip_rows and input.csv.header for this input."
            )
    return {key: value for key, value in given.items() if value is not False}


def _rows(records: Records) -> list[_Row]:
    count = min(len(records), _TOP_ROWS, max(12, _TOP_CELLS // _usual_width(records)[0]))
    texts = ([cell.decode(errors="replace").strip() for cell in records.cells(index)] for index in range(count))
    return list(map(_Row, records.lines.tolist(), texts))


def _usual_width(records: Records) -> tuple[int, float]:
    """The commonest number of cells, the larger in a tie, and the share of rows that have it."""
    widths = records.widths[:_TOP_ROWS].tolist() or [1]
    width, count = max(Counter(widths).items(), key=lambda pair: pair[::-1])
    return width, count / len(widths)


def _delimiter(top: bytes, given: Dialect) -> str:
    if hint := re.match(rb'"?sep=([\t !#-~])"?[\r\n]', top):  # Excel's way to say it
        return hint[1].decode()
    scores = {}
    for delimiter in _DELIMITERS:
        if delimiter not in (given.secondary_delimiter, given.quote) and delimiter.encode() in top:
            records = cut_records(top, replace(given, delimiter=delimiter, padded=True), final=False)
            width, share = _usual_width(records)
            first = int(records.widths[0]) if len(records) else 1
            if max(width, first) > 1:
                named = width == len(given.column_names or ())
                sound = 1 - float(records.flawed[:_TOP_ROWS].mean())
                scores[delimiter] = (named, width > 1, share * sound + (first == width) / 2)
    return max(scores, key=lambda one: scores[one]) if scores else ";" if given.secondary_delimiter == "," else ","


def _is_padded(records: Records, usual: bool) -> bool:
    """Whether a space follows every delimiter below the first line, as in ``39, State-gov, 77516``.

    One such space is too few to tell by, unless the first line or the ``usual`` dialect has them too.
    """
    if records.dialect.delimiter == " " or not len(records):
        return False
    following = np.frombuffer(records.data + b"\n", np.uint8)[records.delimiters + 1]
    telling = ~np.isin(following, list(f"\r\n{records.dialect.quote or ''}".encode()))
    if not telling.any():
        return False
    first_end = records.stops[int((records.widths >= _usual_width(records)[0]).argmax())]  # below any title
    below = following[telling & (records.delimiters > first_end)] == ord(" ")
    first = following[telling & (records.delimiters <= first_end)] == ord(" ")
    return bool(below.all() and (len(below) > 1 or (len(first) and first.all()) or (usual and len(below))))


def _quote(top: bytes, dialect: Dialect) -> str | None:
    records = cut_records(top, dialect)
    if not len(records):
        return dialect.quote
    if all(re.fullmatch(rb"'.*'", cell) for cell in records.cells(0)[:50]):
        return "'"
    # Many programs write tab-separated text with no quoting at all.
    if dialect.delimiter == "\t" and (len(records.quotes.flaws) or (records.unclosed and len(top) < _PIECE_BYTES / 2)):
        return None if _usual_width(cut_records(top, replace(dialect, quote=None)))[1] == 1 else dialect.quote
    return dialect.quote


def _title_rows(rows: Sequence[_Row], names: Collection[str]) -> int:
    """How many rows stand above the header: sparse ones, followed by a full one that reads as names."""
    width = max(Counter(len(row.cells) for row in rows).items(), key=lambda pair: pair[::-1])[0]
    fullest = max((len(row.filled) for row in rows if len(row.cells) == width), default=0)
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if _are_known(row, names):
            return index
        short = len(row.cells) < width - 1 or len(row.cells) == 1 < width
        sparse = len(row.filled) <= fullest / 2 and bool(row.cells[0] or not row.filled)
        prose = len(row.cells) != width and index + 2 < len(rows) and _names_over_values(rows[index + 1 :], every=True)
        if not (short or sparse or prose or row.cells[0].startswith("sep=")):
            are_names = len(set(row.filled)) > len(row.filled) / 2 and not any(map(_VALUE.fullmatch, row.filled))
            is_one_number = re.fullmatch(r"[-+]?[\d.]+(,\d{3})*(,\d+)?", ",".join(row.cells))  # then they are its name
            are_notes = all(len(one.cells) == 1 for one in rows[:index]) and not is_one_number
            return index if are_names or are_notes or _names_over_values(rows[index:]) or _counts_up(row.filled) else 0
    return 0


def _are_known(row: _Row, names: Collection[str]) -> bool:
    return sum(cell.lstrip("\ufeff") in names for cell in row.filled) > len(row.filled) / 2


def _value_columns(rows: Sequence[_Row]) -> list[str]:
    """The first row's cell in each column that holds numbers or dates below it."""
    body = [row.cells for row in rows[1:] if len(row.cells) >= len(rows[0].cells)][:20]
    found = []
    for position, cell in enumerate(rows[0].cells[:200]):
        below = [row[position] for row in body if _is_present(row[position])]
        if below and sum(bool(_VALUE.fullmatch(one)) for one in below) > len(below) / 2:
            found.append(cell)
    return found


def _is_present(cell: str) -> bool:
    return bool(cell) and cell.lower() not in (*cells.DEFAULT_NULLS, "inf", "-inf")


def _names_over_values(rows: Sequence[_Row], every: bool = False) -> bool:
    are_names = [not _VALUE.fullmatch(cell) for cell in _value_columns(rows) if _is_present(cell)]
    return any(are_names) and (all(are_names) or not every)


def _counts_up(values: Sequence[str]) -> bool:
    """Whether these are names such as 0, 1, 2 from pandas, or years."""
    numbers = [int(value) for value in values if re.fullmatch("[0-9]{1,4}", value)]
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    if len(numbers) < 2 or len(numbers) < sum(bool(_VALUE.fullmatch(value)) for value in values):
        return False
    return (numbers[0] == 0 and steps == {1}) or (1900 <= numbers[0] <= 2100 and steps in ({1}, {5}, {10}))


def _has_header(rows: Sequence[_Row], names: Collection[str], dialect: Dialect, usual: bool) -> bool:
    if _are_known(rows[0], names):
        return True
    if dialect.column_names:
        is_open = not any(map(_VALUE.fullmatch, rows[0].filled)) and not _value_columns(rows)
        return _names_over_values(rows, every=True) or (usual and is_open)
    if _names_over_values(rows) or len(rows) == 1:
        return True
    if values := [cell for cell in _value_columns(rows) if _VALUE.fullmatch(cell)]:
        return _counts_up(values)
    return _recurring(rows) < max(2, len(rows[0].cells) / 2)


def _recurring(rows: Sequence[_Row]) -> int:
    """A header's names do not come back as values of their own columns."""
    first = rows[0].cells
    others = [row.cells for row in rows[1:] if (row.cells != first or len(first) == 1) and len(row.cells) == len(first)]
    return sum(bool(cell) and cell in below for cell, *below in zip(first, *others, strict=True))


def _may_be_data(rows: Sequence[_Row]) -> bool:
    """Whether anything speaks against the first row as a header."""
    above = _value_columns(rows)
    if not above:
        return _recurring(rows) > 0
    is_index = above == [""] == rows[0].cells[:1] and [row.cells[0] for row in rows[1:3]] in (["0", "1"], ["1", "2"])
    names = sum(_is_present(cell) and not _VALUE.fullmatch(cell) for cell in above)
    return not is_index and names <= len(above) / 2 - (above[0] == "" == rows[0].cells[0] and names > 0)
