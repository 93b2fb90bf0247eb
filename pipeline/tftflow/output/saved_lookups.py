"""Stores a run's lookup tables as Parquet beside the graph, and opens them again.

The graph has its own copy. This one serves the filter, the splits and the kept columns of a later run.
"""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow.parquet as pq

from tftflow.columns.read_spec import InputFile
from tftflow.config.names import safe_names
from tftflow.config.settings import Settings
from tftflow.features.recipe.derived import Derived, plan_derived
from tftflow.features.recipe.lookups import Lookup
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.layout import LOOKUPS
from tftflow.output.manifest import LookupTable, Manifest
from tftflow.system import storage


def store_lookups(folder: str, lookups: Mapping[str, Lookup], matched: Mapping[str, float]) -> dict[str, LookupTable]:
    """Writes the tables, and returns the manifest's entries. ``matched`` is the share of rows that found a key."""
    entries = {}
    for name, safe_name in safe_names(lookups).items():
        lookup = lookups[name]
        file = f"{LOOKUPS}/{safe_name}.parquet"
        came_with_graph = lookup.is_fitted and lookup.files[0].path.endswith(f"/{file}")
        if not came_with_graph:
            with storage.open_write(storage.join(folder, file)) as stored:
                pq.write_table(lookup.read(), stored, compression="zstd")
        entries[name] = LookupTable(
            rows=lookup.rows,
            matched=matched[name],
            on=lookup.on,
            columns=[*lookup.columns],
            file=file,
            reading=lookup.read_spec.to_json(),
        )
    return entries


def fitted_lookups(folder: str, manifest: Manifest) -> dict[str, Lookup]:
    """Returns the lookups of the fit in this folder, which read its stored tables."""

    def lookup(name: str, table: LookupTable) -> Lookup:
        files = (InputFile(*storage.stat(storage.join(folder, table.file))),)
        read_spec = stored_read_spec(table.reading)
        return Lookup(name, table.on, (*table.columns,), read_spec, files, table.rows, is_fitted=True)

    return {name: lookup(name, table) for name, table in manifest.lookups.items()}


def fitted_columns(folder: str, manifest: Manifest) -> Derived:
    """Returns the computed and looked-up columns of the fit in this folder."""
    raw = stored_read_spec(manifest.reading)
    return plan_derived(Settings(columns=manifest.computed), fitted_lookups(folder, manifest), raw)
