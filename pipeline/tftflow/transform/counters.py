"""Counting the rows that a saved graph's steps mark, such as those with an unseen key."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.columns.kinds import Kind
from tftflow.graph.observations import Observation
from tftflow.graph.values import Values
from tftflow.transform.schemas import GraphInfo


def count_observations(module: Any, fit: GraphInfo, tensors: Mapping[str, Any]) -> Iterator[tuple[Observation, int]]:
    """``module`` is a saved graph."""
    if fit.has_steps and not hasattr(module, "mark_counters"):
        yield from _unseen_keys(fit, tensors)
    for counter in getattr(module, "mark_counters", ()):
        names = counter.structured_input_signature[0][0]
        if names.keys() <= tensors.keys():  # a label may be absent
            for observation, rows in counter({name: tensors[name] for name in names}).items():
                yield Observation(*json.loads(observation)), int(rows)


def _unseen_keys(fit: GraphInfo, tensors: Mapping[str, Any]) -> Iterator[tuple[Observation, int]]:
    """A graph from 0.1.0 counts nothing, but its manifest lists up to 1,000 keys."""
    for name, feature in fit.features.items():
        for step, record in zip(feature.steps, fit.fitted[name], strict=True):
            if keys := next(iter(record.get("columns", {}).values()), record).get("keys"):
                key = step["params"]["key"]
                text = Values.from_tensor(tensors[key], Kind("int")).as_text().values
                tokens, _, counts = map(np.asarray, tf.unique_with_counts(text))
                known = np.isin([token.decode(errors="backslashreplace") for token in tokens], keys)
                yield Observation("unseen_key", repr(name), key), int(counts[~known].sum())
