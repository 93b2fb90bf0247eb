"""The compressions of input files. Each reader gives all the streams of a file, or raises one of `DAMAGE`."""

from __future__ import annotations

import bz2
import io
import lzma
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from backports import zstd
from isal import igzip, isal_zlib

_STORED_BYTES_AT_ONCE = 64 << 10
_InflateError: Any = isal_zlib.error  # Its stub does not call it a class.

DAMAGE = (EOFError, OSError, lzma.LZMAError, zstd.ZstdError, _InflateError)

_Decompressor = bz2.BZ2Decompressor | lzma.LZMADecompressor


class _ConcatenatedStreams(io.RawIOBase):
    """Decompresses one stream after another. Only zero bytes may stand between them, in units of ``padding_unit``.

    Python's BZ2File and LZMAFile take a later stream that starts badly for the end of the file, and report nothing.
    """

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], _Decompressor], padding_unit: int) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._padding_unit = padding_unit
        self._decompressor = new_decompressor()
        self._is_finished = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._is_finished:
            data = self._decompress(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _decompress(self, most_bytes: int) -> bytes:
        """Returns the next uncompressed bytes, which can be none before the file has ended."""
        stored = b""
        if self._decompressor.eof:
            stored = self._skip_padding(self._decompressor.unused_data)
            if not stored:
                self._is_finished = True
                return b""
            self._decompressor = self._new_decompressor()
        elif self._decompressor.needs_input:
            stored = self._file.read(_STORED_BYTES_AT_ONCE)
            if not stored:
                raise EOFError("the file ends inside a stream")
        return self._decompressor.decompress(stored, most_bytes)

    def _skip_padding(self, stored: bytes) -> bytes:
        """Returns the start of the next stream, or nothing at the end of the file."""
        size = len(stored)
        stored = stored.lstrip(b"\0")
        while not stored and (more := self._file.read(_STORED_BYTES_AT_ONCE)):
            size += len(more)
            stored = more.lstrip(b"\0")
        if (size - len(stored)) % self._padding_unit:
            raise OSError(f"the padding after a stream is not a multiple of {self._padding_unit} bytes")
        return stored


def _open_gzip(file: BinaryIO) -> igzip.IGzipFile:
    return igzip.IGzipFile(fileobj=file, mode="rb")


def _open_bzip2(file: BinaryIO) -> io.BufferedReader:
    return io.BufferedReader(_ConcatenatedStreams(file, bz2.BZ2Decompressor, padding_unit=1))


def _open_xz(file: BinaryIO) -> io.BufferedReader:
    return io.BufferedReader(_ConcatenatedStreams(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), padding_unit=4))


class Codec(NamedTuple):
    """Says how to recognize one compression, and how to read it."""

    name: str
    suffix: str
    magic: bytes  # a pattern for the first bytes of a file
    open: Callable[[Any], Any]


CODECS = (
    Codec("gzip", ".gz", rb"\x1f(\x8b(\x08|$)|$)", _open_gzip),
    Codec("zstd", ".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.ZstdFile),  # or a skippable frame
    Codec("bzip2", ".bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", _open_bzip2),
    Codec("xz", ".xz", rb"\xfd7zXZ\x00", _open_xz),
)
