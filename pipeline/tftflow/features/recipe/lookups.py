"""A small table that is joined to each row."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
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
from tftflow.input.source import Uses, inspect_input
from tftflow.system import storage

MAX_ROWS = 10_000_000
MAX_BYTES = 512 << 20  # of its keys and joined columns, in memory
_MAX_FILE_BYTES = 2 << 30  # uncompressed
_ROWS_AT_ONCE = 200_000  # whose keys become text, which takes several copies of them
_BYTES_AT_ONCE = 64 << 20


@dataclass(frozen=True)
class Lookup:
    name: str
    on: dict[str, str]  # the input's columns -> the table's
    columns: tuple[str, ...]  # the table's names for those that are joined
    read_spec: ReadSpec
    files: tuple[InputFile, ...]
    rows: int = 0
    example: tuple[str, ...] = ()  # of a key, for messages
    is_fitted: bool = False  # its one file is what `read` gave an earlier run

    def kind(self, column: str) -> Column:
        return self.read_spec.columns[self.read_spec.names.index(column)]

    @property
    def asset_name(self) -> str:
        return f"lookup {self.name}"

    def read(self) -> pa.Table:
        """The rows that have a key. They stay in pieces, since joining those would hold them twice."""
        if self.is_fitted:
            return pq.ParquetFile(pa.BufferReader(storage.read_bytes(self.files[0].path))).read()
        names, batches = list(dict.fromkeys([*self.on.values(), *self.columns])), []
        block = Block(0, tuple(Part(file) for file in self.files if file.size))
        for rows in read_block(block, self.read_spec, Selection()):
            if rows.bad:
                row = rows.bad[0]
                raise TftflowError(f"{row.file}, line {row.line}: {row.reason}. A lookup takes no bad row.")
            for batch in rows.splits.values():
                has_key = functools.reduce(pc.and_, (batch[key].is_valid() for key in self.on.values()))
                batches.append(batch.select(names).filter(has_key) if has_key.false_count else batch.select(names))
            if sum(map(len, batches)) > MAX_ROWS or sum(batch.nbytes for batch in batches) > MAX_BYTES:
                raise _too_large()
        return pa.Table.from_batches(batches)

    def check_rounded_keys(self, keys: Collection[str]) -> None:
        """``keys`` are the input's that are float32, so that the table's are compared as that too."""
        if rounded := [self.on[key] for key in keys if self.kind(self.on[key]).is_float64]:
            table = self.read()
            own = {
                name: narrowed(table[name].combine_chunks(), "float") if name in rounded else table[name]
                for name in self.on.values()
            }
            _check_unique(own, f"Keys are compared as float32 here, since the input's {listed(keys)} is one.")

    def places(self, keys: list[Values], tables: Tables) -> Values:
        """Each row's place in the table, which is one past its end where it is missing."""
        kinds = [self.kind(name) for name in self.on.values()]
        dtypes = [_common(kind, key) for kind, key in zip(kinds, keys, strict=True)]

        def lines_of(part: pa.RecordBatch) -> pa.Array:
            own = [Values.from_arrow(part[kind.name], kind).as_tensors() for kind in kinds]
            return flat_array(joined_key([*map(_comparable, own, dtypes)]).values)

        def index() -> list[Any]:
            parts = self._taken(tables, self.on.values()).to_batches(_ROWS_AT_ONCE)
            lines = pa.concat_arrays([*map(lines_of, parts)])
            if (is_empty := pc.equal(pc.binary_length(lines), 0)).true_count:
                # A fraction matches no int, but needs a line of its own.
                unused = pc.binary_replace_slice(as_tokens(np.flatnonzero(buffers.flags(is_empty))), 0, 0, "#")
                lines = pc.replace_with_mask(lines, is_empty, unused)
            return [tables.table(lines, self.rows, Asset(self.asset_name, lines))]

        queries = joined_key([*map(_comparable, keys, dtypes)]).values
        places = tf.zeros_like(queries, tf.int64)
        for table in tables.shared(json.dumps([self.name, dtypes]), index) if self.rows else ():
            absent = tf.constant(self.rows, tf.int64)
            places = tf.raw_ops.LookupTableFindV2(
                table_handle=table.resource_handle, keys=queries, default_value=absent
            )
        places = tf.ensure_shape(places, queries.shape)
        return Values(places, places < self.rows)

    def column(self, name: str, places: Values, tables: Tables) -> Values:
        kind = self.kind(name)

        def stored() -> list[tf.Tensor]:
            cells = self._taken(tables, [name])[name]
            cells = pa.concat_arrays([*cells.chunks, pa.nulls(1, cells.type)])  # for a key that is not found
            x = Values.from_arrow(cells, kind)
            pa.default_memory_pool().release_unused()
            return [tables.stored(tf.convert_to_tensor(one)) for one in (*_stored_values(x), x.present, *x.splits)]

        values, *rest = tables.shared(json.dumps([self.name, name]), stored)
        edges, present, *splits = rest if kind.type == "string" else [None, *rest]
        rows, found = places.values, list[tf.Tensor]()
        for level in splits:
            items = tf.ragged.range(tf.gather(level, rows), tf.gather(level, rows + 1))
            rows, found = items.values, [*found, items.row_splits]
        if edges is None:
            values = tf.gather(values, rows)
        else:
            starts, sizes = tf.unstack(tf.gather(edges, rows), axis=-1)
            values = tf.ensure_shape(tf.strings.substr(values, starts, sizes), starts.shape)
        return Values(values, tf.gather(present, rows), tuple(found), 2 if kind.type == "bool" else None)

    def _taken(self, tables: Tables, names: Collection[str]) -> pa.Table:
        """A column becomes tensors once, so it is not held after that. One that is wanted again is read again."""
        held = tables.once((self.asset_name,), dict[str, pa.ChunkedArray])
        if not held.keys() >= set(names):
            table = self.read()
            held |= zip(table.schema.names, table.columns, strict=True)
        return pa.table({name: held.pop(name) for name in dict.fromkeys(names)})


def _stored_values(x: Values) -> list[Any]:
    """Text is one string, with each cell's start and size: as strings of their own, short ones take 80 bytes each."""
    if not isinstance(x.values, pa.Array):
        return [np.where(x.present, x.values, np.nan) if x.values.dtype.kind == "f" else x.values]
    offsets = buffers.offsets_of(x.values)
    edges = np.stack([offsets[:-1] - offsets[0], np.diff(offsets) * x.present.ravel()], axis=-1, dtype=np.int32)
    data = buffers.bytes_of(x.values)
    pieces = np.array_split(data, 1 + len(data) // _BYTES_AT_ONCE)  # tf.constant makes three copies of what it is given
    return [tf.strings.join([tf.constant(piece.tobytes()) for piece in pieces]), edges.reshape(*x.present.shape, 2)]


def _common(kind: Column, key: Values) -> str:
    """The dtype in which two keys are compared: ids that pandas saved as floats match ints."""
    return next(
        dtype for dtype in ("string", "int64", "float32", "float64") if dtype in (kind.dtype, key.values.dtype.name)
    )


def _comparable(key: Values, dtype: str) -> Values:
    if dtype == key.values.dtype.name:
        return key
    if dtype == "float32":
        return key.narrowed(Kind("float"))
    fits = (key.values == tf.floor(key.values)) & (tf.abs(key.values) < 2.0**63)
    return Values(tf.cast(tf.where(fits, key.values, 0), tf.int64), both(key.present, fits))


def _check_unique(keys: Mapping[str, pa.Array], remark: str = "") -> None:
    table = pa.table(
        {
            name: pc.add(one, pa.scalar(0, one.type)) if pa.types.is_floating(one.type) else one
            for name, one in keys.items()
        }
    )  # -0 is 0
    if any(pc.count_distinct(column).as_py() == len(table) for column in table.columns):
        return
    counts = table.group_by(table.column_names, use_threads=False).aggregate([([], "count_all")])
    if len(counts) < len(table):
        *values, count = counts.filter(pc.greater(counts.columns[-1], 1)).slice(0, 1).columns
        example = ", ".join(f"{key} = {shown(one[0].as_py())}" for key, one in zip(keys, values, strict=True))
        advice = "Keep one row a key, or add a column to `on`."
        raise TftflowError(f"{count[0]} rows have the key {example}. {advice} {remark}".strip())


def _too_large() -> TftflowError:
    return TftflowError(
        f"a lookup holds at most {MAX_ROWS:,} rows and {MAX_BYTES >> 20} MiB of values, from "
        f"{_MAX_FILE_BYTES >> 30} GiB of uncompressed files, since every worker and server keeps it in memory. Name "
        "fewer `columns`, or join the table first, as in a BigQuery query in input.query."
    )


def plan_lookup(name: str, settings: LookupSettings, needs: Needs, warnings: list[str]) -> Lookup:
    """Reads the whole table once, to refuse a repeated key."""
    try:
        return _plan(name, settings, needs, warnings)
    except (TftflowError, JobFailure) as failure:
        errors = failure.errors if isinstance(failure, ManyErrors) else [failure]
        messages = (_own_words(JobFailure.message_in(str(error)) or str(error), name) for error in errors)
        raise ManyErrors([TftflowError(message, ("lookups", name)) for message in messages]) from None


def _own_words(message: str, name: str) -> str:
    return f"lookup {name!r}: " + re.sub(r"\binput\.(?=csv\.|types|files)", lambda _: f"lookups.{name}.", message)


def _plan(name: str, settings: LookupSettings, needs: Needs, warnings: list[str]) -> Lookup:
    keys = list(settings.on.values())
    given = InputSettings(files=settings.files, format=settings.format, types=settings.types, csv=settings.csv)
    if given.is_bigquery:
        raise TftflowError("a lookup reads files, not BigQuery. Export the table, or join it in input.query.")
    unused = () if settings.columns is None else AllBut({*keys, *settings.columns})
    uses = Uses({*keys, *(settings.columns or ())}, needs=needs, varying_folders=True)
    source = inspect_input(given, user_code=False, unused=unused, uses=uses)
    names = source.read_spec.names
    for column in (column for column in [*keys, *(settings.columns or ())] if column not in names):
        raise TftflowError(f"the table has no column {column!r}. {suggest(column, names)}")
    if source.estimated_bytes > _MAX_FILE_BYTES:
        raise _too_large()
    columns = (
        [c for c in names if c not in (*keys, source.row_numbers)] if settings.columns is None else settings.columns
    )
    files = tuple(replace(file, split=None) for file in source.files)
    lookup = Lookup(name, settings.on, tuple(dict.fromkeys(columns)), source.read_spec, files)
    for key in (key for key in keys if lookup.kind(key).shape):
        raise TftflowError(f"the key {key!r} holds lists, and a key is one value a row.")
    table = lookup.read()
    _check_unique({key: table[key] for key in keys})
    warnings += [_own_words(warning, name) for warning in source.warnings]
    return replace(lookup, rows=len(table), example=tuple(shown(table[key][0].as_py()) for key in keys if len(table)))
