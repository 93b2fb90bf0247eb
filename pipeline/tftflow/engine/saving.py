"""Saves a fitted recipe as a transform_fn in TFT's format, with one trace where TFT would make five."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftflow import storage
from tftflow.backend.null_markers import without_null_markers
from tftflow.backend.tensors import spec_of
from tftflow.backend.transform_fn import TRANSFORM_FN
from tftflow.columns.read_spec import ReadSpec
from tftflow.config.names import safe_names
from tftflow.engine.evaluation import CompiledRecipe
from tftflow.engine.schemas import GraphInfo, feature_of, schema_of
from tftflow.output.manifest import Feature
from tftflow.output.stored import stored_columns
from tftflow.recipe.building import Chain, Recipe
from tftflow.steps.context import Slot
from tftflow.steps.tables import Tables


def save_transform_fn(
    recipe: Recipe, fitted: Mapping[Hashable, Any], read_spec: ReadSpec, labels: Collection[str], folder: str
) -> GraphInfo:
    """Writes ``folder``/transform_fn."""
    # Unused columns are inputs too: TFT refuses any feature of raw_feature_spec() that the graph does not take.
    specs = {column.name: spec_of(column) for column in read_spec.columns}
    file_names = safe_names(name for chain in recipe.chains.values() for name, _ in chain.asset_names())
    with (
        tempfile.TemporaryDirectory(prefix="tftflow-") as assets,
        tempfile.TemporaryDirectory(prefix="tftflow-") as saved,
    ):
        tables = Tables(assets, file_names)
        compiled = CompiledRecipe(recipe, fitted, tables)
        module = tf.Module()
        traced = tf.function(
            lambda inputs: compiled.preprocessing_fn(without_null_markers(inputs, read_spec)), autograph=False
        )
        module.transform_fn = traced.get_concrete_function(specs)
        module.mark_counters = [
            tf.function(functools.partial(compiled.count_marks, chain), autograph=False).get_concrete_function(
                {name: specs[name] for name in chain.inputs}
            )
            for chain in recipe.chains.values()
            if any(step.type.marks for step in chain.steps)
        ]
        module.resources = list(tables.tables.values())
        module.assets = [tf.saved_model.Asset(os.path.join(assets, file)) for file in tables.files.values()]
        # Gradients of a transform_fn are never taken, and looking for custom ones walks the whole graph again.
        tf.saved_model.save(module, saved, {}, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
        storage.copy_tree(saved, storage.join(folder, TRANSFORM_FN))
    return _describe(compiled, module.transform_fn.structured_outputs, labels)


def _describe(compiled: CompiledRecipe, outputs: Mapping[str, Any], labels: Collection[str]) -> GraphInfo:
    features: dict[str, Feature] = {}
    fitted = {}
    for chain in compiled.recipe.chains.values():
        records = _records(chain, compiled.records)
        for name in chain.outputs:
            spec = tf.type_spec_from_value(outputs[name])
            features[name] = feature_of(
                spec,
                chain.inputs,
                labels,
                cardinality=compiled.outputs[name].cardinality if spec.dtype == tf.int64 else None,
                vocabulary=_vocabulary(chain, records),
                steps=[{"step": step.name, "params": step.params} for step in chain.steps],
            )
            fitted[name] = records
    schema = schema_of(features)
    by_name = {feature.name: feature for feature in schema.feature}
    for name, feature in features.items():
        if feature.cardinality is not None:
            domain = by_name[stored_columns(name, feature)[0].name].int_domain
            domain.min, domain.max = compiled.outputs[name].lowest_id, feature.cardinality - 1
            domain.is_categorical = True
    return GraphInfo(features, schema, compiled.tables.files, fitted, tuple(compiled.warnings))


def _records(chain: Chain, records: Mapping[Slot, dict[str, Any]]) -> list[dict[str, Any]]:
    result = []
    for index, step in enumerate(chain.steps):
        count = 1 if step.type.combines else len(chain.kinds[index])
        each = [records.get(Slot(chain.name, index, column), {}) for column in range(count)]
        by_column = {"columns": dict(zip(chain.sources, each, strict=False))} if any(each) else {}
        result.append({"step": step.name, **(each[0] if count == 1 else by_column)})
    return result


def _vocabulary(chain: Chain, records: Sequence[Mapping[str, Any]]) -> str | None:
    """The plain vocabulary file that the output's ids number, if they still do."""
    for step, record in zip(reversed(chain.steps), reversed(records), strict=True):
        if step.name not in ("pad", "deduplicate_tensor_per_row"):
            file = record.get("file")
            return file if file and record.get("plain") else None
    return None
