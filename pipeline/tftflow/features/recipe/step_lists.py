"""One feature's list of steps: parsed, and checked against the kinds of its columns."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from tftflow.columns.kinds import Kind
from tftflow.config.request import describe_value_error
from tftflow.config.settings import PreprocessingSettings
from tftflow.errors import ConfigKey, TftflowError, suggest
from tftflow.features.steps import STEPS, Step, StepError
from tftflow.features.steps.base import CombiningStep
from tftflow.features.steps.missing import KeepMissing
from tftflow.features.steps.python import forget_traces
from tftflow.graph.values import MAX_ROW_VALUES
from tftflow.system import storage
from tftflow.user_code.code import UserCode


class Entry(NamedTuple):
    step: Step | None  # None when it was refused
    key: ConfigKey


@dataclass
class StepParser:
    """Collects every mistake in ``errors`` rather than stopping at the first."""

    columns: Mapping[str, Kind]
    errors: list[TftflowError]
    locate: Callable[[str, ConfigKey], str] = lambda path, key: path  # a path as written -> the file
    code: dict[str, UserCode] = field(default_factory=dict)
    events: Mapping[str, Kind] = field(default_factory=dict)  # each column of a history, as NAME.column

    def refuse(self, message: str, key: ConfigKey) -> None:
        self.errors.append(TftflowError(message, key))

    def has_column(self, name: Any, key: ConfigKey) -> bool:
        if name in self.events:
            self.refuse(f"{name!r} is a column of a history, which only a feature's `window` reads.", key)
        elif name not in self.columns:
            self.refuse(f"the input has no column {name!r}. {suggest(name, [*self.columns, *self.events])}", key)
        return name in self.columns

    def steps(self, entries: Any, key: ConfigKey) -> list[Entry]:
        keyed = [(e, (*key, i)) for i, e in enumerate(entries)] if isinstance(entries, list) else [(entries, key)]
        return [] if entries is None else [Entry(self._step(entry, place), place) for entry, place in keyed]

    def kinds(self, feature: str, sources: Sequence[Kind], steps: Sequence[Entry]) -> list[tuple[Kind, ...]] | None:
        """What goes into the first step, and what comes out of each; None when the chain cannot run."""
        trail = [tuple(sources)]
        for index, (step, key) in enumerate(steps):
            if step is None:
                return None
            try:
                if _must_be_last(step) and index < len(steps) - 1:
                    raise StepError("must be the last step")
                named = {
                    role: self.columns.get(step.named(role)) or self.code.get(step.named(role)) for role in step.roles()
                }
                trail.append(_results(step, trail[-1], named))
            except (StepError, TftflowError) as error:
                self.refuse(
                    f"in {feature!r}, {step.name} {error}" + "." * (not str(error).endswith("?"))
                    if isinstance(error, StepError)
                    else str(error),
                    key,
                )
                return None
        return trail

    def _step(self, entry: Any, key: ConfigKey) -> Step | None:
        entry, before = {entry: None} if isinstance(entry, str) else entry, len(self.errors)
        if not isinstance(entry, dict) or len(entry) != 1:
            self.refuse(f"{entry!r:.80} is not a step. Write a name, or {{name: {{parameter: value}}}}.", key)
            return None
        [(name, given)] = entry.items()
        if name not in STEPS:
            self.refuse(f"unknown step {name!r}. {suggest(name, STEPS, most=60)}", key)
            return None
        step_class, key = STEPS[name], (*key, name)
        try:
            step = self._resolved(_validated(step_class, given), key)
        except ValidationError as failure:
            self._explain(step_class, failure, key)
            return None
        return step if len(self.errors) == before else None

    def _explain(self, step: type[Step], failure: ValidationError, key: ConfigKey) -> None:
        errors = {str(error["loc"][0]): error for error in reversed(failure.errors())}
        for name, error in reversed(errors.items()):
            if name not in step.model_fields:
                hint = suggest(name, step.model_fields, most=20) if step.model_fields else "It takes none."
                self.refuse(f"{step.name} has no parameter {name!r}. {hint}", (*key, name))
            elif error["type"] != "missing" or len(error["loc"]) > 1:
                self.refuse(f"{step.name}, {name}: {describe_value_error(error)}", (*key, name))
            elif errors.keys() <= step.model_fields.keys():
                self.refuse(f"{step.name} needs `{name}`: {{{step.name}: {{{name}: ...}}}}.", key)

    def _resolved(self, step: Step, key: ConfigKey) -> Step:
        """With its file's whole path, once all that it names is known to exist."""
        for role, name in step.roles().items():
            value, place = getattr(step, name), (*key, name)
            if value is not None and role == "file":
                step = step.model_copy(update={name: (path := self.locate(value, place))})
                if not storage.exists(path):
                    self.refuse(f"there is no file {path}. Check the path.", place)
            elif role == "code":
                path, _, function = value.rpartition(":")
                step = step.model_copy(update={name: f"{self.locate(path, place)}:{function}"})
                self._find_code(step.named(role), place)
            elif value is not None and role in ("key", "weights", "labels"):
                for column in (
                    one for one in ([value] if isinstance(value, str) else value) if self.has_column(one, place)
                ):
                    kind, wanted = self.columns[column], "number" if role == "weights" else "value"
                    if kind.shape or (role == "weights" and kind.type == "string"):
                        self.refuse(f"`{name}` needs one {wanted} a row; {column!r} is {kind}.", place)
        return step

    def _find_code(self, reference: str, key: ConfigKey) -> None:
        path, _, function = reference.rpartition(":")
        try:
            forget_traces()
            self.code[reference] = UserCode.find(PreprocessingSettings(module_file=path, fn=function))
        except TftflowError as error:
            self.refuse(error.message, key)


def known_steps(entries: Any) -> list[Step]:
    """Those of a feature's entries that are steps at all, before any column is known. `StepParser` judges them."""
    steps = []
    for entry in entries if isinstance(entries, list) else [entries]:
        with contextlib.suppress(ValidationError, KeyError, ValueError, AttributeError):
            [(name, given)] = ({entry: None} if isinstance(entry, str) else entry).items()
            steps.append(_validated(STEPS[name], given))
    return steps


def _validated(step: type[Step], given: Any) -> Step:
    return step.model_validate(given or {} if isinstance(given, dict | None) else step.from_bare_value(given))


def _must_be_last(step: Step) -> bool:
    """No step can follow one that has several outputs, or one that writes its gaps as NaN."""
    return len(step.suffixes) > 1 or isinstance(step, KeepMissing)


def _with_precision(result: Kind, inputs: Sequence[Any], step: Step) -> Kind:
    """Times keep their fractions through a step, and floats stay rough."""
    if result.type == "timestamp":
        return replace(result, is_float64=any(kind.is_float64 for kind in inputs))
    is_approximate = result.type == "float" and any(kind.is_approximate and not step.narrows(kind) for kind in inputs)
    return replace(result, is_approximate=True) if is_approximate else result


def _results(step: Step, kinds: tuple[Kind, ...], named: Mapping[Any, Any]) -> tuple[Kind, ...]:
    for kind in kinds:
        if kind.type not in step.types:
            raise StepError(
                f"takes {', '.join(step.types)}, but gets {kind}. "
                "If the column's type is wrong, set it under input.types; otherwise choose another step, or `cast`"
            )
        if kind.layout not in step.layouts or (step.layouts == ("vector", "list") and len(kind.shape) > 1):
            hint = "`split` the text" if kind.layout == "scalar" else "`pad` the list, or use `multi_hot`"
            raise StepError(f"takes a {' or a '.join(step.layouts)}, but gets {kind}. First {hint}")
    results = tuple(
        _with_precision(step.result_with(x, named), kinds if isinstance(step, CombiningStep) else [x], step)
        for x in ([kinds] if isinstance(step, CombiningStep) else kinds)
    )
    for kind in results:
        if math.prod(abs(size or 1) for size in kind.shape) > MAX_ROW_VALUES:
            raise StepError(f"would give {kind}, and a row holds at most {MAX_ROW_VALUES:,} values. Make it smaller")
    return results
