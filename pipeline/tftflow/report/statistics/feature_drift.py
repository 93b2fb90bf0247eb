"""Drift that is measured on features, where the statistics of a raw column cannot show it.

That is so for a window, which no raw column stands for, and for a column whose values an export may not hold. Both get
stand-ins: features whose statistics are compared, and whose drift is reported under the window's or the column's name.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2

from tftflow.columns import buffers
from tftflow.columns.tfxio import tensor_columns
from tftflow.features.steps.categories import MultiHot, OneHot
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.feature_columns import stored_columns
from tftflow.output.manifest import ColumnDrift, Feature, Manifest
from tftflow.output.saved_lineage import fitted_lineage
from tftflow.report.statistics.drift import measure_drift
from tftflow.report.statistics.files import Statistics

StandIns = dict[str, tuple[str, ...]]  # by the name of a column or a window: the features that are measured for it
Datasets = Mapping[str, statistics_pb2.DatasetFeatureStatistics]  # by split


def window_features(manifest: Manifest) -> list[str]:
    """The features that are computed from a history's events."""
    lineage = fitted_lineage(manifest)
    features = manifest.features
    return [name for name, feature in features.items() if feature.role == "feature" and lineage.takes_events(name)]


def readers_by_column(manifest: Manifest) -> dict[str, list[str]]:
    """For each column of any kind, the features and labels that are computed from it. Windows are left out."""
    read_spec, windows = stored_read_spec(manifest.reading), set(window_features(manifest))
    made_of = tensor_columns(read_spec) if read_spec.schema else {}
    readers: dict[str, list[str]] = {}
    for name, feature in manifest.features.items():
        if feature.is_transformed and name not in windows:
            raw = [column for source in feature.sources for column in made_of.get(source, [source])]
            for column in dict.fromkeys([*raw, *feature.columns]):
                readers.setdefault(column, []).append(name)
    return readers


def find_stand_ins(manifest: Manifest, withheld: Iterable[str]) -> StandIns:
    """For the fit's windows, and for the ``withheld`` columns, of which its statistics hold no values."""
    features, readers = manifest.features, readers_by_column(manifest)
    # The fit wrote other values for a feature with folds than the same rows get later, which would look like drift.
    lineage = fitted_lineage(manifest)
    stand_ins: StandIns = {name: (name,) for name in window_features(manifest) if not lineage.has_folds(name)}
    for column in withheld:
        usable = [name for name in readers.get(column, ()) if not lineage.has_folds(name)]
        # A feature of several columns would blame this one for the drift of the others, so it is the last resort.
        own = [name for name in usable if len(features[name].sources) == 1]
        stand_ins[column] = (*stand_ins.get(column, ()), *(own or usable))
    return stand_ins


def is_hot(feature: Feature) -> bool:
    """Whether it is a vector of zeros and ones, whose values look the same whichever categories the rows have."""
    return bool(feature.steps) and feature.steps[-1]["step"] in (OneHot.name, MultiHot.name)


def measured_column(name: str, feature: Feature) -> str:
    """The name in the statistics under which a feature is compared."""
    return f"{name}$ids" if is_hot(feature) else stored_columns(name, feature)[0].name


def measured_batch(stored: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> pa.RecordBatch:
    """What is compared of these features, from the columns that store them."""
    columns = {}
    for name, feature in features.items():
        column = measured_column(name, feature)
        columns[column] = _hot_ids(stored[name], feature) if is_hot(feature) else stored[column]
    return pa.record_batch(columns)


def _hot_ids(vectors: pa.Array, feature: Feature) -> pa.Array:
    """For each row, the list of the ids at which it has a one."""
    levels, values = buffers.unnest(vectors)
    places = np.flatnonzero(values.to_numpy())
    counts = np.diff(np.searchsorted(places, buffers.starts(levels[0])))
    return buffers.nest(counts, pa.array(places % (feature.shape[-1] or 1)))


def unbiased(datasets: Datasets, sample: Mapping[str, Any] | None) -> Datasets:
    """Without the splits that `sample.where` has thinned. Their features' statistics are of the written rows only."""
    if not sample or not sample.get("where"):
        return datasets
    return {split: dataset for split, dataset in datasets.items() if sample["splits"] and split not in sample["splits"]}


def fitted_reference(statistics: Statistics, manifest: Manifest) -> Statistics:
    """The part of a fit's statistics that new data is compared with."""
    fitted, sample = statistics.of_splits(manifest.analyzed_splits), manifest.config.get("sample")
    return Statistics(fitted.before, dict(unbiased(fitted.after, sample) or unbiased(statistics.after, sample)))


def with_feature_drift(
    drift: Mapping[str, ColumnDrift],
    stand_ins: StandIns,
    features: Mapping[str, Feature],
    fitted: Datasets,
    current: Datasets,
) -> dict[str, ColumnDrift]:
    """Adds the drift of the stand-ins to that of the raw columns."""
    columns = {name: measured_column(name, features[name]) for name in watched(stand_ins) if name in features}
    measured = measure_drift(list(fitted.values()), list(current.values()), set(columns.values()), {})
    merged = dict(drift)
    for name, names in stand_ins.items():
        parts = [measured[columns[feature]] for feature in names if columns.get(feature) in measured]
        if parts:
            merged[name] = _worst([*parts, drift[name]] if name in drift else parts)
    return merged


def watched(stand_ins: StandIns) -> Collection[str]:
    """The features that stand in for anything."""
    return list(dict.fromkeys(name for names in stand_ins.values() for name in names))


def _worst(parts: Sequence[ColumnDrift]) -> ColumnDrift:
    largest = {}
    for measure in ColumnDrift.model_fields:
        if values := [value for part in parts if (value := getattr(part, measure)) is not None]:
            largest[measure] = max(values)
    return ColumnDrift(**largest)
