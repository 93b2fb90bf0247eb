"""Finds the rows whose labels a saved graph would give wrong."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tftflow.columns.parsed import Fault, shown
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.tfxio import tensor_columns
from tftflow.graph.batches import to_tensors
from tftflow.graph.observations import Observation


def label_observations(
    transform_fn: Any, read_spec: ReadSpec, batch: pa.RecordBatch
) -> Iterator[tuple[Observation, np.ndarray]]:
    """Yields each observation of the graph's label checks, with the numbers of its rows in the batch."""
    for check in transform_fn.saved.label_checks:
        specs = check.structured_input_signature[0][0]
        made_of = tensor_columns(read_spec) if read_spec.schema else {}
        columns = {column for name in specs for column in made_of.get(name, [name])}
        if check.structured_outputs and columns <= set(batch.schema.names):  # A label may be absent.
            for observation, mask in check(to_tensors(batch, read_spec, specs)).items():
                yield Observation(*json.loads(observation)), np.flatnonzero(mask)


def label_faults(transform_fn: Any, read_spec: ReadSpec, batch: pa.RecordBatch) -> list[Fault]:
    """Returns a fault for each row whose label fails a check, which makes it a bad row."""

    def fault(observation: Observation, row: int) -> Fault:
        column = observation.table
        cell = f" ({shown(batch[column][row].as_py())})" if column in batch.schema.names else ""
        return Fault(row, column, f"{observation.reason}{cell}")

    return [
        fault(observation, row)
        for observation, rows in label_observations(transform_fn, read_spec, batch)
        for row in rows.tolist()
    ]
