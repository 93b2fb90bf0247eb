"""What a job that applies a fit measures drift against, and on which features."""

from __future__ import annotations

from dataclasses import dataclass

from tftflow.config.settings import Settings
from tftflow.output.manifest import Manifest
from tftflow.plan.saved_fit import SavedFit
from tftflow.report.statistics.feature_drift import StandIns, find_stand_ins, fitted_reference
from tftflow.report.statistics.files import Statistics, by_column, read_statistics


@dataclass(frozen=True)
class DriftPlan:
    """The fit whose statistics a job compares its own with."""

    folder: str  # of the fit
    manifest: Manifest
    withheld: tuple[str, ...]  # the columns of which an export's statistics hold no values
    stand_ins: StandIns  # the features whose drift is measured in place of a column's

    def fitted_statistics(self) -> Statistics | None:
        statistics = read_statistics(self.folder)
        return fitted_reference(statistics, self.manifest) if statistics else None


def plan_drift(settings: Settings, fit: SavedFit | None) -> DriftPlan | None:
    """Returns None where there is nothing to compare, since the fit or this job has no statistics."""
    if not (fit and fit.manifest and fit.has_statistics and settings.output.statistics):
        return None
    statistics = read_statistics(fit.folder) if fit.manifest.is_reduced else None
    columns = by_column(statistics.before.values()) if statistics else {}
    withheld = tuple(name for name, splits in columns.items() if not splits[0].holds_values)
    return DriftPlan(fit.folder, fit.manifest, withheld, find_stand_ins(fit.manifest, withheld))
