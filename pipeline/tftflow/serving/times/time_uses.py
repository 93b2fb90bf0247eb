"""What a fitted feature makes of the fraction of a second in each column that it reads."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence

from tftflow.features.history.definition import window_column
from tftflow.features.steps import Step
from tftflow.features.steps.window import Window
from tftflow.output.manifest import Feature

_PASSING_STEPS = ("window", "pad", "fill", "keep_missing")  # A time comes out of these as it went in.
_LINEAR_STEPS = ("difference", "scale_to_z_score", "scale_to_0_1", "scale_by_min_max", "scale_max_abs", "scale_robust")


class TimeUse(enum.Enum):
    WRITTEN = enum.auto()  # The time is the feature, which is written as whole seconds.
    SECONDS = enum.auto()  # A step takes it as whole seconds.
    LINEAR = enum.auto()  # The feature is a linear function of it.
    EXACT = enum.auto()  # The fraction may change the feature in any way.

    @property
    def drops_fraction(self) -> bool:
        return self in (TimeUse.WRITTEN, TimeUse.SECONDS)


def time_uses(
    name: str, features: Mapping[str, Feature], later_use: TimeUse = TimeUse.WRITTEN
) -> Iterator[tuple[str, TimeUse]]:
    """Each column or window that a feature reads, through other features too, with its use if it holds a time."""
    feature = features[name]
    steps = [Step.from_entry(entry) for entry in feature.steps]
    yield from ((key, TimeUse.EXACT) for step in steps for key in step.key_columns)
    if any(step.reads_key_only for step in steps):
        return
    use = _use_by(steps, later_use)
    window = next((step for step in steps if isinstance(step, Window)), None)
    for read in feature.reads or feature.sources:
        if not isinstance(read, str):
            yield from time_uses(read["feature"], features, use)
        else:
            yield (window_column(read, window) if window else read), use


def _use_by(steps: Sequence[Step], later_use: TimeUse) -> TimeUse:
    changing = [step for step in steps if step.name not in _PASSING_STEPS]
    if not changing:
        return later_use
    if "float" not in changing[0].types or changing[0].named("code"):
        return TimeUse.SECONDS
    if later_use in (TimeUse.WRITTEN, TimeUse.LINEAR) and all(step.name in _LINEAR_STEPS for step in changing):
        return TimeUse.LINEAR
    return TimeUse.EXACT
