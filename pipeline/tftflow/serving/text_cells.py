"""Parses the cells of the `serving_text` signature in the graph, by the rules by which `Output.transform` reads text.

Text that does not fit its column's type fails the request.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tftflow.columns import date_text, request_cells, spelling, units
from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import TYPE_OF_DTYPE, Column
from tftflow.columns.read_spec import PLAIN, CellFormat, ReadSpec
from tftflow.features.steps.numbers import parse_numbers
from tftflow.graph.calendar import seconds_of
from tftflow.graph.null_markers import sentinel_of
from tftflow.graph.tensors import checked, stripped
from tftflow.graph.values import Values
from tftflow.serving.requests import MISSING_FLOAT, from_dense, raw_spec
from tftflow.serving.text_times import Parsed, parse_dates
from tftflow.serving.transformer import Transformer

Parser = Callable[[tf.Tensor, str], Parsed]  # takes a column's cells and its name

_EXPECTED = {"int": "a whole number", "float": "a number", "bool": "true or false", "timestamp": "a time"}


class TextCells:
    """Turns a request's text tensors into the transform_fn's inputs.

    ``read_specs`` are those of the rows and of each history's lists. A column is read by the one that it belongs to.
    """

    def __init__(self, transformer: Transformer, read_specs: Sequence[ReadSpec]) -> None:
        self._transformer = transformer
        self._columns = {column.name: (column, read_spec) for read_spec in read_specs for column in read_spec.columns}
        self._parser = functools.cache(_traced_parser)  # All columns that are read alike share one trace.

    def spec(self, name: str, safe_name: str) -> tf.TensorSpec:
        """Returns the signature's spec for an input. A delimited list comes as one string for each row."""
        raw = raw_spec(self._transformer.fn.input_specs[name], self._transformer.columns.get(name), safe_name)
        return tf.TensorSpec([None] if self._delimiter(name) else raw.shape, tf.string, safe_name)

    def as_input(self, text: tf.Tensor, name: str) -> Any:
        """Returns one input of the transform_fn, from its text."""
        transformer = self._transformer
        spec = transformer.number_spec(name)
        shape = raw_spec(spec, transformer.columns.get(name), "raw").shape
        if delimiter := self._delimiter(name):
            text = _split_lists(text, delimiter, shape, name)
        values, present = self._parse(tf.reshape(text, [-1]), name, spec.dtype)
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and not transformer.has_default(name):
            values = checked(values, present, f"{name} is missing, and the transform takes it as a dense tensor")
        dense = tf.ensure_shape(tf.reshape(values, tf.shape(text)), shape)
        return from_dense(dense, name, transformer, present)

    def _parse(self, cells: tf.Tensor, name: str, dtype: tf.DType) -> Parsed:
        """Returns the values of a vector of cells, with sentinels for the missing ones, and which are present."""
        transformer = self._transformer
        if name in transformer.columns:
            column, read_spec = self._columns[transformer.columns[name].name]
        else:  # A schema composes this input from several columns.
            column = Column(TYPE_OF_DTYPE[dtype.name], name=name)
            read_spec = transformer.rows_spec
        if column.type == "string":
            return cells, cells != b""
        nameless = Column(column.type, name="", is_float64=column.is_double, exact=column.exact, unit=column.unit)
        parse = self._parser(nameless, read_spec.cell_format(column.name), read_spec.null_values)
        values, present = parse(cells, name)
        nan_is_a_value = transformer.value_column(name) in transformer.read_spec.sampled_nan
        sentinel = MISSING_FLOAT if nan_is_a_value else sentinel_of(values.dtype)
        return tf.where(present, values, sentinel), present

    def _delimiter(self, name: str) -> str | None:
        """Returns what separates the values of a list, if the run's CSV files hold this input's lists in one cell."""
        dialect = self._transformer.read_spec.dialect
        if dialect and name in dialect.multivalent_columns:
            return dialect.secondary_delimiter
        return None


def _traced_parser(column: Column, cell_format: CellFormat, null_markers: tuple[str, ...] | None) -> Parser:
    """Returns a tf.function that parses such a column's cells. It takes the column's name for its error message."""

    def parse(cells: tf.Tensor, name: tf.Tensor) -> Parsed:
        text = stripped(cells)
        missing = _is_in(tf.strings.lower(text), spelling.missing_words(null_markers))
        missing |= _is_in(text, [marker.strip() for marker in null_markers or ()])
        values, fits = _parse_values(text, column, cell_format)
        bad_cells = tf.boolean_mask(cells, ~(fits | missing))
        expected = "a time in whole seconds" if _refuses_fractions(column) else _EXPECTED[column.type]
        return checked(values, fits | missing, name, "is not", expected, "in", bad_cells), ~missing

    specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)]
    traced: Parser = tf.function(parse, input_signature=specs, autograph=False)
    return traced


def _refuses_fractions(column: Column) -> bool:
    """Tells whether the graph takes a time as whole seconds, and may lose nothing of it."""
    return column.type == "timestamp" and column.exact and not column.is_float64


def _parse_values(text: tf.Tensor, column: Column, cell_format: CellFormat) -> Parsed:
    if column.type == "bool":
        return _parse_bools(text)
    if column.type == "timestamp":
        return _parse_times(text, column, cell_format)
    text = _plain_numbers(text, cell_format)
    if column.type == "float":
        floats = parse_numbers(Values(text), whole=False)
        if not column.is_float64:
            floats = floats.narrowed(column)
        return floats.values, floats.mask
    return _parse_ints(text)


def _parse_bools(text: tf.Tensor) -> Parsed:
    lower = tf.strings.lower(text)
    is_true = _is_in(lower, spelling.TRUE_WORDS)
    return tf.cast(is_true, tf.int64), is_true | _is_in(lower, spelling.FALSE_WORDS)


def _parse_times(text: tf.Tensor, column: Column, cell_format: CellFormat) -> Parsed:
    """Returns epoch seconds. Text is read in the column's date formats, and failing that as epoch seconds."""
    date_formats = date_text.formats_tried(cell_format.dates, column.unit)
    date_micros, is_date = parse_dates(text, date_formats, column.unit, cell_format.first_year)
    epoch_text = tf.where(tf.strings.regex_full_match(text, request_cells.PLAIN_SECONDS), text, "")
    epoch_micros, is_epoch = parse_dates(epoch_text, [date_text.EPOCH], "s")
    micros = tf.where(is_date, date_micros, epoch_micros)
    fits = is_date | is_epoch
    if _refuses_fractions(column):
        fits &= micros % MICROS == 0
    seconds = seconds_of(micros) if column.is_float64 else micros // MICROS
    return seconds, fits


def _parse_ints(text: tf.Tensor) -> Parsed:
    ints = parse_numbers(Values(text), whole=True)
    # A fraction may be too small for float64 to show, so the text's digits must be those of the int, and then zeros.
    has_same_digits = tf.equal(_significant_digits(text), _significant_digits(tf.strings.as_string(ints.values)))
    return ints.values, ints.mask & has_same_digits


def _significant_digits(numbers: tf.Tensor) -> tf.Tensor:
    """Strips each number of its sign, decimal point and exponent, and then of its leading and trailing zeros."""
    digits = tf.strings.regex_replace(numbers, r"[eE].*|[-+.]", "")
    return tf.strings.regex_replace(digits, "^0+|0+$", "")


def _plain_numbers(text: tf.Tensor, cell_format: CellFormat) -> tf.Tensor:
    """Respells numbers with a decimal point, and with no unit or thousands separator. What is no number becomes empty.

    A cell is read in the column's format, and failing that in the plain one.
    """
    already_plain = tf.where(tf.strings.regex_full_match(text, spelling.number_pattern(PLAIN)), text, "")
    if cell_format.unit is not None:
        for pattern, replacement in units.rewrites(cell_format.unit):
            text = tf.strings.regex_replace(text, pattern, replacement)
    ungrouped = text
    if cell_format.thousands:
        ungrouped = tf.strings.regex_replace(text, spelling.separator_pattern(cell_format), "")
    is_in_format = tf.strings.regex_full_match(text, spelling.number_pattern(cell_format))
    numbers = tf.where(is_in_format, tf.strings.regex_replace(ungrouped, ",", "."), already_plain)
    if ambiguous := request_cells.ambiguous_pattern(cell_format):
        numbers = tf.where(tf.strings.regex_full_match(text, ambiguous), "", numbers)
    return tf.strings.regex_replace(numbers, "\N{MINUS SIGN}", "-")


def _is_in(text: tf.Tensor, words: Sequence[str]) -> tf.Tensor:
    return tf.reduce_any(text[:, None] == tf.constant(words, tf.string, [len(words)]), 1)


def _split_lists(text: tf.Tensor, delimiter: str, shape: tf.TensorShape, name: str) -> tf.Tensor:
    """Splits each cell into a padded row of values. For a fixed shape, a cell must be empty or have all its values."""
    lists = tf.strings.split(text, delimiter)
    size = shape[1:].num_elements()
    if size is None:
        return lists.to_tensor()
    fits = (lists.row_lengths() == size) | (text == b"")
    padded = checked(lists.to_tensor(shape=[None, size]), fits, f"{name} takes {size} values in each cell")
    return tf.reshape(padded, [-1, *shape[1:]])
