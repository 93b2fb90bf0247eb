"""Transformed batches as CSV, and back. But for escaped formulas, the cells are those of tft.coders.CsvCoder."""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Collection, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tftflow.columns import buffers
from tftflow.columns.gaps import without_sentinels
from tftflow.columns.kinds import Column
from tftflow.formats import streams
from tftflow.formats.base import OutputFormat, WriteBatch
from tftflow.formats.csv import formulas

DELIMITER = ","
SECONDARY_DELIMITER = "|"

_BLOCK_BYTES = 32 << 20  # also the longest line that can be read back


class CsvOutput(OutputFormat):
    """Writes CSV with a header. If it ``escapes``, text that a spreadsheet would run gets an apostrophe."""

    suffixes = {"none": ".csv", "gzip": ".csv.gz"}

    def __init__(self, *, escapes: bool = False) -> None:
        self._escapes = escapes

    def escaping_formulas(self) -> OutputFormat:
        return CsvOutput(escapes=True)

    @contextlib.contextmanager
    def writer(
        self, file: BinaryIO, schema: pa.Schema, compression: str, text_columns: Collection[str]
    ) -> Iterator[WriteBatch]:
        with streams.compressing(file, compression) as write:
            header = [pa.array([name.encode()], pa.large_binary()) for name in schema.names]
            write(_lines(header, escapes=self._escapes))
            yield lambda batch: write(encode_lines(batch, escapes=self._escapes))

    def read(self, file: BinaryIO, path: str, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        names = pa.array([column.name for column in columns], pa.large_string())
        headings = (formulas.escaped(names) if self._escapes else names).to_pylist()
        reader = arrow_csv.open_csv(
            file,
            read_options=arrow_csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES),
            parse_options=arrow_csv.ParseOptions(newlines_in_values=True),
            convert_options=arrow_csv.ConvertOptions(column_types=dict.fromkeys(headings, pa.large_binary())),
        )
        for batch in reader:
            arrays = {}
            for column, heading in zip(columns, headings, strict=True):
                cells = formulas.unescaped(batch[heading]) if self._escapes else batch[heading]
                arrays[column.name] = _from_cells(cells, column)
            yield pa.record_batch(arrays)


def encode_lines(batch: pa.RecordBatch, *, escapes: bool = False) -> pa.Buffer:
    return _lines(batch.columns, escapes=escapes)


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value.encode(), pa.large_binary())


def _lines(columns: Sequence[pa.Array], *, escapes: bool) -> pa.Buffer:
    """Returns the columns' rows as CSV lines, end to end."""
    cells = [_cells(column, escapes=escapes) for column in columns]
    lines = pc.binary_join_element_wise(*cells, _text(DELIMITER))
    if len(columns) == 1:  # Readers would skip an empty line.
        lines = pc.if_else(pc.equal(lines, _text("")), _text('""'), lines)
    lines = pc.binary_join_element_wise(lines, _text(""), _text("\n"))
    return pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), _text(""))[0].as_buffer()


def _cells(column: pa.Array, *, escapes: bool) -> pa.Array:
    """Returns a column's values as they stand in the file."""
    is_list = pa.types.is_large_list(column.type)
    is_text = pa.types.is_large_binary(column.type.value_type if is_list else column.type)
    if not (is_list or is_text):
        return _numbers(column).fill_null(_text(""))
    cells = _joined(column) if is_list else column
    if escapes and is_text:
        cells = formulas.escaped(cells)
    return _quoted(cells, DELIMITER).fill_null(_text(""))


def _joined(lists: pa.Array) -> pa.Array:
    """Returns each list as a CSV line of its own, with the secondary delimiter."""
    values = lists.flatten()
    items = _quoted(values, SECONDARY_DELIMITER) if pa.types.is_large_binary(values.type) else _numbers(values)
    items = items.fill_null(_text(""))
    lengths = buffers.list_lengths(lists)
    joined = pc.binary_join(buffers.nest(lengths, items, empty_is_null=False), _text(SECONDARY_DELIMITER))
    one_empty_item = pc.and_(pa.array(lengths == 1), pc.equal(joined, _text("")))
    return pc.if_else(one_empty_item, _text('""'), joined)


def _quoted(values: pa.Array, delimiter: str) -> pa.Array:
    """Quotes the values that hold the delimiter, a quote or a line end."""
    needs_quotes = pc.match_substring_regex(values, f'[{delimiter}"\r\n]')
    if not pc.any(needs_quotes).as_py():
        return values
    doubled = pc.replace_substring(values, '"', '""')
    return pc.if_else(needs_quotes, pc.binary_join_element_wise(_text('"'), doubled, _text('"'), _text("")), values)


def _numbers(values: pa.Array) -> pa.Array:
    """Spells numbers as NumPy does, and so as tft.coders.CsvCoder does."""
    text = values.cast(pa.large_string()).cast(pa.large_binary())
    if pa.types.is_integer(values.type):
        return text
    # Arrow finds the same shortest digits as NumPy, far faster, but leaves out ".0" and spells exponents otherwise.
    numbers = values.fill_null(0).to_numpy()
    size = np.abs(numbers)
    unusual = ~((size == 0) | ((size > 1e-4) & (size < 1e6)))
    with np.errstate(invalid="ignore"):
        whole = pa.array(numbers == np.floor(numbers))
    text = pc.if_else(whole, pc.binary_join_element_wise(text, _text(".0"), _text("")), text)
    if not unusual.any():
        return text
    spelled = pa.array(numbers[unusual].astype("S").tolist(), pa.large_binary())
    return pc.replace_with_mask(text, pa.array(unusual), spelled)


def _from_cells(cells: pa.Array, column: Column) -> pa.Array:
    """Turns the cells of a file that we wrote back into the column's values."""
    if column.tensor != "dense":
        cells = pc.if_else(pc.equal(pc.binary_length(cells), 0), pa.scalar(None, cells.type), cells)
    if column.is_scalar:
        return cells.cast(column.arrow_type)
    if pc.any(pc.match_substring(cells, '"')).as_py():
        return pa.array(
            [None if cell is None else _quoted_items(cell) for cell in cells.to_pylist()], column.arrow_type
        )
    lists = pc.split_pattern(cells, SECONDARY_DELIMITER)
    if column.type == "string":
        return lists.cast(column.arrow_type)
    levels, items = buffers.unnest(lists)
    return buffers.renest(levels, without_sentinels(items).cast(column.value_type))


def _quoted_items(cell: bytes) -> list[bytes]:
    """Splits a list's cell that holds quotes. Latin-1 takes any bytes through the csv module unchanged."""
    items = next(csv.reader([cell.decode("latin-1")], delimiter=SECONDARY_DELIMITER))
    return [item.encode("latin-1") for item in items]
