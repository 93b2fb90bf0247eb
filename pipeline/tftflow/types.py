"""What a column is, before and after the transform, and how it is held in Arrow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from tftflow.config.settings import ColumnType

TensorKind = Literal["dense", "sparse", "ragged"]

VALUE_TYPES: dict[ColumnType, pa.DataType] = {
    "int": pa.int64(),
    "float": pa.float32(),
    "bool": pa.int64(),  # 0 or 1
    "timestamp": pa.int64(),  # UTC epoch seconds
    "string": pa.large_binary(),  # UTF-8 when it came from text
}


@dataclass(frozen=True)
class Column:
    """One column of a batch. A missing cell is null, never an empty list.

    ``shape`` is what a present cell holds: ``()`` one value, in a flat array; ``(n, ...)`` exactly that many, in one
    flat list; ``(None,)`` a list of any length; ``(None, None)`` a list of lists.
    ``tensor`` is how TensorFlow gets it. A dense column is never missing: a row that lacks it is a bad row.
    """

    name: str
    type: ColumnType
    shape: tuple[int | None, ...] = ()
    tensor: TensorKind = "sparse"
    reason: str = ""  # why it has that type and tensor kind, for the plan

    @property
    def is_scalar(self) -> bool:
        return self.shape == ()

    @property
    def is_variable(self) -> bool:
        return None in self.shape

    @property
    def arrow_type(self) -> pa.DataType:
        arrow_type = VALUE_TYPES[self.type]
        for _ in range(len(self.shape) if self.is_variable else min(len(self.shape), 1)):
            arrow_type = pa.large_list(arrow_type)
        return arrow_type
