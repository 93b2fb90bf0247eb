"""How the rows of a request, or the events of one history, are read."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import PLAIN, ReadSpec
from tftflow.columns.tfxio import tensor_columns
from tftflow.config.settings import Settings
from tftflow.features.recipe.derived import Derived, plan_derived
from tftflow.features.steps.tables import Tables
from tftflow.input.python_rows import Given, rows_from_python


@dataclass(frozen=True)
class RequestTable:
    read_spec: ReadSpec
    derived: Derived
    widened: frozenset[str] = frozenset()  # the times that are read with fractions, though the fit saw none

    def batch(self, given: Given, names: Collection[str], tables: Tables) -> pa.RecordBatch:
        """These raw, computed or looked-up columns, and the raw ones behind them."""
        batch = rows_from_python(given, self.read_spec, self.derived.raw_behind(names))
        return self.derived.added([name for name in self.derived.columns if name in names], tables, batch)

    def with_fractions(self, but: Collection[str] = ()) -> RequestTable:
        """The same table, in which the times that refuse a fraction of a second take one."""
        times = whole_second_times(self.read_spec) - set(but)
        # SQL treats an int and a time differently, so an int that it reads must stay one.
        behind_derived = self.derived.raw_behind(self.derived.columns)
        times -= {name for name in behind_derived if self.derived.raw[name].type == "int"}
        table = self._widen(times)
        # A lookup's table is made for the types that its keys had in the fit.
        keys = [key for lookup in self.derived.lookups.values() for key in lookup.on]
        changed = [key for key in keys if table.derived.kinds[key].dtype != self.derived.kinds[key].dtype]
        return self._widen(times - set(self.derived.raw_behind(changed))) if changed else table

    def _widen(self, times: Collection[str]) -> RequestTable:
        if not times:
            return self
        columns = tuple(
            replace(column, type="timestamp", is_float64=True, exact=True) if column.name in times else column
            for column in self.read_spec.columns
        )
        epochs = tuple(name for name in self.read_spec.epochs if name not in times)
        read_spec = replace(self.read_spec, columns=columns, epochs=epochs)
        derived = plan_derived(Settings(columns=self.derived.sql), self.derived.lookups, read_spec)
        return RequestTable(read_spec, derived, frozenset(times))


def whole_second_times(read_spec: ReadSpec) -> set[str]:
    """The columns of single times in which a fraction of a second makes a bad row."""
    made_of = tensor_columns(read_spec) if read_spec.schema else {}
    composed = {column for tensor, columns in made_of.items() for column in columns if column != tensor}

    def refuses_fractions(column: Column) -> bool:
        if column.type == "int":
            return column.name in read_spec.epochs and read_spec.cell_format(column.name) == PLAIN
        return column.type == "timestamp" and column.exact and not column.is_float64

    return {column.name for column in read_spec.columns if column.is_scalar and refuses_fractions(column)} - composed
