"""The manifest and the schema of the fit that an export carries.

Each record is built from the fields that scoring reads. None is copied whole, since a fit's records name its files and
quote its data, and a field that is added to them later must not travel by accident.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema import representations
from tftflow.columns.tfxio import tensor_columns
from tftflow.config.settings import CsvSettings, DriftSettings, HistorySettings, InputSettings, OutputSettings, Settings
from tftflow.features.history.definition import History
from tftflow.features.history.matching import Tally
from tftflow.features.steps import STEPS, Step
from tftflow.features.steps.groups import Aggregate
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.feature_columns import stored_schema
from tftflow.output.manifest import Feature, HistoryEntry, LookupTable, Manifest, Split
from tftflow.output.saved_histories import history_entry
from tftflow.output.saved_rows import exported_rows
from tftflow.serving.export.needs import ExportNeeds

# What a job reads of a step's fitted values, for a feature that it does not write. It counts unseen tokens with them.
_COUNTED_WITH = ("step", "size", "file", "plain", "unseen_share")
_SCHEMA_FIELDS = ("name", "type", "shape", "presence", "value_count", "deprecated", "lifecycle_stage")


def export_manifest(fit: Manifest, needs: ExportNeeds, has_model: bool) -> Manifest:
    features = {name: _feature(fit.features[name]) for name in needs.features}
    fitted = {
        name: _fitted(feature, fit.fitted[name], _COUNTED_WITH if has_model and feature.role == "feature" else None)
        for name, feature in features.items()
        if name in fit.fitted
    }
    read_spec = stored_read_spec(fit.reading)
    return Manifest(
        is_reduced=True,
        run_id=fit.run_id,
        created=fit.created,
        run_date=fit.run_date,
        mode=fit.mode,
        rows=fit.rows,
        splits={name: Split(rows=split.rows) for name, split in fit.splits.items()},
        analyzed_splits=fit.analyzed_splits,
        output_format=fit.output_format,
        compression=fit.compression,
        config=_settings(fit.config, needs).model_dump(mode="json", by_alias=True),
        input_files=[],
        reading=_reading(read_spec, read_spec.names),
        input_names=_input_names(fit, features, read_spec),
        computed=needs.computed,
        lookups={name: _lookup(fit.lookups[name], columns) for name, columns in needs.lookups.items()},
        history={name: _history(history, fit.history[name]) for name, history in needs.histories.items()},
        class_weights=fit.class_weights if _has_all_classes(features) else {},
        code=_code(fit, needs.features),
        features=features,
        fitted=fitted,
        fitted_rows=None if has_model else exported_rows(fit),
        versions=fit.versions,
    )


def _settings(config: Mapping[str, Any], needs: ExportNeeds) -> Settings:
    """Those that a job inherits from a fit."""
    fitted_input = config.get("input", {})
    return Settings(
        input=InputSettings(
            absent_columns=fitted_input.get("absent_columns", "refuse"),
            csv=CsvSettings(total_row=fitted_input.get("csv", {}).get("total_row")),
        ),
        dedup=config.get("dedup", ()),
        history=dict.fromkeys(config.get("history", ()), HistorySettings()),  # so that a config may still name them
        checks=tuple(needs.checks),
        label_columns=tuple(needs.label_columns),
        keep=tuple(needs.keep),
        output=OutputSettings(statistics=config["output"]["statistics"]),
        drift=DriftSettings.model_validate(config["drift"]),
    )


def _feature(feature: Feature) -> Feature:
    return feature.model_copy(update={"steps": [_without_paths(entry) for entry in feature.steps]})


def _without_paths(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A step's entry. The graph holds the file or the function that it names."""
    params, roles = dict(entry.get("params", {})), STEPS[entry["step"]].roles()
    if "file" in roles and params.get(roles["file"]):
        params[roles["file"]] = "(in the export)"
    if "code" in roles:
        params[roles["code"]] = _function_name(params[roles["code"]])
    return {"step": entry["step"], "params": params}


def _function_name(reference: str) -> str:
    return reference.rpartition(":")[2]


def _code(fit: Manifest, features: Collection[str]) -> dict[str, str]:
    """The digests of the module, which is filed under the empty name, and of these features' own functions."""
    named = {Step.from_entry(entry).named("code") for name in features for entry in fit.features[name].steps}
    return {_function_name(name): digest for name, digest in fit.code.items() if not name or name in named}


def _fitted(feature: Feature, records: list[dict[str, Any]], keys: Collection[str] | None) -> list[dict[str, Any]]:
    """Only these ``keys`` of each step's record. A feature that a job writes keeps all, for its inverse."""
    if not feature.steps:  # user code's records are of its files, and share a feature's name only by chance
        return []
    steps = map(Step.from_entry, feature.steps)
    first_served = max((index for index, step in enumerate(steps) if isinstance(step, Aggregate)), default=0)
    unserved = [{"step": record["step"]} for record in records[:first_served]]
    return unserved + [record if keys is None else _picked(record, keys) for record in records[first_served:]]


def _picked(record: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    picked = {key: value for key, value in record.items() if key in keys}
    if "columns" in record:
        picked["columns"] = {column: _picked(own, keys) for column, own in record["columns"].items()}
    return picked


def _has_all_classes(features: Mapping[str, Feature]) -> bool:
    """Whether the export writes a label, and no class was cut from its vocabulary. Class weights name every class."""
    labels = [feature for feature in features.values() if feature.role == "label"]
    params = [entry["params"] for label in labels for entry in label.steps]
    return bool(labels) and not any(own.get(key) for own in params for key in ("top_k", "frequency_threshold", "file"))


def _input_names(fit: Manifest, features: Mapping[str, Feature], read_spec: ReadSpec) -> dict[str, str]:
    made_of = tensor_columns(read_spec) if read_spec.schema else {}
    sources = {source for feature in features.values() for source in feature.sources}
    columns = {column for source in sources for column in made_of.get(source, [source])}
    return {name: safe_name for name, safe_name in fit.input_names.items() if name in columns}


def _lookup(table: LookupTable, columns: list[str]) -> LookupTable:
    return LookupTable(
        rows=table.rows,
        matched=table.matched,
        on=table.on,
        columns=columns,
        file=table.file,
        reading=_reading(stored_read_spec(table.reading), [*table.on.values(), *columns]),
        partial=table.partial or len(columns) < len(table.columns),
    )


def _history(history: History, fitted: HistoryEntry) -> HistoryEntry:
    """Events of the input's own kind are read as its rows are, so that the same ones are bad."""
    read_spec = history.read_spec
    columns = (
        read_spec.names if history.is_own else [*history.columns, *history.derived.raw_behind(history.by.values())]
    )
    return history_entry(history, Tally(), fitted).model_copy(update={"reading": _reading(read_spec, columns)})


def _reading(read_spec: ReadSpec, names: Collection[str]) -> dict[str, Any]:
    """How these columns are typed and spelt. Why they are, which may quote a cell, is left out."""
    names = set(names)
    schema = _plain_schema(schema_pb2.Schema.FromString(read_spec.schema)) if read_spec.schema else None
    return ReadSpec(
        format=read_spec.format,
        columns=tuple(replace(column, reason="") for column in read_spec.columns if column.name in names),
        dialect=read_spec.dialect,
        cell_formats={name: spelling for name, spelling in read_spec.cell_formats.items() if name in names},
        schema=schema.SerializeToString(deterministic=True) if schema else None,
        unused=tuple(name for name in read_spec.unused if name in names),
        null_values=read_spec.null_values,
        mixed=read_spec.mixed,
        keeps_nan=read_spec.keeps_nan,
        sampled_nan=read_spec.sampled_nan,
        partitions=tuple(name for name in read_spec.partitions if name in names),
        epochs=read_spec.epochs,
        key_decimals={name: count for name, count in read_spec.key_decimals.items() if name in names},
        keeps_gaps=read_spec.keeps_gaps,
        accents=read_spec.accents,
        compatibility=read_spec.compatibility,
    ).to_json()


def _plain_schema(given: schema_pb2.Schema) -> schema_pb2.Schema:
    """The types, shapes and tensors of a user's schema. Its domains list values, and stay behind."""
    # The domain of a sparse feature's index is no value of the input, but the tensor's size.
    indices = {name for tensor in representations(given).values() for name in tensor.sparse_tensor.index_column_names}

    def plain(feature: schema_pb2.Feature) -> schema_pb2.Feature:
        fields = {field.name: value for field, value in feature.ListFields() if field.name in _SCHEMA_FIELDS}
        if feature.HasField("struct_domain"):
            fields["struct_domain"] = {"feature": [plain(child) for child in feature.struct_domain.feature]}
        elif feature.name in indices and feature.HasField("int_domain"):
            fields["int_domain"] = feature.int_domain
        return schema_pb2.Feature(**fields)

    return schema_pb2.Schema(
        feature=[plain(feature) for feature in given.feature],
        sparse_feature=given.sparse_feature,
        tensor_representation_group=given.tensor_representation_group,
        represent_variable_length_as_ragged=given.represent_variable_length_as_ragged or None,
    )


def transformed_schema(features: Mapping[str, Feature], fitted: schema_pb2.Schema) -> schema_pb2.Schema:
    """The schema of these features, with the ranges of their ids."""
    id_ranges = {feature.name: feature.int_domain for feature in fitted.feature if feature.int_domain.is_categorical}
    schema = stored_schema(features)
    for feature in schema.feature:
        if feature.name in id_ranges:
            feature.int_domain.CopyFrom(id_ranges[feature.name])
    return schema
