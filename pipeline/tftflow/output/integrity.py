"""Whether the files of a fit are as the job wrote them. TensorFlow would load a vocabulary that lacks lines."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tftflow.errors import TftflowError, explained, listed
from tftflow.features.steps.token_files import saved_lines
from tftflow.output.layout import ASSETS, RAW_METADATA, TRANSFORM_FN, TRANSFORMED_METADATA
from tftflow.output.manifest import Manifest
from tftflow.output.ownership import is_partial
from tftflow.output.saved_tokens import read_asset_map
from tftflow.system import storage
from tftflow.system.cores import in_parallel


def checksums(folder: str) -> dict[str, str]:
    parts = (
        storage.list_files(storage.join(folder, part)) for part in (TRANSFORM_FN, TRANSFORMED_METADATA, RAW_METADATA)
    )
    names = [storage.relative(file.path, folder) for files in parts for file in files if not is_partial(file.path)]
    digests = in_parallel(lambda name: _digest(storage.join(folder, name)), names, storage.request_threads(folder))
    return dict(zip(names, digests, strict=True))


def check_fit(folder: str, manifest: Manifest, copy: str | None = None) -> None:
    """``copy`` is a local folder that holds the transform_fn as it was loaded."""

    def is_sound(name: str) -> bool:
        path = storage.join(copy if copy and name.startswith(f"{TRANSFORM_FN}/") else folder, name)
        return _digest(path) == manifest.checksums[name]

    with explained(folder):
        sound = in_parallel(is_sound, manifest.checksums, storage.request_threads(folder))
        damaged = [name for name, is_same in zip(manifest.checksums, sound, strict=True) if not is_same]
        damaged = damaged if manifest.checksums else sorted(set(_of_another_size(folder, manifest)))
    if damaged:
        raise TftflowError(
            f"The fit in {folder} is damaged: {listed(damaged, 3)} changed or went missing after the job wrote it. "
            "Restore it, or fit again."
        )


def _digest(path: str) -> str:
    try:
        with storage.open_read(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except FileNotFoundError:
        return ""


def _of_another_size(folder: str, manifest: Manifest) -> Iterator[str]:
    """A manifest without checksums has only the number of each table's lines."""
    records = (
        one for fits in manifest.fitted.values() for fit in fits for one in fit.get("columns", {"": fit}).values()
    )
    sizes = {f"{ASSETS}/{one['file']}": one["size"] for one in records if one.get("file") and "size" in one}
    files = read_asset_map(folder)
    for name, table in manifest.lookups.items():
        sizes[table.file] = table.rows
        sizes |= {f"{ASSETS}/{files[asset]}": table.rows for asset in [f"lookup {name}"] if asset in files}
    return (name for name, size in sizes.items() if _size(storage.join(folder, name)) != size)


def _size(path: str) -> int | None:
    try:
        if path.endswith(".parquet") and f"/{ASSETS}/" not in path:
            return int(pq.read_metadata(pa.BufferReader(storage.read_bytes(path))).num_rows)
        return len(saved_lines(path)) or min(storage.stat(path).size, 1)  # an empty vocabulary has a stand-in
    except (FileNotFoundError, TftflowError, pa.ArrowException):
        return None
