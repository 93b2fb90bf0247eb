"""The steps of a config, each in one class. Importing a module registers its steps, in the order of the docs."""

# isort: off
from tftflow.features.steps import missing, numbers, scaling, buckets, categories, text, combining  # noqa: F401
from tftflow.features.steps import groups, window, other, python  # noqa: F401
from tftflow.features.steps.base import STEPS, Step, StepError

__all__ = ["STEPS", "Step", "StepError"]
