"""Lets one of TFT's own combiners serve as a summary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Combined:
    """A combiner's accumulators: one for all rows, or one for each key.

    Unlike with other summaries, combining uses the parts up, since TFT merges its sketches in place.
    """

    combiner: Any
    accumulators: dict[bytes | None, Any]  # the key is None when there are no keys
    has_non_finite: bool = False  # whether a NaN or an infinity went in that the combiner does not skip

    @property
    def size(self) -> int:
        return len(self.accumulators)

    @classmethod
    def of(cls, combiner: Any, values: Sequence[np.ndarray], *, has_non_finite: bool) -> Combined:
        accumulator = combiner.add_input(combiner.create_accumulator(), values)
        return cls(combiner, {None: accumulator}, has_non_finite=has_non_finite)

    @classmethod
    def by_key(cls, combiner: Any, keys: np.ndarray, values: Sequence[np.ndarray], *, has_non_finite: bool) -> Combined:
        """TFT reduces a batch to one entry for each key. Only for quantiles does a key have several, its values."""
        indices_by_key = defaultdict(list)
        for index, key in enumerate(keys):
            indices_by_key[key].append(index)
        accumulators = {}
        for key, indices in indices_by_key.items():
            entries = indices if len(indices) > 1 else indices[0]
            accumulators[key] = combiner.add_input(combiner.create_accumulator(), [array[entries] for array in values])
        return cls(combiner, accumulators, has_non_finite=has_non_finite)

    @classmethod
    def combine(cls, parts: Sequence[Combined]) -> Combined:
        combiner = parts[0].combiner
        by_key = defaultdict(list)
        for part in parts:
            for key, accumulator in part.accumulators.items():
                by_key[key].append(accumulator)
        merged = {
            key: combiner.merge_accumulators(accumulators) if len(accumulators) > 1 else accumulators[0]
            for key, accumulators in by_key.items()
        }
        return cls(combiner, merged, has_non_finite=any(part.has_non_finite for part in parts))

    def outputs(self) -> dict[Any, Any]:
        """Returns the combiner's outputs for each key, in the order of the keys."""
        keys: list[Any] = list(self.accumulators)
        return {key: self.combiner.extract_output(self.accumulators[key]) for key in sorted(keys)}
