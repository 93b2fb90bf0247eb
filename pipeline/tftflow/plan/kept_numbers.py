"""Decides how tf.Examples hold kept float64 columns. They have no such type, so it is float32 or decimal text."""

from __future__ import annotations

import os
from typing import NamedTuple

import pyarrow as pa

from tftflow.columns.inference.precision import are_written, lose_digits, numbers_in
from tftflow.config.settings import Settings
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps.tables import Tables
from tftflow.graph.tensors import start_tensorflow
from tftflow.input.source import Source
from tftflow.plan.saved_fit import SavedFit


class KeptNumbers(NamedTuple):
    decimal: tuple[str, ...] = ()  # written as text
    rounded: tuple[str, ...] = ()  # written as float32; a row is bad if that would lose digits


def plan_kept_numbers(
    settings: Settings, source: Source, derived: Derived, saved_fit: SavedFit | None, *, may_compute: bool
) -> KeptNumbers:
    """Decides by the sample, where neither the config nor an earlier fit has decided.

    The values of computed columns need TensorFlow, so those stay undecided unless ``may_compute``.
    """
    kinds = derived.kinds
    always_decimal = _declared_doubles(settings) | _decimal_in_fit(saved_fit)
    sample = _Sample(source, derived)
    decimal, rounded = [], []
    for name in settings.keep:
        if name not in kinds or not kinds[name].is_float64:
            continue
        if kinds[name].type == "timestamp" or name in always_decimal:
            decimal.append(name)
        elif may_compute or name not in derived.sql:
            values = numbers_in(sample.column(name))
            if lose_digits(values).any():
                decimal.append(name)
            elif are_written(values).all():
                rounded.append(name)
    return KeptNumbers(tuple(decimal), tuple(rounded))


def _declared_doubles(settings: Settings) -> set[str]:
    """Returns the columns of the input and of the lookups to which the config gives the type `double`."""
    doubles = {name for name, type_name in settings.input.types.items() if type_name == "double"}
    for lookup_name, lookup in settings.lookups.items():
        doubles |= {f"{lookup_name}.{name}" for name, type_name in lookup.types.items() if type_name == "double"}
    return doubles


def _decimal_in_fit(saved_fit: SavedFit | None) -> set[str]:
    if not (saved_fit and saved_fit.manifest):
        return set()
    return {name for name, feature in saved_fit.manifest.features.items() if feature.decimal}


class _Sample:
    """Gives values of raw, looked-up and computed columns, and reads each lookup's table at most once."""

    def __init__(self, source: Source, derived: Derived) -> None:
        self._rows = source.sample
        self._derived = derived
        self._tables = Tables()
        self._lookup_rows: dict[str, pa.Table] = {}

    def column(self, name: str) -> pa.Array:
        derived = self._derived
        if name in derived.looked_up:
            lookup, column = derived.looked_up[name]
            if lookup not in self._lookup_rows:
                self._lookup_rows[lookup] = derived.lookups[lookup].read()
            return self._lookup_rows[lookup][column].combine_chunks()
        if name not in derived.sql:
            return self._rows[name]
        start_tensorflow(os.cpu_count() or 1)  # Computing would start TensorFlow, and its threads are then fixed.
        return derived.added([name], self._tables, self._rows)[name]
