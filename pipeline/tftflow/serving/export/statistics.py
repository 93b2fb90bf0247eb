"""The statistics that an export carries, so that `--model` can measure drift without a value of the fitted data.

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
    watched,
)
from tftflow.report.statistics.files import ColumnStatistics, Statistics, by_column
from tftflow.report.statistics.reduced import Proto, counts_only, with_rounded_percentiles

KnownTokens = Callable[[Collection[bytes]], set[bytes]]  # tells which of some tokens the export's tables hold
Columns = Mapping[str, Sequence[ColumnStatistics]]  # by name, for each split


def export_statistics(fitted: Statistics, manifest: Manifest, known_tokens: KnownTokens) -> Statistics:
    """``manifest`` is the export's."""
    measured = {*manifest.input_names, *manifest.config["drift"]["columns"]}
    columns = {name: splits for name, splits in by_column(fitted.before.values()).items() if name in measured}
    readers = readers_by_column(manifest)
    quantities = [name for name in columns if _is_quantity(name, readers.get(name, ()), manifest)]
    held = _holdable(columns, quantities, known_tokens)

    stand_ins = find_stand_ins(manifest, [name for name in columns if name not in held])
    measured = {measured_column(name, manifest.features[name]) for name in watched(stand_ins)}
    features = {name: splits for name, splits in by_column(fitted.after.values()).items() if name in measured}
    return Statistics(
        _datasets(fitted.before, columns, held),
        _datasets(fitted.after, features, _holdable(features, features, known_tokens)),
    )


def _is_quantity(column: str, readers: Sequence[str], manifest: Manifest) -> bool:
    """Whether every feature takes the column itself as an amount. What SQL or a user's code does with it is unknown."""
    features = [manifest.features[name] for name in readers]
    valued = [feature for feature in features if all(entry["step"] != IsMissing.name for entry in feature.steps)]
    return bool(valued) and not manifest.is_of_module and all(_takes_amounts(feature, column) for feature in valued)


def _takes_amounts(feature: Feature, column: str) -> bool:
    steps = list(map(Step.from_entry, feature.steps))
    if column not in feature.columns or feature.dtype == "string":
        return False
    if any(column in step.key_columns or isinstance(step, Aggregate | Cross | Python) for step in steps):
        return False
    return all("float" in step.types or isinstance(step, DatePart) for step in steps)


def _holdable(columns: Columns, numbers: Collection[str], known_tokens: KnownTokens) -> set[str]:
    """Those of the ``numbers`` that are numbers, and the text whose frequent values the tables hold already."""
    frequent = {
        name: {value for split in splits for value, _ in split.top_values()}
        for name, splits in columns.items()
        if not splits[0].is_number
    }
    known = known_tokens({token for values in frequent.values() for value in values for token in _spellings(value)})
    texts = {name for name, values in frequent.items() if values and all(_spellings(text) & known for text in values)}
    return texts | {name for name in numbers if columns[name][0].is_number and columns[name][0].holds_values}


def _spellings(value: str) -> set[bytes]:
    """What a cell may be in a table, after `strip` and `lower`."""
    return {value.encode(), value.strip().encode(), value.strip().lower().encode()}


def _datasets(
    fitted: Datasets, columns: Columns, held: Collection[str]
) -> dict[str, statistics_pb2.DatasetFeatureStatistics]:
    datasets = {
        split: statistics_pb2.DatasetFeatureStatistics(name=dataset.name, num_examples=dataset.num_examples)
        for split, dataset in fitted.items()
    }
    for name, splits in columns.items():
        for split, proto in zip(splits, _reduced(name, splits, is_held=name in held), strict=True):
            datasets[split.split].features.append(proto)
    return datasets


def _reduced(name: str, splits: Sequence[ColumnStatistics], *, is_held: bool) -> list[Proto]:
    if not is_held:
        return [counts_only(name, split) for split in splits]
    if splits[0].is_number:
        return with_rounded_percentiles(name, splits)
    return [split.proto for split in splits]
