"""Works out a CSV dialect from the user's settings and, where they are silent, from the first lines of a file."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import Dialect
from tftflow.config.settings import CsvSettings
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.csv import text, top_rows
from tftflow.formats.csv.header import check_width
from tftflow.formats.csv.records import Records, cut_records
from tftflow.formats.csv.top_rows import FirstRow, Row

_DELIMITERS = "\t;,|\x01"  # A tie goes to the earlier, since commas also turn up inside cells.
_CHARACTER_KEYS = ("delimiter", "quote", "escape", "secondary_delimiter")
_CONTROL_BYTE = re.compile(rb"[\x00\x02-\x08\x0e-\x19]")
_PIECE_BYTES = 64 << 10
_TOP_BYTES = 1 << 20
_TOP_ROWS = 100
_TOP_CELLS = 20_000


def given_dialect(settings: CsvSettings, base: Dialect) -> Dialect:
    """Returns ``base`` with each setting that the user gave, and refuses settings that contradict each other."""
    dialect = replace(base, **_given_fields(settings, base))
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


def _given_fields(settings: CsvSettings, base: Dialect) -> dict[str, Any]:
    """Returns the fields of a dialect that the settings give, spelled as a dialect holds them."""
    fields: dict[str, Any] = {}
    for key in vars(base):
        value = getattr(settings, key, None)
        if value is not None and value != ():
            fields[key] = _character(key, value) if key in _CHARACTER_KEYS else value
    if settings.encoding:
        fields |= {"encoding": _encoding(settings.encoding), "encoding_guessed": False}
    return fields


def _refusal(key: str, problem: str) -> TftflowError:
    return TftflowError(f"input.csv.{key} {problem}", ("input", "csv", key))


def _character(key: str, value: str) -> str | None:
    """Returns the one character that a setting stands for, or None for no quoting."""
    if key == "quote" and value.lower() in ("none", ""):
        return None
    value = "\t" if value.lower() in ("\\t", "tab") else value
    if len(value) != 1 or not value.isascii() or value in "\r\n\0":
        raise _refusal(key, f"is {value!r}, and must be one ASCII character that is no line end.")
    return value


def _encoding(name: str) -> str:
    """Returns Python's own name for a text encoding."""
    try:
        b"a".decode(name, "ignore")
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise _refusal("encoding", f"is {name!r}, which Python does not know. Try utf-8, cp1252 or utf-16.") from None


def read_top(path: str, dialect: Dialect) -> bytes:
    """Returns enough of a file's first lines to tell its dialect by, as UTF-8."""
    top = b""
    with contextlib.closing(streams.read_pieces(path, _PIECE_BYTES)) as stored:
        lines = text.utf8_lines(stored, path, dialect.encoding, at_start=True)
        for piece in text.skip_lines(lines, dialect.skip_rows):
            top += piece[:_TOP_BYTES]
            if len(top) >= _TOP_BYTES or text.count_lines(top) > _TOP_ROWS:
                break
    if len(top) >= _TOP_BYTES and len(ends := text.line_ends(top)) > 1:
        top = top[: ends[-1]]  # The last line may have been cut.
    start = top[:4096]
    if len(_CONTROL_BYTE.findall(start)) > max(2, len(start) / 50):
        raise TftflowError(
            f"{path} is not text, TFRecords or Parquet, or its start is damaged. Leave it out of the input or, "
            "if it is text, set input.csv.encoding.",
            ("input", "files"),
        )
    return top


def detect_dialect(
    path: str,
    partial: Dialect,
    settings: CsvSettings,
    expected: Collection[str],
    warnings: list[str],
    usual: Dialect | None = None,
) -> Dialect:
    """Fills in what the settings leave open in the ``partial`` dialect.

    ``expected`` holds column names that are known from elsewhere. ``usual`` is the dialect of the fit or of another
    file, which settles only what this file leaves open too.
    """
    top = read_top(path, partial)
    dialect = _with_punctuation(top, partial, settings, usual)
    records = cut_records(top, dialect, partial.skip_rows + 1)
    if not len(records):
        return dialect
    check_width(int(records.widths[:_TOP_ROWS].max()), path)
    rows = _rows(records)
    names = set(dialect.column_names or expected)
    if settings.skip_rows is None and settings.header is not False and (titles := top_rows.count_titles(rows, names)):
        warnings.append(
            f"{path}: the table is taken to start at line {rows[titles].line}, and what is above it is skipped, "
            f"starting with {shown(''.join(rows[0].filled[:1]))}. Set input.csv.skip_rows to confirm or change that."
        )
        rows = rows[titles:]
        dialect = replace(dialect, skip_rows=rows[0].line - 1)
    header = _has_header(path, rows, names, dialect, usual) if settings.header is None else settings.header
    if not header and not dialect.column_names:
        width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        dialect = replace(dialect, column_names=tuple(f"column_{position + 1}" for position in range(width)))
        if settings.header is None:
            warnings.append(
                f"{path}: line {rows[0].line} looks like data, so the columns are called column_1 to column_{width}. "
                "Name them in input.csv.column_names or, if that line is the header, set input.csv.header to true."
            )
    return replace(dialect, header=header)


def _with_punctuation(top: bytes, partial: Dialect, settings: CsvSettings, usual: Dialect | None) -> Dialect:
    """Returns the dialect with its delimiter, the space after that, and its quote."""
    dialect = partial if settings.delimiter else replace(partial, delimiter=_delimiter(top, partial))
    was_padded = usual is not None and usual.padded and usual.delimiter == dialect.delimiter
    padded = _is_padded(cut_records(top, replace(dialect, padded=True)), was_padded=was_padded)
    dialect = replace(dialect, padded=padded)
    return replace(dialect, quote=_quote(top, dialect)) if settings.quote is None else dialect


def _has_header(path: str, rows: list[Row], names: Collection[str], dialect: Dialect, usual: Dialect | None) -> bool:
    """Tells whether the first row is a header, and refuses one that could as well be data."""
    if top_rows.are_known(rows[0], names):
        return True
    if dialect.column_names:
        return top_rows.is_header_of_named_columns(rows, had_header=usual is not None and usual.header)
    first_row = top_rows.classify_first_row(rows)
    if first_row is FirstRow.EITHER:
        raise TftflowError(
            f"{path}: line {rows[0].line}, {shown(dialect.delimiter.join(rows[0].cells))}, could be the header or a "
            "row of data. Set input.csv.header to true if it names the columns, or to false if it is data.",
            ("input", "csv", "header"),
        )
    return first_row is FirstRow.HEADER


def shared_layout(
    path: str, usual: Dialect, names: Collection[str], optional: Collection[str], settings: CsvSettings
) -> dict[str, Any]:
    """Returns the settings of another file's dialect that hold for this file too, or none if it is laid out otherwise.

    ``names`` are the other file's columns, of which this one may lack the ``optional``.
    """
    rows = _rows(cut_records(read_top(path, usual), replace(usual, padded=usual.delimiter != " ")))
    layout = {
        "delimiter": usual.delimiter,
        "quote": usual.quote or "none",
        "skip_rows": usual.skip_rows,
        "header": usual.header,
    }
    layout = {key: value for key, value in layout.items() if key not in usual.guessed}
    if not usual.column_names:
        if rows and _is_header_of(rows[0], names, optional):
            return layout | {"skip_rows": usual.skip_rows, "header": True}
        return {}
    widths = len(usual.column_names), len(set(usual.column_names) - set(optional))
    if not any(len(row.cells) in widths for row in rows):
        return {}
    if any(layout.get(key) and getattr(settings, key) is None for key in ("skip_rows", "header")):
        _refuse_to_skip_data(path, usual, widths)
    return {key: value for key, value in layout.items() if value is not False}


def _is_header_of(row: Row, names: Collection[str], optional: Collection[str]) -> bool:
    """Tells whether the row holds mostly these names, or all that are not optional."""
    needed = set(names) - set(optional)
    return top_rows.are_known(row, names) or (bool(needed) and needed <= set(row.cells))


def _refuse_to_skip_data(path: str, usual: Dialect, widths: Collection[int]) -> None:
    """Refuses a file that starts with data, where the fit's settings would skip a title or a header."""
    rows = _rows(cut_records(read_top(path, replace(usual, skip_rows=0)), usual))
    if len(rows[0].cells) in widths and top_rows.starts_with_values(rows):
        raise TftflowError(
            f"{path}: line 1 looks like data, but at the fit it was skipped. "
            "Set input.csv.skip_rows and input.csv.header for this input.",
            ("input", "csv", "header"),
        )


def _rows(records: Records) -> list[Row]:
    """Returns the first records as rows of trimmed text. There are fewer when they have many columns."""
    count = min(len(records), _TOP_ROWS, max(12, _TOP_CELLS // _usual_width(records)[0]))
    texts = ([cell.decode(errors="replace").strip() for cell in records.cells(index)] for index in range(count))
    return list(map(Row, records.lines.tolist(), texts))


def _usual_width(records: Records) -> tuple[int, float]:
    """Returns the commonest number of cells, the larger in a tie, and the share of rows that have it."""
    widths = records.widths[:_TOP_ROWS].tolist() or [1]
    width, count = max(Counter(widths).items(), key=lambda pair: pair[::-1])
    return width, count / len(widths)


def _delimiter(top: bytes, dialect: Dialect) -> str:
    """Returns the delimiter that the file names in Excel's way, or else the one that cuts it most evenly."""
    if hint := re.match(rb'"?sep=([\t !#-~])"?[\r\n]', top):
        return hint[1].decode()
    scores = {}
    for delimiter in _DELIMITERS:
        is_possible = delimiter != dialect.quote and delimiter.encode() in top
        if is_possible and (score := _delimiter_score(top, replace(dialect, delimiter=delimiter, padded=True))):
            scores[delimiter] = score
    if scores:
        return max(scores, key=lambda delimiter: scores[delimiter])
    return ";" if dialect.secondary_delimiter == "," else ","


def _delimiter_score(top: bytes, dialect: Dialect) -> tuple[bool, bool, bool, float] | None:
    """Returns what speaks for the dialect's delimiter, the weightiest first, or None if it cannot be the file's."""
    records = cut_records(top, dialect, final=False)
    width, share = _usual_width(records)
    first_width = int(records.widths[0]) if len(records) else 1
    if max(width, first_width) == 1:
        return None
    # The delimiter of lists can also be the file's, but then the lists are quoted and all rows have equally many cells.
    is_secondary = dialect.delimiter == dialect.secondary_delimiter
    if is_secondary and (first_width != width or share != 1):
        return None
    evenness = share * (1 - float(records.flawed[:_TOP_ROWS].mean()))
    if first_width == width:
        evenness += 0.5
    fits_column_names = width == len(dialect.column_names or ())
    return not is_secondary, fits_column_names, width > 1, evenness


def _is_padded(records: Records, *, was_padded: bool) -> bool:
    """Tells whether a space follows every delimiter below the first line, as in ``39, State-gov, 77516``.

    One such space is too few to tell by, unless the first line or the fit or another file has them too.
    """
    if records.dialect.delimiter == " " or not len(records):
        return False
    following = np.frombuffer(records.data + b"\n", np.uint8)[records.delimiters + 1]
    # A delimiter before a line end or a quote says nothing.
    is_telling = ~np.isin(following, list(f"\r\n{records.dialect.quote or ''}".encode()))
    if not is_telling.any():
        return False
    first_below_titles = int((records.widths >= _usual_width(records)[0]).argmax())
    is_below_first = records.delimiters > records.stops[first_below_titles]
    spaces_below = following[is_telling & is_below_first] == ord(" ")
    spaces_in_first = following[is_telling & ~is_below_first] == ord(" ")
    if not spaces_below.all():
        return False
    if len(spaces_in_first) and spaces_in_first.all():
        return True
    return len(spaces_below) >= (1 if was_padded else 2)


def _quote(top: bytes, dialect: Dialect) -> str | None:
    """Returns the file's quote character, or None if quotes are plain text in it."""
    records = cut_records(top, dialect)
    if not len(records):
        return dialect.quote
    if all(re.fullmatch(rb"'.*'", cell) for cell in records.cells(0)[:50]):
        return "'"
    # Many programs write tab-separated text with no quoting at all.
    if dialect.delimiter == "\t" and (len(records.quotes.flaws) or (records.unclosed and len(top) < _PIECE_BYTES / 2)):
        return None if _usual_width(cut_records(top, replace(dialect, quote=None)))[1] == 1 else dialect.quote
    return dialect.quote
