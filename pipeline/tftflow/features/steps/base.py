"""What a step is. Validation, the plan, the docs, fitting, the graph and `inverse` all ask the step's class."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tftflow.columns.kinds import Kind, Layout
from tftflow.config.settings import ColumnType
from tftflow.features.steps.context import Context
from tftflow.features.summaries.vocabulary import VocabularyFile
from tftflow.graph.tensors import tf
from tftflow.graph.values import Values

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


KindT = TypeVar("KindT")  # what `check` knows of a step's input
InputT = TypeVar("InputT")  # a batch of that input
SummaryT = TypeVar("SummaryT")  # None for a step that needs no pass over the data
FittedT = TypeVar("FittedT")  # None for a step that fits nothing

# What a missing value is written as: an array that all rows share, a tensor with a value for each row, or None for 0.
StandIn: TypeAlias = "np.ndarray | tf.Tensor | None"


class Step(BaseModel, Generic[KindT, InputT, SummaryT, FittedT]):
    """One operation in a feature's chain. Each step derives from ColumnStep or from CombiningStep.

    A step's fields are its parameters, and its docstring is its entry in the docs. `tftflow check` calls `result`.
    A job calls `summarize` on every batch and `fit` on the merged summary. Then it calls `apply`: on batches, for the
    steps that follow, and once on placeholders, to make the transform_fn.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    name: ClassVar[str]  # in a config
    types: ClassVar[tuple[ColumnType, ...]] = ANY  # of the columns that it takes
    layouts: ClassVar[tuple[Layout, ...]] = ("scalar", "vector", "list", "nested list")
    bare: ClassVar[str] = ""  # the parameter in {step: value}, unless it is the first required one or the first
    suffixes: ClassVar[tuple[str, ...]] = ("",)  # of its outputs' names

    if not TYPE_CHECKING:

        def __class_getitem__(cls, arguments: object) -> type[Step]:
            """Leaves the type arguments to mypy. Pydantic would build a class for each set of them, which is slow."""
            return cls

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    def result(self, x: KindT) -> Kind:
        """Returns the Kind of the step's result, or raises a StepError if the step does not suit this input."""
        raise NotImplementedError

    def result_with(self, x: KindT, named: Mapping[Role, Any]) -> Kind:
        """Is `result` for a step that must also see what its parameters name: a column's Kind, or the user's code."""
        return self.result(x)

    def narrows(self, x: Kind) -> bool:
        """Returns whether this column must be rounded to its stored type, float32 or int64, before the step gets it.

        A step that takes no floats gets a time as whole seconds. A step that is discontinuous, such as `bucketize`,
        asks for approximate floats as float32, so that their last bits cannot change its result.
        """
        return x.is_float64 and "float" not in self.types

    @property
    def needs_pass(self) -> bool:
        """Whether the step must see the data before it can be applied."""
        return type(self).summarize is not Step.summarize

    @property
    def lists_classes(self) -> bool:
        """Whether, for a label, it must also know the tokens of the rows that are not fitted on."""
        return False

    def summarize(self, x: InputT, context: Context) -> SummaryT:
        """Returns one batch's summary. A raw column arrives in NumPy or Arrow; `Values.as_tensors` converts it."""
        raise NotImplementedError

    def fit(self, summary: SummaryT, context: Context) -> FittedT:
        """Returns what `apply` needs to know of the data. A step that needs no pass gets None for a summary."""
        return cast(FittedT, None)

    def apply(self, x: InputT, fitted: FittedT, context: Context) -> Values:
        """Computes the step's result in TensorFlow."""
        raise NotImplementedError

    def outputs(self, x: InputT, fitted: FittedT, context: Context) -> list[Values]:
        """Computes one result for each of `suffixes`. A step with several has this method in place of `apply`."""
        return [self.apply(x, fitted, context)]

    def stand_in(self, x: InputT, fitted: FittedT, context: Context) -> StandIn:
        """Returns what the result's gaps are written as; see `Values.stand_in`."""
        return None

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        """Tells `check` what becomes of the gaps of one input column. It is not asked where the result has none."""
        return Gaps.ZERO

    def inverse(self, values: np.ndarray, record: Record) -> np.ndarray:
        """Returns the inputs that gave these results."""
        raise NotImplementedError

    def shape_after(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Returns the shape of a row after the step. It is asked only of steps that the inverse undoes or skips."""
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
        return bool(self.named("file") or self.named("asset"))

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


class ColumnStep(Step[Kind, Values, SummaryT, FittedT]):
    """A step that takes one column. In a feature with several columns, it is fitted and applied to each apart."""


class CombiningStep(Step[Sequence[Kind], Sequence[Values], SummaryT, FittedT]):
    """A step that takes all of a feature's columns at once, and gives one."""


class TokenStep(ColumnStep[None, None]):
    """A step that maps each text to another, so that it is enough to apply it to a batch's distinct texts."""

    types = ("string",)


class ListStep(ColumnStep[SummaryT, FittedT]):
    """A step that takes a row's values together, as a list.

    So its column is read as lists even where they all happen to have one length, which would otherwise be a vector.
    """


class KeepsUnits:
    """A mixin for a step whose result is in the units of its input, such as `fill` or `clip`. The inverse skips it."""


class RearrangingStep(KeepsUnits, ListStep[None, None]):
    """A step that moves, drops or pads the values of a list and changes none, so that ids keep their meaning."""


class Arithmetic(Step):
    """A step that computes numbers from numbers, and so computes its stand-ins from those of its input."""

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN if gaps == Gaps.STAND_IN else Gaps.ZERO


class NoneIsZero(ColumnStep):
    """A step that counts or weighs tokens. A missing token is like an unseen one, for which 0 is the true answer."""

    def stand_in(self, x: Any, fitted: Any, context: Context) -> Any:
        return np.zeros(())

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.STAND_IN


class Numbering(ColumnStep):
    """A step that gives ids, and gives a gap one too."""

    def gaps_after(self, x: Kind, gaps: Gaps) -> Gaps:
        return Gaps.OWN_ID


def floats(x: Kind, complete: bool = True) -> Kind:
    """``complete`` unless the step can make a value missing."""
    return Kind("float", x.shape, complete=x.complete and complete)


def check_elementwise(x: Kind, elementwise: bool) -> None:
    if elementwise and x.is_variable:
        raise StepError(f"cannot be elementwise on a {x.layout}. Remove `elementwise`, or `pad` the list first")
