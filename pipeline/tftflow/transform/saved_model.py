"""Saves a fitted recipe as a transform_fn in TFT's format, with one trace where TFT would make five."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftflow.columns.read_spec import ReadSpec
from tftflow.config.names import safe_names
from tftflow.features.history.definition import served_spec
from tftflow.features.history.windows import Windows, traced_windows
from tftflow.features.recipe.recipe import Chain, FittedRecipe
from tftflow.features.steps.base import RearrangingStep
from tftflow.features.steps.context import Context, Scope, Slot
from tftflow.features.steps.tables import Tables
from tftflow.graph.batches import spec_of
from tftflow.graph.inputs import graph_inputs
from tftflow.graph.observations import Observation
from tftflow.graph.tensors import sentinel_spec
from tftflow.graph.values import Values
from tftflow.input.randomness import FOLD
from tftflow.output.feature_columns import stored_columns
from tftflow.output.layout import TRANSFORM_FN
from tftflow.output.manifest import Feature
from tftflow.system import storage
from tftflow.transform.chains import Evaluation
from tftflow.transform.schemas import GraphInfo, feature_of, schema_of


def save_transform_fn(fitted: FittedRecipe, read_spec: ReadSpec, folder: str) -> GraphInfo:
    """Writes ``folder``/transform_fn."""
    # Unused columns are inputs too: TFT refuses any feature of raw_feature_spec() that the graph does not take.
    derived, chains, histories = fitted.recipe.derived, fitted.recipe.chains.values(), fitted.recipe.histories
    served = {column.name: spec_of(column) for column in served_spec(read_spec, histories.values()).columns}
    # A job works its windows out first, with `module.windows`, and gives its other functions the results.
    specs = {name: served[name] for name in read_spec.names}
    specs |= {name: sentinel_spec(one.result_kind(view)) for name, (one, view) in fitted.recipe.windows.items()}
    lookups = [lookup.asset_name for lookup in derived.lookups.values()]

    def specs_of(*some: Chain) -> dict[str, tf.TypeSpec]:
        return {name: specs[name] for name in derived.raw_behind(name for chain in some for name in chain.inputs)}

    with (
        tempfile.TemporaryDirectory(prefix="tftflow-") as assets,
        tempfile.TemporaryDirectory(prefix="tftflow-") as saved,
    ):
        tables = Tables(assets, safe_names([*lookups, *(name for chain in chains for name in chain.asset_names())]))
        tracer, module = _Tracer(fitted, read_spec, tables), tf.Module()
        if histories:
            module.windows = {name: traced_windows(one, tables) for name, one in histories.items()}
            module.from_windows = _traced(tracer.preprocessing_fn, specs)
        module.transform_fn = _traced(tracer.preprocessing_fn, served)
        module.mark_counters = [
            _traced(functools.partial(tracer.count_observations, chain), specs_of(chain))
            for chain in chains
            if any(step.observes_rows for step in chain.steps[max(chain.start(), 0) :])
        ]
        if unguarded := [chain for chain in chains if tracer.may_write_gap_as_zero(chain)]:
            module.gap_counter = _traced(functools.partial(tracer.count_gaps, unguarded), specs_of(*unguarded))
        labels = [chain for chain in chains if chain.is_label and chain.steps]
        module.label_checks = [_traced(functools.partial(tracer.check_label, one), specs_of(one)) for one in labels]
        if folded := [chain for chain in chains if chain.has_folds]:
            folds = {FOLD: tf.TensorSpec([None], tf.int64)}
            module.out_of_fold = _traced(functools.partial(tracer.out_of_fold, folded), specs_of(*folded) | folds)
        module.resources = list(tables.trackables)
        module.shared_tables = dict(tables.by_name)
        loose = [file for name, file in tables.files.items() if name not in tables.held_files]
        module.assets = [tf.saved_model.Asset(os.path.join(assets, file)) for file in loose]
        # Gradients of a transform_fn are never taken, and looking for custom ones walks the whole graph again.
        tf.saved_model.save(module, saved, {}, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
        storage.copy_tree(saved, storage.join(folder, TRANSFORM_FN))
    return tracer.describe(module.transform_fn.structured_outputs)


def _traced(function: Any, specs: Mapping[str, tf.TypeSpec]) -> Any:
    return tf.function(lambda inputs: function(inputs), autograph=False).get_concrete_function(specs)


class _Tracer:
    """The functions of the saved graph, and what tracing them shows."""

    def __init__(self, fitted: FittedRecipe, read_spec: ReadSpec, tables: Tables) -> None:
        self._fitted, self._read_spec, self._tables = fitted, read_spec, tables
        self._outputs: dict[str, Values] = {}
        self._contexts: dict[Slot, Context] = {}

    def _evaluation(
        self, inputs: Mapping[str, Any], observations: dict[Observation, tf.Tensor] | None = None
    ) -> Evaluation:
        recipe, clean = self._fitted.recipe, graph_inputs(inputs, self._read_spec)

        @functools.cache
        def windows(name: str) -> Windows:
            history = recipe.histories[name]
            given, kinds = graph_inputs(inputs, history.lists), {one.name: one.kind for one in history.lists.columns}
            lists = functools.cache(
                lambda own: Values.from_tensor(given[history.source(own)], kinds[history.source(own)])
            )
            return Windows.of_lists(history, lists, column(history.row_time), self._tables)

        def raw(name: str) -> Values:
            if name not in recipe.windows:
                return Values.from_tensor(clean[name], recipe.derived.raw[name])
            history, view = recipe.windows[name]
            marked = inputs[name] if name in inputs else windows(history.name).result(view).with_sentinels()
            return Values.from_sentinels(marked, history.result_kind(view))

        column = recipe.derived.reader(raw, self._tables)
        return Evaluation(self._fitted, Scope(column, self._tables, inputs.get(FOLD), observations))

    def preprocessing_fn(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        evaluation, chains = self._evaluation(inputs), self._fitted.recipe.chains.values()
        self._outputs = {name: x for c in chains for name, x in zip(c.outputs, evaluation.result(c), strict=True)}
        self._contexts = evaluation.contexts
        return evaluation.outputs(chains)

    def out_of_fold(self, chains: Sequence[Chain], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """What the rows that were fitted on are written with, in place of these features' served values."""
        return self._evaluation(inputs).outputs(chains)

    def count_observations(self, chain: Chain, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """How many rows of a batch have each of the marks that the chain's steps set."""
        observations: dict[Observation, tf.Tensor] = {}
        self._evaluation(inputs, observations).run(chain)
        return {
            json.dumps(observation): tf.math.count_nonzero(rows)
            for observation, rows in observations.items()
            if not observation.reason
        }

    def may_write_gap_as_zero(self, chain: Chain) -> bool:
        """As the trace of `preprocessing_fn` has shown."""
        return not chain.is_scalar_label and self._outputs[chain.outputs[0]].may_write_gap_as_zero

    def count_gaps(self, chains: Sequence[Chain], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A function apart from the transform_fn, whose outputs must be the features and no others."""
        return self._evaluation(inputs).gaps_as_zero(chains)

    def check_label(self, chain: Chain, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """For each reason, a mask of the rows whose label would be written wrong."""
        observations: dict[Observation, tf.Tensor] = {}
        evaluation = self._evaluation(inputs, observations)
        label = evaluation.run(chain)[0]
        if not (chain.kinds[-1][0].shape or label.keeps_nan):
            lacks_value = ~label.mask & (label.values < 0) if label.coded else ~label.mask
            observations[Observation("no_label", repr(chain.name), "")] = lacks_value
        return {
            json.dumps(observation._replace(table=chain.inputs[0])): rows
            for observation, rows in observations.items()
            if observation.reason
        }

    def describe(self, outputs: Mapping[str, Any]) -> GraphInfo:
        features: dict[str, Feature] = {}
        fitted = {}
        for chain in self._fitted.recipe.chains.values():
            records = [self._record(chain, index) for index in range(len(chain.steps))]
            for name in chain.outputs:
                spec, fitted[name] = tf.type_spec_from_value(outputs[name]), records
                features[name] = feature_of(
                    spec,
                    self._fitted.recipe.served_behind(chain.inputs),
                    (),
                    role="label" if chain.is_label else "feature",
                    reads=[{"feature": one} if i in chain.features else one for i, one in enumerate(chain.sources)],
                    cardinality=self._outputs[name].cardinality if spec.dtype == tf.int64 else None,
                    vocabulary=_vocabulary(chain, records),
                    steps=[step.to_entry() for step in chain.steps],
                )
        schema = schema_of(features)
        by_name = {feature.name: feature for feature in schema.feature}
        for name, feature in features.items():
            if feature.cardinality is not None:
                domain = by_name[stored_columns(name, feature)[0].name].int_domain
                domain.min, domain.max = self._outputs[name].lowest_id, feature.cardinality - 1
                domain.is_categorical = True
        warnings = (warning for step in self._fitted.steps for warning in step.warnings)
        return GraphInfo(features, schema, self._tables.files, fitted, tuple(warnings))

    def _record(self, chain: Chain, index: int) -> dict[str, Any]:
        each = [
            getattr(self._contexts.get(slot), "records", {}) | self._fitted.by_slot[slot].records
            for slot in chain.slots(index)
        ]
        by_column = {"columns": dict(zip(chain.sources, each, strict=False))} if any(each) else {}
        return {"step": chain.steps[index].name, **(each[0] if len(each) == 1 else by_column)}


def _vocabulary(chain: Chain, records: Sequence[Mapping[str, Any]]) -> str | None:
    """The plain vocabulary file that the output's ids number, if they still do."""
    changing = [
        record for step, record in zip(chain.steps, records, strict=True) if not isinstance(step, RearrangingStep)
    ]
    return changing[-1].get("file") if changing and changing[-1].get("plain") else None
