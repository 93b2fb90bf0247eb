"""A column's statistics without its values, for an export. They hold what drift is measured on, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tensorflow_metadata.proto.v0 import statistics_pb2

from tftflow.report.statistics.columns import DISTINCT, ORIGIN, REDUCED, UNDERCOUNT
from tftflow.report.statistics.files import ColumnStatistics

Proto: TypeAlias = statistics_pb2.FeatureNameStatistics


def counts_only(name: str, column: ColumnStatistics) -> Proto:
    """How many rows, values and distinct values there are."""
    proto = Proto(type=column.proto.type)
    proto.path.step.append(name)
    proto.custom_stats.add(name=REDUCED, num=1)
    if column.is_number:
        proto.custom_stats.add(name=DISTINCT, num=column.distinct)
        proto.num_stats.common_stats.CopyFrom(column.numbers.common_stats)
        proto.num_stats.histograms.add(type=statistics_pb2.Histogram.QUANTILES, num_nan=column.not_finite)
    else:
        proto.custom_stats.add(name=UNDERCOUNT, num=column.values)
        proto.string_stats.common_stats.CopyFrom(column.proto.string_stats.common_stats)
        proto.string_stats.unique = column.distinct
    return proto


def with_rounded_percentiles(name: str, splits: Sequence[ColumnStatistics]) -> list[Proto]:
    """For each split of a column of numbers. Drift rounds the new data alike, and so compares like with like."""
    if splits[0].is_reduced:
        return [split.proto for split in splits]
    origin = _origin(high for split in splits for _, high, _ in split.quantiles())
    protos = []
    for split in splits:
        proto = counts_only(name, split)
        proto.custom_stats.add(name=ORIGIN, num=origin)
        for _, high, count in split.quantiles():
            end = rounded(high, origin)
            proto.num_stats.histograms[0].buckets.add(low_value=end, high_value=end, sample_count=count)
        protos.append(proto)
    return protos


def rounded(value: float, origin: float) -> float:
    """To two significant digits of its distance from the origin."""
    return origin + float(f"{value - origin:.1e}")


def _origin(percentiles: Iterable[float]) -> float:
    """A round number near the values. Without it, times or latitudes would all be rounded to one number."""
    ends = sorted(set(percentiles))
    if len(ends) < 2:
        return 0.0
    low, high = ends[len(ends) // 4], ends[len(ends) * 3 // 4]
    unit = 10.0 ** math.floor(math.log10(high - low))
    nearest_to_zero = min(max(0.0, low), high)
    return math.trunc(nearest_to_zero / unit) * unit if unit else 0.0
