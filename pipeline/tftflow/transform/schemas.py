"""What a fit leaves besides the saved graph, and the transformed schema that describes its outputs."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.output.feature_columns import all_stored_columns, stored_schema
from tftflow.output.layout import ASSET_MAP, SCHEMA_FILE
from tftflow.output.manifest import Feature
from tftflow.system import storage


@dataclass(frozen=True)
class GraphInfo:
    """What is known of a transform_fn that has been saved."""

    features: dict[str, Feature]  # their safe names are given last, when the kept columns are known too
    schema: schema_pb2.Schema  # has the features' domains and annotations
    asset_map: dict[str, str] = field(default_factory=dict)
    fitted: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    files_read: int | None = None  # by a fit with a cache
    class_weights: dict[str, float] = field(default_factory=dict)
    predictions: dict[str, tuple[str, Feature]] = field(default_factory=dict)  # by column: a model's output

    @property
    def written(self) -> dict[str, Feature]:
        """A model's outputs take the place of its features."""
        if not self.predictions:
            return self.features
        labels = {name: feature for name, feature in self.features.items() if feature.role == "label"}
        return labels | {name: feature for name, (_, feature) in self.predictions.items()}

    def predicting(self, outputs: Mapping[str, Feature], others: Collection[str]) -> GraphInfo:
        """``others`` are the kept columns and the weight."""
        taken, named = {*others, *(name for name, one in self.features.items() if one.role == "label")}, {}
        for output, feature in outputs.items():
            name = output
            while name in taken or (name != output and name in outputs):
                name = f"predicted_{name}"
            named[name] = output, feature
        return replace(self, predictions=named)

    @property
    def has_steps(self) -> bool:
        return any(feature.steps for feature in self.features.values())


def feature_of(spec: tf.TypeSpec, sources: Collection[str], labels: Collection[str], **more: Any) -> Feature:
    kinds = {tf.SparseTensorSpec: "sparse", tf.RaggedTensorSpec: "ragged"}
    described = {
        "dtype": spec.dtype.name,
        "shape": spec.shape.as_list()[1:],
        "tensor": kinds.get(type(spec), "dense"),
        "role": "label" if any(name in labels for name in sources) else "feature",
        "sources": list(sources),
        "safe_name": "",
    }
    return Feature.model_validate(described | more)


def features_in(
    schema: schema_pb2.Schema, sources: Mapping[str, Collection[str]], labels: Collection[str]
) -> dict[str, Feature]:
    """The outputs of a graph that TFT saved."""
    from tensorflow_transform.tf_metadata import schema_utils

    parsed = schema_utils.schema_as_feature_spec(schema)
    domains = {feature.name: feature.int_domain for feature in schema.feature if feature.int_domain.is_categorical}
    features = {}
    for name in sorted(sources):
        stored = [key for key in (name, f"{name}$ragged_values", f"{name}$sparse_values") if key in domains]
        cardinality = domains[stored[0]].max + 1 if stored and domains[stored[0]].HasField("max") else None
        spec = parsed.feature_spec[name]
        indexed = isinstance(spec, tf.io.SparseFeature) and list(spec.size) == [-1]
        features[name] = feature_of(
            _type_spec(spec), sorted(sources[name]), labels, cardinality=cardinality, indexed=indexed
        )
    return features


def _type_spec(feature: Any) -> tf.TypeSpec:
    if isinstance(feature, tf.io.FixedLenFeature):
        return tf.TensorSpec([None, *feature.shape], feature.dtype)
    if isinstance(feature, tf.io.RaggedFeature):
        inner = [getattr(partition, "length", None) for partition in feature.partitions]
        return tf.RaggedTensorSpec([None, None, *inner], feature.dtype)
    sizes = feature.size if isinstance(feature, tf.io.SparseFeature) else [-1]
    return tf.SparseTensorSpec([None, *(None if size == -1 else size for size in sizes)], feature.dtype)


def schema_of(features: Mapping[str, Feature], details: schema_pb2.Schema | None = None) -> schema_pb2.Schema:
    """The schema of these features, with whatever else ``details`` says of them."""
    schema = stored_schema(features)
    if details is not None:
        known = {feature.name: feature for feature in details.feature}
        others = {name: each for name, each in features.items() if not each.is_transformed}
        kept = {one.name for one in all_stored_columns(others)}
        for feature in schema.feature:
            if feature.name in known and feature.name not in kept:
                has_gaps = not feature.HasField("shape") and known[feature.name].HasField("shape")
                feature.CopyFrom(known[feature.name])
                if has_gaps:  # as a label has that some scored rows lack
                    feature.ClearField("shape")
                    feature.ClearField("presence")
        if details.HasField("annotation"):
            schema.annotation.CopyFrom(details.annotation)
    return schema


def write_schema(folder: str, schema: schema_pb2.Schema, asset_map: Mapping[str, str] | None = None) -> None:
    storage.write_bytes(storage.join(folder, SCHEMA_FILE), text_format.MessageToString(schema, as_utf8=True).encode())
    if asset_map:
        storage.write_bytes(storage.join(folder, ASSET_MAP), json.dumps(asset_map).encode())
