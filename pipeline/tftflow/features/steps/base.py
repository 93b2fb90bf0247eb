"""What a step is. Validation, the plan, the docs, fitting, the graph and `inverse` all ask the step's class."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tftflow.columns.kinds import Kind, Layout
from tftflow.config.settings import ColumnType
from tftflow.features.steps.context import Context
from tftflow.features.summaries.vocabulary import VocabularyFile

STEPS: dict[str, type[Step]] = {}

NUMBERS: tuple[ColumnType, ...] = ("int", "float", "bool", "timestamp")
TOKENS: tuple[ColumnType, ...] = ("string", "int", "bool", "timestamp")
ANY: tuple[ColumnType, ...] = (*NUMBERS, "string")
DENSE: tuple[Layout, ...] = ("scalar", "vector")
FLAT: tuple[Layout, ...] = ("scalar", "vector", "list")

Role = Literal["key", "weights", "labels", "file", "code", "vocabulary", "shared", "asset"]


@dataclass(frozen=True)
class Names:
    """Marks a parameter that names something: columns (of these, serving needs the key), a file to read, a user's
    function, another feature's vocabulary, a summary that steps share, or an asset to write.
    """

    role: Role


Key = Annotated[str, Names("key")]
Weights = Annotated[str | None, Names("weights")]
AssetName = Annotated[str | None, Names("asset")]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63 - 1)]
Float32 = Annotated[float, Field(ge=-3.4e38, le=3.4e38)]
Constant = bool | int | float | str | None


class Gaps(enum.IntEnum):
    """What a column's gaps would be written as if its chain ended here. Of several, the highest is the one to mind."""

    NONE = 0  # It has none.
    OWN_ID = 1
    NAN = 2
    STAND_IN = 3
    ZERO = 4  # This passes them off as measurements.


class StepError(Exception):
    """A step does not suit its input or its own parameters. The message completes "<step> ..."."""


class Record(Protocol):
    """What the manifest holds of one step's fit, for its inverse."""

    def numbers(self, name: str) -> np.ndarray:
        """What the step recorded under that name, in a shape that fits the values."""

    def tokens(self, ids: np.ndarray) -> np.ndarray:
        """The lines of the step's vocabulary."""


class Step(BaseModel):
    """A step's fields are its parameters, and its docstring is its entry in the docs.

    `check` calls `result`. A job calls `summarize` on every batch, `fit` on the merged summary, and then `apply`: on
    batches for the steps after it, and once on placeholders to make the transform_fn.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    name: ClassVar[str]
    types: ClassVar[tuple[ColumnType, ...]] = ANY
    layouts: ClassVar[tuple[Layout, ...]] = ("scalar", "vector", "list", "nested list")
    bare: ClassVar[str] = ""  # the parameter in {step: value}, unless it is the first required one or the first
    combines: ClassVar[bool] = False  # takes all of the feature's columns at once, as a list
    suffixes: ClassVar[tuple[str, ...]] = ("",)  # of its outputs' names
    is_last: ClassVar[bool] = False  # no step may follow
    reads_key_only: ClassVar[bool] = False  # once it is fitted, so `apply` gets no input
    fills: ClassVar[bool] = False  # so that a row may lack a label that goes through it
    keeps_units: ClassVar[bool] = False  # the inverse passes over it
    keeps_ids: ClassVar[bool] = False  # ids and tokens come out as they went in
    reads_calendar_only: ClassVar[bool] = False  # so that later dates alone are no drift
    owns_vocabulary: ClassVar[bool] = False
    maps_tokens: ClassVar[bool] = False  # each text to another, so that a batch's distinct ones are enough
    reads_lists: ClassVar[bool] = False  # so that lists which happen to be of one length are no vector
    is_discontinuous: ClassVar[bool] = (
        False  # at some values, so it gets rough floats as float32, which hides their last bits
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    def result(self, x: Any) -> Kind:
        """What it makes of its input's Kind, or a StepError."""
        raise NotImplementedError

    def result_with(self, x: Any, named: Mapping[Role, Any]) -> Kind:
        """For a step whose result also depends on what it names: a column's Kind, or the user's code."""
        return self.result(x)

    @property
    def needs_pass(self) -> bool:
        return type(self).summarize is not Step.summarize

    @property
    def lists_classes(self) -> bool:
        """Whether, for a label, it must also know the tokens of the rows that are not fitted on."""
        return False

    def summarize(self, x: Any, context: Context) -> Any:
        """One batch's summary. A raw column arrives in NumPy or Arrow, as summaries want it; see Values.as_tensors."""
        raise NotImplementedError

    def fit(self, summary: Any, context: Context) -> Any:
        """The step's Fitted values. Without a pass there is no summary."""

    def apply(self, x: Any, fitted: Any, context: Context) -> Any:
        """The result's Values, in TensorFlow; a tuple of them if the step has several outputs."""
        raise NotImplementedError

    def stand_in(self, x: Any, fitted: Any, context: Context) -> Any:
        """What the result's gaps are written as; see Values.stand_in. It gets what `apply` does."""
        return None

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        """What becomes of the gaps of one of its columns, for `check`. It is not asked where the result has none."""
        return Gaps.ZERO

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        raise NotImplementedError

    def shape_after(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """For a step that the inverse undoes or passes over."""
        return shape

    @classmethod
    def has_inverse(cls) -> bool:
        return cls.inverse is not Step.inverse and "key" not in cls.roles()

    @classmethod
    def from_bare_value(cls, value: Any) -> dict[str, Any]:
        """The parameters that {step: value} stands for."""
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        return {next(iter([*required, *filter(None, [cls.bare]), *cls.model_fields]), str(value)): value}

    @classmethod
    def roles(cls) -> dict[Role, str]:
        """The parameters that name something."""
        fields = cls.model_fields.items()
        return {mark.role: name for name, field in fields for mark in field.metadata if isinstance(mark, Names)}

    def named(self, role: Role) -> Any:
        return getattr(self, self.roles().get(role, ""), None)

    @property
    def key_columns(self) -> tuple[str, ...]:
        key = self.named("key")
        return (key,) if isinstance(key, str) else tuple(key or ())

    @property
    def writes_asset(self) -> bool:
        return bool(self.owns_vocabulary or self.named("file") or self.named("asset"))

    def vocabulary_file(self, name: str) -> VocabularyFile | None:
        """Of a step that numbers tokens. ``name`` is that of its asset."""
        return None

    @property
    def observes_rows(self) -> bool:
        """Whether it may call Context.mark."""
        return False

    @property
    def has_folds(self) -> bool:
        """Whether the rows that it was fitted on get other values than they would in serving."""
        return False

    def to_entry(self) -> dict[str, Any]:
        """As the manifest has it."""
        return {"step": self.name, "params": dict(self)}

    @staticmethod
    def from_entry(entry: Mapping[str, Any]) -> Step:
        """An earlier release's parameters are taken as they are, even where today's rules would refuse them."""
        return STEPS[entry["step"]].model_construct(**entry.get("params", {}))

    def __str__(self) -> str:
        fields = type(self).model_fields
        given = [f"{name}={value}" for name, value in self if value != fields[name].default]
        return f"{self.name}({', '.join(given)})" if given else self.name


class Arithmetic(Step):
    """A step that computes numbers from numbers, and so computes its stand-ins from those of its input."""

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN if gaps == Gaps.STAND_IN else Gaps.ZERO


class NoneIsZero(Step):
    """A step that counts or weighs tokens. A missing token is like an unseen one, for which 0 is the true answer."""

    def stand_in(self, x: Any, fitted: Any, context: Context) -> Any:
        return np.zeros(())

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN


class Numbering(Step):
    """A step that gives ids, and gives a gap one too."""

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.OWN_ID


def floats(x: Kind, complete: bool = True) -> Kind:
    """``complete`` unless the step can make a value missing."""
    return Kind("float", x.shape, complete=x.complete and complete)


def check_elementwise(x: Kind, elementwise: bool) -> None:
    if elementwise and x.is_variable:
        raise StepError(f"cannot be elementwise on a {x.layout}. Remove `elementwise`, or `pad` the list first")
