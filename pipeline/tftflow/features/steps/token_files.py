"""Reads and writes vocabulary files as TFT has them: one token a line, or one a record in a gzipped TFRecord file."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.errors import TftflowError, explained
from tftflow.features.summaries.vocabulary import PLACEHOLDER_TOKEN
from tftflow.formats.tfrecord.frames import read_records
from tftflow.system import storage


def as_lines(tokens: pa.Array) -> bytes:
    """Returns the content of a text file with one token a line."""
    one_list = pa.LargeListArray.from_arrays([0, len(tokens)], tokens)
    return bytes(pc.binary_join(one_list, pa.scalar(b"\n", pa.large_binary()))[0].as_py() + b"\n")


def read_vocabulary(path: str, file_format: str = "text") -> pa.Array:
    """Returns the tokens of a user's file. Blank lines and repeats are refused, since they would shift or share ids."""
    content = _read(path)
    tokens = _lines(content, path) if file_format == "text" else _records(content, path)
    line_of: dict[bytes, int] = {}
    for line, token in enumerate(tokens, 1):
        if token in line_of:
            raise TftflowError(f"line {line} of the vocabulary {path} repeats line {line_of[token]}. Remove it.")
        if not token and file_format == "text":
            raise TftflowError(f"line {line} of the vocabulary {path} is blank. Remove it.")
        line_of[token] = line
    if not tokens:
        raise TftflowError(f"the vocabulary {path} is empty. Give it one token a line.")
    return pa.array(tokens, pa.large_binary())


def saved_lines(path: str) -> list[bytes]:
    """Returns the lines or records of an asset of a transform_fn, without the placeholder of an empty text file."""
    content = _read(path)
    lines = _records(content, path) if path.endswith(".tfrecord.gz") else content.splitlines()
    is_placeholder = len(lines) == 1 and lines[0].endswith(PLACEHOLDER_TOKEN) and not path.endswith(".gz")
    return [] if is_placeholder else lines


def _read(path: str) -> bytes:
    with explained(path):
        return storage.read_bytes(path)


def _lines(content: bytes, path: str) -> list[bytes]:
    if b"\0" in content or content.decode(errors="replace").encode() != content:
        raise TftflowError(
            f"the vocabulary {path} is not UTF-8 text, so its tokens would match nothing. Save it as UTF-8; "
            "for tokens that are raw bytes, use file_format: tfrecord_gzip."
        )
    return content.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n").splitlines()


def _records(content: bytes, path: str) -> list[bytes]:
    try:
        batches = read_records(io.BytesIO(gzip.decompress(content)), path)
        return [record for batch in batches for record in batch]
    except (OSError, EOFError, zlib.error, TftflowError) as error:
        raise TftflowError(f"{path} is not a gzipped TFRecord file ({error}). Check file_format.") from None
