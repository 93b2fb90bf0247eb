"""The transform_fn that an export carries: only the operations and tables behind its features."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.columns.kinds import MISSING_INT
from tftflow.features.history.definition import EVENT_GROUPS, ROW_GROUPS, ROW_TIMES, History
from tftflow.graph.observations import Observation
from tftflow.graph.subgraph import Subgraph
from tftflow.graph.transform_fn import TransformFn
from tftflow.output.manifest import Manifest
from tftflow.serving.export.paths import remove_paths


class CarriedGraph:
    def __init__(self, whole: TransformFn, manifest: Manifest, histories: Mapping[str, History]) -> None:
        self._source = whole.module
        self._saved = whole.saved
        self._assets = os.path.join(whole.path, "assets")
        self._manifest = manifest
        self._parts: list[Subgraph] = []
        self._module = module = tf.Module()
        module.transform_fn = self._traced(whole, manifest.features)
        if histories:
            module.from_windows = self._traced(whole.from_windows, manifest.features)
        module.windows = {name: self._windows(history) for name, history in histories.items()}
        module.label_checks = list(self._label_checks(whole))
        module.mark_counters = list(self._mark_counters(module.from_windows if histories else module.transform_fn))
        gap_counter = whole.gap_counter
        if gap_counter and (counted := [name for name in gap_counter.output_specs if name in manifest.features]):
            module.gap_counter = self._traced(gap_counter, counted)

    def save(self, folder: str) -> None:
        self._module.resources = self._state()
        tf.saved_model.save(self._module, folder, {}, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
        remove_paths(folder)
        # A vocabulary with counts, or in gzip, is not the file that its table is read from. `inverse` reads it.
        for name in self._vocabulary_files():
            if not os.path.exists(target := os.path.join(folder, "assets", name)):
                Path(target).write_bytes(Path(self._assets, name).read_bytes())

    def known_tokens(self, tokens: Collection[bytes]) -> set[bytes]:
        """Those of these that the graph holds, as a key of a table or in a constant."""
        candidates = np.array(list(tokens), object)
        known = {text for part in self._parts for text in part.texts() if text in tokens}
        for table in self._state() if tokens else ():
            known.update(candidates[_has_keys(table, candidates)])
        return known

    def _state(self) -> list[Any]:
        """The tables, variables and assets that the parts so far need."""
        return list({id(own): own for part in self._parts for own in part.state_in(self._source)}.values())

    def _traced(self, graph: TransformFn, outputs: Collection[str], inputs: Collection[str] | None = None) -> Any:
        part = graph.subgraph(outputs)
        self._parts.append(part)
        return graph.traced(part, outputs, inputs)

    def _windows(self, history: History) -> Any:
        graph = TransformFn.of(self._saved.windows[history.name])
        return self._traced(graph, history.results, [EVENT_GROUPS, ROW_GROUPS, ROW_TIMES, *history.columns])

    def _label_checks(self, whole: TransformFn) -> Iterator[Any]:
        labels = {repr(name): name for name, feature in self._manifest.features.items() if feature.role == "label"}
        for check in map(TransformFn.of, self._saved.label_checks):
            observations = {
                observation: labels[subject]
                for observation in check.output_specs
                if (subject := _subject(observation)) in labels
            }
            if observations and self._manifest.is_of_module:
                # A module's own check is one call, which may take other features' inputs and tables with it.
                yield from (
                    _unseen_id_check(self._traced(whole, [label]), observation)
                    for observation, label in observations.items()
                )
            elif observations:
                yield self._traced(check, observations)

    def _mark_counters(self, applied: Any) -> Iterator[Any]:
        """Those that need no input, table or key beyond what the features do."""
        inputs, state = applied.structured_input_signature[0][0], set(map(id, self._state()))
        for table in self._saved.key_tables:  # a module's counters have tables of their own
            keys = _keys_of(table)
            if self.known_tokens(keys) == keys:
                state.add(id(table))
        for counter in map(TransformFn.of, self._saved.observation_counters):
            if counter.output_specs and counter.input_specs.keys() <= inputs.keys():
                part = counter.subgraph(counter.output_specs)
                if state.issuperset(map(id, part.state_in(self._source))):
                    self._parts.append(part)
                    yield _without_file_names(counter.traced(part, counter.output_specs, counter.input_specs))

    def _vocabulary_files(self) -> set[str]:
        records = [
            own
            for steps in self._manifest.fitted.values()
            for record in steps
            for own in record.get("columns", {"": record}).values()
        ]
        return {record["file"] for record in records if record.get("file")}


def _subject(observation: str) -> str:
    return Observation(*json.loads(observation)).subject


def _unseen_id_check(label: Any, observation: str) -> Any:
    """From a function whose one output is a label's ids, one that marks the rows whose class has none."""

    def check(inputs: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        [ids] = label(inputs).values()
        return {observation: tf.reshape(ids, [-1]) < 0}

    return tf.function(check, autograph=False).get_concrete_function(label.structured_input_signature[0][0])


def _keys_of(table: Any) -> set[bytes]:
    contents = tf.raw_ops.LookupTableExportV2(table_handle=table.resource_handle, Tkeys=tf.string, Tvalues=tf.int64)
    return set(contents.keys.numpy())


def _has_keys(table: Any, tokens: np.ndarray) -> np.ndarray:
    """Which of the tokens it has. A loaded table does not tell its types, so each that text may have is tried."""
    if hasattr(table, "resource_handle"):
        for absent in (tf.constant(MISSING_INT, tf.int64), tf.constant(b"")):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                keys = tf.constant(tokens, tf.string)
                values = tf.raw_ops.LookupTableFindV2(
                    table_handle=table.resource_handle, keys=keys, default_value=absent
                )
                return np.asarray(values != absent)
    return np.zeros(len(tokens), bool)


def _without_file_names(counter: Any) -> Any:
    """The mark of a vocabulary that came from a file has the file's path, for its warning."""

    def renamed(key: str) -> str:
        observation = Observation(*json.loads(key))
        is_of_file = observation.kind == "known_token" and not observation.table.startswith("of ")
        return json.dumps(observation._replace(table="of the export")) if is_of_file else key

    def count(inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {renamed(key): rows for key, rows in counter(inputs).items()}

    return tf.function(count, autograph=False).get_concrete_function(counter.structured_input_signature[0][0])
