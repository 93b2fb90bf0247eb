"""One class a step. Importing a group's module registers its steps, in the order in which the docs list them."""

# isort: off
from tftflow.steps import missing, numbers, scaling, buckets, categories, text, combining, groups, other, python  # noqa: F401
from tftflow.steps.base import STEPS, Step, StepError

__all__ = ["STEPS", "Step", "StepError"]
