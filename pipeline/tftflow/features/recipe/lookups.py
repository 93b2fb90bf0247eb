"""A lookup: a small table that is joined to each row, inside the graph.

A hash table gives each key's position in the table, and each joined column is a tensor from which those positions are
gathered. The tensors have one more row than the table, which is missing, for the keys that the table lacks.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tftflow.columns import buffers
from tftflow.columns.casting import narrowed
from tftflow.columns.inference.precision import AllBut, Needs
from tftflow.columns.kinds import Column, Kind
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.config.settings import InputSettings, LookupSettings
from tftflow.errors import JobFailure, ManyErrors, TftflowError, listed, suggest
from tftflow.features.steps.tables import Asset, Tables
from tftflow.features.summaries.tokens import as_tokens
from tftflow.graph.tensors import flat_array, tf
from tftflow.graph.values import Values, both, joined_key
from tftflow.input.blocks import Block
from tftflow.input.rows import read_block
from tftflow.input.selection import Selection
from tftflow.input.source import Source, Uses, inspect_input
from tftflow.system import storage

MAX_ROWS = 10_000_000
MAX_BYTES = 512 << 20  # of its keys and joined columns, in memory
_MAX_FILE_BYTES = 2 << 30  # uncompressed
_ROWS_AT_ONCE = 200_000  # whose keys become text, which takes several copies of them
_BYTES_AT_ONCE = 64 << 20  # of text, that become one tensor


@dataclass(frozen=True)
class Lookup:
    """One entry of the config's `lookups`. It holds the table's files and types, and reads the rows when asked."""

    name: str
    on: dict[str, str]  # the input's key columns -> the table's
    columns: tuple[str, ...]  # the table's names for those that are joined
    read_spec: ReadSpec
    files: tuple[InputFile, ...]
    rows: int = 0
    example: tuple[str, ...] = ()  # of a key, for messages
    _: KW_ONLY
    is_fitted: bool = False  # whether its one file is the Parquet copy that a fit saved of `read`'s result

    def kind(self, column: str) -> Column:
        return self.read_spec.columns[self.read_spec.names.index(column)]

    @property
    def asset_name(self) -> str:
        return f"lookup {self.name}"

    def read(self) -> pa.Table:
        """Returns the rows that have a key. They stay in chunks, since joining those would hold them twice."""
        if self.is_fitted:
            return pq.ParquetFile(pa.BufferReader(storage.read_bytes(self.files[0].path))).read()
        batches: list[pa.RecordBatch] = []
        block = Block(0, tuple(Part(file) for file in self.files if file.size))
        for rows in read_block(block, self.read_spec, Selection()):
            if rows.bad:
                row = rows.bad[0]
                raise TftflowError(f"{row.file}, line {row.line}: {row.reason}. A lookup takes no bad row.")
            batches += map(self._keyed_rows, rows.splits.values())
            if sum(map(len, batches)) > MAX_ROWS or sum(batch.nbytes for batch in batches) > MAX_BYTES:
                raise _too_large()
        return pa.Table.from_batches(batches)

    def _keyed_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the keys and the joined columns of the rows that have a whole key."""
        has_key = functools.reduce(pc.and_, (batch[key].is_valid() for key in self.on.values()))
        batch = batch.select(list(dict.fromkeys([*self.on.values(), *self.columns])))
        return batch.filter(has_key) if has_key.false_count else batch

    def check_rounded_keys(self, keys: Collection[str]) -> None:
        """Refuses a table whose keys repeat once they are rounded to float32, as these ``keys`` of the input are."""
        to_round = [self.on[key] for key in keys if self.kind(self.on[key]).is_float64]
        if not to_round:
            return
        table = self.read()
        compared = {
            name: narrowed(table[name].combine_chunks(), "float") if name in to_round else table[name]
            for name in self.on.values()
        }
        _check_unique(compared, f"Keys are compared as float32 here, since the input's {listed(keys)} is one.")

    def positions(self, keys: list[Values], tables: Tables) -> Values:
        """Returns each row's position in the table. Where its key is not there, that is missing, and past the end."""
        dtypes = [_common_dtype(self.kind(name), key) for name, key in zip(self.on.values(), keys, strict=True)]
        queries = _key_text(keys, dtypes)
        if self.rows:
            [index] = tables.shared(json.dumps([self.name, dtypes]), lambda: [self._hash_table(dtypes, tables)])
            positions = tf.raw_ops.LookupTableFindV2(
                table_handle=index.resource_handle, keys=queries, default_value=tf.constant(self.rows, tf.int64)
            )
        else:
            positions = tf.zeros_like(queries, tf.int64)
        positions = tf.ensure_shape(positions, queries.shape)
        return Values(positions, positions < self.rows)

    def _hash_table(self, dtypes: Sequence[str], tables: Tables) -> Any:
        """Returns a TensorFlow table from the text of each key to its position. It is saved as one line a key."""
        kinds = [self.kind(name) for name in self.on.values()]

        def lines_of(batch: pa.RecordBatch) -> pa.Array:
            keys = [Values.from_arrow(batch[kind.name], kind).as_tensors() for kind in kinds]
            return flat_array(_key_text(keys, dtypes))

        batches = self._take_columns(tables, self.on.values()).to_batches(_ROWS_AT_ONCE)
        lines = pa.concat_arrays([lines_of(batch) for batch in batches])
        is_empty = pc.equal(pc.binary_length(lines), 0)
        if is_empty.true_count:
            # A fraction matches no int and so has no text, but it needs a line of its own. It gets "#" and its number.
            placeholders = pc.binary_replace_slice(as_tokens(np.flatnonzero(buffers.flags(is_empty))), 0, 0, "#")
            lines = pc.replace_with_mask(lines, is_empty, placeholders)
        return tables.table(lines, self.rows, Asset(self.asset_name, lines))

    def column(self, name: str, positions: Values, tables: Tables) -> Values:
        """Returns the cells of one of the table's columns at these positions."""
        kind = self.kind(name)
        tensors = tables.shared(json.dumps([self.name, name]), lambda: self._column_tensors(name, tables))
        if kind.type == "string":
            text, spans, present, *splits = tensors
            indices, row_splits = _flat_indices(positions.values, splits)
            starts, sizes = tf.unstack(tf.gather(spans, indices), axis=-1)
            values = tf.ensure_shape(tf.strings.substr(text, starts, sizes), starts.shape)
        else:
            numbers, present, *splits = tensors
            indices, row_splits = _flat_indices(positions.values, splits)
            values = tf.gather(numbers, indices)
        return Values(values, tf.gather(present, indices), row_splits, cardinality=2 if kind.type == "bool" else None)

    def _column_tensors(self, name: str, tables: Tables) -> list[tf.Tensor]:
        """Returns what the graph stores of a column: `_stored_values`, the mask, and the row splits of any lists."""
        cells = self._take_columns(tables, [name])[name]
        cells = pa.concat_arrays([*cells.chunks, pa.nulls(1, cells.type)])  # The null is for keys that are not found.
        x = Values.from_arrow(cells, self.kind(name))
        pa.default_memory_pool().release_unused()
        return [tables.stored(tf.convert_to_tensor(array)) for array in (*_stored_values(x), x.present, *x.splits)]

    def _take_columns(self, tables: Tables, names: Collection[str]) -> pa.Table:
        """Takes these columns out of a cached copy of the table.

        A column becomes tensors once, so it need not stay in memory after that. One that is wanted again is read again.
        """
        cached = tables.once((self.asset_name,), dict[str, pa.ChunkedArray])
        if not cached.keys() >= set(names):
            table = self.read()
            cached.update(zip(table.schema.names, table.columns, strict=True))
        return pa.table({name: cached.pop(name) for name in dict.fromkeys(names)})


def _flat_indices(rows: tf.Tensor, splits: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
    """Returns where the values of these rows lie in a flat column, and the row splits of the rows' own lists."""
    indices = rows
    row_splits = []
    for level in splits:
        items = tf.ragged.range(tf.gather(level, indices), tf.gather(level, indices + 1))
        indices = items.values
        row_splits.append(items.row_splits)
    return indices, tuple(row_splits)


def _stored_values(x: Values) -> list[Any]:
    """Returns a column's numbers, or its text as one string with each cell's start and size in it.

    As strings of their own, short cells would take 80 bytes each.
    """
    if not isinstance(x.values, pa.Array):
        return [np.where(x.present, x.values, np.nan) if x.values.dtype.kind == "f" else x.values]
    offsets = buffers.offsets_of(x.values)
    sizes = np.where(x.present.ravel(), np.diff(offsets), 0)
    spans = np.stack([offsets[:-1] - offsets[0], sizes], axis=-1, dtype=np.int32)
    data = buffers.bytes_of(x.values)
    pieces = np.array_split(data, 1 + len(data) // _BYTES_AT_ONCE)  # tf.constant makes three copies of its argument.
    return [tf.strings.join([tf.constant(piece.tobytes()) for piece in pieces]), spans.reshape(*x.present.shape, 2)]


def _common_dtype(table_kind: Column, key: Values) -> str:
    """Returns the dtype in which two keys are compared: the coarser, so that ids saved as floats match ints."""
    coarsest_first = ("string", "int64", "float32", "float64")
    return min(table_kind.dtype, key.values.dtype.name, key=coarsest_first.index)


def _key_text(keys: Sequence[Values], dtypes: Sequence[str]) -> tf.Tensor:
    """Returns one string for each row's key. The input's rows and the table's both go through this."""
    return joined_key([_in_dtype(key, dtype) for key, dtype in zip(keys, dtypes, strict=True)]).values


def _in_dtype(key: Values, dtype: str) -> Values:
    """Returns a key in the dtype in which it is compared. A float that no int64 equals becomes missing."""
    if dtype == key.values.dtype.name:
        return key
    if dtype == "float32":
        return key.narrowed(Kind("float"))
    fits = (key.values == tf.floor(key.values)) & (tf.abs(key.values) < 2.0**63)
    return Values(tf.cast(tf.where(fits, key.values, 0), tf.int64), both(key.present, fits))


def _check_unique(keys: Mapping[str, pa.Array], remark: str = "") -> None:
    """Refuses a table in which two rows have the same key."""
    table = pa.table({name: _without_negative_zero(column) for name, column in keys.items()})
    if any(pc.count_distinct(column).as_py() == len(table) for column in table.columns):
        return  # One column is unique by itself, which is much cheaper to see.
    counts = table.group_by(table.column_names, use_threads=False).aggregate([([], "count_all")])
    if len(counts) < len(table):
        *values, count = counts.filter(pc.greater(counts.columns[-1], 1)).slice(0, 1).columns
        example = ", ".join(f"{key} = {shown(value[0].as_py())}" for key, value in zip(keys, values, strict=True))
        advice = "Keep one row a key, or add a column to `on`."
        raise TftflowError(f"{count[0]} rows have the key {example}. {advice} {remark}".strip())


def _without_negative_zero(column: pa.Array) -> pa.Array:
    """Turns -0.0 into 0.0 by adding 0. Arrow would count them as different keys."""
    return pc.add(column, pa.scalar(0, column.type)) if pa.types.is_floating(column.type) else column


def _too_large() -> TftflowError:
    return TftflowError(
        f"a lookup holds at most {MAX_ROWS:,} rows and {MAX_BYTES >> 20} MiB of values, from "
        f"{_MAX_FILE_BYTES >> 30} GiB of uncompressed files, since every worker and server keeps it in memory. Name "
        "fewer `columns`, or join the table first, as in a BigQuery query in input.query."
    )


def plan_lookup(name: str, settings: LookupSettings, needs: Needs, warnings: list[str]) -> Lookup:
    """Finds a table's files and types, and adds to ``warnings``. It reads the whole table, to refuse a repeated key."""
    try:
        return _plan(name, settings, needs, warnings)
    except (TftflowError, JobFailure) as failure:
        errors = failure.errors if isinstance(failure, ManyErrors) else [failure]
        messages = (_about_lookup(JobFailure.message_in(str(error)) or str(error), name) for error in errors)
        raise ManyErrors([TftflowError(message, ("lookups", name)) for message in messages]) from None


def _about_lookup(message: str, name: str) -> str:
    """Rewords a message of the code that reads the input, so that it names the lookup and the lookup's settings."""
    return f"lookup {name!r}: " + re.sub(r"\binput\.(?=csv\.|types|files)", lambda _: f"lookups.{name}.", message)


def _plan(name: str, settings: LookupSettings, needs: Needs, warnings: list[str]) -> Lookup:
    keys = list(settings.on.values())
    source = _inspect_table(settings, needs)
    columns = settings.columns
    if columns is None:
        columns = tuple(column for column in source.read_spec.names if column not in (*keys, source.row_numbers))
    files = tuple(replace(file, split=None) for file in source.files)
    lookup = Lookup(name, settings.on, tuple(dict.fromkeys(columns)), source.read_spec, files)
    for key in keys:
        if lookup.kind(key).shape:
            raise TftflowError(f"the key {key!r} holds lists, and a key is one value a row.")

    table = lookup.read()
    _check_unique({key: table[key] for key in keys})
    warnings += [_about_lookup(warning, name) for warning in source.warnings]
    example = tuple(shown(table[key][0].as_py()) for key in keys) if len(table) else ()
    return replace(lookup, rows=len(table), example=example)


def _inspect_table(settings: LookupSettings, needs: Needs) -> Source:
    """Samples a table's files as if they were an input. It refuses a table that lacks a column or is too large."""
    as_input = InputSettings(files=settings.files, format=settings.format, types=settings.types, csv=settings.csv)
    if as_input.is_bigquery:
        raise TftflowError("a lookup reads files, not BigQuery. Export the table, or join it in input.query.")
    wanted = [*settings.on.values(), *(settings.columns or ())]
    unused = () if settings.columns is None else AllBut(set(wanted))
    uses = Uses(set(wanted), needs=needs, varying_folders=True)
    source = inspect_input(as_input, user_code=False, unused=unused, uses=uses)
    names = source.read_spec.names
    for column in wanted:
        if column not in names:
            raise TftflowError(f"the table has no column {column!r}. {suggest(column, names)}")
    if source.estimated_bytes > _MAX_FILE_BYTES:
        raise _too_large()
    return source
