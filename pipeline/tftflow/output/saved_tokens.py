"""The vocabularies of a saved transform_fn, as far as they can be known without TensorFlow."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from tftflow.errors import TftflowError
from tftflow.features.steps.categories import ComputeAndApplyVocabulary
from tftflow.features.steps.token_files import saved_lines
from tftflow.features.summaries.vocabulary import classes_name
from tftflow.output.layout import ASSET_MAP, ASSETS, TRANSFORMED_METADATA
from tftflow.output.manifest import Manifest
from tftflow.system import storage

USER_VOCABULARY = "vocabulary"  # the "step" of user code's files in the manifest's `fitted`

_COUNTED = re.compile(rb"[-+.\de]+ ")


@dataclass(frozen=True)
class StoredVocabulary:
    path: str
    feature: str | None = None  # one of a config's features that uses it
    has_counts: bool | None = None  # store_frequency; None where nothing recorded it
    classes: tuple[str, ...] | None = None  # of a target encoding, which the manifest lists in place of a file

    def tokens(self, assumes_counts: bool = False) -> list[bytes]:
        """In the order of their ids. ``assumes_counts`` decides where the file could be read either way."""
        if self.classes is not None:
            return [name.encode() for name in self.classes]
        lines = saved_lines(self.path)
        if self.has_counts or (self.has_counts is None and assumes_counts and all(map(_COUNTED.match, lines))):
            lines = [line.partition(b" ")[2] for line in lines]
            if self.feature is not None and not self.path.endswith(".gz"):
                return [line.replace(b"__SPACE__", b" ") for line in lines]
        return lines


def read_asset_map(folder: str) -> dict[str, str]:
    """From each vocabulary's name to its file's."""
    path = storage.join(folder, TRANSFORMED_METADATA, ASSET_MAP)
    try:
        return TypeAdapter(dict[str, str]).validate_json(storage.read_bytes(path)) if storage.exists(path) else {}
    except ValueError:
        raise TftflowError(f"{path} is damaged. Restore it, or fit again.") from None


def stored_vocabularies(folder: str, manifest: Manifest | None) -> dict[str, StoredVocabulary]:
    """By name. Without a manifest, every named file is taken for one."""
    asset_map = read_asset_map(folder)
    names = {file: name for name, file in asset_map.items()}
    uses = list(_uses(manifest)) if manifest else [(file, None, None) for file in names]
    return {
        names.get(file, file): StoredVocabulary(storage.join(folder, ASSETS, file), feature, has_counts)
        for file, feature, has_counts in uses
    } | (dict(_classes(manifest)) if manifest else {})


def _classes(manifest: Manifest) -> Iterator[tuple[str, StoredVocabulary]]:
    for name, feature in manifest.features.items():
        for step, entry in zip(feature.steps, manifest.fitted.get(name, ()), strict=False):
            if classes := next(iter(entry.get("columns", {}).values()), entry).get("classes"):
                yield classes_name(name, step["params"]["label"]), StoredVocabulary("", classes=tuple(classes))


def _uses(manifest: Manifest) -> Iterator[tuple[str, str | None, bool | None]]:
    """Each file, with a feature that looks tokens up in it, and whether its lines start with counts."""
    for name, entries in manifest.fitted.items():
        steps = manifest.features[name].steps if name in manifest.features else []
        if not steps:
            files = (entry for entry in entries if entry["step"] == USER_VOCABULARY and not entry.get("per_key"))
            yield from ((entry["file"], None, entry.get("store_frequency")) for entry in files)
        for step, entry in zip(steps, entries, strict=False):
            params = step.get("params", {})
            if step["step"] == ComputeAndApplyVocabulary.name or params.get("file"):
                records: list[dict[str, Any]] = list(entry.get("columns", {"": entry}).values())
                yield from ((one["file"], name, bool(params.get("store_frequency"))) for one in records)
