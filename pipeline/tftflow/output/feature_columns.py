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
    """Returns the column of a feature's values, and then any that give their structure, named as TFT names them."""
    column_type = TYPE_OF_DTYPE[feature.dtype]
    is_float64 = feature.dtype == "float64"
    shape = feature.shape
    if feature.tensor == "dense" and None not in shape:
        return [Column(column_type, tuple(shape), name=name, tensor="dense", is_float64=is_float64)]
    if feature.tensor != "ragged" and not has_indices(feature):
        return [Column(column_type, (None,) if shape else (), name=name, is_float64=is_float64)]
    if feature.tensor == "sparse":
        values_name = f"{name}$sparse_values"
        structure_names = [f"{name}$sparse_indices_{axis}" for axis in range(len(shape))]
    else:
        values_name = f"{name}$ragged_values"
        structure_names = [f"{name}$row_lengths_{number + 1}" for number in range(shape[1:].count(None))]
    values = Column(column_type, (None,), name=values_name, is_float64=is_float64)
    structure = [Column(TYPE_OF_DTYPE["int64"], (None,), name=structure_name) for structure_name in structure_names]
    return [values, *structure]


def all_stored_columns(features: Mapping[str, Feature]) -> list[Column]:
    return [column for name, feature in features.items() for column in stored_columns(name, feature)]


def stored_schema(features: Mapping[str, Feature]) -> schema_pb2.Schema:
    """Returns what TFT's schema_from_feature_spec would. Importing TFT would cost a job 0.4 seconds."""
    schema = schema_pb2.Schema()
    for name, feature in sorted(features.items()):
        values, *structure = stored_columns(name, feature)
        if has_indices(feature):
            _add_sparse(schema, name, feature, values, structure)
        elif feature.tensor == "ragged":
            _add_ragged(schema, name, feature, values, structure)
        elif values.tensor == "dense":
            sizes = [{"size": size} for size in feature.shape]
            _add_column(schema, values, presence={"min_fraction": 1}, shape={"dim": sizes})
        else:
            _add_column(schema, values)
    return schema


def _add_sparse(schema: schema_pb2.Schema, name: str, feature: Feature, values: Column, indices: list[Column]) -> None:
    for column, size in zip(indices, feature.shape, strict=True):
        _add_column(schema, column, int_domain={"min": 0, "max": size - 1} if size else None)
    _add_column(schema, values)
    schema.sparse_feature.add(
        name=name,
        is_sorted=True,
        index_feature=[{"name": column.name} for column in indices],
        value_feature={"name": values.name},
    )


def _add_ragged(schema: schema_pb2.Schema, name: str, feature: Feature, values: Column, lengths: list[Column]) -> None:
    for column in (values, *lengths):
        _add_column(schema, column)
    ragged = schema.tensor_representation_group[""].tensor_representation[name].ragged_tensor
    ragged.feature_path.step.append(values.name)
    length_names = (column.name for column in lengths)
    for size in feature.shape[1:]:
        if size is None:
            ragged.partition.add(row_length=next(length_names))
        else:
            ragged.partition.add(uniform_row_length=size)


def _add_column(schema: schema_pb2.Schema, column: Column, **fields: Any) -> None:
    schema.feature.add(name=column.name, type=STORAGE[column.type].feature_type, **fields)
