"""How Examples hold the kept numbers. They have no float64, so it is a float32 or else decimal text."""

from __future__ import annotations

import functools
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
    decimal: tuple[str, ...] = ()
    rounded: tuple[str, ...] = ()  # as in Selection


def plan_kept_numbers(
    settings: Settings, source: Source, derived: Derived, saved_fit: SavedFit | None, computes: bool
) -> KeptNumbers:
    """Only the sample tells. Its computed columns need TensorFlow, and are left undecided unless it ``computes``."""
    kinds, fitted = derived.kinds, saved_fit.manifest.features if saved_fit and saved_fit.manifest else {}
    doubles = {name for name, given in settings.input.types.items() if given == "double"}
    doubles |= {
        f"{n}.{name}" for n, one in settings.lookups.items() for name in one.types if one.types[name] == "double"
    }
    tables, read = Tables(), functools.cache(lambda lookup: derived.lookups[lookup].read())

    def sampled(name: str) -> pa.Array:
        if name in derived.looked_up:
            return read(derived.looked_up[name][0])[derived.looked_up[name][1]].combine_chunks()
        if name not in derived.sql:
            return source.sample[name]
        start_tensorflow(os.cpu_count() or 1)  # computing starts TensorFlow, and then it is too late
        return derived.added([name], tables, source.sample)[name]

    decimal, rounded = [], []
    for name in (name for name in settings.keep if name in kinds and kinds[name].is_float64):
        if kinds[name].type == "timestamp" or name in doubles or (name in fitted and fitted[name].decimal):
            decimal.append(name)
        elif computes or name not in derived.sql:
            values = numbers_in(sampled(name))
            if lose_digits(values).any():
                decimal.append(name)
            elif are_written(values).all():
                rounded.append(name)
    return KeptNumbers(tuple(decimal), tuple(rounded))
