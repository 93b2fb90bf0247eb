"""TFRecord shards, and the two files that let tfds.builder_from_directory open them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tftflow.columns.kinds import Column
from tftflow.errors import TftflowError
from tftflow.formats.base import Shard
from tftflow.formats.tfrecord.writer import ExampleOutput

_CLASSES = "tensorflow_datasets.core.features"


class TfdsOutput(ExampleOutput):
    """Writes uncompressed Examples, with the metadata of a TFDS dataset beside them."""

    suffixes = {"none": ".tfrecord"}
    side_files = ("features.json", "dataset_info.json")

    def check(self, compression: str, split_names: Collection[str]) -> None:
        if compression == "gzip":
            raise TftflowError(
                "tensorflow-datasets cannot read compressed records. Leave the compression at auto, "
                "or use --output_format=tfrecord.",
                key=("output", "compression"),
            )
        if "all" in (name.lower() for name in split_names):
            raise TftflowError(
                "tensorflow-datasets reserves the split name 'all'. Rename that split, "
                "or use --output_format=tfrecord.",
                key=("output", "format"),
            )

    def describe(self, shards: Mapping[str, Sequence[Shard]], columns: Sequence[Column], template: str) -> list[bytes]:
        features = {
            "pythonClassName": f"{_CLASSES}.features_dict.FeaturesDict",
            "featuresDict": {"features": {column.name: _tensor(column) for column in columns}},
        }
        splits = [_split(name, files, template) for name, files in shards.items() if any(shard.rows for shard in files)]
        info = {"name": template.partition("/")[0], "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
        return [json.dumps(content, indent=1).encode() for content in (features, info)]


def _tensor(column: Column) -> dict[str, Any]:
    """Returns a column's entry in features.json."""
    dimensions = list(column.shape) if column.tensor == "dense" else [-1]
    return {
        "pythonClassName": f"{_CLASSES}.tensor_feature.Tensor",
        "tensor": {"shape": {"dimensions": dimensions}, "dtype": column.dtype, "encoding": "none"},
    }


def _split(name: str, shards: Sequence[Shard], template: str) -> dict[str, Any]:
    """Returns a split's entry in dataset_info.json."""
    return {
        "name": name,
        "shardLengths": [shard.rows for shard in shards],
        "numBytes": sum(shard.size for shard in shards),
        "filepathTemplate": template,
    }
