"""What an output says of the rows that its target encodings were fitted on."""

from __future__ import annotations

from tftflow.features.steps import Step
from tftflow.input.fitted_folds import file_key
from tftflow.output.manifest import FittedFile, FittedRows, Manifest


def recorded_rows(folder: str, manifest: Manifest) -> FittedRows | None:
    """None without a target encoding. A fit without stored folds has no record, so its input's files make one."""
    if record := manifest.fitted_rows:
        is_the_fit = manifest.run_id == record.run_id and not manifest.is_reduced
        return record.model_copy(update={"folder": folder}) if is_the_fit else record  # a fit may have been moved
    steps = (Step.from_entry(entry) for feature in manifest.features.values() for entry in feature.steps)
    if not (manifest.analyzed_splits and manifest.input_files and any(step.has_folds for step in steps)):
        return None
    files = [
        FittedFile(path=file["path"], key=file_key(file["path"]), size=file["size"]) for file in manifest.input_files
    ]
    return FittedRows(run_id=manifest.run_id, folder=folder, files=files)


def exported_rows(manifest: Manifest) -> FittedRows | None:
    """The record for an export: without paths, and without hashes from which a row's values could be guessed."""
    record = recorded_rows("", manifest)
    if record is None:
        return None
    files = [FittedFile(key=file.key, size=file.size, digest=file.digest) for file in record.files]
    return FittedRows(run_id=record.run_id, files=files)
