"""Reads a split as a tf.data.Dataset.

Every output format is first read as serialized Examples. Those are shuffled, batched, and parsed a batch at a time.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.errors import TftflowError
from tftflow.formats.registry import OUTPUT_FORMATS
from tftflow.graph.parse_spec import parse_spec
from tftflow.graph.tf_internals import CheckedDataset
from tftflow.output.feature_columns import stored_columns
from tftflow.output.layout import MANIFEST
from tftflow.output.manifest import Feature, Manifest, Split, check_same_run, replaced, same_run
from tftflow.output.reading import read_examples
from tftflow.serving.models import as_ragged, id_lists
from tftflow.system import storage

_FILES_AT_ONCE = 8
_SHUFFLE_BYTES = 256 << 20
_MIN_SHUFFLE_ROWS = 100
_MAX_SHUFFLE_ROWS = 100_000
_GUESSED_LIST_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class Batching:
    """The options of `Output.dataset`."""

    size: int
    shuffle: bool
    seed: int | None
    drop_remainder: bool
    ragged: bool  # whether lists of ids are ragged tensors, and not sparse ones


def make_dataset(folder: str, manifest: Manifest, split: Split, batching: Batching) -> tf.data.Dataset:
    """Returns the batches of one split. Reading them fails if another run has replaced the folder."""
    features = {name: feature for name, feature in manifest.features.items() if feature.role != "keep"}
    if all(feature.role == "weight" for feature in features.values()):
        raise TftflowError(f"{folder} has only kept columns, which a dataset leaves out. Read its files instead.")
    parse = _batch_parser(features, ragged=batching.ragged)

    @tf.autograph.experimental.do_not_convert
    def read(path: tf.Tensor) -> tf.data.Dataset:
        if OUTPUT_FORMATS[manifest.output_format].holds_examples and not storage.is_remote(folder):
            return _read_in_graph(path, folder, manifest)
        return _read_in_python(path, folder, manifest)

    files = tf.data.Dataset.from_tensor_slices([storage.join(folder, name) for name in split.files])
    if batching.shuffle:
        examples = (
            files.shuffle(len(split.files), batching.seed)
            .interleave(read, min(len(split.files), _FILES_AT_ONCE), num_parallel_calls=tf.data.AUTOTUNE)
            .shuffle(min(split.rows, _shuffle_buffer_rows(features)), batching.seed)
        )
    else:
        examples = files.flat_map(read)
    batches = (
        examples.apply(tf.data.experimental.assert_cardinality(split.rows))
        .batch(batching.size, drop_remainder=batching.drop_remainder)
        .map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )
    return CheckedDataset(batches, lambda: check_same_run(folder, manifest.run_id))


def _batch_parser(features: Mapping[str, Feature], *, ragged: bool) -> Callable[[tf.Tensor], Any]:
    """Returns the function that turns a batch of serialized Examples into an element of the dataset."""
    spec = {
        name: parse_spec(stored_columns(name, feature), feature.tensor, feature.shape)
        for name, feature in features.items()
    }
    ragged_names = id_lists(features) if ragged else frozenset()

    @tf.autograph.experimental.do_not_convert
    def parse(examples: tf.Tensor) -> Any:
        tensors = as_ragged(tf.io.parse_example(examples, spec), ragged_names)
        return _keras_element(tensors, features)

    return parse


def _keras_element(tensors: Mapping[str, Any], features: Mapping[str, Feature]) -> Any:
    """Arranges a batch as `model.fit` takes it: the inputs alone, or a tuple with labels and perhaps weights."""

    def with_roles(*roles: str) -> dict[str, Any]:
        return {name: tensors[name] for name, feature in features.items() if feature.role in roles}

    inputs = with_roles("feature", "prediction")
    labels = with_roles("label")
    weights = with_roles("weight")
    if not labels and not weights:
        return inputs
    if len(labels) == 1:
        [label] = labels.values()
        return inputs, label, *weights.values()
    return inputs, labels or None, *weights.values()


def _read_in_graph(path: tf.Tensor, folder: str, manifest: Manifest) -> tf.data.Dataset:
    """Reads a local file of Examples with no Python in the graph, so that the dataset can be serialized."""
    run_pattern = rf'(?s).*"run_id":\s*"{re.escape(manifest.run_id)}".*'
    is_same_run = tf.strings.regex_full_match(tf.io.read_file(storage.join(folder, MANIFEST)), run_pattern)
    with tf.control_dependencies([tf.debugging.Assert(is_same_run, [replaced(folder)])]):
        return tf.data.TFRecordDataset(tf.identity(path), "GZIP" if manifest.compression == "gzip" else "")


def _read_in_python(path: tf.Tensor, folder: str, manifest: Manifest) -> tf.data.Dataset:
    """Reads a file of any format, or a remote one, through a generator."""

    def example_batches(encoded_path: bytes) -> Iterator[np.ndarray]:
        shard = read_examples(encoded_path.decode(), manifest)
        with same_run(folder, manifest.run_id):
            records = next(shard, None)  # Once the file is open, it stays the same one.
        while records is not None:
            yield np.array(records, object)
            records = next(shard, None)

    batches = tf.data.Dataset.from_generator(
        example_batches, output_signature=tf.TensorSpec([None], tf.string), args=[path]
    )
    return batches.prefetch(2).unbatch()


def _shuffle_buffer_rows(features: Mapping[str, Feature]) -> int:
    """Returns about as many rows as fit in the shuffle's memory budget."""
    value_counts = [math.prod(size or _GUESSED_LIST_LENGTH for size in feature.shape) for feature in features.values()]
    row_bytes = sum(4 * count + 32 for count in value_counts)  # Each feature also has a name and some framing.
    return min(max(_SHUFFLE_BYTES // row_bytes, _MIN_SHUFFLE_ROWS), _MAX_SHUFFLE_ROWS)
