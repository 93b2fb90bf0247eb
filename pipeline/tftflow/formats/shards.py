"""What kind of file the transformed rows go into, and the record of one that was written."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from tftflow.config.settings import OutputFormat, OutputSettings
from tftflow.errors import TftflowError

Compression = Literal["gzip", "none", "snappy"]

_USUAL_COMPRESSION: dict[OutputFormat, Compression] = {
    "tfrecord": "gzip",
    "tfds": "none",
    "parquet": "snappy",
    "csv": "none",
}


@dataclass(frozen=True)
class ShardSpec:
    format: OutputFormat
    compression: Compression
    text_columns: frozenset[str] = frozenset()  # known to be UTF-8, so that Parquet can type them as strings

    @property
    def suffix(self) -> str:
        gzipped = self.compression == "gzip"
        if self.format == "parquet":
            return ".parquet"
        if self.format == "csv":
            return ".csv.gz" if gzipped else ".csv"
        return ".gz" if gzipped else ".tfrecord"


@dataclass(frozen=True)
class Shard:
    """A staged file. Its final name numbers it among its split's shards, in the order of ``index``."""

    split: str
    index: int
    path: str
    rows: int
    size: int


def shard_spec(
    output: OutputSettings, split_names: Collection[str] = (), text_columns: Collection[str] = ()
) -> ShardSpec:
    if output.format == "tfds" and output.compression == "gzip":
        raise TftflowError(
            "tensorflow-datasets cannot read compressed records. Leave the compression at auto, "
            "or use --output_format=tfrecord.",
            key=("output", "compression"),
        )
    if output.format == "tfds" and "all" in (name.lower() for name in split_names):
        raise TftflowError(
            "tensorflow-datasets reserves the split name 'all'. Rename that split, or use --output_format=tfrecord.",
            key=("output", "format"),
        )
    compression = _USUAL_COMPRESSION[output.format] if output.compression == "auto" else output.compression
    return ShardSpec(output.format, compression, frozenset(text_columns))
