"""Gives sampled rows their computed and looked-up columns, for what is decided before a job starts."""

from __future__ import annotations

import os
from collections.abc import Iterable

import pyarrow as pa

from tftflow.errors import TftflowError
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps.tables import Tables
from tftflow.graph.tensors import start_tensorflow, tf
from tftflow.graph.values import Values

_MAX_LOOKUP_ROWS = 1_000_000  # A larger table takes too much time and memory for the machine that starts a job.


def with_columns(rows: pa.RecordBatch, names: Iterable[str], derived: Derived, tables: Tables) -> pa.RecordBatch | None:
    """Returns the rows with these columns too, or None if only the job can compute them. Raw ones cost nothing."""
    absent = [name for name in dict.fromkeys(names) if name not in rows.schema.names]
    if not absent:
        return rows
    needed = derived.lineage.columns_behind(absent)
    lookups = [derived.lookups[derived.looked_up[name][0]] for name in needed if name in derived.looked_up]
    if any(lookup.rows > _MAX_LOOKUP_ROWS for lookup in lookups):
        return None
    start_tensorflow(os.cpu_count() or 1)  # Once TensorFlow has computed anything, its threads cannot be set.
    try:
        return derived.added(absent, tables, rows)
    except (tf.errors.OpError, TftflowError):  # The job names the row that fails.
        return None


def has_gaps(rows: pa.RecordBatch, name: str, derived: Derived) -> bool:
    """Tells whether the steps would find a value of the column missing. An empty list has none to miss."""
    return len(rows) > 0 and not Values.from_arrow(rows[name], derived.kinds[name]).present.all()
