"""Whether a job may go on, once its rows are counted."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from tftflow.config.settings import InputSettings, rows_allowed
from tftflow.errors import JobFailure, listed
from tftflow.execution.read.accounting import RowAccount
from tftflow.output.staging import Staging
from tftflow.system import storage

_SHOWN = 5


@dataclass(frozen=True)
class RowLimits:
    input: InputSettings
    staging: Staging
    fitted_splits: Collection[str]  # empty when nothing is fitted

    def check(self, account: RowAccount) -> bool:
        if account.rejected > rows_allowed(self.input.max_bad_rows, account.read):
            raise JobFailure.of(self._too_many(account), blames_data=True)
        if not account.rows.total():
            raise JobFailure.of(
                f"No row is left: of {account.read:,} read, {account.filtered:,} were filtered out and "
                f"{account.rejected:,} were bad. Check the input, `filter` and `dedup`.",
                blames_data=True,
            )
        if self.fitted_splits and not any(account.rows[split] for split in self.fitted_splits):
            raise JobFailure.of(
                f"There is nothing to fit on: no row is in {listed(self.fitted_splits)}, and all are in "
                f"{listed(+account.rows)}. Check `splits`, and its `analyze` list."
            )
        return True

    def _too_many(self, account: RowAccount) -> str:
        lines = [
            f"{account.rejected:,} of {account.read:,} rows are bad, and max_bad_rows allows {self.input.max_bad_rows}."
        ]
        for row in account.bad_rows[:_SHOWN]:
            column = f", column {row['column']!r}" if row["column"] else ""
            lines.append(f"  {row['file']}, line {row['line']}{column}: {row['reason']}\n    {row['raw'][:160]!r}")
        lines.append(f"All of them are in {storage.join(self.staging.folder, 'rejected')}/.")
        lines.append("Correct them, or allow them with --max_bad_rows (a count, or a share such as 0.1%).")
        return "\n".join(lines)
