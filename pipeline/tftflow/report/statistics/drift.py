"""Measures how far each column of new data has moved from the fitted data.

Every measure is a share, from 0 to 1, less what chance and the sketches' error could explain. So a small sample
scores low unless it is very different, and two samples of one population score about 0.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from tensorflow_metadata.proto.v0 import statistics_pb2

from tftflow.features.summaries.distinct import DISTINCT_HASHES
from tftflow.output.manifest import ColumnDrift
from tftflow.report.statistics.columns import QUANTILES
from tftflow.report.statistics.files import ColumnStatistics, by_column
from tftflow.report.statistics.reduced import rounded

_FALSE_ALARMS = 0.001  # how often chance alone may lift a column's measure above 0
_DEVIATIONS = 3  # how many standard errors count as noise
_NAMED_COLUMNS = 20

Splits = Sequence[ColumnStatistics]  # one column, in each split


def measure_drift(
    fitted: Sequence[statistics_pb2.DatasetFeatureStatistics],
    current: Sequence[statistics_pb2.DatasetFeatureStatistics],
    columns: Collection[str],
    unseen: Mapping[str, float],
) -> dict[str, ColumnDrift]:
    """Returns the drift of those ``columns`` that both sides have. Each side's splits are pooled.

    ``unseen`` gives, where it is known, the share of a column's values that its vocabulary lacks, beyond the share
    at fit time.
    """
    old = by_column(fitted)
    new = by_column(current)
    return {
        name: _column_drift(old[name], new[name], unseen.get(name)) for name in old if name in new and name in columns
    }


def drift_message(
    drift: Mapping[str, ColumnDrift], usual_limit: float, column_limits: Mapping[str, float | None] | None = None
) -> str | None:
    """Returns a message that names the columns over their limit, the worst first, or None if there are none.

    A column in ``column_limits`` is held to that limit in place of the usual one, and None there means no limit.
    """
    exceeded = _exceeded_limits(drift, usual_limit, column_limits or {})
    if not exceeded:
        return None
    are_all_usual = all(limit == usual_limit for limit in exceeded.values())
    worst_first = sorted(exceeded, key=lambda name: -drift[name].score)

    entries = []
    for name in worst_first[:_NAMED_COLUMNS]:
        limit_note = "" if are_all_usual else f"; limit {exceeded[name]:g}"
        entries.append(f"{name!r} {drift[name].score:.3g} ({cause(drift[name])}{limit_note})")
    more = f" and {len(exceeded) - _NAMED_COLUMNS:,} more" if len(exceeded) > _NAMED_COLUMNS else ""
    subject = "1 column has" if len(exceeded) == 1 else f"{len(exceeded):,} columns have"
    allowed = f"{usual_limit:g}" if are_all_usual else "is allowed"
    return (
        f"{subject} drifted from the fitted data by more than {allowed}: {', '.join(entries)}{more}. "
        "Check the input, fit again on newer data, or raise --max_drift or a limit in drift.columns."
    )


def _exceeded_limits(
    drift: Mapping[str, ColumnDrift], usual_limit: float, column_limits: Mapping[str, float | None]
) -> dict[str, float]:
    """Returns the limit of each column whose score is above it."""
    exceeded = {}
    for name, column in drift.items():
        limit = column_limits.get(name, usual_limit)
        if limit is not None and column.score > limit:
            exceeded[name] = limit
    return exceeded


def without_missing(drift: ColumnDrift) -> ColumnDrift:
    """Ignores the share of missing values, for a column such as a label that some rows do not have yet."""
    score = max(drift.distribution or 0.0, drift.unseen or 0.0)
    return ColumnDrift(score=score, distribution=drift.distribution, missing=0.0, unseen=drift.unseen)


def cause(drift: ColumnDrift) -> str:
    """Names the measure that gave the score."""
    measures = {"missing share": drift.missing, "unseen values": drift.unseen, "distribution": drift.distribution}
    return max(measures, key=lambda name: measures[name] or 0)


def _column_drift(old: Splits, new: Splits, counted_unseen: float | None) -> ColumnDrift:
    """Takes each measure that applies to a column. Its score is the largest of them."""
    distribution = None
    unseen = None
    if _value_count(old) and _value_count(new) and old[0].is_number == new[0].is_number:
        if old[0].holds_values:
            distribution = _number_distance(old, new) if old[0].is_number else _string_distance(old, new)
        unseen = _unseen_share(old, new, counted_unseen)
    measures = {"distribution": distribution, "missing": _missing_change(old, new), "unseen": unseen}
    shares = {name: round(min(max(value, 0.0), 1.0), 4) for name, value in measures.items() if value is not None}
    return ColumnDrift(score=max(shares.values()), **shares)


def _value_count(splits: Splits) -> int:
    return sum(split.values for split in splits)


def _sample_size(splits: Splits) -> float:
    """Counts the rows that have a value. Rows count, not values, since one row's values are seldom independent."""
    return sum(split.filled for split in splits)


def _critical_value(old_size: float, new_size: float) -> float:
    """Returns Kolmogorov and Smirnov's critical value: the difference in shares that chance seldom exceeds."""
    return math.sqrt(math.log(2 / _FALSE_ALARMS) / 2 * (1 / old_size + 1 / new_size))


def _missing_change(old: Splits, new: Splits) -> float:
    """Returns by how much the share of missing values rose or fell."""
    old_rows = sum(split.rows for split in old)
    new_rows = sum(split.rows for split in new)
    return abs(_sample_size(old) / old_rows - _sample_size(new) / new_rows) - _critical_value(old_rows, new_rows)


def _number_distance(old: Splits, new: Splits) -> float:
    """Returns the Kolmogorov-Smirnov distance: the largest difference between the two cumulative distributions.

    Each is read as steps at its percentiles, never interpolated. That is below the truth by less than one
    percentile everywhere, however many values are tied.
    """
    old_ends, old_shares = _percentile_steps(old)
    new_ends, new_shares = _percentile_steps(new)
    origin = old[0].rounding_origin
    if origin is not None:  # An export's percentiles are rounded, so the new ones must be too.
        new_ends = np.array([rounded(end, origin) for end in new_ends])
    # The old distribution steps up and the new one down, so the running sum is their difference.
    _, positions = np.unique(np.concatenate((old_ends, new_ends)), return_inverse=True)
    differences = np.bincount(positions, np.concatenate((old_shares, -new_shares))).cumsum()
    return float(np.abs(differences).max()) - 1 / QUANTILES - _critical_value(_sample_size(old), _sample_size(new))


def _percentile_steps(splits: Splits) -> tuple[np.ndarray, np.ndarray]:
    """Returns the upper end of each quantile bucket, and the share of all values that the bucket holds."""
    _, ends, counts = np.array([bucket for split in splits for bucket in split.quantiles()]).T
    return ends, counts / _value_count(splits)


def _top_shares(splits: Splits) -> tuple[dict[str, float], float]:
    """Returns the top values' shares, and by how much any value's share may be too low."""
    counts: Counter[str] = Counter()
    for split in splits:
        for value, count in split.top_values():
            counts[value] += count
    total = _value_count(splits)
    shares = {value: count / total for value, count in counts.items()}
    return shares, sum(split.undercount for split in splits) / total


def _string_distance(old: Splits, new: Splits) -> float:
    """Returns the total variation distance: the share of values that would have to change for the two to match.

    Each value's change counts only beyond its own noise, so rare values, such as ids, add nothing.
    """
    old_shares, old_error = _top_shares(old)
    new_shares, new_error = _top_shares(new)
    variance = 1 / _sample_size(old) + 1 / _sample_size(new)

    def excess(shares: dict[str, float], other_shares: dict[str, float], other_error: float) -> float:
        return sum(
            max(0.0, share - other_shares.get(value, 0.0) - other_error - _DEVIATIONS * math.sqrt(share * variance))
            for value, share in shares.items()
        )

    return max(excess(old_shares, new_shares, new_error), excess(new_shares, old_shares, old_error))


def _unseen_share(old: Splits, new: Splits, counted_unseen: float | None) -> float | None:
    """Returns the share of values that the fitted data lacks, beyond what any fresh sample of it would bring.

    If the job did not count that share with a vocabulary, it can be told only for text whose values are all listed.
    """
    if counted_unseen is not None:
        unseen = counted_unseen
    elif old[0].is_number or any(split.undercount for split in old):
        return None
    else:
        old_shares, _ = _top_shares(old)
        new_shares, _ = _top_shares(new)
        unseen = sum(share for value, share in new_shares.items() if value not in old_shares)
    # A fresh sample is new about as often as a fitted value was the only one of its kind (Good and Turing), and
    # there are no more of those than there are distinct values.
    distinct = float(sum(split.distinct for split in old))
    if distinct >= DISTINCT_HASHES:  # The count is an estimate, so allow for its error.
        distinct *= 1 + _DEVIATIONS / math.sqrt(DISTINCT_HASHES)
    return unseen - distinct / _value_count(old) - _critical_value(_sample_size(old), _sample_size(new))
