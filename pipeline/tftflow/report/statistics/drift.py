"""How far new data has moved from the fitted data, per column.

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
_DEVIATIONS = 3
_NAMED_COLUMNS = 20

Splits = Sequence[ColumnStatistics]


def measure_drift(
    fitted: Sequence[statistics_pb2.DatasetFeatureStatistics],
    current: Sequence[statistics_pb2.DatasetFeatureStatistics],
    columns: Collection[str],
    unseen: Mapping[str, float],
) -> dict[str, ColumnDrift]:
    """The drift of those ``columns`` that both sides have. Each side's splits are pooled.

    ``unseen`` gives, where it is known, the share of a column's values that its vocabulary lacks, beyond the share
    at fit time.
    """
    old, new = by_column(fitted), by_column(current)
    return {
        name: _column_drift(old[name], new[name], unseen.get(name)) for name in old if name in new and name in columns
    }


def drift_message(
    drift: Mapping[str, ColumnDrift], usual: float, own: Mapping[str, float | None] | None = None
) -> str | None:
    """Names the columns over their ``own`` limit, or else the usual one, the worst first; None when there are none."""
    limits = {name: limit for name in drift if (limit := (own or {}).get(name, usual)) is not None}
    over = sorted((name for name in limits if drift[name].score > limits[name]), key=lambda name: -drift[name].score)
    if not over:
        return None
    is_usual = all(limits[name] == usual for name in over)
    named = ", ".join(
        f"{name!r} {drift[name].score:.3g} ({cause(drift[name])}{'' if is_usual else f'; limit {limits[name]:g}'})"
        for name in over[:_NAMED_COLUMNS]
    )
    more = f" and {len(over) - _NAMED_COLUMNS:,} more" if len(over) > _NAMED_COLUMNS else ""
    subject = "1 column has" if len(over) == 1 else f"{len(over):,} columns have"
    return (
        f"{subject} drifted from the fitted data by more than {f'{usual:g}' if is_usual else 'is allowed'}: "
        f"{named}{more}. Check the input, fit again on newer data, or raise --max_drift or a limit in drift.columns."
    )


def without_missing(drift: ColumnDrift) -> ColumnDrift:
    """For a column whose gaps are no news, such as a label that some rows do not have yet."""
    score = max(drift.distribution or 0.0, drift.unseen or 0.0)
    return ColumnDrift(score=score, distribution=drift.distribution, missing=0.0, unseen=drift.unseen)


def cause(drift: ColumnDrift) -> str:
    """The measure that gave the score."""
    measures = {"missing share": drift.missing, "unseen values": drift.unseen, "distribution": drift.distribution}
    return max(measures, key=lambda name: measures[name] or 0)


def _column_drift(old: Splits, new: Splits, known_unseen: float | None) -> ColumnDrift:
    distribution = unseen = None
    if _values(old) and _values(new) and old[0].is_number == new[0].is_number:
        if old[0].holds_values:
            distribution = _number_distance(old, new) if old[0].is_number else _string_distance(old, new)
        unseen = _unseen_share(old, new, known_unseen)
    measures = {"distribution": distribution, "missing": _missing_change(old, new), "unseen": unseen}
    shares = {name: round(min(max(value, 0.0), 1.0), 4) for name, value in measures.items() if value is not None}
    return ColumnDrift(score=max(shares.values()), **shares)


def _values(splits: Splits) -> int:
    return sum(split.values for split in splits)


def _present(splits: Splits) -> float:
    """The sample's size. Rows count, not values, since one row's values are seldom independent."""
    return sum(split.filled for split in splits)


def _chance(old_size: float, new_size: float) -> float:
    """The gap between two samples' shares that chance seldom exceeds: Kolmogorov and Smirnov's critical value."""
    return math.sqrt(math.log(2 / _FALSE_ALARMS) / 2 * (1 / old_size + 1 / new_size))


def _missing_change(old: Splits, new: Splits) -> float:
    old_rows, new_rows = (sum(split.rows for split in splits) for splits in (old, new))
    return abs(_present(old) / old_rows - _present(new) / new_rows) - _chance(old_rows, new_rows)


def _number_distance(old: Splits, new: Splits) -> float:
    """The Kolmogorov-Smirnov distance: the largest gap between the two cumulative distributions.

    Each is read as steps at its percentiles, never interpolated. That is below the truth by less than one
    percentile everywhere, however many values are tied.
    """
    old_buckets, new_buckets = (np.array([b for split in splits for b in split.quantiles()]) for splits in (old, new))
    if (origin := old[0].rounding_origin) is not None:
        new_buckets[:, 1] = [rounded(end, origin) for end in new_buckets[:, 1]]
    ends = np.concatenate((old_buckets[:, 1], new_buckets[:, 1]))
    changes = np.concatenate((old_buckets[:, 2] / _values(old), -new_buckets[:, 2] / _values(new)))
    gaps = np.bincount(np.unique(ends, return_inverse=True)[1], changes).cumsum()
    return float(np.abs(gaps).max()) - 1 / QUANTILES - _chance(_present(old), _present(new))


def _shares(splits: Splits) -> tuple[dict[str, float], float]:
    """The top values' shares, and by how much any value's share may be too low."""
    counts: Counter[str] = Counter()
    for split in splits:
        for value, count in split.top_values():
            counts[value] += count
    total = _values(splits)
    return {value: count / total for value, count in counts.items()}, sum(s.undercount for s in splits) / total


def _string_distance(old: Splits, new: Splits) -> float:
    """The total variation distance: the share of values that would have to change for the two to match.

    Each value's change counts only beyond its own noise, so rare values, such as ids, add nothing.
    """
    (old_shares, old_error), (new_shares, new_error) = _shares(old), _shares(new)
    variance = 1 / _present(old) + 1 / _present(new)

    def excess(shares: dict[str, float], others: dict[str, float], error: float) -> float:
        return sum(
            max(0.0, share - others.get(value, 0.0) - error - _DEVIATIONS * math.sqrt(share * variance))
            for value, share in shares.items()
        )

    return max(excess(old_shares, new_shares, new_error), excess(new_shares, old_shares, old_error))


def _unseen_share(old: Splits, new: Splits, known: float | None) -> float | None:
    """The share of values that the fitted data lacks, beyond what any fresh sample of it would bring."""
    if known is None:
        if old[0].is_number or any(split.undercount for split in old):
            return None
        seen = _shares(old)[0]
        known = sum(share for value, share in _shares(new)[0].items() if value not in seen)
    # A fresh sample is new about as often as a fitted value was the only one of its kind (Good and Turing), and
    # there are no more of those than there are distinct values.
    distinct = float(sum(split.distinct for split in old))
    if distinct >= DISTINCT_HASHES:
        distinct *= 1 + _DEVIATIONS / math.sqrt(DISTINCT_HASHES)
    return known - distinct / _values(old) - _chance(_present(old), _present(new))
