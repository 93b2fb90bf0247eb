"""The columns that a job adds to its input: computed in SQL, or looked up in a table."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tftflow.columns.kinds import HIDDEN, Column, Kind, TensorKind
from tftflow.columns.parsed import shown
from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.config.settings import CheckSettings, Settings
from tftflow.errors import ConfigKey, TftflowError, raise_all, suggest
from tftflow.features.recipe.lineage import Lineage, sql_reads
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.steps.tables import Tables
from tftflow.graph.values import Values
from tftflow.input.randomness import condition_column

ColumnReader = Callable[[str], Values]


def matched_column(lookup: str) -> str:
    """The hidden column that is present where a lookup found its key."""
    return f"{HIDDEN}matched {lookup}"


@dataclass(frozen=True)
class Derived:
    raw: dict[str, Kind] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)  # each after those that it reads
    reads: dict[str, tuple[str, ...]] = field(default_factory=dict)
    sql: dict[str, str] = field(default_factory=dict)
    looked_up: dict[str, tuple[str, str]] = field(default_factory=dict)  # a column -> its lookup, and its name there
    lookups: dict[str, Lookup] = field(default_factory=dict)
    narrowed: tuple[str, ...] = ()  # the raw columns that are wide in a batch, but not in the graph
    exact: bool = True  # as in Compatibility

    @property
    def visible(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if not name.startswith(HIDDEN)}

    @functools.cached_property
    def kinds(self) -> dict[str, Kind]:
        """Of every column that a config can name."""
        return self.raw | {name: column.kind for name, column in self.visible.items()}

    @functools.cached_property
    def lineage(self) -> Lineage:
        computed = {name: read for name, read in self.reads.items() if name in self.sql}
        return Lineage(computed, {name: read for name, read in self.reads.items() if name not in self.sql})

    @property
    def files(self) -> list[InputFile]:
        return [file for lookup in self.lookups.values() for file in lookup.files]

    def with_conditions(self, texts: Iterable[str]) -> Derived:
        """With a hidden column for each of these that has none yet."""
        new = {name: text for text in texts if (name := condition_column(text)) not in self.sql}
        if not new:
            return self
        from tftflow.features.sql import column_names

        columns = self.columns | {name: _computed(name, text, self.kinds, self.exact) for name, text in new.items()}
        reads = self.reads | {name: column_names(text) for name, text in new.items()}
        return replace(self, columns=columns, reads=reads, sql=self.sql | new)

    def raw_behind(self, names: Iterable[str]) -> list[str]:
        return [name for name in self.lineage.columns_behind(names) if name not in self.columns]

    def reader(self, raw: ColumnReader, tables: Tables) -> ColumnReader:
        """Any column of a batch, from its raw ones. This is the one implementation, in the job and in serving."""

        @functools.cache
        def column(name: str) -> Values:
            if name in self.sql:
                from tftflow.features.sql import compile_sql

                kinds, text = {read: self.kinds[read] for read in self.reads[name]}, self.sql[name]
                compiled = tables.once(("sql", text, *kinds.values()), lambda: compile_sql(text, kinds, self.exact))
                return compiled.evaluate(column)
            if name not in self.looked_up:
                return raw(name)
            lookup, own_name = self.lookups[self.looked_up[name][0]], self.looked_up[name][1]
            if name == matched_column(lookup.name):
                return lookup.places([column(key).as_tensors() for key in lookup.on], tables)
            return lookup.column(own_name, column(matched_column(lookup.name)), tables)

        return column

    def added(self, names: Iterable[str], tables: Tables, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A raw batch with these columns too, for the filter, the splits, `keep`, the statistics and the fit."""
        column = self.reader(lambda name: Values.from_arrow(batch[name], self.raw[name]), tables)
        arrays = {
            name: column(name).to_arrow(self.columns[name])
            if len(batch)
            else pa.nulls(0, self.columns[name].arrow_type)
            for name in names
        }
        return pa.record_batch([*batch.columns, *arrays.values()], [*batch.schema.names, *arrays])


def expressions(settings: Settings) -> dict[str, tuple[str, ConfigKey]]:
    """Each column that is SQL, the hidden ones too, with its place in the config."""
    tests = [(entry, ("filter", index)) for index, entry in enumerate(settings.filter) if isinstance(entry, str)]
    where = settings.sample and settings.sample.where
    conditions: list[tuple[str, ConfigKey]] = [*tests, *([(where, ("sample", "where"))] if where else [])]
    conditions += [(one.expect, ("checks", index, "expect")) for index, one in enumerate(settings.checks) if one.expect]
    found = {name: (text, ("columns", name)) for name, text in settings.columns.items()}
    return {**found, **{condition_column(text): (text, key) for text, key in conditions}}


def checked_columns(check: CheckSettings) -> Sequence[str]:
    """The columns that a check looks at. For `expect` that is the hidden one of its SQL."""
    return [condition_column(check.expect)] if check.expect else check.unique or ()


def column_lineage(settings: Settings, lookups: Mapping[str, Lookup]) -> Lineage:
    """What each derived column is made from, which is known before the input's columns are."""
    looked_up = {
        name: tuple(lookup.on)
        for lookup in lookups.values()
        for name in [matched_column(lookup.name), *(f"{lookup.name}.{column}" for column in lookup.columns)]
    }
    return Lineage(sql_reads({name: text for name, (text, _) in expressions(settings).items()}), looked_up)


def plan_derived(
    settings: Settings,
    lookups: Mapping[str, Lookup],
    read_spec: ReadSpec,
    examples: Callable[[str], object] = lambda _: None,
    absent: Collection[str] = (),
) -> Derived:
    """``examples`` gives a value of a raw column, for a message. ``absent`` columns are left out."""
    raw = {column.name: column.kind for column in read_spec.columns}
    narrowed = tuple(column.name for column in read_spec.columns if column.is_float64 and not column.exact)
    derived = Derived(raw, lookups=dict(lookups), narrowed=narrowed, exact=read_spec.compatibility.exact)
    texts, reads, errors = expressions(settings), column_lineage(settings, lookups).derived, list[TftflowError]()
    texts = {name: text for name, text in texts.items() if name not in absent}
    reads = {name: read for name, read in reads.items() if name not in absent}
    keys: dict[str, ConfigKey] = {name: key for name, (_, key) in texts.items()}
    for lookup in lookups.values():
        for name, own in [(matched_column(lookup.name), ""), *((f"{lookup.name}.{c}", c) for c in lookup.columns)]:
            errors += [_taken(name, keys[name], "another column")] if name in keys else []
            derived.looked_up[name], keys[name] = (lookup.name, own), ("lookups", lookup.name, "on")
    raise_all(
        errors + [_taken(name, key, "a column of the input") for name, key in keys.items() if name in derived.raw]
    )
    try:
        order = [name for name in graphlib.TopologicalSorter(reads).static_order() if name in reads]
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise TftflowError(f"{' reads '.join(map(repr, circle))}. Break the circle.", keys[circle[0]]) from None
    kinds = dict(derived.raw)
    for name in order:
        if not any(other in reads and other not in kinds for other in reads[name]):  # or else that one is refused
            try:
                column = (
                    _computed(name, texts[name][0], kinds, derived.exact)
                    if name in texts
                    else _joined(name, derived, kinds, examples)
                )
            except TftflowError as error:
                errors.append(TftflowError(error.message, keys[name]))
                continue
            derived.columns[name], derived.reads[name], kinds[name] = column, tuple(reads[name]), column
    derived.sql.update({name: text for name, (text, _) in texts.items()})
    raise_all(errors)
    return replace(derived)  # which forgets the kinds that it has cached on the way


def derived_for(names: Iterable[str], sql: Mapping[str, str], lookups: Mapping[str, Lookup], raw: ReadSpec) -> Derived:
    """Only what these columns need. One that the table has itself is taken from there."""
    every = column_lineage(Settings(columns=dict(sql)), lookups)
    held = set(raw.names)
    lineage = Lineage(
        {name: read for name, read in every.computed.items() if name not in held},
        {name: keys for name, keys in every.looked_up.items() if name not in held},
    )
    needed = lineage.derived.keys() & lineage.columns_behind(names)
    joined = {name: one for name, one in lookups.items() if needed & {f"{name}.{column}" for column in one.columns}}
    return plan_derived(Settings(columns={name: sql[name] for name in sql if name in needed}), joined, raw)


def _taken(name: str, key: ConfigKey, other: str) -> TftflowError:
    return TftflowError(f"{name!r} is already {other}. Choose another name.", key)


def _computed(name: str, text: str, kinds: Mapping[str, Kind], exact: bool) -> Column:
    from tftflow.features.sql import compile_sql

    kind = compile_sql(text, {other: kind for other, kind in kinds.items() if not other.startswith(HIDDEN)}, exact).kind
    if name.startswith(HIDDEN) and kind.type != "bool":
        raise TftflowError(f"{text!r:.200} gives {kind.type}, and must be true or false. Compare it with something.")
    return Column(**vars(kind), name=name, exact=True, reason=" ".join(text.split()))


def _joined(name: str, derived: Derived, kinds: Mapping[str, Kind], examples: Callable[[str], object]) -> Column:
    lookup, own = derived.lookups[derived.looked_up[name][0]], derived.looked_up[name][1]
    for (key, other), example in zip(lookup.on.items(), lookup.example or "?" * len(lookup.on), strict=True):
        if key not in kinds:
            raise TftflowError(f"the input has no column {key!r}. {suggest(key, derived.kinds)}")
        types = {kinds[key].type, lookup.kind(other).type}
        if kinds[key].shape or (len(types) > 1 and types != {"int", "float"}):
            given = f", such as {shown(value)}" if (value := examples(key)) is not None else ""
            raise TftflowError(
                f"{key!r} is {kinds[key]}{given}, and cannot match the table's {other!r}, which is "
                f"{lookup.kind(other)}, such as {example}. Give both one type, in input.types or "
                f"lookups.{lookup.name}.types."
            )
    if name.startswith(HIDDEN):
        lookup.check_rounded_keys([key for key in lookup.on if kinds[key].dtype == "float32"])
    kind = Kind("int") if name.startswith(HIDDEN) else lookup.kind(own)
    tensor: TensorKind = "ragged" if kind.layout == "nested list" else "sparse"
    return Column(
        kind.type,
        kind.shape,
        name=name,
        tensor=tensor,
        is_float64=kind.is_float64,
        exact=True,
        reason=f"looked up by {', '.join(lookup.on)}",
    )
