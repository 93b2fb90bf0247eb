"""The config's `checks`: what each batch adds to them, and their verdicts on all rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftflow.columns import buffers
from tftflow.columns.epoch import time_text
from tftflow.columns.kinds import Kind
from tftflow.columns.parsed import shown
from tftflow.config.settings import CheckSettings, rows_allowed
from tftflow.errors import TftflowError, raise_all, suggest
from tftflow.features.recipe.derived import Derived
from tftflow.features.summaries.tokens import Counts
from tftflow.features.summaries.vocabulary import TokenCounts, Vocabulary, VocabularySpec
from tftflow.input.randomness import condition_column
from tftflow.input.rows import Rows
from tftflow.output.manifest import CheckResult

_SHOWN = 3
_SHOWN_COLUMNS = 6
_REPEATS = VocabularySpec(top_k=_SHOWN, threshold=2, one_a_line=False)

Example = tuple[str, int, str]  # a row's file, its line, and the cells that matter


@dataclass
class Failures:
    """By each check's place in the config."""

    counts: Counter[int] = field(default_factory=Counter)
    examples: dict[int, list[Example]] = field(default_factory=dict)  # the first few

    def merge(self, other: Failures) -> None:
        self.counts.update(other.counts)
        for place, examples in other.examples.items():
            self.examples[place] = sorted([*self.examples.get(place, ()), *examples])[:_SHOWN]


@dataclass(frozen=True)
class Check:
    settings: CheckSettings
    columns: dict[str, Kind]  # that it reads
    skipped: bool = False

    def cells(self, values: Sequence[object]) -> str:
        pairs = list(zip(self.columns.items(), values, strict=True))[:_SHOWN_COLUMNS]
        return ", ".join(f"{name} = {_cell(value, kind)}" for (name, kind), value in pairs)


@dataclass(frozen=True)
class Checks:
    each: tuple[Check, ...] = ()

    @classmethod
    def plan(cls, settings: Sequence[CheckSettings], derived: Derived, absent: Collection[str] = ()) -> Checks:
        """``absent`` are the columns that the input lacks by right, and all that is made from them."""
        kinds, checks, errors = derived.kinds, [], []
        for place, check in enumerate(settings):
            named = [condition_column(check.expect)] if check.expect else check.unique or ()
            if any(name in absent for name in named):
                checks.append(Check(check, {}, skipped=True))
                continue
            errors += [TftflowError(text, ("checks", place, "unique")) for text in _unfit(check.unique or (), kinds)]
            names = derived.reads[named[0]] if check.expect else named
            checks.append(Check(check, {name: kinds[name] for name in names if name in kinds}))
        raise_all(errors)
        return cls(tuple(checks))

    @property
    def counts_keys(self) -> bool:
        return any(check.settings.unique for _, check in self._active())

    def _active(self) -> Iterator[tuple[int, Check]]:
        return ((place, check) for place, check in enumerate(self.each) if not check.skipped)

    def failures(self, rows: Rows) -> Failures:
        """Of the expectations. NULL passes, as in a SQL constraint."""
        found = Failures()
        for place, check in self._active():
            for split, batch in rows.splits.items() if check.settings.expect else ():
                holds = batch[condition_column(check.settings.expect or "")].fill_null(1)
                failing = np.flatnonzero(buffers.numbers(holds) == 0)
                examples = [
                    (*rows.origin(split, row), check.cells([batch[name][row].as_py() for name in check.columns]))
                    for row in failing[:_SHOWN].tolist()
                ]
                found.merge(Failures(Counter({place: len(failing)}), {place: examples}))
        return found

    def keys(self, batch: pa.RecordBatch) -> Iterator[tuple[int, TokenCounts]]:
        """What must be unique, counted as a vocabulary's tokens are. A key with a missing part equals no other."""
        for place, check in self._active():
            if check.settings.unique:
                yield place, TokenCounts(_REPEATS, Counts.of(_joined([batch[name] for name in check.columns])))

    def results(self, rows: int, failures: Failures, repeats: Mapping[int, Vocabulary]) -> list[CheckResult]:
        """``repeats`` is what became of `keys`."""
        results = []
        for place, check in enumerate(self.each):
            given, failing = check.settings, failures.counts[place]
            examples = [f"{file}, line {line}: {cells}" for file, line, cells in failures.examples.get(place, ())]
            if given.rows:
                failing = max((given.rows.min or 0) - rows, 0 if given.rows.max is None else rows - given.rows.max, 0)
            elif (repeated := repeats.get(place)) and not repeated.has_no_token:
                failing = int(repeated.total) - repeated.distinct
                counted = zip(repeated.tokens.to_pylist(), repeated.scores, strict=True)
                examples = [f"{check.cells(_parted(key, check.columns))}: {count:,.0f} rows" for key, count in counted]
            passed = failing <= rows_allowed(given.max_failing, rows)
            results.append(
                CheckResult(
                    check=str(given),
                    passed=passed,
                    failing=failing,
                    action=given.action,
                    skipped=check.skipped,
                    examples=examples,
                )
            )
        return results

    def messages(self, rows: int, results: Sequence[CheckResult]) -> Iterator[tuple[str, CheckResult]]:
        """For each check that failed."""
        for check, result in zip(self.each, results, strict=True):
            given, count = check.settings, f"{result.failing:,} of {rows:,} rows"
            what = f"there are {rows:,}" if given.rows else f"{count} repeat an earlier one"
            what = f"it is false for {count}, and max_failing is {given.max_failing}" if given.expect else what
            if not result.passed:
                examples = f" For example, {'; '.join(result.examples)}." if result.examples else ""
                yield f"The check {result.check!r:.300} failed: {what}.{examples}", result


def _unfit(names: Sequence[str], kinds: Mapping[str, Kind]) -> Iterator[str]:
    for name in names:
        if name not in kinds:
            yield f"{name!r} is no column. {suggest(name, kinds)}"
        elif not kinds[name].is_scalar:
            yield f"{name!r} holds lists, and `unique` needs columns with one value a row."


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    """Each part but the last follows its length, so that no two keys are spelt alike."""
    texts = [one if pa.types.is_large_binary(one.type) else _as_text(one) for one in columns]
    parts = [part for text in texts[:-1] for part in (_as_text(pc.binary_length(text)), text)]
    return pc.binary_join_element_wise(*parts, texts[-1], pa.scalar(b":", pa.large_binary())).drop_null()


def _as_text(numbers: pa.Array) -> pa.Array:
    return pc.add(numbers, pa.scalar(0, numbers.type)).cast(pa.large_string()).view(pa.large_binary())  # -0 is 0


def _parted(key: bytes, columns: Mapping[str, Kind]) -> list[object]:
    parts = []
    for _ in range(len(columns) - 1):
        length, _colon, rest = key.partition(b":")
        parts.append(rest[: int(length)])
        key = rest[int(length) + 1 :]
    readers = {"string": bytes, "float32": float, "float64": float, "int64": int}
    return [readers[kind.dtype](part) for part, kind in zip([*parts, key], columns.values(), strict=True)]


def _cell(value: object, kind: Kind) -> str:
    if kind.type == "timestamp" and value is not None:
        return str(time_text(value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0") if kind.is_float64 else f"{value:.7g}"
    return "NULL" if value is None else shown(value)
