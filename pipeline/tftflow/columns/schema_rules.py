"""Applies a user's schema to each batch: fills in defaults, checks composite tensors, and warns of broken rules.

A composite tensor is a sparse or a ragged one that is made of several columns, such as values and their indices.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns import buffers
from tftflow.columns.parsed import Fault
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema import Representation, column_names, leaf_features, representations, source_paths

# One check of a batch gives a mask of the rows that fail it, the column to blame, and the reason.
_CheckResult = tuple[np.ndarray, str, str]


class SchemaRules:
    """Holds what a schema asks of the columns that are read. Without a user's schema, it asks nothing."""

    def __init__(self, read_spec: ReadSpec) -> None:
        schema = schema_pb2.Schema.FromString(read_spec.schema or b"")
        read_names = set(read_spec.names)
        names = {path: name for path, name in column_names(schema).items() if name in read_names}
        tensors = [tensor for tensor in representations(schema).values() if names.keys() >= set(source_paths(tensor))]
        self._features = {names[path]: feature for path, feature in leaf_features(schema).items() if path in names}
        self._domains = {domain.name: domain for domain in schema.string_domain}
        self._domain_values: dict[str, pa.Array] = {}  # by feature, filled at first use
        self._defaults = [tensor.dense_tensor for tensor in filter(_has_default, tensors)]
        self._composites = list(filter(_is_composite, tensors))
        self.defaulted = {dense.column_name for dense in self._defaults}
        # The values of these columns pair up with those of another column, so none may be taken out.
        self.aligned = {names[path] for tensor in self._composites for path in source_paths(tensor)}

    def default_of(self, name: str) -> Any:
        """Returns the value that the schema gives a missing cell of this column, or None if it gives none."""
        for dense in self._defaults:
            if dense.column_name == name:
                return getattr(dense.default_value, dense.default_value.WhichOneof("kind"))
        return None

    def with_defaults(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Fills the missing cells of the columns that have a default."""
        for dense in self._defaults:
            index = batch.schema.get_field_index(dense.column_name)
            if index >= 0 and (array := batch.column(index)).null_count:
                default = self.default_of(dense.column_name)
                if dense.shape.dim:
                    default = [default] * math.prod(dim.size for dim in dense.shape.dim)
                batch = batch.set_column(index, dense.column_name, pc.coalesce(array, pa.scalar(default, array.type)))
        return batch

    def faults(self, batch: pa.RecordBatch) -> list[Fault]:
        """Returns a fault for each row whose indices or row lengths do not fit its values."""
        faults = []
        for tensor in self._composites:
            if all(path[-1] in batch.schema.names for path in source_paths(tensor)):
                checks = _sparse_checks if tensor.HasField("sparse_tensor") else _ragged_checks
                for is_wrong, column, reason in checks(tensor, batch):
                    faults += [Fault(row, column, reason) for row in np.flatnonzero(is_wrong).tolist()]
        return faults

    def warnings(self, batch: pa.RecordBatch) -> list[str]:
        """Returns a warning for each rule of presence, value count or domain that the batch breaks.

        The texts hold no counts, so that those of all batches fold into a few.
        """
        warnings = []
        for name, feature in self._features.items():
            array = batch.column(name)
            if array.null_count and feature.presence.min_fraction == 1:
                warnings.append(f"{name!r} is missing in some rows, though the schema has it always present.")
            levels, values = buffers.unnest(array)
            if _breaks_value_count(feature, levels):
                warnings.append(f"{name!r} has more or fewer values in some rows than the schema's value_count.")
            if self._leaves_domain(feature, values.drop_null()):
                warnings.append(f"{name!r} has values outside its domain in the schema.")
        return warnings

    def _leaves_domain(self, feature: schema_pb2.Feature, values: pa.Array) -> bool:
        kind = feature.WhichOneof("domain_info")
        if values.type != pa.large_binary():
            return kind in ("int_domain", "float_domain") and _leaves_range(getattr(feature, kind), values.to_numpy())
        domain = self._domains.get(feature.domain) if kind == "domain" else feature.string_domain
        if domain is None or not domain.value:
            return False
        if feature.name not in self._domain_values:
            self._domain_values[feature.name] = pa.array(list(domain.value), pa.large_binary())
        return bool(pc.is_in(values, self._domain_values[feature.name]).false_count)


def _has_default(tensor: Representation) -> bool:
    return tensor.dense_tensor.default_value.WhichOneof("kind") is not None


def _is_composite(tensor: Representation) -> bool:
    return bool(tensor.HasField("sparse_tensor") or tensor.ragged_tensor.partition)


def _breaks_value_count(feature: schema_pb2.Feature, levels: list[np.ndarray]) -> bool:
    if not feature.HasField("value_count") or len(levels) != 1:
        return False
    lengths = levels[0][levels[0] > 0]
    return _leaves_range(feature.value_count, lengths)


def _leaves_range(bounds: Any, numbers: np.ndarray) -> bool:
    """Tells whether a number is outside the bounds, which are a message with an optional min and max."""
    if bounds.HasField("min") and (numbers < bounds.min).any():
        return True
    return bool(bounds.HasField("max") and (numbers > bounds.max).any())


def _sparse_checks(tensor: Representation, batch: pa.RecordBatch) -> Iterator[_CheckResult]:
    """Checks that each index column has one index for each value, and that the indices are within the shape."""
    sparse = tensor.sparse_tensor
    value_counts = buffers.list_lengths(batch.column(sparse.value_column_name))
    sizes = [dim.size for dim in sparse.dense_shape.dim] or [-1] * len(sparse.index_column_names)  # -1 is any size
    for name, size in zip(sparse.index_column_names, sizes, strict=False):
        (lengths,), values = buffers.unnest(batch.column(name))
        yield lengths != value_counts, name, f"it has not one index for each value of {sparse.value_column_name!r}"
        indices = values.to_numpy()
        is_outside = indices < 0
        if size >= 0:
            is_outside |= indices >= size
        yield buffers.run_sums(is_outside, lengths) > 0, name, "an index is outside the sparse feature's size"


def _ragged_checks(tensor: Representation, batch: pa.RecordBatch) -> Iterator[_CheckResult]:
    """Checks, from the innermost partition outwards, that each one divides up exactly what lies inside it."""
    name = tensor.ragged_tensor.feature_path.step[-1]
    if len(tensor.ragged_tensor.feature_path.step) > 1:
        return
    counts = buffers.list_lengths(batch.column(name))
    for partition in reversed(tensor.ragged_tensor.partition):
        if partition.row_length:
            (lengths,), values = buffers.unnest(batch.column(partition.row_length))
            sizes = values.to_numpy()
            is_wrong = (buffers.run_sums(sizes, lengths) != counts) | (buffers.run_sums(sizes < 0, lengths) > 0)
            yield is_wrong, partition.row_length, f"its row lengths do not add up to the values of {name!r}"
            counts = lengths
        else:
            size = max(1, partition.uniform_row_length)
            yield counts % size != 0, name, f"its values do not fill rows of {size}"
            counts = counts // size
