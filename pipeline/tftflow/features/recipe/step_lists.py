"""Parses one feature's list of steps, and checks it against the kinds of its columns."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from tftflow.columns.kinds import Kind
from tftflow.config.settings import PreprocessingSettings
from tftflow.config.validation import describe_value_error
from tftflow.errors import ConfigKey, TftflowError, suggest
from tftflow.features.steps import STEPS, Step, StepError
from tftflow.features.steps.base import CombiningStep
from tftflow.features.steps.missing import KeepMissing
from tftflow.features.steps.python import forget_traces
from tftflow.graph.values import MAX_ROW_VALUES
from tftflow.system import storage
from tftflow.user_code.code import UserCode


class Entry(NamedTuple):
    """One item of a list of steps, with its place in the config."""

    step: Step | None  # None when it was refused
    key: ConfigKey


def has_long_form(feature_entry: Any) -> bool:
    """Tells whether a feature is written as {from: ..., steps: ...}, and not as its steps alone."""
    return isinstance(feature_entry, dict) and ("from" in feature_entry or "steps" in feature_entry)


def written_steps(feature_entry: Any) -> Any:
    """Returns a feature's steps as the config has them: a list, a single step, or None."""
    return feature_entry.get("steps") if has_long_form(feature_entry) else feature_entry


def written_sources(name: str, feature_entry: Any) -> list[Any]:
    """Returns the items of a feature's `from`. Without any, it reads the column of its own name."""
    sources = feature_entry.get("from") if has_long_form(feature_entry) else None
    if not sources:
        return [name]
    return sources if isinstance(sources, list) else [sources]


@dataclass
class StepParser:
    """Turns a config's entries into steps, and checks them. It collects every mistake in ``errors``, and goes on."""

    columns: Mapping[str, Kind]
    errors: list[TftflowError]
    locate: Callable[[str, ConfigKey], str] = lambda path, key: path  # a path as written -> the file
    code: dict[str, UserCode] = field(default_factory=dict)  # the user's functions so far, by FILE:function
    events: Mapping[str, Kind] = field(default_factory=dict)  # each column of a history, as HISTORY.column

    def refuse(self, message: str, key: ConfigKey) -> None:
        self.errors.append(TftflowError(message, key))

    def has_column(self, name: Any, key: ConfigKey) -> bool:
        """Tells whether the input has this column, and records a mistake if not."""
        if name in self.events:
            self.refuse(f"{name!r} is a column of a history, which only a feature's `window` reads.", key)
        elif name not in self.columns:
            self.refuse(f"the input has no column {name!r}. {suggest(name, [*self.columns, *self.events])}", key)
        return name in self.columns

    def steps(self, entries: Any, key: ConfigKey) -> list[Entry]:
        """Parses a list of steps, a single step, or None."""
        if entries is None:
            return []
        if not isinstance(entries, list):
            return [Entry(self._step(entries, key), key)]
        return [Entry(self._step(entry, (*key, index)), (*key, index)) for index, entry in enumerate(entries)]

    def kinds(self, feature: str, sources: Sequence[Kind], steps: Sequence[Entry]) -> list[tuple[Kind, ...]] | None:
        """Returns what goes into the first step and what comes out of each, or None if the chain cannot run."""
        kinds = [tuple(sources)]
        for index, (step, key) in enumerate(steps):
            if step is None:
                return None
            try:
                if _must_be_last(step) and index < len(steps) - 1:
                    raise StepError("must be the last step")
                kinds.append(_results(step, kinds[-1], self._named_by(step)))
            except StepError as error:
                full_stop = "" if str(error).endswith("?") else "."
                self.refuse(f"in {feature!r}, {step.name} {error}{full_stop}", key)
                return None
            except TftflowError as error:
                self.refuse(str(error), key)
                return None
        return kinds

    def _named_by(self, step: Step) -> dict[Any, Any]:
        """Returns what each parameter of the step names, by its role: a column's kind, a user's function, or None."""
        return {role: self.columns.get(step.named(role)) or self.code.get(step.named(role)) for role in step.roles()}

    def _step(self, entry: Any, key: ConfigKey) -> Step | None:
        """Parses one step, or records its mistakes and returns None."""
        entry = _as_mapping(entry)
        if not isinstance(entry, dict) or len(entry) != 1:
            self.refuse(f"{entry!r:.80} is not a step. Write a name, or {{name: {{parameter: value}}}}.", key)
            return None
        [(name, parameters)] = entry.items()
        if name not in STEPS:
            self.refuse(f"unknown step {name!r}. {suggest(name, STEPS, most=60)}", key)
            return None
        errors_before = len(self.errors)
        try:
            step = self._resolved(_validated(STEPS[name], parameters), (*key, name))
        except ValidationError as failure:
            self._refuse_parameters(STEPS[name], failure, (*key, name))
            return None
        return step if len(self.errors) == errors_before else None

    def _refuse_parameters(self, step: type[Step], failure: ValidationError, key: ConfigKey) -> None:
        """Puts pydantic's first error for each parameter into our words."""
        errors: dict[str, Any] = {}
        for error in failure.errors():
            errors.setdefault(str(error["loc"][0]), error)
        has_unknown_parameter = not errors.keys() <= step.model_fields.keys()
        for name, error in errors.items():
            if name not in step.model_fields:
                hint = suggest(name, step.model_fields, most=20) if step.model_fields else "It takes none."
                self.refuse(f"{step.name} has no parameter {name!r}. {hint}", (*key, name))
            elif error["type"] != "missing" or len(error["loc"]) > 1:
                self.refuse(f"{step.name}, {name}: {describe_value_error(error)}", (*key, name))
            elif not has_unknown_parameter:  # Otherwise the missing one is probably that one, misspelt.
                self.refuse(f"{step.name} needs `{name}`: {{{step.name}: {{{name}: ...}}}}.", key)

    def _resolved(self, step: Step, key: ConfigKey) -> Step:
        """Checks that the files, functions and columns which a step names exist, and returns it with whole paths."""
        for role, parameter in step.roles().items():
            value = getattr(step, parameter)
            if value is None:
                continue
            parameter_key = (*key, parameter)
            if role == "file":
                step = step.model_copy(update={parameter: self._find_file(value, parameter_key)})
            elif role == "code":
                step = step.model_copy(update={parameter: self._find_code(value, parameter_key)})
            elif role in ("key", "weights", "labels"):
                names = [value] if isinstance(value, str) else value
                for name in names:
                    self._check_scalar_column(name, parameter, parameter_key, needs_number=role == "weights")
        return step

    def _find_file(self, written_path: str, key: ConfigKey) -> str:
        path = self.locate(written_path, key)
        if not storage.exists(path):
            self.refuse(f"there is no file {path}. Check the path.", key)
        return path

    def _find_code(self, written_reference: str, key: ConfigKey) -> str:
        """Adds a user's FILE:function to ``code``, and returns that reference with the file's whole path."""
        written_path, _, function = written_reference.rpartition(":")
        path = self.locate(written_path, key)
        reference = f"{path}:{function}"
        try:
            forget_traces()
            self.code[reference] = UserCode.find(PreprocessingSettings(module_file=path, fn=function))
        except TftflowError as error:
            self.refuse(error.message, key)
        return reference

    def _check_scalar_column(self, name: str, parameter: str, key: ConfigKey, *, needs_number: bool) -> None:
        if not self.has_column(name, key):
            return
        kind = self.columns[name]
        if kind.shape or (needs_number and kind.type == "string"):
            wanted = "number" if needs_number else "value"
            self.refuse(f"`{parameter}` needs one {wanted} a row; {name!r} is {kind}.", key)


def valid_steps(entries: Any) -> list[Step]:
    """Returns those of a feature's entries that are valid steps, before any column is known.

    The others are passed over here, and `StepParser` reports them later.
    """
    if not isinstance(entries, list):
        entries = [entries]
    steps = []
    for entry in entries:
        with contextlib.suppress(ValidationError, KeyError, ValueError, AttributeError):
            [(name, parameters)] = _as_mapping(entry).items()
            steps.append(_validated(STEPS[name], parameters))
    return steps


def _as_mapping(entry: Any) -> Any:
    """Returns a step that is written as a name alone as {name: None}."""
    return {entry: None} if isinstance(entry, str) else entry


def _validated(step: type[Step], parameters: Any) -> Step:
    """Makes a step from its parameters by name, from None, or from the bare value of its main parameter."""
    if parameters is None:
        parameters = {}
    elif not isinstance(parameters, dict):
        parameters = step.from_bare_value(parameters)
    return step.model_validate(parameters)


def _must_be_last(step: Step) -> bool:
    """Tells whether no step can follow this one, since it has several outputs or writes its gaps as NaN."""
    return len(step.suffixes) > 1 or isinstance(step, KeepMissing)


def _results(step: Step, inputs: tuple[Kind, ...], named: Mapping[Any, Any]) -> tuple[Kind, ...]:
    """Returns the kinds that come out of a step: one for each input, or one for all if the step combines them."""
    for kind in inputs:
        _check_input(step, kind)
    results: tuple[Kind, ...]
    if isinstance(step, CombiningStep):
        results = (_with_precision(step.result_with(inputs, named), inputs, step),)
    else:
        results = tuple(_with_precision(step.result_with(kind, named), [kind], step) for kind in inputs)
    for kind in results:
        if math.prod(abs(size or 1) for size in kind.shape) > MAX_ROW_VALUES:
            raise StepError(f"would give {kind}, and a row holds at most {MAX_ROW_VALUES:,} values. Make it smaller")
    return results


def _check_input(step: Step, kind: Kind) -> None:
    """Refuses an input whose type or layout the step does not take."""
    if kind.type not in step.types:
        raise StepError(
            f"takes {', '.join(step.types)}, but gets {kind}. "
            "If the column's type is wrong, set it under input.types; otherwise choose another step, or `cast`"
        )
    has_too_many_axes = step.layouts == ("vector", "list") and len(kind.shape) > 1
    if kind.layout not in step.layouts or has_too_many_axes:
        hint = "`split` the text" if kind.layout == "scalar" else "`pad` the list, or use `multi_hot`"
        raise StepError(f"takes a {' or a '.join(step.layouts)}, but gets {kind}. First {hint}")


def _with_precision(result: Kind, inputs: Sequence[Kind], step: Step) -> Kind:
    """Hands the inputs' precision on to a step's result: times keep their fractions, and floats stay approximate."""
    if result.type == "timestamp":
        return replace(result, is_float64=any(kind.is_float64 for kind in inputs))
    is_approximate = result.type == "float" and any(kind.is_approximate and not step.narrows(kind) for kind in inputs)
    return replace(result, is_approximate=True) if is_approximate else result
