"""Which inputs of a config's graph need only a batch's distinct tokens, and not all of its rows."""

from __future__ import annotations

from typing import Any

from tftflow.features.steps.python import Python
from tftflow.graph.transform_fn import gap_counter_of
from tftflow.transform.schemas import GraphInfo


def per_token_inputs(transform_fn: Any, fit: GraphInfo) -> dict[str, list[str]]:
    """Each input that meets no other in the graph, and the features that are made of it alone.

    A step gives equal values for equal rows. A user's code need not, as it may draw random numbers.
    """
    module: Any = getattr(transform_fn, "module", None)
    if not fit.has_steps or not hasattr(module, "mark_counters"):  # a graph from 0.1.0 has its rows counted outside
        return {}
    by_row: set[str] = set()
    for function in (*module.mark_counters, *([module.out_of_fold] if hasattr(module, "out_of_fold") else [])):
        by_row.update(function.structured_input_signature[0][0])
    if gap_counter := gap_counter_of(module):
        by_row.update(gap_counter.input_specs)
    by_row.update(name for sources in transform_fn.sources.values() if len(sources) > 1 for name in sources)
    features: dict[str, list[str]] = {}
    for name, feature in fit.features.items():
        sources = transform_fn.sources[name]
        if any(step["step"] == Python.name for step in feature.steps):
            by_row.update(sources)
        for source in sources:
            features.setdefault(source, []).append(name)
    return {name: own for name, own in features.items() if name not in by_row}
