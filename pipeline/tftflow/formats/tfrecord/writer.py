"""Transformed batches as framed tf.Example records, and back.

When every row of a column holds the same count of numbers, each record can have the same layout: integers are padded
to the batch's widest varint, which the protobuf wire format allows. The records are then rows of a byte matrix, copied
from one template and filled in by NumPy. Other columns go through tfx-bsl's encoder, and the entries of both
go into one `features` message. Protobuf would merge two of them, but protobufjs and betterproto keep only the last.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns import buffers
from tftflow.columns.casting import narrowed
from tftflow.columns.gaps import with_sentinels
from tftflow.columns.kinds import STORAGE, Column
from tftflow.columns.shaping import first_values
from tftflow.errors import JobFailure
from tftflow.formats import streams
from tftflow.formats.base import OutputFormat, WriteBatch
from tftflow.formats.tfrecord import frames

# The extension itself, because the module that wraps it imports TensorFlow and Beam.
from tftflow.formats.tfrecord.bsl_internals import ExampleDecoder, ExampleEncoder

_CHUNK_BYTES = 1 << 20  # filled, checksummed and compressed while it is still in the processor's cache
_MANY_ROWS, _FEW_BYTES = 10_000, 256  # in a batch; of values in a row
_HEADER, _FOOTER = frames.HEADER_BYTES, frames.FRAME_BYTES - frames.HEADER_BYTES
_FLOAT_LIST, _INT64_LIST = 2, 3  # field numbers in tf.train.Feature


class ExampleOutput(OutputFormat):
    suffixes = {"gzip": ".gz", "none": ".tfrecord"}
    holds_examples = True

    @contextlib.contextmanager
    def writer(
        self, file: BinaryIO, schema: pa.Schema, compression: str, text_columns: Collection[str]
    ) -> Iterator[WriteBatch]:
        with streams.compressing(file, compression) as write:
            yield lambda batch: [write(piece) for piece in encode_records(_storable(batch, text_columns))]

    def read(self, file: BinaryIO, path: str, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        schema = schema_pb2.Schema(feature=[{"name": c.name, "type": STORAGE[c.type].feature_type} for c in columns])
        decoder = ExampleDecoder(schema.SerializeToString())
        for records in frames.read_records(file, path):
            lists = decoder.DecodeBatch(records)
            yield pa.record_batch(
                {c.name: first_values(lists[c.name]) if c.is_scalar else lists[c.name] for c in columns}
            )


@dataclass(frozen=True)
class _Template:
    """One Example with its values blank, and the values as floats and as the bytes of varints, each [k, rows]."""

    example: np.ndarray
    slots: list[tuple[np.ndarray, np.ndarray]]  # each value's byte offset, and the values

    def fill(self, examples: np.ndarray, start: int) -> None:
        """Make each row of ``examples`` the Example of a batch row, from row ``start`` on."""
        examples[:] = self.example
        for offsets, values in self.slots:
            # A view with a value at every byte offset, since the slots are not aligned.
            shape, strides = (len(examples), examples.shape[1] - values.itemsize + 1, values.itemsize), examples.strides
            places = np.lib.stride_tricks.as_strided(examples, shape, (*strides, 1)).view(values.dtype)
            places[:, offsets, 0] = values[:, start : start + len(examples)].T

    def checksums(self, rows: int) -> np.ndarray | None:
        """Of all rows' Examples, if they are so many and so much alike that this beats a call for each."""
        if rows < _MANY_ROWS or not 0 < sum(values[:, 0].nbytes for _, values in self.slots) <= _FEW_BYTES:
            return None
        varying = {
            offset + place: own
            for offsets, values in self.slots
            for offset, one in zip(offsets.tolist(), values, strict=True)
            for place, own in enumerate(one[:, None].view(np.uint8).T)
        }
        return frames.checksums_of_variants(self.example, varying, rows).view(np.uint8).reshape(-1, 4)

    def merged(self, others: list[bytes], start: int) -> list[bytes]:
        """The Examples from row ``start`` on, each joined to one of ``others``."""
        if not self.slots:
            return others
        examples = np.empty((len(others), len(self.example)), np.uint8)
        self.fill(examples, start)
        own = frames.rows_as_bytes(np.ascontiguousarray(examples[:, _head_size(len(self.example)) :]))
        cuts = {size: _head_size(size) for size in set(map(len, others))}
        heads = {size: _field(1, b"", len(own[0]) + max(size - cut, 0)) for size, cut in cuts.items()}
        pairs = zip(own, others, map(len, others), strict=True)
        return [heads[size] + entries + other[cuts[size] :] for entries, other, size in pairs]


def _head_size(example_size: int) -> int:
    """The bytes of the tag and the length that stand before an Example's entries."""
    return next(size for size in range(2, 8) if example_size - size < 1 << 7 * (size - 1))


def encode_records(batch: pa.RecordBatch) -> Iterator[bytes | memoryview]:
    """The batch as consecutive pieces of an uncompressed TFRecord file."""
    if not batch.num_rows:
        return
    template, rest = _split(batch)
    step = max(_CHUNK_BYTES // (len(template.example) + sum(map(len, rest)) // batch.num_rows), 1)
    if rest:
        yield from (_framed(template.merged(rest[start : start + step], start)) for start in range(0, len(rest), step))
    else:
        yield from _uniform_records(template, batch.num_rows, step)


def encode_examples(batch: pa.RecordBatch) -> list[bytes]:
    if not batch.num_rows:
        return []
    template, rest = _split(_storable(batch, ()))
    return template.merged(rest or [b""] * batch.num_rows, 0)


def _storable(batch: pa.RecordBatch, text_columns: Collection[str]) -> pa.RecordBatch:
    """An Example has neither float64 nor null, both of which a kept column may hold."""
    for index, name in enumerate(batch.schema.names):
        is_list = pa.types.is_large_list(batch[index].type)
        values = batch[index].values if is_list else batch[index]
        if values.type == pa.float64() or (is_list and values.null_count):
            levels, values = buffers.unnest(batch[index])
            if values.type == pa.float64():
                is_text = name.removesuffix("$ragged_values") in text_columns
                values = _decimal_text(values) if is_text else narrowed(values, "float")
            batch = batch.set_column(index, name, buffers.renest(levels, with_sentinels(values)) if is_list else values)
    return batch


def _decimal_text(numbers: pa.Array) -> pa.Array:
    """The fewest digits that read back the same. From 1e10 on, Arrow would write an exponent."""
    text = numbers.cast(pa.large_string())
    is_large = pc.match_substring(text, "e+").fill_null(False)
    plain = [repr(number).removesuffix(".0") for number in numbers.filter(is_large).to_pylist()]
    return pc.replace_with_mask(text, is_large, pa.array(plain, text.type)).cast(pa.large_binary())


def _split(batch: pa.RecordBatch) -> tuple[_Template, list[bytes]]:
    """A template for the columns that suit one, and each row's Example of the others, if there are any."""
    uniform, other = {}, {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        values = _uniform_values(column)
        if values is None:
            if "\0" in name:  # tfx-bsl would cut the name off there
                raise JobFailure.of(f"The feature {name!r} has a NUL character in its name. Rename it.")
            other[name] = column if pa.types.is_large_list(column.type) else buffers.renest([], column)
        else:
            uniform[name] = values
    return _template(uniform), ExampleEncoder(None).Encode(pa.record_batch(other)) if other else []


def _uniform_values(column: pa.Array) -> np.ndarray | None:
    """The column as [values per row, rows], if it holds numbers and equally many in each row."""
    rows = len(column)
    if column.null_count:
        return None
    if pa.types.is_large_list(column.type):
        lengths = np.diff(column.offsets.to_numpy())
        if not lengths[0] or (lengths != lengths[0]).any():
            return None
        column = column.flatten()
    if column.type not in (pa.int64(), pa.float32()):
        return None
    return np.asarray(column.to_numpy()).reshape(rows, -1).T


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _field(number: int, head: bytes, tail_size: int = 0) -> bytes:
    """The start of a length-delimited field that holds ``head`` and then ``tail_size`` more bytes."""
    return bytes([number << 3 | 2]) + _varint(len(head) + tail_size) + head


def _template(columns: dict[str, np.ndarray]) -> _Template:
    entries = bytearray()
    offsets, held = defaultdict(list), defaultdict(list)
    for name, values in columns.items():
        kind = _INT64_LIST if values.dtype == np.int64 else _FLOAT_LIST
        values = _varint_bytes(values) if kind == _INT64_LIST else values
        size = values.itemsize * len(values)
        feature = _field(kind, _field(1, b"", size), size)
        entries += _field(1, _field(1, name.encode()) + _field(2, feature, size), size)
        offsets[kind].append(np.arange(len(entries), len(entries) + size, values.itemsize))
        held[kind].append(values)
        entries += bytes(size)
    head = _field(1, b"", len(entries))
    slots = [(np.concatenate(offsets[kind]) + len(head), np.concatenate(held[kind])) for kind in held]
    return _Template(np.frombuffer(head + entries, np.uint8), slots)


def _varint_bytes(values: np.ndarray) -> np.ndarray:
    """[k, rows] integers as [k * width, rows] bytes, each padded to the width of the widest."""
    values = values.view(np.uint64)
    width = len(_varint(int(values.max())))
    digits = np.empty((len(values), width, values.shape[1]), np.uint8)
    np.right_shift(values[:, None], np.arange(0, 7 * width, 7, dtype=np.uint64)[:, None], digits, casting="unsafe")
    digits[:, :-1] |= 0x80
    return digits.reshape(-1, values.shape[1])


def _checksums(items: Sequence[bytes]) -> np.ndarray:
    return frames.checksums(items).view(np.uint8).reshape(-1, 4)


def _headers(lengths: Sequence[int]) -> np.ndarray:
    encoded = np.array(lengths, "<u8").view(np.uint8).reshape(-1, 8)
    return np.hstack([encoded, _checksums(frames.rows_as_bytes(encoded))])


def _uniform_records(template: _Template, rows: int, step: int) -> Iterator[memoryview]:
    size = len(template.example)
    header, checksums = _headers([size]), template.checksums(rows)
    for start in range(0, rows, step):
        records = np.empty((min(step, rows - start), _HEADER + size + _FOOTER), np.uint8)
        examples = records[:, _HEADER:-_FOOTER]
        template.fill(examples, start)
        records[:, :_HEADER] = header
        records[:, -_FOOTER:] = (
            _checksums(frames.rows_as_bytes(examples)) if checksums is None else checksums[start : start + step]
        )
        yield records.reshape(-1).data


def _framed(examples: list[bytes]) -> bytes:
    pieces = [b""] * (3 * len(examples))
    pieces[0::3] = frames.rows_as_bytes(_headers(list(map(len, examples))))
    pieces[1::3] = examples
    pieces[2::3] = frames.rows_as_bytes(_checksums(examples))
    return b"".join(pieces)
