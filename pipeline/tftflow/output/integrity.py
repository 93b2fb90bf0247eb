"""Checks that the files of a fit are as the job wrote them. TensorFlow would load a vocabulary that lacks lines."""

from __future__ import annotations

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq

from tftflow.errors import TftflowError, explained, listed
from tftflow.features.steps.token_files import saved_lines
from tftflow.output.layout import ASSETS, RAW_METADATA, TRANSFORM_FN, TRANSFORMED_METADATA
from tftflow.output.manifest import Manifest, column_records
from tftflow.output.ownership import is_partial
from tftflow.output.saved_tokens import read_asset_map
from tftflow.system import storage
from tftflow.system.cores import in_parallel


def checksums(folder: str) -> dict[str, str]:
    """Returns the SHA-256 of each file of the fit in this folder, by its relative name."""
    names = [
        storage.relative(file.path, folder)
        for subfolder in (TRANSFORM_FN, TRANSFORMED_METADATA, RAW_METADATA)
        for file in storage.list_files(storage.join(folder, subfolder))
        if not is_partial(file.path)
    ]
    digests = in_parallel(lambda name: _digest(storage.join(folder, name)), names, storage.request_threads(folder))
    return dict(zip(names, digests, strict=True))


def check_fit(folder: str, manifest: Manifest, copy: str | None = None) -> None:
    """Refuses a fit whose files have changed. ``copy`` is a local folder with the transform_fn as it was loaded."""
    with explained(folder):
        if manifest.checksums:
            damaged = _with_another_checksum(folder, manifest, copy)
        else:
            damaged = _with_another_size(folder, manifest)
    if damaged:
        raise TftflowError(
            f"The fit in {folder} is damaged: {listed(damaged, 3)} changed or went missing after the job wrote it. "
            "Restore it, or fit again."
        )


def _with_another_checksum(folder: str, manifest: Manifest, copy: str | None) -> list[str]:
    def is_sound(name: str) -> bool:
        root = copy if copy and name.startswith(f"{TRANSFORM_FN}/") else folder
        return _digest(storage.join(root, name)) == manifest.checksums[name]

    soundness = in_parallel(is_sound, manifest.checksums, storage.request_threads(folder))
    return [name for name, sound in zip(manifest.checksums, soundness, strict=True) if not sound]


def _digest(path: str) -> str:
    """Returns a file's SHA-256, or empty text if it is gone."""
    try:
        with storage.open_read(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except FileNotFoundError:
        return ""


def _with_another_size(folder: str, manifest: Manifest) -> list[str]:
    """Returns the vocabularies and lookups whose number of entries has changed. Without checksums, that is all."""
    sizes = {}
    for fitted_steps in manifest.fitted.values():
        for fitted_step in fitted_steps:
            for record in column_records(fitted_step):
                if record.get("file") and "size" in record:
                    sizes[f"{ASSETS}/{record['file']}"] = record["size"]
    asset_map = read_asset_map(folder)
    for name, table in manifest.lookups.items():
        sizes[table.file] = table.rows
        if asset_file := asset_map.get(f"lookup {name}"):
            sizes[f"{ASSETS}/{asset_file}"] = table.rows
    return sorted(name for name, size in sizes.items() if _entries_in(storage.join(folder, name)) != size)


def _entries_in(path: str) -> int | None:
    """Returns the number of a file's rows or lines, or None if it cannot be read."""
    try:
        if path.endswith(".parquet") and f"/{ASSETS}/" not in path:
            return int(pq.read_metadata(pa.BufferReader(storage.read_bytes(path))).num_rows)
        # The file of an empty vocabulary has one placeholder, which `saved_lines` leaves out and the manifest counts.
        return len(saved_lines(path)) or min(storage.stat(path).size, 1)
    except (FileNotFoundError, TftflowError, pa.ArrowException):
        return None
