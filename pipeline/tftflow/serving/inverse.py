"""Transformed values back to raw units or tokens, from the steps and fitted values in the manifest."""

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
from tftflow.output.manifest import Manifest
from tftflow.output.saved_histories import fitted_histories
from tftflow.output.saved_lookups import fitted_columns
from tftflow.system import storage

Fits = Sequence[tuple[Step, Mapping[str, Any]]]  # each step, with its entry in the manifest's `fitted`


def no_inverse(feature: str, reason: str) -> TftflowError:
    return TftflowError(f"{feature!r} cannot be inverted: {reason}. To have the raw values, `keep` the column.")


def as_numbers(feature: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TftflowError(f"The values of {feature!r} must be an array of numbers ({error}).") from None


def invert_steps(folder: str, manifest: Manifest, name: str, values: ArrayLike) -> np.ndarray:
    feature = manifest.features[name]
    if not feature.is_transformed:
        return np.asarray(values)
    fits = list(zip(map(Step.from_entry, feature.steps), manifest.fitted[name], strict=True))
    columns = {column.name: column for column in stored_read_spec(manifest.reading).columns}
    columns |= fitted_columns(folder, manifest).columns
    if fits and isinstance(window := fits[0][0], Window):  # whose results are the raw values
        for history in fitted_histories(folder, manifest).values():
            results = {
                history.source(view.column): history.result_kind(view)
                for view in history.views
                if view.window == window
            }
            columns |= {source: Column(kind.type, kind.shape, name=source) for source, kind in results.items()}

    def column(read: str | dict[str, str]) -> Column:
        if isinstance(read, str):
            return columns[read]
        other = manifest.features[read["feature"]]
        return Column(TYPE_OF_DTYPE[other.dtype], tuple(other.shape), name=read["feature"])

    sources = [column(read) for read in feature.reads or feature.sources]
    return _Inversion(folder, manifest, name).undo(fits, sources, as_numbers(name, values))


@dataclass
class _Inversion:
    """Undoes one step after another, and is the Record of the one at hand."""

    folder: str
    manifest: Manifest
    name: str

    def undo(self, fits: Fits, sources: Sequence[Column], values: np.ndarray) -> np.ndarray:
        self._are_ids = True  # while no step has been undone
        for index, (step, record) in reversed(list(enumerate(fits))):
            before = fits[:index]
            if isinstance(step, Stack) and _are_apart(before):
                return self._undo_apart(before, sources, values)
            if isinstance(step, KeepsUnits):
                continue
            if not step.has_inverse():
                others = ", ".join(name for name, other in STEPS.items() if other.has_inverse())
                raise no_inverse(self.name, f"its step {step.name} has no inverse. Those that have: {others}")
            self._step, self._record, self._shape = step, record, values.shape
            with np.errstate(all="ignore"):
                values, self._are_ids = np.asarray(step.inverse(values, self)), False
            if values.dtype == object:  # tokens, which no earlier step can take
                are_whole = all(column.type not in ("float", "string") for column in sources)
                is_raw = all(isinstance(earlier, Fill | RearrangingStep | Stack) for earlier, _ in before)
                return as_integers(values) if are_whole and is_raw else values
        return values

    def _undo_apart(self, fits: Fits, sources: Sequence[Column], values: np.ndarray) -> np.ndarray:
        shapes = [column.shape for column in sources]
        for step, _ in fits:
            shapes = [step.shape_after(shape) for shape in shapes]
        sizes = [[size or 1 for size in shape] for shape in shapes]
        ends, rows, parts = np.cumsum([*map(math.prod, sizes)]), values.shape[:-1], []
        if values.shape[-1:] != (ends[-1],):
            raise TftflowError(
                f"{self.name!r} stacks {ends[-1]} values, so each row must have as many: {values.shape}."
            )
        for column, size, part in zip(sources, sizes, np.split(values, ends[:-1], -1), strict=True):
            own = [(step, record.get("columns", {}).get(column.name, {})) for step, record in fits]
            parts.append(self.undo(own, [column], part.reshape((*rows, *size))).reshape(*rows, -1))
        return np.concatenate(parts, -1)

    def numbers(self, name: str) -> np.ndarray:
        if self._record.get(name) is None:
            reason = f"the manifest does not hold one set of fitted values for its step {self._step.name}"
            raise no_inverse(self.name, reason)
        found = np.asarray(self._record[name], np.float64)
        if found.ndim and self._shape[-found.ndim :] != found.shape:
            raise TftflowError(
                f"{self.name!r} is scaled per element, so its values must end in shape {found.shape}: {self._shape}."
            )
        return found

    def tokens(self, ids: np.ndarray) -> np.ndarray:
        if not self._are_ids or "file" not in self._record:
            raise no_inverse(self.name, f"its step {self._step.name} has an inverse only as the last step")
        file = self._record["file"]
        return invert_vocabulary(self.folder, self.name, file, ids, _stores_frequency(self.manifest, file))


def _are_apart(fits: Fits) -> bool:
    """Whether these steps fit several columns apart, in a way that can be undone for each."""
    changing = [(step, record) for step, record in fits if not isinstance(step, KeepsUnits)]
    return (
        any(record.get("columns") for _, record in changing)
        and changing[-1][0].has_inverse()
        and not any(isinstance(step, CombiningStep) or step.named("key") is not None for step, _ in fits)
    )


def _stores_frequency(manifest: Manifest, file: str) -> bool:
    """The file may be another feature's, so ask the step that wrote it."""
    return any(
        step.get("params", {}).get("store_frequency") and each.get("file") == file
        for name, feature in manifest.features.items()
        for step, found in zip(feature.steps, manifest.fitted.get(name, ()), strict=False)
        for each in found.get("columns", {"": found}).values()
    )


def as_integers(tokens: np.ndarray) -> np.ndarray:
    def integer(token: Any) -> Any:
        return int(token) if isinstance(token, str) and token.removeprefix("-").isdecimal() else token

    return np.array([integer(token) for token in tokens.ravel()], object).reshape(tokens.shape)


def invert_vocabulary(folder: str, name: str, file: str, values: ArrayLike, with_counts: bool = False) -> np.ndarray:
    ids = as_numbers(name, values)
    ids = np.where(np.isnan(ids), -1, ids)  # A scored row may have no label, and then has no token either.
    if not np.all(np.isfinite(ids) & (ids == np.round(ids))):
        raise TftflowError(f"The values of {name!r} must be whole ids. For a model's scores, take the argmax first.")
    lines = saved_lines(storage.join(folder, ASSETS, file))
    is_text = not file.endswith(".tfrecord.gz")

    def token(index: int) -> str | bytes | None:
        if not 0 <= index < len(lines):
            return None
        line = lines[index].partition(b" ")[2] if with_counts else lines[index]
        line = line.replace(b"__SPACE__", b" ") if with_counts and is_text else line
        try:
            return line.decode()
        except UnicodeDecodeError:
            return line

    return np.array([token(int(index)) for index in ids.ravel()], object).reshape(ids.shape)
