"""Writes and reads the statistics/ folder of an output, and gives a plain view of the protos in it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow_metadata.proto.v0 import statistics_pb2

from tftflow.errors import TftflowError
from tftflow.output.layout import STATISTICS, STATISTICS_FILE
from tftflow.report.statistics.columns import DISTINCT, EXACT_MAX, EXACT_MIN, ORIGIN, REDUCED, UNDERCOUNT
from tftflow.system import storage

_FILE = re.compile(STATISTICS_FILE.format(stage="(?P<stage>before|after)", split="(?P<split>[^/]+)"))

Bucket = tuple[float, float, float]  # low, high, count


@dataclass(frozen=True)
class Statistics:
    """A run's statistics by split, before and after its transform."""

    before: dict[str, statistics_pb2.DatasetFeatureStatistics]  # of the columns
    after: dict[str, statistics_pb2.DatasetFeatureStatistics]  # of the features; empty in analyze mode

    def of_splits(self, names: Collection[str]) -> Statistics:
        """Returns the statistics of only these splits."""
        return Statistics(
            before={split: dataset for split, dataset in self.before.items() if split in names},
            after={split: dataset for split, dataset in self.after.items() if split in names},
        )


def write_statistics(folder: str, statistics: Statistics) -> None:
    for stage, datasets in (("before", statistics.before), ("after", statistics.after)):
        for split, dataset in datasets.items():
            content = statistics_pb2.DatasetFeatureStatisticsList(datasets=[dataset]).SerializeToString()
            storage.write_bytes(storage.join(folder, STATISTICS_FILE.format(stage=stage, split=split)), content)


def read_statistics(folder: str) -> Statistics | None:
    """Returns an output's statistics, or None if the run kept none."""
    root = storage.absolute(folder)
    stages: dict[str, dict[str, Any]] = {"before": {}, "after": {}}
    for file in storage.list_files(storage.join(root, STATISTICS)):
        if match := _FILE.fullmatch(storage.relative(file.path, root)):
            try:
                content = statistics_pb2.DatasetFeatureStatisticsList.FromString(storage.read_bytes(file.path))
                stages[match["stage"]][match["split"]] = content.datasets[0]
            except (DecodeError, IndexError):
                raise TftflowError(f"{file.path} is damaged. Restore it, or run the job that wrote it again.") from None
    return Statistics(**stages) if any(stages.values()) else None


class ColumnStatistics:
    """Reads the proto of one column in one split. Some of its methods are only for numbers, and some only for text."""

    def __init__(self, split: str, feature: statistics_pb2.FeatureNameStatistics) -> None:
        self.split = split
        self.proto = feature
        self.is_number = feature.HasField("num_stats")
        self.is_whole = feature.type == feature.INT
        self.numbers = feature.num_stats
        self._strings = feature.string_stats
        self._custom = {stat.name: stat for stat in feature.custom_stats}
        common = self.numbers.common_stats if self.is_number else self._strings.common_stats
        self.present: int = common.num_non_missing  # rows
        self.missing: int = common.num_missing  # rows
        self.rows = self.present + self.missing
        self.not_finite: int = self.numbers.histograms[0].num_nan if self.numbers.histograms else 0
        self.values: int = common.tot_num_values - self.not_finite  # in all rows, without NaNs and infinities
        self._is_vector = common.min_num_values == common.max_num_values > 1

    @property
    def is_reduced(self) -> bool:
        """Tells whether these are an export's statistics, which hold counts and at most rounded percentiles."""
        return REDUCED in self._custom

    @property
    def rounding_origin(self) -> float | None:
        """Returns the origin from which an export's percentiles are rounded, or None if there are no such."""
        return self._custom[ORIGIN].num if ORIGIN in self._custom else None

    @property
    def holds_values(self) -> bool:
        """Tells whether the statistics show how the values are distributed."""
        return not self.is_reduced or self.rounding_origin is not None

    @property
    def filled(self) -> float:
        """Counts the present rows, less the share of NaNs and infinities. A vector counts whatever it holds."""
        if self._is_vector or not self.not_finite:
            return self.present
        return self.present * self.values / (self.values + self.not_finite)

    @property
    def distinct(self) -> int:
        """Counts the distinct values. A large count is an estimate."""
        return int(self._custom[DISTINCT].num if self.is_number else self._strings.unique)

    @property
    def undercount(self) -> int:
        """Returns by how much a top value's count may be too low. It is 0 if `top_values` is exact and complete."""
        return int(self._custom[UNDERCOUNT].num)

    def extremes(self) -> tuple[float, float]:
        """Returns the minimum and the maximum, which are exact even for large ints."""
        if EXACT_MIN in self._custom:
            return int(self._custom[EXACT_MIN].str), int(self._custom[EXACT_MAX].str)
        return self.numbers.min, self.numbers.max

    def top_values(self, limit: int | None = None) -> list[tuple[str, int]]:
        """Returns the most frequent texts with their counts, from the most frequent down."""
        return [(bucket.label, int(bucket.sample_count)) for bucket in self._strings.rank_histogram.buckets[:limit]]

    def histogram(self) -> list[Bucket]:
        """Returns buckets of equal width."""
        return self._buckets(statistics_pb2.Histogram.STANDARD)

    def quantiles(self) -> list[Bucket]:
        """Returns buckets that end at the percentiles."""
        return self._buckets(statistics_pb2.Histogram.QUANTILES)

    def _buckets(self, kind: int) -> list[Bucket]:
        histogram = next(histogram for histogram in self.numbers.histograms if histogram.type == kind)
        return [(bucket.low_value, bucket.high_value, bucket.sample_count) for bucket in histogram.buckets]


def by_column(datasets: Iterable[statistics_pb2.DatasetFeatureStatistics]) -> dict[str, list[ColumnStatistics]]:
    """Returns each column's statistics in each of the splits that has rows."""
    columns: dict[str, list[ColumnStatistics]] = {}
    for dataset in datasets:
        if not dataset.num_examples:
            continue
        for feature in dataset.features:
            columns.setdefault(feature.path.step[0], []).append(ColumnStatistics(dataset.name, feature))
    return columns
