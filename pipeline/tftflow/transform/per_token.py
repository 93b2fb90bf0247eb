"""Finds which inputs of a config's graph need only a batch's distinct tokens, and not all of its rows."""

from __future__ import annotations

from typing import Any

from tftflow.features.steps.python import Python
from tftflow.transform.schemas import GraphInfo


def per_token_inputs(transform_fn: Any, fit: GraphInfo) -> dict[str, list[str]]:
    """Returns each input that meets no other in the graph, with the features that are made of it alone.

    A step gives equal values for equal rows. A user's code need not, as it may draw random numbers.
    """
    if not fit.has_steps:
        return {}
    needs_rows: set[str] = set()
    saved = transform_fn.saved
    for function in filter(None, [*saved.observation_counters, saved.out_of_fold, saved.gap_counter]):
        needs_rows.update(function.structured_input_signature[0][0])
    needs_rows.update(name for sources in transform_fn.sources.values() if len(sources) > 1 for name in sources)
    features_by_input: dict[str, list[str]] = {}
    for name, feature in fit.features.items():
        sources = transform_fn.sources[name]
        if any(step["step"] == Python.name for step in feature.steps):
            needs_rows.update(sources)
        for source in sources:
            features_by_input.setdefault(source, []).append(name)
    return {name: features for name, features in features_by_input.items() if name not in needs_rows}
