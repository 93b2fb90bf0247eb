"""serving_text: cells as text, made into the tensors that serving_raw takes. Text that does not fit is an error."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tftflow.columns import cells, dates
from tftflow.config.settings import ColumnType
from tftflow.serving.requests import MISSING_FLOAT, MISSING_INT, raw_spec
from tftflow.serving.transformer import Transformer
from tftflow.sql.casts import parse_times
from tftflow.steps.numbers import parse_numbers
from tftflow.steps.values import Values
from tftflow.tensors import stripped
from tftflow.types import TYPE_OF_DTYPE

_EXPECTED: dict[ColumnType, str] = {
    "int": "a whole number",
    "float": "a number with a decimal point",
    "bool": "true or false",
    "timestamp": "an ISO 8601 time",
}


class TextCells:
    def __init__(self, transformer: Transformer) -> None:
        self._transformer, self._null_values = transformer, transformer.read_spec.null_values
        flat, name = tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)
        self._parsers = {  # one trace of each, however many columns there are
            kind: tf.function(functools.partial(self._parse, kind), input_signature=[flat, name], autograph=False)
            for kind in _EXPECTED
        }

    def spec(self, name: str, safe_name: str) -> tf.TensorSpec:
        raw = raw_spec(self._transformer.fn.input_specs[name], self._transformer.columns.get(name), safe_name)
        return tf.TensorSpec([None] if self._delimiter(name) else raw.shape, tf.string, safe_name)

    def as_raw(self, text: tf.Tensor, name: str) -> tf.Tensor:
        spec, column = self._transformer.fn.input_specs[name], self._transformer.columns.get(name)
        shape = raw_spec(spec, column, "raw").shape
        if delimiter := self._delimiter(name):
            text = _split(text, delimiter, shape, name)
        kind = column.type if column else TYPE_OF_DTYPE[spec.dtype.name]
        values, present = tf.reshape(text, [-1]), None
        if kind != "string":
            values, present = self._parsers[kind](values, name)
            has_nan = self._transformer.value_column(name) in self._transformer.read_spec.sampled_nan
            values = tf.where(
                present, values, (MISSING_FLOAT if has_nan else math.nan) if kind == "float" else MISSING_INT
            )
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and not self._transformer.has_default(name):
            present = values != b"" if present is None else present
            values = _checked(values, present, f"{name} is missing, and the transform takes it as a dense tensor")
        return tf.ensure_shape(tf.reshape(values, tf.shape(text)), shape)

    def _delimiter(self, name: str) -> str | None:
        """Between the values of a list that the run's CSV files hold in one cell."""
        dialect = self._transformer.read_spec.dialect
        return dialect.secondary_delimiter if dialect and name in dialect.multivalent_columns else None

    def _parse(self, kind: ColumnType, given: tf.Tensor, name: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        text = stripped(given)
        lower = tf.strings.lower(text)
        missing = _is_in(lower, cells.missing_words(self._null_values))
        missing |= _is_in(text, [word.strip() for word in self._null_values or ()])
        values, fits = _values(kind, text, lower)
        wrong = tf.boolean_mask(given, ~(fits | missing))
        return _checked(values, fits | missing, name, "is not", _EXPECTED[kind], "in", wrong), ~missing


def _values(kind: ColumnType, text: tf.Tensor, lower: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    if kind == "bool":
        is_true = _is_in(lower, cells.TRUE_WORDS)
        return tf.cast(is_true, tf.int64), is_true | _is_in(lower, cells.FALSE_WORDS)
    number = parse_numbers(Values(text), whole=False)
    if kind == "float":
        return tf.cast(number.values, tf.float32), number.mask
    if kind == "int":
        whole = parse_numbers(Values(tf.strings.regex_replace(text, r"^([-+]?[0-9]+)\.0*$", r"\1")), whole=True)
        return whole.values, whole.mask & (tf.floor(number.values) == number.values)
    seconds, is_iso = parse_times(tf.strings.upper(text))
    is_epoch = tf.strings.regex_full_match(text, r"-?[0-9]{9,12}(\.[0-9]*)?") & (
        tf.abs(number.values) <= dates.LAST_SECOND
    )
    return tf.where(is_iso, seconds, tf.cast(tf.floor(number.values), tf.int64)), is_iso | is_epoch


def _is_in(text: tf.Tensor, words: Sequence[str]) -> tf.Tensor:
    return tf.reduce_any(text[:, None] == tf.constant(words, tf.string, [len(words)]), 1)


def _split(text: tf.Tensor, delimiter: str, shape: tf.TensorShape, name: str) -> tf.Tensor:
    lists = tf.strings.split(text, delimiter)
    if (size := shape[1:].num_elements()) is None:
        return lists.to_tensor()
    fits = (lists.row_lengths() == size) | (text == b"")
    padded = _checked(lists.to_tensor(shape=[None, size]), fits, f"{name} takes {size} values in each cell")
    return tf.reshape(padded, [-1, *shape[1:]])


def _checked(values: tf.Tensor, holds: tf.Tensor, *message: Any) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=list(message))]):
        return tf.identity(values)
