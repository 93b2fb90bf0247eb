"""Counts unforeseen gaps as drift.

A gap is a missing value. If the fit never saw one in a feature, that feature has no value for it and writes 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tftflow.config.settings import DriftSettings
from tftflow.output.manifest import ColumnDrift, Feature, Manifest


def with_gap_drift(manifest: Manifest) -> dict[str, ColumnDrift] | None:
    """Returns the manifest's drift, raised for each feature to its share of rows with such a gap.

    Nothing is taken off for chance, which explains none of these rows.
    """
    if not manifest.gaps_as_zero:
        return manifest.drift
    drift = dict(manifest.drift or {})
    for name, rows in manifest.gaps_as_zero.items():
        share = rows / manifest.rows.written
        measured = drift.get(name, ColumnDrift(score=0))
        drift[name] = measured.model_copy(
            update={"score": max(measured.score, share), "missing": max(measured.missing or 0, share)}
        )
    return drift


def gap_limits(
    names: Iterable[str], features: Mapping[str, Feature], settings: DriftSettings
) -> dict[str, float | None]:
    """Returns the drift limit of each feature that has such gaps. None stands for no limit."""
    return {name: _gap_limit(name, features[name], settings) for name in names}


def _gap_limit(name: str, feature: Feature, settings: DriftSettings) -> float | None:
    """One such gap is too many, unless the config gives a limit: for the feature, for a column of it, or for all."""
    for subject in (name, *feature.columns, *feature.sources):
        if subject in settings.columns:
            limit = settings.columns[subject]
            return None if isinstance(limit, str) else limit  # The config turns a limit off with a word.
    return settings.max or 0.0


def gap_warnings(gaps_as_zero: Mapping[str, int]) -> list[str]:
    """Returns a warning for each feature that wrote 0 for a gap."""
    return [
        f"The feature {name!r} has a gap in {rows:,} of the rows, and the fit did not foresee any, so there it is 0. "
        "Give it `fill` or `keep_missing`, and fit again."
        for name, rows in gaps_as_zero.items()
    ]
