"""Builds the messages for a job that has too many bad rows, or no rows to work on. Its dry run uses them too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tftflow.columns.parsed import BadRow
from tftflow.errors import listed

SHOWN_ROWS = 5
ALLOW_BAD_ROWS = "Correct the rows, or leave them out with --max_bad_rows (a count, or a share such as 0.1%)."


def bad_row_lines(rows: Sequence[BadRow]) -> Iterator[str]:
    """Yields, for each of the first bad rows, where it is, why it is bad and how its text starts."""
    for row in rows[:SHOWN_ROWS]:
        column = f", column {row.column!r}" if row.column else ""
        yield f"  {row.file}, line {row.line}{column}: {row.reason}\n    {row.raw[:160]!r}"


def no_row_left(*, read: int, filtered: int, rejected: int) -> str:
    """Returns the message for an input whose rows were all filtered out or rejected."""
    return (
        f"No row is left: of {read:,} read, {filtered:,} were filtered out and {rejected:,} were bad. "
        "Check the input, `filter` and `dedup`."
    )


def nothing_to_fit(fitted_splits: Collection[str], rows_by_split: Counter[str]) -> str:
    """Returns the message for an input whose rows are all in splits that are not analyzed."""
    splits_with_rows = [split for split, rows in rows_by_split.items() if rows > 0]
    return (
        f"There is nothing to fit on: no row is in {listed(fitted_splits)}, and all are in "
        f"{listed(splits_with_rows)}. Check `splits`, and its `analyze` list."
    )
