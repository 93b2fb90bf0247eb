"""What a graph notes about rows, beside its outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple


class Observation(NamedTuple):
    """A fact about rows that a step finds out and no output shows. Saved graphs name their counts by it, as JSON."""

    kind: Literal[
        "unseen_key", "unseen_group", "unseen_code_key", "unscaled_key", "known_token", "new_class", "no_label"
    ]
    subject: str  # the feature or the analyzer, as a message names it
    table: str  # the key's column, the vocabulary, or the label's column

    @property
    def reason(self) -> str | None:
        """This says why a row with the observation is a bad row. It is None if such a row is sound."""
        return {
            "new_class": f"the label {self.subject} has a class that the fit has no id for",
            "no_label": f"the steps of the label {self.subject} leave it missing",
        }.get(self.kind)

    def failures(self, rows: int) -> Iterator[str]:
        """Yields the message that fails the job, if it must fail when so many rows have the observation."""
        if self.reason and rows:
            remedy = "`fill` it" if self.kind == "no_label" else "give its vocabulary num_oov_buckets"
            yield f"In {_counted(rows, 'row')}, {self.reason}. `filter` such rows out, or {remedy}."
        if self.kind == "unscaled_key" and rows:
            yield (
                f"The key {self.table} was never seen by the fit for {_counted(rows, 'value')}, which "
                f"{self.subject} would leave unscaled. Map rare and new keys to one before it, as a vocabulary with "
                "frequency_threshold and one OOV bucket does. If the module deals with them itself, fit with "
                "preprocessing.unseen: tft."
            )

    def warnings(self, rows: int) -> Iterator[str]:
        """Yields the warning that is due, if any, when so many rows have the observation."""
        if self.kind == "unseen_key" and rows:
            yield (
                f"The key {self.table!r} is missing, or was never seen by the fit, in {_counted(rows, 'row')}. "
                f"There {self.subject} is not scaled or bucketed like the others. Fit on data that has those keys."
            )
        if self.kind == "unseen_group" and rows:
            yield (
                f"The key {self.table} is missing, or was never seen by the fit, in {_counted(rows, 'row')}. "
                f"There the aggregate of {self.subject} is missing. Fit on data that has those keys, or `fill` it."
            )
        if self.kind == "unseen_code_key" and rows:
            yield (
                f"The key {self.table} was never seen by the fit for {_counted(rows, 'value')}. There "
                f"{self.subject} is not scaled or bucketed like the others. Fit on data that has those keys."
            )
        if self.kind == "known_token" and not rows:
            yield (
                f"No token of {self.subject} is in the vocabulary {self.table}, so all count as unseen. "
                "Check that it is the right one, and its case and white space."
            )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count:,} {noun}"
