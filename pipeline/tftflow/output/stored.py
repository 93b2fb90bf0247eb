"""The columns that hold a feature in the output files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from tftflow.output.manifest import Feature

_VALUE_TYPES = {"int64": pa.int64(), "float32": pa.float32(), "string": pa.large_binary()}


@dataclass(frozen=True)
class StoredColumn:
    name: str
    dtype: str
    is_list: bool
    shape: tuple[int, ...] | None = None  # when every row holds exactly this

    @property
    def value_type(self) -> pa.DataType:
        return _VALUE_TYPES[self.dtype]

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.large_list(self.value_type) if self.is_list else self.value_type


def has_indices(feature: Feature) -> bool:
    """Whether it is a sparse feature whose values' places are stored. Other sparse features are plain lists."""
    return feature.tensor == "sparse" and feature.role != "keep" and feature.shape not in ([], [None])


def stored_columns(name: str, feature: Feature) -> list[StoredColumn]:
    """The values' column, then any that give their structure, named as TFT names them."""
    shape = feature.shape
    if feature.tensor == "dense" and None not in shape:
        return [StoredColumn(name, feature.dtype, bool(shape), tuple(size or 0 for size in shape))]
    if feature.tensor != "ragged" and not has_indices(feature):
        return [StoredColumn(name, feature.dtype, bool(shape))]
    if feature.tensor == "sparse":
        values, structure = "sparse_values", [f"sparse_indices_{axis}" for axis in range(len(shape))]
    else:
        values = "ragged_values"
        structure = [f"row_lengths_{number + 1}" for number in range(shape[1:].count(None))]
    return [
        StoredColumn(f"{name}${values}", feature.dtype, True),
        *(StoredColumn(f"{name}${part}", "int64", True) for part in structure),
    ]


def all_stored_columns(features: Mapping[str, Feature]) -> list[StoredColumn]:
    return [column for name, feature in features.items() for column in stored_columns(name, feature)]
