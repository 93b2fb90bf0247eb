"""Chooses the statistics that an export carries, so that `--model` can measure drift without the fitted rows.

| A column or a feature of | Keeps |
|---|---|
| Text, whose frequent values are all in the export's tables anyway | Its statistics |
| Numbers that the model takes as quantities | Its percentiles, rounded |
| Anything else | Only counts. A column's drift is then measured on its features |
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from tensorflow_metadata.proto.v0 import statistics_pb2

from tftflow.features.steps import Step
from tftflow.features.steps.combining import Cross
from tftflow.features.steps.groups import Aggregate
from tftflow.features.steps.missing import IsMissing
from tftflow.features.steps.other import DatePart
from tftflow.features.steps.python import Python
from tftflow.output.manifest import Feature, Manifest
from tftflow.report.statistics.feature_drift import (
    Datasets,
    find_stand_ins,
    measured_column,
    readers_by_column,
    stand_in_features,
)
from tftflow.report.statistics.files import ColumnStatistics, Statistics, by_column
from tftflow.report.statistics.reduced import Proto, counts_only, with_rounded_percentiles

KnownTokens = Callable[[Collection[bytes]], set[bytes]]  # tells which of some tokens the export's tables hold
Columns = Mapping[str, Sequence[ColumnStatistics]]  # by name, for each split


def export_statistics(fitted: Statistics, manifest: Manifest, known_tokens: KnownTokens) -> Statistics:
    """Reduces a fit's statistics to what an export may hold. ``manifest`` is the export's."""
    measured_columns = {*manifest.input_names, *manifest.config["drift"]["columns"]}
    columns = _statistics_of(measured_columns, fitted.before)
    readers = readers_by_column(manifest)
    quantities = [name for name in columns if _is_quantity(name, readers.get(name, ()), manifest)]
    columns_with_values = _may_keep_values(columns, quantities, known_tokens)

    stand_ins = find_stand_ins(manifest, [name for name in columns if name not in columns_with_values])
    measured_features = {measured_column(name, manifest.features[name]) for name in stand_in_features(stand_ins)}
    features = _statistics_of(measured_features, fitted.after)
    features_with_values = _may_keep_values(features, quantities=features.keys(), known_tokens=known_tokens)
    return Statistics(
        before=_reduced_datasets(fitted.before, columns, columns_with_values),
        after=_reduced_datasets(fitted.after, features, features_with_values),
    )


def _statistics_of(names: Collection[str], datasets: Datasets) -> Columns:
    return {name: splits for name, splits in by_column(datasets.values()).items() if name in names}


def _is_quantity(column: str, readers: Sequence[str], manifest: Manifest) -> bool:
    """Tells whether every feature that reads a column's values takes them as amounts, and not as keys or categories.

    What SQL or a user's code does with a column is unknown, so neither counts as that.
    """
    features = [manifest.features[name] for name in readers]
    value_readers = [feature for feature in features if not _tells_only_if_missing(feature)]
    if not value_readers or manifest.is_of_module:
        return False
    return all(_takes_amounts(feature, column) for feature in value_readers)


def _tells_only_if_missing(feature: Feature) -> bool:
    return any(entry["step"] == IsMissing.name for entry in feature.steps)


def _takes_amounts(feature: Feature, column: str) -> bool:
    """Tells whether a feature reads this column directly, and only with steps that work on numbers or dates."""
    steps = list(map(Step.from_entry, feature.steps))
    if column not in feature.columns or feature.dtype == "string":
        return False
    if any(column in step.key_columns or isinstance(step, Aggregate | Cross | Python) for step in steps):
        return False
    return all("float" in step.types or isinstance(step, DatePart) for step in steps)


def _may_keep_values(columns: Columns, quantities: Collection[str], known_tokens: KnownTokens) -> set[str]:
    """Returns the columns that keep more than counts: ``quantities`` that are numbers, and text that tables hold."""
    numbers = {name for name in quantities if columns[name][0].is_number and columns[name][0].holds_values}
    return numbers | _texts_in_tables(columns, known_tokens)


def _texts_in_tables(columns: Columns, known_tokens: KnownTokens) -> set[str]:
    """Returns the text columns whose frequent values are all in the export's tables anyway."""
    frequent_values = {name: _frequent_values(splits) for name, splits in columns.items() if not splits[0].is_number}
    candidates = {token for values in frequent_values.values() for value in values for token in _spellings(value)}
    in_tables = known_tokens(candidates)
    return {
        name
        for name, values in frequent_values.items()
        if values and all(_spellings(value) & in_tables for value in values)
    }


def _frequent_values(splits: Sequence[ColumnStatistics]) -> set[str]:
    return {value for split in splits for value, _ in split.top_values()}


def _spellings(value: str) -> set[bytes]:
    """Returns the forms that a cell may have in a table: as it is, after `strip`, and after `lower` too."""
    return {value.encode(), value.strip().encode(), value.strip().lower().encode()}


def _reduced_datasets(
    fitted: Datasets, columns: Columns, with_values: Collection[str]
) -> dict[str, statistics_pb2.DatasetFeatureStatistics]:
    """Returns a proto for each split, with these columns. Those that are not ``with_values`` keep only counts."""
    datasets = {
        split: statistics_pb2.DatasetFeatureStatistics(name=dataset.name, num_examples=dataset.num_examples)
        for split, dataset in fitted.items()
    }
    for name, splits in columns.items():
        protos = _reduced(name, splits, keeps_values=name in with_values)
        for statistics, proto in zip(splits, protos, strict=True):
            datasets[statistics.split].features.append(proto)
    return datasets


def _reduced(name: str, splits: Sequence[ColumnStatistics], *, keeps_values: bool) -> list[Proto]:
    if not keeps_values:
        return [counts_only(name, split) for split in splits]
    if splits[0].is_number:
        return with_rounded_percentiles(name, splits)
    return [split.proto for split in splits]
