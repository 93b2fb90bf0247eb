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
from tftflow.formats.tfrecord.bsl_internals import ExampleDecoder, ExampleEncoder

_CHUNK_BYTES = 1 << 20  # filled, checksummed and compressed while it is still in the processor's cache
_HEADER_BYTES = frames.HEADER_BYTES
_FOOTER_BYTES = frames.FRAME_BYTES - frames.HEADER_BYTES
_FLOAT_LIST, _INT64_LIST = 2, 3  # field numbers in tf.train.Feature


class ExampleOutput(OutputFormat):
    """Writes each row as a tf.Example in a TFRecord file."""

    suffixes = {"gzip": ".gz", "none": ".tfrecord"}
    holds_examples = True

    @contextlib.contextmanager
    def writer(
        self, file: BinaryIO, schema: pa.Schema, compression: str, text_columns: Collection[str]
    ) -> Iterator[WriteBatch]:
        with streams.compressing(file, compression) as write:
            yield lambda batch: [write(piece) for piece in encode_records(_storable(batch, text_columns))]

    def read(self, file: BinaryIO, path: str, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        schema = schema_pb2.Schema(
            feature=[{"name": column.name, "type": STORAGE[column.type].feature_type} for column in columns]
        )
        decoder = ExampleDecoder(schema.SerializeToString())
        for records in frames.read_records(file, path):
            lists = decoder.DecodeBatch(records)
            yield pa.record_batch(
                {
                    column.name: first_values(lists[column.name]) if column.is_scalar else lists[column.name]
                    for column in columns
                }
            )


@dataclass(frozen=True)
class _Template:
    """Holds one Example whose values are blank, and the values of all rows that go into its blanks.

    A slot is a pair of arrays: the byte offsets of k blanks, and their values as [k, rows]. There is one slot for the
    floats, and one for the bytes of the varints.
    """

    example: np.ndarray
    slots: list[tuple[np.ndarray, np.ndarray]]

    def fill(self, examples: np.ndarray, start: int) -> None:
        """Makes each row of the byte matrix ``examples`` the Example of a batch row, from row ``start`` on."""
        examples[:] = self.example
        for offsets, values in self.slots:
            # The blanks are not aligned, so they are filled through a view that has a value at every byte offset.
            shape = (len(examples), examples.shape[1] - values.itemsize + 1, values.itemsize)
            unaligned = np.lib.stride_tricks.as_strided(examples, shape, (*examples.strides, 1)).view(values.dtype)
            unaligned[:, offsets, 0] = values[:, start : start + len(examples)].T

    def merged(self, others: list[bytes], start: int) -> list[bytes]:
        """Returns the Examples from row ``start`` on, each with the entries of its Example in ``others`` added."""
        if not self.slots:
            return others
        examples = np.empty((len(others), len(self.example)), np.uint8)
        self.fill(examples, start)
        row_entries = frames.rows_as_bytes(np.ascontiguousarray(examples[:, _head_size(len(self.example)) :]))
        # The old head's size and the new head depend only on the size of the other Example.
        old_head_sizes = {size: _head_size(size) for size in set(map(len, others))}
        new_heads = {
            size: _field(1, b"", len(row_entries[0]) + max(size - head_size, 0))
            for size, head_size in old_head_sizes.items()
        }
        rows = zip(row_entries, others, map(len, others), strict=True)
        return [new_heads[size] + entries + other[old_head_sizes[size] :] for entries, other, size in rows]


def _head_size(example_size: int) -> int:
    """Returns how many bytes the tag and the length take that stand before an Example's entries."""
    return next(size for size in range(2, 8) if example_size - size < 1 << 7 * (size - 1))


def encode_records(batch: pa.RecordBatch) -> Iterator[bytes | memoryview]:
    """Yields the batch as consecutive pieces of an uncompressed TFRecord file."""
    if not batch.num_rows:
        return
    template, others = _split(batch)
    row_bytes = len(template.example) + sum(map(len, others)) // batch.num_rows
    chunk_rows = max(_CHUNK_BYTES // row_bytes, 1)
    if others:
        for start in range(0, len(others), chunk_rows):
            yield _framed(template.merged(others[start : start + chunk_rows], start))
    else:
        yield from _uniform_records(template, batch.num_rows, chunk_rows)


def encode_examples(batch: pa.RecordBatch) -> list[bytes]:
    """Returns each row as a serialized Example, without a frame."""
    if not batch.num_rows:
        return []
    template, others = _split(_storable(batch, ()))
    return template.merged(others or [b""] * batch.num_rows, 0)


def _storable(batch: pa.RecordBatch, text_columns: Collection[str]) -> pa.RecordBatch:
    """Returns the batch without float64 and without nulls in lists. Kept columns have both, and Examples do not."""
    for index, name in enumerate(batch.schema.names):
        column = batch[index]
        is_list = pa.types.is_large_list(column.type)
        values = column.values if is_list else column
        if values.type == pa.float64() or (is_list and values.null_count):
            levels, values = buffers.unnest(column)
            if values.type == pa.float64():
                is_text = name.removesuffix("$ragged_values") in text_columns
                values = _decimal_text(values) if is_text else narrowed(values, "float")
            if is_list:
                values = buffers.renest(levels, with_sentinels(values))
            batch = batch.set_column(index, name, values)
    return batch


def _decimal_text(numbers: pa.Array) -> pa.Array:
    """Spells each number with the fewest digits that read back the same.

    From 1e10 on, Arrow would write an exponent.
    """
    text = numbers.cast(pa.large_string())
    is_large = pc.fill_null(pc.match_substring(text, "e+"), False)
    plain = [repr(number).removesuffix(".0") for number in numbers.filter(is_large).to_pylist()]
    return pc.replace_with_mask(text, is_large, pa.array(plain, text.type)).cast(pa.large_binary())


def _split(batch: pa.RecordBatch) -> tuple[_Template, list[bytes]]:
    """Returns a template for the columns that suit one, and each row's Example of the others, if there are any."""
    uniform, other = {}, {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        values = _uniform_values(column)
        if values is None:
            if "\0" in name:  # tfx-bsl would cut the name off there
                raise JobFailure.of(f"The feature {name!r} has a NUL character in its name. Rename it.")
            other[name] = column if pa.types.is_large_list(column.type) else buffers.renest([], column)
        else:
            uniform[name] = values
    other_examples = ExampleEncoder(None).Encode(pa.record_batch(other)) if other else []
    return _template(uniform), other_examples


def _uniform_values(column: pa.Array) -> np.ndarray | None:
    """Returns the column as [values per row, rows], or None unless it holds equally many numbers in each row."""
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
    """Returns the start of a length-delimited field that holds ``head`` and then ``tail_size`` more bytes."""
    return bytes([number << 3 | 2]) + _varint(len(head) + tail_size) + head


def _template(columns: dict[str, np.ndarray]) -> _Template:
    """Lays out an Example with a blank entry for each of these columns, which are [values per row, rows]."""
    entries = bytearray()
    offsets, slot_values = defaultdict(list), defaultdict(list)
    for name, values in columns.items():
        list_field = _INT64_LIST if values.dtype == np.int64 else _FLOAT_LIST
        values = _varint_bytes(values) if list_field == _INT64_LIST else values
        size = values.itemsize * len(values)
        feature = _field(list_field, _field(1, b"", size), size)
        entries += _field(1, _field(1, name.encode()) + _field(2, feature, size), size)
        offsets[list_field].append(np.arange(len(entries), len(entries) + size, values.itemsize))
        slot_values[list_field].append(values)
        entries += bytes(size)
    head = _field(1, b"", len(entries))
    slots = [
        (np.concatenate(offsets[list_field]) + len(head), np.concatenate(slot_values[list_field]))
        for list_field in slot_values
    ]
    return _Template(np.frombuffer(head + entries, np.uint8), slots)


def _varint_bytes(values: np.ndarray) -> np.ndarray:
    """Returns [k, rows] integers as [k * width, rows] bytes of varints, each padded to the width of the longest."""
    values = values.view(np.uint64)
    width = len(_varint(int(values.max())))
    digits = np.empty((len(values), width, values.shape[1]), np.uint8)
    np.right_shift(values[:, None], np.arange(0, 7 * width, 7, dtype=np.uint64)[:, None], digits, casting="unsafe")
    digits[:, :-1] |= 0x80
    return digits.reshape(-1, values.shape[1])


def _checksums(items: Sequence[bytes]) -> np.ndarray:
    """Returns the items' checksums as a matrix of four bytes a row."""
    return frames.checksums(items).view(np.uint8).reshape(-1, 4)


def _headers(lengths: Sequence[int]) -> np.ndarray:
    """Returns the frames' headers as a byte matrix. Each is a length and its checksum."""
    encoded = np.array(lengths, "<u8").view(np.uint8).reshape(-1, 8)
    return np.hstack([encoded, _checksums(frames.rows_as_bytes(encoded))])


def _uniform_records(template: _Template, rows: int, chunk_rows: int) -> Iterator[memoryview]:
    """Yields the framed records of a batch whose columns are all in the template, so that all have one size."""
    size = len(template.example)
    header = _headers([size])
    for start in range(0, rows, chunk_rows):
        records = np.empty((min(chunk_rows, rows - start), _HEADER_BYTES + size + _FOOTER_BYTES), np.uint8)
        examples = records[:, _HEADER_BYTES:-_FOOTER_BYTES]
        template.fill(examples, start)
        records[:, :_HEADER_BYTES] = header
        records[:, -_FOOTER_BYTES:] = _checksums(frames.rows_as_bytes(examples))
        yield records.reshape(-1).data


def _framed(examples: list[bytes]) -> bytes:
    """Returns Examples of any sizes as TFRecord frames, end to end."""
    pieces = [b""] * (3 * len(examples))
    pieces[0::3] = frames.rows_as_bytes(_headers(list(map(len, examples))))
    pieces[1::3] = examples
    pieces[2::3] = frames.rows_as_bytes(_checksums(examples))
    return b"".join(pieces)
