"""Reads a user's TFMD schema as columns, and writes a schema for inferred columns.

tfx-bsl has the rules that turn a schema into tensors, but importing them loads TensorFlow. They are restated in
`representations`, and a test compares the two.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any, TypeAlias

from google.protobuf import message, text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns.kinds import STORAGE, TYPE_OF_DTYPE, Column, TensorKind
from tftflow.columns.read_spec import ReadSpec
from tftflow.config.settings import ColumnType
from tftflow.errors import TftflowError, explained
from tftflow.system import storage

Representation: TypeAlias = schema_pb2.TensorRepresentation

SCHEMA_KEY = ("input", "schema")
SEQUENCE_FEATURE = "##SEQUENCE##"  # as TFX calls it

_MAX_BYTES = 256 << 20
_TYPES = {schema_pb2.FeatureType.Value(STORAGE[kind].feature_type): kind for kind in TYPE_OF_DTYPE.values()}
_UNUSED_STAGES = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED", "VALIDATION_DERIVED")


def read_schema(path: str) -> schema_pb2.Schema:
    """Reads a schema in text or binary form, or the schema.pbtxt in a folder."""
    with explained(path):
        inner = storage.join(path, "schema.pbtxt")
        content = storage.read_bytes(inner if storage.exists(inner) else path, _MAX_BYTES)
    schema = schema_pb2.Schema()
    try:
        if path.endswith(".pb"):
            schema.ParseFromString(content)
        else:
            # Schemas from older TFX releases have this field, which the public proto lacks.
            text_format.Parse(content.decode("utf-8-sig").replace("generate_legacy_feature_spec: false", ""), schema)
    except (text_format.ParseError, message.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TftflowError(f"{path} is not a TFMD schema: {str(error)[:300]}. Correct it.", SCHEMA_KEY) from None
    if not schema.feature:
        raise TftflowError(f"{path} has no features. Give a schema.pbtxt that lists them.", SCHEMA_KEY)
    return schema


def _refusal(problem: str) -> TftflowError:
    return TftflowError(f"In the schema, {problem}", SCHEMA_KEY)


def leaf_features(schema: schema_pb2.Schema) -> dict[tuple[str, ...], schema_pb2.Feature]:
    """Returns the features that hold values, by path. A struct holds none itself, but its children do."""
    leaves: dict[tuple[str, ...], schema_pb2.Feature] = {}
    for feature in schema.feature:
        if feature.type == schema_pb2.STRUCT:
            leaves |= {(feature.name, child.name): child for child in feature.struct_domain.feature}
        else:
            leaves[(feature.name,)] = feature
    return leaves


def column_names(schema: schema_pb2.Schema) -> dict[tuple[str, ...], str]:
    """Returns the name of each feature's column, by the feature's path.

    A feature list that shares its name with a context feature is called by its whole path.
    """
    paths = leaf_features(schema)
    return {path: ".".join(path) if path[-1:] in paths else path[-1] for path in paths}


def source_paths(representation: Representation) -> list[tuple[str, ...]]:
    """Returns the paths of the features that a tensor is made of. The feature with its values comes first."""
    kind = representation.WhichOneof("kind")
    if kind is None:
        return [()]
    if kind == "sparse_tensor":
        sparse = representation.sparse_tensor
        return [(name,) for name in (sparse.value_column_name, *sparse.index_column_names)]
    if kind == "ragged_tensor":
        ragged = representation.ragged_tensor
        path = tuple(ragged.feature_path.step)
        row_lengths = [(*path[:-1], partition.row_length) for partition in ragged.partition if partition.row_length]
        return [path, *row_lengths]
    return [(getattr(representation, kind).column_name,)]


def representations(schema: schema_pb2.Schema) -> dict[str, Representation]:
    """Returns the tensors that a schema describes, by name: those that it states, and one for each other feature."""
    group = schema.tensor_representation_group.get("")
    stated = dict(sorted(group.tensor_representation.items())) if group is not None else {}
    for sparse in schema.sparse_feature:
        if _is_used(sparse):
            stated.setdefault(sparse.name, _sparse_representation(sparse, schema))
    stated_paths = {path for representation in stated.values() for path in source_paths(representation)}
    unused = {feature.name for feature in schema.feature if not _is_used(feature)}
    implied = {
        ".".join(path): _implied_representation(path, feature, as_ragged=schema.represent_variable_length_as_ragged)
        for path, feature in leaf_features(schema).items()
        if path not in stated_paths and path[0] not in unused
    }
    return implied | stated


def _is_used(feature: Any) -> bool:
    return not feature.deprecated and schema_pb2.LifecycleStage.Name(feature.lifecycle_stage) not in _UNUSED_STAGES


def _implied_representation(path: tuple[str, ...], feature: schema_pb2.Feature, *, as_ragged: bool) -> Representation:
    """Returns the tensor that a feature becomes when the schema states none for it."""
    if len(path) == 1 and feature.HasField("shape"):
        if feature.presence.min_fraction != 1:
            raise _refusal(
                f"{feature.name!r} has a shape but may be absent. "
                "Add `presence { min_fraction: 1 }`, or remove the shape."
            )
        return Representation(dense_tensor={"column_name": feature.name, "shape": feature.shape})
    if len(path) > 1 or as_ragged:
        return Representation(ragged_tensor={"feature_path": {"step": path}})
    return Representation(varlen_sparse_tensor={"column_name": feature.name})


def _sparse_representation(sparse: schema_pb2.SparseFeature, schema: schema_pb2.Schema) -> Representation:
    domains = {feature.name: feature.int_domain for feature in schema.feature if feature.HasField("int_domain")}
    indices = [index.name for index in sparse.index_feature]
    for name in indices:
        if name in domains and not (domains[name].HasField("max") and domains[name].min == 0):
            raise _refusal(f"the index {name!r} of {sparse.name!r} needs an int_domain with min 0 and a max.")
    return Representation(
        sparse_tensor={
            "dense_shape": {"dim": [{"size": domains[name].max + 1 if name in domains else -1} for name in indices]},
            "index_column_names": indices,
            "value_column_name": sparse.value_feature.name,
            "already_sorted": sparse.is_sorted or None,
        }
    )


def schema_columns(schema: schema_pb2.Schema) -> list[Column]:
    """Returns the columns that the schema's tensors are made of, in the order of its features."""
    features = leaf_features(schema)
    names = column_names(schema)
    columns_by_path: dict[tuple[str, ...], Column] = {}
    for name, representation in representations(schema).items():
        for path in source_paths(representation):
            if path not in features:
                raise _refusal(f"{name!r} is made of {'.'.join(path)!r}, which is no feature. Add it.")
            if features[path].type not in _TYPES:
                raise _refusal(f"{path[-1]!r} needs a type: INT, FLOAT or BYTES.")
            column = _column(path, _TYPES[features[path].type], name, representation)
            columns_by_path.setdefault(path, replace(column, name=names[path]))
    columns = [columns_by_path[path] for path in features if path in columns_by_path]
    if len({column.name for column in columns}) < len(columns) or not columns:
        raise _refusal("two features share a name, or no feature is in use. Correct it.")
    return columns


def _column(path: tuple[str, ...], kind: ColumnType, tensor_name: str, representation: Representation) -> Column:
    """Returns the column for the feature at ``path``, which is a part of this tensor."""
    tensor: TensorKind
    shape: tuple[int | None, ...] = (None,) * len(path)
    if representation.HasField("dense_tensor"):
        tensor = "dense"
        why = "it has a shape"
        shape = tuple(dim.size for dim in representation.dense_tensor.shape.dim)
        if any(not size or size < 0 for size in shape):
            raise _refusal(f"the shape of {tensor_name!r} has a size below 1. Remove the shape, or give each size.")
    elif representation.HasField("varlen_sparse_tensor"):
        tensor = "sparse"
        why = "it has no shape"
    else:
        tensor = "ragged" if representation.HasField("ragged_tensor") else "sparse"
        why = f"it is in the {tensor} tensor {tensor_name!r}"
    return Column(kind, shape, name=path[-1], tensor=tensor, reason=f"from the schema; {tensor}: {why} there")


def raw_schema(read_spec: ReadSpec) -> schema_pb2.Schema:
    """Returns the schema of the raw data: the user's own, or else one that states the inferred columns."""
    if read_spec.schema is not None:
        return schema_pb2.Schema.FromString(read_spec.schema)
    schema = schema_pb2.Schema()
    nested = [column for column in read_spec.columns if len(column.shape) > 1 and column.is_variable]
    schema.feature.extend(_feature(column) for column in read_spec.columns if column not in nested)
    if nested:
        lists = schema.feature.add(name=SEQUENCE_FEATURE, type=schema_pb2.STRUCT)
        lists.struct_domain.feature.extend(map(_feature, nested))
    if any(column.tensor == "ragged" for column in read_spec.columns):
        stated = schema.tensor_representation_group[""].tensor_representation
        for column in read_spec.columns:
            path = (SEQUENCE_FEATURE, column.name) if column.shape == (None, None) else (column.name,)
            representation = _implied_representation(path, _feature(column), as_ragged=column.tensor == "ragged")
            stated[column.name].CopyFrom(representation)
    return schema


def with_decimal_text(schema: schema_pb2.Schema, columns: Collection[str]) -> schema_pb2.Schema:
    """Returns the schema of Examples in which these columns are decimal text, since an Example has no float64."""
    names = column_names(schema)
    changed = schema_pb2.Schema()
    changed.CopyFrom(schema)
    for path, feature in leaf_features(changed).items():
        if names[path] in columns:
            feature.type = schema_pb2.BYTES
            feature.ClearField("domain_info")
    group = changed.tensor_representation_group.get("")
    if group is None:
        return changed
    for representation in group.tensor_representation.values():
        dense = representation.dense_tensor
        if dense.column_name in columns and (kind := dense.default_value.WhichOneof("kind")):
            dense.default_value.bytes_value = repr(getattr(dense.default_value, kind)).encode()
    return changed


def _feature(column: Column) -> schema_pb2.Feature:
    feature = schema_pb2.Feature(name=column.name, type=STORAGE[column.type].feature_type)
    if column.tensor == "dense":
        feature.shape.CopyFrom(schema_pb2.FixedShape(dim=[{"size": size} for size in column.shape]))
        feature.presence.min_fraction = 1
    return feature
