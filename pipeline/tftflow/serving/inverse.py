"""Transformed values back to raw units or tokens, from the steps and fitted values in the manifest."""

from __future__ import annotations

import gzip
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tftflow import storage
from tftflow.errors import TftflowError
from tftflow.output.manifest import Manifest
from tftflow.steps.table import STEPS

Numbers = Mapping[str, Any]  # a step's parameters and fitted values

_VOCABULARY_STEPS = ("compute_and_apply_vocabulary", "apply_vocabulary")
# These leave a value in its units. What they replaced or cut off is not recovered.
_SAME_UNITS = ("fill", "cast", "clip", "pad", "stack", "deduplicate_tensor_per_row")


def _nonzero(scale: Any) -> np.ndarray:
    """A column without any spread was only centred."""
    return np.where(np.asarray(scale) > 0, scale, 1.0)


def _from_range(values: np.ndarray, numbers: Numbers) -> np.ndarray:
    start, end = numbers.get("output_min", 0.0), numbers.get("output_max", 1.0)
    share = (values - start) / (end - start)
    low, high = np.asarray(numbers["min"], np.float64), np.asarray(numbers["max"], np.float64)
    # A constant column went through a sigmoid, which in float32 has often forgotten all but the constant itself.
    is_constant = np.isclose(share, 1 / (1 + np.exp(-low)), rtol=0, atol=1e-6)
    return np.where(high > low, low + share * (high - low), np.where(is_constant, low, np.log(share / (1 - share))))


_INVERSES: dict[str, Callable[[np.ndarray, Numbers], np.ndarray]] = {
    "log": lambda values, _: np.exp(values),
    "log1p": lambda values, _: np.expm1(values),
    "sqrt": lambda values, _: np.square(np.maximum(values, 0)),
    "scale_to_z_score": lambda values, numbers: values * _nonzero(numbers["std"]) + numbers["mean"],
    "scale_robust": lambda values, numbers: values * _nonzero(numbers["iqr"]) + numbers["median"],
    "scale_to_0_1": _from_range,
    "scale_by_min_max": _from_range,
}


def no_inverse(feature: str, reason: str) -> TftflowError:
    return TftflowError(f"{feature!r} cannot be inverted: {reason}. To have the raw values, `keep` the column.")


def as_numbers(feature: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TftflowError(f"The values of {feature!r} must be an array of numbers ({error}).") from None


def invert_steps(folder: str, manifest: Manifest, name: str, values: ArrayLike) -> np.ndarray:
    feature = manifest.features[name]
    if feature.role == "keep":
        return np.asarray(values)
    fitted = manifest.fitted.get(name) or [{}] * len(feature.steps)
    steps = [
        {**step.get("params", {}), **found, "step": step["step"]}
        for step, found in zip(feature.steps, fitted, strict=True)
    ]
    columns = {column["name"]: column for column in manifest.reading.get("columns", ())}
    sources = [columns.get(source, {}) for source in feature.sources]
    return _invert(folder, manifest, name, steps, sources, as_numbers(name, values))


def _invert(
    folder: str, manifest: Manifest, name: str, steps: Sequence[Numbers], sources: Sequence[Numbers], result: np.ndarray
) -> np.ndarray:
    for index, numbers in reversed(list(enumerate(steps))):
        kind, earlier = numbers["step"], steps[:index]
        if kind == "stack" and _are_apart(earlier):
            parts = []
            for source, part in zip(sources, _unstacked(name, earlier, sources, result), strict=True):
                own = [{**step, **step.get("columns", {}).get(source["name"], {}), "columns": {}} for step in earlier]
                parts.append(_invert(folder, manifest, name, own, [source], part).reshape(*result.shape[:-1], -1))
            return np.concatenate(parts, -1)
        if kind in _SAME_UNITS:
            continue
        if kind in _VOCABULARY_STEPS and all(later["step"] in _SAME_UNITS for later in steps[index + 1 :]):
            file = numbers["file"]
            tokens = invert_vocabulary(folder, name, file, result, _stores_frequency(manifest, file))
            return as_integers(tokens) if _counts_integers(sources, earlier) else tokens
        if kind not in _INVERSES:
            raise no_inverse(name, f"its step {kind} has no inverse here. Those that have: {', '.join(_INVERSES)}, "
                             "and a vocabulary as the last step")  # fmt: skip
        result = _invert_step(name, kind, numbers, result)
    return result


def _are_apart(steps: Sequence[Numbers]) -> bool:
    """Whether these steps fit several columns apart, in a way that can be undone for each."""
    changing = [step for step in steps if step["step"] not in _SAME_UNITS]
    return (
        any(step.get("columns") for step in changing)
        and changing[-1]["step"] in (*_INVERSES, *_VOCABULARY_STEPS)
        and not any(STEPS[step["step"]].combines or "key" in step for step in steps)
    )


def _unstacked(name: str, steps: Sequence[Numbers], sources: Sequence[Numbers], values: np.ndarray) -> list[np.ndarray]:
    padded = [[step["length"]] for step in steps if step["step"] == "pad"]
    shapes = [padded[-1] if padded else [size or 1 for size in source["shape"]] for source in sources]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    if values.shape[-1:] != (ends[-1],):
        raise TftflowError(f"{name!r} stacks {ends[-1]} values, so each row must have as many: {values.shape}.")
    parts = zip(np.split(values, ends[:-1], -1), shapes, strict=True)
    return [part.reshape((*values.shape[:-1], *shape)) for part, shape in parts]


def _invert_step(name: str, kind: str, numbers: Numbers, values: np.ndarray) -> np.ndarray:
    needed = {"scale_to_z_score": "mean", "scale_robust": "median"}.get(kind, "min" if "scale" in kind else None)
    if needed and numbers.get(needed) is None:
        raise no_inverse(name, f"the manifest does not hold one set of fitted values for its step {kind}")
    shape = np.shape(numbers[needed]) if needed else ()
    if shape and values.shape[-len(shape) :] != shape:
        raise TftflowError(f"{name!r} is scaled per element, so its values must end in shape {shape}: {values.shape}.")
    with np.errstate(all="ignore"):
        return np.asarray(_INVERSES[kind](values, numbers))


def _stores_frequency(manifest: Manifest, file: str) -> bool:
    """The file may be another feature's, so ask the step that wrote it."""
    return any(
        step.get("params", {}).get("store_frequency") and each.get("file") == file
        for name, fitted in manifest.fitted.items()
        if name in manifest.features
        for step, found in zip(manifest.features[name].steps, fitted, strict=False)
        for each in found.get("columns", {"": found}).values()
    )


def _counts_integers(sources: Sequence[Numbers], earlier: Sequence[Numbers]) -> bool:
    return all(source.get("type") in ("int", "bool", "timestamp") for source in sources) and all(
        step["step"] in ("fill", "pad", "stack") for step in earlier
    )


def as_integers(tokens: np.ndarray) -> np.ndarray:
    def integer(token: Any) -> Any:
        return int(token) if isinstance(token, str) and token.removeprefix("-").isdecimal() else token

    return np.array([integer(token) for token in tokens.ravel()], object).reshape(tokens.shape)


def invert_vocabulary(folder: str, name: str, file: str, values: ArrayLike, with_counts: bool = False) -> np.ndarray:
    ids = as_numbers(name, values)
    if not np.all(np.isfinite(ids) & (ids == np.round(ids))):
        raise TftflowError(f"The values of {name!r} must be whole ids. For a model's scores, take the argmax first.")
    lines = vocabulary_lines(storage.join(folder, "transform_fn", "assets", file))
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


def vocabulary_lines(path: str) -> list[bytes]:
    from tftflow.output.shards import record_lists

    try:
        content = storage.read_bytes(path)
    except OSError as error:
        raise TftflowError(f"Cannot read the vocabulary {path}: {error}. Restore it, or fit again.") from None
    if path.endswith(".tfrecord.gz"):
        return [record for records in record_lists(io.BytesIO(gzip.decompress(content))) for record in records]
    lines = content.splitlines()
    # TFT never writes an empty vocabulary, but this one token in its place.
    return [] if len(lines) == 1 and lines[0].endswith(b"49d0cd50-04bb-48c0-bc6f-5b575dce351a") else lines
