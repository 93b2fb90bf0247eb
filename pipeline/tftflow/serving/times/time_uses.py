"""Tells what a fitted feature makes of the fraction of a second in each column that it reads."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

from tftflow.features.history.definition import window_column
from tftflow.features.recipe.lineage import ColumnNode, FeatureNode, Lineage, Via, WindowNode
from tftflow.features.steps import Step

_PASSING_STEPS = ("window", "pad", "fill", "keep_missing")  # A time comes out of these as it went in.
_LINEAR_STEPS = ("difference", "scale_to_z_score", "scale_to_0_1", "scale_by_min_max", "scale_max_abs", "scale_robust")


class TimeUse(enum.Enum):
    """How a feature depends on a time."""

    WRITTEN = enum.auto()  # The time is the feature, which is written as whole seconds.
    SECONDS = enum.auto()  # A step takes it as whole seconds.
    LINEAR = enum.auto()  # The feature is a linear function of it.
    EXACT = enum.auto()  # The fraction may change the feature in any way.

    @property
    def drops_fraction(self) -> bool:
        """Tells whether the feature sees only the whole seconds of the time."""
        return self in (TimeUse.WRITTEN, TimeUse.SECONDS)


def time_uses(name: str, lineage: Lineage, later_use: TimeUse = TimeUse.WRITTEN) -> Iterator[tuple[str, TimeUse]]:
    """Yields each column or window that a feature takes, through other features too, with its use if it holds a time.

    ``later_use`` is what becomes of this feature's own value, if another feature reads it.
    """
    use = _use_by(lineage.features[name].steps, later_use)
    for node, via in lineage.direct_inputs(name):
        if isinstance(node, FeatureNode):
            yield from time_uses(node.name, lineage, use)
        elif isinstance(node, WindowNode):
            yield window_column(node.source, node.window), use
        elif isinstance(node, ColumnNode):
            yield node.name, TimeUse.EXACT if via is Via.STEP_KEY else use


def _use_by(steps: Sequence[Step], later_use: TimeUse) -> TimeUse:
    """Returns how a chain of steps uses a time that it is given."""
    changing = [step for step in steps if step.name not in _PASSING_STEPS]
    if not changing:
        return later_use
    first = changing[0]
    if "float" not in first.types or first.named("code"):  # It takes no floats, or it is user code.
        return TimeUse.SECONDS
    if later_use in (TimeUse.WRITTEN, TimeUse.LINEAR) and all(step.name in _LINEAR_STEPS for step in changing):
        return TimeUse.LINEAR
    return TimeUse.EXACT
