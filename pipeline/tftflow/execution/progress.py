"""Passes counts of rows from local workers to the terminal through a file, which serves threads and processes alike.

It is for display only: a retried bundle reports twice.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A file to which workers append a line for each batch."""

    path: str | None = None  # None when nobody watches

    def report(self, label: str, rows: int) -> None:
        """Records that the pass with this label has done so many more rows."""
        if self.path:
            with contextlib.suppress(OSError), open(self.path, "a", encoding="utf-8") as file:
                file.write(f"{rows} {label}\n")

    def totals(self) -> dict[str, int]:
        """Returns the rows done by each pass, in the order in which the passes began."""
        totals: dict[str, int] = {}
        with contextlib.suppress(OSError), open(self.path or "", encoding="utf-8") as file:
            for line in file:
                if line.endswith("\n"):  # A worker may be in the middle of the last line.
                    rows, label = line.rstrip().split(" ", 1)
                    totals[label] = totals.get(label, 0) + int(rows)
        return totals
