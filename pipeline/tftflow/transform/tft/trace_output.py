"""Saves a user's function, with all its analyzers' results, as stock TFT would."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.errors import listed
from tftflow.features.steps.tables import Asset
from tftflow.graph.observations import Observation
from tftflow.graph.transform_fn import inputs_behind
from tftflow.output.saved_tokens import USER_VOCABULARY
from tftflow.transform.tft.analyzers import Analyzer
from tftflow.transform.tft.tracing import Trace


def save(trace: Trace, folder: str, labels: Collection[str]) -> schema_pb2.Schema:
    """Writes the SavedModel into a local folder, and returns the schema of its outputs."""
    try:
        schema = trace.graph.schema()
    except ValueError as error:  # only now can this show, since a size may come from an analyzer
        found = re.search(r"Feature (.*) \(Tensor.* had invalid shape (\(.*?\))", str(error))
        problem = found and (
            f"Its output {found[1]!r} has the shape {found[2]}, but only its first size may vary. "
            "Fix the others with tf.ensure_shape or padding, or return a sparse or ragged tensor."
        )
        raise trace.function.refusal([problem or f"Its outputs have no schema: {error}"]) from error
    module = trace.graph.module
    module.tftflow_key_tables = []
    module.mark_counters = [_key_counter(trace, one) for one in trace.analyzers.values() if one.looks_rows_up]
    module.label_checks = list(_label_checks(trace, schema, labels))
    with trace.function.explaining():
        tf.saved_model.save(module, folder)
    return schema


def files_of(trace: Trace) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """The manifest's entries for the files of the analyzers."""
    for name, fitted in trace.fitted.items():
        for asset in (result for result in fitted.results.values() if isinstance(result, Asset)):
            file = trace.graph.asset_map.get(asset.name, asset.name + ".tfrecord.gz" * (asset.file_format != "text"))
            vocabulary = trace.analyzers[name].vocabulary
            more = {"store_frequency": vocabulary.has_counts} if vocabulary else {"per_key": True}
            yield asset.name, [{"step": USER_VOCABULARY, "file": file, "size": len(asset.lines), **more}]


def values_of(first: Trace, fitted: Trace) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """The manifest's entries for the analyzers' other results. Only the ``first`` trace shows what each one feeds.

    A name has the call, its columns and its outputs, and not the call's place in the module. So it still matches in a
    fit of a module in which other calls were added or moved.
    """
    outputs, calls, uses = _outputs_fed(first), _calls(first), Counter[str]()
    for name, analyzer in first.analyzers.items():
        if not (values := fitted.fitted[name].values):
            continue
        call = calls[name]
        title = f"{call[0]} of {listed(sorted(frozenset().union(*analyzer.columns)), 4)}"
        if outputs[name]:
            title += f" for {listed(outputs[name], 4)}"
        uses[title] += 1
        yield title if uses[title] == 1 else f"{title} ({uses[title]})", [{"step": call[-1], **values}]


def _outputs_fed(first: Trace) -> dict[str, list[str]]:
    """For each analyzer, the outputs that are computed from its results."""
    behind = inputs_behind({name: [sink.tensor for sink in own.sinks] for name, own in first.analyzers.items()})
    outputs = defaultdict(list)
    for output, tensor in sorted(first.graph.graph.structured_outputs.items()):
        for name in behind(tf.nest.flatten(tensor, expand_composites=True)):
            outputs[name].append(output)
    return outputs


def _calls(trace: Trace) -> dict[str, list[str]]:
    """The parts of each analyzer's scope, without the numbers that TensorFlow gives to a name's later uses."""
    scopes = {name: analyzer.scope for name, analyzer in trace.analyzers.items()}
    used = {tuple(parts[: end + 1]) for parts in scopes.values() for end in range(len(parts))}

    def unnumbered(parts: list[str], place: int) -> str:
        stem = re.sub(r"_\d+$", "", parts[place])
        return stem if (*parts[:place], stem) in used else parts[place]  # scale_to_0_1 ends in a number of its own

    return {name: [unnumbered(parts, place) for place in range(len(parts))] for name, parts in scopes.items()}


def warnings_of(trace: Trace) -> list[str]:
    return [warning for name in trace.analyzers for warning in trace.fitted[name].warnings]


def _label_checks(trace: Trace, schema: schema_pb2.Schema, labels: Collection[str]) -> Iterator[Any]:
    """For each label that is an id a row, a mask of the rows where it is that of an unseen token."""
    outputs = trace.graph.function.graph.structured_outputs
    for feature in schema.feature:
        ids, domain = outputs.get(feature.name), feature.int_domain
        if (
            isinstance(ids, tf.Tensor)
            and domain.is_categorical
            and domain.min < 0
            and ids.shape[1:].num_elements() == 1
        ):
            # An output also waits for the assertions of other outputs, and their inputs do not make it a label.
            read = sorted(inputs_behind(trace.graph.inputs)([ids]))
            if own := [name for name in read if name in labels]:
                yield _label_check(trace.graph.pruned(ids), Observation("new_class", repr(feature.name), own[0]))


def _label_check(ids: Any, observation: Observation) -> Any:
    check = tf.function(lambda inputs: {json.dumps(observation): tf.reshape(ids(inputs), [-1]) < 0}, autograph=False)
    return check.get_concrete_function(ids.structured_input_signature[0][0])


def _key_counter(trace: Trace, analyzer: Analyzer) -> Any:
    """Counts the values whose key the fit never saw, which TFT leaves unscaled or puts through a sigmoid."""
    keys = analyzer.source.tensors[0]
    read_keys = trace.graph.pruned(keys.op.inputs[0] if keys.op.type.startswith("Unique") else keys)
    known = tf.constant(trace.fitted[analyzer.name].keys or [b""])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(known, tf.zeros(known.shape, tf.int64)), 1)
    trace.graph.module.tftflow_key_tables.append(table)
    fails = analyzer.is_z_score and trace.function.code.unseen == "fail"
    observation = json.dumps(
        Observation("unscaled_key" if fails else "unseen_code_key", analyzer.title, listed(sorted(analyzer.columns[0])))
    )
    counter = tf.function(lambda inputs: {observation: tf.reduce_sum(table.lookup(read_keys(inputs)))}, autograph=False)
    return counter.get_concrete_function(read_keys.structured_input_signature[0][0])
