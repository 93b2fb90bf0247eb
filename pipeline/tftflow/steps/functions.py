"""One function for each entry of the step table: ``step(x, context, **params) -> Values``."""

from collections.abc import Callable
from typing import Any

from tftflow.steps import buckets, categories, combining, missing, numbers, other, scaling, text
from tftflow.steps.table import STEPS

_MODULES = {
    "Missing": missing,
    "Numbers": numbers,
    "Scaling": scaling,
    "Buckets": buckets,
    "Categories": categories,
    "Text": text,
    "Several columns": combining,
    "Other": other,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(_MODULES[step.group], name) for name, step in STEPS.items()}
