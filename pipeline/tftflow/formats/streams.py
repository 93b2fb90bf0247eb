"""A file's bytes in pieces, decompressed when its content is gzip, zstd, bzip2 or xz."""

from __future__ import annotations

import contextlib
import io
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple, TypeVar

import google_crc32c
import numpy as np
from isal import isal_zlib

from tftflow.columns import limits
from tftflow.columns.read_spec import InputFile, Part
from tftflow.errors import TftflowError, explained
from tftflow.formats.compression import CODECS, DAMAGE, Codec
from tftflow.system import storage
from tftflow.system.cores import in_parallel

T = TypeVar("T")

_HEAD_BYTES = 64 << 10

SUFFIXES = tuple(codec.suffix for codec in CODECS)


class Head(NamedTuple):
    """Holds the first bytes of a file, by which its format is recognized."""

    data: bytes  # uncompressed
    compressed: bool


def mask_crc(crc: Any) -> Any:
    """Masks a CRC32C as TFRecord does. It takes an int or an array of them."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def is_record_header(data: bytes) -> bool:
    """Tells whether these bytes start with a TFRecord length and its checksum."""
    return len(data) >= 12 and mask_crc(google_crc32c.value(data[:8])) == int.from_bytes(data[8:12], "little")


def codec_of(start: bytes) -> Codec | None:
    """Returns the compression of a file that starts with these bytes, or None for a plain file."""
    # A plain TFRecord file starts with gzip's magic when its first record has 559,903 bytes.
    return next((codec for codec in CODECS if re.match(codec.magic, start) and not is_record_header(start)), None)


def open_input(path: str, fetch_bytes: int) -> BinaryIO:
    """Opens a file, of which a remote read fetches at least ``fetch_bytes`` at a time."""
    return storage.open_read(path, max(fetch_bytes, _HEAD_BYTES))


def read_pieces(path: str, size: int, start: int = 0, end: int | None = None) -> Generator[bytes, None, None]:
    """Yields the whole file uncompressed or, given an ``end``, that range of its stored bytes."""
    with explained(path), open_input(path, size) as file:
        if end is None:
            codec = codec_of(file.read(12))
            file.seek(0)
            if codec:
                yield from _inflate(file, codec, path, size)
            else:
                yield from iter(lambda: file.read(size), b"")
            return
        file.seek(start)
        while start < end:
            piece = file.read(min(size, end - start))
            if not piece:
                raise TftflowError(f"{path} ends at byte {start:,}: it shrank while it was read. Run the job again.")
            start += len(piece)
            yield piece


def _inflate(file: Any, codec: Codec, path: str, size: int) -> Iterator[bytes]:
    """Yields a compressed file's content in pieces of ``size`` bytes, and says where any damage is."""
    done = 0
    try:
        with codec.open(file) as stream:
            while piece := stream.read(size):
                done += len(piece)
                yield piece
    except DAMAGE as error:
        if getattr(error, "errno", None):  # The system has failed, and not the codec.
            raise
        problem = "is cut short" if isinstance(error, EOFError) else f"is damaged ({error})"
        raise TftflowError(
            f"{path}: the {codec.name} stream {problem}, between uncompressed bytes {done:,} and {done + size:,}. "
            "Copy or export the file again."
        ) from None


def read_head(path: str) -> Head:
    with explained(path), open_input(path, _HEAD_BYTES) as file:
        stored = file.read(_HEAD_BYTES)
        if not (codec := codec_of(stored)):
            return Head(stored, compressed=False)
        file.seek(0)
        return Head(next(_inflate(file, codec, path, _HEAD_BYTES), b""), compressed=True)


def expansion(path: str) -> float:
    """Returns how many uncompressed bytes each stored one gives, at the start of a compressed file."""
    with explained(path), open_input(path, _HEAD_BYTES) as file:
        start = file.read(16 * _HEAD_BYTES)  # This is more than a block of bzip2.
    stored = io.BytesIO(start)
    inflated = 0
    if codec := codec_of(start):
        with contextlib.suppress(*DAMAGE), codec.open(stored) as stream:  # Reading the file reports any damage.
            while inflated < limits.SAMPLE_BYTES and (piece := stream.read1(4 * _HEAD_BYTES)):
                inflated += len(piece)
    return max(1.0, inflated / max(1, stored.tell()))


@contextlib.contextmanager
def compressing(file: BinaryIO, compression: str) -> Iterator[Callable[[Any], object]]:
    """Gives a function that writes bytes to the file, through gzip if that is the compression."""
    if compression != "gzip":
        yield file.write
        return
    compressor = isal_zlib.compressobj(level=2, wbits=31)
    yield lambda content: file.write(compressor.compress(content))
    file.write(compressor.flush())


def for_each_file(function: Callable[[InputFile], T], files: Iterable[InputFile]) -> dict[InputFile, T]:
    """Returns the function's result by file. Remote files go several at a time, as most of that is waiting."""
    files = list(files)
    threads = storage.request_threads(*(file.path for file in files))
    return dict(zip(files, in_parallel(function, files, threads), strict=True))


def fetched_ahead(parts: Sequence[Part]) -> Iterator[Part]:
    """Yields the same parts. A small remote file is fetched early, in one request, and kept while it is current."""
    unfetched = deque(part.file.path for part in parts if _is_small_and_remote(part.file))
    with ThreadPoolExecutor(storage.THREADS, "tftflow-fetch") as pool:
        pending = deque(
            pool.submit(storage.fetch, unfetched.popleft()) for _ in range(min(len(unfetched), storage.THREADS))
        )
        for part in parts:
            with contextlib.ExitStack() as stack:
                if _is_small_and_remote(part.file):
                    if unfetched:
                        pending.append(pool.submit(storage.fetch, unfetched.popleft()))
                    with explained(part.file.path):
                        stack.enter_context(storage.holding(part.file.path, pending.popleft().result()))
                yield part


def _is_small_and_remote(file: InputFile) -> bool:
    return storage.is_remote(file.path) and file.size <= limits.BATCH_BYTES


def sample_windows(file: InputFile, share: int, count: int) -> list[tuple[int, int]]:
    """Cuts a large plain file's share of the sample into ``count`` ranges, and returns all but the file's head.

    There are none in a compressed or small file, which is read from its top.
    """
    if file.compressed or file.size <= share:
        return []
    count = min(count, limits.SAMPLE_WINDOWS)
    size = share // count
    return [(start, start + size) for start in np.linspace(0, file.size - size, count).astype(int).tolist()[1:]]


def read_ahead(items: Generator[T, None, None], depth: int = 2) -> Iterator[T]:
    """Yields the same items, which another thread makes at most ``depth`` ahead."""
    with contextlib.closing(items), ThreadPoolExecutor(1, "tftflow-read-ahead") as thread:
        pending = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item
