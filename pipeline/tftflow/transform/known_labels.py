"""Transforms the labels of scored rows. Each is computed for the rows that have it, and is missing in the others."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.tfxio import tensor_columns
from tftflow.graph.batches import output_columns, to_tensors
from tftflow.graph.labels import label_observations
from tftflow.graph.transform_fn import TransformFn
from tftflow.input.optional_labels import lacks_label_column
from tftflow.output.feature_columns import has_indices, stored_columns
from tftflow.output.manifest import Feature


class KnownLabel(NamedTuple):
    """One label of a batch."""

    columns: dict[str, pa.Array]  # as they are stored, with null where a row has no label
    gaps: int
    new_classes: int  # those of the gaps where the row has a class that the fit has no id for


class KnownLabels:
    """Computes each label apart from the features, with the part of the graph that gives it."""

    def __init__(
        self, transform_fn: TransformFn, features: Mapping[str, Feature], read_spec: ReadSpec, optional: Collection[str]
    ) -> None:
        """``optional`` are the label columns that a row may lack."""
        self.features = {name: feature for name, feature in features.items() if feature.role == "label"}
        self._transform_fn = transform_fn
        self._read_spec = read_spec
        self._optional = optional
        self._columns_by_input = tensor_columns(read_spec) if read_spec.schema else {}

    def compute(self, name: str, raw: pa.RecordBatch) -> KnownLabel:
        feature = self.features[name]
        graph = self._transform_fn.only(name)
        inputs = [column for tensor in graph.input_specs for column in self._columns_by_input.get(tensor, [tensor])]
        rows = np.flatnonzero(self._has_label(feature, inputs, raw))
        cells = raw.drop_columns([label for label in self._optional if label not in inputs]).take(rows)
        is_valid, new_classes = self._checked(name, cells)
        rows = rows[is_valid]
        cells = cells.filter(is_valid)
        if not len(rows):
            nulls = {column.name: pa.nulls(len(raw), column.arrow_type) for column in stored_columns(name, feature)}
            return KnownLabel(nulls, len(raw), new_classes)

        tensor = graph.apply(to_tensors(cells, self._read_spec, graph.input_specs))[name]
        stored = output_columns(name, tensor, len(rows), indexed=has_indices(feature))
        # Each value goes back to its row of the batch, and the other rows get null.
        places = np.full(len(raw), -1)
        places[rows] = np.arange(len(rows))
        indices = pa.array(places, mask=places < 0)
        columns = {column: values.take(indices) for column, values in stored.items()}
        return KnownLabel(columns, len(raw) - len(rows), new_classes)

    def _has_label(self, feature: Feature, inputs: Collection[str], raw: pa.RecordBatch) -> np.ndarray:
        """Returns a mask of the rows that have all the label columns that this feature is made of."""
        has_label = np.ones(len(raw), bool)
        for label in self._optional:
            if label in feature.columns or label in inputs:
                has_label &= ~buffers.flags(raw[lacks_label_column(label)])
        return has_label

    def _checked(self, name: str, cells: pa.RecordBatch) -> tuple[np.ndarray, int]:
        """Returns a mask of the rows that get a true label, and how many others have a class that has no id."""
        is_valid = np.ones(len(cells), bool)
        new_classes = 0
        if not len(cells):
            return is_valid, new_classes
        for observation, rows in label_observations(self._transform_fn, self._read_spec, cells):
            if observation.subject == repr(name):
                is_valid[rows] = False
                if observation.kind == "new_class":
                    new_classes += len(rows)
        return is_valid, new_classes


def with_gaps(feature: Feature) -> Feature:
    """Describes a label or a weight that some rows lack. It is stored as a kept column with gaps is."""
    if feature.tensor != "dense":
        return feature
    return feature.model_copy(update={"tensor": "sparse", "shape": [None] if feature.shape else []})
