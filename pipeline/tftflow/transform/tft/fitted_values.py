"""Records what a module's analyzers learnt in the manifest, for `tftflow show`, `tftflow diff` and the report."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tftflow.transform.tft.internals import LMomentsCombiner, analyzers

_MAX_RECORDED = 1000  # numbers in one value, as for a config's steps
_MAX_CHARACTERS = 200  # of one text

_OUTPUT_NAMES = {
    analyzers.WeightedMeanAndVarCombiner: ("mean", "var"),
    analyzers.QuantilesCombiner: ("boundaries",),
    analyzers.CovarianceCombiner: ("covariance",),
    analyzers.PCACombiner: ("components",),
    LMomentsCombiner: ("location", "scale", "left_h", "right_h"),
}


def combined_values(combiner: Any, outputs: Mapping[bytes | None, Sequence[Any]]) -> dict[str, Any]:
    """Returns the entry for a combiner's outputs for each key. An analyzer without keys has the one key None."""
    by_key = {key: _named(combiner, of_key) for key, of_key in outputs.items()}
    if None in by_key:
        return {name: _recorded(value) for name, value in by_key[None].items()}
    keys = [_as_json(key) for key in by_key]
    values: dict[str, Any] = {"key_count": len(keys)}
    for name in next(iter(by_key.values()), ()):
        recorded = _recorded([named[name] for named in by_key.values()])
        # Where there are too many values, one digest stands for those of all keys.
        values[name] = dict(zip(keys, recorded, strict=True)) if isinstance(recorded, list) else recorded
    return values


def result_values(results: Sequence[Any]) -> dict[str, Any]:
    """Returns the entry for an analyzer whose results have no names, such as a user's own."""
    return {name: _recorded(value) for name, value in _numbered(results).items()}


def _named(combiner: Any, outputs: Sequence[Any]) -> dict[str, Any]:
    """Gives a combiner's outputs their names, such as mean and var."""
    if type(combiner) is analyzers.NumPyCombiner:
        if len(outputs) == 1:
            return {"sum": outputs[0]}
        negated_min, maximum = outputs  # TFT finds a minimum as the maximum of the negated values.
        return {"min": 0 - negated_min, "max": maximum}
    names = _OUTPUT_NAMES.get(type(combiner), ())
    return dict(zip(names, outputs, strict=True)) if len(names) == len(outputs) else _numbered(outputs)


def _numbered(results: Sequence[Any]) -> dict[str, Any]:
    if len(results) == 1:
        return {"result": results[0]}
    return {f"result_{number}": value for number, value in enumerate(results, 1)}


def _recorded(value: Any) -> Any:
    """Returns the value as JSON holds it. Of a large one only a digest is kept, which still shows that it changed."""
    array = np.asarray(value)
    if array.size <= _MAX_RECORDED:
        return _as_json(array.tolist())
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.size:,} values, digest {hashlib.sha256(content).hexdigest()[:8]}"


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
        if len(text) > _MAX_CHARACTERS:
            return f"{text[:_MAX_CHARACTERS]}… {hashlib.sha256(value).hexdigest()[:8]}"
        return text
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
