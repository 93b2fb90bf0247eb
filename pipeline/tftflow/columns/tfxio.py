"""Puts raw batches in the layout that tfx-bsl's TensorAdapter turns into tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.casting import narrowed
from tftflow.columns.dictionaries import decoded
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema import Representation, column_names, raw_schema, representations, source_paths


def tensor_representations(read_spec: ReadSpec) -> dict[str, Representation]:
    """Returns those of the schema's tensors whose columns are all read."""
    names = set(read_spec.names)
    schema = raw_schema(read_spec)
    columns = column_names(schema)
    return {
        name: representation
        for name, representation in representations(schema).items()
        if all(columns.get(path) in names for path in source_paths(representation))
    }


def tensor_columns(read_spec: ReadSpec) -> dict[str, list[str]]:
    """Returns, for each tensor, the columns that it is made of."""
    columns = column_names(raw_schema(read_spec))
    return {
        name: [columns[path] for path in source_paths(representation)]
        for name, representation in tensor_representations(read_spec).items()
    }


def adapter_config(read_spec: ReadSpec) -> Any:
    """Returns the TensorAdapterConfig for the batches that `to_tfxio` makes."""
    from tfx_bsl.tfxio import tensor_adapter

    empty = pa.record_batch({column.name: pa.nulls(0, column.arrow_type) for column in read_spec.columns})
    return tensor_adapter.TensorAdapterConfig(to_tfxio(empty, read_spec).schema, tensor_representations(read_spec))


def to_tfxio(batch: pa.RecordBatch, read_spec: ReadSpec) -> pa.RecordBatch:
    """Returns the batch's raw columns as lists, in float32 or whole seconds. Lists of lists go inside a struct."""
    batch_columns = dict(zip(batch.schema.names, without_unused_gaps(batch, read_spec).columns, strict=True))
    arrays = {
        column.name: _as_lists(narrowed(batch_columns[column.name], column.type))
        for column in read_spec.columns
        if column.name in batch_columns
    }
    structs: dict[str, dict[str, pa.Array]] = {}
    for name, (parent, field_name) in _nested_paths(read_spec).items():
        if name in arrays:
            structs.setdefault(parent, {})[field_name] = arrays.pop(name)
    for parent, fields in structs.items():
        arrays[parent] = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))


def without_unused_gaps(batch: pa.RecordBatch, read_spec: ReadSpec) -> pa.RecordBatch:
    """Fills the missing cells of unused dense columns. A dense tensor needs a value in each row, even if unread."""
    for column in read_spec.columns:
        if column.tensor != "dense" or column.name not in read_spec.unused:
            continue
        index = batch.schema.get_field_index(column.name)
        if index >= 0 and batch[index].null_count:
            zero = b"0" if column.type == "string" else 0
            filler = pa.scalar([zero] * column.size if column.shape else zero)
            filled = pc.coalesce(decoded(batch[index]), filler.cast(column.arrow_type))
            batch = batch.set_column(index, column.name, filled)
    return batch


def _nested_paths(read_spec: ReadSpec) -> Mapping[str, tuple[str, ...]]:
    """Returns the path of each column that the schema has inside a struct."""
    if not any(column.shape == (None, None) for column in read_spec.columns):
        return {}
    return {name: path for path, name in column_names(raw_schema(read_spec)).items() if len(path) > 1}


def _as_lists(array: pa.Array) -> pa.Array:
    """Builds the lists anew, since the adapter refuses slices and reads a list's values without regard to offsets."""
    levels, values = buffers.unnest(decoded(array))
    return buffers.renest(levels, pa.concat_arrays([values]) if values.offset else values)
