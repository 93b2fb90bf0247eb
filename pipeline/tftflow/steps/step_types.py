"""What an entry of the step table is made of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter

from tftflow.config.settings import ColumnType

Layout = Literal["scalar", "vector", "list", "nested list"]
Params = Mapping[str, Any]

REQUIRED: Any = object()


class StepError(Exception):
    """A step does not suit its input or its own parameters. The message completes "<step> ..."."""


@dataclass(frozen=True)
class Kind:
    """What flows between two steps."""

    type: ColumnType
    shape: tuple[int | None, ...] = ()  # as in data.columns.Column; -1 is a size that only the fit will tell
    ids: bool = False  # whole numbers with a known cardinality
    least_ids: int = 0  # what is certain of that cardinality before the fit
    complete: bool = False  # no value can be missing

    @property
    def layout(self) -> Layout:
        if None in self.shape:
            return "list" if len(self.shape) == 1 else "nested list"
        return "vector" if self.shape else "scalar"

    def __str__(self) -> str:
        name = "id" if self.ids and self.type == "int" else self.type
        if self.layout == "vector":
            return f"{name}[{', '.join('n' if size == -1 else str(size) for size in self.shape)}]"
        return name if self.layout == "scalar" else f"{self.layout} of {name}"


@dataclass(frozen=True)
class Param:
    name: str
    annotation: Any
    default: Any = REQUIRED
    names: Literal["column", "file"] | None = None  # what the value refers to

    @functools.cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False))


@dataclass(frozen=True)
class StepType:
    name: str
    group: str
    help: str
    types: tuple[ColumnType, ...]
    result: Callable[[Sequence[Kind], Params], Kind]  # raises Unfit
    params: tuple[Param, ...] = ()  # a bare value, as in {bucketize: 4}, is the first of them
    layouts: tuple[Layout, ...] = ("scalar", "vector", "list", "nested list")
    fits: Callable[[Params], bool] = lambda params: False  # whether it needs a pass over the data
    complete: Callable[[Sequence[Kind], Params], bool] = lambda kinds, params: all(kind.complete for kind in kinds)
    combines: bool = False  # takes all of the feature's columns at once
    marks: bool = False  # calls Context.mark
    suffixes: tuple[str, ...] = ("",)  # of its outputs' names; a step with several must come last
