"""serving_text: cells as text, read as `out.transform` reads them. Text that does not fit is an error."""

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

_EXPECTED = {"int": "a whole number", "float": "a number", "bool": "true or false", "timestamp": "a time"}


class TextCells:
    """``read_specs`` are those of the rows and of each history's lists. Each column is read as its own says."""

    def __init__(self, transformer: Transformer, read_specs: Sequence[ReadSpec]) -> None:
        self._transformer = transformer
        self._columns = {column.name: (column, read_spec) for read_spec in read_specs for column in read_spec.columns}
        self._parser = functools.cache(self._traced_parser)  # one trace for all columns that are read alike

    def spec(self, name: str, safe_name: str) -> tf.TensorSpec:
        raw = raw_spec(self._transformer.fn.input_specs[name], self._transformer.columns.get(name), safe_name)
        return tf.TensorSpec([None] if self._delimiter(name) else raw.shape, tf.string, safe_name)

    def as_input(self, text: tf.Tensor, name: str) -> Any:
        """One input of the transform_fn."""
        transformer = self._transformer
        spec, column = transformer.number_spec(name), transformer.columns.get(name)
        shape = raw_spec(spec, column, "raw").shape
        if delimiter := self._delimiter(name):
            text = _split(text, delimiter, shape, name)
        read_spec = transformer.rows_spec
        if column is None:
            column = Column(TYPE_OF_DTYPE[spec.dtype.name], name=name)
        else:
            column, read_spec = self._columns[column.name]
        values = tf.reshape(text, [-1])
        present = values != b""
        if column.type != "string":
            alike = Column(column.type, name="", is_float64=column.is_double, exact=column.exact, unit=column.unit)
            parse = self._parser(alike, read_spec.cell_format(column.name), read_spec.null_values)
            values, present = parse(values, name)
            has_nan = transformer.value_column(name) in transformer.read_spec.sampled_nan
            values = tf.where(present, values, MISSING_FLOAT if has_nan else sentinel_of(values.dtype))
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and not transformer.has_default(name):
            values = checked(values, present, f"{name} is missing, and the transform takes it as a dense tensor")
        return from_dense(tf.ensure_shape(tf.reshape(values, tf.shape(text)), shape), name, transformer, present)

    def _delimiter(self, name: str) -> str | None:
        """Between the values of a list that the run's CSV files hold in one cell."""
        dialect = self._transformer.read_spec.dialect
        return dialect.secondary_delimiter if dialect and name in dialect.multivalent_columns else None

    def _traced_parser(
        self, column: Column, cell_format: CellFormat, null_values: tuple[str, ...] | None
    ) -> Callable[[tf.Tensor, str], Parsed]:
        def parse(given: tf.Tensor, name: tf.Tensor) -> Parsed:
            text = stripped(given)
            missing = _is_in(tf.strings.lower(text), spelling.missing_words(null_values))
            missing |= _is_in(text, [word.strip() for word in null_values or ()])
            values, fits = _values(text, column, cell_format)
            wrong = tf.boolean_mask(given, ~(fits | missing))
            expected = "a time in whole seconds" if _is_strict(column) else _EXPECTED[column.type]
            return checked(values, fits | missing, name, "is not", expected, "in", wrong), ~missing

        specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)]
        traced: Callable[[tf.Tensor, str], Parsed] = tf.function(parse, input_signature=specs, autograph=False)
        return traced


def _is_strict(column: Column) -> bool:
    return column.type == "timestamp" and column.exact and not column.is_float64


def _values(text: tf.Tensor, column: Column, cell_format: CellFormat) -> Parsed:
    if column.type == "bool":
        is_true = _is_in(lower := tf.strings.lower(text), spelling.TRUE_WORDS)
        return tf.cast(is_true, tf.int64), is_true | _is_in(lower, spelling.FALSE_WORDS)
    if column.type == "timestamp":
        tried = date_text.formats_tried(cell_format.dates, column.unit)
        micros, fits = parse_dates(text, tried, column.unit, cell_format.first_year)
        plain = tf.where(tf.strings.regex_full_match(text, request_cells.PLAIN_SECONDS), text, "")
        seconds, is_plain = parse_dates(plain, [date_text.EPOCH], "s")
        micros, fits = tf.where(fits, micros, seconds), fits | is_plain
        fits &= (micros % MICROS == 0) | (not _is_strict(column))
        return seconds_of(micros) if column.is_float64 else micros // MICROS, fits
    text = _plain_numbers(text, cell_format)
    number = parse_numbers(Values(text), whole=False)
    if column.type == "float":
        number = number if column.is_float64 else number.narrowed(column)
        return number.values, number.mask
    whole = parse_numbers(Values(text), whole=True)
    # A fraction may be too small for float64 to show, so its digits must be those of the whole number, and then zeros.
    digits = (
        tf.strings.regex_replace(tf.strings.regex_replace(one, r"[eE].*|[-+.]", ""), "^0+|0+$", "")
        for one in (text, tf.strings.as_string(whole.values))
    )
    return whole.values, whole.mask & tf.equal(*digits)


def _plain_numbers(text: tf.Tensor, cell_format: CellFormat) -> tf.Tensor:
    """As `cells.plain_numbers`, in the column's format or else in the plain one. What is no number becomes empty."""
    plain = tf.where(tf.strings.regex_full_match(text, spelling.number_pattern(PLAIN)), text, "")
    for pattern, replacement in units.rewrites(cell_format.unit) if cell_format.unit is not None else ():
        text = tf.strings.regex_replace(text, pattern, replacement)
    own = tf.strings.regex_replace(text, spelling.separator_pattern(cell_format), "") if cell_format.thousands else text
    is_own = tf.strings.regex_full_match(text, spelling.number_pattern(cell_format))
    number = tf.where(is_own, tf.strings.regex_replace(own, ",", "."), plain)
    if ambiguous := request_cells.ambiguous_pattern(cell_format):
        number = tf.where(tf.strings.regex_full_match(text, ambiguous), "", number)
    return tf.strings.regex_replace(number, "\N{MINUS SIGN}", "-")


def _is_in(text: tf.Tensor, words: Sequence[str]) -> tf.Tensor:
    return tf.reduce_any(text[:, None] == tf.constant(words, tf.string, [len(words)]), 1)


def _split(text: tf.Tensor, delimiter: str, shape: tf.TensorShape, name: str) -> tf.Tensor:
    lists = tf.strings.split(text, delimiter)
    if (size := shape[1:].num_elements()) is None:
        return lists.to_tensor()
    fits = (lists.row_lengths() == size) | (text == b"")
    padded = checked(lists.to_tensor(shape=[None, size]), fits, f"{name} takes {size} values in each cell")
    return tf.reshape(padded, [-1, *shape[1:]])
