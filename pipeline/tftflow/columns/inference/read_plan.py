"""The columns to read: inferred from the sample, fixed by a schema, or inherited from a fitted run."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns import buffers, shaping
from tftflow.columns.casting import Target
from tftflow.columns.inference import cell_formats, precision, profiles, sample_checks, second_look
from tftflow.columns.inference.ambiguities import Ambiguity
from tftflow.columns.inference.precision import Needs
from tftflow.columns.inference.text_types import Guess, Guesses
from tftflow.columns.kinds import STORAGE, Column, TensorKind, type_named
from tftflow.columns.parsed import Fault, Sample, joined
from tftflow.columns.read_spec import PLAIN, CellFormat, InputFile, ReadSpec, RunState
from tftflow.columns.schema import representations, schema_columns, source_paths
from tftflow.columns.schema_rules import SchemaRules
from tftflow.config.settings import CsvSettings, InputSettings
from tftflow.errors import TftflowError, listed, raise_all, suggest

_TYPES = ("input", "types")


@dataclass(frozen=True)
class ColumnDemands:
    """What the caller says about the columns, before any file is opened."""

    settings: InputSettings
    user_code: bool
    schema: schema_pb2.Schema | None
    inherited: ReadSpec | None
    optional: Collection[str]
    unused: Container[str]
    unread_by_code: Callable[[ReadSpec], Collection[str]] | None = None
    needs: Needs = field(default_factory=Needs)
    used_if_present: Container[str] = ()  # as in RunState
    may_be_empty: Collection[str] = ()  # optional columns that count as present even if the sample has no value

    @functools.cached_property
    def columns(self) -> list[Column]:
        """None when they are to be inferred."""
        if self.inherited:
            return list(self.inherited.columns)
        return [] if self.schema is None else schema_columns(self.schema)

    @functools.cached_property
    def schema_bytes(self) -> bytes | None:
        if self.inherited:
            return self.inherited.schema
        return None if self.schema is None else bytes(self.schema.SerializeToString(deterministic=True))

    @property
    def absent_is_missing(self) -> bool:
        return self.settings.absent_columns == "missing"

    @property
    def csv_settings(self) -> CsvSettings:
        """CsvCoder's multivalent columns may name a sparse feature, which stands for its index and value columns."""
        tensors = representations(schema_pb2.Schema.FromString(self.schema_bytes or b""))
        names = [
            column
            for name in self.settings.csv.multivalent_columns
            for column in ([path[-1] for path in source_paths(tensors[name])] if name in tensors else [name])
        ]
        nulls = self.settings.csv.null_values
        nulls = self.inherited.null_values if nulls is None and self.inherited else nulls
        return self.settings.csv.model_copy(update={"multivalent_columns": tuple(names), "null_values": nulls})


@dataclass
class ColumnPlan:
    read_spec: ReadSpec
    files: list[InputFile]  # the sampled ones, each with its own formats
    batch: pa.RecordBatch = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)  # what to say of the sample's
    bad_row_count: int = 0
    ambiguities: dict[str, Ambiguity] = field(default_factory=dict)
    two_spellings: dict[str, tuple[str, str]] = field(default_factory=dict)
    accents: dict[str, str] = field(default_factory=dict)  # the sample's, where the ReadSpec has the fit's


def plan_read_spec(sample: Sample, demands: ColumnDemands) -> ColumnPlan:
    known = [column.name for column in demands.columns] or sample.names
    raise_all(
        [
            TftflowError(f"input.types names {name!r}, which is no column. {suggest(name, known)}", (*_TYPES, name))
            for name in demands.settings.types
            if name not in {*known, *sample.names, *sample.unread} and not demands.inherited
            if demands.columns or not demands.absent_is_missing
            if name not in demands.unused or is_misspelt(name, set(known) - set(demands.settings.types))
        ]
    )
    plan = _with_known_columns(sample, demands) if demands.columns else _with_inferred_columns(sample, demands)
    read = set(plan.read_spec.names)
    ignored = tuple(name for name in (*sample.names, *sample.unread) if name not in read)
    unused = {name for name in read if name in demands.unused}
    plan.read_spec = replace(plan.read_spec, ignored=ignored, unused=tuple(sorted(unused)))
    if ignored:
        why = "the fitted run did not read them" if demands.inherited else "the schema does not use them"
        plan.notes.append(f"Columns that are not read{f', as {why}' if demands.columns else ''}: {listed(ignored, 6)}.")
    _keep_nan(plan, sample, demands)
    batch, faults = _choose_precision(plan, sample, demands)
    if demands.user_code and not demands.columns:
        batch, faults = _choose_tensors(plan, sample, batch, faults, demands.settings.infer_feature_shape)
    if demands.unread_by_code:
        unused.update(demands.unread_by_code(plan.read_spec))
        plan.read_spec = replace(plan.read_spec, unused=tuple(sorted(unused)))
    if (lacking := sorted(read.intersection(sample.lacking) - unused)) and not demands.absent_is_missing:
        raise TftflowError(
            f"{sample.lacking[lacking[0]]}. Add what is missing, leave one of the files out, or `drop` the column. "
            "To read its cells as missing, set input.absent_columns: missing.",
            ("input", "files"),
        )
    faults = [fault for fault in faults if fault.column not in unused]
    sound = np.ones(batch.num_rows, bool)
    sound[[fault.row for fault in faults]] = False
    plan.batch = batch.filter(pa.array(sound)) if faults else batch
    plan.bad_rows = list(sample_checks.bad_row_warnings(sample, faults))
    plan.bad_row_count = len(sample.broken) + int(np.count_nonzero(~sound))
    spec, fitted = plan.read_spec, demands.inherited
    accents = {name: form for name, form in plan.accents.items() if name not in {*unused, *demands.settings.types}}
    raise_all(
        [
            *sample_checks.ambiguous_columns(sample, spec, plan.ambiguities, demands.needs),
            *sample_checks.unreadable_columns(sample, spec),
            *sample_checks.other_accents(sample, accents, fitted.accents if fitted else {}),
            *sample_checks.other_epoch_units(sample, plan.batch, faults),
            *sample_checks.serial_dates(sample, spec, plan.batch),
            *(() if fitted else sample_checks.dates_as_epochs(spec, plan.batch, demands.needs)),
        ]
    )
    plan.warnings += sample_checks.spelling_warnings(spec, plan.two_spellings, demands.needs)
    return plan


def is_misspelt(name: str, others: Collection[str]) -> bool:
    """Whether a name that the input lacks is likelier a slip for one of these than a column that has gone."""
    return bool(difflib.get_close_matches(name.casefold(), [other.casefold() for other in others], cutoff=0.7))


def _keep_nan(plan: ColumnPlan, sample: Sample, demands: ColumnDemands) -> None:
    """User code gets the floats of Examples as TFT's own decoder gives them."""
    if any(word.strip().lower() == "nan" for word in plan.read_spec.null_values or ()):
        return
    if fitted := demands.inherited:
        plan.read_spec = replace(plan.read_spec, keeps_nan=fitted.keeps_nan, sampled_nan=fitted.sampled_nan)
    elif demands.user_code and sample.format.holds_examples:
        floats = {one.name: _stored_floats(sample, one.name) for one in plan.read_spec.columns if one.type == "float"}
        odd = [name for name, values in floats.items() if pc.all(pc.is_finite(values)).as_py() is False]
        with_nan = tuple(name for name in odd if pc.any(pc.is_nan(floats[name])).as_py())
        plan.read_spec = replace(plan.read_spec, keeps_nan=tuple(floats), sampled_nan=with_nan)
        plan.notes += [f"NaN and infinity in {listed(odd, 6)} reach the code as they are stored."] if odd else []


def _stored_floats(sample: Sample, name: str) -> pa.ChunkedArray:
    values = (buffers.unnest(array)[1] for array in sample.arrays(name))
    return pa.chunked_array([one for one in values if one.type == pa.float32()], pa.float32())


def _convert(sample: Sample, plan: ColumnPlan) -> tuple[pa.RecordBatch, list[Fault]]:
    rules = SchemaRules(plan.read_spec)
    targets = shaping.targets_of(plan.read_spec, rules.aligned)
    batches: list[pa.RecordBatch] = []
    faults: list[Fault] = []
    for formats, groups in itertools.groupby(sample.groups, lambda group: plan.files[group.file].cell_formats):
        batch, found = shaping.convert_groups(joined(list(groups)), shaping.for_file(targets, formats))
        first = sum(map(len, batches))
        faults += [fault._replace(row=fault.row + first) for fault in found]
        batches.append(batch)
    batch = buffers.concat_batches(batches)
    return rules.with_defaults(batch), faults + rules.faults(batch)


def _choose_precision(plan: ColumnPlan, sample: Sample, demands: ColumnDemands) -> tuple[pa.RecordBatch, list[Fault]]:
    """Settles the columns' precision, and gives the sample in it."""
    spec, given, needs = plan.read_spec, demands.settings.types, demands.needs
    composite = SchemaRules(spec).aligned

    def read_as(columns: Iterable[Column]) -> None:
        pairs = zip(spec.columns, columns, strict=True)
        plan.read_spec = replace(spec, columns=tuple(old if old.name in composite else new for old, new in pairs))

    def is_float32(name: str) -> bool:
        held = {buffers.unnest(array)[1].type for array in sample.arrays(name)} - {pa.null()}
        return sample.format.holds_examples or (bool(held) and held <= {pa.float32(), pa.float16()})

    if not spec.compatibility.exact:
        return _convert(sample, plan)
    read_as(precision.widest(one, given.get(one.name), needs, is_float32(one.name)) for one in spec.columns)
    (batch, faults), widest = _convert(sample, plan), plan.read_spec.columns
    read_as(
        precision.settled(one, batch[one.name], given.get(one.name), needs)
        if wide.is_float64 and not one.exact
        else wide
        for one, wide in zip(spec.columns, widest, strict=True)
    )
    for index, (before, column) in enumerate(zip(widest, plan.read_spec.columns, strict=True)):
        if before != column:  # the values are what the column counts by now, and hold no marker
            target = Target(replace(column, unit="s"), keeps_nan=column.name in spec.keeps_nan, keeps_gaps=True)
            array, found = shaping.convert(batch[index], len(batch), target)
            batch, faults = batch.set_column(index, column.name, array), faults + found
    return batch, faults


def _choose_tensors(
    plan: ColumnPlan, sample: Sample, batch: pa.RecordBatch, faults: list[Fault], infer_shape: bool
) -> tuple[pa.RecordBatch, list[Fault]]:
    bad_cells = Counter(column for _, column in {fault[:2] for fault in faults})
    columns = tuple(
        replace(column, reason=f"{column.reason}; {column.tensor}: not used")
        if column.name in plan.read_spec.unused
        else profiles.for_user_code(column, max(0, array.null_count - bad_cells[column.name]), sample, infer_shape)
        for column, array in zip(plan.read_spec.columns, batch.columns, strict=True)
    )
    plan.read_spec = replace(plan.read_spec, columns=columns)
    is_flat_text = sample.format.is_text and not (sample.dialect and sample.dialect.multivalent_columns)
    # In flat text, the kind of tensor changes nothing in a batch.
    return (batch, faults) if is_flat_text else _convert(sample, plan)


def _with_inferred_columns(sample: Sample, demands: ColumnDemands) -> ColumnPlan:
    given = {name: type_named(one) for name, one in demands.settings.types.items()}
    names = sorted(sample.names) if sample.format.holds_examples else sample.names
    names = list(dict.fromkeys([*names, *given])) if demands.absent_is_missing else names
    fixed = {name: kind for name, (kind, _) in given.items()}
    guesses = profiles.guess_types(
        sample, names, fixed, demands.csv_settings, demands.unused, None, demands.needs.texts
    )
    inferred = [name for name in names if name not in given]
    for name in inferred:
        guess, needs = guesses.columns[name], demands.needs
        guess = second_look.as_key(sample, name, guess, needs)
        guess = second_look.as_digit_dates(sample, name, guess, needs, demands.csv_settings)
        if not demands.user_code:
            guess = second_look.as_iso_times(sample, name, guess, needs, demands.csv_settings)
        guesses.columns[name] = guess
    columns = []
    for name in names:
        if guesses.columns[name].could_be_epoch_seconds and name in demands.needs.epochs:
            guesses.columns[name] = Guess("timestamp", "epoch seconds, since a step takes it for a time")
        why = "from input.types" if name in given else guesses.columns[name].reason
        shape, unit = _shape(name, sample, demands), given[name][1] if name in given else "s"
        # As config steps take it: it may be missing in any row.
        tensor: TensorKind = "ragged" if len(shape) > 1 else "sparse"
        columns.append(Column(guesses.columns[name].type, shape, name=name, tensor=tensor, reason=why, unit=unit))
    plan = _plan(sample, demands, columns, guesses)
    empty = (one.name for one in columns if one.reason == "no values" and one.name not in demands.needs.texts)
    untyped = tuple(name for name in empty if name in demands.needs.by_type)
    run = replace(plan.read_spec.run, used_if_present=demands.used_if_present, untyped=untyped)
    plan.read_spec = replace(plan.read_spec, run=run)
    return plan


def _shape(name: str, sample: Sample, demands: ColumnDemands) -> profiles.Shape:
    """Lists of equal length are a vector, or single values, unless they are read as lists."""
    profile = profiles.profile_of(sample.arrays(name))
    is_list = name in sample.record_lists or name in demands.needs.lists
    if profile.depth == 1 and is_list and (profile.most > 1 or not sample.format.holds_examples):
        return (None,)
    return profile.shape


def _with_known_columns(sample: Sample, demands: ColumnDemands) -> ColumnPlan:
    columns, warnings = _present_columns(sample, demands)
    columns = [_retyped(column, demands) for column in columns]
    types = {column.name: column.type for column in columns}
    fit = cell_formats.Precedent.of(demands.inherited) if demands.inherited else None
    guesses = profiles.guess_types(sample, list(types), types, demands.csv_settings, demands.unused, fit)
    plan = _plan(sample, demands, columns if fit else _reshaped(columns, sample, demands), guesses)
    return replace(plan, warnings=warnings)


def _plan(sample: Sample, demands: ColumnDemands, columns: list[Column], guesses: Guesses) -> ColumnPlan:
    """The ReadSpec has the formats of the files that are like the largest, and each file those in which it differs."""
    delimiter = sample.dialect and sample.dialect.delimiter
    alike = [(file.dialect and file.dialect.delimiter) == delimiter for file in sample.files]
    usual: dict[str, CellFormat] = {}
    own: list[dict[str, CellFormat]] = [{} for _ in sample.files]
    mixed = False
    for column in (column for column in columns if guesses.columns[column.name].formats):
        formats = guesses.columns[column.name].formats
        found = cell_formats.pooled(formats if column.type == "timestamp" else itertools.compress(formats, alike))
        mixed |= found is None
        usual[column.name] = found or formats[alike.index(True)]
        for file, one in zip(own, formats, strict=True):
            file.update({} if one == usual[column.name] else {column.name: one})
    read_spec = ReadSpec(
        sample.format.name,
        tuple(columns),
        sample.dialect,
        {name: one for name, one in usual.items() if one != PLAIN},
        demands.schema_bytes,
        null_values=demands.csv_settings.null_values,
        mixed=mixed,
        partitions=sample.partitions,
        epochs=tuple(one.name for one in columns if one.type == "int" and one.name in demands.needs.epochs),
        key_decimals=_key_decimals(guesses, demands),
        keeps_gaps=not demands.user_code,
        accents=guesses.accents,
        run=RunState(
            csv_settings=demands.csv_settings,
            format_title=sample.format.title,
            absent_is_missing=demands.absent_is_missing,
        ),
    )
    if fitted := demands.inherited:
        read_spec = replace(
            read_spec,
            epochs=fitted.epochs,
            keeps_gaps=fitted.keeps_gaps,
            accents=fitted.accents,
            compatibility=fitted.compatibility,
        )
    files = [replace(file, cell_formats=formats) for file, formats in zip(sample.files, own, strict=True)]
    return ColumnPlan(
        read_spec,
        files,
        notes=guesses.notes,
        ambiguities={name: guess.ambiguity for name, guess in guesses.columns.items() if guess.ambiguity},
        two_spellings={name: guess.two_spellings for name, guess in guesses.columns.items() if guess.two_spellings},
        accents=guesses.accents,
    )


def _key_decimals(guesses: Guesses, demands: ColumnDemands) -> dict[str, int]:
    """A later run takes the fit's, but for the columns of which its input.types says that they are numbers."""
    if fitted := demands.inherited:
        return {name: count for name, count in fitted.key_decimals.items() if name not in demands.settings.types}
    return {name: guess.key_decimals for name, guess in guesses.columns.items() if guess.key_decimals is not None}


def _present_columns(sample: Sample, demands: ColumnDemands) -> tuple[list[Column], list[str]]:
    """Unless absent columns are missing ones, only Examples and JSON can lack one here: the other formats have refused.

    An optional column without any value counts as absent.
    """
    absent_if_empty = set(demands.optional) - set(demands.may_be_empty)
    seen = set(sample.names) - {name for name in absent_if_empty if _is_empty(sample, name, demands)}
    columns = [column for column in demands.columns if column.name in seen or column.name not in demands.optional]
    absent = [column for column in columns if column.name not in seen]
    defaulted = SchemaRules(ReadSpec(sample.format.name, tuple(columns), schema=demands.schema_bytes)).defaulted
    lenient = (demands.schema_bytes is not None or demands.absent_is_missing) and len(absent) < len(columns)
    if refused := [one.name for one in absent if one.name not in defaulted and (one.tensor == "dense" or not lenient)]:
        raise TftflowError(
            f"No sampled record has {listed(refused)}, which the {'fitted run' if demands.inherited else 'schema'} "
            f"needs. The records have {listed(sample.names)}. Check the input.",
            ("input", "files"),
        )
    if not columns:
        raise TftflowError("The input has none of the columns that are to be read. Check it.", ("input", "files"))
    return columns, [f"No sampled record has {listed([one.name for one in absent], 6)}."] if absent else []


def _is_empty(sample: Sample, name: str, demands: ColumnDemands) -> bool:
    column = next((column for column in demands.columns if column.name == name), None)
    if column is None or (sample.format.is_text and not demands.inherited):
        return False
    target = Target(replace(column, tensor="sparse"), null_values=demands.csv_settings.null_values)
    batch, faults = shaping.convert_groups(sample.groups, [target])
    return not faults and not profiles.has_values(batch.column(0))


def _retyped(column: Column, demands: ColumnDemands) -> Column:
    """input.types may say that an int is a bool or a timestamp, but cannot change a tensor's type."""
    if column.name not in demands.settings.types:
        return column
    kind, unit = type_named(demands.settings.types[column.name])
    if (column.is_float64 and kind != column.type) or STORAGE[kind].arrow != STORAGE[column.type].arrow:
        raise TftflowError(
            f"input.types makes {column.name!r} {kind}, but it is {column.type} in the "
            f"{'fitted run' if demands.inherited else 'schema'}. Remove the entry"
            f"{', or fit again with it' if demands.inherited else ''}.",
            (*_TYPES, column.name),
        )
    return replace(column, type=kind, unit=unit)


def _reshaped(columns: list[Column], sample: Sample, demands: ColumnDemands) -> list[Column]:
    """A schema's variable-length features, in the shapes that inferred ones would have."""
    tensors = representations(demands.schema).values()
    plain = {one.varlen_sparse_tensor.column_name for one in tensors if one.HasField("varlen_sparse_tensor")}
    return [
        replace(column, shape=_shape(column.name, sample, demands)[:1])
        if column.name in plain and not (demands.user_code and profiles.holds_lists(sample, column.name))
        else column
        for column in columns
    ]
