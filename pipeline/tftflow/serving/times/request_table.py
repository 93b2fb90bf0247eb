"""Reads the rows of a request, or the events of one history, with or without fractions of a second in its times."""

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
from tftflow.input.python_rows import CallerRows, rows_from_python


@dataclass(frozen=True)
class RequestTable:
    """Says how one table of a request is read, and how its computed and looked-up columns are derived."""

    read_spec: ReadSpec
    derived: Derived
    fractional_times: frozenset[str] = frozenset()  # the times that are read with fractions, though the fit saw none

    def batch(self, rows: CallerRows, names: Collection[str], tables: Tables) -> pa.RecordBatch:
        """Returns these raw, computed or looked-up columns, and the raw ones behind them."""
        batch = rows_from_python(rows, self.read_spec, self.derived.raw_behind(names))
        return self.derived.added([name for name in self.derived.columns if name in names], tables, batch)

    def with_fractions(self, except_for: Collection[str] = ()) -> RequestTable:
        """Returns the same table, in which the times that refuse a fraction of a second take one where they can."""
        times = whole_second_times(self.read_spec) - set(except_for)
        # SQL treats an int and a time differently, so an int that it reads must stay one.
        behind_derived = self.derived.raw_behind(self.derived.columns)
        times -= {name for name in behind_derived if self.derived.raw[name].type == "int"}
        table = self._with_float64(times)
        # A lookup's table is made for the types that its keys had in the fit.
        keys = [key for lookup in self.derived.lookups.values() for key in lookup.on]
        retyped_keys = [key for key in keys if table.derived.kinds[key].dtype != self.derived.kinds[key].dtype]
        if retyped_keys:
            return self._with_float64(times - set(self.derived.raw_behind(retyped_keys)))
        return table

    def _with_float64(self, times: Collection[str]) -> RequestTable:
        """Returns the table with these columns as float64 timestamps, and its SQL planned again for those types."""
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
    """Returns the columns of single times in which a fraction of a second makes a bad row."""
    columns_by_tensor = tensor_columns(read_spec) if read_spec.schema else {}
    # A column from which a schema composes a tensor must keep its type.
    composed = {column for tensor, columns in columns_by_tensor.items() for column in columns if column != tensor}

    def refuses_fractions(column: Column) -> bool:
        if column.type == "int":
            return column.name in read_spec.epochs and read_spec.cell_format(column.name) == PLAIN
        return column.type == "timestamp" and column.exact and not column.is_float64

    return {column.name for column in read_spec.columns if column.is_scalar and refuses_fractions(column)} - composed
