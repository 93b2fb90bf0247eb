"""Reduces a column's statistics for an export, to what drift is measured on. They then quote no value of the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tensorflow_metadata.proto.v0 import statistics_pb2

from tftflow.report.statistics.columns import DISTINCT, ORIGIN, REDUCED, UNDERCOUNT
from tftflow.report.statistics.files import ColumnStatistics

Proto: TypeAlias = statistics_pb2.FeatureNameStatistics


def counts_only(name: str, column: ColumnStatistics) -> Proto:
    """Returns statistics that tell only how many rows, values and distinct values there are."""
    proto = Proto(type=column.proto.type)
    proto.path.step.append(name)
    proto.custom_stats.add(name=REDUCED, num=1)
    if column.is_number:
        proto.custom_stats.add(name=DISTINCT, num=column.distinct)
        proto.num_stats.common_stats.CopyFrom(column.numbers.common_stats)
        proto.num_stats.histograms.add(type=statistics_pb2.Histogram.QUANTILES, num_nan=column.not_finite)
    else:
        # No top value is listed, so any value's count may be too low by as many as there are values.
        proto.custom_stats.add(name=UNDERCOUNT, num=column.values)
        proto.string_stats.common_stats.CopyFrom(column.proto.string_stats.common_stats)
        proto.string_stats.unique = column.distinct
    return proto


def with_rounded_percentiles(name: str, splits: Sequence[ColumnStatistics]) -> list[Proto]:
    """Returns the counts and the rounded percentiles of each split of a column of numbers.

    Drift rounds the new data's percentiles in the same way, and so compares like with like.
    """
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
    """Rounds a value to two significant digits of its distance from the origin."""
    return origin + float(f"{value - origin:.1e}")


def _origin(percentiles: Iterable[float]) -> float:
    """Returns a round number near the values. Without it, times or latitudes would all be rounded to one number."""
    ends = sorted(set(percentiles))
    if len(ends) < 2:
        return 0.0
    lower_quartile = ends[len(ends) // 4]
    upper_quartile = ends[len(ends) * 3 // 4]
    unit = 10.0 ** math.floor(math.log10(upper_quartile - lower_quartile))
    nearest_to_zero = min(max(0.0, lower_quartile), upper_quartile)
    return math.trunc(nearest_to_zero / unit) * unit if unit else 0.0
