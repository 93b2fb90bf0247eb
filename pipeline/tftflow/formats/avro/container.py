"""Avro's container file: a header, and then blocks of records that each end in the header's sync marker.

fastavro decodes the records. Its reader of containers is not used, because it ignores Snappy's checksum, bytes that are
left over in a block, and a file that ends inside a block's count of records.
"""

from __future__ import annotations

import bz2
import contextlib
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import cramjam
import fastavro
from backports import zstd

from tftflow.errors import TftflowError, listed
from tftflow.formats.avro.schema import parse_schema

MAGIC = b"Obj\x01"

_SYNC_BYTES = 16
_CRC_BYTES = 4
_END_OF_ARRAY = b"\0"


def _inflate(stored: bytes) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored)


def _decompress_snappy(stored: bytes) -> bytes:
    data = bytes(cramjam.snappy.decompress_raw(stored[:-_CRC_BYTES]))
    if zlib.crc32(data) != int.from_bytes(stored[-_CRC_BYTES:], "big"):
        raise ValueError("its checksum is wrong")
    return data


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": _inflate,
    "snappy": _decompress_snappy,
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
    "zstandard": zstd.decompress,
}


class Block(NamedTuple):
    records: list[Any]  # as `Schema.row` describes them
    size: int  # uncompressed


class Container:
    """An open Avro file. Any damage that the format can show raises a TftflowError."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file = file
        self._path = path
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)
        with reporting_damage(path, "the header"):
            if file.read(len(MAGIC)) != MAGIC:
                raise ValueError("its first bytes are not Avro's")
            metadata = _decode(file, {"type": "map", "values": "bytes"})
            self._sync_marker = self._read(_SYNC_BYTES)
            self.schema = parse_schema(json.loads(metadata["avro.schema"]))
            codec = metadata.get("avro.codec", b"null").decode()
        if codec not in _CODECS:
            raise TftflowError(f"{path} has the Avro codec {codec!r}. Write it with one of {listed(_CODECS)}.")
        self._decompress = _CODECS[codec]

    def blocks(self) -> Iterator[Block]:
        while (start := self._file.tell()) < self._size:
            with reporting_damage(self._path, f"the block at byte {start:,}"):
                block = self._read_block()
            yield block

    def _read_block(self) -> Block:
        count = _decode(self._file, "long")
        stored = self._read(_decode(self._file, "long"))
        if self._read(_SYNC_BYTES) != self._sync_marker:
            raise ValueError("its sync marker is wrong")
        data = self._decompress(stored)
        return Block(self._decode_records(count, data), len(data))

    def _decode_records(self, count: int, data: bytes) -> list[Any]:
        """With their count before them and a zero after them, records are an Avro array, which one call decodes."""
        array = io.BytesIO()
        if count > 0:
            fastavro.schemaless_writer(array, "long", count)
        array.write(data)
        array.write(_END_OF_ARRAY)
        array.seek(0)
        records: list[Any] = _decode(array, self.schema.block)["records"]
        if len(records) != count or array.read(1):
            raise ValueError(f"it does not hold the {count:,} records that it states")
        return records

    def _read(self, size: int) -> bytes:
        if not 0 <= size <= self._size - self._file.tell():
            raise EOFError
        return self._file.read(size)


def _decode(file: BinaryIO, schema: Any) -> Any:
    return fastavro.schemaless_reader(file, schema, None)


@contextlib.contextmanager
def reporting_damage(path: str, place: str) -> Iterator[None]:
    """Turns any failure to decode into an error that names the file and the place in it."""
    try:
        yield
    except (TftflowError, MemoryError):
        raise
    except Exception as error:  # Each codec and each type fails in its own way.
        if getattr(error, "errno", None):  # The system has failed, and not the file.
            raise
        problem = "it ends too early" if isinstance(error, EOFError) else f"{type(error).__name__}: {error!s:.200}"
        raise TftflowError(
            f"{path} is not Avro, or is damaged in {place} ({problem}). Copy or write the file again."
        ) from None
