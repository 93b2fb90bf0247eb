"""Lines of JSON as columns. Arrow parses what is regular, and Python the few lines around anything else."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tftflow.columns import buffers, limits
from tftflow.columns.parsed import BadRow, Cells, Parsed, spread
from tftflow.columns.spelling import finite
from tftflow.errors import TftflowError
from tftflow.formats.csv import text
from tftflow.formats.records import flat_record, record_list_names
from tftflow.formats.tables import NameClash, cells_of, flattened, is_readable, record_lists

# When Arrow refuses some lines, Python parses them if they are few. More are cut into parts, and Arrow tries each.
_FEW_LINES = 256
_MOST_PARTS = 16
_MOST_BRACKETS = 500  # in a line that Arrow gets, since it recurses on the C stack
_PROBED_LINES = 32
_BLOCK_BYTES = 1 << 20
_EXACT_BELOW = 2**53  # a float64 holds every smaller whole number


@dataclass(frozen=True)
class Lines:
    """Holds consecutive whole lines of a file."""

    data: bytes
    edges: np.ndarray  # where each starts, and where the last ends
    first: int  # the first one's number

    @classmethod
    def of(cls, data: bytes, first: int) -> Lines:
        edges = np.append(0, text.line_ends(data))
        if data and not data.endswith((b"\n", b"\r")):
            edges = np.append(edges, len(data))
        return cls(data, edges.astype(np.int64), first)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.edges[index] : self.edges[index + 1]]

    def parts(self, count: int) -> Iterator[Lines]:
        """Cuts the lines into at most ``count`` parts of about equally many."""
        step = -(-len(self) // count)
        for start in range(0, len(self), step):
            edges = self.edges[start : start + step + 1]
            yield Lines(self.data[edges[0] : edges[-1]], edges - edges[0], self.first + start)

    def raw(self, number: int) -> str:
        """Returns the line with this number in the file, as text for a bad row."""
        return self[number - self.first].strip().decode(errors="backslashreplace")


class _Piece(NamedTuple):
    """Holds what Arrow or Python made of some consecutive lines."""

    cells: Cells
    line_numbers: np.ndarray  # of the rows in ``cells``
    bad_rows: list[BadRow]
    filled_names: set[str]  # the columns that have a value, wanted or not


@dataclass
class Parser:
    """Parses the lines of one file. Without ``wanted`` it gives every column that a tensor can hold."""

    path: str
    wanted: Collection[str] | None = None
    texts: Collection[str] = ()  # where a number is wanted as its digits
    record_lists: set[str] = field(default_factory=set)
    digits: set[tuple[str, str]] = field(default_factory=set)  # the numbers that it gave as text, with their columns
    unreadable: dict[str, object] = field(default_factory=dict)  # the other columns, with their types
    _strings: pa.Schema | None = None  # the fields that Arrow would take for times

    def parse(self, lines: Lines) -> Parsed:
        pieces = list(self._pieces(lines))
        groups = [piece.cells for piece in pieces if piece.cells.rows]
        numbers = np.concatenate([np.empty(0, np.int64), *(piece.line_numbers for piece in pieces)])
        bad_rows = [row for piece in pieces for row in piece.bad_rows]
        filled_names = {name for piece in pieces for name in piece.filled_names}
        unread = tuple(filled_names.difference(*(group.arrays for group in groups)))
        return Parsed(groups, numbers, lambda row: lines.raw(numbers[row]), broken=bad_rows, unread=unread)

    def _pieces(self, lines: Lines) -> Iterator[_Piece]:
        """Parses the lines with Arrow where that is exact, and narrows the others down for Python."""
        table = self._by_arrow(lines)
        if table is not None and self._has_rounded(table):
            yield self._by_python(lines)
        elif table is not None:
            self.unreadable |= {column.name: column.type for column in table.schema if not is_readable(column.type)}
            names = [name for name in table.column_names if self._wants(name) and is_readable(table[name].type)]
            filled = {name for name in table.column_names if table[name].null_count < len(table)}
            yield _Piece(cells_of(table, names), lines.first + _filled(lines), [], filled)
        elif len(lines) > _FEW_LINES:
            for part in lines.parts(min(_MOST_PARTS, len(lines) // _FEW_LINES + 1)):
                yield from self._pieces(part)
        else:
            yield self._by_python(lines)

    def _wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    def _has_rounded(self, table: pa.Table) -> bool:
        """Tells whether Arrow may have lost digits.

        Beside one float or NaN, it reads all of a key's numbers as floats, and so it does those beyond int64.
        """
        for name in filter(self._wants, table.column_names):
            values = buffers.unnest(table[name].chunk(0))[1]
            if values.type == pa.float64():
                largest = pc.max(pc.abs(finite(values))).as_py() or 0
                if name in self.texts or largest >= _EXACT_BELOW:
                    return True
        return False

    def _by_arrow(self, lines: Lines) -> pa.Table | None:
        """Returns the lines as a flat table, or None if Arrow cannot read them or one of them is a bad row."""
        filled = _filled(lines)
        if not len(filled) or not _is_regular(lines, filled):
            return None
        with contextlib.suppress(pa.ArrowException, NameClash):
            nested = _mended(self._read_with_times_as_text(lines), lines.data)
            list_columns = record_lists(pa.struct(nested.schema))
            table = flattened(nested)
            if len(table) == len(filled) and not self._wants_unreadable(nested.schema, table.schema, list_columns):
                self.record_lists.update(list_columns)
                return table
        self._strings = None
        return None

    def _wants_unreadable(self, nested: pa.Schema, flat: pa.Schema, list_columns: Collection[str]) -> bool:
        """Tells whether a wanted column holds objects, lists of them, or another type that no tensor holds."""
        wanted = self.wanted or ()
        return (
            any(column.name in wanted and pa.types.is_struct(column.type) for column in nested)
            or any(name.rpartition(".")[0] in wanted for name in list_columns)
            or any(column.name in wanted and not is_readable(column.type) for column in flat)
        )

    def _read_with_times_as_text(self, lines: Lines) -> pa.Table:
        """Reads the lines again if Arrow took some text for times, and remembers those fields for later lines."""
        table = self._read(lines)
        strings = _times_as_strings(pa.struct(table.schema))
        if strings is None:
            return table
        self._strings = pa.unify_schemas([self._strings or pa.schema([]), pa.schema(strings)])
        return self._read(lines)

    def _read(self, lines: Lines) -> pa.Table:
        """Calls Arrow's reader. Blocks that fit the CPU's cache are quicker, but it joins only flat columns soundly."""
        data = lines.data
        is_flat = b"[" not in data and data.count(b"{") <= len(lines) and b"\r" not in data
        block = max(_BLOCK_BYTES, 2 * int(np.diff(lines.edges).max())) if is_flat else None
        table = _read_json(data, self._strings, block).combine_chunks()
        if self._strings is None:
            return table
        first = json.JSONDecoder().raw_decode(data.lstrip().partition(b"\n")[0].decode())[0]
        # Arrow puts the fields of a given schema first, so this restores the order of the first line's keys.
        return table.select(list(dict.fromkeys([*first, *table.column_names])))

    def _by_python(self, lines: Lines) -> _Piece:
        """Parses each line by itself, which is slow but keeps every digit and finds the bad rows."""
        rows = []
        numbers = []
        bad_rows = []
        for index in range(len(lines)):
            line = lines[index]
            if not line.strip():
                continue
            number = lines.first + index
            try:
                rows.append(self._cells(_object_in(line)))
            except _LineError as error:
                bad_rows.append(BadRow(self.path, number, error.column, error.reason, lines.raw(number)))
            else:
                numbers.append(number)
        arrays = self._columns(rows)
        if self.wanted is None:
            self._note_digits(rows, arrays)
        filled_names = {name for row in rows for name, value in row.items() if value is not None}
        return _Piece(Cells(arrays, len(rows)), np.array(numbers, np.int64), bad_rows, filled_names)

    def _columns(self, rows: list[dict[str, Any]]) -> dict[str, pa.Array]:
        names = dict.fromkeys(name for row in rows for name in row if self._wants(name))
        if len(names) > limits.MAX_COLUMNS:
            raise TftflowError(f"{self.path} has more than {limits.MAX_COLUMNS:,} keys, which is the limit.")
        return {name: _column([row.get(name) for row in rows], is_text=name in self.texts) for name in names}

    def _note_digits(self, rows: list[dict[str, Any]], arrays: Mapping[str, pa.Array]) -> None:
        """Notes the JSON numbers that became text, so that inference can tell them from JSON strings."""
        for name, array in arrays.items():
            if buffers.unnest(array)[1].type == pa.string():
                leaves = (leaf for row in rows for leaf in _leaves(row.get(name)))
                self.digits.update((name, str(leaf)) for leaf in leaves if type(leaf) in (int, _Number))

    def _cells(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """Returns one object as a flat row, without the values that no tensor holds."""
        try:
            row = flat_record(content, self.wanted or ())
        except NameClash as clash:
            raise _LineError(clash.message, clash.name) from None
        except RecursionError:
            raise _LineError("it is nested too deeply") from None
        if self.wanted is None:
            self.record_lists.update(record_list_names(content))
        for name in [name for name, value in row.items() if not _is_plain(value)]:
            if name in (self.wanted or ()):
                raise _LineError("it holds an object, or lists more than two deep", name)
            self.unreadable[name] = "lists more than two deep"
            del row[name]
        return row


class _LineError(Exception):
    """Says why a line is a bad row."""

    def __init__(self, reason: str, column: str | None = None) -> None:
        self.reason, self.column = reason, column


def _filled(lines: Lines) -> np.ndarray:
    """Returns the indices of the lines that are not blank."""
    starts = np.frombuffer(lines.data, np.uint8)[lines.edges[:-1]]
    blank = [index for index in np.flatnonzero(starts <= ord(" ")).tolist() if not lines[index].strip()]
    return np.delete(np.arange(len(lines)), blank)


def _is_regular(lines: Lines, filled: np.ndarray) -> bool:
    """Tells whether Arrow can be given the lines.

    Each must start an object, in UTF-8 and with bounded nesting, and the lines must not bring ever new keys.
    """
    array = np.frombuffer(lines.data, np.uint8)
    others = filled[array[lines.edges[filled]] != ord("{")].tolist()
    if not all(lines[index].lstrip().startswith(b"{") for index in others):
        return False
    long = np.flatnonzero(np.diff(lines.edges) > 2 * _MOST_BRACKETS).tolist()
    if any(lines[index].count(b"{") + lines[index].count(b"[") > _MOST_BRACKETS for index in long):
        return False
    try:
        keys = [set(_paths(json.loads(lines[index]))) for index in spread(filled.tolist(), _PROBED_LINES)]
    except (ValueError, RecursionError):
        return False
    is_bounded = len(set().union(*keys)) <= max(map(len, keys)) + _PROBED_LINES // 2 or len(lines) <= _FEW_LINES
    return is_bounded and (lines.data.isascii() or text.is_utf8(lines.data))


def _paths(content: Any) -> Iterator[str]:
    """Yields the dotted path of every key in a JSON value."""
    if isinstance(content, list):
        for item in content:
            yield from _paths(item)
    elif isinstance(content, dict):
        for key, value in content.items():
            yield key
            yield from (f"{key}.{inner}" for inner in _paths(value))


def _mended(table: pa.Table, data: bytes) -> pa.Table:
    """Arrow loses the nulls that start a list before it knows the list's type, so such lines are read again."""
    try:
        table.validate(full=True)
    except pa.ArrowInvalid:
        table = _read_json(data, table.schema)
        table.validate(full=True)
    return table


def _read_json(data: bytes, schema: pa.Schema | None, block: int | None = None) -> pa.Table:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=block or len(data) + 1)
    return pyarrow.json.read_json(pa.BufferReader(data), reading, pyarrow.json.ParseOptions(schema))


def _times_as_strings(arrow_type: pa.DataType) -> pa.DataType | None:
    """Returns the part of a type that holds times, with strings in their place, or None if it holds no time.

    Our inference decides which text is a time, as it does for every format.
    """
    if pa.types.is_list(arrow_type):
        item_type = _times_as_strings(arrow_type.value_type)
        return None if item_type is None else pa.list_(item_type)
    if pa.types.is_struct(arrow_type):
        fields = [(child.name, inner) for child in arrow_type if (inner := _times_as_strings(child.type)) is not None]
        return pa.struct(fields) if fields else None
    return pa.string() if pa.types.is_timestamp(arrow_type) else None


def _object_in(line: bytes) -> dict[str, Any]:
    try:
        content = _DECODER.decode(line.decode())
    except UnicodeDecodeError:
        raise _LineError("it is not UTF-8. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise _LineError(f"it is not one JSON object: {error.msg}, at character {error.pos + 1}") from None
    except (RecursionError, ValueError):
        raise _LineError("it is nested too deeply, or has a number of thousands of digits") from None
    if not isinstance(content, dict):
        raise _LineError("it is JSON, but not an object")
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds an object from its pairs, and refuses one that has a key twice."""
    if len(content := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise _LineError("it has a key twice", next(key for key in content if keys.count(key) > 1))
    return content


class _Number(str):
    """A JSON number with a fraction or an exponent, as its digits."""


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_Number, parse_constant=lambda _: None)


def _is_plain(value: Any, levels: int = 2) -> bool:
    """Tells whether a value holds no object, and lists at most ``levels`` deep."""
    if isinstance(value, list):
        return levels > 0 and all(_is_plain(item, levels - 1) for item in value)
    return not isinstance(value, dict)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        yield from (leaf for item in value for leaf in _leaves(item))
    elif value is not None:
        yield value


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _column(values: list[Any], *, is_text: bool) -> pa.Array:
    """Returns the values as an array. They become text if no one type holds them exactly.

    With ``is_text``, numbers with a fraction become text too, and so keep their digits.
    """
    depth = max(map(_depth, values), default=0)
    leaves = list(_leaves(values))
    types = set(map(type, leaves))
    if _Number not in types and len(types) <= 1:
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array([_nested(value, depth, lambda leaf: leaf) for value in values])
    elif types <= {int, _Number} and not is_text and all(abs(float(str(leaf))) < _EXACT_BELOW for leaf in leaves):
        return pa.array([_nested(value, depth, float) for value in values])
    return pa.array([_nested(value, depth, _as_text) for value in values])


def _nested(value: Any, depth: int, convert: Callable[[Any], Any]) -> Any:
    """Converts a value's leaves, and nests it ``depth`` deep. A single value among lists becomes a list of one."""
    if value is None:
        return None
    if depth == 0:
        return convert(value)
    items = value if isinstance(value, list) else [value]
    return [_nested(item, depth - 1, convert) for item in items]


def _as_text(value: Any) -> str:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else json.dumps(value)
