"""Gaps that a fit never saw, and that its features therefore write as 0, count as drift."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tftflow.config.settings import DriftSettings
from tftflow.output.manifest import ColumnDrift, Feature, Manifest


def with_gap_drift(manifest: Manifest) -> dict[str, ColumnDrift] | None:
    """The manifest's drift, with each such feature's share of these rows. No chance explains any of them."""
    if not manifest.gaps_as_zero:
        return manifest.drift
    drift = dict(manifest.drift or {})
    for name, rows in manifest.gaps_as_zero.items():
        share, measured = rows / manifest.rows.written, drift.get(name, ColumnDrift(score=0))
        drift[name] = measured.model_copy(
            update={"score": max(measured.score, share), "missing": max(measured.missing or 0, share)}
        )
    return drift


def gap_limits(
    names: Iterable[str], features: Mapping[str, Feature], settings: DriftSettings
) -> dict[str, float | None]:
    """One such gap is too many, unless the config gives a limit: for the feature, for a column of it, or for all."""
    limits: dict[str, float | None] = {}
    for name in names:
        subjects = [name, *features[name].columns, *features[name].sources]
        own = [settings.columns[subject] for subject in subjects if subject in settings.columns]
        limit = own[0] if own else settings.max or 0.0
        limits[name] = None if isinstance(limit, str) else limit
    return limits


def gap_warnings(gaps_as_zero: Mapping[str, int]) -> list[str]:
    return [
        f"The feature {name!r} has a gap in {rows:,} of the rows, and the fit did not foresee any, so there it is 0. "
        "Give it `fill` or `keep_missing`, and fit again."
        for name, rows in gaps_as_zero.items()
    ]
