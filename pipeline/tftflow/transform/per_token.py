"""Which inputs of a config's graph need only a batch's distinct tokens, and not all of its rows."""

from __future__ import annotations

from typing import Any

from tftflow.features.steps.python import Python
from tftflow.transform.schemas import GraphInfo


def per_token_inputs(transform_fn: Any, fit: GraphInfo) -> dict[str, list[str]]:
    """Each input that meets no other in the graph, and the features that are made of it alone.

    A step gives equal values for equal rows. A user's code need not, as it may draw random numbers.
    """
    if not fit.has_steps:
        return {}
    by_row: set[str] = set()
    saved = transform_fn.saved
    for function in filter(None, [*saved.observation_counters, saved.out_of_fold, saved.gap_counter]):
        by_row.update(function.structured_input_signature[0][0])
    by_row.update(name for sources in transform_fn.sources.values() if len(sources) > 1 for name in sources)
    features: dict[str, list[str]] = {}
    for name, feature in fit.features.items():
        sources = transform_fn.sources[name]
        if any(step["step"] == Python.name for step in feature.steps):
            by_row.update(sources)
        for source in sources:
            features.setdefault(source, []).append(name)
    return {name: own for name, own in features.items() if name not in by_row}
