"""Importing a library without the optional parts that it would load, and that a job never uses."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from typing import Any


def import_without(library: str, optional: Iterable[str]) -> None:
    """Imports a library as if these modules were not installed. Anyone can still import them afterwards."""
    hidden: dict[str, Any] = {name: None for name in optional if name not in sys.modules}
    sys.modules.update(hidden)
    try:
        importlib.import_module(library)
    finally:
        for name in hidden:
            del sys.modules[name]
