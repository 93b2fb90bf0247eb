"""The private names of scikit-learn that tftflow uses."""

from __future__ import annotations

from typing import Any

import numpy as np


def histogram_thresholds(model: Any) -> np.ndarray:
    """The threshold of each node of a HistGradientBoosting model, tree after tree."""
    return np.concatenate([tree.nodes["num_threshold"] for trees in model._predictors for tree in trees])
