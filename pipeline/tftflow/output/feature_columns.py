"""The columns that hold a feature in the output files, and their schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns.kinds import STORAGE, TYPE_OF_DTYPE, Column
from tftflow.output.manifest import Feature


def has_indices(feature: Feature) -> bool:
    """Whether it is a sparse feature whose values' places are stored. Other sparse features are plain lists."""
    is_list = feature.role == "keep" or feature.shape in ([], [None])
    return feature.tensor == "sparse" and (feature.indexed or not is_list)


def stored_columns(name: str, feature: Feature) -> list[Column]:
    """The values' column, then any that give their structure, named as TFT names them."""
    kind, shape, is_float64 = TYPE_OF_DTYPE[feature.dtype], feature.shape, feature.dtype == "float64"
    if feature.tensor == "dense" and None not in shape:
        return [Column(kind, tuple(shape), name=name, tensor="dense", is_float64=is_float64)]
    if feature.tensor != "ragged" and not has_indices(feature):
        return [Column(kind, (None,) if shape else (), name=name, is_float64=is_float64)]
    if feature.tensor == "sparse":
        values, structure = "sparse_values", [f"sparse_indices_{axis}" for axis in range(len(shape))]
    else:
        values = "ragged_values"
        structure = [f"row_lengths_{number + 1}" for number in range(shape[1:].count(None))]
    parts = {values: kind} | dict.fromkeys(structure, TYPE_OF_DTYPE["int64"])
    return [
        Column(held, (None,), name=f"{name}${part}", is_float64=is_float64 and part == values)
        for part, held in parts.items()
    ]


def all_stored_columns(features: Mapping[str, Feature]) -> list[Column]:
    return [column for name, feature in features.items() for column in stored_columns(name, feature)]


def stored_schema(features: Mapping[str, Feature]) -> schema_pb2.Schema:
    """What TFT's schema_from_feature_spec gives for these features. Importing TFT would cost a job 0.4 seconds."""
    schema = schema_pb2.Schema()
    for name, feature in sorted(features.items()):
        values, *structure = stored_columns(name, feature)
        if has_indices(feature):
            for column, size in zip(structure, feature.shape, strict=True):
                _add(schema, column, int_domain={"min": 0, "max": size - 1} if size else None)
            _add(schema, values)
            indices = [{"name": column.name} for column in structure]
            schema.sparse_feature.add(
                name=name, is_sorted=True, index_feature=indices, value_feature={"name": values.name}
            )
        elif feature.tensor == "ragged":
            for column in (values, *structure):
                _add(schema, column)
            ragged = schema.tensor_representation_group[""].tensor_representation[name].ragged_tensor
            ragged.feature_path.step.append(values.name)
            lengths = (column.name for column in structure)
            for size in feature.shape[1:]:
                ragged.partition.add(row_length=next(lengths) if size is None else None, uniform_row_length=size)
        elif values.tensor == "dense":
            sizes = [{"size": size} for size in feature.shape]
            _add(schema, values, presence={"min_fraction": 1}, shape={"dim": sizes})
        else:
            _add(schema, values)
    return schema


def _add(schema: schema_pb2.Schema, column: Column, **fields: Any) -> None:
    schema.feature.add(name=column.name, type=STORAGE[column.type].feature_type, **fields)
