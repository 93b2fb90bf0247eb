"""The fitted transform_fn together with the run's way of reading cells."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.columns import buffers
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema_rules import SchemaRules
from tftflow.columns.shaping import nan_as_missing, targets_of
from tftflow.columns.tfxio import tensor_columns, tensor_representations
from tftflow.errors import TftflowError, suggest
from tftflow.features.history.definition import History, served_spec
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps import Step
from tftflow.features.steps.missing import Fill
from tftflow.features.steps.tables import Tables
from tftflow.graph.batches import to_tensors
from tftflow.graph.doubles import parsed, with_dtype
from tftflow.graph.labels import label_faults
from tftflow.graph.transform_fn import Parts, TransformFn
from tftflow.input.frames import is_frame
from tftflow.input.python_rows import Given, RowError, rows_from_python
from tftflow.input.rows import lacks_label
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.feature_columns import has_indices
from tftflow.output.integrity import check_fit
from tftflow.output.manifest import Feature, Manifest
from tftflow.output.saved_histories import fitted_histories
from tftflow.output.saved_lookups import fitted_columns
from tftflow.serving.times.events import EventError, RequestWindows
from tftflow.serving.times.exact_times import ExactTimes
from tftflow.serving.times.request_table import RequestTable, whole_second_times
from tftflow.serving.times.row_events import has_events_in_rows


class Transformer:
    def __init__(self, folder: str, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.fn = TransformFn(folder, lambda copy: check_fit(folder, manifest, copy))
        self.histories, self.rows_spec = fitted_histories(folder, manifest), stored_read_spec(manifest.reading)
        self.read_spec = served_spec(self.rows_spec, self.histories.values())
        self.representations = tensor_representations(self.read_spec)
        by_name = {column.name: column for column in self.read_spec.columns}
        self._made_of = {name: [name] for name in by_name} | tensor_columns(self.read_spec)
        # The column behind each input, but for those that a schema composes from several.
        self.columns = {name: by_name[names[0]] for name, names in self._made_of.items() if len(names) == 1}
        self.features = {name: feature for name, feature in manifest.features.items() if feature.is_transformed}
        self._tables = Tables()
        self._tables.adopt(self.fn.saved.shared_tables)
        named = [*manifest.config["label_columns"], *manifest.config["keep"]]
        is_raw = by_name.keys() >= set(named) and not self.histories and not whole_second_times(self.rows_spec)
        self._derived = Derived() if is_raw else fitted_columns(folder, manifest)
        self._rows = RequestTable(self.rows_spec, self._derived)
        self.event_lists = {name: one.name for one in self.histories.values() for name in one.lists.names}

    @functools.cached_property
    def exact_times(self) -> ExactTimes:
        return ExactTimes(self.fn, self.manifest, self._rows, self.histories, self._tables)

    @property
    def served(self) -> list[str]:
        """The features that a model may take."""
        if names := [name for name, feature in self.features.items() if feature.role == "feature"]:
            return names
        raise TftflowError(f"{self.folder} has no features, only labels, kept columns or predictions.")

    def input_specs(self, features: Iterable[str]) -> dict[str, tf.TypeSpec]:
        """The transform_fn's inputs that these features need."""
        needed = frozenset().union(*(self.fn.sources[name] for name in features))
        return {name: spec for name, spec in self.fn.input_specs.items() if name in needed}

    def number_spec(self, name: str) -> tf.TypeSpec:
        """An input before it is made the text that the transform_fn takes for a float64."""
        spec = self.fn.input_specs[name]
        return with_dtype(spec, tf.float64) if name in self.columns and self.columns[name].is_double else spec

    def transform(
        self, rows: Any, history: Any = None, features: Any = None, *, with_labels: bool = False
    ) -> dict[str, np.ndarray]:
        """``with_labels`` adds to ``features`` the labels that all of the rows have."""
        rows = Given.of(_checked(rows), self.rows_spec)
        wanted = None if features is None else self._named(features)
        if wanted is not None and with_labels:
            labels = [name for name, feature in self.features.items() if feature.role == "label"]
            wanted += [name for name in labels if self._has_label(rows, name).all()]
        tensors = self.tensors(rows, history, wanted)
        return {name: _as_array(tensor, self.features[name]) for name, tensor in tensors.items()}

    def _named(self, features: Any) -> list[str]:
        names = [features] if isinstance(features, str) else list(features)
        for name in (name for name in names if name not in self.features):
            raise TftflowError(f"The transform_fn makes no feature {name!r}. {suggest(name, self.features)}")
        return names

    def tensors(self, rows: Any, history: Any = None, wanted: list[str] | None = None) -> dict[str, Any]:
        """By default the features, and the labels that all of the rows have."""
        rows = Given.of(rows, self.rows_spec)
        labels = [name for name, feature in self.features.items() if feature.role == "label"]
        if wanted is None:
            wanted = [name for name in self.features if name not in labels or self._has_label(rows, name).all()]
        else:
            for name in (name for name in wanted if name in labels and not self._has_label(rows, name).all()):
                raise TftflowError(f"Not every row has a value for the label {name!r}. Leave it out of `features`.")
        if not wanted:
            return {}
        try:
            try:
                outputs = self._from_whole_seconds(rows, history, wanted)
            except (RowError, EventError) as error:
                if error.column not in self.exact_times.widened:
                    raise
                outputs = self._from_exact_times(rows, history, wanted)
        except tf.errors.InvalidArgumentError as error:
            raise TftflowError(f"The transform_fn cannot take these rows: {error.message}") from None
        return {name: outputs[name] for name in wanted}

    def _from_whole_seconds(self, rows: Given, history: Any, wanted: list[str]) -> Mapping[str, Any]:
        """With the times as the fit had them."""
        specs = self._row_specs(wanted)
        tensors = to_tensors(self._batch(rows, self.rows_spec, wanted), self.rows_spec, specs, Parts)
        windows = self._windows(self._rows, self.histories, lambda name: self.fn.saved.windows[name])
        return self.fn.from_windows.apply(tensors | windows.results(rows, history, self.input_specs(wanted)))

    def _from_exact_times(self, rows: Given, history: Any, wanted: list[str]) -> Mapping[str, Any]:
        """With fractions of a second in times that had none in the fit."""
        exact, specs = self.exact_times, self._row_specs(wanted)
        read_spec = exact.rows.read_spec
        specs |= {name: with_dtype(spec, tf.string) for name, spec in specs.items() if name in exact.widened}
        tensors = parsed(to_tensors(self._batch(rows, read_spec, wanted), read_spec, specs), read_spec.doubles)
        windows = self._windows(exact.rows, exact.histories, exact.windows)
        tensors |= windows.results(rows, history, self.input_specs(wanted))
        return exact.features(tensors, wanted, lambda _, inputs: self.fn.from_windows.apply(inputs))

    def _row_specs(self, features: Iterable[str]) -> dict[str, tf.TypeSpec]:
        return {name: spec for name, spec in self.input_specs(features).items() if name not in self.event_lists}

    def _batch(self, rows: Given, read_spec: ReadSpec, wanted: list[str]) -> pa.RecordBatch:
        """The rows' own columns that these features read. A label that would come out wrong is an error."""
        batch = rows_from_python(rows, read_spec, self._columns_of(self._row_specs(wanted)))
        has_labels = any(self.features[name].role == "label" for name in wanted)
        if has_labels and (faults := label_faults(self.fn, read_spec, batch)):
            raise RowError(*min(faults), "Correct it, or leave the label out")
        return batch

    def _windows(
        self, rows: RequestTable, histories: Mapping[str, History], functions: Callable[[str], Any]
    ) -> RequestWindows:
        return RequestWindows(rows, histories, functions, self.manifest.config.get("dedup", []), self._tables)

    def raw_behind(self, names: Iterable[str]) -> list[str]:
        return self._derived.raw_behind(names)

    def kept(self, rows: Any, names: Iterable[str]) -> dict[str, pa.Array]:
        """Those of these raw or derived columns that all of the rows have."""
        rows = Given.of(rows, self.rows_spec)
        names = [name for name in names if all(map(rows.has, self.raw_behind([name])))]
        if not names:
            return {}
        batch, derived = self._lenient_batch(rows, self.raw_behind(names))
        batch = derived.added([name for name in names if name in derived.columns], self._tables, batch)
        return {name: batch[name] for name in names}

    def _lenient_batch(self, rows: Given, names: list[str]) -> tuple[pa.RecordBatch, Derived]:
        """Raw columns in which any value may be missing, and what derives the other columns from them."""
        try:
            return rows_from_python(rows, _all_optional(self.rows_spec), names), self._derived
        except RowError as error:
            if error.column not in self.exact_times.widened:
                raise
        exact = self.exact_times.rows
        return rows_from_python(rows, _all_optional(exact.read_spec), names), exact.derived

    def has_default(self, name: str) -> bool:
        return name in self.representations and self.representations[name].dense_tensor.HasField("default_value")

    def value_column(self, name: str) -> str:
        """The column that holds the values of one of the transform_fn's inputs."""
        return self._columns_of([name])[0]

    def _columns_of(self, inputs: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(column for name in inputs for column in self._made_of.get(name, [name])))

    def labelled(self, rows: Any) -> np.ndarray:
        """[rows, labels]: which of the labels each row has."""
        rows, labels = Given.of(rows, self.rows_spec), [n for n, one in self.features.items() if one.role == "label"]
        return np.array([self._has_label(rows, name) for name in labels], bool).reshape(-1, rows.rows).T

    def _has_label(self, rows: Given, label: str) -> np.ndarray:
        """The rows for which the job would have written this label: it rejects one that has none to fill."""
        names, has = self._columns_of(self.fn.sources[label]), np.ones(rows.rows, bool)
        histories = {self.event_lists[name] for name in names if name in self.event_lists}
        has_events = all(has_events_in_rows(rows.source, name, self.rows_spec.names) for name in histories)
        names = [name for name in names if name not in self.event_lists]
        if not (has_events and all(map(rows.has, names))):
            return ~has
        if any(isinstance(Step.from_entry(entry), Fill) for entry in self.features[label].steps):
            return has
        required = self.manifest.config.get("label_columns") or names
        batch, columns = self._lenient_batch(rows, names)
        batch = nan_as_missing(batch, targets_of(self.read_spec, SchemaRules(self.read_spec).aligned))
        derived = [name for name in required if name in self._derived.columns]
        derived = [name for name in derived if set(names).issuperset(self._derived.raw_behind([name]))]
        batch = columns.added(derived, self._tables, batch)
        for name in (name for name in [*names, *derived] if name in required):
            has &= ~buffers.flags(lacks_label(batch[name], self.read_spec))
        return has


def _all_optional(read_spec: ReadSpec) -> ReadSpec:
    if all(column.tensor == "sparse" for column in read_spec.columns):
        return read_spec
    optional = tuple(dataclasses.replace(column, tensor="sparse") for column in read_spec.columns)
    return dataclasses.replace(read_spec, columns=optional)


def _checked(rows: Any) -> Any:
    if not is_frame(rows) and not (isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)):
        raise TftflowError(
            f"transform takes a list of dicts or a pandas DataFrame, not this {type(rows).__name__}. "
            "For a single row, pass [row]."
        )
    if not len(rows):
        raise TftflowError("transform was given no rows.")
    return rows


def _as_array(tensor: Any, feature: Feature) -> np.ndarray:
    """Lists come as an object array that holds an array for each row."""
    if isinstance(tensor, tf.SparseTensor):
        if has_indices(feature):
            return np.asarray(tf.sparse.to_dense(tf.sparse.reorder(tensor)).numpy())
        tensor = tf.RaggedTensor.from_value_rowids(tensor.values, tensor.indices[:, 0], tensor.dense_shape[0])
    if not isinstance(tensor, tf.RaggedTensor):
        return np.asarray(tensor.numpy())
    array = tensor.flat_values.numpy()
    for splits in reversed(tensor.nested_row_splits):
        bounds = splits.numpy()
        array = np.fromiter((array[start:end] for start, end in itertools.pairwise(bounds)), object, len(bounds) - 1)
    return np.asarray(array)
