"""The columns that hold a feature in the output files."""

from __future__ import annotations

from collections.abc import Mapping

from tftflow.output.manifest import Feature
from tftflow.types import TYPE_OF_DTYPE, Column


def has_indices(feature: Feature) -> bool:
    """Whether it is a sparse feature whose values' places are stored. Other sparse features are plain lists."""
    is_list = feature.role == "keep" or feature.shape in ([], [None])
    return feature.tensor == "sparse" and (feature.indexed or not is_list)


def stored_columns(name: str, feature: Feature) -> list[Column]:
    """The values' column, then any that give their structure, named as TFT names them."""
    kind, shape = TYPE_OF_DTYPE[feature.dtype], feature.shape
    if feature.tensor == "dense" and None not in shape:
        return [Column(kind, tuple(shape), name=name, tensor="dense")]
    if feature.tensor != "ragged" and not has_indices(feature):
        return [Column(kind, (None,) if shape else (), name=name)]
    if feature.tensor == "sparse":
        values, structure = "sparse_values", [f"sparse_indices_{axis}" for axis in range(len(shape))]
    else:
        values = "ragged_values"
        structure = [f"row_lengths_{number + 1}" for number in range(shape[1:].count(None))]
    parts = {values: kind} | dict.fromkeys(structure, TYPE_OF_DTYPE["int64"])
    return [Column(held, (None,), name=f"{name}${part}") for part, held in parts.items()]


def all_stored_columns(features: Mapping[str, Feature]) -> list[Column]:
    return [column for name, feature in features.items() for column in stored_columns(name, feature)]
