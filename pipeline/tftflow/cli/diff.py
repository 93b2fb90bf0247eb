"""`tftflow diff`, in the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from tftflow.cli.terminal import Terminal
from tftflow.errors import listed
from tftflow.report.difference import Change, Difference
from tftflow.report.statistics.drift import cause

_LINES = 50


def print_difference(difference: Difference, out: Terminal) -> None:
    _section(out, "Features", difference.features)
    _section(out, "Tokens", difference.tokens)
    _section(out, "Fitted values", difference.fitted)
    if difference.drift is None:
        out.say("Drift: unknown, since an output has no statistics", "bold")
    else:
        worst = sorted(difference.drift.items(), key=lambda item: -item[1].score)
        changes = [Change(name, f"{drift.score:.3f} ({cause(drift)})") for name, drift in worst if drift.score]
        _section(out, "Drift", changes)
    if breaking := dict.fromkeys(change.subject for change in difference.breaking):
        out.say(f"A model trained on the old output cannot take the new one's features: see {listed(breaking)}.", "red")
    else:
        out.say("A model trained on the old output can take the new one's features.", "green")


def _section(out: Terminal, title: str, changes: Sequence[Change]) -> None:
    out.say(f"{title}:{'' if changes else ' no change'}", "bold")
    for change in sorted(changes, key=lambda change: not change.breaks)[:_LINES]:
        out.say(f"  {change.subject}: {change.what}", "red" if change.breaks else "")
    if len(changes) > _LINES:
        out.say(f"  and {len(changes) - _LINES:,} more")
