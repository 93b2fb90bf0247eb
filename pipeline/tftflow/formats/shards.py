"""What kind of file the transformed rows go into."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tftflow.config import settings
from tftflow.formats.base import OutputFormat
from tftflow.formats.registry import OUTPUT_FORMATS


@dataclass(frozen=True)
class ShardSpec:
    """Says how the shards of a job's output are written."""

    format: settings.OutputFormat
    compression: str
    # Parquet types these as strings, and an Example holds their numbers as text.
    text_columns: frozenset[str] = frozenset()
    escapes_formulas: bool = False

    @property
    def output_format(self) -> OutputFormat:
        output_format = OUTPUT_FORMATS[self.format]
        return output_format.escaping_formulas() if self.escapes_formulas else output_format

    @property
    def suffix(self) -> str:
        return self.output_format.suffixes[self.compression]


def shard_spec(
    output: settings.OutputSettings, split_names: Collection[str] = (), text_columns: Collection[str] = ()
) -> ShardSpec:
    """Settles the output's compression, and refuses settings that its format cannot hold."""
    output_format = OUTPUT_FORMATS[output.format]
    compression = next(iter(output_format.suffixes)) if output.compression == "auto" else output.compression
    output_format.check(compression, split_names)
    return ShardSpec(output.format, compression, frozenset(text_columns), escapes_formulas=output.escape_formulas)
