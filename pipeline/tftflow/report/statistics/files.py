"""The statistics/ folder of an output, and a plain view of the protos in it."""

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

_FILE = re.compile(STATISTICS_FILE.format(stage="(before|after)", split="([^/]+)"))

Bucket = tuple[float, float, float]  # low, high, count


@dataclass(frozen=True)
class Statistics:
    """Per split: the raw columns, and the transformed features (none in analyze mode)."""

    before: dict[str, statistics_pb2.DatasetFeatureStatistics]
    after: dict[str, statistics_pb2.DatasetFeatureStatistics]

    def of_splits(self, names: Collection[str]) -> Statistics:
        return Statistics(*({k: v for k, v in side.items() if k in names} for side in (self.before, self.after)))


def write_statistics(folder: str, statistics: Statistics) -> None:
    for stage, datasets in (("before", statistics.before), ("after", statistics.after)):
        for split, dataset in datasets.items():
            content = statistics_pb2.DatasetFeatureStatisticsList(datasets=[dataset]).SerializeToString()
            storage.write_bytes(storage.join(folder, STATISTICS_FILE.format(stage=stage, split=split)), content)


def read_statistics(folder: str) -> Statistics | None:
    """None when the run kept no statistics."""
    root = storage.absolute(folder)
    stages: dict[str, dict[str, Any]] = {"before": {}, "after": {}}
    for file in storage.list_files(storage.join(root, STATISTICS)):
        if found := _FILE.fullmatch(storage.relative(file.path, root)):
            try:
                content = statistics_pb2.DatasetFeatureStatisticsList.FromString(storage.read_bytes(file.path))
                stages[found[1]][found[2]] = content.datasets[0]
            except (DecodeError, IndexError):
                raise TftflowError(f"{file.path} is damaged. Restore it, or run the job that wrote it again.") from None
    return Statistics(**stages) if any(stages.values()) else None


class ColumnStatistics:
    """One column of one split."""

    def __init__(self, split: str, feature: statistics_pb2.FeatureNameStatistics) -> None:
        self.split = split
        self.proto = feature
        self.is_number = feature.HasField("num_stats")
        self.is_whole = feature.type == feature.INT
        self.numbers = feature.num_stats
        self._strings = feature.string_stats
        self._custom = {stat.name: stat for stat in feature.custom_stats}
        common = (self.numbers if self.is_number else self._strings).common_stats
        self.present: int = common.num_non_missing
        self.missing: int = common.num_missing
        self.rows = self.present + self.missing
        self.not_finite: int = self.numbers.histograms[0].num_nan if self.numbers.histograms else 0
        self.values: int = common.tot_num_values - self.not_finite
        self._is_vector = common.min_num_values == common.max_num_values > 1

    @property
    def is_reduced(self) -> bool:
        """Whether these are an export's, which hold counts and at most rounded percentiles."""
        return REDUCED in self._custom

    @property
    def rounding_origin(self) -> float | None:
        return self._custom[ORIGIN].num if ORIGIN in self._custom else None

    @property
    def holds_values(self) -> bool:
        """Whether they tell how the values are distributed."""
        return not self.is_reduced or self.rounding_origin is not None

    @property
    def filled(self) -> float:
        """The present rows, less the share that NaNs and infinities take. A vector is there whatever it holds."""
        if self._is_vector or not self.not_finite:
            return self.present
        return self.present * self.values / (self.values + self.not_finite)

    @property
    def distinct(self) -> int:
        return int(self._custom[DISTINCT].num if self.is_number else self._strings.unique)

    @property
    def undercount(self) -> int:
        """By how much a top value's count may be too low; 0 when `top_values` is exact and complete."""
        return int(self._custom[UNDERCOUNT].num)

    def extremes(self) -> tuple[float, float]:
        if EXACT_MIN in self._custom:
            return int(self._custom[EXACT_MIN].str), int(self._custom[EXACT_MAX].str)
        return self.numbers.min, self.numbers.max

    def top_values(self, most: int | None = None) -> list[tuple[str, int]]:
        return [(bucket.label, int(bucket.sample_count)) for bucket in self._strings.rank_histogram.buckets[:most]]

    def histogram(self) -> list[Bucket]:
        return self._buckets(statistics_pb2.Histogram.STANDARD)

    def quantiles(self) -> list[Bucket]:
        return self._buckets(statistics_pb2.Histogram.QUANTILES)

    def _buckets(self, kind: int) -> list[Bucket]:
        histogram = next(histogram for histogram in self.numbers.histograms if histogram.type == kind)
        return [(bucket.low_value, bucket.high_value, bucket.sample_count) for bucket in histogram.buckets]


def by_column(datasets: Iterable[statistics_pb2.DatasetFeatureStatistics]) -> dict[str, list[ColumnStatistics]]:
    """Each column's statistics in each of the splits that has rows."""
    columns: dict[str, list[ColumnStatistics]] = {}
    for dataset in datasets:
        for feature in dataset.features if dataset.num_examples else ():
            columns.setdefault(feature.path.step[0], []).append(ColumnStatistics(dataset.name, feature))
    return columns
