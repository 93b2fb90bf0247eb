"""Writes Avro by its specification, without fastavro, so that a test can state any schema and any bytes."""

import bz2
import json
import lzma
import struct
import zlib

import pyarrow as pa
from backports import zstd

SYNC_MARKER = bytes(range(100, 116))
CODECS = {
    "null": bytes,
    "deflate": lambda data: zlib.compress(data, wbits=-15),
    "snappy": lambda data: pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4, "big"),
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstandard": zstd.compress,
}


def long(number):
    rest = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while rest > 127:
        encoded.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*encoded, rest])


def double(number):
    return struct.pack("<d", number)


def sized(content):
    """A string or bytes."""
    content = content.encode() if isinstance(content, str) else content
    return long(len(content)) + content


def array(*items):
    return long(len(items)) + b"".join(items) + b"\0"


def record_type(name="row", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def header(schema, codec="null"):
    entries = array(sized("avro.schema") + sized(json.dumps(schema)), sized("avro.codec") + sized(codec))
    return b"Obj\x01" + entries + SYNC_MARKER


def block(records, compress=bytes):
    return long(len(records)) + sized(compress(b"".join(records))) + SYNC_MARKER
