"""Side inputs that every runner supplies rightly."""

from __future__ import annotations

import apache_beam as beam


class Untagged(beam.PTransform):
    """Takes one of a step's tagged outputs, and gives the same elements, fit to be a side input.

    Given a tagged output itself as a side input, BundleBasedDirectRunner supplies all the step's outputs or none.
    """

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return elements | beam.Map(lambda element: element)
