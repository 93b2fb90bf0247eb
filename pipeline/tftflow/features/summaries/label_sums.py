"""The summary behind target encoding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

_GROUPS = ["token", "fold", "class"]


@dataclass(frozen=True)
class LabelSums:
    """The number of rows and the label's sum, for each token, fold and class."""

    table: pa.Table  # token (empty when missing), fold, class (empty for a number), rows, sum
    earlier: pa.Array | None = None  # the classes of an earlier fit, which keep their places

    @property
    def size(self) -> int:
        return len(self.table)

    def after(self, earlier: pa.Array) -> LabelSums:
        """Returns the same sums, for a fit in which the ``earlier`` classes come first."""
        return LabelSums(self.table, earlier)

    @classmethod
    def of(cls, table: pa.Table) -> LabelSums:
        """Sums the rows of a table in which a group may come several times."""
        summed = table.group_by(_GROUPS, use_threads=False).aggregate([("rows", "sum"), ("sum", "sum")])
        return cls(summed.select([*_GROUPS, "rows_sum", "sum_sum"]).rename_columns([*_GROUPS, "rows", "sum"]))

    @classmethod
    def combine(cls, parts: Sequence[LabelSums]) -> LabelSums:
        return cls.of(pa.concat_tables(part.table for part in parts))
