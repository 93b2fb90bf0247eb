"""A folder that TensorFlow Datasets prepared, as ready splits of TFRecord files."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tftflow.columns.read_spec import InputFile
from tftflow.errors import TftflowError, listed
from tftflow.system import storage

_KEY = ("input", "files")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def prepared_files(files: Sequence[storage.FileInfo], notes: list[str]) -> list[InputFile] | None:
    """Returns the shards of the one prepared dataset among these files, or None when there is no such dataset."""
    by_path = {file.path: file for file in files}
    folder = _dataset_folder(by_path)
    if folder is None:
        return None
    dataset, shards = _read_metadata(folder)
    splits = {storage.join(folder, name): split for name, split in shards}
    if absent := [path for path in splits if path not in by_path]:
        raise TftflowError(f"{absent[0]} is listed in dataset_info.json but absent. Copy the folder again.", _KEY)
    notes.append(f"{folder} is the TFDS dataset {dataset!r}; its splits are kept.")
    return [InputFile(*by_path[path], split) for path, split in splits.items()]


def _dataset_folder(paths: Collection[str]) -> str | None:
    """Returns the folder that has both files of TFDS metadata, and refuses several such folders."""
    folders = [
        storage.parent(path)
        for path in paths
        if path.endswith("/dataset_info.json") and storage.join(storage.parent(path), "features.json") in paths
    ]
    if len(folders) > 1:
        raise TftflowError(f"The input holds several TFDS datasets: {listed(folders, 4)}. Name one of them.", _KEY)
    return folders[0] if folders else None


def _read_metadata(folder: str) -> tuple[str, list[tuple[str, str]]]:
    """Returns the dataset's name and its shards, and refuses a dataset that is stored in a way that we cannot read."""
    try:
        info = json.loads(storage.read_bytes(storage.join(folder, "dataset_info.json")))
        packed = list(_packed_tensors(json.loads(storage.read_bytes(storage.join(folder, "features.json"))), ""))
        stored_as = info.get("fileFormat", "tfrecord")
        dataset = info["name"]
        shards = [shard for split in info["splits"] for shard in _shards(dataset, stored_as, split)]
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise TftflowError(f"The TFDS metadata in {folder} is damaged ({error!r}). Prepare it again.", _KEY) from None
    if stored_as not in ("tfrecord", "parquet"):
        raise TftflowError(f"{folder} is stored as {stored_as}. Prepare it with file_format='tfrecord'.", _KEY)
    if packed:
        raise TftflowError(
            f"{folder} stores {listed(packed)} as packed bytes, which would be read as text. "
            "Prepare it with the default encoding for tensors.",
            _KEY,
        )
    return dataset, shards


def _shards(dataset: str, stored_as: str, split: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the file name of each of a split's shards, with a name for the split that is safe in a path."""
    count = len(split.get("shardLengths", ()))
    for index in range(count):
        fields = {
            "DATASET": dataset,
            "SPLIT": split["name"],
            "FILEFORMAT": stored_as,
            "SHARD_INDEX": f"{index:05d}",
            "NUM_SHARDS": f"{count:05d}",
            "SHARD_X_OF_Y": f"{index:05d}-of-{count:05d}",
        }
        name = split.get("filepathTemplate", _TEMPLATE)
        for key, value in fields.items():
            name = name.replace(f"{{{key}}}", value)
        yield name, re.sub(r"[^A-Za-z0-9_-]", "_", split["name"])


def _packed_tensors(node: Any, name: str) -> Iterator[str]:
    """Yields the features below a node of features.json whose tensors are stored as packed bytes."""
    if isinstance(node, dict):
        if node.get("encoding") in ("bytes", "zlib"):
            yield name
        for key, child in node.items():
            is_feature = isinstance(child, dict) and "pythonClassName" in child
            yield from _packed_tensors(child, key if is_feature else name)
