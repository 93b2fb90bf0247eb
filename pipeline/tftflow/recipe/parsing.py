"""One feature's list of steps: parsed, and checked against the kinds of its columns."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from tftflow import storage
from tftflow.config.request import anchor_path, describe_value_error
from tftflow.errors import ConfigKey, TftflowError, suggest
from tftflow.steps.rules import MAX_ROW_VALUES
from tftflow.steps.step_types import REQUIRED, Kind, Param, StepError, StepType
from tftflow.steps.table import STEPS


@dataclass(frozen=True)
class Step:
    name: str
    params: dict[str, Any]  # with the defaults filled in
    key: ConfigKey = ()
    digest: str | None = None  # of its file at launch, which every pass must find unchanged

    @property
    def type(self) -> StepType:
        return STEPS[self.name]

    @property
    def fits(self) -> bool:
        return self.type.fits(self.params)

    def __str__(self) -> str:
        given = [f"{p.name}={self.params[p.name]}" for p in self.type.params if self.params[p.name] != p.default]
        return f"{self.name}({', '.join(given)})" if given else self.name


@dataclass
class ChainReader:
    """Collects every mistake in ``errors`` rather than stopping at the first."""

    columns: Mapping[str, Kind]
    folder: str  # what relative files are relative to
    errors: list[TftflowError]

    def has_column(self, name: Any, key: ConfigKey) -> bool:
        if name not in self.columns:
            self.errors.append(TftflowError(f"the input has no column {name!r}. {suggest(name, self.columns)}", key))
        return name in self.columns

    def steps(self, entries: Any, key: ConfigKey) -> list[Step | None]:
        """None stands for a step that was refused."""
        if entries is None:
            return []
        if not isinstance(entries, list):
            return [self._step(entries, key)]
        return [self._step(entry, (*key, index)) for index, entry in enumerate(entries)]

    def kinds(
        self, feature: str, sources: Sequence[Kind], steps: Sequence[Step | None]
    ) -> list[tuple[Kind, ...]] | None:
        """What goes into the first step, and what comes out of each; None when the chain cannot run."""
        trail = [tuple(sources)]
        for index, step in enumerate(steps):
            if step is None:
                return None
            try:
                if len(step.type.suffixes) > 1 and index < len(steps) - 1:
                    raise StepError("writes two outputs, so it must be the last step")
                trail.append(_result(step, trail[-1]))
            except StepError as error:
                self.errors.append(TftflowError(f"in {feature!r}, {step.name} {error}.", step.key))
                return None
        return trail

    def _step(self, entry: Any, key: ConfigKey) -> Step | None:
        if isinstance(entry, str):
            entry = {entry: None}
        if not isinstance(entry, dict) or len(entry) != 1:
            message = f"{entry!r:.80} is not a step. Write a name, or {{name: {{parameter: value}}}}."
            self.errors.append(TftflowError(message, key))
            return None
        [(name, given)] = entry.items()
        if name not in STEPS:
            self.errors.append(TftflowError(f"unknown step {name!r}. {suggest(name, STEPS, most=50)}", key))
            return None
        before = len(self.errors)
        params = self._params(STEPS[name], given, (*key, name))
        if len(self.errors) > before:
            return None
        file = params.get("file")
        return Step(name, params, key, file and hashlib.sha256(storage.read_bytes(file)).hexdigest())

    def _params(self, step: StepType, given: Any, key: ConfigKey) -> dict[str, Any]:
        known = {param.name: param for param in step.params}
        if given is not None and not isinstance(given, dict):
            is_constant = step.name == "fill" and not isinstance(given, str)
            given = {"value" if is_constant else next(iter(known), str(given)): given}
        given = given or {}
        unknown = [name for name in given if name not in known]
        for name in unknown:
            hint = suggest(name, known, most=20) if known else "It takes none."
            self.errors.append(TftflowError(f"{step.name} has no parameter {name!r}. {hint}", (*key, name)))
        params = {}
        for name, param in known.items():
            if name in given:
                params[name] = self._value(step, param, given[name], (*key, name))
            elif param.default is not REQUIRED:
                params[name] = param.default
            elif not unknown:
                self.errors.append(TftflowError(f"{step.name} needs `{name}`: {{{step.name}: {{{name}: ...}}}}.", key))
        return params

    def _value(self, step: StepType, param: Param, given: Any, key: ConfigKey) -> Any:
        try:
            value = param.adapter.validate_python(given)
        except ValidationError as failure:
            self.errors.append(
                TftflowError(f"{step.name}, {param.name}: {describe_value_error(failure.errors()[0])}", key)
            )
            return None
        if value is not None and param.names == "file":
            value = anchor_path(value, self.folder)
            if not storage.exists(value):
                self.errors.append(TftflowError(f"there is no file {value}. Check the path.", key))
        if value is not None and param.names == "column" and self.has_column(value, key):
            kind = self.columns[value]
            if kind.shape or (param.name == "weights" and kind.type == "string"):
                wanted = "number" if param.name == "weights" else "value"
                self.errors.append(TftflowError(f"`{param.name}` needs one {wanted} a row; {value!r} is {kind}.", key))
        return value


def _result(step: Step, kinds: tuple[Kind, ...]) -> tuple[Kind, ...]:
    for kind in kinds:
        if kind.type not in step.type.types:
            raise StepError(
                f"takes {', '.join(step.type.types)}, but gets {kind}. "
                "If the column's type is wrong, set it under input.types; otherwise choose another step, or `cast`"
            )
        if kind.layout not in step.type.layouts or (step.type.layouts == ("vector", "list") and len(kind.shape) > 1):
            hint = "`split` the text" if kind.layout == "scalar" else "`pad` the list, or use `multi_hot`"
            raise StepError(f"takes a {' or a '.join(step.type.layouts)}, but gets {kind}. First {hint}")
    groups = [kinds] if step.type.combines else [(kind,) for kind in kinds]
    results = [(step.type.result(group, step.params), step.type.complete(group, step.params)) for group in groups]
    for kind, _ in results:
        if math.prod(abs(size or 1) for size in kind.shape) > MAX_ROW_VALUES:
            raise StepError(f"would give {kind}, and a row holds at most {MAX_ROW_VALUES:,} values. Make it smaller")
    return tuple(replace(kind, complete=complete) for kind, complete in results)
