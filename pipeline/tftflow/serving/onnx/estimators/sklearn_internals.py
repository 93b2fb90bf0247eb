"""Holds every use that tftflow makes of scikit-learn's private names."""

from __future__ import annotations

from typing import Any

import numpy as np


def histogram_thresholds(model: Any) -> np.ndarray:
    """Returns the threshold of each node of a HistGradientBoosting model, tree after tree."""
    return np.concatenate([tree.nodes["num_threshold"] for trees in model._predictors for tree in trees])
