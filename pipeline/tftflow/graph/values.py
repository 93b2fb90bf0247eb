"""What flows through a feature's steps: a batch of values, and which of them are present."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.dictionaries import codes_of, is_coded
from tftflow.columns.epoch import LAST_SECOND
from tftflow.columns.kinds import MISSING_INT, Kind
from tftflow.graph.calendar import micros_of, seconds_of
from tftflow.graph.tensors import flat_array, flat_tensor, shared, tf

EXACT_IN_FLOAT64 = 2**52  # from here on a float64 holds no fraction, and soon not every integer

MAX_ROW_VALUES = 10_000_000  # in what any step makes of one row
MAX_BATCH_VALUES = 16_000_000  # steps such as one_hot and decode_image make far more than they are given
_BLANK = {"float32": math.nan, "float64": math.nan, "int64": 0, "string": b""}


@dataclass(frozen=True)
class Values:
    """``values`` is ``[batch, ...]``, or with ``splits`` the flat values of lists.

    Numbers are int64, float64, or float32 as a column may hold them; nothing is narrowed before the end of the
    chain. A missing string is empty. A missing number holds anything, unless the ids are ``coded``.

    A gap stays missing to the end of its chain, so that no step is fitted on it. It is then written as its
    ``stand_in``, such as the centre of a scaled column, and as 0 if it has none.
    """

    values: Any
    present: Any = None  # a mask like values; None when nothing can be missing
    splits: tuple[Any, ...] = ()
    cardinality: int | None = None
    coded: bool = False  # missing places hold the id that stands for them
    lowest_id: int = 0
    keeps_nan: bool = False  # the output holds NaN, not 0, where a value is missing
    stand_in: Any = None  # float64s that broadcast against values, with NaN for none; in NumPy if all rows share them

    @classmethod
    def from_tensor(cls, tensor: Any, kind: Kind) -> Values:
        """A raw input of the transform_fn."""
        if isinstance(tensor, tf.Tensor):
            return _checked(tensor, None, (), kind)
        if None in kind.shape:
            if isinstance(tensor, tf.SparseTensor):
                row_ids = tensor.indices[:, 0]
                tensor = tf.RaggedTensor.from_value_rowids(
                    tensor.values, row_ids, tensor.dense_shape[0], validate=False
                )
            flat = tensor.flat_values
            present = flat != MISSING_INT if flat.dtype == tf.int64 else None
            return _without_padding(_checked(flat, present, tuple(tensor.nested_row_splits), kind))
        sparse = tensor.to_sparse() if isinstance(tensor, tf.RaggedTensor) else tensor
        width = kind.size
        shape = tf.raw_ops.Maximum(x=sparse.dense_shape, y=shared(tf.constant, [0, width], tf.int64))

        def dense(values: Any, default: Any) -> tf.Tensor:
            # A row with more values than the column had at the fit fails here, rather than shifting the others.
            matrix = tf.raw_ops.SparseToDense(
                sparse_indices=sparse.indices, output_shape=shape, sparse_values=values, default_value=default
            )
            if not kind.shape:
                return tf.raw_ops.Squeeze(input=matrix, axis=[1])
            return tf.reshape(tf.ensure_shape(matrix, [None, width]), [-1, *kind.shape])

        present = dense(shared(tf.constant, True), shared(tf.constant, False)) if sparse.dtype == tf.int64 else None
        return _checked(
            dense(sparse.values, shared(tf.constant, _BLANK[sparse.dtype.name], sparse.dtype)), present, (), kind
        )

    @classmethod
    def from_sentinels(cls, tensor: Any, kind: Kind) -> Values:
        """The reverse of `marked`. Every gap in a list keeps its place, at the end too."""
        flat, splits = (tensor.values, (tensor.row_splits,)) if kind.shape else (tensor, ())
        if kind.type == "string":
            return cls(flat, None, splits).strings()
        present = tf.math.is_finite(flat) if flat.dtype.is_floating else flat != MISSING_INT
        return cls(flat, present, splits, 2 if kind.type == "bool" else None)

    def with_sentinels(self) -> Any:
        """One tensor, in which a missing value is NaN, empty text or the lowest int."""
        mark = MISSING_INT if self.values.dtype == tf.int64 else _BLANK[self.values.dtype.name]
        flat = tf.where(self.mask, self.values, tf.constant(mark, self.values.dtype))
        return self.ragged(flat) if self.splits else flat

    def taken(self, places: tf.Tensor) -> Values:
        """Of flat values."""
        return replace(self, values=tf.gather(self.values, places), present=tf.gather(self.mask, places))

    @classmethod
    def from_arrow(cls, array: pa.Array, kind: Kind) -> Values:
        """A raw column. Its values stay in NumPy or Arrow until `as_tensors`, as analyzers want them that way."""
        levels, flat = buffers.unnest(array)
        splits = [buffers.starts(lengths) for lengths in levels]
        if kind.shape and None not in kind.shape:
            width = kind.size
            absent = np.repeat(np.diff(splits[0]) == 0, width)
            flat, splits = flat.take(pa.array(np.cumsum(~absent) - 1, mask=absent)), []
        shape = (-1,) if splits else (-1, *(size or 0 for size in kind.shape))
        if kind.type == "string":
            values, present = flat, _has_text(flat).reshape(shape)
        else:
            present = flat.is_valid().to_numpy(zero_copy_only=False).reshape(shape)
            values = (flat.fill_null(0) if flat.null_count else flat).to_numpy().reshape(shape)
            if kind.type == "float":
                present = present & np.isfinite(values)
            elif splits:
                present = present & (values != MISSING_INT)
        if splits and not present.all():  # as in _without_padding
            before = buffers.starts(present)
            kept = np.repeat(before[splits[-1][1:]], np.diff(splits[-1])) > before[:-1]
            splits[-1] = buffers.starts(kept)[splits[-1]]
            values, present = flat.filter(kept) if kind.type == "string" else values[kept], present[kept]
        return cls(values, present, tuple(splits), 2 if kind.type == "bool" else None)

    def as_tensors(self) -> Values:
        if isinstance(self.values, tf.Tensor):
            return self
        splits = tuple(map(tf.constant, self.splits))
        if isinstance(self.values, pa.Array):
            return Values(tf.reshape(flat_tensor(self.values), self.present.shape), None, splits).strings()
        return replace(self, values=tf.constant(self.values), present=tf.constant(self.present), splits=splits)

    def to_arrow(self, kind: Kind) -> pa.Array:
        """The column that `from_arrow` would make these values of."""
        flat, mask = flat_array(self.values), self.mask.numpy()
        if not kind.shape:
            return pc.if_else(pa.array(mask), flat, None)
        if not self.splits:
            is_there = mask.reshape(len(mask), -1).any(axis=1)
            return buffers.nest(is_there * kind.size, flat.filter(np.repeat(is_there, kind.size)))
        return buffers.renest([np.diff(level) for level in self.splits], pc.if_else(pa.array(mask), flat, None))

    @property
    def mask(self) -> tf.Tensor:
        return tf.ones_like(self.values, tf.bool) if self.present is None else self.present

    @property
    def float64(self) -> tf.Tensor:
        return tf.cast(self.values, tf.float64)

    def floats(self, result: tf.Tensor) -> Values:
        """The result of a computation on each value. What is not finite is missing."""
        result = result if result.dtype.is_floating else tf.cast(result, tf.float64)
        return Values(result, both(self.present, tf.raw_ops.IsFinite(x=result)), self.splits)

    def narrowed(self, kind: Kind) -> Values:
        """Float64s as float32, or else as whole seconds. Values in NumPy stay there."""
        if isinstance(self.values, np.ndarray) and self.values.dtype == np.float64:
            values = self.values.astype(np.float32) if kind.type == "float" else np.floor(self.values).astype(np.int64)
            return replace(self, values=values)
        if not isinstance(self.values, tf.Tensor) or self.values.dtype != tf.float64:
            return self
        if kind.type != "float":
            return replace(self, values=tf.cast(tf.floor(self.values), tf.int64))
        return replace(self.floats(tf.cast(self.values, tf.float32)), keeps_nan=self.keeps_nan, stand_in=self.stand_in)

    def strings(self, result: tf.Tensor | None = None) -> Values:
        """The result of a computation on each value. What was missing stays so, and what is empty becomes so."""
        if result is None:
            result = self.values
        elif self.present is not None:
            result = tf.where(self.present, result, b"")
        return Values(result, tf.raw_ops.NotEqual(x=result, y=shared(tf.constant, b"")), self.splits)

    def ids(self, result: tf.Tensor, cardinality: int, lowest_id: int = 0) -> Values:
        return Values(result, self.present, self.splits, cardinality, coded=True, lowest_id=lowest_id)

    def as_text(self) -> Values:
        if self.values.dtype == tf.string:
            return self
        if self.values.dtype == tf.float32:  # nine digits tell any two apart
            return self.strings(tf.strings.as_string(one_zero(self.values), 9, shortest=True))
        return self.strings(
            float_text(self.values) if self.values.dtype.is_floating else tf.strings.as_string(self.values)
        )

    def beside(self, *constants: Any) -> tuple[tf.Tensor, list[np.ndarray]]:
        """The values and the constants, in one dtype that loses nothing of the values."""
        arrays = [np.asarray(constant) for constant in constants]
        if self.values.dtype != tf.int64:
            return self.values, [array.astype(self.values.dtype.as_numpy_dtype) for array in arrays]
        if all(array.dtype.kind == "i" for array in arrays):
            return self.values, arrays
        return self.float64, [array.astype(np.float64) for array in arrays]

    def minus(self, anchor: Any) -> tf.Tensor:
        """values - anchor as float64. With an int64 anchor it is exact however large both are, and cannot overflow."""
        anchor = tf.convert_to_tensor(anchor)
        if anchor.dtype != tf.int64 or self.values.dtype != tf.int64:
            return tf.raw_ops.Sub(x=self.float64, y=tf.cast(anchor, tf.float64))
        high, low = self.values // 2**32 - anchor // 2**32, self.values % 2**32 - anchor % 2**32
        return tf.cast(high, tf.float64) * 2.0**32 + tf.cast(low, tf.float64)

    def row_ids(self) -> tf.Tensor:
        """The row of each flat value of a list."""
        ids = tf.ragged.row_splits_to_segment_ids(self.splits[0])
        for level in self.splits[1:]:
            ids = tf.gather(ids, tf.ragged.row_splits_to_segment_ids(level))
        return ids

    def rows(self) -> tf.Tensor:
        return tf.size(self.splits[0], tf.int64) - 1 if self.splits else shared(_length, self.values)

    def lengths(self) -> tf.Tensor:
        """How many present values each row has."""
        splits = self.as_list().splits[0]
        return splits[1:] - splits[:-1]

    def splits_of(self, row_ids: tf.Tensor) -> tuple[tf.Tensor]:
        """For lists whose values lie in these rows."""
        return (tf.ragged.segment_ids_to_row_splits(row_ids, self.rows(), tf.int64),)

    def as_list(self, keep: tf.Tensor | None = None) -> Values:
        """One flat list a row: of the values under ``keep``, by default of the present ones."""
        keep = self.mask if keep is None else keep
        places = tf.where(keep)
        row_ids = tf.gather_nd(self.row_ids(), places) if self.splits else places[:, 0]
        return replace(self, values=tf.gather_nd(self.values, places), present=None, splits=self.splits_of(row_ids))

    def ragged(self, values: tf.Tensor | None = None) -> tf.RaggedTensor:
        flat = self.values if values is None else values
        return tf.RaggedTensor.from_nested_row_splits(flat, self.splits, validate=False)

    def stand_ins(self) -> Values:
        """The stand-ins alone, as values that a step can take."""
        return Values(self._gap_values(self.values.dtype), tf.math.is_finite(self.stand_in))

    def imputed(self) -> Values:
        """With each gap that has a stand-in replaced by it."""
        if self.stand_in is None or self.present is None:
            return self
        stand_ins = self.stand_ins()
        values = tf.where(self.present, self.values, stand_ins.values)
        return Values(values, self.present | stand_ins.present, self.splits)

    def as_stand_in(self) -> tf.Tensor:
        return tf.where(self.mask, self.float64, np.float64(math.nan))

    @property
    def may_write_gap_as_zero(self) -> bool:
        if self.present is None or self.coded or self.keeps_nan or self.values.dtype == tf.string:
            return False
        return not (isinstance(self.stand_in, np.ndarray) and np.isfinite(self.stand_in).all())

    def count_gaps_as_zero(self) -> tf.Tensor:
        """The number of rows in which `finish` writes 0 for a gap, since nothing says what else to write."""
        if not self.may_write_gap_as_zero:
            return tf.constant(0, tf.int64)
        is_zeroed = ~self.imputed().present
        if self.splits:
            return tf.math.count_nonzero(replace(self, present=is_zeroed).lengths())
        return tf.math.count_nonzero(tf.reduce_any(is_zeroed, axis=list(range(1, is_zeroed.shape.rank))))

    def _gap_values(self, dtype: tf.DType) -> tf.Tensor:
        """What a gap is written as."""
        if self.keeps_nan or self.stand_in is None:
            return shared(tf.constant, math.nan if self.keeps_nan else 0, dtype)
        if isinstance(self.stand_in, np.ndarray):
            return shared(tf.constant, np.nan_to_num(self.stand_in).astype(dtype.as_numpy_dtype).tolist(), dtype)
        return tf.cast(tf.where(tf.math.is_finite(self.stand_in), self.stand_in, 0), dtype)

    def finish(self, kind: Kind) -> Any:
        """The output tensor: int64, float32 or string, with nothing missing."""
        narrow = self.narrowed(kind)
        values = tf.cast(narrow.values, tf.float32) if kind.type == "float" else narrow.values
        if narrow.present is not None and not self.coded and values.dtype != tf.string:
            values = tf.raw_ops.SelectV2(condition=narrow.present, t=values, e=self._gap_values(values.dtype))
        if not self.splits:
            return values
        return self.ragged(values).to_sparse() if len(self.splits) == 1 else self.ragged(values)


def joined_key(columns: Sequence[Values]) -> Values:
    """One line of text for each row's values, which no other values give; missing if any of them is."""
    texts = [column.as_tensors().as_text() for column in columns]
    joined = tf.strings.join([tf.io.encode_base64(text.values) for text in texts], ".")
    return Values(joined, functools.reduce(both, [text.present for text in texts])).strings(joined)


def one_zero(floats: tf.Tensor) -> tf.Tensor:
    """-0 as 0. Adding 0 would do, but an optimizer leaves that out."""
    return tf.where(floats == 0, tf.zeros_like(floats), floats)


def float_text(floats: tf.Tensor, digits: Sequence[int] = ()) -> tf.Tensor:
    """The fewest ``digits`` that read back the same, so that a cell of 0.1 gives "0.1"."""
    floats = one_zero(tf.where(tf.math.is_finite(floats), floats, 0))
    *fewer, most = digits or (range(15, 18) if floats.dtype == tf.float64 else range(6, 10))
    text = tf.strings.as_string(floats, most, shortest=True)
    for count in reversed(fewer):
        shorter = tf.strings.as_string(floats, count, shortest=True)
        text = tf.where(tf.strings.to_number(shorter, floats.dtype) == floats, shorter, text)
    return text


def both(first: Any, second: Any) -> Any:
    """Two masks as one; None is all true."""
    if first is None or second is None or first is second:
        return second if first is None else first
    return tf.raw_ops.LogicalAnd(x=first, y=second)


def _length(values: tf.Tensor) -> tf.Tensor:
    return tf.shape(values, tf.int64)[0]


def _has_text(cells: pa.Array) -> np.ndarray:
    if is_coded(cells):
        by_token = _has_text(cells.dictionary)
        return buffers.flags(cells.is_valid()) if by_token.all() else np.append(by_token, False)[codes_of(cells)]
    return np.asarray(pc.binary_length(cells).fill_null(0).to_numpy() > 0)


def _without_padding(lists: Values) -> Values:
    """A dense request pads its lists with missing values, so those at the end can never count as items."""
    before = tf.pad(tf.cumsum(tf.cast(lists.present, tf.int64)), [[1, 0]])
    ends = tf.gather(lists.splits[-1][1:], tf.ragged.row_splits_to_segment_ids(lists.splits[-1]))
    kept = tf.where(tf.gather(before, ends) > before[:-1])[:, 0]
    splits = (*lists.splits[:-1], tf.searchsorted(kept, lists.splits[-1], out_type=tf.int64))
    return replace(lists, values=tf.gather(lists.values, kept), present=tf.gather(lists.present, kept), splits=splits)


def _checked(values: tf.Tensor, present: Any, splits: tuple[Any, ...], kind: Kind) -> Values:
    raw = Values(values, present, tuple(tf.cast(level, tf.int64) for level in splits))
    if kind.type == "float":
        return raw.floats(values)
    if values.dtype == tf.float64:  # a time, which may have come with more digits than a microsecond has
        fits = tf.abs(values) < LAST_SECOND + 1
        return Values(seconds_of(micros_of(tf.where(fits, values, 0))), fits, raw.splits)
    return raw.strings() if kind.type == "string" else replace(raw, cardinality=2 if kind.type == "bool" else None)
