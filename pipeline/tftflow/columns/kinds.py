"""Defines the type of a column, or of what flows between two steps, and how Arrow, TensorFlow and a schema hold it."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple, cast

import pyarrow as pa

from tftflow.config.settings import ColumnType, GivenType

HIDDEN = "\0"  # starts the name of a column that a job adds to its batches for its own use
WINDOW = HIDDEN + "window "  # starts the name of the column that holds a window's results
ORDER_COLUMN = HIDDEN + "order"  # a random number by which a shuffled split is sorted

MISSING_INT = -(2**63)  # the sentinel for a missing int in a tensor, as NaN is for a float and "" for text

Dtype = Literal["int64", "float32", "float64", "string"]
TimeUnit = Literal["s", "ms", "us", "ns"]
TimeType = Literal["DATE", "DATETIME", "TIMESTAMP"]
Layout = Literal["scalar", "vector", "list", "nested list"]
TensorKind = Literal["dense", "sparse", "ragged"]


class Storage(NamedTuple):
    """Names what holds the values of one column type in TensorFlow, in Arrow and in a schema."""

    dtype: Dtype
    arrow: pa.DataType
    feature_type: str  # in a TFMD schema


STORAGE: dict[ColumnType, Storage] = {
    "int": Storage("int64", pa.int64(), "INT"),
    "float": Storage("float32", pa.float32(), "FLOAT"),
    "string": Storage("string", pa.large_binary(), "BYTES"),  # UTF-8 when it came from text
}
TYPE_OF_DTYPE = {storage.dtype: kind for kind, storage in STORAGE.items()}
TYPE_OF_DTYPE["float64"] = "float"
STORAGE["bool"] = STORAGE["timestamp"] = STORAGE["int"]  # 0 or 1, and UTC epoch seconds


def type_named(type_name: GivenType) -> tuple[ColumnType, TimeUnit]:
    """Returns the column type and the time unit that an entry of input.types means, apart from its precision."""
    column_type, _, unit = type_name.replace("double", "float").partition("_")
    return cast(ColumnType, column_type), cast(TimeUnit, unit or "s")


@dataclass(frozen=True)
class Kind:
    """Describes the type and the shape of some values.

    ``shape`` says what a cell holds when it is not missing:

    - ``()`` is one value, and the column is a flat array.
    - ``(n, ...)`` is exactly that many values, in one flat list. A size of -1 is one that the fit will tell.
    - ``(None,)`` is a list of any length, and ``(None, None)`` is a list of lists.
    """

    type: ColumnType
    shape: tuple[int | None, ...] = ()
    _: KW_ONLY
    ids: bool = False  # whole numbers with a known cardinality
    least_ids: int = 0  # what is certain of that cardinality before the fit
    complete: bool = False  # no value can be missing
    is_float64: bool = False  # a float, or a time with its fractions, that is held as float64
    is_approximate: bool = False  # floats whose last bits depend on the processor and the batch, as a logarithm's do
    time_type: TimeType = field(default="TIMESTAMP", compare=False)  # what SQL takes a time for

    @property
    def is_scalar(self) -> bool:
        return self.shape == ()

    @property
    def is_variable(self) -> bool:
        return None in self.shape

    @property
    def size(self) -> int:
        """Returns the number of values in a cell, or 0 if that varies."""
        return math.prod(size or 0 for size in self.shape)

    @property
    def layout(self) -> Layout:
        if self.is_variable:
            return "list" if len(self.shape) == 1 else "nested list"
        return "vector" if self.shape else "scalar"

    @property
    def dtype(self) -> Dtype:
        return "float64" if self.is_float64 else STORAGE[self.type].dtype

    @property
    def value_type(self) -> pa.DataType:
        """Returns the Arrow type of a single value."""
        return pa.float64() if self.is_float64 else STORAGE[self.type].arrow

    @property
    def arrow_type(self) -> pa.DataType:
        """Returns the type of the whole column in a batch. A fixed shape is one flat list, whatever its rank."""
        if self.is_scalar:
            return self.value_type
        if not self.is_variable:
            return pa.large_list(self.value_type)
        arrow_type = self.value_type
        for _ in self.shape:
            arrow_type = pa.large_list(arrow_type)
        return arrow_type

    @property
    def type_name(self) -> str:
        """Returns the type as messages and the plan call it."""
        return "id" if self.ids and self.type == "int" else self.type

    def __str__(self) -> str:
        name = self.type_name
        if self.layout == "vector":
            return f"{name}[{', '.join('n' if size == -1 else str(size) for size in self.shape)}]"
        return name if self.is_scalar else f"{self.layout} of {name}"


@dataclass(frozen=True, kw_only=True)
class Column(Kind):
    """Describes one column of a batch. A missing cell is null, never an empty list.

    The graph takes a float64 column as it is only if it is ``exact`` too, and otherwise as float32 or whole seconds.
    """

    name: str
    tensor: TensorKind = "sparse"  # how TensorFlow gets it. A row that lacks a dense column is a bad row
    reason: str = field(default="", compare=False)  # why it has that type and tensor kind, for the plan
    exact: bool = False  # nothing may be lost on the way to the graph. In whole seconds, a fraction is a bad cell
    unit: TimeUnit = "s"  # what a number in a column of times counts

    @property
    def is_double(self) -> bool:
        """Tells whether the graph takes the column with all the digits of a float64."""
        return self.is_float64 and self.exact

    @property
    def type_name(self) -> str:
        if self.type == "float" and self.is_double:
            return "double"
        return self.type if self.unit == "s" else f"{self.type}_{self.unit}"

    @property
    def kind(self) -> Kind:
        """Returns the type and the shape alone, as a step gets them."""
        return Kind(
            self.type,
            self.shape,
            is_float64=self.is_float64,
            is_approximate=self.is_approximate,
            time_type=self.time_type,
        )
