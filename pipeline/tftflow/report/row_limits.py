"""What to say when a job's rows rule it out. The job and its dry run both say it in these words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tftflow.columns.parsed import BadRow
from tftflow.errors import listed

SHOWN_ROWS = 5
ALLOW_BAD_ROWS = "Correct the rows, or leave them out with --max_bad_rows (a count, or a share such as 0.1%)."


def bad_row_lines(rows: Sequence[BadRow]) -> Iterator[str]:
    for row in rows[:SHOWN_ROWS]:
        column = f", column {row.column!r}" if row.column else ""
        yield f"  {row.file}, line {row.line}{column}: {row.reason}\n    {row.raw[:160]!r}"


def no_row_left(*, read: int, filtered: int, rejected: int) -> str:
    return (
        f"No row is left: of {read:,} read, {filtered:,} were filtered out and {rejected:,} were bad. "
        "Check the input, `filter` and `dedup`."
    )


def nothing_to_fit(fitted_splits: Collection[str], rows_by_split: Counter[str]) -> str:
    return (
        f"There is nothing to fit on: no row is in {listed(fitted_splits)}, and all are in "
        f"{listed(+rows_by_split)}. Check `splits`, and its `analyze` list."
    )
