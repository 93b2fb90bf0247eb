"""The model that scores the rows, loaded once for all of a worker's threads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from apache_beam.utils.shared import Shared

from tftflow.execution.read.pins import unchanged
from tftflow.output.exports import Exported
from tftflow.output.manifest import Feature
from tftflow.plan.saved_fit import SavedFit
from tftflow.serving.predictors import Predictor
from tftflow.system import storage


@dataclass(frozen=True)
class Model:
    """Names an export's model, which a worker loads when it first needs it."""

    folder: str
    exported: Exported
    features: Mapping[str, Feature]
    pins: tuple[storage.FileInfo, ...]
    _shared: Shared = field(default_factory=Shared)

    @classmethod
    def of(cls, fit: SavedFit | None) -> Model | None:
        """Returns None unless the fit comes from an export that holds a model."""
        if not (fit and fit.export and fit.manifest):
            return None
        folder, exported = fit.export
        return cls(folder, exported, fit.manifest.features, fit.pins)

    def predictor(self) -> Predictor:
        def load() -> Predictor:
            with unchanged(*self.pins):
                return Predictor(self.folder, self.exported, self.features)

        loaded: Predictor = self._shared.acquire(load)
        return loaded
