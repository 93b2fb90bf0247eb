"""Turns one column's statistics into a chart and a table, ready for the report's template."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tftflow.features.summaries.distinct import DISTINCT_HASHES
from tftflow.report.statistics.files import Bucket, ColumnStatistics
from tftflow.report.text import inert, number, share

WIDTH, HEIGHT = 240, 50  # of a histogram, in SVG units
_BARS = 5
_SECONDS_PER_DAY = 86400

Axis = tuple[float, float]  # the lowest and the highest value of a histogram


@dataclass(frozen=True)
class Bar:
    """One frequent value in the chart of a text column."""

    label: str
    share: str
    length: int  # percent of the longest


@dataclass(frozen=True)
class Panel:
    """One column at one stage. The chart shows the first split that has values, and the table has a row for each."""

    stage: str  # fitted, before or after
    caption: str
    table: list[list[str]]  # the header first
    outline: str = ""  # for numbers: a histogram, as an SVG path
    ends: tuple[str, str] = ("", "")  # the labels of the histogram's axis
    bars: Sequence[Bar] = ()  # for text
    note: str = ""


def common_axis(columns: Sequence[ColumnStatistics]) -> Axis | None:
    """Returns the range that holds the histograms of all these columns, or None if they have no numbers."""
    axes = [_axis_of(column.histogram()) for column in columns if column.is_number and column.values]
    if not axes:
        return None
    return min(low for low, _ in axes), max(high for _, high in axes)


def make_panel(
    stage: str, name: str, splits: Sequence[ColumnStatistics], axis: Axis | None = None, *, is_time: bool = False
) -> Panel:
    """Draws a column, on its own axis unless one is given. ``name`` is left empty where the card already shows it."""
    drawn = next((split for split in splits if split.values), splits[0])
    caption = _caption(name, drawn.split if len(splits) > 1 else "")
    table = _number_table(splits, is_time=is_time) if drawn.is_number else _string_table(splits)
    note = _not_finite_note(splits)
    if not drawn.values:
        return Panel(stage, caption, table, note=note or "No values.")
    if not drawn.is_number:
        bars = _bars(drawn)
        return Panel(stage, caption, table, bars=bars, note="" if bars else "No value is frequent.")

    buckets = drawn.histogram()
    if axis is None or axis == _axis_of(buckets):
        axis = _axis_of(buckets)
        low, high = drawn.extremes()  # The last bucket of an int column ends above its maximum.
    else:
        low, high = axis
    ends = (_value_text(low, is_time=is_time), _value_text(high, is_time=is_time))
    return Panel(stage, caption, table, outline=_outline(buckets, axis), ends=ends, note=note)


def _caption(name: str, split: str) -> str:
    return " · ".join(inert(part, 80) for part in (name, split) if part)


def _not_finite_note(splits: Sequence[ColumnStatistics]) -> str:
    count = sum(split.not_finite for split in splits)
    return f"{count:,} NaN or infinite values are left out." if count else ""


def _axis_of(buckets: Sequence[Bucket]) -> Axis:
    low, _, _ = buckets[0]
    _, high, _ = buckets[-1]
    return low, high


def _outline(buckets: Sequence[Bucket], axis: Axis) -> str:
    """Returns an SVG path with a rectangle for each bucket. A constant column gets one bar in the middle."""
    low, high = axis
    if low == high:
        return f"M{WIDTH // 2 - 5} {HEIGHT}V0h10V{HEIGHT}"
    tallest = max(count for _, _, count in buckets)
    scale = WIDTH / (high - low)
    path = []
    for start, end, count in buckets:
        if count:
            left = min(round((start - low) * scale), WIDTH - 1)
            width = max(round((end - low) * scale) - left - 1, 1)
            height = math.ceil(HEIGHT * count / tallest)  # It is rounded up, so that outliers show.
            path.append(f"M{left} {HEIGHT}v-{height}h{width}v{height}")
    return "".join(path)


def _bars(column: ColumnStatistics) -> list[Bar]:
    top_values = column.top_values(_BARS)
    largest = top_values[0][1] if top_values else 0
    return [
        Bar(label=inert(value, 80) or '""', share=share(count, column.values), length=math.ceil(100 * count / largest))
        for value, count in top_values
    ]


def _value_text(value: float, *, is_time: bool) -> str:
    """Writes epoch seconds as a date, if they lie in the years that `datetime` has, and anything else as a number."""
    if is_time and -6e10 < value < 2.5e11:
        return (datetime.date(1970, 1, 1) + datetime.timedelta(seconds=value)).isoformat()
    return number(value)


def _number_table(splits: Sequence[ColumnStatistics], *, is_time: bool) -> list[list[str]]:
    header = ["", "missing", "distinct", "mean", "std", "median"]
    return [header, *(_count_cells(split) + _number_cells(split, is_time=is_time) for split in splits)]


def _string_table(splits: Sequence[ColumnStatistics]) -> list[list[str]]:
    header = ["", "missing", "distinct", "values"]
    return [header, *([*_count_cells(split), f"{split.values:,}"] for split in splits)]


def _count_cells(split: ColumnStatistics) -> list[str]:
    """Returns the split's name, its share of missing rows and its number of distinct values."""
    about = "≈" if split.distinct >= DISTINCT_HASHES else ""
    return [inert(split.split, 40), share(split.missing, split.rows), f"{about}{split.distinct:,}"]


def _number_cells(split: ColumnStatistics, *, is_time: bool) -> list[str]:
    """Returns the split's mean, standard deviation and median."""
    if not split.values:
        return ["–", "–", "–"]
    stats = split.numbers
    # A centred column's mean is rounding noise, such as 3.1e-08.
    mean = 0.0 if abs(stats.mean) < 1e-5 * stats.std_dev else stats.mean
    spread = f"{number(stats.std_dev / _SECONDS_PER_DAY)} d" if is_time else number(stats.std_dev)
    return [_value_text(mean, is_time=is_time), spread, _value_text(stats.median, is_time=is_time)]
