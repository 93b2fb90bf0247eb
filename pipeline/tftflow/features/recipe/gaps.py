"""Which features would write a gap as 0, as far as their steps tell, and the line of a config that settles each."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tftflow.config.settings import Settings
from tftflow.errors import listed
from tftflow.features.history.definition import window_column
from tftflow.features.recipe.recipe import Chain, Recipe
from tftflow.features.recipe.resolution import default_group
from tftflow.features.steps.base import CombiningStep, Gaps, RearrangingStep
from tftflow.features.steps.other import Pad


class _ColumnGaps(NamedTuple):
    gaps: Gaps = Gaps.NONE
    cause: str = ""


def may_write_zero(chain: Chain) -> bool:
    """Whether the feature ends without saying what a gap is written as."""
    if chain.is_scalar_label or chain.kinds[-1][0].type == "string":
        return False
    for index, step in reversed(list(enumerate(chain.steps))):
        if chain.kinds[index + 1][0].complete:
            return False
        if isinstance(step, Pad) and any(earlier.key_columns for earlier in chain.steps[:index]):
            return True  # A key's stand-in belongs to a value, and padding has none.
        if not isinstance(step, RearrangingStep):
            return step.gaps_after(chain.kinds[index][0], Gaps.ZERO) == Gaps.ZERO
    return not chain.kinds[0][0].complete


def makes_gaps(chain: Chain) -> bool:
    """Whether one of its steps can give a gap for values that are all present, as `log` does for 0."""
    for step, inputs, results in zip(chain.steps, chain.kinds, chain.kinds[1:], strict=False):
        if step.named("code"):
            return True
        if not results[0].complete:
            present = [replace(kind, complete=True) for kind in inputs]
            if not all(step.result(x).complete for x in ([present] if isinstance(step, CombiningStep) else present)):
                return True
    return False


class GapTracker:
    """Follows the gaps of columns and windows through the steps. It leaves out those that a step makes."""

    def __init__(self, recipe: Recipe, has_gaps: Callable[[str], bool]) -> None:
        """``has_gaps`` tells whether a column is known to have any."""
        self._recipe = recipe
        self._has_gaps = has_gaps
        self._results: dict[str, _ColumnGaps] = {}

    def cause_of_zero(self, chain: Chain) -> str | None:
        """Why the feature would write a gap as 0, if it would."""
        result = self._result(chain)
        return result.cause if result.gaps == Gaps.ZERO else None

    def _result(self, chain: Chain) -> _ColumnGaps:
        if chain.name not in self._results:
            self._results[chain.name] = self._followed(chain)
        return self._results[chain.name]

    def _followed(self, chain: Chain) -> _ColumnGaps:
        start = chain.start()
        if start >= 0:
            keys = max(map(self._of_column, chain.steps[start].key_columns))
            columns = [keys] * len(chain.kinds[start])
        elif chain.window:
            start, columns = 1, [self._of_window(chain, place) for place in range(len(chain.sources))]
        else:
            start, columns = 0, [self._of_source(chain, place) for place in range(len(chain.sources))]
        for index in range(start, len(chain.steps)):
            columns = _after_step(chain, index, columns)
        return columns[0]

    def _of_source(self, chain: Chain, place: int) -> _ColumnGaps:
        if place not in chain.features:
            return self._of_column(chain.sources[place])
        result = self._result(self._recipe.chains[chain.sources[place]])
        # `keep_missing` says what its own feature writes, and nothing of the features that read it.
        return result._replace(gaps=Gaps.ZERO) if result.gaps == Gaps.NAN else result

    def _of_column(self, name: str) -> _ColumnGaps:
        return _ColumnGaps(Gaps.ZERO, f"{name!r} has gaps in the sample") if self._has_gaps(name) else _ColumnGaps()

    def _of_window(self, chain: Chain, place: int) -> _ColumnGaps:
        assert chain.window is not None
        if chain.kinds[1][place].complete:
            return _ColumnGaps()
        if chain.window.statistic:
            return _ColumnGaps(Gaps.ZERO, f"a window without events has no `{chain.window.statistic}`")
        if any(isinstance(step, Pad) and step.value is None for step in chain.steps):
            return _ColumnGaps(Gaps.ZERO, "a window with few events is padded with gaps")
        history, view = self._recipe.windows[window_column(chain.sources[place], chain.window)]
        return self._of_column(view.column) if history.is_own else _ColumnGaps()


def _after_step(chain: Chain, index: int, columns: Sequence[_ColumnGaps]) -> list[_ColumnGaps]:
    step = chain.steps[index]
    after = [
        column._replace(gaps=step.gaps_after(kind, column.gaps)) if column.gaps != Gaps.NONE else column
        for column, kind in zip(columns, chain.kinds[index], strict=True)
    ]
    if isinstance(step, CombiningStep):
        after = [max(after)]
    return [
        _ColumnGaps() if kind.complete else column for column, kind in zip(after, chain.kinds[index + 1], strict=True)
    ]


class Remedy(NamedTuple):
    """A feature's entry in the config, with a last step that says what a gap becomes."""

    entry: Any
    is_default: bool  # whether the feature has tftflow's own default steps, which are never refused
    readers: Sequence[str]  # the features that are built on it

    @staticmethod
    def of(chain: Chain, recipe: Recipe, settings: Settings) -> Remedy:
        readers = recipe.readers.get(chain.name, ())
        group, is_default = default_group(chain.kinds[0][0]), False
        if chain.key:
            entry = settings.features[chain.name]
        elif chain.is_label:
            entry = None
        else:
            entry, is_default = settings.defaults.get(group), group not in settings.defaults
        # `fill` would give an empty list an item.
        step = "keep_missing" if chain.kinds[-1][0].is_variable else {"fill": _fill_statistic(chain)}
        if isinstance(entry, dict) and entry.keys() & {"from", "steps"}:
            return Remedy(entry | {"steps": [*_as_list(entry.get("steps")), step]}, is_default, readers)
        return Remedy([*_as_list(entry), step], is_default, readers)

    def line(self, name: str, cause: str) -> str:
        line = f"{_as_yaml(name)}: {_as_yaml(self.entry)}  # {cause}"
        return f"{line}. With `fill`, {listed(self.readers)} will see no gaps in it" if self.readers else line


def _as_list(steps: Any) -> list[Any]:
    if steps is None:
        return []
    return steps if isinstance(steps, list) else [steps]


def _fill_statistic(chain: Chain) -> str:
    result = chain.kinds[-1][0]
    if chain.window and chain.window.statistic == "age":
        return "max"  # Never is more like long ago than like the usual wait.
    if result.ids:
        return "mode"
    return "median" if result.is_scalar and result.type != "bool" else "mean"


def gaps_message(causes: Mapping[str, str], remedies: Mapping[str, Remedy]) -> str:
    """``causes`` says for each feature why it has gaps."""
    if len(causes) == 1:
        subject, lines = "1 feature leaves", "this line"
    else:
        subject, lines = f"{len(causes):,} features leave", "these lines"
    return "\n".join(
        [
            f"{subject} numbers unscaled, so a gap would be written as 0 and pass for a measurement. Say what a gap "
            f"becomes, with {lines} under `features`:",
            *(f"  {remedies[name].line(name, cause)}" for name, cause in causes.items()),
            "`fill` takes mean, median, min, max, mode or {value: X}. For a model that handles NaN, such as trees, put "
            "keep_missing in its place.",
        ]
    )


def _as_yaml(value: Any) -> str:
    """On one line. It is JSON but for the quotes round plain words."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_yaml(key)}: {_as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"(?i)(?!(true|false|null)$)[a-z_][a-z0-9_.]*", value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
