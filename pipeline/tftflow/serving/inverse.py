"""Turns transformed values back into raw units or tokens, by undoing a feature's steps from the last to the first.

All that it needs is in the manifest and the vocabulary files, so it does not load TensorFlow.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tftflow.columns.kinds import TYPE_OF_DTYPE, Column
from tftflow.errors import TftflowError
from tftflow.features.steps import STEPS, Step
from tftflow.features.steps.base import CombiningStep, KeepsUnits, RearrangingStep
from tftflow.features.steps.combining import Stack
from tftflow.features.steps.missing import Fill
from tftflow.features.steps.token_files import saved_lines
from tftflow.features.steps.window import Window
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.layout import ASSETS
from tftflow.output.manifest import Manifest, column_records
from tftflow.output.saved_histories import fitted_histories
from tftflow.output.saved_lookups import fitted_columns
from tftflow.system import storage

FittedSteps = Sequence[tuple[Step, Mapping[str, Any]]]  # each step, with its record in the manifest's `fitted`


def no_inverse(feature: str, reason: str) -> TftflowError:
    """Returns the error for a feature that cannot be inverted."""
    return TftflowError(f"{feature!r} cannot be inverted: {reason}. To have the raw values, `keep` the column.")


def as_numbers(feature: str, values: ArrayLike) -> np.ndarray:
    """Converts a caller's values to float64. Anything but numbers is refused."""
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TftflowError(f"The values of {feature!r} must be an array of numbers ({error}).") from None


def invert_steps(folder: str, manifest: Manifest, name: str, values: ArrayLike) -> np.ndarray:
    """Returns the raw values behind those of a feature that steps made. A kept column has nothing to undo."""
    feature = manifest.features[name]
    if not feature.is_transformed:
        return np.asarray(values)
    steps = list(zip(map(Step.from_entry, feature.steps), manifest.fitted[name], strict=True))
    sources = _source_columns(folder, manifest, name, first_step=steps[0][0] if steps else None)
    return _Inversion(folder, manifest, name).undo(steps, sources, as_numbers(name, values))


def _source_columns(folder: str, manifest: Manifest, name: str, first_step: Step | None) -> list[Column]:
    """Returns the type and shape of each column, window or other feature that a feature starts from."""
    columns = {column.name: column for column in stored_read_spec(manifest.reading).columns}
    columns |= fitted_columns(folder, manifest).columns
    if isinstance(first_step, Window):
        columns |= _window_results(folder, manifest, first_step)
    feature = manifest.features[name]
    sources = []
    for source in feature.reads or feature.sources:
        if isinstance(source, str):
            sources.append(columns[source])
        else:
            other = manifest.features[source["feature"]]
            sources.append(Column(TYPE_OF_DTYPE[other.dtype], tuple(other.shape), name=source["feature"]))
    return sources


def _window_results(folder: str, manifest: Manifest, window: Window) -> dict[str, Column]:
    """Returns what a window gives for each column of events. A window is not undone: its results count as raw."""
    results = {}
    for history in fitted_histories(folder, manifest).values():
        for view in history.views:
            if view.window == window:
                source = history.source(view.column)
                kind = history.result_kind(view)
                results[source] = Column(kind.type, kind.shape, name=source)
    return results


@dataclass(frozen=True)
class _Inversion:
    """Undoes the steps of one feature of an output."""

    folder: str
    manifest: Manifest
    name: str

    def undo(self, steps: FittedSteps, sources: Sequence[Column], values: np.ndarray) -> np.ndarray:
        """Undoes the steps from the last to the first, and passes over those that keep the units."""
        is_last = True  # until a step has been undone
        for index in reversed(range(len(steps))):
            step, record = steps[index]
            earlier_steps = steps[:index]
            if isinstance(step, Stack) and _are_fitted_per_column(earlier_steps):
                return self._undo_per_column(earlier_steps, sources, values)
            if isinstance(step, KeepsUnits):
                continue
            if not step.has_inverse():
                raise no_inverse(self.name, _no_inverse_reason(step))
            fitted = _FittedValues(inversion=self, step=step, record=record, shape=values.shape, is_last=is_last)
            with np.errstate(all="ignore"):
                values = np.asarray(step.inverse(values, fitted))
            is_last = False
            if values.dtype == object:  # These are tokens, which no earlier step can undo.
                return as_integers(values) if _tokens_were_ints(earlier_steps, sources) else values
        return values

    def _undo_per_column(self, steps: FittedSteps, sources: Sequence[Column], values: np.ndarray) -> np.ndarray:
        """Cuts stacked values into each column's part, and undoes the steps on it with that column's own fit."""
        shapes = [_shape_after(steps, column) for column in sources]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        if values.shape[-1:] != (ends[-1],):
            raise TftflowError(
                f"{self.name!r} stacks {ends[-1]} values, so each row must have as many: {values.shape}."
            )
        leading_axes = values.shape[:-1]
        raw_parts = []
        for column, shape, part in zip(sources, shapes, np.split(values, ends[:-1], -1), strict=True):
            column_steps = [(step, record.get("columns", {}).get(column.name, {})) for step, record in steps]
            raw = self.undo(column_steps, [column], part.reshape((*leading_axes, *shape)))
            raw_parts.append(raw.reshape(*leading_axes, -1))
        return np.concatenate(raw_parts, -1)


@dataclass(frozen=True, kw_only=True)
class _FittedValues:
    """Gives a step's `inverse` method what the fit recorded for that step."""

    inversion: _Inversion
    step: Step
    record: Mapping[str, Any]
    shape: tuple[int, ...]  # of the values that are being undone
    is_last: bool  # whether no later step has been undone, so that ids are still exact

    def numbers(self, name: str) -> np.ndarray:
        """Returns a fitted number, such as the mean, or an array of them for a step that scales each element."""
        feature = self.inversion.name
        if self.record.get(name) is None:
            reason = f"the manifest does not hold one set of fitted values for its step {self.step.name}"
            raise no_inverse(feature, reason)
        numbers = np.asarray(self.record[name], np.float64)
        if numbers.ndim and self.shape[-numbers.ndim :] != numbers.shape:
            raise TftflowError(
                f"{feature!r} is scaled per element, so its values must end in shape {numbers.shape}: {self.shape}."
            )
        return numbers

    def tokens(self, ids: np.ndarray) -> np.ndarray:
        """Looks ids up in the step's vocabulary."""
        feature = self.inversion.name
        if not self.is_last or "file" not in self.record:
            raise no_inverse(feature, f"its step {self.step.name} has an inverse only as the last step")
        file = self.record["file"]
        with_counts = _stores_frequency(self.inversion.manifest, file)
        return invert_vocabulary(self.inversion.folder, feature, file, ids, with_counts=with_counts)


def _no_inverse_reason(step: Step) -> str:
    invertible = ", ".join(name for name, step_class in STEPS.items() if step_class.has_inverse())
    return f"its step {step.name} has no inverse. Those that have: {invertible}"


def _tokens_were_ints(earlier_steps: FittedSteps, sources: Sequence[Column]) -> bool:
    """Tells whether a vocabulary was given whole numbers, which the steps before it had only filled or rearranged."""
    are_whole = all(column.type not in ("float", "string") for column in sources)
    return are_whole and all(isinstance(step, Fill | RearrangingStep | Stack) for step, _ in earlier_steps)


def _shape_after(steps: FittedSteps, column: Column) -> list[int]:
    """Returns the shape of one row of a column after these steps."""
    shape = column.shape
    for step, _ in steps:
        shape = step.shape_after(shape)
    return [size or 1 for size in shape]


def _are_fitted_per_column(steps: FittedSteps) -> bool:
    """Tells whether these steps fit each of several columns apart, in a way that can be undone for each."""
    changing = [(step, record) for step, record in steps if not isinstance(step, KeepsUnits)]
    if not any(record.get("columns") for _, record in changing):
        return False
    last_changing, _ = changing[-1]
    mixes_columns = any(isinstance(step, CombiningStep) or step.named("key") is not None for step, _ in steps)
    return last_changing.has_inverse() and not mixes_columns


def _stores_frequency(manifest: Manifest, file: str) -> bool:
    """Tells whether a vocabulary file has a count on each line. The step that wrote it may be another feature's."""
    for name, feature in manifest.features.items():
        for entry, record in zip(feature.steps, manifest.fitted.get(name, ()), strict=False):
            has_counts = entry.get("params", {}).get("store_frequency")
            if has_counts and any(fitted.get("file") == file for fitted in column_records(record)):
                return True
    return False


def as_integers(tokens: np.ndarray) -> np.ndarray:
    """Turns the tokens that spell an int into that int, and leaves the others as they are."""

    def as_integer(token: Any) -> Any:
        return int(token) if isinstance(token, str) and token.removeprefix("-").isdecimal() else token

    return np.array([as_integer(token) for token in tokens.ravel()], object).reshape(tokens.shape)


def invert_vocabulary(folder: str, name: str, file: str, values: ArrayLike, *, with_counts: bool = False) -> np.ndarray:
    """Returns the token on each id's line of a vocabulary file, or None for an id that has no line."""
    ids = as_numbers(name, values)
    ids = np.where(np.isnan(ids), -1, ids)  # A scored row may have no label, and then has no token either.
    if not np.all(np.isfinite(ids) & (ids == np.round(ids))):
        raise TftflowError(f"The values of {name!r} must be whole ids. For a model's scores, take the argmax first.")
    lines = saved_lines(storage.join(folder, ASSETS, file))
    is_text_file = not file.endswith(".tfrecord.gz")

    def token_of(token_id: int) -> str | bytes | None:
        if not 0 <= token_id < len(lines):
            return None
        token = lines[token_id]
        if with_counts:
            _count, _, token = token.partition(b" ")
            if is_text_file:  # There, TFT's format escapes the spaces in a token that follows a count.
                token = token.replace(b"__SPACE__", b" ")
        try:
            return token.decode()
        except UnicodeDecodeError:
            return token

    return np.array([token_of(int(token_id)) for token_id in ids.ravel()], object).reshape(ids.shape)
