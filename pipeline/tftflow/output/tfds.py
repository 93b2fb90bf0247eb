"""The two files that let tfds.builder_from_directory open an output, written without tensorflow-datasets."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tftflow import storage
from tftflow.formats.shards import Shard
from tftflow.output.manifest import Feature
from tftflow.output.ownership import EXAMPLES
from tftflow.output.stored import StoredColumn, all_stored_columns

_CLASSES = "tensorflow_datasets.core.features"
_PATH_TEMPLATE = EXAMPLES + "/Split-{SPLIT}/" + EXAMPLES + "-{SHARD_X_OF_Y}.{FILEFORMAT}"


def write_tfds_files(folder: str, shards: Mapping[str, Sequence[Shard]], features: Mapping[str, Feature]) -> None:
    described = {
        "pythonClassName": f"{_CLASSES}.features_dict.FeaturesDict",
        "featuresDict": {"features": {column.name: _tensor(column) for column in all_stored_columns(features)}},
    }
    info = {
        "name": EXAMPLES,
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": [_split(name, members) for name, members in shards.items() if any(shard.rows for shard in members)],
    }
    storage.write_bytes(storage.join(folder, "features.json"), json.dumps(described, indent=1).encode())
    storage.write_bytes(storage.join(folder, "dataset_info.json"), json.dumps(info, indent=1).encode())


def _tensor(column: StoredColumn) -> dict[str, Any]:
    dimensions = [-1] if column.shape is None else list(column.shape)
    return {
        "pythonClassName": f"{_CLASSES}.tensor_feature.Tensor",
        "tensor": {"shape": {"dimensions": dimensions}, "dtype": column.dtype, "encoding": "none"},
    }


def _split(name: str, shards: Sequence[Shard]) -> dict[str, Any]:
    return {
        "name": name,
        "shardLengths": [shard.rows for shard in shards],
        "numBytes": sum(shard.size for shard in shards),
        "filepathTemplate": _PATH_TEMPLATE,
    }
