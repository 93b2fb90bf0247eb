"""Counts what a saved graph observes about rows, such as that their key is unseen."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tftflow.graph.observations import Observation
from tftflow.graph.saved_functions import SavedFunctions


def count_observations(saved: SavedFunctions, tensors: Mapping[str, Any]) -> Iterator[tuple[Observation, int]]:
    """Yields each observation that the graph makes about a batch, with the number of its rows."""
    for counter in saved.observation_counters:
        specs = counter.structured_input_signature[0][0]
        if specs.keys() <= tensors.keys():  # A label may be absent.
            for observation, rows in counter({name: tensors[name] for name in specs}).items():
                yield Observation(*json.loads(observation)), int(rows)
